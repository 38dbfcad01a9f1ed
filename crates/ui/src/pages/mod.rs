//! The pages, and what they need beyond the REST API.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;

use crate::server::{Refusal, Site};

pub fn routes() -> Router<Arc<Site>> {
    Router::new().route("/cancel/{kind}/{id}", post(cancel))
}

async fn cancel(State(site): State<Arc<Site>>, Path((kind, id)): Path<(String, u64)>) -> Result<StatusCode, Refusal> {
    let refused = || Refusal(StatusCode::FORBIDDEN, "Nothing can be cancelled from here.".into());
    let driver = site.driver.as_ref().ok_or_else(refused)?;
    match kind.as_str() {
        "job" => driver.cancel_jobs(|job| job.id == id),
        "stage" => driver.cancel_stage(id),
        _ => return Err(refused()),
    }
    Ok(StatusCode::NO_CONTENT)
}

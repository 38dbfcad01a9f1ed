//! The REST API, with Spark's paths and field names.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;
use serde_json::json;

use crate::server::{Refusal, Site};
use crate::status::Status;

pub type Answer = Result<Response, Refusal>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new().route("/api/v1/applications", get(applications))
}

/// The application that the path names as `{app}`.
pub struct App(pub Arc<Status>);

impl FromRequestParts<Arc<Site>> for App {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Refusal> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, site).await;
        let id = path.ok().and_then(|Path(mut path)| path.remove("app")).unwrap_or_default();
        site.applications.find(&id)?.map(Self).ok_or_else(|| unknown("application", id))
    }
}

pub fn unknown(kind: &str, id: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, format!("There is no {kind} {id}, or it is no longer retained."))
}

pub fn json(value: impl Serialize) -> Answer {
    let body =
        serde_json::to_vec(&value).map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

async fn applications(State(site): State<Arc<Site>>) -> Answer {
    json(site.applications.list()?.iter().map(|app| json!({"id": app.id, "name": app.name})).collect::<Vec<_>>())
}

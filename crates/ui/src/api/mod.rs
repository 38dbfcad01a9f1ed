//! The REST API and the Prometheus endpoints, with Spark's paths and field names.

mod applications;
mod executors;
mod fields;
mod jobs;
mod parameters;
mod pieces;
mod prometheus;
mod sql;
mod stages;
mod storage;
mod tasks;

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use chrono::DateTime;
use serde::Serialize;
use serde_json::Value;

pub use self::executors::Hosts;
pub use self::parameters::Parameters;
pub use self::stages::{executor_summary, stage};
use crate::server::{Refusal, Site};
use crate::status::Status;
use crate::store::Time;

/// The version of Spark whose API this is.
const SPARK_VERSION: &str = "4.3.0";
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

pub type Answer = Result<Response, Refusal>;

pub fn routes() -> Router<Arc<Site>> {
    let of_application = [
        ("", get(applications::one)),
        ("/environment", get(applications::environment)),
        ("/jobs", get(jobs::list)),
        ("/jobs/{job}", get(jobs::one)),
        ("/stages", get(stages::list)),
        ("/stages/{stage}", get(stages::attempts)),
        ("/stages/{stage}/{attempt}", get(stages::one)),
        ("/stages/{stage}/{attempt}/taskList", get(tasks::list)),
        ("/stages/{stage}/{attempt}/taskSummary", get(tasks::summary)),
        ("/executors", get(executors::active)),
        ("/allexecutors", get(executors::all)),
        ("/allmiscellaneousprocess", get(async |_: App| json(serde_json::json!([])))),
        ("/storage/rdd", get(storage::list)),
        ("/storage/rdd/{RDD}", get(storage::one)),
        ("/sql", get(sql::list)),
        ("/sql/{query}", get(sql::one)),
    ];
    let others = [
        ("/api/v1/version", get(async || json(serde_json::json!({"spark": SPARK_VERSION})))),
        ("/api/v1/applications", get(applications::list)),
        ("/metrics/prometheus", get(prometheus::driver)),
        ("/metrics/executors/prometheus", get(prometheus::executors)),
    ];
    let of_application = of_application.map(|(path, handler)| (format!("/api/v1/applications/{{app}}{path}"), handler));
    let all = of_application.into_iter().chain(others.map(|(path, handler)| (path.into(), handler)));
    let refusing = Router::new().route("/api/{*rest}", get(unserved)).route("/metrics/{*rest}", get(unserved));
    all.fold(refusing, |routes, (path, handler)| routes.route(&path, handler.clone()).route(&(path + "/"), handler))
}

async fn unserved(uri: Uri) -> Refusal {
    let message = format!("Firesteel does not serve {}. docs/monitoring.md lists the paths that it does.", uri.path());
    Refusal(StatusCode::NOT_FOUND, message)
}

/// The application that the path names as `{app}`.
pub struct App(pub Arc<Status>);

impl FromRequestParts<Arc<Site>> for App {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Refusal> {
        let parameters = Parameters::from_request_parts(parts, site).await?;
        let id = parameters.segment("app").unwrap_or_default();
        site.applications.find(id)?.map(Self).ok_or_else(|| unknown("application", id))
    }
}

pub fn unknown(kind: &str, id: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, format!("There is no {kind} {id}, or it is no longer retained."))
}

pub fn json(value: impl Serialize) -> Answer {
    let body =
        serde_json::to_vec(&value).map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok((JSON, body).into_response())
}

/// Spark leaves out a field that has no value.
fn without_nulls(mut record: Value) -> Value {
    record.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    record
}

const DATE_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.3fGMT";

fn date(time: Time) -> String {
    DateTime::from_timestamp_micros(time as i64).unwrap_or_default().format(DATE_FORMAT).to_string()
}

/// How many tasks were killed for each reason, of which there is only one.
fn killed_tasks(count: usize) -> Value {
    if count == 0 { serde_json::json!({}) } else { serde_json::json!({"cancelled": count}) }
}

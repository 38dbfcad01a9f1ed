//! What the pages need and Spark's REST API lacks. Only the pages read it, so it may change with them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use firesteel_runtime::OperatorMetrics;
use firesteel_runtime::events::{Locality, OperatorDescription, Outcome, RddDescription};
use serde_json::{Value, json};

use super::timeline;
use crate::api::{self, Answer, App, Hosts, Parameters, json, unknown};
use crate::diagnosis;
use crate::server::Site;
use crate::status::now;
use crate::store::{End, Stage, Store, Time};

/// How many different errors a stage's page shows at its top.
const FAILURES: usize = 5;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/data/{app}/state", get(state))
        .route("/data/{app}/job/{job}", get(job))
        .route("/data/{app}/stage/{stage}", get(stage))
        .route("/data/{app}/execution/{query}", get(execution))
        .route("/data/{app}/log/{executor}", get(log))
        .route("/data/{app}/source", get(source))
}

pub fn milliseconds(time: Time) -> f64 {
    time as f64 / 1e3
}

fn error(end: &Option<End>) -> Option<&str> {
    end.as_ref()?.error.as_deref()
}

/// All that a page asks for while nothing happens.
async fn state(App(app): App) -> Answer {
    let store = app.store();
    json(json!({
        "version": store.version,
        "busy": store.jobs.values().any(|job| job.end.is_none()) || store.executions.values().any(|query| query.end.is_none()),
        "name": store.application.name,
        "user": store.application.user,
        "started": milliseconds(store.started),
        "ended": store.ended.map(milliseconds),
        "crashed": store.is_crashed,
        "now": milliseconds(store.ended.unwrap_or_else(now)),
    }))
}

fn rdds(store: &Store, stage: &Stage) -> Value {
    let rdd = |RddDescription { id, name, call_site, parents, partitions, level }: &RddDescription| {
        json!({
            "id": id,
            "name": name,
            "callSite": call_site,
            "parents": parents,
            "partitions": partitions,
            "isCached": level.is_some(),
            "isStored": store.rdds.contains_key(id),
        })
    };
    stage.description.rdds.iter().map(rdd).collect()
}

/// Those that are retained, as the REST API gives them.
fn stages<'a>(store: &Store, ids: impl IntoIterator<Item = &'a u64>) -> Value {
    ids.into_iter().filter_map(|id| store.stages.get(id)).map(api::stage).collect()
}

async fn job(App(app): App, parameters: Parameters) -> Answer {
    let store = app.store();
    let (_, job) = parameters.record("job", &store.jobs)?;
    let graph = job.stages.iter().map(|(id, (status, tasks))| {
        let stage = store.stages.get(id);
        let parents = stage.map_or(&[][..], |stage| &stage.description.parents);
        let rdds = stage.map_or(json!([]), |stage| rdds(&store, stage));
        json!({"id": id, "status": status, "tasks": tasks, "parents": parents, "rdds": rdds})
    });
    json(json!({
        "error": error(&job.end),
        "execution": job.description.execution,
        "findings": diagnosis::of_job(&store, job),
        "graph": Value::from_iter(graph),
        "stages": stages(&store, job.stages.keys()),
    }))
}

async fn stage(App(app): App, parameters: Parameters) -> Answer {
    let store = app.store();
    let ((_, stage), hosts) = (parameters.record("stage", &store.stages)?, Hosts::of(&store));
    let (mut retained, mut errors) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    for task in store.tasks(stage) {
        *retained.entry(task.status()).or_default() += 1;
        if let Some((_, Outcome::Failed(error))) = &task.end {
            *errors.entry(error).or_default() += 1;
        }
    }
    let mut errors = Vec::from_iter(errors);
    errors.sort_by_key(|&(_, tasks)| Reverse(tasks));
    let locality = |locality| match locality {
        Locality::NoPreference => "with no preference",
        Locality::Preferred => "beside their data",
        Locality::Elsewhere => "away from their data",
    };
    json(json!({
        "stage": api::stage(stage),
        "jobs": stage.jobs,
        "execution": stage.owner.execution,
        "parents": stage.description.parents,
        "localities": Vec::from_iter(stage.localities.iter().map(|(&kind, tasks)| (locality(kind), tasks))),
        "findings": diagnosis::of_stage(&store, stage),
        "failures": Value::from_iter(errors.iter().take(FAILURES).map(|(error, tasks)| json!({"error": error, "tasks": tasks}))),
        "rdds": rdds(&store, stage),
        "executors": api::executor_summary(&stage.executors, &hosts),
        "bars": timeline::bars(store.tasks(stage), &hosts, now()),
        "retained": retained,
    }))
}

async fn execution(App(app): App, parameters: Parameters) -> Answer {
    let store = app.store();
    let (&id, query) = parameters.record("query", &store.executions)?;
    let operator = |(operator, counted): &(OperatorDescription, OperatorMetrics)| {
        let (OperatorDescription { id, name, details, inputs }, OperatorMetrics { rows, time, spill, .. }) =
            (operator, counted);
        json!({"id": id, "name": name, "details": details, "inputs": inputs, "rows": rows, "time": time, "spill": spill})
    };
    let jobs = query.jobs.keys().filter_map(|job| store.jobs.get(job));
    json(json!({
        "description": query.description,
        "callSite": query.call_site,
        "status": End::status(&query.end),
        "submitted": milliseconds(query.submitted),
        "ended": query.end.as_ref().map(|end| milliseconds(end.time)),
        "error": error(&query.end),
        "jobs": Vec::from_iter(query.jobs.keys()),
        "findings": diagnosis::of_execution(&store, id),
        "operators": Value::from_iter(query.operators.values().map(operator)),
        "stages": stages(&store, BTreeSet::from_iter(jobs.flat_map(|job| job.stages.keys()))),
    }))
}

async fn log(App(app): App, parameters: Parameters) -> Answer {
    let (store, name) = (app.store(), parameters.segment("executor").unwrap_or_default());
    let hosts = Hosts::of(&store);
    let found = store.executors.iter().find(|&(&id, _)| hosts.id(id) == name);
    json(&found.ok_or_else(|| unknown("executor", name))?.1.log)
}

/// Null if the code was not recorded.
async fn source(App(app): App, parameters: Parameters) -> Answer {
    let site = parameters.parse("site", "a call site", |site| Some(site.to_owned()))?;
    json(app.store().sources.get(&site.unwrap_or_default()))
}

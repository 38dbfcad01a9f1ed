//! Applications and their settings.

use std::sync::Arc;

use axum::extract::State;
use serde_json::{Value, json};

use super::{Answer, App, Parameters, SPARK_VERSION, date, json};
use crate::server::{Refusal, Site};
use crate::status::now;
use crate::store::{Summary, Time};

pub async fn list(State(site): State<Arc<Site>>, parameters: Parameters) -> Answer {
    let wanted = parameters.statuses("status", &["COMPLETED", "RUNNING"])?;
    // Dates are shown to the millisecond, and one that was shown must match.
    let range = |min, max| {
        let (min, max) = (parameters.date(min)?.unwrap_or(0), parameters.date(max)?.unwrap_or(Time::MAX));
        Ok::<_, Refusal>(min..=max.saturating_add(999))
    };
    let (starts, ends) = (range("minDate", "maxDate")?, range("minEndDate", "maxEndDate")?);
    let has_end = |summary: &Summary| match summary.ended.filter(|_| !summary.is_crashed) {
        Some(ended) => wanted.has("COMPLETED") && ends.contains(&ended),
        None => wanted.has("RUNNING") && *ends.end() > now(),
    };
    let found = site.applications.list()?.into_iter().filter(|app| starts.contains(&app.started) && has_end(app));
    json(Vec::from_iter(found.take(parameters.length("limit", usize::MAX)?).map(application)))
}

pub async fn one(App(app): App) -> Answer {
    json(application(app.store().summary()))
}

fn application(Summary { id, name, user, started, ended, updated, is_crashed, .. }: Summary) -> Value {
    let attempt = json!({
        "startTime": date(started),
        "startTimeEpoch": started / 1000,
        "endTime": ended.map_or("1969-12-31T23:59:59.999GMT".into(), date),
        "endTimeEpoch": ended.map_or(-1, |ended| ended as i64 / 1000),
        "lastUpdated": date(updated),
        "lastUpdatedEpoch": updated / 1000,
        "duration": ended.unwrap_or_else(now).saturating_sub(started) / 1000,
        "sparkUser": user,
        "completed": ended.is_some() && !is_crashed,
        "crashed": is_crashed,
        "appSparkVersion": SPARK_VERSION,
    });
    json!({"id": id, "name": name, "attempts": [attempt]})
}

pub async fn environment(App(app): App) -> Answer {
    let store = app.store();
    let settings = &store.application.settings;
    let hadoop = settings.iter().filter_map(|(key, value)| Some((key.strip_prefix("spark.hadoop.")?, value)));
    let executor = store.executors.values().next().map(|executor| &executor.description);
    let (cores, budget) = executor.map_or((0, 0), |executor| (executor.cores, executor.budget));
    let resources = [("cores", cores), ("memory", budget >> 20), ("offHeap", 0)].map(|(name, amount)| {
        (name, json!({"resourceName": name, "amount": amount, "discoveryScript": "", "vendor": ""}))
    });
    json(json!({
        "runtime": {"javaVersion": "", "javaHome": "", "scalaVersion": ""},
        "sparkProperties": Vec::from_iter(settings),
        "hadoopProperties": Vec::from_iter(hadoop),
        "systemProperties": Vec::from_iter(&store.application.system),
        "metricsProperties": [],
        "classpathEntries": [],
        "resourceProfiles": [{
            "id": 0,
            "executorResources": Value::from_iter(resources),
            "taskResources": {"cpus": {"resourceName": "cpus", "amount": 1.0}},
        }],
    }))
}

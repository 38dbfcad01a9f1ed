//! Jobs.

use serde_json::{Value, json};

use super::{Answer, App, Parameters, date, json, killed_tasks, without_nulls};
use crate::store::{End, Job, StageStatus, Store};

/// Newest first.
pub async fn list(App(app): App, parameters: Parameters) -> Answer {
    let wanted = parameters.statuses("status", &["RUNNING", "SUCCEEDED", "FAILED", "UNKNOWN"])?;
    let store = app.store();
    let jobs = store.jobs.values().rev().filter(|job| wanted.has(End::status(&job.end)));
    json(Vec::from_iter(jobs.map(|found| job(&store, found))))
}

pub async fn one(App(app): App, parameters: Parameters) -> Answer {
    let store = app.store();
    json(job(&store, parameters.record("job", &store.jobs)?.1))
}

fn job(store: &Store, Job { description, submitted, end, stages, totals, .. }: &Job) -> Value {
    let with = |wanted| stages.values().filter(move |(status, _)| *status == wanted).map(|(_, tasks)| tasks);
    let last_stage = || Some(store.stages.get(stages.keys().next_back()?)?.name());
    let tasks: usize = stages.values().map(|(_, tasks)| tasks).sum();
    without_nulls(json!({
        "jobId": description.id,
        "name": description.call_site.as_deref().or_else(last_stage).unwrap_or_default(),
        "description": description.description,
        "submissionTime": date(*submitted),
        "completionTime": end.as_ref().map(|end| date(end.time)),
        "stageIds": Vec::from_iter(stages.keys()),
        "jobGroup": description.group,
        "jobTags": description.tags,
        "status": End::status(end),
        "numTasks": tasks,
        "numActiveTasks": totals.active,
        "numCompletedTasks": totals.succeeded,
        "numSkippedTasks": with(StageStatus::Skipped).sum::<usize>(),
        "numFailedTasks": totals.failed,
        "numKilledTasks": totals.killed,
        "numCompletedIndices": totals.succeeded.min(tasks),
        "numActiveStages": with(StageStatus::Active).count(),
        "numCompletedStages": with(StageStatus::Complete).count(),
        "numSkippedStages": with(StageStatus::Skipped).count(),
        "numFailedStages": with(StageStatus::Failed).count(),
        "killedTasksSummary": killed_tasks(totals.killed),
    }))
}

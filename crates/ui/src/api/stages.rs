//! Stages. One that runs again has a new id, so each has only attempt 0.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::executors::Hosts;
use super::fields::{Record, with_fields};
use super::parameters::Wanted;
use super::pieces::{Pieces, joined, piece, send};
use super::{Answer, App, Parameters, date, killed_tasks, tasks, unknown, without_nulls};
use crate::server::Refusal;
use crate::status::Status;
use crate::store::{Stage, StageStatus, Store, Task, Totals};

/// What a request wants to know of each stage.
struct View {
    has_details: bool,
    tasks: Wanted,
    /// Of the summaries, if those are wanted.
    quantiles: Option<Vec<f64>>,
}

impl View {
    fn new(parameters: &Parameters, has_details: bool) -> Result<Self, Refusal> {
        let quantiles = parameters.quantiles(&[0.0, 0.25, 0.5, 0.75, 1.0])?;
        Ok(Self {
            has_details: parameters.flag("details", has_details)?,
            tasks: parameters.statuses("taskStatus", tasks::STATUSES)?,
            quantiles: parameters.flag("withSummaries", false)?.then_some(quantiles),
        })
    }

    /// The store is locked only while the stage is copied. One that has just been dropped gives nothing.
    fn stage(&self, app: &Status, id: u64) -> Option<Pieces> {
        let store = app.store();
        let found = store.stages.get(&id)?;
        let mut record = stage(found);
        if !self.has_details && self.quantiles.is_none() {
            return Some(piece(record));
        }
        let (mut all, executors, hosts) =
            (Vec::from_iter(store.tasks(found).cloned()), found.executors.clone(), Hosts::of(&store));
        drop(store);
        if let Some(quantiles) = &self.quantiles {
            record["taskMetricsDistributions"] = tasks::distributions(&all, quantiles).into();
            record["executorMetricsDistributions"] = distributions(executors.values().map(executor), quantiles).into();
            record = without_nulls(record);
        }
        if !self.has_details {
            return Some(piece(record));
        }
        record["executorSummary"] = executor_summary(&executors, &hosts);
        let mut open = record.to_string();
        open.replace_range(open.len() - 1.., r#","tasks":{"#);
        all.retain(|task| self.tasks.has(tasks::status(task)));
        let entry = move |task: Task| format!(r#""{}":{}"#, task.description.id, tasks::task(&task, &hosts));
        Some(joined(open, all.into_iter().map(entry).map(piece), "}}"))
    }

    fn stages(self, app: Arc<Status>, ids: Vec<u64>) -> Answer {
        send(joined("[".into(), ids.into_iter().filter_map(move |id| self.stage(&app, id)), "]"))
    }
}

/// Newest first.
pub async fn list(App(app): App, parameters: Parameters) -> Answer {
    let wanted = parameters.statuses("status", &["ACTIVE", "COMPLETE", "FAILED", "PENDING", "SKIPPED"])?;
    let ids =
        app.store().stages.iter().rev().filter(|(_, stage)| wanted.has(stage.status)).map(|(id, _)| *id).collect();
    View::new(&parameters, false)?.stages(app, ids)
}

pub async fn attempts(App(app): App, parameters: Parameters) -> Answer {
    let id = named(&app.store(), &parameters)?.description.id;
    View::new(&parameters, true)?.stages(app, vec![id])
}

pub async fn one(App(app): App, parameters: Parameters) -> Answer {
    let id = named(&app.store(), &parameters)?.description.id;
    send(View::new(&parameters, true)?.stage(&app, id).ok_or_else(|| unknown("stage", id))?)
}

/// The stage that the path names.
pub fn named<'a>(store: &'a Store, parameters: &Parameters) -> Result<&'a Stage, Refusal> {
    let (id, stage) = parameters.record("stage", &store.stages)?;
    match parameters.segment("attempt") {
        None | Some("0") => Ok(stage),
        Some(attempt) => Err(unknown("attempt", format_args!("{attempt} of stage {id}"))),
    }
}

/// Without its tasks.
pub fn stage(stage: &Stage) -> Value {
    let Stage { description, owner, totals, .. } = stage;
    let record = json!({
        "status": stage.status,
        "stageId": description.id,
        "attemptId": 0,
        "numTasks": description.tasks,
        "numActiveTasks": totals.active,
        "numCompleteTasks": totals.succeeded,
        "numFailedTasks": totals.failed,
        "numKilledTasks": totals.killed,
        "numCompletedIndices": totals.succeeded.min(description.tasks),
        "submissionTime": stage.submitted.map(date),
        "firstTaskLaunchedTime": stage.first_launch.map(date),
        "completionTime": stage.ended.map(date),
        "failureReason": stage.failure.as_ref().filter(|_| stage.status == StageStatus::Failed),
        "name": stage.name(),
        "description": owner.description.as_ref().filter(|_| stage.submitted.is_some()),
        "details": description.call_site.as_deref().unwrap_or_default(),
        "schedulingPool": owner.pool.as_deref().unwrap_or("default"),
        "rddIds": Vec::from_iter(description.rdds.iter().map(|rdd| rdd.id)),
        "accumulatorUpdates": [],
        "killedTasksSummary": killed_tasks(totals.killed),
        "resourceProfileId": 0,
        "isShufflePushEnabled": false,
        "shuffleMergersCount": 0,
    });
    with_fields(without_nulls(record), Record::Stage, |field| field.amount(&totals.metrics))
}

pub fn executor_summary(executors: &BTreeMap<u64, Totals>, hosts: &Hosts) -> Value {
    executors.iter().map(|(&id, totals)| (hosts.id(id), executor(totals))).collect()
}

fn executor(totals: &Totals) -> Value {
    let record = json!({
        "taskTime": totals.duration / 1000,
        "failedTasks": totals.failed,
        "succeededTasks": totals.succeeded,
        "killedTasks": totals.killed,
        "isBlacklistedForStage": false,
        "isExcludedForStage": false,
    });
    with_fields(record, Record::Executor, |field| field.amount(&totals.metrics))
}

/// The quantiles of every number that the records have.
fn distributions(records: impl Iterator<Item = Value>, quantiles: &[f64]) -> Option<Value> {
    let records = Vec::from_iter(records);
    let numbers = records.first()?.as_object()?.iter().filter(|(_, value)| value.is_number());
    let column = |name: &str| records.iter().filter_map(|record| record[name].as_u64()).collect();
    let mut distributions = Value::from_iter(numbers.map(|(name, _)| (name, tasks::select(column(name), quantiles))));
    distributions["quantiles"] = quantiles.into();
    Some(distributions)
}

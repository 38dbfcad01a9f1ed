//! What cost the time, and the setting or call that would help.

mod recomputation;
mod tasks;

use serde::Serialize;

use crate::store::{Job, Stage, StageStatus, Store};

/// In microseconds. Less than this is not worth a person's attention.
const NOTABLE: u64 = 250_000;
const MAX_FINDINGS: usize = 5;

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub stage: Option<u64>,
    pub cause: String,
    pub cure: String,
    /// The time at stake, which orders the findings.
    #[serde(skip)]
    cost: u64,
}

pub fn of_stage(store: &Store, stage: &Stage) -> Vec<Finding> {
    if !matches!(stage.status, StageStatus::Active | StageStatus::Complete) {
        return Vec::new();
    }
    let balance = tasks::skew(store, stage).or_else(|| tasks::partitions(store, stage));
    worst([balance, tasks::spill(store, stage), recomputation::of_rdd(store, stage)].into_iter().flatten())
}

pub fn of_job(store: &Store, job: &Job) -> Vec<Finding> {
    worst(job.stages.keys().filter_map(|id| store.stages.get(id)).flat_map(|stage| of_stage(store, stage)))
}

pub fn of_execution(store: &Store, id: u64) -> Vec<Finding> {
    let jobs = store.executions.get(&id).into_iter().flat_map(|execution| execution.jobs.keys());
    let findings = jobs.filter_map(|id| store.jobs.get(id)).flat_map(|job| of_job(store, job));
    worst(findings.chain(recomputation::of_plan(store, id)))
}

fn worst(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(findings);
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.cost));
    findings.truncate(MAX_FINDINGS);
    findings
}

/// From its first task to its end, or to the last event.
fn elapsed(store: &Store, stage: &Stage) -> u64 {
    stage.first_launch.map_or(0, |start| stage.ended.unwrap_or(store.updated).saturating_sub(start))
}

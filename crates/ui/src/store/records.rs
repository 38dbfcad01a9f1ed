//! What is known of each job, stage, task, executor, cached RDD and query.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use firesteel_runtime::events::*;
use firesteel_runtime::{Metrics, OperatorMetrics};
use serde::Serialize;

/// Microseconds since 1970.
pub type Time = u64;

/// The counts and metrics of some tasks.
#[derive(Clone, Default)]
pub struct Totals {
    pub active: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub killed: usize,
    /// From launch to end, in microseconds.
    pub duration: u64,
    pub metrics: Metrics,
}

impl Totals {
    /// Takes a task once as it starts, and once as it ends.
    pub(super) fn count(&mut self, task: &Task) {
        let Some((time, outcome)) = &task.end else { return self.active += 1 };
        self.active = self.active.saturating_sub(1);
        match outcome {
            Outcome::Succeeded => self.succeeded += 1,
            Outcome::Failed(_) => self.failed += 1,
            Outcome::Killed => self.killed += 1,
        }
        self.duration += time.saturating_sub(task.launched);
        self.metrics += &task.metrics;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum JobStatus {
    Running,
    Succeeded,
    /// Cancelled jobs too.
    Failed,
}

/// How a job or a query ended.
pub struct End {
    pub time: Time,
    pub error: Option<String>,
}

impl End {
    pub fn status(end: &Option<Self>) -> JobStatus {
        match end {
            None => JobStatus::Running,
            Some(Self { error: None, .. }) => JobStatus::Succeeded,
            Some(_) => JobStatus::Failed,
        }
    }
}

pub struct Job {
    pub description: Arc<JobDescription>,
    pub submitted: Time,
    pub end: Option<End>,
    /// Each stage's status and tasks, which outlive its own record.
    pub stages: BTreeMap<u64, (StageStatus, usize)>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StageStatus {
    Pending,
    Active,
    Complete,
    Failed,
    Skipped,
}

pub struct Stage {
    pub description: StageDescription,
    /// The job that first needed it, which outlives that job's own record.
    pub owner: Arc<JobDescription>,
    pub jobs: Vec<u64>,
    pub status: StageStatus,
    pub submitted: Option<Time>,
    pub first_launch: Option<Time>,
    pub ended: Option<Time>,
    pub failure: Option<String>,
    pub totals: Totals,
    pub executors: BTreeMap<u64, Totals>,
    pub localities: BTreeMap<Locality, usize>,
    /// The latest that ended, in that order. [`Store::tasks`](super::Store::tasks) adds those that run.
    pub ended_tasks: VecDeque<Task>,
}

impl Stage {
    /// Its call site or, failing that, its last RDD.
    pub fn name(&self) -> &str {
        let StageDescription { call_site, rdds, .. } = &self.description;
        call_site.as_ref().or(rdds.first().map(|rdd| &rdd.name)).map_or("", String::as_str)
    }
}

/// In the order in which they matter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskStatus {
    Succeeded,
    Running,
    Killed,
    Failed,
}

#[derive(Clone)]
pub struct Task {
    pub description: TaskDescription,
    pub launched: Time,
    pub end: Option<(Time, Outcome)>,
    /// Zero until it ends.
    pub metrics: Metrics,
}

impl Task {
    pub fn status(&self) -> TaskStatus {
        match self.end {
            None => TaskStatus::Running,
            Some((_, Outcome::Succeeded)) => TaskStatus::Succeeded,
            Some((_, Outcome::Killed)) => TaskStatus::Killed,
            Some((_, Outcome::Failed(_))) => TaskStatus::Failed,
        }
    }

    /// In microseconds. `now` serves for one that is running.
    pub fn duration(&self, now: Time) -> u64 {
        self.end.as_ref().map_or(now, |end| end.0).saturating_sub(self.launched)
    }

    /// The memory that it takes, counted in tasks.
    pub(super) fn weight(&self) -> usize {
        let text = if let Some((_, Outcome::Failed(text))) = &self.end { text.len() } else { 0 };
        1 + text / size_of::<Self>()
    }
}

pub struct Executor {
    pub description: ExecutorDescription,
    pub added: Time,
    /// With the reason.
    pub removed: Option<(Time, String)>,
    pub totals: Totals,
    /// The end of what it wrote.
    pub log: String,
}

pub struct CachedRdd {
    pub description: RddDescription,
    /// By partition and executor.
    pub blocks: BTreeMap<(usize, u64), BlockSize>,
}

pub struct Execution {
    pub description: String,
    pub call_site: Option<String>,
    pub submitted: Time,
    pub end: Option<End>,
    pub jobs: BTreeMap<u64, JobStatus>,
    /// By id. The metrics are the sums of those of the tasks that succeeded.
    pub operators: BTreeMap<u64, (OperatorDescription, OperatorMetrics)>,
}

/// Some lines of the user's code.
#[derive(Serialize)]
pub struct Source {
    /// The number of the first.
    pub first: usize,
    pub text: String,
}

/// An application, as a list of them shows it.
#[derive(Clone)]
pub struct Summary {
    pub id: String,
    pub name: String,
    pub user: String,
    pub started: Time,
    pub ended: Option<Time>,
    pub is_crashed: bool,
    pub updated: Time,
}

//! The progress of running and recent jobs, for `statusTracker`.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use firesteel_scheduler::{Event, JobId, StageId};

use super::Driver;
use crate::protocol::Properties;
use crate::{Error, Result};

/// As Spark's `spark.ui.retainedJobs`.
const RETAINED_JOBS: usize = 1000;

pub const JOB_GROUP: &str = "spark.jobGroup.id";
/// The tags, separated by commas.
const JOB_TAGS: &str = "spark.job.tags";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobStatus {
    Running,
    Succeeded,
    /// Cancelled jobs too.
    Failed,
}

#[derive(Clone, Debug)]
pub struct JobInfo {
    pub id: u64,
    pub status: JobStatus,
    /// The stages that it started. It needed none for the shuffles that were already done.
    pub stages: Vec<u64>,
    pub properties: Properties,
}

impl JobInfo {
    pub fn group(&self) -> Option<&str> {
        self.properties.get(JOB_GROUP).map(String::as_str)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.properties.get(JOB_TAGS).is_some_and(|tags| tags.split(',').any(|own| own == tag))
    }
}

#[derive(Clone, Debug, Default)]
pub struct StageInfo {
    pub id: u64,
    pub name: String,
    pub tasks: usize,
    pub active_tasks: usize,
    pub completed_tasks: usize,
    pub failed_tasks: usize,
}

#[derive(Clone, Debug)]
pub struct ExecutorInfo {
    pub id: u64,
    /// None for the executor inside the driver.
    pub address: Option<SocketAddr>,
    pub running_tasks: usize,
    /// The memory that its cached blocks took when they were stored.
    pub cached_bytes: usize,
    pub budget: usize,
}

#[derive(Default)]
pub(super) struct Status {
    pub jobs: BTreeMap<JobId, JobInfo>,
    pub stages: BTreeMap<StageId, StageInfo>,
    ended: VecDeque<JobId>,
}

impl Status {
    pub fn job_ended(&mut self, job: JobId, status: JobStatus) {
        self.jobs.entry(job).and_modify(|job| job.status = status);
        self.ended.push_back(job);
        if self.ended.len() > RETAINED_JOBS
            && let Some(oldest) = self.ended.pop_front().and_then(|oldest| self.jobs.remove(&oldest))
        {
            oldest.stages.into_iter().for_each(|stage| _ = self.stages.remove(&StageId(stage)));
        }
    }

    /// A stage that outlives the record of its job goes unrecorded.
    pub fn stage_started(&mut self, job: JobId, stage: StageInfo) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.stages.push(stage.id);
            self.stages.insert(StageId(stage.id), stage);
        }
    }

    pub fn update(&mut self, stage: StageId, change: impl FnOnce(&mut StageInfo)) {
        self.stages.entry(stage).and_modify(change);
    }
}

impl Driver {
    /// Adds or removes a tag of the jobs that this thread submits.
    pub fn set_job_tag(&self, tag: &str, is_set: bool) -> Result<()> {
        if tag.is_empty() || tag.contains(',') {
            return Err(Error::Invalid(format!("A job tag cannot be empty or hold a comma, as \"{tag}\" does.")));
        }
        let properties = self.local_properties();
        let others =
            properties.get(JOB_TAGS).into_iter().flat_map(|tags| tags.split(',')).filter(|other| *other != tag);
        let tags = others.chain(is_set.then_some(tag)).collect::<Vec<_>>().join(",");
        self.set_local_property(JOB_TAGS, Some(tags.as_str()).filter(|tags| !tags.is_empty()));
        Ok(())
    }

    /// The running jobs and the last thousand that ended, oldest first.
    pub fn jobs(&self) -> Vec<JobInfo> {
        self.state().status.jobs.values().cloned().collect()
    }

    pub fn stage(&self, id: u64) -> Option<StageInfo> {
        self.state().status.stages.get(&StageId(id)).cloned()
    }

    pub fn executors(&self) -> Vec<ExecutorInfo> {
        self.state().executor_infos(self.0.budget)
    }

    /// Cancels the running jobs that `select` picks.
    pub fn cancel_jobs(&self, select: impl Fn(&JobInfo) -> bool) {
        // The newest go first, so that none of them starts in the slots that the others free.
        for job in self.jobs().iter().rev().filter(|job| job.status == JobStatus::Running && select(job)) {
            self.state().handle(Event::JobCancelled(JobId(job.id)));
        }
    }

    /// Cancels every job that needs the stage.
    pub fn cancel_stage(&self, id: u64) {
        self.state().handle(Event::StageCancelled(StageId(id)));
    }
}

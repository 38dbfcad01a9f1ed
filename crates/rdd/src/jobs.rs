//! Labelling, watching and cancelling jobs. Labels belong to the thread that submits a job.

use firesteel_runtime::JOB_GROUP;
use firesteel_ui::{JobInfo, StageInfo};

use crate::{Result, SparkContext};

impl SparkContext {
    /// Tasks can read it. `spark.scheduler.pool` chooses the pool under FAIR scheduling.
    pub fn set_local_property(&self, key: &str, value: Option<&str>) {
        self.driver().set_local_property(key, value);
    }

    pub fn local_property(&self, key: &str) -> Option<String> {
        self.driver().local_properties().get(key).cloned()
    }

    pub fn set_job_group(&self, group: Option<&str>) {
        self.set_local_property(JOB_GROUP, group);
    }

    /// A tag cannot be empty or hold a comma.
    pub fn add_job_tag(&self, tag: &str) -> Result<()> {
        self.driver().set_job_tag(tag, true)
    }

    pub fn remove_job_tag(&self, tag: &str) -> Result<()> {
        self.driver().set_job_tag(tag, false)
    }

    /// The running jobs and the last thousand that ended, oldest first.
    pub fn jobs(&self) -> Vec<JobInfo> {
        self.application().jobs()
    }

    pub fn stage(&self, id: u64) -> Option<StageInfo> {
        self.application().stage(id)
    }

    /// The job fails at once. A task frees its slot at its next batch of records, or when it sees that
    /// [`check_cancelled`](crate::TaskContext::check_cancelled) fails.
    pub fn cancel_job(&self, id: u64) {
        self.driver().cancel_jobs(|job| job.id == id);
    }

    /// Cancels every job that needs the stage.
    pub fn cancel_stage(&self, id: u64) {
        self.driver().cancel_stage(id);
    }

    pub fn cancel_job_group(&self, group: &str) {
        self.driver().cancel_jobs(|job| job.group.as_deref() == Some(group));
    }

    pub fn cancel_jobs_with_tag(&self, tag: &str) {
        self.driver().cancel_jobs(|job| job.has_tag(tag));
    }

    pub fn cancel_all_jobs(&self) {
        self.driver().cancel_jobs(|_| true);
    }
}

//! The local properties that label a job, and cancelling by them.

use firesteel_scheduler::{Event, JobId, StageId};

use super::{CALL_SITE, Driver};
use crate::events::JobDescription;
use crate::protocol::Properties;
use crate::{Error, Result};

pub const EXECUTION_ID: &str = "spark.sql.execution.id";
pub const JOB_DESCRIPTION: &str = "spark.job.description";
pub const JOB_GROUP: &str = "spark.jobGroup.id";
/// The tags, separated by commas.
const JOB_TAGS: &str = "spark.job.tags";

fn tags(properties: &Properties) -> impl Iterator<Item = &str> {
    properties.get(JOB_TAGS).into_iter().flat_map(|tags| tags.split(','))
}

pub(super) fn describe_job(id: JobId, properties: &Properties) -> JobDescription {
    let get = |key| properties.get(key).cloned();
    JobDescription {
        id: id.0,
        call_site: get(CALL_SITE),
        description: get(JOB_DESCRIPTION),
        group: get(JOB_GROUP),
        tags: tags(properties).map(String::from).collect(),
        pool: get("spark.scheduler.pool"),
        execution: properties.get(EXECUTION_ID).and_then(|id| id.parse().ok()),
    }
}

impl JobDescription {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

impl Driver {
    /// Adds or removes a tag of the jobs that this thread submits.
    pub fn set_job_tag(&self, tag: &str, is_set: bool) -> Result<()> {
        if tag.is_empty() || tag.contains(',') {
            return Err(Error::Invalid(format!("A job tag cannot be empty or hold a comma, as \"{tag}\" does.")));
        }
        let properties = self.local_properties();
        let others = tags(&properties).filter(|other| *other != tag);
        let tags = others.chain(is_set.then_some(tag)).collect::<Vec<_>>().join(",");
        self.set_local_property(JOB_TAGS, Some(tags.as_str()).filter(|tags| !tags.is_empty()));
        Ok(())
    }

    /// Cancels the running jobs that `select` picks.
    pub fn cancel_jobs(&self, select: impl Fn(&JobDescription) -> bool) {
        let jobs = self.state().running_jobs();
        // The newest go first, so that none of them starts in the slots that the others free.
        for job in jobs.iter().rev().filter(|job| select(job)) {
            self.state().handle(Event::JobCancelled(JobId(job.id)));
        }
    }

    /// Cancels every job that needs the stage.
    pub fn cancel_stage(&self, id: u64) {
        self.state().handle(Event::StageCancelled(StageId(id)));
    }
}

//! A job that has been submitted.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use firesteel_scheduler::{Event, Goal, JobId};
use parking_lot::Mutex;

use super::state::JobResults;
use super::{Dependency, Driver};
use crate::protocol::MapStatus;
use crate::{Error, Result};

/// Dropping it cancels the job.
#[must_use = "dropping a job cancels it"]
pub struct Job<T> {
    canceller: Canceller,
    outcome: Mutex<Receiver<Result<JobResults>>>,
    finish: Box<dyn Fn(JobResults) -> Result<T> + Send + Sync>,
    /// Keeps the lineage alive.
    _target: Dependency,
}

#[derive(Clone)]
pub struct Canceller {
    driver: Driver,
    job: JobId,
}

impl Canceller {
    pub fn cancel(&self) {
        self.driver.0.state.lock().handle(Event::JobCancelled(self.job));
    }
}

impl<T> Job<T> {
    pub(super) fn submit(
        driver: &Driver,
        goal: Goal,
        target: Dependency,
        finish: impl Fn(JobResults) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let (job, outcome) = driver.0.state.lock().submit(goal, driver.local_properties());
        let canceller = Canceller { driver: driver.clone(), job };
        Self { canceller, outcome: Mutex::new(outcome), finish: Box::new(finish), _target: target }
    }

    pub fn id(&self) -> u64 {
        self.canceller.job.0
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    pub fn wait(self) -> Result<T> {
        self.wait_timeout(Duration::MAX).unwrap_or(Err(Error::Cancelled))
    }

    /// Returns `None` while the job is running. The outcome is given only once.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<T>> {
        match self.outcome.lock().recv_timeout(timeout) {
            Ok(outcome) => Some(outcome.and_then(&self.finish)),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(Err(Error::Invalid("The job's result was already taken.".into())))
            }
        }
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}

/// What the map side wrote for each reducer. Nothing is kept for each pair of map and reducer.
#[derive(Clone, Debug, Default)]
pub struct ShuffleStatistics {
    pub bytes: Vec<u64>,
    pub records: Vec<u64>,
}

impl ShuffleStatistics {
    pub(super) fn new(reducers: usize) -> Self {
        Self { bytes: vec![0; reducers], records: vec![0; reducers] }
    }

    pub(super) fn add(&mut self, status: &MapStatus) {
        for &(reducer, (bytes, records)) in status {
            self.bytes[reducer] += bytes;
            self.records[reducer] += records;
        }
    }
}

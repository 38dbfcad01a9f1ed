//! What the caller of an action holds: the means to stop it from another thread, and the metrics that it observed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::ArrayRef;
use firesteel_runtime::{Error, Job, Result};
use parking_lot::Mutex;

use crate::error::for_user;
use crate::task::observe::Observation;

/// Cancels whichever job a query is waiting for, and all that it would start later.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>, Arc<Mutex<Vec<Observation>>>);

/// The name of each metric, and its value as an array of one.
type Metrics = Vec<(String, ArrayRef)>;

impl Interrupt {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn cancel_on_drop(&self) -> impl Drop + use<> {
        struct Guard(Interrupt);

        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }

        Guard(self.clone())
    }

    pub(crate) fn observe(&self, observation: Observation) {
        self.1.lock().push(observation);
    }

    /// The name and the metrics of each `observe` that has run since the last call.
    pub fn observed(&self) -> firesteel_plan::Result<Vec<(String, Metrics)>> {
        let observations = std::mem::take(&mut *self.1.lock()).into_iter();
        observations.map(|one| one.finish().map(|metrics| (one.name, metrics)).map_err(for_user)).collect()
    }

    pub fn wait<T: Send + 'static>(&self, job: Job<T>) -> Result<T> {
        while !self.is_cancelled() {
            if let Some(result) = job.wait_timeout(Duration::from_millis(50)) {
                return result;
            }
        }
        Err(Error::Cancelled)
    }
}

//! Stopping a query from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use firesteel_runtime::{Error, Job, Result};

/// Cancels whichever job a query is waiting for, and all that it would start later.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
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

    pub fn wait<T: Send + 'static>(&self, job: Job<T>) -> Result<T> {
        while !self.0.load(Ordering::Relaxed) {
            if let Some(result) = job.wait_timeout(Duration::from_millis(50)) {
                return result;
            }
        }
        Err(Error::Cancelled)
    }
}

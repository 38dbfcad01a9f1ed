//! The way from events to the store. Posting only queues, and whoever reads next does the work.

use std::time::SystemTime;

use firesteel_runtime::events::{Event, Listener};
use firesteel_runtime::{Result, SparkConf};
use parking_lot::{Mutex, MutexGuard};

use crate::progress::ProgressBar;
use crate::redaction::Redaction;
use crate::store::{Store, Time};

/// A poster that finds this many events waiting works them off itself, so that none is dropped and memory is bounded.
const MAX_QUEUED: usize = 50_000;

pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Time
}

pub struct Status {
    queue: Mutex<Vec<(Time, Event)>>,
    redaction: Redaction,
    store: Mutex<Store>,
    progress: Option<Mutex<ProgressBar>>,
}

impl Status {
    pub fn new(conf: &SparkConf) -> Result<Self> {
        let (store, progress) = (Mutex::new(Store::new(conf)?), ProgressBar::new(conf)?.map(Mutex::new));
        Ok(Self { queue: Mutex::default(), redaction: Redaction::new(conf)?, store, progress })
    }

    /// Keeps the queue short and the progress bar current.
    pub fn tick(&self) {
        let Some(progress) = &self.progress else { return drop(self.store()) };
        let mut progress = progress.lock();
        let line = ProgressBar::line(&self.store(), now());
        progress.show(line);
    }

    pub fn hide_progress(&self, is_hidden: bool) {
        self.progress.iter().for_each(|progress| progress.lock().hide(is_hidden));
    }

    /// With every event that has been posted. Its holder must not call the driver, which may be waiting for it.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        let mut store = self.store.lock();
        let events = std::mem::take(&mut *self.queue.lock());
        for (time, mut event) in events {
            self.redaction.apply(&mut event);
            store.apply(time, event);
        }
        store
    }
}

impl Listener for Status {
    fn post(&self, event: Event) {
        let (ends_job, mut queue) = (matches!(event, Event::JobEnded { .. }), self.queue.lock());
        queue.push((now(), event));
        let is_full = queue.len() >= MAX_QUEUED;
        drop(queue);
        // The bar must be gone before the program prints the job's result.
        if let Some(progress) = self.progress.as_ref().filter(|_| ends_job) {
            progress.lock().show(String::new());
        }
        if is_full {
            drop(self.store());
        }
    }
}

//! The way from events to the store. Posting only queues, and whoever reads next does the work.

use std::time::SystemTime;

use firesteel_runtime::events::{Event, Listener};
use firesteel_runtime::{Result, SparkConf};
use parking_lot::{Mutex, MutexGuard};

use crate::event_log::EventLog;
use crate::output::Output;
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
    output: Mutex<Output>,
    redaction: Redaction,
    store: Mutex<Store>,
    progress: Option<Mutex<ProgressBar>>,
    log: Option<EventLog>,
}

impl Status {
    pub fn new(conf: &SparkConf) -> Result<Self> {
        let (progress, log) = (ProgressBar::new(conf)?.map(Mutex::new), EventLog::new(conf)?);
        Ok(Self { progress, log, ..Self::without_events(conf)? })
    }

    /// For an application whose store is filled from its event log.
    pub fn without_events(conf: &SparkConf) -> Result<Self> {
        let ((queue, output, progress, log), store) = (Default::default(), Mutex::new(Store::new(conf)?));
        Ok(Self { queue, output, redaction: Redaction::new(conf)?, store, progress, log })
    }

    /// Makes the event log's files, if there is to be one.
    pub fn start_log(&self) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let id = self.store().application.id.clone();
        log.start(&id)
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
        let mut queue = self.queue.lock();
        // Room for as many again saves the scheduler from growing it.
        let room = Vec::with_capacity(queue.len());
        let events = std::mem::replace(&mut *queue, room);
        drop(queue);
        events.into_iter().for_each(|(time, event)| self.apply(&mut store, time, event));
        self.apply_output(&mut store, false);
        store
    }

    /// Comes after the last executor has stopped.
    pub fn end(&self) {
        let mut store = self.store();
        self.apply_output(&mut store, true);
        let time = now();
        store.apply(time, Event::ApplicationEnded);
        drop(store);
        self.log.iter().for_each(|log| log.end(time));
    }

    fn apply_output(&self, store: &mut Store, is_last: bool) {
        let events = self.output.lock().take(store, is_last);
        events.into_iter().for_each(|event| self.apply(store, now(), event));
    }

    fn apply(&self, store: &mut Store, time: Time, mut event: Event) {
        self.redaction.apply(&mut event);
        self.log.iter().for_each(|log| log.record(time, &event));
        store.apply(time, event);
    }
}

impl Listener for Status {
    fn output(&self, executor: Option<u64>, bytes: &[u8]) {
        self.output.lock().push(executor, bytes);
        self.progress.iter().for_each(|progress| progress.lock().show(String::new()));
    }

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

//! The progress bar on a terminal.

use std::io::{IsTerminal, Write};

use firesteel_runtime::{Result, SparkConf};

use crate::store::{Stage, StageStatus, Store, Time};

/// A shorter job would only flicker.
const DELAY: Time = 500_000;

pub struct ProgressBar {
    shown: String,
    is_hidden: bool,
}

impl ProgressBar {
    pub fn new(conf: &SparkConf) -> Result<Option<Self>> {
        let is_wanted = conf.flag("spark.ui.showConsoleProgress")?.unwrap_or(true);
        let is_possible = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Ok((is_wanted && is_possible).then(|| Self { shown: String::new(), is_hidden: false }))
    }

    /// Empty unless a job, or the query that it is part of, has run for a while.
    pub fn line(store: &Store, now: Time) -> String {
        let is_long = |stage: &&Stage| {
            let query = stage.owner.execution.and_then(|id| store.executions.get(&id)).map(|query| query.submitted);
            query.or(store.jobs.get(&stage.owner.id).map(|job| job.submitted)).is_some_and(|start| now >= start + DELAY)
        };
        let active: Vec<_> =
            store.stages.values().filter(|stage| stage.status == StageStatus::Active).filter(is_long).take(2).collect();
        let bar = |stage: &&Stage| {
            let (done, running, all) = (stage.totals.succeeded, stage.totals.active, stage.description.tasks.max(1));
            let width = if active.len() == 1 { 40 } else { 10 };
            let filled = "=".repeat(width * done.min(all) / all) + ">";
            format!("[Stage {}:{filled:<width$} ({done} + {running}) / {all}]", stage.description.id)
        };
        active.iter().map(bar).collect()
    }

    pub fn hide(&mut self, is_hidden: bool) {
        self.show(String::new());
        self.is_hidden = is_hidden;
    }

    /// The cursor stays at the start of the line, so that what the program prints covers the bar.
    pub fn show(&mut self, line: String) {
        if line != self.shown && !self.is_hidden {
            // Wrapping is off while it is drawn, since a second line could not be erased.
            let _ = std::io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h\r").as_bytes());
            self.shown = line;
        }
    }
}

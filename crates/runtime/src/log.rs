//! The engine's own messages, which go to standard error.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

const LEVELS: [&str; 8] = ["ALL", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "OFF"];
pub const INFO: usize = 3;
pub const WARN: usize = 4;

static THRESHOLD: AtomicUsize = AtomicUsize::new(WARN);

/// Takes one of Log4j's level names.
pub fn set_log_level(name: &str) -> Result<()> {
    let level = LEVELS.iter().position(|level| level.eq_ignore_ascii_case(name));
    let unknown = || Error::Invalid(format!("{name} is not a log level. Use one of {}.", LEVELS.join(", ")));
    level.map(|level| THRESHOLD.store(level, Relaxed)).ok_or_else(unknown)
}

pub fn log(level: usize, message: impl Display) {
    if level >= THRESHOLD.load(Relaxed) {
        eprintln!("firesteel: {message}");
    }
}

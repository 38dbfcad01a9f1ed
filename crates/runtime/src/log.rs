//! The engine's own messages, which go to standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::events::Listener;
use crate::{Error, Result};

const LEVELS: [&str; 8] = ["ALL", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "OFF"];
pub const INFO: usize = 3;
pub const WARN: usize = 4;

static THRESHOLD: AtomicUsize = AtomicUsize::new(WARN);
static LISTENER: Mutex<Option<Weak<dyn Listener>>> = Mutex::new(None);

/// Takes one of Log4j's level names.
pub fn set_log_level(name: &str) -> Result<()> {
    let level = LEVELS.iter().position(|level| level.eq_ignore_ascii_case(name));
    let unknown = || Error::Invalid(format!("{name} is not a log level. Use one of {}.", LEVELS.join(", ")));
    level.map(|level| THRESHOLD.store(level, Relaxed)).ok_or_else(unknown)
}

/// Gives a listener a copy of each later message, in place of the one before.
pub fn copy_to(listener: Weak<dyn Listener>) {
    *LISTENER.lock() = Some(listener);
}

pub fn log(level: usize, message: impl Display) {
    let listener = LISTENER.lock().as_ref().and_then(Weak::upgrade);
    print(level, message, listener.as_deref());
}

/// For a message that holds a secret, of which no copy may be kept.
pub fn log_privately(level: usize, message: impl Display) {
    print(level, message, None);
}

fn print(level: usize, message: impl Display, listener: Option<&dyn Listener>) {
    if level >= THRESHOLD.load(Relaxed) {
        let line = format!("firesteel: {message}\n");
        listener.inspect(|listener| listener.output(None, line.as_bytes()));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

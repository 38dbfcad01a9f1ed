//! The event log: a folder for each application, of numbered parts that hold its events as lines of JSON.
//!
//! docs/history.md describes the format.

mod folder;
mod reader;
mod settings;
mod writer;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::reader::{Listing, Replay, is_part};
pub use self::settings::DEFAULT_DIRECTORY;
pub use self::writer::EventLog;

const FORMAT: &str = "firesteel-events";
const VERSION: u64 = 1;

/// A file that is there until the log ends. Its writer locks it or, where nothing can be locked, keeps writing it.
const MARKER: &str = "running";
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A marker that is older than this was left by a crash.
const SILENCE: Duration = Duration::from_secs(60);

/// The first line of the first part.
#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u64,
}

const COMPRESSED: &str = ".zst";

fn part_name(number: usize) -> String {
    format!("events-{number:06}.jsonl")
}

fn part_number(name: &str) -> Option<usize> {
    name.trim_end_matches(COMPRESSED).strip_prefix("events-")?.strip_suffix(".jsonl")?.parse().ok()
}

//! Reads a log, which may be growing, cut short or damaged. Nothing here writes.

use std::collections::BTreeMap;
use std::fs::{self, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::ops::ControlFlow;

use firesteel_runtime::events::Event;
use firesteel_runtime::storage::{File, FileStatus, is_local, local_path, name, reading};
use firesteel_runtime::{Error, Result};
use serde::Deserialize;

use super::{COMPRESSED, FORMAT, Header, MARKER, SILENCE, VERSION, part_name, part_number};
use crate::store::{Store, Summary, Time};

/// Longer than any event, and short enough to hold.
const MAX_LINE: u64 = 128 << 20;
const CRASHED: &str = "The application crashed or was killed, or could not write the rest of its event log.";
const FROM_SPARK: &str = "It is an event log of Spark's own, which only Spark's history server can read.";
const FOREIGN: &str = "It is not an event log of Firesteel's.";

/// What every event's line starts with.
#[derive(Deserialize)]
struct Stamp<'a> {
    time: Time,
    event: &'a str,
}

pub fn is_part(name: &str) -> bool {
    part_number(name).is_some()
}

/// The files of a log at one moment.
#[derive(Clone, PartialEq)]
pub struct Listing {
    parts: Vec<FileStatus>,
    is_running: bool,
}

impl Listing {
    /// `files` are those at or under `path`. None if it holds nothing yet.
    pub fn new(path: &str, files: &[FileStatus]) -> Result<Option<Self>> {
        let own = || files.iter().filter(|file| file.path.rsplit_once('/').is_some_and(|(folder, _)| folder == path));
        let is_running = own().any(|file| name(&file.path) == MARKER && is_alive(file));
        // For a moment a part is there twice, and the compressed one, which comes later here, stays.
        let parts: BTreeMap<_, _> = own().filter_map(|file| Some((part_number(name(&file.path))?, file))).collect();
        if files.is_empty() || (is_running && parts.values().all(|part| part.size == 0)) {
            return Ok(None);
        }
        if parts.is_empty() {
            let prefixes = ["eventlog_v2_", "app-", "application_", "local-", "spark-"];
            let is_sparks = prefixes.iter().any(|prefix| name(path).starts_with(prefix));
            let is_ours = own().any(|file| name(&file.path) == MARKER);
            let cause = if is_ours {
                "It holds no events."
            } else if is_sparks {
                FROM_SPARK
            } else {
                FOREIGN
            };
            return Err(Error::Invalid(cause.into()));
        }
        match parts.keys().enumerate().find(|(expected, number)| expected != *number) {
            Some((missing, _)) => Err(Error::Invalid(format!("Its part {} is missing.", part_name(missing)))),
            None => Ok(Some(Self { parts: parts.into_values().cloned().collect(), is_running })),
        }
    }

    /// Reads only the first lines and the last.
    pub fn summary(&self) -> Result<Summary> {
        let (mut replay, mut store) = (Replay::default(), Store::new(&Default::default())?);
        replay.read(self, &mut store, 1)?;
        if store.version == 0 {
            return Err(Error::Invalid("It holds no events.".into()));
        }
        let last = self.parts.iter().rev().find_map(|part| last_event(part).transpose()).transpose()?;
        let (updated, has_ended) = last.unwrap_or((store.updated, false));
        let is_crashed = !has_ended && !self.is_running;
        Ok(Summary { ended: (has_ended || is_crashed).then_some(updated), is_crashed, updated, ..store.summary() })
    }
}

fn is_alive(marker: &FileStatus) -> bool {
    if !is_local(&marker.path) {
        return !marker.modified.elapsed().is_ok_and(|age| age > SILENCE);
    }
    match local_path(&marker.path).map(fs::File::open) {
        Ok(Ok(file)) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        // It ended after the listing, which may lack its last lines.
        Ok(Err(error)) => error.kind() == ErrorKind::NotFound,
        Err(_) => false,
    }
}

/// Visits a part's lines from an offset in its text. The last may lack its end.
fn each_line(part: &FileStatus, from: u64, mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>) -> Result<()> {
    if from >= part.size && !part.path.ends_with(COMPRESSED) {
        return Ok(());
    }
    let (mut reader, mut line) = (BufReader::with_capacity(16 << 10, File::listed(part).open_at(from)?), Vec::new());
    while reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(reading(&part.path))? > 0
        && visit(&line)?.is_continue()
    {
        line.clear();
    }
    Ok(())
}

/// The time of a part's last whole event, and whether that is the application's end.
fn last_event(part: &FileStatus) -> Result<Option<(Time, bool)>> {
    let mut last = None;
    for window in [4 << 10, 1 << 20, u64::MAX] {
        let from = if part.path.ends_with(COMPRESSED) { 0 } else { part.size.saturating_sub(window) };
        each_line(part, from, |line| {
            let stamp = serde_json::from_slice::<Stamp>(line).ok();
            last = stamp.map(|stamp| (stamp.time, stamp.event == "ApplicationEnded")).or(last);
            Ok(ControlFlow::Continue(()))
        })?;
        if last.is_some() || from == 0 {
            break;
        }
    }
    Ok(last)
}

/// How far a log has been read into a store.
#[derive(Default)]
pub struct Replay {
    part: usize,
    offset: u64,
    /// Whole lines of this part.
    lines: usize,
    has_header: bool,
}

impl Replay {
    /// Applies the events that have not been. After a crash, the store takes no more.
    pub fn catch_up(&mut self, listing: &Listing, store: &mut Store) -> Result<()> {
        self.read(listing, store, u64::MAX)?;
        if store.ended.is_none() && !listing.is_running {
            store.end_all(store.updated, CRASHED);
            (store.ended, store.is_crashed, store.version) = (Some(store.updated), true, store.version + 1);
        }
        Ok(())
    }

    /// Stops when the store has had `limit` events.
    fn read(&mut self, listing: &Listing, store: &mut Store, limit: u64) -> Result<()> {
        for (number, part) in listing.parts.iter().enumerate().skip(self.part) {
            if store.version >= limit {
                break;
            }
            if number > self.part {
                (self.part, self.offset, self.lines) = (number, 0, 0);
            }
            each_line(part, self.offset, |line| {
                let is_whole = line.ends_with(b"\n");
                match self.apply(line, store) {
                    Ok(()) => {}
                    // The writer is in the middle of it, or died there.
                    Err(_) if !is_whole && self.has_header && number + 1 == listing.parts.len() => {
                        return Ok(ControlFlow::Break(()));
                    }
                    Err(cause) if !self.has_header => return Err(Error::Invalid(cause)),
                    Err(cause) => {
                        let (line, part) = (self.lines + 1, name(&part.path));
                        return Err(Error::Invalid(format!("It is damaged at line {line} of {part}: {cause}.")));
                    }
                }
                (self.offset, self.lines) = (self.offset + line.len() as u64, self.lines + usize::from(is_whole));
                Ok(if store.version < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
        }
        Ok(())
    }

    fn apply(&mut self, line: &[u8], store: &mut Store) -> Result<(), String> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        if !self.has_header {
            return check_header(line).map(|()| self.has_header = true);
        }
        // The position that the parser gives is within this line.
        let cause =
            |error: serde_json::Error| error.to_string().split(" at line ").next().unwrap_or_default().to_owned();
        let Stamp { time, .. } = serde_json::from_slice(line).map_err(cause)?;
        let event: Event = serde_json::from_slice(line).map_err(cause)?;
        if matches!(event, Event::ApplicationStarted(_)) != (store.version == 0) {
            return Err("the application must start once, in the first event".into());
        }
        store.apply(time, event);
        Ok(())
    }
}

fn check_header(line: &[u8]) -> Result<(), String> {
    match serde_json::from_slice::<Header>(line).ok().filter(|header| header.format == FORMAT) {
        Some(Header { version: VERSION, .. }) => Ok(()),
        Some(Header { version, .. }) => Err(format!(
            "Its format has version {version}, and this Firesteel reads version {VERSION}. Use a later Firesteel."
        )),
        None if line.starts_with(br#"{"Event":"SparkListener"#) => Err(FROM_SPARK.into()),
        None => Err("Its first line is not the header of an event log of Firesteel's.".into()),
    }
}

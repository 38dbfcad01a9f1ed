//! A marker that a driver keeps writing, by which other drivers tell a running write from a dead one.
//!
//! A wrong guess costs a write, never the data: a write that was taken for dead fails to commit.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use object_store::ObjectMeta;

use super::Remote;
use crate::{Error, Result};

pub(super) const MARKER: &str = "_alive";
/// How long a marker lasts. The second is short, because the next write waits that long to undo a half-done commit.
pub(super) const WHILE_WRITING: Duration = Duration::from_secs(3600);
pub(super) const WHILE_COMMITTING: Duration = Duration::from_secs(15);
const RENEWALS: u32 = 6;

pub(super) struct Lease {
    marker: Remote,
    /// Takes a new duration.
    keeper: Option<(Sender<Duration>, JoinHandle<()>)>,
}

impl Lease {
    pub fn take(staging: &Remote) -> Result<Self> {
        let (marker, (sender, durations)) = (staging.join(MARKER)?, channel());
        marker.touch()?;
        let kept = marker.clone();
        let keep = move || {
            let mut duration = WHILE_WRITING;
            loop {
                match durations.recv_timeout(duration / RENEWALS) {
                    Ok(next) => duration = next,
                    Err(RecvTimeoutError::Timeout) => drop(kept.touch()),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        };
        let thread = std::thread::Builder::new().name("lease".into()).spawn(keep).map_err(Error::internal)?;
        Ok(Self { marker, keeper: Some((sender, thread)) })
    }

    /// From now on, renews it often enough for a commit.
    pub fn hasten(&self) -> Result<()> {
        self.keeper.as_ref().map(|(sender, _)| sender.send(WHILE_COMMITTING));
        self.marker.touch()
    }

    /// Returns once the marker will not be written again.
    pub fn release(&mut self) {
        if let Some((sender, thread)) = self.keeper.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}

/// When a write's marker was last written, by the store's clock. Files without a marker are ancient, and `None` means
/// that there are no files.
pub(super) fn renewed(staging: &Remote) -> Result<Option<SystemTime>> {
    if let Some(marker) = staging.join(MARKER)?.head()? {
        return Ok(Some(marker.last_modified.into()));
    }
    // On HDFS, the first marker may still be under a temporary name.
    let time = |file: ObjectMeta| match file.location.filename() {
        Some(name) if name.contains(MARKER) => file.last_modified.into(),
        _ => SystemTime::UNIX_EPOCH,
    };
    Ok(staging.list()?.into_iter().map(time).max())
}

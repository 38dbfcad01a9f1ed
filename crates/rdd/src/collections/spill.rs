//! Where a collection gets memory, and where its records go when there is no more.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use firesteel_runtime::{Encoded, Metric, Result, Task, disk_error, note_freed};

use super::record::pair_footprint;
use super::{Chunks, Record, chunks, decode_pairs, encode_pairs};

/// Asks to hold this many bytes in all, and returns whether that was granted. Dropping it returns them.
pub type Lease = Box<dyn FnMut(usize) -> Result<bool> + Send>;

pub trait Workspace: Send + Sync {
    fn lease(&self) -> Lease;
    fn spill_file(&self) -> Result<File>;
}

impl Workspace for Task {
    fn lease(&self) -> Lease {
        let mut reservation = self.memory().reserve();
        Box::new(move |bytes| {
            note_freed(reservation.size().saturating_sub(bytes));
            Ok(reservation.try_resize(bytes))
        })
    }

    fn spill_file(&self) -> Result<File> {
        Task::spill_file(self)
    }
}

/// A collection may always hold this much, so that a starved task does not spill record by record.
const FLOOR: usize = 2 << 20;

/// Keeps a collection's lease ahead of its size.
pub(super) struct Gauge {
    lease: Lease,
    granted: usize,
}

impl Gauge {
    pub fn new(workspace: &dyn Workspace) -> Self {
        Self { lease: workspace.lease(), granted: FLOOR }
    }

    pub fn fits(&mut self, bytes: usize) -> Result<bool> {
        let wanted = bytes + bytes / 4;
        if bytes > self.granted && (self.lease)(wanted)? {
            self.granted = wanted;
        }
        Ok(bytes <= self.granted)
    }

    pub fn release(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.granted, FLOOR) > FLOOR {
            (self.lease)(0)?;
        }
        Ok(())
    }
}

/// Pairs on disk, to be read back in the order that they were written. Several runs share one file.
#[derive(Default)]
pub(super) struct Run {
    /// The offset and length of each compressed block.
    blocks: Vec<(u64, usize)>,
}

pub(super) struct SpillFile {
    file: Arc<File>,
    length: u64,
}

impl SpillFile {
    pub fn new(workspace: &dyn Workspace) -> Result<Self> {
        Ok(Self { file: Arc::new(workspace.spill_file()?), length: 0 })
    }

    pub fn append<K: Record, V: Record>(&mut self, run: &mut Run, pairs: impl Iterator<Item = (K, V)>) -> Result<()> {
        for chunk in chunks(pairs.map(Ok), pair_footprint) {
            let bytes = encode_pairs(chunk?.iter())?.bytes;
            let block = lz4_flex::compress_prepend_size(&bytes);
            Metric::MemorySpilled.count(bytes.len());
            Metric::DiskSpilled.count(block.len());
            self.file.write_all_at(&block, self.length).map_err(disk_error)?;
            run.blocks.push((self.length, block.len()));
            self.length += block.len() as u64;
        }
        Ok(())
    }

    pub fn read<K: Record, V: Record>(&self, run: Run) -> Chunks<(K, V)> {
        let file = self.file.clone();
        Box::new(run.blocks.into_iter().map(move |(offset, length)| {
            let mut block = vec![0; length];
            file.read_exact_at(&mut block, offset).map_err(disk_error)?;
            let bytes =
                lz4_flex::decompress_size_prepended(&block).map_err(std::io::Error::other).map_err(disk_error)?;
            decode_pairs(&Encoded { records: 0, bytes: bytes.into() })
        }))
    }
}

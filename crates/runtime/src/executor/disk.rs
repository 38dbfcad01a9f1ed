//! Blocks on disk. The files have no names, so the kernel reclaims them however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Error, Result, SparkConf};

/// Blocks share files of about this size, because each open file costs a descriptor.
const SEGMENT_BYTES: u64 = 128 << 20;

pub(crate) struct Disk {
    pub directory: PathBuf,
    /// The file being filled, and its length.
    segment: Mutex<(Weak<File>, u64)>,
}

/// Compressed bytes on disk. A file goes when its last extent does.
#[derive(Clone)]
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

pub fn disk_error(error: io::Error) -> Error {
    Error::io("cannot use temporary disk space (set spark.local.dir to a folder with room)", error)
}

pub(crate) fn spill_file(directory: &Path) -> Result<File> {
    std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory)).map_err(disk_error)
}

impl Disk {
    pub fn new(conf: &SparkConf) -> Self {
        Self { directory: conf.local_directory(), segment: Mutex::default() }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Extent> {
        let compressed = lz4_flex::compress_prepend_size(bytes);
        let mut segment = self.segment.lock();
        let (file, offset) = match segment.0.upgrade() {
            Some(file) if segment.1 < SEGMENT_BYTES => (file, segment.1),
            _ => (Arc::new(spill_file(&self.directory)?), 0),
        };
        *segment = (Arc::downgrade(&file), offset + compressed.len() as u64);
        drop(segment);
        file.write_all_at(&compressed, offset).map_err(disk_error)?;
        Ok(Extent { file, offset, length: compressed.len() })
    }
}

impl Extent {
    pub fn size(&self) -> usize {
        self.length
    }

    pub fn read(&self) -> Result<Bytes> {
        let mut compressed = vec![0; self.length];
        self.file.read_exact_at(&mut compressed, self.offset).map_err(disk_error)?;
        let bytes = lz4_flex::decompress_size_prepended(&compressed).map_err(io::Error::other).map_err(disk_error)?;
        Ok(bytes.into())
    }
}

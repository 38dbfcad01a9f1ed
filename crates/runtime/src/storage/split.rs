//! Byte ranges of files, one for each task.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Bzip2Split, Compression, FileStatus};

/// The block size that Hadoop reports for local files and objects, and the default one of HDFS.
const BLOCK_SIZE: u64 = 32 << 20;
const HDFS_BLOCK_SIZE: u64 = 128 << 20;

/// The lines of a file that begin after `start` and no later than `end`, and its first line if `start` is 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub path: String,
    pub start: u64,
    pub end: u64,
    /// The file's, as it was listed.
    pub size: u64,
    pub tag: Option<String>,
}

/// Cuts files where `sc.textFile` cuts them. An empty file has no split, and a compressed one has one, unless
/// it is bzip2.
pub fn splits(files: &[FileStatus], min_partitions: usize) -> Vec<Split> {
    let total: u64 = files.iter().map(|file| file.size).sum();
    let mut splits = Vec::new();
    for file in files {
        let block = if file.path.starts_with("hdfs:") { HDFS_BLOCK_SIZE } else { BLOCK_SIZE };
        let size = (total / min_partitions.max(1) as u64).clamp(1, block);
        let splittable = Compression::is_splittable(&file.path);
        let mut start = 0;
        while start < file.size {
            // The last split may be a tenth larger than the others.
            let cut = splittable && (file.size - start) * 10 > size * 11;
            let end = if cut { start + size } else { file.size };
            splits.push(Split::of(file, start, end));
            start = end;
        }
    }
    splits
}

impl Split {
    pub fn of(file: &FileStatus, start: u64, end: u64) -> Self {
        Self { path: file.path.clone(), start, end, size: file.size, tag: file.tag.clone() }
    }
}

/// The offsets of a split in its file's decompressed text.
pub struct Extent {
    pub start: u64,
    end: u64,
    blocks: Option<Bzip2Split>,
}

impl Extent {
    pub(super) fn of_blocks(start: u64, blocks: Bzip2Split) -> Self {
        Self { start, end: u64::MAX, blocks: Some(blocks) }
    }

    /// In a bzip2 file it is `u64::MAX` until a byte past the end has been read, so ask again after each read.
    pub fn end(&self) -> u64 {
        self.blocks.as_ref().and_then(|blocks| blocks.end(self.start)).unwrap_or(self.end)
    }

    /// See [`Bzip2Split::absolute`].
    pub(super) fn absolute(&self, offset: u64) -> io::Result<u64> {
        self.blocks.as_ref().map_or(Ok(offset), |blocks| blocks.absolute(offset))
    }
}

impl From<Range<u64>> for Extent {
    fn from(Range { start, end }: Range<u64>) -> Self {
        Self { start, end, blocks: None }
    }
}

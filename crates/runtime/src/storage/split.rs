//! Byte ranges of files, one for each task.

use serde::{Deserialize, Serialize};

use super::{Compression, FileStatus};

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

/// Cuts files where `sc.textFile` cuts them. An empty file has no split, and a compressed one has one.
pub fn splits(files: &[FileStatus], min_partitions: usize) -> Vec<Split> {
    let total: u64 = files.iter().map(|file| file.size).sum();
    let mut splits = Vec::new();
    for file in files {
        let block = if file.path.starts_with("hdfs:") { HDFS_BLOCK_SIZE } else { BLOCK_SIZE };
        let size = (total / min_partitions.max(1) as u64).clamp(1, block);
        let splittable = matches!(Compression::of(&file.path), Ok(Compression::None));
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

//! Byte ranges of files, one for each task.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};

use super::{Compression, FileStatus, local_path, open, reading};
use crate::Result;

/// The block size that Hadoop reports for local files.
const BLOCK_SIZE: u64 = 32 << 20;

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
    let size = (total / min_partitions.max(1) as u64).clamp(1, BLOCK_SIZE);
    let mut splits = Vec::new();
    for file in files {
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

    /// The offset of the split's first line, and the bytes of its lines.
    pub fn open(&self) -> Result<(u64, Box<dyn Read + Send>)> {
        if Compression::of(&self.path)? != Compression::None {
            return Ok((0, open(&self.path)?));
        }
        let path = local_path(&self.path)?;
        let open_range = || -> io::Result<(u64, Box<dyn Read + Send>)> {
            let mut file = File::open(path)?;
            let start = if self.start == 0 { 0 } else { next_line(&mut file, self.start)? };
            let end = next_line(&mut file, self.end)?;
            file.seek(SeekFrom::Start(start))?;
            Ok((start, Box::new(file.take(end.saturating_sub(start)))))
        };
        open_range().map_err(reading(&self.path))
    }
}

/// The offset just past the first line end at or after `offset`, or that of the end of the file.
fn next_line(file: &mut File, mut offset: u64) -> io::Result<u64> {
    file.seek(SeekFrom::Start(offset))?;
    let mut reader = BufReader::new(file);
    loop {
        let buffer = reader.fill_buf()?;
        let line_end = memchr::memchr2(b'\n', b'\r', buffer).map(|at| (at + 1, buffer[at]));
        let length = line_end.map_or(buffer.len(), |(length, _)| length);
        reader.consume(length);
        offset += length as u64;
        match line_end {
            Some((_, b'\r')) => return Ok(offset + u64::from(reader.fill_buf()?.first() == Some(&b'\n'))),
            None if length > 0 => {}
            _ => return Ok(offset),
        }
    }
}

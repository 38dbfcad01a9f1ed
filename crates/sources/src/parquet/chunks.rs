//! The bytes of a row group's column chunks, for both decoders.
//!
//! Those of a remote file are fetched ahead, together. A large local chunk is read a page at a time, since a page is
//! then still in the processor's cache when it is decompressed, and needs no fresh memory.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use firesteel_runtime::{Error, Result, storage};

use super::footer::{ParquetFile, malformed};

/// A local range of up to this size is read at once.
const SMALL: u64 = 1 << 20;
/// Enough for most pages' headers.
const HEADER: usize = 1 << 10;

#[derive(Clone)]
pub struct Chunks(Arc<Shared>);

struct Shared {
    file: Arc<ParquetFile>,
    /// In order of offset.
    fetched: Vec<(u64, Bytes)>,
    /// The library keeps only an error's text, which would make a failed read look like a damaged file.
    failure: OnceLock<Error>,
}

impl Chunks {
    /// `ranges` are those that will be read.
    pub fn new(file: Arc<ParquetFile>, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        let is_local = storage::is_local(file.file().path());
        ranges.retain(|range| !range.is_empty() && (!is_local || range.end - range.start <= SMALL));
        ranges.sort_by_key(|range| range.start);
        let fetched = ranges.iter().map(|range| range.start).zip(file.read(&ranges)?).collect();
        Ok(Self(Arc::new(Shared { file, fetched, failure: OnceLock::new() })))
    }

    /// The cause of a decoder's error.
    pub fn error(&self, error: impl std::fmt::Display) -> Error {
        self.0.failure.get().cloned().unwrap_or_else(|| malformed(error))
    }

    /// What was fetched from an offset on.
    fn held(&self, start: u64) -> Option<Bytes> {
        let (offset, bytes) = self.0.fetched[..self.0.fetched.partition_point(|held| held.0 <= start)].last()?;
        let skipped = (start - offset) as usize;
        (skipped < bytes.len()).then(|| bytes.slice(skipped..))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.file.file().len()
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(HEADER, Cursor(self.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if let Some(held) = self.held(start).filter(|held| held.len() >= length) {
            return Ok(held.slice(..length));
        }
        let range = start..start.saturating_add(length as u64);
        if range.end > self.len() {
            return Err(ParquetError::EOF("a page passes the end of the file".into()));
        }
        let bytes = self.0.file.read(&[range]).map(|mut bytes| bytes.swap_remove(0));
        bytes.map_err(|error| ParquetError::General(self.0.failure.get_or_init(|| error).to_string()))
    }
}

pub struct Cursor(Chunks, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(chunks, offset) = self;
        let left = chunks.held(*offset).map_or(chunks.len().saturating_sub(*offset) as usize, |held| held.len());
        let bytes = chunks.get_bytes(*offset, buffer.len().min(left))?;
        *offset += bytes.len() as u64;
        (&bytes[..]).read(buffer)
    }
}

//! An open file and its footer, in few reads.

use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{
    FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, ParquetMetaDataReader,
};
use firesteel_runtime::storage::{self, File};
use firesteel_runtime::{Error, Result};

use crate::ending::{Ending, FIRST_READ};
use crate::leniency::damaged;

/// A remote file of up to this size is fetched in one request.
const WHOLE_BYTES: u64 = 1 << 20;

pub struct ParquetFile(Ending);

pub fn miscounted() -> Error {
    malformed("its pages and its footer disagree on the number of rows")
}

pub fn malformed(cause: impl Display) -> Error {
    damaged("NO_HINT", cause)
}

pub fn note<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

impl ParquetFile {
    pub fn open(file: File) -> Result<(Self, ParquetMetaData)> {
        let (size, is_remote) = (file.len(), !storage::is_local(file.path()));
        let first = if is_remote && size <= WHOLE_BYTES { size } else { FIRST_READ };
        let ending = Ending::new(file.clone(), first).map_err(storage::reading(file.path()))?;
        let bad = |cause: &dyn Display| damaged("CANNOT_READ_FILE_FOOTER", cause);
        let length = match ending.bytes.last_chunk() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
            Some([.., b'P', b'A', b'R', b'E']) => {
                return Err(Error::Unsupported(format!("encrypted Parquet files, such as {}", file.path())));
            }
            _ => return Err(bad(&"it does not end as Parquet files do")),
        };
        let start = size.checked_sub(length + 8).ok_or_else(|| bad(&"its footer is longer than itself"))?;
        let opened = Self(ending);
        let bytes = opened.read(std::slice::from_ref(&(start..size - 8)))?;
        let footer = ParquetMetaDataReader::decode_metadata(&bytes[0]).map_err(|error| bad(&error))?;
        let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        let is_inside = |offset: i64, length: i64| offset >= 0 && length >= 0 && offset as u64 + length as u64 <= start;
        let is_sound = footer.row_groups().iter().all(|group| group.num_rows() >= 0 && group.num_columns() > 0)
            && chunks.all(|chunk| {
                is_inside(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()), chunk.compressed_size())
            });
        if is_sound { Ok((opened, footer)) } else { Err(bad(&"its footer describes data that is not there")) }
    }

    pub fn file(&self) -> &File {
        &self.0.file
    }

    pub fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.read_ranges(ranges).map_err(storage::reading(self.0.file.path()))
    }

    /// The footer with the bounds and places of its row groups' pages, where the file has them.
    pub fn with_page_index(&self, footer: ParquetMetaData) -> Result<ParquetMetaData> {
        let failed = |error: ParquetError| malformed(error);
        let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(self.0.file.len(), footer).map_err(failed)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match decoder.try_decode().map_err(failed)? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = self.read(&ranges)?;
                    decoder.push_ranges(ranges, bytes).map_err(failed)?;
                }
                DecodeResult::Data(footer) => return Ok(footer),
                DecodeResult::Finished => return Err(malformed("its page index is incomplete")),
            }
        }
    }
}

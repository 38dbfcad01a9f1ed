//! Decodes the commonest columns, and leaves a dictionary's values uncopied.
//!
//! A filter then tests each value once, and only the rows that pass are filled in. The library does that for neither.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, StringViewBuilder, make_array, new_null_array};
use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType as Arrow, TimeUnit};
use bytes::Bytes;
use datafusion::parquet::basic::{Encoding, Type as Physical};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::SerializedPageReader;
use firesteel_physical::{BATCH_ROWS, dictionary};
use firesteel_runtime::{Error, Result};

use super::chunks::Chunks;
use super::footer::{malformed, miscounted};
use super::rle::{self, Runs};

const CODED: [Encoding; 2] = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];
/// A page of a few bytes may hold millions of rows, so no more than this are decoded at once.
const MAX_ROWS: usize = 4 * BATCH_ROWS;

/// Turns the pages of one column chunk into arrays.
pub struct FlatColumn {
    pages: SerializedPageReader<Chunks>,
    chunks: Chunks,
    physical: Physical,
    /// The bytes of a value, unless it is a string.
    width: usize,
    data_type: Arrow,
    is_optional: bool,
    dictionary: Option<Values>,
    page: Option<DataPage>,
}

/// What is left of a page.
struct DataPage {
    rows: usize,
    encoding: Encoding,
    /// Absent if no row is null.
    levels: Option<Runs>,
    /// The values, to be read as one or the other.
    body: Bytes,
    keys: Option<Runs>,
}

struct Values {
    array: ArrayRef,
    /// The same with a null at the end, once a page has needed that.
    with_null: Option<ArrayRef>,
}

impl FlatColumn {
    /// `data_type` is what the library would make of the chunk.
    #[allow(deprecated, reason = "writers still list the encoding for levels that they do not store")]
    pub fn supports(chunk: &ColumnChunkMetaData, data_type: &Arrow) -> bool {
        let (column, encodings) = (chunk.column_descr(), chunk.encodings_mask());
        let is_known = |encoding| {
            CODED.contains(&encoding) || matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::BIT_PACKED)
        };
        let is_simple = match (chunk.column_type(), data_type) {
            (Physical::INT32, Arrow::Int32 | Arrow::Date32 | Arrow::Decimal128(..))
            | (Physical::INT64, Arrow::Int64 | Arrow::Decimal128(..))
            | (
                Physical::INT64,
                Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond | TimeUnit::Nanosecond, _),
            )
            | (Physical::FLOAT, Arrow::Float32)
            | (Physical::DOUBLE, Arrow::Float64) => true,
            (Physical::FIXED_LEN_BYTE_ARRAY, Arrow::Decimal128(..)) => (1..=16).contains(&column.type_length()),
            // The library is faster at strings that are written out.
            (Physical::BYTE_ARRAY, Arrow::Utf8View) => {
                !chunk.page_encoding_stats_mask().unwrap_or(encodings).is_set(Encoding::PLAIN)
            }
            _ => false,
        };
        let has_old_levels = encodings.is_set(Encoding::BIT_PACKED) && !encodings.is_set(Encoding::RLE);
        is_simple
            && (column.max_rep_level() == 0 && column.max_def_level() <= i16::from(!has_old_levels))
            && (encodings.encodings().next().is_some() && encodings.encodings().all(is_known))
    }

    pub fn new(chunk: &ColumnChunkMetaData, data_type: &Arrow, chunks: &Chunks, rows: usize) -> Result<Self> {
        Ok(Self {
            pages: SerializedPageReader::new(Arc::new(chunks.clone()), chunk, rows, None).map_err(malformed)?,
            chunks: chunks.clone(),
            physical: chunk.column_type(),
            width: match chunk.column_type() {
                Physical::INT32 | Physical::FLOAT => 4,
                Physical::INT64 | Physical::DOUBLE => 8,
                _ => chunk.column_descr().type_length() as usize,
            },
            data_type: data_type.clone(),
            is_optional: chunk.column_descr().max_def_level() > 0,
            dictionary: None,
            page: None,
        })
    }

    /// The next of the `most` rows that are left. All values pass through `convert`.
    pub fn next(&mut self, most: usize, convert: impl Fn(ArrayRef) -> Result<ArrayRef>) -> Result<Option<ArrayRef>> {
        let begun = self.page.take().filter(|page| page.rows > 0);
        let Some(mut page) = begun.map_or_else(|| self.next_page(&convert), |page| Ok(Some(page)))? else {
            return Ok(None);
        };
        if page.rows > most {
            return Err(miscounted());
        }
        let rows = self.decode(&mut page, convert);
        self.page = Some(page);
        rows.map(Some)
    }

    fn next_page(&mut self, convert: impl Fn(ArrayRef) -> Result<ArrayRef>) -> Result<Option<DataPage>> {
        let (buffer, rows, encoding, levels) = loop {
            match self.pages.get_next_page().map_err(|error| self.chunks.error(error))? {
                None => return Ok(None),
                Some(Page::DictionaryPage { mut buf, num_values, .. }) => {
                    self.dictionary = Some(Values::new(convert(self.plain(&mut buf, num_values as usize)?)?));
                }
                Some(Page::DataPage { buf, num_values, encoding, .. }) if self.is_optional => {
                    let length = u32::from_le_bytes(*buf.first_chunk().ok_or_else(short)?) as usize;
                    break (buf, num_values as usize, encoding, 4..4 + length);
                }
                Some(Page::DataPage { buf, num_values, encoding, .. }) => {
                    break (buf, num_values as usize, encoding, 0..0);
                }
                Some(Page::DataPageV2 {
                    buf, num_values, encoding, rep_levels_byte_len, def_levels_byte_len, ..
                }) => {
                    let start = rep_levels_byte_len as usize;
                    break (buf, num_values as usize, encoding, start..start + def_levels_byte_len as usize);
                }
            }
        };
        let is_full = rle::is_all_ones(buffer.get(levels.clone()).ok_or_else(short)?, rows) || !self.is_optional;
        let (body, levels) = (buffer.slice(levels.end..), (!is_full).then(|| Runs::new(buffer.slice(levels), 1)));
        let keys = body.first().map(|&width| Runs::new(body.slice(1..), width));
        Ok(Some(DataPage { rows, encoding, levels, body, keys }))
    }

    fn decode(&mut self, page: &mut DataPage, convert: impl Fn(ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let (rows, encoding) = (page.rows.min(MAX_ROWS), page.encoding);
        page.rows -= rows;
        let levels = page.levels.as_mut().map(|levels| levels.take(rows).ok_or_else(short)).transpose()?;
        let count = levels.as_ref().map_or(rows, |levels| levels.iter().filter(|&&level| level != 0).count());
        let mut written = None;
        let (values, keys) = match (encoding, &mut self.dictionary) {
            (_, Some(values)) if CODED.contains(&encoding) && count > 0 => {
                (values, page.keys.as_mut().and_then(|keys| keys.take(count)).ok_or_else(short)?)
            }
            _ if encoding == Encoding::PLAIN || count == 0 => match convert(self.plain(&mut page.body, count)?)? {
                array if count == rows => return Ok(array),
                array => (written.insert(Values::new(array)), (0..count as u32).collect()),
            },
            _ if CODED.contains(&encoding) => return Err(malformed("a dictionary is missing")),
            _ => return Err(malformed(format!("a page is in {encoding}, which its footer does not list"))),
        };
        values.page(keys, levels.filter(|_| count < rows))
    }

    /// Takes `count` values that are written out in full.
    fn plain(&self, page: &mut Bytes, count: usize) -> Result<ArrayRef> {
        let mut bytes = &page[..];
        if self.physical == Physical::BYTE_ARRAY {
            let mut strings = StringViewBuilder::with_capacity(count.min(bytes.len()));
            for _ in 0..count {
                let (length, rest) = bytes.split_first_chunk().ok_or_else(short)?;
                let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(short)?;
                strings.append_value(simdutf8::basic::from_utf8(text).map_err(|_| malformed("a string is not UTF-8"))?);
                bytes = rest;
            }
            *page = page.slice_ref(bytes);
            return Ok(Arc::new(strings.finish()));
        }
        let bytes = &page.split_to(bytes.get(..count * self.width).ok_or_else(short)?.len())[..];
        let (ints, longs) = (bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        let signed =
            |bytes: &[u8]| bytes.iter().fold(-i128::from(bytes[0] >> 7), |all, &byte| all << 8 | i128::from(byte));
        let decimals: Vec<i128> = match (self.physical, &self.data_type) {
            (Physical::INT32, Arrow::Decimal128(..)) => ints.map(|&int| i32::from_le_bytes(int).into()).collect(),
            (Physical::INT64, Arrow::Decimal128(..)) => longs.map(|&long| i64::from_le_bytes(long).into()).collect(),
            (_, Arrow::Decimal128(..)) => bytes.chunks_exact(self.width).map(signed).collect(),
            _ => return self.array(bytes.into(), count),
        };
        self.array(decimals.into(), count)
    }

    fn array(&self, values: Buffer, count: usize) -> Result<ArrayRef> {
        ArrayData::builder(self.data_type.clone())
            .len(count)
            .add_buffer(values)
            .build()
            .map(make_array)
            .map_err(malformed)
    }
}

fn short() -> Error {
    malformed("a page holds less than its header says")
}

impl Values {
    fn new(array: ArrayRef) -> Self {
        Self { array, with_null: None }
    }

    /// There is a key for each level that is not zero.
    fn page(&mut self, mut keys: Vec<u32>, levels: Option<Vec<u32>>) -> Result<ArrayRef> {
        let unknown = || malformed("a page refers to a value that its dictionary lacks");
        if (levels.is_some() || self.with_null.is_some())
            && keys.iter().copied().reduce(u32::max).is_some_and(|key| key as usize >= self.array.len())
        {
            return Err(unknown());
        }
        if let Some(mut levels) = levels {
            if self.with_null.is_none() {
                self.with_null =
                    Some(concat(&[&self.array, &new_null_array(self.array.data_type(), 1)]).map_err(malformed)?);
            }
            let (null, mut next) = (self.array.len() as u32, 0);
            keys.push(null);
            for level in &mut levels {
                let is_present = *level != 0;
                *level = std::hint::select_unpredictable(is_present, keys[next], null);
                next += usize::from(is_present);
            }
            keys = levels;
        }
        let values = self.with_null.as_ref().unwrap_or(&self.array).clone();
        dictionary(keys.into(), values).ok_or_else(unknown)
    }
}

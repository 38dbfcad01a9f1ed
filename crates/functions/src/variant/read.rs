//! Decodes a variant, one level at a time, so that a path costs only the steps that it takes.
//!
//! The bytes may come from Python or a file, so every offset is checked.

use arrow::array::{Array, ArrayRef, AsArray};
use firesteel_plan::{DataType, Result, SparkError};

use super::MAX_DEPTH;

/// The numbers of the primitive types in a header byte.
pub(super) mod tag {
    pub const NULL: u8 = 0;
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const INT8: u8 = 3;
    pub const INT64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const DECIMAL4: u8 = 8;
    pub const DECIMAL16: u8 = 10;
    pub const DATE: u8 = 11;
    pub const TIMESTAMP: u8 = 12;
    pub const TIMESTAMP_NTZ: u8 = 13;
    pub const FLOAT: u8 = 14;
    pub const BINARY: u8 = 15;
    pub const STRING: u8 = 16;
    pub const UUID: u8 = 20;
}

#[derive(Clone, Copy)]
pub(crate) struct Variant<'a> {
    pub(super) value: Value<'a>,
    /// The value's encoding.
    pub(super) bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Unscaled, and the scale.
    Decimal(i128, i8),
    Date(i32),
    Timestamp(i64),
    TimestampNtz(i64),
    Binary(&'a [u8]),
    String(&'a str),
    Uuid(uuid::Uuid),
    Array(Items<'a>),
    Object(Items<'a>),
}

/// The elements of an array, or the fields of an object in the order of their keys.
#[derive(Clone, Copy)]
pub(crate) struct Items<'a> {
    pub count: usize,
    /// An array's are zero bytes wide.
    ids: Numbers<'a>,
    offsets: Numbers<'a>,
    data: &'a [u8],
    metadata: &'a [u8],
    depth: usize,
}

/// Unsigned little-endian numbers of one width.
#[derive(Clone, Copy)]
struct Numbers<'a>(&'a [u8], usize);

impl<'a> Numbers<'a> {
    /// Takes them from the front of `bytes`.
    fn take(bytes: &mut &'a [u8], count: usize, width: u8) -> Option<Self> {
        Some(Self(bytes.split_off(..count * usize::from(width))?, width.into()))
    }

    fn get(self, index: usize) -> Option<usize> {
        let bytes = self.0.get(index * self.1..(index + 1) * self.1)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }
}

fn signed(bytes: &mut &[u8], width: usize) -> Option<i128> {
    let (&high, low) = bytes.split_off(..width)?.split_last()?;
    Some(low.iter().rfold((high as i8).into(), |number, &byte| number << 8 | i128::from(byte)))
}

pub(super) fn malformed() -> SparkError {
    let message = format!("A variant's bytes are not valid, or it is nested more than {MAX_DEPTH} levels deep.");
    SparkError::runtime("MALFORMED_VARIANT", message)
}

impl<'a> Variant<'a> {
    pub fn at(array: &'a ArrayRef, row: usize) -> Result<Option<Self>> {
        let part = |index| array.as_struct().column(index).as_binary::<i32>().value(row);
        let decode = || Self::decode(part(0), part(1), 0).filter(|_| part(1).first().is_some_and(|b| b & 15 == 1));
        array.is_valid(row).then(|| decode().ok_or_else(malformed)).transpose()
    }

    /// Reads the value that `bytes` start with.
    pub(super) fn decode(bytes: &'a [u8], metadata: &'a [u8], depth: usize) -> Option<Self> {
        let (&header, mut rest) = bytes.split_first()?;
        let info = header >> 2;
        let value = match header & 3 {
            0 => primitive(info, &mut rest)?,
            1 => Value::String(str::from_utf8(rest.split_off(..usize::from(info))?).ok()?),
            _ if depth == MAX_DEPTH => return None,
            kind => {
                let (large, id_width) = if kind == 2 { (info & 16, (info >> 2 & 3) + 1) } else { (info & 4, 0) };
                let count = Numbers::take(&mut rest, 1, if large == 0 { 1 } else { 4 })?.get(0)?;
                let ids = Numbers::take(&mut rest, count, id_width)?;
                let offsets = Numbers::take(&mut rest, count + 1, (info & 3) + 1)?;
                let data = rest.split_off(..offsets.get(count)?)?;
                let items = Items { count, ids, offsets, data, metadata, depth: depth + 1 };
                if kind == 2 { Value::Object(items) } else { Value::Array(items) }
            }
        };
        Some(Self { value, bytes: &bytes[..bytes.len() - rest.len()] })
    }

    pub(super) fn is_valid(self) -> bool {
        match self.value {
            Value::Array(items) | Value::Object(items) => {
                items.all().is_ok_and(|all| all.into_iter().all(|(_, item)| item.is_valid()))
            }
            _ => true,
        }
    }

    pub(super) fn is_null(self) -> bool {
        matches!(self.value, Value::Null)
    }
}

fn primitive<'a>(tag: u8, rest: &mut &'a [u8]) -> Option<Value<'a>> {
    Some(match tag {
        tag::NULL => Value::Null,
        tag::TRUE | tag::FALSE => Value::Boolean(tag == tag::TRUE),
        tag::INT8..=tag::INT64 => Value::Long(signed(rest, 1 << (tag - tag::INT8))? as i64),
        tag::FLOAT => Value::Float(f32::from_bits(signed(rest, 4)? as u32)),
        tag::DOUBLE => Value::Double(f64::from_bits(signed(rest, 8)? as u64)),
        tag::DECIMAL4..=tag::DECIMAL16 => {
            let scale = signed(rest, 1).filter(|scale| (0..=38).contains(scale))?;
            Value::Decimal(crate::decimal::fit(signed(rest, 4 << (tag - tag::DECIMAL4))?, 38)?, scale as i8)
        }
        tag::DATE => Value::Date(signed(rest, 4)? as i32),
        tag::TIMESTAMP => Value::Timestamp(signed(rest, 8)? as i64),
        tag::TIMESTAMP_NTZ => Value::TimestampNtz(signed(rest, 8)? as i64),
        tag::BINARY | tag::STRING => {
            let length = Numbers::take(rest, 1, 4)?.get(0)?;
            let bytes = rest.split_off(..length)?;
            if tag == tag::BINARY { Value::Binary(bytes) } else { Value::String(str::from_utf8(bytes).ok()?) }
        }
        tag::UUID => Value::Uuid(uuid::Uuid::from_slice(rest.split_off(..16)?).ok()?),
        _ => return None,
    })
}

impl Value<'_> {
    /// Spark reads a decimal without its trailing zeros.
    pub fn stripped(self) -> Self {
        match self {
            Self::Decimal(unscaled, scale @ 1..) if unscaled % 10 == 0 => {
                Self::Decimal(unscaled / 10, scale - 1).stripped()
            }
            other => other,
        }
    }

    /// `None` for what SQL has no type for: an array, an object or a UUID.
    pub fn data_type(self) -> Option<DataType> {
        Some(match self {
            Self::Null => DataType::Null,
            Self::Boolean(_) => DataType::Boolean,
            Self::Long(_) => DataType::Long,
            Self::Float(_) => DataType::Float,
            Self::Double(_) => DataType::Double,
            Self::Decimal(unscaled, scale) => DataType::Decimal { precision: precision(unscaled, scale), scale },
            Self::Date(_) => DataType::Date,
            Self::Timestamp(_) => DataType::Timestamp,
            Self::TimestampNtz(_) => DataType::TimestampNtz,
            Self::Binary(_) => DataType::Binary,
            Self::String(_) => DataType::String,
            Self::Uuid(_) | Self::Array(_) | Self::Object(_) => return None,
        })
    }
}

pub(super) fn precision(unscaled: i128, scale: i8) -> u8 {
    (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale as u8)
}

impl<'a> Items<'a> {
    pub fn get(self, index: usize) -> Result<Variant<'a>> {
        let bytes = self.offsets.get(index).and_then(|offset| self.data.get(offset..));
        bytes.and_then(|bytes| Variant::decode(bytes, self.metadata, self.depth)).ok_or_else(malformed)
    }

    fn key(self, index: usize) -> Result<&'a [u8]> {
        let find = || {
            let (id, (&header, mut rest)) = (self.ids.get(index)?, self.metadata.split_first()?);
            let count = Numbers::take(&mut rest, 1, (header >> 6) + 1)?.get(0)?;
            let offsets = Numbers::take(&mut rest, count + 1, (header >> 6) + 1)?;
            rest.get(offsets.get(id)?..offsets.get(id + 1)?)
        };
        if self.ids.1 == 0 { Ok(&[]) } else { find().ok_or_else(malformed) }
    }

    pub fn position(self, key: &str) -> Result<Option<usize>> {
        let (mut low, mut high) = (0, self.count);
        // Some writers sort keys as UTF-8 and some as UTF-16, but they agree on where an ASCII key goes.
        while key.is_ascii() && high - low > 1 {
            let middle = low.midpoint(high);
            *(if self.key(middle)? <= key.as_bytes() { &mut low } else { &mut high }) = middle;
        }
        for index in low..high {
            if self.key(index)? == key.as_bytes() {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub fn field(self, key: &str) -> Result<Option<Variant<'a>>> {
        self.position(key)?.map(|index| self.get(index)).transpose()
    }

    /// Each with its key, which is empty in an array.
    pub fn all(self) -> Result<Vec<(&'a str, Variant<'a>)>> {
        let mut room = self.data.len();
        let item = |index| {
            let value = self.get(index)?;
            // Items that share their bytes could double in size at each level.
            room = room.checked_sub(value.bytes.len()).ok_or_else(malformed)?;
            Ok((str::from_utf8(self.key(index)?).map_err(|_| malformed())?, value))
        };
        (0..self.count).map(item).collect()
    }
}

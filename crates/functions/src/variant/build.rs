//! Encodes a column of variants, byte for byte as Spark does.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, NullBufferBuilder, StructArray};
use datafusion::common::HashMap;
use firesteel_plan::{Result, SparkError};

use super::read::{Value, Variant, precision, tag};
use super::{MAX_BYTES, fields};
use crate::error::OrSpark;

pub(crate) struct Builder {
    values: BinaryBuilder,
    dictionaries: BinaryBuilder,
    nulls: NullBufferBuilder,
    /// Counts the rows that were begun, and so tells this row's keys from earlier rows'.
    row: usize,
    /// The last row that had each key, and its id there. Rows mostly share their keys, which are then allocated once.
    ids: HashMap<String, (usize, usize)>,
    /// The keys of this row end to end, and where each starts and ends.
    keys: Vec<u8>,
    bounds: Vec<usize>,
    value: Vec<u8>,
    header: Vec<u8>,
}

pub(super) fn too_large() -> SparkError {
    SparkError::runtime("VARIANT_SIZE_LIMIT", "A variant holds at most 128 MiB, and a batch of them 2 GiB.")
}

pub(super) fn duplicate(key: &str) -> SparkError {
    SparkError::runtime("VARIANT_DUPLICATE_KEY", format!("An object in a variant would have the key `{key}` twice."))
}

fn width(largest: usize) -> u8 {
    largest.checked_ilog2().unwrap_or(0) as u8 / 8 + 1
}

fn put_numbers(out: &mut Vec<u8>, width: u8, numbers: impl IntoIterator<Item = usize>) {
    numbers.into_iter().for_each(|number| out.extend(&number.to_le_bytes()[..width.into()]));
}

impl Builder {
    pub fn new(rows: usize) -> Self {
        Self {
            values: BinaryBuilder::with_capacity(rows, 0),
            dictionaries: BinaryBuilder::with_capacity(rows, 0),
            nulls: NullBufferBuilder::new(rows),
            row: 0,
            ids: HashMap::default(),
            keys: vec![],
            bounds: vec![],
            value: vec![],
            header: vec![],
        }
    }

    /// Adds a row, for which `write` writes one value. If it fails, no row is added.
    pub fn push(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.row += 1;
        self.value.clear();
        self.keys.clear();
        self.bounds.splice(.., [0]);
        write(self)?;
        let count = self.bounds.len() - 1;
        let width = width(count.max(self.keys.len()));
        self.header.splice(.., [1 | (width - 1) << 6]);
        put_numbers(&mut self.header, width, [count].into_iter().chain(self.bounds.iter().copied()));
        self.header.extend(&self.keys);
        let parts = [(&self.values, self.value.len()), (&self.dictionaries, self.header.len())];
        if parts.iter().any(|(all, own)| *own > MAX_BYTES || all.values_slice().len() + own > i32::MAX as usize) {
            return Err(too_large());
        }
        self.values.append_value(&self.value);
        self.dictionaries.append_value(&self.header);
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.values.append_value([]);
        self.dictionaries.append_value([]);
        self.nulls.append_null();
    }

    pub(super) fn push_copy(&mut self, variant: Option<Variant>) -> Result<()> {
        match variant {
            Some(variant) => self.push(|out| out.copy(variant))?,
            None => self.push_null(),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        let columns: Vec<ArrayRef> = vec![Arc::new(self.values.finish()), Arc::new(self.dictionaries.finish())];
        Ok(Arc::new(StructArray::try_new(fields(), columns, self.nulls.finish()).or_spark()?))
    }

    pub(super) fn copy(&mut self, variant: Variant) -> Result<()> {
        match variant.value {
            Value::Array(_) | Value::Object(_) => self.write(variant.value),
            _ => self.put(&[variant.bytes]),
        }
    }

    pub fn write(&mut self, value: Value) -> Result<()> {
        match value {
            Value::Array(items) => self.array(items.all()?, |out, (_, item)| out.copy(item)),
            Value::Object(items) => self.object(items.all()?, Self::copy),
            Value::Null => self.put(&[&[tag::NULL << 2]]),
            Value::Boolean(flag) => self.put(&[&[(if flag { tag::TRUE } else { tag::FALSE }) << 2]]),
            Value::Long(number) => {
                let size = [7, 15, 31].into_iter().filter(|bits| !matches!(number >> bits, 0 | -1)).count() as u8;
                self.put(&[&[(tag::INT8 + size) << 2], &number.to_le_bytes()[..1 << size]])
            }
            Value::Float(number) => self.put(&[&[tag::FLOAT << 2], &number.to_le_bytes()]),
            Value::Double(number) => self.put(&[&[tag::DOUBLE << 2], &number.to_le_bytes()]),
            Value::Decimal(unscaled, scale) => {
                let size = ((precision(unscaled, scale) - 1) / 9).min(2);
                self.put(&[&[(tag::DECIMAL4 + size) << 2, scale as u8], &unscaled.to_le_bytes()[..4 << size]])
            }
            Value::Date(days) => self.put(&[&[tag::DATE << 2], &days.to_le_bytes()]),
            Value::Timestamp(micros) => self.put(&[&[tag::TIMESTAMP << 2], &micros.to_le_bytes()]),
            Value::TimestampNtz(micros) => self.put(&[&[tag::TIMESTAMP_NTZ << 2], &micros.to_le_bytes()]),
            Value::String(text) if text.len() < 64 => self.put(&[&[(text.len() as u8) << 2 | 1], text.as_bytes()]),
            Value::String(text) => {
                self.put(&[&[tag::STRING << 2], &(text.len() as u32).to_le_bytes(), text.as_bytes()])
            }
            Value::Binary(bytes) => self.put(&[&[tag::BINARY << 2], &(bytes.len() as u32).to_le_bytes(), bytes]),
            Value::Uuid(uuid) => self.put(&[&[tag::UUID << 2], uuid.as_bytes()]),
        }
    }

    fn put(&mut self, parts: &[&[u8]]) -> Result<()> {
        parts.iter().for_each(|part| self.value.extend(*part));
        if self.value.len() > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    }

    pub(super) fn array<T>(
        &mut self,
        elements: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let (start, mut offsets) = (self.value.len(), vec![]);
        for element in elements {
            offsets.push((self.value.len() - start) as u32);
            write(self, element)?;
        }
        let header = u8::from(offsets.len() > 255) << 4 | 3;
        self.enclose(start, header, 0, [], offsets.into_iter().map(|offset| offset as usize));
        Ok(())
    }

    pub fn object<K: AsRef<str>, T>(
        &mut self,
        fields: impl IntoIterator<Item = (K, T)>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let (start, mut entries) = (self.value.len(), vec![]);
        for (key, value) in fields {
            entries.push((self.id(key.as_ref()), self.value.len() - start, key));
            write(self, value)?;
        }
        // Java compares UTF-16, in which the characters that UTF-8 starts with these two bytes come last.
        let rank = |byte: u8| if matches!(byte, 0xEE | 0xEF) { byte + 16 } else { byte };
        entries.sort_unstable_by(|a, b| a.2.as_ref().bytes().map(rank).cmp(b.2.as_ref().bytes().map(rank)));
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(duplicate(pair[0].2.as_ref()));
        }
        let id_width = width(entries.iter().map(|entry| entry.0).max().unwrap_or(0));
        let header = u8::from(entries.len() > 255) << 6 | (id_width - 1) << 4 | 2;
        self.enclose(start, header, id_width, entries.iter().map(|entry| entry.0), entries.iter().map(|entry| entry.1));
        Ok(())
    }

    /// Puts a header before the items that were written from `start` on. Their size decides its own.
    fn enclose(
        &mut self,
        start: usize,
        header: u8,
        id_width: u8,
        ids: impl IntoIterator<Item = usize>,
        offsets: impl ExactSizeIterator<Item = usize>,
    ) {
        let size = self.value.len() - start;
        self.header.splice(.., [header | (width(size) - 1) << 2]);
        put_numbers(&mut self.header, if offsets.len() > 255 { 4 } else { 1 }, [offsets.len()]);
        put_numbers(&mut self.header, id_width, ids);
        put_numbers(&mut self.header, width(size), offsets.chain([size]));
        self.value.splice(start..start, self.header.iter().copied());
    }

    fn id(&mut self, key: &str) -> usize {
        let (row, id) = self.ids.entry_ref(key).or_default();
        if *row != self.row {
            (*row, *id) = (self.row, self.bounds.len() - 1);
            self.keys.extend(key.as_bytes());
            self.bounds.push(self.keys.len());
        }
        *id
    }
}

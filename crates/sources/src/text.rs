//! Text files, with a row for each line.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewBuilder};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use firesteel_runtime::storage::{Chunk, Encoded, LineReader, OutputFile, Separator, reading};
use firesteel_runtime::{self as runtime, Batches};
use serde::{Deserialize, Serialize};

use crate::index::FileIndex;
use crate::input::{NOT_TEXT, Text, encoding};
use crate::mode::Policy;
use crate::options::{Options, invalid};
use crate::scan::{Columns, Decoder, Part};
use crate::table::Reader;
use crate::writer::{Encoder, WriteJob, writing};
use crate::{Context, unsupported_type};

/// How much a writer gathers before it passes it on.
pub const WRITE_SIZE: usize = 128 << 10;

pub fn open(
    _: &FileIndex,
    schema: Option<StructType>,
    mut options: Options,
    context: &Context,
) -> Result<Box<dyn Reader>> {
    let schema = schema.unwrap_or_else(|| StructType::new(vec![StructField::new("value", DataType::String, true)]));
    check(&schema)?;
    let given = line_separator(&mut options)?.map_or(Separator::Usual, Separator::Given);
    let decoder = TextDecoder {
        separator: if options.flag("wholetext")? == Some(true) { Separator::Never } else { given },
        encoding: encoding(&mut options)?,
        is_strict: Policy::new(&StructType::default(), &mut options, context)?.stops(),
        schema,
    };
    // The extension decides, but a table passes the options that it was written with.
    options.text("compression");
    options.finish()?;
    Ok(Box::new(decoder))
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check(&job.schema)?;
    job.options.flag("wholetext")?;
    let (compression, encoder) = (job.compression()?, LineWriter::new(&mut job)?);
    job.run(".txt", compression, encoder)
}

pub fn line_separator(options: &mut Options) -> Result<Option<String>> {
    match options.text("lineSep") {
        Some(text) if text.is_empty() => Err(invalid("lineSep", &text, "at least one character")),
        separator => Ok(separator),
    }
}

fn check(schema: &StructType) -> Result<()> {
    match schema.fields.as_slice() {
        [field] if field.data_type.is_text() => Ok(()),
        [field] => Err(unsupported_type("Text", field)),
        fields => {
            let message = format!("A text file holds one column of strings, not {} columns.", fields.len());
            Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1290", message))
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TextDecoder {
    schema: StructType,
    separator: Separator,
    encoding: String,
    is_strict: bool,
}

impl Decoder for TextDecoder {
    fn schema(&self) -> &StructType {
        &self.schema
    }

    fn is_splittable(&self) -> bool {
        self.encoding == "UTF-8" && self.separator.is_splittable()
    }

    fn decode(&self, part: &Part, columns: &[usize]) -> runtime::Result<Batches<Columns>> {
        let split = part.split()?;
        let (file, separator) = (Text::of(split, &self.encoding)?, self.separator.clone());
        let Some(range) = file.range(split, !separator.is_splittable())? else {
            return Ok(Box::new(std::iter::empty()));
        };
        let mut reader = LineReader::new(range, separator.clone(), |offset| file.read_from(offset))?;
        let (copies, is_strict) = (columns.len(), self.is_strict);
        Ok(Box::new(std::iter::from_fn(move || reader.next_chunk().transpose()).map(move |chunk| {
            let chunk = chunk.map_err(reading(&file.path))?;
            let text = checked(&chunk, &file, is_strict)?;
            let lines = separator.lines(text.as_bytes());
            if copies == 0 {
                return Ok((lines.count(), Vec::new()));
            }
            let mut values =
                StringViewBuilder::with_capacity(text.len().min(1 << 18) / 32).with_fixed_block_size(text.len() as u32);
            lines.for_each(|line| values.append_value(&text[line]));
            let values: ArrayRef = Arc::new(values.finish());
            Ok((values.len(), vec![values; copies]))
        })))
    }
}

/// A chunk as text. Unless it `is_strict`, it is a copy in which U+FFFD stands for whatever is invalid.
pub fn checked<'a>(chunk: &'a Chunk, file: &Text, is_strict: bool) -> runtime::Result<Cow<'a, str>> {
    match simdutf8::compat::from_utf8(&chunk.bytes) {
        Ok(text) => Ok(text.into()),
        Err(error) if is_strict => Err(file.malformed(chunk.offset + error.valid_up_to() as u64, NOT_TEXT)),
        Err(_) => Ok(String::from_utf8_lossy(&chunk.bytes)),
    }
}

/// The options `lineSep` and `encoding` of a writer.
#[derive(Serialize, Deserialize)]
pub struct LineWriter {
    line_end: String,
    encoding: String,
    is_lossy: bool,
}

impl LineWriter {
    pub fn new(job: &mut WriteJob) -> Result<Self> {
        let line_end = line_separator(&mut job.options)?.unwrap_or_else(|| "\n".into());
        Ok(Self { line_end, encoding: encoding(&mut job.options)?, is_lossy: job.context.spark_defaults() })
    }

    pub fn open<'a>(&'a self, file: &'a mut OutputFile) -> Lines<'a> {
        let file = Encoded::new(file, &self.encoding, self.is_lossy);
        Lines { file, line_end: &self.line_end, text: String::new() }
    }
}

pub struct Lines<'a> {
    file: Encoded<&'a mut OutputFile>,
    line_end: &'a str,
    text: String,
}

impl Lines<'_> {
    /// Writes a line for each row.
    pub fn write(&mut self, rows: usize, line: impl Fn(usize, &mut String)) -> runtime::Result<()> {
        for row in 0..rows {
            line(row, &mut self.text);
            self.text.push_str(self.line_end);
            if self.text.len() >= WRITE_SIZE || row + 1 == rows {
                self.file.write_all(self.text.as_bytes()).map_err(writing)?;
                self.text.clear();
            }
        }
        Ok(())
    }
}

impl Encoder for LineWriter {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut lines = self.open(file);
        for batch in batches {
            let values = batch.column(0).as_string_view();
            lines.write(values.len(), |row, out| out.extend(values.is_valid(row).then(|| values.value(row))))?;
        }
        Ok(())
    }
}

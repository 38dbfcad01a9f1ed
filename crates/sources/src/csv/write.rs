//! CSV as Spark writes it, except that by default nothing is trimmed or cut, so that it reads back unchanged.

use std::io::Write;

use arrow::array::{RecordBatch, StringViewArray};
use firesteel_physical::to_runtime;
use firesteel_plan::{Result, StructType};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::OutputFile;
use serde::{Deserialize, Serialize};

use super::{character, check_types, separator};
use crate::input::is_line_end;
use crate::values::Notation;
use crate::writer::{Encoder, WriteJob, writing};

#[derive(Serialize, Deserialize)]
struct CsvEncoder {
    schema: StructType,
    notation: Notation,
    header: bool,
    separator: String,
    line_end: String,
    /// NUL when the option is empty, as in Spark.
    quote: u8,
    escape: Option<u8>,
    comment: u8,
    quote_all: bool,
    /// A quote in a value is a reason to quote it.
    escape_quotes: bool,
    trim_start: bool,
    trim_end: bool,
    null_value: String,
    /// Written as it is, without quoting.
    empty_value: String,
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check_types(&job.schema)?;
    let options = &mut job.options;
    let notation = Notation::new(options, job.context)?;
    let quote = character(options, "quote")?.unwrap_or(Some(b'"')).unwrap_or(0);
    options.only("encoding", &["UTF-8", "UTF8"])?;
    options.only("charset", &["UTF-8", "UTF8"])?;
    // Spark takes this reader's option here too, and values with line ends are quoted either way.
    options.flag("multiLine")?;
    let encoder = CsvEncoder {
        schema: job.schema.clone(),
        header: options.flag("header")?.unwrap_or(false),
        separator: separator(options)?.unwrap_or_else(|| ",".into()),
        line_end: options.text("lineSep").unwrap_or_else(|| "\n".into()),
        escape: character(options, "escape")?.unwrap_or(Some(b'\\')),
        comment: character(options, "comment")?.flatten().unwrap_or(b'#'),
        quote_all: options.flag("quoteAll")?.unwrap_or(false),
        escape_quotes: options.flag("escapeQuotes")?.unwrap_or(true),
        trim_start: options.flag("ignoreLeadingWhiteSpace")?.unwrap_or(notation.spark_defaults),
        trim_end: options.flag("ignoreTrailingWhiteSpace")?.unwrap_or(notation.spark_defaults),
        null_value: options.text("nullValue").unwrap_or_default(),
        empty_value: options
            .text("emptyValue")
            .unwrap_or_else(|| char::from(if quote == 0 { b'"' } else { quote }).to_string().repeat(2)),
        quote,
        notation,
    };
    let compression = job.compression()?;
    job.run(".csv", compression, encoder)
}

impl Encoder for CsvEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut out = Vec::new();
        if self.header {
            self.row(self.schema.fields.iter().map(|field| Some(field.name.as_str())), &mut out);
        }
        for batch in batches {
            let columns = batch.columns().iter().zip(&self.schema.fields);
            let columns = columns.map(|(values, field)| self.notation.strings(values, &field.data_type));
            let columns = columns.collect::<Result<Vec<_>>>().map_err(to_runtime)?;
            let mut columns: Vec<_> = columns.iter().map(StringViewArray::iter).collect();
            for _ in 0..batch.num_rows() {
                self.row(columns.iter_mut().map(|column| column.next().flatten()), &mut out);
            }
            file.write_all(&out).map_err(writing)?;
            out.clear();
        }
        file.write_all(&out).map_err(writing)
    }
}

impl CsvEncoder {
    fn row<'a>(&self, values: impl Iterator<Item = Option<&'a str>>, out: &mut Vec<u8>) {
        let start = out.len();
        for (position, value) in values.enumerate() {
            if position > 0 {
                out.extend_from_slice(self.separator.as_bytes());
            }
            let value = value.map(|text| if self.trim_start { text.trim_ascii_start() } else { text });
            match value.map(|text| if self.trim_end { text.trim_ascii_end() } else { text }) {
                Some("") => out.extend_from_slice(self.empty_value.as_bytes()),
                text => self.field(text.unwrap_or(&self.null_value).as_bytes(), position == 0, out),
            }
        }
        // A reader skips blank lines, so the row of a single blank or null value is quoted.
        if self.schema.fields.len() == 1 && self.quote != 0 && out[start..].trim_ascii().is_empty() {
            out.insert(start, self.quote);
            out.push(self.quote);
        }
        out.extend_from_slice(self.line_end.as_bytes());
    }

    fn field(&self, text: &[u8], is_first: bool, out: &mut Vec<u8>) {
        // Any part of a separator is a reason to quote: `a|` before `||` would shift it.
        let (separator, quote) = (self.separator.as_bytes()[0], self.quote);
        let is_special = |&byte: &u8| byte == separator || is_line_end(byte) || (self.escape_quotes && byte == quote);
        let starts_oddly = text.first().is_some_and(|&first| first == quote || (is_first && first == self.comment));
        if !(self.quote_all || starts_oddly || text.iter().any(is_special)) {
            return out.extend_from_slice(text);
        }
        out.push(quote);
        for &byte in text {
            out.extend(self.escape.filter(|&escape| byte == quote || byte == escape));
            out.push(byte);
        }
        out.push(quote);
    }
}

//! CSV as Spark writes it, except that by default nothing is trimmed or cut, so that it reads back unchanged.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, StringViewBuilder};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use firesteel_functions::Zone;
use firesteel_functions::pattern::Pattern;
use firesteel_functions::text::{Style, to_strings};
use firesteel_physical::{from_runtime, to_runtime};
use firesteel_plan::{DataType, Result, StructType};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::{Compression, OutputFile};
use serde::{Deserialize, Serialize};

use super::{character, check_types, is_line_end, separator};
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
    let compression =
        options.either("compression", "codec").map_or(Ok(Compression::None), |name| Compression::named(&name));
    job.run(".csv", compression.map_err(from_runtime)?, encoder)
}

impl Encoder for CsvEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut out = Vec::new();
        if self.header {
            self.row(self.schema.fields.iter().map(|field| Some(field.name.as_str())), &mut out);
        }
        for batch in batches {
            let columns = batch.columns().iter().zip(&self.schema.fields);
            let columns = columns.map(|(values, field)| self.strings(values, &field.data_type));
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
    fn strings(&self, values: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        let Notation { zone, date, timestamp, timestamp_ntz, spark_defaults, .. } = &self.notation;
        let micros = || values.as_primitive::<TimestampMicrosecondType>().iter();
        let (custom, zone, suffix) = match (data_type, date) {
            (DataType::Date, Some(pattern)) => {
                let days = values.as_primitive::<Date32Type>().iter();
                let micros = days.map(|days| days.map(|days| i64::from(days).saturating_mul(86_400_000_000)));
                return Ok(formatted(micros, Zone::UTC, |_| pattern));
            }
            (DataType::Timestamp, _) => (timestamp, *zone, "XXX"),
            (DataType::TimestampNtz, _) => (timestamp_ntz, Zone::UTC, ""),
            _ => return to_strings(values, data_type, *zone, Style::Cast),
        };
        // Spark always writes milliseconds, and so loses the microseconds.
        let short = Pattern::new(&format!("yyyy-MM-dd'T'HH:mm:ss.SSS{suffix}"))?;
        let long = Pattern::new(&format!("yyyy-MM-dd'T'HH:mm:ss.SSSSSS{suffix}"))?;
        let default = |micros: i64| if micros % 1000 == 0 || *spark_defaults { &short } else { &long };
        Ok(formatted(micros(), zone, |micros| custom.as_ref().unwrap_or(default(micros))))
    }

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

fn formatted<'a>(
    values: impl Iterator<Item = Option<i64>>,
    zone: Zone,
    pattern: impl Fn(i64) -> &'a Pattern,
) -> StringViewArray {
    let (mut strings, mut text) = (StringViewBuilder::new(), String::new());
    for value in values {
        text.clear();
        value.inspect(|&micros| pattern(micros).write(&mut text, micros, zone));
        strings.append_option(value.map(|_| &text));
    }
    strings.finish()
}

//! From columns to rows of CSV.

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use firesteel_plan::{DataType, Result};
use serde::{Deserialize, Serialize};

use super::{character, is_line_end, separator};
use crate::formats::notation::Notation;
use crate::formats::options::Options;
use crate::formats::{build, span};
use crate::text::{Style, to_strings};

#[derive(Serialize, Deserialize)]
pub struct Writer {
    notation: Notation,
    separator: String,
    /// NUL when the option is empty, as in Spark.
    pub quote: u8,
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

impl Writer {
    pub fn new(notation: Notation, options: &mut Options) -> Result<Self> {
        let quote = character(options, "quote")?.unwrap_or(Some(b'"')).unwrap_or(0);
        Ok(Self {
            separator: separator(options)?.unwrap_or_else(|| ",".into()),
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
        })
    }

    /// The text of each value that is not null. Nested values are spelt much as a cast spells them.
    pub fn texts(&self, values: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        Ok(match data_type {
            DataType::Struct(schema) => {
                let fields = values.as_struct().columns().iter().zip(&schema.fields);
                let fields =
                    fields.map(|(values, field)| self.texts(values, &field.data_type)).collect::<Result<Vec<_>>>()?;
                build(values, |row, out| self.enclose("{}", fields.iter().map(|field| (None, field, row)), out))
            }
            DataType::Array { element, .. } => {
                let lists = values.as_list::<i32>();
                let items = self.texts(lists.values(), element)?;
                build(values, |row, out| {
                    self.enclose("[]", span(lists.offsets(), row).map(|at| (None, &items, at)), out)
                })
            }
            DataType::Map { key, value, .. } => {
                let maps = values.as_map();
                let (keys, items) = (self.texts(maps.keys(), key)?, self.texts(maps.values(), value)?);
                let entry = |at| (Some(keys.value(at)), &items, at);
                build(values, |row, out| self.enclose("{}", span(maps.offsets(), row).map(entry), out))
            }
            DataType::Binary => to_strings(values, data_type, self.notation.zone, Style::Show)?,
            _ => self.notation.strings(values, data_type)?,
        })
    }

    /// Each item is a key or none, some texts, and the position of its own among them.
    fn enclose<'a>(
        &self,
        brackets: &str,
        items: impl Iterator<Item = (Option<&'a str>, &'a StringViewArray, usize)>,
        out: &mut String,
    ) {
        out.push_str(&brackets[..1]);
        for (position, (key, texts, at)) in items.enumerate() {
            out.extend((position > 0).then_some(", "));
            out.extend(key.into_iter().flat_map(|key| [key, " -> "]));
            match texts.is_valid(at) {
                true => out.push_str(texts.value(at)),
                false if self.null_value.is_empty() && (position > 0 || key.is_some()) => drop(out.pop()),
                false if position == 0 && key.is_none() && !self.null_value.is_empty() => {
                    out.extend([" ", &self.null_value])
                }
                false => out.push_str(&self.null_value),
            }
        }
        out.push_str(&brackets[1..]);
    }

    /// Writes a row without its line end.
    pub fn row<'a>(&self, values: impl Iterator<Item = Option<&'a str>>, out: &mut Vec<u8>) {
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

//! Finding each file's header, and checking it against the schema and the first file's.

use firesteel_plan::{DataType, ErrorClass, Result, SparkError, StructField};
use firesteel_runtime as runtime;

use super::layout::{self, Record, SAMPLE_ROWS, TOP_ROWS, named_separator};
use super::read::CsvDecoder;
use super::title::{self, Heading};
use crate::input::{NOT_TEXT, Text, excerpt};
use crate::mode::{Mode, PERMISSIVE};
use crate::same_name;

/// What no option has settled, and the first file is to show.
#[derive(Clone, Copy)]
pub struct Unsettled {
    pub leading_spaces: bool,
    pub types: bool,
}

impl CsvDecoder {
    /// Settles the dialect and the decimal mark from a file, and returns its header or else its first row.
    pub fn examine(&mut self, text: &Text, unsettled: Unsettled) -> runtime::Result<Option<Record>> {
        if self.notation.spark_defaults {
            return self.top(text);
        }
        if self.finds_separator {
            let first = layout::records(text, &self.dialect, text.start, 1)?.pop().unwrap_or_default();
            let width = Some(self.stored_fields().count()).filter(|&width| width > 0 && !self.is_single_variant);
            let likeliest = self.likeliest_separator(text, width.is_none())?;
            let named = named_separator(&first, text).filter(|named| !self.dialect.clashes_with_line_end(named));
            self.dialect.separator = match named {
                Some(named) => named.into(),
                None => layout::find_separator(text, &self.dialect, likeliest, width, self.has_header)?,
            };
            if named.is_none() && width.is_none() && !layout::is_part(text) {
                self.reconsider_separator(text, &first)?;
            }
        }
        let Some(top) = self.top(text)? else { return Ok(None) };
        self.notation.decimal_comma = self.has_decimal_commas(text, top.span.start, unsettled.types)?;
        let may_be_spaced = unsettled.leading_spaces && !self.notation.loose && !layout::is_part(text);
        if may_be_spaced && layout::has_spaced_quotes(&top, text, &self.dialect)? {
            self.dialect.trim_start = true;
            return self.top(text);
        }
        Ok(Some(top))
    }

    /// Without a schema, one column whose values hold a separator looks much like a table.
    fn reconsider_separator(&mut self, text: &Text, first: &Record) -> runtime::Result<()> {
        let (is_careful, found) = (self.policy.mode == Mode::Careful, self.dialect.separator.clone());
        let doubtful = if self.has_header && found != "," {
            match title::heading(&layout::records(text, &self.dialect, text.start, TOP_ROWS)?) {
                Heading::Title => None,
                heading => {
                    self.dialect.separator = ",".into();
                    matches!(heading, Heading::Either).then_some(found.as_str())
                }
            }
        } else if !self.has_header && is_careful {
            match layout::rival_separator(text, &self.dialect)? {
                Some((rival, true)) => {
                    self.dialect.separator = rival.into();
                    None
                }
                rival => rival.map(|(rival, _)| rival),
            }
        } else {
            None
        };
        let Some(other) = doubtful.filter(|_| is_careful) else { return Ok(()) };
        let fault = format!(
            ", column 1: {other:?} may separate the fields of this file, or be a part of its values. Set \
             option(\"sep\", {other:?}) if it separates them, or else option(\"sep\", \",\")."
        );
        Err(text.malformed(first.span.start, &fault))
    }

    /// `bolt;1,5` has two fields either way. The comma is likelier, unless it is a decimal mark.
    fn likeliest_separator(&self, text: &Text, has_no_types: bool) -> runtime::Result<&'static str> {
        for separator in layout::separators(&self.dialect).filter(|&other| other != ",") {
            let mut trial = self.clone();
            trial.dialect.separator = separator.into();
            if trial.has_decimal_commas(text, text.start, has_no_types && self.has_header)? {
                return Ok(separator);
            }
        }
        Ok(",")
    }

    /// Spreadsheets separate by semicolons where the comma is the decimal mark. Elsewhere `1,5` may well be a list, unless
    /// the schema or the locale says that it is a number.
    fn has_decimal_commas(&self, text: &Text, start: u64, infers_types: bool) -> runtime::Result<bool> {
        use DataType::{Decimal, Double, Float, Variant};
        let is_fractional = |field: &StructField| matches!(field.data_type, Float | Double | Decimal { .. } | Variant);
        let fractional: Vec<_> = self.stored_fields().map(is_fractional).collect();
        let shows = |(at, cell): (usize, &String)| {
            (infers_types || fractional.get(at) == Some(&true)) && self.notation.has_decimal_comma(cell)
        };
        let is_likely = match self.dialect.separator.as_str() {
            _ if self.notation.locale.is_some() => true,
            ";" => true,
            separator => separator != "," && !infers_types && !self.notation.loose,
        };
        let count = if is_likely && (infers_types || fractional.contains(&true)) { SAMPLE_ROWS } else { 0 };
        let records = layout::records(text, &self.dialect, start, count)?;
        Ok(records.iter().any(|record| record.cells.iter().enumerate().any(shows)))
    }

    /// A file's header, or its first row if it has none.
    pub fn top(&self, text: &Text) -> runtime::Result<Option<Record>> {
        let Some(first) = layout::records(text, &self.dialect, text.start, 1)?.pop() else { return Ok(None) };
        let is_hint = named_separator(&first, text).is_some();
        let may_be_title = self.has_header && first.cells != self.header && !layout::is_part(text);
        let top = if !self.notation.spark_defaults && (is_hint || may_be_title) {
            let records =
                layout::records(text, &self.dialect, if is_hint { first.span.end } else { text.start }, TOP_ROWS)?;
            let position = if self.has_header { self.header_position(&records) } else { 0 };
            records.into_iter().nth(position)
        } else {
            Some(first)
        };
        // UTF-16 without a byte-order mark is often valid UTF-8, with a NUL in every other byte.
        let is_wide = |line: &str| line.len() > 3 && line.bytes().filter(|&byte| byte == 0).count() >= line.len() / 2;
        let may_hold_nuls = || self.dialect.separator.contains('\0') || self.dialect.quote == "\0";
        match top {
            Some(top)
                if self.policy.mode == Mode::Careful && (top.invalid || (is_wide(&top.line) && !may_hold_nuls())) =>
            {
                Err(text.malformed(top.span.start, NOT_TEXT))
            }
            top => Ok(top),
        }
    }

    /// A row with the schema's names is the header, if what is above it cannot be a table.
    fn header_position(&self, records: &[Record]) -> usize {
        let names = |record: &Record| {
            let is = |(cell, field): (&String, &StructField)| same_name(cell.trim(), &field.name, false);
            record.cells.len() == self.stored_fields().count() && record.cells.iter().zip(self.stored_fields()).all(is)
        };
        let is_top = |&at: &usize| match records[at].filled() {
            1 => at == 1 || records[..at].iter().all(|above| above.line.contains(' ')),
            filled => records[..at].iter().all(|above| above.filled() < filled),
        };
        records.iter().position(names).filter(is_top).unwrap_or_else(|| title::header_position(records))
    }

    /// Whether a footer is looked for. Strings from an RDD have no path.
    pub fn may_have_footer(&self, text: &Text) -> bool {
        self.policy.mode == Mode::Careful && text.path.contains('/') && !layout::is_part(text)
    }

    /// Whether blank rows and further headers are looked for too.
    pub fn may_be_a_sheet(&self, text: &Text) -> bool {
        self.has_header && self.may_have_footer(text)
    }

    /// How many columns a header has. A separator at the end of every line begins none.
    pub fn width(&self, header: &Record, text: &Text) -> runtime::Result<usize> {
        if header.used_width() == header.cells.len() || !self.may_be_a_sheet(text) {
            return Ok(header.cells.len());
        }
        let records = layout::records(text, &self.dialect, header.span.start, SAMPLE_ROWS)?;
        let used = records.iter().filter_map(|record| record.cells.iter().rposition(|cell| !cell.is_empty())).max();
        Ok(used.map_or(usize::MAX, |last| last + 1).min(header.cells.len()))
    }

    /// Whether a row that equals the header may be a value, as in a single column of anything but numbers or dates.
    pub fn may_be_value(&self, header: &Record, text: &Text) -> runtime::Result<bool> {
        let below = || layout::records(text, &self.dialect, header.span.end, TOP_ROWS);
        Ok(header.filled() < 2 && !title::are_figures(header, &below()?))
    }

    /// A row of units or of more names would be read as data, and turn the columns of numbers into strings.
    pub fn check_second_header(&self, text: &Text, first_row: u64) -> runtime::Result<()> {
        let records =
            layout::records(text, &self.dialect, first_row, if self.may_be_a_sheet(text) { TOP_ROWS } else { 0 })?;
        let Some(at) = title::second_header(&self.header, &records) else { return Ok(()) };
        let fault = format!(
            ", column {:?}: the row under the header holds units or more names, such as {:?}. To leave it out, give a \
             schema and set option(\"mode\", \"DROPMALFORMED\"); to read it as data, set {PERMISSIVE}.",
            self.header.get(at).map_or("", String::as_str),
            excerpt(&records[0].cells[at])
        );
        Err(text.malformed(records[0].span.start, &fault))
    }

    /// Fields go to columns by position, which cannot be meant if the header has a column's name elsewhere.
    pub fn check_order(&self, path: &str) -> Result<()> {
        let header = &self.header;
        let is = |cell: &String, field: &StructField| same_name(cell.trim(), &field.name, self.case_sensitive);
        for (position, field) in self.stored_fields().enumerate() {
            if !header.get(position).is_some_and(|cell| is(cell, field)) && header.iter().any(|cell| is(cell, field)) {
                let message = format!(
                    "The header of {path} is {header:?}, but the schema has `{}` as column {}. Put the schema in the \
                     file's order, or set option(\"enforceSchema\", \"true\") to go by position regardless.",
                    field.name,
                    position + 1
                );
                return Err(SparkError::new(ErrorClass::Spark, "CSV_HEADER_MISMATCH", message));
            }
        }
        Ok(())
    }

    pub fn check_header(&self, header: &Record, text: &Text) -> runtime::Result<()> {
        let (Some(expected), cells) = (&self.expected_header, &header.cells) else { return Ok(()) };
        let differs = |&at: &usize| match (expected.get(at), cells.get(at)) {
            (Some(a), Some(b)) => !same_name(a.trim(), b.trim(), self.case_sensitive),
            (Some(extra), None) | (None, Some(extra)) if self.may_be_a_sheet(text) => !extra.is_empty(),
            _ => true,
        };
        let Some(at) = (0..expected.len().max(cells.len())).find(differs) else { return Ok(()) };
        let fault = format!(
            ", column {}: the header is {cells:?}, where {expected:?} was expected. Read such files separately and use \
             unionByName, or set option(\"enforceSchema\", \"true\") to go by position regardless.",
            at + 1
        );
        Err(text.error("CSV_HEADER_MISMATCH", header.span.start, &fault))
    }
}

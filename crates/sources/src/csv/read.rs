//! The reader's options, and the way from a split to its rows.

use std::borrow::Cow;

use firesteel_functions::formats::csv::{dialect, number_options, separator};
use firesteel_physical::{from_runtime, to_runtime};
use firesteel_plan::{DataType, ErrorClass, Result, SparkError, StructField, StructType};
use firesteel_runtime::{self as runtime, Batches};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunk, Chunks};
use super::layout::{self, Record};
use super::syntax::{Dialect, Quoting, Row};
use super::{check_types, infer};
use crate::index::FileIndex;
use crate::input::{MAX_ROW_SIZE, NOT_TEXT, Text, encoding};
use crate::mode::{Mode, Policy};
use crate::notation::Notation;
use crate::options::Options;
use crate::scan::{self, Columns, Decoder, Part};
use crate::table::Reader;
use crate::{Context, same_name};

/// Without `multiLine`, the size of the largest quoted value with line ends. A task reads this far to find its first row.
const MAX_MULTI_LINE: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CsvDecoder {
    pub schema: StructType,
    pub policy: Policy,
    pub notation: Notation,
    dialect: Dialect,
    encoding: String,
    has_header: bool,
    /// Every file's header must be this one.
    expected_header: Option<Vec<String>>,
    /// Among strings, which have no files to tell apart, every one that equals this is a header.
    header_line: Option<String>,
    case_sensitive: bool,
    null_value: Option<String>,
    empty_value: String,
}

pub fn open(
    index: &FileIndex,
    given: Option<StructType>,
    mut options: Options,
    context: &Context,
) -> Result<Box<dyn Reader>> {
    let separator = separator(&mut options)?;
    let infer_types = options.flag("inferSchema")?.unwrap_or(false);
    let enforce_schema = options.flag("enforceSchema")?;
    let mut csv = CsvDecoder::new(separator.as_deref(), given.as_ref(), &mut options, context)?;
    options.finish()?;

    if given.is_none() {
        index.require_files("CSV")?;
    }
    let line = scan::first_string(index, csv.dialect.comment, context)?;
    csv.header_line = line.clone().filter(|_| csv.has_header);
    let encoding = csv.encoding.clone();
    let files = index.files.iter().map(|file| Text::open(&file.path, &encoding));
    let mut tops = files.chain(line.map(|line| Ok(Text::of_lines([line].iter())))).map(|text| {
        let text = text?;
        Ok(csv.examine(&text, separator.is_none())?.zip(Some(text.path)))
    });
    let (top, path) = tops.find_map(runtime::Result::transpose).transpose().map_err(from_runtime)?.unwrap_or_default();
    let careful = enforce_schema.is_none() && csv.policy.stops() && !csv.notation.spark_defaults;
    if csv.has_header && given.is_some() && enforce_schema == Some(false) {
        csv.expected_header = Some(csv.stored_fields().map(|field| field.name.clone()).collect());
    } else if csv.has_header && (careful || enforce_schema == Some(false)) {
        csv.check_order(&top, &path)?;
        csv.expected_header = Some(top.clone());
    }
    if csv.header_line.is_some() {
        csv.check_header(&top, &path).map_err(from_runtime)?;
    }
    if given.is_none() {
        let names = if csv.has_header { top } else { vec![String::new(); top.len()] };
        let names = layout::column_names(&names, csv.null_value.as_deref(), csv.case_sensitive);
        csv.schema = names.into_iter().map(|name| StructField::new(name, DataType::String, true)).collect();
        if infer_types {
            csv.schema = infer::schema(&csv, index, context)?;
        }
    }
    Ok(Box::new(csv))
}

impl CsvDecoder {
    fn new(
        separator: Option<&str>,
        given: Option<&StructType>,
        options: &mut Options,
        context: &Context,
    ) -> Result<Self> {
        let schema = given.cloned().unwrap_or_default();
        check_types(&schema)?;
        let mut notation = context.notation(options)?;
        number_options(&mut notation, options)?;
        // A sample would only save time, at the risk of a wrong type.
        options.parsed::<f64>("samplingRatio", "a number")?;
        let max_multi_line = match options.flag("multiLine")? {
            Some(true) => MAX_ROW_SIZE,
            None if !notation.spark_defaults => MAX_MULTI_LINE,
            _ => 0,
        };
        Ok(Self {
            dialect: dialect(separator.unwrap_or(","), notation.spark_defaults, max_multi_line, options)?,
            encoding: encoding(options)?,
            has_header: options.flag("header")?.unwrap_or(false),
            expected_header: None,
            case_sensitive: context.conf.case_sensitive(),
            null_value: options.text("nullValue").or(notation.spark_defaults.then(String::new)),
            empty_value: options.text("emptyValue").unwrap_or_default(),
            policy: Policy::new(&schema, options, context)?,
            header_line: None,
            schema,
            notation,
        })
    }

    /// The columns that have a field in the files, in order.
    pub fn stored_fields(&self) -> impl Iterator<Item = &StructField> {
        let fields = self.schema.fields.iter().enumerate();
        fields.filter(|(column, _)| Some(*column) != self.policy.corrupt_column).map(|(_, field)| field)
    }

    /// Settles the separator and the decimal mark from a file, and returns its header or else its first row.
    fn examine(&mut self, text: &Text, find_separator: bool) -> runtime::Result<Option<Vec<String>>> {
        if !self.notation.spark_defaults {
            let width = Some(self.stored_fields().count()).filter(|_| !self.has_header);
            if find_separator {
                self.dialect.separator = match layout::separator_line(text, &self.dialect)? {
                    Some((separator, _)) => separator,
                    None => layout::find_separator(text, &self.dialect, width)?,
                };
            }
            self.notation.decimal_comma = layout::has_decimal_commas(text, &self.dialect)?;
        }
        Ok(self.top(text)?.map(|record| record.cells))
    }

    /// A file's header, or its first row if it has none.
    fn top(&self, text: &Text) -> runtime::Result<Option<Record>> {
        let helpful = !self.notation.spark_defaults;
        let hint = if helpful { layout::separator_line(text, &self.dialect)? } else { None };
        let start = hint.map_or(text.start, |(_, end)| end);
        let top = match self.has_header && helpful {
            true => layout::header(text, &self.dialect, start)?,
            false => layout::records(text, &self.dialect, start, 1)?.pop(),
        };
        // UTF-16 without a byte-order mark is often valid UTF-8, with a NUL in every other byte.
        let is_wide =
            |cell: &String| cell.len() > 1 && cell.bytes().filter(|&byte| byte == 0).count() >= cell.len() / 2;
        match top {
            Some(top) if self.policy.mode == Mode::Careful && (top.invalid || top.cells.iter().all(is_wide)) => {
                Err(text.malformed(top.span.start, NOT_TEXT))
            }
            top => Ok(top),
        }
    }

    /// Fields go to columns by position, which cannot be meant if the header has a column's name elsewhere.
    fn check_order(&self, header: &[String], path: &str) -> Result<()> {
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

    fn check_header(&self, header: &[String], path: &str) -> runtime::Result<()> {
        let same = |(a, b): (&String, &String)| same_name(a.trim(), b.trim(), self.case_sensitive);
        match &self.expected_header {
            Some(expected) if expected.len() != header.len() || !expected.iter().zip(header).all(same) => {
                let message = format!(
                    "The header of {path} is {header:?}, where {expected:?} was expected. Read such files separately \
                     and use unionByName, or set option(\"enforceSchema\", \"true\") to go by position regardless."
                );
                Err(to_runtime(SparkError::new(ErrorClass::Spark, "CSV_HEADER_MISMATCH", message)))
            }
            _ => Ok(()),
        }
    }

    /// The rows of a part, if it can have any.
    pub fn chunks(&self, part: &Part) -> runtime::Result<Option<Chunks>> {
        let split = match part {
            Part::Split(split) => split,
            Part::Strings(strings) => {
                let lines = strings.iter().flatten().filter(|&line| Some(line) != self.header_line.as_deref());
                return Chunks::new(Text::of_lines(lines), &self.dialect, 0, 0..u64::MAX).map(Some);
            }
        };
        let text = Text::open(&split.path, &self.encoding)?;
        let Some(range) = text.range(split, false) else { return Ok(None) };
        let Some(top) = self.top(&text)? else { return Ok(None) };
        self.check_header(&top.cells, &split.path)?;
        let first_row = if self.has_header { top.span.end } else { top.span.start };
        Chunks::new(text, &self.dialect, first_row, range).map(Some)
    }

    /// The text of a row's field, or `None` if it is null or missing.
    #[inline(always)]
    pub fn cell<'a>(&'a self, chunk: &Chunk<'a>, row: &Row, position: usize) -> Option<Cow<'a, str>> {
        let field = *chunk.fields(row).get(position)?;
        let text = match (field.bytes().is_empty(), field.quoting) {
            (true, Quoting::Bare) => return None,
            (true, _) => self.empty_value.as_str().into(),
            (false, Quoting::Bare) => chunk.slice(field.bytes()),
            // With `multiLine`, Spark turns a file's CRLFs into LFs inside values too.
            (false, _) if self.dialect.max_multi_line == MAX_ROW_SIZE && chunk.ends_in_crlf(row) => {
                chunk.value(field).replace("\r\n", "\n").into()
            }
            (false, _) => chunk.value(field),
        };
        (self.null_value.as_deref() != Some(&text)).then_some(text)
    }
}

impl Decoder for CsvDecoder {
    fn schema(&self) -> &StructType {
        &self.schema
    }

    fn is_splittable(&self) -> bool {
        self.encoding == "UTF-8" && self.dialect.max_multi_line <= MAX_MULTI_LINE
    }

    fn decode(&self, part: &Part, columns: &[usize]) -> runtime::Result<Batches<Columns>> {
        let (csv, columns, mut chunks) = (self.clone(), columns.to_vec(), self.chunks(part)?);
        Ok(Box::new(std::iter::from_fn(move || {
            let chunk = chunks.as_mut()?.next_chunk().transpose()?;
            Some(chunk.and_then(|chunk| csv.convert(&chunk, &columns)))
        })))
    }
}

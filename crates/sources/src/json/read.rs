//! The reader's options, and the way from a part of the input to its rows.

use std::ops::Range;

use firesteel_functions::formats::json::{Kind, Syntax, SyntaxError, Tape};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use firesteel_runtime::{self as runtime, Batches};
use memchr::memchr2_iter;
use serde::{Deserialize, Serialize};

use super::{check_types, infer};
use crate::Context;
use crate::index::FileIndex;
use crate::input::{CHUNK_SIZE, NOT_TEXT, Text, Window, encoding, excerpt};
use crate::mode::{Mode, PERMISSIVE, Policy};
use crate::notation::Notation;
use crate::options::Options;
use crate::scan::{Columns, Decoder, Part};
use crate::table::Reader;

const BATCH_ROWS: usize = 8192;
/// Sparse records can make a schema far wider than the text, so wide batches get fewer rows.
const BATCH_CELLS: usize = 1 << 21;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JsonDecoder {
    pub schema: StructType,
    pub policy: Policy,
    pub notation: Notation,
    /// Each value, whatever it is, is the one column of a row.
    pub is_variant: bool,
    encoding: String,
    /// If unset, each file's first line decides.
    multi_line: Option<bool>,
}

pub fn open(
    index: &FileIndex,
    given: Option<StructType>,
    mut options: Options,
    context: &Context,
) -> Result<Box<dyn Reader>> {
    let variant = options.text("singleVariantColumn");
    let variant = variant.map(|name| StructType::new(vec![StructField::new(name, DataType::Variant, true)]));
    if variant.is_some() && given.is_some() && given != variant {
        return Err(SparkError::unsupported("singleVariantColumn with a schema of other columns"));
    }
    let (is_variant, given) = (variant.is_some(), given.or(variant));
    let schema = given.clone().unwrap_or_default();
    check_types(&schema, false)?;
    let policy = Policy::new(&schema, &mut options, context)?;
    let mut json = JsonDecoder {
        notation: context.notation(&mut options)?,
        encoding: encoding(&mut options)?,
        multi_line: options.flag("multiLine")?.or((policy.mode != Mode::Careful).then_some(false)),
        is_variant,
        schema,
        policy,
    };
    let only_strings = options.flag("primitivesAsString")?.unwrap_or(false);
    options.parsed::<f64>("samplingRatio", "a number")?;
    options.only("lineSep", &["\n", "\r\n", "\r"])?;
    options.only("allowSingleQuotes", &["true"])?;
    options.only("allowNonNumericNumbers", &["true"])?;
    for name in ["allowComments", "allowUnquotedFieldNames", "dropFieldIfAllNull", "inferTimestamp", "prefersDecimal"] {
        options.only(name, &["false"])?;
    }
    options.finish()?;
    if given.is_none() {
        index.require_files("JSON")?;
        json.schema = infer::schema(&json, only_strings, index, context)?;
        json.policy.corrupt_column = json.schema.fields.iter().position(|field| field.name == json.policy.corrupt_name);
    }
    Ok(Box::new(json))
}

/// Whole records of a text.
pub struct Block {
    source: Text,
    offset: u64,
    text: String,
    /// All of it is one record, and not each line.
    is_document: bool,
}

impl Block {
    pub fn malformed(&self, at: usize, fault: &str) -> runtime::Error {
        self.source.malformed(self.offset + at as u64, fault)
    }
}

pub struct Row {
    /// The record that it comes from, which may hold an array of rows.
    pub record: Range<usize>,
    /// None if the record is malformed.
    pub object: Option<usize>,
}

impl JsonDecoder {
    pub fn blocks(&self, part: &Part) -> runtime::Result<Batches<Block>> {
        let (source, range, is_document) = match part {
            Part::Strings(strings) => {
                let lines = strings.iter().flatten().map(|string| string.replace(['\n', '\r'], " "));
                (Text::of_lines(lines), Some(0..u64::MAX), false)
            }
            Part::Split(split) => {
                let source = Text::open(&split.path, &self.encoding)?;
                let is_document = self.multi_line.map_or_else(|| is_pretty_printed(&source), Ok)?;
                let range = source.range(split, is_document);
                (source, range, is_document)
            }
        };
        let Some(range) = range else { return Ok(Box::new(std::iter::empty())) };
        // Reading from the byte before shows whether a line begins at the start of the range.
        let mut in_line = range.start > source.start;
        let mut window = Window::new(&source, if in_line { range.start - 1 } else { source.start }, CHUNK_SIZE)?;
        let is_strict = self.policy.stops();
        let mut next = move || {
            while window.offset < range.end {
                let is_last = window.fill(&source)?;
                let lines = if is_document && !is_last { &[] } else { window.lines() };
                let line_after = |at: u64| {
                    let at = (at as usize).min(lines.len());
                    memchr2_iter(b'\n', b'\r', &lines[at..]).next().map_or(lines.len(), |end| at + end + 1)
                };
                let start = if in_line { line_after(0) } else { 0 };
                let end = line_after(range.end - 1 - window.offset);
                let offset = window.offset + start as u64;
                let text = match simdutf8::compat::from_utf8(&lines[start..end]) {
                    Ok(text) => text.to_owned(),
                    Err(error) if is_strict => {
                        return Err(source.malformed(offset + error.valid_up_to() as u64, NOT_TEXT));
                    }
                    Err(_) => String::from_utf8_lossy(&lines[start..end]).into_owned(),
                };
                in_line &= end == 0;
                window.advance(end);
                if !text.is_empty() {
                    return Ok(Some(Block { source: source.clone(), offset, text, is_document }));
                } else if is_last {
                    break;
                }
            }
            Ok(None)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    pub fn rows<'a>(&self, block: &'a Block) -> runtime::Result<(Tape<'a>, Vec<Row>)> {
        let (mut tape, mut rows, mut start) = (Tape::new(&block.text, Syntax::FILES), Vec::new(), 0);
        // A block ends with a line end, which is no part of its last record.
        let last = block.text.len() - 1;
        let ends = memchr2_iter(b'\n', b'\r', block.text.as_bytes()).filter(|&end| !block.is_document || end == last);
        for end in ends {
            let (record, first) = (std::mem::replace(&mut start, end + 1)..end, rows.len());
            let found = tape.parse(record.clone()).and_then(|values| {
                for value in tape.siblings(values) {
                    let elements = (tape.kind(value) == Kind::Array && !self.is_variant).then(|| tape.children(value));
                    let single = elements.is_none().then_some(value);
                    for object in elements.into_iter().flatten().chain(single) {
                        if tape.kind(object) != Kind::Object && !self.is_variant {
                            return Err(SyntaxError { offset: tape.span(object).start, expected: "an object" });
                        }
                        rows.push(Row { record: record.clone(), object: Some(object) });
                    }
                }
                Ok(())
            });
            match found {
                Ok(()) => {}
                Err(error) if self.policy.stops() => return Err(syntax_error(block, &error, end)),
                Err(_) => drop(rows.splice(first.., [Row { record, object: None }])),
            }
        }
        Ok((tape, rows))
    }
}

/// Whether the first line that is not blank stops in the middle of a value.
fn is_pretty_printed(source: &Text) -> runtime::Result<bool> {
    let mut window = Window::new(source, source.start, 4 << 10)?;
    loop {
        let is_last = window.fill(source)?;
        let lines = String::from_utf8_lossy(window.lines());
        match lines.split(['\n', '\r']).find(|line| !line.trim().is_empty()) {
            Some(line) => {
                return Ok(Tape::new(line, Syntax::FILES)
                    .parse(0..line.len())
                    .is_err_and(|error| error.offset == line.len()));
            }
            None if is_last => return Ok(false),
            None => {}
        }
    }
}

fn syntax_error(block: &Block, SyntaxError { offset, expected }: &SyntaxError, end: usize) -> runtime::Error {
    let found = match block.text.get(*offset..end).and_then(|rest| rest.lines().next()) {
        Some(rest) => format!("at {:?}", excerpt(rest)),
        None if block.is_document => "where the file ends, so it may be truncated".into(),
        None => r#"where the line ends. If records span lines, set option("multiLine", "true")"#.into(),
    };
    block.malformed(
        *offset,
        &format!(": JSON needs {expected} {found}. To read bad records as nulls, set {PERMISSIVE}."),
    )
}

impl Decoder for JsonDecoder {
    fn schema(&self) -> &StructType {
        &self.schema
    }

    fn is_splittable(&self) -> bool {
        self.encoding == "UTF-8" && self.multi_line != Some(true)
    }

    fn decode(&self, part: &Part, columns: &[usize]) -> runtime::Result<Batches<Columns>> {
        let (json, columns) = (self.clone(), columns.to_vec());
        let batch_rows = (BATCH_CELLS / self.schema.fields.len().max(1)).clamp(1, BATCH_ROWS);
        let batches = move |block: runtime::Result<Block>| {
            let block = block?;
            let (tape, rows) = json.rows(&block)?;
            Ok(rows.chunks(batch_rows).map(|rows| json.convert(&block, &tape, rows, &columns)).collect())
        };
        Ok(Box::new(self.blocks(part)?.flat_map(move |block| batches(block).unwrap_or_else(|error| vec![Err(error)]))))
    }
}

//! The way from a part of the input to its rows.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::{Array, StringViewArray};
use firesteel_functions::formats::csv::syntax::LineEnd;
use firesteel_functions::formats::json::{Kind, SyntaxError, Tape};
use firesteel_runtime::storage::{LineReader, Separator, Split, reading};
use firesteel_runtime::{Error, Result};

use super::document::{Document, is_pretty_printed};
use super::read::JsonDecoder;
use crate::input::{CHUNK_SIZE, NOT_TEXT, Text, excerpt};
use crate::mode::{Mode, PERMISSIVE};
use crate::scan::Part;
use crate::text::checked;

/// Some whole records, parsed.
pub struct Block<'a> {
    pub tape: Tape<'a>,
    pub rows: Vec<Row>,
    pub origin: Origin<'a>,
}

pub enum Origin<'a> {
    /// With the offset of the block, and the characters before it on its first line.
    File(&'a Text, u64, usize),
    /// With the end of each.
    Strings(&'a [usize]),
}

pub struct Row {
    /// The record that it comes from, which may hold an array of rows.
    pub record: Range<usize>,
    /// None if the record's syntax is bad, or it is a null string.
    pub node: Option<usize>,
    /// The record is something else than objects, and `node` is the whole of it.
    pub is_stray: bool,
}

impl Block<'_> {
    /// An error at an offset in the block. `fault` goes on from the words for that place.
    pub fn malformed(&self, at: usize, fault: &str) -> Error {
        let text = self.tape.text;
        match self.origin {
            Origin::File(file, offset, before) => {
                let column = column_after(before, &text.as_bytes()[..at]) + 1;
                file.malformed(offset + at as u64, &format!(", column {column}{fault}"))
            }
            Origin::Strings(ends) => {
                let string = ends.partition_point(|&end| end < at);
                let string = &text[start_of(ends, string)..ends[string]];
                Text::of_strings([string].iter(), LineEnd::between_strings()).malformed(0, fault)
            }
        }
    }

    /// `ending` says what it means that the text stops at `end`.
    pub fn syntax_error(&self, SyntaxError { offset, expected }: SyntaxError, end: usize, ending: &str) -> Error {
        let found = match self.tape.text.get(offset..end).and_then(|rest| rest.lines().next()) {
            Some(rest) if rest.contains('\0') => return self.malformed(offset, NOT_TEXT),
            Some(rest) => format!("at {:?}{}", excerpt(rest), allowing(expected, rest)),
            None => ending.into(),
        };
        self.malformed(
            offset,
            &format!(": JSON needs {expected} {found}. To read bad records as nulls, set {PERMISSIVE}."),
        )
    }
}

/// A line feed stands between two strings.
fn start_of(ends: &[usize], string: usize) -> usize {
    string.checked_sub(1).map_or(0, |previous| ends[previous] + 1)
}

/// The option that would allow what was found.
fn allowing(expected: &str, found: &str) -> String {
    let option = match (expected, found.trim_start_matches('-').as_bytes()) {
        ("a known escape", _) => "allowBackslashEscapingAnyCharacter",
        ("a closing quote", _) => "allowUnquotedControlChars",
        (_, [b'/', b'/' | b'*', ..]) => "allowComments",
        (_, [b'\'', ..]) => "allowSingleQuotes",
        ("a name in quotes", [letter, ..]) if letter.is_ascii_alphanumeric() => "allowUnquotedFieldNames",
        ("a value", [b'0', b'0'..=b'9', ..]) => "allowNumericLeadingZeros",
        _ => return String::new(),
    };
    format!(". To allow it, set option(\"{option}\", \"true\")")
}

/// The characters since the last line end, given those that came `before` the bytes.
pub fn column_after(before: usize, bytes: &[u8]) -> usize {
    let (before, line) = memchr::memrchr2(b'\n', b'\r', bytes).map_or((before, bytes), |end| (0, &bytes[end + 1..]));
    before + line.iter().filter(|&byte| byte & 0xc0 != 0x80).count()
}

pub enum Records {
    /// With the number that have been read.
    Strings(StringViewArray, usize),
    Lines(Text, Separator, LineReader),
    Document(Document),
    None,
}

impl Records {
    pub fn open(json: &JsonDecoder, part: &Part) -> Result<Self> {
        match part {
            Part::Strings(strings) => Ok(Self::Strings(strings.clone(), 0)),
            Part::Split(split) => Self::of_file(json, split),
        }
    }

    fn of_file(json: &JsonDecoder, split: &Split) -> Result<Self> {
        let text = Text::of(split, &json.encoding)?;
        let separator = match &json.separator {
            Some(separator) => separator.clone(),
            None if is_pretty_printed(&text, json.syntax)? => Separator::Never,
            None => Separator::Usual,
        };
        let Some(range) = text.range(split, !separator.is_splittable())? else { return Ok(Self::None) };
        // In the modes that go on, a fault anywhere in a document changes all of its rows, so it is held whole.
        if separator == Separator::Never && (json.policy.stops() || json.embedded.is_some()) {
            return Document::new(text).map(Self::Document);
        }
        let reader = LineReader::new(range, separator.clone(), |offset| text.read_from(offset))?;
        Ok(Self::Lines(text, separator, reader))
    }

    /// What `read` makes of the next block.
    pub fn next<T>(&mut self, json: &JsonDecoder, read: impl FnOnce(&Block) -> Result<T>) -> Result<Option<T>> {
        match self {
            Self::Strings(strings, taken) if *taken < strings.len() => {
                let (mut text, mut ends, first) = (String::new(), Vec::new(), *taken);
                while *taken < strings.len() && text.len() < CHUNK_SIZE {
                    text.extend([if strings.is_valid(*taken) { strings.value(*taken) } else { "" }, "\n"]);
                    ends.push(text.len() - 1);
                    *taken += 1;
                }
                let mut block = json.block(&text, Origin::Strings(&ends));
                for (string, &end) in ends.iter().enumerate() {
                    let record = start_of(&ends, string)..end;
                    match strings.is_valid(first + string) {
                        true => json.add_record(&mut block, record, "where it ends")?,
                        false => block.rows.push(Row { record, node: None, is_stray: false }),
                    }
                }
                read(&block).map(Some)
            }
            Self::Lines(file, separator, reader) => {
                let Some(chunk) = reader.next_chunk().map_err(reading(&file.path))? else { return Ok(None) };
                let (text, bytes) = (checked(&chunk, file, json.policy.stops())?, &chunk.bytes);
                let is_invalid = |line| str::from_utf8(&bytes[line]).is_err();
                let mut invalid = matches!(text, Cow::Owned(_)).then(|| separator.lines(bytes).map(is_invalid));
                let mut block = json.block(&text, Origin::File(file, chunk.offset, 0));
                for record in separator.lines(text.as_bytes()) {
                    let ending = match record.end == text.len() {
                        true => TRUNCATED,
                        false => r#"where the line ends. If records span lines, set option("multiLine", "true")"#,
                    };
                    match invalid.as_mut().and_then(Iterator::next) {
                        Some(true) => block.rows.push(Row { record, node: None, is_stray: false }),
                        _ => json.add_record(&mut block, record, ending)?,
                    }
                }
                read(&block).map(Some)
            }
            Self::Document(document) => document.next(json, read),
            _ => Ok(None),
        }
    }
}

pub const TRUNCATED: &str = "where the file ends, so it may be truncated";

impl JsonDecoder {
    pub fn block<'a>(&self, text: &'a str, origin: Origin<'a>) -> Block<'a> {
        Block { tape: Tape::new(text, self.syntax), rows: Vec::new(), origin }
    }

    fn add_record(&self, block: &mut Block, record: Range<usize>, ending: &str) -> Result<()> {
        let first = block.rows.len();
        match self.add_values(block, &record) {
            Ok(()) => {}
            Err((error, _)) if self.policy.stops() => return Err(block.syntax_error(error, record.end, ending)),
            Err((_, node)) => drop(block.rows.splice(first.., [Row { record, node, is_stray: node.is_some() }])),
        }
        Ok(())
    }

    /// An error comes with the value, if it parses but holds no rows.
    fn add_values(&self, block: &mut Block, record: &Range<usize>) -> Result<(), (SyntaxError, Option<usize>)> {
        let Block { tape, rows, .. } = block;
        // Files that were joined have a byte-order mark at the start of each.
        let mut at = record.end - tape.text[record.clone()].trim_start_matches('\u{feff}').len();
        while let Some(value) = tape.parse_first(at..record.end).map_err(|error| (error, None))? {
            let mut add = |node| {
                rows.push(Row { record: record.clone(), node: Some(node), is_stray: false });
                self.check_row(tape, node).map_err(|error| (error, Some(value)))
            };
            match tape.kind(value) {
                Kind::Array if !self.is_variant => tape.children(value).try_for_each(add)?,
                _ => add(value)?,
            }
            at = tape.span(value).end;
            // Spark never looks past the first value.
            if at == record.end || self.policy.mode != Mode::Careful {
                break;
            } else if let (Some(b','), comma) = tape.peek(at..record.end) {
                at = comma + 1;
            }
        }
        Ok(())
    }

    pub fn check_row(&self, tape: &Tape, node: usize) -> Result<(), SyntaxError> {
        let is_row = tape.kind(node) == Kind::Object || self.is_variant;
        if is_row { Ok(()) } else { Err(SyntaxError { offset: tape.span(node).start, expected: "an object" }) }
    }
}

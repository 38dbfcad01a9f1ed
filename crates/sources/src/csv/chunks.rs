//! A file as chunks of rows, from any offset.
//!
//! A split owns the rows that begin in it. Where rows begin depends on every quote before, so a task first looks for a
//! line that cannot be inside a quoted field: one after which no quote would close such a field in time. That is nearly
//! always the split's own first line, and at worst the first of the file.

use std::ops::Range;

use firesteel_functions::formats::csv::Cells;
use firesteel_runtime::Result;
use firesteel_runtime::storage::Extent;

use super::syntax::{Closing, Dialect, Field, Quoting, Row, Tokens};
use crate::input::{CHUNK_SIZE, Text, Window};

const SAMPLE_SIZE: usize = 256;
const MARK: &[u8] = "\u{feff}".as_bytes();

/// The lines that are not rows. By default they are those with nothing but spaces.
#[derive(Clone, Default)]
pub struct Skipped {
    /// Spark's rule for lines of whitespace: all of them, even if the separator is a tab, or with `multiLine` none.
    pub whitespace: Option<bool>,
    /// Those with nothing but separators, which is how a spreadsheet saves a blank row.
    pub separators: bool,
    /// Files that were joined end to end repeat it, each after its own byte-order mark.
    pub header: Option<String>,
    /// A line that equals the header is a row, unless it has such a mark.
    pub keeps_header: bool,
    /// Where the header first came again.
    pub repeat: Option<u64>,
}

impl Skipped {
    #[inline]
    fn has(&mut self, line: &[u8], fields: &[Field], offset: u64) -> bool {
        if self.header.as_ref().is_some_and(|header| header.as_bytes() == line.strip_prefix(MARK).unwrap_or(line)) {
            self.repeat.get_or_insert(offset);
            return !self.keeps_header || line.starts_with(MARK);
        }
        (self.whitespace.unwrap_or(fields.len() == 1) && line.trim_ascii().is_empty())
            || (self.separators && fields.iter().all(|field| field.is_empty() && field.quoting == Quoting::Bare))
    }
}

pub struct Chunks {
    pub text: Text,
    dialect: Dialect,
    pub first_row: u64,
    pub skipped: Skipped,
    window: Window,
    /// The window holds the end of the file.
    is_last: bool,
    /// How much of the window is done with.
    consumed: usize,
    /// Where the rows that are wanted begin.
    range: Extent,
    tokens: Tokens,
}

impl Chunks {
    /// The rows that begin in `range`, of a file whose rows begin at `first_row`.
    pub fn new(text: Text, dialect: Dialect, first_row: u64, range: impl Into<Extent>) -> Result<Self> {
        let mut chunks = Self {
            window: Window::new(&text, first_row, CHUNK_SIZE)?,
            skipped: Skipped::default(),
            tokens: Tokens::default(),
            is_last: false,
            consumed: 0,
            text,
            dialect,
            first_row,
            range: range.into(),
        };
        chunks.seek(first_row)?;
        Ok(chunks)
    }

    /// The rows from `first_row` on, a few at a time.
    pub fn head(text: Text, dialect: &Dialect, first_row: u64) -> Result<Self> {
        let mut chunks = Self::new(text, dialect.clone(), first_row, 0..u64::MAX)?;
        chunks.window.step = SAMPLE_SIZE;
        Ok(chunks)
    }

    /// Another pass over the file, for all the rows that begin at `start` or later.
    pub fn again(&self, start: u64) -> Result<Self> {
        let chunks = Self::new(self.text.clone(), self.dialect.clone(), self.first_row, start..u64::MAX)?;
        Ok(Self { skipped: self.skipped.clone(), ..chunks })
    }

    /// Moves on to where a row surely begins, at or before the first of the range.
    fn seek(&mut self, first_row: u64) -> Result<()> {
        let Self { text, dialect, .. } = self;
        let mut back = dialect.line_end.width() as u64;
        loop {
            let from = self.range.start.saturating_sub(back);
            let first_row = text.comparable(first_row, from)?;
            if from <= first_row {
                if first_row != self.window.offset {
                    self.window = Window::new(text, first_row, CHUNK_SIZE)?;
                }
                return Ok(());
            }
            let mut window =
                Window::new(text, from, CHUNK_SIZE.min((self.range.end() - from) as usize).max(SAMPLE_SIZE))?;
            loop {
                let is_last = window.fill(text)?;
                let lines = window.lines();
                let line = dialect.line_end.find(lines, 0).map(|end| end + dialect.line_end.width());
                match line.map(|line| dialect.closing(lines, line, is_last)) {
                    Some(Closing::Found { .. }) => break,
                    Some(Closing::Undecided) => {}
                    None if !is_last => {}
                    None | Some(Closing::Irregular) => {
                        (self.consumed, self.is_last, self.window) = (line.unwrap_or(0), is_last, window);
                        return Ok(());
                    }
                }
            }
            back *= 8;
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>> {
        let Self { text, dialect, skipped, window, is_last, consumed, range, tokens, .. } = self;
        let (offset, start) = loop {
            let (offset, start, end) = (window.offset + *consumed as u64, *consumed, range.end());
            if offset >= end {
                return Ok(None);
            }
            let (lines, stop) = (&window.lines()[start..], (end - offset).min(window.step as u64));
            tokens.clear();
            *consumed += dialect.tokenize(lines, stop as usize, *is_last, tokens);
            tokens.retain(|row, fields| {
                let offset = offset + row.bytes.start as u64;
                offset >= range.start && !skipped.has(&lines[row.bytes.clone()], fields, offset)
            });
            if !tokens.rows.is_empty() {
                break (offset, start);
            } else if *consumed == start && *is_last {
                return Ok(None);
            } else if *consumed == start {
                window.advance(std::mem::take(consumed));
                *is_last = window.fill(text)?;
            }
        };
        let (bytes, rest) = window.lines()[start..].split_at(*consumed - start);
        Ok(Some(Chunk {
            file: text,
            cells: Cells { dialect, bytes, text: simdutf8::basic::from_utf8(bytes).ok(), rows: &tokens.rows, tokens },
            offset,
            rest: is_last.then_some(rest),
            unterminated: window.unterminated,
        }))
    }
}

pub struct Chunk<'a> {
    pub file: &'a Text,
    pub cells: Cells<'a>,
    offset: u64,
    /// All that follows in the file, if it has been read.
    rest: Option<&'a [u8]>,
    unterminated: bool,
}

impl Chunk<'_> {
    /// Where a row begins and ends in the file's text.
    pub fn span(&self, row: &Row) -> Range<u64> {
        self.offset + row.bytes.start as u64..self.offset + row.bytes.end as u64
    }

    #[inline]
    pub fn is_invalid(&self, bytes: Range<usize>) -> bool {
        self.cells.text.is_none() && std::str::from_utf8(&self.cells.bytes[bytes]).is_err()
    }

    /// Whether the file stops in this row, without a line end.
    pub fn is_cut_off(&self, row: &Row) -> bool {
        let is_final = row.bytes.end + self.cells.dialect.line_end.width() == self.cells.bytes.len();
        self.unterminated && is_final && self.rest.is_some_and(<[u8]>::is_empty)
    }

    /// Whether the end of the file has been read.
    pub fn is_near_end(&self) -> bool {
        self.rest.is_some()
    }
}

//! A file as chunks of rows, from any offset.
//!
//! A split owns the rows that begin in it. Where rows begin depends on every quote before, so a task first looks for a
//! line that cannot be inside a quoted field: one after which no quote would close such a field in time. That is nearly
//! always the split's own first line, and at worst the first of the file.

use std::borrow::Cow;
use std::ops::Range;

use firesteel_runtime::Result;
use memchr::memchr2;

use super::syntax::{Closing, Dialect, Field, Quoting, Row, Tokens};
use crate::input::{CHUNK_SIZE, Text, Window};

const SAMPLE_SIZE: usize = 8 << 10;

/// Where a row surely begins, with no row beginning between `offset` and there.
fn row_start_near(text: &Text, offset: u64, first_row: u64, dialect: &Dialect) -> Result<u64> {
    let mut back = 1;
    while let Some(from) = offset.checked_sub(back).filter(|&from| from > first_row) {
        let mut window = Window::new(text, from, SAMPLE_SIZE)?;
        loop {
            let is_last = window.fill(text)?;
            let lines = window.lines();
            let line = memchr2(b'\n', b'\r', lines).map(|end| end + 1);
            match line.map(|line| (line, dialect.quote.map(|_| dialect.closing(lines, line, is_last)))) {
                None if is_last => return Ok(offset),
                None | Some((_, Some(Closing::Undecided))) => {}
                Some((_, Some(Closing::Found { .. }))) => break,
                Some((line, _)) => return Ok(from + line as u64),
            }
        }
        back *= 8;
    }
    Ok(first_row)
}

pub struct Chunks {
    text: Text,
    dialect: Dialect,
    window: Window,
    /// Where the rows that are wanted begin.
    range: Range<u64>,
    tokens: Tokens,
    consumed: usize,
}

impl Chunks {
    /// The rows that begin in `range`, of a file whose rows begin at `first_row`.
    pub fn new(text: Text, dialect: &Dialect, first_row: u64, range: Range<u64>) -> Result<Self> {
        let window = Window::new(&text, row_start_near(&text, range.start, first_row, dialect)?, CHUNK_SIZE)?;
        Ok(Self { text, dialect: dialect.clone(), window, range, tokens: Tokens::default(), consumed: 0 })
    }

    /// The rows from `first_row` on, a few at a time.
    pub fn head(text: Text, dialect: &Dialect, first_row: u64) -> Result<Self> {
        let mut chunks = Self::new(text, dialect, first_row, 0..u64::MAX)?;
        chunks.window.step = SAMPLE_SIZE;
        Ok(chunks)
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>> {
        let Self { text, dialect, window, range, tokens, consumed } = self;
        let skipped = loop {
            window.advance(std::mem::take(consumed));
            let stop = range.end.saturating_sub(window.offset) as usize;
            if stop == 0 {
                return Ok(None);
            }
            let is_last = window.fill(text)?;
            tokens.rows.clear();
            tokens.fields.clear();
            *consumed = dialect.tokenize(window.lines(), stop, is_last, tokens);
            let skipped = tokens.rows.partition_point(|row| window.offset + (row.bytes.start as u64) < range.start);
            if skipped < tokens.rows.len() {
                break skipped;
            } else if is_last {
                return Ok(None);
            }
        };
        let bytes = &window.bytes[..*consumed];
        Ok(Some(Chunk {
            file: text,
            dialect,
            offset: window.offset,
            bytes,
            text: simdutf8::basic::from_utf8(bytes).ok(),
            rows: &tokens.rows[skipped..],
            fields: &tokens.fields,
            unterminated: window.unterminated && *consumed == window.bytes.len(),
        }))
    }
}

pub struct Chunk<'a> {
    pub file: &'a Text,
    dialect: &'a Dialect,
    offset: u64,
    bytes: &'a [u8],
    /// The same bytes, if they are all valid.
    text: Option<&'a str>,
    pub rows: &'a [Row],
    fields: &'a [Field],
    unterminated: bool,
}

impl<'a> Chunk<'a> {
    #[inline]
    pub fn fields(&self, row: &Row) -> &'a [Field] {
        &self.fields[row.fields.clone()]
    }

    #[inline]
    pub fn value(&self, field: Field) -> Cow<'a, str> {
        let text = self.slice(field.bytes());
        match field.quoting {
            Quoting::Escaped(mark) => self.dialect.unescape(&text, mark).into(),
            _ => text,
        }
    }

    /// Invalid bytes become U+FFFD.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Cow<'a, str> {
        match self.text.and_then(|text| text.get(range.clone())) {
            Some(text) => text.into(),
            None => String::from_utf8_lossy(&self.bytes[range]),
        }
    }

    /// Where a row begins and ends in the file's text.
    pub fn span(&self, row: &Row) -> Range<u64> {
        self.offset + row.bytes.start as u64..self.offset + row.bytes.end as u64
    }

    pub fn is_invalid(&self, row: &Row) -> bool {
        self.text.is_none() && std::str::from_utf8(&self.bytes[row.bytes.clone()]).is_err()
    }

    /// A last row without a line end has only its own text to go by.
    pub fn ends_in_crlf(&self, row: &Row) -> bool {
        self.bytes[row.bytes.end] == b'\r' || self.is_cut_off(row)
    }

    /// Whether the file stops in this row, without a line end.
    pub fn is_cut_off(&self, row: &Row) -> bool {
        self.unterminated && row.bytes.end + 1 == self.bytes.len()
    }
}

//! A file as chunks of rows, from any offset.
//!
//! A split owns the rows that begin in it. Where rows begin depends on every quote before, so a task first looks for a
//! line that cannot be inside a quoted field: one after which no quote would close such a field in time. That is nearly
//! always the split's own first line, and at worst the first of the file.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use firesteel_physical::to_runtime;
use firesteel_plan::{ErrorClass, SparkError};
use firesteel_runtime::storage::{self, Compression, reading};
use firesteel_runtime::{Error, Result};
use memchr::{memchr2, memrchr2};

use super::is_line_end;
use super::syntax::{Closing, Dialect, Field, Quoting, Row, Tokens};

pub const MAX_ROW_SIZE: usize = 1 << 29;
const CHUNK_SIZE: usize = 384 << 10;
const SAMPLE_SIZE: usize = 8 << 10;

/// A file's text. Offsets count its bytes once it is decompressed and in UTF-8.
#[derive(Clone)]
pub struct Text {
    pub path: String,
    encoding: &'static Encoding,
    /// Past the byte-order mark.
    pub start: u64,
}

impl Text {
    /// A byte-order mark overrides `encoding`.
    pub fn open(path: &str, encoding: &str) -> Result<Self> {
        let mut head = Vec::new();
        storage::open(path)?.take(3).read_to_end(&mut head).map_err(reading(path))?;
        let named = Encoding::for_label(encoding.as_bytes()).unwrap_or(UTF_8);
        let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((named, 0));
        Ok(Self { path: path.to_owned(), encoding, start: if encoding == UTF_8 { mark as u64 } else { 0 } })
    }

    /// Whether offsets in the text are offsets in the file.
    pub fn is_plain(&self) -> bool {
        self.encoding == UTF_8 && matches!(Compression::of(&self.path), Ok(Compression::None))
    }

    fn read_from(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        if self.encoding == UTF_8 {
            return storage::open_at(&self.path, offset);
        }
        let source = io::BufReader::new(storage::open(&self.path)?);
        let mut decoded = Decoded { source, decoder: Some(self.encoding.new_decoder()), ready: io::Cursor::default() };
        io::copy(&mut decoded.by_ref().take(offset), &mut io::sink()).map_err(reading(&self.path))?;
        Ok(Box::new(decoded))
    }

    /// An error in the data at `offset`. `fault` goes on from the line's number.
    pub fn malformed(&self, offset: u64, fault: &str) -> Error {
        let path = &self.path;
        match self.read_from(0).and_then(|text| storage::line_number(text, offset).map_err(reading(path))) {
            Ok(line) => {
                let message = format!("{path}, line {line}{fault}");
                to_runtime(SparkError::new(ErrorClass::Spark, "MALFORMED_RECORD_IN_PARSING", message))
            }
            Err(error) => error,
        }
    }

    /// Where a row surely begins, with no row beginning between `offset` and there.
    fn row_start_near(&self, offset: u64, first_row: u64, dialect: &Dialect) -> Result<u64> {
        let mut back = 1;
        while let Some(from) = offset.checked_sub(back).filter(|&from| from > first_row) {
            let mut window = Window::new(self, from, SAMPLE_SIZE)?;
            loop {
                let is_last = window.fill(self)?;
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
}

/// Another encoding's text as UTF-8.
struct Decoded<R> {
    source: R,
    decoder: Option<encoding_rs::Decoder>,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: io::BufRead> Read for Decoded<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder
            && self.ready.position() == self.ready.get_ref().len() as u64
        {
            let bytes = self.source.fill_buf()?;
            let mut text = String::with_capacity(bytes.len() * 3 + 16);
            let (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut text, bytes.is_empty());
            let mut text = text.into_bytes();
            match result {
                // Not UTF-8 either, so that it is reported with its line like any other invalid text.
                DecoderResult::Malformed(..) => text.push(0xff),
                _ if bytes.is_empty() => self.decoder = None,
                _ => {}
            }
            self.source.consume(read);
            self.ready = io::Cursor::new(text);
        }
        self.ready.read(out)
    }
}

/// A part of a file that moves on, and grows while nothing is dropped from it.
struct Window {
    source: Box<dyn Read + Send>,
    bytes: Vec<u8>,
    offset: u64,
    step: usize,
    /// The file's last line has no end of its own.
    unterminated: bool,
}

impl Window {
    fn new(text: &Text, offset: u64, step: usize) -> Result<Self> {
        Ok(Self { source: text.read_from(offset)?, bytes: Vec::new(), offset, step, unterminated: false })
    }

    /// Reads more, and returns whether the file has ended.
    fn fill(&mut self, text: &Text) -> Result<bool> {
        if self.bytes.len() > 2 * MAX_ROW_SIZE {
            return Err(text.malformed(self.offset, ": the row is longer than 1 GiB. Check that this is a CSV file."));
        }
        let wanted = self.step.max(self.bytes.len());
        self.bytes.reserve(wanted);
        let read = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.bytes);
        let is_last = read.map_err(reading(&text.path))? < wanted;
        if is_last && self.bytes.last().is_some_and(|&last| !is_line_end(last)) {
            self.bytes.push(b'\n');
            self.unterminated = true;
        }
        Ok(is_last)
    }

    fn lines(&self) -> &[u8] {
        &self.bytes[..memrchr2(b'\n', b'\r', &self.bytes).map_or(0, |end| end + 1)]
    }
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
        let window = Window::new(&text, text.row_start_near(range.start, first_row, dialect)?, CHUNK_SIZE)?;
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
            window.bytes.drain(..*consumed);
            window.offset += std::mem::take(consumed) as u64;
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

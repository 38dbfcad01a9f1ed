//! The lines of a split, in chunks, so that nothing is allocated or dispatched for each line.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use memchr::{memchr2, memchr2_iter, memmem, memrchr2};
use serde::{Deserialize, Serialize};

use super::Extent;

const CHUNK_SIZE: usize = 256 << 10;
/// How far past the end of its split a reader first looks for the end of a line.
const OVERRUN: usize = 4 << 10;
pub const MAX_LINE_SIZE: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What ends a line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Separator {
    /// LF, CRLF or CR.
    Usual,
    /// Not empty.
    Given(String),
    /// The whole text is one line.
    Never,
}

impl Separator {
    /// Whether a reader can find the lines from the middle of a file. In a run of `|`, it could not find `||`.
    pub fn is_splittable(&self) -> bool {
        match self {
            Self::Usual => true,
            Self::Given(text) => (1..text.len()).all(|at| !text.as_bytes().starts_with(&text.as_bytes()[at..])),
            Self::Never => false,
        }
    }

    /// Where each line of a chunk is, without its end.
    pub fn lines<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let mut start = 0;
        std::iter::from_fn(move || {
            let end = (start < bytes.len()).then(|| self.find(bytes, start).unwrap_or(bytes.len()..bytes.len()))?;
            Some(std::mem::replace(&mut start, end.end)..end.start)
        })
    }

    #[inline]
    fn find(&self, bytes: &[u8], from: usize) -> Option<Range<usize>> {
        match self {
            Self::Usual => {
                let at = from + memchr2(b'\n', b'\r', &bytes[from..])?;
                Some(at..at + 1 + usize::from(bytes[at..].starts_with(b"\r\n")))
            }
            Self::Given(text) => {
                memmem::find(&bytes[from..], text.as_bytes()).map(|at| from + at..from + at + text.len())
            }
            Self::Never => None,
        }
    }

    /// The end of the last separator, in bytes that more will follow.
    fn last_end(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            // A CR at the very end may be the first half of a CRLF.
            Self::Usual => memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes)).map(|at| at + 1),
            Self::Given(text) => memmem::find_iter(bytes, text).last().map(|at| at + text.len()),
            Self::Never => None,
        }
    }

    /// Where to search from, to find the first line that begins after `offset`.
    fn before(&self, offset: u64) -> u64 {
        match self {
            Self::Given(text) => offset.saturating_sub(text.len() as u64 - 1),
            _ => offset,
        }
    }
}

/// Whole lines, and the offset at which they begin.
pub struct Chunk {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// Reads the lines that begin after the start of a range and no later than its end, and the first if it starts at 0.
pub struct LineReader {
    /// None once the last line has been read.
    input: Option<Box<dyn Read + Send>>,
    separator: Separator,
    /// The start of a line whose end has not been read yet.
    rest: Chunk,
    /// That line is the previous range's.
    skips: bool,
    range: Extent,
}

impl LineReader {
    /// `open` gives the text from an offset on. A byte-order mark is dropped.
    pub fn new<E>(
        range: Extent,
        separator: Separator,
        open: impl FnOnce(u64) -> Result<Box<dyn Read + Send>, E>,
    ) -> Result<Self, E> {
        let rest = Chunk { offset: separator.before(range.start), bytes: vec![] };
        Ok(Self { input: Some(open(rest.offset)?), separator, rest, skips: range.start > 0, range })
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        while let Some(input) = &mut self.input {
            let Chunk { offset, bytes } = &mut self.rest;
            if bytes.len() > MAX_LINE_SIZE {
                let offset = self.range.absolute(*offset)?;
                let message =
                    format!("the record at byte {offset} is longer than 1 GiB. Put records on separate lines.");
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            // The first separator after this many bytes is the last.
            let room = || self.separator.before(self.range.end()).saturating_sub(*offset) as usize;
            let is_last = read_more(input, bytes, room().saturating_add(OVERRUN))?;
            let room = room();
            let Some(mut length) = (if is_last { Some(bytes.len()) } else { self.separator.last_end(bytes) }) else {
                // The whole range lies inside another's line.
                self.input.take_if(|_| self.skips && bytes.len() > room.saturating_add(OVERRUN));
                continue;
            };
            let end_after = |from| self.separator.find(&bytes[..length], from).map(|separator| separator.end);
            let start = match std::mem::take(&mut self.skips) {
                true => end_after(0).unwrap_or(length),
                false if *offset == 0 && bytes.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                false => 0,
            };
            let end = end_after(room.min(length));
            self.input.take_if(|_| is_last || end.is_some());
            length = end.unwrap_or(length);
            let rest = Chunk { offset: *offset + length as u64, bytes: bytes.split_off(length) };
            let mut chunk = std::mem::replace(&mut self.rest, rest);
            if start < length {
                chunk.bytes.drain(..start);
                chunk.offset += start as u64;
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

/// Adds a chunk's worth, or `enough` if that is less, and returns whether the input has ended. It adds at least as much
/// as there is, so that a long record is searched only a few times.
pub fn read_more(input: &mut dyn Read, bytes: &mut Vec<u8>, enough: usize) -> io::Result<bool> {
    let mut filled = bytes.len();
    bytes.resize((filled + enough.min(CHUNK_SIZE).max(filled)).min(MAX_LINE_SIZE + CHUNK_SIZE), 0);
    while filled < bytes.len() {
        match input.read(&mut bytes[filled..]) {
            Ok(0) => {
                bytes.truncate(filled);
                bytes.shrink_to_fit();
                return Ok(true);
            }
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

/// The line, counted from 1, that holds the byte at `offset` of a file's text. For error messages.
pub fn line_number(text: Box<dyn Read + Send>, offset: u64) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(CHUNK_SIZE, text.take(offset));
    let (mut line, mut last) = (1, 0);
    loop {
        let buffer = reader.fill_buf()?;
        let Some(&end) = buffer.last() else { return Ok(line) };
        let before = |at: usize| if at == 0 { last } else { buffer[at - 1] };
        let ends = memchr2_iter(b'\n', b'\r', buffer).filter(|&at| buffer[at] == b'\r' || before(at) != b'\r');
        line += ends.count() as u64;
        last = end;
        let length = buffer.len();
        reader.consume(length);
    }
}

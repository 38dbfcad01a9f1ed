//! The lines of a split, in chunks, so that nothing is allocated or dispatched for each line.

use std::io::{self, BufRead, BufReader, Read};

use memchr::{memchr, memchr2_iter, memrchr2};

use super::{Split, open, reading};
use crate::{Error, Result};

const CHUNK_SIZE: usize = 256 << 10;
const MAX_LINE_SIZE: usize = 1 << 30;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// One or more whole lines, each ended by exactly `"\n"`.
pub type Lines = String;

/// Reads a split as UTF-8. Lines may end in LF, CRLF or CR, and a leading byte-order mark is dropped.
pub fn lines(split: &Split) -> Result<impl Iterator<Item = Result<Lines>> + Send + use<>> {
    let (offset, input) = split.open()?;
    let mut reader = LineReader { path: split.path.clone(), input, offset, rest: Vec::new() };
    Ok(std::iter::from_fn(move || reader.next_chunk().transpose()))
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

struct LineReader {
    path: String,
    input: Box<dyn Read + Send>,
    /// Where `rest` begins in the file.
    offset: u64,
    /// The start of a line whose end has not been read yet.
    rest: Vec<u8>,
}

impl LineReader {
    fn next_chunk(&mut self) -> Result<Option<Lines>> {
        let bytes = self.whole_lines()?;
        let start = self.offset;
        self.offset += bytes.len() as u64;
        let mut text = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => return Err(self.refuse(start + error.utf8_error().valid_up_to() as u64, "is not UTF-8")),
        };
        if start == 0 && text.starts_with(BYTE_ORDER_MARK) {
            text.remove(0);
        }
        if text.is_empty() {
            return Ok(None);
        }
        if memchr(b'\r', text.as_bytes()).is_some() {
            text = with_line_feeds(&text);
        }
        if !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Some(text))
    }

    fn whole_lines(&mut self) -> Result<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.rest);
        while bytes.len() <= MAX_LINE_SIZE {
            let searched = bytes.len().saturating_sub(1);
            bytes.reserve(CHUNK_SIZE + 1);
            let read = self.input.by_ref().take(CHUNK_SIZE as u64).read_to_end(&mut bytes);
            if read.map_err(reading(&self.path))? < CHUNK_SIZE {
                return Ok(bytes);
            }
            // A CR at the very end may be the first half of a CRLF.
            let settled = bytes.len() - usize::from(bytes.ends_with(b"\r"));
            if let Some(at) = memrchr2(b'\n', b'\r', &bytes[searched..settled]) {
                self.rest = bytes.split_off(searched + at + 1);
                return Ok(bytes);
            }
        }
        Err(self.refuse(self.offset, "is longer than 1 GiB"))
    }

    fn refuse(&self, offset: u64, fault: &str) -> Error {
        let path = &self.path;
        let cure = "Convert the file to lines of UTF-8, or read its bytes with binaryFiles.";
        match open(path).and_then(|text| line_number(text, offset).map_err(reading(path))) {
            Ok(line) => Error::Invalid(format!("{path}, line {line}: the text {fault}. {cure}")),
            Err(error) => error,
        }
    }
}

fn with_line_feeds(text: &str) -> String {
    let mut pieces = text.split('\r');
    let mut converted = String::with_capacity(text.len() + 1);
    converted.extend(pieces.next());
    for piece in pieces {
        if !piece.starts_with('\n') {
            converted.push('\n');
        }
        converted.push_str(piece);
    }
    converted
}

//! The text that CSV and JSON are decoded from: a file in any encoding, or a batch of strings.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use firesteel_functions::formats::csv::syntax::LineEnd;
use firesteel_physical::to_runtime;
use firesteel_plan::{ErrorClass, SparkError};
pub use firesteel_runtime::storage::Encoded;
use firesteel_runtime::storage::{self, Bzip2Split, Charset, Compression, Extent, File, Split, reading};
use firesteel_runtime::{Error, Result};

use crate::options::{Options, invalid};

pub const CHUNK_SIZE: usize = 384 << 10;
/// This much of a file is kept, so that its top can be read several times at no cost.
pub const HEAD_SIZE: u64 = 64 << 10;
pub const NOT_TEXT: &str = ": the text is not valid in its encoding, which is UTF-8 by default. \
    Name the right one, as in option(\"encoding\", \"windows-1252\") or option(\"encoding\", \"UTF-16LE\").";

/// The name of the encoding that the options give. UTF-8 has only the one spelling.
pub fn encoding(options: &mut Options) -> firesteel_plan::Result<String> {
    let name = options.either("encoding", "charset").unwrap_or_else(|| "UTF-8".into());
    match Charset::named(&name) {
        Some(charset) => Ok(if charset == Charset::UTF_8 { "UTF-8".into() } else { name }),
        None => {
            let error = invalid("encoding", &name, "a name such as UTF-8, UTF-16 or ISO-8859-1");
            Err(SparkError { condition: "INVALID_PARAMETER_VALUE.CHARSET".into(), ..error })
        }
    }
}

/// Offsets in a text count its bytes once it is decompressed and in UTF-8. In a split of a bzip2 file, those
/// near the split and those near the top are not comparable: see [`Bzip2Split`].
#[derive(Clone)]
pub struct Text {
    pub path: String,
    /// The first bytes, decompressed but not decoded.
    head: Bytes,
    /// None if the head is all.
    tail: Option<Arc<Tail>>,
    blocks: Option<Bzip2Split>,
    charset: Charset,
    /// The length of the byte-order mark.
    mark: u64,
    /// Where the text proper begins.
    pub start: u64,
    line_end: LineEnd,
}

struct Tail {
    file: File,
    /// The stream that gave the head, for the first reader that goes on from there.
    stream: Mutex<Option<Box<dyn Read + Send>>>,
}

const STRINGS: &str = "the input strings";

impl Text {
    /// A byte-order mark overrides `encoding`.
    pub fn of(split: &Split, encoding: &str) -> Result<Self> {
        let (file, path) = (File::of(split), &split.path);
        let is_plain = Compression::of(path)? == Compression::None;
        let (head, stream) = if is_plain && (split.start > 0 || split.size <= HEAD_SIZE) {
            (file.read_range(0..split.size.min(HEAD_SIZE)).map_err(reading(path))?, None)
        } else {
            let (mut stream, mut head) = (file.open_at(0)?, Vec::with_capacity(HEAD_SIZE as usize));
            stream.by_ref().take(HEAD_SIZE).read_to_end(&mut head).map_err(reading(path))?;
            (head.into(), Some(stream))
        };
        storage::check_is_text(&head).map_err(reading(path))?;
        let (charset, mark) = Charset::marked(&head).unwrap_or((Charset::named(encoding).unwrap_or(Charset::UTF_8), 0));
        Ok(Self {
            path: path.clone(),
            blocks: file.blocks().cloned(),
            tail: (head.len() as u64 == HEAD_SIZE).then(|| Arc::new(Tail { file, stream: stream.into() })),
            start: if charset == Charset::UTF_8 { mark as u64 } else { 0 },
            mark: mark as u64,
            line_end: LineEnd::default(),
            head,
            charset,
        })
    }

    pub fn of_lines(lines: impl Iterator<Item = impl AsRef<str>>) -> Self {
        Self::of_strings(lines, LineEnd::default())
    }

    pub fn of_strings(strings: impl Iterator<Item = impl AsRef<str>>, line_end: LineEnd) -> Self {
        let head = strings.fold(String::new(), |joined, string| joined + string.as_ref() + line_end.text()).into();
        Self {
            path: STRINGS.into(),
            head,
            tail: None,
            blocks: None,
            charset: Charset::UTF_8,
            mark: 0,
            start: 0,
            line_end,
        }
    }

    pub fn with_line_end(self, line_end: LineEnd) -> Self {
        Self { line_end, ..self }
    }

    /// The offsets at which a split's records begin. The driver cannot know that a file has to be read `whole`, or that
    /// it begins with the mark of another encoding, so the first split then takes it all and the others nothing.
    pub fn range(&self, split: &Split, whole: bool) -> Result<Option<Extent>> {
        let is_split = self.charset == Charset::UTF_8 && !whole;
        match &self.blocks {
            Some(blocks) if is_split => blocks.extent().map_err(reading(&self.path)),
            _ if is_split && Compression::of(&self.path)? == Compression::None => {
                Ok(Some((split.start..split.end).into()))
            }
            _ => Ok((split.start == 0).then(|| (0..u64::MAX).into())),
        }
    }

    /// `top`, an offset that was found by reading from the top, in a form that can be compared with `other`.
    pub fn comparable(&self, top: u64, other: u64) -> Result<u64> {
        self.blocks.as_ref().map_or(Ok(top), |blocks| blocks.comparable(top, other)).map_err(reading(&self.path))
    }

    pub fn read_from(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let raw = |offset| Raw { head: self.head.clone(), tail: self.tail.clone(), offset, stream: None };
        if self.charset == Charset::UTF_8 {
            return Ok(Box::new(raw(offset)));
        }
        let mut decoded = self.charset.decoded(raw(self.mark));
        io::copy(&mut decoded.by_ref().take(offset), &mut io::sink()).map_err(reading(&self.path))?;
        Ok(decoded)
    }

    /// An error in the data at `offset`. `fault` goes on from the words for that place.
    pub fn malformed(&self, offset: u64, fault: &str) -> Error {
        self.error("MALFORMED_RECORD_IN_PARSING", offset, fault)
    }

    pub fn error(&self, condition: &str, offset: u64, fault: &str) -> Error {
        let error = |place| SparkError::new(ErrorClass::Spark, condition, format!("{place}{fault}"));
        self.place(offset).map_or_else(|error| error, |place| to_runtime(error(place)))
    }

    fn place(&self, offset: u64) -> Result<String> {
        if self.path == STRINGS {
            let start = self.line_end.whole_lines(&self.head[..offset as usize]).len();
            let end = self.line_end.find(&self.head, start).unwrap_or(start);
            return Ok(format!("The string {:?}", excerpt(&String::from_utf8_lossy(&self.head[start..end]))));
        }
        Ok(format!("{}, line {}", self.path, self.line_number(offset)?))
    }

    fn line_number(&self, offset: u64) -> Result<u64> {
        let offset = self.blocks.as_ref().map_or(Ok(offset), |blocks| blocks.absolute(offset));
        let offset = offset.map_err(reading(&self.path))?;
        if !self.line_end.is_given() {
            return storage::line_number(self.read_from(0)?, offset).map_err(reading(&self.path));
        }
        let (mut window, mut line) = (Window::new(self, 0, CHUNK_SIZE)?, 1);
        loop {
            let is_last = window.fill(self)?;
            let (lines, rest) = (window.lines(), (offset - window.offset) as usize);
            line += memchr::memmem::find_iter(&lines[..rest.min(lines.len())], self.line_end.text()).count() as u64;
            if is_last || rest <= lines.len() {
                return Ok(line);
            }
            window.advance(lines.len());
        }
    }
}

/// As much of a value as an error message shows.
pub fn excerpt(text: &str) -> String {
    text.chars().take(200).collect()
}

/// A text's bytes before they are decoded. It goes back to the file only once it has passed the head.
struct Raw {
    head: Bytes,
    tail: Option<Arc<Tail>>,
    offset: u64,
    stream: Option<Box<dyn Read + Send>>,
}

impl Read for Raw {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.head.len() as u64;
        if let Some(tail) = self.tail.take_if(|_| self.offset >= length) {
            let kept = tail.stream.lock().ok().and_then(|mut stream| stream.take_if(|_| self.offset == length));
            self.stream = Some(kept.map_or_else(|| tail.file.open_at(self.offset), Ok).map_err(io::Error::other)?);
        }
        let read = match &mut self.stream {
            Some(stream) => stream.read(out)?,
            None => (&self.head[self.offset.min(length) as usize..]).read(out)?,
        };
        self.offset += read as u64;
        Ok(read)
    }
}

/// A part of a file that moves on, and grows while nothing is dropped from it.
pub struct Window {
    source: Box<dyn Read + Send>,
    line_end: LineEnd,
    /// Only the first `filled` bytes count. The rest is kept so that it need not be zeroed again.
    buffer: Vec<u8>,
    filled: usize,
    /// Where the last line end ends.
    whole: usize,
    pub offset: u64,
    pub step: usize,
    /// The file's last line has no end of its own.
    pub unterminated: bool,
}

impl Window {
    pub fn new(text: &Text, offset: u64, step: usize) -> Result<Self> {
        let step = if text.tail.is_none() { step.min(text.head.len() + 1) } else { step };
        let (source, line_end) = (text.read_from(offset)?, text.line_end.clone());
        Ok(Self { source, line_end, buffer: Vec::new(), filled: 0, whole: 0, offset, step, unterminated: false })
    }

    /// Reads more, and returns whether the file has ended.
    pub fn fill(&mut self, text: &Text) -> Result<bool> {
        if self.filled > storage::MAX_LINE_SIZE {
            let fault = ": the record is longer than 1 GiB. Save the data with a record on each line.";
            return Err(text.malformed(self.offset, fault));
        }
        let (wanted, line_end) = (self.filled + self.step.max(self.filled), self.line_end.text().as_bytes());
        self.buffer.resize(self.buffer.len().max(wanted + line_end.len()), 0);
        while self.filled < wanted {
            match self.source.read(&mut self.buffer[self.filled..wanted]) {
                Ok(0) => break,
                Ok(read) => self.filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(reading(&text.path)(error)),
            }
        }
        let is_last = self.filled < wanted;
        self.whole = self.line_end.whole_lines(self.bytes()).len();
        if is_last && self.whole < self.filled {
            self.buffer[self.filled..][..line_end.len()].copy_from_slice(line_end);
            self.filled += line_end.len();
            self.whole = self.line_end.whole_lines(self.bytes()).len();
            self.unterminated = true;
        }
        Ok(is_last)
    }

    pub fn advance(&mut self, bytes: usize) {
        self.buffer.copy_within(bytes..self.filled, 0);
        (self.filled, self.whole) = (self.filled - bytes, self.whole.saturating_sub(bytes));
        self.offset += bytes as u64;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// The bytes up to the last line end.
    pub fn lines(&self) -> &[u8] {
        &self.buffer[..self.whole]
    }
}

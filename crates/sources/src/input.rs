//! The text that CSV and JSON are decoded from: a file in any encoding, or a batch of strings.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use encoding_rs::{DecoderResult, Encoding, UTF_8};
pub use firesteel_functions::formats::csv::syntax::is_line_end;
use firesteel_physical::to_runtime;
use firesteel_plan::{ErrorClass, SparkError};
use firesteel_runtime::storage::{self, Compression, Split, reading};
use firesteel_runtime::{Error, Result};
use memchr::memrchr2;

use crate::options::Options;

pub const MAX_ROW_SIZE: usize = 1 << 29;
pub const CHUNK_SIZE: usize = 384 << 10;
pub const NOT_TEXT: &str = ": the text is not valid in its encoding, which is UTF-8 by default. \
    Name the right one, as in option(\"encoding\", \"windows-1252\") or option(\"encoding\", \"UTF-16LE\").";

/// The standard name of the encoding that the options give.
pub fn encoding(options: &mut Options) -> firesteel_plan::Result<String> {
    let name = options.either("encoding", "charset").unwrap_or_else(|| "UTF-8".into());
    // Java takes UTF-16 without a byte-order mark as big-endian.
    let label = if name.eq_ignore_ascii_case("UTF-16") { "UTF-16BE" } else { &name };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(encoding.name().into()),
        None => Err(SparkError::unsupported(format!("the encoding `{name}`"))),
    }
}

/// Offsets in a text count its bytes once it is decompressed and in UTF-8.
#[derive(Clone)]
pub struct Text {
    pub path: String,
    /// The text itself, if it is no file's.
    held: Option<Bytes>,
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
        Ok(Self { path: path.to_owned(), held: None, encoding, start: if encoding == UTF_8 { mark as u64 } else { 0 } })
    }

    pub fn of_lines(lines: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let joined = lines.fold(String::new(), |joined, line| joined + line.as_ref() + "\n");
        Self { path: "the input strings".into(), held: Some(joined.into()), encoding: UTF_8, start: 0 }
    }

    /// The offsets at which a split's records begin. The driver cannot know that a file has to be read `whole`, or that
    /// it begins with the mark of another encoding, so the first split then takes it all and the others nothing.
    pub fn range(&self, split: &Split, whole: bool) -> Option<Range<u64>> {
        let is_plain = self.encoding == UTF_8 && matches!(Compression::of(&self.path), Ok(Compression::None));
        if is_plain && !whole { Some(split.start..split.end) } else { (split.start == 0).then_some(0..u64::MAX) }
    }

    fn read_from(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        if let Some(held) = &self.held {
            return Ok(Box::new(io::Cursor::new(held.slice(offset as usize..))));
        } else if self.encoding == UTF_8 {
            return storage::open_at(&self.path, offset);
        }
        let source = io::BufReader::new(storage::open(&self.path)?);
        let mut decoded = Decoded { source, decoder: Some(self.encoding.new_decoder()), ready: io::Cursor::default() };
        io::copy(&mut decoded.by_ref().take(offset), &mut io::sink()).map_err(reading(&self.path))?;
        Ok(Box::new(decoded))
    }

    /// An error in the data at `offset`. `fault` goes on from the words for that place.
    pub fn malformed(&self, offset: u64, fault: &str) -> Error {
        let error =
            |place| SparkError::new(ErrorClass::Spark, "MALFORMED_RECORD_IN_PARSING", format!("{place}{fault}"));
        self.place(offset).map_or_else(|error| error, |place| to_runtime(error(place)))
    }

    fn place(&self, offset: u64) -> Result<String> {
        let line = storage::line_number(self.read_from(0)?, offset).map_err(reading(&self.path))?;
        let Some(held) = &self.held else { return Ok(format!("{}, line {line}", self.path)) };
        let string = String::from_utf8_lossy(held).lines().nth(line as usize - 1).map(excerpt);
        Ok(format!("The string {:?}", string.unwrap_or_default()))
    }
}

/// As much of a value as an error message shows.
pub fn excerpt(text: &str) -> String {
    text.chars().take(200).collect()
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
pub struct Window {
    source: Box<dyn Read + Send>,
    pub bytes: Vec<u8>,
    pub offset: u64,
    pub step: usize,
    /// The file's last line has no end of its own.
    pub unterminated: bool,
}

impl Window {
    pub fn new(text: &Text, offset: u64, step: usize) -> Result<Self> {
        Ok(Self { source: text.read_from(offset)?, bytes: Vec::new(), offset, step, unterminated: false })
    }

    /// Reads more, and returns whether the file has ended.
    pub fn fill(&mut self, text: &Text) -> Result<bool> {
        if self.bytes.len() > 2 * MAX_ROW_SIZE {
            return Err(text.malformed(
                self.offset,
                ": the record is longer than 1 GiB. Save the data with a record on each line.",
            ));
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

    pub fn advance(&mut self, bytes: usize) {
        self.bytes.drain(..bytes);
        self.offset += bytes as u64;
    }

    /// The bytes up to the last line end.
    pub fn lines(&self) -> &[u8] {
        &self.bytes[..memrchr2(b'\n', b'\r', &self.bytes).map_or(0, |end| end + 1)]
    }
}

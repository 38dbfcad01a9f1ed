//! Codecs for whole files, told apart by extension as in Hadoop.

mod blocks;

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};

use flate2::bufread::ZlibDecoder;
use serde::{Deserialize, Serialize};

use self::blocks::{BLOCK_SIZE, BlockCodec, BlockReader, BlockWriter};
use crate::{Error, Result};

type Input = Box<dyn Read + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Deflate,
    Snappy,
    Lz4,
    Zstd,
    Xz,
}

/// Each codec's short name and Hadoop's classes for it, and its extensions, of which a writer takes the first.
const CODECS: [(Compression, &[&str], &[&str]); 8] = [
    (Compression::None, &["none", "uncompressed"], &[]),
    (Compression::Gzip, &["gzip", "GzipCodec"], &[".gz", ".gzip", ".tgz"]),
    (Compression::Bzip2, &["bzip2", "BZip2Codec"], &[".bz2"]),
    (Compression::Deflate, &["deflate", "DeflateCodec", "DefaultCodec"], &[".deflate"]),
    (Compression::Snappy, &["snappy", "SnappyCodec"], &[".snappy"]),
    (Compression::Lz4, &["lz4", "Lz4Codec"], &[".lz4"]),
    (Compression::Zstd, &["zstd", "ZStandardCodec"], &[".zst", ".zstd"]),
    (Compression::Xz, &[], &[".xz"]),
];

/// What is no text: its mark, where the mark is, and what to tell the user.
const SIGNATURES: [(&[u8], usize, &str); 11] = [
    (b"\x1f\x8b\x08", 0, "gzip data. Give it the extension .gz, and compress it only once"),
    (b"1AY&SY", 4, "bzip2 data. Give it the extension .bz2"),
    (b"\x28\xb5\x2f\xfd", 0, "zstd data. Give it the extension .zst"),
    (b"\xfd7zXZ\0", 0, "xz data. Give it the extension .xz"),
    (b"\x04\x22\x4d\x18", 0, "the output of the lz4 command. Decompress it first"),
    (b"\xff\x06\0\0sNaPpY", 0, "framed snappy data. Decompress it first"),
    (b"PK\x03\x04", 0, "a zip archive, or a workbook. Extract or export its data first"),
    (b"7z\xbc\xaf\x27\x1c", 0, "a 7z archive. Extract it first"),
    (b"\0ustar", 256, "a tar archive. Extract it first"),
    (b"PAR1\x15", 0, "Parquet data. Read it with spark.read.parquet"),
    (b"Obj\x01", 0, "Avro data. Read it with spark.read.format(\"avro\")"),
];

impl Compression {
    /// The codec that Spark's short name or Hadoop's class name stands for.
    pub fn named(name: &str) -> Result<Self> {
        let short = name.strip_prefix("org.apache.hadoop.io.compress.").unwrap_or(name);
        let found = CODECS.iter().find(|(_, names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(short)));
        found.map(|(codec, ..)| *codec).ok_or_else(|| {
            let known = "none, gzip, bzip2, deflate, snappy, lz4 or zstd";
            Error::Unsupported(format!("writing with the compression codec {name}. Use {known}."))
        })
    }

    /// The codec of a file. One that we cannot decode is refused, so that it is never read as text.
    pub fn of(path: &str) -> Result<Self> {
        let extension = path.rfind('.').map_or("", |dot| &path[dot..]);
        let is_among = |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(extension));
        if is_among(&[".zip", ".7z", ".rar", ".lzo", ".lzo_deflate", ".lzma"]) {
            return Err(Error::Unsupported(format!("reading {extension} files, such as {path}. Extract it first.")));
        }
        Ok(CODECS.iter().find(|(.., extensions)| is_among(extensions)).map_or(Self::None, |(codec, ..)| *codec))
    }

    /// Whether the codec of a file lets several tasks read it.
    pub fn is_splittable(path: &str) -> bool {
        matches!(Self::of(path), Ok(Self::None | Self::Bzip2))
    }

    pub fn extension(self) -> &'static str {
        let own = CODECS.iter().find(|(codec, ..)| *codec == self);
        own.and_then(|(.., extensions)| extensions.first().copied()).unwrap_or_default()
    }

    /// The text in a file, given its bytes from the start. Damage is an error, and so is content that is no text.
    pub fn decoder(self, raw: Input) -> io::Result<Input> {
        let buffered = |raw| BufReader::with_capacity(64 << 10, Source(raw));
        let input: Input = match self {
            Self::None => raw,
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(raw))),
            Self::Deflate => Box::new(MultiZlibDecoder(Some(ZlibDecoder::new(buffered(raw))))),
            Self::Snappy => Box::new(BlockReader::new(BlockCodec::Snappy, buffered(raw))),
            Self::Lz4 => Box::new(BlockReader::new(BlockCodec::Lz4, buffered(raw))),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(buffered(raw))?;
                // As `zstd --long=31` writes.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(buffered(raw))),
        };
        Ok(Box::new(Decoder { codec: self, input, is_checked: false }))
    }

    /// Compresses what is written to it into `sink`. It has a buffer of its own.
    pub fn encoder<W: Write + Send>(self, sink: W) -> io::Result<Encoder<W>> {
        let sink = match self {
            Self::None => Sink::Plain(sink),
            Self::Gzip => Sink::Gzip(flate2::write::GzEncoder::new(sink, flate2::Compression::default())),
            Self::Bzip2 => Sink::Bzip2(bzip2::write::BzEncoder::new(sink, bzip2::Compression::best())),
            Self::Deflate => Sink::Deflate(flate2::write::ZlibEncoder::new(sink, flate2::Compression::default())),
            Self::Snappy => Sink::Blocks(BlockWriter::new(BlockCodec::Snappy, sink)),
            Self::Lz4 => Sink::Blocks(BlockWriter::new(BlockCodec::Lz4, sink)),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Sink::Zstd(encoder)
            }
            Self::Xz => return Err(io::Error::new(ErrorKind::Unsupported, "xz is only read")),
        };
        Ok(Encoder(BufWriter::with_capacity(BLOCK_SIZE, sink)))
    }
}

/// The compressed bytes. Their errors are marked, so that a lost connection is not taken for a damaged file.
struct Source(Input);

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct SourceError(io::Error);

impl Read for Source {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).map_err(|error| io::Error::new(error.kind(), SourceError(error)))
    }
}

struct Decoder {
    codec: Compression,
    input: Input,
    is_checked: bool,
}

impl Read for Decoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(out).map_err(|error| match error.downcast::<SourceError>() {
            Ok(SourceError(error)) => error,
            Err(error) if self.codec == Compression::None => error,
            Err(error) => {
                let fault = if error.kind() == ErrorKind::UnexpectedEof { "truncated" } else { "damaged" };
                let extension = self.codec.extension();
                invalid(format!("the file is {fault}, or is not what {extension} stands for ({error})"))
            }
        })?;
        if !std::mem::replace(&mut self.is_checked, true) {
            check_is_text(&out[..length])?;
        }
        Ok(length)
    }
}

/// Refuses a file that begins as compressed data or an archive does.
pub fn check_is_text(head: &[u8]) -> io::Result<()> {
    let found = SIGNATURES.iter().find(|(mark, at, _)| head.get(*at..).is_some_and(|rest| rest.starts_with(mark)));
    found.map_or(Ok(()), |(.., what)| Err(invalid(format!("the file holds no text, but {what}."))))
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

/// Reads on when one stream follows another, as Hadoop does.
struct MultiZlibDecoder<R>(Option<ZlibDecoder<R>>);

impl<R: BufRead> Read for MultiZlibDecoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let length = stream.read(out)?;
            if length > 0 || out.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
            self.0 = self.0.take().map(|ended| ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

pub struct Encoder<W: Write>(BufWriter<Sink<W>>);

enum Sink<W: Write> {
    Plain(W),
    Gzip(flate2::write::GzEncoder<W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Deflate(flate2::write::ZlibEncoder<W>),
    Blocks(BlockWriter<W>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Encoder<W> {
    /// Ends the compressed stream, and gives the sink back.
    pub fn finish(self) -> io::Result<W> {
        let mut sink = match self.0.into_inner()? {
            Sink::Plain(sink) => sink,
            Sink::Gzip(encoder) => encoder.finish()?,
            Sink::Bzip2(encoder) => encoder.finish()?,
            Sink::Deflate(encoder) => encoder.finish()?,
            Sink::Blocks(encoder) => encoder.finish()?,
            Sink::Zstd(encoder) => encoder.finish()?,
        };
        sink.flush().map(|()| sink)
    }
}

impl<W: Write> Write for Encoder<W> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W: Write> Write for Sink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(sink) => sink.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
            Self::Bzip2(encoder) => encoder.write(bytes),
            Self::Deflate(encoder) => encoder.write(bytes),
            Self::Blocks(encoder) => encoder.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// Nobody reads the file before it is finished, and a flush would only make it larger.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

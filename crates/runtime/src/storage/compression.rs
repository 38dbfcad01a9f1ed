//! Codecs for whole files, told apart by extension as in Hadoop.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::{local_path, reading};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
}

impl Compression {
    /// The codec that Spark's short name or Hadoop's class name stands for.
    pub fn named(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "none" | "uncompressed" => Ok(Self::None),
            "gzip" | "org.apache.hadoop.io.compress.gzipcodec" => Ok(Self::Gzip),
            _ => Err(Error::Unsupported(format!("the compression codec {name}. Use gzip or none."))),
        }
    }

    /// The codec of a file. One that we cannot decode is refused, so that it is never read as text.
    pub fn of(path: &str) -> Result<Self> {
        match path.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "gz" | "gzip" => Ok(Self::Gzip),
            codec @ ("bz2" | "deflate" | "lz4" | "lzo" | "snappy" | "xz" | "zip" | "zst" | "zstd") => {
                Err(Error::Unsupported(format!("reading .{codec} files, such as {path}. Decompress it, or use gzip.")))
            }
            _ => Ok(Self::None),
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
        }
    }
}

/// A file's decompressed bytes, from the start.
pub fn open(path: &str) -> Result<Box<dyn Read + Send>> {
    open_at(path, 0)
}

/// A file's decompressed bytes, from the given offset in them.
pub fn open_at(path: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
    let mut file = File::open(local_path(path)?).map_err(reading(path))?;
    match Compression::of(path)? {
        Compression::None => {
            file.seek(SeekFrom::Start(offset)).map_err(reading(path))?;
            Ok(Box::new(file))
        }
        Compression::Gzip => {
            let mut decoder = MultiGzDecoder::new(file);
            io::copy(&mut decoder.by_ref().take(offset), &mut io::sink()).map_err(reading(path))?;
            Ok(Box::new(decoder))
        }
    }
}

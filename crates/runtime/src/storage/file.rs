//! A file to read, on any file system.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use bytes::Bytes;

use super::download::Version;
use super::{Bzip2Split, Compression, FileStatus, Place, Split, reading};
use crate::{Metric, Result};

/// Its bytes are raw, unless a method says otherwise. A remote file that is replaced gives an error, never new bytes.
#[derive(Clone)]
pub struct File(Arc<Shared>);

struct Shared {
    status: FileStatus,
    /// Where reading will probably stop.
    likely_end: u64,
    opened: OnceLock<Opened>,
    blocks: Option<Bzip2Split>,
}

enum Opened {
    Local(fs::File),
    Remote(Version),
}

impl File {
    /// Takes a qualified path.
    pub fn open(path: &str) -> Result<Self> {
        let (status, opened) = match Place::of(path)? {
            Place::Local(local) => {
                let file = fs::File::open(local).map_err(reading(path))?;
                let status = file.metadata().and_then(|metadata| FileStatus::local(path.to_owned(), &metadata));
                (status.map_err(reading(path))?, Opened::Local(file))
            }
            Place::Remote(place) => {
                let missing = || reading(path)(io::Error::new(ErrorKind::NotFound, "there is no such file"));
                let meta = place.head()?.ok_or_else(missing)?;
                let status = FileStatus::remote(path.to_owned(), meta);
                let version = Version::new(place, &status);
                (status, Opened::Remote(version))
            }
        };
        Ok(Self(Arc::new(Shared { likely_end: status.size, status, opened: opened.into(), blocks: None })))
    }

    /// Costs nothing until the first read.
    pub fn listed(status: &FileStatus) -> Self {
        Self::unopened(status.clone(), status.size, None)
    }

    fn unopened(status: FileStatus, likely_end: u64, blocks: Option<Bzip2Split>) -> Self {
        Self(Arc::new(Shared { status, likely_end, opened: OnceLock::new(), blocks }))
    }

    /// The whole of a split's file, as it was listed.
    pub fn of(split: &Split) -> Self {
        let (path, tag) = (split.path.clone(), split.tag.clone());
        let status = FileStatus { path, size: split.size, modified: SystemTime::UNIX_EPOCH, tag };
        let is_part = split.start > 0 || split.end < split.size;
        let blocks = (is_part && matches!(Compression::of(&split.path), Ok(Compression::Bzip2)))
            .then(|| Bzip2Split::new(Self::unopened(status.clone(), split.end, None), split.start..split.end));
        Self::unopened(status, split.end, blocks)
    }

    /// If this is a bzip2 file, and was opened for a part of it.
    pub fn blocks(&self) -> Option<&Bzip2Split> {
        self.0.blocks.as_ref()
    }

    pub fn path(&self) -> &str {
        &self.0.status.path
    }

    pub fn len(&self) -> u64 {
        self.0.status.size
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn opened(&self) -> io::Result<&Opened> {
        if let Some(opened) = self.0.opened.get() {
            return Ok(opened);
        }
        let opened = match self.path() {
            path if path.starts_with('/') => Opened::Local(fs::File::open(path)?),
            path => match Place::of(path).map_err(io::Error::other)? {
                Place::Local(path) => Opened::Local(fs::File::open(path)?),
                Place::Remote(place) => Opened::Remote(Version::new(place, &self.0.status)),
            },
        };
        Ok(self.0.opened.get_or_init(|| opened))
    }

    pub fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.read_ranges(&[range])?.pop().unwrap_or_default())
    }

    /// Remote ranges are fetched together. One that passes the end of the file is an error.
    pub fn read_ranges(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        if let Some(Range { start, end }) =
            ranges.iter().find(|range| range.start > range.end || range.end > self.len())
        {
            let message = format!("the file has {} bytes, and so lacks those from {start} to {end}", self.len());
            return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
        }
        Metric::InputBytes.count(ranges.iter().map(|range| (range.end - range.start) as usize).sum());
        match self.opened()? {
            Opened::Remote(version) => version.read_ranges(ranges),
            Opened::Local(file) => {
                let read = |range: &Range<u64>| {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
                };
                ranges.iter().map(read).collect()
            }
        }
    }

    pub fn bytes(&self) -> io::Result<Bytes> {
        self.read_range(0..self.len())
    }

    /// The bytes from an offset to the end.
    pub fn reader(&self, from: u64) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self.opened()? {
            Opened::Local(_) => Box::new(LocalReader { file: self.clone(), offset: from }),
            Opened::Remote(version) => Box::new(version.clone().stream(from, self.0.likely_end)),
        })
    }

    /// The decompressed bytes, from an offset in them.
    pub fn open_at(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        if let Some(blocks) = self.blocks() {
            return Ok(Box::new(blocks.reader(offset)));
        }
        let codec = Compression::of(self.path())?;
        let open = || {
            if codec == Compression::None && offset > 0 {
                return self.reader(offset);
            }
            let mut decoder = codec.decoder(self.reader(0)?)?;
            io::copy(&mut decoder.by_ref().take(offset), &mut io::sink()).map(|_| decoder)
        };
        open().map_err(reading(self.path()))
    }
}

/// Has a position of its own, so that readers can share a descriptor.
struct LocalReader {
    file: File,
    offset: u64,
}

impl Read for LocalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Opened::Local(file) = self.file.opened()? else { return Err(ErrorKind::Unsupported.into()) };
        let length = file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Metric::InputBytes.count(length);
        Ok(length)
    }

    /// The listed size saves growing the buffer in steps.
    fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        bytes.try_reserve(self.file.len().saturating_sub(self.offset) as usize)?;
        self.take(u64::MAX).read_to_end(bytes)
    }
}

/// The whole of a file, decompressed if its extension says so.
pub fn read(path: &str) -> Result<Bytes> {
    let mut bytes = Vec::new();
    File::open(path)?.open_at(0)?.read_to_end(&mut bytes).map_err(reading(path))?;
    Ok(bytes.into())
}

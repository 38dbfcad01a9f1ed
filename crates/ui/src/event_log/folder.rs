//! The files of a log that is being written.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use firesteel_runtime::storage::{Compression, Place, Remote, qualify};
use firesteel_runtime::{Error, Result};

use super::settings::Settings;
use super::{COMPRESSED, HEARTBEAT, MARKER, part_name};

/// An object cannot grow, so the last part is sent again whole, and must be small.
const REMOTE_PART_SIZE: usize = 1 << 20;

pub struct Folder {
    settings: Settings,
    files: Files,
    /// The number of the part that is being written, and its size.
    part: usize,
    size: usize,
}

enum Files {
    Local { path: PathBuf, part: Option<File>, _locked_marker: File },
    Remote { place: Remote, part: Vec<u8>, beat: Instant },
}

fn writing(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::io(format_args!("writing {}", path.display()), error)
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create_new(true).mode(0o660).open(path)
}

fn compress<W: Write + Send>(mut plain: impl io::Read, sink: W) -> io::Result<W> {
    let mut encoder = Compression::Zstd.encoder(sink)?;
    io::copy(&mut plain, &mut encoder)?;
    encoder.finish()
}

impl Folder {
    pub fn create(mut settings: Settings, id: &str) -> Result<Self> {
        let files = match Place::of(&qualify(&settings.directory)?)? {
            Place::Local(parent) => {
                let path = parent.join(id);
                let made = fs::create_dir_all(&parent).and_then(|()| DirBuilder::new().mode(0o770).create(&path));
                let marker = made.and_then(|()| create(&path.join(MARKER))).map_err(writing(&parent))?;
                // Without locks, a reader takes the application for crashed until it ends.
                let _ = marker.lock();
                Files::Local { path, part: None, _locked_marker: marker }
            }
            Place::Remote(parent) => {
                let place = parent.join(id)?;
                place.create_private_directory()?;
                place.join(MARKER)?.put(id.to_owned().into())?;
                settings.part_size = settings.part_size.min(REMOTE_PART_SIZE);
                Files::Remote { place, part: Vec::new(), beat: Instant::now() }
            }
        };
        Ok(Self { settings, files, part: 0, size: 0 })
    }

    /// How long events gather between writes.
    pub fn period(&self) -> Duration {
        Duration::from_millis(if matches!(self.files, Files::Local { .. }) { 50 } else { 2000 })
    }

    /// Takes whole lines, or none.
    pub fn write(&mut self, mut lines: &[u8]) -> Result<()> {
        while !lines.is_empty() {
            if self.size >= self.settings.part_size.max(1) {
                self.end_part()?;
            }
            let room = (self.settings.part_size - self.size).min(lines.len());
            let end = lines[room..].iter().position(|&byte| byte == b'\n').map_or(lines.len(), |end| room + end + 1);
            self.append(&lines[..end])?;
            lines = &lines[end..];
        }
        if let Files::Remote { place, beat, .. } = &mut self.files
            && beat.elapsed() > HEARTBEAT
        {
            *beat = Instant::now();
            // An empty object would cost each listing a request, to tell it from a directory.
            place.join(MARKER)?.put(MARKER.into())?;
        }
        Ok(())
    }

    /// The last line is never compressed, so that a reader finds it at once.
    pub fn finish(mut self, last_line: &[u8]) -> Result<()> {
        if self.settings.compresses {
            self.end_part()?;
        }
        self.append(last_line)?;
        match &self.files {
            Files::Local { path, .. } => fs::remove_file(path.join(MARKER)).map_err(writing(path)),
            Files::Remote { place, .. } => place.join(MARKER)?.remove(),
        }
    }

    fn append(&mut self, lines: &[u8]) -> Result<()> {
        let name = part_name(self.part);
        self.size += lines.len();
        match &mut self.files {
            Files::Local { path, part, .. } => {
                let path = path.join(name);
                let file = part.take().map_or_else(|| create(&path), Ok).map_err(writing(&path))?;
                part.insert(file).write_all(lines).map_err(writing(&path))
            }
            Files::Remote { place, part, .. } => {
                part.extend(lines);
                place.join(&name)?.put(part.clone().into())
            }
        }
    }

    /// A compressed part appears whole before the plain one goes.
    fn end_part(&mut self) -> Result<()> {
        let (plain, compresses) = (part_name(self.part), self.settings.compresses);
        let compressed = format!("{plain}{COMPRESSED}");
        (self.part, self.size) = (self.part + 1, 0);
        match &mut self.files {
            Files::Local { path, part, .. } => {
                let replace = || {
                    let staged = path.join(format!(".{compressed}"));
                    compress(File::open(path.join(&plain))?, create(&staged)?)?;
                    fs::rename(staged, path.join(&compressed))?;
                    fs::remove_file(path.join(&plain))
                };
                *part = None;
                if compresses { replace().map_err(writing(path)) } else { Ok(()) }
            }
            Files::Remote { place, part, .. } => {
                let lines = std::mem::take(part);
                if compresses {
                    let bytes = compress(&lines[..], Vec::new()).map_err(writing(compressed.as_ref()))?;
                    place.join(&compressed)?.put(bytes.into())?;
                    place.join(&plain)?.remove()?;
                }
                Ok(())
            }
        }
    }
}

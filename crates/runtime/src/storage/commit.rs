//! All-or-nothing output of a directory.
//!
//! Task attempts write files under random names in a hidden staging directory, and the driver commits those of the
//! winning attempts: by swapping directories ([`super::swap`]) where it can, and otherwise through a commit record
//! ([`super::publish`]). No old file is touched before that, so a job may overwrite its own input.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::compression::Encoder;
use super::publish::Publisher;
use super::swap::Swapper;
use super::upload::Upload;
use super::{Compression, Place, Remote, qualify, settings};
use crate::{Batch, Error, Metric, Result};

pub(super) const SUCCESS: &str = "_SUCCESS";
/// Hadoop's setting for whether that empty file is written.
pub const MARKS_SUCCESS: &str = "mapreduce.fileoutputcommitter.marksuccessfuljobs";

/// What to do when the target exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveMode {
    /// Writes nothing. Whether that is an error is for the caller to say.
    Create,
    Append,
    Overwrite,
    /// Dynamic overwrite: replaces only the subdirectories that receive new files.
    OverwritePartitions,
}

/// What a commit does to its target.
pub(super) struct Change {
    pub mode: SaveMode,
    pub files: Vec<StagedFile>,
    /// The subdirectories whose old files go. An overwrite has the empty path.
    pub replaced: HashSet<String>,
    pub marks_success: bool,
}

/// The driver's side of a write. Dropping it discards whatever has not been committed.
pub struct Commit {
    protocol: Protocol,
    change: Change,
}

enum Protocol {
    Swap(Swapper),
    Publish(Publisher),
}

impl Commit {
    /// Starts a write, or returns `None` if the mode is `Create` and the target exists.
    pub fn begin(path: &str, mode: SaveMode) -> Result<Option<Self>> {
        let protocol = match Place::of(&qualify(path)?)? {
            Place::Remote(target) => Publisher::begin(target, mode)?.map(Protocol::Publish),
            Place::Local(target) if mode == SaveMode::Create && super::swap::exists(&target) => None,
            Place::Local(target) => {
                // Through a symbolic link, it is the directory that gets replaced and not the link.
                let target = target.canonicalize().unwrap_or(target);
                match Swapper::begin(&target, mode)? {
                    Some(swapper) => Some(Protocol::Swap(swapper)),
                    None => Publisher::begin(Remote::local(&target)?, mode)?.map(Protocol::Publish),
                }
            }
        };
        let replaced = (mode == SaveMode::Overwrite).then(String::new).into_iter().collect();
        let is_unmarked = settings::get(MARKS_SUCCESS).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        let change = Change { mode, files: Vec::new(), replaced, marks_success: !is_unmarked };
        Ok(protocol.map(|protocol| Self { protocol, change }))
    }

    /// Makes an append drop these subdirectories' old files.
    pub fn replacing(mut self, directories: Vec<String>) -> Self {
        self.change.replaced.extend(directories);
        self
    }

    /// Overrides [`MARKS_SUCCESS`].
    pub fn marking_success(mut self, marks: Option<bool>) -> Self {
        self.change.marks_success = marks.unwrap_or(self.change.marks_success);
        self
    }

    /// The handle with which tasks create files.
    pub fn output(&self) -> Output {
        match &self.protocol {
            Protocol::Swap(swapper) => Output { staging: swapper.staging(), tree: Some(swapper.tree()) },
            Protocol::Publish(publisher) => Output { staging: publisher.staging(), tree: None },
        }
    }

    /// Publishes `files`, and discards those of other attempts. Returns false, having changed nothing, if the mode is
    /// `Create` and another write came first.
    pub fn commit(self, files: Vec<StagedFile>) -> Result<bool> {
        let mut change = Change { files, ..self.change };
        if change.mode == SaveMode::OverwritePartitions {
            change.replaced.extend(change.files.iter().map(|file| file.directory().to_owned()));
            // Spark writes none either.
            change.marks_success = false;
        }
        match self.protocol {
            Protocol::Swap(swapper) => swapper.commit(&change),
            Protocol::Publish(publisher) => publisher.commit(&change),
        }
    }
}

/// A task's side of a write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    staging: String,
    /// Where tasks make the new files' directories, which costs as much as the files, so that the driver need not.
    tree: Option<PathBuf>,
}

impl Output {
    /// Starts the file that will be at the relative path `name`, plus the codec's extension, if this attempt wins.
    pub fn create(&self, name: &str, compression: Compression) -> Result<OutputFile> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::Invalid(format!("The file name {name} leads out of the output directory.")));
        }
        let name = format!("{name}{}", compression.extension());
        let directory = Path::new(&name).parent().unwrap_or(Path::new(""));
        let (staged, sink) = loop {
            if let Some(tree) = &self.tree {
                super::swap::create_within(tree, directory).map_err(writing(Path::new(&name)))?;
            }
            // The underscore hides the file from a glob that matches the staging directory.
            let staged = format!("_{}", random_name()?);
            let path = match Place::of(&format!("{}/{staged}", self.staging))? {
                Place::Local(path) => path,
                Place::Remote(object) => break (staged, Sink::Remote(Box::new(Upload::new(object)))),
            };
            let file = File::create_new(&path).map_err(writing(&path))?;
            // Another write may have swapped a directory above while these were made, and left them in the old one.
            if self.tree.as_ref().is_none_or(|tree| path.exists() && tree.join(directory).exists()) {
                break (staged, Sink::Local(file));
            }
        };
        let encoder = compression.encoder(sink).map_err(writing(Path::new(&name)))?;
        Ok(OutputFile { staged: StagedFile { staged, name, size: 0 }, encoder })
    }
}

pub struct OutputFile {
    staged: StagedFile,
    encoder: Encoder<Sink>,
}

impl OutputFile {
    /// Closes the file. The task returns the result to the driver, for [`Commit::commit`].
    pub fn finish(self) -> Result<StagedFile> {
        let size = self.encoder.finish().and_then(Sink::finish).map_err(writing(Path::new(&self.staged.name)))?;
        Ok(StagedFile { size, ..self.staged })
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.encoder.write(bytes)
    }

    /// Nobody reads the file before it is finished.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Sink {
    Local(File),
    Remote(Box<Upload>),
}

impl Sink {
    /// Returns the number of bytes uploaded.
    fn finish(self) -> io::Result<u64> {
        match self {
            Self::Local(_) => Ok(0),
            Self::Remote(upload) => upload.finish(),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match self {
            Self::Local(file) => file.write(bytes),
            Self::Remote(upload) => upload.write(bytes),
        };
        written.inspect(|&length| Metric::OutputBytes.count(length))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A finished file that is not yet visible.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedFile {
    /// In the staging directory.
    pub(super) staged: String,
    /// Relative to the target.
    pub(super) name: String,
    /// Known only of an upload.
    pub(super) size: u64,
}

impl StagedFile {
    pub(super) fn directory(&self) -> &str {
        self.name.rsplit_once('/').map_or("", |(directory, _)| directory)
    }
}

impl Batch for StagedFile {
    fn records(&self) -> usize {
        1
    }

    fn size(&self) -> usize {
        self.staged.len() + self.name.len()
    }

    fn encode(&self) -> Result<Bytes> {
        crate::encode(self)
    }

    fn decode(bytes: Bytes) -> Result<Self> {
        crate::decode(&bytes)
    }
}

pub(super) fn random_name() -> Result<String> {
    getrandom::u64().map(|number| format!("{number:016x}")).map_err(Error::internal)
}

pub(super) fn writing(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::io(format_args!("writing {}", path.display()), error)
}

//! All-or-nothing output of a directory.
//!
//! Task attempts write files under random names in a hidden staging directory beside the target. The driver moves the
//! winning attempts' files into a new tree there, links in whatever the save mode keeps of the old tree, and swaps the
//! two trees in one system call. Nothing touches the target before that call, so a job may overwrite its own input.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use super::{Compression, Encoder, local_path};
use crate::{Batch, Error, Janitor, Result};

/// What to do when the target exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveMode {
    ErrorIfExists,
    Ignore,
    Append,
    Overwrite,
    /// Dynamic overwrite: replaces only the subdirectories that receive new files.
    OverwritePartitions,
}

/// The driver's side of a write. Dropping it discards whatever has not been committed.
pub struct Commit {
    target: PathBuf,
    mode: SaveMode,
    staging: PathBuf,
    replaced: Vec<String>,
    /// Removes the staging directory, even if the driver is killed.
    _janitor: Janitor,
}

impl Commit {
    /// Starts a write, or returns `None` if the mode is `Ignore` and the target exists.
    pub fn begin(path: &str, mode: SaveMode) -> Result<Option<Self>> {
        let named = local_path(path)?;
        // Through a symbolic link, it is the directory that gets replaced and not the link.
        let target = named.canonicalize().unwrap_or(named);
        if target.exists() && !may_write_over(&target, mode)? {
            return Ok(None);
        }
        let Some(parent) = target.parent() else {
            return Err(Error::Invalid("The root directory cannot be an output. Name a directory under it.".into()));
        };
        let staging = parent.join(format!(".firesteel-staging-{}", random_name()?));
        let _janitor = Janitor::for_directory(&staging).map_err(writing(&target))?;
        let commit = Self { target, mode, staging, replaced: Vec::new(), _janitor };
        fs::create_dir_all(&commit.staging).map_err(writing(&commit.target))?;
        Ok(Some(commit))
    }

    /// Makes an append drop these subdirectories' old files.
    pub fn replacing(self, replaced: Vec<String>) -> Self {
        Self { replaced, ..self }
    }

    /// The handle with which tasks create files.
    pub fn output(&self) -> Output {
        Output { staging: self.staging.clone() }
    }

    /// Publishes `files`, with a `_SUCCESS` marker. Files of other attempts are discarded.
    pub fn commit(self, files: Vec<StagedFile>) -> Result<()> {
        let tree = self.staging.join("tree");
        self.assemble(&tree, &files).map_err(writing(&self.target))?;
        // Writers of one target take turns, so that no append is built on a tree that is being replaced.
        let lock = File::open(self.target.parent().unwrap_or(&self.target)).map_err(writing(&self.target))?;
        lock.lock().map_err(writing(&self.target))?;
        if !self.target.exists() {
            fs::rename(&tree, &self.target).map_err(writing(&self.target))?;
        } else if may_write_over(&self.target, self.mode)? {
            self.replace(&tree, &files).map_err(writing(&self.target))?;
        }
        Ok(())
    }

    fn assemble(&self, tree: &Path, files: &[StagedFile]) -> io::Result<()> {
        fs::create_dir(tree)?;
        for file in files {
            let path = tree.join(&file.name);
            fs::create_dir_all(path.parent().unwrap_or(tree))?;
            fs::rename(self.staging.join(&file.staged), path)?;
        }
        File::create(tree.join("_SUCCESS")).map(drop)
    }

    fn replace(&self, tree: &Path, files: &[StagedFile]) -> io::Result<()> {
        let swap = || renameat_with(CWD, tree, CWD, &self.target, RenameFlags::EXCHANGE).map_err(io::Error::from);
        let replaced: HashSet<&Path> = match self.mode {
            SaveMode::Append => self.replaced.iter().map(Path::new).collect(),
            SaveMode::OverwritePartitions => files.iter().filter_map(|file| Path::new(&file.name).parent()).collect(),
            _ => return swap(),
        };
        link_tree(&self.target, tree, Path::new(""), &replaced)?;
        swap()?;
        // Another program may have added a file to the old tree in the meantime.
        link_tree(tree, &self.target, Path::new(""), &replaced)
    }
}

fn may_write_over(target: &Path, mode: SaveMode) -> Result<bool> {
    let shown = target.display();
    match mode {
        SaveMode::Ignore => Ok(false),
        SaveMode::ErrorIfExists => {
            Err(Error::Invalid(format!("Output directory file:{shown} already exists. Remove it, or name another.")))
        }
        SaveMode::Append | SaveMode::OverwritePartitions if !target.is_dir() => {
            Err(Error::Invalid(format!("{shown} is a file, and only a directory can be added to.")))
        }
        _ => Ok(true),
    }
}

/// Gives `to` a hard link to each file under `from/directory` that it lacks, outside the `replaced` directories.
fn link_tree(from: &Path, to: &Path, directory: &Path, replaced: &HashSet<&Path>) -> io::Result<()> {
    if replaced.contains(directory) {
        return Ok(());
    }
    fs::create_dir_all(to.join(directory))?;
    for entry in fs::read_dir(from.join(directory))? {
        let entry = entry?;
        let name = directory.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            link_tree(from, to, &name, replaced)?;
        } else if let Err(error) = fs::hard_link(entry.path(), to.join(&name))
            // A new directory must not displace an old file, or a link to other data.
            && (error.kind() != ErrorKind::AlreadyExists || to.join(&name).is_dir())
        {
            return Err(io::Error::new(error.kind(), format!("keeping {}: {error}", name.display())));
        }
    }
    fs::set_permissions(to.join(directory), fs::metadata(from.join(directory))?.permissions())
}

/// A task's side of a write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    staging: PathBuf,
}

impl Output {
    /// Starts the file that will be at the relative path `name`, plus the codec's extension, if this attempt wins.
    pub fn create(&self, name: &str, compression: Compression) -> Result<OutputFile> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::Invalid(format!("The file name {name} leads out of the output directory.")));
        }
        let staged = StagedFile { staged: random_name()?, name: format!("{name}{}", compression.extension()) };
        let path = self.staging.join(&staged.staged);
        let sink = File::create_new(&path).and_then(|file| compression.encoder(file)).map_err(writing(&path))?;
        Ok(OutputFile { staged, sink })
    }
}

pub struct OutputFile {
    staged: StagedFile,
    sink: Encoder<File>,
}

impl OutputFile {
    /// Closes the file. The task returns the result to the driver, for [`Commit::commit`].
    pub fn finish(self) -> Result<StagedFile> {
        self.sink.finish().map_err(writing(Path::new(&self.staged.name)))?;
        Ok(self.staged)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// A finished file that is not yet visible.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedFile {
    staged: String,
    name: String,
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

fn random_name() -> Result<String> {
    getrandom::u64().map(|number| format!("{number:016x}")).map_err(Error::internal)
}

fn writing(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::io(format_args!("writing {}", path.display()), error)
}

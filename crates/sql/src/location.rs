//! Where a table or a database keeps its files, on any file system.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::path::Path;

use firesteel_physical::from_runtime;
use firesteel_plan::{Result, SparkError};
use firesteel_runtime::storage::{self, FileStatus, Place};
use serde::{Deserialize, Serialize};

use crate::store::{changing, children, if_found};

/// An absolute local path, whatever `fs.defaultFS` is, or a URL. Only a stored one may be relative.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Location(String);

impl Location {
    /// Where a reader or a writer would find `path`.
    pub fn of(path: &str) -> Result<Self> {
        let path = storage::qualify(path).map_err(from_runtime)?;
        Ok(Self(path.strip_prefix("file://").unwrap_or(&path).to_owned()))
    }

    /// As in Spark, a relative location starts from this one, and not from the working directory.
    pub fn resolve(&self, path: &str) -> Result<Self> {
        let is_relative = !path.is_empty() && !path.starts_with('/') && !path.starts_with("file:");
        Self::of(&if is_relative && storage::is_local(path) { self.join(path).url() } else { path.to_owned() })
    }

    pub fn join(&self, names: &str) -> Self {
        if names.is_empty() { self.clone() } else { Self(format!("{}/{names}", self.0.trim_end_matches('/'))) }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self(format!("{}/{name}", self.0.rsplit_once('/').unwrap_or_default().0))
    }

    /// What follows this location in a qualified path that is at or under it.
    pub fn relative<'a>(&self, path: &'a str) -> Option<&'a str> {
        let path = path.strip_prefix("file://").unwrap_or(path);
        storage::is_within(path, &self.0).then(|| path[self.0.len()..].trim_start_matches('/'))
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.relative(&other.0).is_some()
    }

    /// As it is stored: relative to `home` if it lies there, so that a warehouse can be moved.
    pub fn stored(&self, home: &Self) -> Self {
        Self(home.relative(&self.0).unwrap_or(&self.0).to_owned())
    }

    pub fn restored(&self, home: &Self) -> Self {
        if self.0.starts_with('/') || self.0.contains("://") { self.clone() } else { home.join(&self.0) }
    }

    /// As users see it.
    pub fn url(&self) -> String {
        storage::shown(&self.0)
    }

    /// For readers and writers.
    pub fn path(&self) -> String {
        storage::qualify(&self.url()).unwrap_or_else(|_| self.url())
    }

    pub fn local(&self) -> Option<&Path> {
        storage::is_local(&self.0).then(|| Path::new(&self.0))
    }

    /// For what only renaming a directory can do.
    pub fn require_local(&self, what: &str) -> Result<&Path> {
        self.local().ok_or_else(|| SparkError::unsupported(format!("{what} in {self}, which is not a local directory")))
    }

    /// There may be nothing there.
    pub fn files(&self) -> Result<Vec<FileStatus>> {
        storage::list_recursive(&self.path()).map_err(from_runtime)
    }

    pub fn holds_files(&self) -> Result<bool> {
        match self.local() {
            Some(path) => Ok(!children(path)?.is_empty() || path.is_file()),
            None => Ok(!self.files()?.is_empty()),
        }
    }

    /// The relative paths of the directories `depth` levels down, through names that `is_wanted` at their level.
    /// A remote directory exists while it has files.
    pub fn directories(&self, depth: usize, is_wanted: impl Fn(usize, &str) -> bool) -> Result<BTreeSet<String>> {
        if depth == 0 {
            return Ok(BTreeSet::new());
        }
        let Some(root) = self.local() else {
            let directory = |file: &FileStatus| {
                let names: Vec<_> = self.relative(&file.path)?.rsplit_once('/')?.0.split('/').take(depth).collect();
                let fits = names.len() == depth && names.iter().enumerate().all(|(level, name)| is_wanted(level, name));
                fits.then(|| names.join("/"))
            };
            return Ok(self.files()?.iter().filter_map(directory).collect());
        };
        let mut found = BTreeSet::from([String::new()]);
        for level in 0..depth {
            for parent in std::mem::take(&mut found) {
                let below = children(&root.join(&parent))?.into_iter().filter(|child| is_wanted(level, child));
                found.extend(below.map(|child| if parent.is_empty() { child } else { format!("{parent}/{child}") }));
            }
        }
        Ok(found)
    }

    pub fn create(&self) -> Result<()> {
        self.local().map_or(Ok(()), |path| fs::create_dir_all(path).map_err(changing(path)))
    }

    pub fn remove(&self) -> Result<()> {
        match Place::of(&self.0).map_err(from_runtime)? {
            Place::Local(path) => if_found(fs::remove_dir_all(&path), &path).map(drop),
            Place::Remote(place) => place.remove_tree().map_err(from_runtime),
        }
    }

    pub fn remove_if_empty(&self) {
        self.local().map(fs::remove_dir);
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

//! Keeps a search of local directories to one whole set of files, while writes commit.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::record::{self, FOLDER, MAX_TRIES, Records};
use super::tree::Tree;
use super::{FileStatus, Remote};
use crate::Result;

/// Changes when a directory is swapped for another. The time is there because an inode's number is soon used again.
type Identity = Option<(u64, Option<SystemTime>)>;

pub(super) struct Watch {
    records: Records,
    visited: Mutex<Vec<(PathBuf, Identity)>>,
    /// The visited directories that have a commit record.
    recorded: Mutex<Vec<PathBuf>>,
}

impl Watch {
    /// Call this before reading a directory.
    pub fn visit(&self, directory: &str) {
        self.visited.lock().push((directory.into(), identity(Path::new(directory))));
    }

    pub fn found_record(&self, directory: &str) {
        self.recorded.lock().push(directory.into());
    }

    pub fn hides(&self, file: &FileStatus) -> bool {
        self.records.hide(super::place::split_origin(&file.path).1.trim_start_matches('/'), file.modified)
    }

    /// Whether no write has got in the way since the last call.
    fn is_settled(&mut self) -> Result<bool> {
        let (visited, mut recorded) = (std::mem::take(self.visited.get_mut()), std::mem::take(self.recorded.get_mut()));
        let mut seen: HashSet<&Path> = visited.iter().map(|(directory, _)| directory.as_path()).collect();
        for (directory, _) in &visited {
            let above = directory.ancestors().skip(1).take_while(|above| seen.insert(above));
            recorded.extend(above.filter(|above| above.join(FOLDER).exists()).map(Path::to_owned));
        }
        for directory in recorded {
            self.records.add(Remote::local(&directory)?);
        }
        Ok(!self.records.refresh()? && visited.iter().all(|(directory, before)| identity(directory) == *before))
    }
}

/// Runs a search again if a directory that it read was swapped meanwhile, or a commit record changed.
pub(super) fn search<T>(path: &str, search: impl Fn(&Tree) -> Result<T>) -> Result<T> {
    let watch = Watch { records: Records::default(), visited: Mutex::default(), recorded: Mutex::default() };
    let mut tree = Tree::Local(watch);
    for _ in 0..MAX_TRIES {
        let found = search(&tree);
        if let Tree::Local(watch) = &mut tree
            && watch.is_settled()?
        {
            return found;
        }
    }
    Err(record::busy(path))
}

fn identity(directory: &Path) -> Identity {
    directory.metadata().ok().map(|metadata| (metadata.ino(), metadata.created().ok()))
}

//! From what a user typed to a sorted list of files, by Hadoop's rules.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use globset::GlobBuilder;
use serde::{Deserialize, Serialize};

use super::local_path;
use crate::{Error, Result};

/// How many patterns the braces of one glob may stand for.
const MAX_ALTERNATIVES: usize = 100_000;
/// Hadoop has no such limit, and loops on a symbolic link to a parent.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    /// Absolute, with no scheme.
    pub path: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// The input of `textFile`: comma-separated files, directories and globs, each of which must match something.
pub fn list(patterns: &str) -> Result<Vec<FileStatus>> {
    let mut files = Vec::new();
    for pattern in split_commas(patterns) {
        let matches = glob(pattern)?;
        if matches.is_empty() {
            return Err(Error::Invalid(format!("Input path does not exist: file:{}", local_path(pattern)?.display())));
        }
        for path in matches {
            walk(Path::new(&path), 1, &mut files)?;
        }
    }
    Ok(files)
}

/// The file at `path`, or every visible file at any depth under it.
pub fn list_recursive(path: &str) -> Result<Vec<FileStatus>> {
    let mut files = Vec::new();
    walk(&local_path(path)?, MAX_DEPTH, &mut files)?;
    Ok(files)
}

/// The files and directories that one pattern matches, which may be none. A path that exists is taken literally.
pub fn glob(pattern: &str) -> Result<Vec<String>> {
    let literal = local_path(pattern)?;
    if literal.exists() {
        return Ok(vec![text(&literal)?]);
    }
    let mut found = Vec::new();
    for alternative in expand_braces(pattern)? {
        let mut paths = vec![PathBuf::new()];
        for part in local_path(&alternative)?.iter() {
            paths = step(paths, &part.to_string_lossy())?;
        }
        found.extend(paths);
    }
    found.sort();
    found.dedup();
    found.iter().map(|path| text(path)).collect()
}

/// The children of `parents` that one component of a glob matches.
fn step(parents: Vec<PathBuf>, part: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for parent in parents {
        let child = parent.join(part);
        match fs::metadata(&child) {
            Ok(_) => paths.push(child),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(listing(&child, error)),
            Err(_) if part.contains(['*', '?', '[', '\\']) && parent.is_dir() => {
                let glob = GlobBuilder::new(part).backslash_escape(true).build();
                let matcher = glob.map_err(|error| Error::Invalid(error.to_string()))?.compile_matcher();
                let matches = |path: &PathBuf| path.file_name().is_some_and(|name| matcher.is_match(name));
                paths.extend(visible_children(&parent)?.into_iter().filter(matches));
            }
            Err(_) => {}
        }
    }
    Ok(paths)
}

fn walk(path: &Path, depth: usize, files: &mut Vec<FileStatus>) -> Result<()> {
    let metadata = fs::metadata(path).map_err(|error| listing(path, error))?;
    if metadata.is_file() {
        let modified = metadata.modified().map_err(|error| listing(path, error))?;
        files.push(FileStatus { path: text(path)?, size: metadata.len(), modified });
    } else if !metadata.is_dir() {
        return Err(Error::Invalid(format!("{} is a pipe or a device. Copy it to a file first.", path.display())));
    } else if depth == 0 {
        let path = path.display();
        return Err(Error::Invalid(format!(
            "{path} is a directory inside the input. To read it, use a glob: {path}/*"
        )));
    } else {
        for child in visible_children(path)? {
            walk(&child, depth - 1, files)?;
        }
    }
    Ok(())
}

fn visible_children(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(directory).map_err(|error| listing(directory, error))? {
        let entry = entry.map_err(|error| listing(directory, error))?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        // `_day=1` is a partition of a table, and `_SUCCESS` is a marker.
        let hidden = name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
        if !hidden && !name.ends_with("._COPYING_") {
            children.push(entry.path());
        }
    }
    children.sort();
    Ok(children)
}

/// Splits at the commas that are outside braces.
fn split_commas(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    text.split(move |c| {
        match c {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    })
}

/// Expands `{a,b}` ahead of matching, because an alternative may span directories.
fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let (mut pending, mut expanded) = (vec![pattern.to_owned()], Vec::new());
    for _ in 0..MAX_ALTERNATIVES {
        let Some(next) = pending.pop() else { return Ok(expanded) };
        let innermost = next.split_once('}').and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        match innermost {
            Some(((head, choices), tail)) => pending.extend(choices.split(',').map(|c| format!("{head}{c}{tail}"))),
            None => expanded.push(next),
        }
    }
    Err(Error::Invalid(format!("The braces in a path stand for more than {MAX_ALTERNATIVES} paths. Use * instead.")))
}

fn text(path: &Path) -> Result<String> {
    let invalid = || Error::Invalid(format!("The name of {} is not UTF-8. Rename it.", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(invalid)
}

fn listing(path: &Path, error: std::io::Error) -> Error {
    Error::io(format_args!("listing {}", path.display()), error)
}

//! Users' files: finding them, cutting them into splits, reading their lines, and writing a directory all or nothing.
//!
//! Paths are strings in every signature, and [`local_path`] is the one place that looks at a URL's scheme.

mod commit;
mod compression;
mod lines;
mod list;
mod split;

use std::io::Read;
use std::path::PathBuf;

use bytes::Bytes;

pub use commit::{Commit, Output, OutputFile, SaveMode, StagedFile};
pub use compression::{Compression, open, open_at};
pub use lines::{Lines, line_number, lines};
pub use list::{FileStatus, glob, list, list_recursive};
pub use split::{Split, splits};

use crate::{Error, Result};

/// The absolute path that a plain path or a `file:` URL names. Other schemes are refused.
pub fn local_path(url: &str) -> Result<PathBuf> {
    let is_scheme = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    let path = match url.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => match rest.strip_prefix("//") {
            None => rest,
            Some(path) if path.starts_with('/') => path,
            Some(path) if path.starts_with("localhost/") => &path["localhost".len()..],
            Some(_) => return Err(Error::Invalid(format!("{url} names a host. Write file:///absolute/path."))),
        },
        Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => {
            return Err(Error::Unsupported(format!("the {scheme}: file system, in {url}. Use a local path.")));
        }
        _ => url,
    };
    if path.is_empty() {
        return Err(Error::Invalid("The path is empty. Name a file or a directory.".into()));
    }
    let absolute = std::path::absolute(path).map_err(|error| Error::io(format_args!("resolving {url}"), error))?;
    Ok(absolute.components().collect())
}

/// The whole of a file, decompressed if its extension says so.
pub fn read(path: &str) -> Result<Bytes> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).map_err(reading(path))?;
    Ok(bytes.into())
}

/// Names the file in an error from reading it.
pub fn reading(path: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::io(format_args!("reading {path}"), error)
}

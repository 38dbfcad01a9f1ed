//! Users' files: finding them, cutting them into splits, reading their lines, and writing a directory all or nothing.
//!
//! Paths are strings in every signature. [`qualify`] gives what a user typed its normal form, and [`Place`] tells a
//! local path from one on an object store or HDFS.

mod commit;
mod compression;
mod download;
mod file;
mod lines;
mod list;
mod place;
pub mod remote;
pub mod settings;
mod split;
mod stores;
mod tree;

pub use commit::{Commit, Output, OutputFile, SaveMode, StagedFile};
pub use compression::{Compression, Encoder, check_is_text};
pub use file::{File, open, open_at, read};
pub use lines::{Lines, line_number, lines};
pub use list::{FileStatus, find, glob, list, list_recursive};
pub use place::{Place, is_local, is_within, local_path, qualify, shown, uri};
pub use remote::Remote;
pub use split::{Split, splits};

use crate::Error;

/// Names the file in an error from reading it.
pub fn reading(path: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::io(format_args!("reading {path}"), error)
}

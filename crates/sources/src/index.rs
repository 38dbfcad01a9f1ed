//! A table's files, and the partition values that their directories give them.

use std::path::{Path, PathBuf};

use firesteel_physical::{ArrowBatch, from_runtime};
use firesteel_plan::{Result, SparkError};
use firesteel_runtime::RddHandle;
use firesteel_runtime::storage::{self, FileStatus};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::options::Options;
use crate::partition;

const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'?').add(b'[').add(b']').add(b'{').add(b'}');

/// Where to look for files.
#[derive(Debug)]
pub struct Location {
    pub paths: Vec<String>,
    base_path: Option<PathBuf>,
    recursive: bool,
    name_filter: Option<globset::GlobMatcher>,
}

#[derive(Default)]
pub struct FileIndex {
    /// Rows of one string column, to read in place of files.
    pub strings: Option<RddHandle<ArrowBatch>>,
    pub files: Vec<FileStatus>,
    pub partition_names: Vec<String>,
    /// For each file, a value for each name.
    pub partition_values: Vec<Vec<Option<String>>>,
}

impl Location {
    pub fn new(paths: &[String], options: &mut Options) -> Result<Self> {
        let base_path = options.text("basePath").map(|path| storage::local_path(&path).map_err(from_runtime));
        let name_filter = options.text("pathGlobFilter").map(|pattern| match globset::Glob::new(&pattern) {
            Ok(glob) => Ok(glob.compile_matcher()),
            Err(_) => Err(crate::options::invalid("pathGlobFilter", &pattern, "a glob")),
        });
        options.only("ignoreCorruptFiles", &["false"])?;
        options.only("ignoreMissingFiles", &["false"])?;
        Ok(Self {
            paths: paths.iter().cloned().chain(options.text("path")).collect(),
            base_path: base_path.transpose()?,
            recursive: options.flag("recursiveFileLookup")?.unwrap_or(false),
            name_filter: name_filter.transpose()?,
        })
    }

    pub fn list(&self) -> Result<FileIndex> {
        let mut index = FileIndex::default();
        for pattern in &self.paths {
            let roots = storage::glob(pattern).map_err(from_runtime)?;
            if roots.is_empty() {
                let path = storage::local_path(pattern).map_err(from_runtime)?;
                return Err(SparkError::analysis(
                    "PATH_NOT_FOUND",
                    format!("Path does not exist: file:{}.", path.display()),
                ));
            }
            for root in roots {
                for file in storage::list_recursive(&root).map_err(from_runtime)? {
                    self.add(file, Path::new(&root), &mut index)?;
                }
            }
        }
        Ok(index)
    }

    fn add(&self, file: FileStatus, root: &Path, index: &mut FileIndex) -> Result<()> {
        let path = Path::new(&file.path);
        let wanted = |name| self.name_filter.as_ref().is_none_or(|filter| filter.is_match(name));
        let Some(directory) = path.parent().filter(|_| path.file_name().is_some_and(wanted)) else {
            return Ok(());
        };
        let base = self.base_path.as_deref().unwrap_or(if path == root { directory } else { root });
        let Ok(below) = directory.strip_prefix(base) else {
            return Err(crate::options::invalid(
                "basePath",
                &base.to_string_lossy(),
                &format!("a parent of {}", file.path),
            ));
        };
        let parts = below.iter().filter(|_| !self.recursive).filter_map(|part| partition::parse(part.to_str()?));
        let (names, values): (Vec<_>, Vec<_>) = parts.unzip();
        // As in Spark, a subdirectory that is not a partition is not part of the table.
        if names.is_empty() && !self.recursive && path != root && directory != root {
            return Ok(());
        }
        match index.files.first() {
            None => index.partition_names = names,
            Some(first) if names.join("/").to_lowercase() != index.partition_names.join("/").to_lowercase() => {
                let message = format!(
                    "{} and {} lie under different partition columns. Read them separately, or set \
                     option(\"recursiveFileLookup\", \"true\") to ignore the directories' names.",
                    first.path, file.path
                );
                return Err(SparkError::runtime("CONFLICTING_PARTITION_COLUMN_NAMES", message));
            }
            Some(_) => {}
        }
        index.files.push(file);
        index.partition_values.push(values);
        Ok(())
    }
}

impl FileIndex {
    pub fn uris(&self) -> impl Iterator<Item = String> {
        self.files.iter().map(|file| format!("file://{}", utf8_percent_encode(&file.path, NOT_IN_URI)))
    }

    /// Fails if there is no file to take a schema from.
    pub fn require_files(&self, format: &str) -> Result<()> {
        (!self.files.is_empty() || self.strings.is_some()).then_some(()).ok_or_else(|| {
            let message = format!(
                "There is no {format} data to take a schema from. Check the path, give a schema, or set \
                 option(\"recursiveFileLookup\", \"true\") if the files are in subdirectories."
            );
            SparkError::analysis("UNABLE_TO_INFER_SCHEMA", message)
        })
    }
}

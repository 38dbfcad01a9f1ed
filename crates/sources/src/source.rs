//! What a session holds of a read, whether it is of files or not.

use datafusion::catalog::TableProvider;
use firesteel_plan::{SqlConf, StructType};

use crate::FileTable;

pub trait Source: TableProvider {
    fn spark_schema(&self) -> &StructType;

    /// Only files can tell whether they have changed. Any other source is opened once for a DataFrame, and afresh for
    /// each query of a view or table.
    fn files(&self) -> Option<&FileTable> {
        None
    }
}

impl dyn Source {
    /// Whether opening the source again is sure to give the same table.
    pub fn is_current(&self, conf: &SqlConf) -> bool {
        self.files().is_some_and(|files| files.is_current(conf))
    }

    /// Whether a DataFrame that has opened it can go on reading it.
    pub fn is_intact(&self, conf: &SqlConf) -> bool {
        self.files().is_none_or(|files| files.is_intact(conf))
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        self.files().zip(other.files()).is_some_and(|(own, other)| own.has_same_files(other))
    }

    pub fn uris(&self) -> impl Iterator<Item = String> {
        self.files().into_iter().flat_map(FileTable::uris)
    }

    pub fn partition_names(&self) -> &[String] {
        self.files().map_or(&[], FileTable::partition_names)
    }
}

impl Source for FileTable {
    fn spark_schema(&self) -> &StructType {
        self.spark_schema()
    }

    fn files(&self) -> Option<&FileTable> {
        Some(self)
    }
}

//! Parquet files. Tasks read the footers of their own files, and the `parquet` crate decodes and encodes the pages.

mod chunks;
mod columns;
mod flat;
mod footer;
mod layout;
mod leaves;
mod properties;
mod prune;
mod read;
mod rle;
mod row_group;
mod schema;
mod void;
mod write;

pub use read::open;
pub use write::write;

/// The footer entry in which Spark keeps a file's schema.
const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";
/// The one that says that INT96 timestamps are in the old calendar.
const LEGACY_INT96_KEY: &str = "org.apache.spark.legacyINT96";

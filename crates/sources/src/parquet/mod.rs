//! Parquet files. The driver reads every footer, and DataFusion's source decodes the row groups.

mod read;
mod schema;
mod write;

pub use read::open;
pub use write::write;

/// The footer entry in which Spark keeps a file's schema.
const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

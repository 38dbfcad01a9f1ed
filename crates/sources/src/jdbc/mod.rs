//! Spark's `jdbc` source, over each database's own protocol.
//!
//! [`options`] and [`database`] say what to connect to, and a [`link`] is one connection. A read is a [`table`], whose
//! queries hold the filters that [`condition`] can express exactly and the ranges of [`partition`]. A [`write`] fills a
//! staging table and then publishes it in one step. All that differs between databases is in a [`dialect`].

mod builder;
mod condition;
mod database;
mod dialect;
mod link;
mod mysql;
mod mysql_connection;
mod options;
mod partition;
mod postgresql;
mod postgresql_values;
mod sqlite;
mod table;
mod tls;
mod value;
mod write;

use firesteel_physical::to_runtime;
use firesteel_plan::{ErrorClass, SparkError};
use firesteel_runtime::Error;

pub use self::table::open;
pub use self::write::write;

pub fn is_jdbc(format: &str) -> bool {
    format.eq_ignore_ascii_case("jdbc") || format == "org.apache.spark.sql.jdbc"
}

/// A failure that another attempt would meet too.
fn failed(message: impl Into<String>) -> Error {
    to_runtime(SparkError::new(ErrorClass::Spark, "FAILED_JDBC.UNCLASSIFIED", message))
}

/// A failure after which a task is tried again.
fn lost(cause: impl std::fmt::Display) -> Error {
    Error::io("The connection to the database failed", std::io::Error::other(cause.to_string()))
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

//! DataFrames and SQL. They build the same plans as PySpark and SQL text do.
//!
//! As with an [`Rdd`](firesteel_rdd::Rdd), a transformation cannot fail: any mistake in it is reported by the action.

mod actions;
mod column;
mod frame;
pub mod functions;
mod grouped;
mod io;
mod part;
mod records;
mod session;
mod window;

pub use column::{Column, Operand};
pub use firesteel_plan::{DataType, ExplainMode, JoinKind, Literal, SaveMode, StructField, StructType};
pub use frame::DataFrame;
pub use grouped::GroupedData;
pub use io::{DataFrameReader, DataFrameWriter};
pub use session::SparkSession;
pub use window::Window;

/// Spark's name for the kind of a query's error, such as `DIVIDE_BY_ZERO`. It is empty if there is none.
pub fn condition(error: &firesteel_rdd::Error) -> String {
    firesteel_physical::from_runtime(error.clone()).condition
}

//! Runs DataFusion's logical plans as RDDs of Arrow batches.
//!
//! The `optimizer` rewrites a plan from estimates. The `planner` then walks it from the sources up, running each
//! exchange as it reaches it, so that exact sizes decide what comes next. Whatever lies between two exchanges becomes
//! one DataFusion plan of a single partition, which `task` runs once for each partition of an RDD.

mod batch;
mod error;
mod interrupt;
mod operators;
mod optimizer;
mod planner;
mod table;
mod task;

pub use batch::{ArrowBatch, BATCH_ROWS, SerdeSchema};
pub use error::{from_runtime, to_runtime};
pub use interrupt::Interrupt;
pub use operators::{Rows, dictionary};
pub use optimizer::{BLOCK_LENGTH, BLOCK_START, FILE_NAME};
pub use planner::{Engine, Execution, Planning, RunningExecution, driver};
pub use table::{CachedTable, LOCAL_RELATION, RddTable};
pub use task::RddScanExec;
pub use task::rdds::coalesce;

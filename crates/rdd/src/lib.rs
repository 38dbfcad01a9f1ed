//! `SparkContext`, `Rdd<T>` and their operators.
//!
//! Two layers serve every language. [`batches`] arranges whole batches (sources, unions, shuffles) and never looks at a
//! record. [`collections`] combines, sorts, partitions and spills records of any type. [`Rdd`] is the Rust API over
//! both, and Python's workers use the same two.

mod actions;
pub mod batches;
pub mod collections;
mod context;
mod files;
mod jobs;
mod joins;
mod pairs;
mod rdd;
mod sampling;
mod shared;
mod sorting;
mod statistics;
mod transformations;

pub use context::{SparkContext, run};
pub use firesteel_runtime::{Error, Job, Result, SparkConf, StorageLevel, Task as TaskContext, capture, set_log_level};
pub use firesteel_ui::{JobInfo, JobStatus, StageInfo};
pub use rdd::{Data, Function, Key, Rdd, Records};
pub use shared::{Accumulator, Broadcast};
pub use statistics::{Estimate, StatCounter};

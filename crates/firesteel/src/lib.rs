//! Apache Spark's programming model with no JVM.
//!
//! ```
//! use firesteel::capture;
//!
//! fn main() -> firesteel::Result<()> {
//!     firesteel::run(|sc| {
//!         let shortest = 3;
//!         let counts = sc
//!             .parallelize(["to and fro".to_owned(), "fro and back".to_owned()], 2)
//!             .flat_map(|line| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
//!             .filter(capture!([shortest] |word| word.len() >= *shortest))
//!             .map(|word| (word, 1u64))
//!             .reduce_by_key(|a, b| a + b);
//!         assert_eq!(counts.collect_as_map()?["and"], 2);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! The default feature `mimalloc` sets the global allocator, because jobs allocate for most records, and it returns
//! what they spill to the system. Turn it off to choose your own. The feature `sql` adds DataFrames, and compiles the
//! SQL engine.

#[cfg(feature = "sql")]
pub use firesteel_dataframe as sql;
pub use firesteel_rdd::{
    Accumulator, Broadcast, Data, Error, Estimate, Function, Job, JobInfo, JobStatus, Key, Rdd, Records, Result,
    SparkConf, SparkContext, StageInfo, StatCounter, StorageLevel, TaskContext, capture, run, set_log_level,
};

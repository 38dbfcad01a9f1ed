//! The RDD operators that queries are made of. All of this runs on executors.

pub mod chain;
mod codec;
mod context;
mod ignore_nulls;
pub mod python;
mod rdd_scan;
pub mod rdds;
pub mod shuffle;
pub mod stage;

pub use context::{ENVIRONMENT, session_config};
pub use ignore_nulls::IgnoreNulls;
pub use rdd_scan::RddScanExec;

//! The RDD operators that queries are made of. All of this runs on executors.

mod codec;
mod context;
pub mod python;
mod rdd_scan;
pub mod rdds;
pub mod shuffle;
pub mod stage;

pub use context::{ENVIRONMENT, session_config};
pub use rdd_scan::RddScanExec;

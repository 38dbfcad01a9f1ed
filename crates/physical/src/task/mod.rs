//! The RDD operators that queries are made of. All of this runs on executors.

pub mod chain;
mod codec;
pub mod context;
pub mod meter;
pub mod observe;
pub mod python;
mod rdd_scan;
pub mod rdds;
pub mod resample;
pub mod shuffle;
pub mod stage;
pub mod window;

pub use context::{ENVIRONMENT, session_config};
pub use rdd_scan::RddScanExec;

//! Worker processes, which run functions written in another language.
//!
//! An executor starts one threadless parent, the zygote, and has it fork workers, which are reused. A worker runs a
//! whole pipeline: it pulls encoded blocks, calls the user's functions, combines, partitions and emits encoded blocks.
//! The executor keeps all blocks, so a worker can be killed at any time, and that is how its task is cancelled.
//!
//! The zygote's standard input is a Unix socket, on which each request and reply is a native-endian `i32`:
//!
//! | Request | The zygote | Reply |
//! |---|---|---|
//! | 0, with a socket attached | forks a worker, in a process group of its own, that serves the socket through a [`Client`] | its pid |
//! | a pid | kills that worker's group and waits for it | its exit code, or minus the signal |
//! | end of file | kills every worker's group and exits | |
//!
//! SIGUSR2 tells a worker that the rest of its output is not wanted, and that it should report its accumulators.

mod client;
mod pool;
mod zygote;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::client::Client;
pub(crate) use self::pool::WorkerPool;
use crate::{Bucket, Encoded, Metrics};

/// What starts a piece of work. After it the worker speaks, and the executor only replies.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub function: Bytes,
    /// The partition that the function computes. `partition` is the task's.
    pub index: usize,
    pub inputs: usize,
    pub task: u64,
    pub stage: u64,
    pub partition: usize,
    pub attempt: u32,
    pub properties: BTreeMap<String, String>,
    /// Broadcasts that this worker loaded and can now drop.
    pub stale_broadcasts: Vec<u64>,
    pub spill_directory: PathBuf,
    pub files_directory: PathBuf,
    /// How many files have been added there.
    pub files: usize,
    /// In a barrier stage, how many tasks run together.
    pub gang: Option<usize>,
}

#[derive(Serialize, Deserialize)]
enum FromWorker {
    /// The reply is an `Option<Encoded>`.
    Pull(usize),
    /// The reply is an `Encoded`.
    Broadcast(u64),
    /// Sets the worker's lease on the memory budget. The reply is whether it was granted.
    Lease(usize),
    /// The reply is every task's message.
    AllGather(String),
    Emit(Bucket<Encoded>),
    /// With an amount for each accumulator that changed, or a traceback, and what the worker counted.
    Done(Result<Vec<(u64, Bytes)>, String>, Box<Metrics>),
}

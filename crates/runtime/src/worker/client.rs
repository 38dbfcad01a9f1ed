//! A worker's side of the conversation with its executor.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use bytes::Bytes;
use cpu_time::ProcessTime;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{Assignment, FromWorker};
use crate::executor::spill_file;
use crate::metrics::OF_PROCESS;
use crate::wire::Channel;
use crate::{Bucket, Encoded, Error, Metric, Result};

pub struct Client {
    channel: Mutex<Channel<&'static UnixStream>>,
    spill_directory: Mutex<PathBuf>,
    /// When the assignment came.
    began: Mutex<Option<ProcessTime>>,
}

fn disconnected(error: std::io::Error) -> Error {
    Error::io("lost the connection to the executor", error)
}

impl Client {
    pub fn new(socket: UnixStream) -> Result<Self> {
        // The zygote ends its workers when the executor goes. This covers the zygote itself being killed.
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
            .map_err(|error| Error::io("cannot tie the worker to its parent", error))?;
        // One descriptor, which a child that the user's function forks can then close.
        let socket = &*Box::leak(Box::new(socket));
        Ok(Self {
            channel: Mutex::new(Channel::new(socket, socket)),
            spill_directory: Mutex::default(),
            began: Mutex::default(),
        })
    }

    /// Waits for work. Returns `None` when the executor has gone.
    pub fn next_assignment(&self) -> Option<Assignment> {
        let assignment: Assignment = self.channel.lock().receive().ok()?;
        self.spill_directory.lock().clone_from(&assignment.spill_directory);
        *self.began.lock() = ProcessTime::try_now().ok();
        Some(assignment)
    }

    fn ask<T: DeserializeOwned>(&self, question: &FromWorker) -> Result<T> {
        let mut channel = self.channel.lock();
        channel.send(question).and_then(|()| channel.receive()).map_err(disconnected)
    }

    pub fn pull(&self, input: usize) -> Result<Option<Encoded>> {
        self.ask(&FromWorker::Pull(input))
    }

    pub fn broadcast(&self, id: u64) -> Result<Encoded> {
        self.ask(&FromWorker::Broadcast(id))
    }

    /// Asks to hold `bytes` of the executor's budget in all.
    pub fn lease(&self, bytes: usize) -> Result<bool> {
        self.ask(&FromWorker::Lease(bytes))
    }

    pub fn all_gather(&self, message: String) -> Result<Vec<String>> {
        self.ask(&FromWorker::AllGather(message))
    }

    pub fn spill_file(&self) -> Result<File> {
        spill_file(&self.spill_directory.lock())
    }

    pub fn emit(&self, bucket: Bucket<Encoded>) -> Result<()> {
        self.channel.lock().send(&FromWorker::Emit(bucket)).map_err(disconnected)
    }

    /// Ends the assignment with its accumulator updates, or with a traceback.
    pub fn finish(&self, outcome: Result<Vec<(u64, Bytes)>, String>) -> Result<()> {
        let time = self.began.lock().take().and_then(|began| began.try_elapsed().ok());
        Metric::CpuTime.count(time.unwrap_or_default().as_nanos() as usize);
        let metrics = Box::new(std::mem::take(&mut *OF_PROCESS.lock()));
        self.channel.lock().send(&FromWorker::Done(outcome, metrics)).map_err(disconnected)
    }
}

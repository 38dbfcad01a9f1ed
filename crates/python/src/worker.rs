//! A worker's connection to its executor.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use firesteel_rdd::collections::{Lease, Workspace};
use firesteel_runtime::worker::Client;
use firesteel_runtime::{Bucket, Error, Result, note_freed};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::blocks::encoded;
use crate::errors::to_py;

static CLIENT: OnceLock<Client> = OnceLock::new();

pub fn client() -> Result<&'static Client> {
    CLIENT.get().ok_or_else(|| Error::Internal("this process is not a worker".into()))
}

/// The bytes that all of this worker's collections hold.
static LEASED: AtomicUsize = AtomicUsize::new(0);

/// One collection's part of the worker's lease.
struct Share(usize);

impl Share {
    fn resize(&mut self, bytes: usize) -> Result<bool> {
        let total = LEASED.load(Relaxed) - self.0 + bytes;
        let granted = client()?.lease(total)? || bytes < self.0;
        if granted {
            LEASED.store(total, Relaxed);
            note_freed(std::mem::replace(&mut self.0, bytes).saturating_sub(bytes));
        }
        Ok(granted)
    }
}

impl Drop for Share {
    /// The executor hears of it with the next request, because this can run between tasks.
    fn drop(&mut self) {
        LEASED.fetch_sub(self.0, Relaxed);
        note_freed(self.0);
    }
}

struct Leased;

impl Workspace for Leased {
    fn lease(&self) -> Lease {
        let mut share = Share(0);
        Box::new(move |bytes| share.resize(bytes))
    }

    fn spill_file(&self) -> Result<File> {
        client()?.spill_file()
    }
}

pub fn workspace() -> Arc<dyn Workspace> {
    Arc::new(Leased)
}

#[derive(IntoPyObject)]
struct Assignment {
    function: Vec<u8>,
    index: usize,
    inputs: usize,
    task: u64,
    stage: u64,
    partition: usize,
    attempt: u32,
    properties: BTreeMap<String, String>,
    stale_broadcasts: Vec<u64>,
    files_directory: OsString,
    files: usize,
    gang: Option<usize>,
}

/// Every method holds the GIL while it waits, which keeps a user's threads from interleaving their messages.
#[pyclass(frozen)]
pub struct Worker(&'static Client);

#[pymethods]
impl Worker {
    /// Takes over the socket.
    #[new]
    #[allow(unsafe_code)]
    fn new(socket: RawFd) -> PyResult<Self> {
        // SAFETY: the zygote received this descriptor for the worker, and wrapped it in nothing.
        let client = Client::new(unsafe { UnixStream::from_raw_fd(socket) }).map_err(to_py)?;
        Ok(Self(CLIENT.get_or_init(|| client)))
    }

    fn next_assignment(&self) -> Option<Assignment> {
        let given = self.0.next_assignment()?;
        Some(Assignment {
            function: given.function.into(),
            index: given.index,
            inputs: given.inputs,
            task: given.task,
            stage: given.stage,
            partition: given.partition,
            attempt: given.attempt,
            properties: given.properties,
            stale_broadcasts: given.stale_broadcasts,
            files_directory: given.files_directory.into(),
            files: given.files,
            gang: given.gang,
        })
    }

    fn pull<'py>(&self, py: Python<'py>, input: usize) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let block = self.0.pull(input).map_err(to_py)?;
        // A worker that was told to stop gets no more input, which its function must not take for the end.
        py.check_signals()?;
        Ok(block.map(|block| PyBytes::new(py, &block.bytes)))
    }

    fn broadcast<'py>(&self, py: Python<'py>, id: u64) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.broadcast(id).map_err(to_py)?.bytes))
    }

    fn all_gather(&self, message: String) -> PyResult<Vec<String>> {
        self.0.all_gather(message).map_err(to_py)
    }

    fn emit(&self, block: &[u8], records: usize, reducer: usize) -> PyResult<()> {
        self.0.emit(Bucket { reducer, batch: encoded(block, records) }).map_err(to_py)
    }

    fn finish(&self, updates: Vec<(u64, Vec<u8>)>) -> PyResult<()> {
        self.0.finish(Ok(updates.into_iter().map(|(id, amount)| (id, Bytes::from(amount))).collect())).map_err(to_py)
    }

    fn fail(&self, traceback: String) -> PyResult<()> {
        self.0.finish(Err(traceback)).map_err(to_py)
    }
}

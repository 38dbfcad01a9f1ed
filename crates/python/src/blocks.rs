//! A runtime RDD of encoded blocks. Python's `RDD` is a pipeline of functions between two of these.

use bytes::Bytes;
use firesteel_rdd::batches;
use firesteel_runtime::storage::Compression;
use firesteel_runtime::{Encoded, RddHandle, StorageLevel};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::context::Broadcast;
use crate::errors::{from_py, to_py, wait};

pub fn encoded(bytes: &[u8], records: usize) -> Encoded {
    Encoded { records, bytes: Bytes::copy_from_slice(bytes) }
}

#[pyclass(frozen)]
pub struct Blocks(pub RddHandle<Encoded>);

#[pymethods]
impl Blocks {
    #[getter]
    fn partitions(&self) -> usize {
        self.0.partitions()
    }

    /// Runs a pickled function over each partition of these blocks and `others`. With `reducers`, what it emits is shuffled.
    fn pipeline(
        &self,
        others: Vec<PyRef<Self>>,
        function: &[u8],
        broadcasts: Vec<PyRef<Broadcast>>,
        reducers: Option<usize>,
    ) -> PyResult<Self> {
        let others: Vec<_> = others.iter().map(|other| other.0.clone()).collect();
        let needs = broadcasts.iter().map(|broadcast| broadcast.0.dependency()).collect();
        batches::in_worker(&self.0, &others, Bytes::copy_from_slice(function), needs, reducers).map(Self).map_err(to_py)
    }

    fn coalesce(&self, partitions: usize) -> PyResult<Self> {
        Ok(Self(batches::coalesce(&self.0, batches::check_partitions(partitions).map_err(to_py)?)))
    }

    fn cartesian(&self, other: &Self) -> (Self, Self) {
        let (left, right) = batches::cartesian(&self.0, &other.0);
        (Self(left), Self(right))
    }

    fn persist(&self, use_disk: bool, use_memory: bool) {
        // The blocks are encoded already.
        self.0.persist(StorageLevel { use_disk, use_memory, deserialized: true });
    }

    fn unpersist(&self) {
        self.0.unpersist();
    }

    /// The blocks of each of these partitions.
    fn run<'py>(&self, py: Python<'py>, partitions: Vec<usize>) -> PyResult<Vec<Vec<Bound<'py, PyBytes>>>> {
        let to_bytes = |blocks: Vec<Encoded>| blocks.into_iter().map(|block| PyBytes::new(py, &block.bytes)).collect();
        Ok(wait(py, self.0.run(partitions))?.into_iter().map(to_bytes).collect())
    }

    fn save(&self, py: Python, path: &str, codec: Option<&str>) -> PyResult<()> {
        let compression = codec.map_or(Ok(Compression::None), Compression::named).map_err(to_py)?;
        batches::save(&self.0, path, compression, |job| wait(py, job).map_err(from_py)).map_err(to_py)
    }
}

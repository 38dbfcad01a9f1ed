//! The driver, as `SparkContext` sees it.

use std::collections::BTreeMap;

use bytes::Bytes;
use firesteel_rdd::batches;
use firesteel_runtime::{AccumulatorHandle, BroadcastHandle, Driver, Encoded, Programs, decode};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::blocks::{Blocks, encoded};
use crate::errors::to_py;

#[pyfunction]
pub fn run_executor(py: Python, worker: Vec<String>) -> PyResult<()> {
    py.detach(|| firesteel_runtime::run_executor(worker)).map_err(to_py)
}

#[pyclass(frozen)]
pub struct Context {
    pub driver: Driver,
}

#[pymethods]
impl Context {
    #[new]
    fn new(
        py: Python,
        settings: BTreeMap<String, String>,
        executor: Vec<String>,
        worker: Vec<String>,
    ) -> PyResult<Self> {
        let driver = py.detach(|| Driver::start(settings.into_iter().collect(), Programs { executor, worker }));
        Ok(Self { driver: driver.map_err(to_py)? })
    }

    fn stop(&self, py: Python) {
        py.detach(|| self.driver.stop());
    }

    #[getter]
    fn default_parallelism(&self) -> usize {
        self.driver.default_parallelism()
    }

    fn set_local_property(&self, key: &str, value: Option<&str>) {
        self.driver.set_local_property(key, value);
    }

    fn local_properties(&self) -> BTreeMap<String, String> {
        (*self.driver.local_properties()).clone()
    }

    /// One partition for each block and its number of records.
    fn parallelize(&self, slices: Vec<(Bound<PyBytes>, usize)>) -> Blocks {
        let slices = slices.iter().map(|(bytes, records)| encoded(bytes.as_bytes(), *records));
        Blocks(batches::parallelize(&self.driver, slices.collect()))
    }

    fn text_file(&self, py: Python, patterns: &str, min_partitions: usize) -> PyResult<Blocks> {
        py.detach(|| batches::text_file(&self.driver, patterns, min_partitions)).map(Blocks).map_err(to_py)
    }

    fn union(&self, parents: Vec<PyRef<Blocks>>, in_place: bool) -> Blocks {
        let union = if in_place { batches::union_in_place } else { batches::union };
        Blocks(union(&self.driver, &parents.iter().map(|parent| parent.0.clone()).collect::<Vec<_>>()))
    }

    fn broadcast(&self, pickled: &[u8]) -> Broadcast {
        Broadcast(self.driver.broadcast(vec![encoded(pickled, 1)]))
    }

    fn accumulator(&self) -> Accumulator {
        Accumulator(self.driver.accumulator())
    }
}

#[pyclass(frozen)]
pub struct Broadcast(pub BroadcastHandle<Encoded>);

#[pymethods]
impl Broadcast {
    #[getter]
    fn id(&self) -> u64 {
        self.0.id().number()
    }

    fn unpersist(&self) {
        self.0.unpersist();
    }

    fn destroy(&self) {
        self.0.destroy();
    }
}

#[pyclass(frozen)]
pub struct Accumulator(AccumulatorHandle);

#[pymethods]
impl Accumulator {
    #[getter]
    fn id(&self) -> u64 {
        self.0.id()
    }

    /// The pickled amounts that have arrived since the last call.
    fn take_updates(&self) -> PyResult<Vec<Vec<u8>>> {
        let updates = self.0.take_updates().into_iter().map(|update| decode::<Vec<Bytes>>(&update));
        Ok(updates.collect::<Result<Vec<_>, _>>().map_err(to_py)?.into_iter().flatten().map(Vec::from).collect())
    }
}

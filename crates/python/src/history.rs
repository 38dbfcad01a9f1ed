//! The server behind `firesteel history`.

use std::collections::BTreeMap;

use pyo3::prelude::*;

use crate::errors::to_py;

/// It serves until it is dropped.
#[pyclass(frozen)]
pub struct HistoryServer(firesteel_ui::HistoryServer);

#[pymethods]
impl HistoryServer {
    #[new]
    fn new(py: Python, settings: BTreeMap<String, String>) -> PyResult<Self> {
        py.detach(|| firesteel_ui::HistoryServer::start(settings.into_iter().collect())).map(Self).map_err(to_py)
    }

    #[getter]
    fn url(&self) -> &str {
        self.0.url()
    }
}

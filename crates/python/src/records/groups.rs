//! One key's values while they are being grouped.
//!
//! They become Python lists only as they are yielded. Lists that lived as long as the table would cost three more
//! cache misses for each key, and leave Python's heap full of holes.

use bytes::Bytes;
use firesteel_rdd::collections::{Record, estimate};
use firesteel_runtime::Result;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::object::{Any, Object, py};
use crate::errors::from_py;

/// A value, and the input that it came from.
pub type Tagged = (usize, Object);

/// Most keys have one value, which needs no allocation.
pub struct Groups(Tagged, Vec<Tagged>);

impl Groups {
    pub fn new(value: Tagged) -> Result<Self> {
        Ok(Self(value, Vec::new()))
    }

    pub fn push(mut self, value: Tagged) -> Result<Self> {
        self.1.push(value);
        Ok(self)
    }

    pub fn merge(mut self, other: Self) -> Result<Self> {
        self.1.extend([other.0].into_iter().chain(other.1));
        Ok(self)
    }

    /// A tuple with a list for each input.
    pub fn into_lists(self, sides: usize) -> PyResult<Object> {
        let lists = PyTuple::new(py(), (0..sides).map(|_| PyList::empty(py())))?;
        for (side, value) in [self.0].into_iter().chain(self.1) {
            lists.get_borrowed_item(side)?.cast::<PyList>()?.append(value.0)?;
        }
        Ok(Object(lists.into_any()))
    }

    fn to_list(&self) -> PyResult<Object> {
        let list = PyList::empty(py());
        for (side, value) in [&self.0].into_iter().chain(&self.1) {
            list.append(side).and_then(|()| list.append(&value.0))?;
        }
        Ok(Object(list.into_any()))
    }

    fn from_list(list: &Object) -> PyResult<Self> {
        let list = list.0.cast::<PyList>()?;
        let item = |index: usize| -> PyResult<Any> { list.get_item(index) };
        let tagged = |index: usize| Ok((item(2 * index)?.extract()?, Object(item(2 * index + 1)?)));
        Ok(Self(tagged(0)?, (1..list.len() / 2).map(tagged).collect::<PyResult<_>>()?))
    }
}

/// On disk, each is a list in which inputs and values alternate.
impl Record for Groups {
    fn encode_all<'a>(records: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Result<Bytes> {
        Object::encode_all(records.map(Self::to_list).collect::<PyResult<Vec<_>>>().map_err(from_py)?.iter())
    }

    fn decode_all(bytes: &[u8]) -> Result<Vec<Self>> {
        Object::decode_all(bytes)?.iter().map(Self::from_list).collect::<PyResult<_>>().map_err(from_py)
    }

    fn footprint(&self) -> usize {
        let rest = size_of::<Tagged>() * self.1.capacity() + estimate(&self.1, 4, |(_, value)| value.footprint());
        size_of::<Self>() + self.0.1.footprint() + rest
    }

    fn prefetch(&self) {
        match self.1.last() {
            Some((side, _)) => _ = std::hint::black_box(*side),
            None => self.0.1.prefetch(),
        }
    }
}

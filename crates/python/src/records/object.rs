//! A Python object as a record of the shared collections, with Python's own equality and order.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use bytes::Bytes;
use firesteel_rdd::collections::{HashKey, Record, SortKey, reorder};
use firesteel_runtime::Result;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::{codec, order};
use crate::errors::from_py;

pub type Any = Bound<'static, PyAny>;

/// Records are made, used and dropped only inside calls from Python that never let go of the interpreter, and only by
/// this module's parent. So they carry no lifetime, and pay no check of the thread's state.
pub struct Object(pub Any);

// SAFETY: as above. A collection changes threads only as part of a Python object, under the GIL.
unsafe impl Send for Object {}
// SAFETY: likewise.
unsafe impl Sync for Object {}

pub(super) fn py() -> Python<'static> {
    // SAFETY: see `Object`.
    unsafe { Python::assume_attached() }
}

pub(super) fn references(object: &Any) -> isize {
    // SAFETY: the object is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

impl Object {
    pub fn new<T>(object: Bound<'_, T>) -> Self {
        Self(object.into_any().unbind().into_bound(py()))
    }

    /// PyO3 would build a tuple of the arguments, since the stable ABI has no vector call before Python 3.12.
    pub fn call(&self, first: &Self, second: Option<&Self>) -> Result<Self> {
        let (second, end) = (second.map_or(null_mut(), |second| second.0.as_ptr()), null_mut::<ffi::PyObject>());
        // SAFETY: the arguments are alive and end with null, and the result is a new reference or null.
        let result = unsafe {
            Bound::from_owned_ptr_or_err(
                py(),
                ffi::PyObject_CallFunctionObjArgs(self.0.as_ptr(), first.0.as_ptr(), second, end),
            )
        };
        result.map(Self).map_err(from_py)
    }

    fn compare(&self, other: &Self, operator: i32) -> Result<bool> {
        // SAFETY: both objects are alive.
        match unsafe { ffi::PyObject_RichCompareBool(self.0.as_ptr(), other.0.as_ptr(), operator) } {
            -1 => Err(from_py(PyErr::fetch(py()))),
            holds => Ok(holds == 1),
        }
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Record for Object {
    fn encode_all<'a>(records: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Result<Bytes> {
        codec::encode(records.map(|record| &record.0)).map(Bytes::from).map_err(from_py)
    }

    fn decode_all(bytes: &[u8]) -> Result<Vec<Self>> {
        Ok(codec::decode(bytes).map_err(from_py)?.into_iter().map(Self).collect())
    }

    fn footprint(&self) -> usize {
        8 + footprint(&self.0, 4).unwrap_or(64)
    }

    fn prefetch(&self) {
        // A hint that reads nothing. A number's value is 16 or 24 bytes in, which may be the next cache line.
        #[cfg(target_arch = "x86_64")]
        for offset in [0, 24] {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: any address can be prefetched.
            unsafe { _mm_prefetch(self.0.as_ptr().cast::<i8>().wrapping_add(offset), _MM_HINT_T0) };
        }
    }
}

impl HashKey for Object {
    fn portable_hash(&self) -> Result<u64> {
        portable_hash(&self.0).map(|hash| hash as u64).map_err(from_py)
    }

    fn equals(&self, other: &Self) -> Result<bool> {
        self.compare(other, ffi::Py_EQ)
    }
}

impl SortKey for Object {
    fn less_than(&self, other: &Self) -> Result<bool> {
        self.compare(other, ffi::Py_LT)
    }

    fn sort_pairs<V>(pairs: &mut Vec<(Self, V)>, ascending: bool) -> Result<()> {
        let order = order::sorted_positions(&pairs.iter().map(|(key, _)| &key.0).collect::<Vec<_>>(), ascending)
            .map_err(from_py)?;
        reorder(pairs, order);
        Ok(())
    }
}

/// The hash by which PySpark places a key. Python's own hash of `None`, alone or in a tuple, differs between processes.
pub fn portable_hash(key: &Bound<PyAny>) -> PyResult<i64> {
    let Ok(tuple) = key.cast::<PyTuple>() else {
        return if key.is_none() { Ok(0) } else { Ok(key.hash()? as i64) };
    };
    let mut hash = 0x34_5678_i64;
    for item in tuple.iter_borrowed() {
        hash = (hash ^ portable_hash(&item)?).wrapping_mul(1_000_003) & i64::MAX;
    }
    Ok(hash ^ tuple.len() as i64)
}

/// Gives `None` the hash that it has from Python 3.12 on. Before that it is an address, so a dataclass or frozenset that
/// holds `None` would go to different reducers from different executors. Call it before anything hashes `None`.
#[pyfunction]
pub fn fix_hash_of_none(py: Python) {
    /// Where `tp_hash` is in the type object, which the stable ABI keeps opaque.
    const HASH_SLOT: usize = 15;

    extern "C" fn constant(_: *mut ffi::PyObject) -> ffi::Py_hash_t {
        0xFCA8_6420
    }

    if py.version_info() < (3, 12) {
        let none_type = py.None().bind(py).get_type_ptr();
        // SAFETY: a type object is larger than this, and the word is written only if it is the slot.
        unsafe {
            let slot = none_type.cast::<*mut std::ffi::c_void>().add(HASH_SLOT);
            if *slot == ffi::PyType_GetSlot(none_type, ffi::Py_tp_hash) {
                *slot = constant as *mut _;
            }
        }
    }
}

/// CPython's sizes, with a few items standing for a container's.
fn footprint(object: &Any, depth: usize) -> PyResult<usize> {
    let items = |length: usize, item: &dyn Fn(usize) -> PyResult<Any>| {
        let sample = (0..length).step_by(length.div_ceil(4).max(1)).filter(|_| depth > 0);
        let sizes = sample.map(|index| footprint(&item(index)?, depth - 1)).collect::<PyResult<Vec<_>>>()?;
        PyResult::Ok(64 + length * (8 + sizes.iter().sum::<usize>() / sizes.len().max(1)))
    };
    if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() || object.is_none() {
        Ok(32)
    } else if object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>() {
        Ok(56 + object.len()?)
    } else if let Ok(tuple) = object.cast::<PyTuple>() {
        items(tuple.len(), &|index| tuple.get_item(index))
    } else if let Ok(list) = object.cast::<PyList>() {
        items(list.len(), &|index| list.get_item(index))
    } else if let Ok(dict) = object.cast::<PyDict>() {
        let sample: Vec<_> = dict.iter().take(4).flat_map(|(key, value)| [key, value]).collect();
        Ok(items(2 * dict.len(), &|index| Ok(sample[(index + index / sample.len()) % sample.len()].clone()))?
            + 24 * dict.len())
    } else {
        let own: usize = object.call_method0(intern!(py(), "__sizeof__"))?.extract()?;
        // An array's own size leaves out its data if it is a view.
        let data = object.getattr_opt(intern!(py(), "nbytes"))?.and_then(|bytes| bytes.extract().ok());
        let held: Vec<Any> = py().import("gc")?.call_method1("get_referents", (object,))?.extract()?;
        let held: Vec<_> =
            held.into_iter().filter(|held| !held.is_callable() && !held.is_instance_of::<PyModule>()).collect();
        Ok(own.max(data.unwrap_or(0)) + items(held.len(), &|index| Ok(held[index].clone()))?)
    }
}

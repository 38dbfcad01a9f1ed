//! Blocks of Python objects.
//!
//! The common built-in types are written directly, which is several times quicker than pickling them. All other objects
//! of a block go into one pickled list. As with pickle, an object that a block holds twice is read back as one object.
//!
//! A block is its records, then the pickle, then the length of the records as eight bytes.

use foldhash::HashMap;
use pyo3::exceptions::{PyRecursionError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::object::{Any, py, references};

const NONE: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const STR: u8 = 5;
const BYTES: u8 = 6;
const TUPLE: u8 = 7;
const LIST: u8 = 8;
const DICT: u8 = 9;
/// The next object of the pickled list.
const PICKLED: u8 = 10;
/// An object that was read before, by its number among those marked `SHARED`.
const AGAIN: u8 = 11;
/// Added to the tag of an object that may come again.
const SHARED: u8 = 0x80;

/// Anything deeper is probably a cycle, which pickle can handle.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
struct Encoder {
    bytes: Vec<u8>,
    pickled: Vec<Any>,
    /// By address. The objects cannot go while they are being encoded, since no Python code runs.
    shared: HashMap<usize, usize>,
    /// The addresses of the tuples being written.
    open: Vec<usize>,
}

pub fn encode<'a>(records: impl ExactSizeIterator<Item = &'a Any> + Clone) -> PyResult<Vec<u8>> {
    let mut encoder = Encoder::default();
    if records.clone().try_for_each(|record| encoder.write(record, 1, 0)).is_err() {
        encoder =
            Encoder { bytes: vec![PICKLED; records.len()], pickled: records.cloned().collect(), ..Encoder::default() };
    }
    let Encoder { mut bytes, pickled, .. } = encoder;
    let length = bytes.len() as u64;
    if !pickled.is_empty() {
        let pickle = py().import("firesteel.pickling")?.call_method1("dump_records", (pickled,))?;
        bytes.extend_from_slice(pickle.cast::<PyBytes>()?.as_bytes());
    }
    bytes.extend_from_slice(&length.to_le_bytes());
    Ok(bytes)
}

impl Encoder {
    fn tag(&mut self, tag: u8, mut number: u64) {
        self.bytes.push(tag);
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    /// Starts an object that has an identity. Returns false if it was written before, so that its content is not needed.
    fn begin(&mut self, object: &Any, own_references: isize, tag: u8, length: usize) -> bool {
        if references(object) <= own_references {
            self.tag(tag, length as u64);
            return true;
        }
        let next = self.shared.len();
        let number = *self.shared.entry(object.as_ptr() as usize).or_insert(next);
        if number == next {
            self.tag(tag | SHARED, length as u64)
        } else {
            self.tag(AGAIN, number as u64)
        }
        number == next
    }

    /// `own` is how many references the object has if nothing but its container and the caller holds it.
    fn write(&mut self, object: &Any, own: isize, depth: usize) -> PyResult<()> {
        if depth > MAX_DEPTH {
            return Err(PyRecursionError::new_err(()));
        }
        if let Ok(string) = object.cast_exact::<PyString>()
            && let Ok(text) = string.to_str()
        {
            // A short string is cheaper to repeat than to look up.
            if self.begin(object, if text.len() < 24 { isize::MAX } else { own }, STR, text.len()) {
                self.bytes.extend_from_slice(text.as_bytes());
            }
        } else if object.is_exact_instance_of::<PyInt>()
            && let Ok(number) = object.extract::<i64>()
        {
            self.tag(INT, ((number << 1) ^ (number >> 63)) as u64);
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            self.bytes.push(FLOAT);
            self.bytes.extend_from_slice(&float.value().to_le_bytes());
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            // A tuple cannot be named before it is complete, so one that holds itself is left to pickle.
            if self.open.contains(&(object.as_ptr() as usize)) {
                return Err(PyRecursionError::new_err(()));
            }
            if self.begin(object, own, TUPLE, tuple.len()) {
                self.open.push(object.as_ptr() as usize);
                tuple.iter().try_for_each(|item| self.write(&item, 2, depth + 1))?;
                self.open.pop();
            }
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            if self.begin(object, own, LIST, list.len()) {
                list.iter().try_for_each(|item| self.write(&item, 2, depth + 1))?;
            }
        } else if object.is_none() {
            self.bytes.push(NONE);
        } else if let Ok(flag) = object.cast_exact::<PyBool>() {
            self.bytes.push(if flag.is_true() { TRUE } else { FALSE });
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            if self.begin(object, own, DICT, dict.len()) {
                dict.iter()
                    .flat_map(|(key, value)| [key, value])
                    .try_for_each(|item| self.write(&item, 2, depth + 1))?;
            }
        } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
            if self.begin(object, own, BYTES, bytes.as_bytes().len()) {
                self.bytes.extend_from_slice(bytes.as_bytes());
            }
        } else {
            self.bytes.push(PICKLED);
            self.pickled.push(object.clone());
        }
        Ok(())
    }
}

struct Decoder<'a> {
    bytes: &'a [u8],
    pickled: std::vec::IntoIter<Any>,
    shared: Vec<Any>,
    /// The items of the containers being read.
    stack: Vec<Any>,
}

fn corrupt() -> PyErr {
    PyValueError::new_err("A block of records is corrupt.")
}

pub fn decode(block: &[u8]) -> PyResult<Vec<Any>> {
    let (block, length) = block.split_last_chunk().ok_or_else(corrupt)?;
    let (bytes, pickle) = block.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(corrupt)?;
    let pickled: Vec<Any> = match pickle {
        [] => Vec::new(),
        pickle => py().import("_pickle")?.call_method1("loads", (pickle,))?.extract()?,
    };
    let mut decoder = Decoder { bytes, pickled: pickled.into_iter(), shared: Vec::new(), stack: Vec::new() };
    while !decoder.bytes.is_empty() {
        decoder.read()?;
    }
    Ok(decoder.stack)
}

impl<'a> Decoder<'a> {
    fn byte(&mut self) -> PyResult<u8> {
        self.bytes.split_off_first().copied().ok_or_else(corrupt)
    }

    fn number(&mut self) -> PyResult<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f).wrapping_shl(shift);
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
    }

    fn slice(&mut self) -> PyResult<&'a [u8]> {
        let length = self.number()? as usize;
        self.bytes.split_off(..length).ok_or_else(corrupt)
    }

    fn items(&mut self, per_entry: u64) -> PyResult<std::vec::Drain<'_, Any>> {
        let start = self.stack.len();
        (0..self.number()? * per_entry).try_for_each(|_| self.read())?;
        Ok(self.stack.drain(start..))
    }

    /// Reads one object onto the stack.
    fn read(&mut self) -> PyResult<()> {
        let (py, tag, number) = (py(), self.byte()?, self.shared.len());
        let is_shared = tag & SHARED != 0;
        if is_shared {
            // Lists and dicts exist before their items do, since they can hold themselves.
            self.shared.push(match tag & !SHARED {
                LIST => PyList::empty(py).into_any(),
                DICT => PyDict::new(py).into_any(),
                _ => py.None().into_bound(py),
            });
        }
        let object = match tag & !SHARED {
            NONE => py.None().into_bound(py),
            FALSE | TRUE => PyBool::new(py, tag == TRUE).to_owned().into_any(),
            INT => {
                self.number().map(|zigzag| PyInt::new(py, (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)))?.into_any()
            }
            FLOAT => {
                let (float, rest) = self.bytes.split_first_chunk().ok_or_else(corrupt)?;
                self.bytes = rest;
                PyFloat::new(py, f64::from_le_bytes(*float)).into_any()
            }
            STR => PyString::from_bytes(py, self.slice()?)?.into_any(),
            BYTES => PyBytes::new(py, self.slice()?).into_any(),
            TUPLE => PyTuple::new(py, self.items(1)?)?.into_any(),
            LIST if is_shared => {
                let list = self.shared[number].clone();
                list.cast::<PyList>()?.set_slice(0, 0, PyList::new(py, self.items(1)?)?.as_any())?;
                list
            }
            LIST => PyList::new(py, self.items(1)?)?.into_any(),
            DICT => {
                let dict = if is_shared { self.shared[number].clone() } else { PyDict::new(py).into_any() };
                let mut items = self.items(2)?;
                while let (Some(key), Some(value)) = (items.next(), items.next()) {
                    dict.set_item(key, value)?;
                }
                dict
            }
            PICKLED => self.pickled.next().ok_or_else(corrupt)?,
            AGAIN => self.number().map(|number| self.shared.get(number as usize).cloned())?.ok_or_else(corrupt)?,
            _ => return Err(corrupt()),
        };
        if is_shared {
            self.shared[number] = object.clone();
        }
        self.stack.push(object);
        Ok(())
    }
}

//! Sorting by Python's `<`.
//!
//! When all keys are numbers, strings, bytes or tuples of them, and of one kind in each position, each becomes a byte
//! string with the same order, and those are sorted with no call into Python. Any other keys go to Python's own sort,
//! which also raises the errors.

use firesteel_rdd::collections::order_of_bytes;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyRange, PyString, PyTuple};

use super::object::{Any, py};

/// The positions of `keys` in sorted order. Equal keys keep their order.
pub fn sorted_positions(keys: &[&Any], ascending: bool) -> PyResult<Vec<usize>> {
    if let Some(positions) = sort_natively(keys, ascending) {
        return Ok(positions);
    }
    let options = PyDict::new(py());
    options.set_item("key", PyList::new(py(), keys)?.getattr("__getitem__")?)?;
    options.set_item("reverse", !ascending)?;
    let positions = PyRange::new(py(), 0, keys.len() as isize)?;
    py().import("builtins")?.call_method("sorted", (positions,), Some(&options))?.extract()
}

fn sort_natively(keys: &[&Any], ascending: bool) -> Option<Vec<usize>> {
    let (mut bytes, mut shape, mut starts) = (Vec::new(), Shape::Unseen, vec![0]);
    for key in keys {
        shape.normalise(key, &mut bytes, 0)?;
        starts.push(bytes.len());
    }
    Some(order_of_bytes(keys.len(), |position| &bytes[starts[position]..starts[position + 1]], ascending))
}

/// What the keys so far have had in one position.
#[derive(PartialEq)]
enum Shape {
    Unseen,
    Number,
    Str,
    Bytes,
    Tuple(Vec<Shape>),
}

impl Shape {
    fn expect(&mut self, shape: Self) -> Option<()> {
        if *self == Self::Unseen {
            *self = shape;
            return Some(());
        }
        (std::mem::discriminant(self) == std::mem::discriminant(&shape)).then_some(())
    }

    fn normalise(&mut self, key: &Any, out: &mut Vec<u8>, depth: usize) -> Option<()> {
        if let Ok(string) = key.cast_exact::<PyString>() {
            // UTF-8 orders as code points do.
            self.expect(Self::Str).and(text(string.to_str().ok()?.as_bytes(), out))
        } else if key.is_exact_instance_of::<PyInt>() || key.is_exact_instance_of::<PyBool>() {
            let integer: i64 = key.extract().ok()?;
            self.expect(Self::Number).and(number(
                integer as f64,
                (i128::from(integer) - integer as f64 as i128) as i16,
                out,
            ))
        } else if let Ok(float) = key.cast_exact::<PyFloat>() {
            self.expect(Self::Number).and(number(float.value(), 0, out))
        } else if let Ok(bytes) = key.cast_exact::<PyBytes>() {
            self.expect(Self::Bytes).and(text(bytes.as_bytes(), out))
        } else {
            let tuple = key.cast_exact::<PyTuple>().ok().filter(|_| depth < 8)?;
            self.expect(Self::Tuple(Vec::new()))?;
            let Self::Tuple(shapes) = self else { return None };
            shapes.resize_with(shapes.len().max(tuple.len()), || Self::Unseen);
            for (shape, item) in shapes.iter_mut().zip(tuple) {
                out.push(1);
                shape.normalise(&item, out, depth + 1)?;
            }
            out.push(0);
            Some(())
        }
    }
}

/// A zero byte ends the text, so it cannot be in it.
fn text(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(text);
    out.push(0);
    (!text.contains(&0)).then_some(())
}

/// The nearest float, and how far an integer too large for a float lies from it.
fn number(nearest: f64, remainder: i16, out: &mut Vec<u8>) -> Option<()> {
    // Adding zero turns -0.0 into 0.0.
    let bits = (nearest + 0.0).to_bits();
    out.extend_from_slice(&(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }).to_be_bytes());
    out.extend_from_slice(&(remainder as u16 ^ 1 << 15).to_be_bytes());
    (!nearest.is_nan()).then_some(())
}

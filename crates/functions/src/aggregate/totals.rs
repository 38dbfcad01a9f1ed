//! Aggregates that combine values with one operation: on doubles, bits, bitmaps and vectors.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float32Array, Float64Array, Int64Array};
use arrow::datatypes::{Float32Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, ErrorClass, Result, SparkError};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape, check_length, lists};
use super::folded;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

const BITMAP_BYTES: usize = 4096;

pub(super) fn register(r: &mut Registry) {
    r.rule("product", |b, value: [Typed; 1]| folded(b, Doubles::Product, value, DataType::Double))
        .takes(&[DataType::Double]);
    for (name, operation) in [("bit_and", Bitwise::And), ("bit_or", Bitwise::Or), ("bit_xor", Bitwise::Xor)] {
        r.rule(name, move |b, [value]| {
            let own = if value.data_type == DataType::Null { DataType::Integer } else { value.data_type.clone() };
            if !own.is_integral() {
                return Err(b.wrong_type(&value, "an integer"));
            }
            b.cast(folded(b, operation, [b.cast(value, &DataType::Long)?], DataType::Long)?, &own)
        });
    }
    r.rule("bitmap_construct_agg bitmap_or_agg bitmap_and_agg", |b, [value]| {
        let value = match value.data_type {
            _ if b.name == "bitmap_construct_agg" => b.coerce(value, &DataType::Long)?,
            DataType::Binary => value,
            _ => return Err(b.wrong_type(&value, "BINARY")),
        };
        let bitmap = Bitmap(if b.name == "bitmap_and_agg" { Bitwise::And } else { Bitwise::Or });
        let empty = Typed::value(ScalarValue::Binary(Some(bitmap.empty())), DataType::Binary);
        b.call("coalesce", [folded(b, bitmap, [value], DataType::Binary)?, empty])
    });
    r.rule("vector_sum vector_avg", |b, [value]| match &value.data_type {
        DataType::Array { element, .. } if **element == DataType::Float => {
            folded(b, Vectors { mean: b.name == "vector_avg" }, [value], DataType::array(DataType::Float, false))
        }
        _ => Err(b.wrong_type(&value, "ARRAY<FLOAT>")),
    });
}

/// Takes the values strictly in order, so that they round as in Spark, and the first of two zeros wins.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Doubles {
    Sum,
    Product,
    Least,
    Greatest,
}

impl Fold for Doubles {
    type State = Option<f64>;
    type Value = Option<f64>;
    const NAME: &str = "doubles";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Option<f64>, usize) -> Result<()>> {
        let values = arguments[0].as_primitive::<Float64Type>().values();
        Ok(move |total: &mut Option<f64>, row: usize| self.merge(total, &Some(values[row])))
    }

    #[inline]
    fn merge(&self, total: &mut Option<f64>, later: &Option<f64>) -> Result<()> {
        *total = match (self, later) {
            (_, None) => *total,
            (Self::Sum, Some(later)) => Some(total.unwrap_or(0.0) + later),
            (Self::Product, Some(later)) => Some(total.unwrap_or(1.0) * later),
            // NaN is greater than any number.
            (Self::Least, &Some(later)) => total.filter(|&own| own <= later || later.is_nan()).or(Some(later)),
            (Self::Greatest, &Some(later)) => total.filter(|&own| own >= later || own.is_nan()).or(Some(later)),
        };
        Ok(())
    }

    fn value(&self, total: &mut Option<f64>) -> Option<f64> {
        *total
    }

    fn array(&self, totals: Vec<Option<f64>>, _: &Shape) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from(totals)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Bitwise {
    And,
    Or,
    Xor,
}

impl Bitwise {
    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }
}

impl Fold for Bitwise {
    type State = Option<i64>;
    type Value = Option<i64>;
    const NAME: &str = "bitwise";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Option<i64>, usize) -> Result<()>> {
        let values = arguments[0].as_primitive::<Int64Type>().values();
        Ok(move |bits: &mut Option<i64>, row: usize| self.merge(bits, &Some(values[row])))
    }

    fn merge(&self, bits: &mut Option<i64>, later: &Option<i64>) -> Result<()> {
        *bits = bits.iter().chain(later).copied().reduce(|a, b| self.apply(a, b));
        Ok(())
    }

    fn value(&self, bits: &mut Option<i64>) -> Option<i64> {
        *bits
    }

    fn array(&self, bits: Vec<Option<i64>>, _: &Shape) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(bits)))
    }
}

/// Combines bitmaps, or sets the bits at some positions. A short bitmap ends in zeros.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Bitmap(Bitwise);

impl Bitmap {
    fn empty(&self) -> Vec<u8> {
        vec![if self.0 == Bitwise::And { u8::MAX } else { 0 }; BITMAP_BYTES]
    }

    fn combine(&self, bitmap: &mut Option<Vec<u8>>, other: &[u8]) {
        for (byte, other) in
            bitmap.get_or_insert_with(|| self.empty()).iter_mut().zip(other.iter().chain(&[0; BITMAP_BYTES]))
        {
            *byte = self.0.apply((*byte).into(), (*other).into()) as u8;
        }
    }
}

impl Fold for Bitmap {
    type State = Option<Vec<u8>>;
    type Value = Option<Vec<u8>>;
    const NAME: &str = "bitmap";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize) -> Result<()>> {
        let positions = arguments[0].as_primitive_opt::<Int64Type>();
        Ok(move |bitmap: &mut Self::State, row: usize| {
            match positions.map(|positions| positions.value(row)) {
                None => self.combine(bitmap, arguments[0].as_binary::<i32>().value(row)),
                Some(at) if (0..8 * BITMAP_BYTES as i64).contains(&at) => {
                    bitmap.get_or_insert_with(|| self.empty())[at as usize / 8] |= 1 << (at % 8);
                }
                Some(at) => {
                    let message = format!("A bitmap has no bit {at}. Get positions from `bitmap_bit_position`.");
                    return Err(SparkError::new(ErrorClass::ArrayIndexOutOfBounds, "INVALID_BITMAP_POSITION", message));
                }
            }
            Ok(())
        })
    }

    fn merge(&self, bitmap: &mut Self::State, later: &Self::State) -> Result<()> {
        later.iter().for_each(|later| self.combine(bitmap, later));
        Ok(())
    }

    fn value(&self, bitmap: &mut Self::State) -> Self::Value {
        bitmap.clone()
    }

    fn array(&self, bitmaps: Vec<Self::Value>, _: &Shape) -> Result<ArrayRef> {
        check_length(bitmaps.len() * BITMAP_BYTES)?;
        Ok(Arc::new(BinaryArray::from_iter(bitmaps)))
    }

    fn heap(bitmap: &Self::State) -> usize {
        bitmap.as_ref().map_or(0, Vec::len)
    }
}

/// The sum or the running mean of each element. A vector with a null in it is skipped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Vectors {
    mean: bool,
}

impl Vectors {
    fn combine(&self, (count, totals): &mut (u64, Vec<f32>), more: u64, other: &[f32]) -> Result<()> {
        if *count == 0 {
            *totals = other.to_vec();
        } else if totals.len() != other.len() {
            let message = format!("Vectors of {} and {} elements cannot be combined.", totals.len(), other.len());
            return Err(SparkError::runtime("VECTOR_DIMENSION_MISMATCH", message));
        } else {
            let weight = more as f32 / (*count + more) as f32;
            for (total, &value) in totals.iter_mut().zip(other) {
                *total += if self.mean { (value - *total) * weight } else { value };
            }
        }
        *count += more;
        Ok(())
    }
}

impl Fold for Vectors {
    type State = (u64, Vec<f32>);
    type Value = Option<Vec<f32>>;
    const NAME: &str = "vector_total";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize) -> Result<()>> {
        let vectors = arguments[0].as_list::<i32>();
        let (offsets, values) = (vectors.offsets(), vectors.values().as_primitive::<Float32Type>().values());
        let nulls = vectors.values().logical_nulls();
        Ok(move |state: &mut Self::State, row: usize| {
            let own = offsets[row] as usize..offsets[row + 1] as usize;
            let has_null = nulls.as_ref().is_some_and(|nulls| own.clone().any(|at| nulls.is_null(at)));
            if has_null { Ok(()) } else { self.combine(state, 1, &values[own]) }
        })
    }

    fn merge(&self, state: &mut Self::State, (count, later): &Self::State) -> Result<()> {
        if *count == 0 { Ok(()) } else { self.combine(state, *count, later) }
    }

    fn value(&self, (count, totals): &mut Self::State) -> Self::Value {
        (*count > 0).then(|| totals.clone())
    }

    fn array(&self, vectors: Vec<Self::Value>, _: &Shape) -> Result<ArrayRef> {
        let values = Float32Array::from_iter_values(vectors.iter().flatten().flatten().copied());
        lists(Arc::new(values), vectors.iter().map(|vector| vector.as_ref().map(Vec::len)))
    }

    fn heap((_, totals): &Self::State) -> usize {
        size_of_val(&totals[..])
    }
}

//! `count_min_sketch`, in the bytes that Spark's `CountMinSketch.readFrom` reads.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Result, SparkError};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape, check_length};
use super::folded;
use crate::binder::Bind;
use crate::error::mismatch;
use crate::hash::State;
use crate::random::JavaRandom;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

const MOST_CELLS: f64 = 1e8;

pub(super) fn register(r: &mut Registry) {
    r.rule("count_min_sketch", |b, [value, epsilon, confidence, seed]| {
        let value = match &value.data_type {
            own if own.is_integral() => b.cast(value, &DataType::Long)?,
            own if own.is_text() || *own == DataType::Binary => b.cast(value, &DataType::Binary)?,
            _ => return Err(b.wrong_type(&value, "an integer, a string or BINARY")),
        };
        if !matches!(seed.data_type, DataType::Integer | DataType::Long) {
            return Err(b.wrong_type(&seed, "INT or BIGINT"));
        }
        let (epsilon, confidence) = (fraction(b, epsilon, f64::INFINITY)?, fraction(b, confidence, 1.0)?);
        let seed = b.constant(seed)?.as_integer().ok_or_else(null_parameter)? as i32;
        let (width, depth) = ((2.0 / epsilon).ceil(), (-(-confidence).ln_1p() / 2f64.ln()).ceil());
        if width * depth > MOST_CELLS {
            return Err(SparkError::unsupported(format!("a `count_min_sketch` of more than {MOST_CELLS} counters")));
        }
        let mut random = JavaRandom::new(seed.into());
        let sketch =
            CountMin { width: width as usize, factors: (0..depth as usize).map(|_| random.bits(31)).collect() };
        Ok(folded(b, sketch, [value], DataType::Binary)?.with_nullable(false))
    })
    .keywords(&["column", "epsilon", "confidence", "seed"]);
}

fn null_parameter() -> SparkError {
    mismatch("UNEXPECTED_NULL", "The parameters of `count_min_sketch` cannot be null.")
}

fn fraction(b: &Bind, value: Typed, below: f64) -> Result<f64> {
    if value.data_type != DataType::Double {
        return Err(b.wrong_type(&value, "DOUBLE"));
    }
    match b.constant(value)?.as_constant() {
        Some(&ScalarValue::Float64(Some(value))) if value > 0.0 && value < below => Ok(value),
        Some(ScalarValue::Float64(Some(_))) => {
            Err(mismatch("VALUE_OUT_OF_RANGE", "Epsilon must be above 0, and the confidence between 0 and 1."))
        }
        _ => Err(null_parameter()),
    }
}

/// A table of counters, with a row for each hash function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CountMin {
    width: usize,
    factors: Vec<i64>,
}

impl CountMin {
    fn fill(&self, counters: &mut Vec<i64>) {
        counters.resize(self.width * self.factors.len(), 0);
    }
}

impl Fold for CountMin {
    type State = Vec<i64>;
    type Value = Vec<u8>;
    const NAME: &str = "count_min";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Vec<i64>, usize) -> Result<()>> {
        let longs = arguments[0].as_primitive_opt::<Int64Type>();
        Ok(move |counters: &mut Vec<i64>, row: usize| {
            self.fill(counters);
            let mut count = |hash: &dyn Fn(i32, i64) -> i32| {
                for ((line, own), &factor) in (0..).zip(counters.chunks_mut(self.width)).zip(&self.factors) {
                    own[hash(line, factor).unsigned_abs() as usize % self.width] += 1;
                }
            };
            if let Some(longs) = longs {
                count(&|_, factor| {
                    let product = factor.wrapping_mul(longs.value(row));
                    product.wrapping_add(product >> 32) as i32 & i32::MAX
                });
            } else {
                let bytes = arguments[0].as_binary::<i32>().value(row);
                let first = 0i32.mix(bytes);
                let second = first.mix(bytes);
                count(&|line, _| first.wrapping_add(second.wrapping_mul(line)));
            }
            Ok(())
        })
    }

    fn merge(&self, counters: &mut Vec<i64>, later: &Vec<i64>) -> Result<()> {
        self.fill(counters);
        counters.iter_mut().zip(later).for_each(|(own, later)| *own += later);
        Ok(())
    }

    fn value(&self, counters: &mut Vec<i64>) -> Vec<u8> {
        self.fill(counters);
        let (version, total) = (1i32, counters[..self.width].iter().sum::<i64>());
        let [depth, width] = [self.factors.len(), self.width].map(|size| (size as i32).to_be_bytes());
        let mut bytes = [&version.to_be_bytes()[..], &total.to_be_bytes(), &depth, &width].concat();
        bytes.extend(self.factors.iter().chain(&*counters).flat_map(|long| long.to_be_bytes()));
        bytes
    }

    fn array(&self, sketches: Vec<Vec<u8>>, _: &Shape) -> Result<ArrayRef> {
        check_length(sketches.iter().map(Vec::len).sum())?;
        Ok(Arc::new(BinaryArray::from_iter_values(sketches)))
    }

    fn heap(counters: &Vec<i64>) -> usize {
        size_of_val(&counters[..])
    }
}

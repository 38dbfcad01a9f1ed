//! `approx_count_distinct`, by HyperLogLog++ (Heule, Nunkesser and Hall).
//!
//! The hash and the registers are Spark's, and so is the estimate, but for one range. From 2.5 to 5 times the number of
//! registers Spark looks a bias up in measured tables. Here it is worked out, which can differ by about 1%.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Literal, Result, SparkError};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape};
use super::folded;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

const MOST_BITS: u32 = 24;

pub(super) fn register(r: &mut Registry) {
    r.rule("approx_count_distinct", |b, [value, deviation]| {
        let is_fraction = deviation.data_type.is_decimal() || deviation.data_type == DataType::Double;
        let given = if is_fraction { b.evaluate(&b.cast(deviation, &DataType::Double)?)? } else { None };
        let Some(ScalarValue::Float64(Some(deviation))) = given else {
            let message = "The second argument of `approx_count_distinct` must be a constant fraction, such as 0.05.";
            return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1104", message));
        };
        let bits = (2.0 * (1.106 / deviation).log2()).ceil() as u32;
        if !(4..=MOST_BITS).contains(&bits) {
            let message = "The relative deviation of `approx_count_distinct` must be from 0.0003 to 0.39.";
            return Err(SparkError::analysis("FAILED_FUNCTION_CALL", message));
        }
        let value = match value.data_type {
            DataType::Map { .. } => b.call("map_entries", [value])?,
            _ => b.collation_key(value)?,
        };
        if value.data_type.contains(|inner| matches!(inner, DataType::Map { .. })) {
            return Err(b.unsupported_for(&value.data_type));
        }
        let hash = b.call("xxhash64", [value.clone()])?.only_if(value.is_not_null());
        b.call("coalesce", [folded(b, HyperLogLog { bits }, [hash], DataType::Long)?, Typed::long(0)])
    })
    .defaults(&[Literal::Double(0.05)])
    .prints(|name, arguments| format!("{name}({})", arguments[0]));
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct HyperLogLog {
    /// How many bits of a hash choose its register.
    bits: u32,
}

/// Only one of the two has anything in it. A small group lists its hashes' registers and ranks, in less room.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Registers {
    listed: Vec<(u32, u8)>,
    ranks: Vec<u8>,
}

impl HyperLogLog {
    #[inline]
    fn raise(&self, state: &mut Registers, register: u32, rank: u8) {
        if let Some(own) = state.ranks.get_mut(register as usize) {
            *own = rank.max(*own);
        } else if state.listed.len() < 1 << (self.bits - 4) {
            state.listed.push((register, rank));
        } else {
            state.ranks = vec![0; 1 << self.bits];
            let listed = std::mem::take(&mut state.listed).into_iter().chain([(register, rank)]);
            listed.for_each(|(register, rank)| self.raise(state, register, rank));
        }
    }

    fn estimate(&self, state: &mut Registers) -> f64 {
        let size = f64::from(1u32 << self.bits);
        state.listed.sort_unstable_by(|a, b| b.cmp(a));
        state.listed.dedup_by_key(|(register, _)| *register);
        let empty = size - (state.listed.len() + state.ranks.iter().filter(|&&rank| rank > 0).count()) as f64;
        let linear = size * (size / empty).ln();
        let alpha = [0.673, 0.697, 0.709].get(self.bits as usize - 4).copied().unwrap_or(0.7213 / (1.0 + 1.079 / size));
        let raw = alpha * size * size / state.ranks.iter().map(|&rank| 1.0 / (1u64 << rank) as f64).sum::<f64>();
        match raw {
            _ if state.ranks.is_empty() || empty > 0.0 && raw <= 2.5 * size => linear,
            _ if self.bits >= 19 || raw >= 5.0 * size => raw,
            // The count whose expected raw estimate is this one.
            _ => (0..8).fold(raw, |count, _| count + raw - size * expected_raw(count / size)),
        }
    }
}

/// The raw estimate for each register, when each gets `load` values on average.
fn expected_raw(load: f64) -> f64 {
    let at_most = |rank: i32| (-load * 0.5f64.powi(rank)).exp();
    0.7213 / (at_most(0) + (1..32).map(|rank| (at_most(rank) - at_most(rank - 1)) * 0.5f64.powi(rank)).sum::<f64>())
}

impl Fold for HyperLogLog {
    type State = Registers;
    type Value = i64;
    const NAME: &str = "hyperloglog";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Registers, usize) -> Result<()>> {
        let hashes = arguments[0].as_primitive::<Int64Type>().values();
        Ok(move |state: &mut Registers, row: usize| {
            let hash = hashes[row] as u64;
            let rank = (hash << self.bits | 1 << (self.bits - 1)).leading_zeros() + 1;
            self.raise(state, (hash >> (64 - self.bits)) as u32, rank as u8);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Registers, later: &Registers) -> Result<()> {
        let set = (0..).zip(later.ranks.iter().copied()).filter(|&(_, rank)| rank > 0);
        set.chain(later.listed.iter().copied()).for_each(|(register, rank)| self.raise(state, register, rank));
        Ok(())
    }

    fn value(&self, state: &mut Registers) -> i64 {
        self.estimate(state).round() as i64
    }

    fn array(&self, counts: Vec<i64>, _: &Shape) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn heap(state: &Registers) -> usize {
        state.listed.capacity() * size_of::<(u32, u8)>() + state.ranks.len()
    }
}

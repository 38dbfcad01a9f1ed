//! The sum of longs or decimals, as a decimal of 38 digits or [`OVERFLOWED`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType as Arrow, Decimal128Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::NullState;
use firesteel_plan::SparkError;
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape, kept};

/// No decimal has this value, and a sum keeps it for good.
const OVERFLOWED: i128 = i128::MIN;

/// Serves frames and distinct values. [`Sum`] and [`Sums`] are faster, and serve the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ExactSum;

impl Fold for ExactSum {
    type State = Option<i128>;
    type Value = Option<i128>;
    const NAME: &str = "exact_sum";

    fn adder(
        &self,
        arguments: &[ArrayRef],
    ) -> Result<impl Fn(&mut Option<i128>, usize) -> Result<(), SparkError>, SparkError> {
        let values = widened(&arguments[0]);
        Ok(move |total: &mut Option<i128>, row: usize| self.merge(total, &Some(values[row])))
    }

    #[inline]
    fn merge(&self, total: &mut Option<i128>, later: &Option<i128>) -> Result<(), SparkError> {
        *total = later.map(|later| add(total.unwrap_or(0), later)).or(*total);
        Ok(())
    }

    fn value(&self, total: &mut Option<i128>) -> Option<i128> {
        *total
    }

    fn array(&self, totals: Vec<Option<i128>>, shape: &Shape) -> Result<ArrayRef, SparkError> {
        Ok(Arc::new(Decimal128Array::from(totals).with_data_type(shape.result.clone())))
    }
}

fn widened(values: &ArrayRef) -> ScalarBuffer<i128> {
    match values.as_primitive_opt::<Int64Type>() {
        Some(longs) => longs.values().iter().map(|&long| i128::from(long)).collect(),
        None => values.as_primitive::<Decimal128Type>().values().clone(),
    }
}

#[inline]
fn add(total: i128, value: i128) -> i128 {
    if total == OVERFLOWED || value == OVERFLOWED { OVERFLOWED } else { total.checked_add(value).unwrap_or(OVERFLOWED) }
}

/// Whether values are so short that no number of them that could be counted overflows 128 bits.
fn is_short(values: &ArrayRef) -> bool {
    matches!(values.data_type(), Arrow::Decimal128(..=20, _))
}

#[derive(Debug)]
pub(super) struct Sum {
    total: i128,
    count: usize,
    result: Arrow,
}

impl Sum {
    pub fn new(result: Arrow) -> Self {
        Self { total: 0, count: 0, result }
    }
}

fn sum_of(values: &ArrayRef) -> i128 {
    match (values.as_primitive_opt::<Int64Type>(), values.as_primitive_opt::<Decimal128Type>()) {
        (Some(longs), _) if longs.null_count() == 0 => longs.values().iter().map(|&long| i128::from(long)).sum(),
        (Some(longs), _) => longs.iter().flatten().map(i128::from).sum(),
        (_, Some(decimals)) if is_short(values) => arrow::compute::sum(decimals).unwrap_or(0),
        (_, decimals) => decimals.into_iter().flatten().flatten().fold(0, add),
    }
}

impl Accumulator for Sum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.total = add(self.total, sum_of(&values[0]));
        self.count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<Decimal128Type>((self.count > 0).then_some(self.total), &self.result)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

pub(super) struct Sums {
    totals: Vec<i128>,
    seen: NullState,
    result: Arrow,
}

impl Sums {
    pub fn new(result: Arrow) -> Self {
        Self { totals: vec![], seen: NullState::new(), result }
    }
}

impl GroupsAccumulator for Sums {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.totals.resize(count, 0);
        let (totals, seen) = (&mut self.totals[..], &mut self.seen);
        if let Some(longs) = values[0].as_primitive_opt::<Int64Type>() {
            seen.accumulate(groups, longs, filter, count, |group, long| totals[group] += i128::from(long));
            return Ok(());
        }
        let decimals = values[0].as_primitive::<Decimal128Type>();
        if is_short(&values[0]) {
            seen.accumulate(groups, decimals, filter, count, |group, value| totals[group] += value);
        } else {
            seen.accumulate(groups, decimals, filter, count, |group, value| totals[group] = add(totals[group], value));
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.update_batch(states, groups, None, count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let totals = Decimal128Array::new(emit.take_needed(&mut self.totals).into(), self.seen.build(emit));
        Ok(Arc::new(totals.with_data_type(self.result.clone())))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let totals = Decimal128Array::new(widened(&values[0]), kept(values, filter));
        Ok(vec![Arc::new(totals.with_data_type(self.result.clone()))])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.seen.size()
    }
}

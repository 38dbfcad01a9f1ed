//! The primitive aggregates that DataFusion lacks.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType as Arrow, Decimal128Type, Field, FieldRef, Int64Type, Schema};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use datafusion::physical_expr::{NullState, PhysicalExprRef};
use serde::{Deserialize, Serialize};

use super::moments::{Moments, Statistic};
use crate::call::ANY;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Aggregate {
    /// The sum of longs or decimals as a decimal of 38 digits, or [`OVERFLOWED`].
    Sum,
    Moments(Statistic),
    /// Another aggregate, computed afresh for each frame of a window. Subtracting the rows that leave
    /// would be faster, but a float that is huge or NaN would then spoil every later frame.
    Afresh(String),
}

/// No decimal has this value, and a sum keeps it for good.
const OVERFLOWED: i128 = i128::MIN;

impl Aggregate {
    /// `function`, fit for a frame that rows leave.
    pub fn sliding(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        let is_exact = matches!(function.name(), "count" | "min" | "max") || function.name() == Self::Sum.name();
        if is_exact { function } else { Arc::new(Self::Afresh(function.name().to_owned()).into()) }
    }
}

fn named(name: &str) -> Result<Arc<AggregateUDF>> {
    let moments = Statistic::ALL.map(|statistic| Arc::new(Aggregate::Moments(statistic).into()));
    let found = all_default_aggregate_functions().into_iter().chain(moments).find(|function| function.name() == name);
    found.ok_or_else(|| internal_datafusion_err!("there is no aggregate `{name}`"))
}

impl AggregateUDFImpl for Aggregate {
    /// DataFusion's optimiser assumes that whatever is named `sum` is its own.
    fn name(&self) -> &str {
        match self {
            Self::Sum => "exact_sum",
            Self::Moments(statistic) => statistic.name(),
            Self::Afresh(_) => "sliding",
        }
    }

    fn signature(&self) -> &Signature {
        &ANY
    }

    fn return_type(&self, arguments: &[Arrow]) -> Result<Arrow> {
        match (self, arguments) {
            (Self::Sum, [Arrow::Decimal128(_, scale)]) => Ok(Arrow::Decimal128(38, *scale)),
            (Self::Sum, _) => Ok(Arrow::Decimal128(38, 0)),
            (Self::Moments(_), _) => Ok(Arrow::Float64),
            (Self::Afresh(name), _) => named(name)?.return_type(arguments),
        }
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(match self {
            Self::Moments(_) => Moments::state_fields(arguments.name),
            _ => vec![Arc::new(Field::new(format!("{}[sum]", arguments.name), arguments.return_type().clone(), true))],
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self {
            Self::Sum => Box::new(Sum { total: 0, count: 0, result: arguments.return_field.data_type().clone() }),
            Self::Moments(statistic) => Box::new(Moments::new(*statistic, 1)),
            Self::Afresh(name) => Box::new(Afresh {
                function: named(name)?,
                result: arguments.return_field,
                schema: arguments.schema.clone(),
                exprs: arguments.exprs.to_vec(),
                fields: arguments.expr_fields.to_vec(),
                frame: VecDeque::new(),
            }),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        !matches!(self, Self::Afresh(_))
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if let Self::Moments(statistic) = self {
            return Ok(Box::new(Moments::new(*statistic, 0)));
        }
        Ok(Box::new(Sums {
            totals: vec![],
            seen: NullState::new(),
            result: arguments.return_field.data_type().clone(),
        }))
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
struct Sum {
    total: i128,
    count: usize,
    result: Arrow,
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

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.total = add(self.total, sum_of(&values[0]).wrapping_neg());
        self.count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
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

struct Sums {
    totals: Vec<i128>,
    seen: NullState,
    result: Arrow,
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
        let totals = match values[0].as_primitive_opt::<Int64Type>() {
            Some(longs) => longs.values().iter().map(|&long| i128::from(long)).collect(),
            None => values[0].as_primitive::<Decimal128Type>().values().clone(),
        };
        let kept = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
        let totals = Decimal128Array::new(totals, NullBuffer::union(values[0].nulls(), kept.as_ref()));
        Ok(vec![Arc::new(totals.with_data_type(self.result.clone()))])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.seen.size()
    }
}

#[derive(Debug)]
struct Afresh {
    function: Arc<AggregateUDF>,
    result: FieldRef,
    schema: Schema,
    exprs: Vec<PhysicalExprRef>,
    fields: Vec<FieldRef>,
    /// The arguments of the rows in the frame, in the batches in which they came.
    frame: VecDeque<Vec<ArrayRef>>,
}

impl Accumulator for Afresh {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.frame.push_back(values.to_vec());
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut leaving = values[0].len();
        while leaving > 0
            && let Some(oldest) = self.frame.pop_front()
        {
            let staying = oldest[0].len().saturating_sub(leaving);
            if staying > 0 {
                self.frame.push_front(oldest.iter().map(|column| column.slice(leaving, staying)).collect());
            }
            leaving = leaving.saturating_sub(oldest[0].len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.function.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: "",
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        })?;
        self.frame.iter().try_for_each(|batch| accumulator.update_batch(batch))?;
        accumulator.evaluate()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Err(internal_datafusion_err!("the aggregate of a window's frame has no partial state"))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.frame.capacity() * size_of::<Vec<ArrayRef>>()
    }
}

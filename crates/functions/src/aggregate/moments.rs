//! Variance, skewness and kurtosis, from central moments that are updated one value at a time.
//!
//! DataFusion's variance rounds differently in the last digit, which `describe` and `show` would print.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::datatypes::{DataType as Arrow, Field, FieldRef, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Statistic {
    SampleVariance,
    PopulationVariance,
    Skewness,
    Kurtosis,
}

/// The count, the mean, and the sums of the second, third and fourth powers of the deviations from it.
type State = [f64; 5];

impl Statistic {
    pub const ALL: [Self; 4] = [Self::SampleVariance, Self::PopulationVariance, Self::Skewness, Self::Kurtosis];

    pub fn name(self) -> &'static str {
        ["sample_variance", "population_variance", "skewness", "kurtosis"][self as usize]
    }

    fn of(self, [count, _, m2, m3, m4]: State) -> Option<f64> {
        match self {
            Self::SampleVariance => (count > 1.0).then(|| m2 / (count - 1.0)),
            Self::PopulationVariance => (count > 0.0).then(|| m2 / count),
            Self::Skewness => (m2 != 0.0).then(|| count.sqrt() * m3 / (m2 * m2 * m2).sqrt()),
            Self::Kurtosis => (m2 != 0.0).then(|| count * m4 / (m2 * m2) - 3.0),
        }
    }
}

fn update([count, mean, m2, m3, m4]: State, value: f64) -> State {
    let (count, delta) = (count + 1.0, value - mean);
    let step = delta / count;
    let (delta2, step2) = (delta * delta, step * step);
    let m2 = m2 + delta * (delta - step);
    let m3 = m3 - 3.0 * step * m2 + delta * (delta2 - step2);
    let m4 = m4 - 4.0 * step * m3 - 6.0 * step2 * m2 + delta * (delta * delta2 - step * step2);
    [count, mean + step, m2, m3, m4]
}

fn merge([n1, mean, a2, a3, a4]: State, [n2, other_mean, b2, b3, b4]: State) -> State {
    let (count, delta) = (n1 + n2, other_mean - mean);
    let step = if count == 0.0 { 0.0 } else { delta / count };
    let m2 = a2 + b2 + delta * step * n1 * n2;
    let m3 = a3 + b3 + step * step * delta * n1 * n2 * (n1 - n2) + 3.0 * step * (n1 * b2 - n2 * a2);
    let m4 = a4 + b4 + step * step * step * delta * n1 * n2 * (n1 * n1 - n1 * n2 + n2 * n2);
    let m4 = m4 + 6.0 * step * step * (n1 * n1 * b2 + n2 * n2 * a2) + 4.0 * step * (n1 * b3 - n2 * a3);
    [count, mean + step * n2, m2, m3, m4]
}

/// Accumulates any number of groups, or as an [`Accumulator`] just one.
#[derive(Debug)]
pub(super) struct Moments {
    statistic: Statistic,
    states: Vec<State>,
}

impl Moments {
    pub fn new(statistic: Statistic, groups: usize) -> Self {
        Self { statistic, states: vec![State::default(); groups] }
    }

    pub fn state_fields(name: &str) -> Vec<FieldRef> {
        (0..5).map(|at| Arc::new(Field::new(format!("{name}[{at}]"), Arrow::Float64, true))).collect()
    }
}

fn columns(states: &[State]) -> Vec<ArrayRef> {
    (0..5)
        .map(|at| Arc::new(Float64Array::from_iter_values(states.iter().map(|state| state[at]))) as ArrayRef)
        .collect()
}

impl GroupsAccumulator for Moments {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.states.resize(count, State::default());
        for (row, (value, &group)) in values[0].as_primitive::<Float64Type>().iter().zip(groups).enumerate() {
            if let Some(value) = value.filter(|_| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row)))
            {
                self.states[group] = update(self.states[group], value);
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.states.resize(count, State::default());
        let parts: [_; 5] = std::array::from_fn(|at| states[at].as_primitive::<Float64Type>());
        for (row, &group) in groups.iter().enumerate() {
            self.states[group] = merge(self.states[group], parts.map(|part| part.value(row)));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(
            emit.take_needed(&mut self.states)
                .into_iter()
                .map(|state| self.statistic.of(state))
                .collect::<Float64Array>(),
        ))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(columns(&emit.take_needed(&mut self.states)))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::new(self.statistic, 0), values[0].len());
        GroupsAccumulator::update_batch(&mut each, values, &Vec::from_iter(0..rows), filter, rows)?;
        Ok(columns(&each.states))
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<State>()
    }
}

impl Accumulator for Moments {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.states[0] = values[0].as_primitive::<Float64Type>().iter().flatten().fold(self.states[0], update);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.statistic.of(self.states[0]).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.states[0].map(ScalarValue::from).into())
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

//! Tells from the statistics in a file which runs of rows a query's filters rule out.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, Scalar};
use arrow::compute::kernels::cmp;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use firesteel_physical::ArrowBatch;
use serde::{Deserialize, Serialize};

use crate::filter::Filter;

/// A longer `IN` list is tested by its least and greatest values.
const MAX_LISTED: usize = 20;

/// Columns are positions in the decoder's schema. Rows that pass are tested again, so it may let extra ones by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pruner {
    All(Vec<Pruner>),
    Any(Vec<Pruner>),
    IsNull(usize),
    IsNotNull(usize),
    /// The batch holds one value.
    Compare(usize, Test, ArrowBatch),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Test {
    Below,
    AtMost,
    AtLeast,
    Above,
}

/// What is known of one column in each of some runs of rows. Null stands for unknown.
#[derive(Clone)]
pub struct Bounds {
    /// No value is less. It has the column's type, as does `max`.
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub has_null: BooleanArray,
    pub has_value: BooleanArray,
}

impl Default for Pruner {
    fn default() -> Self {
        Self::All(Vec::new())
    }
}

impl Pruner {
    /// `None` if statistics can tell nothing about `filter`. `position` finds a stored column by its name.
    pub fn new(filter: &Filter, position: &dyn Fn(&str) -> Option<usize>) -> Option<Self> {
        Self::of(filter, false, position)
    }

    /// Keeps the rows for which `filter` is true, or false if it is `negated`.
    fn of(filter: &Filter, negated: bool, position: &dyn Fn(&str) -> Option<usize>) -> Option<Self> {
        let inner = |filter| Self::of(filter, negated, position);
        match (filter, negated) {
            (Filter::Not(filter), _) => Self::of(filter, !negated, position),
            (Filter::And(left, right), false) | (Filter::Or(left, right), true) => {
                Some(Self::All(inner(left).into_iter().chain(inner(right)).collect()))
            }
            (Filter::And(left, right) | Filter::Or(left, right), _) => {
                Some(Self::Any(vec![inner(left)?, inner(right)?]))
            }
            (Filter::IsNull(name), false) => position(name).map(Self::IsNull),
            (Filter::IsNull(name), true) => position(name).map(Self::IsNotNull),
            (Filter::Compare(name, op, value), _) => {
                Self::comparison(position(name)?, if negated { op.negate()? } else { *op }, value)
            }
            (Filter::In(name, values), false) if values.len() <= MAX_LISTED => values
                .iter()
                .map(|value| Self::between(position(name)?, value, value))
                .collect::<Option<_>>()
                .map(Self::Any),
            (Filter::In(name, values), false) => {
                let least = values.iter().reduce(|a, b| if b < a { b } else { a })?;
                Self::between(position(name)?, least, values.iter().reduce(|a, b| if b > a { b } else { a })?)
            }
            (Filter::StartsWith(name, prefix), false) => {
                let mut after = prefix.clone();
                let last = char::from_u32(u32::from(after.pop()?) + 1)?;
                after.push(last);
                let [prefix, after] = [prefix.clone(), after].map(|text| ScalarValue::Utf8View(Some(text)));
                Self::between(position(name)?, &prefix, &after)
            }
            _ => None,
        }
    }

    fn comparison(column: usize, op: Operator, value: &ScalarValue) -> Option<Self> {
        let compare = |test| Self::compare(column, test, value);
        match op {
            Operator::Lt => compare(Test::Below),
            Operator::LtEq => compare(Test::AtMost),
            Operator::GtEq => compare(Test::AtLeast),
            Operator::Gt => compare(Test::Above),
            Operator::Eq | Operator::IsNotDistinctFrom => Self::between(column, value, value),
            Operator::NotEq => Some(Self::Any(vec![compare(Test::Below)?, compare(Test::Above)?])),
            _ => None,
        }
    }

    fn between(column: usize, least: &ScalarValue, greatest: &ScalarValue) -> Option<Self> {
        Some(Self::All(vec![
            Self::compare(column, Test::AtLeast, least)?,
            Self::compare(column, Test::AtMost, greatest)?,
        ]))
    }

    fn compare(column: usize, test: Test, value: &ScalarValue) -> Option<Self> {
        // Statistics leave out NaN, which is the greatest value to Spark, and writers differ on the two zeros.
        if value.is_null() || value.data_type().is_floating() || value.data_type().is_nested() {
            return None;
        }
        let value = RecordBatch::try_from_iter([("", value.to_array().ok()?)]).ok()?;
        Some(Self::Compare(column, test, ArrowBatch(value)))
    }

    pub fn columns(&self) -> BTreeSet<usize> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::IsNull(column) | Self::IsNotNull(column) | Self::Compare(column, ..) => [*column].into(),
        }
    }

    /// Whether each of `count` runs of rows may hold one that passes.
    pub fn may_match(&self, count: usize, bounds: &dyn Fn(usize) -> Option<Bounds>) -> Vec<bool> {
        let known: Vec<_> = self.columns().into_iter().filter_map(|column| Some((column, bounds(column)?))).collect();
        self.test(count, &known)
    }

    fn test(&self, count: usize, known: &[(usize, Bounds)]) -> Vec<bool> {
        let bounds = |column: &usize| known.iter().find(|(own, _)| own == column).map(|(_, bounds)| bounds);
        let unless_false = |answers: Option<&BooleanArray>| match answers.filter(|answers| answers.len() == count) {
            Some(answers) => answers.iter().map(|answer| answer != Some(false)).collect(),
            None => vec![true; count],
        };
        let both = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a && b).collect();
        let either = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a || b).collect();
        match self {
            Self::All(parts) => parts.iter().map(|part| part.test(count, known)).fold(vec![true; count], both),
            Self::Any(parts) => parts.iter().map(|part| part.test(count, known)).fold(vec![false; count], either),
            Self::IsNull(column) => unless_false(bounds(column).map(|bounds| &bounds.has_null)),
            Self::IsNotNull(column) => unless_false(bounds(column).map(|bounds| &bounds.has_value)),
            Self::Compare(column, test, ArrowBatch(value)) => {
                let value = Scalar::new(value.column(0));
                let passes = |Bounds { min, max, .. }: &Bounds| match test {
                    Test::Below => cmp::lt(min, &value).ok(),
                    Test::AtMost => cmp::lt_eq(min, &value).ok(),
                    Test::AtLeast => cmp::gt_eq(max, &value).ok(),
                    Test::Above => cmp::gt(max, &value).ok(),
                };
                both(
                    unless_false(bounds(column).and_then(passes).as_ref()),
                    Self::IsNotNull(*column).test(count, known),
                )
            }
        }
    }
}

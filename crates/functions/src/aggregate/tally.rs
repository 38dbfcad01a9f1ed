//! Aggregates that count each distinct value, of any type, by its bytes in Arrow's row format.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType as Arrow, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Literal, Result, SparkError};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::fold::{AnyFold, Fold, Shape, lists};
use super::helpers::{Bytes, decode, encode};
use super::{folded, folded_if, or_empty, ordered_by_one, within_group};
use crate::binder::Bind;
use crate::collation::is_collated;
use crate::error::{OrSpark, mismatch};
use crate::hash::{State, murmur3};
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

/// Up to this many values, Spark's table for `mode` keeps its first 64 slots, whose order decides ties.
const SMALL_TABLE: usize = 44;

pub(super) fn register(r: &mut Registry) {
    r.rule("collect_set collect_union", |b, [value]| {
        let (nulls, of_elements) = (b.modifiers.respect_nulls, b.name == "collect_union");
        let element = match &value.data_type {
            DataType::Array { element, .. } if of_elements => DataType::clone(element),
            _ if of_elements => return Err(b.wrong_type(&value, "an array")),
            own => own.clone(),
        };
        if element.contains(|inner| matches!(inner, DataType::Map { .. }) || is_collated(inner)) {
            return Err(mismatch(
                "UNSUPPORTED_INPUT_TYPE",
                format!("`{}` cannot compare maps or collated strings.", b.name),
            ));
        }
        let (tally, required) =
            if of_elements { (Tally::Union { nulls }, 1) } else { (Tally::Set, usize::from(!nulls)) };
        or_empty(b, folded_if(b, tally, [counted(b, value)?], 0..required, DataType::array(element, nulls))?)
    });
    r.rule("$frequent_items", |b, [value, capacity]| {
        let (capacity, result) =
            (capacity.as_integer().unwrap_or(1) as usize, DataType::array(value.data_type.clone(), value.nullable));
        folded_if(b, Tally::Frequent { capacity }, [counted(b, value)?], 0..0, result)
            .map(|items| items.with_nullable(false))
    });
    r.rule("mode", |b, []| {
        let (value, ascending) = ordered_by_one(b)?;
        mode(b, value, Some(ascending))
    })
    .prints_itself();
    r.rule("mode", |b, [value, deterministic]| {
        if !b.modifiers.order.is_empty() {
            return Err(within_group("WRONG_NUM_ORDERINGS", "`mode` takes a value or WITHIN GROUP, but not both."));
        }
        let condition = match b.evaluate(&deterministic)? {
            Some(ScalarValue::Boolean(Some(least))) => return mode(b, value, least.then_some(true)),
            Some(given) if given.is_null() => "DATATYPE_MISMATCH.UNEXPECTED_NULL",
            Some(_) => "UNEXPECTED_INPUT_TYPE",
            None => "NON_FOLDABLE_ARGUMENT",
        };
        Err(SparkError::analysis(condition, "The second argument of `mode` must be true or false."))
    })
    .defaults(&[Literal::Boolean(false)])
    .prints_itself();
}

/// The value in the one form that all its equals have.
fn counted(b: &Bind, value: Typed) -> Result<Typed> {
    match &value.data_type {
        own if own.contains(is_collated) => Err(b.unsupported_for(own)),
        own if own.contains(TypeClass::is_floating) => b.call("$normalize", [value]),
        _ => Ok(value),
    }
}

fn mode(b: &Bind, value: Typed, least: Option<bool>) -> Result<Typed> {
    if b.modifiers.distinct {
        return Err(within_group("DISTINCT_UNSUPPORTED", "`mode` counts repeats, so it cannot be DISTINCT."));
    }
    // Spark prints the opposite of the direction that was asked for.
    let sql = match least {
        Some(least) => format!("mode() WITHIN GROUP (ORDER BY {}{})", value.sql, if least { " DESC" } else { "" }),
        None => format!("mode({})", value.sql),
    };
    let own = value.data_type.clone();
    Ok(folded(b, Tally::Mode { least }, [counted(b, value)?], own)?.printed(sql))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Counts {
    counts: HashMap<Bytes, i64>,
    bytes: usize,
}

impl Counts {
    fn add(&mut self, value: &[u8], times: i64) {
        if let Some(count) = self.counts.get_mut(value) {
            *count += times;
        } else {
            self.counts.insert(value.into(), times);
            self.bytes += value.len();
        }
    }

    fn sorted(&self) -> Vec<Bytes> {
        let mut values: Vec<_> = self.counts.keys().cloned().collect();
        values.sort_unstable();
        values
    }

    fn heap(&self) -> usize {
        self.bytes + self.counts.capacity() * size_of::<(Bytes, i64)>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Tally {
    Set,
    /// The set of the elements of arrays.
    Union {
        nulls: bool,
    },
    /// Of values that tie: the least, the greatest or any.
    Mode {
        least: Option<bool>,
    },
    /// Misra and Gries's candidates for the values that make up more than one part in `capacity`.
    Frequent {
        capacity: usize,
    },
}

impl Tally {
    fn add(&self, state: &mut Counts, value: &[u8], times: i64) {
        match *self {
            Self::Frequent { capacity } if state.counts.len() >= capacity && !state.counts.contains_key(value) => {
                let least = state.counts.values().copied().fold(times, i64::min);
                state.add(value, times);
                state.counts.retain(|_, count| {
                    *count -= least;
                    *count > 0
                });
                state.bytes = state.counts.keys().map(|value| value.len()).sum();
            }
            _ => state.add(value, times),
        }
    }
}

impl Fold for Tally {
    type State = Counts;
    type Value = Vec<Bytes>;
    const NAME: &str = "tally";
    const GROWS: bool = true;

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Counts, usize) -> Result<()>> {
        let (values, offsets, skipped) = match self {
            Self::Union { nulls } => {
                let (list, offsets) = (arguments[0].as_list::<i32>(), arguments[0].as_list::<i32>().offsets());
                let values = list.values().slice(offsets[0] as usize, (offsets[list.len()] - offsets[0]) as usize);
                let skipped = values.logical_nulls().filter(|_| !nulls);
                (values, Some(offsets), skipped)
            }
            _ => (arguments[0].clone(), None, None),
        };
        let rows = encode(&[values], &[])?;
        Ok(move |state: &mut Counts, row: usize| {
            let [start, end] =
                [row, row + 1].map(|at| offsets.map_or(at, |offsets| (offsets[at] - offsets[0]) as usize));
            for at in (start..end).filter(|&at| skipped.as_ref().is_none_or(|nulls| nulls.is_valid(at))) {
                self.add(state, rows.row(at).data(), 1);
            }
            Ok(())
        })
    }

    fn merge(&self, state: &mut Counts, later: &Counts) -> Result<()> {
        let mut counts: Vec<_> = later.counts.iter().collect();
        // The order decides which candidates are dropped, and must be the same at every run.
        if let Self::Frequent { .. } = self {
            counts.sort_unstable();
        }
        counts.into_iter().for_each(|(value, &times)| self.add(state, value, times));
        Ok(())
    }

    fn value(&self, state: &mut Counts) -> Vec<Bytes> {
        let Self::Mode { least } = self else { return state.sorted() };
        let most = state.counts.values().max();
        let tied = state.counts.iter().filter(|(_, count)| Some(*count) == most).map(|(value, _)| value);
        match least {
            None if state.counts.len() <= SMALL_TABLE => tied.cloned().collect::<BTreeSet<_>>().into_iter().collect(),
            Some(false) => tied.max().into_iter().cloned().collect(),
            _ => tied.min().into_iter().cloned().collect(),
        }
    }

    /// Spark promises no order, but people compare outputs, so common types follow the order of its hash tables.
    fn array(&self, groups: Vec<Vec<Bytes>>, shape: &Shape) -> Result<ArrayRef> {
        let element = match (self, &shape.arguments[0]) {
            (Self::Union { .. }, Arrow::List(item)) => item.data_type(),
            (_, own) => own,
        };
        let values = decode(groups.iter().flatten(), std::slice::from_ref(element))?.remove(0);
        let (hashes, mut order, mut start) = (java_hashes(&values)?, Vec::new(), 0);
        for group in &groups {
            let (own, first) = (start..start + group.len() as u32, order.len());
            start = own.end;
            match self {
                Self::Mode { .. } => {
                    order.push(own.min_by_key(|&at| 0i32.mix(&hashes[at as usize].to_le_bytes()) & 63))
                }
                _ => {
                    let buckets = (group.len() * 4 / 3 + 1).next_power_of_two().max(16);
                    order.extend(own.map(Some));
                    order[first..].sort_by_key(|at| {
                        let hash = hashes[at.unwrap_or(0) as usize];
                        let spread = hash ^ (hash as u32 >> 16) as i32;
                        (spread as usize & (buckets - 1), spread)
                    });
                }
            }
        }
        let values = take(&values, &UInt32Array::from(order), None).or_spark()?;
        if let Self::Mode { .. } = self {
            Ok(values)
        } else {
            lists(values, groups.iter().map(|group| Some(group.len())))
        }
    }

    fn heap(state: &Counts) -> usize {
        state.heap()
    }
}

/// The JVM's hash code of each number, date or string. Other values all get zero.
fn java_hashes(values: &ArrayRef) -> Result<Vec<i32>> {
    let halves = |long: i64| i32::try_from(long).unwrap_or((long ^ long >> 32) as i32);
    Ok(match values.data_type() {
        Arrow::Utf8View => {
            let hashes = murmur3(std::slice::from_ref(values), values.len())?.into_iter().enumerate();
            hashes.map(|(at, hash)| if values.is_valid(at) { hash } else { 0 }).collect()
        }
        Arrow::Float64 => values
            .as_primitive::<Float64Type>()
            .iter()
            .map(|value| halves(value.unwrap_or(0.0).to_bits() as i64))
            .collect(),
        own if own.is_integer() || matches!(own, Arrow::Date32 | Arrow::Timestamp(..)) => {
            let longs = cast(values, &Arrow::Int64).or_spark()?;
            longs.as_primitive::<Int64Type>().iter().map(|long| halves(long.unwrap_or(0))).collect()
        }
        _ => vec![0; values.len()],
    })
}

/// Another aggregate, over the distinct rows of its arguments.
#[derive(Debug)]
pub(super) struct Distinct(pub Arc<dyn AnyFold>);

impl Fold for Distinct {
    type State = Counts;
    type Value = Vec<Bytes>;
    const NAME: &str = "distinct";
    const GROWS: bool = true;

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Counts, usize) -> Result<()>> {
        let rows = encode(arguments, &[])?;
        Ok(move |state: &mut Counts, row: usize| {
            state.add(rows.row(row).data(), 1);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Counts, later: &Counts) -> Result<()> {
        Tally::Set.merge(state, later)
    }

    fn value(&self, state: &mut Counts) -> Vec<Bytes> {
        state.sorted()
    }

    fn array(&self, groups: Vec<Vec<Bytes>>, shape: &Shape) -> Result<ArrayRef> {
        let mut end = 0;
        let frames = groups.iter().map(|group| {
            end += group.len();
            end - group.len()..end
        });
        self.0.over(&decode(groups.iter().flatten(), &shape.arguments)?, &frames.collect::<Vec<_>>(), shape)
    }

    fn heap(state: &Counts) -> usize {
        state.heap()
    }
}

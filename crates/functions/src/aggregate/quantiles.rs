//! Percentiles and histograms. All work on doubles, and a date, time or interval counts as its number of units.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringArray, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType as Arrow, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Literal, Result, SparkError, StructField};
use serde::{Deserialize, Serialize};

use super::digests::{Histogram, Summary};
use super::fold::{Fold, Shape, lists};
use super::{again, folded, numeric, ordered_by_one, whole_partition, widest, within};
use crate::binder::Bind;
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{TypeClass, to_arrow};

pub(super) fn register(r: &mut Registry) {
    r.rule("median", |b, [value]| {
        whole_partition(b)?;
        again(b, "percentile", [value, Typed::value(0.5, DataType::Double)])
    });
    r.rule("percentile", |b, [value, fractions, frequency]| percentile(b, value, fractions, frequency, false))
        .defaults(&[Literal::Long(1)]);
    r.rule("percentile_cont percentile_disc", |b, [fractions]| {
        let (value, ascending) = ordered_by_one(b)?;
        let order = format!("{}{}", value.sql, if ascending { "" } else { " DESC" });
        let sql = format!("{}({}) WITHIN GROUP (ORDER BY {order})", b.name, fractions.sql);
        whole_partition(b)?;
        Ok(percentile(b, value, fractions, Typed::long(1), !ascending)?.printed(sql))
    })
    .prints_itself();
    r.rule("approx_percentile percentile_approx", |b, [value, fractions, accuracy]| {
        let accuracy = within(b, whole(b, accuracy)?, 1..=i32::MAX.into(), "accuracy")?;
        again(b, "$quantiles", [value, fractions, Typed::value(1.0 / accuracy as f64, DataType::Double)])
    })
    .defaults(&[Literal::Integer(10_000)]);
    r.rule("$quantiles", |b, [value, fractions, error]| {
        let Some(&ScalarValue::Float64(Some(error))) = error.as_constant() else {
            return Err(b.wrong_type(&error, "a constant"));
        };
        let (value, own) = measured(b, value)?;
        let (fractions, result) = Fractions::of(b, fractions, own)?;
        folded(b, Summary { fractions, error: error.to_bits() }, [value], result)
    });
    r.rule("histogram_numeric", |b, [value, bins]| {
        let bins = within(b, b.coerce(bins, &DataType::Integer)?, 2..=i32::MAX.into(), "number of bins")? as usize;
        let (value, own) = measured(b, value)?;
        let bin = [StructField::new("x", own, true), StructField::new("y", DataType::Double, true)];
        folded(b, Histogram { bins }, [value], DataType::array(DataType::Struct(bin.into_iter().collect()), true))
    });
}

fn whole(b: &Bind, value: Typed) -> Result<Typed> {
    if value.data_type.is_numeric() && !value.data_type.is_integral() {
        return Err(b.wrong_type(&value, "an integer"));
    }
    b.coerce(value, &DataType::Long)
}

/// A value that [`to_doubles`] can read, and the type that it had.
fn measured(b: &Bind, value: Typed) -> Result<(Typed, DataType)> {
    if to_arrow(&value.data_type).is_temporal() && value.data_type != DataType::CalendarInterval {
        let own = value.data_type.clone();
        return Ok((value, own));
    }
    let value = numeric(b, value)?;
    let own = value.data_type.clone();
    Ok((b.cast(value, &DataType::Double)?, own))
}

fn percentile(b: &Bind, value: Typed, fractions: Typed, frequency: Typed, descending: bool) -> Result<Typed> {
    if value.data_type.is_datetime() {
        return Err(b.wrong_type(&value, "a number, an interval or a time of day"));
    }
    let (value, own) = measured(b, value)?;
    let (fractions, result) =
        Fractions::of(b, fractions, if own.is_numeric() { DataType::Double } else { widest(own) })?;
    let percentile = Percentile { fractions, descending, discrete: b.name == "percentile_disc" };
    folded(b, percentile, [value, whole(b, frequency)?], result)
}

/// The bits of each.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Fractions(Vec<u64>);

impl Fractions {
    /// Also gives the type of the result, which is an array of `element` if the fractions are one.
    fn of(b: &Bind, given: Typed, element: DataType) -> Result<(Self, DataType)> {
        let (given, result) = match &given.data_type {
            DataType::Array { .. } => {
                (b.cast(given, &DataType::array(DataType::Double, true))?, DataType::array(element, false))
            }
            _ => (b.coerce(given, &DataType::Double)?, element),
        };
        let fractions: Vec<_> = match b.constant(given.clone())?.as_constant() {
            Some(ScalarValue::List(list)) if list.is_valid(0) => {
                list.value(0).as_primitive::<Float64Type>().iter().collect()
            }
            Some(&ScalarValue::Float64(Some(fraction))) => vec![Some(fraction)],
            _ => return Err(mismatch("UNEXPECTED_NULL", "A percentile's fraction cannot be null.")),
        };
        let bits = fractions.into_iter().map(|fraction| match fraction {
            Some(fraction @ 0.0..=1.0) => Ok(f64::to_bits(fraction)),
            Some(_) => Err(mismatch("VALUE_OUT_OF_RANGE", "A percentile's fraction must be from 0 to 1.")),
            None => Err(b.wrong_type(&given, "an array with no null")),
        });
        Ok((Self(bits.collect::<Result<_>>()?), result))
    }

    /// Null if there is no fraction, or no `quantile`.
    pub fn map(&self, quantile: impl Fn(f64) -> Option<f64>) -> Option<Vec<f64>> {
        self.0.first()?;
        self.0.iter().map(|&bits| quantile(f64::from_bits(bits))).collect()
    }
}

/// The integer that has the same bits as a date, time or interval.
fn units(data_type: &Arrow) -> Arrow {
    if data_type.primitive_width() == Some(4) { Arrow::Int32 } else { Arrow::Int64 }
}

fn reinterpret(array: &ArrayRef, to: Arrow) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(to).build().or_spark()?))
}

/// NaN comes out with the bits that sort last.
pub(super) fn to_doubles(array: &ArrayRef) -> Result<ScalarBuffer<f64>> {
    let numbers = if array.data_type().is_temporal() { &reinterpret(array, units(array.data_type()))? } else { array };
    let doubles = cast(numbers, &Arrow::Float64).or_spark()?;
    let values = doubles.as_primitive::<Float64Type>().values().iter();
    Ok(values.map(|&value| if value.is_nan() { f64::NAN } else { value }).collect())
}

pub(super) fn from_doubles(doubles: Float64Array, to: &Arrow) -> Result<ArrayRef> {
    match to {
        // By way of the shortest text, which has none of a double's spurious digits.
        Arrow::Decimal128(..) => {
            cast(&doubles.iter().map(|value| Some(value?.to_string())).collect::<StringArray>(), to).or_spark()
        }
        Arrow::Int64 => Ok(Arc::new(doubles.unary::<_, Int64Type>(|value| value as i64))),
        _ if to.is_temporal() => reinterpret(&from_doubles(doubles, &units(to))?, to.clone()),
        _ => cast(&doubles, to).or_spark(),
    }
}

pub(super) fn quantile_array(quantiles: Vec<Option<Vec<f64>>>, shape: &Shape) -> Result<ArrayRef> {
    let Arrow::List(item) = &shape.result else {
        return from_doubles(quantiles.iter().map(|one| Some(one.as_ref()?[0])).collect(), &shape.result);
    };
    let values = from_doubles(quantiles.iter().flatten().flatten().copied().collect(), item.data_type())?;
    lists(values, quantiles.iter().map(|list| list.as_ref().map(Vec::len)))
}

/// Keeps every distinct value, with its frequency.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Percentile {
    fractions: Fractions,
    descending: bool,
    /// Takes one of the values, and nothing between two.
    discrete: bool,
}

impl Percentile {
    fn make_room(&self, counts: &mut Vec<(f64, i64)>, more: usize) {
        if counts.len() >= 1024 && counts.len() + more > counts.capacity() {
            self.compact(counts);
            counts.reserve(counts.len() + more);
        }
    }
}

impl Fold for Percentile {
    type State = Vec<(f64, i64)>;
    type Value = Option<Vec<f64>>;
    const NAME: &str = "percentile";
    const GROWS: bool = true;

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize) -> Result<()>> {
        let (values, frequencies) = (to_doubles(&arguments[0])?, arguments[1].as_primitive::<Int64Type>().values());
        Ok(move |counts: &mut Self::State, row: usize| {
            if frequencies[row] < 0 {
                let message = format!("A percentile's frequencies cannot be negative, as {} is.", frequencies[row]);
                return Err(SparkError::illegal_argument("NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION", message));
            }
            self.make_room(counts, 1);
            counts.extend((frequencies[row] > 0).then(|| (values[row], frequencies[row])));
            Ok(())
        })
    }

    fn merge(&self, counts: &mut Self::State, later: &Self::State) -> Result<()> {
        self.make_room(counts, later.len());
        counts.extend(later);
        Ok(())
    }

    /// This sort takes linear time over what it sorted before.
    fn compact(&self, counts: &mut Self::State) {
        counts.sort_by(|a, b| if self.descending { b.0.total_cmp(&a.0) } else { a.0.total_cmp(&b.0) });
        counts.dedup_by(|next, kept| {
            let same = next.0.to_bits() == kept.0.to_bits();
            kept.1 = kept.1.saturating_add(if same { next.1 } else { 0 });
            same
        });
    }

    fn value(&self, counts: &mut Self::State) -> Self::Value {
        self.compact(counts);
        let so_far = counts.iter().scan(0.0, |total, (_, count)| {
            *total += *count as f64;
            Some(*total)
        });
        let so_far: Vec<_> = so_far.collect();
        let total = *so_far.last()?;
        let at = |rank: f64| counts[so_far.partition_point(|&count| count < rank).min(counts.len() - 1)].0;
        self.fractions.map(|fraction| {
            let position = (total - 1.0) * fraction;
            let (below, above) = (position.floor(), position.ceil());
            Some(match (at(below + 1.0), at(above + 1.0)) {
                _ if self.discrete => at((total * fraction).ceil()),
                (low, high) if low == high => low,
                (low, high) => (above - position) * low + (position - below) * high,
            })
        })
    }

    fn array(&self, quantiles: Vec<Self::Value>, shape: &Shape) -> Result<ArrayRef> {
        quantile_array(quantiles, shape)
    }

    fn heap(counts: &Self::State) -> usize {
        counts.capacity() * size_of::<(f64, i64)>()
    }
}

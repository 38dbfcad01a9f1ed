//! `sequence`, of integers, dates or timestamps.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::IntervalMonthDayNanoType;
use firesteel_plan::{DataType, Result, SparkError};

use super::Span;
use crate::Zone;
use crate::binder::Bind;
use crate::calendar::DAY;
use crate::call::{Arguments, Call};
use crate::cast::intervals::ticks;
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::scalar::arrays::limited;
use crate::typed::Typed;
use crate::types::{TypeClass, item, to_arrow};

pub(super) fn register(r: &mut Registry) {
    r.declare("sequence", 2..=3, Box::new(bind)).kernel(sequence).fallible();
}

fn bind(b: &Bind, mut bounds: Vec<Typed>) -> Result<Typed> {
    let interval = bounds.pop_if(|step| step.data_type.is_interval());
    let common = b.common_type(bounds.iter().map(|bound| &bound.data_type));
    let suits = |common: &DataType| match common.is_datetime() {
        true => bounds.len() == 2,
        false => common.is_integral() && interval.is_none(),
    };
    let Some(common) = common.filter(suits) else {
        let message = "`sequence` needs integers, or two dates or timestamps with an interval as their step.";
        return Err(mismatch("SEQUENCE_WRONG_INPUT_TYPES", message));
    };
    let bounds = bounds.into_iter().map(|bound| b.cast(bound, &common)).chain(interval.map(Ok));
    b.kernel(bounds.collect::<Result<Vec<_>>>()?, DataType::array(common, false))
}

fn sequence(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (element, nulls) = (&call.arguments[0], arguments.nulls());
    let calendar = arguments.arrays.get(2).and_then(|steps| steps.as_primitive_opt::<IntervalMonthDayNanoType>());
    let numbers = arguments.arrays.iter().take(if calendar.is_some() { 2 } else { 3 }).map(ticks);
    let numbers = numbers.collect::<Result<Vec<_>>>()?;
    let (mut values, mut offsets) = (vec![], vec![0]);
    for row in 0..arguments.rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let number = |at: usize| numbers[at].value(arguments.at(at, row));
            let (start, stop) = (number(0), number(1));
            let forwards = if start <= stop { 1 } else { -1 };
            let step = match call.arguments.get(2) {
                _ if let Some(steps) = calendar => steps.value(arguments.at(2, row)).into(),
                Some(DataType::YearMonthInterval { .. }) => Span([number(2), 0, 0]),
                Some(DataType::DayTimeInterval { .. }) => Span::of_micros(number(2)),
                Some(_) => Span([0, 0, number(2)]),
                None if element.is_datetime() => Span([0, forwards, 0]),
                None => Span([0, 0, forwards]),
            };
            let zone = if *element == DataType::Timestamp { call.zone } else { Zone::UTC };
            match (element, step.0) {
                (DataType::Date, [0, 0, _]) => {
                    return Err(SparkError::illegal_argument(
                        "_LEGACY_ERROR_TEMP_3242",
                        "Dates need a step of a day or more.",
                    ));
                }
                (DataType::Date, [0, days, 0]) => count(&mut values, start, stop, days)?,
                (DataType::Date, _) => {
                    let first = values.len();
                    walk(&mut values, start.saturating_mul(DAY), stop.saturating_mul(DAY), step, zone)?;
                    values[first..].iter_mut().for_each(|time| *time = time.div_euclid(DAY));
                }
                (_, [0, 0, step]) => count(&mut values, start, stop, step)?,
                _ => walk(&mut values, start, stop, step, zone)?,
            }
        }
        offsets.push(values.len() as i32);
    }
    let values = arrow_cast(&Int64Array::from(values), &to_arrow(element)).or_spark()?;
    let list = ListArray::try_new(item(to_arrow(element)), OffsetBuffer::new(offsets.into()), values, nulls);
    Ok(Arc::new(list.or_spark()?))
}

/// How many steps fit, after checking that they lead the right way and that there is room for them.
fn steps(used: usize, start: i64, stop: i64, step: i128) -> Result<i64> {
    let distance = i128::from(stop) - i128::from(start);
    if distance != 0 && step.signum() != distance.signum() {
        return Err(SparkError::illegal_argument("", "The step of a sequence must lead from its start to its end."));
    }
    let steps = usize::try_from(distance.checked_div(step).unwrap_or(0)).unwrap_or(usize::MAX);
    limited(steps.saturating_add(used + 1)).map(|_| steps as i64)
}

fn count(values: &mut Vec<i64>, start: i64, stop: i64, step: i64) -> Result<()> {
    let last = steps(values.len(), start, stop, step.into())?;
    values.extend((0..=last).map(|index| start.wrapping_add(index.wrapping_mul(step))));
    Ok(())
}

/// Each time is a multiple of the step after the start, so that the end of a short month does not stick.
fn walk(values: &mut Vec<i64>, start: i64, stop: i64, step: Span, zone: Zone) -> Result<()> {
    let [months, days, micros] = step.0.map(i128::from);
    let shortest = (months * 28 + days) * i128::from(DAY) + micros;
    // Days on which the clocks change are shorter still.
    let most = steps(values.len(), start, stop, shortest)? + i64::from(start != stop);
    let times = (0..=most).map_while(|index| step.times(index)?.after(start, zone));
    values.extend(times.take_while(|&time| if shortest < 0 { time >= stop } else { time <= stop }));
    Ok(())
}

//! Casts to and from intervals. A value that does not fit is an error even with ANSI mode off.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, IntervalMonthDayNanoArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType as Arrow, Decimal128Type, DurationMicrosecondType, Int64Type, IntervalYearMonthType};
use datafusion::common::ScalarValue;
use firesteel_plan::parser::{parse_interval, parse_interval_fields};
use firesteel_plan::{DataType, IntervalField, Result, SparkError};

use super::{Mode, cast_array};
use crate::Zone;
use crate::decimal::{self, Rounding};
use crate::error::OrSpark;
use crate::text::interval_unit;
use crate::types::{TypeClass, to_scalar};

/// The months or microseconds of intervals.
pub(crate) fn ticks(array: &ArrayRef) -> Result<Int64Array> {
    Ok(match array.as_primitive_opt::<IntervalYearMonthType>() {
        Some(months) => months.unary(i64::from),
        None => arrow_cast(array, &Arrow::Int64).or_spark()?.as_primitive::<Int64Type>().clone(),
    })
}

/// The ticks, if an interval of this type holds so many.
#[inline]
pub(crate) fn fit(ticks: i128, interval: &DataType) -> Option<i64> {
    match interval {
        DataType::YearMonthInterval { .. } => i32::try_from(ticks).ok().map(i64::from),
        _ => ticks.try_into().ok(),
    }
}

/// The ticks must [`fit`].
pub(crate) fn from_ticks(ticks: Int64Array, interval: &DataType) -> ArrayRef {
    match interval {
        DataType::YearMonthInterval { .. } => Arc::new(ticks.unary::<_, IntervalYearMonthType>(|months| months as i32)),
        _ => Arc::new(ticks.reinterpret_cast::<DurationMicrosecondType>()),
    }
}

fn fields(data_type: &DataType) -> Option<(IntervalField, IntervalField)> {
    match *data_type {
        DataType::YearMonthInterval { start, end } | DataType::DayTimeInterval { start, end } => Some((start, end)),
        _ => None,
    }
}

/// Drops what is finer than the last field. Seconds keep their fraction.
fn truncated(ticks: i64, end: IntervalField) -> i64 {
    if end == IntervalField::Second { ticks } else { ticks - ticks % interval_unit(end) }
}

/// A number counts the interval's last field.
pub(super) fn convert(array: &ArrayRef, from: &DataType, to: &DataType, mode: Mode) -> Result<ArrayRef> {
    let mode = if mode == Mode::Try { mode } else { Mode::Ansi };
    let or_null = |ticks: Result<i64>| if mode == Mode::Try { Ok(ticks.ok()) } else { ticks.map(Some) };
    let ticks = match (fields(from), fields(to)) {
        (None, None) => return Ok(calendar_intervals(array)),
        (Some(_), Some((_, end))) => ticks(array)?.unary(|ticks| truncated(ticks, end)),
        (Some((_, IntervalField::Second)), None) if to.is_decimal() => {
            let seconds: Decimal128Array = ticks(array)?.unary(i128::from);
            let seconds: ArrayRef = Arc::new(seconds.with_data_type(Arrow::Decimal128(19, 6)));
            return cast_array(&seconds, &DataType::Decimal { precision: 19, scale: 6 }, to, mode, Zone::UTC);
        }
        (Some((_, end)), None) => {
            let counts: ArrayRef = Arc::new(ticks(array)?.unary::<_, Int64Type>(|ticks| ticks / interval_unit(end)));
            return cast_array(&counts, &DataType::Long, to, mode, Zone::UTC);
        }
        (None, Some((start, end))) if *from == DataType::String => {
            let parse = |text| or_null(parse_interval_fields(text, start, end));
            array.as_string_view().iter().map(|text| text.map_or(Ok(None), parse)).collect::<Result<_>>()?
        }
        (None, Some((_, end))) => {
            let (precision, scale) = from.digits().unwrap_or_default();
            let numbers = arrow_cast(array, &Arrow::Decimal128(precision, scale)).or_spark()?;
            let exact = |number| {
                let ticks = decimal::wide(number, 0)? * decimal::wide(interval_unit(end).into(), 0)?;
                fit(decimal::divide_wide(ticks, decimal::wide(1, scale.into())?)?, to)
            };
            let convert = |number| or_null(exact(number).ok_or_else(|| overflow(number, scale, to)));
            let numbers = numbers.as_primitive::<Decimal128Type>().iter();
            numbers.map(|number| number.map_or(Ok(None), convert)).collect::<Result<_>>()?
        }
    };
    Ok(from_ticks(ticks, to))
}

fn overflow(number: i128, scale: i8, to: &DataType) -> SparkError {
    let whole = decimal::shift(number, -i32::from(scale), Rounding::HalfUp).unwrap_or(number);
    let message = format!("{whole} is outside the range of {}. Use `try_cast` to get NULL instead.", to.sql());
    SparkError::arithmetic("CAST_OVERFLOW", message)
}

/// Text that is no interval becomes null in every mode.
fn calendar_intervals(texts: &dyn Array) -> ArrayRef {
    let parse = |text: Option<&str>| match to_scalar(&parse_interval(text?).ok()?) {
        Ok(ScalarValue::IntervalMonthDayNano(interval)) => interval,
        _ => None,
    };
    Arc::new(texts.as_string_view().iter().map(parse).collect::<IntervalMonthDayNanoArray>())
}

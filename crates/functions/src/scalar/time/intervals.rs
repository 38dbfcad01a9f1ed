//! Functions that make intervals, and take them apart.
//!
//! An interval with fields is a count of *ticks*: months if it has years or months, and otherwise microseconds. A
//! calendar interval has three counts: months, days and microseconds.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Decimal128Type, IntervalMonthDayNano};
use firesteel_plan::{DataType, Literal, Result};

use super::dates::null_unless_ansi;
use super::{Span, required, too_large, tried};
use crate::binder::Bind;
use crate::calendar::{DAY, HOUR, MINUTE};
use crate::cast::intervals::{fit, from_ticks, ticks};
use crate::registry::Registry;
use crate::rows::{Interval, Micros, Months, Output, Seconds};
use crate::typed::Typed;

pub(super) const OVERFLOW: &str = "INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION";
pub(super) const OVERFLOW_IN_SUM: &str = "INTERVAL_ARITHMETIC_OVERFLOW.WITH_SUGGESTION";

pub(super) fn register(r: &mut Registry) {
    let mut zeros = vec![Literal::Integer(0); 6];
    zeros.push(Literal::Decimal { unscaled: 0, precision: 18, scale: 6 });
    r.try_rows::<(i32, i32), Months>("make_ym_interval", |call, (years, months)| {
        required(call, years.checked_mul(12).and_then(|whole| whole.checked_add(months)), || too_large(OVERFLOW, call))
    })
    .defaults(&zeros[..2]);
    r.try_rows::<(i32, i32, i32, Seconds), Micros>("make_dt_interval", |call, (days, hours, minutes, seconds)| {
        let micros = i128::from(days) * i128::from(DAY) + clock(hours, minutes, seconds);
        required(call, micros.try_into().ok(), || too_large(OVERFLOW, call))
    })
    .defaults(&zeros[3..]);
    r.try_rows::<(i32, i32, i32, i32, i32, i32, Seconds), Interval>("$make_interval", |call, fields| {
        let (years, months, weeks, days, hours, minutes, seconds) = fields;
        let (months, days) = (i64::from(years) * 12 + i64::from(months), i64::from(weeks) * 7 + i64::from(days));
        match clock(hours, minutes, seconds).try_into().ok().and_then(|micros| Span([months, days, micros]).interval())
        {
            None => call.fail(|| too_large("ARITHMETIC_OVERFLOW", call)),
            interval => Ok(interval),
        }
    });
    r.rule("make_interval", make_interval).defaults(&zeros);
    r.rule("try_make_interval", make_interval).defaults(&zeros[1..]);

    r.rows::<Months, i32>("$months", |_, months| months);
    r.rows::<Micros, i32>("$days", |_, micros| (micros / DAY) as i32);
    r.rows::<Micros, i64>("$micros", |_, micros| micros);
    r.rule("$ticks", |b, [interval]| b.kernel([interval], DataType::Long))
        .kernel(|_, arguments| Ok(Arc::new(ticks(&arguments.arrays[0])?)));
    // A total of ticks, as an interval of the second argument's type.
    r.rule("$from_ticks", |b, [total, target]| {
        b.kernel([b.cast(total, &DataType::Decimal { precision: 38, scale: 0 })?], target.data_type)
    })
    .kernel(|call, arguments| {
        let totals = arguments.arrays[0].as_primitive::<Decimal128Type>();
        let fitted = |total| required(call, fit(total, &call.result), || too_large(OVERFLOW_IN_SUM, call));
        let ticks = totals.iter().map(|total| total.map_or(Ok(None), fitted));
        Ok(from_ticks(ticks.collect::<Result<_>>()?, &call.result))
    })
    .fallible();
}

pub(super) fn has_fields(data_type: &DataType) -> bool {
    matches!(data_type, DataType::YearMonthInterval { .. } | DataType::DayTimeInterval { .. })
}

fn clock(hours: i32, minutes: i32, micros: i128) -> i128 {
    i128::from(i64::from(hours) * HOUR) + i128::from(i64::from(minutes) * MINUTE) + micros
}

fn make_interval(b: &Bind, fields: [Typed; 7]) -> Result<Typed> {
    let (lenient, seconds) = (tried(b), Seconds::data_type());
    // Even `try_make_interval` casts its arguments as the session does.
    let fields =
        (0..).zip(fields).map(|(at, field)| b.coerce(field, if at < 6 { &DataType::Integer } else { &seconds }));
    Ok(null_unless_ansi(lenient.mode, lenient.call("$make_interval", fields.collect::<Result<Vec<_>>>()?)?))
}

impl From<IntervalMonthDayNano> for Span {
    fn from(interval: IntervalMonthDayNano) -> Self {
        Self([interval.months.into(), interval.days.into(), interval.nanoseconds / 1000])
    }
}

impl Span {
    pub(super) fn interval(self) -> Option<IntervalMonthDayNano> {
        let [months, days, micros] = self.0;
        Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?))
    }
}

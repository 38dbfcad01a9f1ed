//! Dates, timestamps and intervals.
//!
//! Months and days move the local clock, and shorter units move the instant. Kernels are written for instants in the
//! call's zone, and a timestamp with no zone passes through them as one in UTC, whose clock never changes.

mod arithmetic;
mod dates;
mod extract;
mod formats;
mod intervals;
mod sequence;
mod time_of_day;
mod timestamps;

pub(super) use arithmetic::{add, divide, multiply, negate};
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Result, SparkError};

use crate::binder::Bind;
use crate::calendar::{Civil, DAY};
use crate::call::Call;
use crate::cast::Mode;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::{Binder, Zone};

pub(super) fn register(r: &mut Registry) {
    arithmetic::register(r);
    dates::register(r);
    extract::register(r);
    formats::register(r);
    intervals::register(r);
    sequence::register(r);
    time_of_day::register(r);
    timestamps::register(r);
}

fn now(b: &Binder) -> Typed {
    Typed::value(ScalarValue::TimestampMicrosecond(Some(b.now), Some("UTC".into())), DataType::Timestamp)
}

/// For a parameter to which Spark casts nothing but `NULL`.
fn expect(b: &Bind, value: Typed, accepts: fn(&DataType) -> bool, wanted: &str) -> Result<Typed> {
    if value.data_type == DataType::Null || accepts(&value.data_type) {
        Ok(value)
    } else {
        Err(b.wrong_type(&value, wanted))
    }
}

fn is_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp | DataType::TimestampNtz)
}

/// The binder for a function that gives null in place of an error if its name starts with `try_`.
fn tried(b: &Bind) -> Binder {
    b.with_mode(if b.name.starts_with("try_") { Mode::Try } else { b.mode })
}

/// A missing result is an error even with ANSI mode off. Only the `try_` functions give null.
fn required<T>(call: &Call, result: Option<T>, error: impl FnOnce() -> SparkError) -> Result<Option<T>> {
    if result.is_some() || call.mode == Mode::Try { Ok(result) } else { Err(error()) }
}

/// Spark has several conditions for an overflow, and in places none.
fn too_large(condition: &str, call: &Call) -> SparkError {
    SparkError::arithmetic(condition, format!("The result is outside the range of {}.", call.result.sql()))
}

/// Applies `change` to an instant. A timestamp with no zone goes there and back through UTC.
fn on_the_clock(b: &Binder, time: Typed, change: impl FnOnce(&Binder, Typed) -> Result<Typed>) -> Result<Typed> {
    if time.data_type != DataType::TimestampNtz {
        return change(b, time);
    }
    let utc = in_utc(b);
    utc.cast(change(&utc, time)?, &DataType::TimestampNtz)
}

/// A binder whose casts between the two kinds of timestamp keep the microseconds as they are.
fn in_utc(b: &Binder) -> Binder {
    Binder { zone: Zone::UTC, ..b.clone() }
}

/// Months, days and microseconds, which are added in that order.
#[derive(Clone, Copy)]
struct Span([i64; 3]);

impl Span {
    /// Its whole days count as days of the calendar.
    fn of_micros(micros: i64) -> Self {
        Self([0, micros / DAY, micros % DAY])
    }

    fn times(self, factor: i64) -> Option<Self> {
        let [months, days, micros] = self.0.map(|part| part.checked_mul(factor));
        Some(Self([months?, days?, micros?]))
    }

    fn after(self, mut time: i64, zone: Zone) -> Option<i64> {
        let [months, days, micros] = self.0;
        if months != 0 {
            let local = zone.to_local(time);
            let date = Civil::from_days(local.div_euclid(DAY)).plus_months(i32::try_from(months).ok()?.into());
            time = zone.to_utc_near(date.days().checked_mul(DAY)?.checked_add(local.rem_euclid(DAY))?, time);
        }
        if days != 0 {
            time = zone.to_utc_near(zone.to_local(time).checked_add(days.checked_mul(DAY)?)?, time);
        }
        time.checked_add(micros)
    }
}

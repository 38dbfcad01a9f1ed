//! `+` and `-` on dates, timestamps and intervals. Months and days move the local clock, and shorter units the instant.

use firesteel_plan::{DataType, IntervalField, Result, SparkError};

use super::dates::timestamp;
use crate::binder::Bind;
use crate::calendar::{Civil, DAY, HOUR, MINUTE, SECOND};
use crate::error::overflow;
use crate::registry::Registry;
use crate::rows::{Date, Instant, Interval, Local, Micros, Months, Str};
use crate::typed::Typed;
use crate::types::TypeClass;
use crate::{Binder, Zone};

const DAYS: DataType = DataType::DayTimeInterval { start: IntervalField::Day, end: IntervalField::Day };

pub(super) fn register(r: &mut Registry) {
    r.rows::<Months, i32>("$months", |_, months| months);
    r.rows::<Micros, i32>("$days", |_, micros| (micros / DAY) as i32);
    r.rows::<Micros, i64>("$micros", |_, micros| micros);
    r.try_rows::<(Months, i32), Months>("$times", |_, (months, times)| {
        months.checked_mul(times).map(Some).ok_or_else(|| overflow("an interval"))
    });
    r.try_rows::<(Micros, i64), Micros>("$times", |_, (micros, times)| {
        micros.checked_mul(times).map(Some).ok_or_else(|| overflow("an interval"))
    });
    r.try_rows::<(Instant, Months, i32), Instant>("$plus_months", |call, (time, months, sign)| {
        plus(call.zone, time, [months.into(), 0, 0], sign)
    });
    r.try_rows::<(Instant, Micros, i32), Instant>("$plus_time", |call, (time, micros, sign)| {
        plus(call.zone, time, [0, micros / DAY, micros % DAY], sign)
    });
    r.try_rows::<(Instant, Interval, i32), Instant>("$plus_interval", |call, (time, interval, sign)| {
        plus(call.zone, time, [interval.months.into(), interval.days.into(), interval.nanoseconds / 1000], sign)
    });
    r.try_rows::<(Local, Local), Micros>("$elapsed", |_, (end, start)| {
        end.checked_sub(start).map(Some).ok_or_else(|| overflow("an interval"))
    });
    r.rows::<(Date, Date), Micros>("$elapsed_days", |_, (end, start)| {
        (i64::from(end) - i64::from(start)).saturating_mul(DAY)
    });

    r.try_rows::<(Str, i64, Instant), Instant>("$timestampadd", |call, (unit, count, time)| {
        let parts = unit_length(unit)?.map(|length| length.checked_mul(count));
        let [Some(months), Some(days), Some(micros)] = parts else { return timestamp(None) };
        plus(call.zone, time, [months, days, micros], 1)
    });
    r.rule("timestampadd dateadd=timestampadd date_add=timestampadd", |b, [unit, count, time]| {
        on_the_clock(b, time, |b, time| b.call("$timestampadd", [unit, count, time]))
    });
    r.try_rows::<(Str, Local, Local), i64>(
        "timestampdiff datediff=timestampdiff date_diff=timestampdiff",
        |_, (unit, start, end)| {
            Ok(Some(match unit_length(unit)? {
                [0, days, micros] => end.saturating_sub(start) / (days * DAY + micros),
                [months, ..] => whole_months(start, end) / months,
            }))
        },
    );
}

/// A unit as months, days and microseconds.
fn unit_length(unit: &str) -> Result<[i64; 3]> {
    Ok(match unit.to_ascii_lowercase().as_str() {
        "year" => [12, 0, 0],
        "quarter" => [3, 0, 0],
        "month" => [1, 0, 0],
        "week" => [0, 7, 0],
        "day" | "dayofyear" => [0, 1, 0],
        "hour" => [0, 0, HOUR],
        "minute" => [0, 0, MINUTE],
        "second" => [0, 0, SECOND],
        "millisecond" => [0, 0, 1000],
        "microsecond" => [0, 0, 1],
        _ => {
            return Err(SparkError::illegal_argument(
                "INVALID_PARAMETER_VALUE.DATETIME_UNIT",
                format!("'{unit}' is not a unit of time."),
            ));
        }
    })
}

fn whole_months(start: i64, end: i64) -> i64 {
    let [from, to] = [start, end].map(|local| {
        let civil = Civil::from_days(local.div_euclid(DAY));
        (civil.year * 12 + civil.month, civil.day * DAY + local.rem_euclid(DAY))
    });
    let months = to.0 - from.0;
    months - i64::from(months > 0 && to.1 < from.1) + i64::from(months < 0 && to.1 > from.1)
}

fn plus(zone: Zone, time: i64, parts: [i64; 3], sign: i32) -> Result<Option<i64>> {
    let [months, days, micros] = parts.map(|part| part.saturating_mul(sign.into()));
    let moved = || {
        let local = zone.to_local(time);
        let date = Civil::from_days(local.div_euclid(DAY)).plus_months(i32::try_from(months).ok()?.into()).days();
        let local = date.checked_add(days)?.checked_mul(DAY)?.checked_add(local.rem_euclid(DAY))?;
        zone.to_utc_near(local, time).checked_add(micros)
    };
    timestamp(moved())
}

/// Applies `change` to an instant. A timestamp with no zone goes there and back through UTC, whose clock never changes.
fn on_the_clock(b: &Binder, time: Typed, change: impl FnOnce(&Binder, Typed) -> Result<Typed>) -> Result<Typed> {
    if time.data_type != DataType::TimestampNtz {
        return change(b, time);
    }
    let utc = Binder { zone: Zone::UTC, ..b.clone() };
    utc.cast(change(&utc, time)?, &DataType::TimestampNtz)
}

pub(super) fn multiply(b: &Bind, interval: Typed, times: Typed) -> Result<Typed> {
    let widest = match interval.data_type {
        _ if !times.data_type.is_integral() => {
            return Err(SparkError::unsupported(format!("multiplying an interval by {}", times.data_type.sql())));
        }
        DataType::YearMonthInterval { .. } => DataType::YEAR_TO_MONTH,
        DataType::DayTimeInterval { .. } => DataType::DAY_TO_SECOND,
        _ => return Err(b.unsupported_for(&interval.data_type)),
    };
    b.call("$times", [b.cast(interval, &widest)?, times])
}

/// `left + right` or `left - right`, where one is a date, timestamp or interval.
pub(super) fn add(b: &Bind, left: Typed, right: Typed) -> Result<Typed> {
    use DataType::{CalendarInterval, Date, DayTimeInterval, Null, String, YearMonthInterval};
    let (adds, bare) = (b.name == "+", format!("{} {} {}", left.sql, b.name, right.sql));
    let enclosed = format!("({bare})");
    let (own, other) = (left.data_type.clone(), right.data_type.clone());
    let is_days = |data_type: &DataType| matches!(data_type, DataType::Byte | DataType::Short | DataType::Integer);
    Ok(match (&own, &other) {
        _ if adds
            && (own.is_interval() && (other.is_datetime() || other == String) || is_days(&own) && other == Date) =>
        {
            add(b, right, left)?
        }
        (Null, _) | (_, Null) => return Err(b.unsupported_for(&Null)),
        _ if own.is_interval() && other.is_interval() => {
            b.call(if adds { "$add" } else { "$subtract" }, [left, right])?.printed(enclosed)
        }
        (Date, _) if is_days(&other) => b.call(if adds { "date_add" } else { "date_sub" }, [left, right])?,
        (Date, &DAYS) => {
            let days = format!("extractansiintervaldays({})", right.sql);
            let days = b.call("$days", [right])?.printed(days);
            b.call("date_add", [left, if adds { days } else { b.call("-", [days])? }])?
        }
        (Date, YearMonthInterval { .. }) => {
            let months = b.call("$months", [right])?;
            b.call("add_months", [left, if adds { months } else { b.call("-", [months])? }])?.printed(bare)
        }
        (_, YearMonthInterval { .. } | DayTimeInterval { .. } | CalendarInterval)
            if own.is_datetime() || own == String =>
        {
            let function = match other {
                YearMonthInterval { .. } => "$plus_months",
                DayTimeInterval { .. } => "$plus_time",
                _ => "$plus_interval",
            };
            let sum = on_the_clock(b, left, |b, time| {
                b.call(function, [time, right, Typed::int(if adds { 1 } else { -1 })])
            })?;
            let keeps_type = matches!((&own, &other), (String, DayTimeInterval { .. }) | (_, CalendarInterval));
            if keeps_type { b.cast(sum, &own)? } else { sum }.printed(bare)
        }
        (Date | String, Date) | (Date, String) if !adds => {
            Typed { data_type: DAYS, ..b.call("$elapsed_days", [left, right])? }.printed(enclosed)
        }
        _ if !adds && [&own, &other].iter().all(|side| side.is_datetime() || **side == String) => {
            let nullable = left.nullable || right.nullable || own == String || other == String;
            b.call("$elapsed", [left, right])?.printed(enclosed).with_nullable(nullable)
        }
        _ if !adds || [&own, &other].iter().any(|side| **side == Date || side.is_interval()) => {
            return Err(b.wrong_type(&right, &format!("an operand that suits {}", own.sql())));
        }
        _ => b.call(if adds { "$add" } else { "$subtract" }, [left, right])?,
    })
}

//! Functions that make, move and round timestamps.

use arrow::datatypes::{Decimal128Type, TimestampMicrosecondType};
use firesteel_plan::{DataType, ErrorClass, IntervalField, Literal, Result, SparkError};

use super::dates::{civil, null_unless_ansi, out_of_bounds, truncate};
use super::{Span, expect, in_utc, is_timestamp, now, on_the_clock, required, too_large, tried};
use crate::Zone;
use crate::binder::Bind;
use crate::calendar::{Civil, DAY, HOUR, MINUTE, SECOND};
use crate::call::Call;
use crate::cast::Mode;
use crate::decimal::{self, Rounding};
use crate::error::mismatch;
use crate::registry::Registry;
use crate::rows::{Instant, Local, Micros, Months, Seconds, Str};
use crate::typed::Typed;
use crate::types::TypeClass;

const UNITS: [(&str, Span); 10] = [
    ("day", Span([0, 1, 0])),
    ("hour", Span([0, 0, HOUR])),
    ("minute", Span([0, 0, MINUTE])),
    ("second", Span([0, 0, SECOND])),
    ("millisecond", Span([0, 0, 1000])),
    ("microsecond", Span([0, 0, 1])),
    ("week", Span([0, 7, 0])),
    ("month", Span([1, 0, 0])),
    ("quarter", Span([3, 0, 0])),
    ("year", Span([12, 0, 0])),
];

pub(super) fn register(r: &mut Registry) {
    r.rule("current_timestamp now", |b, []| Ok(now(b)));
    r.rule("localtimestamp", |b, []| b.cast(now(b), &DataType::TimestampNtz));
    r.rule("current_timezone", |b, []| Ok(Typed::string(&b.zone_name)));
    register_counts(r);
    register_makers(r);
    register_units(r);

    r.rows::<(Instant, Instant, bool), f64>("months_between", |call, (end, start, round)| {
        let months = months_between(call.zone, end, start);
        if round { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
    })
    .defaults(&[Literal::Boolean(true)]);
    r.try_rows::<(Instant, Str), Instant>("from_utc_timestamp", |_, (time, zone)| {
        Ok(Some(Zone::parse(zone)?.to_local(time)))
    });
    r.try_rows::<(Instant, Str), Instant>("to_utc_timestamp", |_, (time, zone)| {
        Ok(Some(Zone::parse(zone)?.to_utc(time)))
    });
    r.try_rows::<(Str, Str, Local), Local>("$convert_timezone", |_, (from, to, time)| {
        Ok(Some(Zone::parse(to)?.to_local(Zone::parse(from)?.to_utc(time))))
    });
    r.rule("convert_timezone", |b, [from, to, time]| {
        // A zone in the text is ignored.
        let time = if time.data_type == DataType::String { b.cast(time, &DataType::TimestampNtz)? } else { time };
        b.call("$convert_timezone", [from, to, time])
    });
    r.rule("convert_timezone", |b, [to, time]| b.call(b.name, [b.call("current_timezone", [])?, to, time]))
        .prints_itself();

    // The last instant of a window, which ends just before its `end`.
    r.rule("window_time", |b, [window]| match &window.data_type {
        DataType::Struct(bounds) if matches!(&bounds.fields[..], [_, end] if end.name == "end" && is_timestamp(&end.data_type)) => {
            let instant = Literal::DayTimeInterval { microseconds: 1, start: IntervalField::Second, end: IntervalField::Second };
            b.call("-", [b.field(window, 1)?, Typed::literal(&instant, b.zone)?])
        }
        _ => Err(b.wrong_type(&window, "the column that `window` or `session_window` makes")),
    });
    // What `window` and `session_window` make of their first argument.
    r.rule("$event_time", |b, [time]| match time.data_type {
        DataType::TimestampNtz => Ok(time),
        DataType::Struct(_) => b.call("window_time", [time]),
        _ => b.coerce(time, &DataType::Timestamp),
    });

    r.declare("time_bucket", 2..=3, Box::new(time_bucket)).prints_itself();
    r.try_rows::<(Months, Instant, Instant), Instant>("$month_bucket", |call, (months, time, origin)| {
        let [from, to] = [origin, time].map(|time| month_number(call.zone.to_local(time).div_euclid(DAY)));
        let boundary = |index| Span([months.into(), 0, 0]).times(index)?.after(origin, call.zone);
        required(call, bucket(time, (to - from).div_euclid(months.into()), boundary), || too_large("", call))
    });
    r.try_rows::<(Micros, Instant, Instant), Instant>("$time_bucket", |call, (size, time, origin)| {
        let zone = if size < DAY { Zone::UTC } else { call.zone };
        let boundary = |index: i64| Span::of_micros(index.checked_mul(size)?).after(origin, zone);
        let start = time.checked_sub(origin).and_then(|since| bucket(time, since.div_euclid(size), boundary));
        required(call, start, || too_large("", call))
    });
}

/// To and from counts of units since 1970.
fn register_counts(r: &mut Registry) {
    r.rows::<(Instant, i64), i64>("$unix_time", |_, (time, unit)| time.div_euclid(unit));
    for (name, unit) in [("unix_seconds", SECOND), ("unix_millis", 1000), ("unix_micros", 1)] {
        r.rule(name, move |b, [time]| {
            in_utc(b).call("$unix_time", [expect(b, time, is_timestamp, "TIMESTAMP")?, Typed::long(unit)])
        });
    }
    r.try_rows::<(i64, i64), Instant>("$timestamp", |call, (count, unit)| {
        required(call, count.checked_mul(unit), || too_large("DATETIME_OVERFLOW", call))
    });
    for (name, unit) in [("timestamp_millis", 1000), ("timestamp_micros", 1)] {
        r.rule(name, move |b, [count]| {
            b.call("$timestamp", [expect(b, count, DataType::is_integral, "an integer")?, Typed::long(unit)])
        });
    }
    r.rule("timestamp_seconds", |b, [seconds]| match seconds.data_type {
        DataType::Float | DataType::Double => b.with_mode(Mode::Legacy).cast(seconds, &DataType::Timestamp),
        DataType::Decimal { .. } => b.with_mode(Mode::Ansi).call("$exact_timestamp", [seconds]),
        _ => b.call("$timestamp", [expect(b, seconds, DataType::is_integral, "a number")?, Typed::long(SECOND)]),
    });
    r.rule("$exact_timestamp", |b, [seconds]| b.kernel([seconds], DataType::Timestamp))
        .kernel(|call, arguments| {
            let shift = 6 - i32::from(call.arguments[0].digits().unwrap_or_default().1);
            let micros = |seconds| {
                let micros = decimal::shift(seconds, shift, Rounding::Floor)?;
                micros.try_into().ok().filter(|_| decimal::shift(micros, -shift, Rounding::Floor) == Some(seconds))
            };
            let error = |_| SparkError::arithmetic("", "The seconds are too many or too fine for a timestamp.");
            call.unary::<Decimal128Type, TimestampMicrosecondType>(arguments, micros, &error)
        })
        .fallible();
}

fn register_makers(r: &mut Registry) {
    r.try_rows::<(i32, i32, i32, i32, i32, Seconds), Local>("$make_timestamp", |call, fields| {
        let (year, month, day, hour, minute, micros) = fields;
        let Some(date) = civil(call, (year, month, day))? else { return Ok(None) };
        match (hour, minute, micros as i64) {
            // The 60th second is the start of the next minute.
            (0..24, 0..60, micros @ 0..=MINUTE) => {
                let time = i64::from(hour) * HOUR + i64::from(minute) * MINUTE + micros;
                required(call, date.days().checked_mul(DAY).and_then(|day| day.checked_add(time)), || {
                    too_large("", call)
                })
            }
            (.., micros) if micros / SECOND == 60 && micros != MINUTE => call.fail(|| {
                SparkError::new(ErrorClass::DateTime, "INVALID_FRACTION_OF_SECOND", "Seconds go up to exactly 60.")
            }),
            (.., micros) => {
                call.fail(|| out_of_bounds(format!("There is no time {hour}:{minute}:{}.", micros / SECOND)))
            }
        }
    });
    let names = "make_timestamp try_make_timestamp make_timestamp_ltz try_make_timestamp_ltz";
    r.declare(names, 6..=7, Box::new(make_timestamp));
    r.declare("make_timestamp_ntz try_make_timestamp_ntz", 6..=6, Box::new(make_timestamp));
    r.rule("make_timestamp try_make_timestamp", |b, [date]| {
        b.cast(expect(b, date, |own| *own == DataType::Date, "DATE")?, &DataType::Timestamp)
    });
}

/// The kind of timestamp that a function's name asks for.
pub(super) fn named_type(b: &Bind) -> DataType {
    match b.name.rsplit('_').next() {
        Some("ltz") => DataType::Timestamp,
        Some("ntz") => DataType::TimestampNtz,
        _ => b.timestamp_type.clone(),
    }
}

fn make_timestamp(b: &Bind, mut fields: Vec<Typed>) -> Result<Typed> {
    let (zone, lenient) = (fields.split_off(6).pop(), tried(b));
    // Even the `try_` forms cast their arguments as the session does.
    let fields = fields.into_iter().enumerate().map(|(at, field)| {
        b.coerce(field, if at < 5 { &DataType::Integer } else { &DataType::Decimal { precision: 16, scale: 6 } })
    });
    let local = null_unless_ansi(lenient.mode, lenient.call("$make_timestamp", fields.collect::<Result<Vec<_>>>()?)?);
    match (zone, named_type(b)) {
        (Some(zone), DataType::Timestamp) => in_utc(b).call("to_utc_timestamp", [local, zone]),
        (_, target) => b.cast(local, &target),
    }
}

/// The functions that are given the name of a unit.
fn register_units(r: &mut Registry) {
    r.try_rows::<(Str, Instant), Instant>("date_trunc", |call, (name, time)| {
        let local = call.zone.to_local(time);
        Ok(match unit(if name.eq_ignore_ascii_case("dd") { "day" } else { name }) {
            Some(Span([0, days @ ..=1, micros])) => {
                Some(call.zone.to_utc_near(local.saturating_sub(local.rem_euclid(days * DAY + micros)), time))
            }
            _ => {
                truncate(local.div_euclid(DAY), name).map(|days| call.zone.to_utc_near(days.saturating_mul(DAY), time))
            }
        })
    })
    .nullable();
    r.try_rows::<(Str, i64, Instant), Instant>("$timestampadd", |call, (name, count, time)| {
        let span = known_unit(if name.eq_ignore_ascii_case("dayofyear") { "day" } else { name })?.times(count);
        required(call, span.and_then(|span| span.after(time, call.zone)), || too_large("DATETIME_OVERFLOW", call))
    });
    r.rule("timestampadd", |b, [unit, count, time]| {
        on_the_clock(b, time, |b, time| b.call("$timestampadd", [unit, count, time]))
    });
    r.try_rows::<(Str, Instant, Instant), i64>("timestampdiff", timestamp_diff);
}

pub(super) fn unit(name: &str) -> Option<Span> {
    UNITS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, span)| span)
}

fn known_unit(name: &str) -> Result<Span> {
    unit(name).ok_or_else(|| {
        let message = format!("'{name}' is not one of the units {}.", UNITS.map(|(name, _)| name).join(", "));
        SparkError::illegal_argument("INVALID_PARAMETER_VALUE.DATETIME_UNIT", message)
    })
}

fn month_number(days: i64) -> i64 {
    let civil = Civil::from_days(days);
    civil.year * 12 + civil.month
}

/// Whole units on the local clock.
fn timestamp_diff(call: &Call, (name, start, end): (&str, i64, i64)) -> Result<Option<i64>> {
    let (start, end) = (call.zone.to_local(start), call.zone.to_local(end));
    let (Span([months, days, micros]), elapsed) = (known_unit(name)?, end.saturating_sub(start));
    if months == 0 {
        return Ok(Some(elapsed / (days * DAY + micros)));
    }
    let first = start.div_euclid(DAY);
    let [from, to] = [first, first + elapsed / DAY].map(|days| month_number(days) * 32 + Civil::from_days(days).day);
    Ok(Some((to - from) / 32 / months))
}

/// Whole if both are the same day of the month, or both the last. Otherwise a month counts as 31 days.
fn months_between(zone: Zone, end: i64, start: i64) -> f64 {
    let [(a, a_seconds), (b, b_seconds)] = [end, start].map(|time| {
        let days = zone.to_local(time).div_euclid(DAY);
        (Civil::from_days(days), time.saturating_sub(zone.to_utc(days.saturating_mul(DAY))) / SECOND)
    });
    let months = ((a.year - b.year) * 12 + a.month - b.month) as f64;
    if a.day == b.day || a.day == a.month_length() && b.day == b.month_length() {
        return months;
    }
    months + ((a.day - b.day) * (DAY / SECOND) + a_seconds - b_seconds) as f64 / (31 * DAY / SECOND) as f64
}

fn time_bucket(b: &Bind, mut arguments: Vec<Typed>) -> Result<Typed> {
    let (size, time) = (arguments.remove(0), expect(b, arguments.remove(0), is_timestamp, "a timestamp")?);
    let types = [&time].into_iter().chain(&arguments).map(|time| &time.data_type);
    let own = types.into_iter().find(|own| is_timestamp(own)).unwrap_or(&DataType::Timestamp).clone();
    let epoch =
        if own == DataType::Timestamp { Literal::Timestamp(b.zone.to_utc(0)) } else { Literal::TimestampNtz(0) };
    let origin = arguments.pop().map_or_else(|| Typed::literal(&epoch, b.zone), Ok)?;
    if ![&own, &DataType::Null].contains(&&origin.data_type) {
        return Err(b.wrong_type(&origin, &format!("an origin that is {}", own.sql())));
    }
    let sql = format!("time_bucket({}, {}, {})", size.sql, time.sql, origin.sql);
    let size = b.constant(expect(b, size, super::intervals::has_fields, "an interval")?)?;
    let kernel =
        if matches!(size.data_type, DataType::YearMonthInterval { .. }) { "$month_bucket" } else { "$time_bucket" };
    if b.call("$ticks", [size.clone()])?.as_integer().is_some_and(|ticks| ticks <= 0) {
        return Err(mismatch(
            "VALUE_OUT_OF_RANGE",
            format!("The size of a bucket must be positive, not {}.", size.sql),
        ));
    }
    let origin = b.constant(origin)?;
    Ok(on_the_clock(b, b.cast(time, &own)?, |b, time| b.call(kernel, [size, time, origin]))?.printed(sql))
}

/// The last boundary that is not after `time`. Its index is within one of `guess`.
fn bucket(time: i64, guess: i64, boundary: impl Fn(i64) -> Option<i64>) -> Option<i64> {
    [1, 0, -1].into_iter().find_map(|step| boundary(guess.checked_add(step)?).filter(|&start| start <= time))
}

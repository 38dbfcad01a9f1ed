//! Functions of the type `TIME`. Kernels take and give nanoseconds, and a cast then drops the digits that are not wanted.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Time64NanosecondBuilder};
use firesteel_plan::{DataType, ErrorClass, IntervalField, Literal, Result, SparkError};

use super::dates::out_of_bounds;
use super::formats::with_patterns;
use super::timestamps::unit;
use super::{Span, expect, in_utc, required, too_large, tried};
use crate::Binder;
use crate::binder::Bind;
use crate::calendar::{DAY, HOUR, MINUTE, NANOS, SECOND};
use crate::call::{Arguments, Call};
use crate::error::mismatch;
use crate::pattern::{Pattern, Policy};
use crate::registry::Registry;
use crate::rows::{Date, Local, Micros, Seconds, Str, Time};
use crate::text::parse_time;
use crate::typed::Typed;
use crate::types::TypeClass;

/// What plain `TIME` means.
const PLAIN: DataType = DataType::Time(6);
const ELAPSED: DataType = DataType::DayTimeInterval { start: IntervalField::Hour, end: IntervalField::Second };

pub(super) fn register(r: &mut Registry) {
    r.rule("current_time localtime=current_time", current_time).defaults(&[Literal::Integer(6)]);
    r.rule("time", |b, [value]| Ok(Typed { name: None, ..b.cast(value, &PLAIN)? })).prints_itself();
    r.try_rows::<(i32, i32, Seconds), Time>("$make_time", |_, (hour, minute, micros)| match (hour, minute) {
        (0..24, 0..60) if (0..MINUTE.into()).contains(&micros) => {
            Ok(Some((i64::from(hour) * HOUR + i64::from(minute) * MINUTE + micros as i64) * NANOS))
        }
        _ => Err(out_of_bounds(format!("There is no time {hour}:{minute}:{}.", micros as i64 / SECOND))),
    });
    r.rule("make_time", |b, fields: [Typed; 3]| b.cast(b.call("$make_time", fields)?, &PLAIN)).nullable();
    r.try_rows::<Str, Time>("$to_time", |call, text| {
        required(call, parse_time(text), || unreadable(text, "HH:mm:ss.SSSSSS"))
    });
    r.rule("$to_time", |b, [text, pattern]| {
        b.kernel([text, pattern, Typed::int(Policy::Corrected as i32)], DataType::Time(9))
    })
    .takes(&[DataType::String, DataType::String])
    .kernel(parse)
    .fallible();
    r.declare("to_time", 1..=2, Box::new(to_time)).nullable();
    r.declare("try_to_time", 1..=2, Box::new(to_time))
        .prints(|name, arguments| format!("{name}(to_time({}))", arguments.join(", ")))
        .nullable();

    r.try_rows::<(Str, Time, Time), i64>("time_diff", |_, (unit, start, end)| {
        Ok(Some((end - start) / nanos_in(unit)?))
    })
    .nullable();
    r.try_rows::<(Str, Time), Time>("$time_trunc", |_, (unit, time)| Ok(Some(time - time % nanos_in(unit)?)));
    r.rule("time_trunc", |b, [unit, time]| {
        let own = if time.data_type.is_time() { time.data_type.clone() } else { PLAIN };
        b.cast(b.call("$time_trunc", [unit, time])?, &own)
    })
    .nullable();
    r.rows::<Time, Local>("$on_first_day", |_, time| time / NANOS);
    r.rows::<Time, Time>("$time_of_minute", |_, time| time % (MINUTE * NANOS));
    r.rows::<(Time, Time), Micros>("$time_between", |_, (end, start)| (end - start) / NANOS);
    r.rule("$elapsed_time", |b, times: [Typed; 2]| Ok(Typed { data_type: ELAPSED, ..b.call("$time_between", times)? }));
    r.try_rows::<(Time, Micros, i64), Time>("$move_time", |call, (time, micros, sign)| {
        let moved = micros.checked_mul(sign * NANOS).and_then(|nanos| nanos.checked_add(time));
        required(call, moved.filter(is_in_day), || too_large("DATETIME_OVERFLOW", call))
    });
    register_counts(r);

    r.try_rows::<(Date, Time), Local>("$date_at_time", |call, (date, time)| {
        let local = i64::from(date).checked_mul(DAY).and_then(|day| day.checked_add(time / NANOS));
        required(call, local, || too_large("", call))
    });
    let names =
        "make_timestamp try_make_timestamp make_timestamp_ltz=make_timestamp try_make_timestamp_ltz=make_timestamp";
    r.declare(names, 2..=3, Box::new(make_timestamp));
    r.declare("make_timestamp_ntz", 2..=2, Box::new(make_timestamp)).nullable();
    r.declare("try_make_timestamp_ntz", 2..=2, Box::new(make_timestamp))
        .prints(|name, arguments| format!("{name}(make_timestamp_ntz({}))", arguments.join(", ")))
        .nullable();
}

/// To and from counts of units since midnight.
fn register_counts(r: &mut Registry) {
    r.try_rows::<(i64, i64), Time>("$time_from", |_, (count, unit)| {
        let time = count.checked_mul(unit).filter(is_in_day);
        time.map(Some).ok_or_else(|| out_of_bounds("A TIME is from 00:00:00 to just before 24:00:00.".into()))
    });
    r.rows::<f64, i64>("$micros_of_seconds", |_, seconds| {
        if seconds.is_nan() { -1 } else { (seconds * (SECOND * NANOS) as f64).floor() as i64 }.div_euclid(NANOS)
    });
    r.rule("time_from_seconds", |b, [seconds]| {
        let micros = match expect(b, seconds, DataType::is_numeric, "a number")? {
            exact if exact.data_type.digits().is_some() => {
                let exact =
                    b.cast(exact.clone(), &b.wider_type(&exact.data_type, &DataType::Long).unwrap_or(DataType::Long))?;
                b.call("floor", [b.call("*", [exact, Typed::long(SECOND)])?])?
            }
            seconds => b.call("$micros_of_seconds", [seconds])?,
        };
        b.cast(b.call("$time_from", [micros, Typed::long(NANOS)])?, &PLAIN)
    })
    .nullable();
    r.rule("time_to_seconds", |b, [time]| {
        b.require_time_type()?;
        b.cast(expect(b, time, DataType::is_time, "TIME")?, &DataType::Decimal { precision: 14, scale: 6 })
    })
    .nullable();
    r.rows::<(Time, i64), i64>("$time_to", |_, (time, unit)| time / unit);
    for (from, to, unit) in
        [("time_from_millis", "time_to_millis", 1000 * NANOS), ("time_from_micros", "time_to_micros", NANOS)]
    {
        r.rule(from, move |b, [count]| {
            let count = expect(b, count, DataType::is_integral, "an integer")?;
            b.cast(b.call("$time_from", [count, Typed::long(unit)])?, &PLAIN)
        })
        .nullable();
        r.rule(to, move |b, [time]| {
            b.call("$time_to", [expect(b, time, DataType::is_time, "TIME")?, Typed::long(unit)])
        })
        .nullable();
    }
}

impl Binder {
    /// Without the setting, Spark still takes `TIME` literals, but no cast to the type and few functions of it.
    pub fn require_time_type(&self) -> Result<()> {
        if self.conf.flag("spark.sql.timeType.enabled") {
            return Ok(());
        }
        let message = "The type TIME is turned off. Set spark.sql.timeType.enabled to true to use it.";
        Err(SparkError::analysis("UNSUPPORTED_TIME_TYPE", message))
    }

    /// A `TIME` of any precision as kernels take it, with no cast, so whatever the setting.
    pub(crate) fn as_nanos(&self, time: Typed) -> Typed {
        if time.data_type.is_time() { Typed { data_type: DataType::Time(9), ..time } } else { time }
    }

    /// The literal has as many digits as it is written with, and at least six.
    pub(super) fn time_literal(&self, text: &str) -> Result<Option<Typed>> {
        let Some(nanoseconds) = parse_time(text) else { return Ok(None) };
        let digits = text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        if digits > 9 {
            let message = format!("'{text}' has more than 9 digits after the second.");
            return Err(SparkError::parse("INVALID_TIME_LITERAL_PRECISION", message));
        }
        Typed::literal(&Literal::Time { nanoseconds, precision: digits.max(6) as u8 }, self.zone).map(Some)
    }
}

fn is_in_day(nanos: &i64) -> bool {
    (0..DAY * NANOS).contains(nanos)
}

fn nanos_in(name: &str) -> Result<i64> {
    let Some(Span([0, 0, micros])) = unit(name) else {
        let message = format!("'{name}' is not one of the units hour, minute, second, millisecond, microsecond.");
        return Err(SparkError::illegal_argument("INVALID_PARAMETER_VALUE.TIME_UNIT", message));
    };
    Ok(micros * NANOS)
}

fn current_time(b: &Bind, [precision]: [Typed; 1]) -> Result<Typed> {
    match b.constant(b.coerce(precision, &DataType::Integer)?)?.as_integer() {
        Some(digits @ 0..=9) => {
            let micros = b.zone.to_local(b.now).rem_euclid(DAY);
            let nanoseconds = crate::calendar::truncate_time(micros * NANOS, digits as u8);
            Typed::literal(&Literal::Time { nanoseconds, precision: digits as u8 }, b.zone)
        }
        Some(digits) => Err(mismatch("VALUE_OUT_OF_RANGE", format!("A TIME has 0 to 9 digits, not {digits}."))),
        None => Err(mismatch("UNEXPECTED_NULL", "The precision of `current_time` cannot be NULL.")),
    }
}

/// `sign` is 1, or -1 to subtract.
pub(super) fn add(b: &Bind, time: Typed, interval: Typed, sign: Typed) -> Result<Typed> {
    let finest = match interval.data_type {
        DataType::DayTimeInterval { end: IntervalField::Second, .. } => PLAIN,
        _ => DataType::Time(0),
    };
    let result = b.wider_type(&time.data_type, &finest).unwrap_or(PLAIN);
    Ok(b.cast(b.call("$move_time", [time, interval, sign])?, &result)?.with_nullable(true))
}

fn to_time(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    if let Some(time) = arguments.iter().find(|argument| argument.data_type.is_time()) {
        return Err(b.wrong_type(time, "STRING"));
    }
    b.cast(tried(b).call("$to_time", arguments)?, &PLAIN)
}

fn unreadable(text: &str, pattern: &str) -> SparkError {
    let message = format!("'{text}' is not a time of the form '{pattern}'. Use `try_to_time` to get NULL instead.");
    SparkError::new(ErrorClass::DateTime, "CANNOT_PARSE_TIME", message)
}

fn parse(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (texts, mut times) = (arguments.arrays[0].as_string_view(), Time64NanosecondBuilder::new());
    with_patterns(arguments, Pattern::for_reading, |row, pattern| {
        let one = |(source, pattern): (&str, &Pattern)| {
            required(call, pattern.parse_time(texts.value(row)), || unreadable(texts.value(row), source))
        };
        times.append_option(pattern.map_or(Ok(None), one)?);
        Ok(())
    })?;
    Ok(Arc::new(times.finish()))
}

/// From a date, a time and perhaps a zone.
fn make_timestamp(b: &Bind, mut arguments: Vec<Typed>) -> Result<Typed> {
    let date = expect(b, arguments.remove(0), |own| *own == DataType::Date, "DATE")?;
    let time = expect(b, arguments.remove(0), DataType::is_time, "TIME")?;
    let local = b.call("$date_at_time", [date, b.as_nanos(time)])?;
    match arguments.pop() {
        Some(zone) => in_utc(b).call("to_utc_timestamp", [local, zone]),
        None if b.name.ends_with("ntz") => Ok(local),
        None => b.cast(local, &DataType::Timestamp),
    }
}

//! The arithmetic operators, where an operand is a date, timestamp or interval.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, i256};
use firesteel_plan::{DataType, IntervalField, Result, SparkError};

use super::intervals::{OVERFLOW, OVERFLOW_IN_SUM, has_fields};
use super::{Span, is_timestamp, on_the_clock, required, time_of_day, too_large};
use crate::binder::Bind;
use crate::calendar::DAY;
use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::cast::intervals::{fit, from_ticks};
use crate::decimal::{self, POWERS, Rounding};
use crate::error::mismatch;
use crate::registry::Registry;
use crate::rows::{Date, Instant, Interval, Local, Micros, Months};
use crate::typed::Typed;
use crate::types::TypeClass;

const DAYS: DataType = DataType::DayTimeInterval { start: IntervalField::Day, end: IntervalField::Day };

/// The last argument of those that add is 1, or -1 to subtract.
pub(super) fn register(r: &mut Registry) {
    r.try_rows::<(Instant, Months, i64), Instant>("$plus_months", |call, (time, months, sign)| {
        plus(call, time, Span([months.into(), 0, 0]), sign)
    });
    r.try_rows::<(Instant, Micros, i64), Instant>("$plus_time", |call, (time, micros, sign)| {
        plus(call, time, Span::of_micros(micros), sign)
    });
    r.try_rows::<(Instant, Interval, i64), Instant>("$plus_interval", |call, (time, interval, sign)| {
        plus(call, time, interval.into(), sign)
    });
    r.try_rows::<Interval, Interval>("$whole_days", |call, interval| {
        required(call, Some(interval).filter(|_| interval.nanoseconds == 0 || call.mode == Mode::Legacy), || {
            let message =
                "An interval with hours, minutes or seconds cannot be added to a date. Cast it to a timestamp.";
            SparkError::illegal_argument("INVALID_INTERVAL_WITH_MICROSECONDS_ADDITION", message)
        })
    });
    r.try_rows::<(Local, Local), Micros>("$elapsed", |call, (end, start)| {
        required(call, end.checked_sub(start), || too_large("", call))
    });
    r.try_rows::<(Date, Date), Micros>("$elapsed_days", |call, (end, start)| {
        required(call, (i64::from(end) - i64::from(start)).checked_mul(DAY), || too_large("", call))
    });

    // These take ticks, and give the type of their third argument.
    let on_ticks = |b: &Bind, [interval, other, target]: [Typed; 3]| {
        b.kernel([b.call("$ticks", [interval])?, other], target.data_type)
    };
    r.rule("$add_ticks $subtract_ticks $negate_ticks", on_ticks)
        .kernel(|call, arguments| {
            let (adds, condition) =
                (call.name == "$add_ticks", if call.name == "$negate_ticks" { OVERFLOW } else { OVERFLOW_IN_SUM });
            let operation = |a: i128, b: i64| Some(if adds { a + i128::from(b) } else { a - i128::from(b) });
            each_pair::<Int64Type>(call, arguments, operation, |_| too_large(condition, call))
        })
        .fallible();
    r.rule("$multiply_ticks $divide_ticks", on_ticks).kernel(scale).fallible();

    r.try_rows::<(Interval, Interval, i64), Interval>("$add_intervals", |call, (a, b, sign)| {
        let (Span(a), Span(b)) = (a.into(), b.into());
        required(call, Span([0, 1, 2].map(|at| a[at] + sign * b[at])).interval(), || {
            too_large("ARITHMETIC_OVERFLOW", call)
        })
    });
    r.try_rows::<(Interval, f64), Interval>("$multiply_interval", |call, (interval, factor)| {
        scaled(call, interval.into(), |part| part * factor)
    });
    r.try_rows::<(Interval, f64), Interval>("$divide_interval", |call, (interval, divisor)| {
        if divisor == 0.0 { call.fail(by_zero) } else { scaled(call, interval.into(), |part| part / divisor) }
    });
}

fn plus(call: &Call, time: i64, span: Span, sign: i64) -> Result<Option<i64>> {
    required(call, span.times(sign).and_then(|span| span.after(time, call.zone)), || too_large("", call))
}

fn by_zero() -> SparkError {
    SparkError::arithmetic(
        "INTERVAL_DIVIDED_BY_ZERO",
        "An interval was divided by zero. Use `try_divide` to get NULL instead.",
    )
}

/// Applies `operation` to ticks and a number.
fn each_pair<T: ArrowPrimitiveType>(
    call: &Call,
    arguments: &Arguments,
    operation: impl Fn(i128, T::Native) -> Option<i128>,
    error: impl Fn(T::Native) -> SparkError,
) -> Result<ArrayRef> {
    let (ticks, numbers) = (arguments.arrays[0].as_primitive::<Int64Type>(), arguments.arrays[1].as_primitive::<T>());
    let nulls = arguments.nulls();
    let results = (0..arguments.rows).map(|row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        let number = numbers.value(arguments.at(1, row));
        let result = operation(ticks.value(arguments.at(0, row)).into(), number);
        required(call, result.and_then(|result| fit(result, &call.result)), || error(number))
    });
    Ok(from_ticks(results.collect::<Result<_>>()?, &call.result))
}

/// Ticks times or over a double or decimal, rounded half up.
fn scale(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let divides = call.name == "$divide_ticks";
    let error = |is_zero| if divides && is_zero { by_zero() } else { too_large("", call) };
    let Some((_, scale)) = call.arguments[1].digits() else {
        let operation = |ticks: i128, number: f64| {
            let result = if divides { ticks as f64 / number } else { ticks as f64 * number };
            (result.is_finite() && !(divides && number == 0.0)).then(|| result.round() as i128)
        };
        return each_pair::<Float64Type>(call, arguments, operation, |number| error(number == 0.0));
    };
    let operation = |ticks: i128, number: i128| {
        let one = POWERS[scale as usize];
        let (above, below) = if divides { (one, number) } else { (number, one) };
        match decimal::multiply(ticks, above) {
            Some(product) => decimal::divide(product, below, Rounding::HalfUp),
            None => decimal::divide_wide(i256::from_i128(ticks) * i256::from_i128(above), i256::from_i128(below)),
        }
    };
    each_pair::<Decimal128Type>(call, arguments, operation, |number| error(number == 0))
}

/// A fraction of a month is dropped, and one of a day becomes time. With ANSI mode off, the counts saturate.
fn scaled(call: &Call, span: Span, scale: impl Fn(f64) -> f64) -> Result<Option<IntervalMonthDayNano>> {
    let [months, days, micros] = span.0.map(|part| scale(part as f64));
    let whole = |count: f64| if call.mode == Mode::Legacy { i64::from(count as i32) } else { count as i64 };
    let micros = (micros + DAY as f64 * (days - whole(days) as f64) + 0.5).floor() as i64;
    required(call, Span([whole(months), whole(days), micros]).interval(), || too_large("ARITHMETIC_OVERFLOW", call))
}

fn unsuited(b: &Bind, kind: &str, left: &Typed, right: &Typed) -> SparkError {
    let (name, first, second) = (b.name, left.data_type.sql(), right.data_type.sql());
    mismatch(
        kind,
        format!("`{name}` cannot take \"{}\", which is {first}, and \"{}\", which is {second}.", left.sql, right.sql),
    )
}

/// `interval * number` or `interval / number`.
fn by_number(b: &Bind, verb: &str, interval: Typed, number: Typed) -> Result<Typed> {
    let widest = match interval.data_type {
        DataType::YearMonthInterval { .. } => DataType::YEAR_TO_MONTH,
        DataType::DayTimeInterval { .. } => DataType::DAY_TO_SECOND,
        _ => {
            let sql = format!("{verb}_interval({}, {})", interval.sql, number.sql);
            return Ok(b.call(&format!("${verb}_interval"), [interval, number])?.with_nullable(true).printed(sql));
        }
    };
    let sql = format!("({} {} {})", interval.sql, b.name, number.sql);
    let exact = number.data_type.digits().map(|(precision, scale)| DataType::Decimal { precision, scale });
    let number = b.coerce(number, &exact.unwrap_or(DataType::Double))?;
    Ok(b.call(&format!("${verb}_ticks"), [interval, number, Typed::null(&widest)?])?.printed(sql))
}

pub(crate) fn multiply(b: &Bind, interval: Typed, number: Typed) -> Result<Typed> {
    by_number(b, "multiply", interval, number)
}

/// `/` or `div`.
pub(crate) fn divide(b: &Bind, left: Typed, right: Typed) -> Result<Typed> {
    match b.wider_type(&left.data_type, &right.data_type) {
        _ if b.name == "/" && left.data_type.is_interval() => by_number(b, "divide", left, right),
        Some(common) if b.name == "div" && has_fields(&common) => {
            b.call("div", [b.call("$ticks", [left])?, b.call("$ticks", [right])?])
        }
        _ if left.data_type == right.data_type => Err(unsuited(b, "BINARY_OP_WRONG_TYPE", &left, &right)),
        _ => Err(unsuited(b, "BINARY_OP_DIFF_TYPES", &left, &right)),
    }
}

/// `negative` or `abs`.
pub(crate) fn negate(b: &Bind, interval: Typed) -> Result<Typed> {
    let (own, nullable) = (interval.data_type.clone(), interval.nullable);
    if !has_fields(&own) {
        return match b.name {
            "abs" => Err(b.wrong_type(&interval, "a number, or an interval with fields")),
            _ => b.call("$add_intervals", [b.call("make_interval", [])?, interval, Typed::long(-1)]),
        };
    }
    let ticks = b.call("$ticks", [interval])?;
    let ticks = if b.name == "abs" {
        b.call("least", [b.with_mode(Mode::Legacy).call("negative", [ticks.clone()])?, ticks])?
    } else {
        ticks
    };
    Ok(b.call("$negate_ticks", [Typed::long(0), ticks, Typed::null(&own)?])?.with_nullable(nullable))
}

/// `+` or `-`.
pub(crate) fn add(b: &Bind, left: Typed, right: Typed) -> Result<Typed> {
    use DataType::{CalendarInterval, Date, DayTimeInterval, Null, String, YearMonthInterval};
    let (adds, bare) = (b.name == "+", format!("{} {} {}", left.sql, b.name, right.sql));
    let (enclosed, sign) = (format!("({bare})"), Typed::long(if adds { 1 } else { -1 }));
    let (own, other) = (left.data_type.clone(), right.data_type.clone());
    let has_days = |side: &DataType| matches!(side, DayTimeInterval { .. } | CalendarInterval);
    let common = b.wider_type_without_strings(&own, &other);
    Ok(match (&own, &other) {
        _ if let Some(common) = common.as_ref().filter(|common| common.is_interval()) => match common {
            CalendarInterval => b.call("$add_intervals", [left, right, sign])?,
            _ => {
                let name = if adds { "$add_ticks" } else { "$subtract_ticks" };
                b.call(name, [left, b.call("$ticks", [right])?, Typed::null(common)?])?
            }
        }
        .printed(enclosed),
        (DataType::Time(_), DataType::Time(_) | String | Null) | (String | Null, DataType::Time(_)) if !adds => {
            b.call("$elapsed_time", [left, right])?.with_nullable(true).printed(bare)
        }
        (DataType::Time(_), DayTimeInterval { .. }) => time_of_day::add(b, left, right, sign)?.printed(bare),
        _ if adds
            && !own.is_datetime()
            && !own.is_time()
            && (other.is_datetime() || has_days(&own) && !has_days(&other)) =>
        {
            add(b, right, left)?
        }
        (_, Null) if adds => add(b, left, b.cast(right, &DataType::DAY_TO_SECOND)?)?,
        (Date, &DAYS) => {
            let days = format!("extractansiintervaldays({})", right.sql);
            let days = b.call("$days", [right])?.printed(days);
            b.call("date_add", [left, if adds { days } else { b.call("-", [days])? }])?
        }
        (Date, YearMonthInterval { .. }) => {
            let months = b.call("$months", [right])?;
            b.call("add_months", [left, if adds { months } else { b.call("-", [months])? }])?.printed(bare)
        }
        (_, YearMonthInterval { .. }) if is_timestamp(&own) => {
            on_the_clock(b, left, |b, time| b.call("$plus_months", [time, right, sign]))?.printed(bare)
        }
        _ if has_days(&other) => {
            if !own.is_datetime() && own != String {
                return Err(unsuited(b, "UNEXPECTED_INPUT_TYPE", &left, &right));
            }
            let (function, right) = match (&own, &other) {
                (Date, CalendarInterval) => ("$plus_interval", b.call("$whole_days", [right])?),
                (_, CalendarInterval) => ("$plus_interval", right),
                _ => ("$plus_time", right),
            };
            let sum = on_the_clock(b, left, |b, time| b.call(function, [time, right, sign]))?;
            if own == String || other == CalendarInterval { b.cast(sum, &own)? } else { sum }.printed(bare)
        }
        (Date | DataType::Timestamp | DataType::TimestampNtz, String) if adds && own == Date || !adds && !b.ansi() => {
            return Err(unsuited(b, "UNEXPECTED_INPUT_TYPE", &left, &right));
        }
        (String, _) if !adds && is_timestamp(&other) && !b.ansi() => {
            return Err(unsuited(b, "UNEXPECTED_INPUT_TYPE", &left, &right));
        }
        _ if !adds && (is_timestamp(&own) || is_timestamp(&other)) => {
            let kind = if [&own, &other].contains(&&DataType::Timestamp) {
                DataType::Timestamp
            } else {
                DataType::TimestampNtz
            };
            let time = |side: Typed| if side.data_type == String { b.cast(side, &kind) } else { b.coerce(side, &kind) };
            b.call("$elapsed", [time(left)?, time(right)?])?.printed(enclosed)
        }
        (_, Date) | (Date, String | Null) if !adds => {
            Typed { data_type: DAYS, ..b.call("$elapsed_days", [left, right])? }.printed(enclosed)
        }
        (Date, _) => b.call(if adds { "date_add" } else { "date_sub" }, [left, right])?,
        (_, Date) => return Err(unsuited(b, "UNEXPECTED_INPUT_TYPE", &left, &right)),
        _ if common.is_some() || b.ansi() && other == String && own.is_datetime() => {
            return Err(unsuited(b, "BINARY_OP_WRONG_TYPE", &left, &right));
        }
        _ => return Err(unsuited(b, "BINARY_OP_DIFF_TYPES", &left, &right)),
    })
}

//! Dates and timestamps to and from text, by a pattern.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewBuilder, TimestampMicrosecondBuilder};
use arrow::datatypes::Int32Type;
use firesteel_plan::{DataType, ErrorClass, Literal, Result, SparkError};

use super::dates::null_unless_ansi;
use super::timestamps::named_type;
use super::{expect, in_utc, now, tried};
use crate::Binder;
use crate::binder::Bind;
use crate::calendar::{DAY, SECOND};
use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::cast::intervals::ticks;
use crate::error::cure;
use crate::pattern::{Pattern, Policy, changed_in_spark_3};
use crate::registry::Registry;
use crate::rows::Instant;
use crate::text::names_zone;
use crate::typed::Typed;
use crate::types::TypeClass;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) fn register(r: &mut Registry) {
    let default = [Literal::String(DEFAULT_PATTERN.into())];
    r.rule("date_format", |b, [time, pattern]| {
        let (time, policy) = match time.data_type {
            DataType::Time(_) => (time, Policy::Corrected),
            _ => (b.coerce(time, &DataType::Timestamp)?, b.policy),
        };
        b.kernel([time, b.coerce(pattern, &DataType::String)?, Typed::int(policy as i32)], DataType::String)
    })
    .kernel(format)
    .fallible();
    r.rows::<i64, Instant>("$from_unixtime", |_, seconds| seconds.wrapping_mul(SECOND));
    r.rule("from_unixtime", |b, [seconds, pattern]| {
        b.call("date_format", [b.call("$from_unixtime", [seconds])?, pattern])
    })
    .defaults(&default)
    .nullable();

    r.rule("$parse_timestamp $parse_timestamp_ntz", |b, [text, pattern]| {
        // The legacy dialect is older than timestamps with no zone.
        let (target, policy) = match b.name.ends_with("ntz") {
            true => (DataType::TimestampNtz, if b.policy == Policy::Legacy { Policy::Corrected } else { b.policy }),
            false => (DataType::Timestamp, b.policy),
        };
        Ok(null_unless_ansi(b.mode, b.kernel([text, pattern, Typed::int(policy as i32)], target)?))
    })
    .takes(&[DataType::String, DataType::String])
    .kernel(parse)
    .fallible();
    r.declare("to_date try_to_date", 1..=2, Box::new(|b, arguments| convert(b, arguments, DataType::Date)));
    let names = "to_timestamp to_timestamp_ltz to_timestamp_ntz try_to_timestamp";
    r.declare(names, 1..=2, Box::new(|b, arguments| convert(b, arguments, named_type(b))));

    r.rows::<Instant, i64>("$whole_seconds", |_, time| time / SECOND);
    r.rule("unix_timestamp to_unix_timestamp", |b, [value, pattern]| {
        let value =
            expect(b, value, |own| own.is_datetime() || *own == DataType::String, "text, a date or a timestamp")?;
        Ok(null_unless_ansi(b.mode, b.call("$whole_seconds", [read(b, value, pattern, &DataType::Timestamp)?])?))
    })
    .defaults(&default);
    r.rule("unix_timestamp", |b, []| b.call(b.name, [now(b).printed("current_timestamp()".into())])).prints_itself();
}

fn convert(b: &Bind, mut arguments: Vec<Typed>, target: DataType) -> Result<Typed> {
    let (value, lenient) = (arguments.remove(0), tried(b));
    let value = match arguments.pop() {
        Some(pattern) => null_unless_ansi(lenient.mode, read(&lenient, value, pattern, &target)?),
        None if value.data_type.is_datetime() || value.data_type.is_numeric() && target == DataType::Timestamp => value,
        None => b.coerce(value, &DataType::String)?,
    };
    lenient.cast(value, &target)
}

/// A value that is a date or timestamp already needs no pattern. Spark keeps its microseconds, whatever its kind.
fn read(b: &Binder, value: Typed, pattern: Typed, target: &DataType) -> Result<Typed> {
    let kind = if *target == DataType::Date { &DataType::Timestamp } else { target };
    match kind {
        _ if value.data_type.is_datetime() => {
            let nullable = value.nullable || pattern.nullable;
            let value = if value.data_type == DataType::Date { b.cast(value, &DataType::Timestamp)? } else { value };
            Ok(in_utc(b).cast(value, kind)?.with_nullable(nullable))
        }
        DataType::TimestampNtz => b.call("$parse_timestamp_ntz", [value, pattern]),
        _ => b.call("$parse_timestamp", [value, pattern]),
    }
}

/// Visits each row, with its compiled pattern unless it is null. The second and third arguments are the pattern and
/// the policy. A pattern is compiled only when it differs from that of the row before.
pub(super) fn with_patterns<T>(
    arguments: &Arguments,
    compile: impl Fn(&str, Policy) -> Result<T>,
    mut visit: impl FnMut(usize, Option<(&str, &T)>) -> Result<()>,
) -> Result<()> {
    let policy = Policy::ALL[arguments.arrays[2].as_primitive::<Int32Type>().value(0) as usize];
    let (patterns, nulls, mut last) = (arguments.arrays[1].as_string_view(), arguments.nulls(), None);
    for row in 0..arguments.rows {
        let pattern =
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| patterns.value(arguments.at(1, row)));
        if let Some(pattern) = pattern.filter(|pattern| last.as_ref().is_none_or(|(known, _)| known != pattern)) {
            last = Some((pattern, compile(pattern, policy)?));
        }
        visit(arguments.at(0, row), pattern.zip(last.as_ref().map(|(_, compiled)| compiled)))?;
    }
    Ok(())
}

fn format(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (times, is_time) = (ticks(&arguments.arrays[0])?, call.arguments[0].is_time());
    let compile = |source: &str, policy| match Pattern::for_writing(source, policy)? {
        pattern if is_time && !pattern.fits_times() => {
            let message = format!("The pattern '{source}' asks for a date or a zone, which a TIME lacks.");
            Err(SparkError::runtime("INVALID_PARAMETER_VALUE.PATTERN", message))
        }
        pattern => Ok(pattern),
    };
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(arguments.rows), String::new());
    with_patterns(arguments, compile, |row, pattern| {
        text.clear();
        match pattern {
            Some((_, pattern)) if is_time => pattern.write_time(&mut text, times.value(row)),
            Some((_, pattern)) => pattern.write(&mut text, times.value(row), call.zone),
            None => {}
        }
        texts.append_option(pattern.map(|_| &text));
        Ok(())
    })?;
    Ok(Arc::new(texts.finish()))
}

fn parse(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (texts, has_zone) = (arguments.arrays[0].as_string_view(), call.result == DataType::Timestamp);
    let mut times = TimestampMicrosecondBuilder::with_capacity(arguments.rows).with_data_type(call.arrow_type());
    let compile = |pattern: &str, policy| {
        let legacy =
            (policy == Policy::Exception).then(|| Pattern::for_reading(pattern, Policy::Legacy).ok()).flatten();
        Ok((Pattern::for_reading(pattern, policy)?, legacy))
    };
    let one = |text: &str, source: &str, (pattern, legacy): &(Pattern, Option<Pattern>)| {
        let time = if has_zone { pattern.parse_timestamp(text, call.zone) } else { pattern.parse_timestamp_ntz(text) };
        let problem = || format!("'{text}' is not a time of the form '{source}'.");
        match legacy {
            _ if time.is_some() => Ok(time),
            Some(legacy) if legacy.parse_timestamp(text, call.zone).is_some() => {
                Err(changed_in_spark_3("PARSE_DATETIME_BY_NEW_PARSER", problem()))
            }
            _ => call.fail(|| {
                let message = format!("{} {}", problem(), cure("try_to_timestamp"));
                SparkError::new(ErrorClass::DateTime, "CANNOT_PARSE_TIMESTAMP", message)
            }),
        }
    };
    with_patterns(arguments, compile, |row, pattern| {
        times.append_option(pattern.map_or(Ok(None), |(source, compiled)| one(texts.value(row), source, compiled))?);
        Ok(())
    })?;
    Ok(Arc::new(times.finish()))
}

impl Binder {
    /// The value of `DATE '...'` and the like. With no type, it is a plain `TIMESTAMP`.
    pub fn typed_literal(&self, data_type: Option<&DataType>, text: &str) -> Result<Typed> {
        let data_type = data_type.unwrap_or(if names_zone(text) { &DataType::Timestamp } else { &self.timestamp_type });
        let invalid = || SparkError::parse("INVALID_TYPED_LITERAL", format!("'{text}' is not a {}.", data_type.sql()));
        if data_type.is_time() {
            return self.time_literal(text)?.ok_or_else(invalid);
        }
        let value = self.with_mode(Mode::Try).cast(Typed::string(text), data_type)?;
        let value = value.as_constant().filter(|value| !value.is_null()).ok_or_else(invalid)?;
        Typed::constant(value.clone(), data_type.clone(), self.zone)
    }

    /// The value of constant text such as `'today'` or `'epoch'`, cast to a date or timestamp.
    pub(crate) fn special_time(&self, text: &str, to: &DataType) -> Result<Option<Typed>> {
        let (word, zone) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        let today = self.zone.to_local(self.now).div_euclid(DAY) as i32;
        let value = match word.to_ascii_lowercase().as_str() {
            _ if !to.is_datetime() || !zone.is_empty() && crate::Zone::named(zone.trim()).is_none() => return Ok(None),
            "epoch" if *to == DataType::Timestamp => Literal::Timestamp(0),
            "epoch" => Literal::Date(0),
            "now" if zone.is_empty() => Literal::Timestamp(self.now),
            "today" => Literal::Date(today),
            "tomorrow" => Literal::Date(today + 1),
            "yesterday" => Literal::Date(today - 1),
            _ => return Ok(None),
        };
        self.cast(Typed::literal(&value, self.zone)?, to).map(Some)
    }
}

//! Dates and timestamps to and from text, by a pattern.

use std::rc::Rc;

use firesteel_plan::{DataType, ErrorClass, Literal, Result, SparkError};

use super::Recent;
use crate::Binder;
use crate::call::Call;
use crate::cast::Mode;
use crate::error::cure;
use crate::pattern::Pattern;
use crate::registry::Registry;
use crate::rows::{Instant, Local, Str};
use crate::typed::Typed;
use crate::types::TypeClass;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

thread_local!(static COMPILED: Recent<Pattern> = const { Recent::new() });

fn compile(pattern: &str) -> Result<Rc<Pattern>> {
    COMPILED.with(|compiled| compiled.get(pattern, Pattern::new))
}

pub(super) fn register(r: &mut Registry) {
    let default = [Literal::String(DEFAULT_PATTERN.into())];
    r.try_rows::<(Instant, Str), Str>("date_format", |call, (time, pattern)| {
        let mut text = String::new();
        compile(pattern)?.write(&mut text, time, call.zone);
        Ok(Some(text.into()))
    });
    r.rule("from_unixtime", |b, [seconds, pattern]| {
        b.call("date_format", [b.call("$timestamp_seconds", [seconds])?, pattern])
    })
    .defaults(&default)
    .nullable();

    r.try_rows::<(Str, Str), Instant>("$parse_timestamp", |call, (text, pattern)| {
        parsed(call, compile(pattern)?.parse_timestamp(text, call.zone), text, pattern)
    });
    r.try_rows::<(Str, Str), Local>("$parse_timestamp_ntz", |call, (text, pattern)| {
        parsed(call, compile(pattern)?.parse_timestamp_ntz(text), text, pattern)
    });
    let targets = [
        ("to_date try_to_date", DataType::Date),
        ("to_timestamp to_timestamp_ltz try_to_timestamp", DataType::Timestamp),
        ("to_timestamp_ntz", DataType::TimestampNtz),
    ];
    for (names, target) in targets {
        let rule = move |b: &crate::binder::Bind, mut arguments: Vec<Typed>| {
            let b = b.with_mode(if b.name.starts_with("try_") { Mode::Try } else { b.mode });
            let value = arguments.remove(0);
            b.cast(
                if let Some(pattern) = arguments.pop() { parse(&b, value, pattern, &target)? } else { value },
                &target,
            )
        };
        r.declare(names, 1..=2, Box::new(rule));
    }
    r.rule("unix_timestamp to_unix_timestamp", |b, [value, pattern]| {
        // Spark rounds towards zero here.
        let micros = b.call("unix_micros", [parse(b, value, pattern, &DataType::Timestamp)?])?;
        let nullable = micros.nullable || !b.ansi();
        Ok(b.call("div", [micros, Typed::long(1_000_000)])?.with_nullable(nullable))
    })
    .defaults(&default);
    r.rule("unix_timestamp", |b, []| b.call("unix_seconds", [super::dates::now(b)]))
        .prints(|name, _| format!("{name}(current_timestamp(), {DEFAULT_PATTERN})"));
}

/// A value that is a date or timestamp already needs no pattern.
fn parse(b: &Binder, value: Typed, pattern: Typed, target: &DataType) -> Result<Typed> {
    if value.data_type.is_datetime() {
        return Ok(value);
    }
    let function = if *target == DataType::TimestampNtz { "$parse_timestamp_ntz" } else { "$parse_timestamp" };
    let time = b.call(function, [value, pattern])?;
    Ok(Typed { nullable: time.nullable || b.mode != Mode::Ansi, ..time })
}

fn parsed(call: &Call, micros: Option<i64>, text: &str, pattern: &str) -> Result<Option<i64>> {
    if micros.is_some() {
        return Ok(micros);
    }
    call.fail(|| {
        let message = format!("'{text}' is not a time of the form '{pattern}'. {}", cure("try_to_timestamp"));
        SparkError::new(ErrorClass::DateTime, "CANNOT_PARSE_TIMESTAMP", message)
    })
}

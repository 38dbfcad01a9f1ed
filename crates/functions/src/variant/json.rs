//! Variants as JSON text, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use firesteel_plan::{ErrorClass, Result, SparkError};

use super::build::{Builder, too_large};
use super::read::{Value, Variant};
use crate::Zone;
use crate::formats::json::{Kind, Syntax, SyntaxError, Tape, quote};
use crate::text::{parse_decimal, put, write_date, write_decimal, write_double, write_float, write_timestamp};

pub(crate) fn to_texts(variants: &ArrayRef, zone: Zone) -> Result<ArrayRef> {
    let (mut builder, mut text) = (StringViewBuilder::with_capacity(variants.len()), String::new());
    for row in 0..variants.len() {
        text.clear();
        let written = Variant::at(variants, row)?.map(|variant| write(&mut text, variant.value, zone)).transpose()?;
        builder.append_option(written.map(|()| &text));
    }
    Ok(Arc::new(builder.finish()))
}

pub(super) fn to_json(value: Value, zone: Zone) -> Result<String> {
    let mut text = String::new();
    write(&mut text, value, zone).map(|()| text)
}

/// Text that is no JSON gives null if `lenient`.
pub(super) fn parse(texts: &ArrayRef, lenient: bool) -> Result<ArrayRef> {
    let (mut builder, mut tape) = (Builder::new(texts.len()), Tape::new("", Syntax::STRICT));
    for text in texts.as_string_view() {
        match text.map(|text| (text, root(&mut tape, text).and_then(|node| builder.push_json(&tape, node)))) {
            Some((_, Ok(()))) => {}
            Some((_, Err(error))) if !lenient && error == too_large() => return Err(error),
            Some((text, Err(SparkError { message, .. }))) if !lenient => {
                let message =
                    format!("'{text:.200}' cannot be parsed. {message} Use `try_parse_json` to get NULL instead.");
                return Err(SparkError::new(
                    ErrorClass::Spark,
                    "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION",
                    message,
                ));
            }
            _ => builder.push_null(),
        }
    }
    builder.finish()
}

/// As in Spark, what follows the first value is ignored, though a space must end a number.
fn root<'a>(tape: &mut Tape<'a>, text: &'a str) -> Result<usize> {
    let needs = |expected, offset| SparkError::runtime("", format!("It needs {expected} at byte {offset}."));
    let node = tape.read(text).map_err(|SyntaxError { offset, expected }| needs(expected, offset))?;
    let node = node.ok_or_else(|| needs("a value", text.len()))?;
    let (is_number, end) = (matches!(tape.kind(node), Kind::Integer | Kind::Float), tape.span(node).end);
    if is_number && text[end..].starts_with(|c: char| !c.is_ascii_whitespace()) {
        Err(needs("a space", end))
    } else {
        Ok(node)
    }
}

impl Builder {
    pub fn push_json(&mut self, tape: &Tape, node: usize) -> Result<()> {
        self.push(|out| out.json(tape, node))
    }

    fn json(&mut self, tape: &Tape, node: usize) -> Result<()> {
        match tape.kind(node) {
            Kind::Array => self.array(tape.children(node), |out, item| out.json(tape, item)),
            Kind::Object => self.object(tape.members(node), |out, item| out.json(tape, item)),
            Kind::Null => self.write(Value::Null),
            Kind::Boolean => self.write(Value::Boolean(tape.text(node) == "true")),
            Kind::String => self.write(Value::String(&tape.text(node))),
            Kind::Integer | Kind::Float => self.write(number(&tape.text(node))),
        }
    }
}

/// The first of a long, a decimal and a double that can hold it. With an exponent it is a double.
fn number(text: &str) -> Value<'static> {
    let decimal = || {
        let scale = text.find('.').map_or(0, |point| text.len() - point - 1);
        let is_plain = scale <= 38 && !text.contains(['e', 'E']);
        Some(Value::Decimal(is_plain.then(|| parse_decimal(text, 38, scale as i8))??, scale as i8))
    };
    let long = text.parse().ok().map(Value::Long);
    long.or_else(decimal).unwrap_or_else(|| Value::Double(text.parse().unwrap_or(f64::NAN)))
}

fn write(out: &mut String, value: Value, zone: Zone) -> Result<()> {
    let (open, close) = match value {
        Value::Array(_) => ("[", "]"),
        Value::Object(_) => ("{", "}"),
        Value::Float(number) if !number.is_finite() => ("\"", "\""),
        Value::Double(number) if !number.is_finite() => ("\"", "\""),
        Value::Date(_) | Value::Timestamp(_) | Value::TimestampNtz(_) | Value::Binary(_) | Value::Uuid(_) => {
            ("\"", "\"")
        }
        _ => ("", ""),
    };
    out.push_str(open);
    match value.stripped() {
        Value::Array(items) | Value::Object(items) => {
            for (at, (key, item)) in items.all()?.into_iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                if open == "{" {
                    quote(key, out);
                    out.push(':');
                }
                write(out, item.value, zone)?;
            }
        }
        Value::Null => out.push_str("null"),
        Value::Boolean(flag) => put(out, format_args!("{flag}")),
        Value::Long(number) => put(out, format_args!("{number}")),
        Value::Float(number) => write_float(out, number),
        Value::Double(number) => write_double(out, number),
        Value::Decimal(unscaled, scale) => write_decimal(out, unscaled, scale),
        Value::String(text) => quote(text, out),
        Value::Date(days) => write_date(out, days),
        Value::TimestampNtz(micros) => write_timestamp(out, micros),
        Value::Timestamp(micros) => {
            write_timestamp(out, zone.to_local(micros));
            let minutes = zone.offset(micros) / 60;
            let sign = if minutes < 0 { '-' } else { '+' };
            put(out, format_args!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60));
        }
        Value::Binary(bytes) => base64::Engine::encode_string(&base64::prelude::BASE64_STANDARD, bytes, out),
        Value::Uuid(uuid) => put(out, format_args!("{uuid}")),
    }
    out.push_str(close);
    Ok(())
}

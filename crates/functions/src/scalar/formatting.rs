//! Numbers and other values as text, in a format that the user gives.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, StringViewArray};
use firesteel_plan::{DataType, Result, SparkError};
use regex::{Captures, Regex};

use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::registry::Registry;
use crate::rows::Str;
use crate::text::{Style, parse_decimal, parse_double, parse_float, parse_long, to_strings, write_decimal};
use crate::typed::Typed;
use crate::types::TypeClass;

/// Java's `%[argument$][flags][width][.precision]conversion`.
static SPECIFIER: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"%(?:([0-9]{1,4})\$)?([-0,+]*)([0-9]{0,4})(?:\.([0-9]{1,2}))?(?s:(.?))"));

pub(super) fn register(r: &mut Registry) {
    r.variadic("format_string printf", 1, |b, values| {
        let is_plain =
            |own: &DataType| own.is_numeric() || matches!(own, DataType::String | DataType::Boolean | DataType::Null);
        if let Some(value) = values.iter().find(|value| !is_plain(&value.data_type)) {
            return Err(b.unsupported_for(&value.data_type));
        }
        let nullable = values[0].nullable;
        Ok(b.kernel(values, DataType::String)?.with_nullable(nullable))
    })
    .takes(&[DataType::String])
    .kernel(format_string)
    .reads_nulls()
    .fallible();

    r.rule("format_number", |b, [value, places]| {
        let places = b.constant(places)?.as_integer().filter(|places| (0..=38).contains(places));
        let places = places.ok_or_else(|| SparkError::unsupported("`format_number` with other than 0 to 38 places"))?;
        let places = Typed::int(places as i32);
        if value.data_type.digits().is_none() {
            return b.call("$format_double", [value, places]);
        }
        let rounded = b.call("bround", [value, places.clone()])?;
        b.call("$format_digits", [b.with_mode(Mode::Ansi).cast(rounded, &DataType::String)?, places])
    })
    .nullable();
    r.rows::<(f64, i32), Str>("$format_double", |_, (value, places)| match value {
        _ if value.is_infinite() => if value < 0.0 { "-∞" } else { "∞" }.into(),
        // Rounding goes by the binary value, but digits beyond those that identify it are zeros.
        _ if value.to_string().split('.').nth(1).map_or(0, str::len) < places as usize && !value.is_nan() => {
            with_places(&value.to_string(), places).into()
        }
        _ => group_digits(format!("{value:.0$}", places as usize)).into(),
    });
    r.rows::<(Str, i32), Str>("$format_digits", |_, (digits, places)| with_places(digits, places).into());
}

/// Pads a fraction with zeros, and groups the thousands.
fn with_places(digits: &str, places: i32) -> String {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    group_digits(format!("{whole}.{fraction:0<0$}", places as usize).trim_end_matches('.').to_owned())
}

fn group_digits(mut text: String) -> String {
    let (start, end) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    for at in (start + 1..end.saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

fn format_string(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let specifier = SPECIFIER.as_ref().map_err(SparkError::internal)?;
    let texts =
        arguments.arrays.iter().zip(&call.arguments).map(|(array, own)| to_strings(array, own, call.zone, Style::Cast));
    let texts = texts.collect::<Result<Vec<_>>>()?;
    let text = |column: usize, row| {
        texts[column].is_valid(arguments.at(column, row)).then(|| texts[column].value(arguments.at(column, row)))
    };
    let format_row = |row| {
        let Some(format) = text(0, row) else { return Ok(None) };
        let (mut out, mut done, mut next) = (String::new(), 0, 1..);
        for found in specifier.captures_iter(format) {
            let whole = found.get_match();
            out += &format[std::mem::replace(&mut done, whole.end())..whole.start()];
            if let Some(literal) = [("%%", '%'), ("%n", '\n')].iter().find(|(form, _)| *form == whole.as_str()) {
                out.push(literal.1);
                continue;
            }
            let column = number(&found, 1).or_else(|| next.next()).filter(|column| (1..texts.len()).contains(column));
            let column = column.ok_or_else(|| {
                SparkError::illegal_argument("", format!("'{format}' has no value for `{}`.", whole.as_str()))
            })?;
            let own = &call.arguments[column];
            out += &convert(&found, text(column, row), own).ok_or_else(|| {
                SparkError::unsupported(format!("formatting this {} with `{}`", own.sql(), whole.as_str()))
            })?;
        }
        Ok(Some(out + &format[done..]))
    };
    Ok(Arc::new((0..arguments.rows).map(format_row).collect::<Result<StringViewArray>>()?))
}

fn number(specifier: &Captures, group: usize) -> Option<usize> {
    specifier.get(group)?.as_str().parse().ok()
}

/// Formats a value, given as `CAST` writes it.
fn convert(specifier: &Captures, value: Option<&str>, own: &DataType) -> Option<String> {
    let (flags, width, precision) = (&specifier[2], number(specifier, 3).unwrap_or(0), number(specifier, 4));
    let pad = |text: String| if flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") };
    let digits = match (&specifier[5], value) {
        ("s", _) | ("d" | "f" | "x", None) => {
            return Some(pad(value.unwrap_or("null").chars().take(precision.unwrap_or(usize::MAX)).collect()));
        }
        ("d", Some(value)) if own.is_integral() => value.to_owned(),
        ("x", Some(value)) if own.is_integral() => format!("{:x}", u64::try_from(parse_long(value)?).ok()?),
        ("f", Some(value)) if own.is_floating() || own.is_decimal() => {
            let places = precision.unwrap_or(6) as i8;
            let wide = if *own == DataType::Float {
                format!("{:e}", f64::from(parse_float(value)?))
            } else {
                value.to_owned()
            };
            if !parse_double(value)?.is_finite() {
                return Some(pad(value.to_owned()));
            }
            let mut digits = String::from(if value.starts_with('-') { "-" } else { "" });
            write_decimal(&mut digits, parse_decimal(&wide, 38, places)?.abs(), places);
            digits
        }
        _ => return None,
    };
    let digits = if flags.contains(',') { group_digits(digits) } else { digits };
    let (sign, digits) =
        digits.strip_prefix('-').map_or((if flags.contains('+') { "+" } else { "" }, &digits[..]), |rest| ("-", rest));
    let zeros = if flags.contains('0') { width.saturating_sub(sign.len()) } else { 0 };
    Some(pad(format!("{sign}{digits:0>zeros$}")))
}

//! Fields as variants, each with the narrowest type that holds it.

use arrow::array::ArrayRef;
use firesteel_plan::Result;

use super::Cells;
use crate::formats::notation::{Notation, has_leading_zero};
use crate::text::parse_decimal;
use crate::variant::{Builder, Value};

/// How many kinds of value a column has left behind. As in Spark, it never goes back: after a word, `1` is text.
#[derive(Clone, Copy, Default)]
pub struct Widening(usize);

impl Widening {
    fn value<'a>(&mut self, notation: &Notation, text: Option<&'a str>) -> Value<'a> {
        let Some(text) = text else { return Value::Null };
        let number = Some(text).filter(|text| notation.spark_defaults || !has_leading_zero(text));
        loop {
            let value = match self.0 {
                0 => number.and_then(|text| text.parse().ok()).map(Value::Long),
                1 => number.and_then(|text| decimal(notation, text)),
                2 if notation.prefer_date => notation.plain_date(text).map(Value::Date),
                3 if notation.prefer_ntz => notation.timestamp_ntz(text).map(Value::TimestampNtz),
                4 => notation.plain_timestamp(text).map(Value::Timestamp),
                5 => notation.boolean(text).map(Value::Boolean),
                6 => Some(Value::String(text)),
                _ => None,
            };
            match value {
                Some(value) => return value,
                None => self.0 += 1,
            }
        }
    }
}

/// With as many places as it was written with.
fn decimal(notation: &Notation, text: &str) -> Option<Value<'static>> {
    let text = notation.plain_decimal(text, notation.spark_defaults).filter(|_| text.trim_ascii() == text)?;
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let places = digits.split_once('.').map_or(0, |(_, places)| places.len() as i64);
    let scale =
        i8::try_from((places - i64::from(exponent.parse::<i32>().ok()?)).max(0)).ok().filter(|&scale| scale <= 38)?;
    Some(Value::Decimal(parse_decimal(&text, 38, scale)?, scale))
}

/// An empty field is a variant's own null, and a missing one is no variant.
pub(super) fn variants(
    notation: &Notation,
    cells: Cells,
    position: usize,
    widening: &mut Widening,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(cells.rows.len());
    for row in cells.rows {
        match position < row.fields.len() {
            true => builder.push(|out| out.write(widening.value(notation, cells.cell(row, position).as_deref())))?,
            false => builder.push_null(),
        }
    }
    builder.finish()
}

/// The option `singleVariantColumn`: each row as an object, with the keys of `header` or else `_c0`, `_c1` and so on.
/// A row that would have a key twice is null, and `fault` is told.
pub fn parse_objects(
    notation: &Notation,
    cells: Cells,
    header: Option<&[String]>,
    widenings: &mut Vec<Widening>,
    mut fault: impl FnMut(usize),
) -> Result<ArrayRef> {
    let rows = cells.rows;
    let widest = rows.iter().map(|row| row.fields.len()).max().unwrap_or(0);
    widenings.resize(widest.max(widenings.len()), Widening::default());
    let numbered: Vec<_> = (0..widest).map(|position| format!("_c{position}")).collect();
    let mut builder = Builder::new(rows.len());
    for (at, row) in rows.iter().enumerate() {
        let fields = header.unwrap_or(&numbered).iter().zip(0..row.fields.len());
        let write = |out: &mut Builder, position: usize| {
            out.write(widenings[position].value(notation, cells.cell(row, position).as_deref()))
        };
        if builder.push(|out| out.object(fields, write)).is_err() {
            builder.push_null();
            fault(at);
        }
    }
    builder.finish()
}

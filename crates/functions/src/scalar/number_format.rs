//! `to_number` and `to_char`, whose formats, such as `S$9,990.00`, are Spark's own.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, StringViewArray};
use arrow::datatypes::Decimal128Type;
use firesteel_plan::{DataType, Result, SparkError};

use super::Recent;
use super::digits::Digits;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::registry::Registry;
use crate::text::parse_decimal;
use crate::typed::Typed;
use crate::types::TypeClass;

thread_local!(static COMPILED: Recent<Format> = const { Recent::new() });

pub(super) fn register(r: &mut Registry) {
    r.rule("to_number try_to_number", |b, [text, format]| {
        let format = b.constant(format)?;
        let compiled = format.as_str().map(compile).transpose()?;
        let (whole, places) = compiled.map_or((10, 0), |compiled| (compiled.digits(0), compiled.digits(1)));
        let number = b.kernel([text, format], DataType::decimal(whole + places, places)?)?;
        Ok(if b.name == "to_number" { number } else { number.with_nullable(true) })
    })
    .takes(&[DataType::String, DataType::String])
    .kernel(to_number)
    .fallible();
    r.rule("to_char to_varchar", |b, [value, format]| match value.data_type {
        DataType::Binary => bytes_to_char(b, value, format),
        _ if value.data_type.is_datetime() || value.data_type.is_time() => b.call("date_format", [value, format]),
        _ => {
            let (precision, scale) = match value.data_type {
                DataType::Float => (14, 7),
                DataType::Double => (30, 15),
                _ => value.data_type.digits().unwrap_or((38, 18)),
            };
            let sql = format!("to_char({}, {})", value.sql, format.sql);
            let format = b.constant(b.coerce(format, &DataType::String)?)?;
            format.as_str().map(compile).transpose()?;
            let value = b.coerce(value, &DataType::Decimal { precision, scale })?;
            Ok(b.kernel([value, format], DataType::String)?.printed(sql))
        }
    })
    .kernel(to_char)
    .prints_itself();
}

fn bytes_to_char(b: &Bind, bytes: Typed, format: Typed) -> Result<Typed> {
    let needs = |condition, what| SparkError::analysis(condition, format!("`{}` of bytes needs {what}.", b.name));
    let format = b.constant(format).ok().filter(|format| format.as_str().is_some());
    let format = format.ok_or_else(|| needs("NON_FOLDABLE_ARGUMENT", "a constant format"))?;
    match format.as_str().unwrap_or_default().trim().to_lowercase().as_str() {
        name @ ("hex" | "base64") => b.call(name, [bytes]),
        "utf-8" => b.call("decode", [bytes, format]),
        _ => Err(needs("INVALID_PARAMETER_VALUE.BINARY_FORMAT", "the format 'hex', 'base64' or 'utf-8'")),
    }
}

fn compile(format: &str) -> Result<Rc<Format>> {
    COMPILED.with(|compiled| compiled.get(format, Format::new))
}

fn to_number(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let written = arguments.arrays[1].as_string_view().value(0);
    let (format, (precision, scale)) = (compile(written)?, call.result.digits().unwrap_or_default());
    let number = |text: &str| match format.read(text).and_then(|digits| parse_decimal(&digits, precision, scale)) {
        None if call.name == "to_number" => {
            let message =
                format!("'{text}' does not have the format '{written}'. Use `try_to_number` to get NULL instead.");
            Err(SparkError::illegal_argument("INVALID_FORMAT.MISMATCH_INPUT", message))
        }
        number => Ok(number),
    };
    let numbers = arguments.arrays[0].as_string_view().iter().map(|text| text.map_or(Ok(None), number));
    Ok(Arc::new(numbers.collect::<Result<Decimal128Array>>()?.with_data_type(call.arrow_type())))
}

fn to_char(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let format = compile(arguments.arrays[1].as_string_view().value(0))?;
    let values = arguments.arrays[0].as_primitive::<Decimal128Type>();
    let text = |value| format.write(&Digits::parse(&format!("{value}e-{}", values.scale())));
    Ok(Arc::new(values.iter().map(|value| value.map(text)).collect::<StringViewArray>()))
}

/// A format has each part at most once, in this order, though a sign or the dollar may come before the digits.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Open,
    Sign,
    Minus,
    Dollar,
    Whole,
    Point,
    Fraction,
    Close,
}

use Part::{Close, Dollar, Fraction, Minus, Open, Point, Sign, Whole};

struct Format {
    parts: Vec<Part>,
    /// The `0`, `9` and `,` before the point, and after it.
    sides: [String; 2],
}

impl Format {
    fn new(written: &str) -> Result<Self> {
        let upper = written.to_uppercase().replace('G', ",").replace('D', ".");
        let (mut rest, mut parts, mut sides, mut strange) = (&upper[..], vec![], [String::new(), String::new()], false);
        while let Some(first) = rest.chars().next() {
            let digits = rest.find(|c| !"09,".contains(c)).unwrap_or(rest.len());
            let words = [("S", Sign), ("MI", Minus), ("$", Dollar), (".", Point), ("PR", Close)];
            let word = words.into_iter().find(|(word, _)| rest.starts_with(word));
            let side = usize::from(parts.contains(&Point));
            sides[side] += &rest[..digits];
            parts.extend(if digits > 0 { Some([Whole, Fraction][side]) } else { word.map(|(_, part)| part) });
            strange |= digits == 0 && word.is_none();
            rest = &rest[word.map_or(digits.max(first.len_utf8()), |(word, _)| word.len())..];
        }
        let place = |part| parts.iter().position(|&own| own == part);
        let dollar_after = |part| place(part).is_some_and(|at| place(Dollar) > Some(at));
        let twice = |part: &Part| parts.iter().filter(|&own| own == part).count() > 1;
        let mut order =
            [&[Sign, Minus][..], &[Dollar], &[Whole], &[Point], &[Fraction], &[Sign, Minus], &[Close]].into_iter();
        let (kind, problem) = match () {
            () if written.is_empty() => ("EMPTY", "it is empty"),
            () if !upper.contains(['0', '9']) => ("WRONG_NUM_DIGIT", "it needs a `0` or a `9`"),
            () if [Point, Sign, Minus, Dollar, Close].iter().any(twice) => {
                ("WRONG_NUM_TOKEN", "it repeats a sign or the point")
            }
            () if dollar_after(Whole) || dollar_after(Fraction) => {
                ("CUR_MUST_BEFORE_DIGIT", "`$` goes before the digits")
            }
            () if dollar_after(Point) => ("CUR_MUST_BEFORE_DEC", "`$` goes before the point"),
            () if sides[0].contains(',') && sides[0].split(',').any(str::is_empty) => {
                ("CONT_THOUSANDS_SEPS", "`,` needs a digit on each side")
            }
            () if sides[1].contains(',') => ("THOUSANDS_SEPS_MUST_BEFORE_DEC", "`,` cannot follow the point"),
            () if strange || !parts.iter().all(|part| order.any(|allowed| allowed.contains(part))) => (
                "UNEXPECTED_TOKEN",
                "its parts must be some of S or MI, $, digits, a point, digits, S or MI, and PR, in that order",
            ),
            () => {
                parts.splice(..0, parts.contains(&Close).then_some(Open));
                return Ok(Self { parts, sides });
            }
        };
        Err(SparkError::analysis(
            format!("INVALID_FORMAT.{kind}"),
            format!("'{written}' is no format for numbers: {problem}."),
        ))
    }

    fn digits(&self, side: usize) -> i64 {
        self.sides[side].matches(['0', '9']).count() as i64
    }

    /// The number in `text`, as `CAST` reads it.
    fn read(&self, mut text: &str) -> Option<String> {
        let eat = |text: &mut &str, c: char| text.strip_prefix(c).map(|rest| *text = rest).is_some();
        let (mut number, mut negative, mut open) = (String::new(), false, false);
        for part in &self.parts {
            match part {
                Open => open = eat(&mut text, '<'),
                Close => negative ^= (eat(&mut text, '>') == open).then_some(open)?,
                Sign if eat(&mut text, '+') => {}
                Sign | Minus => negative ^= eat(&mut text, '-'),
                Dollar => eat(&mut text, '$').then_some(())?,
                Point => number.extend(eat(&mut text, '.').then_some('.')),
                Whole | Fraction => {
                    let found;
                    let belongs = |c: char| c.is_ascii_digit() || c == ',' || c.is_whitespace();
                    (found, text) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
                    let mut sizes = found.rsplit(',').map(|group| group.bytes().filter(u8::is_ascii_digit).count());
                    let fits = self.sides[usize::from(*part == Fraction)].rsplit(',').all(|group| {
                        let size = sizes.next().unwrap_or(0);
                        size == group.len() || size < group.len() && (*part == Fraction || group.starts_with('9'))
                    });
                    (fits && sizes.next().is_none()).then_some(())?;
                    number.extend(found.matches(|c: char| c.is_ascii_digit()));
                }
            }
        }
        text.is_empty().then(|| if negative { format!("-{number}") } else { number })
    }

    /// A number that has too many digits on either side becomes hashes. Nothing is rounded.
    fn write(&self, number: &Digits) -> String {
        let fits = number.point <= self.digits(0) && number.significant() - number.point <= self.digits(1);
        let (mut out, mut index) = (String::new(), number.point - self.digits(0));
        // A sign stays beside the digits, so spaces go outside it.
        let space = |out: &mut String| out.insert(out.trim_end_matches(['+', '-', '<']).len(), ' ');
        let sign = |out: &mut String, sign| out.insert(out.trim_end_matches(' ').len(), sign);
        for part in &self.parts {
            match part {
                Open => out.extend(number.negative.then_some('<')),
                Close if number.negative => sign(&mut out, '>'),
                Close => out += "  ",
                Sign | Minus if number.negative => sign(&mut out, '-'),
                Sign => sign(&mut out, '+'),
                Minus => out.push(' '),
                Dollar => out.push('$'),
                Point => {
                    if out.ends_with(' ') {
                        out.replace_range(out.len() - 1.., "0");
                    }
                    out.push(if self.sides[1].is_empty() { ' ' } else { '.' });
                }
                Whole | Fraction => {
                    for (at, group) in self.sides[usize::from(*part == Fraction)].split(',').enumerate() {
                        match at {
                            0 => {}
                            _ if out.ends_with(|c: char| c.is_ascii_digit()) => out.push(','),
                            _ => space(&mut out),
                        }
                        for _ in group.chars() {
                            match index {
                                _ if !fits => out.push('#'),
                                ..0 if *part == Whole && group.starts_with('9') => space(&mut out),
                                _ => number.write(&mut out, index..index + 1, 0),
                            }
                            index += 1;
                        }
                    }
                }
            }
        }
        out
    }
}

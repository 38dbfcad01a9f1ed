//! `format_number`, whose patterns are those of Java's `DecimalFormat` in American English.

use firesteel_plan::{DataType, Result, SparkError};

use super::Recent;
use super::digits::Digits;
use super::strings::limited;
use crate::registry::Registry;
use crate::rows::Str;
use crate::types::TypeClass;

const GROUPED: &str = "#,##0";

thread_local!(static COMPILED: Recent<Format> = const { Recent::new() });

pub(super) fn register(r: &mut Registry) {
    r.rule("format_number", |b, [value, format]| {
        b.expect(&value, TypeClass::is_numeric, "a number")?;
        b.expect(&format, |own| matches!(own, DataType::Integer | DataType::String), "an INT or a pattern")?;
        let pattern = if format.data_type == DataType::Integer { b.call("$places", [format])? } else { format };
        b.call(if value.data_type.is_floating() { "$format_double" } else { "$format_digits" }, [value, pattern])
    })
    .nullable();
    r.try_rows::<i32, Str>("$places", |_, places| {
        let Ok(places) = usize::try_from(places) else { return Ok(None) };
        Ok(Some(if places == 0 {
            GROUPED.into()
        } else {
            format!("{GROUPED}.{}", "0".repeat(limited(places, 1)?)).into()
        }))
    });
    r.try_rows::<(f64, Str), Str>("$format_double", |_, (value, pattern)| {
        Ok(Some(COMPILED.with(|compiled| compiled.get(pattern, Format::new))?.double(value).into()))
    });
    r.try_rows::<(Str, Str), Str>("$format_digits", |_, (digits, pattern)| {
        let (format, mut digits) =
            (COMPILED.with(|compiled| compiled.get(pattern, Format::new))?, Digits::parse(digits));
        digits.point += if digits.is_zero() { 0 } else { format.shift };
        Ok(Some(format.write(digits).into()))
    });
}

#[derive(Default)]
struct Format {
    /// What goes before and after a positive number, and then a negative one.
    affixes: [[String; 2]; 2],
    /// The power of ten that `%` or `‰` multiplies by.
    shift: i64,
    least_whole: i64,
    /// It matters only with an exponent.
    most_whole: i64,
    least_places: i64,
    most_places: i64,
    group: i64,
    always_point: bool,
    exponent_digits: usize,
}

impl Format {
    fn new(pattern: &str) -> Result<Self> {
        Self::parse(if pattern.is_empty() { GROUPED } else { pattern }).ok_or_else(|| {
            let message = format!("'{pattern}' is not a pattern for numbers, such as '#,##0.00' or '0.0E0'.");
            SparkError::illegal_argument("", message)
        })
    }

    fn parse(pattern: &str) -> Option<Self> {
        let (mut format, mut chars) = (Self::default(), pattern.chars().peekable());
        // Only the affixes of the negative pattern count.
        let (mut numbers, mut sign, mut quoted) = ([String::new(), String::new()], 0, false);
        while let Some(c) = chars.next() {
            let affix = &mut format.affixes[sign][usize::from(!numbers[sign].is_empty())];
            match c {
                '\'' if chars.next_if_eq(&c).is_some() => affix.push(c),
                '\'' => quoted = !quoted,
                _ if quoted => affix.push(c),
                '#' | '0' | ',' | '.' => numbers[sign].push(c),
                'E' if affix.is_empty() && !numbers[sign].is_empty() => {
                    let digits = std::iter::from_fn(|| chars.next_if_eq(&'0')).count();
                    format.exponent_digits =
                        if sign == 0 { (digits > 0).then_some(digits)? } else { format.exponent_digits };
                }
                ';' => sign = (sign == 0 && !numbers[0].is_empty()).then_some(1)?,
                '¤' => *affix += if chars.next_if_eq(&c).is_some() { "USD" } else { "$" },
                '%' | '‰' if sign == 0 => {
                    affix.push(c);
                    format.shift = (format.shift == 0).then_some(if c == '%' { 2 } else { 3 })?;
                }
                _ => affix.push(c),
            }
        }
        let [positive, negative] = &mut format.affixes;
        if numbers[1].is_empty() && negative[0].is_empty() || negative == positive {
            *negative = [format!("-{}", positive[0]), positive[1].clone()];
        }
        let (whole, fraction) = numbers[0].split_once('.').unwrap_or((&numbers[0], ""));
        let has_point = whole.len() < numbers[0].len();
        let group = whole.rsplit_once(',').map(|(_, group)| group.len() as i64);
        let (whole, fraction) = (whole.replace(',', ""), fraction.replace(',', ""));
        if quoted || group == Some(0) || whole.contains("0#") || fraction.contains("#0") || fraction.contains('.') {
            return None;
        }
        let zeros = |digits: &str| digits.matches('0').count() as i64;
        // A pattern with a point and no zero has the digit beside its point taken for one.
        let implied = has_point && !numbers[0].contains('0');
        Some(Self {
            least_whole: zeros(&whole) + i64::from(implied && !whole.is_empty()),
            most_whole: whole.len() as i64,
            least_places: zeros(&fraction) + i64::from(implied && whole.is_empty() && !fraction.is_empty()),
            most_places: fraction.len() as i64,
            group: group.unwrap_or(0),
            always_point: has_point && (whole.is_empty() || fraction.is_empty()),
            ..format
        })
    }

    fn kept(&self, digits: &Digits) -> i64 {
        self.most_places + if self.exponent_digits > 0 { self.most_whole } else { digits.point }
    }

    fn double(&self, value: f64) -> String {
        let value = value * 10f64.powi(self.shift as i32);
        if value.is_nan() {
            return "NaN".into();
        } else if value.is_infinite() {
            return self.affixes[usize::from(value < 0.0)].join("∞");
        }
        // What looks like a half may be a little more or less in binary, and Java goes by that.
        let digits = Digits::of(value);
        self.write(if digits.is_tie(self.kept(&digits)) { Digits::parse(&format!("{value:.60e}")) } else { digits })
    }

    fn write(&self, digits: Digits) -> String {
        let ([prefix, suffix], kept) = (&self.affixes[usize::from(digits.negative)], self.kept(&digits));
        let (mut out, mut digits) = (prefix.clone(), digits.rounded(kept, true));
        if self.exponent_digits == 0 {
            let places = (digits.significant() - digits.point).max(self.least_places);
            digits.write_plain(
                &mut out,
                self.least_whole.max((places == 0).into()),
                places,
                self.group,
                self.always_point,
            );
            return out + suffix;
        }
        // With `#` before the point, the exponent is a multiple of the digits there, as engineers write it.
        let whole = match self.most_whole {
            step if step > self.least_whole.max(1) && digits.is_zero() => 1,
            step if step > self.least_whole.max(1) => (digits.point - 1).rem_euclid(step) + 1,
            _ => self.least_whole,
        };
        let exponent = if digits.is_zero() { 0 } else { digits.point - whole };
        let places = digits.significant().max(self.least_whole + self.least_places) - whole;
        digits.point = whole;
        digits.write_plain(&mut out, whole, places.max(0), 0, self.always_point);
        format!(
            "{out}E{}{:02$}{suffix}",
            if exponent < 0 { "-" } else { "" },
            exponent.abs(),
            self.exponent_digits.min(99)
        )
    }
}

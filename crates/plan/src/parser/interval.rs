//! Interval literals: `1 YEAR 2 MONTHS`, `'3 days'` and `'1 02:03' DAY TO MINUTE`.

use super::{Kind, Parser};
use crate::IntervalField::{self, Day, Hour, Minute, Month, Second, Year};
use crate::{ErrorClass, Literal, Result, SparkError};

const SECOND: i128 = 1_000_000;
const DAY: i128 = 86_400 * SECOND;

const OUT_OF_RANGE: &str = "_LEGACY_ERROR_TEMP_0063";

/// Each unit's field, and its length in months or microseconds.
const UNITS: [(&str, IntervalField, i128); 9] = [
    ("year", Year, 12),
    ("month", Month, 1),
    ("day", Day, DAY),
    ("hour", Hour, 3600 * SECOND),
    ("minute", Minute, 60 * SECOND),
    ("second", Second, SECOND),
    ("week", Day, 7 * DAY),
    ("millisecond", Second, 1000),
    ("microsecond", Second, 1),
];

/// So many months or microseconds of one field.
type Term = (IntervalField, i128);

/// The calendar interval that text such as `1 month 15 minutes` spells.
pub fn parse_interval(text: &str) -> Result<Literal> {
    let terms = terms(text).ok_or_else(|| invalid(text))?;
    let sum = |fields: &[IntervalField]| -> i128 {
        terms.iter().filter(|(field, _)| fields.contains(field)).map(|(_, amount)| amount).sum()
    };
    Ok(Literal::CalendarInterval {
        months: narrow(sum(&[Year, Month]))?,
        days: narrow(sum(&[Day]) / DAY)?,
        microseconds: narrow(sum(&[Hour, Minute, Second]))?,
    })
}

/// The months or microseconds that text spells when it is cast to an interval with these fields. It is either bare, as
/// `1 02`, or a whole literal with the same fields, as `INTERVAL '1 02' DAY TO HOUR`.
pub fn parse_interval_fields(text: &str, start: IntervalField, end: IntervalField) -> Result<i64> {
    let literal = || {
        let [before, value, after] = text.split('\'').collect::<Vec<_>>()[..] else { return None };
        let (keyword, sign) = before.trim_start().split_at_checked("interval".len())?;
        let fields = [start.name(), "to", end.name()].into_iter().take(if start == end { 1 } else { 3 });
        let is_literal = keyword.eq_ignore_ascii_case("interval") && after.to_lowercase().split_whitespace().eq(fields);
        let (sign, rest) = split_sign(sign);
        (is_literal && rest.is_empty()).then_some((sign, value))
    };
    let (sign, value) = literal().unwrap_or((1, text));
    let ticks = range_terms(value, start, end).and_then(|terms| {
        let sum = sign * terms.iter().map(|(_, amount)| amount).sum::<i128>();
        if end <= Month { i32::try_from(sum).map(i64::from) } else { sum.try_into() }.map_err(|_| invalid(value))
    });
    ticks.map_err(|error| SparkError::illegal_argument(error.condition.replace(OUT_OF_RANGE, ""), error.message))
}

impl Parser<'_> {
    /// Whether the word `INTERVAL` that is next starts a literal, and is not a column.
    pub(super) fn is_interval(&self) -> bool {
        self.is("INTERVAL") && (self.is_string(self.at + 1) || self.is_term(self.at + 1))
    }

    fn is_term(&self, index: usize) -> bool {
        let index = index + usize::from(self.any_at(index, &["+", "-"]));
        let written = matches!(self.token(index).kind, Kind::Number | Kind::String).then_some(1);
        let length = written.or_else(|| Some(self.marked_literal(index)?.1));
        length.is_some_and(|length| unit(self.token(index + length).text).is_some())
    }

    pub(super) fn interval(&mut self) -> Result<Literal> {
        let origin = self.next().origin;
        self.interval_terms().and_then(|terms| literal(&terms)).map_err(|error| error.at(origin))
    }

    fn interval_terms(&mut self) -> Result<Vec<Term>> {
        if !self.is_term(self.at) {
            let text = self.string()?;
            return terms(&text)
                .ok_or_else(|| SparkError { condition: "INVALID_TYPED_LITERAL".into(), ..invalid(&text) });
        }
        let mut all = Vec::new();
        while self.is_term(self.at) {
            let sign = self.choose(&[("-", -1), ("+", 1)]).unwrap_or(1);
            let is_text = self.is_string(self.at);
            let value = match self.peek().kind {
                Kind::Number => self.next().text.to_owned(),
                _ if is_text => self.string()?,
                _ => self.number::<i64>()?.to_string(),
            };
            let range = if self.is_at(self.at + 1, "TO") { self.interval_fields()? } else { None };
            let terms = match range {
                Some(_) if !all.is_empty() || self.is_term(self.at) => {
                    return Err(SparkError::parse(
                        "_LEGACY_ERROR_TEMP_0024",
                        "A range such as DAY TO HOUR stands alone.",
                    ));
                }
                Some(_) if !is_text => {
                    return Err(SparkError::parse("_LEGACY_ERROR_TEMP_0027", "Quote the value of a range of fields."));
                }
                Some((start, end)) => range_terms(&value, start, end)?,
                None => vec![term(&value, self.next().text).ok_or_else(|| invalid_term(&value))?],
            };
            all.extend(terms.into_iter().map(|(field, amount)| (field, sign * amount)));
        }
        Ok(all)
    }

    /// `DAY` or `DAY TO SECOND`, if a field is next.
    pub(super) fn interval_fields(&mut self) -> Result<Option<(IntervalField, IntervalField)>> {
        let fields = IntervalField::ALL.map(|field| (field.name(), field));
        let Some(start) = self.choose(&fields) else { return Ok(None) };
        if !self.eat("TO") {
            return Ok(Some((start, start)));
        }
        let later = &fields[start as usize + 1..if start <= Month { 2 } else { 6 }];
        let end = self.choose(later).ok_or_else(|| SparkError {
            condition: "INVALID_INTERVAL_FORMAT.UNSUPPORTED_FROM_TO_EXPRESSION".into(),
            ..self.expected("a smaller field of the same kind")
        })?;
        Ok(Some((start, end)))
    }
}

fn unit(word: &str) -> Option<Term> {
    let word = word.strip_suffix(['s', 'S']).unwrap_or(word);
    UNITS.iter().find(|(name, ..)| word.eq_ignore_ascii_case(name)).map(|&(_, field, length)| (field, length))
}

fn split_sign(text: &str) -> (i128, &str) {
    let text = text.trim();
    (if text.starts_with('-') { -1 } else { 1 }, text.strip_prefix(['-', '+']).unwrap_or(text).trim_start())
}

/// Only seconds may have a fraction.
fn term(value: &str, unit_name: &str) -> Option<Term> {
    let (field, length) = unit(unit_name)?;
    let (sign, value) = split_sign(value);
    let (whole, fraction) = value.split_once('.').filter(|_| length == SECOND).unwrap_or((value, ""));
    let digits = [whole, fraction].concat();
    if fraction.len() > 9 || digits.len() > 24 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some((field, sign * digits.parse::<i128>().ok()? * length / 10i128.pow(fraction.len() as u32)))
}

fn terms(text: &str) -> Option<Vec<Term>> {
    let mut words = text.split_whitespace().peekable();
    words.next_if(|word| word.eq_ignore_ascii_case("interval"));
    let mut terms = Vec::new();
    while words.peek().is_some() {
        let sign = words.next_if(|word| ["+", "-"].contains(word)).unwrap_or("");
        terms.push(term(&[sign, words.next()?].concat(), words.next()?)?);
    }
    (!terms.is_empty()).then_some(terms)
}

/// Text such as `-1 02:03`, which has one number for each field from `start` to `end`.
fn range_terms(text: &str, start: IntervalField, end: IntervalField) -> Result<Vec<Term>> {
    let unmatched = || {
        let notice = if end <= Month { "" } else { "_WITH_NOTICE" };
        SparkError { condition: format!("INVALID_INTERVAL_FORMAT.UNMATCHED_FORMAT_STRING{notice}"), ..invalid(text) }
    };
    let text = text.trim();
    let (sign, mut rest) = (split_sign(text).0, text.strip_prefix(['-', '+']).unwrap_or(text));
    let mut terms = Vec::new();
    for index in start as usize..=end as usize {
        let next =
            if index == end as usize { Some((rest, "")) } else { rest.split_once(["-", "", " ", ":", ":"][index]) };
        let (value, after) = next.ok_or_else(unmatched)?;
        let digits = value.bytes().take_while(u8::is_ascii_digit).count();
        if digits == 0 || digits > 2 && index > start as usize || value.ends_with('.') {
            return Err(unmatched());
        }
        let (field, amount) = term(value, UNITS[index].0).ok_or_else(unmatched)?;
        if field != start && amount >= UNITS[index - 1].2 {
            let message =
                format!("'{text}' has {value} {}s, which is a whole {} or more.", field.name(), UNITS[index - 1].0);
            return Err(if field == Month { invalid(text) } else { SparkError::parse(OUT_OF_RANGE, message) });
        }
        terms.push((field, sign * amount));
        rest = after;
    }
    Ok(terms)
}

fn literal(terms: &[Term]) -> Result<Literal> {
    let (start, end) = terms.iter().fold((Second, Year), |(start, end), term| (start.min(term.0), end.max(term.0)));
    let sum = terms.iter().map(|(_, amount)| amount).sum();
    if end <= Month {
        Ok(Literal::YearMonthInterval { months: narrow(sum)?, start, end })
    } else if start >= Day {
        let overflow = |error: SparkError| {
            SparkError::arithmetic("INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION", error.message)
        };
        Ok(Literal::DayTimeInterval { microseconds: narrow(sum).map_err(overflow)?, start, end })
    } else {
        let message = "One interval cannot mix years or months with days or times. Add two intervals.";
        Err(SparkError::parse("_LEGACY_ERROR_TEMP_0029", message))
    }
}

fn narrow<T: TryFrom<i128>>(amount: i128) -> Result<T> {
    let overflow =
        |_| SparkError::illegal_argument("INVALID_INTERVAL_FORMAT.ARITHMETIC_EXCEPTION", "The interval is too long.");
    amount.try_into().map_err(overflow)
}

fn invalid_term(value: &str) -> SparkError {
    let (class, condition) = match value {
        _ if value.contains(char::is_alphabetic) => (ErrorClass::Parse, "_LEGACY_ERROR_TEMP_0026"),
        _ if value.contains('.') => (ErrorClass::IllegalArgument, "INVALID_INTERVAL_FORMAT.INVALID_FRACTION"),
        _ => (ErrorClass::IllegalArgument, "INVALID_INTERVAL_FORMAT.INVALID_VALUE"),
    };
    SparkError::new(class, condition, invalid(value).message)
}

fn invalid(text: &str) -> SparkError {
    let message = format!("'{text}' is not a valid interval here. Examples: '2 days 3 hours', '2 03' DAY TO HOUR.");
    SparkError::parse("INVALID_INTERVAL_FORMAT.INTERVAL_PARSING", message)
}

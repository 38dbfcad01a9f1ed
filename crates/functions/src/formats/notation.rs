//! How values are spelt in JSON and CSV, and the narrowest type that holds all of a column's.

use std::borrow::Cow;
use std::str::FromStr;

use arrow::array::{ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::datatypes::{Date32Type, Time64NanosecondType, TimestampMicrosecondType};
use firesteel_plan::{DataType, Result};
use serde::{Deserialize, Serialize};

use super::options::Options;
use crate::pattern::{Pattern, Policy};
use crate::text::{Style, to_strings};
use crate::{Zone, text};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notation {
    pub zone: Zone,
    pub date: Option<Pattern>,
    pub timestamp: Option<Pattern>,
    pub timestamp_ntz: Option<Pattern>,
    pub time: Option<Pattern>,
    /// NaN, infinity and negative infinity.
    pub special_numbers: [String; 3],
    /// `1,5` is one and a half.
    pub decimal_comma: bool,
    /// Dates are inferred as dates, not as timestamps.
    pub prefer_date: bool,
    /// A time that names no zone is inferred as `TIMESTAMP_NTZ`.
    pub prefer_ntz: bool,
    /// `007` is a number, and ` 7` is a double.
    pub spark_defaults: bool,
    /// Functions keep even those habits of Spark's that would hide a fault in a file: `2020` is a date, `1d` is a
    /// double, and a tiny decimal is written with an exponent.
    pub loose: bool,
}

/// The type of the values seen so far. Numbers are in the order in which they widen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Guess {
    Null,
    Integer,
    Long,
    /// Whole numbers of up to this many digits.
    Decimal(u8),
    Double,
    Date,
    TimestampNtz,
    Timestamp,
    Boolean,
    String,
}

impl Guess {
    pub fn merge(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Long, Self::Decimal(digits)) => Self::Decimal(digits.max(20)),
            (Self::Date | Self::TimestampNtz, high @ (Self::TimestampNtz | Self::Timestamp)) => high,
            (low, high) if low == Self::Null || low == high || high <= Self::Double => high,
            _ => Self::String,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Integer => DataType::Integer,
            Self::Long => DataType::Long,
            Self::Decimal(precision) => DataType::Decimal { precision, scale: 0 },
            Self::Double => DataType::Double,
            Self::Date => DataType::Date,
            Self::TimestampNtz => DataType::TimestampNtz,
            Self::Timestamp => DataType::Timestamp,
            Self::Boolean => DataType::Boolean,
            Self::Null | Self::String => DataType::String,
        }
    }
}

impl Default for Notation {
    fn default() -> Self {
        Self {
            zone: Zone::UTC,
            date: None,
            timestamp: None,
            timestamp_ntz: None,
            time: None,
            special_numbers: ["NaN", "Inf", "-Inf"].map(String::from),
            decimal_comma: false,
            prefer_date: true,
            prefer_ntz: false,
            spark_defaults: false,
            loose: false,
        }
    }
}

impl Notation {
    /// Takes the options that readers and writers share.
    pub fn new(options: &mut Options, session_zone: Zone, policy: Policy, spark_defaults: bool) -> Result<Self> {
        let mut pattern = |name, policy| options.text(name).map(|text| Pattern::for_files(&text, policy)).transpose();
        let (date, timestamp) = (pattern("dateFormat", policy)?, pattern("timestampFormat", policy)?);
        let timestamp_ntz = pattern("timestampNTZFormat", Policy::Corrected)?;
        let time = pattern("timeFormat", Policy::Corrected)?;
        options.only("locale", &["en", "en-US"])?;
        let zone = options.text("timeZone").map_or(Ok(session_zone), |name| Zone::parse(&name))?;
        Ok(Self { zone, date, timestamp, timestamp_ntz, time, spark_defaults, ..Self::default() })
    }

    /// The narrowest type for `text` and for what `guess` holds already.
    pub fn widen(&self, guess: Guess, text: &str) -> Guess {
        let text = self.trim(text);
        let own = match guess {
            _ if text.is_empty() => return guess,
            Guess::String => return guess,
            Guess::Date | Guess::TimestampNtz | Guess::Timestamp => self.guess_time(text),
            _ => self.guess_number(text).or_else(|| self.guess_time(text)),
        };
        match own.or_else(|| self.boolean(text).map(|_| Guess::Boolean)) {
            Some(own) if own == guess => guess,
            own => guess.merge(own.unwrap_or(Guess::String)),
        }
    }

    fn guess_number(&self, text: &str) -> Option<Guess> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes();
        if !self.spark_defaults && matches!(unsigned, [b'0', b'0'..=b'9', ..]) {
            return None;
        }
        let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match (digits, &unsigned[digits..]) {
            (1..=9, []) => Some(Guess::Integer),
            (10..=38, []) => Some(match text.parse::<i64>() {
                Ok(number) if i32::try_from(number).is_ok() => Guess::Integer,
                Ok(_) => Guess::Long,
                Err(_) => Guess::Decimal(digits as u8),
            }),
            (39.., []) if !self.spark_defaults => None,
            (1.., [b'.', rest @ ..]) if !self.decimal_comma && rest.iter().all(u8::is_ascii_digit) => {
                Some(Guess::Double)
            }
            _ => self.float::<f64>(text).map(|_| Guess::Double),
        }
    }

    fn guess_time(&self, text: &str) -> Option<Guess> {
        if self.prefer_date && (self.date.is_some() || text.len() == 10) && self.date(text).is_some() {
            return Some(Guess::Date);
        }
        self.guess_timestamp(text)
    }

    pub fn guess_timestamp(&self, text: &str) -> Option<Guess> {
        if self.prefer_ntz && self.timestamp_ntz(text).is_some() && !text::names_zone(text) {
            return Some(Guess::TimestampNtz);
        }
        self.timestamp(text).map(|_| Guess::Timestamp)
    }

    /// Spaces around anything but a string mean nothing.
    pub fn trim<'a>(&self, text: &'a str) -> &'a str {
        if self.spark_defaults { text } else { text.trim_ascii() }
    }

    pub fn boolean(&self, text: &str) -> Option<bool> {
        ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|position| position == 1)
    }

    pub fn float<T: FromStr>(&self, text: &str) -> Option<T> {
        let text = text.trim_ascii();
        if let Some(position) = self.special_numbers.iter().position(|special| special == text) {
            return ["NaN", "inf", "-inf"][position].parse().ok();
        }
        let bare = text.strip_suffix(['d', 'D', 'f', 'F']).filter(|_| self.loose);
        let text = bare.unwrap_or(text);
        // Rust would also take the words "nan" and "inf" in any case.
        let is_number = text.ends_with(|c: char| c.is_ascii_digit() || c == '.') || text.ends_with("Infinity");
        self.with_point(text).filter(|_| is_number)?.parse().ok()
    }

    /// With `drop_commas`, Spark's way: every comma is taken to group digits, which turns 1,5 into 15.
    pub fn decimal(&self, text: &str, precision: u8, scale: i8, drop_commas: bool) -> Option<i128> {
        let text = Some(text).filter(|text| !self.loose || text.trim_ascii() == *text)?;
        let parse = |text: &str| text::parse_decimal(&self.with_point(text)?, precision, scale);
        parse(text).or_else(|| drop_commas.then(|| parse(&text.replace(',', "")))?)
    }

    /// Among decimal commas, `1.234` is probably a thousand and more, so it is not taken for a number at all.
    fn with_point<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        match self.decimal_comma {
            false => Some(text.into()),
            true => (!may_group_thousands(text, '.')).then(|| text.replacen(',', ".", 1).into()),
        }
    }

    pub fn date(&self, text: &str) -> Option<i32> {
        match &self.date {
            Some(pattern) => {
                pattern.parse_date(text).or_else(|| text::parse_date(self.iso(text).filter(|_| pattern.is_lenient())?))
            }
            None => text::parse_date(self.iso(text)?),
        }
    }

    pub fn timestamp(&self, text: &str) -> Option<i64> {
        match &self.timestamp {
            Some(pattern) => pattern
                .parse_timestamp(text, self.zone)
                .or_else(|| text::parse_timestamp(self.iso(text).filter(|_| pattern.is_lenient())?, self.zone)),
            None => text::parse_timestamp(self.iso(text)?, self.zone),
        }
        // A column of timestamps may have been widened from dates.
        .or_else(|| {
            let days = self.date.as_ref().filter(|_| !self.loose)?.parse_date(text)?;
            Some(self.zone.to_utc(i64::from(days).checked_mul(86_400_000_000)?))
        })
    }

    pub fn timestamp_ntz(&self, text: &str) -> Option<i64> {
        match &self.timestamp_ntz {
            Some(pattern) => pattern.parse_timestamp_ntz(text),
            None if self.spark_defaults && text::names_zone(text) => None,
            None => text::parse_timestamp_ntz(self.iso(text)?),
        }
    }

    pub fn time(&self, text: &str, precision: u8) -> Option<i64> {
        let nanos = self.time.as_ref().map_or_else(|| text::parse_time(text), |pattern| pattern.parse_time(text))?;
        Some(crate::calendar::truncate_time(nanos, precision))
    }

    /// Passes text that begins with a year, month and day. A cast would also take `45293` for a year.
    fn iso<'a>(&self, text: &'a str) -> Option<&'a str> {
        let is_full =
            matches!(text.as_bytes(), [_, _, _, _, b'-', _, b'-', _, ..] | [_, _, _, _, b'-', _, _, b'-', _, ..]);
        (is_full || self.loose).then_some(text)
    }

    /// Values as a file spells them.
    pub fn strings(&self, values: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        let Notation { zone, date, timestamp, timestamp_ntz, spark_defaults, .. } = self;
        let micros = || values.as_primitive::<TimestampMicrosecondType>().iter();
        let (custom, zone, suffix) = match (data_type, date) {
            (DataType::Date, Some(pattern)) => {
                let days = values.as_primitive::<Date32Type>().iter();
                let micros = days.map(|days| days.map(|days| i64::from(days).saturating_mul(86_400_000_000)));
                return Ok(formatted(micros, Zone::UTC, |_| pattern));
            }
            (DataType::Time(_), _) if let Some(pattern) = &self.time => {
                let spelled = |nanos| {
                    let mut text = String::new();
                    pattern.write_time(&mut text, nanos);
                    text
                };
                return Ok(values
                    .as_primitive::<Time64NanosecondType>()
                    .iter()
                    .map(|nanos| nanos.map(spelled))
                    .collect());
            }
            (DataType::Timestamp, _) => (timestamp, *zone, "XXXXX"),
            (DataType::TimestampNtz, _) => (timestamp_ntz, Zone::UTC, ""),
            _ => return to_strings(values, data_type, *zone, if self.loose { Style::LegacyCast } else { Style::Cast }),
        };
        // Spark always writes milliseconds, and so loses the microseconds.
        let short = Pattern::new(&format!("yyyy-MM-dd'T'HH:mm:ss.SSS{suffix}"))?;
        let long = Pattern::new(&format!("yyyy-MM-dd'T'HH:mm:ss.SSSSSS{suffix}"))?;
        let default = |micros: i64| if micros % 1000 == 0 || *spark_defaults { &short } else { &long };
        Ok(formatted(micros(), zone, |micros| custom.as_ref().unwrap_or(default(micros))))
    }
}

fn formatted<'a>(
    values: impl Iterator<Item = Option<i64>>,
    zone: Zone,
    pattern: impl Fn(i64) -> &'a Pattern,
) -> StringViewArray {
    let (mut strings, mut text) = (StringViewBuilder::new(), String::new());
    for value in values {
        text.clear();
        value.inspect(|&micros| pattern(micros).write(&mut text, micros, zone));
        strings.append_option(value.map(|_| &text));
    }
    strings.finish()
}

/// Whether `text` is a number whose comma can only be a decimal mark.
pub fn has_decimal_comma(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = text.trim_start_matches(['-', '+']).split_once(',');
    parts.is_some_and(|(whole, fraction)| whole.split('.').all(is_digits) && is_digits(fraction))
        && !may_group_thousands(text, ',')
}

fn may_group_thousands(text: &str, mark: char) -> bool {
    let parts = text.trim_start_matches(['-', '+']).split_once(mark);
    parts.is_some_and(|(whole, rest)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3)
}

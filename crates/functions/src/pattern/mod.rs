//! Java's date and time patterns, such as `yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX`.
//!
//! There are two dialects: `DateTimeFormatter`'s, as Spark restricts it, and the older `SimpleDateFormat`'s, which
//! `spark.sql.legacy.timeParserPolicy` selects. Both compile to the same items. Reading collects the fields that a text
//! gives, builds a time from them, and accepts it if it has those very fields, which is also the check of their ranges.

mod fields;
mod locale;
mod read;
mod write;
mod zones;

use std::iter::Peekable;
use std::str::Chars;

use firesteel_plan::{ErrorClass, Result, SparkError, SqlConf};
use serde::{Deserialize, Serialize};

use self::fields::Field;
pub use self::locale::Locale;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    items: Vec<Item>,
    dialect: Dialect,
}

/// The values of `spark.sql.legacy.timeParserPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Policy {
    Corrected,
    Legacy,
    /// Like `Corrected`, but text that only `Legacy` could read is an error.
    Exception,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Dialect {
    Modern,
    Legacy,
    /// Legacy, and a field that is out of range carries over into the next, as 30 February does into March.
    Lenient,
}

/// The number in each is how often its letter is repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Item {
    Text(String),
    Number(Field, usize),
    Word(Field, usize),
    /// The words of another language, each with its value.
    Foreign(Field, Vec<(i64, String)>),
    Fraction(usize),
    Offset(char, usize),
    ZoneName(char, usize),
    Optional(Vec<Item>),
}

const MAX_NESTING: usize = 16;
const POLICY: &str = "spark.sql.legacy.timeParserPolicy";

impl Policy {
    pub const ALL: [Self; 3] = [Self::Corrected, Self::Legacy, Self::Exception];

    pub fn of(conf: &SqlConf) -> Self {
        let is_set =
            |policy: &Self| conf.get(POLICY).is_some_and(|set| set.trim().eq_ignore_ascii_case(&format!("{policy:?}")));
        Self::ALL.into_iter().find(is_set).unwrap_or(Self::Corrected)
    }
}

/// The error for what the legacy dialect takes and the modern one does not.
pub(crate) fn changed_in_spark_3(kind: &str, what: String) -> SparkError {
    let message = format!("{what} Set {POLICY} to LEGACY to treat it as Spark 2 did.");
    SparkError::new(ErrorClass::Upgrade, format!("INCONSISTENT_BEHAVIOR_CROSS_VERSION.{kind}"), message)
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        Self::for_writing(pattern, Policy::Corrected)
    }

    /// As the options of CSV and JSON take it.
    pub fn for_files(pattern: &str, policy: Policy) -> Result<Self> {
        Self::compile(pattern, if policy == Policy::Legacy { Dialect::Lenient } else { Dialect::Modern }, "")
    }

    pub(crate) fn for_writing(pattern: &str, policy: Policy) -> Result<Self> {
        Self::compile(pattern, if policy == Policy::Legacy { Dialect::Legacy } else { Dialect::Modern }, "")
    }

    pub(crate) fn for_reading(pattern: &str, policy: Policy) -> Result<Self> {
        if policy == Policy::Legacy {
            Self::for_writing(pattern, policy)
        } else {
            Self::compile(pattern, Dialect::Modern, "EFQq")
        }
    }

    /// Whether a file's text that does not fit this pattern may still be read as a cast reads it.
    pub(crate) fn is_lenient(&self) -> bool {
        self.dialect == Dialect::Lenient
    }

    fn compile(pattern: &str, dialect: Dialect, banned: &str) -> Result<Self> {
        let items = |dialect, banned| Compiler { pattern, dialect, banned }.items(&mut pattern.chars().peekable(), 0);
        match items(dialect, banned) {
            Ok(items) => Ok(Self { items, dialect }),
            Err(error) if items(Dialect::Legacy, "").is_ok() => {
                Err(changed_in_spark_3("DATETIME_PATTERN_RECOGNITION", error.message))
            }
            Err(error) => Err(error),
        }
    }
}

struct Compiler<'a> {
    pattern: &'a str,
    dialect: Dialect,
    banned: &'a str,
}

impl Compiler<'_> {
    fn invalid(&self, kind: &str, why: String) -> SparkError {
        let message = format!("'{}' is not a valid datetime pattern: {why}.", self.pattern);
        match kind {
            "WITH_SUGGESTION" => SparkError::runtime("INVALID_DATETIME_PATTERN.WITH_SUGGESTION", message),
            "WEEK" => {
                SparkError::illegal_argument("INCONSISTENT_BEHAVIOR_CROSS_VERSION.DATETIME_WEEK_BASED_PATTERN", message)
            }
            _ => SparkError::illegal_argument(format!("INVALID_DATETIME_PATTERN.{kind}"), message),
        }
    }

    fn items(&self, chars: &mut Peekable<Chars>, depth: usize) -> Result<Vec<Item>> {
        let (modern, mut found) = (self.dialect == Dialect::Modern, vec![]);
        while let Some(c) = chars.next() {
            found.push(match c {
                '[' if modern && depth < MAX_NESTING => Item::Optional(self.items(chars, depth + 1)?),
                ']' if depth > 0 => break,
                '[' | ']' | '{' | '}' | '#' if modern => {
                    return Err(self.invalid("WITH_SUGGESTION", format!("quote its `{c}`")));
                }
                '\'' => Item::Text(self.quoted(chars)?),
                'a'..='z' | 'A'..='Z' => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    if modern { self.modern(c, count)? } else { self.legacy(c, count)? }
                }
                _ => Item::Text(c.into()),
            });
        }
        // Beside an era, years count away from 1 in both directions.
        if found.iter().any(|item| matches!(item, Item::Word(Field::Era, _))) {
            for item in &mut found {
                if let Item::Number(field @ Field::Year, _) = item {
                    *field = Field::YearOfEra;
                }
            }
        }
        Ok(found)
    }

    fn quoted(&self, chars: &mut Peekable<Chars>) -> Result<String> {
        let mut text = String::new();
        loop {
            match chars.next().ok_or_else(|| self.invalid("WITH_SUGGESTION", "a quote is not closed".into()))? {
                '\'' if chars.next_if_eq(&'\'').is_none() => {
                    return Ok(if text.is_empty() { "'".into() } else { text });
                }
                c => text.push(c),
            }
        }
    }

    fn modern(&self, letter: char, count: usize) -> Result<Item> {
        let letters = || letter.to_string().repeat(count);
        Ok(match (letter, count) {
            _ if self.banned.contains(letter) => {
                return Err(self.invalid("ILLEGAL_CHARACTER", format!("`{letter}` is only for formatting")));
            }
            ('y', ..=6) => Item::Number(Field::Year, count),
            ('F', 1) => Item::Number(Field::DayOfAlignedWeek, count),
            ('g', ..=19) => Item::Number(Field::JulianDay, count),
            ('Q' | 'q', ..=2) => Item::Number(Field::Quarter, count),
            ('Q' | 'q', ..=4) => Item::Word(Field::Quarter, count),
            ('S', ..=9) => Item::Fraction(count),
            ('X' | 'x' | 'Z', ..=5) | ('O', 1 | 4) => Item::Offset(letter, count),
            ('V', 2) => Item::ZoneName(letter, count),
            ('G' | 'M' | 'L' | 'E' | 'z', ..=4) | ('D', ..=3) | ('a', 1) => self.legacy(letter, count)?,
            ('d' | 'H' | 'k' | 'K' | 'h' | 'm' | 's', ..=2) => self.legacy(letter, count)?,
            ('v', 1 | 4) => return Err(SparkError::unsupported("`v` in a datetime pattern")),
            ('Y' | 'W' | 'w' | 'u' | 'e' | 'c', _) => {
                return Err(self.invalid("WEEK", format!("`{letter}` counts by weeks, which is for `extract` to do")));
            }
            ('A' | 'B' | 'n' | 'N' | 'p', _) => {
                return Err(self.invalid("ILLEGAL_CHARACTER", format!("Spark gives no meaning to `{letter}`")));
            }
            ('G' | 'M' | 'L' | 'E' | 'Q' | 'q' | 'y', _) => {
                return Err(self.invalid("LENGTH", format!("it has too many of `{letter}`")));
            }
            _ => {
                return Err(
                    self.invalid("WITH_SUGGESTION", format!("`{}` means nothing; quote it if it is text", letters()))
                );
            }
        })
    }

    fn legacy(&self, letter: char, count: usize) -> Result<Item> {
        let field = match letter {
            'G' => return Ok(Item::Word(Field::Era, if self.dialect == Dialect::Modern { count } else { 1 })),
            'M' | 'L' if count >= 3 => return Ok(Item::Word(Field::Month, count)),
            'E' => return Ok(Item::Word(Field::Weekday, count)),
            'a' => return Ok(Item::Word(Field::HalfOfDay, count)),
            'z' => return Ok(Item::ZoneName(letter, count)),
            'Z' => return Ok(Item::Offset(letter, 1)),
            'X' if count <= 3 => return Ok(Item::Offset(letter, count)),
            'y' => Field::YearOfEra,
            'Y' => Field::WeekYear,
            'M' | 'L' => Field::Month,
            'w' => Field::WeekOfYear,
            'W' => Field::WeekOfMonth,
            'F' => Field::AlignedWeek,
            'D' => Field::DayOfYear,
            'd' => Field::Day,
            'u' => Field::Weekday,
            'H' => Field::Hour,
            'k' => Field::HourFromOne,
            'K' => Field::HourOfHalf,
            'h' => Field::ClockHour,
            'm' => Field::Minute,
            's' => Field::Second,
            'S' => Field::Millisecond,
            _ => {
                return Err(
                    self.invalid("WITH_SUGGESTION", format!("`{letter}` means nothing; quote it if it is text"))
                );
            }
        };
        Ok(Item::Number(field, count))
    }
}

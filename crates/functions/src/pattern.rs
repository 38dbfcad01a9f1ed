//! Java's date and time patterns, such as `yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX`, as Spark restricts them.

use std::iter::Peekable;
use std::str::Chars;

use firesteel_plan::{Result, SparkError};
use serde::{Deserialize, Serialize};

use crate::Zone;
use crate::calendar::{Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, weekday};
use crate::text::{Cursor, put};
use crate::zone::parse_offset;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern(Vec<Item>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Item {
    Text(String),
    /// A letter and how often it is repeated.
    Field(char, usize),
    Optional(Vec<Item>),
}

/// What has been read so far, by pattern letter.
#[derive(Clone)]
struct Fields {
    values: [Option<i64>; LETTERS.len()],
    zone: Option<Zone>,
}

const LETTERS: &str = "yMdDEQHkKhamsS";
const MAX_NESTING: usize = 16;

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        Ok(Self(items(&mut pattern.chars().peekable(), pattern, 0)?))
    }

    pub fn parse_timestamp(&self, text: &str, zone: Zone) -> Option<i64> {
        let fields = self.read(text)?;
        Some(fields.zone.unwrap_or(zone).to_utc(fields.local()?))
    }

    /// The time as written, whatever zone the text names.
    pub fn parse_timestamp_ntz(&self, text: &str) -> Option<i64> {
        self.read(text)?.local()
    }

    pub fn parse_date(&self, text: &str) -> Option<i32> {
        self.parse_timestamp_ntz(text).map(|local| local.div_euclid(DAY) as i32)
    }

    fn read(&self, text: &str) -> Option<Fields> {
        let (mut cursor, mut fields) = (Cursor(text), Fields { values: [None; LETTERS.len()], zone: None });
        fields.read(&self.0, &mut cursor)?;
        cursor.0.is_empty().then_some(fields)
    }

    pub fn write(&self, out: &mut String, micros: i64, zone: Zone) {
        write(&self.0, out, micros, zone);
    }
}

fn items(chars: &mut Peekable<Chars>, pattern: &str, depth: usize) -> Result<Vec<Item>> {
    let invalid = |kind: &str, why: String| {
        let message = format!("'{pattern}' is not a valid datetime pattern: {why}.");
        SparkError::illegal_argument(format!("INVALID_DATETIME_PATTERN.{kind}"), message)
    };
    let mut found = vec![];
    while let Some(c) = chars.next() {
        found.push(match c {
            '[' if depth < MAX_NESTING => Item::Optional(items(chars, pattern, depth + 1)?),
            ']' if depth > 0 => break,
            '[' | ']' | '{' | '}' | '#' => return Err(invalid("WITH_SUGGESTION", format!("quote its `{c}`"))),
            '\'' => {
                let mut text = String::new();
                loop {
                    match chars.next().ok_or_else(|| invalid("WITH_SUGGESTION", "a quote is not closed".into()))? {
                        '\'' if chars.next_if_eq(&'\'').is_none() => break,
                        c => text.push(c),
                    }
                }
                Item::Text(if text.is_empty() { "'".into() } else { text })
            }
            'a'..='z' | 'A'..='Z' => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                match (c, count) {
                    ('y', ..=6)
                    | ('M' | 'L' | 'E', ..=4)
                    | ('d' | 'H' | 'k' | 'K' | 'h' | 'm' | 's' | 'Q' | 'q', ..=2) => {}
                    ('D', ..=3) | ('S', ..=9) | ('a', 1) | ('V', 2) | ('X' | 'x', ..=3) | ('Z', ..=3 | 5) => {}
                    ('G' | 'F' | 'z' | 'O' | 'Q' | 'q' | 'X' | 'x' | 'Z' | 'v', _) => {
                        let letters = c.to_string().repeat(count);
                        return Err(SparkError::unsupported(format!("`{letters}` in a datetime pattern")));
                    }
                    _ if LETTERS.contains(c) => return Err(invalid("LENGTH", format!("it has too many of `{c}`"))),
                    _ => return Err(invalid("ILLEGAL_CHARACTER", format!("Spark gives no meaning to `{c}`"))),
                }
                Item::Field(
                    if c == 'L' {
                        'M'
                    } else if c == 'q' {
                        'Q'
                    } else {
                        c
                    },
                    count,
                )
            }
            _ => Item::Text(c.into()),
        });
    }
    Ok(found)
}

/// The words of a field that is spelled out, the value of the first, and whether they are cut to three letters.
fn words(letter: char, count: usize) -> Option<(&'static [&'static str], i64, bool)> {
    match letter {
        'M' if count >= 3 => Some((&MONTH_NAMES, 1, count == 3)),
        'E' => Some((&DAY_NAMES, 0, count <= 3)),
        'a' => Some((&["AM", "PM"], 0, false)),
        _ => None,
    }
}

fn write(items: &[Item], out: &mut String, micros: i64, zone: Zone) {
    let local = zone.to_local(micros);
    let (days, time) = (local.div_euclid(DAY), local.rem_euclid(DAY));
    let (civil, hour) = (Civil::from_days(days), time / HOUR);
    for item in items {
        match *item {
            Item::Text(ref text) => out.push_str(text),
            Item::Optional(ref items) => write(items, out, micros, zone),
            Item::Field('V', _) => out.push_str(&String::from(zone)),
            Item::Field('S', count) => out.push_str(&format!("{:06}000", time % SECOND)[..count]),
            Item::Field(letter @ ('X' | 'x' | 'Z'), count) => write_offset(out, zone.offset(micros), letter, count),
            Item::Field(letter, count) => {
                let value = match letter {
                    'y' if count == 2 => civil.year.abs() % 100,
                    'y' => civil.year,
                    'M' => civil.month,
                    'd' => civil.day,
                    'D' => civil.day_of_year(),
                    'E' => weekday(days),
                    'Q' => (civil.month + 2) / 3,
                    'H' => hour,
                    'k' => (hour + 23) % 24 + 1,
                    'K' => hour % 12,
                    'h' => (hour + 11) % 12 + 1,
                    'a' => hour / 12,
                    'm' => time / MINUTE % 60,
                    _ => time / SECOND % 60,
                };
                if let Some((words, first, short)) = words(letter, count) {
                    let word = words[(value - first) as usize];
                    out.push_str(if short { &word[..3] } else { word });
                } else {
                    let long = count >= 4 && value >= 10i64.pow(count as u32);
                    let sign = if value < 0 {
                        "-"
                    } else if long {
                        "+"
                    } else {
                        ""
                    };
                    put(out, format_args!("{sign}{:0count$}", value.abs()));
                }
            }
        }
    }
}

/// Whether an offset of zero is `Z`, and what stands between hours and minutes.
fn offset_form(letter: char, count: usize) -> (bool, &'static str) {
    (letter == 'X' || count == 5, if count == 5 || count == 3 && letter != 'Z' { ":" } else { "" })
}

fn write_offset(out: &mut String, offset: i32, letter: char, count: usize) {
    let ((zulu, separator), minutes) = (offset_form(letter, count), offset.abs() / 60);
    if zulu && offset == 0 {
        return out.push('Z');
    }
    put(out, format_args!("{}{:02}", if offset < 0 { '-' } else { '+' }, minutes / 60));
    if count > 1 || letter == 'Z' || minutes % 60 != 0 {
        put(out, format_args!("{separator}{:02}", minutes % 60));
    }
}

fn eat_text(cursor: &mut Cursor, text: &str) -> bool {
    let rest = cursor.0.split_at_checked(text.len()).filter(|(start, _)| start.eq_ignore_ascii_case(text));
    rest.inspect(|(_, rest)| cursor.0 = rest).is_some()
}

fn read_offset(cursor: &mut Cursor, letter: char, count: usize) -> Option<i32> {
    let ((zulu, separator), start) = (offset_form(letter, count), cursor.0);
    if zulu && eat_text(cursor, "Z") {
        return Some(0);
    }
    (cursor.eat(b'+') || cursor.eat(b'-')).then(|| cursor.number(2, 2))??;
    if count > 1 || letter == 'Z' || cursor.digits_ahead() >= 2 {
        eat_text(cursor, separator).then(|| cursor.number(2, 2))??;
    }
    parse_offset(&start[..start.len() - cursor.0.len()])
}

/// The digits that an item always takes, which a number just before it must leave.
fn fixed_width(item: &Item) -> Option<usize> {
    match *item {
        Item::Field('y' | 'M' | 'd' | 'H' | 'k' | 'K' | 'h' | 'm' | 's', 2) => Some(2),
        Item::Field('y', count @ 4..) | Item::Field('D', count @ 3) => Some(count),
        _ => None,
    }
}

impl Fields {
    fn read(&mut self, items: &[Item], cursor: &mut Cursor) -> Option<()> {
        for (index, item) in items.iter().enumerate() {
            match *item {
                Item::Text(ref text) => eat_text(cursor, text).then_some(())?,
                Item::Optional(ref items) => {
                    let (mut fields, mut ahead) = (self.clone(), Cursor(cursor.0));
                    if fields.read(items, &mut ahead).is_some() {
                        (*self, cursor.0) = (fields, ahead.0);
                    }
                }
                Item::Field('V', _) => {
                    let end = cursor.0.find(|c: char| !c.is_ascii_alphanumeric() && !"/_+-:".contains(c));
                    let (name, rest) = cursor.0.split_at(end.unwrap_or(cursor.0.len()));
                    (self.zone, cursor.0) = (Some(Zone::named(name)?), rest);
                }
                Item::Field(letter @ ('X' | 'x' | 'Z'), count) => {
                    self.zone = Some(Zone::Fixed(read_offset(cursor, letter, count)?));
                }
                Item::Field(letter, count) => {
                    let value = if let Some((words, first, short)) = words(letter, count) {
                        first
                            + words.iter().position(|word| eat_text(cursor, if short { &word[..3] } else { word }))?
                                as i64
                    } else if letter == 'S' {
                        (cursor.digits_ahead() > 0).then(|| cursor.fraction(count))?
                    } else if letter == 'y' && count == 2 {
                        2000 + cursor.number(2, 2)?
                    } else {
                        let reserved: usize = items[index + 1..].iter().map_while(fixed_width).sum();
                        let free = cursor.digits_ahead().saturating_sub(reserved).min(9);
                        cursor.number(count, fixed_width(item).unwrap_or(free))?
                    };
                    let slot = &mut self.values[LETTERS.find(letter)?];
                    (*slot.get_or_insert(value) == value).then_some(())?;
                }
            }
        }
        Some(())
    }

    /// The time that the fields spell, if they agree with one another. Missing ones are those of 1970's start.
    fn local(&self) -> Option<i64> {
        let [year, month, day, of_year, of_week, quarter, h23, h24, h11, h12, half, minute, second, micros] =
            self.values;
        let year = year.unwrap_or(1970);
        let civil = match of_year {
            Some(of_year) => Civil::from_days(Civil::new_year(year).days() + of_year - 1),
            None => Civil { year, month: month.unwrap_or(1), day: day.unwrap_or(1) },
        };
        let days = civil.date()?;
        let clock = h11.or(h12.map(|hour| hour % 12)).unwrap_or(0) + 12 * half.unwrap_or(0);
        let hour = h23.or(h24.map(|hour| hour % 24)).unwrap_or(clock);
        let agree = [(Some(year), civil.year), (month, civil.month), (day, civil.day), (half, hour / 12)]
            .into_iter()
            .chain([(of_week, weekday(days)), (quarter, (civil.month + 2) / 3)])
            .all(|(read, actual)| read.is_none_or(|read| read == actual));
        let in_range = [(h23, 0..24), (h24, 1..25), (h11, 0..12), (h12, 1..13), (minute, 0..60), (second, 0..60)]
            .into_iter()
            .all(|(read, range)| read.is_none_or(|read| range.contains(&read)));
        (agree && in_range).then_some(())?;
        let time = hour * HOUR + minute.unwrap_or(0) * MINUTE + second.unwrap_or(0) * SECOND + micros.unwrap_or(0);
        i64::from(days).checked_mul(DAY)?.checked_add(time)
    }
}

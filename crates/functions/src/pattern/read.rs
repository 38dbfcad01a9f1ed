//! Reads a time by a pattern.

use super::fields::{Field, Given};
use super::zones::{read_id, read_legacy_name, read_name, read_offset};
use super::{Dialect, Item, Pattern};
use crate::Zone;
use crate::calendar::{Civil, DAY, NANOS, SECOND};
use crate::text::Cursor;

/// The most digits that are read as one number.
const MAX_DIGITS: usize = 18;

impl Pattern {
    pub fn parse_timestamp(&self, text: &str, zone: Zone) -> Option<i64> {
        let (local, own) = self.read(text)?;
        let zone = own.unwrap_or(zone);
        if self.dialect == Dialect::Modern {
            return Some(zone.to_utc(local));
        }
        // The legacy dialect takes the later of a time that the clocks show twice, and refuses one that they skip.
        let instant = zone.to_utc_near(local, local.saturating_add(DAY));
        (self.dialect == Dialect::Lenient || zone.to_local(instant) == local).then_some(instant)
    }

    /// The time as written, whatever zone the text names.
    pub fn parse_timestamp_ntz(&self, text: &str) -> Option<i64> {
        Some(self.read(text)?.0)
    }

    pub fn parse_date(&self, text: &str) -> Option<i32> {
        self.parse_timestamp_ntz(text).map(|local| local.div_euclid(DAY) as i32)
    }

    /// Nanoseconds since midnight, in whole microseconds.
    pub fn parse_time(&self, text: &str) -> Option<i64> {
        self.parse_timestamp_ntz(text).map(|local| local.rem_euclid(DAY) * NANOS)
    }

    fn read(&self, text: &str) -> Option<(i64, Option<Zone>)> {
        let mut reader = Reader { cursor: Cursor(text), given: Given::default(), zone: None };
        match self.dialect {
            Dialect::Modern => reader.modern(&self.items).filter(|()| reader.cursor.0.is_empty())?,
            _ if self.items.is_empty() => return None,
            dialect => reader.legacy(&self.items, dialect == Dialect::Lenient)?,
        }
        let local = reader.given.local()?;
        (self.dialect == Dialect::Lenient || reader.given.describes(local)).then_some((local, reader.zone))
    }
}

/// In any case.
pub(super) fn eat_text(cursor: &mut Cursor, text: &str) -> bool {
    let rest = cursor.0.split_at_checked(text.len()).filter(|(start, _)| start.eq_ignore_ascii_case(text));
    rest.inspect(|(_, rest)| cursor.0 = rest).is_some()
}

/// The digits that an item always takes, which a number just before it must leave.
fn fixed_width(item: &Item) -> Option<usize> {
    match *item {
        Item::Number(Field::DayOfYear, count) => (count == 3).then_some(3),
        Item::Number(field, 2) if field != Field::JulianDay => Some(2),
        Item::Fraction(1) => Some(1),
        _ => None,
    }
}

struct Reader<'a> {
    cursor: Cursor<'a>,
    given: Given,
    zone: Option<Zone>,
}

impl Reader<'_> {
    /// A field that is given twice must have one value.
    fn set(&mut self, field: Field, value: i64) -> Option<()> {
        self.given.get(field).is_none_or(|known| known == value).then(|| self.given.set(field, value))?
    }

    fn word(&mut self, field: Field, count: usize) -> Option<i64> {
        Some(field.words(count).find(|(_, word)| eat_text(&mut self.cursor, word))?.0)
    }

    /// The longest that fits, in any case.
    fn foreign(&mut self, field: Field, words: &[(i64, String)]) -> Option<()> {
        fn folded(text: &str) -> impl Iterator<Item = char> {
            text.chars().flat_map(char::to_lowercase)
        }
        let fits = |word: &str| self.cursor.0.get(..word.len()).is_some_and(|text| folded(text).eq(folded(word)));
        let (value, word) = words.iter().filter(|(_, word)| fits(word)).max_by_key(|(_, word)| word.len())?;
        self.cursor.0 = &self.cursor.0[word.len()..];
        self.set(field, *value)
    }

    fn modern(&mut self, items: &[Item]) -> Option<()> {
        for (index, item) in items.iter().enumerate() {
            match *item {
                Item::Text(ref text) => eat_text(&mut self.cursor, text).then_some(())?,
                Item::Optional(ref items) => {
                    let mut ahead = Self { cursor: Cursor(self.cursor.0), given: self.given.clone(), zone: self.zone };
                    if ahead.modern(items).is_some() {
                        *self = ahead;
                    }
                }
                Item::Number(field, count) => {
                    let value = match fixed_width(item) {
                        Some(width) => self.cursor.number(width, width)? + if field.is_year() { 2000 } else { 0 },
                        None => self.number(count, items[index + 1..].iter().map_while(fixed_width).sum())?,
                    };
                    self.set(field, value)?;
                }
                Item::Word(field, count) => self.word(field, count).and_then(|value| self.set(field, value))?,
                Item::Foreign(field, ref words) => self.foreign(field, words)?,
                Item::Fraction(count) => {
                    let micros = (self.cursor.digits_ahead() > 0).then(|| self.cursor.fraction(count) / NANOS)?;
                    self.set(Field::Microsecond, micros)?;
                }
                Item::Offset(letter, count) => {
                    self.zone = Some(Zone::Fixed(read_offset(&mut self.cursor, letter, count)?))
                }
                Item::ZoneName(letter, count) => self.zone = Some(self.zone_name(letter, count)?),
            }
        }
        Some(())
    }

    /// From four letters on, a number has a plus sign if and only if it has more digits than that.
    fn number(&mut self, count: usize, reserved: usize) -> Option<i64> {
        let negative = self.cursor.eat(b'-');
        let plus = !negative && self.cursor.eat(b'+');
        let length = self.cursor.digits_ahead().saturating_sub(reserved).clamp(count.min(MAX_DIGITS), MAX_DIGITS);
        let value = self.cursor.number(count, length)?;
        if negative {
            (value != 0).then_some(-value)
        } else {
            (plus == (count >= 4 && length > count)).then_some(value)
        }
    }

    /// `z` takes whichever is longer of an identifier and a name.
    fn zone_name(&mut self, letter: char, count: usize) -> Option<Zone> {
        let mut named = Cursor(self.cursor.0);
        let name = (letter == 'z').then(|| read_name(&mut named, count == 4)).flatten();
        let id = read_offset(&mut self.cursor, 'X', 5).map(Zone::Fixed).or_else(|| read_id(&mut self.cursor));
        if id.is_some()
            && (named.0.len() > self.cursor.0.len() || id == Some(Zone::Fixed(0)) && named.0 == self.cursor.0)
        {
            return id;
        }
        self.cursor = named;
        Some(name?.0)
    }

    /// Numbers have any width, unless another follows at once. Blanks before a field, and all after the last, are ignored.
    fn legacy(&mut self, items: &[Item], lenient: bool) -> Option<()> {
        for (index, item) in items.iter().enumerate() {
            let start = self.cursor.0;
            self.cursor.0 = start.trim_start_matches([' ', '\t']);
            match *item {
                Item::Text(ref text) => self.cursor.0 = start.strip_prefix(text.as_str())?,
                Item::Number(field, count) => {
                    let negative = self.cursor.eat(b'-');
                    let (before, abuts) = (self.cursor.0.len(), matches!(items.get(index + 1), Some(Item::Number(..))));
                    let most = if abuts { count.checked_sub(start.len() - before)? } else { MAX_DIGITS };
                    let value = self.cursor.number(1, most.min(MAX_DIGITS))? * if negative { -1 } else { 1 };
                    match field {
                        _ if field.is_year() && count <= 2 && !negative && before - self.cursor.0.len() == 2 => {
                            self.given.set(field, nearest_year(value))?;
                        }
                        // In files, the digits are a fraction as wide as the pattern says.
                        Field::Millisecond if lenient => {
                            let micros = value.checked_mul(SECOND)? / 10i64.checked_pow(count as u32)?;
                            self.given.set(Field::Microsecond, micros)?;
                        }
                        _ => self.given.set(field, value)?,
                    }
                }
                Item::Word(field, _) => {
                    let value = self.word(field, 4).or_else(|| self.word(field, 3))?;
                    self.given.set(field, value)?;
                }
                Item::Foreign(field, ref words) => self.foreign(field, words)?,
                Item::Offset('X', count) => {
                    let unit = if count == 1 { 3600 } else { 1 };
                    self.zone = Some(Zone::Fixed(read_offset(&mut self.cursor, 'X', count)? / unit * unit));
                }
                _ => self.zone = Some(read_legacy_name(&mut self.cursor)?),
            }
        }
        Some(())
    }
}

/// The year with these last two digits that is at most 80 years ago, or less than 20 ahead.
fn nearest_year(digits: i64) -> i64 {
    let first = Civil::from_days(chrono::Utc::now().timestamp_micros() / DAY).year - 80;
    first + (digits - first).rem_euclid(100)
}

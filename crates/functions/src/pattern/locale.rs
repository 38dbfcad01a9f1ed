//! The option `locale`, which bears on decimals and on the names of months and days.

use firesteel_plan::{Result, SparkError};
use serde::{Deserialize, Serialize};

use super::{Field, Item, Pattern};

/// Unicode CLDR's data, as Java 17 reports it. A line holds language tags; the decimal, grouping and minus signs; the
/// months, short and in full; the days from Monday, likewise; and the halves of the day.
const LOCALES: &str = include_str!("locales.txt");

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Locale {
    pub point: char,
    pub grouping: char,
    minus: char,
    /// Spark has rules of its own for `en-US`.
    pub is_default: bool,
}

/// A language's words, short and in full, with `|` between them.
#[derive(Clone, Copy)]
pub struct Names {
    months: [&'static str; 2],
    days: [&'static str; 2],
    halves: &'static str,
}

impl Locale {
    pub const DEFAULT: Self = Self { point: '.', grouping: ',', minus: '-', is_default: true };

    /// Also returns its names, unless they are American English.
    pub fn named(tag: &str) -> Result<(Self, Option<Names>)> {
        let parse = |line: &'static str| {
            let [tags, signs, short_months, months, short_days, days, halves] =
                line.split(';').collect::<Vec<_>>().try_into().ok()?;
            tags.split(' ').find(|own| own.eq_ignore_ascii_case(tag))?;
            let [point, grouping, minus] = signs.chars().collect::<Vec<_>>().try_into().ok()?;
            let names = Names { months: [short_months, months], days: [short_days, days], halves };
            let locale = Self { point, grouping, minus, is_default: tag.eq_ignore_ascii_case("en-US") };
            Some((locale, tags.split(' ').all(|own| own != "en-US").then_some(names)))
        };
        let refusal = || format!("the value {tag:?} for the option `locale` (it takes common tags, such as de-DE)");
        LOCALES.lines().find_map(parse).ok_or_else(|| SparkError::unsupported(refusal()))
    }

    /// A decimal in the usual spelling. As in Java, the grouping sign is dropped wherever it stands before the point.
    pub fn plain(self, text: &str) -> Option<String> {
        if self.is_default {
            return Some(text.replace(',', ""));
        }
        let (mut plain, mut in_fraction) = (String::with_capacity(text.len()), false);
        for c in text.chars() {
            match c {
                '0'..='9' | 'E' => plain.push(c),
                _ if c == self.minus => plain.push('-'),
                _ if c == self.point && !std::mem::replace(&mut in_fraction, true) => plain.push('.'),
                _ if c == self.grouping && !in_fraction && !text.ends_with(c) => {}
                _ => return None,
            }
        }
        Some(plain)
    }
}

impl Pattern {
    /// With the words of another language, if there is one.
    pub(crate) fn with_names(mut self, names: Option<Names>) -> Result<Self> {
        fn translate(item: &mut Item, names: Names) -> Result<()> {
            let (field, first, words) = match *item {
                Item::Optional(ref mut items) => return items.iter_mut().try_for_each(|item| translate(item, names)),
                Item::Word(field @ Field::Month, count) => (field, 1, names.months[usize::from(count >= 4)]),
                Item::Word(field @ Field::Weekday, count) => (field, 1, names.days[usize::from(count >= 4)]),
                Item::Word(field @ Field::HalfOfDay, _) => (field, 0, names.halves),
                Item::Word(..) | Item::ZoneName('z', _) => {
                    return Err(SparkError::unsupported(
                        "the names of eras, quarters and zones with the option `locale`",
                    ));
                }
                _ => return Ok(()),
            };
            *item = Item::Foreign(field, (first..).zip(words.split('|').map(String::from)).collect());
            Ok(())
        }
        if let Some(names) = names {
            self.items.iter_mut().try_for_each(|item| translate(item, names))?;
        }
        Ok(self)
    }
}

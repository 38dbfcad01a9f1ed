//! Writes a time by a pattern.

use super::fields::Moment;
use super::zones::{write_name, write_offset};
use super::{Dialect, Item, Pattern};
use crate::Zone;
use crate::calendar::{NANOS, SECOND};
use crate::text::digits;

impl Pattern {
    pub fn write(&self, out: &mut String, micros: i64, zone: Zone) {
        self.write_items(&self.items, out, &Moment::new(zone.to_local(micros)), micros, zone);
    }

    /// The pattern must [fit times](Self::fits_times).
    pub fn write_time(&self, out: &mut String, nanos: i64) {
        self.write_items(&self.items, out, &Moment::of_time(nanos), 0, Zone::UTC);
    }

    /// Whether it asks for no date and no zone.
    pub fn fits_times(&self) -> bool {
        fn fit(items: &[Item]) -> bool {
            items.iter().all(|item| match item {
                Item::Number(field, _) | Item::Word(field, _) => field.is_of_the_clock(),
                Item::Optional(items) => fit(items),
                _ => matches!(item, Item::Text(_) | Item::Fraction(_)),
            })
        }
        fit(&self.items)
    }

    fn write_items(&self, items: &[Item], out: &mut String, moment: &Moment, micros: i64, zone: Zone) {
        let modern = self.dialect == Dialect::Modern;
        for item in items {
            match *item {
                Item::Text(ref text) => out.push_str(text),
                Item::Optional(ref items) => self.write_items(items, out, moment, micros, zone),
                Item::Number(field, 2) if field.is_year() => digits(out, moment.get(field).abs() % 100, 2),
                Item::Number(field, count) => {
                    let value = moment.get(field);
                    if value < 0 {
                        out.push('-');
                    } else if modern && field.is_year() && count >= 4 && value >= 10i64.pow(count as u32) {
                        out.push('+');
                    }
                    digits(out, value.abs(), count);
                }
                Item::Word(field, count) => {
                    let value = moment.get(field);
                    out.extend(field.words(count).find(|word| word.0 == value).map(|word| word.1));
                }
                Item::Foreign(field, ref words) => {
                    out.extend(words.iter().find(|word| word.0 == moment.get(field)).map(|word| word.1.as_str()));
                }
                Item::Fraction(count) => {
                    digits(out, moment.nanos % (SECOND * NANOS) / 10i64.pow(9 - count as u32), count)
                }
                Item::Offset(letter, count) => {
                    // The legacy `X` drops the minutes.
                    let unit = if !modern && (letter, count) == ('X', 1) { 3600 } else { 1 };
                    write_offset(out, zone.offset(micros) / unit * unit, letter, count);
                }
                Item::ZoneName('V', _) => out.push_str(&String::from(zone)),
                Item::ZoneName(_, count) => write_name(out, zone, micros, count >= 4, modern),
            }
        }
    }
}

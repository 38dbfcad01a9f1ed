//! Writes a time by a pattern.

use super::fields::Moment;
use super::zones::{write_name, write_offset};
use super::{Dialect, Item, Pattern};
use crate::Zone;
use crate::calendar::SECOND;

impl Pattern {
    pub fn write(&self, out: &mut String, micros: i64, zone: Zone) {
        self.write_items(&self.items, out, &Moment::new(zone.to_local(micros)), micros, zone);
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
                Item::Fraction(count) => digits(out, moment.time % SECOND * 1000 / 10i64.pow(9 - count as u32), count),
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

/// At least `width` digits of a number that is not negative. `format!` takes several times as long.
pub(super) fn digits(out: &mut String, value: i64, width: usize) {
    let length = value.checked_ilog10().unwrap_or(0) + 1;
    out.extend(std::iter::repeat_n('0', width.saturating_sub(length as usize)));
    out.extend((0..length).rev().map(|place| char::from(b'0' + (value / 10i64.pow(place) % 10) as u8)));
}

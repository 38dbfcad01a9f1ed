//! Offsets and the English names of zones, as patterns write and read them.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::read::eat_text;
use crate::Zone;
use crate::calendar::{DAY, SECOND};
use crate::text::Cursor;
use crate::text::digits;

/// Short and long names for standard time, and then for summer time.
type Names = [&'static str; 4];

/// A line has names, and the zones that use them. A name that several use means the first of them.
static NAMES: LazyLock<Vec<(Names, Vec<Zone>)>> = LazyLock::new(|| {
    let entry = |line: &'static str| {
        let (names, zones) = line.rsplit_once(';')?;
        let names = names.split(';').collect::<Vec<_>>().try_into().ok()?;
        Some((names, zones.split(' ').filter_map(Zone::named).collect()))
    };
    include_str!("zone_names.txt").lines().filter_map(entry).collect()
});

static NAMES_BY_ZONE: LazyLock<HashMap<Zone, Names>> = LazyLock::new(|| {
    let pairs = NAMES.iter().flat_map(|(names, zones)| zones.iter().map(|zone| (*zone, *names)));
    pairs.filter(|(zone, _)| matches!(zone, Zone::Region(_) | Zone::Prefixed(_, 0))).collect()
});

pub(super) fn write_name(out: &mut String, zone: Zone, micros: i64, long: bool, modern: bool) {
    match (NAMES_BY_ZONE.get(&zone), zone) {
        (Some(names), _) => out.push_str(names[2 * usize::from(zone.is_summer(micros)) + usize::from(long)]),
        (None, Zone::Fixed(_) | Zone::Prefixed(..)) if modern => out.push_str(&String::from(zone)),
        (None, _) => write_offset(out, zone.offset(micros), 'O', 4),
    }
}

/// The longest name that is next: its zone, and whether it is one for summer time.
pub(super) fn read_name(cursor: &mut Cursor, long: bool) -> Option<(Zone, bool)> {
    let is_next = |name: &str| eat_text(&mut Cursor(cursor.0), name);
    let names = NAMES.iter().flat_map(|(names, zones)| (0..).zip(names).map(move |(at, name)| (at, *name, zones)));
    let (at, name, zones) = names
        .filter(|found| found.0 % 2 == i32::from(long) && is_next(found.1))
        .min_by_key(|found| usize::MAX - found.1.len())?;
    cursor.0 = &cursor.0[name.len()..];
    Some((*zones.first()?, at >= 2))
}

/// To the legacy dialect, a name means the offset that it has today, whatever the season of the date.
pub(super) fn read_legacy_name(cursor: &mut Cursor) -> Option<Zone> {
    let prefixed = [('Z', 1), ('O', 1)].into_iter().find_map(|(letter, count)| read_offset(cursor, letter, count));
    if let Some(offset) = prefixed {
        return Some(Zone::Fixed(offset));
    }
    let ((zone, summer), now) =
        (read_name(cursor, true).or_else(|| read_name(cursor, false))?, chrono::Utc::now().timestamp() * SECOND);
    let standard = zone.offset(now).min(zone.offset(now + 182 * DAY));
    Some(Zone::Fixed(standard + if summer { 3600 } else { 0 }))
}

/// An offset, or the longest identifier that is next, such as `Europe/Paris` or `UTC+01:00`.
pub(super) fn read_id(cursor: &mut Cursor) -> Option<Zone> {
    let start = cursor.0;
    let prefixed = ["UTC", "GMT", "UT"].iter().any(|prefix| eat_text(cursor, prefix));
    if let Some(offset) = read_offset(cursor, 'x', 5).or(prefixed.then_some(0)) {
        return Some(Zone::Fixed(offset));
    }
    const LONGEST: usize = 32;
    let (zone, length) = (1..=LONGEST).rev().find_map(|length| Some((Zone::region(start.get(..length)?)?, length)))?;
    cursor.0 = &start[length..];
    Some(zone)
}

/// How a letter spells an offset.
struct Form {
    prefix: &'static str,
    /// What follows the prefix if there is no offset, unless that is zeros.
    zero: Option<&'static str>,
    separator: &'static str,
    hour_digits: usize,
    /// Of hours, minutes and seconds: how many are there always, and how many unless they are zero.
    parts: (usize, usize),
}

impl Form {
    fn of(letter: char, count: usize) -> Self {
        let (prefix, zero, separator, parts) = match (letter, count) {
            ('O', 1) => ("GMT", Some(""), ":", (1, 3)),
            ('O' | 'Z', 4) => ("GMT", Some(""), ":", (2, 3)),
            ('Z', ..=3) => ("", None, "", (2, 2)),
            _ => {
                let parts = (count.min(2), if count < 4 { 2 } else { 3 });
                ("", (letter != 'x').then_some("Z"), if count == 3 || count == 5 { ":" } else { "" }, parts)
            }
        };
        Self { prefix, zero, separator, hour_digits: if (letter, count) == ('O', 1) { 1 } else { 2 }, parts }
    }
}

pub(super) fn write_offset(out: &mut String, offset: i32, letter: char, count: usize) {
    let (form, seconds) = (Form::of(letter, count), i64::from(offset.abs()));
    out.push_str(form.prefix);
    if let (0, Some(zero)) = (offset, form.zero) {
        return out.push_str(zero);
    }
    out.push(if offset < 0 { '-' } else { '+' });
    let parts = [seconds / 3600, seconds / 60 % 60, seconds % 60];
    let needed = parts[..form.parts.1].iter().rposition(|&part| part != 0).map_or(0, |last| last + 1);
    digits(out, parts[0], form.hour_digits);
    for &part in &parts[1..needed.max(form.parts.0)] {
        out.push_str(form.separator);
        digits(out, part, 2);
    }
}

/// Leaves the cursor where it was if no offset is next.
pub(super) fn read_offset(cursor: &mut Cursor, letter: char, count: usize) -> Option<i32> {
    let (form, mut ahead) = (Form::of(letter, count), Cursor(cursor.0));
    eat_text(&mut ahead, form.prefix).then_some(())?;
    let negative = ahead.eat(b'-');
    let mut seconds = 0;
    if negative || ahead.eat(b'+') {
        seconds = ahead.number(form.hour_digits, 2)? * 3600;
        for (index, unit) in (1..form.parts.1).zip([60, 1]) {
            let mut more = Cursor(ahead.0);
            match eat_text(&mut more, form.separator).then(|| more.number(2, 2)).flatten() {
                Some(part @ ..60) => (seconds, ahead) = (seconds + part * unit, more),
                _ if index < form.parts.0 => return None,
                _ => break,
            }
        }
    } else {
        eat_text(&mut ahead, form.zero?).then_some(())?;
    }
    (seconds <= 18 * 3600).then_some(())?;
    *cursor = ahead;
    Some(if negative { -seconds } else { seconds } as i32)
}

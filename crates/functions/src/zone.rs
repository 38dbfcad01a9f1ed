//! Time zones, as Java spells and applies them.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, Tz, TzOffset};
use firesteel_plan::{ErrorClass, Result, SparkError};
use serde::{Deserialize, Serialize};

use crate::calendar::{Civil, DAY, SECOND, weekday};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    /// The same, but named as `UTC` and `GMT+01:00` are, with the prefix at this index.
    Prefixed(u8, i32),
    Region(Tz),
}

const PREFIXES: [&str; 4] = ["UTC", "GMT", "UT", "Etc/UTC"];

/// Java's three-letter names.
const SHORT_IDS: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo \
    AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns \
    CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris IET=America/Indiana/Indianapolis \
    IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi \
    PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh \
    EST=-05:00 MST=-07:00 HST=-10:00";

/// The last year for which the zone tables list changes of the clocks.
const LAST_YEAR: i64 = 2099;

impl Zone {
    pub const UTC: Self = Self::Prefixed(0, 0);

    pub fn parse(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| {
            let message = format!("'{name}' is not a time zone. Give a region such as 'Europe/Paris', or '+05:30'.");
            SparkError::new(ErrorClass::DateTime, "INVALID_TIMEZONE", message)
        })
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        if name == "Z" || name.starts_with(['+', '-']) {
            return if name == "Z" { Some(0) } else { parse_offset(name) }.map(Self::Fixed);
        }
        match (0..).zip(PREFIXES).find_map(|(index, prefix)| Some((index, name.strip_prefix(prefix)?))) {
            Some((index, "")) => return Some(Self::Prefixed(index, 0)),
            Some((index @ ..3, offset)) if offset.starts_with(['+', '-']) => {
                return Some(Self::Prefixed(index, parse_offset(offset)?));
            }
            _ => {}
        }
        let short = || SHORT_IDS.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        match (name.len() == 3).then(short).flatten() {
            Some(full) => Self::named(full),
            None => Self::region(name),
        }
    }

    pub(crate) fn region(name: &str) -> Option<Self> {
        name.parse().ok().map(Self::Region)
    }

    /// Whether summer time is in force. The tables call Irish summer time standard, and its winter time a saving.
    pub(crate) fn is_summer(self, micros: i64) -> bool {
        let Self::Region(region) = self else { return false };
        let [now, opposite] =
            [0, 182 * DAY].map(|later| region_offset(region, micros.saturating_add(later)).dst_offset());
        now.num_seconds() > 0 || now.is_zero() && opposite.num_seconds() < 0
    }

    /// Seconds east of Greenwich at an instant.
    #[inline]
    pub fn offset(self, micros: i64) -> i32 {
        match self {
            Self::Fixed(seconds) | Self::Prefixed(_, seconds) => seconds,
            Self::Region(region) => region_offset(region, micros).fix().local_minus_utc(),
        }
    }

    #[inline]
    pub fn to_local(self, micros: i64) -> i64 {
        micros.saturating_add(i64::from(self.offset(micros)) * SECOND)
    }

    /// A time that the clocks show twice is the earlier one. One that they skip is read with the old offset.
    #[inline]
    pub fn to_utc(self, local: i64) -> i64 {
        let with = |offset: i32| local.saturating_sub(i64::from(offset) * SECOND);
        let (before, after) = (self.offset(local.saturating_sub(DAY)), self.offset(local.saturating_add(DAY)));
        let fits = |offset| self.offset(with(offset)) == offset;
        with(if before == after || fits(before) || !fits(after) { before } else { after })
    }

    /// The instant at which the clocks show `local`, keeping the offset of `near` if they show it twice.
    pub(crate) fn to_utc_near(self, local: i64, near: i64) -> i64 {
        let same = local.saturating_sub(i64::from(self.offset(near)) * SECOND);
        if self.to_local(same) == local { same } else { self.to_utc(local) }
    }
}

fn region_offset(region: Tz, micros: i64) -> TzOffset {
    let mut seconds = micros.div_euclid(SECOND);
    if micros >= Civil::new_year(LAST_YEAR + 1).days() * DAY {
        let this = Civil::new_year(Civil::from_days(micros.div_euclid(DAY)).year);
        // The last rules go on for ever, so an earlier year with the same calendar has the same changes.
        let mut years = (LAST_YEAR - 28..=LAST_YEAR).map(Civil::new_year);
        let twin = years.find(|year| year.is_leap() == this.is_leap() && weekday(year.days()) == weekday(this.days()));
        seconds -= (this.days() - twin.unwrap_or(this).days()) * (DAY / SECOND);
    }
    let instant = DateTime::from_timestamp(seconds, 0).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
    region.offset_from_utc_datetime(&instant.naive_utc())
}

/// Reads `+h`, `+hh`, `+h:m`, `+hh:mm`, `+hhmm` and the forms with seconds.
fn parse_offset(text: &str) -> Option<i32> {
    let (sign, digits) = text.split_at_checked(1)?;
    let parts: Vec<&[u8]> = match digits.len() {
        _ if digits.contains(':') => digits.split(':').map(str::as_bytes).collect(),
        1 | 2 | 4 | 6 => digits.as_bytes().chunks(2).collect(),
        _ => return None,
    };
    let mut seconds = 0;
    for (index, part) in parts.iter().enumerate() {
        let shortest = if index > 0 && parts.len() == 3 { 2 } else { 1 };
        let valid = (shortest..=2).contains(&part.len()) && part.iter().all(u8::is_ascii_digit);
        let value = valid.then(|| part.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0')));
        seconds += value.filter(|&value| value < 60)? * [3600, 60, 1].get(index)?;
    }
    (seconds <= 18 * 3600).then_some(if sign == "-" { -seconds } else { seconds })
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        match zone {
            Zone::Fixed(0) => "Z".to_owned(),
            Zone::Prefixed(index, offset) => {
                [PREFIXES[usize::from(index)], Self::from(Zone::Fixed(offset)).trim_start_matches('Z')].concat()
            }
            Zone::Fixed(offset) => {
                let (sign, all) = (if offset < 0 { '-' } else { '+' }, offset.abs());
                let seconds = if all % 60 == 0 { String::new() } else { format!(":{:02}", all % 60) };
                format!("{sign}{:02}:{:02}{seconds}", all / 3600, all / 60 % 60)
            }
            Zone::Region(region) => region.name().to_owned(),
        }
    }
}

impl TryFrom<String> for Zone {
    type Error = SparkError;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}

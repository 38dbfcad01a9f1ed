//! Early dates as Spark 2 and Hive stored them: in the Julian calendar until 1582, and without local mean time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::min;
use arrow::datatypes::{DataType as Arrow, Date32Type, TimeUnit, TimestampMicrosecondType as Micros};
use firesteel_plan::{ErrorClass, Result, SparkError, SqlConf};
use serde::{Deserialize, Serialize};

use super::options::invalid;
use crate::Zone;
use crate::calendar::{Civil, DAY, SECOND};

/// 15 October 1582, in days.
const REFORM: i64 = -141_427;
/// 1900, in microseconds. From then on, the old timestamps and the new agree.
pub const MODERN: i64 = -25_567 * DAY;
/// Days from 1 March of the Julian year 0 to 1970.
const JULIAN_EPOCH: i64 = 719_470;

const VERSION_KEY: &str = "org.apache.spark.version";
const LEGACY_KEY: &str = "org.apache.spark.legacyDateTime";
const ZONE_KEY: &str = "org.apache.spark.timeZone";

/// What to do with early dates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rebase {
    Corrected,
    /// They are stored the old way, by the clocks of this zone.
    Legacy(Zone),
    Exception,
}

impl Rebase {
    /// `name` is the option or setting that gave the `mode`.
    pub fn parse(name: &str, mode: &str, zone: Zone) -> Result<Self> {
        match mode.trim().to_ascii_uppercase().as_str() {
            "CORRECTED" => Ok(Self::Corrected),
            "LEGACY" => Ok(Self::Legacy(zone)),
            "EXCEPTION" => Ok(Self::Exception),
            _ => Err(invalid(name, mode, "CORRECTED, LEGACY or EXCEPTION")),
        }
    }

    /// A file from Spark says how it was written, and the mode is for the others.
    pub fn of_file<'a>(self, note: impl Fn(&str) -> Option<&'a str>) -> Result<Self> {
        Ok(match note(VERSION_KEY) {
            None => self,
            Some(version) if version >= "3.0.0" && note(LEGACY_KEY).is_none() => Self::Corrected,
            Some(_) => Self::Legacy(note(ZONE_KEY).map_or_else(system_zone, Zone::parse)?),
        })
    }

    /// The entries of a file's metadata that tell readers how it was written.
    pub fn notes(self) -> Vec<(&'static str, String)> {
        let mut notes = vec![(VERSION_KEY, "4.3.0".to_owned())];
        if let Self::Legacy(zone) = self {
            notes.extend([(LEGACY_KEY, String::new()), (ZONE_KEY, zone.into())]);
        }
        notes
    }

    /// Corrects stored dates or timestamps. An array of another type stays as it is.
    pub fn read(self, array: ArrayRef) -> Result<ArrayRef> {
        let micros = |micros, zone: Zone| zone.to_utc(to_gregorian(micros + old_offset(zone, micros)));
        self.apply(array, "READ", to_gregorian_days, micros)
    }

    pub fn write(self, array: ArrayRef) -> Result<ArrayRef> {
        let micros = |micros, zone: Zone| by_day(zone.to_local(micros), to_julian_days) - old_offset(zone, micros);
        self.apply(array, "WRITE", to_julian_days, micros)
    }

    fn apply(
        self,
        array: ArrayRef,
        verb: &str,
        days: fn(i64) -> i64,
        micros: fn(i64, Zone) -> i64,
    ) -> Result<ArrayRef> {
        let is_early = || match array.data_type() {
            Arrow::Date32 => min(array.as_primitive::<Date32Type>()).is_some_and(|day| i64::from(day) < REFORM),
            Arrow::Timestamp(TimeUnit::Microsecond, Some(_)) => {
                min(array.as_primitive::<Micros>()).is_some_and(|first| first < MODERN)
            }
            _ => false,
        };
        match self {
            Self::Legacy(zone) if is_early() => Ok(match array.as_primitive_opt::<Date32Type>() {
                Some(dates) => Arc::new(dates.unary::<_, Date32Type>(|day| days(day.into()) as i32)),
                None => {
                    let one = |value| if (i64::MIN / 2..MODERN).contains(&value) { micros(value, zone) } else { value };
                    let values = array.as_primitive::<Micros>().unary::<_, Micros>(one);
                    Arc::new(values.with_data_type(array.data_type().clone()))
                }
            }),
            Self::Exception if is_early() => {
                let message = "Spark 2 and Hive count dates before 1582-10-15 and timestamps before 1900 in another \
                               calendar. Set the rebase mode to LEGACY to use theirs, or to CORRECTED to use today's.";
                let condition = format!("INCONSISTENT_BEHAVIOR_CROSS_VERSION.{verb}_ANCIENT_DATETIME");
                Err(SparkError::new(ErrorClass::Upgrade, condition, message))
            }
            _ => Ok(array),
        }
    }
}

/// The machine's zone, which stands where Spark uses the JVM's.
pub fn system_zone() -> Result<Zone> {
    Zone::parse(SqlConf::of([])?.time_zone())
}

/// Microseconds east of Greenwich by `java.util.TimeZone`, which takes today's standard time for all before 1900.
pub fn old_offset(zone: Zone, micros: i64) -> i64 {
    let winter = Civil::new_year(2036).days() * DAY;
    let standard = || zone.offset(winter).min(zone.offset(winter + 182 * DAY));
    i64::from(if micros < MODERN { standard() } else { zone.offset(micros) }) * SECOND
}

/// The time that reads in the Gregorian calendar as `local` does in the old one.
pub fn to_gregorian(local: i64) -> i64 {
    by_day(local, to_gregorian_days)
}

fn by_day(micros: i64, change: fn(i64) -> i64) -> i64 {
    let day = micros.div_euclid(DAY);
    micros.saturating_add((change(day) - day) * DAY)
}

fn to_gregorian_days(days: i64) -> i64 {
    if days >= REFORM {
        return days;
    }
    let year = (4 * (days + JULIAN_EPOCH) + 3).div_euclid(1461);
    let of_year = days - julian_march(year);
    // A leap day that the Gregorian calendar lacks becomes 1 March.
    Civil { year, month: 3, day: 1 }.days() + of_year
}

/// The ten days that the reform left out become the day after them.
fn to_julian_days(days: i64) -> i64 {
    if days >= REFORM - 10 {
        return days.max(REFORM);
    }
    let date = Civil::from_days(days);
    let year = date.year - i64::from(date.month <= 2);
    julian_march(year) + days - Civil { year, month: 3, day: 1 }.days()
}

fn julian_march(year: i64) -> i64 {
    365 * year + year.div_euclid(4) - JULIAN_EPOCH
}

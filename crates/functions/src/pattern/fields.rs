//! The fields that pattern letters stand for: from a time, and back to one.

use serde::{Deserialize, Serialize};

use crate::calendar::{Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, NANOS, SECOND, weekday};

/// Weeks are those of the United States: they start on Sunday, and 1 January is in the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Field {
    Era,
    Year,
    YearOfEra,
    WeekYear,
    Quarter,
    Month,
    WeekOfYear,
    WeekOfMonth,
    /// Of the weeks that start on the first of the month.
    AlignedWeek,
    DayOfAlignedWeek,
    JulianDay,
    DayOfYear,
    Day,
    /// From 1 for Monday.
    Weekday,
    HalfOfDay,
    Hour,
    HourFromOne,
    HourOfHalf,
    ClockHour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
}

/// Modified Julian days start in November 1858.
const JULIAN_1970: i64 = 40_587;

impl Field {
    /// Each value and its word, in full from four letters on.
    pub fn words(self, count: usize) -> impl Iterator<Item = (i64, &'static str)> {
        let (first, words): (_, &[_]) = match (self, count >= 4) {
            (Self::Era, false) => (0, &["BC", "AD"]),
            (Self::Era, true) => (0, &["Before Christ", "Anno Domini"]),
            (Self::Quarter, false) => (1, &["Q1", "Q2", "Q3", "Q4"]),
            (Self::Quarter, true) => (1, &["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"]),
            (Self::Month, _) => (1, &MONTH_NAMES),
            (Self::Weekday, _) => (1, &DAY_NAMES),
            _ => (0, &["AM", "PM"]),
        };
        (first..).zip(words.iter().map(move |word| word.get(..3).filter(|_| count < 4).unwrap_or(word)))
    }

    pub fn is_of_the_clock(self) -> bool {
        self as usize >= Self::HalfOfDay as usize
    }

    pub fn is_year(self) -> bool {
        matches!(self, Self::Year | Self::YearOfEra | Self::WeekYear)
    }
}

fn sunday_before(days: i64) -> i64 {
    days - (weekday(days) + 1) % 7
}

/// A time on the local clock.
pub(super) struct Moment {
    days: i64,
    civil: Civil,
    /// Since midnight.
    pub nanos: i64,
}

impl Moment {
    pub fn new(local: i64) -> Self {
        let days = local.div_euclid(DAY);
        Self { days, civil: Civil::from_days(days), nanos: local.rem_euclid(DAY) * NANOS }
    }

    pub fn of_time(nanos: i64) -> Self {
        Self { nanos, ..Self::new(0) }
    }

    pub fn get(&self, field: Field) -> i64 {
        let (&Self { days, civil, .. }, time) = (self, self.nanos / NANOS);
        let hour = time / HOUR;
        let saturday = || Civil::from_days(sunday_before(days) + 6);
        match field {
            Field::Era => (civil.year > 0).into(),
            Field::Year => civil.year,
            Field::YearOfEra => civil.year.max(1 - civil.year),
            Field::WeekYear => saturday().year,
            Field::Quarter => (civil.month + 2) / 3,
            Field::Month => civil.month,
            Field::WeekOfYear => (saturday().day_of_year() + 6) / 7,
            Field::WeekOfMonth => (days - sunday_before(days - civil.day + 1)) / 7 + 1,
            Field::AlignedWeek => (civil.day + 6) / 7,
            Field::DayOfAlignedWeek => (civil.day - 1) % 7 + 1,
            Field::JulianDay => days + JULIAN_1970,
            Field::DayOfYear => civil.day_of_year(),
            Field::Day => civil.day,
            Field::Weekday => weekday(days) + 1,
            Field::HalfOfDay => hour / 12,
            Field::Hour => hour,
            Field::HourFromOne => (hour + 23) % 24 + 1,
            Field::HourOfHalf => hour % 12,
            Field::ClockHour => (hour + 11) % 12 + 1,
            Field::Minute => time / MINUTE % 60,
            Field::Second => time / SECOND % 60,
            Field::Millisecond => time % SECOND / 1000,
            Field::Microsecond => time % SECOND,
        }
    }
}

/// The fields that a text gave, each at the index of its kind.
#[derive(Clone, Default)]
pub(super) struct Given([Option<(Field, i32)>; Field::Microsecond as usize + 1]);

impl Given {
    pub fn get(&self, field: Field) -> Option<i64> {
        self.0[field as usize].map(|(_, value)| value.into())
    }

    pub fn set(&mut self, field: Field, value: i64) -> Option<()> {
        self.0[field as usize] = Some((field, value.try_into().ok()?));
        Some(())
    }

    /// The time that the fields spell. Missing ones are those of 1970's start.
    pub fn local(&self) -> Option<i64> {
        let count = |field| self.get(field).unwrap_or(0);
        let on_the_dial = self.get(Field::HourOfHalf).unwrap_or(count(Field::ClockHour) % 12);
        let hour = self.get(Field::Hour).or(self.get(Field::HourFromOne).map(|hour| hour % 24));
        let time = hour.unwrap_or(on_the_dial + 12 * count(Field::HalfOfDay)) * HOUR
            + count(Field::Minute) * MINUTE
            + count(Field::Second) * SECOND
            + count(Field::Millisecond) * 1000
            + count(Field::Microsecond);
        self.days().checked_mul(DAY)?.checked_add(time)
    }

    fn days(&self) -> i64 {
        let (week_year, before_christ) = (self.get(Field::WeekYear), self.get(Field::Era) == Some(0));
        let of_era = self.get(Field::YearOfEra).map(|year| if before_christ { 1 - year } else { year });
        let year = Civil::new_year(week_year.or(self.get(Field::Year)).or(of_era).unwrap_or(1970));
        let month = year.plus_months(self.get(Field::Month).unwrap_or(1) - 1).days();
        let from_sunday = self.get(Field::Weekday).map(|day| day % 7);
        let in_week = |start, week: i64| sunday_before(start) + (week - 1) * 7 + from_sunday.unwrap_or(0);
        match () {
            _ if week_year.is_some() => in_week(year.days(), self.get(Field::WeekOfYear).unwrap_or(1)),
            _ if let Some(day) = self.get(Field::JulianDay) => day - JULIAN_1970,
            _ if let Some(day) = self.get(Field::DayOfYear) => year.days() + day - 1,
            _ if let Some(day) = self.get(Field::Day) => month + day - 1,
            _ if let Some(week) = self.get(Field::WeekOfYear) => in_week(year.days(), week),
            _ if let Some(week) = self.get(Field::WeekOfMonth) => in_week(month, week),
            _ if from_sunday.or(self.get(Field::AlignedWeek)).is_some() => {
                let first = month + (in_week(month, 1) - month).rem_euclid(7);
                first + (self.get(Field::AlignedWeek).unwrap_or(1) - 1) * 7
            }
            _ => month,
        }
    }

    /// Whether `local` has all these fields. A week's year overrules the month and day.
    pub fn describes(&self, local: i64) -> bool {
        let (moment, by_weeks) = (Moment::new(local), self.get(Field::WeekYear).is_some());
        let overruled = |field| by_weeks && matches!(field, Field::Month | Field::Day | Field::DayOfYear);
        self.0.iter().flatten().all(|&(field, value)| moment.get(field) == i64::from(value) || overruled(field))
    }
}

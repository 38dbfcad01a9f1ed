//! The fields of dates, timestamps and intervals.

use firesteel_plan::{DataType, IntervalField, Result, SparkError};

use crate::binder::Bind;
use crate::calendar::{Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, thursday, weekday};
use crate::registry::Registry;
use crate::rows::{Date, Instant, Interval, Local, Str};
use crate::text::interval_unit;
use crate::typed::Typed;
use crate::types::TypeClass;

/// The function for each field, and the field's names. The first six are in the order of an interval's fields.
const FIELDS: [(&str, &[&str]); 12] = [
    ("year", &["year", "y", "years", "yr", "yrs"]),
    ("month", &["month", "mon", "mons", "months"]),
    ("day", &["day", "d", "days"]),
    ("hour", &["hour", "h", "hours", "hr", "hrs"]),
    ("minute", &["minute", "m", "min", "mins", "minutes"]),
    ("$second", &["second", "s", "sec", "seconds", "secs"]),
    ("$yearofweek", &["yearofweek"]),
    ("quarter", &["quarter", "qtr"]),
    ("weekofyear", &["week", "w", "weeks"]),
    ("dayofweek", &["dayofweek", "dow"]),
    ("$dayofweek_iso", &["dayofweek_iso", "dow_iso"]),
    ("dayofyear", &["doy"]),
];

pub(super) fn register(r: &mut Registry) {
    r.rows::<Date, i32>("year", |_, date| Civil::from_days(date).year as i32);
    r.rows::<Date, i32>("quarter", |_, date| (Civil::from_days(date).month as i32 + 2) / 3);
    r.rows::<Date, i32>("month", |_, date| Civil::from_days(date).month as i32);
    r.rows::<Date, i32>("day dayofmonth", |_, date| Civil::from_days(date).day as i32);
    r.rows::<Date, i32>("dayofyear", |_, date| Civil::from_days(date).day_of_year() as i32);
    r.rows::<Date, i32>("dayofweek", |_, date| (weekday(date) as i32 + 1) % 7 + 1);
    r.rows::<Date, i32>("$dayofweek_iso", |_, date| weekday(date) as i32 + 1);
    r.rows::<Date, i32>("weekday", |_, date| weekday(date) as i32);
    r.rows::<Date, i32>("weekofyear", |_, date| (thursday(date).day_of_year() as i32 + 6) / 7);
    r.rows::<Date, i32>("$yearofweek", |_, date| thursday(date).year as i32);
    r.rows::<Date, Str>("monthname", |_, date| MONTH_NAMES[Civil::from_days(date).month as usize - 1][..3].into());
    r.rows::<Date, Str>("dayname", |_, date| DAY_NAMES[weekday(date) as usize][..3].into());
    r.rows::<Local, i32>("$hour", |_, time| (time.rem_euclid(DAY) / HOUR) as i32);
    r.rows::<Local, i32>("$minute", |_, time| (time.rem_euclid(HOUR) / MINUTE) as i32);
    r.rows::<Local, i32>("$whole_second", |_, time| (time.rem_euclid(MINUTE) / SECOND) as i32);
    r.rows::<Local, Instant>("$micros_of_minute", |_, time| time.rem_euclid(MINUTE));
    for (name, kernel) in [("hour", "$hour"), ("minute", "$minute"), ("second", "$whole_second")] {
        r.rule(name, move |b, [time]| on_local_time(b, kernel, time));
    }
    r.rule("$second", |b, [time]| match time.data_type {
        DataType::Time(digits) => {
            let seconds = DataType::Decimal { precision: digits + 2, scale: digits as i8 };
            b.cast(b.call("$time_of_minute", [time])?, &seconds)
        }
        _ => as_seconds(b, on_local_time(b, "$micros_of_minute", time)?),
    });

    r.rows::<(Interval, i32), i64>("$calendar_ticks", |_, (interval, field)| {
        match IntervalField::ALL[field as usize] {
            IntervalField::Year | IntervalField::Month => interval.months.into(),
            IntervalField::Day => i64::from(interval.days) + interval.nanoseconds / 1000 / DAY,
            _ => interval.nanoseconds / 1000,
        }
    });
    r.rows::<(i64, i64, i64), i64>("$digit", |_, (ticks, unit, base)| ticks / unit % base);
    r.rule("extract datepart", extract).prints(|name, arguments| format!("{name}({})", arguments.join(" FROM ")));
    r.rule("date_part", extract);
}

fn on_local_time(b: &Bind, kernel: &str, time: Typed) -> Result<Typed> {
    let time = if time.data_type.is_time() { b.call("$on_first_day", [time])?.with_nullable(true) } else { time };
    let nullable = time.nullable || !time.data_type.is_datetime();
    Ok(b.call(kernel, [time])?.with_nullable(nullable))
}

/// The time since 1970, which is less than a minute, as a decimal.
fn as_seconds(b: &Bind, instant: Typed) -> Result<Typed> {
    let nullable = instant.nullable;
    Ok(b.cast(instant, &DataType::Decimal { precision: 8, scale: 6 })?.with_nullable(nullable))
}

fn extract(b: &Bind, [field, source]: [Typed; 2]) -> Result<Typed> {
    let name = b.evaluate(&field)?.filter(|_| matches!(field.data_type, DataType::String | DataType::Null));
    let Some(name) = name else {
        let message = format!("`{}` needs a constant string in place of \"{}\".", b.name, field.sql);
        return Err(SparkError::analysis("NON_FOLDABLE_ARGUMENT", message));
    };
    let Some(name) = name.try_as_str().flatten() else { return Typed::null(&DataType::Double) };
    let fields = match source.data_type {
        DataType::YearMonthInterval { start, end } | DataType::DayTimeInterval { start, end } => {
            start as usize..=end as usize
        }
        DataType::CalendarInterval => 0..=IntervalField::Second as usize,
        DataType::Time(_) => IntervalField::Hour as usize..=IntervalField::Second as usize,
        _ => 0..=FIELDS.len() - 1,
    };
    match fields.into_iter().find(|&index| FIELDS[index].1.contains(&name.to_lowercase().as_str())) {
        Some(index) if source.data_type.is_interval() => of_interval(b, IntervalField::ALL[index], source),
        Some(index) => b.call(FIELDS[index].0, [source]),
        None => {
            let message = format!("\"{}\" is {}, which has no field `{name}`.", source.sql, source.data_type.sql());
            Err(SparkError::analysis("INVALID_EXTRACT_FIELD", message))
        }
    }
}

fn of_interval(b: &Bind, field: IntervalField, interval: Typed) -> Result<Typed> {
    use IntervalField::{Day, Hour, Minute, Month, Second, Year};
    let is_calendar = interval.data_type == DataType::CalendarInterval;
    let ticks = if is_calendar {
        b.call("$calendar_ticks", [interval, Typed::int(field as i32)])?
    } else {
        b.call("$ticks", [interval])?
    };
    let digit = |unit, base| b.call("$digit", [ticks, Typed::long(unit), Typed::long(base)]);
    match field {
        Day if is_calendar => b.cast(digit(1, i64::MAX)?, &DataType::Integer),
        Year | Day => b.cast(digit(interval_unit(field), i64::MAX)?, &DataType::Integer),
        Month => b.cast(digit(1, 12)?, &DataType::Byte),
        Hour => b.cast(digit(HOUR, 24)?, &DataType::Byte),
        Minute => b.cast(digit(MINUTE, 60)?, &DataType::Byte),
        Second => as_seconds(b, b.call("timestamp_micros", [digit(1, MINUTE)?])?),
    }
}

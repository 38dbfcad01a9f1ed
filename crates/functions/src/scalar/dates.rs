//! The fields of dates and timestamps, and functions that make and move them.

use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, ErrorClass, Literal, Result, SparkError};

use crate::Zone;
use crate::binder::Bind;
use crate::calendar::{Civil, DAY, DAY_NAMES, HOUR, MINUTE, MONTH_NAMES, SECOND, thursday, weekday};
use crate::error::overflow;
use crate::registry::Registry;
use crate::rows::{Date, Instant, Local, Str};
use crate::typed::Typed;
use crate::types::TypeClass;

pub(super) fn register(r: &mut Registry) {
    r.rows::<Date, i32>("year", |_, date| Civil::from_days(date).year as i32);
    r.rows::<Date, i32>("quarter", |_, date| (Civil::from_days(date).month as i32 + 2) / 3);
    r.rows::<Date, i32>("month", |_, date| Civil::from_days(date).month as i32);
    r.rows::<Date, i32>("day dayofmonth", |_, date| Civil::from_days(date).day as i32);
    r.rows::<Date, i32>("dayofyear", |_, date| Civil::from_days(date).day_of_year() as i32);
    r.rows::<Date, i32>("dayofweek", |_, date| (weekday(date) as i32 + 1) % 7 + 1);
    r.rows::<Date, i32>("weekday", |_, date| weekday(date) as i32);
    r.rows::<Date, i32>("weekofyear", |_, date| (thursday(date).day_of_year() as i32 + 6) / 7);
    r.rows::<Date, i32>("$yearofweek", |_, date| thursday(date).year as i32);
    r.rows::<Date, Str>("monthname", |_, date| MONTH_NAMES[Civil::from_days(date).month as usize - 1][..3].into());
    r.rows::<Date, Str>("dayname", |_, date| DAY_NAMES[weekday(date) as usize][..3].into());
    r.rows::<Local, i32>("hour", |_, time| (time.rem_euclid(DAY) / HOUR) as i32);
    r.rows::<Local, i32>("minute", |_, time| (time.rem_euclid(HOUR) / MINUTE) as i32);
    r.rows::<Local, i32>("second", |_, time| (time.rem_euclid(MINUTE) / SECOND) as i32);
    r.rows::<Local, Instant>("$seconds", |_, time| time.rem_euclid(MINUTE));
    r.rule("extract", extract).prints(|_, arguments| format!("extract({})", arguments.join(" FROM ")));
    r.rule("date_part datepart", extract);

    r.rule("current_timestamp now", |b, []| Ok(now(b)));
    r.rule("current_date curdate=current_date", |b, []| b.cast(now(b), &DataType::Date));
    r.rule("localtimestamp", |b, []| b.cast(now(b), &DataType::TimestampNtz));
    r.rule("current_timezone", |b, []| Ok(Typed::string(&b.zone_name)));

    r.rows::<Date, i32>("unix_date", |_, date| date);
    r.rows::<i32, Date>("date_from_unix_date", |_, days| days);
    r.rows::<Instant, i64>("unix_seconds", |_, time| time.div_euclid(SECOND));
    r.rows::<Instant, i64>("unix_millis", |_, time| time.div_euclid(1000));
    r.rows::<Instant, i64>("unix_micros", |_, time| time);
    r.rows::<i64, Instant>("timestamp_micros", |_, micros| micros);
    r.try_rows::<i64, Instant>("timestamp_millis", |_, millis| timestamp(millis.checked_mul(1000)));
    r.try_rows::<i64, Instant>("$timestamp_seconds", |_, seconds| timestamp(seconds.checked_mul(SECOND)));
    r.rule("timestamp_seconds", |b, [seconds]| match seconds.data_type {
        DataType::Float | DataType::Double => {
            b.with_mode(crate::cast::Mode::Legacy).cast(seconds, &DataType::Timestamp)
        }
        DataType::Decimal { scale: ..=6, .. } => b.cast(seconds, &DataType::Timestamp),
        _ if seconds.data_type.is_integral() || seconds.data_type == DataType::Null => {
            b.call("$timestamp_seconds", [seconds])
        }
        _ => Err(b.unsupported_for(&seconds.data_type)),
    });
    r.try_rows::<(i32, i32, i32), Date>("make_date", |call, (year, month, day)| {
        match (Civil { year: year.into(), month: month.into(), day: day.into() }).date() {
            None => call.fail(|| {
                let message = format!("There is no day {day} in month {month} of {year}.");
                SparkError::new(ErrorClass::DateTime, "DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION", message)
            }),
            date => Ok(date),
        }
    })
    .nullable();

    r.rows::<(Date, i32), Date>("date_add dateadd=date_add", |_, (date, days)| date.wrapping_add(days));
    r.rows::<(Date, i32), Date>("date_sub", |_, (date, days)| date.wrapping_sub(days));
    r.rows::<(Date, Date), i32>("datediff date_diff", |_, (end, start)| end.wrapping_sub(start));
    r.try_rows::<(Date, i32), Date>("add_months", |_, (date, months)| {
        Civil::from_days(date).plus_months(months.into()).date().map(Some).ok_or_else(|| overflow("a date"))
    });
    r.rows::<Date, Date>("last_day", |_, date| {
        let civil = Civil::from_days(date);
        date.wrapping_add((civil.month_length() - civil.day) as i32)
    });
    r.try_rows::<(Date, Str), Date>("next_day", |call, (date, name)| {
        let spells = |day: &&str| [&day[..2], &day[..3], day].iter().any(|form| form.eq_ignore_ascii_case(name));
        match DAY_NAMES.iter().position(spells) {
            Some(day) => Ok(Some(date.wrapping_add(1 + (day as i64 - weekday(date) - 1).rem_euclid(7) as i32))),
            None => call.fail(|| {
                SparkError::illegal_argument("ILLEGAL_DAY_OF_WEEK", format!("'{name}' is not a day of the week."))
            }),
        }
    })
    .nullable();
    r.rows::<(Instant, Instant, bool), f64>("months_between", |call, (end, start, round)| {
        let months = months_between(call.zone.to_local(end), call.zone.to_local(start));
        if round { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
    })
    .defaults(&[Literal::Boolean(true)]);
    r.try_rows::<(Date, Str), Date>("trunc", |_, (date, unit)| {
        Ok(truncate_date(date.into(), unit).map(|days| days as i32))
    })
    .nullable();
    r.try_rows::<(Str, Instant), Instant>("date_trunc", |call, (unit, time)| {
        let (local, is) = (call.zone.to_local(time), |name: &str| name.eq_ignore_ascii_case(unit));
        let units = [
            ("microsecond", 1),
            ("millisecond", 1000),
            ("second", SECOND),
            ("minute", MINUTE),
            ("hour", HOUR),
            ("day", DAY),
            ("dd", DAY),
        ];
        Ok(match units.iter().find(|(name, _)| is(name)) {
            Some((_, length)) => Some(call.zone.to_utc_near(local - local.rem_euclid(*length), time)),
            None => truncate_date(local.div_euclid(DAY), unit).map(|days| call.zone.to_utc(days.saturating_mul(DAY))),
        })
    })
    .nullable();

    r.try_rows::<(Instant, Str), Instant>("from_utc_timestamp", |_, (time, zone)| {
        Ok(Some(Zone::parse(zone)?.to_local(time)))
    });
    r.try_rows::<(Instant, Str), Instant>("to_utc_timestamp", |_, (time, zone)| {
        Ok(Some(Zone::parse(zone)?.to_utc(time)))
    });
    r.lacks("convert_timezone", 2..=2);
    r.try_rows::<(Str, Str, Local), Local>("convert_timezone", |_, (from, to, time)| {
        Ok(Some(Zone::parse(to)?.to_local(Zone::parse(from)?.to_utc(time))))
    });
}

pub(super) fn timestamp(micros: Option<i64>) -> Result<Option<i64>> {
    micros.map(Some).ok_or_else(|| overflow("a timestamp"))
}

pub(super) fn now(b: &Bind) -> Typed {
    Typed::value(ScalarValue::TimestampMicrosecond(Some(b.now), Some("UTC".into())), DataType::Timestamp)
}

fn extract(b: &Bind, [field, source]: [Typed; 2]) -> Result<Typed> {
    if source.data_type.is_interval() {
        return Err(b.unsupported_for(&source.data_type));
    }
    let field = b.constant(field)?.as_str().unwrap_or_default().to_lowercase();
    let function = match field.as_str() {
        "year" | "y" | "years" | "yr" | "yrs" => "year",
        "yearofweek" => "$yearofweek",
        "quarter" | "qtr" => "quarter",
        "month" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "day" | "d" | "days" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "dayofweek_iso" | "dow_iso" => return b.call("+", [b.call("weekday", [source])?, Typed::int(1)]),
        "doy" => "dayofyear",
        "hour" | "h" | "hours" | "hr" | "hrs" => "hour",
        "minute" | "m" | "min" | "mins" | "minutes" => "minute",
        "second" | "s" | "sec" | "seconds" | "secs" => {
            let nullable = source.nullable;
            return Ok(b
                .cast(b.call("$seconds", [source])?, &DataType::Decimal { precision: 8, scale: 6 })?
                .with_nullable(nullable));
        }
        _ => {
            return Err(SparkError::analysis(
                "INVALID_EXTRACT_FIELD",
                format!("Dates and timestamps have no field `{field}`."),
            ));
        }
    };
    b.call(function, [source])
}

fn truncate_date(days: i64, unit: &str) -> Option<i64> {
    let civil = Civil::from_days(days);
    let month = match unit.to_ascii_lowercase().as_str() {
        "week" => return Some(days - weekday(days)),
        "month" | "mon" | "mm" => civil.month,
        "quarter" => civil.month - (civil.month - 1) % 3,
        "year" | "yyyy" | "yy" => 1,
        _ => return None,
    };
    Some(Civil { month, day: 1, ..civil }.days())
}

/// Whole if both are the same day of the month, or both the last. Otherwise a month counts as 31 days.
fn months_between(end: i64, start: i64) -> f64 {
    let [a, b] = [end, start].map(|local| Civil::from_days(local.div_euclid(DAY)));
    let months = ((a.year - b.year) * 12 + a.month - b.month) as f64;
    if a.day == b.day || a.day == a.month_length() && b.day == b.month_length() {
        return months;
    }
    let seconds = (a.day - b.day) * (DAY / SECOND) + end.rem_euclid(DAY) / SECOND - start.rem_euclid(DAY) / SECOND;
    months + seconds as f64 / (31 * DAY / SECOND) as f64
}

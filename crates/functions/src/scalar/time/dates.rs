//! Functions that make and move dates.

use firesteel_plan::{DataType, ErrorClass, Result, SparkError};

use super::{expect, now, required, too_large};
use crate::binder::Bind;
use crate::calendar::{Civil, DAY_NAMES, weekday};
use crate::call::Call;
use crate::cast::Mode;
use crate::registry::Registry;
use crate::rows::{Date, Str};
use crate::typed::Typed;

pub(super) fn register(r: &mut Registry) {
    r.rule("current_date curdate=current_date", |b, []| b.cast(now(b), &DataType::Date));
    r.rows::<Date, i32>("$unix_date", |_, date| date);
    r.rule("unix_date", |b, [date]| b.call("$unix_date", [expect(b, date, |own| *own == DataType::Date, "DATE")?]));
    r.rows::<i32, Date>("date_from_unix_date", |_, days| days);
    r.try_rows::<(i32, i32, i32), Date>("$make_date", |call, fields| match civil(call, fields)? {
        Some(civil) => required(call, civil.date(), || too_large("ARITHMETIC_OVERFLOW", call)),
        None => Ok(None),
    });
    r.rule("make_date", |b, fields: [Typed; 3]| Ok(null_unless_ansi(b.mode, b.call("$make_date", fields)?)));

    r.rows::<(Date, i32), Date>("$date_add", |_, (date, days)| date.wrapping_add(days));
    r.rows::<(Date, i32), Date>("$date_sub", |_, (date, days)| date.wrapping_sub(days));
    r.rule("date_add dateadd=date_add", |b, [date, count]| b.call("$date_add", [date, days(b, count)?]));
    r.rule("date_sub", |b, [date, count]| b.call("$date_sub", [date, days(b, count)?]));
    r.rows::<(Date, Date), i32>("datediff date_diff", |_, (end, start)| end.wrapping_sub(start));
    r.try_rows::<(Date, i32), Date>("add_months", |call, (date, months)| {
        let moved = Civil::from_days(date).plus_months(months.into());
        required(call, moved.date(), || too_large("ARITHMETIC_OVERFLOW", call))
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
    r.try_rows::<(Date, Str), Date>("trunc", |_, (date, unit)| Ok(truncate(date.into(), unit).map(|days| days as i32)))
        .nullable();
}

/// The result of a kernel that [fails](Call::fail).
pub(super) fn null_unless_ansi(mode: Mode, result: Typed) -> Typed {
    Typed { nullable: result.nullable || mode != Mode::Ansi, ..result }
}

pub(super) fn out_of_bounds(message: String) -> SparkError {
    SparkError::new(ErrorClass::DateTime, "DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION", message)
}

/// Fails if there is no such day.
pub(super) fn civil(call: &Call, (year, month, day): (i32, i32, i32)) -> Result<Option<Civil>> {
    let civil = Civil { year: year.into(), month: month.into(), day: day.into() };
    if civil.exists() && year.unsigned_abs() < 1_000_000_000 {
        return Ok(Some(civil));
    }
    call.fail(|| out_of_bounds(format!("There is no day {day} in month {month} of {year}.")))
}

/// With ANSI mode off, text counts only if it is constant.
fn days(b: &Bind, count: Typed) -> Result<Typed> {
    match count.data_type {
        DataType::String if b.ansi() => Ok(count),
        DataType::String if let Some(text) = count.as_str() => {
            let message = format!("`{}` needs a whole number of days, not '{text}'.", b.name);
            let number = b.with_mode(Mode::Try).cast(count, &DataType::Integer)?.as_integer();
            let number = number.ok_or(SparkError::analysis("SECOND_FUNCTION_ARGUMENT_NOT_INTEGER", message))?;
            Ok(Typed::int(number as i32))
        }
        _ => {
            let fits = |own: &DataType| matches!(own, DataType::Byte | DataType::Short | DataType::Integer);
            expect(b, count, fits, "a number of days that is INT, SMALLINT or TINYINT")
        }
    }
}

pub(super) fn truncate(days: i64, unit: &str) -> Option<i64> {
    let (civil, is) =
        (Civil::from_days(days), |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
    let month = match () {
        _ if is(&["month", "mon", "mm"]) => civil.month,
        _ if is(&["year", "yyyy", "yy"]) => 1,
        _ if is(&["quarter"]) => civil.month - (civil.month - 1) % 3,
        _ => return is(&["week"]).then(|| days - weekday(days)),
    };
    Some(Civil { month, day: 1, ..civil }.days())
}

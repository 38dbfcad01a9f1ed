//! Which rows each task reads.

use firesteel_functions::text::{parse_date, parse_long, parse_timestamp, parse_timestamp_ntz};
use firesteel_functions::types::TypeClass;
use firesteel_plan::{DataType, Result, SparkError};
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::dialect::{Column, Sql};
use super::options::wrong;
use super::value::Value;
use crate::options::invalid;

#[derive(Clone, Serialize, Deserialize)]
pub enum Partitions {
    /// The user's own conditions.
    Predicates(Vec<String>),
    /// A quoted column, and the rising values at which it is cut. The first range has the nulls, and the outer two
    /// have no ends, so each row is in just one.
    Ranges(String, Vec<Value<'static>>),
}

impl Partitions {
    pub const ONE: Self = Self::Ranges(String::new(), Vec::new());

    pub fn ranges(column: &Column, bounds: [&str; 2], count: i64, database: &Database) -> Result<Self> {
        let zone = database.zone;
        type Parse<'a> = &'a dyn Fn(&str) -> Option<i64>;
        let (parse, value): (Parse, fn(i64) -> Value<'static>) = match &column.data_type {
            DataType::Date => (&|text| parse_date(text).map(i64::from), |days| Value::Date(days as i32)),
            DataType::Timestamp => (&move |text| parse_timestamp(text, zone), Value::Instant),
            DataType::TimestampNtz => (&parse_timestamp_ntz, Value::Local),
            number if number.is_numeric() => (&parse_long, Value::Integer),
            other => {
                let (name, other) = (&column.name, other.sql());
                let message =
                    format!("`partitionColumn` must be a number, date or timestamp, and `{name}` is {other}.");
                return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1287", message));
            }
        };
        let expected = if column.data_type.is_numeric() { "a whole number" } else { "a date or timestamp" };
        let bound = |name, text| parse(text).ok_or_else(|| invalid(name, text, expected));
        let (lower, upper) = (bound("lowerBound", bounds[0])?, bound("upperBound", bounds[1])?);
        if lower > upper && count > 1 {
            return Err(wrong("", "`lowerBound` is above `upperBound`."));
        }
        let is_usable = |cut: &Value| match cut {
            Value::Instant(time) if !database.is_steady(*time) => false,
            _ => cut.is_in_common_years(),
        };
        let cuts = cuts(lower.into(), upper.into(), count.into()).map(value).filter(is_usable);
        Ok(Self::Ranges(database.dialect().quote(&column.name), cuts.collect()))
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Predicates(predicates) => predicates.len(),
            Self::Ranges(_, cuts) => cuts.len() + 1,
        }
    }

    /// Adds its values to `sql`. None if the partition has every row.
    pub fn condition(&self, partition: usize, sql: &mut Sql, database: &Database) -> Option<String> {
        let (column, cuts) = match self {
            Self::Predicates(predicates) => return Some(format!("({}\n)", predicates[partition])),
            Self::Ranges(column, cuts) => (column, cuts),
        };
        let mut cut = |at: Option<usize>| sql.bind(cuts.get(at?)?.clone(), database.dialect());
        Some(match (cut(partition.checked_sub(1)), cut(Some(partition))) {
            (None, upper) => format!("({column} < {} OR {column} IS NULL)", upper?),
            (Some(lower), None) => format!("{column} >= {lower}"),
            (Some(lower), Some(upper)) => format!("{column} >= {lower} AND {column} < {upper}"),
        })
    }
}

/// Equal whole strides, with what is left over shared between the first and the last. Spark works that out to 18
/// decimal places, which decides where an odd one goes.
fn cuts(lower: i128, upper: i128, count: i128) -> impl Iterator<Item = i64> {
    const ONE: i128 = 10i128.pow(18);
    let count = count.min(upper - lower).max(1);
    let share = |bound: i128| (2 * bound * ONE + count).div_euclid(2 * count);
    let stride = share(upper) - share(lower);
    let first = lower + (stride % ONE * count + ONE) / (2 * ONE);
    (1..count).map(move |step| (first + step * (stride / ONE)) as i64)
}

//! Constant values.

use crate::{DataType, IntervalField, Result, SparkError};

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    /// A bare `NULL` has the type [`DataType::Null`].
    Null(DataType),
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Integer(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        precision: u8,
        scale: i8,
    },
    String(String),
    Binary(Vec<u8>),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, in UTC.
    Timestamp(i64),
    TimestampNtz(i64),
    Time {
        nanoseconds: i64,
        precision: u8,
    },
    CalendarInterval {
        months: i32,
        days: i32,
        microseconds: i64,
    },
    YearMonthInterval {
        months: i32,
        start: IntervalField,
        end: IntervalField,
    },
    DayTimeInterval {
        microseconds: i64,
        start: IntervalField,
        end: IntervalField,
    },
}

impl Literal {
    pub fn data_type(&self) -> DataType {
        match *self {
            Self::Null(ref data_type) => data_type.clone(),
            Self::Boolean(_) => DataType::Boolean,
            Self::Byte(_) => DataType::Byte,
            Self::Short(_) => DataType::Short,
            Self::Integer(_) => DataType::Integer,
            Self::Long(_) => DataType::Long,
            Self::Float(_) => DataType::Float,
            Self::Double(_) => DataType::Double,
            Self::Decimal { precision, scale, .. } => DataType::Decimal { precision, scale },
            Self::String(_) => DataType::String,
            Self::Binary(_) => DataType::Binary,
            Self::Date(_) => DataType::Date,
            Self::Timestamp(_) => DataType::Timestamp,
            Self::TimestampNtz(_) => DataType::TimestampNtz,
            Self::Time { precision, .. } => DataType::Time(precision),
            Self::CalendarInterval { .. } => DataType::CalendarInterval,
            Self::YearMonthInterval { start, end, .. } => DataType::YearMonthInterval { start, end },
            Self::DayTimeInterval { start, end, .. } => DataType::DayTimeInterval { start, end },
        }
    }

    /// The decimal that text such as `-1.50` or `1E3` spells, in the narrowest type that holds all its digits.
    pub fn decimal(text: &str) -> Result<Self> {
        let invalid = || SparkError::parse("INVALID_NUMERIC_LITERAL_RANGE", format!("{text} is not a valid decimal."));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
        let digits = format!("{whole}{fraction}");
        let significant = digits.trim_start_matches(['-', '+']).trim_start_matches('0').len().max(1) as i64;
        let zeros = (-scale).max(0);
        let precision = (significant + zeros).max(scale);
        DataType::decimal(precision, scale + zeros)?;
        let unscaled = digits.parse::<i128>().map_err(|_| invalid())? * 10i128.pow(zeros as u32);
        Ok(Self::Decimal { unscaled, precision: precision as u8, scale: (scale + zeros) as i8 })
    }
}

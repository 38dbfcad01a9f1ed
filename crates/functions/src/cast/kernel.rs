//! Casts arrays. Integers go through 64 bits and floats through doubles, which keeps the number of loops small.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, ListArray, MapArray, PrimitiveArray, StructArray,
    new_null_array,
};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType as Arrow, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64NanosecondType, TimestampMicrosecondType,
};
use firesteel_plan::{DataType, ErrorClass, Result, SparkError};

use super::{Mode, always_fits};
use crate::Zone;
use crate::calendar::{DAY, NANOS, SECOND, truncate_time};
use crate::decimal::{self, POWERS, Rounding};
use crate::error::{OrSpark, cure};
use crate::scalar::arrays::trimmed;
use crate::scalar::maps::{as_map, entries_of};
use crate::text::{self, Style, to_strings};
use crate::types::{TypeClass, entries, entry_fields, item, nested_fields, to_arrow};

pub fn cast_array(array: &ArrayRef, from: &DataType, to: &DataType, mode: Mode, zone: Zone) -> Result<ArrayRef> {
    use DataType::*;
    let (from, to) = (&from.stored(), &to.stored());
    let cast = Cast { array, from, to, mode, zone };
    // What a slice or a null hides is not cast, since that might fail.
    let child = |array: &ArrayRef, from, to| cast_array(array, from, to, mode, zone);
    let nulls = array.nulls().cloned();
    Ok(match (from, to) {
        _ if from == to => array.clone(),
        (Null, _) => new_null_array(&to_arrow(to), array.len()),
        (Variant, _) => crate::variant::from_variants(array, to, mode, zone)?,
        (_, Variant) => crate::variant::to_variants(array, from)?,
        (Date, _) if !to.is_datetime() && *to != String => new_null_array(&to_arrow(to), array.len()),
        (_, String) => {
            let style = if mode == Mode::Legacy { Style::LegacyCast } else { Style::Cast };
            Arc::new(to_strings(array, from, zone, style)?)
        }
        _ if from.is_interval() || to.is_interval() => super::intervals::convert(array, from, to, mode)?,
        (String, _) => cast.parse()?,
        (Array { element: from, .. }, Array { element: to, .. }) => {
            let list = trimmed(array)?;
            let values = child(list.values(), from, to)?;
            Arc::new(ListArray::try_new(item(to_arrow(to)), list.offsets().clone(), values, nulls).or_spark()?)
        }
        (Map { key, value, .. }, Map { key: to_key, value: to_value, .. }) => {
            let visible = as_map(&entries_of(array)?)?;
            let (map, types) = (visible.as_map(), (to_arrow(to_key), to_arrow(to_value)));
            let columns = vec![child(map.keys(), key, to_key)?, child(map.values(), value, to_value)?];
            let pairs =
                StructArray::try_new(entry_fields(types.0.clone(), types.1.clone()), columns, None).or_spark()?;
            Arc::new(
                MapArray::try_new(entries(types.0, types.1), map.offsets().clone(), pairs, nulls, false).or_spark()?,
            )
        }
        (Struct(from), Struct(to)) => {
            let (_, columns) = array.as_struct().flatten();
            let fields = columns.iter().zip(from.fields.iter().zip(&to.fields));
            let columns = fields.map(|(column, (from, to))| child(column, &from.data_type, &to.data_type));
            let (fields, columns) = (nested_fields(&to.fields), columns.collect::<Result<_>>()?);
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls, array.len()).or_spark()?)
        }
        (Float | Double, _) => cast.convert_doubles()?,
        (&Decimal { scale, .. }, _) => cast.convert_decimals(scale)?,
        (Date | Timestamp | TimestampNtz, _) => cast.convert_times()?,
        (Time(_), _) => cast.convert_times_of_day()?,
        _ => cast.convert_integers()?,
    })
}

struct Cast<'a> {
    array: &'a ArrayRef,
    from: &'a DataType,
    to: &'a DataType,
    mode: Mode,
    zone: Zone,
}

impl Cast<'_> {
    fn longs(&self) -> Result<Int64Array> {
        Ok(arrow_cast(self.array, &Arrow::Int64).or_spark()?.as_primitive().clone())
    }

    fn each<T: ArrowPrimitiveType, R: ArrowPrimitiveType>(
        &self,
        values: &PrimitiveArray<T>,
        convert: impl Fn(T::Native) -> R::Native,
    ) -> ArrayRef {
        Arc::new(values.unary::<_, R>(convert).with_data_type(to_arrow(self.to)))
    }

    /// `convert` gives `None` for a value that does not fit.
    fn try_each<T, R: ArrowPrimitiveType>(
        &self,
        values: impl Iterator<Item = Option<T>>,
        convert: impl Fn(T) -> Option<R::Native>,
    ) -> Result<ArrayRef> {
        let results: PrimitiveArray<R> = values.map(|value| convert(value?)).collect();
        self.checked(Arc::new(results.with_data_type(to_arrow(self.to))))
    }

    fn checked(&self, results: ArrayRef) -> Result<ArrayRef> {
        let lost = |&row: &usize| results.is_null(row) && self.array.is_valid(row) && !self.is_null_anyway(row);
        let suspect = self.mode == Mode::Ansi && results.null_count() > self.array.null_count();
        match suspect.then(|| (0..results.len()).find(lost)).flatten() {
            Some(row) => {
                Err(self.error(to_strings(&self.array.slice(row, 1), self.from, self.zone, Style::Cast)?.value(0)))
            }
            None => Ok(results),
        }
    }

    /// NaN and the infinities become null decimals in every mode.
    fn is_null_anyway(&self, row: usize) -> bool {
        let float = self.array.as_primitive_opt::<Float32Type>().map(|floats| floats.value(row).is_finite());
        let double = self.array.as_primitive_opt::<Float64Type>().map(|doubles| doubles.value(row).is_finite());
        self.to.is_decimal() && float.or(double) == Some(false)
    }

    fn error(&self, value: &str) -> SparkError {
        let is_number = text::parse_decimal(value, 38, 0).is_some();
        let (class, condition) = match self.to {
            DataType::Decimal { .. } if *self.from != DataType::String || is_number => {
                (ErrorClass::Arithmetic, "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION")
            }
            DataType::Decimal { .. }
                if text::parse_double(value).is_some() && value.ends_with(|c: char| c.is_ascii_digit()) =>
            {
                (ErrorClass::Arithmetic, "NUMERIC_OUT_OF_SUPPORTED_RANGE")
            }
            DataType::Timestamp if self.from.is_floating() && text::parse_double(value).is_some_and(f64::is_finite) => {
                (ErrorClass::Arithmetic, "CAST_OVERFLOW")
            }
            to if to.is_datetime() || to.is_time() => (ErrorClass::DateTime, "CAST_INVALID_INPUT"),
            _ if *self.from != DataType::String => (ErrorClass::Arithmetic, "CAST_OVERFLOW"),
            DataType::Boolean => (ErrorClass::Runtime, "CAST_INVALID_INPUT"),
            _ => (ErrorClass::NumberFormat, "CAST_INVALID_INPUT"),
        };
        let (from, to) = (self.from.sql(), self.to.sql());
        SparkError::new(class, condition, format!("The {from} '{value}' cannot be cast to {to}. {}", cure("try_cast")))
    }

    /// Narrows what `convert` gives to the target type, which must hold it.
    fn integers<T>(
        &self,
        values: impl Iterator<Item = Option<T>>,
        convert: impl Fn(T) -> Option<i64>,
    ) -> Result<ArrayRef> {
        let longs: Int64Array = values.map(|value| convert(value?)).collect();
        self.checked(arrow_cast(&longs, &to_arrow(self.to)).or_spark()?)
    }

    /// Keeps the low bits, as Java's casts do.
    fn wrapped(&self, longs: Int64Array) -> ArrayRef {
        match self.to {
            DataType::Byte => self.each::<_, Int8Type>(&longs, |long| long as i8),
            DataType::Short => self.each::<_, Int16Type>(&longs, |long| long as i16),
            DataType::Integer => self.each::<_, Int32Type>(&longs, |long| long as i32),
            _ => Arc::new(longs),
        }
    }

    fn unsupported(&self) -> Result<ArrayRef> {
        Err(SparkError::unsupported(format!("casting {} to {}", self.from.sql(), self.to.sql())))
    }

    fn parse(&self) -> Result<ArrayRef> {
        let texts = self.array.as_string_view().iter();
        match *self.to {
            DataType::Binary => Ok(Arc::new(texts.map(|text| text.map(str::as_bytes)).collect::<BinaryArray>())),
            DataType::Boolean => {
                self.checked(Arc::new(texts.map(|text| text::parse_bool(text?)).collect::<BooleanArray>()))
            }
            DataType::Float => self.try_each::<_, Float32Type>(texts, text::parse_float),
            DataType::Double => self.try_each::<_, Float64Type>(texts, text::parse_double),
            DataType::Decimal { precision, scale } => {
                self.try_each::<_, Decimal128Type>(texts, |text| text::parse_decimal(text, precision, scale))
            }
            DataType::Date => self.try_each::<_, Date32Type>(texts, text::parse_date),
            DataType::Timestamp => {
                self.try_each::<_, TimestampMicrosecondType>(texts, |text| text::parse_timestamp(text, self.zone))
            }
            DataType::TimestampNtz => self.try_each::<_, TimestampMicrosecondType>(texts, text::parse_timestamp_ntz),
            DataType::Time(precision) => self.try_each::<_, Time64NanosecondType>(texts, |text| {
                Some(truncate_time(text::parse_time(text)?, precision))
            }),
            _ if !self.to.is_integral() => self.unsupported(),
            _ if self.mode == Mode::Legacy => self.integers(texts, text::parse_long_legacy),
            _ => self.integers(texts, text::parse_long),
        }
    }

    /// From integers and booleans.
    fn convert_integers(&self) -> Result<ArrayRef> {
        match *self.to {
            DataType::Boolean | DataType::Float | DataType::Double => {
                arrow_cast(self.array, &to_arrow(self.to)).or_spark()
            }
            DataType::Binary => {
                let spare = 8 - self.array.data_type().primitive_width().unwrap_or(8);
                let bytes = |long: i64| long.to_be_bytes()[spare..].to_vec();
                Ok(Arc::new(self.longs()?.iter().map(|long| long.map(bytes)).collect::<BinaryArray>()))
            }
            DataType::Decimal { scale, .. } if always_fits(self.from, self.to) => {
                let power = POWERS[scale as usize];
                Ok(self.each::<_, Decimal128Type>(&self.longs()?, |long| i128::from(long).wrapping_mul(power)))
            }
            DataType::Decimal { .. } => self.rescale(self.longs()?.iter().map(|long| long.map(i128::from)), 0),
            DataType::Timestamp => {
                let unit = if *self.from == DataType::Boolean { 1 } else { SECOND };
                Ok(self.each::<_, TimestampMicrosecondType>(&self.longs()?, |seconds| seconds.saturating_mul(unit)))
            }
            _ if !self.to.is_integral() => self.unsupported(),
            _ if self.mode == Mode::Legacy => Ok(self.wrapped(self.longs()?)),
            _ => self.checked(arrow_cast(self.array, &to_arrow(self.to)).or_spark()?),
        }
    }

    fn rescale(&self, values: impl Iterator<Item = Option<i128>>, from: i8) -> Result<ArrayRef> {
        let Some((precision, scale)) = self.to.digits() else { return self.unsupported() };
        self.try_each::<_, Decimal128Type>(values, |value| {
            decimal::fit(decimal::shift(value, (scale - from).into(), Rounding::HalfUp)?, precision)
        })
    }

    fn convert_doubles(&self) -> Result<ArrayRef> {
        let doubles = arrow_cast(self.array, &Arrow::Float64).or_spark()?;
        let values = doubles.as_primitive::<Float64Type>();
        let whole = |value: f64| (value >= i64::MIN as f64 && value <= i64::MAX as f64).then_some(value as i64);
        match *self.to {
            DataType::Boolean => Ok(Arc::new(BooleanArray::from_unary(values, |value| value != 0.0))),
            DataType::Float => Ok(self.each::<_, Float32Type>(values, |value| value as f32)),
            DataType::Double => Ok(doubles),
            // Spark rounds the digits that it would print, not the binary value.
            DataType::Decimal { precision, scale } => self.try_each::<_, Decimal128Type>(values.iter(), |value| {
                text::parse_decimal(&text::scientific(value), precision, scale)
            }),
            DataType::Timestamp => self.try_each::<_, TimestampMicrosecondType>(values.iter(), |value| {
                let micros = value * SECOND as f64;
                whole(micros).or((self.mode == Mode::Legacy && value.is_finite()).then_some(micros as i64))
            }),
            _ if !self.to.is_integral() => self.unsupported(),
            _ if self.mode != Mode::Legacy => self.integers(values.iter(), whole),
            DataType::Long => Ok(self.each::<_, Int64Type>(values, |value| value as i64)),
            _ => Ok(self.wrapped(values.unary(|value| i64::from(value as i32)))),
        }
    }

    fn convert_decimals(&self, from: i8) -> Result<ArrayRef> {
        let (values, power) = (self.array.as_primitive::<Decimal128Type>(), POWERS[from as usize]);
        match *self.to {
            DataType::Boolean => Ok(Arc::new(BooleanArray::from_unary(values, |value| value != 0))),
            DataType::Float => {
                Ok(self.each::<_, Float32Type>(values, |value| format!("{value}e-{from}").parse().unwrap_or(f32::NAN)))
            }
            DataType::Double => Ok(self.each::<_, Float64Type>(values, |value| decimal::to_double(value, from))),
            DataType::Decimal { scale, .. } if scale >= from && always_fits(self.from, self.to) => {
                if scale == from {
                    return Ok(Arc::new(values.clone().with_data_type(to_arrow(self.to))));
                }
                let power = POWERS[(scale - from) as usize];
                Ok(self.each::<_, Decimal128Type>(values, |value| value.wrapping_mul(power)))
            }
            DataType::Decimal { .. } => self.rescale(values.iter(), from),
            DataType::Timestamp => self.try_each::<_, TimestampMicrosecondType>(values.iter(), |value| {
                let rounding = if value < 0 { Rounding::Ceiling } else { Rounding::Floor };
                decimal::shift(value, (6 - from).into(), rounding).map(|micros| micros as i64)
            }),
            _ if !self.to.is_integral() => self.unsupported(),
            _ if self.mode == Mode::Legacy => Ok(self.wrapped(values.unary(|value| (value / power) as i64))),
            // Spark takes a wide decimal to a narrow integer by way of a double.
            DataType::Byte | DataType::Short | DataType::Integer
                if matches!(self.from, DataType::Decimal { precision: 19.., .. }) =>
            {
                self.integers(values.iter(), |value| Some(decimal::to_double(value, from) as i64))
            }
            _ => self.integers(values.iter(), |value| (value / power).try_into().ok()),
        }
    }

    fn convert_times_of_day(&self) -> Result<ArrayRef> {
        let values = self.longs()?;
        match *self.to {
            DataType::Time(precision) => {
                Ok(self.each::<_, Time64NanosecondType>(&values, |nanos| truncate_time(nanos, precision)))
            }
            DataType::Decimal { .. } => self.rescale(values.iter().map(|nanos| nanos.map(i128::from)), 9),
            _ if self.to.is_integral() => self.integers(values.iter(), |nanos| Some(nanos / (SECOND * NANOS))),
            _ => self.unsupported(),
        }
    }

    fn convert_times(&self) -> Result<ArrayRef> {
        let (values, zone) = (self.longs()?, self.zone);
        let local = |value: i64| match self.from {
            DataType::Date => value.checked_mul(DAY),
            DataType::Timestamp => Some(zone.to_local(value)),
            _ => Some(value),
        };
        let seconds = |micros| micros as f64 / SECOND as f64;
        match *self.to {
            // Even with ANSI mode off.
            DataType::Timestamp | DataType::TimestampNtz
                if self.mode != Mode::Try && values.iter().flatten().any(|value| local(value).is_none()) =>
            {
                Err(SparkError::arithmetic("", "The date is outside the range of timestamps."))
            }
            DataType::Date => {
                self.try_each::<_, Date32Type>(values.iter(), |value| Some(local(value)?.div_euclid(DAY) as i32))
            }
            DataType::Timestamp => {
                self.try_each::<_, TimestampMicrosecondType>(values.iter(), |value| Some(zone.to_utc(local(value)?)))
            }
            DataType::TimestampNtz => self.try_each::<_, TimestampMicrosecondType>(values.iter(), local),
            DataType::Time(precision) => self.try_each::<_, Time64NanosecondType>(values.iter(), |value| {
                Some(truncate_time(local(value)?.rem_euclid(DAY) * NANOS, precision))
            }),
            DataType::Boolean => Ok(Arc::new(BooleanArray::from_unary(&values, |micros| micros != 0))),
            DataType::Float => Ok(self.each::<_, Float32Type>(&values, |micros| seconds(micros) as f32)),
            DataType::Double => Ok(self.each::<_, Float64Type>(&values, seconds)),
            DataType::Decimal { .. } => self.rescale(values.iter().map(|micros| micros.map(i128::from)), 6),
            _ if self.to.is_integral() => self.integers(values.iter(), |micros| Some(micros.div_euclid(SECOND))),
            _ => self.unsupported(),
        }
    }
}

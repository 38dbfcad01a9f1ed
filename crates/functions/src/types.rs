//! The one Arrow representation of each Spark type.
//!
//! Nested fields are always nullable in Arrow, so that values which differ only in Spark's nullability need no cast.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType as Arrow, Field, FieldRef, Fields, Int32Type, IntervalMonthDayNano, IntervalUnit, IntervalYearMonthType,
    Schema, TimeUnit,
};
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Literal, Result, SparkError, StructField};

use crate::error::OrSpark;

pub fn to_arrow(data_type: &DataType) -> Arrow {
    to_arrow_with(data_type, |_| None)
}

/// The same, but for the types that `instead` represents in its own way, at any depth.
pub fn to_arrow_with(data_type: &DataType, instead: fn(&DataType) -> Option<Arrow>) -> Arrow {
    let inner = |data_type| to_arrow_with(data_type, instead);
    match data_type {
        _ if let Some(own) = instead(data_type) => own,
        DataType::Null => Arrow::Null,
        DataType::Boolean => Arrow::Boolean,
        DataType::Byte => Arrow::Int8,
        DataType::Short => Arrow::Int16,
        DataType::Integer => Arrow::Int32,
        DataType::Long => Arrow::Int64,
        DataType::Float => Arrow::Float32,
        DataType::Double => Arrow::Float64,
        DataType::Decimal { precision, scale } => Arrow::Decimal128(*precision, *scale),
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => Arrow::Utf8View,
        DataType::Binary => Arrow::Binary,
        DataType::Variant => Arrow::Struct(crate::variant::fields()),
        DataType::Udt(user) => inner(&user.sql_type),
        DataType::Date => Arrow::Date32,
        DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::TimestampNtz => Arrow::Timestamp(TimeUnit::Microsecond, None),
        DataType::Time(_) => Arrow::Time64(TimeUnit::Nanosecond),
        DataType::CalendarInterval => Arrow::Interval(IntervalUnit::MonthDayNano),
        DataType::YearMonthInterval { .. } => Arrow::Interval(IntervalUnit::YearMonth),
        DataType::DayTimeInterval { .. } => Arrow::Duration(TimeUnit::Microsecond),
        DataType::Array { element, .. } => Arrow::List(item(inner(element))),
        DataType::Map { key, value, .. } => Arrow::Map(entries(inner(key), inner(value)), false),
        DataType::Struct(fields) => Arrow::Struct(
            fields.fields.iter().map(|field| Field::new(&field.name, inner(&field.data_type), true)).collect(),
        ),
    }
}

pub(crate) fn item(element: Arrow) -> FieldRef {
    Arc::new(Field::new_list_field(element, true))
}

pub(crate) fn entry_fields(key: Arrow, value: Arrow) -> Fields {
    vec![Field::new("key", key, false), Field::new("value", value, true)].into()
}

pub(crate) fn entries(key: Arrow, value: Arrow) -> FieldRef {
    Arc::new(Field::new("entries", Arrow::Struct(entry_fields(key, value)), false))
}

pub(crate) fn nested_fields(fields: &[StructField]) -> Fields {
    fields.iter().map(|field| Field::new(&field.name, to_arrow(&field.data_type), true)).collect()
}

/// Whether a struct with these fields is a variant, by the mark that PySpark uses too.
pub fn is_variant(fields: &Fields) -> bool {
    matches!(&fields[..], [value, metadata] if value.name() == "value" && metadata.metadata().contains_key("variant"))
}

pub fn to_arrow_schema(fields: &[StructField]) -> Schema {
    let field = |field: &StructField| Field::new(&field.name, to_arrow(&field.data_type), field.nullable);
    Schema::new(fields.iter().map(field).collect::<Fields>())
}

pub fn from_arrow(data_type: &Arrow) -> Result<DataType> {
    Ok(match data_type {
        Arrow::Null => DataType::Null,
        Arrow::Boolean => DataType::Boolean,
        Arrow::Int8 => DataType::Byte,
        Arrow::Int16 | Arrow::UInt8 => DataType::Short,
        Arrow::Int32 | Arrow::UInt16 => DataType::Integer,
        Arrow::Int64 | Arrow::UInt32 => DataType::Long,
        Arrow::UInt64 => DataType::Decimal { precision: 20, scale: 0 },
        Arrow::Float32 => DataType::Float,
        Arrow::Float64 => DataType::Double,
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale)
        | Arrow::Decimal256(precision, scale) => DataType::decimal((*precision).into(), (*scale).into())?,
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => DataType::Binary,
        Arrow::Date32 | Arrow::Date64 => DataType::Date,
        Arrow::Timestamp(_, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(_, None) => DataType::TimestampNtz,
        Arrow::Time32(_) | Arrow::Time64(_) => DataType::Time(6),
        Arrow::Duration(_) => DataType::DAY_TO_SECOND,
        Arrow::Interval(IntervalUnit::YearMonth) => DataType::YEAR_TO_MONTH,
        Arrow::Interval(IntervalUnit::MonthDayNano) => DataType::CalendarInterval,
        Arrow::Dictionary(_, values) => from_arrow(values)?,
        Arrow::List(item) | Arrow::LargeList(item) | Arrow::FixedSizeList(item, _) => {
            DataType::array(from_arrow(item.data_type())?, item.is_nullable())
        }
        Arrow::Map(entries, _)
            if let Arrow::Struct(fields) = entries.data_type()
                && let [key, value] = &fields[..] =>
        {
            DataType::map(from_arrow(key.data_type())?, from_arrow(value.data_type())?, value.is_nullable())
        }
        Arrow::Struct(fields) if is_variant(fields) => DataType::Variant,
        Arrow::Struct(fields) => DataType::Struct(fields.iter().map(from_arrow_field).collect::<Result<_>>()?),
        other => return Err(SparkError::unsupported(format!("the Arrow type {other}"))),
    })
}

fn from_arrow_field(field: &FieldRef) -> Result<StructField> {
    Ok(StructField::new(field.name(), from_arrow(field.data_type())?, field.is_nullable()))
}

pub fn from_arrow_schema(schema: &Schema) -> Result<Vec<StructField>> {
    schema.fields().iter().map(from_arrow_field).collect()
}

/// The same values in another representation. Nested fields match by position, and what does not fit is an error.
pub fn conform(array: &ArrayRef, to: &Arrow) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (Arrow::Struct(from), Arrow::Struct(to)) if from.len() == to.len() => {
            let columns = array.as_struct().columns().iter().zip(to);
            let columns = columns.map(|(column, field)| conform(column, field.data_type())).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(to.clone(), columns, nulls, array.len()).or_spark()?)
        }
        (Arrow::List(_), Arrow::List(item)) => {
            let list = array.as_list::<i32>();
            let values = conform(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls).or_spark()?)
        }
        (Arrow::LargeList(from) | Arrow::FixedSizeList(from, _), Arrow::List(_)) => {
            conform(&arrow::compute::cast(array, &Arrow::List(from.clone())).or_spark()?, to)?
        }
        (Arrow::Map(..), Arrow::Map(field, sorted)) => {
            let map = array.as_map();
            let entries = conform(&(Arc::new(map.entries().clone()) as ArrayRef), field.data_type())?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(field.clone(), map.offsets().clone(), entries, nulls, *sorted).or_spark()?)
        }
        (Arrow::Interval(IntervalUnit::YearMonth), Arrow::Int32) => {
            Arc::new(array.as_primitive::<IntervalYearMonthType>().reinterpret_cast::<Int32Type>())
        }
        _ => cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).or_spark()?,
    })
}

pub fn to_scalar(literal: &Literal) -> Result<ScalarValue> {
    Ok(match *literal {
        Literal::Null(ref data_type) => ScalarValue::try_new_null(&to_arrow(data_type)).or_spark()?,
        Literal::Boolean(value) => value.into(),
        Literal::Byte(value) => value.into(),
        Literal::Short(value) => value.into(),
        Literal::Integer(value) => value.into(),
        Literal::Long(value) => value.into(),
        Literal::Float(value) => value.into(),
        Literal::Double(value) => value.into(),
        Literal::Decimal { unscaled, precision, scale } => ScalarValue::Decimal128(Some(unscaled), precision, scale),
        Literal::String(ref value) => ScalarValue::Utf8View(Some(value.clone())),
        Literal::Binary(ref value) => ScalarValue::Binary(Some(value.clone())),
        Literal::Date(days) => ScalarValue::Date32(Some(days)),
        Literal::Timestamp(micros) => ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())),
        Literal::TimestampNtz(micros) => ScalarValue::TimestampMicrosecond(Some(micros), None),
        Literal::Time { nanoseconds, .. } => ScalarValue::Time64Nanosecond(Some(nanoseconds)),
        Literal::CalendarInterval { months, days, microseconds } => {
            let nanos = microseconds.checked_mul(1000).ok_or_else(|| crate::error::overflow("an interval"))?;
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(months, days, nanos)))
        }
        Literal::YearMonthInterval { months, .. } => ScalarValue::IntervalYearMonth(Some(months)),
        Literal::DayTimeInterval { microseconds, .. } => ScalarValue::DurationMicrosecond(Some(microseconds)),
    })
}

/// The families of types that Spark's rules speak of.
pub trait TypeClass {
    fn is_integral(&self) -> bool;
    fn is_floating(&self) -> bool;
    fn is_decimal(&self) -> bool;
    fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_floating() || self.is_decimal()
    }
    fn is_datetime(&self) -> bool;
    /// Whether it is `TIME`, which is no datetime since it has no date.
    fn is_time(&self) -> bool;
    fn is_interval(&self) -> bool;
    fn is_nested(&self) -> bool;
    /// Whether this type, or one nested in it, passes `test`.
    fn contains(&self, test: fn(&DataType) -> bool) -> bool;
    fn is_orderable(&self) -> bool {
        !self.contains(|inner| matches!(inner, DataType::Map { .. } | DataType::CalendarInterval | DataType::Variant))
    }
    /// The precision and scale of the narrowest decimal that holds every value of an exact numeric type.
    fn digits(&self) -> Option<(u8, i8)>;
    /// This type as expressions see it, with `CHAR` and `VARCHAR` as strings.
    fn without_lengths(&self) -> DataType;
}

impl TypeClass for DataType {
    fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Integer | Self::Long)
    }

    fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    fn is_decimal(&self) -> bool {
        matches!(self, Self::Decimal { .. })
    }

    fn is_datetime(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampNtz)
    }

    fn is_time(&self) -> bool {
        matches!(self, Self::Time(_))
    }

    fn is_interval(&self) -> bool {
        matches!(self, Self::CalendarInterval | Self::YearMonthInterval { .. } | Self::DayTimeInterval { .. })
    }

    fn is_nested(&self) -> bool {
        matches!(self, Self::Array { .. } | Self::Map { .. } | Self::Struct(_))
    }

    fn contains(&self, test: fn(&DataType) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array { element, .. } => element.contains(test),
                Self::Udt(user) => user.sql_type.contains(test),
                Self::Map { key, value, .. } => key.contains(test) || value.contains(test),
                Self::Struct(fields) => fields.fields.iter().any(|field| field.data_type.contains(test)),
                _ => false,
            }
    }

    fn digits(&self) -> Option<(u8, i8)> {
        match *self {
            Self::Byte => Some((3, 0)),
            Self::Short => Some((5, 0)),
            Self::Integer => Some((10, 0)),
            Self::Long => Some((20, 0)),
            Self::Decimal { precision, scale } => Some((precision, scale)),
            _ => None,
        }
    }

    fn without_lengths(&self) -> DataType {
        self.map_leaves(&|leaf| matches!(leaf, Self::Char(_) | Self::Varchar(_)).then_some(Self::String))
    }
}

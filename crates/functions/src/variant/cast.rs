//! Casts to and from variants.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::*;
use firesteel_plan::{DataType, Result, SparkError};

use super::build::Builder;
use super::json::to_json;
use super::read::{Value, Variant};
use crate::Zone;
use crate::calendar::SECOND;
use crate::cast::{Mode, cast_array};
use crate::error::OrSpark;
use crate::types::{TypeClass, entries, entry_fields, item, nested_fields, to_arrow};

/// Whether a variant can hold this type's values. Maps and structs count only `as_objects`, as they lose their order.
pub(crate) fn holds(data_type: &DataType, as_objects: bool) -> bool {
    match data_type {
        DataType::Array { element, .. } => holds(element, as_objects),
        DataType::Map { key, value, .. } => as_objects && key.is_text() && holds(value, true),
        DataType::Struct(row) => as_objects && row.fields.iter().all(|field| holds(&field.data_type, true)),
        DataType::Null | DataType::Boolean | DataType::Binary | DataType::Variant => true,
        DataType::Date | DataType::Timestamp | DataType::TimestampNtz => true,
        other => other.is_numeric() || other.is_text(),
    }
}

/// Whether a variant can be cast to this type.
pub(crate) fn yields(data_type: &DataType) -> bool {
    holds(data_type, true) && !data_type.contains(|inner| *inner == DataType::Null)
}

pub(crate) fn to_variants(array: &ArrayRef, from: &DataType) -> Result<ArrayRef> {
    let (mut builder, nulls) = (Builder::new(array.len()), array.logical_nulls());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.push_null();
        } else {
            builder.push(|out| write(out, array, from, row))?;
        }
    }
    builder.finish()
}

pub(super) fn write(out: &mut Builder, array: &ArrayRef, data_type: &DataType, row: usize) -> Result<()> {
    macro_rules! value {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    let scalar = match data_type {
        _ if array.is_null(row) => Value::Null,
        DataType::Null => Value::Null,
        DataType::Boolean => Value::Boolean(array.as_boolean().value(row)),
        DataType::Byte => Value::Long(value!(Int8Type).into()),
        DataType::Short => Value::Long(value!(Int16Type).into()),
        DataType::Integer => Value::Long(value!(Int32Type).into()),
        DataType::Long => Value::Long(value!(Int64Type)),
        DataType::Float => Value::Float(value!(Float32Type)),
        DataType::Double => Value::Double(value!(Float64Type)),
        DataType::Decimal { scale, .. } => Value::Decimal(value!(Decimal128Type), *scale),
        DataType::Date => Value::Date(value!(Date32Type)),
        DataType::Timestamp => Value::Timestamp(value!(TimestampMicrosecondType)),
        DataType::TimestampNtz => Value::TimestampNtz(value!(TimestampMicrosecondType)),
        DataType::Binary => Value::Binary(array.as_binary::<i32>().value(row)),
        text if text.is_text() => Value::String(array.as_string_view().value(row)),
        DataType::Variant => return Variant::at(array, row)?.map_or(Ok(()), |variant| out.copy(variant)),
        DataType::Array { element, .. } => {
            let list = array.as_list::<i32>();
            return out.array(span(list.offsets()), |out, at| write(out, list.values(), element, at));
        }
        DataType::Map { value, .. } => {
            let map = array.as_map();
            let fields = span(map.offsets()).map(|at| (map.keys().as_string_view().value(at), at));
            return out.object(fields, |out, at| write(out, map.values(), value, at));
        }
        DataType::Struct(schema) => {
            let columns = schema.fields.iter().zip(array.as_struct().columns());
            let fields = columns.map(|(field, column)| (&field.name, (column, &field.data_type)));
            return out.object(fields, |out, (column, own)| write(out, column, own, row));
        }
        other => return Err(SparkError::unsupported(format!("{} in a variant", other.sql()))),
    };
    out.write(scalar)
}

pub(crate) fn from_variants(array: &ArrayRef, to: &DataType, mode: Mode, zone: Zone) -> Result<ArrayRef> {
    let variants = (0..array.len()).map(|row| Variant::at(array, row)).collect::<Result<Vec<_>>>()?;
    Reader { lenient: mode == Mode::Try, zone }.column(&variants, to)
}

/// Makes a typed column of variants. Whatever ANSI mode says, a value that does not fit is an error unless `lenient`.
pub(super) struct Reader {
    pub lenient: bool,
    pub zone: Zone,
}

impl Reader {
    pub fn column(&self, variants: &[Option<Variant>], to: &DataType) -> Result<ArrayRef> {
        if *to == DataType::Variant {
            let mut builder = Builder::new(variants.len());
            variants.iter().try_for_each(|variant| builder.push_copy(*variant))?;
            return builder.finish();
        }
        let column = if to.is_nested() { self.nested(variants, to)? } else { self.scalars(variants, to)? };
        let mut rows = variants.iter().enumerate().filter(|(row, _)| !self.lenient && column.is_null(*row));
        let Some(lost) = rows.find_map(|(_, variant)| variant.filter(|variant| !variant.is_null())) else {
            return Ok(column);
        };
        let (text, to) = (to_json(lost.value, self.zone)?, to.sql());
        let message =
            format!("The variant {text:.200} cannot be cast to {to}. Use `try_variant_get` to get NULL instead.");
        Err(SparkError::runtime("INVALID_VARIANT_CAST", message))
    }

    fn nested(&self, variants: &[Option<Variant>], to: &DataType) -> Result<ArrayRef> {
        let container = |variant: &Option<Variant<'_>>| {
            let is_array = matches!(to, DataType::Array { .. });
            matches!(
                (variant.map(|own| own.value), is_array),
                (Some(Value::Array(_)), true) | (Some(Value::Object(_)), false)
            )
        };
        let nulls = Some(variants.iter().map(container).collect::<NullBuffer>());
        let containers = variants.iter().map(|variant| match variant.filter(|_| container(variant))?.value {
            Value::Array(items) | Value::Object(items) => Some(items),
            _ => None,
        });
        let inner = match to {
            DataType::Struct(schema) => {
                let columns = schema.fields.iter().map(|field| {
                    let values = containers.clone().map(|items| items.map_or(Ok(None), |own| own.field(&field.name)));
                    self.column(&values.collect::<Result<Vec<_>>>()?, &field.data_type)
                });
                let (fields, columns) = (nested_fields(&schema.fields), columns.collect::<Result<_>>()?);
                return Ok(Arc::new(
                    StructArray::try_new_with_length(fields, columns, nulls, variants.len()).or_spark()?,
                ));
            }
            DataType::Array { element: inner, .. } | DataType::Map { value: inner, .. } => inner,
            other => other,
        };
        let offsets = OffsetBuffer::from_lengths(containers.clone().map(|items| items.map_or(0, |own| own.count)));
        let (mut keys, mut values) = (vec![], vec![]);
        for items in containers.flatten() {
            for (key, value) in items.all()? {
                keys.push(key);
                values.push(Some(value));
            }
        }
        let (values, value_type) = (self.column(&values, inner)?, to_arrow(inner));
        if let DataType::Array { .. } = to {
            return Ok(Arc::new(ListArray::try_new(item(value_type), offsets, values, nulls).or_spark()?));
        }
        let (key_type, keys) = (to_arrow(&DataType::String), Arc::new(StringViewArray::from(keys)));
        let pairs = StructArray::try_new(entry_fields(key_type.clone(), value_type.clone()), vec![keys, values], None);
        Ok(Arc::new(
            MapArray::try_new(entries(key_type, value_type), offsets, pairs.or_spark()?, nulls, false).or_spark()?,
        ))
    }

    /// The values of each type make an array, which is cast as a whole.
    fn scalars(&self, variants: &[Option<Variant>], to: &DataType) -> Result<ArrayRef> {
        let mut groups = vec![(DataType::Null, vec![Value::Null])];
        let picks = variants.iter().map(|variant| {
            let value = variant.map_or(Value::Null, |variant| variant.value.stripped());
            let Some(own) = source_type(value, to) else { return (0, 0) };
            let group = groups.iter().position(|(known, _)| *known == own).unwrap_or_else(|| {
                groups.push((own, vec![]));
                groups.len() - 1
            });
            groups[group].1.push(value);
            (group, groups[group].1.len() - 1)
        });
        let picks: Vec<_> = picks.collect();
        let arrays =
            groups.iter().map(|(own, values)| cast_array(&self.array(own, values)?, own, to, Mode::Try, self.zone));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks).or_spark()
    }

    fn array(&self, data_type: &DataType, values: &[Value]) -> Result<ArrayRef> {
        macro_rules! collect {
            ($array:ty, $pattern:pat => $value:expr) => {
                values.iter().map(|value| if let $pattern = *value { Some($value) } else { None }).collect::<$array>()
            };
        }
        Ok(match data_type {
            DataType::Null => Arc::new(NullArray::new(values.len())),
            DataType::Boolean => Arc::new(collect!(BooleanArray, Value::Boolean(flag) => flag)),
            DataType::Long => Arc::new(collect!(Int64Array, Value::Long(number) => number)),
            DataType::Float => Arc::new(collect!(Float32Array, Value::Float(number) => number)),
            DataType::Double => Arc::new(collect!(Float64Array, Value::Double(number) => number)),
            DataType::Decimal { .. } => Arc::new(
                collect!(Decimal128Array, Value::Decimal(unscaled, _) => unscaled).with_data_type(to_arrow(data_type)),
            ),
            DataType::Date => Arc::new(collect!(Date32Array, Value::Date(days) => days)),
            DataType::Timestamp | DataType::TimestampNtz => Arc::new(
                collect!(TimestampMicrosecondArray, Value::Timestamp(micros) | Value::TimestampNtz(micros) => micros)
                    .with_data_type(to_arrow(data_type)),
            ),
            DataType::Binary => Arc::new(collect!(BinaryArray, Value::Binary(bytes) => bytes)),
            _ => {
                let mut texts = StringViewBuilder::with_capacity(values.len());
                for value in values {
                    match value {
                        Value::String(text) => texts.append_value(text),
                        Value::Uuid(uuid) => texts.append_value(uuid.to_string()),
                        _ => texts.append_value(to_json(*value, self.zone)?),
                    }
                }
                Arc::new(texts.finish())
            }
        })
    }
}

/// The type from which `value` is cast, if ANSI has such a cast.
fn source_type(value: Value, to: &DataType) -> Option<DataType> {
    use DataType::{Boolean, Decimal, Null, String, Timestamp};
    let own = match value.data_type() {
        // Few groups are faster than many.
        Some(Decimal { precision, scale }) => Decimal { precision: if precision > 18 { 38 } else { 18 }, scale },
        None if to.is_text() => String,
        own => own.filter(|own| *own != Null)?,
    };
    let seconds = match value {
        Value::Long(seconds) => seconds.into(),
        Value::Decimal(unscaled, scale) if *to == Timestamp => unscaled / 10i128.pow(scale as u32),
        _ => 0,
    };
    let allowed = match (&own, to) {
        (_, Timestamp) if seconds.abs() > (i64::MAX / SECOND).into() => false,
        (Boolean | Timestamp, other) | (other, Boolean | Timestamp) if other.is_numeric() => true,
        _ if own == *to || own == String || to.is_text() => true,
        _ => own.is_numeric() && to.is_numeric() || own.is_datetime() && to.is_datetime(),
    };
    allowed.then_some(own)
}

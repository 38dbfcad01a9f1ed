//! Rust values as rows. A struct's fields match columns by name and a tuple's by position. Anything else is one column.

use std::any::type_name;

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use firesteel_functions::types::{from_arrow, to_arrow_schema};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde::{Serialize, forward_to_deserialize_any};
use serde_arrow::schema::{SchemaLike, TracingOptions};
use serde_arrow::utils::Item;

pub(crate) fn schema_of<T: DeserializeOwned>() -> Result<StructType> {
    let options = TracingOptions::new().map_as_struct(false).enums_without_data_as_strings(true);
    let fields = Vec::<FieldRef>::from_type::<Item<T>>(options).map_err(|error| {
        let message = format!("No schema follows from the type {}, so give one. {error}", type_name::<T>());
        SparkError::analysis("ENCODER_NOT_FOUND", message)
    })?;
    // A `u64` or `usize` is nearly always a count, which SQL keeps in a bigint.
    let signed = |leaf: &DataType| matches!(leaf, DataType::Decimal { .. }).then_some(DataType::Long);
    let data_type = from_arrow(fields[0].data_type())?.map_leaves(&signed);
    Ok(match (data_type, columns_of::<T>()) {
        (DataType::Struct(row), Columns::Named) => row,
        (DataType::Struct(row), Columns::Numbered(_)) => {
            (1..).zip(row.fields).map(|(n, field)| StructField { name: format!("_{n}"), ..field }).collect()
        }
        (data_type, _) => StructType::new(vec![StructField::new("value", data_type, fields[0].is_nullable())]),
    })
}

pub(crate) fn to_batch<T: Serialize + DeserializeOwned>(records: &[T], schema: &StructType) -> Result<RecordBatch> {
    let (columns, schema) = (check::<T>(schema)?, to_arrow_schema(&schema.fields));
    let batch = match columns {
        Columns::One => {
            serde_arrow::to_record_batch(schema.fields(), &records.iter().map(|value| (value,)).collect::<Vec<_>>())
        }
        _ => serde_arrow::to_record_batch(schema.fields(), &records),
    };
    batch.map_err(mismatch::<T>)
}

pub(crate) fn from_batch<T: DeserializeOwned>(batch: &RecordBatch, schema: &StructType) -> Result<Vec<T>> {
    let field = |(field, column): (&StructField, &FieldRef)| column.as_ref().clone().with_name(&field.name).into();
    let fields: Vec<FieldRef> = schema.fields.iter().zip(batch.schema_ref().fields()).map(field).collect();
    let records = match check::<T>(schema)? {
        Columns::One => serde_arrow::from_arrow(&fields, batch.columns())
            .map(|rows: Vec<(T,)>| rows.into_iter().map(|(value,)| value).collect()),
        _ => serde_arrow::from_arrow(&fields, batch.columns()),
    };
    records.map_err(mismatch::<T>)
}

fn check<T: DeserializeOwned>(schema: &StructType) -> Result<Columns> {
    let (columns, found) = (columns_of::<T>(), schema.fields.len());
    let needed = match columns {
        Columns::Named => found,
        Columns::Numbered(count) => count,
        Columns::One => 1,
    };
    if needed != found {
        let message =
            format!("{} takes {needed} column(s), but there are {found}: {}.", type_name::<T>(), schema.to_ddl());
        return Err(SparkError::analysis("UNSUPPORTED_DESERIALIZER.FIELD_NUMBER_MISMATCH", message));
    }
    Ok(columns)
}

fn mismatch<T>(error: serde_arrow::Error) -> SparkError {
    let message = format!(
        "A row and the type {} do not match. Cast the column, or use an Option for nulls. {error}",
        type_name::<T>()
    );
    SparkError::runtime("UNSUPPORTED_DESERIALIZER.DATA_TYPE_MISMATCH", message)
}

/// How a type lies in a row. It is found as the error of a deserializer that only notes what it is asked for.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
enum Columns {
    Named,
    Numbered(usize),
    One,
}

fn columns_of<T: DeserializeOwned>() -> Columns {
    T::deserialize(Probe).err().unwrap_or(Columns::One)
}

impl de::Error for Columns {
    fn custom<M>(_: M) -> Self {
        Self::One
    }
}

struct Probe;

impl<'de> Deserializer<'de> for Probe {
    type Error = Columns;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Columns> {
        Err(Columns::One)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], _: V) -> Result<V::Value, Columns> {
        Err(Columns::Named)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, _: V) -> Result<V::Value, Columns> {
        Err(Columns::Numbered(count))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple_struct map enum identifier ignored_any
    }
}

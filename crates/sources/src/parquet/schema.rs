//! Spark's types for a Parquet file's, and which of them may stand for which.

use std::sync::Arc;

use arrow::datatypes::{DataType as ArrowType, Field, TimeUnit};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::LogicalType;
use datafusion::parquet::file::metadata::FileMetaData;
use firesteel_functions::types::from_arrow;
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};

use super::SPARK_SCHEMA_KEY;
use crate::same_name;

/// A file's columns. One of a type that Spark lacks is an error, which matters only if the column is used.
pub type Columns = Vec<(String, Result<StructField>)>;

pub fn columns(file: &FileMetaData) -> Result<Columns> {
    let parquet = file.schema_descr();
    let arrow = parquet_to_arrow_schema(parquet, None).map_err(SparkError::unsupported)?;
    let int96 = Int96Coercer::new(parquet, &arrow, &TimeUnit::Microsecond).with_timezone(Some("UTC".into()));
    let arrow = int96.coerce().unwrap_or(arrow);
    // Spark's own note adds the columns' metadata, and tells intervals from plain numbers.
    let note = file.key_value_metadata().into_iter().flatten().find(|entry| entry.key == SPARK_SCHEMA_KEY);
    let noted = match note.and_then(|note| DataType::from_json(&note.value.as_ref()?.parse().ok()?).ok()) {
        Some(DataType::Struct(schema)) => crate::table::nullable_fields(&schema).fields,
        _ => Vec::new(),
    };
    let is_variant = |position: usize| {
        let annotation = parquet.root_schema().get_fields()[position].get_basic_info().logical_type_ref();
        matches!(annotation, Some(LogicalType::Variant { .. }))
    };
    let column = |(position, stored): (usize, &Arc<Field>)| {
        let own = field(stored).and_then(|own| match noted.get(position).filter(|noted| noted.name == own.name) {
            _ if is_variant(position) && !is_readable(&own.data_type, &DataType::Variant) => {
                let cure = "Spark writes them whole if spark.sql.variant.writeShredding.enabled is false";
                Err(SparkError::unsupported(format!(
                    "shredded variants, as in the Parquet column `{}` ({cure})",
                    own.name
                )))
            }
            Some(noted) if is_readable(&own.data_type, &noted.data_type) => Ok(noted.clone()),
            Some(noted) => {
                Err(SparkError::unsupported(format!("the Parquet column `{}` of type {}", own.name, noted.data_type)))
            }
            None if is_variant(position) => Ok(StructField { data_type: DataType::Variant, ..own }),
            None => Ok(own),
        });
        (stored.name().clone(), own)
    };
    Ok(arrow.fields().iter().enumerate().map(column).collect())
}

fn field(stored: &Field) -> Result<StructField> {
    let unsupported =
        || SparkError::unsupported(format!("the Parquet column `{}` of type {}", stored.name(), stored.data_type()));
    let data_type = match stored.data_type() {
        ArrowType::UInt8 => DataType::Short,
        ArrowType::UInt16 => DataType::Integer,
        ArrowType::UInt32 => DataType::Long,
        ArrowType::UInt64 => DataType::Decimal { precision: 20, scale: 0 },
        ArrowType::FixedSizeBinary(_) => DataType::Binary,
        ArrowType::Timestamp(_, Some(_)) => DataType::Timestamp,
        ArrowType::Timestamp(_, None) => DataType::TimestampNtz,
        ArrowType::Time64(TimeUnit::Nanosecond) => DataType::Time(9),
        ArrowType::Interval(_) => return Err(unsupported()),
        ArrowType::List(element) => DataType::array(field(element)?.data_type, true),
        ArrowType::Struct(fields) => DataType::Struct(fields.iter().map(|child| field(child)).collect::<Result<_>>()?),
        ArrowType::Map(entries, _) => match field(entries)?.data_type {
            DataType::Struct(StructType { fields }) if fields.len() == 2 => {
                DataType::map(fields[0].data_type.clone(), fields[1].data_type.clone(), true)
            }
            _ => return Err(unsupported()),
        },
        other => from_arrow(other).map_err(|_| unsupported())?,
    };
    Ok(StructField::new(stored.name(), data_type, true))
}

/// Whether every value of the type `stored` is also one of the type `wanted`.
pub fn is_readable(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (stored, wanted) {
        (Null, _)
        | (Byte, Short)
        | (Byte | Short, Integer)
        | (Byte | Short | Integer, Long)
        | (Byte | Short | Integer | Float, Double)
        | (Integer, YearMonthInterval { .. })
        | (Long, DayTimeInterval { .. })
        | (Time(_), Time(_))
        | (Binary, String)
        | (String, Binary)
        | (Date | Timestamp, TimestampNtz)
        | (TimestampNtz, Timestamp) => true,
        (Collated(_) | Udt(_), _) | (_, Collated(_) | Udt(_)) => is_readable(&stored.stored(), &wanted.stored()),
        (Struct(StructType { fields }), Variant) => {
            let has = |name| fields.iter().any(|field| field.name == name && field.data_type == Binary);
            fields.len() == 2 && has("value") && has("metadata")
        }
        (Byte | Short | Integer, Decimal { .. }) => is_readable(&Decimal { precision: 10, scale: 0 }, wanted),
        (Long, Decimal { .. }) => is_readable(&Decimal { precision: 20, scale: 0 }, wanted),
        (&Decimal { precision: p, scale: s }, &Decimal { precision, scale }) => {
            s <= scale && p as i8 - s <= precision as i8 - scale
        }
        (Array { element: stored, .. }, Array { element, .. }) => is_readable(stored, element),
        (Map { key: k, value: v, .. }, Map { key, value, .. }) => is_readable(k, key) && is_readable(v, value),
        // DataFusion matches nested names exactly, and would read one that differs in case as null.
        (Struct(stored), Struct(wanted)) => {
            wanted.fields.iter().all(|field| match stored.fields.iter().find(|own| own.name == field.name) {
                Some(own) => is_readable(&own.data_type, &field.data_type),
                None => !stored.fields.iter().any(|own| same_name(&own.name, &field.name, false)),
            })
        }
        _ => stored == wanted,
    }
}

/// `mergeSchema`: adds the columns and nested fields of `other` that `schema` lacks.
pub fn merge(schema: &mut StructType, other: StructType, case_sensitive: bool) -> Result<()> {
    for field in other.fields {
        match schema.fields.iter_mut().find(|own| same_name(&own.name, &field.name, case_sensitive)) {
            Some(own) => merge_types(&mut own.data_type, field.data_type, &field.name, case_sensitive)?,
            None => schema.fields.push(field),
        }
    }
    Ok(())
}

fn merge_types(own: &mut DataType, other: DataType, name: &str, case_sensitive: bool) -> Result<()> {
    use DataType::*;
    match (own, other) {
        (Struct(own), Struct(other)) => merge(own, other, case_sensitive)?,
        (Array { element: own, .. }, Array { element, .. }) => merge_types(own, *element, name, case_sensitive)?,
        (Map { key: own_key, value: own_value, .. }, Map { key, value, .. }) => {
            merge_types(own_key, *key, name, case_sensitive)?;
            merge_types(own_value, *value, name, case_sensitive)?;
        }
        (Decimal { precision: own, scale: own_scale }, Decimal { precision, scale }) if *own_scale == scale => {
            *own = precision.max(*own);
        }
        (own @ Null, other) => *own = other,
        (own, other) if *own == other || other == Null => {}
        (own, other) => {
            let (own, other) = (own.sql(), other.sql());
            let message =
                format!("`{name}` is {own} in one file and {other} in another. Give a schema that holds both.");
            return Err(SparkError::new(firesteel_plan::ErrorClass::Spark, "CANNOT_MERGE_SCHEMAS", message));
        }
    }
    Ok(())
}

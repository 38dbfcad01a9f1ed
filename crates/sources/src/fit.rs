//! Reads the columns of a file that has its own schema as those of a table, which may have changed since.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType as Arrow, TimeUnit, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use firesteel_functions::error::OrSpark;
use firesteel_functions::types::conform;
use firesteel_functions::unshred;
use firesteel_physical::from_runtime;
use firesteel_plan::{DataType, ErrorClass, Result, SparkError, SqlConf, StructField, StructType};
use firesteel_runtime::storage::{File, FileStatus};
use serde::{Deserialize, Serialize};

use crate::index::{FileIndex, no_schema};
use crate::input::excerpt;
use crate::leniency::failed;
use crate::{ahead, same_name};

pub const FIELD_ID: &str = "parquet.field.id";

/// How a wanted field is found among the stored ones.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Matching {
    pub case_sensitive: bool,
    /// By its id, if it has one.
    pub field_ids: bool,
    pub format: Stored,
}

/// Spark has its own rules for each format, of which types may be read as which.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stored {
    Parquet,
    Orc,
    Avro,
}

/// How values of a stored type become those of a wanted one.
#[derive(Clone, Debug)]
pub enum Fit {
    /// The column's name and its two types, for the error about a value that does not fit.
    Leaf {
        name: String,
        stored: DataType,
        wanted: DataType,
    },
    Variant,
    Elements(Box<Fit>),
    /// Where each wanted field is stored, if it is.
    Fields(Vec<Option<(usize, Fit)>>),
}

pub fn field_id(field: &StructField) -> Option<i64> {
    field.metadata.as_ref()?.parse::<serde_json::Value>().ok()?[FIELD_ID].as_i64()
}

impl Fit {
    /// Finds a column among the stored ones, and checks that it can be read.
    pub fn field(stored: &[StructField], wanted: &StructField, matching: Matching) -> Result<Option<(usize, Self)>> {
        let Some(at) = matching.position(stored, wanted)? else { return Ok(None) };
        Ok(Some((at, Self::new(&stored[at].data_type, &wanted.data_type, &wanted.name, matching)?)))
    }

    fn new(stored: &DataType, wanted: &DataType, name: &str, matching: Matching) -> Result<Self> {
        use DataType::*;
        let inner = |stored, wanted| Self::new(stored, wanted, name, matching);
        Ok(match (stored, wanted) {
            (Udt(user), _) => inner(&user.sql_type, wanted)?,
            (_, Udt(user)) => inner(stored, &user.sql_type)?,
            (Array { element: stored, .. }, Array { element, .. }) => Self::Elements(inner(stored, element)?.into()),
            (Map { key: own_key, value: own_value, .. }, Map { key, value, .. }) => {
                let entry = vec![Some((0, inner(own_key, key)?)), Some((1, inner(own_value, value)?))];
                Self::Elements(Self::Fields(entry).into())
            }
            (Struct(stored), Struct(wanted)) => {
                let fields = wanted.fields.iter().map(|field| {
                    let Some(at) = matching.position(&stored.fields, field)? else { return Ok(None) };
                    let name = format!("{name}`.`{}", field.name);
                    Ok(Some((at, Self::new(&stored.fields[at].data_type, &field.data_type, &name, matching)?)))
                });
                Self::Fields(fields.collect::<Result<_>>()?)
            }
            (Variant, Variant) => Self::Variant,
            (Struct(stored), Variant) if holds_variant(stored) => Self::Variant,
            _ if is_readable(&stored.stored(), &wanted.stored(), matching.format) => {
                Self::Leaf { name: name.into(), stored: stored.clone(), wanted: wanted.clone() }
            }
            _ => {
                let (stored, wanted) = (stored.sql(), wanted.sql());
                let message = format!(
                    "The file holds `{name}` as {stored}, not {wanted}. Read it as {stored}, and then cast it."
                );
                let is_parquet = matching.format == Stored::Parquet;
                return Err(failed(if is_parquet { "PARQUET_COLUMN_DATA_TYPE_MISMATCH" } else { "NO_HINT" }, message));
            }
        })
    }

    /// `to` represents the wanted type.
    pub fn apply(&self, array: &ArrayRef, to: &Arrow) -> Result<ArrayRef> {
        let nulls = || array.nulls().cloned();
        Ok(match (self, array.data_type(), to) {
            (_, Arrow::Null, _) => new_null_array(to, array.len()),
            (Self::Variant, ..) => unshred(array)?,
            (Self::Elements(fit), Arrow::List(_), Arrow::List(item)) => {
                let list = array.as_list::<i32>();
                let values = fit.apply(list.values(), item.data_type())?;
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls()).or_spark()?)
            }
            (Self::Elements(fit), Arrow::Map(..), Arrow::Map(field, sorted)) => {
                let map = array.as_map();
                let entries = fit.apply(&(Arc::new(map.entries().clone()) as ArrayRef), field.data_type())?;
                let (entries, offsets) = (entries.as_struct().clone(), map.offsets().clone());
                Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls(), *sorted).or_spark()?)
            }
            (Self::Fields(fits), Arrow::Struct(_), Arrow::Struct(fields)) => {
                let columns = fits.iter().zip(fields).map(|(found, field)| match found {
                    Some((at, fit)) => fit.apply(array.as_struct().column(*at), field.data_type()),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                });
                let columns = columns.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls(), array.len()).or_spark()?)
            }
            (_, Arrow::Timestamp(TimeUnit::Microsecond, _), Arrow::Timestamp(TimeUnit::Microsecond, zone)) => {
                Arc::new(array.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(zone.clone()))
            }
            (Self::Leaf { name, stored, wanted }, ..) => conform(array, to).map_err(|error| {
                let (value, stored, wanted) = (first_misfit(array, to), stored.sql(), wanted.sql());
                let message = format!(
                    "The column `{name}` holds {}, which does not fit the type {wanted}. Read it as {stored}, and then \
                     cast it.",
                    value.as_deref().unwrap_or("a value")
                );
                SparkError { message, ..error }
            })?,
            _ => conform(array, to)?,
        })
    }
}

impl Matching {
    pub fn by_name(format: Stored, conf: &SqlConf) -> Self {
        Self { case_sensitive: conf.case_sensitive(), field_ids: false, format }
    }

    pub fn position(self, stored: &[StructField], wanted: &StructField) -> Result<Option<usize>> {
        let id = self.field_ids.then(|| field_id(wanted)).flatten();
        let mut found = stored.iter().enumerate().filter(|(_, field)| match id {
            Some(_) => field_id(field) == id,
            None => same_name(&field.name, &wanted.name, self.case_sensitive),
        });
        let (first, second) = (found.next(), found.next());
        if let Some(((_, first), (_, second))) = first.zip(second) {
            let (name, first, second) = (&wanted.name, &first.name, &second.name);
            let message = format!(
                "`{name}` could be the file's `{first}` or its `{second}`. Set spark.sql.caseSensitive to true."
            );
            return Err(failed("NO_HINT", message));
        }
        Ok(first.map(|(at, _)| at))
    }
}

fn first_misfit(array: &ArrayRef, to: &Arrow) -> Option<String> {
    let lenient = cast(array, to).ok()?;
    let at = (0..array.len()).find(|&at| array.is_valid(at) && lenient.is_null(at))?;
    array_value_to_string(array, at).ok().map(|value| excerpt(&value))
}

fn holds_variant(StructType { fields }: &StructType) -> bool {
    let has = |name| fields.iter().any(|field| field.name == name);
    has("metadata")
        && fields.len() > 1
        && fields.len() == 1 + usize::from(has("value")) + usize::from(has("typed_value"))
}

/// Whether values of the flat type `stored` can be read as `wanted`. One that does not fit is then an error.
fn is_readable(stored: &DataType, wanted: &DataType, format: Stored) -> bool {
    use DataType::*;
    match (stored, wanted) {
        (Null, _)
        | (Byte | Short | Integer, Byte | Short | Integer | Long)
        | (Byte | Short | Integer | Float, Double)
        | (Integer, YearMonthInterval { .. })
        | (Long, DayTimeInterval { .. })
        | (Time(_), Time(_))
        | (String, Binary) => true,
        (Integer, Date) | (Date, Integer | Long) | (Binary, String) => format == Stored::Parquet,
        (Timestamp, TimestampNtz) | (TimestampNtz, Timestamp) => format == Stored::Parquet,
        (Date, TimestampNtz) => format != Stored::Orc,
        (Long, Byte | Short | Integer) | (Byte | Short | Integer | Long, String) => format == Stored::Orc,
        (Byte | Short | Integer, Decimal { .. }) => is_readable(&Decimal { precision: 10, scale: 0 }, wanted, format),
        (Long, Decimal { .. }) => is_readable(&Decimal { precision: 20, scale: 0 }, wanted, format),
        (&Decimal { precision: p, scale: s }, &Decimal { precision, scale }) => {
            s <= scale && p as i8 - s <= precision as i8 - scale
        }
        _ => stored == wanted,
    }
}

/// The schema of the first file that has one, or of all.
pub fn infer(
    index: &FileIndex,
    format: &str,
    merges: bool,
    case_sensitive: bool,
    schema_of: impl Fn(File) -> firesteel_runtime::Result<Option<StructType>> + Sync,
) -> Result<StructType> {
    let own = |file: &&FileStatus| {
        let found = index.leniency.attempt(&file.path, || schema_of(File::listed(file)));
        found.map(Option::flatten).map_err(from_runtime).transpose()
    };
    let files: Vec<_> = index.files.iter().filter(|file| file.size > 0).collect();
    if !merges {
        return files.iter().find_map(own).unwrap_or_else(|| Err(no_schema(format)));
    }
    let mut schemas = files.chunks(1024).flat_map(|files| ahead::each(files, own)).flatten();
    let first = schemas.next().unwrap_or_else(|| Err(no_schema(format)))?;
    schemas.try_fold(first, |mut schema, other| merge(&mut schema, other?, case_sensitive).map(|()| schema))
}

/// `mergeSchema`: adds the columns and nested fields of `other` that `schema` lacks.
fn merge(schema: &mut StructType, other: StructType, case_sensitive: bool) -> Result<()> {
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
            return Err(SparkError::new(ErrorClass::Spark, "CANNOT_MERGE_SCHEMAS", message));
        }
    }
    Ok(())
}

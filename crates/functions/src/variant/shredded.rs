//! Puts together variants that a file stores shredded: with some of their parts in typed columns of their own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, FixedSizeBinaryArray, ListArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType as Arrow;
use firesteel_plan::{DataType, Result, SparkError};

use super::build::Builder;
use super::cast::write;
use super::fields;
use super::read::{Value, Variant, malformed};
use crate::error::OrSpark;
use crate::types::{conform, from_arrow, to_arrow};

/// The columns of one level. What `typed` does not hold is encoded in `rest`.
struct Level {
    rest: Option<BinaryArray>,
    typed: Option<(ArrayRef, Typed)>,
}

enum Typed {
    Scalar(DataType),
    Uuid(FixedSizeBinaryArray),
    Array(ListArray, Box<Level>),
    Object(Vec<(String, Level)>),
}

fn invalid() -> SparkError {
    SparkError::runtime(
        "INVALID_VARIANT_SHREDDING_SCHEMA",
        "The columns of a variant are not those of Parquet's layout.",
    )
}

fn binary(parts: &StructArray, name: &str) -> Result<Option<BinaryArray>> {
    parts.column_by_name(name).map(|column| Ok(conform(column, &Arrow::Binary)?.as_binary().clone())).transpose()
}

/// Takes a struct of `metadata` and one or both of `value` and `typed_value`.
pub fn unshred(array: &ArrayRef) -> Result<ArrayRef> {
    let (level, parts) = (Level::new(array)?, array.as_struct());
    let metadata = binary(parts, "metadata")?.ok_or_else(invalid)?;
    // A required column under a null struct is decoded as valid and empty.
    let nulls =
        NullBuffer::from_iter((0..parts.len()).map(|row| parts.is_valid(row) && metadata.value_length(row) > 0));
    if let Level { rest: Some(value), typed: None } = level {
        let columns: Vec<ArrayRef> = vec![Arc::new(value), Arc::new(metadata)];
        return Ok(Arc::new(StructArray::try_new(fields(), columns, Some(nulls)).or_spark()?));
    }
    let mut builder = Builder::new(parts.len());
    for row in 0..parts.len() {
        match nulls.is_valid(row) {
            true => builder.push(|out| level.write(out, row, metadata.value(row)))?,
            false => builder.push_null(),
        }
    }
    builder.finish()
}

impl Level {
    fn new(array: &ArrayRef) -> Result<Self> {
        let parts = array.as_struct_opt().ok_or_else(invalid)?;
        let typed = |column: &ArrayRef| {
            let typed = match column.data_type() {
                Arrow::FixedSizeBinary(16) => Typed::Uuid(column.as_fixed_size_binary().clone()),
                Arrow::List(_) => {
                    Typed::Array(column.as_list().clone(), Self::new(column.as_list::<i32>().values())?.into())
                }
                Arrow::Struct(fields) => {
                    let levels = fields.iter().zip(column.as_struct().columns());
                    Typed::Object(
                        levels
                            .map(|(field, own)| Ok((field.name().clone(), Self::new(own)?)))
                            .collect::<Result<_>>()?,
                    )
                }
                other => {
                    let data_type = from_arrow(other)?;
                    return Ok((conform(column, &to_arrow(&data_type))?, Typed::Scalar(data_type)));
                }
            };
            Ok::<_, SparkError>((column.clone(), typed))
        };
        Ok(Self { rest: binary(parts, "value")?, typed: parts.column_by_name("typed_value").map(typed).transpose()? })
    }

    fn typed(&self, row: usize) -> Option<&(ArrayRef, Typed)> {
        self.typed.as_ref().filter(|(column, _)| column.is_valid(row))
    }

    fn rest(&self, row: usize) -> Option<&[u8]> {
        self.rest.as_ref().filter(|rest| rest.is_valid(row)).map(|rest| rest.value(row))
    }

    fn write(&self, out: &mut Builder, row: usize, metadata: &[u8]) -> Result<()> {
        let rest = self.rest(row).map(|bytes| Variant::decode(bytes, metadata, 0).ok_or_else(malformed)).transpose()?;
        let Some((column, typed)) = self.typed(row) else { return out.copy(rest.ok_or_else(malformed)?) };
        match typed {
            Typed::Scalar(data_type) => write(out, column, data_type, row),
            Typed::Uuid(bytes) => {
                out.write(Value::Uuid(uuid::Uuid::from_slice(bytes.value(row)).map_err(|_| malformed())?))
            }
            Typed::Array(list, level) => {
                let elements = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
                out.array(elements, |out, at| level.write(out, at, metadata))
            }
            Typed::Object(levels) => {
                let others = match rest.map(|rest| rest.value) {
                    None => Vec::new(),
                    Some(Value::Object(items)) => items.all()?,
                    Some(_) => return Err(malformed()),
                };
                let present =
                    levels.iter().filter(|(_, level)| level.typed(row).is_some() || level.rest(row).is_some());
                let present = present.map(|(key, level)| (key.as_str(), Ok(level)));
                out.object(present.chain(others.into_iter().map(|(key, other)| (key, Err(other)))), |out, field| {
                    match field {
                        Ok(level) => level.write(out, row, metadata),
                        Err(other) => out.copy(other),
                    }
                })
            }
        }
    }
}

//! Changes the values that lie at the bottom of nested ones.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use firesteel_plan::{DataType, Result, StructField, StructType};

use crate::error::OrSpark;
use crate::types::{entries, entry_fields, item};

/// `array`, with each column in it that is not nested passed through `change`.
pub(crate) fn map_leaves(
    array: &ArrayRef,
    data_type: &DataType,
    change: &dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match data_type {
        DataType::Array { element, .. } => {
            let list = array.as_list::<i32>();
            let values = map_leaves(list.values(), element, change)?;
            Arc::new(
                ListArray::try_new(item(values.data_type().clone()), list.offsets().clone(), values, nulls)
                    .or_spark()?,
            )
        }
        DataType::Map { key, value, .. } => {
            let map = array.as_map();
            let columns = vec![map_leaves(map.keys(), key, change)?, map_leaves(map.values(), value, change)?];
            let [key, value] = [0, 1].map(|at| columns[at].data_type().clone());
            let pairs = StructArray::try_new(entry_fields(key.clone(), value.clone()), columns, None).or_spark()?;
            Arc::new(MapArray::try_new(entries(key, value), map.offsets().clone(), pairs, nulls, false).or_spark()?)
        }
        DataType::Struct(StructType { fields }) => {
            // What lies under a null struct may be anything, so it is made null too.
            let (own, columns) = array.as_struct().flatten();
            let leaves = |(column, field): (_, &StructField)| map_leaves(column, &field.data_type, change);
            let columns = columns.iter().zip(fields).map(leaves).collect::<Result<Vec<_>>>()?;
            let own = own
                .iter()
                .zip(&columns)
                .map(|(field, new)| field.as_ref().clone().with_data_type(new.data_type().clone()));
            Arc::new(StructArray::try_new_with_length(own.collect(), columns, nulls, array.len()).or_spark()?)
        }
        _ => change(array, data_type)?,
    })
}

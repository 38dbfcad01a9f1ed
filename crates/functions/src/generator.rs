//! Functions that make rows. Each gives an array of structs, whose fields are the columns, for the analyser to unnest.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray};
use arrow::datatypes::DataType as Arrow;
use firesteel_plan::{DataType, Result, SparkError, StructField};

use crate::call::{Arguments, Call};
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::scalar::element_type;
use crate::typed::Typed;

pub(crate) fn register(r: &mut Registry) {
    crate::scalar::json::register_tuple(r);
    r.rule("explode explode_outer posexplode posexplode_outer", |b, [value]| {
        let is_map = matches!(value.data_type, DataType::Map { .. });
        let array = if is_map { b.call("map_entries", [value])? } else { value };
        let mut fields = match element_type(b, &array)? {
            (DataType::Struct(entry), _) if is_map => entry.fields,
            (element, holes) => vec![StructField::new("col", element, holes)],
        };
        if b.name.starts_with("pos") {
            fields.insert(0, StructField::new("pos", DataType::Integer, false));
        }
        b.kernel([array], DataType::array(DataType::Struct(fields.into_iter().collect()), false))
    })
    .keywords(&["collection"])
    .kernel(as_structs);
    r.rule("inline inline_outer", |b, [array]| match element_type(b, &array)? {
        (DataType::Struct(_), _) => Ok(array),
        _ => Err(b.wrong_type(&array, "an array of structs")),
    })
    .keywords(&["input"]);
    // The first argument says whether the rows are numbered.
    r.variadic("$unnest", 2, |b, mut arrays| {
        let is_numbered = arrays.remove(0).as_constant() == Some(&true.into());
        let (mut fields, mut columns) = (vec![], vec![]);
        for (at, array) in arrays.iter().enumerate() {
            let DataType::Array { element, contains_null } = &array.data_type else {
                return Err(b.wrong_type(array, "an array"));
            };
            let name = if arrays.len() == 1 { "col".to_owned() } else { format!("col{at}") };
            fields.push(StructField::new(name, DataType::clone(element), *contains_null || arrays.len() > 1));
            columns.push(b.call("coalesce", [array.clone(), b.call("array", [])?])?);
        }
        if is_numbered {
            let count = b.call("size", [b.call("arrays_zip", columns.clone())?])?;
            let numbers = b.call("sequence", [Typed::long(0), count.clone()])?;
            fields.push(StructField::new("ordinality", DataType::Long, false));
            columns.push(b.call("slice", [numbers, Typed::int(2), count])?);
        }
        columns.iter_mut().zip(&fields).for_each(|(column, field)| column.name = Some(field.name.clone()));
        let data_type = DataType::array(DataType::Struct(fields.into_iter().collect()), false);
        Ok(Typed { data_type, ..b.call("arrays_zip", columns)? })
    });
    r.variadic("stack", 2, |b, mut values| {
        let count = b.constant(values.remove(0))?;
        if count.data_type != DataType::Integer {
            return Err(b.wrong_type(&count, "INT"));
        }
        let count = count.as_integer().filter(|count| (1..=1 << 16).contains(count));
        let count =
            count.ok_or_else(|| mismatch("VALUE_OUT_OF_RANGE", "`stack` makes from 1 to 65536 rows."))? as usize;
        let width = values.len().div_ceil(count);
        for column in 0..width {
            let mut types = values.iter().skip(column).step_by(width).map(|value| value.data_type.as_nullable());
            let first = types.find(|data_type| *data_type != DataType::Null);
            if let Some((first, other)) =
                first.as_ref().zip(types.find(|other| *other != DataType::Null && Some(other) != first.as_ref()))
            {
                let message = format!(
                    "Column {column} of `stack` has both {} and {}. Cast them to one type.",
                    first.sql(),
                    other.sql()
                );
                return Err(mismatch("STACK_COLUMN_DIFF_TYPES", message));
            }
        }
        values.resize(count * width, Typed::null(&DataType::Null)?);
        let rows = values.chunks(width).map(|row| {
            let named = row.iter().enumerate().map(|(at, value)| Typed {
                name: Some(format!("col{at}")),
                nullable: true,
                ..value.clone()
            });
            b.call("struct", named.collect::<Vec<_>>())
        });
        b.call("array", rows.collect::<Result<Vec<_>>>()?)
    });
}

fn as_structs(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (list, with_positions) = (arguments.arrays[0].as_list::<i32>(), call.name.starts_with("pos"));
    let (item, fields) = match &call.arrow_type() {
        Arrow::List(item) if let Arrow::Struct(fields) = item.data_type() => (item.clone(), fields.clone()),
        _ => return Err(SparkError::internal("a generator gives no structs")),
    };
    let is_map = fields.len() - usize::from(with_positions) == 2;
    let mut columns = if is_map { list.values().as_struct().columns().to_vec() } else { vec![list.values().clone()] };
    if with_positions {
        let mut positions = vec![0; list.offsets()[0] as usize];
        positions.extend(list.offsets().lengths().flat_map(|length| 0..length as i32));
        positions.resize(list.values().len(), 0);
        columns.insert(0, Arc::new(Int32Array::from(positions)));
    }
    let rows = Arc::new(StructArray::try_new(fields, columns, None).or_spark()?);
    Ok(Arc::new(ListArray::try_new(item, list.offsets().clone(), rows, list.nulls().cloned()).or_spark()?))
}

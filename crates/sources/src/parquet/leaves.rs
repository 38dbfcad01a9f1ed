//! Nested arrays and types as Parquet sees them: a sequence of flat columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::{DataType as Arrow, FieldRef};
use firesteel_functions::error::OrSpark;
use firesteel_plan::Result;

pub fn children(data_type: &Arrow) -> &[FieldRef] {
    match data_type {
        Arrow::List(child) | Arrow::Map(child, _) => std::slice::from_ref(child),
        Arrow::Struct(fields) => fields,
        _ => &[],
    }
}

fn with_children(data_type: &Arrow, types: impl IntoIterator<Item = Arrow>) -> Arrow {
    let field = |(field, new): (&FieldRef, Arrow)| Arc::new(field.as_ref().clone().with_data_type(new));
    let fields: Vec<_> = children(data_type).iter().zip(types).map(field).collect();
    match (data_type, &fields[..]) {
        (Arrow::List(_), [item]) => Arrow::List(item.clone()),
        (Arrow::Map(_, sorted), [entries]) => Arrow::Map(entries.clone(), *sorted),
        _ => Arrow::Struct(fields.into()),
    }
}

pub fn count(data_type: &Arrow) -> usize {
    children(data_type).iter().map(|child| count(child.data_type())).sum::<usize>().max(1)
}

/// The same shape, with what `change` makes of each leaf in turn.
pub fn map_types(data_type: &Arrow, change: &mut dyn FnMut(&Arrow) -> Arrow) -> Arrow {
    match children(data_type) {
        [] => change(data_type),
        fields => with_children(data_type, fields.iter().map(|field| map_types(field.data_type(), change))),
    }
}

pub fn map(array: ArrayRef, change: &mut dyn FnMut(ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    if children(array.data_type()).is_empty() {
        return change(array);
    }
    let data = array.to_data();
    let changed = data.child_data().iter().map(|child| Ok(map(make_array(child.clone()), change)?.to_data()));
    let changed = changed.collect::<Result<Vec<_>>>()?;
    if changed.iter().zip(data.child_data()).all(|(new, old)| new.ptr_eq(old)) {
        return Ok(array);
    }
    let data_type = with_children(array.data_type(), changed.iter().map(|child| child.data_type().clone()));
    Ok(make_array(data.into_builder().data_type(data_type).child_data(changed).build().or_spark()?))
}

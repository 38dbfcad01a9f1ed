//! Structs, and reaching into nested values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{is_null, nullif, take};
use arrow::datatypes::Int32Type;
use datafusion::common::ScalarValue;
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};

use super::arrays::{as_array, element_type, list, span};
use crate::Binder;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::nested_fields;

pub(super) fn register(r: &mut Registry) {
    r.variadic("struct", 0, |b, values| {
        let name = |at: usize, value: &Typed| value.name.clone().unwrap_or_else(|| format!("col{}", at + 1));
        let fields = values
            .iter()
            .enumerate()
            .map(|(at, value)| StructField::new(name(at, value), value.data_type.clone(), value.nullable));
        let result = DataType::Struct(fields.collect());
        Ok(b.kernel(values, result)?.with_nullable(false))
    })
    .kernel(|call, arguments| make_struct(call, arguments.all_full()?, None, arguments.rows))
    .reads_nulls();
    // SQL's `(a, b)`.
    r.variadic("(,)", 1, |b, values| {
        let texts: Vec<_> = values.iter().map(|value| value.sql.clone()).collect();
        let row = b.call("struct", values)?;
        let fields = fields_of(&row.data_type).unwrap_or_default().iter().zip(texts);
        let pairs: Vec<_> = fields.map(|(field, text)| format!("{}, {text}", field.name)).collect();
        Ok(row.printed(format!("named_struct({})", pairs.join(", "))))
    })
    .prints_itself();
    r.variadic("named_struct", 0, |b, arguments| {
        let values = pairs(b, arguments)?.into_iter().map(|[name, value]| {
            let kind = match b.evaluate(&name)?.as_ref().and_then(ScalarValue::try_as_str) {
                Some(Some(name)) => return Ok(Typed { name: Some(name.to_owned()), ..value }),
                Some(None) => "UNEXPECTED_NULL",
                None => "CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING",
            };
            Err(mismatch(kind, format!("A field's name must be a constant string, and not \"{}\".", name.sql)))
        });
        b.call("struct", values.collect::<Result<Vec<_>>>()?)
    });
    r.rule("$field", |b, [value, index, result]| b.kernel([value, index], result.data_type)).kernel(|_, arguments| {
        field(&arguments.arrays[0], arguments.arrays[1].as_primitive::<Int32Type>().value(0) as usize)
    });

    // After the struct and a value come the positions of the fields that lead to the struct to change, and then where
    // each of its new fields is among its old ones and the value.
    r.variadic("$update_fields", 4, |b, mut arguments| {
        let result = arguments.remove(0).data_type;
        b.kernel(arguments, result)
    })
    .kernel(|call, arguments| {
        let numbers = arguments.arrays[2..].iter().map(|at| at.as_primitive::<Int32Type>().value(0) as usize);
        let numbers: Vec<_> = numbers.collect();
        let (path, picks) = numbers[1..].split_at(numbers[0]);
        updated(&arguments.full(0)?, &call.result, path, picks, &arguments.full(1)?)
    })
    .reads_nulls();

    r.variadic("arrays_zip", 0, |b, arrays| {
        let arrays = arrays.into_iter().map(|array| as_array(b, array)).collect::<Result<Vec<_>>>()?;
        let field = |(at, array): (usize, &Typed)| {
            Ok(StructField::new(array.name.clone().unwrap_or(at.to_string()), element_type(b, array)?.0, true))
        };
        let fields = arrays.iter().enumerate().map(field).collect::<Result<_>>()?;
        b.kernel(arrays, DataType::array(DataType::Struct(fields), false))
    })
    .kernel(zip);
}

pub(super) fn pairs(b: &Bind, arguments: Vec<Typed>) -> Result<Vec<[Typed; 2]>> {
    match arguments.as_chunks() {
        (pairs, []) => Ok(pairs.to_vec()),
        _ => Err(SparkError::analysis(
            "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
            format!("`{}` needs an even number of arguments.", b.name),
        )),
    }
}

/// The fields of a struct, or of the structs in an array.
pub(super) fn fields_of(data_type: &DataType) -> Option<&[StructField]> {
    match data_type {
        DataType::Struct(fields) => Some(&fields.fields),
        DataType::Array { element, .. } if let DataType::Struct(fields) = element.as_ref() => Some(&fields.fields),
        _ => None,
    }
}

impl Binder {
    /// A field of a struct, or of each struct in an array, by position.
    pub fn field(&self, value: Typed, index: usize) -> Result<Typed> {
        let field = fields_of(&value.data_type).and_then(|fields| fields.get(index)).cloned();
        let field = field.ok_or_else(|| SparkError::internal(format!("{} has no field {index}", value.data_type)))?;
        let (result, nullable) = match value.data_type {
            DataType::Array { contains_null, .. } => {
                (DataType::array(field.data_type, contains_null || field.nullable), value.nullable)
            }
            _ => (field.data_type, value.nullable || field.nullable),
        };
        let sql = format!("{}.{}", value.sql, field.name);
        let found = self.call("$field", [value, Typed::int(index as i32), Typed::null(&result)?])?;
        Ok(Typed { sql, name: Some(field.name), nullable, ..found })
    }

    /// `value[key]`, where `key` is a field's name, an index from 0 or a map's key.
    pub fn extract(&self, value: Typed, key: Typed) -> Result<Typed> {
        let sql = format!("{}[{}]", value.sql, key.sql);
        match (&value.data_type, fields_of(&value.data_type).zip(key.as_str())) {
            (_, Some((fields, name))) => {
                let index = self.field_index(fields, name)?;
                let sql = format!("{}.{name}", value.sql);
                Ok(Typed { sql, name: Some(name.to_owned()), ..self.field(value, index)? })
            }
            (DataType::Array { .. }, _) => Ok(self.call("$subscript", [value, key])?.printed(sql)),
            (DataType::Map { .. }, _) => Ok(self.call("$map_value", [value, key])?.printed(sql)),
            (DataType::Struct(_), _) => Err(SparkError::analysis(
                "INVALID_EXTRACT_FIELD_TYPE",
                format!("In \"{sql}\", a field's name must be a string."),
            )),
            (DataType::Null, _) => Ok(value.printed(sql)),
            (other, _) => {
                let message = format!("\"{}\" is {}, which has no fields, elements or keys.", value.sql, other.sql());
                Err(SparkError::analysis("INVALID_EXTRACT_BASE_FIELD_TYPE", message))
            }
        }
    }

    /// Sets the field at `path`, or drops it if there is no value. The parent is used once, so that chains stay small.
    pub fn update_field(&self, parent: Typed, path: &[String], value: Option<Typed>) -> Result<Typed> {
        let mut numbers = vec![Typed::int(path.len() as i32 - 1)];
        let result = self.updated_type(&parent.data_type, path, value.as_ref(), &mut numbers)?;
        let change = value.as_ref().map_or("dropfield()".into(), |value| format!("WithField({})", value.sql));
        let (sql, nullable) = (print_update(&parent.sql, path, &change), parent.nullable);
        let arguments = [vec![Typed::null(&result)?, parent, value.unwrap_or(Typed::int(0))], numbers].concat();
        Ok(self.call("$update_fields", arguments)?.with_nullable(nullable).printed(sql))
    }

    /// Adds the kernel's positions to `numbers`.
    fn updated_type(
        &self,
        parent: &DataType,
        path: &[String],
        value: Option<&Typed>,
        numbers: &mut Vec<Typed>,
    ) -> Result<DataType> {
        let (DataType::Struct(StructType { fields }), Some((name, rest))) = (parent, path.split_first()) else {
            let message = format!("Only a struct has fields to set or drop, and not {}.", parent.sql());
            return Err(mismatch("UNEXPECTED_INPUT_TYPE", message));
        };
        if !rest.is_empty() {
            let (at, mut fields) = (self.field_index(fields, name)?, fields.clone());
            numbers.push(Typed::int(at as i32));
            let changed = self.updated_type(&fields[at].data_type, rest, value, numbers)?;
            fields[at] = StructField::new(name, changed, fields[at].nullable);
            return Ok(DataType::Struct(StructType::new(fields)));
        }
        let new = value.map(|value| (fields.len(), StructField::new(name, value.data_type.clone(), value.nullable)));
        let is_target = |field: &StructField| self.same_name(&field.name, name);
        let keep =
            |(at, field): (usize, &StructField)| if is_target(field) { new.clone() } else { Some((at, field.clone())) };
        let added = new.clone().filter(|_| !fields.iter().any(is_target));
        let (picks, fields): (Vec<_>, Vec<_>) = fields.iter().enumerate().filter_map(keep).chain(added).unzip();
        if fields.is_empty() {
            return Err(mismatch("CANNOT_DROP_ALL_FIELDS", "A struct must keep at least one field."));
        }
        numbers.extend(picks.into_iter().map(|at| Typed::int(at as i32)));
        Ok(DataType::Struct(StructType::new(fields)))
    }

    fn field_index(&self, fields: &[StructField], name: &str) -> Result<usize> {
        let mut found = (0..fields.len()).filter(|&at| self.same_name(&fields[at].name, name));
        match (found.next(), found.next()) {
            (Some(index), None) => Ok(index),
            (Some(_), _) => Err(SparkError::analysis(
                "AMBIGUOUS_REFERENCE_TO_FIELDS",
                format!("Several fields are named `{name}`."),
            )),
            _ => {
                let known: Vec<_> = fields.iter().map(|field| format!("`{}`", field.name)).collect();
                Err(SparkError::analysis(
                    "FIELD_NOT_FOUND",
                    format!("There is no field `{name}` among {}.", known.join(", ")),
                ))
            }
        }
    }
}

/// Spark prints a chain of changes as one call. It repeats the parent for an inner field, so a long one is left out.
fn print_update(parent: &str, path: &[String], change: &str) -> String {
    let change = match path {
        [name, rest @ ..] if !rest.is_empty() => {
            let inner = format!("{}.{name}", if parent.len() > 1000 { "..." } else { parent });
            format!("WithField({})", print_update(&inner, rest, change))
        }
        _ => change.to_owned(),
    };
    let earlier = parent.strip_prefix("update_fields(").and_then(|rest| rest.strip_suffix(')'));
    format!("update_fields({}, {change})", earlier.unwrap_or(parent))
}

fn updated(
    parent: &ArrayRef,
    result: &DataType,
    path: &[usize],
    picks: &[usize],
    value: &ArrayRef,
) -> Result<ArrayRef> {
    let (mut columns, fields) = (parent.as_struct().columns().to_vec(), fields_of(result).unwrap_or_default());
    match *path {
        [at, ref rest @ ..] => columns[at] = updated(&columns[at], &fields[at].data_type, rest, picks, value)?,
        [] => columns = picks.iter().map(|&at| columns.get(at).unwrap_or(value).clone()).collect(),
    }
    let rows = StructArray::try_new_with_length(nested_fields(fields), columns, parent.nulls().cloned(), parent.len());
    Ok(Arc::new(rows.or_spark()?))
}

pub(super) fn make_struct(
    call: &Call,
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let fields = nested_fields(fields_of(&call.result).unwrap_or_default());
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows).or_spark()?))
}

/// The shorter arrays are padded with nulls.
fn zip(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (arrays, nulls) = (arguments.all_full()?, arguments.nulls());
    let lists: Vec<_> = arrays.iter().map(|array| array.as_list::<i32>()).collect();
    let longest = |row| lists.iter().map(|list| span(list, row).len()).max().unwrap_or(0);
    let lengths: Vec<_> = (0..arguments.rows).map(longest).collect();
    let columns = lists.iter().map(|list| {
        let picks =
            lengths.iter().enumerate().flat_map(|(row, &length)| (0..length).map(move |at| span(list, row).nth(at)));
        take(list.values(), &picks.map(|at| at.map(|at| at as u32)).collect::<UInt32Array>(), None).or_spark()
    });
    let rows = make_struct(call, columns.collect::<Result<_>>()?, None, lengths.iter().sum())?;
    list(OffsetBuffer::from_lengths(lengths), rows, nulls)
}

fn field(array: &ArrayRef, index: usize) -> Result<ArrayRef> {
    if let Some(arrays) = array.as_list_opt::<i32>() {
        return list(arrays.offsets().clone(), field(arrays.values(), index)?, arrays.nulls().cloned());
    }
    let column = array.as_struct().column(index);
    if array.null_count() == 0 { Ok(column.clone()) } else { nullif(column, &is_null(array).or_spark()?).or_spark() }
}

//! Store assignment: how a value becomes one of a table's column. It allows fewer casts than `CAST` does, and checks
//! the lengths of `CHAR` and `VARCHAR`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, StructArray, new_null_array};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};

use crate::Binder;
use crate::call::Call;
use crate::cast::cast_array;
use crate::error::OrSpark;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{TypeClass, entries, entry_fields, item, nested_fields, to_arrow};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Assignment {
    ByPosition,
    /// The fields of structs match by name.
    ByName,
    /// `DataFrame.to`, which also drops fields, and adds null ones.
    Reconcile,
    /// From a table's files: only pads `CHAR`.
    Read,
}

const NAMES: [&str; 4] = ["$store", "$store_by_name", "$reconcile", "$read"];

pub(crate) fn register(registry: &mut Registry) {
    registry
        .rule("$store $store_by_name $reconcile $read", |b, [value, target]| b.kernel([value], target.data_type))
        .kernel(|call, arguments| assign(call, &arguments.arrays[0], &call.arguments[0], &call.result))
        .fallible()
        .prints_itself();
}

impl Binder {
    pub fn assign(&self, value: Typed, column: &StructField, how: Assignment) -> Result<Typed> {
        let (to, nullable) = (&column.data_type, value.nullable);
        if value.data_type == *to {
            return Ok(value);
        }
        self.check_assignment(&value.data_type, to, &column.name, how)?;
        let stored = self.call(NAMES[how as usize], [value, Typed::null(to)?])?;
        Ok(Typed::new(stored.expr, to.without_lengths(), nullable))
    }

    fn check_assignment(&self, from: &DataType, to: &DataType, path: &str, how: Assignment) -> Result<()> {
        use DataType::{Array, DayTimeInterval, Map, Null, Struct, YearMonthInterval};
        let refuse = |kind: &str| {
            let message = format!("`{path}` is {}, and cannot take {}. Cast the value first.", to.sql(), from.sql());
            let condition = match how {
                Assignment::Reconcile => "INVALID_COLUMN_OR_FIELD_DATA_TYPE".into(),
                _ => format!("INCOMPATIBLE_DATA_FOR_TABLE.{kind}"),
            };
            Err(SparkError::analysis(condition, message))
        };
        let inner = |from, from_nullable: bool, to, to_nullable: bool, name: &str| {
            let path = format!("{path}.{name}");
            check_nullability(from_nullable, to_nullable, &path)?;
            self.check_assignment(from, to, &path, how)
        };
        match (from, to) {
            (Array { element: a, contains_null }, Array { element: b, contains_null: to }) => {
                inner(a, *contains_null, b, *to, "element")
            }
            (Map { key, value: a, value_contains_null }, Map { key: k, value: b, value_contains_null: to }) => {
                inner(key, false, k, false, "key").and_then(|()| inner(a, *value_contains_null, b, *to, "value"))
            }
            (Struct(a), Struct(b)) => {
                for (index, field) in b.fields.iter().enumerate() {
                    match source(a, index, field, NAMES[how as usize]).map(|at| &a.fields[at]) {
                        Some(own) => {
                            inner(&own.data_type, own.nullable, &field.data_type, field.nullable, &field.name)?
                        }
                        None if how == Assignment::Reconcile && field.nullable => {}
                        None if how == Assignment::ByName => return refuse("CANNOT_FIND_DATA"),
                        None => return refuse("STRUCT_MISSING_FIELDS"),
                    }
                }
                let has_extra = a.fields.len() > b.fields.len() && how != Assignment::Reconcile;
                if has_extra { refuse("EXTRA_STRUCT_FIELDS") } else { Ok(()) }
            }
            (Null, _) | (YearMonthInterval { .. }, YearMonthInterval { .. }) => Ok(()),
            (DayTimeInterval { .. }, DayTimeInterval { .. }) => Ok(()),
            _ if from == to || from.is_numeric() && to.is_numeric() || from.is_datetime() && to.is_datetime() => Ok(()),
            _ if from.is_nested() || to.is_nested() => refuse("CANNOT_SAFELY_CAST"),
            _ if to_arrow(to) == to_arrow(&DataType::String) => Ok(()),
            _ if !self.ansi() => self.cast(Typed::null(from)?, to).map(drop),
            _ => refuse("CANNOT_SAFELY_CAST"),
        }
    }
}

pub fn check_nullability(from: bool, to: bool, path: &str) -> Result<()> {
    let message = || format!("`{path}` may be null, which the schema does not allow. Make it nullable there.");
    if from && !to { Err(SparkError::analysis("NULLABLE_COLUMN_OR_FIELD", message())) } else { Ok(()) }
}

/// Which of `fields` becomes the field `target` at `index`.
fn source(fields: &StructType, index: usize, target: &StructField, function: &str) -> Option<usize> {
    if function == NAMES[Assignment::ByPosition as usize] {
        return (index < fields.fields.len()).then_some(index);
    }
    let names = || fields.fields.iter().map(|field| &field.name);
    let exact = names().position(|name| *name == target.name);
    exact.or_else(|| names().position(|name| name.to_lowercase() == target.name.to_lowercase()))
}

fn assign(call: &Call, array: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (from, to) {
        _ if from == to => array.clone(),
        (DataType::Null, _) => new_null_array(&to_arrow(to), array.len()),
        (DataType::Array { element: from, .. }, DataType::Array { element: to, .. }) => {
            let list = array.as_list::<i32>();
            let values = assign(call, list.values(), from, to)?;
            Arc::new(ListArray::try_new(item(to_arrow(to)), list.offsets().clone(), values, nulls).or_spark()?)
        }
        (DataType::Map { key, value, .. }, DataType::Map { key: to_key, value: to_value, .. }) => {
            let map = array.as_map();
            let columns = vec![assign(call, map.keys(), key, to_key)?, assign(call, map.values(), value, to_value)?];
            let pairs = StructArray::try_new(entry_fields(to_arrow(to_key), to_arrow(to_value)), columns, None);
            let field = entries(to_arrow(to_key), to_arrow(to_value));
            Arc::new(MapArray::try_new(field, map.offsets().clone(), pairs.or_spark()?, nulls, false).or_spark()?)
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            let columns = to.fields.iter().enumerate().map(|(index, to)| match source(from, index, to, &call.name) {
                Some(at) => assign(call, array.as_struct().column(at), &from.fields[at].data_type, &to.data_type),
                None => Ok(new_null_array(&to_arrow(&to.data_type), array.len())),
            });
            let (fields, columns) = (nested_fields(&to.fields), columns.collect::<Result<_>>()?);
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls, array.len()).or_spark()?)
        }
        (_, &(DataType::Char(length) | DataType::Varchar(length))) => {
            let strings = assign(call, array, from, &DataType::String)?;
            let (pads, checks) = (matches!(to, DataType::Char(_)), call.name != NAMES[Assignment::Read as usize]);
            let fitted =
                strings.as_string_view().iter().map(|text| text.map(|text| fit(text, length as usize, pads, checks)));
            Arc::new(fitted.map(Option::transpose).collect::<Result<StringViewArray>>()?)
        }
        _ => cast_array(array, from, to, call.mode, call.zone).map_err(|error| {
            let overflows =
                ["CAST_OVERFLOW", "NUMERIC_VALUE_OUT_OF_RANGE"].iter().any(|kind| error.condition.starts_with(kind));
            if !overflows || !call.name.starts_with("$store") {
                return error;
            }
            let message =
                format!("A {} is too large for its {} column. Use try_cast to store null.", from.sql(), to.sql());
            SparkError::arithmetic("CAST_OVERFLOW_IN_TABLE_INSERT", message)
        })?,
    })
}

/// Only spaces may be cut off.
fn fit(text: &str, length: usize, pads: bool, checks: bool) -> Result<Cow<'_, str>> {
    match text.char_indices().nth(length).map(|(end, _)| text.split_at(end)) {
        None if pads => Ok([text, &" ".repeat(length - text.chars().count())].concat().into()),
        Some((kept, rest)) if checks && rest.bytes().all(|byte| byte == b' ') => Ok(kept.into()),
        Some(_) if checks => {
            let message = format!("A string is longer than the {length} characters of its column. Shorten it first.");
            Err(SparkError::runtime("EXCEED_LIMIT_LENGTH", message))
        }
        _ => Ok(text.into()),
    }
}

//! Structs and maps, and reaching into nested values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, is_null, nullif, take};
use arrow::datatypes::Int32Type;
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};

use super::arrays::{comparable, element_type, span};
use super::normalize;
use crate::Binder;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{TypeClass, entries, entry_fields, item, nested_fields};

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
    r.variadic("named_struct", 0, |b, arguments| {
        let values = pairs(b, arguments)?.into_iter().map(|[name, value]| match b.constant(name)?.as_str() {
            Some(name) => Ok(Typed { name: Some(name.to_owned()), ..value }),
            None => Err(mismatch(
                "CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING",
                "A field's name must be a constant string.",
            )),
        });
        b.call("struct", values.collect::<Result<Vec<_>>>()?)
    });
    r.rule("$field", |b, [value, index, result]| b.kernel([value, index], result.data_type)).kernel(|_, arguments| {
        field(&arguments.arrays[0], arguments.arrays[1].as_primitive::<Int32Type>().value(0) as usize)
    });

    r.variadic("$update_fields", 3, |b, mut arguments| {
        let result = arguments.remove(0).data_type;
        b.kernel(arguments, result)
    })
    .kernel(|call, arguments| {
        let (parent, value) = (arguments.full(0)?, arguments.full(1)?);
        let pick = |at: &ArrayRef| {
            parent.as_struct().columns().get(at.as_primitive::<Int32Type>().value(0) as usize).unwrap_or(&value).clone()
        };
        make_struct(call, arguments.arrays[2..].iter().map(pick).collect(), parent.nulls().cloned(), arguments.rows)
    })
    .reads_nulls();

    r.variadic("arrays_zip", 1, |b, arrays| {
        let field = |(at, array): (usize, &Typed)| {
            Ok(StructField::new(array.name.clone().unwrap_or(at.to_string()), element_type(b, array)?.0, true))
        };
        let fields = arrays.iter().enumerate().map(field).collect::<Result<_>>()?;
        b.kernel(arrays, DataType::array(DataType::Struct(fields), false))
    })
    .kernel(zip);

    r.variadic("map", 0, |b, arguments| {
        let (keys, values): (Vec<_>, Vec<_>) =
            pairs(b, arguments)?.into_iter().map(|[key, value]| (key, value)).unzip();
        b.call("map_from_arrays", [b.call("array", keys)?, b.call("array", values)?])
    });
    r.rule("map_from_arrays", |b, [keys, values]| {
        let ((key, _), (value, holes)) = (element_type(b, &keys)?, element_type(b, &values)?);
        if !key.is_orderable() {
            return Err(mismatch("INVALID_MAP_KEY_TYPE", format!("{} cannot be the key of a map.", key.sql())));
        }
        b.kernel([keys, values], DataType::map(key, value, holes))
    })
    .kernel(make_map)
    .fallible();
    r.rule("map_from_entries", |b, [entries]| match element_type(b, &entries)?.0 {
        DataType::Struct(pair) if pair.fields.len() == 2 => {
            b.call("map_from_arrays", [b.field(entries.clone(), 0)?, b.field(entries, 1)?])
        }
        _ => Err(b.wrong_type(&entries, "an array of pairs")),
    });
    r.variadic("map_concat", 1, |b, maps| {
        let entries = maps.into_iter().map(|map| b.call("map_entries", [map])).collect::<Result<Vec<_>>>()?;
        b.call("map_from_entries", [b.call("concat", entries)?])
    });
    r.rule("map_entries", |b, [map]| {
        let DataType::Map { key, value, value_contains_null } = map.data_type.clone() else {
            return Err(b.wrong_type(&map, "a map"));
        };
        let fields = vec![StructField::new("key", *key, false), StructField::new("value", *value, value_contains_null)];
        b.kernel([map], DataType::array(DataType::Struct(StructType::new(fields)), false))
    })
    .kernel(|call, arguments| {
        let map = arguments.arrays[0].as_map();
        let pairs = Arc::new(map.entries().clone());
        let list =
            ListArray::try_new(item(pairs.data_type().clone()), map.offsets().clone(), pairs, map.nulls().cloned());
        crate::types::conform(&(Arc::new(list.or_spark()?) as ArrayRef), &call.arrow_type())
    });
    r.rule("map_keys map_values", |b, [map]| {
        let part = b.field(b.call("map_entries", [map])?, usize::from(b.name == "map_values"))?;
        Ok(Typed { data_type: DataType::array(element_type(b, &part)?.0, true), ..part })
    });
    r.rule("map_contains_key", |b, [map, key]| {
        b.call(">", [b.call("array_position", [b.call("map_keys", [map])?, key])?, Typed::long(0)])
    });
    r.rule("$map_value", |b, [map, wanted]| {
        let DataType::Map { key, value, .. } = map.data_type.clone() else { return Err(b.wrong_type(&map, "a map")) };
        b.kernel([map, b.key(b.coerce(wanted, &key)?)?], *value)
    })
    .kernel(|_, arguments| {
        let (map, nulls) = (arguments.arrays[0].as_map(), arguments.nulls());
        let compare =
            make_comparator(&normalize(map.keys())?, &arguments.arrays[1], SortOptions::default()).or_spark()?;
        let picks = (0..arguments.rows).map(|row| {
            let at = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| arguments.at(0, row))?;
            (map.offsets()[at] as u32..map.offsets()[at + 1] as u32)
                .find(|&entry| compare(entry as usize, arguments.at(1, row)).is_eq())
        });
        take(map.values(), &picks.collect::<UInt32Array>(), None).or_spark()
    })
    .nullable();
}

fn pairs(b: &Bind, arguments: Vec<Typed>) -> Result<Vec<[Typed; 2]>> {
    match arguments.as_chunks() {
        (pairs, []) => Ok(pairs.to_vec()),
        _ => Err(SparkError::analysis(
            "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
            format!("`{}` needs an even number of arguments.", b.name),
        )),
    }
}

/// The fields of a struct, or of the structs in an array.
fn fields_of(data_type: &DataType) -> Option<&[StructField]> {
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
            (other, _) => {
                let message = format!("\"{}\" is {}, which has no fields, elements or keys.", value.sql, other.sql());
                Err(SparkError::analysis("INVALID_EXTRACT_BASE_FIELD_TYPE", message))
            }
        }
    }

    /// Sets the field at `path`, or drops it if there is no value.
    pub fn update_field(&self, parent: Typed, path: &[String], value: Option<Typed>) -> Result<Typed> {
        let (DataType::Struct(own), Some((name, rest))) = (&parent.data_type, path.split_first()) else {
            return Err(mismatch(
                "UNEXPECTED_INPUT_TYPE",
                format!("\"{}\" is {}, not a struct.", parent.sql, parent.data_type.sql()),
            ));
        };
        let value = match rest {
            [] => value,
            _ => Some(self.update_field(
                self.field(parent.clone(), self.field_index(&own.fields, name)?)?,
                rest,
                value,
            )?),
        };
        // Each field of the result, and where it is among the parent's fields followed by the value.
        let new = value
            .as_ref()
            .map(|value| (own.fields.len(), StructField::new(name, value.data_type.clone(), value.nullable)));
        let is_target = |field: &StructField| self.same_name(&field.name, name);
        let kept = own
            .fields
            .iter()
            .enumerate()
            .filter_map(|(at, field)| if is_target(field) { new.clone() } else { Some((at, field.clone())) });
        let (picks, fields): (Vec<_>, Vec<_>) =
            kept.chain(new.clone().filter(|_| !own.fields.iter().any(is_target))).unzip();
        if fields.is_empty() {
            return Err(mismatch("CANNOT_DROP_ALL_FIELDS", "A struct must keep at least one field."));
        }
        let (nullable, result) = (parent.nullable, Typed::null(&DataType::Struct(StructType::new(fields)))?);
        let arguments = [result, parent, value.unwrap_or(Typed::int(0))]
            .into_iter()
            .chain(picks.into_iter().map(|at| Typed::int(at as i32)));
        Ok(self.call("$update_fields", arguments.collect::<Vec<_>>())?.with_nullable(nullable))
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

fn make_struct(call: &Call, columns: Vec<ArrayRef>, nulls: Option<NullBuffer>, rows: usize) -> Result<ArrayRef> {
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
    Ok(Arc::new(
        ListArray::try_new(item(rows.data_type().clone()), OffsetBuffer::from_lengths(lengths), rows, nulls)
            .or_spark()?,
    ))
}

fn field(array: &ArrayRef, index: usize) -> Result<ArrayRef> {
    if let Some(list) = array.as_list_opt::<i32>() {
        let values = field(list.values(), index)?;
        let list =
            ListArray::try_new(item(values.data_type().clone()), list.offsets().clone(), values, list.nulls().cloned());
        return Ok(Arc::new(list.or_spark()?));
    }
    let column = array.as_struct().column(index);
    if array.null_count() == 0 { Ok(column.clone()) } else { nullif(column, &is_null(array).or_spark()?).or_spark() }
}

fn make_map(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let [keys, values] = [0, 1].map(|side| arguments.arrays[side].as_list::<i32>());
    let (comparable, nulls, null_keys) = (comparable(keys.values())?, arguments.nulls(), keys.values().logical_nulls());
    let (mut picks, mut lengths) = ([vec![], vec![]], vec![0; arguments.rows]);
    for row in (0..arguments.rows).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
        let spans = [span(keys, arguments.at(0, row)), span(values, arguments.at(1, row))];
        if spans[0].len() != spans[1].len() {
            return Err(SparkError::runtime("MAP_KEY_VALUE_DIFF_SIZES", "A map needs as many values as keys."));
        }
        if null_keys.as_ref().is_some_and(|nulls| spans[0].clone().any(|at| nulls.is_null(at))) {
            return Err(SparkError::runtime("NULL_MAP_KEY", "The key of a map cannot be null."));
        }
        if spans[0].clone().map(|at| comparable.row(at)).collect::<HashSet<_>>().len() < spans[0].len() {
            return Err(SparkError::runtime("DUPLICATED_MAP_KEY", "A map has the same key twice."));
        }
        lengths[row] = spans[0].len();
        picks.iter_mut().zip(spans).for_each(|(picks, span)| picks.extend(span.map(|at| at as u32)));
    }
    let columns =
        [keys, values].into_iter().zip(picks).map(|(list, picks)| take(list.values(), &UInt32Array::from(picks), None));
    let (key, value) = (keys.value_type(), values.value_type());
    let pairs = StructArray::try_new(
        entry_fields(key.clone(), value.clone()),
        columns.collect::<Result<_, _>>().or_spark()?,
        None,
    );
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(MapArray::try_new(entries(key, value), offsets, pairs.or_spark()?, nulls, false).or_spark()?))
}

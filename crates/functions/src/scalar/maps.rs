//! Maps. Most functions work on a map's entries, as an array of structs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_array, make_comparator,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, concat, take};
use firesteel_plan::{DataType, Literal, Result, SparkError, StructField, StructType};
use foldhash::fast::RandomState;

use super::array_search::no_void;
use super::arrays::{as_array, comparable, element_type, gather, list, shared_type, span, trimmed};
use super::normalize;
use super::structs::{make_struct, pairs};
use crate::Binder;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{TypeClass, conform, entries, entry_fields};

pub(super) fn register(r: &mut Registry) {
    r.variadic("map", 0, |b, arguments| {
        let (keys, values): (Vec<_>, Vec<_>) =
            pairs(b, arguments)?.into_iter().map(|[key, value]| (key, value)).unzip();
        let array = |part: Vec<Typed>, kind: &str| {
            let types: Vec<_> = part.iter().map(|value| value.data_type.sql()).collect();
            b.common_type(part.iter().map(|value| &value.data_type)).ok_or_else(|| {
                let message = format!("A map's {}s need one type, but have {}.", kind.to_lowercase(), types.join(", "));
                mismatch(&format!("CREATE_MAP_{kind}_DIFF_TYPES"), message)
            })?;
            b.call("array", part)
        };
        b.call("map_from_arrays", [array(keys, "KEY")?, array(values, "VALUE")?])
    });
    r.rule("map_from_arrays", |b, [keys, values]| {
        let (keys, values) = (as_array(b, keys)?, as_array(b, values)?);
        let ((key, _), (value, holes)) = (element_type(b, &keys)?, element_type(b, &values)?);
        b.kernel([keys, values, last_wins(b)?], map_type(key, value, holes)?)
    })
    .kernel(from_arrays)
    .fallible();
    r.rule("map_from_entries", |b, [entries]| {
        let (result, holes) = type_of_entries(b, &entries)?;
        let nullable = entries.nullable || holes;
        Ok(b.kernel([entries, last_wins(b)?], result)?.with_nullable(nullable))
    })
    .kernel(|_, arguments| {
        let list = trimmed(&arguments.arrays[0])?;
        let pairs = list.values().as_struct();
        let spans = |row| {
            let is_whole = list.is_valid(row) && span(&list, row).all(|at| pairs.is_valid(at));
            Ok(is_whole.then(|| (span(&list, row), span(&list, row).start)))
        };
        make_map(arguments, pairs.column(0), pairs.column(1), spans)
    })
    .fallible();
    // For entries whose keys are known to be those of a map.
    r.rule("$as_map", |b, [entries]| {
        let result = type_of_entries(b, &entries)?.0;
        b.kernel([entries], result)
    })
    .kernel(|_, arguments| as_map(&arguments.arrays[0]));
    r.variadic("map_concat", 0, |b, maps| {
        if let Some(other) = maps.iter().find(|map| !matches!(map.data_type, DataType::Map { .. })) {
            let message = format!("`map_concat` needs maps, but \"{}\" is {}.", other.sql, other.data_type.sql());
            return Err(mismatch("MAP_CONCAT_DIFF_TYPES", message));
        }
        if maps.is_empty() {
            return b.cast(b.call("map", [])?, &DataType::map(DataType::String, DataType::String, true));
        }
        let entries = b
            .unify(maps, "map_concat")?
            .0
            .into_iter()
            .map(|map| b.call("map_entries", [map]))
            .collect::<Result<Vec<_>>>()?;
        b.call("map_from_entries", [b.call("concat", entries)?])
    });
    r.rule("str_to_map", |b, arguments: [Typed; 3]| {
        let [text, between, within] = arguments.map(|argument| super::documents::text(b, argument));
        let (text, between, within) = (text?, between?, within?);
        let pieces =
            b.each(b.call("split", [text, between])?, |pair| b.call("split", [pair, within.clone(), Typed::int(2)]))?;
        let entries = b.each(pieces, |pair| {
            b.call("struct", [b.call("get", [pair.clone(), Typed::int(0)])?, b.call("get", [pair, Typed::int(1)])?])
        })?;
        let nullable = entries.nullable || within.nullable;
        let map = b.call("map_from_entries", [entries])?;
        Ok(if within.nullable { map.only_if(within.is_not_null()) } else { map }.with_nullable(nullable))
    })
    .defaults(&[Literal::String(",".into()), Literal::String(":".into())]);

    r.rule("map_entries", |b, [map]| {
        let map = if map.data_type == DataType::Null {
            Typed::null(&DataType::map(DataType::Null, DataType::Null, true))?
        } else {
            map
        };
        let (key, value, holes) = parts(b, &map)?;
        let fields = vec![StructField::new("key", key, false), StructField::new("value", value, holes)];
        b.kernel([map], DataType::array(DataType::Struct(StructType::new(fields)), false))
    })
    .kernel(|call, arguments| conform(&entries_of(&arguments.arrays[0])?, &call.arrow_type()));
    r.rule("map_keys map_values", |b, [map]| {
        let part = b.field(b.call("map_entries", [map])?, usize::from(b.name == "map_values"))?;
        Ok(Typed { data_type: DataType::array(element_type(b, &part)?.0, true), ..part })
    });
    r.rule("map_contains_key", |b, [map, key]| {
        no_void(b, &key)?;
        let [map, key] = with_key(b, map, key)?;
        b.call("array_contains", [b.call("map_keys", [map])?, key])
    });
    r.rule("$map_element", |b, [map, key]| b.call("$map_value", with_key(b, map, key)?));
    r.rule("$map_value", |b, [map, wanted]| {
        let (key, value, _) = parts(b, &map)?;
        let wanted = if key.is_nested() && b.comparison_type(&key, &wanted.data_type).is_some() {
            b.cast(wanted, &key.as_nullable())?
        } else {
            b.coerce(wanted, &key)?
        };
        b.kernel([map, b.key(wanted)?], value)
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
    r.rule("$zip_maps", |b, [left, right]| {
        let ((key, own, _), (other_key, other, _)) = (parts(b, &left)?, parts(b, &right)?);
        let common = shared_type(b, &key, &other_key).ok_or_else(|| {
            let message =
                format!("`map_zip_with` cannot match keys of {} with keys of {}.", key.sql(), other_key.sql());
            mismatch("MAP_ZIP_WITH_DIFF_TYPES", message)
        })?;
        let fields = [("key", common.clone(), false), ("left", own, true), ("right", other, true)];
        let row = fields.into_iter().map(|(name, data_type, nullable)| StructField::new(name, data_type, nullable));
        b.kernel(
            [keyed_by(b, left, &common)?, keyed_by(b, right, &common)?],
            DataType::array(DataType::Struct(row.collect()), false),
        )
    })
    .kernel(zip);
    r.rule("$sort_maps", |b, [value]| {
        let result = value.data_type.clone();
        b.kernel([value], result)
    })
    .kernel(|_, arguments| sort_maps(&arguments.arrays[0]));
}

impl Binder {
    /// Like [`Self::key`], where only equality counts. Maps are equal whatever the order of their entries.
    pub fn grouping_key(&self, value: Typed) -> Result<Typed> {
        if value.data_type.contains(|inner| matches!(inner, DataType::Struct(own) if own.fields.is_empty())) {
            return Err(SparkError::unsupported("grouping by a struct with no fields"));
        } else if value.data_type.is_orderable() {
            return self.key(value);
        }
        if value.data_type.contains(|inner| *inner == DataType::Variant) {
            let message = format!("Rows cannot be grouped by \"{}\", which holds a VARIANT. Cast it.", value.sql);
            return Err(SparkError::analysis("GROUP_EXPRESSION_TYPE_IS_NOT_ORDERABLE", message));
        }
        self.call("$sort_maps", [value])
    }
}

/// Normalises values, and puts the entries of every map in them in the order of their keys.
fn sort_maps(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return normalize(array);
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| Ok(sort_maps(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_>>()?;
    let array = make_array(data.into_builder().child_data(children).build().or_spark()?);
    let Some(maps) = array.as_map_opt() else { return Ok(array) };
    let (keys, entries) = (comparable(maps.keys())?, entries_of(&array)?);
    let entries = entries.as_list::<i32>();
    as_map(&gather(entries.values(), maps.len(), maps.nulls().cloned(), |row, picks| {
        let start = picks.len();
        picks.extend(span(entries, row));
        picks[start..].sort_unstable_by_key(|&at| keys.row(at));
        Ok(())
    })?)
}

/// The types of a map's keys and values, and whether those can be null.
fn parts(b: &Bind, map: &Typed) -> Result<(DataType, DataType, bool)> {
    match map.data_type.clone() {
        DataType::Map { key, value, value_contains_null } => Ok((*key, *value, value_contains_null)),
        _ => Err(b.wrong_type(map, "a map")),
    }
}

fn map_type(key: DataType, value: DataType, holes: bool) -> Result<DataType> {
    if key.contains(|inner| matches!(inner, DataType::Map { .. } | DataType::Variant)) {
        return Err(mismatch("INVALID_MAP_KEY_TYPE", format!("{} cannot be the key of a map.", key.sql())));
    }
    Ok(DataType::map(key, value, holes))
}

/// The map that an array of pairs makes, and whether a pair can be null.
fn type_of_entries(b: &Bind, entries: &Typed) -> Result<(DataType, bool)> {
    match element_type(b, entries)? {
        (DataType::Struct(ref pair), holes) if let [key, value] = &pair.fields[..] => {
            Ok((map_type(key.data_type.clone(), value.data_type.clone(), value.nullable)?, holes))
        }
        _ => Err(b.wrong_type(entries, "an array of pairs")),
    }
}

fn keyed_by(b: &Bind, map: Typed, key: &DataType) -> Result<Typed> {
    let (_, value, holes) = parts(b, &map)?;
    b.cast(map, &DataType::map(key.clone(), value, holes))
}

/// Widens a map's keys and a key to look for, where a subscript would narrow the latter.
fn with_key(b: &Bind, map: Typed, key: Typed) -> Result<[Typed; 2]> {
    let common = parts(b, &map).ok().and_then(|(own, ..)| shared_type(b, &own, &key.data_type)).ok_or_else(|| {
        let message =
            format!("\"{}\" is {}, so it cannot be a key of {}.", key.sql, key.data_type.sql(), map.data_type.sql());
        mismatch("MAP_FUNCTION_DIFF_TYPES", message)
    })?;
    Ok([keyed_by(b, map, &common)?, b.cast(key, &common)?])
}

/// The last argument of the kernels that make maps.
fn last_wins(b: &Bind) -> Result<Typed> {
    const KEY: &str = "spark.sql.mapKeyDedupPolicy";
    match b.conf.get(KEY).unwrap_or_default().trim().to_uppercase().as_str() {
        policy @ ("EXCEPTION" | "LAST_WIN") => Ok(Typed::value(policy == "LAST_WIN", DataType::Boolean)),
        other => {
            let message = format!("{KEY} must be EXCEPTION or LAST_WIN, not {other}.");
            Err(SparkError::illegal_argument("INVALID_CONF_VALUE.OUT_OF_RANGE_OF_OPTIONS", message))
        }
    }
}

/// The maps that arrays of pairs make, with nothing in them that a slice or a null hides.
pub(crate) fn as_map(entries: &ArrayRef) -> Result<ArrayRef> {
    let list = trimmed(entries)?;
    let pairs = list.values().as_struct();
    map(list.offsets().clone(), pairs.column(0).clone(), pairs.column(1).clone(), list.nulls().cloned())
}

pub(crate) fn entries_of(maps: &ArrayRef) -> Result<ArrayRef> {
    let maps = maps.as_map();
    list(maps.offsets().clone(), Arc::new(maps.entries().clone()), maps.nulls().cloned())
}

fn map(offsets: OffsetBuffer<i32>, keys: ArrayRef, values: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let (key, value) = (keys.data_type().clone(), values.data_type().clone());
    let pairs = StructArray::try_new(entry_fields(key.clone(), value.clone()), vec![keys, values], None).or_spark()?;
    Ok(Arc::new(MapArray::try_new(entries(key, value), offsets, pairs, nulls, false).or_spark()?))
}

fn from_arrays(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (keys, values, nulls) =
        (trimmed(&arguments.arrays[0])?, arguments.arrays[1].as_list::<i32>(), arguments.nulls());
    make_map(arguments, keys.values(), values.values(), |row| {
        match (span(&keys, arguments.at(0, row)), span(values, arguments.at(1, row))) {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Ok(None),
            (keys, values) if keys.len() == values.len() => Ok(Some((keys, values.start))),
            _ => Err(SparkError::runtime("_LEGACY_ERROR_TEMP_2128", "A map needs as many values as keys.")),
        }
    })
}

/// `spans` says where a row's keys are and where its values begin, unless it is null.
fn make_map(
    arguments: &Arguments,
    keys: &ArrayRef,
    values: &ArrayRef,
    spans: impl Fn(usize) -> Result<Option<(Range<usize>, usize)>>,
) -> Result<ArrayRef> {
    let last_wins = arguments.arrays.last().is_some_and(|flag| flag.as_boolean().value(0));
    let (comparable, null_keys) = (comparable(keys)?, keys.logical_nulls());
    let (mut key_picks, mut value_picks, mut offsets, mut valid) = (vec![], vec![], vec![0], vec![]);
    let mut places = HashMap::<_, usize, RandomState>::default();
    for row in 0..arguments.rows {
        let spans = spans(row)?;
        valid.push(spans.is_some());
        places.clear();
        for (key, value) in spans.into_iter().flat_map(|(keys, first)| keys.zip(first as u32..)) {
            if null_keys.as_ref().is_some_and(|nulls| nulls.is_null(key)) {
                return Err(SparkError::runtime("NULL_MAP_KEY", "The key of a map cannot be null."));
            }
            match *places.entry(comparable.row(key)).or_insert(key_picks.len()) {
                place if place == key_picks.len() => {
                    key_picks.push(key as u32);
                    value_picks.push(value);
                }
                place if last_wins => value_picks[place] = value,
                _ => {
                    let key = arrow::util::display::array_value_to_string(keys, key).or_spark()?;
                    let cure = "To keep the last value, set spark.sql.mapKeyDedupPolicy to LAST_WIN";
                    return Err(SparkError::runtime(
                        "DUPLICATED_MAP_KEY",
                        format!("A map has the key {key} twice. {cure}."),
                    ));
                }
            }
        }
        offsets.push(key_picks.len() as i32);
    }
    let keys = normalize(&take(keys, &UInt32Array::from(key_picks), None).or_spark()?)?;
    let values = take(values, &UInt32Array::from(value_picks), None).or_spark()?;
    map(OffsetBuffer::new(offsets.into()), keys, values, Some(valid.into()))
}

/// Each key of either map, with its value in both.
fn zip(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let sides = arguments.arrays.iter().map(|maps| trimmed(&entries_of(maps)?)).collect::<Result<Vec<ListArray>>>()?;
    let column = |side: usize, at| sides[side].values().as_struct().column(at);
    let keys = concat(&[column(0, 0), column(1, 0)]).or_spark()?;
    let (comparable, nulls) = (comparable(&keys)?, arguments.nulls());
    let (mut picks, mut offsets) = (Vec::<[Option<u32>; 3]>::new(), vec![0]);
    let mut places = HashMap::<_, usize, RandomState>::default();
    for row in 0..arguments.rows {
        places.clear();
        for side in (0..2).filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            for at in span(&sides[side], arguments.at(side, row)) {
                let key = side * column(0, 0).len() + at;
                let place = *places.entry(comparable.row(key)).or_insert(picks.len());
                picks.extend((place == picks.len()).then_some([Some(key as u32), None, None]));
                picks[place][side + 1].get_or_insert(at as u32);
            }
        }
        offsets.push(picks.len() as i32);
    }
    let columns = [&keys, column(0, 1), column(1, 1)].into_iter().enumerate();
    let columns =
        columns.map(|(at, values)| take(values, &picks.iter().map(|pick| pick[at]).collect::<UInt32Array>(), None));
    let rows = make_struct(call, columns.collect::<Result<_, _>>().or_spark()?, None, picks.len())?;
    list(OffsetBuffer::new(offsets.into()), rows, nulls)
}

//! Functions of arrays. Most choose positions among the elements, which one `take` then gathers, whatever their type.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, Int64Array, ListArray, UInt32Array, make_comparator, new_empty_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, concat, interleave, take};
use arrow::datatypes::{DataType as Arrow, Int32Type};
use arrow::row::{RowConverter, Rows, SortField};
use firesteel_plan::{DataType, ErrorClass, Literal, Result, SparkError};

use super::normalize;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::error::{OrSpark, cure, mismatch};
use crate::registry::Registry;
use crate::typed::{Typed, any_nullable};
use crate::types::{TypeClass, item};

/// The most elements that a function may make for one batch of rows.
const MAX_ELEMENTS: usize = 1 << 28;

pub(super) fn register(r: &mut Registry) {
    r.variadic("array", 0, |b, elements| {
        let (elements, common) = b.unify(elements, "array")?;
        let result = DataType::array(common, any_nullable(&elements));
        Ok(b.kernel(elements, result)?.with_nullable(false))
    })
    .kernel(make_array)
    .reads_nulls();
    r.rule("array_size", |b, [array]| {
        element_type(b, &array)?;
        b.kernel([array], DataType::Integer)
    })
    .kernel(|_, arguments| {
        let list = arguments.arrays[0].as_list::<i32>();
        Ok(Arc::new(Int32Array::new(
            list.offsets().lengths().map(|length| length as i32).collect(),
            list.nulls().cloned(),
        )))
    });
    r.rule("size cardinality", |b, [value]| {
        let array = match value.data_type {
            DataType::Map { .. } => b.call("map_keys", [value])?,
            DataType::Null => {
                let arrays = b.call("array", [value.clone()])?.data_type;
                b.cast(value, &arrays)?
            }
            _ => value,
        };
        let size = b.call("array_size", [array])?;
        if b.ansi() { Ok(size) } else { b.call("coalesce", [size, Typed::int(-1)]) }
    });

    r.rule("$subscript $element_at", |b, [array, index]| {
        let element = element_type(b, &array)?.0;
        if !index.data_type.is_integral() && !matches!(index.data_type, DataType::Null | DataType::String) {
            return Err(b.wrong_type(&index, "an integer"));
        }
        b.kernel([array, b.cast(index, &DataType::Integer)?], element)
    })
    .kernel(element_at)
    .fallible()
    .nullable();
    r.rule("get", |b, arguments: [Typed; 2]| b.with_mode(Mode::Try).call("$subscript", arguments));
    r.rule("element_at try_element_at", |b, [value, key]| match value.data_type {
        DataType::Map { .. } => b.call("$map_value", [value, key]),
        _ => b.with_mode(if b.name == "element_at" { b.mode } else { Mode::Try }).call("$element_at", [value, key]),
    });
    r.rule("slice", |b, [array, start, length]| {
        same_type(b, [array, b.coerce(start, &DataType::Integer)?, b.coerce(length, &DataType::Integer)?])
    })
    .kernel(slice)
    .fallible();
    r.rule("reverse", |b, [value]| match value.data_type {
        DataType::Array { .. } => same_type(b, [value]),
        _ => b.call("$reverse", [value]),
    })
    .kernel(|_, arguments| select_elements(&arguments.arrays[0], |_, span, picks| picks.extend(span.rev())));
    r.rule("sort_array", |b, [array, ascending]| {
        b.key(array.clone())?;
        same_type(b, [array, b.constant(b.coerce(ascending, &DataType::Boolean)?)?])
    })
    .kernel(sort)
    .defaults(&[Literal::Boolean(true)]);
    r.rule("array_sort", |b, [array]| {
        b.key(array.clone())?;
        same_type(b, [array, Typed::value(true, DataType::Boolean)])
    })
    .kernel(sort)
    .prints(|name, arguments| {
        // Spark prints the comparator that it supplies, which puts nulls last.
        let branches = ["((_ IS NULL) AND (_ IS NULL)), 0", "(_ IS NULL), 1", "(_ IS NULL), -1", "(_ < _), -1"];
        let order =
            branches.iter().rfold("(IF((_ > _), 1, 0))".to_owned(), |rest, first| format!("(IF({first}, {rest}))"));
        let comparator = format!("lambdafunction({order}, _, _)").replace('_', "namedlambdavariable()");
        format!("{name}({}, {comparator})", arguments.concat())
    });
    r.rule("array_max array_min", |b, [array]| {
        let sorted = b.call(
            "sort_array",
            [b.call("array_compact", [array])?, Typed::value(b.name == "array_min", DataType::Boolean)],
        )?;
        b.call("get", [sorted, Typed::int(0)])
    });
    r.rule("array_compact", |b, [array]| {
        let result = DataType::array(element_type(b, &array)?.0, false);
        b.kernel([array], result)
    })
    .kernel(|_, arguments| {
        let nulls = arguments.arrays[0].as_list::<i32>().values().logical_nulls();
        let valid = |at: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at));
        select_elements(&arguments.arrays[0], |_, span, picks| picks.extend(span.filter(valid)))
    });
    r.rule("flatten", |b, [arrays]| match element_type(b, &arrays)? {
        (inner @ DataType::Array { .. }, holes) => {
            Ok(b.kernel([arrays.clone()], inner)?.with_nullable(arrays.nullable || holes))
        }
        _ => Err(b.wrong_type(&arrays, "an array of arrays")),
    })
    .kernel(flatten);
    r.rule("array_append array_prepend", |b, [array, element]| {
        let (array, element) = with_element(b, array, element)?;
        let one = b.call("array", [element.with_nullable(true)])?;
        b.call("concat", if b.name == "array_append" { [array, one] } else { [one, array] })
    });
    r.rule("array_join", |b, [array, separator]| join(b, array, separator, None));
    r.rule("array_join", |b, [array, separator, for_null]| join(b, array, separator, Some(for_null)));
    r.rule("$fill", |b, [array, value]| same_type(b, [array, value])).kernel(fill);
    r.rule("array_repeat", |b, [element, count]| {
        let count = b.coerce(count, &DataType::Integer)?;
        let (result, nullable) = (DataType::array(element.data_type.clone(), element.nullable), count.nullable);
        Ok(b.kernel([element, count], result)?.with_nullable(nullable))
    })
    .kernel(repeat)
    .reads_nulls();
    register_searches(r);
}

fn register_searches(r: &mut Registry) {
    r.rule("array_position", |b, [array, element]| {
        let (array, element) = with_element(b, array, element)?;
        b.kernel([b.key(array)?, b.key(element)?], DataType::Long)
    })
    .kernel(|_, arguments| {
        let (list, nulls) = (arguments.arrays[0].as_list::<i32>(), arguments.nulls());
        let compare = make_comparator(list.values(), &arguments.arrays[1], SortOptions::default()).or_spark()?;
        let find = |row| span(list, arguments.at(0, row)).position(|at| compare(at, arguments.at(1, row)).is_eq());
        Ok(Arc::new(Int64Array::new(
            (0..arguments.rows).map(|row| find(row).map_or(0, |at| at as i64 + 1)).collect(),
            nulls,
        )))
    });
    r.rule("array_contains", |b, [array, element]| {
        let size = |array| b.call("array_size", [array]);
        let has_null = b.call("<", [size(b.call("array_compact", [array.clone()])?)?, size(array.clone())?])?;
        let holes = element_type(b, &array)?.1;
        let found = b.call(">", [b.call("array_position", [array, element])?, Typed::long(0)])?;
        // A null among the elements might have been the one.
        if holes {
            b.call("or", [found, b.call("and", [has_null, Typed::null(&DataType::Boolean)?])?])
        } else {
            Ok(found)
        }
    });
    r.rule("arrays_overlap", |b, [left, right]| {
        let size = |array| b.call("array_size", [array]);
        let known = |array| b.call("array_compact", [array]);
        let any = |count| b.call(">", [count, Typed::int(0)]);
        let shared = any(size(b.call("array_intersect", [known(left.clone())?, right.clone()])?)?)?;
        // A null might be shared, unless either array is empty.
        let both = b.call("array_union", [left.clone(), right.clone()])?;
        let has_null = b.call("<", [size(known(both.clone())?)?, size(both)?])?;
        let unknown = b.call("and", [has_null, b.call("and", [any(size(left)?)?, any(size(right)?)?])?])?;
        let certain = b.call("or", [shared.clone(), b.call("not", [unknown])?])?;
        Ok(shared.only_if(certain.expr))
    });
    r.rule("array_remove", |b, [array, element]| {
        let (array, element) = with_element(b, array, element)?;
        same_type(b, [array, b.key(element)?])
    })
    .kernel(|_, arguments| {
        let array =
            arrow::compute::nullif(&arguments.full(0)?, &arrow::compute::is_null(&arguments.full(1)?).or_spark()?)
                .or_spark()?;
        let values = normalize(array.as_list::<i32>().values())?;
        let compare = make_comparator(&values, &arguments.arrays[1], SortOptions::default()).or_spark()?;
        select_elements(&array, |row, span, picks| {
            picks.extend(span.filter(|&at| compare(at, arguments.at(1, row)).is_ne()));
        })
    });
    r.rule("array_distinct", |b, [array]| same_type(b, [array])).kernel(set_operation);
    r.rule("array_union", |b, arrays: [Typed; 2]| {
        b.call("array_distinct", [b.call("flatten", [b.call("array", arrays)?])?])
    });
    r.rule("array_intersect array_except", |b, arrays: [Typed; 2]| {
        let holes = [element_type(b, &arrays[0])?.1, element_type(b, &arrays[1])?.1];
        let (arrays, _) = b.unify(arrays.into(), b.name)?;
        let result =
            DataType::array(element_type(b, &arrays[0])?.0, holes[0] && (holes[1] || b.name == "array_except"));
        b.kernel(arrays, result)
    })
    .kernel(set_operation);
}

/// The type of an array's elements, and whether they can be null.
pub(crate) fn element_type(b: &Bind, array: &Typed) -> Result<(DataType, bool)> {
    match &array.data_type {
        DataType::Array { element, contains_null } => Ok((element.as_ref().clone(), *contains_null)),
        _ => Err(b.wrong_type(array, "an array")),
    }
}

/// A call whose result has the type of its first argument, an array.
fn same_type<const N: usize>(b: &Bind, arguments: [Typed; N]) -> Result<Typed> {
    element_type(b, &arguments[0])?;
    let result = arguments[0].data_type.clone();
    b.kernel(arguments, result)
}

fn with_element(b: &Bind, array: Typed, element: Typed) -> Result<(Typed, Typed)> {
    let (own, holes) = element_type(b, &array)?;
    let common = b.wider_type_without_strings(&own, &element.data_type).ok_or_else(|| {
        let (array, element) = (array.data_type.sql(), element.data_type.sql());
        mismatch(
            "ARRAY_FUNCTION_DIFF_TYPES",
            format!("`{}` cannot match {element} with the elements of {array}.", b.name),
        )
    })?;
    Ok((b.cast(array, &DataType::array(common.clone(), holes))?, b.cast(element, &common)?))
}

fn join(b: &Bind, array: Typed, separator: Typed, for_null: Option<Typed>) -> Result<Typed> {
    element_type(b, &array)?;
    let mut array = b.cast(array, &DataType::array(DataType::String, true))?;
    if let Some(for_null) = for_null {
        array = b.call("$fill", [array, b.coerce(for_null, &DataType::String)?])?;
    }
    let (present, nullable) = (array.is_not_null(), array.nullable || separator.nullable);
    Ok(b.call("concat_ws", [separator, array])?.only_if(present).with_nullable(nullable))
}

pub(super) fn span(list: &ListArray, row: usize) -> Range<usize> {
    list.offsets()[row] as usize..list.offsets()[row + 1] as usize
}

/// A list for each valid row, of the `values` at the positions that `pick` adds.
fn gather(
    values: &ArrayRef,
    rows: usize,
    nulls: Option<NullBuffer>,
    mut pick: impl FnMut(usize, &mut Vec<usize>) -> Result<()>,
) -> Result<ArrayRef> {
    let (mut picks, mut offsets) = (vec![], vec![0]);
    for row in 0..rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            pick(row, &mut picks)?;
        }
        offsets.push(limited(picks.len())? as i32);
    }
    let values =
        take(values, &UInt32Array::from_iter_values(picks.into_iter().map(|at| at as u32)), None).or_spark()?;
    Ok(Arc::new(
        ListArray::try_new(item(values.data_type().clone()), OffsetBuffer::new(offsets.into()), values, nulls)
            .or_spark()?,
    ))
}

/// For each array, the elements that `pick` chooses, given the row and where its elements are.
fn select_elements(array: &ArrayRef, mut pick: impl FnMut(usize, Range<usize>, &mut Vec<usize>)) -> Result<ArrayRef> {
    let list = array.as_list::<i32>();
    gather(list.values(), list.len(), list.nulls().cloned(), |row, picks| {
        pick(row, span(list, row), picks);
        Ok(())
    })
}

pub(super) fn limited(elements: usize) -> Result<usize> {
    if elements > MAX_ELEMENTS {
        let message = format!("The arrays of one batch of rows may hold at most {MAX_ELEMENTS} elements.");
        return Err(SparkError::runtime("COLLECTION_SIZE_LIMIT_EXCEEDED.PARAMETER", message));
    }
    Ok(elements)
}

/// The offset of a position that counts from 1, or from the end if it is negative.
pub(super) fn position(index: i32, length: usize) -> Result<Option<usize>> {
    match index {
        0 => {
            Err(SparkError::runtime("INVALID_INDEX_OF_ZERO", "Positions count from 1, or back from -1. There is no 0."))
        }
        1.. => Ok(Some(index as usize - 1).filter(|&at| at < length)),
        _ => Ok(length.checked_sub(index.unsigned_abs() as usize)),
    }
}

fn make_array(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (columns, count): (Vec<_>, _) = (arguments.arrays.iter().map(AsRef::as_ref).collect(), arguments.arrays.len());
    let picks: Vec<_> =
        (0..arguments.rows).flat_map(|row| (0..count).map(move |column| (column, arguments.at(column, row)))).collect();
    let values = if count == 0 { new_empty_array(&Arrow::Null) } else { interleave(&columns, &picks).or_spark()? };
    let offsets = OffsetBuffer::from_repeated_length(count, arguments.rows);
    Ok(Arc::new(ListArray::try_new(item(values.data_type().clone()), offsets, values, None).or_spark()?))
}

fn element_at(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (list, indexes) = (arguments.arrays[0].as_list::<i32>(), arguments.arrays[1].as_primitive::<Int32Type>());
    let (nulls, from_zero) = (arguments.nulls(), call.name == "$subscript");
    let picks = (0..arguments.rows).map(|row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        let (mut span, index) = (span(list, arguments.at(0, row)), indexes.value(arguments.at(1, row)));
        let length = span.len();
        let offset = if from_zero { usize::try_from(index).ok() } else { position(index, length)? };
        match offset.and_then(|offset| span.nth(offset)) {
            Some(at) => Ok(Some(at as u32)),
            None => call.fail(|| {
                let (suffix, instead) = if from_zero { ("", "get") } else { ("_IN_ELEMENT_AT", "try_element_at") };
                let message = format!("An array of {length} elements has no index {index}. {}", cure(instead));
                SparkError::new(ErrorClass::ArrayIndexOutOfBounds, format!("INVALID_ARRAY_INDEX{suffix}"), message)
            }),
        }
    });
    take(list.values(), &picks.collect::<Result<UInt32Array>>()?, None).or_spark()
}

fn slice(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let list = arguments.arrays[0].as_list::<i32>();
    gather(list.values(), arguments.rows, arguments.nulls(), |row, picks| {
        let [start, length] =
            [1, 2].map(|at| arguments.arrays[at].as_primitive::<Int32Type>().value(arguments.at(at, row)));
        if start == 0 || length < 0 {
            let condition = if start == 0 { "INVALID_PARAMETER_VALUE.START" } else { "INVALID_PARAMETER_VALUE.LENGTH" };
            return Err(SparkError::runtime(
                condition,
                "`slice` needs a start other than 0, and a length of 0 or more.",
            ));
        }
        let span = span(list, arguments.at(0, row));
        let skipped = position(start, span.len())?.unwrap_or(span.len());
        picks.extend(span.skip(skipped).take(length as usize));
        Ok(())
    })
}

/// Values as bytes that compare as Spark compares the values.
pub(super) fn comparable(values: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())]).or_spark()?;
    converter.convert_columns(&[normalize(values)?]).or_spark()
}

fn sort(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (keys, ascending) =
        (comparable(arguments.arrays[0].as_list::<i32>().values())?, arguments.arrays[1].as_boolean().value(0));
    let nulls_to_move =
        arguments.arrays[0].as_list::<i32>().values().logical_nulls().filter(|_| call.name == "array_sort");
    select_elements(&arguments.arrays[0], |_, span, picks| {
        let start = picks.len();
        picks.extend(span);
        picks[start..]
            .sort_by(|&a, &b| if ascending { keys.row(a).cmp(&keys.row(b)) } else { keys.row(b).cmp(&keys.row(a)) });
        if let Some(nulls) = nulls_to_move.as_ref() {
            picks[start..].sort_by_key(|&at| nulls.is_null(at));
        }
    })
}

/// The distinct elements of the first array: all, or those that are in the second, or those that are not.
fn set_operation(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let lists: Vec<_> = arguments.arrays.iter().map(|array| array.as_list::<i32>()).collect();
    let keys = lists.iter().map(|list| comparable(list.values())).collect::<Result<Vec<_>>>()?;
    gather(lists[0].values(), arguments.rows, arguments.nulls(), |row, picks| {
        let others = lists.get(1).into_iter().flat_map(|list| span(list, arguments.at(1, row)));
        let mut set: HashSet<_> = others.map(|at| keys[1].row(at)).collect();
        picks.extend(span(lists[0], arguments.at(0, row)).filter(|&at| match call.name.as_str() {
            "array_intersect" => set.remove(&keys[0].row(at)),
            _ => set.insert(keys[0].row(at)),
        }));
        Ok(())
    })
}

fn flatten(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let outer = arguments.arrays[0].as_list::<i32>();
    let inner = outer.values().as_list::<i32>();
    let valid = (0..outer.len()).map(|row| outer.is_valid(row) && span(outer, row).all(|at| inner.is_valid(at)));
    gather(inner.values(), outer.len(), Some(valid.collect()), |row, picks| {
        picks.extend(span(outer, row).flat_map(|at| span(inner, at)));
        Ok(())
    })
}

/// Puts the second argument in place of null elements.
fn fill(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let list = arguments.arrays[0].as_list::<i32>();
    let own = list.values();
    gather(&concat(&[own, &arguments.arrays[1]]).or_spark()?, arguments.rows, arguments.nulls(), |row, picks| {
        let filler = own.len() + arguments.at(1, row);
        picks.extend(span(list, arguments.at(0, row)).map(|at| if own.is_valid(at) { at } else { filler }));
        Ok(())
    })
}

fn repeat(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let counts = arguments.full(1)?;
    gather(&arguments.arrays[0], arguments.rows, counts.nulls().cloned(), |row, picks| {
        let count = counts.as_primitive::<Int32Type>().value(row).max(0) as usize;
        picks.resize(limited(picks.len() + count)?, arguments.at(0, row));
        Ok(())
    })
}

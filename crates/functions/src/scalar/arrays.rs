//! Functions of arrays. Most choose positions among the elements, which one `take` then gathers, whatever their type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, StringViewBuilder, UInt32Array, new_empty_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::{DataType as Arrow, Int32Type};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use firesteel_plan::{DataType, ErrorClass, Result, SparkError};

use super::documents::text;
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
    r.rule("array_size", |b, [array]| b.kernel([as_array(b, array)?], DataType::Integer)).kernel(|_, arguments| {
        let list = arguments.arrays[0].as_list::<i32>();
        Ok(Arc::new(Int32Array::new(
            list.offsets().lengths().map(|length| length as i32).collect(),
            list.nulls().cloned(),
        )))
    });
    r.rule("size cardinality", |b, [value]| {
        let array =
            if matches!(value.data_type, DataType::Map { .. }) { b.call("map_entries", [value])? } else { value };
        let size = b.call("array_size", [array])?;
        let is_legacy = !b.ansi() && b.conf.flag("spark.sql.legacy.sizeOfNull");
        if is_legacy { b.call("coalesce", [size, Typed::int(-1)]) } else { Ok(size) }
    });

    r.rule("$subscript $element_at", bind_element_at).kernel(element_at).fallible();
    r.rule("get", |b, [array, index]| {
        b.with_mode(Mode::Try).call("$subscript", [array, b.coerce(index, &DataType::Integer)?])
    });
    r.rule("element_at try_element_at", |b, [value, key]| match value.data_type {
        DataType::Map { .. } => b.call("$map_element", [value, key]),
        _ if matches!(key.data_type, DataType::Long | DataType::Null) => Err(b.wrong_type(&key, "INT")),
        _ => b.with_mode(if b.name == "element_at" { b.mode } else { Mode::Try }).call("$element_at", [value, key]),
    });
    r.rule("slice", |b, [array, start, length]| {
        same_type(b, [as_array(b, array)?, b.coerce(start, &DataType::Integer)?, b.coerce(length, &DataType::Integer)?])
    })
    .kernel(slice)
    .fallible();
    r.rule("reverse", |b, [value]| match value.data_type {
        DataType::Array { .. } => same_type(b, [value]),
        _ => b.call("$reverse", [value]),
    })
    .kernel(|_, arguments| select_elements(&arguments.arrays[0], |_, span, picks| picks.extend(span.rev())));
    r.rule("array_compact", |b, [array]| {
        let array = as_array(b, array)?;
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
        element_type(b, &array)?;
        b.call("array_insert", [array, Typed::int(if b.name == "array_append" { -1 } else { 1 }), element])
    });
    r.rule("array_insert", |b, [array, position, element]| {
        let is_narrow = matches!(position.data_type, DataType::Byte | DataType::Short) && !b.ansi();
        let position = if is_narrow { b.cast(position, &DataType::Integer)? } else { position };
        if position.data_type != DataType::Integer {
            return Err(b.wrong_type(&position, "INT"));
        }
        let (array, element) = with_element(b, array, element)?;
        let (result, nullable) =
            (DataType::array(element.data_type.clone(), true), array.nullable || position.nullable);
        let safe = matches!(position.as_integer(), Some(-1 | 1));
        Ok(b.kernel_if_safe(vec![array, position, element], result, safe)?.with_nullable(nullable))
    })
    .kernel(insert)
    .fallible()
    .reads_nulls();
    r.rule("array_join", |b, [array, separator]| join(b, array, separator, None));
    r.rule("array_join", |b, [array, separator, for_null]| join(b, array, separator, Some(for_null)));
    r.rule("$array_join", |b, arguments: [Typed; 2]| b.kernel(arguments, DataType::String)).kernel(joined);
    r.rule("$fill", |b, [array, value]| same_type(b, [array, value])).kernel(fill);
    r.rule("array_repeat", |b, [element, count]| {
        b.expect(&count, |own| matches!(own, DataType::Byte | DataType::Short | DataType::Integer), "INT")?;
        let count = b.cast(count, &DataType::Integer)?;
        let (result, nullable) = (DataType::array(element.data_type.clone(), element.nullable), count.nullable);
        Ok(b.kernel([element, count], result)?.with_nullable(nullable))
    })
    .kernel(repeat)
    .reads_nulls();
}

/// The type of an array's elements, and whether they can be null.
pub(crate) fn element_type(b: &Bind, array: &Typed) -> Result<(DataType, bool)> {
    match &array.data_type {
        DataType::Array { element, contains_null } => Ok((element.as_ref().clone(), *contains_null)),
        _ => Err(b.wrong_type(array, "an array")),
    }
}

/// An array, for which a plain `NULL` will do.
pub(crate) fn as_array(b: &Bind, value: Typed) -> Result<Typed> {
    match value.data_type {
        DataType::Null => b.cast(value, &DataType::array(DataType::Null, true)),
        _ => element_type(b, &value).map(|_| value),
    }
}

/// A call whose result has the type of its first argument, an array.
pub(super) fn same_type<const N: usize>(b: &Bind, arguments: [Typed; N]) -> Result<Typed> {
    element_type(b, &arguments[0])?;
    let result = arguments[0].data_type.clone();
    b.kernel(arguments, result)
}

fn bind_element_at(b: &Bind, [array, index]: [Typed; 2]) -> Result<Typed> {
    let (element, holes) = element_type(b, &array)?;
    b.expect(&index, TypeClass::is_integral, "an integer")?;
    let index = b.with_mode(Mode::Legacy).cast(index, &DataType::Integer)?;
    // At a constant index, Spark rules out nulls only for an array whose elements are written out.
    let is_present = match (index.as_integer(), array.literal_length()) {
        (Some(at), Some(length)) if b.name == "$subscript" => (0..length).contains(&at),
        (Some(at), Some(length)) => (1..=length).contains(&at.abs()),
        (Some(_), None) => false,
        (None, _) => b.mode == Mode::Ansi,
    };
    let found = b.kernel([array, index], element)?;
    Ok(Typed { nullable: found.nullable || holes || !is_present, ..found })
}

impl Typed {
    /// The number of elements, if this is a call of `array`.
    fn literal_length(&self) -> Option<i64> {
        match &self.expr {
            Expr::Literal(ScalarValue::List(one), _) if self.sql.starts_with("array(") => {
                Some(one.value_length(0).into())
            }
            Expr::ScalarFunction(call) if call.name() == "array" => Some(call.args.len() as i64),
            _ => None,
        }
    }
}

/// The type in which the elements of arrays or the keys of maps meet other values. Most functions widen no decimal, and
/// in every mode let an integer become a float.
pub(super) fn shared_type(b: &Bind, own: &DataType, other: &DataType) -> Option<DataType> {
    if matches!(b.name, "array_contains" | "map_contains_key" | "$zip_maps") {
        return b.wider_type_without_strings(own, other);
    }
    let keeps = |common: &DataType| [own, other].iter().all(|side| !side.is_decimal() || *side == common);
    b.with_mode(Mode::Legacy).wider_type_without_strings(own, other).filter(keeps)
}

pub(super) fn with_element(b: &Bind, array: Typed, element: Typed) -> Result<(Typed, Typed)> {
    let own = element_type(b, &array).ok();
    let Some((common, holes)) = own.and_then(|(own, holes)| Some((shared_type(b, &own, &element.data_type)?, holes)))
    else {
        let (array, element) = (array.data_type.sql(), element.data_type.sql());
        let message =
            format!("`{}` needs an array and a value of its elements' type, not {array} and {element}.", b.name);
        return Err(mismatch("ARRAY_FUNCTION_DIFF_TYPES", message));
    };
    Ok((b.cast(array, &DataType::array(common.clone(), holes))?, b.cast(element, &common)?))
}

fn join(b: &Bind, array: Typed, separator: Typed, for_null: Option<Typed>) -> Result<Typed> {
    let array = as_array(b, array)?;
    if element_type(b, &array)?.0.is_nested() {
        return Err(b.wrong_type(&array, "an array of strings"));
    }
    let mut array = b.cast(array, &DataType::array(DataType::String, true))?;
    if let Some(for_null) = for_null {
        array = b.call("$fill", [array, text(b, for_null)?])?;
    }
    b.call("$array_join", [array, text(b, separator)?])
}

pub(crate) fn span(list: &ListArray, row: usize) -> Range<usize> {
    list.offsets()[row] as usize..list.offsets()[row + 1] as usize
}

pub(crate) fn list(offsets: OffsetBuffer<i32>, values: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(Arc::new(ListArray::try_new(item(values.data_type().clone()), offsets, values, nulls).or_spark()?))
}

/// The same arrays, without the values that slicing leaves behind or that a null hides.
pub(crate) fn trimmed(arrays: &ArrayRef) -> Result<ListArray> {
    let own = arrays.as_list::<i32>();
    let (first, last) = (own.offsets()[0] as usize, own.offsets()[own.len()] as usize);
    let trimmed = if own.null_count() > 0 && (0..own.len()).any(|row| own.is_null(row) && own.value_length(row) > 0) {
        select_elements(arrays, |_, span, picks| picks.extend(span))?
    } else if last - first < own.values().len() {
        list(
            OffsetBuffer::from_lengths(own.offsets().lengths()),
            own.values().slice(first, last - first),
            own.nulls().cloned(),
        )?
    } else {
        arrays.clone()
    };
    Ok(trimmed.as_list().clone())
}

/// A list for each valid row, of the `values` at the positions that `pick` adds.
pub(crate) fn gather(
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
    list(OffsetBuffer::new(offsets.into()), values, nulls)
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
    list(OffsetBuffer::from_repeated_length(count, arguments.rows), values, None)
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

/// A position beyond either end pads the array with nulls.
fn insert(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (arrays, positions) = (arguments.full(0)?, arguments.full(1)?);
    let (arrays, positions) = (trimmed(&arrays)?, positions.as_primitive::<Int32Type>());
    let (own, added) = (arrays.values(), &arguments.arrays[2]);
    let values = concat(&[own, added, &new_null_array(own.data_type(), 1)]).or_spark()?;
    gather(&values, arguments.rows, NullBuffer::union(arrays.nulls(), positions.nulls()), |row, picks| {
        let (span, index, start) = (span(&arrays, row), positions.value(row), picks.len());
        position(index, 0)?;
        let length = (span.len() + 1).max(index.unsigned_abs() as usize);
        limited(start + length)?;
        let padding = std::iter::repeat_n(values.len() - 1, length - 1 - span.len());
        if index > 0 {
            picks.extend(span.chain(padding))
        } else {
            picks.extend(padding.chain(span))
        }
        picks.insert(start + position(index, length)?.unwrap_or(0), own.len() + arguments.at(2, row));
        Ok(())
    })
}

fn joined(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (arrays, separators) = (arguments.arrays[0].as_list::<i32>(), arguments.arrays[1].as_string_view());
    let (strings, nulls) = (arrays.values().as_string_view(), arguments.nulls());
    let (mut results, mut text) = (StringViewBuilder::with_capacity(arguments.rows), String::new());
    for row in 0..arguments.rows {
        text.clear();
        for (count, at) in span(arrays, arguments.at(0, row)).filter(|&at| strings.is_valid(at)).enumerate() {
            text.extend([if count > 0 { separators.value(arguments.at(1, row)) } else { "" }, strings.value(at)]);
        }
        results.append_option(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(&text));
    }
    Ok(Arc::new(results.finish()))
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

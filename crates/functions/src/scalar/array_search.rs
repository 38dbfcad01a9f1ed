//! Functions that compare an array's elements: searches, sorts and sets.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DynComparator, Int64Array, ListArray, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, take};
use datafusion::logical_expr::SortExpr;
use firesteel_plan::{DataType, Literal, Result};
use foldhash::fast::RandomState;

use super::arrays::{as_array, comparable, element_type, gather, same_type, shared_type, span, trimmed, with_element};
use super::normalize;
use crate::Binder;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::collation::keys;
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::typed::{Typed, any_nullable};
use crate::types::TypeClass;

pub(super) fn register(r: &mut Registry) {
    r.rule("array_position", |b, [array, element]| {
        no_void(b, &array)?;
        element_type(b, &array)?;
        b.kernel(searched(b, array, element)?, DataType::Long)
    })
    .kernel(|call, arguments| {
        let (list, compare) = comparator(call, arguments)?;
        let find = |row| span(&list, arguments.at(0, row)).position(|at| compare(at, arguments.at(1, row)).is_eq());
        let positions = (0..arguments.rows).map(|row| find(row).map_or(0, |at| at as i64 + 1));
        Ok(Arc::new(Int64Array::new(positions.collect(), arguments.nulls())))
    });
    r.rule("array_contains", |b, [array, element]| {
        no_void(b, &array).and(no_void(b, &element))?;
        let (holes, arguments) = (element_type(b, &array)?.1, searched(b, array, element)?);
        let nullable = holes || any_nullable(&arguments);
        Ok(b.kernel(arguments, DataType::Boolean)?.with_nullable(nullable))
    })
    .kernel(|call, arguments| {
        let (list, compare) = comparator(call, arguments)?;
        let has_null = null_finder(&list);
        three_valued(arguments, |row| {
            let own = arguments.at(0, row);
            (span(&list, own).any(|at| compare(at, arguments.at(1, row)).is_eq()), has_null(own))
        })
    });
    r.rule("array_remove", |b, [array, element]| same_type(b, searched(b, array, element)?)).kernel(
        |call, arguments| {
            let (list, compare) = comparator(call, arguments)?;
            gather(list.values(), arguments.rows, arguments.nulls(), |row, picks| {
                picks.extend(span(&list, arguments.at(0, row)).filter(|&at| compare(at, arguments.at(1, row)).is_ne()));
                Ok(())
            })
        },
    );
    r.rule("array_max array_min", |b, [array]| {
        let array = ordered(b, array)?;
        let element = element_type(b, &array)?.0;
        b.kernel([array], element)
    })
    .kernel(extreme)
    .nullable();

    r.rule("sort_array", |b, [array, ascending]| {
        b.expect(&ascending, |own| *own == DataType::Boolean, "BOOLEAN")?;
        same_type(b, [ordered(b, array)?, b.constant(b.cast(ascending, &DataType::Boolean)?)?])
    })
    .kernel(sort)
    .defaults(&[Literal::Boolean(true)]);
    r.rule("array_sort", |b, [array]| same_type(b, [ordered(b, array)?, Typed::value(true, DataType::Boolean)]))
        .kernel(sort)
        .prints(|name, arguments| {
            // Spark prints the comparator that it supplies, which puts nulls last.
            let branches = ["((_ IS NULL) AND (_ IS NULL)), 0", "(_ IS NULL), 1", "(_ IS NULL), -1", "(_ < _), -1"];
            let order =
                branches.iter().rfold("(IF((_ > _), 1, 0))".to_owned(), |rest, first| format!("(IF({first}, {rest}))"));
            let comparator = format!("lambdafunction({order}, _, _)").replace('_', "namedlambdavariable()");
            format!("{name}({}, {comparator})", arguments.concat())
        });

    r.rule("array_distinct", |b, [array]| same_type(b, [ordered(b, array)?])).kernel(set_operation);
    r.rule("array_union", |b, arrays| b.call("array_distinct", [b.call("concat", alike(b, arrays)?.0)?]));
    r.rule("array_intersect array_except", |b, arrays| {
        let (arrays, holes) = alike(b, arrays)?;
        let result =
            DataType::array(element_type(b, &arrays[0])?.0, holes[0] && (holes[1] || b.name == "array_except"));
        b.kernel(arrays, result)
    })
    .kernel(set_operation);
    r.rule("arrays_overlap", |b, arrays| {
        let (arrays, holes) = alike(b, arrays)?;
        let nullable = any_nullable(&arrays) || holes.contains(&true);
        Ok(b.kernel(arrays, DataType::Boolean)?.with_nullable(nullable))
    })
    .kernel(overlap);
}

impl Binder {
    /// `nulls_first` is about whole values. A null within one is always the least, but Arrow would move those too.
    pub fn sort_key(&self, value: Typed, ascending: bool, nulls_first: bool) -> Result<SortExpr> {
        let mut key = self.key(value)?;
        if key.data_type.is_nested() && ascending != nulls_first {
            key = self.call("$bytes", [key])?;
        }
        Ok(key.expr.sort(ascending, nulls_first))
    }
}

pub(super) fn no_void(b: &Bind, argument: &Typed) -> Result<()> {
    if argument.data_type == DataType::Null {
        return Err(mismatch("NULL_TYPE", format!("`{}` cannot take a NULL that has no type. Cast it.", b.name)));
    }
    Ok(())
}

/// An array whose elements can be compared.
fn ordered(b: &Bind, array: Typed) -> Result<Typed> {
    let array = as_array(b, array)?;
    b.key(Typed::null(&array.data_type)?.printed(array.sql.clone()))?;
    Ok(array)
}

fn searched(b: &Bind, array: Typed, element: Typed) -> Result<[Typed; 2]> {
    let (array, element) = with_element(b, array, element)?;
    Ok([ordered(b, array)?, element])
}

/// Two arrays with one type of element, and whether each can hold nulls.
fn alike(b: &Bind, [left, right]: [Typed; 2]) -> Result<([Typed; 2], [bool; 2])> {
    if let (Ok((own, holes)), Ok((other, other_holes))) = (element_type(b, &left), element_type(b, &right))
        && let Some(common) = shared_type(b, &own, &other)
    {
        let cast = |array, holes| ordered(b, b.cast(array, &DataType::array(common.clone(), holes))?);
        return Ok(([cast(left, holes)?, cast(right, other_holes)?], [holes, other_holes]));
    }
    let (left, right) = (left.data_type.sql(), right.data_type.sql());
    let message = format!("`{}` needs two arrays with one type of element, not {left} and {right}.", b.name);
    Err(mismatch("BINARY_ARRAY_DIFF_TYPES", message))
}

/// What the elements of an argument are compared by.
fn element_keys(call: &Call, list: &ListArray) -> Result<ArrayRef> {
    let DataType::Array { element, .. } = &call.arguments[0] else { return Ok(list.values().clone()) };
    keys(list.values(), element)
}

/// The first argument, and a comparison of its elements with the second.
fn comparator(call: &Call, arguments: &Arguments) -> Result<(ListArray, DynComparator)> {
    let list = trimmed(&arguments.arrays[0])?;
    let compare = make_comparator(
        &element_keys(call, &list)?,
        &keys(&arguments.arrays[1], &call.arguments[1])?,
        SortOptions::default(),
    );
    Ok((list, compare.or_spark()?))
}

/// A test of whether a row's array holds a null.
fn null_finder(list: &ListArray) -> impl Fn(usize) -> bool {
    let nulls = list.values().logical_nulls().filter(|nulls| nulls.null_count() > 0);
    move |row| nulls.as_ref().is_some_and(|nulls| span(list, row).any(|at| nulls.is_null(at)))
}

/// `search` says whether something was found, and whether a null might have been it.
fn three_valued(arguments: &Arguments, mut search: impl FnMut(usize) -> (bool, bool)) -> Result<ArrayRef> {
    let nulls = arguments.nulls();
    let answers = (0..arguments.rows).map(|row| {
        let (found, doubt) = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| search(row))?;
        (found || !doubt).then_some(found)
    });
    Ok(Arc::new(answers.collect::<BooleanArray>()))
}

fn extreme(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let list = trimmed(&arguments.arrays[0])?;
    let (keys, nulls) = (element_keys(call, &list)?, list.values().logical_nulls());
    let compare = make_comparator(&keys, &keys, SortOptions::default()).or_spark()?;
    let is_max = call.name == "array_max";
    let best = |row| {
        let known = span(&list, row).filter(|&at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)));
        known.min_by(|&a, &b| if is_max { compare(b, a) } else { compare(a, b) }).map(|at| at as u32)
    };
    take(list.values(), &(0..list.len()).map(best).collect::<UInt32Array>(), None).or_spark()
}

fn sort(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (list, directions) = (trimmed(&arguments.arrays[0])?, arguments.arrays[1].as_boolean());
    let keys = comparable(&element_keys(call, &list)?)?;
    let nulls_to_move = list.values().logical_nulls().filter(|_| call.name == "array_sort");
    gather(list.values(), arguments.rows, arguments.nulls(), |row, picks| {
        let (start, ascending) = (picks.len(), directions.value(arguments.at(1, row)));
        picks.extend(span(&list, arguments.at(0, row)));
        picks[start..]
            .sort_by(|&a, &b| if ascending { keys.row(a).cmp(&keys.row(b)) } else { keys.row(b).cmp(&keys.row(a)) });
        if let Some(nulls) = nulls_to_move.as_ref() {
            picks[start..].sort_by_key(|&at| nulls.is_null(at));
        }
        Ok(())
    })
}

/// The distinct elements of the first array: all, or those that are in the second, or those that are not.
fn set_operation(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let lists = arguments.arrays.iter().map(trimmed).collect::<Result<Vec<_>>>()?;
    let keys = lists.iter().map(|list| comparable(&element_keys(call, list)?)).collect::<Result<Vec<_>>>()?;
    let (mut set, intersects) = (HashSet::<_, RandomState>::default(), call.name == "array_intersect");
    gather(&normalize(lists[0].values())?, arguments.rows, arguments.nulls(), |row, picks| {
        set.clear();
        set.extend(
            lists.get(1).into_iter().flat_map(|list| span(list, arguments.at(1, row))).map(|at| keys[1].row(at)),
        );
        let own = span(&lists[0], arguments.at(0, row));
        picks.extend(
            own.filter(|&at| if intersects { set.remove(&keys[0].row(at)) } else { set.insert(keys[0].row(at)) }),
        );
        Ok(())
    })
}

fn overlap(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (left, right) = (trimmed(&arguments.arrays[0])?, trimmed(&arguments.arrays[1])?);
    let (keys, nulls) = (
        [comparable(&element_keys(call, &left)?)?, comparable(&element_keys(call, &right)?)?],
        right.values().logical_nulls(),
    );
    let (mut set, has_null) = (HashSet::<_, RandomState>::default(), [null_finder(&left), null_finder(&right)]);
    three_valued(arguments, |row| {
        let rows = [0, 1].map(|side| arguments.at(side, row));
        let (mut own, others) = (span(&left, rows[0]), span(&right, rows[1]));
        let doubt = !own.is_empty() && !others.is_empty() && (has_null[0](rows[0]) || has_null[1](rows[1]));
        set.clear();
        set.extend(
            others.filter(|&at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at))).map(|at| keys[1].row(at)),
        );
        (own.any(|at| set.contains(&keys[0].row(at))), doubt)
    })
}

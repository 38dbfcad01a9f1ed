//! The scalar functions that prepare the input of a primitive aggregate or finish its result, and values as bytes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type, IntervalYearMonthType,
};
use arrow::row::{RowConverter, Rows, SortField};
use firesteel_plan::{DataType, Result, SparkError};

use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::decimal::{Rounding, divide, fit};
use crate::error::{OrSpark, cure};
use crate::registry::Registry;

pub(crate) fn register(r: &mut Registry) {
    r.rule("$total", |b, [total, result]| {
        // Below the greatest precision there is room for ten billion of the largest value.
        let safe = matches!(result.data_type, DataType::Decimal { precision: ..38, .. });
        b.kernel_if_safe(vec![total], result.data_type, safe)
    })
    .kernel(total)
    .fallible();
    r.rule("$unscaled", |b, [total]| b.kernel([total], DataType::Double)).kernel(|_, arguments| {
        Ok(Arc::new(arguments.arrays[0].as_primitive::<Decimal128Type>().unary::<_, Float64Type>(|total| total as f64)))
    });
    r.rule("$interval_share", |b, [total, count, result]| b.kernel([total, count], result.data_type))
        .kernel(interval_share)
        .fallible();

    r.rule("$joined", |b, [items, delimiter, result]| b.kernel([items, delimiter], result.data_type))
        .nullable()
        .reads_nulls()
        .kernel(joined);
    r.rule("$bytes", |b, [value]| b.kernel([value], DataType::Binary)).kernel(|_, arguments| {
        let rows = encode(&arguments.arrays, &[])?.try_into_binary().or_spark()?;
        let (offsets, bytes, _) = rows.into_parts();
        Ok(Arc::new(BinaryArray::try_new(offsets, bytes, arguments.arrays[0].logical_nulls()).or_spark()?))
    });
    crate::window::register_helpers(r);
}

/// Narrows a 128-bit sum to its type in Spark.
fn total(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let error = &|_| {
        SparkError::arithmetic(
            "ARITHMETIC_OVERFLOW",
            format!("The sum does not fit {}. {}", call.result.sql(), cure("try_sum")),
        )
    };
    match call.result {
        DataType::Decimal { precision, .. } => {
            call.unary::<Decimal128Type, Decimal128Type>(arguments, |sum| fit(sum, precision), error)
        }
        _ if call.mode == Mode::Legacy => {
            call.unary::<Decimal128Type, Int64Type>(arguments, |sum| Some(sum as i64), error)
        }
        _ => call.unary::<Decimal128Type, Int64Type>(arguments, |sum| sum.try_into().ok(), error),
    }
}

/// Divides a sum of months or microseconds, which must itself fit an interval.
fn interval_share(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    fn share<T: TryFrom<i128>>(total: i128, count: i128) -> Option<T> {
        T::try_from(total).ok().and_then(|_| divide(total, count, Rounding::HalfUp)?.try_into().ok())
    }
    let error = &|_, _| {
        let message = "The sum is too large for an interval. Use `try_sum` or `try_avg` to get NULL instead.";
        SparkError::arithmetic("INTERVAL_ARITHMETIC_OVERFLOW.WITH_SUGGESTION", message)
    };
    match call.result {
        DataType::YearMonthInterval { .. } => {
            call.binary::<Decimal128Type, IntervalYearMonthType>(arguments, share, error)
        }
        _ => call.binary::<Decimal128Type, DurationMicrosecondType>(arguments, share, error),
    }
}

/// Joins strings or binary values. No items give null, and a null delimiter is an empty one.
fn joined(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (lists, mut joined) = (arguments.arrays[0].as_list::<i32>(), BinaryBuilder::new());
    let [items, delimiter] =
        [lists.values(), &arguments.arrays[1]].map(|array| cast(array, &Arrow::BinaryView).or_spark());
    let (items, delimiter) = (items?, delimiter?);
    let (items, delimiter) =
        (items.as_binary_view(), delimiter.as_binary_view().iter().next().flatten().unwrap_or(&[]));
    for (row, ends) in lists.offsets().windows(2).enumerate() {
        let own: Vec<_> = (ends[0]..ends[1]).map(|at| items.value(at as usize)).collect();
        joined.append_option((lists.is_valid(row) && !own.is_empty()).then(|| own.join(delimiter)));
    }
    cast(&(Arc::new(joined.finish()) as ArrayRef), &call.arrow_type()).or_spark()
}

/// A row of values in Arrow's row format, whose bytes compare as the values do.
pub(super) type Bytes = Box<[u8]>;

/// `order` says whether each column ascends, and whether its nulls come first. Both hold by default.
pub(super) fn encode(columns: &[ArrayRef], order: &[(bool, bool)]) -> Result<Rows> {
    let fields = columns.iter().enumerate().map(|(at, column)| {
        let (ascending, nulls_first) = order.get(at).copied().unwrap_or((true, true));
        SortField::new_with_options(column.data_type().clone(), SortOptions::new(!ascending, nulls_first))
    });
    RowConverter::new(fields.collect()).and_then(|converter| converter.convert_columns(columns)).or_spark()
}

pub(super) fn decode<'a>(rows: impl Iterator<Item = &'a Bytes>, types: &[Arrow]) -> Result<Vec<ArrayRef>> {
    let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect()).or_spark()?;
    let parser = converter.parser();
    converter.convert_rows(rows.map(|bytes| parser.parse(bytes))).or_spark()
}

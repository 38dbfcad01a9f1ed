//! The scalar functions that prepare the input of a primitive aggregate, or finish its result.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType as Arrow, Decimal128Type, Float64Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use firesteel_plan::{DataType, Result, SparkError};

use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::decimal::fit;
use crate::error::{OrSpark, cure, mismatch};
use crate::registry::Registry;
use crate::typed::Typed;

pub(crate) fn register(r: &mut Registry) {
    r.rule("$total", |b, [total, result]| {
        // Below the greatest precision there is room for ten billion of the largest value.
        let safe = matches!(result.data_type, DataType::Decimal { precision: ..38, .. });
        b.kernel_if_safe(vec![total], result.data_type, safe)
    })
    .kernel(total)
    .fallible();

    // Integers that sort as the doubles do, with NaN last.
    let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
    r.rows::<f64, i64>("$ordered_bits", move |_, value| {
        flip(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64)
    });
    r.rows::<i64, f64>("$from_ordered_bits", move |_, bits| f64::from_bits(flip(bits) as u64));

    r.rule("$pack", |b, pair: [Typed; 2]| b.kernel(pair, DataType::Binary)).reads_nulls().kernel(|_, arguments| {
        let rows = converter(arguments.arrays.iter().map(Array::data_type))?.convert_columns(&arguments.all_full()?);
        Ok(Arc::new(rows.and_then(|rows| rows.try_into_binary()).or_spark()?))
    });
    r.rule("$unpack", |b, [packed, shape]| {
        let result = b.field(shape.clone(), 1)?.data_type;
        b.kernel([packed, shape], result)
    })
    .kernel(unpack);

    r.rule("$percentile", |b, [values, fraction]| match fraction.as_constant() {
        Some(datafusion::common::ScalarValue::Float64(Some(0.0..=1.0))) => {
            b.kernel([values, fraction], DataType::Double)
        }
        _ => Err(mismatch("VALUE_OUT_OF_RANGE", "A percentile's fraction must be from 0 to 1.")),
    })
    .nullable()
    .kernel(|_, arguments| {
        let fraction = arguments.arrays[1].as_primitive::<Float64Type>().value(0);
        each_list(arguments, |values| {
            let mut sorted: Vec<_> =
                values.iter().map(|&value| if value.is_nan() { f64::NAN } else { value }).collect();
            sorted.sort_unstable_by(f64::total_cmp);
            let at = sorted.len().checked_sub(1)? as f64 * fraction;
            let (low, high) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
            Some(if low == high { low } else { (at.ceil() - at) * low + (at - at.floor()) * high })
        })
    });

    // The first buckets take one row more each, until the rows that do not divide evenly are used up.
    r.rows::<(i64, i64, i64), i32>("$ntile", |_, (number, count, buckets)| {
        let (size, extra) = (count / buckets, count % buckets);
        let bucket =
            if number <= extra * (size + 1) { (number - 1) / (size + 1) } else { (number - 1 - extra) / size.max(1) };
        bucket as i32 + 1
    });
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

fn converter<'a>(types: impl Iterator<Item = &'a Arrow>) -> Result<RowConverter> {
    RowConverter::new(types.map(|data_type| SortField::new(data_type.clone())).collect()).or_spark()
}

fn unpack(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let packed = arguments.arrays[0].as_binary::<i32>();
    let converter = converter(arguments.arrays[1].as_struct().columns().iter().map(Array::data_type))?;
    let parser = converter.parser();
    let columns = converter.convert_rows(packed.iter().flatten().map(|bytes| parser.parse(bytes))).or_spark()?;
    let mut positions = 0..;
    take(&columns[1], &packed.iter().map(|bytes| bytes.and_then(|_| positions.next())).collect::<UInt32Array>(), None)
        .or_spark()
}

fn each_list(arguments: &Arguments, statistic: impl Fn(&[f64]) -> Option<f64>) -> Result<ArrayRef> {
    let lists = arguments.arrays[0].as_list::<i32>().iter();
    Ok(Arc::new(lists.map(|list| statistic(list?.as_primitive::<Float64Type>().values())).collect::<Float64Array>()))
}

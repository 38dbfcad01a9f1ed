//! Distances and norms of arrays of floats. Sums are kept in doubles, and a vector with a null in it gives null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, NullBufferBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Float32Type;
use firesteel_plan::{DataType, Literal, Result, SparkError};

use super::arrays::{list, span};
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::registry::Registry;
use crate::typed::Typed;

pub(super) fn register(r: &mut Registry) {
    r.rule("vector_inner_product vector_l2_distance vector_cosine_similarity", |b, [left, right]| {
        b.kernel([vector(b, left)?, vector(b, right)?], DataType::Float)
    })
    .kernel(compare)
    .fallible()
    .nullable();
    r.rule("vector_norm", |b, arguments| b.kernel(with_degree(b, arguments)?, DataType::Float))
        .kernel(|_, arguments| {
            let norms = (0..arguments.rows).map(|row| Ok(norm(arguments, row)?.map(|(_, norm)| norm as f32)));
            Ok(Arc::new(norms.collect::<Result<Float32Array>>()?))
        })
        .defaults(&[Literal::Float(2.0)])
        .fallible()
        .nullable();
    r.rule("vector_normalize", |b, arguments| {
        b.kernel(with_degree(b, arguments)?, DataType::array(DataType::Float, true))
    })
    .kernel(normalize)
    .defaults(&[Literal::Float(2.0)])
    .fallible()
    .nullable();
}

fn vector(b: &Bind, value: Typed) -> Result<Typed> {
    match &value.data_type {
        DataType::Array { element, .. } if **element == DataType::Float => Ok(value),
        _ => Err(b.wrong_type(&value, "ARRAY<FLOAT>")),
    }
}

fn with_degree(b: &Bind, [value, degree]: [Typed; 2]) -> Result<[Typed; 2]> {
    let value = vector(b, value)?;
    if degree.data_type == DataType::Float { Ok([value, degree]) } else { Err(b.wrong_type(&degree, "FLOAT")) }
}

/// An argument's numbers in a row, unless it is null, and whether they are all there.
fn numbers(arguments: &Arguments, argument: usize, row: usize) -> Option<(&[f32], bool)> {
    let (list, row) = (arguments.arrays[argument].as_list::<i32>(), arguments.at(argument, row));
    let (values, span) = (list.values().as_primitive::<Float32Type>(), span(list, row));
    let is_whole = values.null_count() == 0 || span.clone().all(|at| values.is_valid(at));
    list.is_valid(row).then(|| (&values.values()[span], is_whole))
}

/// Eight sums side by side, so that the loop vectorises.
#[inline]
fn sum(left: &[f32], right: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let mut sums = [0.0; 8];
    for (left, right) in left.chunks(8).zip(right.chunks(8)) {
        sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (&a, &b))| *sum += term(a.into(), b.into()));
    }
    sums.iter().sum()
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    sum(left, right, |a, b| a * b)
}

fn compare(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let results = (0..arguments.rows).map(|row| {
        let Some(((a, a_is_whole), (b, b_is_whole))) = numbers(arguments, 0, row).zip(numbers(arguments, 1, row))
        else {
            return Ok(None);
        };
        if a.len() != b.len() {
            let message = format!("`{}` needs vectors of one length, not {} and {}.", call.name, a.len(), b.len());
            return Err(SparkError::illegal_argument("VECTOR_DIMENSION_MISMATCH", message));
        }
        let result = match call.name.as_str() {
            _ if !a_is_whole || !b_is_whole => None,
            "vector_inner_product" => Some(dot(a, b)),
            "vector_l2_distance" => Some(sum(a, b, |a, b| (a - b) * (a - b)).sqrt()),
            _ => Some((dot(a, a) * dot(b, b)).sqrt())
                .filter(|&lengths| lengths != 0.0)
                .map(|lengths| dot(a, b) / lengths),
        };
        Ok(result.map(|result| result as f32))
    });
    Ok(Arc::new(results.collect::<Result<Float32Array>>()?))
}

/// A row's vector, and its norm.
fn norm(arguments: &Arguments, row: usize) -> Result<Option<(&[f32], f64)>> {
    let (degrees, at) = (arguments.arrays[1].as_primitive::<Float32Type>(), arguments.at(1, row));
    let Some((values, is_whole)) = numbers(arguments, 0, row).filter(|_| degrees.is_valid(at)) else { return Ok(None) };
    let norm = match degrees.value(at) {
        1.0 => sum(values, values, |a, _| a.abs()),
        2.0 => dot(values, values).sqrt(),
        f32::INFINITY => values.iter().map(|value| value.abs()).max_by(f32::total_cmp).unwrap_or(0.0).into(),
        other => {
            let message = format!("The degree of a norm must be 1, 2 or infinity, not {other}.");
            return Err(SparkError::illegal_argument("INVALID_VECTOR_NORM_DEGREE", message));
        }
    };
    Ok(is_whole.then_some((values, norm)))
}

fn normalize(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (mut values, mut offsets, mut nulls) = (vec![], vec![0], NullBufferBuilder::new(arguments.rows));
    for row in 0..arguments.rows {
        let found = norm(arguments, row)?.filter(|(own, norm)| own.is_empty() || *norm != 0.0);
        values.extend(
            found.iter().flat_map(|&(own, norm)| own.iter().map(move |&value| (f64::from(value) / norm) as f32)),
        );
        nulls.append(found.is_some());
        offsets.push(values.len() as i32);
    }
    list(OffsetBuffer::new(offsets.into()), Arc::new(Float32Array::from(values)), nulls.finish())
}

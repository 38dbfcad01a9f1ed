//! Spark's two hash functions. Each value is hashed with the hash so far as its seed, and a null changes nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, IntervalUnit,
    IntervalYearMonthType,
};
use firesteel_plan::{DataType, Result, SparkError};

use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::scalar::normalize;
use crate::types::TypeClass;

const SEED: u8 = 42;

pub(crate) fn register(registry: &mut Registry) {
    registry
        .variadic("hash xxhash64", 1, |b, values| {
            let has_map =
                values.iter().any(|value| value.data_type.contains(|inner| matches!(inner, DataType::Map { .. })));
            if has_map && !b.conf.flag("spark.sql.legacy.allowHashOnMapType") {
                return Err(mismatch("HASH_MAP_TYPE", "A map cannot be hashed, since its order is not fixed."));
            }
            if values.iter().any(|value| value.data_type.contains(|inner| *inner == DataType::Variant)) {
                return Err(mismatch("HASH_VARIANT_TYPE", "A variant cannot be hashed. Cast it first."));
            }
            Ok(b.kernel(values, if b.name == "hash" { DataType::Integer } else { DataType::Long })?
                .with_nullable(false))
        })
        .reads_nulls()
        .kernel(|call, arguments| {
            Ok(match call.result {
                DataType::Integer => Arc::new(Int32Array::from(murmur3(&arguments.all_full()?, arguments.rows)?)),
                _ => Arc::new(Int64Array::from(hash_rows::<i64>(&arguments.all_full()?, arguments.rows)?)),
            })
        });
}

/// Spark's `hash` of each row.
pub fn murmur3(columns: &[ArrayRef], rows: usize) -> Result<Vec<i32>> {
    hash_rows(columns, rows)
}

/// The hash so far: 32 bits for Murmur3, and 64 for xxHash.
pub(crate) trait State: Copy + From<u8> + 'static {
    fn mix(self, bytes: &[u8]) -> Self;
}

impl State for i32 {
    /// Spark mixes each trailing byte as a whole signed word, unlike the published algorithm.
    #[inline]
    fn mix(self, bytes: &[u8]) -> Self {
        let (words, tail) = bytes.as_chunks();
        let words =
            words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|&byte| byte as i8 as u32));
        let hash = words.fold(self as u32, |hash, word| {
            let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
            (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
        }) ^ bytes.len() as u32;
        let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
        (hash ^ (hash >> 16)) as i32
    }
}

impl State for i64 {
    fn mix(self, bytes: &[u8]) -> Self {
        twox_hash::XxHash64::oneshot(self as u64, bytes) as i64
    }
}

fn hash_rows<S: State>(columns: &[ArrayRef], rows: usize) -> Result<Vec<S>> {
    let mut states = vec![S::from(SEED); rows];
    for column in columns {
        let mix = mixer::<S>(&normalize(column)?)?;
        states.iter_mut().enumerate().for_each(|(row, state)| *state = mix(*state, row));
    }
    Ok(states)
}

type Mixer<S> = Box<dyn Fn(S, usize) -> S>;

fn mixer<S: State>(array: &ArrayRef) -> Result<Mixer<S>> {
    macro_rules! mixing {
        ($array:expr, |$value:ident| $bytes:expr) => {{
            let array = $array.clone();
            Box::new(move |state: S, row| {
                let $value = array.value(row);
                state.mix($bytes)
            })
        }};
    }
    let mix: Mixer<S> = match array.data_type() {
        Arrow::Null => Box::new(|state, _| state),
        Arrow::Boolean | Arrow::Int8 | Arrow::Int16 | Arrow::Int32 | Arrow::Date32 => {
            mixing!(cast(array, &Arrow::Int32).or_spark()?.as_primitive::<Int32Type>(), |int| &int.to_le_bytes())
        }
        Arrow::Int64 | Arrow::UInt64 | Arrow::Timestamp(..) | Arrow::Time64(_) | Arrow::Duration(_) => {
            mixing!(cast(array, &Arrow::Int64).or_spark()?.as_primitive::<Int64Type>(), |long| &long.to_le_bytes())
        }
        Arrow::Interval(IntervalUnit::YearMonth) => {
            mixing!(array.as_primitive::<IntervalYearMonthType>(), |months| &months.to_le_bytes())
        }
        Arrow::Float32 => mixing!(array.as_primitive::<Float32Type>(), |float| &float.to_le_bytes()),
        Arrow::Float64 => mixing!(array.as_primitive::<Float64Type>(), |double| &double.to_le_bytes()),
        Arrow::Decimal128(..=18, _) => {
            mixing!(array.as_primitive::<Decimal128Type>(), |value| &(value as i64).to_le_bytes())
        }
        // A wide decimal is hashed as Java writes a big integer: in the fewest bytes that keep its sign.
        Arrow::Decimal128(..) => {
            let spare = |value: i128| (value.leading_zeros().max(value.leading_ones()) as usize - 1) / 8;
            mixing!(array.as_primitive::<Decimal128Type>(), |value| &value.to_be_bytes()[spare(value)..])
        }
        Arrow::Utf8View => mixing!(array.as_string_view(), |text| text.as_bytes()),
        Arrow::Binary => mixing!(array.as_binary::<i32>(), |bytes| bytes),
        Arrow::List(_) => {
            let (offsets, mix) = (array.as_list::<i32>().offsets().clone(), mixer(array.as_list::<i32>().values())?);
            Box::new(move |state, row| (offsets[row] as usize..offsets[row + 1] as usize).fold(state, &mix))
        }
        Arrow::Map(..) => mixer(&crate::scalar::maps::entries_of(array)?)?,
        Arrow::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(mixer).collect::<Result<Vec<_>>>()?;
            Box::new(move |state, row| fields.iter().fold(state, |state, mix| mix(state, row)))
        }
        other => return Err(SparkError::unsupported(format!("hashing values of {other}"))),
    };
    Ok(match array.nulls().cloned() {
        Some(nulls) => Box::new(move |state, row| if nulls.is_valid(row) { mix(state, row) } else { state }),
        None => mix,
    })
}

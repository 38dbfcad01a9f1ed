//! Functions whose values depend on the partition, and on how many of its rows came before.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int32Array, Int64Array, StringViewArray};
use arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use firesteel_plan::{DataType, Result, SparkError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::binder::Bind;
use crate::call::any_signature;
use crate::error::{external, mismatch};
use crate::hash::State;
use crate::registry::Registry;
use crate::scalar::Twister;
use crate::scalar::arrays::{as_array, gather, span};
use crate::typed::Typed;
use crate::types::{TypeClass, to_arrow};

/// The longest random string. A batch holds thousands of them.
const MAX_TEXT: i64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Source {
    PartitionId,
    RowId,
    /// The optimiser replaces these three wherever the rows do come from files.
    FileName,
    BlockStart,
    BlockLength,
    /// Each holds its seed.
    Uniform(i64),
    Normal(i64),
    Uuid(i64),
    Shuffle(i64),
    /// The seed and the length.
    Text(i64, usize),
}

#[derive(Debug)]
pub(crate) struct Sequence {
    pub source: Source,
    /// Absent until a task has taken its own copy.
    progress: Option<Mutex<Progress>>,
    signature: Signature,
}

#[derive(Debug)]
struct Progress {
    partition: i64,
    rows: i64,
    /// The state of Spark's XORShift generator.
    random: u64,
    /// Normal values come in pairs.
    spare: Option<f64>,
    twister: Option<Twister>,
}

pub(crate) fn register(r: &mut Registry) {
    r.rule("spark_partition_id=SPARK_PARTITION_ID", |_, []| Ok(Source::PartitionId.call()));
    r.rule("input_file_name", |_, []| Ok(Source::FileName.call()));
    r.rule("input_file_block_start", |_, []| Ok(Source::BlockStart.call()));
    r.rule("input_file_block_length", |_, []| Ok(Source::BlockLength.call()));
    r.rule("monotonically_increasing_id", |_, []| Ok(Source::RowId.call()));
    r.rule("rand random randn", |b, [seed]| {
        let unfoldable = |_| SparkError::analysis("SEED_EXPRESSION_IS_UNFOLDABLE", "A seed must be a constant.");
        let seed = seed_of(b, b.constant(seed).map_err(unfoldable)?)?;
        Ok(if b.name == "randn" { Source::Normal(seed) } else { Source::Uniform(seed) }.call())
    });
    r.rule("uuid", |b, [seed]| Ok(Source::Uuid(long_seed(b, seed)?).call())).prints(|_, _| "uuid()".into());
    r.rule("shuffle", |b, [array, seed]| {
        let (function, array) = (Sequence::from(Source::Shuffle(long_seed(b, seed)?)), as_array(b, array)?);
        Ok(Typed::new(ScalarUDF::from(function).call(vec![array.expr]), array.data_type, array.nullable))
    })
    .prints(|_, arguments| format!("shuffle({})", arguments[0]));
    r.rule("randstr", |b, [length, seed]| {
        let length = b.constant(length)?.as_integer().unwrap_or(0);
        if !(0..=MAX_TEXT).contains(&length) {
            return Err(mismatch("VALUE_OUT_OF_RANGE", format!("`randstr` makes from 0 to {MAX_TEXT} characters.")));
        }
        Ok(Source::Text(seed_of(b, seed)?, length as usize).call())
    })
    .takes(&[DataType::Integer]);
    r.rule("uniform", uniform);
}

fn seed_of(b: &Bind, seed: Typed) -> Result<i64> {
    b.expect(&seed, TypeClass::is_integral, "an integer")?;
    Ok(b.constant(seed)?.as_integer().unwrap_or(0))
}

fn long_seed(b: &Bind, seed: Typed) -> Result<i64> {
    let invalid = |_| SparkError::analysis("INVALID_PARAMETER_VALUE.LONG", "A seed must be a constant integer.");
    seed_of(b, seed).map_err(invalid)
}

fn uniform(b: &Bind, [low, high, seed]: [Typed; 3]) -> Result<Typed> {
    let [low, high] = [low, high].map(|end| b.expect(&end, TypeClass::is_numeric, "a number").and(b.constant(end)));
    let (low, high) = (low?, high?);
    // The result has one of the two types, and never one that is wider than both.
    let width = |own: &DataType| match own {
        DataType::Null | DataType::Double => (3, 0),
        DataType::Float => (2, 0),
        _ => (own.is_decimal().into(), own.digits().unwrap_or_default().0),
    };
    let result = match std::cmp::max_by_key(&high.data_type, &low.data_type, |own| width(own)) {
        DataType::Null => DataType::Double,
        own => own.clone(),
    };
    let (low, high) = (b.cast(low, &DataType::Double)?, b.cast(high, &DataType::Double)?);
    let offset = b.call("*", [b.call("-", [high, low.clone()])?, Source::Uniform(seed_of(b, seed)?).call()])?;
    let value = b.call("+", [low, offset])?;
    let nullable = value.nullable;
    Ok(b.cast(value, &result)?.with_nullable(nullable))
}

/// A task's own copy of a function that has state. `None` for any other function.
pub fn for_partition(udf: &ScalarUDF, partition: usize) -> Option<ScalarUDF> {
    let (source, partition) = (udf.inner().downcast_ref::<Sequence>()?.source, partition as i64);
    let seed = match source {
        Source::Uniform(seed)
        | Source::Normal(seed)
        | Source::Uuid(seed)
        | Source::Shuffle(seed)
        | Source::Text(seed, _) => seed.wrapping_add(partition),
        _ => 0,
    };
    let (bytes, twister) =
        (seed.to_be_bytes(), matches!(source, Source::Uuid(_) | Source::Shuffle(_)).then(|| Twister::new(seed)));
    let low = 0x3c07_4a61i32.mix(&bytes);
    let random = (low.mix(&bytes) as u64) << 32 | u64::from(low as u32);
    let progress = Some(Mutex::new(Progress { partition, rows: 0, random, spare: None, twister }));
    Some(Sequence { progress, ..source.into() }.into())
}

impl Source {
    /// A shuffle has the type of its argument instead.
    fn data_type(self) -> DataType {
        match self {
            Self::PartitionId => DataType::Integer,
            Self::RowId | Self::BlockStart | Self::BlockLength => DataType::Long,
            Self::Uniform(_) | Self::Normal(_) => DataType::Double,
            Self::FileName | Self::Uuid(_) | Self::Text(..) => DataType::String,
            Self::Shuffle(_) => DataType::Null,
        }
    }

    fn call(self) -> Typed {
        Typed::new(ScalarUDF::from(Sequence::from(self)).call(vec![]), self.data_type(), false)
    }
}

impl From<Source> for Sequence {
    fn from(source: Source) -> Self {
        Self { source, progress: None, signature: any_signature(Volatility::Volatile) }
    }
}

impl Progress {
    fn bits(&mut self, count: u32) -> u64 {
        self.random ^= self.random << 21;
        self.random ^= self.random >> 35;
        self.random ^= self.random << 4;
        self.random & ((1 << count) - 1)
    }

    fn uniform(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1u64 << 53) as f64
    }

    fn text(&mut self, length: usize) -> String {
        let pool = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        (0..length).map(|_| char::from(pool[(self.bits(32) as i32 % 62).unsigned_abs() as usize])).collect()
    }

    fn uuid(&mut self) -> Option<String> {
        let twister = self.twister.as_mut()?;
        let bits = (0..4).fold(0, |bits, _| bits << 32 | u128::from(twister.word()));
        Some(uuid::Builder::from_random_bytes(bits.to_be_bytes()).as_uuid().to_string())
    }

    /// The inside-out form of Fisher and Yates's method.
    fn shuffle(&mut self, arrays: &ArrayRef) -> Result<ArrayRef> {
        let arrays = arrays.as_list::<i32>();
        gather(arrays.values(), arrays.len(), arrays.nulls().cloned(), |row, picks| {
            let start = picks.len();
            for (count, at) in span(arrays, row).enumerate() {
                picks.push(at);
                picks.swap(start + count, start + self.twister.as_mut().map_or(0, |own| own.below(count + 1)));
            }
            Ok(())
        })
    }

    /// The polar method, as in Java.
    fn normal(&mut self) -> f64 {
        if let Some(spare) = self.spare.take() {
            return spare;
        }
        loop {
            let [x, y] = [(); 2].map(|()| 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square < 1.0 && square != 0.0 {
                let scale = (-2.0 * libm::log(square) / square).sqrt();
                self.spare = Some(y * scale);
                return x * scale;
            }
        }
    }
}

impl PartialEq for Sequence {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Sequence {}

impl Hash for Sequence {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl ScalarUDFImpl for Sequence {
    fn name(&self) -> &str {
        match self.source {
            Source::PartitionId => "spark_partition_id",
            Source::RowId => "monotonically_increasing_id",
            Source::FileName => "input_file_name",
            Source::BlockStart => "input_file_block_start",
            Source::BlockLength => "input_file_block_length",
            Source::Uniform(_) => "rand",
            Source::Normal(_) => "randn",
            Source::Uuid(_) => "uuid",
            Source::Shuffle(_) => "shuffle",
            Source::Text(..) => "randstr",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[Arrow]) -> datafusion::error::Result<Arrow> {
        Ok(arguments.first().cloned().unwrap_or_else(|| to_arrow(&self.source.data_type())))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let misplaced = || external(SparkError::unsupported(format!("`{}` in this place", self.name())));
        let mut progress = self.progress.as_ref().ok_or_else(misplaced)?.lock();
        let (partition, rows) = (progress.partition, progress.rows..progress.rows + arguments.number_rows as i64);
        progress.rows = rows.end;
        let values: ArrayRef = match self.source {
            Source::PartitionId => Arc::new(Int32Array::from_value(partition as i32, arguments.number_rows)),
            Source::RowId => Arc::new(Int64Array::from_iter_values(rows.map(|row| (partition << 33) + row))),
            Source::FileName => Arc::new(StringViewArray::from_iter_values(rows.map(|_| ""))),
            Source::BlockStart | Source::BlockLength => Arc::new(Int64Array::from_value(-1, arguments.number_rows)),
            Source::Uniform(_) => Arc::new(rows.map(|_| progress.uniform()).collect::<Float64Array>()),
            Source::Normal(_) => Arc::new(rows.map(|_| progress.normal()).collect::<Float64Array>()),
            Source::Uuid(_) => Arc::new(rows.map(|_| progress.uuid()).collect::<StringViewArray>()),
            Source::Shuffle(_) => {
                progress.shuffle(&arguments.args[0].to_array(arguments.number_rows)?).map_err(external)?
            }
            Source::Text(_, length) => Arc::new(StringViewArray::from_iter_values(rows.map(|_| progress.text(length)))),
        };
        Ok(ColumnarValue::Array(values))
    }
}

//! Functions whose values depend on the partition, and on how many of its rows came before.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array};
use arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use firesteel_plan::{DataType, SparkError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::external;
use crate::hash::State;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::to_arrow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Source {
    PartitionId,
    RowId,
    /// Each holds its seed.
    Uniform(i64),
    Normal(i64),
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
}

pub(crate) fn register(r: &mut Registry) {
    r.rule("spark_partition_id=SPARK_PARTITION_ID", |_, []| Ok(Source::PartitionId.call()));
    r.rule("monotonically_increasing_id", |_, []| Ok(Source::RowId.call()));
    r.rule("rand random randn", |b, [seed]| {
        let seed = b.constant(seed)?.as_integer().unwrap_or(0);
        Ok(if b.name == "randn" { Source::Normal(seed) } else { Source::Uniform(seed) }.call())
    })
    .takes(&[DataType::Long]);
}

/// A task's own copy of a function that has state. `None` for any other function.
pub fn for_partition(udf: &ScalarUDF, partition: usize) -> Option<ScalarUDF> {
    let (source, partition) = (udf.inner().downcast_ref::<Sequence>()?.source, partition as i64);
    let seed = if let Source::Uniform(seed) | Source::Normal(seed) = source { seed } else { 0 };
    let bytes = seed.wrapping_add(partition).to_be_bytes();
    let low = 0x3c07_4a61i32.mix(&bytes);
    let random = (low.mix(&bytes) as u64) << 32 | u64::from(low as u32);
    let progress = Some(Mutex::new(Progress { partition, rows: 0, random, spare: None }));
    Some(Sequence { progress, ..source.into() }.into())
}

impl Source {
    fn data_type(self) -> DataType {
        match self {
            Self::PartitionId => DataType::Integer,
            Self::RowId => DataType::Long,
            Self::Uniform(_) | Self::Normal(_) => DataType::Double,
        }
    }

    fn call(self) -> Typed {
        Typed::new(ScalarUDF::from(Sequence::from(self)).call(vec![]), self.data_type(), false)
    }
}

impl From<Source> for Sequence {
    fn from(source: Source) -> Self {
        Self { source, progress: None, signature: Signature::nullary(Volatility::Volatile) }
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

    /// The polar method, as in Java.
    fn normal(&mut self) -> f64 {
        if let Some(spare) = self.spare.take() {
            return spare;
        }
        loop {
            let [x, y] = [(); 2].map(|()| 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square < 1.0 && square != 0.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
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
            Source::Uniform(_) => "rand",
            Source::Normal(_) => "randn",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> datafusion::error::Result<Arrow> {
        Ok(to_arrow(&self.source.data_type()))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let misplaced = || external(SparkError::unsupported(format!("`{}` in this place", self.name())));
        let mut progress = self.progress.as_ref().ok_or_else(misplaced)?.lock();
        let (partition, rows) = (progress.partition, progress.rows..progress.rows + arguments.number_rows as i64);
        progress.rows = rows.end;
        let values: ArrayRef = match self.source {
            Source::PartitionId => Arc::new(Int32Array::from_value(partition as i32, arguments.number_rows)),
            Source::RowId => Arc::new(Int64Array::from_iter_values(rows.map(|row| (partition << 33) + row))),
            Source::Uniform(_) => Arc::new(rows.map(|_| progress.uniform()).collect::<Float64Array>()),
            Source::Normal(_) => Arc::new(rows.map(|_| progress.normal()).collect::<Float64Array>()),
        };
        Ok(ColumnarValue::Array(values))
    }
}

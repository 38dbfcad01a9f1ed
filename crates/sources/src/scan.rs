//! The scan of a format that we decode ourselves: an RDD with a list of splits in each partition.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result as PlanResult;
use datafusion::physical_plan::ExecutionPlan;
use firesteel_functions::error::external;
use firesteel_physical::{ArrowBatch, RddScanExec, SerdeSchema, from_runtime};
use firesteel_plan::StructType;
use firesteel_runtime::storage::Split;
use firesteel_runtime::{Batch, Batches, Error, Operator, Result, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::table::{Reader, Scan};

/// A number of rows, and the columns that were asked for.
pub type Columns = (usize, Vec<ArrayRef>);

/// Turns a split into columns, on an executor.
pub trait Decoder: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn schema(&self) -> &StructType;

    fn is_splittable(&self) -> bool;

    fn decode(&self, split: &Split, columns: &[usize]) -> Result<Batches<Columns>>;
}

impl<D: Decoder> Reader for D {
    fn schema(&self) -> &StructType {
        Decoder::schema(self)
    }

    fn scan(&self, scan: &Scan, state: &dyn Session) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let tasks = scan.sizing.cut(scan.files, &scan.chosen, self.is_splittable());
        let count = tasks.len();
        let operator = FileScan {
            decoder: self.clone(),
            tasks,
            columns: scan.columns.clone(),
            schema: SerdeSchema(scan.schema.clone()),
            partitions: ArrowBatch(scan.partitions.clone()).encode().map_err(|error| external(from_runtime(error)))?,
        };
        let rdd = firesteel_physical::driver(state)?.rdd("FileScan", count, Vec::new(), operator);
        let description = format!("FileScan {}, files={}", scan.description, scan.chosen.len());
        Ok(Arc::new(RddScanExec::new(description, rdd, scan.schema.clone())))
    }
}

#[derive(Serialize, Deserialize)]
struct FileScan<D> {
    decoder: D,
    /// Each split comes with its file's row in `partitions`.
    tasks: Vec<Vec<(usize, Split)>>,
    columns: Vec<usize>,
    schema: SerdeSchema,
    partitions: Bytes,
}

impl<D: Decoder> Operator for FileScan<D> {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (decoder, columns, schema) = (self.decoder.clone(), self.columns.clone(), self.schema.0.clone());
        let width = Decoder::schema(&decoder).fields.len();
        let stored: Vec<usize> = columns.iter().copied().filter(|&column| column < width).collect();
        let ArrowBatch(partitions) = ArrowBatch::decode(self.partitions.clone())?;
        let task = task.clone();

        let decoded = self.tasks[partition].clone().into_iter().flat_map(move |(file, split)| {
            let batches = decoder.decode(&split, &stored).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            batches.map(move |batch| Ok((file, batch?)))
        });
        Ok(Box::new(decoded.map(move |decoded: Result<(usize, Columns)>| {
            task.check_cancelled()?;
            let (file, (rows, mut arrays)) = decoded?;
            let complete = || -> PlanResult<RecordBatch> {
                for (at, column) in columns.iter().enumerate().filter(|(_, column)| **column >= width) {
                    let value = ScalarValue::try_from_array(partitions.column(column - width), file)?;
                    arrays.insert(at, value.to_array_of_size(rows)?);
                }
                let rows = RecordBatchOptions::new().with_row_count(Some(rows));
                Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &rows)?)
            };
            complete().map(ArrowBatch).map_err(|error| Error::Internal(error.to_string()))
        })))
    }
}

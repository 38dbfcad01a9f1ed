//! The scan of a format that we decode ourselves: an RDD with some parts of the input in each partition.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray};
use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result as PlanResult;
use datafusion::physical_plan::ExecutionPlan;
use firesteel_functions::error::external;
use firesteel_physical::{ArrowBatch, RddScanExec, SerdeSchema, from_runtime};
use firesteel_plan::StructType;
use firesteel_runtime::storage::Split;
use firesteel_runtime::{Batch, Batches, Dependency, Operator, RddRef, Result, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::index::FileIndex;
use crate::table::{Reader, Scan};
use crate::tasks::Sizing;
use crate::{Context, internal};

/// A number of rows, and the columns that were asked for.
pub type Columns = (usize, Vec<ArrayRef>);

pub enum Part {
    Split(Split),
    Strings(StringViewArray),
}

#[derive(Serialize, Deserialize)]
enum Parts {
    /// Each task's splits, with the positions of their files.
    Files(Vec<Vec<(usize, Split)>>),
    Strings(RddRef<ArrowBatch>),
}

impl Parts {
    /// Also returns the number of partitions, and the dependencies, of an RDD over them.
    fn new(index: &FileIndex, chosen: &[usize], sizing: Sizing, splittable: bool) -> (Self, usize, Vec<Dependency>) {
        if let Some(strings) = &index.strings {
            return (Self::Strings(strings.id()), strings.partitions(), vec![strings.one_to_one()]);
        }
        let tasks = sizing.cut(&index.files, chosen, splittable);
        let count = tasks.len();
        (Self::Files(tasks), count, Vec::new())
    }

    fn of(&self, partition: usize, task: &Task) -> Result<Batches<(usize, Part)>> {
        let strings = |ArrowBatch(batch)| (0, Part::Strings(batch.column(0).as_string_view().clone()));
        Ok(match self {
            Self::Files(tasks) => {
                Box::new(tasks[partition].clone().into_iter().map(|(file, split)| Ok((file, Part::Split(split)))))
            }
            Self::Strings(rdd) => Box::new(task.iterator(*rdd, partition)?.map(move |batch| batch.map(strings))),
        })
    }
}

/// Turns a part into columns, on an executor.
pub trait Decoder: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn schema(&self) -> &StructType;

    fn is_splittable(&self) -> bool;

    fn decode(&self, part: &Part, columns: &[usize]) -> Result<Batches<Columns>>;
}

impl<D: Decoder> Reader for D {
    fn schema(&self) -> &StructType {
        Decoder::schema(self)
    }

    fn scan(&self, scan: &Scan, state: &dyn Session) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let partitions = ArrowBatch(scan.partitions.clone()).encode().map_err(|error| external(from_runtime(error)))?;
        let (columns, schema) = (scan.columns.clone(), SerdeSchema(scan.schema.clone()));
        let (parts, count, dependencies) = Parts::new(scan.index, &scan.chosen, scan.sizing, self.is_splittable());
        let operator = FileScan { decoder: self.clone(), parts, columns, schema, partitions };
        let rdd = firesteel_physical::driver(state)?.rdd("FileScan", count, dependencies, operator);
        let description = format!("FileScan {}, files={}", scan.description, scan.chosen.len());
        Ok(Arc::new(RddScanExec::new(description, rdd, scan.schema.clone())))
    }
}

#[derive(Serialize, Deserialize)]
struct FileScan<D> {
    decoder: D,
    parts: Parts,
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

        let decoded = self.parts.of(partition, task)?.flat_map(move |part| -> Batches<(usize, Columns)> {
            match part.and_then(|(file, part)| Ok((file, decoder.decode(&part, &stored)?))) {
                Ok((file, batches)) => Box::new(batches.map(move |batch| Ok((file, batch?)))),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        let task = task.clone();
        Ok(Box::new(decoded.map(move |decoded| {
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
            complete().map(ArrowBatch).map_err(internal)
        })))
    }
}

/// A decoder that can look through its input for a schema.
pub trait Surveyor: Decoder {
    type Findings: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static;

    fn survey(&self, part: &Part, findings: &mut Self::Findings, task: &Task) -> Result<()>;
}

/// Runs a job over the whole input, and returns what each task found.
pub fn survey<S: Surveyor>(
    surveyor: &S,
    index: &FileIndex,
    context: &Context,
) -> firesteel_plan::Result<Vec<S::Findings>> {
    let all = Vec::from_iter(0..index.files.len());
    let (parts, count, dependencies) = Parts::new(index, &all, Sizing::new(context), surveyor.is_splittable());
    let rdd = context.driver.rdd("InferSchema", count, dependencies, Survey { surveyor: surveyor.clone(), parts });
    let findings = context.interrupt.wait(rdd.run((0..count).collect())).map_err(from_runtime)?;
    Ok(findings.into_iter().flatten().flatten().collect())
}

#[derive(Serialize, Deserialize)]
struct Survey<S> {
    surveyor: S,
    parts: Parts,
}

impl<S: Surveyor> Operator for Survey<S> {
    type Batch = Vec<S::Findings>;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Self::Batch>> {
        let mut findings = S::Findings::default();
        for part in self.parts.of(partition, task)? {
            self.surveyor.survey(&part?.1, &mut findings, task)?;
        }
        Ok(Box::new(std::iter::once(Ok(vec![findings]))))
    }
}

/// The first of the input strings that is neither blank nor a comment.
pub fn first_string(
    index: &FileIndex,
    comment: Option<u8>,
    context: &Context,
) -> firesteel_plan::Result<Option<String>> {
    let Some(strings) = &index.strings else { return Ok(None) };
    let operator = FirstString { strings: strings.id(), comment };
    let rdd = context.driver.rdd("FirstString", strings.partitions(), vec![strings.one_to_one()], operator);
    let first =
        |partition| Ok(context.interrupt.wait(rdd.run(vec![partition]))?.into_iter().flatten().flatten().next());
    (0..rdd.partitions()).map(first).find_map(Result::transpose).transpose().map_err(from_runtime)
}

#[derive(Serialize, Deserialize)]
struct FirstString {
    strings: RddRef<ArrowBatch>,
    comment: Option<u8>,
}

impl Operator for FirstString {
    type Batch = Vec<String>;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Vec<String>>> {
        let comment = self.comment;
        let first = move |ArrowBatch(batch)| {
            let mut lines = batch.column(0).as_string_view().iter().flatten();
            lines
                .find(|line| !line.trim().is_empty() && line.bytes().next() != comment)
                .map(|line| vec![line.to_owned()])
        };
        Ok(Box::new(
            task.iterator(self.strings, partition)?.filter_map(move |batch| batch.map(first).transpose()).take(1),
        ))
    }
}

//! Small RDDs of Arrow batches.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use firesteel_runtime::{Batch, Batches, Driver, Encoded, Metric, Narrow, Operator, RddHandle, RddRef, Result, Task};
use serde::{Deserialize, Serialize};

use crate::batch::{self, BATCH_ROWS};
use crate::error::unwrap;
use crate::{ArrowBatch, SerdeSchema};

type Rdd = RddHandle<ArrowBatch>;

/// The bounds of part `index`, when `length` things are cut into `parts` as Spark cuts them.
fn share(length: u64, index: usize, parts: usize) -> std::ops::Range<u64> {
    let bound = |index: usize| (u128::from(length) * index as u128 / parts as u128) as u64;
    bound(index)..bound(index + 1)
}

pub fn range_length(start: i64, end: i64, step: i64) -> u64 {
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
    (distance.max(0) as u64).div_ceil(step.unsigned_abs().max(1))
}

#[derive(Serialize, Deserialize)]
pub struct Range {
    pub start: i64,
    pub step: i64,
    pub length: u64,
    pub partitions: usize,
}

impl Operator for Range {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (start, step, own) = (self.start, self.step, share(self.length, partition, self.partitions));
        Ok(task.count_records(
            Metric::InputRecords,
            own.clone().step_by(BATCH_ROWS).map(move |first| {
                let rows = (own.end - first).min(BATCH_ROWS as u64) as usize;
                let first = start.wrapping_add(step.wrapping_mul(first as i64));
                let ids = Int64Array::from_iter_values(
                    (0..rows).map(|row| first.wrapping_add(step.wrapping_mul(row as i64))),
                );
                RecordBatch::try_from_iter([("id", Arc::new(ids) as _)]).map(ArrowBatch).map_err(unwrap)
            }),
        ))
    }
}

/// The driver's rows, in order, spread evenly.
pub fn parallelize(driver: &Driver, batches: Vec<RecordBatch>, partitions: usize) -> Rdd {
    let batches = batches.into_iter().map(ArrowBatch).collect();
    driver.rdd("LocalTableScan", partitions, Vec::new(), Parallelize { batches, partitions })
}

#[derive(Serialize, Deserialize)]
struct Parallelize {
    batches: Vec<ArrowBatch>,
    partitions: usize,
}

impl Operator for Parallelize {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, _: &Task) -> Result<Batches<ArrowBatch>> {
        let own = share(self.batches.iter().map(Batch::records).sum::<usize>() as u64, partition, self.partitions);
        let (mut slices, mut offset) = (Vec::new(), 0);
        for ArrowBatch(batch) in &self.batches {
            let end = (own.end as usize).min(offset + batch.num_rows());
            for first in ((own.start as usize).max(offset)..end).step_by(BATCH_ROWS) {
                slices.push(Ok(ArrowBatch(batch.slice(first - offset, BATCH_ROWS.min(end - first)))));
            }
            offset += batch.num_rows();
        }
        Ok(Box::new(slices.into_iter()))
    }
}

pub fn union(driver: &Driver, inputs: &[Rdd]) -> Rdd {
    let (mut parts, mut dependencies) = (Vec::new(), Vec::new());
    for input in inputs {
        dependencies.push(input.narrow(Narrow::Range(parts.len()..parts.len() + input.partitions())));
        parts.extend((0..input.partitions()).map(|partition| (input.id(), partition..partition + 1)));
    }
    driver.rdd("Union", parts.len(), dependencies, Gather(parts))
}

/// Merges neighbours, which keeps the order of the rows.
pub fn coalesce(driver: &Driver, input: &Rdd, partitions: usize) -> Rdd {
    let groups = (0..partitions).map(|index| share(input.partitions() as u64, index, partitions));
    let groups: Vec<_> = groups.map(|group| group.start as usize..group.end as usize).collect();
    let dependency = input.narrow(Narrow::Explicit(groups.iter().map(|group| group.clone().collect()).collect()));
    let parts = groups.into_iter().map(|group| (input.id(), group)).collect();
    driver.rdd("Coalesce", partitions, vec![dependency], Gather(parts))
}

/// Each partition is a run of the partitions of some other RDD.
#[derive(Serialize, Deserialize)]
struct Gather(Vec<(RddRef<ArrowBatch>, std::ops::Range<usize>)>);

impl Operator for Gather {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let ((rdd, partitions), task) = (self.0[partition].clone(), task.clone());
        Ok(Box::new(partitions.flat_map(move |partition| {
            task.iterator(rdd, partition).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        })))
    }
}

/// Batches that are fit to be cached.
pub fn compact(driver: &Driver, name: &str, input: &Rdd) -> Rdd {
    driver.rdd(name, input.partitions(), vec![input.one_to_one()], Compact(input.id()))
}

#[derive(Serialize, Deserialize)]
struct Compact(RddRef<ArrowBatch>);

impl Operator for Compact {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let batches = task.iterator(self.0, partition)?;
        Ok(Box::new(batches.map(|batch| batch::compact(&batch?.0).map(ArrowBatch).map_err(unwrap))))
    }
}

/// The batches that hold the last `rows` rows of each partition.
pub fn tail(driver: &Driver, input: &Rdd, rows: usize) -> Rdd {
    driver.rdd("CollectTail", input.partitions(), vec![input.one_to_one()], Tail(input.id(), rows))
}

#[derive(Serialize, Deserialize)]
struct Tail(RddRef<ArrowBatch>, usize);

impl Operator for Tail {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (mut kept, mut rows) = (VecDeque::new(), 0);
        for batch in task.iterator(self.0, partition)? {
            rows += kept.push_back_mut(batch?).records();
            while let Some(first) = kept.pop_front_if(|first| rows - first.records() >= self.1) {
                rows -= first.records();
            }
        }
        Ok(Box::new(kept.into_iter().map(Ok)))
    }
}

/// These columns of one row in `stride`, at uneven gaps, so that periodic data cannot fool it.
pub fn sample(driver: &Driver, input: &Rdd, columns: Vec<usize>, stride: usize) -> Rdd {
    driver.rdd("Sample", input.partitions(), vec![input.one_to_one()], Sample { input: input.id(), columns, stride })
}

#[derive(Serialize, Deserialize)]
struct Sample {
    input: RddRef<ArrowBatch>,
    columns: Vec<usize>,
    stride: usize,
}

impl Operator for Sample {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (stride, mut random, mut next) = (self.stride, fastrand::Rng::with_seed(partition as u64), 0);
        let columns = self.columns.clone();
        Ok(Box::new(task.iterator(self.input, partition)?.map(move |batch| {
            let (batch, mut rows) = (batch?.0.project(&columns).map_err(unwrap)?, Vec::new());
            while next < batch.num_rows() {
                rows.push(next as u32);
                next += random.usize(1..2 * stride);
            }
            next -= batch.num_rows();
            batch::take(&batch, rows).map(ArrowBatch).map_err(unwrap)
        })))
    }
}

/// IPC streams, for Python workers.
pub fn encode(driver: &Driver, input: &Rdd) -> RddHandle<Encoded> {
    driver.rdd("ColumnarToRow", input.partitions(), vec![input.one_to_one()], Encode(input.id()))
}

pub(super) fn encoded(batch: &ArrowBatch) -> Result<Encoded> {
    Ok(Encoded { records: batch.records(), bytes: batch.encode()? })
}

#[derive(Serialize, Deserialize)]
struct Encode(RddRef<ArrowBatch>);

impl Operator for Encode {
    type Batch = Encoded;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Encoded>> {
        Ok(Box::new(task.iterator(self.0, partition)?.map(|batch| encoded(&batch?))))
    }
}

pub fn decode(driver: &Driver, input: &RddHandle<Encoded>, schema: SchemaRef) -> Rdd {
    driver.rdd("RowToColumnar", input.partitions(), vec![input.one_to_one()], Decode(input.id(), SerdeSchema(schema)))
}

#[derive(Serialize, Deserialize)]
struct Decode(RddRef<Encoded>, SerdeSchema);

impl Operator for Decode {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (blocks, schema) = (task.iterator(self.0, partition)?, self.1.0.clone());
        Ok(Box::new(blocks.map(move |block| ArrowBatch::decode(block?.bytes)?.conform(&schema))))
    }
}

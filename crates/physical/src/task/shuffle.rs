//! Both ends of an exchange.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::Int32Type;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use firesteel_functions::error::external;
use firesteel_functions::hash::murmur3;
use firesteel_runtime::{self as runtime, Batches, Bucket, Operator, RddRef, ShuffleRef, Task};
use serde::{Deserialize, Serialize};

use crate::ArrowBatch;
use crate::batch::{self, BATCH_ROWS};
use crate::error::{unwrap, wrap};

/// The most rows that a map task holds back, over all reducers, in the hope of larger batches.
const PENDING_ROWS: usize = 32 * BATCH_ROWS;

/// Chooses a row's reducer from its key columns.
#[derive(Clone, Serialize, Deserialize)]
pub enum Partitioner {
    /// The fastest hash, for exchanges whose layout the user cannot see.
    Hash,
    /// Spark's hash, for those that the user asked for.
    Murmur3,
    RoundRobin,
    /// The key is the number of the reducer.
    Direct,
    /// `order` holds `descending` and `nulls_first`. The bounds are inclusive upper ones, in Arrow's row format.
    Range {
        order: Vec<(bool, bool)>,
        bounds: Vec<Vec<u8>>,
    },
}

/// Keys as byte strings that compare as the keys do.
pub fn comparable(keys: &[ArrayRef], order: &[(bool, bool)]) -> Result<Rows> {
    let fields = keys.iter().zip(order).map(|(key, &(descending, nulls_first))| {
        SortField::new_with_options(key.data_type().clone(), SortOptions { descending, nulls_first })
    });
    Ok(RowConverter::new(fields.collect())?.convert_columns(keys)?)
}

#[derive(Serialize, Deserialize)]
pub struct ShuffleWrite {
    pub input: RddRef<ArrowBatch>,
    pub layout: Arc<Layout>,
}

#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub partitioner: Partitioner,
    pub keys: Vec<usize>,
    pub reducers: usize,
}

impl Layout {
    /// The rows of `batch` for each reducer. `position` counts the task's earlier rows.
    fn assign(&self, batch: &RecordBatch, position: usize) -> Result<Vec<Vec<u32>>> {
        let (rows, reducers) = (batch.num_rows(), self.reducers);
        let keys: Vec<_> = self.keys.iter().map(|&key| batch.column(key).clone()).collect();
        let mut buckets: Vec<_> = (0..reducers).map(|_| Vec::with_capacity(rows / reducers * 5 / 4)).collect();
        let mut put = |row: usize, reducer: usize| buckets[reducer].push(row as u32);
        match &self.partitioner {
            Partitioner::Hash => {
                for (row, &hash) in
                    create_hashes(&keys, &RandomState::with_seed(0), &mut vec![0; rows])?.iter().enumerate()
                {
                    put(row, ((u64::from(hash as u32) * reducers as u64) >> 32) as usize);
                }
            }
            Partitioner::Murmur3 => {
                for (row, hash) in murmur3(&keys, rows).map_err(external)?.into_iter().enumerate() {
                    put(row, hash.rem_euclid(reducers as i32) as usize);
                }
            }
            Partitioner::RoundRobin => (0..rows).for_each(|row| put(row, (position + row) % reducers)),
            Partitioner::Direct => {
                for (row, id) in keys[0].as_primitive::<Int32Type>().iter().enumerate() {
                    put(row, id.unwrap_or(0).rem_euclid(reducers as i32) as usize);
                }
            }
            Partitioner::Range { order, bounds } => {
                for (row, key) in comparable(&keys, order)?.iter().enumerate() {
                    put(row, bounds.partition_point(|bound| bound.as_slice() < key.data()));
                }
            }
        }
        Ok(buckets)
    }
}

impl Operator for ShuffleWrite {
    type Batch = Bucket<ArrowBatch>;

    fn compute(&self, partition: usize, task: &Task) -> runtime::Result<Batches<Self::Batch>> {
        let mut input = task.iterator(self.input, partition)?.fuse();
        let pending = vec![Vec::new(); self.layout.reducers];
        // Each map task starts its round robin elsewhere, and a retry starts at the same place.
        let mut writer = Writer { layout: self.layout.clone(), position: partition, pending, full: Vec::new() };
        Ok(Box::new(std::iter::from_fn(move || writer.next(&mut input).map_err(unwrap).transpose())))
    }
}

struct Writer {
    layout: Arc<Layout>,
    position: usize,
    pending: Vec<Vec<RecordBatch>>,
    /// Reducers whose pending rows are due to be written.
    full: Vec<usize>,
}

impl Writer {
    fn next(
        &mut self,
        input: &mut dyn Iterator<Item = runtime::Result<ArrowBatch>>,
    ) -> Result<Option<Bucket<ArrowBatch>>> {
        while self.full.is_empty() {
            match input.next() {
                Some(batch) => self.push(batch.map_err(wrap)?.0)?,
                None => {
                    self.full
                        .extend((0..self.pending.len()).rev().filter(|&reducer| !self.pending[reducer].is_empty()));
                    break;
                }
            }
        }
        let Some(reducer) = self.full.pop() else { return Ok(None) };
        let pieces = take(&mut self.pending[reducer]);
        let batch = batch::compact(&batch::concat(&pieces[0].schema(), pieces)?)?;
        Ok(Some(Bucket { reducer, batch: ArrowBatch(batch) }))
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.layout.reducers == 1 {
            self.hold(0, batch);
            return Ok(());
        }
        for (reducer, rows) in self.layout.assign(&batch, self.position)?.into_iter().enumerate() {
            match rows.len() {
                0 => {}
                all if all == batch.num_rows() => self.hold(reducer, batch.clone()),
                _ => self.hold(reducer, batch::take(&batch, rows)?),
            }
        }
        self.position += batch.num_rows();
        Ok(())
    }

    fn hold(&mut self, reducer: usize, piece: RecordBatch) {
        let enough = (PENDING_ROWS / self.layout.reducers).min(BATCH_ROWS / 2);
        let pieces = &mut self.pending[reducer];
        pieces.push(piece);
        // Each piece may pin the strings of a whole batch.
        if pieces.len() >= 64 || pieces.iter().map(RecordBatch::num_rows).sum::<usize>() >= enough {
            self.full.push(reducer);
        }
    }
}

/// Each partition reads a range of maps and a range of reducers.
#[derive(Serialize, Deserialize)]
pub struct ShuffleRead {
    pub shuffle: ShuffleRef<ArrowBatch>,
    pub parts: Vec<(Range<usize>, Range<usize>)>,
}

impl Operator for ShuffleRead {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> runtime::Result<Batches<ArrowBatch>> {
        let (maps, reducers) = self.parts[partition].clone();
        task.read_shuffle(self.shuffle, maps, reducers)
    }
}

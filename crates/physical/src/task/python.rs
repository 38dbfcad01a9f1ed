//! Calls Python functions of every kind.
//!
//! Only the arguments go to the worker. The other columns wait here, and are joined to the results row by row. Groups
//! arrive sorted, and travel in ordinary blocks with a mark on each one's first row, so a small group costs no message.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::Bytes;
use firesteel_functions::types::conform;
use firesteel_plan::SparkError;
use firesteel_runtime::{Batch, Batches, Bucket, Encoded, Error, Operator, RddRef, Result, Task};
use serde::{Deserialize, Serialize};

use super::rdds::encoded;
use super::shuffle::comparable;
use crate::batch::{assemble, concat, take};
use crate::error::{to_runtime, unwrap};
use crate::{ArrowBatch, SerdeSchema};

/// What comes before the results in the output.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kept {
    Nothing,
    /// The whole input, as there is a result for each row.
    Rows,
    /// The keys, as there is a result for each group.
    Keys,
}

#[derive(Serialize, Deserialize)]
pub struct EvalPython {
    pub input: RddRef<ArrowBatch>,
    pub function: Bytes,
    pub calls: usize,
    pub arguments: Vec<usize>,
    /// If present, the input is sorted by these columns.
    pub keys: Option<Vec<usize>>,
    pub kept: Kept,
    pub max_rows: usize,
    pub max_bytes: usize,
    pub schema: SerdeSchema,
}

impl Operator for EvalPython {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let mut blocks = Blocks {
            input: task.iterator(self.input, partition)?.fuse(),
            keys: self.keys.clone(),
            max_rows: self.max_rows,
            max_bytes: self.max_bytes,
            pending: VecDeque::new(),
            starts: VecDeque::new(),
            last_key: None,
        };
        let mut blocks = std::iter::from_fn(move || blocks.next().transpose()).peekable();
        // A function of a whole partition may make rows out of none.
        let maps_partition = self.kept == Kept::Nothing && self.keys.is_none();
        if !maps_partition && blocks.peek().is_none() {
            return Ok(Box::new(std::iter::empty()));
        }
        let (arguments, keys, kept) = (self.arguments.clone(), self.keys.clone(), self.kept);
        let (sender, waiting) = mpsc::channel();
        let input = blocks.map(move |block| {
            let (batch, starts) = block?;
            let mut columns: Vec<_> = arguments.iter().map(|&index| batch.column(index).clone()).collect();
            columns.extend(keys.as_ref().map(|_| Arc::new(BooleanArray::from(starts.clone())) as ArrayRef));
            let field = |column: &ArrayRef| Field::new("", column.data_type().clone(), true);
            let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
            let block = encoded(&ArrowBatch(assemble(&schema, columns, batch.num_rows()).map_err(unwrap)?));
            let kept = match (kept, &keys) {
                (Kept::Nothing, _) => return block,
                (Kept::Keys, Some(keys)) => {
                    let firsts = (0..).zip(starts).filter_map(|(row, starts)| starts.then_some(row));
                    batch.project(keys).and_then(|keys| take(&keys, firsts.collect())).map_err(unwrap)?
                }
                _ => batch,
            };
            sender.send(kept).map_err(|_| Error::Cancelled)?;
            block
        });
        let mut results = Results {
            worker: task.run_in_worker(task.partition(), self.function.clone(), vec![Box::new(input)])?,
            waiting,
            queues: vec![VecDeque::new(); usize::from(kept != Kept::Nothing) + self.calls],
            calls: self.calls,
            schema: self.schema.0.clone(),
        };
        Ok(Box::new(std::iter::from_fn(move || results.next().transpose())))
    }
}

/// Cuts the input into blocks of the size that the session asks for. Only a group too large for one is split.
struct Blocks {
    input: std::iter::Fuse<Batches<ArrowBatch>>,
    keys: Option<Vec<usize>>,
    max_rows: usize,
    max_bytes: usize,
    pending: VecDeque<RecordBatch>,
    /// For each pending row, whether it starts a group.
    starts: VecDeque<bool>,
    last_key: Option<Vec<u8>>,
}

impl Blocks {
    fn next(&mut self) -> Result<Option<(RecordBatch, Vec<bool>)>> {
        // Only the next row can tell that a group is complete.
        let wanted = self.max_rows.saturating_add(self.keys.is_some().into());
        let (mut bytes, mut ended) = (0, false);
        while self.starts.len() < wanted && bytes < self.max_bytes && !ended {
            match self.input.next().transpose()? {
                Some(batch) if batch.records() == 0 => {}
                Some(batch) => {
                    bytes += batch.size();
                    self.push(batch.0)?;
                }
                None => ended = true,
            }
        }
        let Some(schema) = self.pending.front().map(RecordBatch::schema) else { return Ok(None) };
        let most = self.starts.len().min(self.max_rows);
        let cut = (1..=most).rev().find(|&row| self.starts.get(row).copied().unwrap_or(ended));
        let starts: Vec<_> = self.starts.drain(..cut.unwrap_or(most)).collect();
        let (mut pieces, mut missing) = (Vec::new(), starts.len());
        while let Some(batch) = self.pending.pop_front_if(|_| missing > 0) {
            let rows = batch.num_rows().min(missing);
            if rows < batch.num_rows() {
                self.pending.push_front(batch.slice(rows, batch.num_rows() - rows));
            }
            pieces.push(batch.slice(0, rows));
            missing -= rows;
        }
        Ok(Some((concat(&schema, pieces).map_err(unwrap)?, starts)))
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        match &self.keys {
            Some(keys) if !keys.is_empty() => {
                let columns: Vec<_> = keys.iter().map(|&key| batch.column(key).clone()).collect();
                let keys = comparable(&columns, &vec![(false, true); keys.len()]).map_err(unwrap)?;
                self.starts.push_back(self.last_key.as_deref() != Some(keys.row(0).data()));
                self.starts.extend((1..rows).map(|row| keys.row(row) != keys.row(row - 1)));
                self.last_key = Some(keys.row(rows - 1).data().to_vec());
            }
            _ => {
                self.starts.push_back(self.last_key.replace(Vec::new()).is_none());
                self.starts.extend(std::iter::repeat_n(false, rows - 1));
            }
        }
        self.pending.push_back(batch);
        Ok(())
    }
}

/// Puts side by side what was kept and each call's results, which come in batches of other sizes.
struct Results {
    worker: Batches<Bucket<Encoded>>,
    waiting: mpsc::Receiver<RecordBatch>,
    queues: Vec<VecDeque<RecordBatch>>,
    calls: usize,
    schema: SchemaRef,
}

impl Results {
    fn next(&mut self) -> Result<Option<ArrowBatch>> {
        let mismatch = || Error::Internal("a Python worker's answer does not match its input".into());
        let rows = loop {
            self.queues[0].extend(self.waiting.try_iter().filter(|kept| kept.num_rows() > 0));
            if let Some(rows) = self.queues.iter().map(|queue| queue.front().map(RecordBatch::num_rows)).min().flatten()
            {
                break rows;
            }
            let Some(Bucket { reducer, batch }) = self.worker.next().transpose()? else {
                return if self.queues.iter().all(VecDeque::is_empty) { Ok(None) } else { Err(mismatch()) };
            };
            let (index, ArrowBatch(batch)) =
                (self.queues.len() - self.calls + reducer, ArrowBatch::decode(batch.bytes)?);
            self.queues.get_mut(index).ok_or_else(mismatch)?.extend((batch.num_rows() > 0).then_some(batch));
        };
        let mut columns = Vec::new();
        for queue in &mut self.queues {
            let batch = queue.pop_front().ok_or_else(mismatch)?;
            if rows < batch.num_rows() {
                queue.push_front(batch.slice(rows, batch.num_rows() - rows));
            }
            columns.extend(batch.columns().iter().map(|column| column.slice(0, rows)));
        }
        let checked = columns.iter().zip(self.schema.fields()).map(|(column, field)| {
            if column.null_count() > 0 && !field.is_nullable() {
                let name = field.name().rsplit_once('#').map_or(field.name().as_str(), |(name, _)| name);
                let message = format!("A Python function gave a null for `{name}`, which its schema says has none.");
                return Err(SparkError::runtime("NOT_NULL_ASSERT_VIOLATION", message));
            }
            conform(column, field.data_type())
        });
        let columns = checked.collect::<firesteel_plan::Result<_>>().map_err(to_runtime)?;
        assemble(&self.schema, columns, rows).map(|batch| Some(ArrowBatch(batch))).map_err(unwrap)
    }
}

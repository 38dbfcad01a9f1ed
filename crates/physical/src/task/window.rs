//! Appends the results of functions over frames, to rows that are sorted for their window.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{SortOptions, concat, take};
use arrow::error::ArrowError;
use firesteel_functions::frames::{Framed, Partitions, runs};
use firesteel_runtime::{Batch, Batches, Operator, RddRef, Reservation, Result, Task};
use serde::{Deserialize, Serialize};

use crate::batch::assemble;
use crate::error::{to_runtime, unwrap};
use crate::{ArrowBatch, SerdeSchema};

/// Rows may share a large result, such as a partition's `collect_set`, of which each gets a copy.
const MOST_COPIED_BYTES: usize = 32 << 20;

/// Columns are given by position.
#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub input: RddRef<ArrowBatch>,
    pub partition_by: Vec<usize>,
    /// Each key, whether it ascends, and whether nulls come first.
    pub order_by: Vec<(usize, bool, bool)>,
    pub functions: Vec<(Framed, Vec<usize>)>,
    pub schema: SerdeSchema,
}

impl Operator for Window {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (input, memory) = (task.iterator(self.input, partition)?, task.memory().reserve());
        let mut progress =
            Progress { window: self.clone(), input, memory, open: vec![], done: VecDeque::new(), results: vec![] };
        Ok(Box::new(std::iter::from_fn(move || progress.next().transpose())))
    }
}

struct Progress {
    window: Window,
    input: Batches<ArrowBatch>,
    memory: Reservation,
    /// The rows of a partition whose end has not come yet.
    open: Vec<RecordBatch>,
    /// The batches that `results` are for, each with the number of rows before it.
    done: VecDeque<(RecordBatch, usize)>,
    /// For each function, its distinct results and the position of each row's.
    results: Vec<(ArrayRef, UInt64Array)>,
}

fn column(batches: &[RecordBatch], index: usize) -> Result<ArrayRef> {
    concat(&batches.iter().map(|batch| batch.column(index).as_ref()).collect::<Vec<_>>()).map_err(unwrap)
}

fn columns(batches: &[RecordBatch], indices: &[usize]) -> Result<Vec<ArrayRef>> {
    indices.iter().map(|&index| column(batches, index)).collect()
}

impl Progress {
    fn next(&mut self) -> Result<Option<ArrowBatch>> {
        if self.done.is_empty() {
            let whole = self.whole_partitions()?;
            self.evaluate(whole)?;
        }
        let Some((mut batch, first)) = self.done.pop_front() else { return Ok(None) };
        let nested = self.results.iter().map(|(values, _)| values).filter(|values| values.data_type().is_nested());
        let row_bytes: usize = nested.map(|values| values.get_buffer_memory_size() / values.len()).sum();
        let most = MOST_COPIED_BYTES / (row_bytes + 1) + 1;
        if batch.num_rows() > most {
            self.done.push_front((batch.slice(most, batch.num_rows() - most), first + most));
            batch = batch.slice(0, most);
        }
        let results = self
            .results
            .iter()
            .map(|(values, positions)| take(values, &positions.slice(first, batch.num_rows()), None));
        let columns = batch.columns().iter().cloned().map(Ok).chain(results).collect::<Result<_, ArrowError>>();
        columns
            .and_then(|all| assemble(&self.window.schema.0, all, batch.num_rows()))
            .map(|batch| Some(ArrowBatch(batch)))
            .map_err(unwrap)
    }

    /// Reads until some partition ends, and gives all that have. Nothing is left if this is empty.
    fn whole_partitions(&mut self) -> Result<Vec<RecordBatch>> {
        self.memory.shrink(self.memory.size());
        for batch in self.input.by_ref() {
            let batch = batch?;
            self.memory.grow(batch.size());
            let mut recent = Vec::from_iter(self.open.last().map(|last| last.slice(last.num_rows() - 1, 1)));
            let (earlier, rows) = (recent.len(), batch.records());
            recent.push(batch.0.clone());
            let keys = columns(&recent, &self.window.partition_by)?;
            match runs(&keys, earlier + rows).map_err(to_runtime)?.last().map_or(0, |last| last.start) {
                0 => self.open.extend((rows > 0).then_some(batch.0)),
                start => {
                    let cut = start - earlier;
                    self.open.push(batch.0.slice(0, cut));
                    return Ok(std::mem::replace(&mut self.open, vec![batch.0.slice(cut, rows - cut)]));
                }
            }
        }
        Ok(std::mem::take(&mut self.open))
    }

    fn evaluate(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let mut rows = 0;
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            self.done.push_back((batch.clone(), rows));
            rows += batch.num_rows();
        }
        self.results.clear();
        if rows == 0 {
            return Ok(());
        }
        let order_by = self.window.order_by.iter().map(|&(key, ascending, nulls_first)| {
            Ok((column(&batches, key)?, SortOptions::new(!ascending, nulls_first)))
        });
        let (partition_by, order_by) =
            (columns(&batches, &self.window.partition_by)?, order_by.collect::<Result<_>>()?);
        let partitions = Partitions { rows, partition_by, order_by };
        for (function, arguments) in &self.window.functions {
            self.results.push(function.evaluate(&columns(&batches, arguments)?, &partitions).map_err(to_runtime)?);
        }
        Ok(())
    }
}

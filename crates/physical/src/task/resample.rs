//! A sample with replacement.

use std::iter::{from_fn, repeat_n};

use firesteel_functions::random::Poisson;
use firesteel_runtime::{Batch, Batches, Operator, RddRef, Result, Task};
use serde::{Deserialize, Serialize};

use crate::ArrowBatch;
use crate::batch::{BATCH_ROWS, take};
use crate::error::unwrap;

#[derive(Serialize, Deserialize)]
pub struct Resample {
    pub input: RddRef<ArrowBatch>,
    pub mean: f64,
    pub seed: i64,
}

impl Operator for Resample {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let mut copies = Poisson::new(self.mean, self.seed, partition);
        Ok(Box::new(task.iterator(self.input, partition)?.flat_map(move |batch| {
            let counts: Vec<_> = (0..batch.as_ref().map_or(0, Batch::records)).map(|_| copies.draw()).collect();
            let mut rows = (0..).zip(counts).flat_map(|(row, count)| repeat_n(row, count));
            let (mut error, batch) = (batch.as_ref().err().cloned(), batch.ok());
            from_fn(move || {
                let rows: Vec<_> = rows.by_ref().take(BATCH_ROWS).collect();
                let copied = batch.as_ref().filter(|_| !rows.is_empty()).map(|batch| take(&batch.0, rows));
                copied.map(|batch| batch.map(ArrowBatch).map_err(unwrap)).or_else(|| error.take().map(Err))
            })
        })))
    }
}

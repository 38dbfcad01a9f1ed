//! Calls Python UDFs.

use std::sync::mpsc;

use bytes::Bytes;
use firesteel_functions::types::conform;
use firesteel_runtime::{Batch, Batches, Error, Operator, RddRef, Result, Task};
use serde::{Deserialize, Serialize};

use super::rdds::encoded;
use crate::batch::assemble;
use crate::error::{to_runtime, unwrap};
use crate::{ArrowBatch, SerdeSchema};

/// Appends the functions' results to each batch. Only the arguments go to the worker; the other columns wait here.
#[derive(Serialize, Deserialize)]
pub struct EvalPython {
    pub input: RddRef<ArrowBatch>,
    pub function: Bytes,
    pub arguments: Vec<usize>,
    pub schema: SerdeSchema,
}

impl Operator for EvalPython {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (arguments, schema) = (self.arguments.clone(), self.schema.0.clone());
        let (sent, waiting) = mpsc::channel();
        let input = task.iterator(self.input, partition)?.map(move |batch| {
            let ArrowBatch(batch) = batch?;
            let block = encoded(&ArrowBatch(batch.project(&arguments).map_err(unwrap)?));
            sent.send(batch).map_err(|_| Error::Cancelled)?;
            block
        });
        let mut results = task.run_in_worker(task.partition(), self.function.clone(), vec![Box::new(input)])?;
        let mismatch = || Error::Internal("a Python worker's answer does not match its input".into());
        let mut next = move || {
            let Some(first) = results.next() else { return Ok(None) };
            let first = first?;
            let batch = waiting.try_recv().map_err(|_| mismatch())?;
            let (mut columns, mut blocks) = (batch.columns().to_vec(), std::iter::once(Ok(first)).chain(&mut results));
            for field in &schema.fields()[batch.num_columns()..] {
                let ArrowBatch(result) = ArrowBatch::decode(blocks.next().ok_or_else(mismatch)??.batch.bytes)?;
                let result = result.columns().first().ok_or_else(mismatch)?;
                columns.push(conform(result, field.data_type()).map_err(to_runtime)?);
            }
            assemble(&schema, columns, batch.num_rows()).map(|batch| Some(ArrowBatch(batch))).map_err(unwrap)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

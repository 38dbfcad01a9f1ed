//! Calls a Python UDF.

use std::sync::mpsc;

use bytes::Bytes;
use firesteel_functions::types::conform;
use firesteel_runtime::{Batch, Batches, Error, Operator, RddRef, Result, Task};
use serde::{Deserialize, Serialize};

use super::rdds::encoded;
use crate::batch::assemble;
use crate::error::{to_runtime, unwrap};
use crate::{ArrowBatch, SerdeSchema};

/// Appends the function's result to each batch. Only the arguments go to the worker; the other columns wait here.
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
        let results = task.run_in_worker(task.partition(), self.function.clone(), vec![Box::new(input)])?;
        Ok(Box::new(results.map(move |block| {
            let ArrowBatch(result) = ArrowBatch::decode(block?.batch.bytes)?;
            let (Ok(batch), [result], Some(field)) = (waiting.try_recv(), result.columns(), schema.fields().last())
            else {
                return Err(Error::Internal("a Python worker's answer does not match its input".into()));
            };
            let mut columns = batch.columns().to_vec();
            columns.push(conform(result, field.data_type()).map_err(to_runtime)?);
            assemble(&schema, columns, batch.num_rows()).map(ArrowBatch).map_err(unwrap)
        })))
    }
}

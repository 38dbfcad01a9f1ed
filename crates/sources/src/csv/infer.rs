//! `inferSchema`: a job that looks at every value.

use firesteel_physical::from_runtime;
use firesteel_plan::{StructField, StructType};
use firesteel_runtime::storage::{FileStatus, Split};
use firesteel_runtime::{Batches, Operator, Result, Task};
use serde::{Deserialize, Serialize};

use super::read::CsvDecoder;
use crate::Context;
use crate::scan::Decoder;
use crate::tasks::Sizing;
use crate::values::Guess;

/// The columns of `csv`, each with the narrowest type that holds its values.
pub fn schema(csv: &CsvDecoder, files: &[FileStatus], context: &Context) -> firesteel_plan::Result<StructType> {
    let tasks = Sizing::new(context).cut(files, &Vec::from_iter(0..files.len()), csv.is_splittable());
    let count = tasks.len();
    let rdd = context.driver.rdd("InferSchema", count, Vec::new(), InferSchema { csv: csv.clone(), tasks });
    let results = context.interrupt.wait(rdd.run((0..count).collect())).map_err(from_runtime)?;

    let mut guesses = vec![Guess::Null; csv.schema.fields.len()];
    for found in results.into_iter().flatten() {
        guesses.iter_mut().zip(found).for_each(|(guess, found)| *guess = guess.merge(found));
    }
    let typed = |(field, guess): (&StructField, Guess)| StructField::new(&field.name, guess.data_type(), true);
    Ok(csv.schema.fields.iter().zip(guesses).map(typed).collect())
}

#[derive(Serialize, Deserialize)]
struct InferSchema {
    csv: CsvDecoder,
    tasks: Vec<Vec<(usize, Split)>>,
}

impl Operator for InferSchema {
    type Batch = Vec<Guess>;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Vec<Guess>>> {
        let csv = &self.csv;
        let mut guesses = vec![Guess::Null; csv.schema.fields.len()];
        for (_, split) in &self.tasks[partition] {
            let Some(mut chunks) = csv.chunks(split)? else { continue };
            while let Some(chunk) = chunks.next_chunk()? {
                task.check_cancelled()?;
                for (position, guess) in guesses.iter_mut().enumerate().filter(|(_, guess)| **guess != Guess::String) {
                    let cells = chunk.rows.iter().filter_map(|row| csv.cell(&chunk, row, position));
                    *guess = cells.fold(*guess, |guess, text| csv.notation.widen(guess, &text));
                }
            }
        }
        Ok(Box::new(std::iter::once(Ok(guesses))))
    }
}

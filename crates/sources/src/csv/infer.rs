//! `inferSchema`: the narrowest type for each column, from every one of its values.

use firesteel_plan::{StructField, StructType};
use firesteel_runtime::{Result, Task};

use super::read::CsvDecoder;
use crate::Context;
use crate::index::FileIndex;
use crate::notation::Guess;
use crate::scan::{Part, Surveyor, survey};

pub fn schema(csv: &CsvDecoder, index: &FileIndex, context: &Context) -> firesteel_plan::Result<StructType> {
    let found = survey(csv, index, context)?;
    let typed = |(position, field): (usize, &StructField)| {
        let guess = found.iter().filter_map(|guesses| guesses.get(position).copied()).fold(Guess::Null, Guess::merge);
        StructField::new(&field.name, guess.data_type(), true)
    };
    Ok(csv.schema.fields.iter().enumerate().map(typed).collect())
}

impl Surveyor for CsvDecoder {
    type Findings = Vec<Guess>;

    fn survey(&self, part: &Part, guesses: &mut Vec<Guess>, task: &Task) -> Result<()> {
        guesses.resize(self.schema.fields.len(), Guess::Null);
        let Some(mut chunks) = self.chunks(part)? else { return Ok(()) };
        while let Some(chunk) = chunks.next_chunk()? {
            task.check_cancelled()?;
            for (position, guess) in guesses.iter_mut().enumerate().filter(|(_, guess)| **guess != Guess::String) {
                let cells = chunk.rows.iter().filter_map(|row| self.cell(&chunk, row, position));
                *guess = cells.fold(*guess, |guess, text| self.notation.widen(guess, &text));
            }
        }
        Ok(())
    }
}

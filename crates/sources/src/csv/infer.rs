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
        let guesses = found.iter().filter_map(|guesses| guesses.get(position).copied());
        let guess = guesses.fold(Guess::Null, |a, b| csv.notation.merge(a, b));
        StructField::new(&field.name, guess.data_type(), true)
    };
    Ok(csv.schema.fields.iter().enumerate().map(typed).collect())
}

impl Surveyor for CsvDecoder {
    type Findings = Vec<Guess>;

    fn survey(&self, part: &Part, guesses: &mut Vec<Guess>, task: &Task) -> Result<()> {
        guesses.resize(self.schema.fields.len(), Guess::Null);
        let Some((mut chunks, _)) = self.chunks(part)? else { return Ok(()) };
        // Files that were joined end to end repeat the header, which must not turn every column into strings.
        chunks.skipped.header = chunks.skipped.header.take().or(self.header_line.clone());
        chunks.skipped.keeps_header = false;
        while let Some(chunk) = chunks.next_chunk()? {
            task.check_cancelled()?;
            for (position, guess) in guesses.iter_mut().enumerate().filter(|(_, guess)| **guess != Guess::String) {
                let cells = chunk.cells.column(position).flatten();
                *guess = cells.fold(*guess, |guess, text| self.notation.widen(guess, &text));
            }
        }
        Ok(())
    }
}

//! From a block's rows to Arrow columns, and what becomes of the rows that do not fit.

use firesteel_functions::formats::json::{Builder, Tape};
use firesteel_physical::to_runtime;

use super::read::{Block, JsonDecoder, Row};
use crate::input::excerpt;
use crate::mode::{Mode, PERMISSIVE};
use crate::scan::Columns;

impl JsonDecoder {
    pub fn convert(
        &self,
        block: &Block,
        tape: &Tape,
        rows: &[Row],
        wanted: &[usize],
    ) -> firesteel_runtime::Result<Columns> {
        let columns = self.policy.columns_to_parse(wanted, self.schema.fields.len());
        let fields: Vec<_> = columns.iter().map(|&column| &self.schema.fields[column]).collect();
        let objects: Vec<_> = rows.iter().map(|row| row.object).collect();
        // Inference takes an empty string for null, so the default mode must too.
        let mut builder = Builder::new(tape, &self.notation, self.policy.mode == Mode::Careful);
        let arrays = match self.is_variant {
            true => fields.iter().map(|field| builder.column(&field.data_type, &objects)).collect(),
            false => builder.fields(&fields, &objects),
        };
        let arrays = arrays.map_err(to_runtime)?;

        let faults = builder.faults;
        if let Some(fault) = faults.iter().min_by_key(|fault| fault.node).filter(|_| self.policy.stops()) {
            let (span, name, data_type) = (tape.span(fault.node), fault.name, fault.data_type.sql());
            let value = excerpt(&tape.text[span.clone()]);
            let cure = format!("Change the schema, or to null every bad value, set {PERMISSIVE}.");
            return Err(block.malformed(
                span.start,
                &format!(", field {name:?}: {value} does not fit the type {data_type}.\n{cure}"),
            ));
        }
        let mut sound: Vec<bool> = objects.iter().map(Option::is_some).collect();
        let start = |row: &Row| row.object.map_or(row.record.start, |object| tape.span(object).start);
        for fault in faults {
            sound[rows.partition_point(|row| start(row) <= tape.span(fault.node).start) - 1] = false;
        }
        let parsed: Vec<_> = columns.into_iter().zip(arrays).collect();
        self.policy.apply(wanted, &parsed, sound, |row| tape.text[rows[row].record.clone()].into())
    }
}

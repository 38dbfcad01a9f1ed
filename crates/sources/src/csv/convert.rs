//! From fields to Arrow columns, one column at a time, and what becomes of the rows that do not fit.

use firesteel_functions::formats::csv::parse_column;
use firesteel_physical::to_runtime;
use firesteel_plan::{DataType, StructField};
use firesteel_runtime::Result;

use super::chunks::Chunk;
use super::read::CsvDecoder;
use super::syntax::Row;
use crate::input::{NOT_TEXT, excerpt};
use crate::mode::{Mode, PERMISSIVE};
use crate::scan::Columns;

#[derive(Clone, Copy)]
enum Fault {
    InvalidText,
    Unclosed,
    Width,
    /// The field at this position does not fit its column's type.
    Value(usize),
}

impl CsvDecoder {
    pub fn convert(&self, chunk: &Chunk, columns: &[usize]) -> Result<Columns> {
        let width = self.stored_fields().count();
        let shapes = chunk.rows.iter().enumerate();
        let mut faults: Vec<_> =
            shapes.filter_map(|(at, row)| Some((at, self.shape_fault(chunk, row, width)?))).collect();

        let mut parsed = Vec::new();
        for column in self.policy.columns_to_parse(columns, self.schema.fields.len()) {
            let position = column - usize::from(self.policy.corrupt_column.is_some_and(|corrupt| corrupt < column));
            let cells = chunk.rows.iter().map(|row| self.cell(chunk, row, position));
            let (data_type, fault) =
                (&self.schema.fields[column].data_type, |at| faults.push((at, Fault::Value(position))));
            let array = parse_column(&self.notation, data_type, self.policy.mode != Mode::Careful, cells, fault);
            parsed.push((column, array.map_err(to_runtime)?));
        }
        if let Some(&(at, fault)) = faults.iter().min_by_key(|(at, _)| *at).filter(|_| self.policy.stops()) {
            let row = &chunk.rows[at];
            return Err(chunk.file.malformed(chunk.span(row).start, &self.explain(fault, chunk, row)));
        }
        let mut sound = vec![true; chunk.rows.len()];
        faults.iter().for_each(|&(at, _)| sound[at] = false);
        self.policy.apply(columns, &parsed, sound, |row| chunk.slice(chunk.rows[row].bytes.clone()))
    }

    #[inline]
    fn shape_fault(&self, chunk: &Chunk, row: &Row, width: usize) -> Option<Fault> {
        let fields = chunk.fields(row);
        match self.policy.mode {
            Mode::Careful | Mode::FailFast if chunk.is_invalid(row) => Some(Fault::InvalidText),
            Mode::Careful | Mode::FailFast if row.unclosed => Some(Fault::Unclosed),
            _ if fields.len() == width => None,
            Mode::Careful => match fields.get(width..) {
                Some(extra) => extra.iter().any(|field| !field.bytes().is_empty()).then_some(Fault::Width),
                None => chunk.is_cut_off(row).then_some(Fault::Width),
            },
            _ => Some(Fault::Width),
        }
    }

    fn explain(&self, fault: Fault, chunk: &Chunk, row: &Row) -> String {
        let (found, width) = (row.fields.len(), self.stored_fields().count());
        match fault {
            Fault::InvalidText => NOT_TEXT.into(),
            Fault::Unclosed => format!(
                ": a quote opens and is not closed, so the file may be truncated. If quotes are plain text here, set \
                 option(\"quote\", \"\"); if the value spans lines, option(\"multiLine\", \"true\"); to end it with its \
                 line, {PERMISSIVE}."
            ),
            Fault::Width if found > width => format!(
                ": the row has {found} fields, and the schema has {width} columns. Check the options `sep`, `quote` and \
                 `ignoreLeadingWhiteSpace`; to drop the extra fields, set {PERMISSIVE}."
            ),
            Fault::Width => format!(
                ": the row has {found} of {width} fields, so the file may be truncated. To read the missing ones as \
                 null, set {PERMISSIVE}."
            ),
            Fault::Value(position) => {
                let text = excerpt(&self.cell(chunk, row, position).unwrap_or_default());
                self.stored_fields().nth(position).map(|field| explain_value(&text, field)).unwrap_or_default()
            }
        }
    }
}

fn explain_value(text: &str, StructField { name, data_type, .. }: &StructField) -> String {
    let pattern = |option| format!("Give its pattern, as in option(\"{option}\", \"dd/MM/yyyy\")");
    let cure = match data_type {
        _ if text.eq_ignore_ascii_case(name) => r#"If this row is the header, set option("header", "true")"#.into(),
        DataType::Date => pattern("dateFormat"),
        DataType::Timestamp => pattern("timestampFormat"),
        DataType::TimestampNtz => pattern("timestampNTZFormat"),
        _ => format!("To read it as null, set option(\"nullValue\", {text:?})"),
    };
    let data_type = data_type.sql();
    format!(
        ", column {name:?}: {text:?} does not fit the type {data_type}.\n{cure}; to null every bad value, set {PERMISSIVE}."
    )
}

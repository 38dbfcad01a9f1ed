//! From fields to Arrow columns, one column at a time, and what becomes of the rows that do not fit.

use firesteel_functions::formats::csv::{Cells, Widening, parse_column, parse_objects};
use firesteel_physical::to_runtime;
use firesteel_runtime::Result;

use super::chunks::Chunk;
use super::fault::Fault;
use super::layout::is_number;
use super::read::CsvDecoder;
use super::syntax::{Flaw, Row};
use crate::mode::Mode;
use crate::scan::Columns;

/// What lasts from one chunk of a file to the next.
pub struct State {
    header: Option<Vec<String>>,
    may_have_footer: bool,
    /// One for each field.
    widenings: Vec<Widening>,
}

impl State {
    pub fn new(header: Option<Vec<String>>, may_have_footer: bool) -> Self {
        Self { header, may_have_footer, widenings: Vec::new() }
    }
}

impl CsvDecoder {
    pub fn convert(&self, chunk: &Chunk, columns: &[usize], state: &mut State) -> Result<Columns> {
        let (Chunk { cells: cells @ Cells { rows, .. }, file, .. }, State { header, widenings, .. }) =
            (chunk, &mut *state);
        if let Some((row, why)) = cells.forbidden() {
            return Err(file.error("MALFORMED_CSV_RECORD", chunk.span(row).start, &format!(": {why}.")));
        }
        let (to_parse, stored) =
            (self.policy.columns_to_parse(columns, self.schema.fields.len()), self.stored_fields().count());
        let width = if self.is_single_variant { header.as_ref().map(Vec::len) } else { Some(stored) };
        let width = width.filter(|_| !self.prunes || to_parse.len() == stored);
        let shapes = rows.iter().enumerate().filter_map(|(at, row)| Some((at, self.shape_fault(chunk, row, width)?)));
        let mut faults: Vec<_> = shapes.collect();

        widenings.resize(stored.max(widenings.len()), Widening::default());
        let mut parsed = Vec::new();
        for column in to_parse {
            let position = column - usize::from(self.policy.corrupt_column.is_some_and(|corrupt| corrupt < column));
            let array = if self.is_single_variant {
                let fault = |at| faults.push((at, Fault::RepeatedKey));
                parse_objects(&self.notation, *cells, header.as_deref(), widenings, fault)
            } else {
                let (data_type, mut fault) =
                    (&self.schema.fields[column].data_type, |at| faults.push((at, Fault::Value(position))));
                parse_column(&self.notation, data_type, *cells, position, &mut widenings[position], &mut fault)
            };
            parsed.push((column, array.map_err(to_runtime)?));
        }
        match chunk.final_row().filter(|_| state.may_have_footer) {
            Some(row) if is_totals(chunk, row) => faults.insert(0, (rows.len() - 1, Fault::Totals)),
            Some(row) if is_note(chunk, row) => faults.insert(0, (rows.len() - 1, Fault::Note)),
            _ => {}
        }
        if let Some(&(at, fault)) = faults.iter().min_by_key(|(at, _)| *at).filter(|_| self.policy.stops()) {
            return Err(file.malformed(chunk.span(&rows[at]).start, &self.explain(fault, chunk, &rows[at])));
        }
        let mut sound = vec![true; rows.len()];
        faults.iter().for_each(|&(at, _)| sound[at] = false);
        self.policy.apply(columns, &parsed, sound, |row| cells.slice(rows[row].bytes.clone()))
    }

    #[inline]
    fn shape_fault(&self, chunk: &Chunk, row: &Row, width: Option<usize>) -> Option<Fault> {
        let is_strict = self.policy.stops() && !self.notation.spark_defaults;
        if is_strict && chunk.is_invalid(row.bytes.clone()) {
            return Some(Fault::InvalidText);
        } else if is_strict && row.flaw == Some(Flaw::Unclosed) {
            return Some(Fault::Unclosed);
        }
        let width = width.filter(|&width| width != row.fields.len())?;
        let is_fault = match chunk.cells.fields(row).get(width..) {
            _ if self.policy.mode != Mode::Careful => true,
            Some(extra) => extra.iter().any(|field| !field.is_empty()),
            None => chunk.is_cut_off(row),
        };
        is_fault.then_some(Fault::Width(width))
    }
}

/// Whether the last row is one text under a wider table: a code fence, a comment, `(2 rows)`, or a remark set apart.
fn is_note(chunk: &Chunk, row: &Row) -> bool {
    let Chunk { cells, .. } = chunk;
    let ([first, rest @ ..], [above @ .., previous, _]) = (cells.fields(row), cells.rows) else { return false };
    let (text, gap) = (cells.value(*first), |upper: &Row, lower: &Row| lower.bytes.start - upper.bytes.end);
    let is_apart = above.last().is_some_and(|before| gap(previous, row) > gap(before, previous) + 1)
        || cells.bytes[previous.bytes.end..row.bytes.start].starts_with(b"\n\n")
            && above.last().is_none_or(|before| gap(before, previous) == 1);
    let is_marked = |text: &str| text.starts_with(['`', '(', '#', '*', '=', '\x1a']) || text.starts_with("--");
    let is_unlike_data = is_marked(&text) && !cells.cell(previous, 0).is_some_and(|cell| is_marked(&cell));
    rest.iter().all(|field| field.is_empty())
        && cells.fields(previous).iter().skip(1).any(|field| !field.is_empty())
        && ((rest.is_empty() && is_unlike_data) || (is_apart && text.trim().contains(' ')))
}

/// Whether a row holds just the word "Total" and numbers, with gaps between them or the sum of the rows above.
fn is_totals(chunk: &Chunk, row: &Row) -> bool {
    let values = chunk.cells.fields(row).iter().map(|&field| chunk.cells.value(field));
    let filled: Vec<_> = values.filter(|value| !value.is_empty()).collect();
    let [label, numbers @ ..] = filled.as_slice() else { return false };
    let is_label = |word: &&str| label.trim_end_matches([':', ' ']).eq_ignore_ascii_case(word);
    let last = |row| chunk.cells.cell(row, filled.len() - 1).and_then(|cell| cell.parse::<f64>().ok()).unwrap_or(0.0);
    let is_sum = || {
        chunk.cells.rows.len() > 2 && (chunk.cells.rows.iter().map(last).sum::<f64>() / last(row) - 2.0).abs() < 1e-6
    };
    ["total", "totals", "grand total"].iter().any(is_label)
        && (filled.len() < row.fields.len() || is_sum())
        && !numbers.is_empty()
        && numbers.iter().all(|number| is_number(number))
}

//! What the top of a file says: its separator, and which row is the header.

use std::collections::HashMap;
use std::ops::Range;

use firesteel_runtime::Result;

use super::chunks::Chunks;
use super::syntax::Dialect;
use crate::input::Text;
use crate::notation::has_decimal_comma;

/// How many rows are looked at to find the header.
const TOP_ROWS: usize = 30;
/// How many rows are looked at for a decimal comma.
const NUMBER_ROWS: usize = 1000;

pub struct Record {
    pub span: Range<u64>,
    pub cells: Vec<String>,
    /// It is not text in the file's encoding.
    pub invalid: bool,
}

impl Record {
    /// Spreadsheets pad a title with empty cells, which do not count.
    fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| cell.trim().replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite))
    }
}

pub fn records(text: &Text, dialect: &Dialect, start: u64, count: usize) -> Result<Vec<Record>> {
    let (mut chunks, mut records) = (Chunks::head(text.clone(), dialect, start)?, Vec::new());
    while records.len() < count
        && let Some(chunk) = chunks.next_chunk()?
    {
        records.extend(chunk.rows.iter().take(count - records.len()).map(|row| Record {
            span: chunk.span(row),
            cells: chunk.fields(row).iter().map(|&field| chunk.value(field).into_owned()).collect(),
            invalid: chunk.is_invalid(row),
        }));
    }
    Ok(records)
}

/// Excel's first line `sep=;`: the separator, and where the line ends.
pub fn separator_line(text: &Text, dialect: &Dialect) -> Result<Option<(String, u64)>> {
    let whole_lines = Dialect { separator: "\n".into(), quote: None, trim_end: false, ..dialect.clone() };
    let Some(first) = records(text, &whole_lines, text.start, 1)?.pop() else { return Ok(None) };
    let separator = first.cells[0].strip_prefix("sep=").filter(|rest| rest.len() == 1);
    Ok(separator.map(|separator| (separator.to_owned(), first.span.end)))
}

/// The separator under which most rows have as many fields as the header, or as the schema if `width` is given.
pub fn find_separator(text: &Text, dialect: &Dialect, width: Option<usize>) -> Result<String> {
    let mut best = ((0, 0), ",");
    for separator in [",", ";", "\t", "|"] {
        let records = records(text, &Dialect { separator: separator.into(), ..dialect.clone() }, text.start, TOP_ROWS)?;
        let Some(header) = records.get(header_position(&records)) else { break };
        let width = width.unwrap_or(header.cells.len());
        let fitting = records.iter().filter(|record| record.cells.len() == width).count();
        if width > 1 && fitting > 0 && (fitting, width) > best.0 {
            best = ((fitting, width), separator);
        }
    }
    Ok(best.1.into())
}

/// The header of a file, below any title.
pub fn header(text: &Text, dialect: &Dialect, start: u64) -> Result<Option<Record>> {
    let mut records = records(text, dialect, start, TOP_ROWS)?;
    let position = header_position(&records);
    Ok((position < records.len()).then(|| records.swap_remove(position)))
}

/// The first row is the header, unless it is narrower than the table and a later row is plainly the header.
fn header_position(records: &[Record]) -> usize {
    let mut counts = HashMap::new();
    for record in records {
        *counts.entry(record.used_width()).or_insert(0) += 1;
    }
    let commonest = counts.into_iter().filter(|&(width, _)| width > 1).max_by_key(|&(width, count)| (count, width));
    let Some((width, _)) = commonest else { return 0 };
    let position = records.iter().position(|record| record.used_width() >= width).unwrap_or(0);
    let (above, [header, below @ ..]) = records.split_at(position) else { return 0 };
    let Some(previous) = above.last() else { return 0 };

    // Two bytes between rows may be one CRLF, so rows below show how long a line end is.
    let line_end = below.first().map_or(2, |next| next.span.start - header.span.end).min(2);
    let after_blank = previous.used_width() == 0 || header.span.start - previous.span.end > line_end;
    let under_title = above.iter().all(|record| record.used_width() <= 1) && below.iter().any(Record::has_number);
    let is_table = !header.has_number() && below.iter().all(|record| record.cells.len() > 1);
    if is_table && (after_blank || under_title) { position } else { 0 }
}

/// Spreadsheets separate by semicolons where the comma is the decimal mark.
pub fn has_decimal_commas(text: &Text, dialect: &Dialect) -> Result<bool> {
    let any =
        |records: Vec<Record>| records.iter().flat_map(|record| &record.cells).any(|cell| has_decimal_comma(cell));
    Ok(dialect.separator == ";" && any(records(text, dialect, text.start, NUMBER_ROWS)?))
}

/// Spark's names for a header's cells: an empty one is named for its position, and a repeated one gets it as a suffix.
pub fn column_names(cells: &[String], null_value: Option<&str>, case_sensitive: bool) -> Vec<String> {
    let key = |cell: &String| if case_sensitive { cell.clone() } else { cell.to_lowercase() };
    let mut counts = HashMap::new();
    for cell in cells {
        *counts.entry(key(cell)).or_insert(0) += 1;
    }
    let name = |(position, cell): (usize, &String)| match counts[&key(cell)] {
        _ if cell.is_empty() || Some(cell.as_str()) == null_value => format!("_c{position}"),
        1 => cell.clone(),
        _ => format!("{cell}{position}"),
    };
    cells.iter().enumerate().map(name).collect()
}

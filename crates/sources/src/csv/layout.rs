//! What the top of a file says: its separator, which row is the header, and how it quotes.

use std::collections::HashMap;
use std::ops::Range;

use firesteel_runtime::Result;

use super::chunks::Chunks;
use super::syntax::{Dialect, Quoting};
use crate::input::Text;

/// How many rows are looked at to find the header.
pub const TOP_ROWS: usize = 30;
/// How many rows are looked at for a decimal comma, or a quote after a space.
pub const SAMPLE_ROWS: usize = 1000;

#[derive(Default)]
pub struct Record {
    pub span: Range<u64>,
    pub line: String,
    pub cells: Vec<String>,
    /// It is not text in the file's encoding.
    pub invalid: bool,
    pub is_all_quoted: bool,
}

pub fn is_number(cell: &str) -> bool {
    cell.trim().replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite)
}

impl Record {
    /// Spreadsheets pad a title with empty cells, which do not count.
    fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }

    /// Names are not numbers, but for a run of years.
    fn may_be_names(&self) -> bool {
        let numbers = self.cells.iter().filter(|cell| is_number(cell));
        let year = |cell: &String| cell.trim().parse::<i32>().ok().filter(|year| (1900..2100).contains(year));
        let years: Option<Vec<_>> = numbers.map(year).collect();
        years.is_some_and(|years| years.len() != 1 && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1))
    }
}

/// Whether Spark or Firesteel wrote the file, so that every row under its first is data.
pub fn is_part(text: &Text) -> bool {
    text.path.rsplit_once('/').is_some_and(|(_, name)| name.starts_with("part-"))
}

/// The separator in Excel's first line `sep=;`. The writer quotes a value that looks like one.
pub fn named_separator<'a>(first: &'a Record, text: &Text) -> Option<&'a str> {
    let quoted = first.line.strip_prefix('"').and_then(|line| line.strip_suffix('"')).filter(|_| !is_part(text));
    quoted.unwrap_or(&first.line).strip_prefix("sep=").filter(|rest| rest.len() == 1)
}

pub fn records(text: &Text, dialect: &Dialect, start: u64, count: usize) -> Result<Vec<Record>> {
    let (mut chunks, mut records) = (Chunks::head(text.clone(), dialect, start)?, Vec::new());
    while records.len() < count
        && let Some(chunk) = chunks.next_chunk()?
    {
        let cells = chunk.cells;
        records.extend(cells.rows.iter().take(count - records.len()).map(|row| Record {
            span: chunk.span(row),
            line: cells.slice(row.bytes.clone()).into_owned(),
            cells: cells.fields(row).iter().map(|&field| cells.value(field).into_owned()).collect(),
            invalid: chunk.is_invalid(row.bytes.clone()),
            is_all_quoted: cells.fields(row).iter().all(|field| field.quoting != Quoting::Bare),
        }));
    }
    Ok(records)
}

pub fn separators(dialect: &Dialect) -> impl Iterator<Item = &'static str> {
    [",", ";", "\t", "|"].into_iter().filter(|separator| !dialect.clashes_with_line_end(separator))
}

/// The separator under which the top row has the schema's `width`, if one is given, and most rows are as wide as it.
/// `first` wins a tie.
pub fn find_separator(
    text: &Text,
    dialect: &Dialect,
    first: &str,
    width: Option<usize>,
    has_header: bool,
) -> Result<String> {
    let mut best = ((false, 0, 0), ",");
    let mut separators: Vec<_> = separators(dialect).collect();
    separators.sort_by_key(|&separator| separator != first);
    for separator in separators {
        let mut dialect = dialect.clone();
        dialect.separator = separator.into();
        let records = records(text, &dialect, text.start, TOP_ROWS)?;
        let Some(header) = records.get(if is_part(text) { 0 } else { header_position(&records) }) else { break };
        let own = if has_header { header.cells.len() } else { width.unwrap_or(0) };
        let score = (Some(own) == width, records.iter().filter(|record| record.cells.len() == own).count(), own);
        if own > 1 && width != Some(1) && score.1 > 0 && score > best.0 {
            best = (score, separator);
        }
    }
    Ok(best.1.into())
}

/// The first row is the header, unless it is narrower than the table and a later row is plainly the header.
pub fn header_position(records: &[Record]) -> usize {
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
    // Without numbers below, it might be one column of phrases with commas in them.
    let is_grid = width > 2 && !below.is_empty() && below.iter().all(|record| record.cells.len() == header.cells.len());
    let is_titled_text =
        is_grid && previous.line.contains(' ') && !header.cells.iter().any(|cell| cell.starts_with(' '));
    let under_title =
        above.iter().all(|record| record.used_width() <= 1) && (is_titled_text || below.iter().any(Record::has_number));
    // A title, or the names of groups of columns, as a spreadsheet pads them.
    let is_padded =
        |record: &Record| record.cells.len() == header.cells.len() && record.filled() * 2 <= header.filled();
    let under_padding = width > 2 && above.iter().all(is_padded);
    let is_table = header.may_be_names() && below.iter().all(|record| record.cells.len() > 1);
    if is_table && (after_blank || under_title || under_padding) { position } else { 0 }
}

/// The position of a unit or a name, if the first row under the header has words above all the columns of numbers.
pub fn second_header(header: &[String], records: &[Record]) -> Option<usize> {
    const MISSING: [&str; 10] = ["na", "n/a", "n.a.", "nan", "null", "none", "nil", "unknown", "missing", "tbd"];
    let [first, below @ ..] = records else { return None };
    let is_missing = |cell: &String| MISSING.contains(&cell.trim().to_lowercase().as_str());
    if below.len() < 2 || first.has_number() || first.cells.iter().any(is_missing) {
        return None;
    }
    let is_numeric = |&at: &usize| below.iter().all(|record| record.cells.get(at).is_some_and(|cell| is_number(cell)));
    let filled = (0..first.cells.len()).filter(|&at| !first.cells[at].trim().is_empty());
    let above_numbers: Vec<_> = filled.filter(is_numeric).collect();
    let are_units = first.filled() < first.cells.len() && above_numbers.len() == first.filled();
    // One word among many columns is likelier a stray value, unless the header's gaps show that it names groups.
    let is_word = |&at: &usize| first.cells[at].trim().starts_with(char::is_alphabetic);
    let names_groups = header.iter().any(|name| name.trim().is_empty()) && first.filled() == first.cells.len();
    let is_pair = first.cells.len() == 2 && below.len() > 2 && first.cells.iter().all(|cell| is_name(cell));
    let are_names = above_numbers.iter().all(is_word) && (above_numbers.len() > 1 || names_groups || is_pair);
    above_numbers.first().copied().filter(|_| are_units || are_names)
}

fn is_name(cell: &str) -> bool {
    cell.trim().len() > 1 && !cell.contains(|c: char| c.is_ascii_digit())
}

/// Whether a space follows every separator of the top row, and hides a quote somewhere.
pub fn has_spaced_quotes(top: &Record, text: &Text, dialect: &Dialect) -> Result<bool> {
    let hides_quote = |cell: &String| cell.strip_prefix(' ').is_some_and(|rest| rest.starts_with(&dialect.quote));
    let opening = format!("{} {}", dialect.separator, dialect.quote);
    Ok(top.cells.len() > 1
        && top.cells[1..].iter().all(|cell| cell.starts_with(' '))
        && records(text, dialect, top.span.start, SAMPLE_ROWS)?
            .iter()
            .any(|record| record.line.contains(&opening) && record.cells.iter().any(hides_quote)))
}

/// Whether fields are quoted that need not be, and none is bare. A null can then only be written as `""`.
pub fn quotes_everything(records: &[Record], dialect: &Dialect) -> bool {
    let is_simple = |c: char| (c.is_alphanumeric() || " _.-:".contains(c)) && !dialect.separator.contains(c);
    let is_needless = |cell: &String| !cell.trim().is_empty() && cell.chars().all(is_simple);
    records.iter().all(|record| record.is_all_quoted)
        && records.iter().flat_map(|record| &record.cells).any(is_needless)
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

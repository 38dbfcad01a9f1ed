//! What the top of a file says: its separator, its names, and how it quotes.

use std::collections::HashMap;
use std::ops::Range;

use firesteel_runtime::Result;

use super::chunks::{Chunk, Chunks};
use super::syntax::{Dialect, Quoting, Row};
use super::title::header_position;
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

pub fn number(cell: &str) -> Option<f64> {
    cell.trim().replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn is_number(cell: &str) -> bool {
    number(cell).is_some()
}

impl Record {
    pub fn of(chunk: &Chunk, row: &Row) -> Self {
        let cells = chunk.cells;
        Self {
            span: chunk.span(row),
            line: cells.slice(row.bytes.clone()).into_owned(),
            cells: cells.fields(row).iter().map(|&field| cells.value(field).into_owned()).collect(),
            invalid: chunk.is_invalid(row.bytes.clone()),
            is_all_quoted: cells.fields(row).iter().all(|field| field.quoting != Quoting::Bare),
        }
    }

    /// Spreadsheets pad a title with empty cells, which do not count.
    pub fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    pub fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }

    /// Whether it is one number, date or time.
    pub fn is_figure(&self) -> bool {
        let cell = self.cells[0].trim();
        let is_moment = cell.starts_with(|c: char| c.is_ascii_digit())
            && cell.chars().all(|c| c.is_ascii_digit() || "-/.:+ TZ".contains(c));
        self.used_width() == 1 && (is_moment || is_number(cell))
    }

    /// Whether it opens or closes a block of code in Markdown.
    pub fn is_fence(&self) -> bool {
        self.line.trim_end().strip_prefix("```").is_some_and(|language| language.chars().all(char::is_alphabetic))
    }

    /// Whether it is how a database's client ends a result, such as `(2 rows)`.
    pub fn is_row_count(&self) -> bool {
        let words = self.line.strip_prefix('(').and_then(|rest| rest.split_once(' '));
        words.is_some_and(|(count, rest)| is_number(count) && rest.starts_with("row"))
    }

    /// Whether it is written as a remark on a table, and seldom as a value.
    pub fn is_remark(&self) -> bool {
        const OPENINGS: [&str; 8] = ["# ", "-- ", "* ", "note:", "notes:", "source:", "sources:", "total:"];
        let opens =
            |opening: &&str| self.cells[0].get(..opening.len()).is_some_and(|own| own.eq_ignore_ascii_case(opening));
        self.is_fence() || self.is_row_count() || OPENINGS.iter().any(opens)
    }

    pub fn words(&self) -> usize {
        self.line.split_whitespace().count()
    }

    /// Names are not numbers, but for a run of years.
    pub fn may_be_names(&self) -> bool {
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
        records.extend(chunk.cells.rows.iter().take(count - records.len()).map(|row| Record::of(&chunk, row)));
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
        let records = records(text, &dialect_with(dialect, separator), text.start, TOP_ROWS)?;
        let Some(header) = records.get(if is_part(text) { 0 } else { header_position(&records) }) else { break };
        let own = if has_header { header.cells.len() } else { width.unwrap_or(0) };
        let score = (Some(own) == width, records.iter().filter(|record| record.cells.len() == own).count(), own);
        if own > 1 && width != Some(1) && score.1 > 0 && score > best.0 {
            best = (score, separator);
        }
    }
    Ok(best.1.into())
}

/// With neither a header nor a schema: a separator that gives all the top rows one width, where the comma does not or
/// stands only inside numbers. It is sure if there are no commas and the rows are unlikely to be single values.
pub fn rival_separator(text: &Text, dialect: &Dialect) -> Result<Option<(&'static str, bool)>> {
    let is_even = |records: &[Record]| records.windows(2).all(|pair| pair[0].cells.len() == pair[1].cells.len());
    let by_comma = records(text, dialect, text.start, TOP_ROWS)?;
    let has_commas = by_comma.iter().any(|record| record.cells.len() > 1);
    for separator in separators(dialect).filter(|&other| other != ",") {
        let records = records(text, &dialect_with(dialect, separator), text.start, TOP_ROWS)?;
        let mut cells = records.iter().flat_map(|record| &record.cells);
        let is_table = is_even(&records) && records.iter().any(|record| record.filled() > 1);
        let is_prose = records.iter().any(|record| record.cells[1..].iter().any(|cell| cell.starts_with(' ')));
        if is_table && !is_prose && (!is_even(&by_comma) || cells.all(|cell| !cell.contains(',') || is_number(cell))) {
            return Ok(Some((separator, !has_commas && (separator == "\t" || records[0].cells.len() > 2))));
        }
    }
    Ok(None)
}

fn dialect_with(dialect: &Dialect, separator: &str) -> Dialect {
    let mut dialect = dialect.clone();
    dialect.separator = separator.into();
    dialect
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

//! The rows around a header that are not data: a title above it, and units or more names below.

use std::collections::HashMap;

use super::layout::{Record, is_number};

/// The first row is the header, unless it is narrower than the table and a later row is plainly the header.
pub fn header_position(records: &[Record]) -> usize {
    // `# of items` may be a name, but not `# Source: till 4`.
    let is_preamble = |record: &&Record| {
        record.used_width() == 1 && (record.is_fence() || (record.line.starts_with("# ") && record.line.contains(": ")))
    };
    let preamble = records.iter().take_while(is_preamble).count();
    if (1..records.len()).contains(&preamble) {
        return preamble + header_position(&records[preamble..]);
    }
    if let Some(position) = name_under_title(records) {
        return position;
    }
    let mut counts = HashMap::new();
    for record in records {
        *counts.entry(record.used_width()).or_insert(0) += 1;
    }
    let commonest = counts.into_iter().filter(|&(width, _)| width > 1).max_by_key(|&(width, count)| (count, width));
    let Some((width, _)) = commonest else { return 0 };
    let position = records.iter().position(|record| record.used_width() >= width).unwrap_or(0);
    let (above, [header, below @ ..]) = records.split_at(position) else { return 0 };
    let Some(previous) = above.last() else { return 0 };
    let below = first_table(header, below, |record| record.cells.len() > 1);

    let after_blank = is_after_blank(previous, header, below);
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

/// The rows under a header, without a note or a further table that follows those which `fit`.
fn first_table<'a>(header: &Record, below: &'a [Record], fit: impl Fn(&Record) -> bool) -> &'a [Record] {
    let (table @ [.., last], rest @ [next, ..]) = below.split_at(below.iter().take_while(|row| fit(row)).count())
    else {
        return below;
    };
    let is_unlike = if last.is_figure() { next.words() > 2 } else { last.cells.len() > 1 && last.has_number() };
    let is_apart = next.span.start - last.span.end > line_end(header, below);
    let is_note = next.is_remark() || (is_unlike && is_apart && !rest.iter().any(&fit));
    let is_joined = |at: usize| rest[at..].iter().find(|row| row.line != header.line).map_or(at == 0, &fit);
    if is_note || rest.iter().position(|row| row.line == header.line).is_some_and(is_joined) { table } else { below }
}

/// Whether the rows under the name of the only column are numbers or dates.
pub fn are_figures(name: &Record, below: &[Record]) -> bool {
    let fits = |row: &Record| row.is_figure() || row.filled() == 0 || is_missing(&row.cells[0]);
    let table = first_table(name, below, fits);
    table.iter().all(fits) && table.iter().any(Record::is_figure)
}

/// The position of a unit or a name, if the first row under the header has words above all the columns of numbers.
pub fn second_header(header: &[String], records: &[Record]) -> Option<usize> {
    let [first, below @ ..] = records else { return None };
    if below.len() < 2 || first.has_number() || first.cells.iter().any(|cell| is_missing(cell)) {
        return None;
    }
    let is_numeric = |&at: &usize| below.iter().all(|record| record.cells.get(at).is_some_and(|cell| is_number(cell)));
    let filled = (0..first.cells.len()).filter(|&at| !first.cells[at].trim().is_empty());
    let above_numbers: Vec<_> = filled.filter(is_numeric).collect();
    let is_sparse = first.filled() < first.cells.len();
    let are_units = (is_sparse || is_unit(&first.cells[0])) && above_numbers.len() == first.filled();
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

fn is_unit(cell: &str) -> bool {
    const UNITS: &str = "% $ € £ ¥ USD EUR GBP °C °F kg mg lb lbs km cm mm ft ms sec min ml kW kWh Hz m/s km/h mph";
    let bare = cell.trim().trim_matches(['(', ')', '[', ']']);
    // A letter alone may be a code for a missing value.
    UNITS.split(' ').any(|unit| unit == bare) || (bare != cell.trim() && ["g", "m", "s", "h", "l"].contains(&bare))
}

fn is_missing(cell: &str) -> bool {
    const MISSING: [&str; 10] = ["na", "n/a", "n.a.", "nan", "null", "none", "nil", "unknown", "missing", "tbd"];
    MISSING.contains(&cell.trim().to_lowercase().as_str())
}

/// Whether a line could be the name of a column: a word or two, with no punctuation.
fn is_short_name(line: &str) -> bool {
    line.split_whitespace().count() <= 2 && line.chars().all(|c| c.is_alphanumeric() || "_ \"".contains(c))
}

fn says_title(record: &Record) -> bool {
    const KINDS: [&str; 6] = ["report", "export", "summary", "overview", "list", "table"];
    let mut words = record.line.split(|c: char| !c.is_alphabetic()).skip(1);
    record.is_remark() || words.any(|word| KINDS.iter().any(|kind| word.eq_ignore_ascii_case(kind)))
}

/// Where the name of the only column is, if a title stands above it: one that says so, or is set apart.
fn name_under_title(records: &[Record]) -> Option<usize> {
    let above_figures = records.iter().position(Record::is_figure).and_then(|first| first.checked_sub(1));
    let above_figures = above_figures.filter(|&at| {
        let (name, below) = (&records[at], &records[at + 1..]);
        let is_value = below.windows(2).any(|pair| pair[0].is_figure() && pair[1].line == name.line);
        below.iter().filter(|row| row.is_figure()).count() > 1 && !is_value && are_figures(name, below)
    });
    let second = || records.iter().skip(1).position(|record| record.filled() > 0).map(|at| at + 1);
    let position = above_figures.or_else(second)?;
    let (above @ [title, ..], [name, below @ ..]) = records.split_at(position) else { return None };

    let is_plain = |record: &Record| record.cells.len() == 1;
    let is_value = |row: &Record| !row.is_remark() && row.line != title.line && row.line != name.line;
    let below = first_table(name, below, |row| if above_figures.is_some() { row.is_figure() } else { is_value(row) });
    let column = &records[position..=position + below.len()];
    let is_gap =
        |pair: &[Record]| pair[1].filled() == 0 || pair[1].span.start - pair[0].span.end > line_end(name, below);
    // A blank line is also how one column holds a null, so there must be none further down.
    let is_apart = is_after_blank(&above[position - 1], name, below) && !column.windows(2).any(is_gap);
    let is_wordy = |record: &Record| record.words() > name.words() && !record.line.starts_with(char::is_lowercase);
    let mut titles = above.iter().filter(|record| record.filled() > 0);
    let is_title = if above_figures.is_some() {
        // `Unit price`, `free`, `1`, `2` has the form of a title and a name too, so more words are not enough.
        let is_plainly_title = is_apart || titles.clone().any(says_title);
        (is_plainly_title && titles.clone().all(is_wordy)) || (is_apart && titles.nth(1).is_none())
    } else {
        let are_alike = column.iter().all(|record| record.cells[0].starts_with(char::is_uppercase));
        // Spark and pandas write a null in a single column as `""`.
        let is_null = above[position - 1].filled() == 0 && !says_title(title);
        is_apart && !is_null && is_wordy(title) && !(are_alike && is_short_name(&title.line))
    };
    let is_column = !below.is_empty() && is_plain(name) && below.iter().all(is_plain);
    let name = &name.cells[0];
    (is_title && is_column && is_name(name) && !is_missing(name) && !is_unit(name)).then_some(position)
}

/// What a word or two straight above rows of semicolons, tabs or pipes are.
pub enum Heading {
    Title,
    /// The name of one column, whose values hold the separator.
    Name,
    Either,
}

pub fn heading(records: &[Record]) -> Heading {
    let [first, second, below @ ..] = records else { return Heading::Title };
    if !is_short_name(&first.line) || header_position(records) != 1 || is_after_blank(first, second, below) {
        return Heading::Title;
    }
    let numbers =
        |at: usize| below.iter().filter_map(move |record| record.cells.get(at)).filter(|cell| is_number(cell));
    let has_numbers = (0..second.cells.len()).any(|at| numbers(at).count() * 2 > below.len());
    let is_capitalised = first.cells[0].starts_with(char::is_uppercase);
    match (has_numbers, is_capitalised) {
        (true, _) if is_capitalised || second.cells.iter().all(|cell| is_name(cell)) => Heading::Title,
        (false, true) if first.line.contains(' ') => Heading::Either,
        _ => Heading::Name,
    }
}

fn is_after_blank(previous: &Record, header: &Record, below: &[Record]) -> bool {
    previous.used_width() == 0 || header.span.start - previous.span.end > line_end(header, below)
}

/// Two bytes between rows may be one CRLF, so the row below shows how long a line end is.
fn line_end(header: &Record, below: &[Record]) -> u64 {
    below.first().map_or(2, |next| next.span.start - header.span.end).min(2)
}

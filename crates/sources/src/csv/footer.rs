//! The rows after a table that are no part of it: totals, a note, or the top of another file that was joined to it.
//!
//! The last rows of a split are only suspects. They are judged by another pass over the file, so that the verdict does
//! not depend on where splits and chunks begin.

use std::io::Read;

use firesteel_runtime::storage::reading;
use firesteel_runtime::{Error, Result};

use super::chunks::{Chunk, Chunks};
use super::layout::{self, Record, TOP_ROWS, number};
use super::read::CsvDecoder;
use crate::input::{HEAD_SIZE, excerpt};
use crate::mode::PERMISSIVE;
use crate::scan::Decoder;

/// How many rows are looked at to find a footer.
const LAST_ROWS: usize = 30;

impl CsvDecoder {
    /// The last rows of a chunk, if the very last may belong to a footer.
    pub fn suspects(&self, chunk: &Chunk) -> Option<Vec<Record>> {
        let last = chunk.cells.rows.last().filter(|_| self.may_have_footer(chunk.file))?;
        let rows = chunk.cells.rows.iter().rev().take(LAST_ROWS).rev();
        may_be_footer(&Record::of(chunk, last)).then(|| rows.map(|row| Record::of(chunk, row)).collect())
    }

    /// Fails if the file ends with the `suspects`, and in a footer.
    pub fn check_footer(&self, chunks: &Chunks, suspects: &[Record]) -> Result<()> {
        let Some(last) = suspects.last() else { return Ok(()) };
        if suspects.len() == LAST_ROWS && self.footer(chunks, suspects)?.is_none() {
            return Ok(());
        }
        let (rows, None) = self.rows_around(chunks, last.span.start)? else { return Ok(()) };
        self.footer(chunks, &rows)?.map_or(Ok(()), |(row, fault)| Err(self.stray(chunks, row, fault)))
    }

    /// Fails if the header at `repeat` comes after a footer or a title, or if it is kept as a value and is unlike them.
    pub fn check_joint(&self, chunks: &Chunks, repeat: u64) -> Result<()> {
        let (mut above, below) = self.rows_around(chunks, repeat)?;
        let kept = above.pop_if(|row| row.span.start == repeat);
        let Some(previous) = above.last() else { return Ok(()) };
        let top = layout::records(&chunks.text, &self.dialect, chunks.text.start, TOP_ROWS)?;
        let mut titles = top.iter().filter(|title| title.span.end < chunks.first_row);
        let is_like = |title: &Record| {
            title.line == previous.line || (previous.filled() <= title.filled() && previous.cells[0].contains(' '))
        };
        if titles.any(is_like) {
            return Err(self.stray(chunks, previous, "is the title of another file that was joined to this one"));
        }
        if let Some((header, below)) = kept.as_ref().zip(below.as_ref())
            && above.iter().chain([below]).all(|row| shape(row) != shape(header))
        {
            return Err(self.stray(chunks, header, "repeats the header, as in files that were joined end to end"));
        }
        self.footer(chunks, &above)?.map_or(Ok(()), |(row, fault)| Err(self.stray(chunks, row, fault)))
    }

    fn stray(&self, chunks: &Chunks, row: &Record, fault: &str) -> Error {
        let at = row.cells.iter().position(|cell| !cell.is_empty()).unwrap_or(0);
        let fault = format!(
            "{}: {:?} {fault}. To leave it out, remove it from the file, or name its first character in the option \
             `comment` if no row of data begins so; to read it as data, set {PERMISSIVE}.",
            self.column(at),
            excerpt(&row.line)
        );
        chunks.text.malformed(row.span.start, &fault)
    }

    /// The last rows that begin at or before `offset`, and the one after them.
    fn rows_around(&self, chunks: &Chunks, offset: u64) -> Result<(Vec<Record>, Option<Record>)> {
        let mut chunks = chunks.again(if self.is_splittable() { offset.saturating_sub(HEAD_SIZE) } else { 0 })?;
        let mut last = Vec::new();
        while let Some(chunk) = chunks.next_chunk()? {
            let rows = chunk.cells.rows;
            let (above, below) = rows.split_at(rows.partition_point(|row| chunk.span(row).start <= offset));
            last.extend(above.iter().rev().take(LAST_ROWS).rev().map(|row| Record::of(&chunk, row)));
            last.drain(..last.len().saturating_sub(LAST_ROWS));
            if let Some(next) = below.first() {
                return Ok((last, Some(Record::of(&chunk, next))));
            }
        }
        Ok((last, None))
    }

    /// The row with which a footer begins among a table's last `rows`, and what it is.
    fn footer<'a>(&self, chunks: &Chunks, rows: &'a [Record]) -> Result<Option<(&'a Record, &'static str)>> {
        let rows: Vec<_> = rows.iter().filter(|row| row.filled() > 0).collect();
        let width = self.stored_fields().count();
        for at in rows.iter().rposition(|row| !may_be_footer(row)).map_or(0, |last| last + 1)..rows.len() {
            let row = rows[at];
            // A row named "Total" is data if rows like it follow.
            let is_last = || rows[at + 1..].iter().all(|below| below.filled() < row.filled());
            let has_gaps = rows[..at].iter().any(|above| above.filled() > row.filled());
            if width > 1 && may_be_totals(row) && is_last() && (has_gaps || is_sum(chunks.again(0)?, row)?) {
                return Ok(Some((row, "holds totals, which a sum would count a second time")));
            } else if self.begins_note(chunks, &rows[..at], row)? {
                return Ok(Some((row, "is a note and not a part of the table")));
            }
        }
        Ok(None)
    }

    /// A note shows two of three signs: it is written as one, a blank line sets it apart, or it lacks the table's form.
    fn begins_note(&self, chunks: &Chunks, above: &[&Record], row: &Record) -> Result<bool> {
        let (Some(previous), text) = (above.last(), &chunks.text) else { return Ok(false) };
        if self.stored_fields().count() > 1 {
            let is_narrow = row.used_width() == 1 && previous.used_width() > 1;
            let is_marked = row.cells.len() == 1 && is_marked(&row.cells[0]) && !is_marked(&previous.cells[0]);
            // A row that ends in separators may be data with nulls.
            let is_bare = row.used_width() == row.cells.len() && is_prose(row) && !is_prose(previous);
            let is_remark = is_bare && row.is_remark() && !previous.is_remark();
            let is_phrase = row.cells[0].trim().contains(' ');
            return Ok(is_remark || (is_narrow && (is_marked || (is_phrase && is_apart(chunks, above, row, 1)?))));
        }
        if row.is_fence() {
            return Ok(layout::records(text, &self.dialect, text.start, 1)?.iter().any(Record::is_fence));
        } else if above.iter().any(|row| row.is_remark()) {
            return Ok(false);
        }
        // Without `header`, the first row may still be one.
        let values = &above[usize::from(above.len() > 1 && !self.has_header)..];
        let is_unlike = values.iter().all(|row| row.is_figure());
        let is_suspect = row.is_remark() || (is_unlike && row.words() > 2);
        // A blank line is also how one column holds a null, so there must be no other.
        Ok(row.is_row_count()
            || (is_unlike && row.is_remark())
            || (is_suspect && is_apart(chunks, above, row, LAST_ROWS)?))
    }
}

fn is_marked(text: &str) -> bool {
    text.starts_with(['`', '(', '#', '*', '=', '\x1a']) || text.starts_with("--")
}

/// Whether the separators in a row, if it has any, may be padding or punctuation.
fn is_prose(row: &Record) -> bool {
    row.cells[1..].iter().all(|cell| cell.is_empty() || cell.starts_with(' '))
}

fn may_be_footer(row: &Record) -> bool {
    (is_prose(row) && !row.is_figure()) || may_be_totals(row)
}

/// Whether a value is capitalised, and whether it is only words.
fn shape(row: &Record) -> (bool, bool) {
    let cell = &row.cells[0];
    (cell.starts_with(char::is_uppercase), cell.chars().all(|c| c.is_alphabetic() || "_ ".contains(c)))
}

/// Whether there is a blank line above `row`, and none above the `count` rows before it.
fn is_apart(chunks: &Chunks, above: &[&Record], row: &Record, count: usize) -> Result<bool> {
    let Some(previous) = above.last() else { return Ok(false) };
    let gaps = above.windows(2).rev().take(count).map(|pair| pair[1].span.start - pair[0].span.end);
    let first_row = chunks.text.comparable(chunks.first_row, previous.span.start)?;
    let usual_gap = gaps.max().unwrap_or((previous.span.start - first_row).max(1));
    let (text, gap, mut between) = (&chunks.text, row.span.start - previous.span.end, [0; 2]);
    // Two bytes are a blank line, or one CRLF among other line ends.
    if (usual_gap, gap) == (1, 2) {
        text.read_from(previous.span.end)?.read_exact(&mut between).map_err(reading(&text.path))?;
    }
    Ok(gap > usual_gap + 1 || between == *b"\n\n")
}

/// Whether a row holds just the word "Total" and numbers.
fn may_be_totals(row: &Record) -> bool {
    let mut filled = row.cells.iter().filter(|cell| !cell.trim().is_empty());
    let label = filled.next().map_or("", |label| label.trim_end_matches([':', ' ']));
    ["total", "totals", "grand total"].iter().any(|word| label.eq_ignore_ascii_case(word))
        && row.filled() > 1
        && filled.all(|cell| number(cell).is_some())
}

/// Whether one of the last row's numbers is the sum of two or more above it.
fn is_sum(mut chunks: Chunks, row: &Record) -> Result<bool> {
    let (mut sums, mut rows) = (vec![0.0; row.cells.len()], 0);
    while let Some(chunk) = chunks.next_chunk()? {
        rows += chunk.cells.rows.len();
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum += chunk.cells.column(at).filter_map(|cell| number(&cell?)).sum::<f64>();
        }
    }
    let is_twice = |(sum, cell): (&f64, &String)| number(cell).is_some_and(|own| (sum / own - 2.0).abs() < 1e-6);
    Ok(rows > 2 && sums.iter().zip(&row.cells).any(is_twice))
}

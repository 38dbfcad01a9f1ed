//! The tables that `df.show()` prints.

use arrow::array::RecordBatch;
use firesteel_functions::Zone;
use firesteel_functions::text::{Style, to_strings};
use firesteel_plan::{Result, SqlConf, StructField};

const MIN_WIDTH: usize = 3;

/// The header, and then each row.
pub fn cells(
    schema: &[StructField],
    batches: &[RecordBatch],
    truncate: usize,
    conf: &SqlConf,
) -> Result<Vec<Vec<String>>> {
    let zone = Zone::parse(conf.time_zone())?;
    let mut rows = vec![schema.iter().map(|field| escape(&field.name)).collect::<Vec<_>>()];
    for batch in batches {
        let first = rows.len();
        rows.resize(first + batch.num_rows(), Vec::new());
        for (column, field) in batch.columns().iter().zip(schema) {
            for (row, text) in rows[first..].iter_mut().zip(&to_strings(column, &field.data_type, zone, Style::Show)?) {
                row.push(shorten(escape(text.unwrap_or("NULL")), truncate));
            }
        }
    }
    Ok(rows)
}

/// Draws the first `limit` rows.
pub fn draw(mut cells: Vec<Vec<String>>, limit: usize, align_right: bool, vertical: bool) -> String {
    let has_more = cells.len() > limit + 1;
    cells.truncate(limit + 1);
    let (header, rows) = (&cells[0], &cells[1..]);
    let mut text = if vertical { records(header, rows) } else { grid(&cells, align_right) };
    if vertical && rows.is_empty() {
        text += "(0 rows)";
    } else if has_more {
        text += &footer(limit);
    }
    text
}

pub fn html(cells: &[Vec<String>], limit: usize) -> String {
    let mut text = "<table border='1'>\n".to_owned();
    for (index, row) in cells.iter().take(limit + 1).enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        let escaped =
            |cell: &str| cell.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        let row: String = row.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell))).collect();
        text += &format!("<tr>{row}</tr>\n");
    }
    text + "</table>\n" + &if cells.len() > limit + 1 { footer(limit) + "\n" } else { String::new() }
}

fn footer(limit: usize) -> String {
    format!("only showing top {limit} {}", if limit == 1 { "row" } else { "rows" })
}

fn grid(cells: &[Vec<String>], align_right: bool) -> String {
    let widths: Vec<_> = (0..cells[0].len()).map(|column| widest(cells.iter().map(|row| &row[column]))).collect();
    let rule = format!("+{}+\n", widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>().join("+"));
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| pad(cell, width, align_right)).collect();
        format!("|{}|\n", cells.join("|"))
    };
    format!("{rule}{}{rule}{}{rule}", line(&cells[0]), cells[1..].iter().map(line).collect::<String>())
}

fn records(header: &[String], rows: &[Vec<String>]) -> String {
    let (name_width, value_width) = (widest(header.iter()), widest(rows.iter().flatten()));
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        let title = format!("-RECORD {index}");
        text += &format!("{title}{}\n", "-".repeat((name_width + value_width + 5).saturating_sub(title.len())));
        for (name, value) in header.iter().zip(row) {
            text += &format!(" {} | {} \n", pad(name, name_width, false), pad(value, value_width, false));
        }
    }
    text
}

fn escape(text: &str) -> String {
    let escapes = [
        ('\n', "\\n"),
        ('\r', "\\r"),
        ('\t', "\\t"),
        ('\x0c', "\\f"),
        ('\x08', "\\b"),
        ('\x0b', "\\v"),
        ('\x07', "\\a"),
    ];
    escapes.iter().fold(text.to_owned(), |text, (control, escaped)| text.replace(*control, escaped))
}

/// Lengths are Java's, in UTF-16 units.
fn shorten(text: String, length: usize) -> String {
    let units: Vec<_> = text.encode_utf16().collect();
    match length {
        _ if length == 0 || units.len() <= length => text,
        1..4 => String::from_utf16_lossy(&units[..length]),
        _ => String::from_utf16_lossy(&units[..length - 3]) + "...",
    }
}

/// East Asian characters take two columns.
fn width(text: &str) -> usize {
    let is_wide = |unit: &u16| {
        matches!(unit, 0x1100..=0x115f | 0x2e80..=0xa4cf | 0xac00..=0xd7a3 | 0xf900..=0xfaff)
            || matches!(unit, 0xfe10..=0xfe19 | 0xfe30..=0xfe6f | 0xff00..=0xff60 | 0xffe0..=0xffe6)
    };
    text.encode_utf16().map(|unit| 1 + usize::from(is_wide(&unit))).sum()
}

fn widest<'a>(cells: impl Iterator<Item = &'a String>) -> usize {
    cells.map(|cell| width(cell)).fold(MIN_WIDTH, usize::max)
}

fn pad(text: &str, to: usize, align_right: bool) -> String {
    let padding = " ".repeat(to - width(text));
    if align_right { padding + text } else { format!("{text}{padding}") }
}

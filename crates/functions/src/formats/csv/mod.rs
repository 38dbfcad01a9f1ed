//! CSV text: [`syntax`] finds the fields, [`parse_column`] gives them types, and [`Writer`] goes the other way.

mod convert;
pub mod syntax;
mod write;

pub use convert::parse_column;
use firesteel_plan::Result;
use syntax::{Dialect, Escape, is_line_end};
pub use write::Writer;

use super::notation::Notation;
use super::options::{Options, invalid};

pub fn dialect(separator: &str, spark_defaults: bool, max_multi_line: usize, options: &mut Options) -> Result<Dialect> {
    let quote = character(options, "quote")?.unwrap_or(Some(b'"'));
    let escapes = match character(options, "escape")? {
        None if spark_defaults => vec![Escape::With(b'\\')],
        None => vec![Escape::Always(b'\\'), Escape::Doubled, Escape::With(b'\\')],
        Some(mark) if mark == quote => vec![Escape::Doubled],
        Some(mark) => vec![Escape::With(mark.unwrap_or_default())],
    };
    options.only("lineSep", &["\n", "\r\n", "\r"])?;
    options.only("unescapedQuoteHandling", &["STOP_AT_DELIMITER"])?;
    options.only("maxCharsPerColumn", &["-1"])?;
    Ok(Dialect {
        separator: separator.into(),
        quote,
        escapes,
        comment: character(options, "comment")?.flatten(),
        trim_start: options.flag("ignoreLeadingWhiteSpace")?.unwrap_or(false),
        trim_end: options.flag("ignoreTrailingWhiteSpace")?.unwrap_or(false),
        max_multi_line,
    })
}

/// Takes the options that say how a reader knows numbers and dates.
pub fn number_options(notation: &mut Notation, options: &mut Options) -> Result<()> {
    for (name, special) in ["nanValue", "positiveInf", "negativeInf"].into_iter().zip(&mut notation.special_numbers) {
        *special = options.text(name).unwrap_or(special.clone());
    }
    notation.prefer_date = options.flag("preferDate")?.unwrap_or(true);
    Ok(())
}

/// The option `sep`, in which a backslash starts an escape.
pub fn separator(options: &mut Options) -> Result<Option<String>> {
    let Some(text) = options.either("sep", "delimiter") else { return Ok(None) };
    let pieces = text.split(r"\\").map(|piece| piece.replace(r"\t", "\t").replace(r"\u0000", "\0"));
    let pieces: Vec<String> = pieces.collect();
    if text.is_empty() || pieces.iter().any(|piece| piece.contains(['\\', '\n', '\r'])) {
        return Err(invalid("sep", &text, r"one or more characters, with \t for a tab and \\ for a backslash"));
    }
    Ok(Some(pieces.join("\\")))
}

/// An option that is one character. The empty string turns it off, and gives `Some(None)`.
fn character(options: &mut Options, name: &'static str) -> Result<Option<Option<u8>>> {
    let parse = |text: String| match text.as_bytes() {
        [] | [0] => Ok(None),
        &[byte] if !is_line_end(byte) => Ok(Some(byte)),
        _ => Err(invalid(name, &text, "one ASCII character")),
    };
    options.text(name).map(parse).transpose()
}

//! CSV files, decoded straight into Arrow.
//!
//! [`syntax`] finds the fields in a chunk of bytes, [`chunks`] feeds it chunks from any offset of a file, and [`convert`]
//! parses only the columns that a query uses. [`layout`] finds the separator and the header, and [`infer`] the types.
//! An option that the user sets means what it means in Spark. One that is left unset takes the value that reads the file
//! right, and what cannot be read right is an error.

mod chunks;
mod convert;
mod infer;
mod layout;
mod read;
mod syntax;
mod write;

pub use read::open;
pub use write::write;

use firesteel_plan::{DataType, Result, StructType};

use crate::input::is_line_end;
use crate::options::{Options, invalid};
use crate::unsupported_type;

fn check_types(schema: &StructType) -> Result<()> {
    use DataType::*;
    let unsupported = |data_type: &DataType| {
        matches!(data_type, Array { .. } | Map { .. } | Struct(_) | Binary | CalendarInterval)
            || matches!(data_type, YearMonthInterval { .. } | DayTimeInterval { .. })
    };
    let field = schema.fields.iter().find(|field| unsupported(&field.data_type));
    field.map_or(Ok(()), |field| Err(unsupported_type("CSV", field)))
}

/// The option `sep`, in which a backslash starts an escape.
fn separator(options: &mut Options) -> Result<Option<String>> {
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

//! JSON files: a record on each line, or pretty-printed documents.
//!
//! [`read`] finds the rows, [`convert`] builds the columns that a query uses, and [`infer`] finds their types. The
//! grammar and the conversions are in [`firesteel_functions::formats::json`].

mod convert;
mod infer;
mod read;
mod write;

use firesteel_plan::{DataType, Result, StructType};
pub use read::open;
pub use write::write;

/// A map's keys are strings in the file, so only a writer can take `any_keys`.
fn check_types(schema: &StructType, any_keys: bool) -> Result<()> {
    fn fits(data_type: &DataType, any_keys: bool) -> bool {
        use DataType::*;
        match data_type {
            Array { element, .. } => fits(element, any_keys),
            Map { key, value, .. } => {
                let is_flat = !matches!(**key, Array { .. } | Map { .. } | Struct(_)) && fits(key, any_keys);
                (key.is_text() || (any_keys && is_flat)) && fits(value, any_keys)
            }
            Struct(schema) => schema.fields.iter().all(|field| fits(&field.data_type, any_keys)),
            CalendarInterval => false,
            _ => true,
        }
    }
    let field = schema.fields.iter().find(|field| !fits(&field.data_type, any_keys));
    field.map_or(Ok(()), |field| Err(crate::unsupported_type("JSON", field)))
}

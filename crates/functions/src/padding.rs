//! `CHAR(n)` columns. Expressions see them as strings, but a comparison pads its shorter side with spaces.

use firesteel_plan::{DataType, Result, StructField};
use serde_json::{Map, Value};

use crate::Binder;
use crate::typed::Typed;
use crate::types::TypeClass;

/// The key in a column's metadata under which Spark keeps its declared type.
const DECLARED: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// The column with strings in place of `CHAR` and `VARCHAR`, which its metadata then remembers.
pub fn hide_lengths(field: StructField) -> StructField {
    let data_type = field.data_type.without_lengths();
    if data_type == field.data_type {
        return field;
    }
    let mut metadata: Map<_, _> = field.metadata.and_then(|text| text.parse().ok()).unwrap_or_default();
    metadata.insert(DECLARED.into(), field.data_type.to_string().into());
    StructField { data_type, metadata: Some(Value::Object(metadata).to_string()), ..field }
}

/// The column with the type that it was declared with.
pub fn show_lengths(mut field: StructField) -> StructField {
    let declared = field.note(DECLARED).and_then(|text| firesteel_plan::parser::parse_data_type(&text).ok());
    if let Some(declared) = declared.filter(|own| own.without_lengths().as_nullable() == field.data_type.as_nullable())
    {
        field.set_note(DECLARED, None);
        field.data_type = declared;
    }
    field
}

/// The length of a column that was declared `CHAR`.
pub fn char_length(field: &StructField) -> Option<usize> {
    let metadata: Value = field.metadata.as_ref().filter(|_| field.data_type == DataType::String)?.parse().ok()?;
    metadata[DECLARED].as_str()?.strip_prefix("char(")?.strip_suffix(')')?.parse().ok()
}

impl Binder {
    /// Gives `CHAR` columns, and the constants that they are compared with, the length of the longest.
    pub(crate) fn pad_comparison(&self, name: &str, arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        // Spark pads before these become comparisons.
        if ["between", "nullif"].contains(&name) {
            return Ok(arguments.into_iter().map(|value| Typed { char_length: None, ..value }).collect());
        }
        let length = |value: &Typed| match value.as_constant() {
            Some(constant) if constant.is_null() => Some(0),
            Some(_) => value.as_str().map(|text| text.chars().count()),
            None => value.char_length,
        };
        let applies = ["=", "==", "<=>", "<", "<=", ">", ">=", "in"].contains(&name)
            && arguments.iter().any(|value| value.char_length.is_some());
        let longest = || arguments.iter().try_fold(0, |longest, value| Some(length(value)?.max(longest)));
        let Some(longest) = applies.then(longest).flatten() else { return Ok(arguments) };
        let pad = |value: Typed| match length(&value) {
            Some(own) if own < longest && value.data_type.is_text() => {
                let padded = self.call("rpad", [value.clone(), Typed::int(longest as i32)])?;
                Ok(Typed { expr: padded.expr, ..value })
            }
            _ => Ok(value),
        };
        arguments.into_iter().map(pad).collect()
    }
}

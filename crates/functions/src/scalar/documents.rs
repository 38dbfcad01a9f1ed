//! What the functions of JSON and CSV share: their schemas and options, and what becomes of malformed text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StructArray};
use arrow::buffer::NullBuffer;
use datafusion::common::ScalarValue;
use firesteel_plan::parser::Parameters;
use firesteel_plan::{DataType, ErrorClass, Result, SparkError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::binder::Bind;
use crate::call::Arguments;
use crate::error::{OrSpark, mismatch};
use crate::formats::notation::Notation;
use crate::formats::options::{Options, invalid};
use crate::typed::Typed;
use crate::types::{TypeClass, is_variant};

/// Spark prints neither the schema nor the options.
pub(super) fn print_first(name: &str, arguments: &[String]) -> String {
    format!("{name}({})", arguments[0])
}

/// An argument that must be a string already.
pub(crate) fn text(b: &Bind, value: Typed) -> Result<Typed> {
    match value.data_type {
        DataType::String | DataType::Null => b.cast(value, &DataType::String),
        _ => Err(b.wrong_type(&value, "STRING")),
    }
}

/// The constant text from which a schema is inferred.
pub(super) fn sample(b: &Bind, value: &Typed) -> Result<String> {
    let sample = b.constant(text(b, value.clone())?)?.as_str().map(str::to_owned);
    sample.ok_or_else(|| mismatch("UNEXPECTED_NULL", format!("`{}` needs some text, and not NULL.", b.name)))
}

pub(super) fn schema(b: &Bind, value: &Typed) -> Result<DataType> {
    match b.constant(value.clone()).ok().as_ref().and_then(Typed::as_str) {
        Some(text) => Ok(without_chars(b, Parameters::under(&b.conf).data_type(text)?)?.as_nullable()),
        None => {
            let message = format!("A schema must be a constant string, such as 'a INT', and not \"{}\".", value.sql);
            Err(SparkError::analysis("INVALID_SCHEMA.NON_STRING_LITERAL", message))
        }
    }
}

pub(crate) fn without_chars(b: &Bind, schema: DataType) -> Result<DataType> {
    if schema != schema.without_lengths() {
        let message = format!("`{}` cannot check the length of a CHAR or VARCHAR. Use STRING.", b.name);
        return Err(SparkError::analysis("UNSUPPORTED_CHAR_OR_VARCHAR_AS_STRING", message));
    }
    Ok(schema)
}

pub(super) fn given_options(b: &Bind, map: Option<&Typed>) -> Result<Options> {
    let mut given = firesteel_plan::Options::new();
    if let Some(map) = map {
        let refuse = |kind| {
            let message = format!("Options must be a constant map of strings, and not \"{}\".", map.sql);
            SparkError::analysis(format!("INVALID_OPTIONS.{kind}"), message)
        };
        let Some(ScalarValue::Map(entries)) = b.evaluate(map)? else { return Err(refuse("NON_MAP_FUNCTION")) };
        for at in 0..entries.keys().len() {
            let strings = entries.keys().as_string_view_opt().zip(entries.values().as_string_view_opt());
            let (keys, values) = strings.ok_or_else(|| refuse("NON_STRING_TYPE"))?;
            given.extend(values.is_valid(at).then(|| (keys.value(at).to_lowercase(), values.value(at).to_owned())));
        }
    }
    Ok(Options::new(format!("function `{}`", b.name), &given))
}

/// The options that are left once the notation has taken its own.
pub(super) fn options(b: &Bind, map: Option<&Typed>) -> Result<(Notation, Options)> {
    let mut options = given_options(b, map)?;
    let prefer_ntz = b.timestamp_type == DataType::TimestampNtz;
    Ok((Notation { loose: true, prefer_ntz, ..Notation::new(&mut options, b.zone, b.policy, true)? }, options))
}

/// Hands a kernel what its rule has worked out, as a constant argument.
pub(super) fn settings(settings: &impl Serialize) -> Result<Typed> {
    let bytes = postcard::to_stdvec(settings).map_err(SparkError::internal)?;
    Ok(Typed::value(ScalarValue::Binary(Some(bytes)), DataType::Binary))
}

/// The [`settings`] that are a kernel's second argument.
pub(super) fn settings_of<T: DeserializeOwned>(arguments: &Arguments) -> Result<T> {
    postcard::from_bytes(arguments.arrays[1].as_binary::<i32>().value(0)).map_err(SparkError::internal)
}

/// The option `mode`.
#[derive(Serialize, Deserialize)]
pub(super) struct Malformed {
    pub fails: bool,
    /// The field that takes the text.
    pub field: Option<usize>,
}

impl Malformed {
    pub fn new(b: &Bind, schema: &DataType, options: &mut Options) -> Result<Self> {
        let name = options.text("columnNameOfCorruptRecord");
        let name = name.as_deref().or(b.conf.get("spark.sql.columnNameOfCorruptRecord"));
        let fields = if let DataType::Struct(schema) = schema { &schema.fields[..] } else { &[] };
        let field = fields.iter().position(|field| Some(field.name.as_str()) == name);
        if let Some(field) = field.map(|at| &fields[at]).filter(|field| field.data_type != DataType::String) {
            let message = format!("`{}` takes the text of malformed records, so it must be a STRING.", field.name);
            return Err(SparkError::analysis("INVALID_CORRUPT_RECORD_TYPE", message));
        }
        let fails = match options.text("mode").map(|mode| mode.to_uppercase()).as_deref() {
            None | Some("PERMISSIVE") => false,
            Some("FAILFAST") => true,
            Some("DROPMALFORMED") => {
                let message = format!("`{}` cannot drop rows. Use the mode PERMISSIVE, and then a filter.", b.name);
                return Err(SparkError::analysis("PARSE_MODE_UNSUPPORTED", message));
            }
            Some(other) => return Err(invalid("mode", other, "PERMISSIVE or FAILFAST")),
        };
        Ok(Self { fails, field })
    }

    /// A call of the function's kernel, which can fail only in the mode FAILFAST.
    pub fn call(self, b: &Bind, input: &Typed, rest: impl Serialize, result: DataType) -> Result<Typed> {
        let safe = !self.fails;
        b.kernel_if_safe(vec![text(b, input.clone())?, settings(&(self, rest))?], result, safe)
    }

    /// Fails on the first text that is not `sound`, or else marks them. A struct is null only where `nulls` says.
    pub fn apply(
        &self,
        texts: &StringViewArray,
        sound: &[bool],
        parsed: ArrayRef,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        if let Some(row) = sound.iter().position(|sound| !sound).filter(|_| self.fails) {
            let text: String = texts.value(row).chars().take(200).collect();
            let message =
                format!("{text:?} is malformed, or does not fit the schema. To get nulls, use the mode PERMISSIVE.");
            return Err(SparkError::new(ErrorClass::Spark, "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", message));
        }
        let Some(rows) = parsed.as_struct_opt().filter(|rows| !is_variant(rows.fields())) else { return Ok(parsed) };
        let mut columns = rows.columns().to_vec();
        if let Some(field) = self.field {
            let marked = texts.iter().zip(sound).map(|(text, sound)| text.filter(|_| !sound));
            columns[field] = Arc::new(marked.collect::<StringViewArray>());
        }
        Ok(Arc::new(StructArray::try_new_with_length(rows.fields().clone(), columns, nulls, rows.len()).or_spark()?))
    }
}

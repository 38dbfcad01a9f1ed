//! From columns to JSON. The text of a nested column is put together from that of its children.

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel_plan::{DataType, Result, StructType};
use serde::{Deserialize, Serialize};

use super::{SPECIAL_NUMBERS, quote};
use crate::error::OrSpark;
use crate::formats::notation::Notation;
use crate::formats::{build, enclose, span};
use crate::types::TypeClass;

#[derive(Serialize, Deserialize)]
pub struct Writer {
    pub notation: Notation,
    /// A struct's null fields are left out.
    pub skip_nulls: bool,
}

impl Writer {
    /// A function that writes one row of some columns as an object.
    pub fn object(&self, schema: &StructType, columns: &[ArrayRef]) -> Result<impl Fn(usize, &mut String)> {
        let members = schema.fields.iter().zip(columns);
        let members = members.map(|(field, column)| Ok((quoted(&field.name), self.texts(column, &field.data_type)?)));
        let members = members.collect::<Result<Vec<_>>>()?;
        Ok(move |row, out: &mut String| {
            let shown = members.iter().filter(|(_, values)| !self.skip_nulls || values.is_valid(row));
            enclose(['{', '}'], shown.map(|(name, values)| [name, ":", at(values, row)]), out);
        })
    }

    /// The JSON of each value that is not null.
    pub fn texts(&self, values: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        Ok(match data_type {
            DataType::Struct(schema) => build(values, self.object(schema, values.as_struct().columns())?),
            DataType::Array { element, .. } => {
                let lists = values.as_list::<i32>();
                let items = self.texts(lists.values(), element)?;
                build(values, |row, out| {
                    enclose(['[', ']'], span(lists.offsets(), row).map(|item| [at(&items, item)]), out)
                })
            }
            DataType::Map { key, value, .. } => {
                let maps = values.as_map();
                let keys = self.keys(maps.keys(), key)?;
                let keys = build(maps.keys(), |row, out| quote(keys.value(row), out));
                let items = self.texts(maps.values(), value)?;
                let entry = |item| [at(&keys, item), ":", at(&items, item)];
                build(values, |row, out| enclose(['{', '}'], span(maps.offsets(), row).map(entry), out))
            }
            DataType::Variant => crate::variant::to_texts(values, self.notation.zone)?.as_string_view().clone(),
            DataType::Udt(user) => self.texts(values, &user.sql_type)?,
            DataType::Binary => {
                build(values, |row, out| quote(&BASE64_STANDARD.encode(values.as_binary::<i32>().value(row)), out))
            }
            _ => {
                let is_text = !data_type.is_numeric() && *data_type != DataType::Boolean;
                let strings = self.notation.strings(values, data_type)?;
                build(values, |row, out| match strings.value(row) {
                    text if is_text || SPECIAL_NUMBERS.contains(&text) => quote(text, out),
                    text => out.push_str(text),
                })
            }
        })
    }

    /// Spark writes a map's keys as it holds them, so a date is a count of days.
    fn keys(&self, keys: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        Ok(match data_type {
            _ if !self.notation.loose => self.notation.strings(keys, data_type)?,
            DataType::Struct(schema) => {
                let fields = keys.as_struct().columns().iter().zip(&schema.fields);
                let fields =
                    fields.map(|(keys, field)| self.keys(keys, &field.data_type)).collect::<Result<Vec<_>>>()?;
                build(keys, |row, out| enclose(['[', ']'], fields.iter().map(|field| [at(field, row)]), out))
            }
            DataType::Array { element, .. } => {
                let lists = keys.as_list::<i32>();
                let items = self.keys(lists.values(), element)?;
                build(keys, |row, out| {
                    enclose(['[', ']'], span(lists.offsets(), row).map(|item| [at(&items, item)]), out)
                })
            }
            DataType::Date | DataType::Timestamp | DataType::TimestampNtz | DataType::DayTimeInterval { .. } => {
                self.notation.strings(&cast(keys, &arrow::datatypes::DataType::Int64).or_spark()?, &DataType::Long)?
            }
            _ => self.notation.strings(keys, data_type)?,
        })
    }
}

fn at(texts: &StringViewArray, row: usize) -> &str {
    if texts.is_valid(row) { texts.value(row) } else { "null" }
}

fn quoted(text: &str) -> String {
    let mut out = String::new();
    quote(text, &mut out);
    out
}

//! A JSON object on each line. The text of a nested column is put together from that of its children.

use std::io::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StringViewBuilder};
use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel_physical::to_runtime;
use firesteel_plan::{DataType, Result, StructType};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::OutputFile;
use serde::{Deserialize, Serialize};

use super::check_types;
use super::tape::SPECIAL_NUMBERS;
use crate::values::Notation;
use crate::writer::{Encoder, WriteJob, writing};

#[derive(Serialize, Deserialize)]
struct JsonEncoder {
    schema: StructType,
    notation: Notation,
    line_end: String,
    skip_nulls: bool,
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check_types(&job.schema, true)?;
    job.options.only("encoding", &["UTF-8", "UTF8"])?;
    let skip_nulls = job.context.conf.flag("spark.sql.jsonGenerator.ignoreNullFields");
    let encoder = JsonEncoder {
        schema: job.schema.clone(),
        notation: Notation::new(&mut job.options, job.context)?,
        line_end: job.options.text("lineSep").unwrap_or_else(|| "\n".into()),
        skip_nulls: job.options.flag("ignoreNullFields")?.unwrap_or(skip_nulls),
    };
    let compression = job.compression()?;
    job.run(".json", compression, encoder)
}

impl Encoder for JsonEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut line = String::new();
        for batch in batches {
            let object = self.object(&self.schema, batch.columns()).map_err(to_runtime)?;
            for row in 0..batch.num_rows() {
                line.clear();
                object(row, &mut line);
                line.push_str(&self.line_end);
                file.write_all(line.as_bytes()).map_err(writing)?;
            }
        }
        Ok(())
    }
}

impl JsonEncoder {
    /// A function that writes one row of some columns as an object.
    fn object(&self, schema: &StructType, columns: &[ArrayRef]) -> Result<impl Fn(usize, &mut String)> {
        let members = schema.fields.iter().zip(columns);
        let members = members.map(|(field, column)| Ok((quoted(&field.name), self.texts(column, &field.data_type)?)));
        let members = members.collect::<Result<Vec<_>>>()?;
        Ok(move |row, out: &mut String| {
            let shown = members.iter().filter(|(_, values)| !self.skip_nulls || values.is_valid(row));
            enclose(['{', '}'], shown.map(|(name, values)| [name, ":", at(values, row)]), out);
        })
    }

    /// The JSON of each value that is not null.
    fn texts(&self, values: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        let span = |offsets: &[i32], row: usize| -> Range<usize> { offsets[row] as usize..offsets[row + 1] as usize };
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
                let keys = self.notation.strings(maps.keys(), key)?;
                let keys = build(maps.keys(), |row, out| out.push_str(&quoted(keys.value(row))));
                let items = self.texts(maps.values(), value)?;
                let entry = |item| [at(&keys, item), ":", at(&items, item)];
                build(values, |row, out| enclose(['{', '}'], span(maps.offsets(), row).map(entry), out))
            }
            DataType::Binary => build(values, |row, out| {
                out.push_str(&quoted(&BASE64_STANDARD.encode(values.as_binary::<i32>().value(row))))
            }),
            _ => {
                use DataType::*;
                let is_text = matches!(data_type, String | Char(_) | Varchar(_) | Date | Timestamp | TimestampNtz);
                let strings = self.notation.strings(values, data_type)?;
                build(values, |row, out| match strings.value(row) {
                    text if is_text || SPECIAL_NUMBERS.contains(&text) => out.push_str(&quoted(text)),
                    text => out.push_str(text),
                })
            }
        })
    }
}

fn build(values: &ArrayRef, write: impl Fn(usize, &mut String)) -> StringViewArray {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(values.len()), String::new());
    let nulls = values.logical_nulls();
    for row in 0..values.len() {
        text.clear();
        let written = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| write(row, &mut text));
        texts.append_option(written.map(|()| &text));
    }
    texts.finish()
}

fn enclose<'a, const N: usize>([open, close]: [char; 2], items: impl Iterator<Item = [&'a str; N]>, out: &mut String) {
    out.push(open);
    for (position, pieces) in items.enumerate() {
        out.extend((position > 0).then_some(','));
        out.extend(pieces);
    }
    out.push(close);
}

fn at(texts: &StringViewArray, row: usize) -> &str {
    if texts.is_valid(row) { texts.value(row) } else { "null" }
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

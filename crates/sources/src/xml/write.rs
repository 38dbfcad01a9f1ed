//! One document in each file, with an element for each row under its root.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use firesteel_functions::formats::xml::{Writer, row_tag};
use firesteel_physical::to_runtime;
use firesteel_plan::{DataType, Result};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::OutputFile;
use serde::{Deserialize, Serialize};

use crate::input::{Encoded, encoding};
use crate::options::invalid;
use crate::writer::{Encoder, WriteJob, writing};

#[derive(Serialize, Deserialize)]
struct XmlEncoder {
    row_type: DataType,
    writer: Writer,
    /// What comes before the first row, and after the last.
    head: String,
    tail: String,
    encoding: String,
}

pub fn write(mut job: WriteJob) -> Result<()> {
    job.schema.fields.iter().try_for_each(|field| Writer::check(&field.data_type))?;
    let options = &mut job.options;
    let writer = Writer::new(job.context.notation(options)?, row_tag(options, None)?, options)?;
    let encoding = encoding(options)?;
    let standard = || format!(r#"version="1.0" encoding="{encoding}" standalone="yes""#);
    let declaration = options.text("declaration").unwrap_or_else(standard);
    let root = options.text("rootTag").unwrap_or_else(|| "ROWS".into());
    if declaration.contains(['<', '>']) {
        return Err(invalid("declaration", &declaration, "only what goes between `<?xml` and `?>`"));
    }
    let Some(name) = root.split_whitespace().next().filter(|_| !root.contains(['<', '>'])) else {
        return Err(invalid("rootTag", &root, "an element's name and any attributes, without angle brackets"));
    };
    let declaration = if declaration.is_empty() { declaration } else { format!("<?xml {declaration}?>\n") };
    let (head, tail) = (format!("{declaration}<{}>", root.trim()), format!("\n</{name}>"));
    let encoder = XmlEncoder { row_type: DataType::Struct(job.schema.clone()), writer, head, tail, encoding };
    let compression = job.compression()?;
    job.run(".xml", compression, encoder)
}

impl Encoder for XmlEncoder {
    /// As in Spark, a file with no rows has nothing in it.
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let (mut file, mut text) = (Encoded::new(file, &self.encoding, false), self.head.clone());
        for batch in batches {
            let rows: ArrayRef = Arc::new(StructArray::from(batch));
            let write = self.writer.rows(&rows, &self.row_type, 1).map_err(to_runtime)?;
            for row in 0..rows.len() {
                text.extend(["\n", &self.writer.indent]);
                write(row, &mut text).map_err(to_runtime)?;
                file.write_all(text.as_bytes()).map_err(writing)?;
                text.clear();
            }
        }
        if text.is_empty() { file.write_all(self.tail.as_bytes()).map_err(writing) } else { Ok(()) }
    }
}

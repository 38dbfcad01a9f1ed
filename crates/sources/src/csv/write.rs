//! CSV as Spark writes it, except that by default nothing is trimmed or cut, so that it reads back unchanged.

use std::io::Write;

use arrow::array::{RecordBatch, StringViewArray};
use firesteel_functions::formats::csv::Writer;
use firesteel_physical::to_runtime;
use firesteel_plan::{Result, StructType};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::OutputFile;
use serde::{Deserialize, Serialize};

use super::check_types;
use crate::writer::{Encoder, WriteJob, writing};

#[derive(Serialize, Deserialize)]
struct CsvEncoder {
    schema: StructType,
    header: bool,
    writer: Writer,
    line_end: String,
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check_types(&job.schema)?;
    let options = &mut job.options;
    options.only("encoding", &["UTF-8", "UTF8"])?;
    options.only("charset", &["UTF-8", "UTF8"])?;
    // Spark takes this reader's option here too, and values with line ends are quoted either way.
    options.flag("multiLine")?;
    let encoder = CsvEncoder {
        schema: job.schema.clone(),
        header: options.flag("header")?.unwrap_or(false),
        line_end: options.text("lineSep").unwrap_or_else(|| "\n".into()),
        writer: Writer::new(job.context.notation(options)?, options)?,
    };
    let compression = job.compression()?;
    job.run(".csv", compression, encoder)
}

impl Encoder for CsvEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut out = Vec::new();
        if self.header {
            self.row(self.schema.fields.iter().map(|field| Some(field.name.as_str())), &mut out);
        }
        for batch in batches {
            let columns = batch.columns().iter().zip(&self.schema.fields);
            let columns = columns.map(|(values, field)| self.writer.texts(values, &field.data_type));
            let columns = columns.collect::<Result<Vec<_>>>().map_err(to_runtime)?;
            let mut columns: Vec<_> = columns.iter().map(StringViewArray::iter).collect();
            for _ in 0..batch.num_rows() {
                self.row(columns.iter_mut().map(|column| column.next().flatten()), &mut out);
            }
            file.write_all(&out).map_err(writing)?;
            out.clear();
        }
        file.write_all(&out).map_err(writing)
    }
}

impl CsvEncoder {
    fn row<'a>(&self, values: impl Iterator<Item = Option<&'a str>>, out: &mut Vec<u8>) {
        let start = out.len();
        self.writer.row(values, out);
        let quote = self.writer.quote;
        // A reader skips blank lines, so the row of a single blank or null value is quoted.
        if self.schema.fields.len() == 1 && quote != 0 && out[start..].trim_ascii().is_empty() {
            out.insert(start, quote);
            out.push(quote);
        }
        out.extend_from_slice(self.line_end.as_bytes());
    }
}

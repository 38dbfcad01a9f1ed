//! A JSON object on each line.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use firesteel_functions::formats::json::Writer;
use firesteel_physical::to_runtime;
use firesteel_plan::{DataType, Result};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::OutputFile;
use serde::{Deserialize, Serialize};

use super::check_types;
use crate::text::LineWriter;
use crate::writer::{Encoder, WriteJob};

#[derive(Serialize, Deserialize)]
struct JsonEncoder {
    row_type: DataType,
    writer: Writer,
    lines: LineWriter,
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check_types(&job.schema, true)?;
    let (row_type, notation) = (DataType::Struct(job.schema.clone()), job.context.notation(&mut job.options)?);
    let writer = Writer::new(&row_type, notation, &mut job.options, job.context.conf)?;
    let (lines, compression) = (LineWriter::new(&mut job)?, job.compression()?);
    // A table has one set of options, and this one is for reading.
    job.options.text("singleVariantColumn");
    job.run(".json", compression, JsonEncoder { row_type, writer, lines })
}

impl Encoder for JsonEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut lines = self.lines.open(file);
        for batch in batches {
            let rows: ArrayRef = Arc::new(StructArray::from(batch));
            lines.write(rows.len(), self.writer.document(&rows, &self.row_type).map_err(to_runtime)?)?;
        }
        Ok(())
    }
}

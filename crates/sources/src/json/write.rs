//! A JSON object on each line.

use std::io::Write;

use arrow::array::RecordBatch;
use firesteel_functions::formats::json::Writer;
use firesteel_physical::to_runtime;
use firesteel_plan::{Result, StructType};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::OutputFile;
use serde::{Deserialize, Serialize};

use super::check_types;
use crate::writer::{Encoder, WriteJob, writing};

#[derive(Serialize, Deserialize)]
struct JsonEncoder {
    schema: StructType,
    writer: Writer,
    line_end: String,
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check_types(&job.schema, true)?;
    job.options.only("encoding", &["UTF-8", "UTF8"])?;
    let skip_nulls = job.context.conf.flag("spark.sql.jsonGenerator.ignoreNullFields");
    let encoder = JsonEncoder {
        schema: job.schema.clone(),
        writer: Writer {
            notation: job.context.notation(&mut job.options)?,
            skip_nulls: job.options.flag("ignoreNullFields")?.unwrap_or(skip_nulls),
        },
        line_end: job.options.text("lineSep").unwrap_or_else(|| "\n".into()),
    };
    let compression = job.compression()?;
    job.run(".json", compression, encoder)
}

impl Encoder for JsonEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let mut line = String::new();
        for batch in batches {
            let object = self.writer.object(&self.schema, batch.columns()).map_err(to_runtime)?;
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

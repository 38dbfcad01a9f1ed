//! Text files, with a row for each line.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use firesteel_runtime::storage::{self, OutputFile};
use firesteel_runtime::{self as runtime, Batches};
use serde::{Deserialize, Serialize};

use crate::index::FileIndex;
use crate::options::Options;
use crate::scan::{Columns, Decoder, Part};
use crate::table::Reader;
use crate::writer::{Encoder, WriteJob, writing};
use crate::{Context, unsupported_type};

pub fn open(_: &FileIndex, schema: Option<StructType>, mut options: Options, _: &Context) -> Result<Box<dyn Reader>> {
    options.only("wholeText", &["false"])?;
    options.only("encoding", &["UTF-8", "UTF8"])?;
    options.finish()?;
    let schema = schema.unwrap_or_else(|| StructType::new(vec![StructField::new("value", DataType::String, true)]));
    check(&schema)?;
    Ok(Box::new(TextDecoder { schema }))
}

pub fn write(mut job: WriteJob) -> Result<()> {
    check(&job.schema)?;
    let compression = job.compression()?;
    let line_end = job.options.text("lineSep").unwrap_or_else(|| "\n".into());
    job.run(".txt", compression, TextEncoder { line_end })
}

fn check(schema: &StructType) -> Result<()> {
    match schema.fields.as_slice() {
        [field] if field.data_type.is_text() => Ok(()),
        [field] => Err(unsupported_type("Text", field)),
        fields => {
            let message = format!("A text file holds one column of strings, not {} columns.", fields.len());
            Err(SparkError::analysis("UNSUPPORTED_FEATURE.TEXT_WITH_MULTIPLE_COLUMNS", message))
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TextDecoder {
    schema: StructType,
}

impl Decoder for TextDecoder {
    fn schema(&self) -> &StructType {
        &self.schema
    }

    fn is_splittable(&self) -> bool {
        true
    }

    fn decode(&self, part: &Part, columns: &[usize]) -> runtime::Result<Batches<Columns>> {
        let Part::Split(split) = part else { return Err(crate::internal("strings were parsed as text")) };
        let copies = columns.len();
        Ok(Box::new(storage::lines(split)?.map(move |lines| {
            let values: ArrayRef = Arc::new(StringViewArray::from_iter_values(lines?.split_terminator('\n')));
            Ok((values.len(), vec![values; copies]))
        })))
    }
}

#[derive(Serialize, Deserialize)]
struct TextEncoder {
    line_end: String,
}

impl Encoder for TextEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        for batch in batches {
            for line in batch.column(0).as_string_view() {
                write!(file, "{}{}", line.unwrap_or_default(), self.line_end).map_err(writing)?;
            }
        }
        Ok(())
    }
}

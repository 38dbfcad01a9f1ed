//! Parquet files with the layout and footer notes that Spark expects.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType as Arrow, Field, Schema, TimeUnit};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression as Codec;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::parquet::file::properties::WriterProperties;
use firesteel_functions::types::{conform, to_arrow_with};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use firesteel_runtime as runtime;
use firesteel_runtime::storage::{Compression, OutputFile};
use serde::{Deserialize, Serialize};

use super::SPARK_SCHEMA_KEY;
use crate::unsupported_type;
use crate::writer::{Encoder, WriteJob, writing};

const ROW_GROUP_BYTES: usize = 128 << 20;

pub fn write(mut job: WriteJob) -> Result<()> {
    job.schema.fields.iter().try_for_each(|field| check(&field.data_type.stored(), field))?;
    let name = job.options.either("compression", "parquet.compression");
    let name = name.as_deref().or(job.context.conf.get("spark.sql.parquet.compression.codec")).unwrap_or_default();
    let (codec, extension) = match name.to_ascii_lowercase().as_str() {
        "none" | "uncompressed" => ("uncompressed", ".parquet"),
        "snappy" => ("snappy", ".snappy.parquet"),
        "gzip" => ("gzip(6)", ".gz.parquet"),
        "zstd" => ("zstd(3)", ".zstd.parquet"),
        "lz4" => ("lz4", ".lz4hadoop.parquet"),
        "lz4_raw" => ("lz4_raw", ".lz4raw.parquet"),
        _ => {
            return Err(SparkError::unsupported(format!(
                "the Parquet codec `{name}` (it has snappy, gzip, zstd and lz4)"
            )));
        }
    };
    let encoder = ParquetEncoder { schema: job.schema.clone(), codec: codec.into() };
    job.run(extension, Compression::None, encoder)
}

fn check(data_type: &DataType, column: &StructField) -> Result<()> {
    match data_type {
        DataType::Array { element, .. } => check(element, column),
        DataType::Map { key, value, .. } => check(key, column).and(check(value, column)),
        DataType::Struct(StructType { fields }) if !fields.is_empty() => {
            fields.iter().try_for_each(|field| check(&field.data_type, column))
        }
        DataType::Struct(_) | DataType::CalendarInterval => Err(unsupported_type("Parquet", column)),
        _ => Ok(()),
    }
}

/// Spark stores an interval as its months or microseconds. Only the footer's note says what they are.
fn as_stored(data_type: &DataType) -> Option<Arrow> {
    match data_type {
        DataType::YearMonthInterval { .. } => Some(Arrow::Int32),
        DataType::DayTimeInterval { .. } => Some(Arrow::Int64),
        DataType::Time(..=6) => Some(Arrow::Time64(TimeUnit::Microsecond)),
        _ => None,
    }
}

#[derive(Serialize, Deserialize)]
struct ParquetEncoder {
    schema: StructType,
    codec: String,
}

impl Encoder for ParquetEncoder {
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> runtime::Result<()> {
        let nullable = crate::table::nullable_fields(&self.schema);
        let stored =
            |field: &StructField| Field::new(&field.name, to_arrow_with(&field.data_type.stored(), as_stored), true);
        let schema = Arc::new(Schema::new(nullable.fields.iter().map(stored).collect::<Vec<_>>()));
        let notes = vec![
            KeyValue::new(SPARK_SCHEMA_KEY.into(), DataType::Struct(nullable).to_json().to_string()),
            // Tells Spark that early dates are in the proleptic Gregorian calendar.
            KeyValue::new("org.apache.spark.version".into(), "4.3.0".to_owned()),
        ];
        let encode = || -> std::result::Result<(), ParquetError> {
            let properties = WriterProperties::builder()
                .set_compression(self.codec.parse::<Codec>()?)
                .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
                .set_coerce_types(true)
                .set_key_value_metadata(Some(notes));
            let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
            let mut writer = ArrowWriter::try_new_with_options(file, schema.clone(), options)?;
            for batch in batches {
                let columns = batch
                    .columns()
                    .iter()
                    .zip(schema.fields())
                    .map(|(column, field)| conform(column, field.data_type()));
                let columns = columns.collect::<Result<_>>().map_err(|error| ParquetError::External(error.into()))?;
                writer.write(&RecordBatch::try_new(schema.clone(), columns)?)?;
            }
            writer.close().map(drop)
        };
        encode().map_err(|error| writing(error.into()))
    }
}

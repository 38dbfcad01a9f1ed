//! From footers to a schema, statistics and evenly loaded tasks.

use std::fs::File;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as PlanResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::{self, ObjectMeta};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use firesteel_functions::error::external;
use firesteel_functions::types::to_arrow_schema;
use firesteel_plan::{ErrorClass, Result, SparkError, StructField, StructType};
use firesteel_runtime::storage::FileStatus;

use super::schema::{self, Columns};
use crate::index::FileIndex;
use crate::options::Options;
use crate::table::{Reader, Scan};
use crate::tasks::Piece;
use crate::{Context, same_name};

#[derive(Debug)]
struct ParquetReader {
    schema: StructType,
    /// The same columns as the files spell them.
    stored: SchemaRef,
    /// For each column, why some file cannot supply it.
    faults: Vec<Option<SparkError>>,
    /// The row groups of each file.
    row_groups: Vec<Vec<Piece>>,
    statistics: Statistics,
}

pub fn open(
    index: &FileIndex,
    given: Option<StructType>,
    mut options: Options,
    context: &Context,
) -> Result<Box<dyn Reader>> {
    let merge = options.flag("mergeSchema")?.unwrap_or(context.conf.flag("spark.sql.parquet.mergeSchema"));
    options.only("datetimeRebaseMode", &["CORRECTED"])?;
    options.only("int96RebaseMode", &["CORRECTED"])?;
    options.finish()?;
    let case_sensitive = context.conf.case_sensitive();

    let footers = index.files.iter().map(footer).collect::<Result<Vec<_>>>()?;
    let mut distinct: Vec<_> =
        index.files.iter().zip(&footers).map(|(file, footer)| (file, footer.file_metadata())).collect();
    distinct.dedup_by(|(_, a), (_, b)| a.schema() == b.schema());
    let layouts = distinct.into_iter().map(|(file, metadata)| Ok((file, schema::columns(metadata)?)));
    let layouts = layouts.collect::<Result<Vec<_>>>()?;
    let schema = match given {
        Some(schema) => schema,
        None => {
            index.require_files("Parquet")?;
            let fields = |columns: &Columns| columns.iter().map(|(_, field)| field.clone()).collect::<Result<_>>();
            let mut schema = fields(&layouts[0].1)?;
            for (_, columns) in layouts.iter().skip(1).filter(|_| merge) {
                schema::merge(&mut schema, fields(columns)?, case_sensitive)?;
            }
            schema
        }
    };

    let (mut stored, mut faults) = (schema.fields.clone(), Vec::new());
    for field in &mut stored {
        faults.push(resolve(field, &layouts, case_sensitive).err());
        // DataFusion finds columns by name, and the table takes this one from the directories.
        if index.partition_names.iter().any(|name| same_name(name, &field.name, case_sensitive)) {
            field.name += "#stored";
        }
    }
    let stored: SchemaRef = to_arrow_schema(&stored).into();
    let row_groups = footers.iter().enumerate().map(|(file, footer)| row_groups(file, footer)).collect();
    let statistics = statistics(&footers, &stored).unwrap_or_else(|_| Statistics::new_unknown(&stored));
    Ok(Box::new(ParquetReader { schema, stored, faults, row_groups, statistics }))
}

fn footer(file: &FileStatus) -> Result<ParquetMetaData> {
    let opened = File::open(&file.path).map_err(ParquetError::from);
    opened.and_then(|opened| ParquetMetaDataReader::new().parse_and_finish(&opened)).map_err(|error| {
        let message = format!("{} is not a whole Parquet file: {error}. Remove it, or set pathGlobFilter.", file.path);
        SparkError::new(ErrorClass::Spark, "FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER", message)
    })
}

/// Gives a column the files' spelling of its name, and checks that reading it from each of them loses nothing.
fn resolve(field: &mut StructField, layouts: &[(&FileStatus, Columns)], case_sensitive: bool) -> Result<()> {
    let mut found = false;
    for (file, columns) in layouts {
        for (name, own) in columns {
            if !same_name(name, &field.name, case_sensitive) {
                continue;
            }
            let (own, path) = (own.as_ref().map_err(Clone::clone)?, &file.path);
            if found && *name != field.name {
                let what = format!("a Parquet column that is spelt both `{}` and `{name}` (in {path})", field.name);
                return Err(SparkError::unsupported(what));
            }
            if !schema::is_readable(&own.data_type, &field.data_type) {
                let (own, wanted) = (own.data_type.sql(), field.data_type.sql());
                let message =
                    format!("{path} holds `{name}` as {own}, not {wanted}. Read it as {own}, and then cast it.");
                return Err(SparkError::new(
                    ErrorClass::Spark,
                    "FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE_MISMATCH",
                    message,
                ));
            }
            field.name.clone_from(name);
            found = true;
        }
    }
    Ok(())
}

/// Ranges that each hold the first page of one row group, which is how DataFusion assigns row groups to a range.
fn row_groups(file: usize, footer: &ParquetMetaData) -> Vec<Piece> {
    let range = |group: &RowGroupMetaData| {
        let first = group.columns().first()?;
        let start = first.dictionary_page_offset().unwrap_or(first.data_page_offset()).max(0) as u64;
        Some(Piece { file, start, end: start + group.compressed_size().max(1) as u64 })
    };
    let mut pieces: Vec<Piece> = footer.row_groups().iter().filter_map(range).collect();
    pieces.sort_by_key(|piece| piece.start);
    for next in 1..pieces.len() {
        pieces[next - 1].end = pieces[next].start;
    }
    pieces
}

/// Bounds are inexact, because footers may truncate strings and leave NaN out.
fn statistics(footers: &[ParquetMetaData], schema: &SchemaRef) -> PlanResult<Statistics> {
    let each = footers.iter().map(|footer| DFParquetMetadata::statistics_from_parquet_metadata(footer, schema));
    let mut merged = Statistics::try_merge_iter(&each.collect::<PlanResult<Vec<_>>>()?, schema)?.to_inexact();
    let groups = || footers.iter().flat_map(ParquetMetaData::row_groups);
    merged.num_rows = Precision::Exact(groups().map(|group| group.num_rows() as usize).sum());
    merged.total_byte_size = Precision::Inexact(groups().map(|group| group.total_byte_size() as usize).sum());
    Ok(merged)
}

impl Reader for ParquetReader {
    fn schema(&self) -> &StructType {
        &self.schema
    }

    fn statistics(&self) -> Option<&Statistics> {
        Some(&self.statistics)
    }

    fn scan(&self, scan: &Scan, state: &dyn Session) -> PlanResult<Arc<dyn ExecutionPlan>> {
        if let Some(fault) = scan.columns.iter().find_map(|&column| self.faults.get(column)?.clone()) {
            return Err(external(fault));
        }
        let pieces: Vec<Piece> = scan.chosen.iter().flat_map(|&file| &self.row_groups[file]).copied().collect();
        let group =
            |task: Vec<Piece>| task.iter().map(|piece| partitioned_file(piece, scan)).collect::<PlanResult<_>>();
        let groups = scan.sizing.pack(&pieces).into_iter().map(|task| group(task).map(FileGroup::new));

        let (url, environment) = (ObjectStoreUrl::local_filesystem(), state.runtime_env());
        let footer_cache = environment.cache_manager.get_file_metadata_cache();
        let readers = CachedParquetFileReaderFactory::new(environment.object_store(&url)?, footer_cache);
        let mut options = state.default_table_options().parquet;
        options.global.coerce_int96 = Some("us".into());
        options.global.coerce_int96_tz = Some("UTC".into());
        let partition_schema: &Schema = scan.partitions.schema_ref();
        let schema =
            TableSchema::builder(self.stored.clone()).with_table_partition_cols(partition_schema.fields().clone());
        let source = ParquetSource::new(schema.build())
            .with_table_parquet_options(options)
            .with_parquet_file_reader_factory(Arc::new(readers));

        let mut statistics = self.statistics.clone();
        statistics.column_statistics.extend(Statistics::unknown_column(partition_schema));
        let config = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_file_groups(groups.collect::<PlanResult<_>>()?)
            .with_statistics(if scan.chosen.len() == scan.index.files.len() {
                statistics
            } else {
                statistics.to_inexact()
            })
            .with_projection_indices(Some(scan.columns.clone()))?
            .with_limit(scan.limit);
        renamed(DataSourceExec::from_data_source(config.build()), &scan.schema)
    }
}

fn partitioned_file(piece: &Piece, scan: &Scan) -> PlanResult<PartitionedFile> {
    let FileStatus { path, size, modified, .. } = &scan.index.files[piece.file];
    let location = object_store::path::Path::from_filesystem_path(path)?;
    let meta = ObjectMeta { location, last_modified: (*modified).into(), size: *size, e_tag: None, version: None };
    let values = scan.partitions.columns().iter().map(|column| ScalarValue::try_from_array(column, piece.file));
    let file = PartitionedFile::new_from_meta(meta).with_partition_values(values.collect::<PlanResult<_>>()?);
    Ok(file.with_range(piece.start as i64, piece.end as i64))
}

fn renamed(plan: Arc<dyn ExecutionPlan>, wanted: &Schema) -> PlanResult<Arc<dyn ExecutionPlan>> {
    let stored = plan.schema();
    let pairs = || stored.fields().iter().zip(wanted.fields());
    if pairs().all(|(stored, wanted)| stored.name() == wanted.name()) {
        return Ok(plan);
    }
    let columns = pairs().enumerate().map(|(position, (stored, wanted))| {
        ProjectionExpr::new(Arc::new(Column::new(stored.name(), position)), wanted.name())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns, plan)?))
}

//! The table over a set of files: its schema, and which files a query has to read.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Statistics};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use firesteel_functions::Zone;
use firesteel_functions::types::to_arrow_schema;
use firesteel_physical::{ArrowBatch, FILE_NAME};
use firesteel_plan::{DataSource, DataType, Result, SparkError, SqlConf, StructField, StructType};
use firesteel_runtime::RddHandle;

use crate::index::{FileIndex, Location};
use crate::options::Options;
use crate::tasks::Sizing;
use crate::{Context, Format, check_unique_names, partition, same_name};

/// A format's side of a table.
pub trait Reader: Debug + Send + Sync {
    /// The columns that the files hold.
    fn schema(&self) -> &StructType;

    /// What the files say of themselves, with an entry for each of those columns.
    fn statistics(&self) -> Option<&Statistics> {
        None
    }

    fn scan(&self, scan: &Scan, state: &dyn Session) -> PlanResult<Arc<dyn ExecutionPlan>>;
}

/// What one query reads.
pub struct Scan<'a> {
    pub index: &'a FileIndex,
    /// The partition columns, with a row for each file.
    pub partitions: &'a RecordBatch,
    /// The positions of the files that the filters leave.
    pub chosen: Vec<usize>,
    /// Positions in the reader's columns followed by the partition columns.
    pub columns: Vec<usize>,
    /// The schema of those columns.
    pub schema: SchemaRef,
    pub limit: Option<usize>,
    pub sizing: Sizing,
    /// For `explain`.
    pub description: &'a str,
}

pub struct FileTable {
    location: Location,
    index: FileIndex,
    partitions: RecordBatch,
    reader: Box<dyn Reader>,
    /// Where each column comes from, as in [`Scan::columns`].
    columns: Vec<usize>,
    spark_schema: StructType,
    schema: SchemaRef,
    sizing: Sizing,
    description: String,
    settings: Vec<(String, String)>,
}

impl Debug for FileTable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.description)
    }
}

impl FileTable {
    pub(crate) fn open(
        source: &DataSource,
        strings: Option<RddHandle<ArrowBatch>>,
        format: &Format,
        context: &Context,
    ) -> Result<Self> {
        let mut options = Options::new(format!("{} reader", format.name), &source.options);
        let location = Location::new(&source.paths, &mut options)?;
        let index = FileIndex { strings, ..location.list()? };
        let same = |a: &str, b: &str| same_name(a, b, context.conf.case_sensitive());

        let mut given = source.schema.as_ref().map(nullable_fields);
        if let Some(schema) = &given {
            check_unique_names(schema, context.conf)?;
        }
        let (mut partition_fields, mut arrays) = (Vec::new(), Vec::new());
        for (position, name) in index.partition_names.iter().enumerate() {
            let values: Vec<_> = index.partition_values.iter().map(|values| values[position].as_deref()).collect();
            let declared = given.as_mut().and_then(|given| given.fields.extract_if(.., |f| same(&f.name, name)).next());
            let field = declared
                .unwrap_or_else(|| StructField::new(name, partition::infer_type(&values, context.prefers_ntz()), true));
            arrays.push(partition::column(values, &field.data_type, Zone::parse(context.conf.time_zone())?)?);
            partition_fields.push(field);
        }
        if index.strings.is_none() {
            arrays.push(Arc::new(StringViewArray::from_iter_values(index.uris())));
            partition_fields.push(StructField::new(FILE_NAME, DataType::String, false));
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(index.files.len()));
        let partitions = RecordBatch::try_new_with_options(to_arrow_schema(&partition_fields).into(), arrays, &rows);

        let reader = (format.open)(&index, given, options, context)?;
        let mut fields = reader.schema().fields.clone();
        let mut columns: Vec<usize> = (0..fields.len()).collect();
        for (column, field) in (fields.len()..).zip(partition_fields) {
            // A directory's value wins over a column of the same name in the files.
            match fields.iter().position(|stored| same(&stored.name, &field.name)) {
                Some(at) => (fields[at], columns[at]) = (field, column),
                None => {
                    fields.push(field);
                    columns.push(column);
                }
            }
        }
        let schema = to_arrow_schema(&fields).into();
        let spark_schema = fields.into_iter().filter(|field| field.name != FILE_NAME).collect();
        check_unique_names(&spark_schema, context.conf)?;
        Ok(Self {
            description: format!("{} [{}]", format.name, location.paths.join(", ")),
            schema,
            partitions: partitions.map_err(SparkError::internal)?,
            sizing: Sizing::new(context),
            settings: settings(context.conf),
            location,
            index,
            reader,
            columns,
            spark_schema,
        })
    }

    pub fn spark_schema(&self) -> &StructType {
        &self.spark_schema
    }

    pub fn partition_names(&self) -> &[String] {
        &self.index.partition_names
    }

    pub fn uris(&self) -> impl Iterator<Item = String> {
        self.index.uris()
    }

    /// Whether opening the source again would give the same table.
    pub fn is_current(&self, conf: &SqlConf) -> bool {
        settings(conf) == self.settings && self.location.list().is_ok_and(|index| index.files == self.index.files)
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        self.settings == other.settings && self.index.files == other.index.files
    }

    /// Whether its files are all as they were, though others may have joined them.
    pub fn is_intact(&self, conf: &SqlConf) -> bool {
        let holds_all = |now: FileIndex| {
            let now: std::collections::HashMap<_, _> = now.files.iter().map(|file| (&file.path, file)).collect();
            self.index.files.iter().all(|file| now.get(&file.path) == Some(&file))
        };
        settings(conf) == self.settings && self.location.list().is_ok_and(holds_all)
    }

    /// Which files may hold rows that pass `filter`, if their partition values alone can tell.
    fn prune(&self, filter: &Expr, state: &dyn Session) -> Option<BooleanArray> {
        let names = self.partitions.schema();
        let on_partitions = filter.column_refs().iter().all(|column| names.index_of(&column.name).is_ok());
        if names.fields().is_empty() || !on_partitions || filter.is_volatile() {
            return None;
        }
        // The filter runs over the rows too, so an error can be left for then: a row may never cause it.
        let test = state.create_physical_expr(filter.clone(), &DFSchema::try_from(names).ok()?).ok()?;
        let passed = test.evaluate(&self.partitions).ok()?.into_array(self.partitions.num_rows()).ok()?;
        passed.as_boolean_opt().cloned()
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    fn statistics(&self) -> Option<Statistics> {
        if self.index.strings.is_some() {
            return None;
        }
        let Some(stored) = self.reader.statistics() else {
            let bytes = self.index.files.iter().map(|file| file.size as usize).sum();
            return Some(Statistics::new_unknown(&self.schema).with_total_byte_size(Precision::Inexact(bytes)));
        };
        let column = |&at: &usize| stored.column_statistics.get(at).cloned().unwrap_or_default();
        Some(Statistics { column_statistics: self.columns.iter().map(column).collect(), ..*stored })
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let mut chosen: Vec<usize> = (0..self.index.files.len()).collect();
        for passed in filters.iter().filter_map(|filter| self.prune(filter, state)) {
            let passed: Vec<_> = passed.iter().collect();
            chosen.retain(|&file| passed[file] == Some(true));
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let scan = Scan {
            index: &self.index,
            partitions: &self.partitions,
            chosen,
            columns: projection.iter().map(|&column| self.columns[column]).collect(),
            schema: self.schema.project(&projection)?.into(),
            limit,
            sizing: self.sizing,
            description: &self.description,
        };
        self.reader.scan(&scan, state)
    }
}

/// The settings that bear on reading files.
fn settings(conf: &SqlConf) -> Vec<(String, String)> {
    let topics =
        [".files.", ".csv.", ".parquet.", ".firesteel.", ".timeZone", ".caseSensitive", ".columnNameOfCorruptRecord"];
    let entries = conf.entries().filter(|(key, _)| topics.iter().any(|topic| key.contains(topic)));
    entries.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Whatever a schema says, any value in a file may be null.
pub fn nullable_fields(schema: &StructType) -> StructType {
    fn nullable(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Array { element, .. } => DataType::array(nullable(element), true),
            DataType::Map { key, value, .. } => DataType::map(nullable(key), nullable(value), true),
            DataType::Struct(fields) => DataType::Struct(nullable_fields(fields)),
            DataType::Char(_) | DataType::Varchar(_) => DataType::String,
            other => other.clone(),
        }
    }
    let field =
        |field: &StructField| StructField { data_type: nullable(&field.data_type), nullable: true, ..field.clone() };
    schema.fields.iter().map(field).collect()
}

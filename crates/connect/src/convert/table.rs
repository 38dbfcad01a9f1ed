//! `df.write` and `df.writeTo`

use firesteel_plan::parser::parse_name;
use firesteel_plan::{
    Command, CreateTable, Ddl, Expr, Insert, Result, SaveMode, SparkError, TableLayout, Write, partition_transform,
};

use super::{Converter, enumeration, invalid_plan, options, refuse_if};
use crate::proto::write_operation::save_table::TableSaveMethod;
use crate::proto::write_operation::{self, SaveType};
use crate::proto::write_operation_v2::Mode;
use crate::proto::{WriteOperation, WriteOperationV2};

impl Converter<'_> {
    pub fn write(&mut self, write: &WriteOperation) -> Result<Command> {
        refuse_if(write.with_schema_evolution, "schema evolution")?;
        let mode = match enumeration(write.mode)? {
            write_operation::SaveMode::Unspecified | write_operation::SaveMode::ErrorIfExists => {
                SaveMode::ErrorIfExists
            }
            write_operation::SaveMode::Append => SaveMode::Append,
            write_operation::SaveMode::Overwrite => SaveMode::Overwrite,
            write_operation::SaveMode::Ignore => SaveMode::Ignore,
        };
        let buckets = write.bucket_by.clone().unwrap_or_default();
        let layout = TableLayout {
            partition_by: write.partitioning_columns.clone(),
            buckets: buckets.num_buckets.max(0) as usize,
            bucket_by: buckets.bucket_column_names,
            sort_by: write.sort_column_names.clone(),
            cluster_by: write.clustering_columns.clone(),
        };
        let (input, format, options) = (self.input(&write.input)?, write.source.clone(), options(&write.options));
        let (path, insert_into) = match &write.save_type {
            Some(SaveType::Table(table)) if table.save_method() == TableSaveMethod::InsertInto => (None, Some(table)),
            Some(SaveType::Table(table)) => {
                let (name, query) = (parse_name(&table.table_name)?, Some(input));
                return Ok(Ddl::CreateTable(CreateTable {
                    name,
                    mode,
                    query,
                    format,
                    options,
                    layout,
                    ..Default::default()
                })
                .into());
            }
            Some(SaveType::Path(path)) => (Some(path.clone()), None),
            None => (None, None),
        };
        if !layout.bucket_by.is_empty() || !layout.sort_by.is_empty() {
            let condition =
                if layout.bucket_by.is_empty() { "SORT_BY_WITHOUT_BUCKETING" } else { "_LEGACY_ERROR_TEMP_1312" };
            return Err(SparkError::analysis(condition, "bucketBy, and sortBy with it, go only with saveAsTable."));
        }
        // As in Spark, clustering is only a note in a table's definition.
        let Some(table) = insert_into else {
            return Ok(Command::Write(Write { input, format, path, mode, partition_by: layout.partition_by, options }));
        };
        if !layout.partition_by.is_empty() {
            let message = "insertInto uses the table's own partition columns. Leave out partitionBy.";
            return Err(SparkError::analysis("PARTITION_BY_NOT_ALLOWED_WITH_INSERT_INTO", message));
        }
        let (name, mode) =
            (parse_name(&table.table_name)?, if mode == SaveMode::Overwrite { mode } else { SaveMode::Append });
        Ok(Ddl::Insert(Insert {
            name,
            mode,
            partition: vec![],
            columns: vec![],
            by_name: false,
            options,
            query: input,
        })
        .into())
    }

    /// Spark's own catalog can only create a table this way.
    pub fn write_to(&mut self, write: &WriteOperationV2) -> Result<Command> {
        refuse_if(write.with_schema_evolution, "schema evolution")?;
        let name = parse_name(&write.table_name)?;
        match enumeration(write.mode)? {
            Mode::Create => {}
            Mode::Replace | Mode::CreateOrReplace => {
                return Ok(Ddl::NeedsTableFormat { name, operation: "REPLACE TABLE" }.into());
            }
            _ => return Ok(Ddl::NeedsTableFormat { name, operation: "writeTo" }.into()),
        }
        let column = |key| match key {
            Expr::Attribute { name, .. } => Ok(name.join(".")),
            Expr::Function(function) => Err(partition_transform(&function.name)),
            _ => Err(invalid_plan("a partition key that is no column")),
        };
        let partition_by =
            self.expressions(&write.partitioning_columns)?.into_iter().map(column).collect::<Result<_>>()?;
        Ok(Command::from(Ddl::CreateTable(CreateTable {
            name,
            query: Some(self.input(&write.input)?),
            format: write.provider.clone(),
            options: options(&write.options),
            layout: TableLayout {
                partition_by,
                cluster_by: write.clustering_columns.clone(),
                ..TableLayout::default()
            },
            properties: write.table_properties.clone().into_iter().collect(),
            ..CreateTable::default()
        })))
    }
}

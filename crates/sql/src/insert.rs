//! Writing rows into a table.

use std::sync::Arc;

use datafusion::logical_expr::{Expr as Value, LogicalPlanBuilder};
use firesteel_analyzer::Table;
use firesteel_functions::cast::Mode;
use firesteel_functions::error::OrSpark;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Assignment, Binder, Typed};
use firesteel_plan::parser::parse_expression;
use firesteel_plan::{
    CastMode, DataType, Expr, Insert, Literal, Options, Relation, RelationKind, Result, SaveMode, SortOrder,
    SparkError, StructField, StructType, Write,
};
use firesteel_sources::writer_options;

use crate::catalog::Entry;
use crate::location::Location;
use crate::names::{Found, QualifiedName};
use crate::partitions::{directories, partitions};
use crate::query::{Query, Read};
use crate::store::StoredTable;
use crate::tables::{files, no_column};

const OVERWRITE_MODE: &str = "partitionoverwritemode";

impl Query<'_> {
    pub fn insert(&self, insert: &Insert) -> Result<()> {
        if let Found::Temporary(_, view) = self.require(&insert.name)? {
            return self.insert_into_view(insert, &view);
        }
        let (name, table) = self.table_for(&insert.name, "INSERT")?;
        let selection = self.select_partitions(&table, &insert.partition)?;
        let is_open = |field: &&StructField| selection.value(&field.name).is_none();
        let open: Vec<_> = table.schema.fields.iter().filter(is_open).collect();
        let rows = self.rows_for(insert, &name, &table, &open)?;
        let (rows, positions) = self.complete(rows, &table, |field| match selection.value(&field.name) {
            Some(value) => Ok(cast(value.map_or(Literal::Null(DataType::Null).into(), Expr::string), field)),
            None => default(field),
        })?;
        let how = if insert.by_name { Assignment::ByName } else { Assignment::ByPosition };
        let rows = self.assign(rows, positions, &table.schema.fields, how)?;
        if let Some(source) = self.python_table(&table) {
            return self.write_python_table(source, rows, insert.mode, &insert.options).map(|()| self.changed(&name));
        }

        let mut options = writer_options(&table.options, &insert.options);
        let scope = options.get(OVERWRITE_MODE).map(String::as_str);
        let scope = scope.or(self.conf.get("spark.sql.sources.partitionOverwriteMode")).unwrap_or_default();
        let directory = selection.directory();
        let is_dynamic =
            scope.eq_ignore_ascii_case("dynamic") && directory.is_none() && !table.partition_fields().is_empty();
        let (mode, replaced) = match insert.mode {
            SaveMode::Append | SaveMode::ErrorIfExists => (SaveMode::Append, vec![]),
            SaveMode::Ignore if partitions(&table)?.iter().any(|known| selection.covers(known)) => return Ok(()),
            _ if is_dynamic => (SaveMode::Overwrite, vec![]),
            _ if let Err(error) = self.check_not_read(&name) => return Err(error),
            _ if open.len() == table.schema.fields.len() => {
                options.insert(OVERWRITE_MODE.into(), "static".into());
                (SaveMode::Overwrite, vec![])
            }
            _ => (SaveMode::Append, directories(&table)?.into_iter().filter(|known| selection.covers(known)).collect()),
        };
        let adopts = table.external && !table.layout.partition_by.is_empty();
        let before = if adopts { files(&table)? } else { vec![] };
        self.write_table(&table, rows, mode, &options, replaced)?;
        if self.store()?.get::<StoredTable>(&name)?.is_none_or(|now| now.location != table.location) {
            let location = &table.location;
            let message = format!("{name} was dropped or moved during the insert, whose files are in {location}.");
            return Err(SparkError::analysis("TABLE_OR_VIEW_NOT_FOUND", message));
        }
        if let Some(directory) = &directory {
            table.location.join(directory).create()?;
        }
        if adopts || table.statistics.is_some() {
            let before: std::collections::HashSet<_> = before.into_iter().map(|file| file.path).collect();
            self.update(&name, |table| {
                table.statistics = None;
                if adopts {
                    let (root, existing) = (table.location.clone(), directories(table)?);
                    let written = files(table)?.into_iter().filter(|file| !before.contains(&file.path));
                    let parent = |path: &str| Some(root.relative(path)?.rsplit_once('/')?.0.to_owned());
                    table.partitions.extend(written.filter_map(|file| parent(&file.path)).chain(directory));
                    table.partitions.retain(|partition| existing.contains(partition));
                }
                Ok(())
            })?;
        }
        self.changed(&name);
        Ok(())
    }

    /// For a view that is nothing but a source of something other than files.
    fn insert_into_view(&self, insert: &Insert, view: &Entry) -> Result<()> {
        let source = match view {
            Entry::View(definition)
                if let RelationKind::DataSource(source) = &definition.relation.kind
                    && source.format.as_ref().is_some_and(|format| !self.is_of_files(format))
                    && insert.partition.is_empty() =>
            {
                source
            }
            _ => return Err(SparkError::unsupported("inserting into a temporary view")),
        };
        let table = StoredTable { schema: StructType::new(self.schema_of(&insert.name)?), ..StoredTable::default() };
        let rows =
            self.rows_for(insert, &self.qualify(&insert.name)?, &table, &Vec::from_iter(&table.schema.fields))?;
        let (rows, positions) = self.complete(rows, &table, default)?;
        let how = if insert.by_name { Assignment::ByName } else { Assignment::ByPosition };
        let write = Write {
            input: insert.query.clone(),
            format: source.format.clone(),
            path: None,
            mode: if insert.mode == SaveMode::Overwrite { insert.mode } else { SaveMode::Append },
            partition_by: vec![],
            options: source.options.clone().into_iter().chain(insert.options.clone()).collect(),
        };
        self.write(&write, self.assign(rows, positions, &table.schema.fields, how)?, vec![])?;
        let is_source = |read: &Read| read.source == *source;
        self.recache(|cached| cached.reads.files.keys().any(is_source));
        Ok(())
    }

    /// The rows to insert, with each column named after the one of `open` that it goes into.
    fn rows_for(
        &self,
        insert: &Insert,
        name: &QualifiedName,
        table: &StoredTable,
        open: &[&StructField],
    ) -> Result<Table> {
        let incompatible =
            |kind: &str, message| SparkError::analysis(format!("INCOMPATIBLE_DATA_FOR_TABLE.{kind}"), message);
        let target = |column: &String| match self.position(open.iter().copied(), column) {
            Some(at) => Ok(open[at]),
            None if !insert.by_name && self.position(&table.schema.fields, column).is_none() => Err(no_column(column)),
            None => Err(incompatible("EXTRA_COLUMNS", format!("{name} has no place for the column `{column}`."))),
        };
        self.check_distinct(&insert.columns)?;
        let listed = insert.columns.iter().map(target).collect::<Result<Vec<_>>>()?;
        let mut targets = if listed.is_empty() { open.to_vec() } else { listed };
        // A column that is named `default` wins over the keyword.
        let mut rows = match self.analyze(&insert.query) {
            Err(error) if error.condition.starts_with("UNRESOLVED_COLUMN") && !insert.by_name => {
                self.analyze(&with_defaults(&insert.query, &targets)?)
            }
            rows => rows,
        }?
        .0;
        let (given, wanted) = (rows.schema.len(), targets.len());
        if given > wanted || given < wanted && !insert.by_name {
            let kind = if given > wanted { "TOO_MANY" } else { "NOT_ENOUGH" };
            let message = format!("{name} takes {wanted} columns here, and the rows have {given}.");
            return Err(SparkError::analysis(format!("INSERT_COLUMN_ARITY_MISMATCH.{kind}_DATA_COLUMNS"), message));
        } else if insert.by_name {
            let names = rows.schema.iter().map(|field| &field.name);
            self.check_distinct(names.clone()).map_err(|error| incompatible("AMBIGUOUS_COLUMN_NAME", error.message))?;
            targets = names.map(target).collect::<Result<_>>()?;
        }
        rows.schema.iter_mut().zip(targets).for_each(|(field, target)| field.name = target.name.clone());
        Ok(rows)
    }

    /// Adds the columns of `table` that `rows` lacks. Also returns where each of the table's columns is.
    fn complete(
        &self,
        rows: Table,
        table: &StoredTable,
        value: impl Fn(&StructField) -> Result<Expr>,
    ) -> Result<(Table, Vec<usize>)> {
        let (mut expressions, mut positions) = (vec![Expr::star()], vec![]);
        for field in &table.schema.fields {
            let own = rows.schema.iter().position(|own| own.name == field.name);
            positions.push(own.unwrap_or(rows.schema.len() + expressions.len() - 1));
            expressions.extend(own.is_none().then(|| value(field)).transpose()?);
        }
        Ok((self.over(rows, |input| RelationKind::Project { input, expressions })?, positions))
    }

    /// Makes `columns` out of the columns of `rows` at `positions`.
    pub fn assign(
        &self,
        rows: Table,
        positions: Vec<usize>,
        columns: &[StructField],
        how: Assignment,
    ) -> Result<Table> {
        let policy = self.conf.get("spark.sql.storeAssignmentPolicy").unwrap_or_default().trim().to_lowercase();
        if policy == "strict" && how != Assignment::Read {
            return Err(SparkError::unsupported("the STRICT policy of store assignment"));
        }
        let binder = Binder::new(&self.conf)?.with_mode(if policy == "legacy" { Mode::Legacy } else { Mode::Ansi });
        let sources = rows.plan.schema().columns();
        let values = positions.into_iter().zip(columns).map(|(at, column)| {
            let value = Typed::new(Value::Column(sources[at].clone()), rows.schema[at].data_type.clone(), true);
            let value = binder.assign(value, column, how)?.expr;
            Ok(if value.try_as_col().is_some() { value } else { value.alias(&sources[at].name) })
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let plan =
            LogicalPlanBuilder::from(rows.plan).project(values).and_then(LogicalPlanBuilder::build).or_spark()?;
        Ok(Table { schema: columns.to_vec(), plan })
    }

    /// The directories in `replaced` go in the same step as the new files come.
    pub fn write_table(
        &self,
        table: &StoredTable,
        rows: Table,
        mode: SaveMode,
        options: &Options,
        replaced: Vec<String>,
    ) -> Result<()> {
        if table.location.contains(&self.store()?.warehouse) || table.location.contains(&self.store()?.home) {
            let message = format!("{} holds the warehouse. Give the table a directory of its own.", table.location);
            return Err(SparkError::analysis("UNSUPPORTED_OVERWRITE.PATH", message));
        }
        let layout = &table.layout;
        // Spark's hash decides the partition, so the number of each file is that of its bucket.
        let rows = self.over(rows, |mut input| {
            if !layout.bucket_by.is_empty() {
                let (partitions, expressions) =
                    (Some(layout.buckets), layout.bucket_by.iter().map(Expr::column).collect());
                input = RelationKind::Repartition { input, partitions, expressions, shuffle: true }.build();
            }
            let key = |name| SortOrder { expr: Expr::column(name), ascending: true, nulls_first: true };
            match layout.sort_by.is_empty() {
                true => input.kind.clone(),
                false => RelationKind::Sort { input, order: layout.sort_by.iter().map(key).collect(), global: false },
            }
        })?;
        let write = Write {
            input: RelationKind::OneRow.build(),
            format: Some(table.provider.clone()),
            path: Some(table.location.path()),
            mode,
            partition_by: layout.partition_by.clone(),
            options: writer_options(&table.options, options),
        };
        self.write(&write, rows, replaced)
    }

    pub fn write(&self, write: &Write, Table { schema, plan }: Table, replaced: Vec<String>) -> Result<()> {
        let python = self.python_source(write.format.as_deref());
        let format = write.format.as_deref().or(self.conf.get("spark.sql.sources.default")).unwrap_or_default();
        let path = write.path.as_ref().or(write.options.get("path"));
        let writer = match path {
            _ if python.is_some() || firesteel_sources::is_jdbc(format) => format!("AppendData {format}"),
            Some(path) => format!("WriteFiles {format}, {path}"),
            None => format!("WriteFiles {format}"),
        };
        let rows = || self.session.shared.engine.rdd(plan, Some(&writer), &self.conf, self.interrupt);
        match python {
            Some(python) => python.write(write, &StructType::new(schema), rows, &self.context())?,
            None => firesteel_sources::write(write, &StructType::new(schema), rows, replaced, &self.context())?,
        }
        if let Some(Ok(path)) = path.map(|path| Location::of(path)) {
            self.wrote(&path);
        }
        Ok(())
    }

    /// Nothing would be lost, but a job that is run again would start from its own output. Spark refuses it too.
    pub fn check_not_read(&self, name: &QualifiedName) -> Result<()> {
        if !self.reads.borrow().tables.contains(name) {
            return Ok(());
        }
        let message = format!("{name} cannot be overwritten by a query that reads it. Write to another table.");
        Err(SparkError::analysis("UNSUPPORTED_OVERWRITE.TABLE", message))
    }

    pub fn check_default(&self, field: &StructField) -> Result<()> {
        let Some(text) = field.note(StructField::DEFAULT) else { return Ok(()) };
        let invalid = |kind: &'static str| {
            move |error: SparkError| {
                let message = format!("The default of `{}` is not valid. {}", field.name, error.message);
                SparkError::analysis(format!("INVALID_DEFAULT_VALUE.{kind}"), message)
            }
        };
        let value = RelationKind::Values { rows: vec![vec![parse_expression(&text)?]] }.build();
        let value = self.analyze(&value).map_err(invalid("NOT_CONSTANT"))?.0;
        let value = self.assign(value, vec![0], std::slice::from_ref(field), Assignment::ByPosition);
        value.and_then(|value| self.collect(value.plan)).map(drop).map_err(invalid("DATA_TYPE"))
    }
}

pub(crate) fn cast(value: Expr, field: &StructField) -> Expr {
    Expr::Cast {
        expr: Box::new(value),
        data_type: field.data_type.without_lengths(),
        mode: CastMode::Ansi,
        origin: Default::default(),
    }
}

fn default(field: &StructField) -> Result<Expr> {
    let text = field.note(StructField::DEFAULT);
    Ok(cast(parse_expression(text.as_deref().unwrap_or("NULL"))?, field))
}

pub(crate) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Attribute { name, plan_id: None, .. } if name.concat().eq_ignore_ascii_case("default"))
}

/// Replaces the word `DEFAULT` in `VALUES` or in a select list.
fn with_defaults(query: &Arc<Relation>, targets: &[&StructField]) -> Result<Arc<Relation>> {
    let replace = |row: &Vec<Expr>| {
        let cells = row.iter().enumerate().map(|(at, cell)| match targets.get(at) {
            Some(target) if is_default(cell) => default(target),
            _ => Ok(cell.clone()),
        });
        cells.collect::<Result<Vec<_>>>()
    };
    Ok(match &query.kind {
        _ if query.plan_id.is_some() => query.clone(),
        RelationKind::Values { rows } => {
            RelationKind::Values { rows: rows.iter().map(replace).collect::<Result<_>>()? }.build()
        }
        RelationKind::Project { input, expressions }
            if !expressions.iter().any(|expr| matches!(expr, Expr::Star(_))) =>
        {
            RelationKind::Project { input: input.clone(), expressions: replace(expressions)? }.build()
        }
        _ => query.clone(),
    })
}

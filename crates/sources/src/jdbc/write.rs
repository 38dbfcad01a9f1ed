//! Writing a table, all or nothing.
//!
//! Tasks load a staging table, and mark each row with their attempt. The driver then copies the rows of the attempts
//! that won into the user's table, which nothing has touched until then. It holds a lock for as long as the staging
//! table is in use, so a later write can tell one that was abandoned.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use firesteel_physical::{ArrowBatch, from_runtime, to_runtime};
use firesteel_plan::{self as plan, DataType, SaveMode, SparkError, StructField, StructType};
use firesteel_runtime::{Batches, Error, Metric, Operator, RddHandle, RddRef, Result, Task};
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::dialect::{Column, Dialect, common_type};
use super::link::Link;
use super::options::{JdbcOptions, Writing, wrong};
use super::{failed, list};
use crate::{Context, check_unique_names, internal, same_name};

/// The name of a staging table starts so, and goes on with the id of its write.
pub const STAGING: &str = "firesteel_staging_";
const ID_LENGTH: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Create,
    Append,
    Truncate,
    Replace,
}

pub struct Target<'a> {
    /// The user's own SQL.
    pub table: &'a str,
    pub options: &'a Writing,
    /// Each column of the rows, under its quoted name in the table.
    pub fields: Vec<StructField>,
    /// Whether the table is there, and keeps its columns.
    pub is_kept: bool,
    /// The bare name of the staging table.
    pub staging: String,
    /// The columns of a new table.
    definitions: Vec<String>,
    /// The staging table and the condition on its rows, once the tasks are done.
    staged: String,
}

/// The columns of a staging table are `c0`, `c1` and so on, and then `attempt`.
pub struct Staging {
    /// Where the tasks find it.
    pub database: Database,
    pub table: String,
    pub remove: Box<dyn FnOnce()>,
}

pub fn write(
    write: &plan::Write,
    schema: &StructType,
    rows: impl FnOnce() -> plan::Result<RddHandle<ArrowBatch>>,
    context: &Context,
) -> plan::Result<()> {
    let mut options = JdbcOptions::new(&write.options, context)?;
    options.database.is_written = true;
    if !write.partition_by.is_empty() {
        return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1197", "A write to a database takes no partitionBy."));
    } else if options.is_query {
        return Err(wrong("", "A write needs the option `dbtable`, and cannot take `query`."));
    } else if options.partitions.is_some_and(|count| count < 1) {
        return Err(wrong("_LEGACY_ERROR_TEMP_2087", "`numPartitions` must be at least 1."));
    } else if schema.fields.is_empty() {
        return Err(SparkError::analysis("EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE", "The rows have no column."));
    }
    check_unique_names(schema, context.conf)?;
    let (dialect, table) = (options.database.dialect(), &options.table);
    let link = Link::on_driver(&options.database, context).map_err(from_runtime)?;
    let existing = link.describe("SELECT", table).map_err(from_runtime)?.ok();
    let Some(change) = Change::of(write.mode, existing.is_some(), &options)? else { return Ok(()) };
    let kept = existing.filter(|_| change != Change::Replace);
    let mut target = Target::new(&options, schema, kept.as_deref(), context)?;

    let Staging { database, table: staging, remove } = dialect.stage(&link, &target).map_err(|error| {
        let mut error = from_runtime(error);
        error.message += " A write has to create a staging table beside its target.";
        error
    })?;
    let load = || {
        let mut rows = rows()?;
        if let Some(count) = options.partitions.map(|count| count as usize).filter(|count| *count < rows.partitions()) {
            rows = firesteel_physical::coalesce(context.driver, &rows, count);
        }
        let load = Load { rows: rows.id(), database, table: staging.clone(), batch_size: options.writing.batch_size };
        let attempts = context.driver.rdd("WriteJDBC", rows.partitions(), vec![rows.one_to_one()], load);
        context.interrupt.wait(attempts.run((0..rows.partitions()).collect())).map_err(from_runtime)
    };
    let outcome = load().and_then(|attempts| {
        let (attempts, counts): (Vec<i64>, Vec<usize>) = attempts.into_iter().flatten().flatten().unzip();
        target.staged = format!("{staging} WHERE attempt IN ({})", list([-1].into_iter().chain(attempts)));
        commit(&link, &target, counts.into_iter().sum(), write.mode, &options).map_err(from_runtime)
    });
    // This undoes a transaction that failed.
    drop(link);
    remove();
    outcome
}

fn commit(link: &Link, target: &Target, rows: usize, mode: SaveMode, options: &JdbcOptions) -> Result<()> {
    if link.texts(&format!("SELECT count(*) FROM {}", target.staged), &[])? != [rows.to_string()] {
        return Err(failed("The staging table lacks some of the rows that were loaded, so nothing was written."));
    }
    let dialect = link.database.dialect();
    dialect.lock(link, target)?;
    // Another write may have made the table meanwhile.
    let exists = link.describe("SELECT", target.table)?.is_ok();
    let Some(change) = Change::of(mode, exists, options).map_err(to_runtime)? else { return Ok(()) };
    let statements = dialect.publish(link, target, change)?;
    let last = statements.len() - 1;
    statements.into_iter().enumerate().try_for_each(|(step, statement)| match link.execute(statement) {
        Err(Error::Io { message, .. }) if step == last => Err(failed(format!(
            "The connection failed during the commit ({message}). The table has either all of the write or none."
        ))),
        outcome => outcome,
    })
}

impl Change {
    fn of(mode: SaveMode, exists: bool, options: &JdbcOptions) -> plan::Result<Option<Self>> {
        Ok(Some(match mode {
            _ if !exists => Self::Create,
            SaveMode::Ignore => return Ok(None),
            SaveMode::Append => Self::Append,
            SaveMode::Overwrite if options.writing.truncate => Self::Truncate,
            SaveMode::Overwrite => Self::Replace,
            SaveMode::ErrorIfExists => {
                let message = format!("The table {} already exists. Set the mode append or overwrite.", options.table);
                return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1288", message));
            }
        }))
    }
}

impl<'a> Target<'a> {
    fn new(
        options: &'a JdbcOptions,
        schema: &StructType,
        kept: Option<&[Column]>,
        context: &Context,
    ) -> plan::Result<Self> {
        let same = |a: &str, b: &str| same_name(a, b, context.conf.case_sensitive());
        let (dialect, table, chosen) =
            (options.database.dialect(), &options.table, &options.writing.column_types.fields);
        let is_stray =
            |own: &&StructField| kept.is_none() && !schema.fields.iter().any(|field| same(&field.name, &own.name));
        if let Some(StructField { name, .. }) = chosen.iter().find(is_stray) {
            let message = format!("`createTableColumnTypes` names `{name}`, which is not a column of {schema}.");
            return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1171", message));
        }
        let (mut fields, mut definitions) = (Vec::new(), Vec::new());
        for StructField { name, data_type, nullable, .. } in &schema.fields {
            let name = match kept {
                None => name,
                Some(columns) => {
                    let names = || columns.iter().map(|column| &column.name);
                    names().find(|own| *own == name).or_else(|| names().find(|own| same(own, name))).ok_or_else(
                        || {
                            let message =
                                format!("The table {table} has no column `{name}`. It has {}.", list(names()));
                            SparkError::analysis("COLUMN_NOT_DEFINED_IN_TABLE", message)
                        },
                    )?
                }
            };
            let field = StructField::new(dialect.quote(name), data_type.stored(), *nullable);
            let own_type = column_type(&field, dialect)?;
            let chosen = chosen.iter().find(|own| same(&own.name, name));
            let column_type = chosen.map_or(Ok(own_type), |chosen| column_type(chosen, dialect))?;
            definitions.push(format!("{} {column_type} {}", field.name, if *nullable { "NULL" } else { "NOT NULL" }));
            fields.push(field);
        }
        let staging = format!("{STAGING}{}", uuid::Uuid::new_v4().simple());
        let (options, is_kept) = (&options.writing, kept.is_some());
        Ok(Self { table, options, fields, is_kept, staging, definitions, staged: String::new() })
    }

    /// The table's schema with its dot, if it names one, and the rest.
    pub fn parts(&self) -> (&str, &str) {
        let (mut quote, mut start) = (None, 0);
        for (at, character) in self.table.char_indices() {
            match (quote, character) {
                (None, '.') => start = at + 1,
                (None, '"' | '`') => quote = Some(character),
                (Some(open), _) if open == character => quote = None,
                _ => {}
            }
        }
        self.table.split_at(start)
    }

    /// The same for every spelling of the table's name, and short enough to name a lock.
    pub fn lock_name(&self) -> String {
        let name = self.parts().1.to_ascii_lowercase();
        "firesteel ".chars().chain(name.chars().filter(char::is_ascii_alphanumeric)).take(60).collect()
    }

    pub fn create(&self, table: &str) -> String {
        format!("CREATE TABLE {table} ({}) {}", list(&self.definitions), self.options.table_options)
    }

    pub fn fill(&self, table: &str) -> String {
        let (names, staged) =
            (self.fields.iter().map(|field| &field.name), (0..self.fields.len()).map(|at| format!("c{at}")));
        format!("INSERT INTO {table} ({}) SELECT {} FROM {}", list(names), list(staged), self.staged)
    }

    /// The statements of a change, for a database whose transactions cover definitions too.
    pub fn statements(&self, change: Change, truncate: String) -> Vec<String> {
        let mut statements = match change {
            Change::Create => vec![self.create(self.table)],
            Change::Append => vec![],
            Change::Truncate => vec![truncate],
            Change::Replace => vec![format!("DROP TABLE {}", self.table), self.create(self.table)],
        };
        statements.push(self.fill(self.table));
        statements
    }

    /// A staging table on the server, whose lock is held. `tables` are the names that start like one in the schema,
    /// and `try_lock` is a query that gives 1 if it took the lock of the name that it is given.
    pub fn stage_beside(
        &self,
        link: &Link,
        tables: Vec<String>,
        try_lock: &str,
        create: impl Fn(&str) -> String,
    ) -> Result<Staging> {
        let schema = self.parts().0;
        for name in &tables {
            let owner = name.get(..STAGING.len() + ID_LENGTH).unwrap_or_default();
            let is_ours =
                owner.strip_prefix(STAGING).is_some_and(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()));
            if is_ours && link.texts(try_lock, &[owner])? == ["1"] {
                // It may be another user's.
                link.execute(format!("DROP TABLE IF EXISTS {schema}{}", link.database.dialect().quote(name))).ok();
            }
        }
        link.texts(try_lock, &[&self.staging])?;
        let table = format!("{schema}{}", self.staging);
        link.execute(create(&table))?;
        let drop = format!("DROP TABLE IF EXISTS {table}, {table}_new, {table}_old");
        let mut database = link.database.clone();
        database.timeout = Some(Duration::from_secs(10));
        // The write's own connection may be broken or busy. If this fails too, the next write tries again.
        let remove = move || Link::open(&database, || false).and_then(|link| link.execute(drop)).unwrap_or_default();
        Ok(Staging { database: link.database.clone(), table, remove: Box::new(remove) })
    }
}

pub fn type_name(data_type: &DataType, dialect: &dyn Dialect) -> Option<String> {
    dialect.column_type(data_type).or_else(|| common_type(data_type))
}

fn column_type(field: &StructField, dialect: &dyn Dialect) -> plan::Result<String> {
    type_name(&field.data_type, dialect).ok_or_else(|| {
        let (database, name, data_type) = (dialect.name(), &field.name, field.data_type.sql());
        let message = format!("{database} cannot hold the column {name} of type {data_type}. Cast it, or use to_json.");
        match field.data_type {
            DataType::Null | DataType::Array { .. } | DataType::Map { .. } | DataType::Struct(_) => {
                wrong("_LEGACY_ERROR_TEMP_2082", &message)
            }
            _ => SparkError::analysis("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", message),
        }
    })
}

#[derive(Serialize, Deserialize)]
struct Load {
    rows: RddRef<ArrowBatch>,
    database: Database,
    table: String,
    batch_size: usize,
}

impl Operator for Load {
    /// The attempt, and how many rows it loaded.
    type Batch = Vec<(i64, usize)>;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Self::Batch>> {
        let (attempt, mut count, mut link) = (task.id() as i64, 0, None);
        for batch in task.count_records(Metric::OutputRecords, task.iterator(self.rows, partition)?) {
            let ArrowBatch(batch) = batch?;
            if batch.num_rows() == 0 {
                continue;
            }
            let (task, table, batch_size) = (task.clone(), self.table.clone(), self.batch_size);
            let link = match &mut link {
                Some(link) => link,
                None => link.insert(Link::open(&self.database, move || task.check_cancelled().is_err())?),
            };
            count += batch.num_rows();
            let attempts: ArrayRef = Arc::new(Int64Array::from_value(attempt, batch.num_rows()));
            let columns = batch.columns().iter().cloned().chain([attempts]).map(|column| ("", column));
            let rows = RecordBatch::try_from_iter(columns).map_err(internal)?;
            link.run(move |connection| connection.insert(&table, &rows, batch_size))?;
        }
        Ok(Box::new(std::iter::once(Ok(Vec::from_iter(link.map(|_| (attempt, count)))))))
    }
}

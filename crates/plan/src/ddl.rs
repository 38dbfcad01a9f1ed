//! Statements about databases, tables, views, functions and variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{DataType, ErrorClass, Expr, Options, Relation, SaveMode, SparkError, StructField};

pub type Properties = BTreeMap<String, String>;

/// `PARTITION (a = 1, b)`
pub type PartitionSpec = Vec<(String, Option<Expr>)>;

/// Changes the catalog or the cache, and yields no rows.
#[derive(Clone, Debug, PartialEq)]
pub enum Ddl {
    /// The properties `comment` and `location` stand for those clauses.
    CreateDatabase {
        name: Vec<String>,
        if_not_exists: bool,
        properties: Properties,
    },
    AlterDatabase {
        name: Vec<String>,
        set: Properties,
        unset: Vec<String>,
    },
    DropDatabase {
        name: Vec<String>,
        if_exists: bool,
        cascade: bool,
    },
    UseDatabase(Vec<String>),
    UseCatalog(String),
    CreateTable(CreateTable),
    CreateView(CreateView),
    Alter {
        name: Vec<String>,
        is_view: bool,
        change: Alteration,
    },
    Drop {
        name: Vec<String>,
        is_view: bool,
        if_exists: bool,
    },
    Insert(Insert),
    Truncate {
        name: Vec<String>,
        partition: PartitionSpec,
    },
    Analyze {
        name: Vec<String>,
        counts_rows: bool,
    },
    AnalyzeDatabase {
        name: Vec<String>,
        counts_rows: bool,
    },
    /// Something that only a table format such as Iceberg can do, as `UPDATE` is.
    NeedsTableFormat {
        name: Vec<String>,
        operation: &'static str,
    },
    RefreshTable(Vec<String>),
    RefreshPath(String),
    /// With a `query`, it also makes a temporary view. `level` is a storage level's name.
    Cache {
        name: Vec<String>,
        query: Option<Arc<Relation>>,
        lazy: bool,
        level: Option<String>,
    },
    Uncache {
        name: Vec<String>,
        if_exists: bool,
    },
    ClearCache,
    CreateFunction {
        routine: Arc<Routine>,
        temporary: bool,
        mode: SaveMode,
    },
    DropFunction {
        name: Vec<String>,
        temporary: bool,
        if_exists: bool,
    },
    DeclareVariables {
        names: Vec<Vec<String>>,
        data_type: Option<DataType>,
        default: Option<Expr>,
        replace: bool,
    },
    /// `values` has at most one row, with a column for each name.
    SetVariables {
        names: Vec<Vec<String>>,
        values: Arc<Relation>,
    },
    DropVariable {
        name: Vec<String>,
        if_exists: bool,
    },
}

/// `CREATE TABLE` or `saveAsTable`
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CreateTable {
    pub name: Vec<String>,
    pub mode: SaveMode,
    /// With none, they are those of `query`, of the table `like`, or of the files at the option `path`.
    pub columns: Vec<StructField>,
    pub query: Option<Arc<Relation>>,
    pub like: Option<Vec<String>>,
    pub format: Option<String>,
    pub options: Options,
    pub layout: TableLayout,
    /// The property `comment` stands for that clause.
    pub properties: Properties,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableLayout {
    pub partition_by: Vec<String>,
    /// Zero if there is no `bucket_by`.
    pub buckets: usize,
    pub bucket_by: Vec<String>,
    pub sort_by: Vec<String>,
    pub cluster_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateView {
    pub name: Vec<String>,
    pub kind: ViewKind,
    pub mode: SaveMode,
    /// Each has perhaps a comment.
    pub columns: Vec<(String, Option<String>)>,
    pub properties: Properties,
    pub query: Arc<Relation>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewKind {
    Temporary,
    Global,
    Lasting,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Alteration {
    Rename(Vec<String>),
    Properties {
        set: Properties,
        unset: Vec<String>,
    },
    Location(String),
    AddColumns(Vec<StructField>),
    /// `None` leaves a thing as it is.
    Column {
        name: String,
        data_type: Option<DataType>,
        comment: Option<String>,
        default: Option<Option<String>>,
    },
    /// Each has perhaps a location.
    AddPartitions {
        partitions: Vec<(PartitionSpec, Option<String>)>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<PartitionSpec>,
        if_exists: bool,
    },
    RenamePartition {
        from: PartitionSpec,
        to: PartitionSpec,
    },
    /// `MSCK REPAIR TABLE`
    Repair {
        add: bool,
        drop: bool,
    },
    Query {
        query: Arc<Relation>,
        text: String,
    },
}

/// `INSERT` or `insertInto`
#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub name: Vec<String>,
    /// `Ignore` overwrites only a partition that does not exist.
    pub mode: SaveMode,
    pub partition: PartitionSpec,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub options: Options,
    pub query: Arc<Relation>,
}

/// A function that `CREATE FUNCTION` defines.
#[derive(Clone, Debug, PartialEq)]
pub struct Routine {
    pub name: Vec<String>,
    pub parameters: Vec<StructField>,
    /// A struct, for a table function.
    pub returns: Option<DataType>,
    pub body: RoutineBody,
    pub comment: Option<String>,
    /// Where a lasting function's tables are, unless its body says.
    pub database: Option<String>,
    /// The whole statement.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RoutineBody {
    Scalar(Expr),
    Table(Arc<Relation>),
    JavaClass(String),
}

/// `SHOW` and `DESCRIBE`. An empty name of a database stands for the current one.
#[derive(Clone, Debug, PartialEq)]
pub enum Inspection {
    Catalogs { pattern: Option<String> },
    CurrentDatabase,
    Databases { pattern: Option<String> },
    Tables { database: Vec<String>, pattern: Option<String>, extended: bool },
    Views { database: Vec<String>, pattern: Option<String> },
    Functions { database: Vec<String>, pattern: Option<String>, user: bool, system: bool },
    Columns(Vec<String>),
    Partitions { name: Vec<String>, partition: PartitionSpec },
    Properties { name: Vec<String>, key: Option<String> },
    CreateTable(Vec<String>),
    Database { name: Vec<String>, extended: bool },
    Table { name: Vec<String>, partition: PartitionSpec, extended: bool },
    Column { table: Vec<String>, name: String, extended: bool },
    Query(Arc<Relation>),
    Function(Vec<String>),
}

impl StructField {
    pub const COMMENT: &str = "comment";
    /// The SQL text of a column's default.
    pub const DEFAULT: &str = "CURRENT_DEFAULT";

    /// A string in the metadata.
    pub fn note(&self, key: &str) -> Option<String> {
        Some(self.metadata.as_ref()?.parse::<Value>().ok()?[key].as_str()?.to_owned())
    }

    pub fn set_note(&mut self, key: &str, text: Option<String>) {
        let mut notes: Map<_, _> = self.metadata.as_ref().and_then(|text| text.parse().ok()).unwrap_or_default();
        match text {
            Some(text) => notes.insert(key.to_owned(), text.into()),
            None => notes.remove(key),
        };
        self.metadata = (!notes.is_empty()).then(|| Value::Object(notes).to_string());
    }
}

/// The last part of `name`, `session.name` or `system.session.name`.
pub fn session_name(parts: &[String]) -> Option<&String> {
    let (name, qualifier) = parts.split_last()?;
    ["", "session", "system.session"].contains(&qualifier.join(".").to_lowercase().as_str()).then_some(name)
}

pub fn partition_transform(name: &str) -> SparkError {
    if name.eq_ignore_ascii_case("bucket") {
        return SparkError::unsupported("`bucket` among the partition columns (use bucketBy or CLUSTERED BY)");
    }
    let message = format!("A table of files cannot be partitioned by `{name}`. Compute it as a column first.");
    SparkError::new(ErrorClass::UnsupportedOperation, "UNSUPPORTED_PARTITION_TRANSFORM", message)
}

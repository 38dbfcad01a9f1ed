//! Spark's options. As in Spark, one set serves for both reading and writing, and the rest are the connection's.

use firesteel_plan::parser::Parameters;
use firesteel_plan::{Result, SparkError, StructType};

use super::database::Database;
use crate::Context;
use crate::options::{Options, invalid};

const MAX_PARTITIONS: i64 = 100_000;
const ISOLATION_LEVELS: [&str; 5] = ["NONE", "READ_UNCOMMITTED", "READ_COMMITTED", "REPEATABLE_READ", "SERIALIZABLE"];

pub struct JdbcOptions {
    pub database: Database,
    /// SQL that can follow `FROM`.
    pub table: String,
    pub is_query: bool,
    pub partitions: Option<i64>,
    pub reading: Reading,
    pub writing: Writing,
}

pub struct Reading {
    /// Up to and including the word `SELECT` and its hint.
    pub select: String,
    pub session_init: Option<String>,
    /// The column, and its lower and upper bounds.
    pub partition_by: Option<[String; 3]>,
    pub custom_schema: StructType,
    pub prefers_ntz: bool,
    pub pushes_filters: bool,
    pub pushes_limit: bool,
}

pub struct Writing {
    pub truncate: bool,
    pub cascade: bool,
    pub table_options: String,
    pub column_types: StructType,
    pub comment: Option<String>,
    pub batch_size: usize,
    /// As SQL spells it.
    pub isolation: Option<String>,
}

impl JdbcOptions {
    pub fn new(given: &firesteel_plan::Options, context: &Context) -> Result<Self> {
        let mut options = Options::new("JDBC source".into(), given);
        let database = Database::new(&mut options, context)?;
        let (table, query) = (options.text("dbtable"), options.text("query"));
        let is_query = query.is_some();
        let table = match (table.as_deref().map(str::trim), query.as_deref().map(str::trim)) {
            (None, None) => return Err(wrong("_LEGACY_ERROR_TEMP_2079", "Set the option `dbtable` or `query`.")),
            (Some(_), Some(_)) => return Err(wrong("_LEGACY_ERROR_TEMP_2078", "Set `dbtable` or `query`, not both.")),
            (Some(""), _) | (_, Some("")) => {
                return Err(wrong("_LEGACY_ERROR_TEMP_2080", "Neither `dbtable` nor `query` may be empty."));
            }
            (Some(table), _) => table.to_owned(),
            // The query may end in a comment.
            (_, Some(query)) => format!("({}\n) SPARK_GEN_SUBQ_0", query.trim_end_matches(';')),
        };
        let partitions = options.parsed::<i64>("numPartitions", "a whole number")?;
        if let Some(count) = partitions.filter(|count| *count > MAX_PARTITIONS) {
            return Err(invalid("numPartitions", &count.to_string(), &format!("at most {MAX_PARTITIONS}")));
        }
        let reading = Reading::new(&mut options, &database, context)?;
        if reading.partition_by.is_some() && is_query {
            return Err(wrong("", "`query` cannot go with `partitionColumn`. Give `dbtable` as `(SELECT ...) name`."));
        } else if reading.partition_by.is_some() && partitions.is_none() {
            return Err(incomplete_partitioning());
        }
        let writing = Writing::new(&mut options, context)?;
        // Rows are always streamed.
        options.parsed::<i32>("fetchsize", "a whole number")?;
        // These steer only Spark's JDBC catalogs.
        for name in ["pushDownAggregate", "pushDownOffset", "pushDownTableSample", "pushDownJoin"] {
            options.flag(name)?;
        }
        options.only("preferTimestampNanos", &["false"])?;
        options.only("refreshKrb5Config", &["false"])?;
        options.only("connectionProvider", &["basic"])?;
        // The catalog gives these to all its tables.
        options.either("path", "partitionOverwriteMode");
        options.finish()?;
        Ok(Self { database, table, is_query, partitions, reading, writing })
    }
}

impl Reading {
    fn new(options: &mut Options, database: &Database, context: &Context) -> Result<Self> {
        let hint = options.text("hint").unwrap_or_default();
        if !(hint.is_empty() || hint.starts_with("/*+") && hint.ends_with("*/")) {
            return Err(invalid("hint", &hint, "a comment such as /*+ MAX_EXECUTION_TIME(1000) */"));
        } else if !hint.is_empty() && !database.dialect().takes_hints() {
            return Err(wrong("HINT_UNSUPPORTED_FOR_JDBC_DIALECT", "Only MySQL and MariaDB take the option `hint`."));
        }
        let words = [options.text("prepareQuery").unwrap_or_default(), "SELECT".into(), hint];
        let partition_by = match ["partitionColumn", "lowerBound", "upperBound"].map(|name| options.text(name)) {
            [Some(column), Some(lower), Some(upper)] => Some([column, lower, upper]),
            [None, None, None] => None,
            _ => return Err(incomplete_partitioning()),
        };
        Ok(Self {
            select: words.join(" ").trim().to_owned(),
            session_init: options.text("sessionInitStatement"),
            partition_by,
            custom_schema: schema(options.text("customSchema"), context)?,
            prefers_ntz: options.flag("preferTimestampNTZ")?.unwrap_or(context.prefers_ntz()),
            pushes_filters: options.flag("pushDownPredicate")?.unwrap_or(true),
            pushes_limit: options.flag("pushDownLimit")?.unwrap_or(true),
        })
    }
}

impl Writing {
    fn new(options: &mut Options, context: &Context) -> Result<Self> {
        let isolation = options.text("isolationLevel");
        if let Some(level) = isolation.as_deref().filter(|level| !ISOLATION_LEVELS.contains(level)) {
            let message = format!("`isolationLevel` is one of {}, not {level:?}.", ISOLATION_LEVELS.join(", "));
            return Err(wrong("_LEGACY_ERROR_TEMP_2081", &message));
        }
        let batch_size = options.parsed::<std::num::NonZeroUsize>("batchsize", "a whole number above 0")?;
        Ok(Self {
            truncate: options.flag("truncate")?.unwrap_or(false),
            cascade: options.flag("cascadeTruncate")?.unwrap_or(false),
            table_options: options.text("createTableOptions").unwrap_or_default(),
            column_types: schema(options.text("createTableColumnTypes"), context)?,
            comment: options.text("tableComment").filter(|comment| !comment.is_empty()),
            batch_size: batch_size.map_or(1000, usize::from),
            isolation: isolation.filter(|level| level != "NONE").map(|level| level.replace('_', " ")),
        })
    }
}

fn schema(text: Option<String>, context: &Context) -> Result<StructType> {
    let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return Ok(StructType::default()) };
    let schema = Parameters::under(context.conf).schema(&text)?;
    crate::check_unique_names(&schema, context.conf)?;
    Ok(schema)
}

fn incomplete_partitioning() -> SparkError {
    wrong("", "A partitioned read needs all of `partitionColumn`, `lowerBound`, `upperBound` and `numPartitions`.")
}

pub fn wrong(condition: &str, message: &str) -> SparkError {
    SparkError::illegal_argument(condition, message)
}

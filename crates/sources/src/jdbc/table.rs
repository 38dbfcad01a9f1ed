//! Reading a table or query.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use firesteel_functions::types::{TypeClass, to_arrow_schema};
use firesteel_physical::{ArrowBatch, BATCH_ROWS, RddScanExec, SerdeSchema, from_runtime};
use firesteel_plan::{self as plan, DataSource, DataType, ErrorClass, SparkError, StructField, StructType};
use firesteel_runtime::{Batches, Error, Metric, Operator, Result, Task};
use serde::{Deserialize, Serialize};

use super::builder::{Builder, builder};
use super::condition::Conditions;
use super::database::Database;
use super::dialect::{Column, Connection, Sql};
use super::link::Link;
use super::options::{JdbcOptions, wrong};
use super::partition::Partitions;
use super::value::Value;
use super::{failed, list};
use crate::filter::Filter;
use crate::scan::BATCH_BYTES;
use crate::{Context, Source, check_unique_names, internal, same_name};

/// A statement can bind 32,766 values in SQLite, and twice as many elsewhere.
const MAX_FILTER_VALUES: usize = 10_000;

struct JdbcTable {
    options: JdbcOptions,
    columns: Vec<Column>,
    partitions: Partitions,
    spark_schema: StructType,
    schema: SchemaRef,
}

pub fn open(source: &DataSource, context: &Context) -> plan::Result<Arc<dyn Source>> {
    let options = JdbcOptions::new(&source.options, context)?;
    let JdbcOptions { database, table, reading, .. } = &options;
    let link = Link::on_driver(database, context).map_err(from_runtime)?;
    let stored = link.describe(&reading.select, table).map_err(from_runtime)?.map_err(|message| {
        SparkError::new(ErrorClass::Spark, "JDBC_EXTERNAL_ENGINE_SYNTAX_ERROR.DURING_OUTPUT_SCHEMA_RESOLUTION", message)
    })?;
    let columns = stored.iter().map(|column| as_read(column, source, &options, context));
    let columns = columns.collect::<plan::Result<Vec<_>>>()?;
    let field = |column: &Column| StructField::new(&column.name, column.data_type.clone(), true);
    let spark_schema: StructType = columns.iter().map(field).collect();
    check_unique_names(&spark_schema, context.conf)?;
    let same = |a: &str, b: &str| same_name(a, b, context.conf.case_sensitive());
    if let Some(given) = &source.schema
        && (given.fields.len() != columns.len()
            || given.fields.iter().zip(&columns).any(|(a, b)| !same(&a.name, &b.name)))
    {
        let message = format!("The schema is {given}, but the database has {spark_schema}. Leave the schema out.");
        return Err(SparkError::analysis("USER_SPECIFIED_AND_ACTUAL_SCHEMA_MISMATCH", message));
    }
    let partitions = match (&reading.partition_by, &source.predicates[..]) {
        (None, []) => Partitions::ONE,
        (None, predicates) => Partitions::Predicates(predicates.to_vec()),
        (Some([name, lower, upper]), []) => {
            let is_named =
                |column: &Column| same(&column.name, name) || same(&database.dialect().quote(&column.name), name);
            let at = columns.iter().position(is_named).ok_or_else(|| {
                let message = format!("`partitionColumn` is `{name}`, which is not a column of {spark_schema}.");
                SparkError::analysis("_LEGACY_ERROR_TEMP_1286", message)
            })?;
            // A time of day is read as a timestamp, but the database does not compare it as one.
            let column = if let DataType::Time(_) = stored[at].data_type { &stored[at] } else { &columns[at] };
            Partitions::ranges(column, [lower, upper], options.partitions.unwrap_or(1), database)?
        }
        _ => return Err(wrong("", "Give `predicates` or `partitionColumn`, not both.")),
    };
    let schema = to_arrow_schema(&spark_schema.fields).into();
    Ok(Arc::new(JdbcTable { options, columns, partitions, spark_schema, schema }))
}

/// The column with the type that the options and the user's schema give it.
fn as_read(column: &Column, source: &DataSource, options: &JdbcOptions, context: &Context) -> plan::Result<Column> {
    let timestamp = if options.reading.prefers_ntz { DataType::TimestampNtz } else { DataType::Timestamp };
    let own = column.data_type.map_leaves(&|leaf| match leaf {
        DataType::Time(_) if context.conf.flag("spark.sql.timeType.enabled") => None,
        DataType::Time(_) | DataType::TimestampNtz => Some(timestamp.clone()),
        _ => None,
    });
    let mut given = source.schema.iter().chain([&options.reading.custom_schema]).flat_map(|schema| &schema.fields);
    let given = given.find(|field| same_name(&field.name, &column.name, context.conf.case_sensitive()));
    let Some(data_type) = given.map(|field| field.data_type.as_nullable()).filter(|given| *given != own) else {
        let key = column.key.clone().filter(|_| !matches!(column.data_type, DataType::Time(_)));
        return Ok(Column { data_type: own, key, ..column.clone() });
    };
    if builder(&data_type, true, &options.database).is_none() {
        let what = format!("reading the column `{}` of a database as {}", column.name, data_type.sql());
        return Err(SparkError::unsupported(what));
    }
    let (dialect, becomes_text) = (options.database.dialect(), data_type.is_text() && !own.is_text());
    let selected = dialect.as_text(&dialect.quote(&column.name)).filter(|_| becomes_text);
    let selected = selected.unwrap_or(column.selected.clone());
    Ok(Column { data_type, key: None, strays: None, selected, ..column.clone() })
}

impl JdbcTable {
    fn conditions(&self) -> Conditions<'_> {
        Conditions { database: &self.options.database, columns: &self.columns, sql: Sql::default() }
    }

    fn can_push(&self, expr: &Expr) -> bool {
        let mut conditions = self.conditions();
        self.options.reading.pushes_filters
            && Filter::of(expr).is_some_and(|filter| conditions.render(&filter).is_some())
            && conditions.sql.values.len() <= MAX_FILTER_VALUES
    }
}

impl Source for JdbcTable {
    fn spark_schema(&self) -> &StructType {
        &self.spark_schema
    }
}

impl fmt::Debug for JdbcTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let table = self.options.table.split_whitespace().collect::<Vec<_>>().join(" ");
        write!(f, "JDBCRelation({table}) [numPartitions={}]", self.partitions.count())
    }
}

#[async_trait]
impl TableProvider for JdbcTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// A task that is retried may get its rows in another order.
    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if self.can_push(filter) { Exact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let JdbcOptions { database, table, reading, .. } = &self.options;
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let mut columns: Vec<Column> = projection.iter().map(|&at| self.columns[at].clone()).collect();

        let lacked = || internal_datafusion_err!("A filter was pushed to a database that lacks it");
        let shown = filters.iter().filter_map(Filter::of).map(|filter| format!("*{filter}"));
        // A row that filters cannot judge passes them, and is an error when its value is read. Those on the same columns
        // share the test for that, so that an index still serves both ends of a range.
        let mut groups = BTreeMap::<String, Vec<Filter>>::new();
        for expr in filters {
            let (tested, mut strays) = (expr.column_refs(), String::new());
            for column in self.columns.iter().filter(|column| tested.iter().any(|own| own.name == column.name)) {
                let Some(test) = &column.strays else { continue };
                strays += &format!(" OR {test}");
                columns.extend(columns.iter().all(|own| own.name != column.name).then(|| column.clone()));
            }
            groups.entry(strays).or_default().push(Filter::of(expr).ok_or_else(lacked)?);
        }
        let mut conditions = self.conditions();
        let render = |(strays, group): (String, Vec<Filter>)| {
            let tests = group.iter().map(|filter| conditions.render(filter)).collect::<Option<Vec<_>>>()?;
            Some(format!("({}{strays})", tests.join(" AND ")))
        };
        let filters = groups.into_iter().map(render).collect::<Option<_>>().ok_or_else(lacked)?;
        let selected =
            if columns.is_empty() { "1".into() } else { list(columns.iter().map(|column| &column.selected)) };
        let limit = limit.filter(|_| reading.pushes_limit).map(|rows| format!(" LIMIT {rows}"));
        let shown_limit = limit.as_ref().map(|limit| format!(", PushedLimit:{limit}")).unwrap_or_default();
        let description = format!("Scan {self:?} PushedFilters: [{}]{shown_limit}, ReadSchema:", list(shown));

        let schema: SchemaRef = self.schema.project(&projection)?.into();
        let scan = JdbcScan {
            database: database.clone(),
            session_init: reading.session_init.clone(),
            select: Sql { text: format!("{} {selected} FROM {table}", reading.select), ..conditions.sql },
            filters,
            partitions: self.partitions.clone(),
            limit: limit.unwrap_or_default(),
            columns,
            schema: SerdeSchema(schema.clone()),
        };
        let rdd = firesteel_physical::driver(state)?.rdd("JDBCRDD", self.partitions.count(), Vec::new(), scan);
        Ok(Arc::new(RddScanExec::new(description, rdd, schema)))
    }
}

#[derive(Serialize, Deserialize)]
struct JdbcScan {
    database: Database,
    session_init: Option<String>,
    /// The query up to `WHERE`, with the values of `filters`.
    select: Sql,
    filters: Vec<String>,
    partitions: Partitions,
    limit: String,
    /// Those of the schema, and then those that are read only to find strays.
    columns: Vec<Column>,
    schema: SerdeSchema,
}

impl Operator for JdbcScan {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (mut sql, mut conditions) = (self.select.clone(), self.filters.clone());
        conditions.extend(self.partitions.condition(partition, &mut sql, &self.database));
        if !conditions.is_empty() {
            sql.text += &format!(" WHERE {}", conditions.join(" AND "));
        }
        sql.text += &self.limit;

        let watched = task.clone();
        let link = Link::open(&self.database, move || watched.check_cancelled().is_err())?;
        self.session_init.iter().try_for_each(|statement| link.execute(statement))?;
        let builders =
            self.columns.iter().map(|column| builder(&column.data_type, column.key.is_none(), &self.database));
        let builders = builders.collect::<Option<_>>().ok_or_else(|| internal("a column has no builder"))?;
        let (columns, schema, zone) = (self.columns.clone(), self.schema.0.clone(), self.database.zone);
        let refuses_text = columns.iter().map(|own| own.strays.is_some() && own.data_type.is_numeric()).collect();
        let rows = Rows { columns, builders, refuses_text, schema, zone, count: 0, bytes: 0 };
        let batches = link.start(move |connection, batches| {
            // The query's own thread may be held up by unread rows, so the task has to hear of an error first.
            let send = |batch: Result<RecordBatch>| {
                let failure = batch.as_ref().err().cloned();
                batches.send(batch.map(Some)).map_err(|_| Error::Cancelled).and(failure.map_or(Ok(()), Err))
            };
            rows.read(connection, &sql, &send).map(|()| None)
        })?;
        let mut link = Some(link);
        Ok(task.count_records(
            Metric::InputRecords,
            std::iter::from_fn(move || {
                let batch = link.as_ref()?.next(&batches).transpose();
                match batch {
                    Some(Ok(ref rows)) => Metric::InputBytes.count(rows.get_array_memory_size()),
                    Some(Err(_)) => link = None,
                    None => link.take()?.finish(),
                }
                Some(batch?.map(ArrowBatch))
            }),
        ))
    }
}

/// The batch that is being filled.
struct Rows {
    columns: Vec<Column>,
    builders: Vec<Box<dyn Builder>>,
    /// Text that is a stray is an error even if it spells a number, as `NaN` does.
    refuses_text: Vec<bool>,
    schema: SchemaRef,
    zone: firesteel_functions::Zone,
    count: usize,
    bytes: usize,
}

impl Rows {
    fn read(
        mut self,
        connection: &mut dyn Connection,
        sql: &Sql,
        send: &dyn Fn(Result<RecordBatch>) -> Result<()>,
    ) -> Result<()> {
        connection.query(sql, &mut |at, value| {
            let is_stray = || matches!(value, Value::Text(_)) && self.refuses_text[at];
            if self.builders.get_mut(at).is_some_and(|builder| is_stray() || builder.push(&value).is_none()) {
                return send(Err(self.misfit(at, &value)));
            }
            self.bytes += value.size();
            if at + 1 >= self.builders.len() {
                self.count += 1;
                if self.count == BATCH_ROWS || self.bytes >= BATCH_BYTES {
                    return send(self.finish());
                }
            }
            Ok(())
        })?;
        if self.count > 0 { send(self.finish()) } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<RecordBatch> {
        let rows = RecordBatchOptions::new().with_row_count(Some(self.count));
        (self.count, self.bytes) = (0, 0);
        let mut arrays: Vec<_> = self.builders.iter_mut().map(|builder| builder.finish()).collect();
        arrays.truncate(self.schema.fields().len());
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &rows).map_err(internal)
    }

    fn misfit(&self, at: usize, value: &Value) -> Error {
        let Column { name, data_type, .. } = &self.columns[at];
        let (value, data_type) = (value.excerpt(self.zone), data_type.sql());
        failed(format!(
            "The column `{name}` holds '{value}', which does not fit {data_type}. \
             Give the column another type in the option `customSchema`."
        ))
    }
}

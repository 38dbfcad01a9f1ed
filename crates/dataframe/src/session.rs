//! Where DataFrames come from.

use firesteel_macros::call_sites;
use firesteel_physical::{ArrowBatch, to_runtime};
use firesteel_plan::parser::{Parameters, parse_name};
use firesteel_plan::{Origin, RelationKind, SqlConf, Statement, StructType};
use firesteel_rdd::{Data, Rdd, Result, SparkContext, capture};
use firesteel_runtime::{Batch, Driver, Encoded};
use firesteel_sql::{Interrupt, STACK_SIZE, Session};

use crate::part::Inputs;
use crate::records::{schema_of, to_batch};
use crate::{Column, DataFrame, DataFrameReader};

/// The settings, views and tables that queries see. Its clones are the same session.
#[derive(Clone)]
pub struct SparkSession {
    context: SparkContext,
    pub(crate) session: Session,
}

#[call_sites(self.driver())]
impl SparkSession {
    /// Starts with the context's `spark.sql` settings.
    pub fn new(context: &SparkContext) -> Result<Self> {
        let conf = SqlConf::of(context.conf().iter()).map_err(to_runtime)?;
        Ok(Self { context: context.clone(), session: Session::new(context.driver().clone(), conf) })
    }

    /// A session with its own settings and temporary views, which shares this one's tables and cached data.
    pub fn new_session(&self) -> Self {
        Self { context: self.context.clone(), session: self.session.new_session() }
    }

    pub fn spark_context(&self) -> &SparkContext {
        &self.context
    }

    pub(crate) fn driver(&self) -> &Driver {
        self.context.driver()
    }

    /// Runs `work` on a stack that is large enough for the deepest plan.
    pub(crate) fn run<T>(&self, work: impl FnOnce(&Session, &Interrupt) -> firesteel_plan::Result<T>) -> Result<T> {
        stacker::grow(STACK_SIZE, || work(&self.session, &Interrupt::default())).map_err(to_runtime)
    }

    pub(crate) fn parameters(&self) -> Parameters<'static> {
        Parameters::under(&self.session.conf())
    }

    pub fn conf(&self, key: &str) -> Option<String> {
        self.session.conf().get(key).map(String::from)
    }

    pub fn set_conf(&self, key: &str, value: impl ToString) -> Result<()> {
        self.run(|session, _| session.update_conf(|conf| conf.set(key, &value.to_string())))
    }

    /// Checks a query, or runs a command such as `CREATE TABLE`, at once.
    pub fn sql(&self, text: &str) -> Result<DataFrame> {
        self.sql_with(text, [])
    }

    /// The same, with a value for each `:name` in the text.
    pub fn sql_with<'a>(&self, text: &str, values: impl IntoIterator<Item = (&'a str, Column)>) -> Result<DataFrame> {
        let id = self.run(|session, stop| {
            let mut inputs = Inputs::default();
            let named = values.into_iter().map(|(name, value)| Ok((name.to_owned(), inputs.column(value)?)));
            let named = named.collect::<firesteel_plan::Result<_>>()?;
            inputs.check_texts(session)?;
            match session.parse(text, named, Vec::new())? {
                Statement::Query(query) => session.pin(text, &query, stop),
                Statement::Command(command) => {
                    let (schema, batches) = session.statement(text, &command, stop)?.unwrap_or_default();
                    session.register_local(schema, vec![batches], false)
                }
            }
        })?;
        Ok(self.registered(id))
    }

    pub(crate) fn registered(&self, id: String) -> DataFrame {
        DataFrame::new(self, |inputs| {
            inputs.hold(&self.session, &id);
            Ok(RelationKind::Registered { id })
        })
    }

    /// A table or view.
    pub fn table(&self, name: &str) -> DataFrame {
        DataFrame::new(self, |_| Ok(RelationKind::Table { name: parse_name(name)?, origin: Origin::default() }))
    }

    /// One column, `id`.
    pub fn range(&self, ids: std::ops::Range<i64>) -> DataFrame {
        DataFrame::new(self, |_| Ok(RelationKind::Range { start: ids.start, end: ids.end, step: 1, partitions: None }))
    }

    pub fn read(&self) -> DataFrameReader {
        DataFrameReader::new(self)
    }

    /// A struct gives a column for each field, a tuple gives `_1`, `_2` and so on, and any other type gives `value`.
    pub fn create_data_frame<T: Data>(&self, records: &Rdd<T>) -> Result<DataFrame> {
        self.convert(records, schema_of::<T>().map_err(to_runtime)?)
    }

    /// The same with a schema in SQL, such as `day date, amount decimal(9, 2)`, which dates and decimals need.
    pub fn create_data_frame_with_schema<T: Data>(&self, records: &Rdd<T>, schema: &str) -> Result<DataFrame> {
        self.convert(records, self.parameters().schema(schema).map_err(to_runtime)?)
    }

    fn convert<T: Data>(&self, records: &Rdd<T>, schema: StructType) -> Result<DataFrame> {
        let blocks = records.to_batches(capture!([schema], |records: Vec<T>| {
            let batch = ArrowBatch(to_batch(&records, schema).map_err(to_runtime)?);
            Ok(Encoded { records: records.len(), bytes: batch.encode()? })
        }))?;
        Ok(self.registered(self.run(|session, _| session.register_rdd(schema, blocks))?))
    }
}

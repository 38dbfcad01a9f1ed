//! One call on a session: its settings, and all that it reads, through however many views.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use firesteel_analyzer::Table;
use firesteel_functions::error::OrSpark;
use firesteel_functions::types::{from_arrow_schema, to_arrow};
use firesteel_physical::{ArrowBatch, FILE_NAME, Interrupt, LOCAL_RELATION, RddTable, from_runtime};
use firesteel_plan::{
    DataSource, DataType, Expr, Grouping, Relation, RelationKind, Result, SparkError, SqlConf, StructField, StructType,
};
use firesteel_runtime::{Batch, RddHandle};
use firesteel_sources::{Context, Source};

use crate::Session;
use crate::catalog::{Entry, Name};
use crate::location::Location;
use crate::meaning::Meanings;
use crate::names::QualifiedName;
use crate::store::Surroundings;

const MAX_REMEMBERED_READS: usize = 256;

/// One call of `spark.read`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Read {
    plan_id: Option<i64>,
    pub source: DataSource,
}

/// Two plans can mean the same only if they share their sources, so a query reuses those of the cached ones.
#[derive(Default)]
pub(crate) struct Reads {
    pub files: HashMap<Read, Arc<dyn Source>>,
    pub tables: HashSet<QualifiedName>,
    pub temporary_function: Option<String>,
    pub relations: usize,
    locals: Vec<(Vec<Bytes>, Option<StructType>, Table)>,
}

impl Reads {
    pub fn is_under(&self, directory: &Location) -> bool {
        let mut paths = self.files.keys().flat_map(|read| &read.source.paths);
        paths.any(|path| Location::of(path).is_ok_and(|path| directory.contains(&path) || path.contains(directory)))
    }
}

#[derive(Clone)]
pub(crate) struct Query<'a> {
    pub session: &'a Session,
    pub interrupt: &'a Interrupt,
    pub conf: SqlConf,
    /// Inside a view, the database that was current when it was made.
    pub home: Option<String>,
    pub reads: Rc<RefCell<Reads>>,
    pub meanings: Rc<RefCell<Meanings>>,
    /// The queries of the views that are being analysed, innermost last.
    pub expanding: Rc<RefCell<Vec<Arc<Relation>>>>,
}

impl<'a> Query<'a> {
    pub fn new(session: &'a Session, interrupt: &'a Interrupt) -> Self {
        let (reads, meanings, expanding) = Default::default();
        Self { session, interrupt, conf: session.conf(), home: None, reads, meanings, expanding }
    }

    /// The same query, for the inside of a view.
    pub fn within(&self, surroundings: &Surroundings) -> Result<Self> {
        let mut query = Self { home: Some(surroundings.database.clone()), ..self.clone() };
        surroundings.settings.iter().try_for_each(|(key, value)| query.conf.set(key, value))?;
        Ok(query)
    }

    pub fn context(&self) -> Context<'_> {
        Context { driver: &self.session.shared.driver, conf: &self.conf, interrupt: self.interrupt }
    }

    /// Applies an operator to rows that are analysed already.
    pub fn over(&self, rows: Table, operator: impl FnOnce(Arc<Relation>) -> RelationKind) -> Result<Table> {
        let relation = operator(RelationKind::Registered { id: String::new() }.build()).build();
        let input = (Name::Registered(String::new()), Arc::new(Entry::Rows(rows)));
        Ok(self.analyze_with(&relation, &[input].into())?.0)
    }

    pub fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        self.session.shared.engine.collect(plan, &self.conf, self.interrupt)
    }

    pub fn evaluate(&self, expr: Expr) -> Result<(ScalarValue, DataType)> {
        self.only_value(&select(vec![expr]))
    }

    pub fn count(&self, input: &Arc<Relation>) -> Result<ScalarValue> {
        let (grouping, output) = (Grouping::By(vec![]), vec![Expr::call("count", vec![Expr::star()])]);
        Ok(self.only_value(&RelationKind::Aggregate { input: input.clone(), grouping, output }.build())?.0)
    }

    fn only_value(&self, relation: &Arc<Relation>) -> Result<(ScalarValue, DataType)> {
        let Table { schema, plan } = self.analyze(relation)?.0;
        let batch = self.collect(plan)?.into_iter().find(|batch| batch.num_rows() > 0);
        let (Some(batch), [field]) = (batch, &schema[..]) else {
            return Err(SparkError::analysis("INVALID_DEFAULT_VALUE.NOT_CONSTANT", "A single value is needed here."));
        };
        Ok((ScalarValue::try_from_array(batch.column(0), 0).or_spark()?, field.data_type.clone()))
    }

    /// Searches what this query has read, and then what the cached ones have.
    fn held<T>(&self, find: impl Fn(&Reads) -> Option<T>) -> Option<T> {
        let cache = self.session.shared.cache.read().clone();
        find(&self.reads.borrow()).or_else(|| cache.iter().find_map(|cached| find(&cached.reads)))
    }

    pub fn holds(&self, source: &DataSource) -> bool {
        let read = Read { plan_id: None, source: source.clone() };
        self.held(|reads| reads.files.get(&read).map(drop)).is_some()
    }

    pub fn read(&self, plan_id: Option<i64>, source: &DataSource) -> Result<Table> {
        let read = Read { plan_id, source: source.clone() };
        // A cached DataFrame outlives its files.
        let table = self.held(|reads| reads.files.get(&read).cloned()).map_or_else(|| self.open(&read), Ok)?;
        self.reads.borrow_mut().files.insert(read, table.clone());
        let format = source.format.as_deref().or(self.conf.get("spark.sql.sources.default")).unwrap_or("files");
        Ok(Table { schema: table.spark_schema().fields.clone(), plan: scan(format, table)? })
    }

    fn open(&self, read: &Read) -> Result<Arc<dyn Source>> {
        let (Read { plan_id, source }, conf) = (read, &self.conf);
        // As in Spark, a DataFrame does not see files that were added after `spark.read`.
        let is_valid = if plan_id.is_some() { <dyn Source>::is_intact } else { <dyn Source>::is_current };
        let known = self.session.state.read().files.get(read).cloned();
        // The check lists the files, so the lock is let go first.
        let known = known.filter(|table| is_valid(&**table, conf));
        let twin = self.held(|reads| {
            let mut alike = reads.files.iter().filter(|(other, _)| other.source == *source).map(|(_, table)| table);
            let is_same = |table: &&Arc<dyn Source>| match &known {
                Some(known) => known.has_same_files(&***table),
                None => table.is_current(conf),
            };
            alike.find(is_same).cloned()
        });
        let table = match twin.or(known) {
            Some(table) => table,
            None => {
                let strings = source.strings.as_ref().map(|strings| self.strings(&strings.0)).transpose()?;
                self.open_anew(source, strings)?
            }
        };
        let mut state = self.session.state.write();
        if state.files.len() >= MAX_REMEMBERED_READS && !state.files.contains_key(read) {
            state.files.clear();
        }
        state.files.insert(read.clone(), table.clone());
        Ok(table)
    }

    pub fn open_anew(&self, source: &DataSource, strings: Option<RddHandle<ArrowBatch>>) -> Result<Arc<dyn Source>> {
        match self.python_source(source.format.as_deref()) {
            Some(python) => python.read(source, &self.context()),
            None => firesteel_sources::read(source, strings, &self.context()),
        }
    }

    fn strings(&self, relation: &Arc<Relation>) -> Result<RddHandle<ArrowBatch>> {
        let Table { schema, plan } = self.analyze(relation)?.0;
        if !matches!(schema.as_slice(), [StructField { data_type: DataType::String, .. }]) {
            let message = format!("Only one column of strings can be parsed, not {}.", StructType::new(schema));
            return Err(SparkError::analysis("DATAFRAME_INPUT_NOT_STRING_TYPE", message));
        }
        self.session.shared.engine.rdd(plan, None, &self.conf, self.interrupt)
    }

    pub fn local(&self, data: &[Bytes], schema: &Option<StructType>) -> Result<Table> {
        let find = |reads: &Reads| Some(reads.locals.iter().find(|own| own.0 == data && own.1 == *schema)?.2.clone());
        let table = self.held(find).map_or_else(|| self.decode(data, schema.as_ref()), Ok)?;
        self.reads.borrow_mut().locals.push((data.to_vec(), schema.clone(), table.clone()));
        Ok(table)
    }

    fn decode(&self, data: &[Bytes], schema: Option<&StructType>) -> Result<Table> {
        let batches = data.iter().map(|bytes| ArrowBatch::decode(bytes.clone()).map_err(from_runtime));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let schema = match (schema, batches.first()) {
            (Some(schema), _) => schema.fields.clone(),
            (None, Some(batch)) => from_arrow_schema(batch.0.schema_ref())?,
            (None, None) => Vec::new(),
        };
        let arrow = arrow_schema(&schema);
        let batches = batches.iter().map(|batch| Ok(batch.conform(&arrow).map_err(from_runtime)?.0));
        let table = RddTable::local(&self.session.shared.driver, arrow.clone(), batches.collect::<Result<_>>()?);
        Ok(Table { schema, plan: scan(LOCAL_RELATION, Arc::new(table))? })
    }
}

/// A `SELECT` with no `FROM`.
pub(crate) fn select(expressions: Vec<Expr>) -> Arc<Relation> {
    RelationKind::Project { input: RelationKind::OneRow.build(), expressions }.build()
}

pub(crate) fn scan(name: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    let shown = table.schema().index_of(FILE_NAME).ok().map(|hidden| (0..hidden).collect());
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), shown);
    scan.and_then(LogicalPlanBuilder::build).or_spark()
}

/// Spark allows two columns of one name, and DataFusion does not.
pub(crate) fn arrow_schema(fields: &[StructField]) -> SchemaRef {
    let mut taken = HashSet::new();
    let fields = fields.iter().map(|field| {
        let mut name = field.name.clone();
        while !taken.insert(name.clone()) {
            name.push('\'');
        }
        Field::new(name, to_arrow(&field.data_type), true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

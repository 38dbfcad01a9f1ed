//! What names mean during one query.
//!
//! A view holds an unresolved relation, which is analysed again at each use, so that it sees what has been cached
//! since. A view made from a DataFrame also holds what its names meant when it was made; one made in SQL does not.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use firesteel_analyzer::{Catalog, Checked, Table, analyze, check};
use firesteel_functions::error::spark_error;
use firesteel_functions::types::{from_arrow_schema, to_arrow};
use firesteel_physical::{ArrowBatch, Interrupt, RddTable, from_runtime};
use firesteel_plan::{
    DataSource, PythonUdf, Relation, RelationKind, Result, SparkError, SqlConf, StructField, StructType,
};
use firesteel_runtime::Batch;
use firesteel_sources::{Context, FileTable};

use crate::Session;

const GLOBAL_DATABASE: &str = "global_temp";
const MAX_VIEW_DEPTH: usize = 1000;
const MAX_REMEMBERED_READS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Name {
    View(String),
    GlobalView(String),
    Registered(String),
}

impl Name {
    pub fn view(name: &str, global: bool, conf: &SqlConf) -> Self {
        let name = if conf.case_sensitive() { name.to_owned() } else { name.to_lowercase() };
        if global { Self::GlobalView(name) } else { Self::View(name) }
    }

    pub fn parse(parts: &[String], conf: &SqlConf) -> Option<Self> {
        match parts {
            [name] => Some(Self::view(name, false, conf)),
            [database, name] if database.eq_ignore_ascii_case(GLOBAL_DATABASE) => Some(Self::view(name, true, conf)),
            _ => None,
        }
    }
}

pub(crate) enum Entry {
    View { relation: Arc<Relation>, bindings: Option<Bindings> },
    Rdd { schema: Vec<StructField>, plan: LogicalPlan },
}

pub(crate) type Bindings = HashMap<Name, Arc<Entry>>;

/// One call of `spark.read`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Read {
    plan_id: Option<i64>,
    source: DataSource,
}

pub(crate) struct Query<'a> {
    session: &'a Session,
    interrupt: &'a Interrupt,
    pub conf: SqlConf,
    /// All that it reads, through however many views.
    pub files: RefCell<HashMap<Read, Arc<FileTable>>>,
    expanding: RefCell<Vec<Arc<Entry>>>,
}

impl<'a> Query<'a> {
    pub fn new(session: &'a Session, interrupt: &'a Interrupt) -> Self {
        Self { session, interrupt, conf: session.conf(), files: RefCell::default(), expanding: RefCell::default() }
    }

    /// Also returns the names that `relation` uses.
    pub fn analyze(&self, relation: &Arc<Relation>) -> Result<(Table, Bindings)> {
        self.analyze_with(relation, &Bindings::new())
    }

    /// `fixed` hides the session's own names.
    pub fn analyze_with(&self, relation: &Arc<Relation>, fixed: &Bindings) -> Result<(Table, Bindings)> {
        let scope = Scope { query: self, fixed, used: RefCell::default() };
        Ok((analyze(relation, &scope, &self.conf)?, scope.used.take()))
    }

    pub fn check(&self, relation: &Relation, input: Option<&Checked>) -> Result<Checked> {
        check(relation, input, &Scope { query: self, fixed: &Bindings::new(), used: RefCell::default() }, &self.conf)
    }

    pub fn context(&self) -> Context<'_> {
        Context { driver: &self.session.shared.driver, conf: &self.conf, interrupt: self.interrupt }
    }

    fn read(&self, plan_id: Option<i64>, source: &DataSource) -> Result<Table> {
        let shared = &self.session.shared;
        let read = Read { plan_id, source: source.clone() };
        // A cached DataFrame outlives its files.
        let held = self.files.borrow().get(&read).cloned();
        let held = held.or_else(|| shared.cache.read().iter().find_map(|cached| cached.files.get(&read).cloned()));
        let known = self.session.state.read().files.get(&read).cloned();
        // As in Spark, a DataFrame does not see files that were added after `spark.read`.
        let is_valid = if plan_id.is_some() { FileTable::is_intact } else { FileTable::is_current };
        let table = match held.or_else(|| known.filter(|table| is_valid(table, &self.conf))) {
            Some(table) => table,
            None => {
                let strings = source.strings.as_ref().map(|strings| self.strings(&strings.0)).transpose()?;
                let table = firesteel_sources::read(source, strings, &self.context())?;
                let files = &mut self.session.state.write().files;
                if files.len() >= MAX_REMEMBERED_READS {
                    files.clear();
                }
                files.insert(read.clone(), table.clone());
                table
            }
        };
        self.files.borrow_mut().insert(read, table.clone());
        let format = source.format.as_deref().or(self.conf.get("spark.sql.sources.default")).unwrap_or("files");
        Ok(Table { schema: table.spark_schema().fields.clone(), plan: scan(format, table)? })
    }

    fn strings(&self, relation: &Arc<Relation>) -> Result<firesteel_runtime::RddHandle<ArrowBatch>> {
        let Table { schema, plan } = self.analyze(relation)?.0;
        if !matches!(schema.as_slice(), [StructField { data_type: firesteel_plan::DataType::String, .. }]) {
            let message = format!("Only one column of strings can be parsed, not {}.", StructType::new(schema));
            return Err(SparkError::analysis("DATAFRAME_INPUT_NOT_STRING_TYPE", message));
        }
        self.session.shared.engine.rdd(plan, &self.conf, self.interrupt)
    }

    fn local(&self, data: &[Bytes], schema: Option<&StructType>) -> Result<Table> {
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
        Ok(Table { schema, plan: scan("local", Arc::new(table))? })
    }
}

struct Scope<'a> {
    query: &'a Query<'a>,
    fixed: &'a Bindings,
    used: RefCell<Bindings>,
}

impl Scope<'_> {
    fn lookup(&self, name: &Name) -> Option<Arc<Entry>> {
        self.fixed.get(name).cloned().or_else(|| self.query.session.lookup(name))
    }

    fn resolve(&self, name: Name) -> Result<Option<Table>> {
        let Some(entry) = self.lookup(&name) else { return Ok(None) };
        self.used.borrow_mut().insert(name.clone(), entry.clone());
        let (relation, bindings) = match &*entry {
            Entry::Rdd { schema, plan } => return Ok(Some(Table { schema: schema.clone(), plan: plan.clone() })),
            Entry::View { relation, bindings } => (relation, bindings),
        };
        let expanding = &self.query.expanding;
        if expanding.borrow().iter().any(|outer| Arc::ptr_eq(outer, &entry)) && bindings.is_none() {
            let (Name::View(name) | Name::GlobalView(name) | Name::Registered(name)) = name;
            let message =
                format!("The view `{name}` would be defined in terms of itself. Give the new view another name.");
            return Err(SparkError::analysis("RECURSIVE_VIEW", message));
        } else if expanding.borrow().len() >= MAX_VIEW_DEPTH {
            let message =
                format!("Views are nested more than {MAX_VIEW_DEPTH} deep. Write an intermediate result to files.");
            return Err(SparkError::analysis("VIEW_EXCEED_MAX_NESTED_DEPTH", message));
        }
        expanding.borrow_mut().push(entry.clone());
        let table = match bindings {
            Some(bindings) => self.query.analyze_with(relation, bindings).map(|(table, _)| table),
            None => analyze(relation, self, &self.query.conf),
        };
        expanding.borrow_mut().pop();
        table.map(Some)
    }
}

impl Catalog for Scope<'_> {
    fn table(&self, name: &[String]) -> Result<Option<Table>> {
        if let [format, path] = name
            && firesteel_sources::is_format(format, &self.query.conf)
        {
            let (format, paths) = (Some(format.clone()), vec![path.clone()]);
            let source = DataSource { format, paths, strings: None, options: Default::default(), schema: None };
            return self.query.read(None, &source).map(Some);
        }
        Name::parse(name, &self.query.conf).map_or(Ok(None), |name| self.resolve(name))
    }

    fn source(&self, relation: &Relation) -> Result<Table> {
        match &relation.kind {
            RelationKind::DataSource(source) => self.query.read(relation.plan_id, source),
            RelationKind::Local { data, schema } => self.query.local(data, schema.as_ref()),
            RelationKind::Registered { id } => self.resolve(Name::Registered(id.clone()))?.ok_or_else(|| {
                SparkError::analysis("INVALID_HANDLE.OPERATION_NOT_FOUND", "This DataFrame belongs to another session.")
            }),
            _ => Err(SparkError::internal("The session was asked for a relation that is not a source.")),
        }
    }

    fn cached(&self, relation: &Relation) -> Result<Option<LogicalPlan>> {
        let cached = self.query.session.find_cached(relation, |name| self.lookup(name));
        cached.map(|cached| scan("cached", cached.table.clone())).transpose()
    }

    fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        self.query.session.shared.engine.collect(plan, &self.query.conf, self.query.interrupt)
    }

    fn function(&self, name: &str) -> Option<Arc<PythonUdf>> {
        self.query.session.state.read().functions.get(&name.to_lowercase()).cloned()
    }
}

impl Session {
    pub(crate) fn lookup(&self, name: &Name) -> Option<Arc<Entry>> {
        match name {
            Name::GlobalView(_) => self.shared.global_views.read().get(name).cloned(),
            _ => self.state.read().names.get(name).cloned(),
        }
    }
}

pub(crate) fn scan(name: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None);
    scan.and_then(LogicalPlanBuilder::build).map_err(spark_error)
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

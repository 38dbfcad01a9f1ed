//! Turns a logical plan into stages, and runs each one whose size the next decision needs.
//!
//! `explain` takes the same walk without running anything, and with estimates in place of sizes.

mod aggregate;
mod chain;
mod described;
mod exchange;
mod execution;
mod explain;
mod fragment;
mod join;
mod observe;
mod python;
mod recursion;
mod reuse;
mod scan;
mod sort;
mod subquery;
mod window;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{LogicalPlan, Union, Unnest};
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use firesteel_functions::error::external;
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_plan::{SparkError, SqlConf};
use firesteel_runtime::{Driver, Encoded, RddHandle};

pub use self::execution::{Execution, RunningExecution};
pub(crate) use self::explain::Explain;
use self::fragment::Fragment;
use crate::error::{for_user, wrap};
use crate::optimizer::{Fence, optimize};
use crate::task::{ENVIRONMENT, rdds, session_config};
use crate::{ArrowBatch, Interrupt};

const MAX_PARTITIONS: usize = 1 << 20;

/// Runs queries on one application's scheduler.
pub struct Engine {
    driver: Driver,
    /// What table providers are shown.
    state: SessionState,
    /// Whether there is a UI or an event log to show plans in.
    is_watched: bool,
}

/// What a table provider may need of the query that scans it.
pub struct Planning {
    pub conf: SqlConf,
    pub interrupt: Interrupt,
}

impl Planning {
    pub fn of(state: &dyn Session) -> Result<Arc<Self>> {
        extension(state)
    }
}

/// The driver, for a table provider that makes an RDD.
pub fn driver(state: &dyn Session) -> Result<Driver> {
    extension(state).map(Arc::unwrap_or_clone)
}

fn extension<T: Send + Sync + 'static>(state: &dyn Session) -> Result<Arc<T>> {
    state.config().get_extension().ok_or_else(|| internal_datafusion_err!("A table is scanned outside the planner"))
}

impl Engine {
    pub fn new(driver: Driver) -> Self {
        let config = session_config().with_target_partitions(driver.default_parallelism().max(1));
        let config = config.with_extension(Arc::new(driver.clone())).with_create_default_catalog_and_schema(false);
        let state = SessionStateBuilder::new().with_config(config).with_runtime_env(ENVIRONMENT.clone()).build();
        let flag = |key| driver.conf().flag(key).ok().flatten();
        let is_watched = flag("spark.ui.enabled") != Some(false) || flag("spark.eventLog.enabled") == Some(true);
        Self { driver, state, is_watched }
    }

    /// Runs the exchanges of `plan` that decide its shape, and returns the last stage.
    ///
    /// `writer` describes the operator that the caller will give the rows to, as `explain` would.
    pub fn rdd(
        &self,
        plan: LogicalPlan,
        writer: Option<&str>,
        conf: &SqlConf,
        stop: &Interrupt,
    ) -> firesteel_plan::Result<RddHandle<ArrowBatch>> {
        Planner::new(self, conf, Some(stop)).query(plan).map(|fragment| fragment.rooted(writer).rdd()).map_err(for_user)
    }

    /// The same, with each batch as an Arrow IPC stream.
    pub fn encoded(
        &self,
        plan: LogicalPlan,
        conf: &SqlConf,
        stop: &Interrupt,
    ) -> firesteel_plan::Result<RddHandle<Encoded>> {
        Ok(rdds::encode(&self.driver, &self.rdd(plan, None, conf, stop)?))
    }

    pub fn collect(
        &self,
        plan: LogicalPlan,
        conf: &SqlConf,
        stop: &Interrupt,
    ) -> firesteel_plan::Result<Vec<RecordBatch>> {
        let planner = Planner::new(self, conf, Some(stop));
        planner.query(plan).and_then(|fragment| planner.collect(&fragment.rooted(None).rdd())).map_err(for_user)
    }

    /// Computes every row, and keeps none.
    pub fn discard(&self, plan: LogicalPlan, conf: &SqlConf, stop: &Interrupt) -> firesteel_plan::Result<()> {
        let last_rows = rdds::tail(&self.driver, &self.rdd(plan, Some("AppendData noop"), conf, stop)?, 1);
        Planner::new(self, conf, Some(stop)).collect(&last_rows).map(drop).map_err(for_user)
    }

    /// The last `rows` rows, from as few of the last partitions as hold them.
    pub fn tail(
        &self,
        plan: LogicalPlan,
        rows: usize,
        conf: &SqlConf,
        stop: &Interrupt,
    ) -> firesteel_plan::Result<Vec<RecordBatch>> {
        let planner = Planner::new(self, conf, Some(stop));
        planner.query(plan).and_then(|fragment| planner.tail(&fragment.rooted(None), rows)).map_err(for_user)
    }
}

struct Planner<'a> {
    engine: &'a Engine,
    conf: &'a SqlConf,
    /// Absent while explaining.
    interrupt: Option<&'a Interrupt>,
    /// Whether operators get descriptions.
    describes: bool,
    /// By the address of each node.
    metered: RefCell<HashMap<usize, described::Metered>>,
    properties: ExecutionProps,
    /// How many columns of our own have been named.
    names: Cell<usize>,
    /// The plans of scalar subqueries, while explaining.
    subqueries: RefCell<Vec<Explain>>,
    planned: RefCell<Vec<reuse::Planned>>,
}

impl<'a> Planner<'a> {
    fn new(engine: &'a Engine, conf: &'a SqlConf, interrupt: Option<&'a Interrupt>) -> Self {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(engine.state.config().options().clone());
        Self {
            engine,
            conf,
            interrupt,
            describes: interrupt.is_none() || engine.is_watched && execution::is_running(),
            metered: RefCell::default(),
            properties,
            names: Cell::new(0),
            subqueries: RefCell::default(),
            planned: RefCell::default(),
        }
    }

    fn driver(&self) -> &'a Driver {
        &self.engine.driver
    }

    fn explaining(&self) -> bool {
        self.interrupt.is_none()
    }

    fn fresh_name(&self, stem: &str) -> String {
        format!("{stem}@{}", self.names.replace(self.names.get() + 1))
    }

    /// Nothing runs while explaining, so then there are no batches.
    fn run(&self, rdd: &RddHandle<ArrowBatch>, partitions: std::ops::Range<usize>) -> Result<Vec<RecordBatch>> {
        let Some(interrupt) = self.interrupt else { return Ok(Vec::new()) };
        let partitions = interrupt.wait(rdd.run(partitions.collect())).map_err(wrap)?;
        Ok(partitions.into_iter().flatten().map(|batch| batch.0).collect())
    }

    fn collect(&self, rdd: &RddHandle<ArrowBatch>) -> Result<Vec<RecordBatch>> {
        self.run(rdd, 0..rdd.partitions())
    }

    /// Plans an analysed query, with its columns in order.
    fn query(&self, plan: LogicalPlan) -> Result<Fragment<'_>> {
        self.plan_in_order(&optimize(self.run_subqueries(plan)?, self.conf)?)
    }

    fn plan_in_order(&self, plan: &LogicalPlan) -> Result<Fragment<'_>> {
        self.plan(plan)?.select(&names(plan.schema()))
    }

    /// The result has the columns of `plan`, in any order.
    fn plan(&self, plan: &LogicalPlan) -> Result<Fragment<'_>> {
        let fragment = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, &[])?,
            LogicalPlan::Values(values) => self.values(values)?,
            LogicalPlan::EmptyRelation(empty) => self.empty(empty)?,
            LogicalPlan::Projection(node) => self.input_of(node)?.project(&node.expr, names(&node.schema))?,
            LogicalPlan::Filter(filter) => {
                let conditions = split_conjunction(&filter.predicate);
                match &*filter.input {
                    LogicalPlan::TableScan(scan) => self.scan(scan, &conditions)?,
                    input => self.plan(input)?,
                }
                .filter(&conditions)?
            }
            LogicalPlan::Aggregate(node) if python::any_python(&node.aggr_expr) => self.python_aggregate(node)?,
            LogicalPlan::Window(node) if python::any_python(&node.window_expr) => self.python_window(node)?,
            LogicalPlan::Aggregate(aggregate) => self.once(plan, || self.aggregate(aggregate))?,
            LogicalPlan::Window(window) => self.window(window)?,
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Sort(sort) => self.sort(sort)?,
            LogicalPlan::Limit(limit) => self.limit(&limit.input, plan.skip()?.unwrap_or(0), plan.fetch()?)?,
            LogicalPlan::Union(union) => self.union(union)?,
            LogicalPlan::Unnest(unnest) => self.unnest(unnest)?,
            LogicalPlan::Extension(extension) => match extension.node.as_any() {
                node if let Some(node) = node.downcast_ref() => self.spark_node(node, plan.schema())?,
                node if let Some(node) = node.downcast_ref() => self.python_map(node)?,
                node if let Some(chain) = node.downcast_ref() => {
                    self.chain(chain, plan.schema().fields().iter().map(|field| field.name()).collect())?
                }
                node if let Some(Fence { input, .. }) = node.downcast_ref() => self.plan(input)?,
                _ => return Err(unsupported(plan)),
            },
            _ => return Err(unsupported(plan)),
        };
        let has_scratch_columns = fragment.schema().fields().len() != plan.schema().fields().len();
        if has_scratch_columns { fragment.select(&names(plan.schema())) } else { Ok(fragment) }
    }

    fn spark_node(&self, node: &SparkNode, schema: &DFSchema) -> Result<Fragment<'_>> {
        let input = || node.input.as_ref().ok_or_else(|| internal_datafusion_err!("{:?} has no input", node.kind));
        match &node.kind {
            &NodeKind::Range { start, end, step, partitions } => {
                Ok(self.range(start, end, step, partitions.map(check_partitions).transpose()?, schema))
            }
            NodeKind::Repartition { partitions, keys } => self.repartition(input()?, *partitions, keys),
            NodeKind::RepartitionByRange { partitions, order } => self.by_range(input()?, *partitions, order),
            NodeKind::RepartitionById { partitions, id } => self.by_id(input()?, *partitions, id),
            NodeKind::Recursion(recursion) => self.recursion(recursion, None),
            NodeKind::PreviousStep { .. } => {
                Err(external(SparkError::unsupported("one recursion that reads another's step")))
            }
            &NodeKind::Resample { mean, seed } => {
                Ok(self.as_one_if_local(input()?)?.resample(f64::from_bits(mean), seed))
            }
            NodeKind::Observe { name, keys, values } => self.plan(input()?)?.observe(name, keys, values),
            NodeKind::Coalesce { partitions } => Ok(self.plan(input()?)?.coalesce(*partitions)),
            NodeKind::SortWithinPartitions { order } => self.as_one_if_local(input()?)?.sort_stably(order),
            NodeKind::Barrier | NodeKind::Sampled => self.as_one_if_local(input()?),
            NodeKind::Broadcast => self.plan(input()?),
        }
    }

    fn union(&self, union: &Union) -> Result<Fragment<'_>> {
        let inputs = union.inputs.iter().map(|input| self.plan_in_order(input)).collect::<Result<Vec<_>>>()?;
        Ok(self.concatenate("Union", inputs, &union.schema))
    }

    fn concatenate(&self, name: &str, inputs: Vec<Fragment>, schema: &DFSchema) -> Fragment<'_> {
        let rdd = rdds::union(self.driver(), &inputs.iter().map(Fragment::rdd).collect::<Vec<_>>());
        let inputs = inputs.into_iter().map(|input| input.explain).collect();
        self.read(rdd, nullable(schema), Explain::default()).described_over(inputs, || name.into())
    }

    fn unnest(&self, unnest: &Unnest) -> Result<Fragment<'_>> {
        let input = self.plan_in_order(&unnest.input)?;
        let lists = unnest.list_type_columns.iter();
        let lists =
            lists.map(|(index, list)| ListUnnest { index_in_input_schema: *index, depth: list.depth }).collect();
        let (structs, schema) = (unnest.struct_type_columns.clone(), unnest.schema.inner().clone());
        let plan = UnnestExec::new(input.plan.clone(), lists, structs, schema, unnest.options.clone())?;
        let input = Fragment { clustered_by: Vec::new(), ..input };
        Ok(input.then(plan, || format!("Generate explode({})", explain::list(&unnest.exec_columns))))
    }
}

fn nullable(schema: &DFSchema) -> Arc<Schema> {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn names(schema: &DFSchema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// Refuses a number of partitions whose bookkeeping alone would exhaust the driver.
fn check_partitions(partitions: usize) -> Result<usize> {
    if partitions > MAX_PARTITIONS {
        let message =
            format!("A DataFrame may have at most {MAX_PARTITIONS} partitions, not {partitions}. Ask for fewer.");
        return Err(external(SparkError::illegal_argument("", message)));
    }
    Ok(partitions)
}

fn unsupported(plan: &LogicalPlan) -> DataFusionError {
    external(SparkError::unsupported(format!("running the operator `{}`", plan.display())))
}

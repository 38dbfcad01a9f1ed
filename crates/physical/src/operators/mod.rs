//! Runs one partition of a DataFusion plan, on the task's own thread.
//!
//! Filters, projections, hash joins, grouped aggregates and sorts are ours, and DataFusion's nodes only describe them. Every
//! other node runs itself.

mod aggregate;
mod bridge;
mod expressions;
mod filter;
mod groups;
mod join;
mod key_index;
mod project;
mod rows;
mod sort;
mod sort_key;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use firesteel_runtime::Task;
use parking_lot::Mutex;

pub use self::key_index::integers;
pub use self::rows::{Rows, dictionary};
use crate::RddScanExec;
use crate::error::wrap;
use crate::task::meter::Meter;

pub type Plan = Arc<dyn ExecutionPlan>;
pub type Stream = Box<dyn Iterator<Item = Result<Rows>> + Send>;

/// The tables of a stage's broadcast joins, by the address of each join's node. An executor's tasks share them.
pub type Tables = Mutex<HashMap<usize, Arc<Mutex<Option<Arc<join::Table>>>>>>;

/// The meters on the output of each node, by its [`address`], innermost first.
pub type Meters = HashMap<usize, Vec<Meter>>;

pub fn address(plan: &Plan) -> usize {
    Arc::as_ptr(plan).cast::<()>().addr()
}

#[derive(Clone)]
pub struct Run {
    pub task: Task,
    /// That of the stage, which under `coalesce` or a union is not the task's own.
    pub partition: usize,
    pub tables: Arc<Tables>,
    pub meters: Arc<Meters>,
    /// If not, DataFusion's operators run wherever they can.
    pub is_optimized: bool,
}

impl Run {
    pub fn rows(&self, plan: &Plan) -> Result<Stream> {
        self.measured(plan, self.meters.get(&address(plan)).map_or(0, Vec::len))
    }

    /// With the first `count` of the node's meters.
    fn measured(&self, plan: &Plan, count: usize) -> Result<Stream> {
        let Some(inner) = count.checked_sub(1) else { return self.start(plan) };
        let (run, node) = (self.clone(), plan.clone());
        self.meters[&address(plan)][inner].measure(&self.task, move || run.measured(&node, inner))
    }

    fn start(&self, plan: &Plan) -> Result<Stream> {
        if let Some(scan) = plan.downcast_ref::<RddScanExec>() {
            let columns = scan.input.columns.clone();
            let batches = self.task.iterator(scan.input.rdd, self.partition).map_err(wrap)?;
            Ok(Box::new(batches.map(move |batch| Ok(Rows::from(batch.map_err(wrap)?.0).project(&columns)))))
        } else if let Some(node) = plan.downcast_ref::<ProjectionExec>() {
            project::project(node, self)
        } else if let Some(node) = plan.downcast_ref::<FilterExec>()
            && (self.is_optimized || is_volatile(node.predicate()))
        {
            filter::filter(node, self)
        } else if let Some(node) = plan.downcast_ref::<HashJoinExec>().filter(|_| self.is_optimized) {
            join::join(node, self)
        } else if let Some(node) = plan.downcast_ref::<AggregateExec>()
            && self.is_optimized
            && aggregate::supports(node)
        {
            aggregate::aggregate(node, self)
        } else if let Some(node) = plan.downcast_ref::<SortExec>()
            && self.is_optimized
            && node.fetch().is_none()
        {
            sort::sort(plan, node, self)
        } else {
            bridge::execute(plan, None, self)
        }
    }
}

fn stream(mut next: impl FnMut() -> Result<Option<Rows>> + Send + 'static) -> Stream {
    Box::new(std::iter::from_fn(move || next().transpose()))
}

/// Does nothing until the first rows are asked for.
pub fn lazily(make: impl FnOnce() -> Result<Stream> + Send + 'static) -> Stream {
    Box::new(
        std::iter::once_with(make).flat_map(|made| made.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))),
    )
}

//! A DataFusion plan as an RDD.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::{DataFusionError, exec_datafusion_err};
use firesteel_runtime::{Batches, Driver, Operator, RddHandle, Result, Task, panic_message};
use serde::{Deserialize, Serialize};

use super::meter::{Meter, muted};
use super::{RddScanExec, codec};
use crate::ArrowBatch;
use crate::error::unwrap;
use crate::operators::{Meters, Plan, Run, Stream, Tables, address, lazily};

/// `plan` has one partition, and reads RDDs with this many.
///
/// `meters` has those of each of its [`nodes`]. With none at all, the RDDs that it reads are not measured either.
pub fn stage(
    driver: &Driver,
    name: &str,
    plan: Plan,
    meters: Option<Vec<Vec<Meter>>>,
    partitions: usize,
    is_optimized: bool,
) -> RddHandle<ArrowBatch> {
    let dependencies = inputs(&plan).iter().map(RddHandle::one_to_one).collect();
    let (placed, tables, ended) = Default::default();
    let shared = Shared { plan, meters, partitions, is_optimized, placed, tables, ended };
    driver.rdd(name, partitions, dependencies, Stage(Arc::new(shared)))
}

/// The RDDs that `plan` reads.
pub fn inputs(plan: &Plan) -> Vec<RddHandle<ArrowBatch>> {
    nodes(plan).filter_map(|node| node.downcast_ref::<RddScanExec>()?.handle.clone()).collect()
}

/// Each comes ahead of its inputs.
pub fn nodes(plan: &Plan) -> impl Iterator<Item = &Plan> {
    let mut stack = vec![plan];
    std::iter::from_fn(move || stack.pop().inspect(|node| stack.extend(node.children().into_iter().rev())))
}

#[derive(Serialize, Deserialize)]
struct Stage(Arc<Shared>);

#[derive(Serialize, Deserialize)]
struct Shared {
    #[serde(with = "codec")]
    plan: Plan,
    meters: Option<Vec<Vec<Meter>>>,
    partitions: usize,
    is_optimized: bool,
    #[serde(skip)]
    placed: OnceLock<Arc<Meters>>,
    #[serde(skip)]
    tables: Arc<Tables>,
    #[serde(skip)]
    ended: AtomicUsize,
}

impl Operator for Stage {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<ArrowBatch>> {
        let (plan, tables, is_optimized) = (self.0.plan.clone(), self.0.tables.clone(), self.0.is_optimized);
        let place = || nodes(&plan).map(address).zip(self.0.meters.iter().flatten().cloned()).collect();
        let meters = self.0.placed.get_or_init(|| Arc::new(place())).clone();
        let run = Run { task: task.clone(), partition, tables, meters, is_optimized };
        Ok(Box::new(Attempt { stream: Some(lazily(move || run.rows(&plan))), stage: self.0.clone() }))
    }
}

struct Attempt {
    /// Dropped as soon as it ends, to free its operators' memory.
    stream: Option<Stream>,
    stage: Arc<Shared>,
}

impl Iterator for Attempt {
    type Item = Result<ArrowBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (stream, schema) = (self.stream.as_mut()?, self.stage.plan.schema());
        let mut next = || {
            let rows = stream.find(|rows| !matches!(rows, Ok(rows) if rows.len == 0))?;
            Some(rows.and_then(|rows| rows.into_batch(&schema)))
        };
        let next = || if self.stage.meters.is_some() { next() } else { muted(next) };
        let next = catch_unwind(AssertUnwindSafe(next)).unwrap_or_else(|panic| Some(Err(crash(panic))));
        self.stream.take_if(|_| !matches!(next, Some(Ok(_))));
        Some(next?.map(ArrowBatch).map_err(unwrap))
    }
}

/// The runtime would blame a user's function for it.
fn crash(panic: Box<dyn Any + Send>) -> DataFusionError {
    match panic_message(&*panic) {
        Some(message) => exec_datafusion_err!("An operator crashed: {message}. This is a bug in Firesteel."),
        None => resume_unwind(panic),
    }
}

impl Drop for Attempt {
    /// Lineage keeps a stage alive long after it ran.
    fn drop(&mut self) {
        let ended = self.stage.ended.fetch_add(1, Ordering::Relaxed) + 1;
        if ended.is_multiple_of(self.stage.partitions) {
            self.stage.tables.lock().clear();
        }
    }
}

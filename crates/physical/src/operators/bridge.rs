//! Lets one of DataFusion's operators read from ours.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use firesteel_runtime::Task;
use firesteel_runtime::storage::remote::poll_here;
use futures::StreamExt;
use parking_lot::Mutex;

use super::{Plan, Rows, Run, Stream, lazily};
use crate::error::wrap;
use crate::task::context::task_context;

/// `begun` has the rows of the first input. No operator spawns anything, so its stream needs no async runtime.
pub fn execute(plan: &Plan, mut begun: Option<Stream>, run: &Run) -> Result<Stream> {
    let bridge = |input: &Plan| Arc::new(Bridge(input.clone(), run.clone(), Mutex::new(begun.take()))) as Plan;
    let inputs = plan.children().into_iter().map(bridge);
    let options = ReplaceChildrenOptions { children_properties: ChildrenPropertiesMode::Keep };
    let own = plan.clone().replace_children(inputs.collect(), options)?.reset_state()?;
    let task = run.task.clone();
    let mut batches = cancellable(own, &task)?.execute(0, task_context(&task)?)?;
    Ok(super::stream(move || {
        // A cross join makes any number of batches from one.
        task.check_cancelled().map_err(wrap)?;
        Ok(poll_here(batches.next()).transpose()?.map(Rows::from))
    }))
}

/// A nested loop may run for hours between batches, but it evaluates its condition all the while.
fn cancellable(plan: Plan, task: &Task) -> Result<Plan> {
    let join = plan.downcast_ref::<NestedLoopJoinExec>();
    let Some((join, filter)) = join.and_then(|join| Some((join, join.filter()?))) else { return Ok(plan) };
    let (task, condition, schema) = (task.clone(), filter.expression(), filter.schema());
    let check = move |passed: &[ColumnarValue]| task.check_cancelled().map(|()| passed[0].clone()).map_err(wrap);
    let check = create_udf("check", vec![DataType::Boolean], DataType::Boolean, Volatility::Volatile, Arc::new(check));
    let field = condition.return_field(schema)?;
    let checked = ScalarFunctionExpr::new("check", Arc::new(check), vec![condition.clone()], field, Arc::default());
    let filter = JoinFilter::new(Arc::new(checked), filter.column_indices().to_vec(), schema.clone());
    let (left, right, kept) = (join.left().clone(), join.right().clone(), join.projection().as_deref());
    Ok(Arc::new(NestedLoopJoinExec::try_new(left, right, Some(filter), join.join_type(), kept.map(Vec::from))?))
}

/// An input, and its rows if they have been begun.
struct Bridge(Plan, Run, Mutex<Option<Stream>>);

impl ExecutionPlan for Bridge {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (plan, run, schema) = (self.0.clone(), self.1.clone(), self.schema());
        let rows = self.2.lock().take().unwrap_or_else(|| lazily(move || run.rows(&plan)));
        let batches = rows.map(move |rows| rows?.into_batch(&schema));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }
}

impl DisplayAs for Bridge {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

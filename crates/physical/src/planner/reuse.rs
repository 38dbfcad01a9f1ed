//! Computes an aggregate once however often a query uses it, by reading the same shuffle again.

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use firesteel_runtime::RddHandle;

use super::explain::Explain;
use super::fragment::Fragment;
use super::{Planner, names, nullable};
use crate::ArrowBatch;
use crate::optimizer::is_same;

/// A recursion has new aggregates at every step.
const MAX_REMEMBERED: usize = 64;

pub(super) struct Planned {
    plan: LogicalPlan,
    rdd: RddHandle<ArrowBatch>,
    explain: Explain,
}

impl Planner<'_> {
    /// Whether `plan` would be reused.
    pub(super) fn is_planned(&self, plan: &LogicalPlan) -> bool {
        self.planned.borrow().iter().any(|known| is_same(&known.plan, plan))
    }

    /// `make` gives the columns of `plan` in order.
    pub(super) fn once<'a>(
        &'a self,
        plan: &LogicalPlan,
        make: impl FnOnce() -> Result<Fragment<'a>>,
    ) -> Result<Fragment<'a>> {
        if let Some(known) = self.planned.borrow().iter().find(|known| is_same(&known.plan, plan)) {
            let rows = self.read(known.rdd.clone(), nullable(plan.schema()), Explain::default());
            // Text would have to repeat what a graph can point at.
            let inputs = if self.explaining() { Vec::new() } else { vec![known.explain.clone()] };
            return Ok(rows.described_over(inputs, || format!("ReusedExchange [{}]", names(plan.schema()).join(", "))));
        }
        let fragment = make()?;
        if self.conf.optimizes() && self.planned.borrow().len() < MAX_REMEMBERED {
            let (rdd, explain) = (fragment.unmeasured_rdd(), fragment.explain.clone());
            self.planned.borrow_mut().push(Planned { plan: plan.clone(), rdd, explain });
        }
        Ok(fragment)
    }
}

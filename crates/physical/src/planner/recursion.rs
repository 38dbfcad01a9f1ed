//! `WITH RECURSIVE`. Each step is planned and run in turn, over the stored rows of the one before.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use firesteel_functions::error::external;
use firesteel_functions::node::{NodeKind, Recursion, SparkNode};
use firesteel_plan::{ErrorClass, SparkError};

use super::Planner;
use super::fragment::Fragment;
use crate::RddTable;
use crate::optimizer::Estimate;

const LEVEL_LIMIT: &str = "spark.sql.cteRecursionLevelLimit";
const ROW_LIMIT: &str = "spark.sql.cteRecursionRowLimit";

impl Planner<'_> {
    /// Stops early once it has the rows that a limit above it has `wanted`.
    pub(super) fn recursion(&self, recursion: &Recursion, wanted: Option<usize>) -> Result<Fragment<'_>> {
        // A negative limit is none.
        let limit = |limit: Option<i64>| limit.and_then(|limit| u64::try_from(limit).ok()).unwrap_or(u64::MAX);
        let max_level = limit(recursion.max_level.or(self.conf.size(LEVEL_LIMIT)));
        let max_rows = limit(self.conf.size(ROW_LIMIT).filter(|_| wanted.is_none()));
        let (mut plan, mut levels, mut total) = (recursion.anchor.clone(), Vec::new(), 0);
        loop {
            let stored = self.query(plan)?.store()?;
            let sizes = stored.measure(|| Estimate::rows(1.0))?;
            let rows = levels.push_mut(stored.by_map().coalesce(self.partitions_for(sizes.total()).max(1)));
            let rows = rows.unmeasured_rdd();
            total += sizes.rows;
            let has_enough = wanted.is_some_and(|wanted| total >= wanted as u64);
            if sizes.rows == 0 || has_enough || self.explaining() && levels.len() == 2 {
                break;
            } else if total > max_rows {
                return Err(exceeded("ROW", format!("{max_rows} rows. Add a LIMIT, or raise {ROW_LIMIT}")));
            } else if levels.len() as u64 > max_level {
                return Err(exceeded(
                    "LEVEL",
                    format!("{max_level} levels. Raise MAX RECURSION LEVEL or {LEVEL_LIMIT}"),
                ));
            }
            let read_rows = |node: LogicalPlan| {
                if SparkNode::kind_of(&node) != Some(&NodeKind::PreviousStep { id: recursion.id }) {
                    return Ok(Transformed::no(node));
                }
                let table = RddTable::stored(rows.clone(), node.schema().inner().clone(), sizes.rows as usize);
                let scan = LogicalPlanBuilder::scan("previous", provider_as_source(Arc::new(table)), None)?;
                let columns = scan.schema().columns().into_iter();
                let columns: Vec<_> = columns.map(|column| Expr::Column(column.clone()).alias(column.name)).collect();
                scan.project(columns)?.build().map(Transformed::yes)
            };
            plan = recursion.step.clone().transform_up_with_subqueries(read_rows)?.data;
        }
        Ok(self.concatenate("UnionLoop", levels, recursion.anchor.schema()))
    }
}

fn exceeded(limit: &str, cure: String) -> DataFusionError {
    let message = format!("A recursive query has not ended after {cure}.");
    external(SparkError::new(ErrorClass::Spark, format!("RECURSION_{limit}_LIMIT_EXCEEDED"), message))
}

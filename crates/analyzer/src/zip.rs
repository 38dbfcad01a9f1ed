//! `DataFrame.zip`, which puts two selections from the same rows side by side.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use firesteel_plan::{Relation, RelationKind as Kind, Result, SparkError};

use crate::Analyzer;
use crate::catalog::HiddenColumns;
use crate::resolved::{Attributes, Resolved};

impl Analyzer<'_> {
    pub(crate) fn zip(&mut self, left: &Arc<Relation>, right: &Arc<Relation>) -> Result<Resolved> {
        let unaligned = || {
            let message = "`zip` needs two DataFrames that only select from the same one. Use a join for others.";
            SparkError::analysis("ZIP_PLANS_NOT_MERGEABLE", message)
        };
        let bases = [left, right].map(base);
        let (Some(left_id), Some(right_id)) = (bases[0].plan_id, bases[1].plan_id) else { return Err(unaligned()) };
        if bases[0].kind != bases[1].kind {
            return Err(unaligned());
        }
        // Each side starts from the base, and carries the other's columns along where no name reaches them.
        let mut result = self.relation(bases[0])?;
        let (columns, before, mut output) = (result.output.clone(), row_changes(&result.plan), Attributes::default());
        let around = std::mem::replace(&mut self.hidden_columns, HiddenColumns::Needed);
        for (id, side) in [(left_id, left), (right_id, right)] {
            let merged = columns.iter().chain(&output).map(|column| column.renamed(column.name())).collect();
            result.add_use(id, columns.clone());
            self.known = Some((id, Resolved { output: columns.clone(), merged, ..result }));
            result = self.relation(side)?;
            if row_changes(&result.plan) != before {
                return Err(unaligned());
            }
            output.extend(std::mem::take(&mut result.output));
        }
        self.hidden_columns = around;
        Ok(result.with_output(output).sealed())
    }
}

fn base(mut relation: &Arc<Relation>) -> &Arc<Relation> {
    while let Kind::Project { input, .. }
    | Kind::WithColumns { input, .. }
    | Kind::WithColumnsRenamed { input, .. }
    | Kind::Drop { input, .. }
    | Kind::ToDf { input, .. } = &relation.kind
    {
        relation = input;
    }
    relation
}

/// A select list can also aggregate rows, or make more.
fn row_changes(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    let _infallible = plan.apply(|node| {
        count += usize::from(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Unnest(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

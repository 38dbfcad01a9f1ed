//! `QUALIFY`: a filter after the window functions of a select list. Its condition is computed as one more item.

use datafusion::logical_expr::LogicalPlan;
use firesteel_plan::{Expr, Relation, RelationKind, Result, SortOrder, SparkError};

use crate::Analyzer;
use crate::aggregate::Clauses;
use crate::plans::has_aggregate;
use crate::resolved::Resolved;
use crate::scope::{Precedence, Scope};

impl Analyzer<'_> {
    pub(crate) fn qualify(&mut self, query: &Relation, condition: &Expr) -> Result<Resolved> {
        let mut selected = if let RelationKind::Project { input, expressions } = &query.kind {
            let input = self.relation(input)?;
            let mut items = self.select_list(&input, expressions)?;
            let condition = self.expression(Scope::of(&input).with_aliases(&items, Precedence::Columns), condition)?;
            if has_aggregate(&condition.expr) && !items.iter().any(|item| has_aggregate(&item.typed.expr)) {
                let message = format!("QUALIFY cannot hold an aggregate, as \"{}\" does.", condition.sql);
                return Err(SparkError::analysis("QUALIFY_AGGREGATE_NOT_ALLOWED", message));
            }
            items.push(condition.into());
            self.select(input, items)?
        } else {
            let clauses = Clauses::of(query).ok_or_else(|| SparkError::internal("QUALIFY follows no select list"))?;
            let order = [SortOrder { expr: condition.clone(), ascending: true, nulls_first: true }];
            self.aggregate(Clauses { order: &order, ..clauses })?
        };
        let mut spine = std::iter::successors(Some(&selected.plan), |plan| plan.inputs().first().copied());
        if !spine.any(|plan| matches!(plan, LogicalPlan::Window(_))) {
            let message = "QUALIFY needs a window function, in its condition or in the select list. Use WHERE.";
            return Err(SparkError::analysis("QUALIFY_REQUIRES_WINDOW_FUNCTION", message));
        }
        let condition = selected.output.pop_back().ok_or_else(|| SparkError::internal("QUALIFY lost its condition"))?;
        self.filter(selected, condition.typed())
    }
}

//! Uncorrelated scalar subqueries run first, so that the optimiser and the scans see them as constants.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf, lit};
use firesteel_functions::error::external;
use firesteel_plan::SparkError;

use super::Planner;

impl Planner<'_> {
    pub(super) fn run_subqueries(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        // `coalesce` and `BETWEEN` repeat their operands.
        let mut known: Vec<(Arc<LogicalPlan>, Expr)> = Vec::new();
        let mut replace = |expr: Expr| {
            let Expr::ScalarSubquery(subquery) = expr else { return Ok(Transformed::no(expr)) };
            if let Some((_, value)) = known.iter().find(|(plan, _)| Arc::ptr_eq(plan, &subquery.subquery)) {
                return Ok(Transformed::yes(value.clone()));
            }
            let value = self.scalar(&subquery.subquery)?;
            known.push((subquery.subquery, value.clone()));
            Ok(Transformed::yes(value))
        };
        plan.transform_up(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                if !expr.exists(|expr| Ok(matches!(expr, Expr::ScalarSubquery(_))))? {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                Ok(expr.transform_up(&mut replace)?.update_data(|expr| name.restore(expr)))
            })
        })
        .data()
    }

    fn scalar(&self, plan: &LogicalPlan) -> Result<Expr> {
        let data_type = plan.schema().field(0).data_type();
        let fragment = self.query(LogicalPlanBuilder::from(plan.clone()).limit(0, Some(2))?.build()?)?;
        if self.explaining() {
            self.subqueries.borrow_mut().push(fragment.explain);
            let name = format!("subquery{}", self.subqueries.borrow().len());
            let unknown = Arc::new(|_: &[_]| internal_err!("An explained subquery has no value"));
            return Ok(
                create_udf(&name, Vec::new(), data_type.clone(), Volatility::Immutable, unknown).call(Vec::new())
            );
        }
        match self.collect(&fragment.described(|| "Subquery".into()).rdd())?.as_slice() {
            [] => Ok(lit(ScalarValue::try_new_null(data_type)?)),
            [batch] if batch.num_rows() == 1 => Ok(lit(ScalarValue::try_from_array(batch.column(0), 0)?)),
            _ => Err(external(SparkError::runtime(
                "SCALAR_SUBQUERY_TOO_MANY_ROWS",
                "A subquery that is used as a value returned more than one row. Aggregate it, or add LIMIT 1.",
            ))),
        }
    }
}

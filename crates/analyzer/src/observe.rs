//! `DataFrame.observe`.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr as Value, LogicalPlan};
use firesteel_functions::error::OrSpark;
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_plan::{Expr, Result, SparkError};

use crate::Analyzer;
use crate::plans::replace;
use crate::resolved::Resolved;

impl Analyzer<'_> {
    pub(crate) fn observe(&mut self, input: Resolved, name: &str, metrics: &[Expr]) -> Result<Resolved> {
        let is_namesake = |plan: &LogicalPlan| {
            Ok(matches!(SparkNode::kind_of(plan), Some(NodeKind::Observe { name: other, .. }) if other == name))
        };
        if input.plan.exists(is_namesake).or_spark()? {
            let message = format!("The DataFrame is observed as `{name}` already. Choose another name.");
            return Err(SparkError::analysis("DUPLICATED_METRICS_NAME", message));
        }
        let (mut keys, mut values) = (vec![], vec![]);
        let items = self.select_list(&input, metrics).map_err(|error| match error.condition.as_str() {
            "NESTED_AGGREGATE_FUNCTION" => {
                SparkError::analysis("INVALID_OBSERVED_METRICS.NESTED_AGGREGATES_UNSUPPORTED", error.message)
            }
            _ => error,
        });
        for item in items? {
            values.push(replace(item.typed.expr, &mut |expr| {
                let kind = match expr {
                    Value::AggregateFunction(call) if call.params.distinct => {
                        "AGGREGATE_EXPRESSION_WITH_DISTINCT_UNSUPPORTED"
                    }
                    Value::AggregateFunction(call) if call.params.filter.is_some() => {
                        "AGGREGATE_EXPRESSION_WITH_FILTER_UNSUPPORTED"
                    }
                    Value::AggregateFunction(_) => return Ok(Some(expr.clone())),
                    Value::WindowFunction(_) => "WINDOW_EXPRESSIONS_UNSUPPORTED",
                    Value::Column(_) => "NON_AGGREGATE_FUNC_ARG_IS_ATTRIBUTE",
                    _ if expr.is_volatile_node() => "NON_AGGREGATE_FUNC_ARG_IS_NON_DETERMINISTIC",
                    _ => return Ok(None),
                };
                let message = format!(
                    "\"{}\" must be made of constants and of aggregates with no DISTINCT, FILTER or window.",
                    item.name
                );
                Err(SparkError::analysis(format!("INVALID_OBSERVED_METRICS.{kind}"), message))
            })?);
            keys.push(item.name);
        }
        let input = self.prepare(input, values.iter_mut().collect())?;
        input.map_plan(|plan| Ok(SparkNode::over(plan, NodeKind::Observe { name: name.to_owned(), keys, values })))
    }
}

//! `input_file_name()` becomes a column, which is carried up from the scan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::JoinType::{LeftAnti, LeftMark, LeftSemi};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, TableScanBuilder, Union, ident, lit};
use datafusion::scalar::ScalarValue;
use firesteel_functions::error::external;
use firesteel_plan::SparkError;

/// The last column of a table of files, which a scan leaves out until it is needed.
pub const FILE_NAME: &str = "input_file_name#";

pub fn read_file_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|plan| {
        let mut is_used = false;
        plan.apply_expressions(|expr| {
            is_used |= expr.exists(|expr| Ok(is_call(expr)))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(exposed) = is_used.then(|| with_exposed_inputs(&plan)).transpose()?.flatten() else {
            return Ok(Transformed::no(plan));
        };
        let names = NamePreserver::new(&plan);
        let replaced = exposed.map_expressions(|expr| {
            let name = names.save(&expr);
            let replace =
                |expr| Ok(if is_call(&expr) { Transformed::yes(ident(FILE_NAME)) } else { Transformed::no(expr) });
            Ok(expr.transform(replace)?.update_data(|expr| name.restore(expr)))
        })?;
        select(replaced.data.recompute_schema()?, &plan, None).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "input_file_name")
}

/// The columns of `like`, and perhaps one more.
fn select(input: LogicalPlan, like: &LogicalPlan, extra: Option<Expr>) -> Result<LogicalPlan> {
    let columns = like.schema().columns().into_iter().map(Expr::Column).chain(extra);
    Projection::try_new(columns.collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

/// The plan with one more column, unless its rows have no one file.
fn exposed(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let has_column = |plan: &LogicalPlan| plan.schema().has_column_with_unqualified_name(FILE_NAME);
    if has_column(plan) {
        return Ok(Some(plan.clone()));
    }
    let widened = match plan {
        LogicalPlan::TableScan(scan) if scan.source.schema().index_of(FILE_NAME).is_ok() => {
            LogicalPlan::TableScan(TableScanBuilder::new(scan.table_name.clone(), scan.source.clone()).build()?)
        }
        LogicalPlan::Union(union) => {
            let unknown = || lit(ScalarValue::Utf8View(Some(String::new()))).alias(FILE_NAME);
            let inputs = union.inputs.iter().map(|input| match exposed(input)? {
                Some(exposed) => select(exposed, input, Some(ident(FILE_NAME))).map(Arc::new),
                None => select(LogicalPlan::clone(input), input, Some(unknown())).map(Arc::new),
            });
            LogicalPlan::Union(Union::try_new(inputs.collect::<Result<_>>()?)?)
        }
        _ => match with_exposed_inputs(plan)? {
            Some(LogicalPlan::Projection(Projection { mut expr, input, .. })) => {
                expr.push(ident(FILE_NAME));
                LogicalPlan::Projection(Projection::try_new(expr, input)?)
            }
            Some(other) => other.recompute_schema()?,
            None => return Ok(None),
        },
    };
    Ok(Some(widened).filter(has_column))
}

fn with_exposed_inputs(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    // The side that a semi or anti join only tests has no part in its rows.
    let is_test = matches!(plan, LogicalPlan::Join(Join { join_type: LeftSemi | LeftAnti | LeftMark, .. }));
    let (mut seen, mut found) = (0, 0);
    let plan = plan.clone().map_children(|input| {
        seen += 1;
        let exposed = if is_test && seen > 1 { None } else { exposed(&input)? };
        found += usize::from(exposed.is_some());
        Ok(Transformed::yes(exposed.unwrap_or(input)))
    })?;
    if found > 1 {
        let message = "`input_file_name` cannot tell which side of the join is meant. Select it before the join.";
        return Err(external(SparkError::analysis("MULTI_SOURCES_UNSUPPORTED_FOR_EXPRESSION", message)));
    }
    Ok((found == 1).then_some(plan.data))
}

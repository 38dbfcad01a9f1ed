//! `input_file_name()` and its kin become columns, which are carried up from the scan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::JoinType::{LeftAnti, LeftMark, LeftSemi};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, TableScanBuilder, Union, ident, lit};
use datafusion::scalar::ScalarValue;
use firesteel_functions::error::external;
use firesteel_plan::SparkError;

/// The last columns of a table of files, in order. A scan leaves them out until they are needed.
pub const FILE_NAME: &str = "input_file_name#";
pub const BLOCK_START: &str = "input_file_block_start#";
pub const BLOCK_LENGTH: &str = "input_file_block_length#";

pub fn read_file_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    [FILE_NAME, BLOCK_START, BLOCK_LENGTH].into_iter().try_fold(plan, replace_calls)
}

/// The function has the name of the `column`, less its last character.
fn replace_calls(plan: LogicalPlan, column: &str) -> Result<LogicalPlan> {
    let is_call =
        |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if call.name() == column.trim_end_matches('#'));
    let rewritten = plan.transform_up(|plan| {
        let mut is_used = false;
        plan.apply_expressions(|expr| {
            is_used |= expr.exists(|expr| Ok(is_call(expr)))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(exposed) = is_used.then(|| with_exposed_inputs(&plan, column)).transpose()?.flatten() else {
            return Ok(Transformed::no(plan));
        };
        let names = NamePreserver::new(&plan);
        let replaced = exposed.map_expressions(|expr| {
            let name = names.save(&expr);
            let replace =
                |expr| Ok(if is_call(&expr) { Transformed::yes(ident(column)) } else { Transformed::no(expr) });
            Ok(expr.transform(replace)?.update_data(|expr| name.restore(expr)))
        })?;
        select(replaced.data.recompute_schema()?, &plan, None).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

/// The columns of `like`, and perhaps one more.
fn select(input: LogicalPlan, like: &LogicalPlan, extra: Option<Expr>) -> Result<LogicalPlan> {
    let columns = like.schema().columns().into_iter().map(Expr::Column).chain(extra);
    Projection::try_new(columns.collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

/// The plan with one more column, unless its rows have no one file.
fn exposed(plan: &LogicalPlan, column: &str) -> Result<Option<LogicalPlan>> {
    let has_column = |plan: &LogicalPlan| plan.schema().has_column_with_unqualified_name(column);
    if has_column(plan) {
        return Ok(Some(plan.clone()));
    }
    let widened = match plan {
        LogicalPlan::TableScan(scan) if scan.source.schema().index_of(column).is_ok() => {
            let projection = scan.projection.iter().flatten().copied().chain(scan.source.schema().index_of(column));
            let scan = TableScanBuilder::new(scan.table_name.clone(), scan.source.clone());
            LogicalPlan::TableScan(scan.with_projection(Some(projection.collect())).build()?)
        }
        LogicalPlan::Union(union) => {
            let unknown =
                if column == FILE_NAME { lit(ScalarValue::Utf8View(Some(String::new()))) } else { lit(-1i64) };
            let inputs = union.inputs.iter().map(|input| match exposed(input, column)? {
                Some(exposed) => select(exposed, input, Some(ident(column))).map(Arc::new),
                None => select(LogicalPlan::clone(input), input, Some(unknown.clone().alias(column))).map(Arc::new),
            });
            LogicalPlan::Union(Union::try_new(inputs.collect::<Result<_>>()?)?)
        }
        _ => match with_exposed_inputs(plan, column)? {
            Some(LogicalPlan::Projection(Projection { mut expr, input, .. })) => {
                expr.push(ident(column));
                LogicalPlan::Projection(Projection::try_new(expr, input)?)
            }
            Some(other) => other.recompute_schema()?,
            None => return Ok(None),
        },
    };
    Ok(Some(widened).filter(has_column))
}

fn with_exposed_inputs(plan: &LogicalPlan, column: &str) -> Result<Option<LogicalPlan>> {
    // The side that a semi or anti join only tests has no part in its rows.
    let is_test = matches!(plan, LogicalPlan::Join(Join { join_type: LeftSemi | LeftAnti | LeftMark, .. }));
    let (mut seen, mut found) = (0, 0);
    let plan = plan.clone().map_children(|input| {
        seen += 1;
        let exposed = if is_test && seen > 1 { None } else { exposed(&input, column)? };
        found += usize::from(exposed.is_some());
        Ok(Transformed::yes(exposed.unwrap_or(input)))
    })?;
    if found > 1 {
        let message = format!(
            "`{}` cannot tell which side of the join is meant. Select it before the join.",
            column.trim_end_matches('#')
        );
        return Err(external(SparkError::analysis("MULTI_SOURCES_UNSUPPORTED_FOR_EXPRESSION", message)));
    }
    Ok((found == 1).then_some(plan.data))
}

//! One spelling for expressions that differ only in the order of their operands.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use firesteel_plan::Result;

use crate::call::Call;
use crate::error::OrSpark;

const COMMUTATIVE: [&str; 7] = ["$add", "$multiply", "&", "|", "^", "greatest", "least"];

fn rank(expr: &Expr) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(expr)
}

/// `1 + x` and `x + 1` give the same, as do `a < b` and `b > a`.
pub fn canonical(expr: Expr) -> Result<Expr> {
    let ordered = expr.transform_up(|expr| {
        Ok(Transformed::yes(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                match op.swap().or(matches!(op, Operator::And | Operator::Or).then_some(op)) {
                    Some(swapped) if rank(&left) > rank(&right) => binary_expr(*right, swapped, *left),
                    _ => binary_expr(*left, op, *right),
                }
            }
            Expr::ScalarFunction(ref function)
                if let Some(call) = function.func.inner().downcast_ref::<Call>()
                    && COMMUTATIVE.contains(&call.name.as_str())
                    && call
                        .arguments
                        .iter()
                        .all(|own| std::mem::discriminant(own) == std::mem::discriminant(&call.result)) =>
            {
                let mut operands: Vec<_> = call.arguments.iter().cloned().zip(function.args.clone()).collect();
                operands.sort_by_cached_key(|(_, operand)| rank(operand));
                let (arguments, operands) = operands.into_iter().unzip();
                Call { arguments, ..call.clone() }.into_expr(operands)
            }
            other => other,
        }))
    });
    Ok(ordered.or_spark()?.data)
}

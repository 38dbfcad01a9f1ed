//! Makes `AND` and `OR` lazy where it matters.
//!
//! Spark never evaluates `6 / x` in `x <> 0 AND 6 / x > 1` for a row where `x` is zero. DataFusion evaluates both
//! sides over the whole batch, and merges neighbouring filters. So an operand that can fail is put in a `CASE`, which
//! is lazy. That would hide it from the optimiser, which is why this runs last.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;

use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator, binary_expr, lit};

use crate::call::Call;
use crate::typed::case;

/// The nodes of an operand that is cheap to evaluate twice.
const SMALL: usize = 16;

/// Whether some row could make one of our kernels in `expr` raise an error.
pub fn can_fail(expr: &Expr) -> bool {
    let fails = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => call.func.inner().downcast_ref::<Call>().is_some_and(|call| call.fallible),
        _ => false,
    };
    expr.exists(|expr| Ok(fails(expr))).unwrap_or(true)
}

/// To be applied after the optimiser.
pub fn guard(expr: Expr) -> Result<Expr> {
    let Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = expr else {
        let guarded = expr.transform_down(|expr| match expr {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
                Ok(Transformed::new(guard(expr)?, true, TreeNodeRecursion::Jump))
            }
            _ => Ok(Transformed::no(expr)),
        });
        return Ok(guarded?.data);
    };
    // A random operand keeps its place, since its values depend on the rows that it sees.
    let is_random = expr.is_volatile();
    let (risky, safe): (Vec<_>, Vec<_>) =
        split_binary_owned(expr, op).into_iter().partition(|operand| is_random || can_fail(operand));
    let safe = safe.into_iter().reduce(|left, right| binary_expr(left, op, right));
    let risky = risky.into_iter().map(guard).collect::<Result<Vec<_>>>()?;
    let chain = safe.into_iter().chain(risky).rev().reduce(|rest, first| connect(first, op, rest));
    Ok(chain.unwrap_or_default())
}

/// Three-valued logic needs one operand twice. It is the smaller one, or nested conditions would double at each level.
/// A random `first` is never repeated, since its copies would disagree.
fn connect(first: Expr, op: Operator, rest: Expr) -> Expr {
    let decisive = op == Operator::Or;
    let sizes = [&first, &rest].map(size);
    if first.is_volatile() && sizes[1] > SMALL {
        return binary_expr(first, op, rest);
    }
    if sizes[0] <= sizes[1].max(SMALL) && !first.is_volatile() {
        let undecided = if decisive { first.clone().is_not_true() } else { first.clone().is_not_false() };
        return binary_expr(first, op, case(vec![(undecided, rest)], None));
    }
    let unknown = binary_expr(rest.clone(), op, lit(ScalarValue::Boolean(None)));
    let branches = [(decisive, lit(decisive)), (!decisive, rest)].map(|(value, then)| (lit(value).into(), then.into()));
    Expr::Case(Case::new(Some(first.into()), branches.into(), Some(unknown.into())))
}

fn size(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = expr.apply(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

//! Bounds how far expressions are inlined into one another.
//!
//! Merging projections and pushing filters both replace a column by its definition. Over a long chain of `withColumn`
//! that takes cubic time, or exponential time if each step uses a column twice.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

const MAX_INLINED_NODES: usize = 64;

/// Passes its input on. No projection is merged across it, and no filter on `columns` moves below it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Fence {
    pub input: LogicalPlan,
    columns: Vec<String>,
}

pub fn insert_fences(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut inlined_sizes = HashMap::new();
    plan.transform_up(|node| {
        let LogicalPlan::Projection(projection) = &node else { return Ok(Transformed::no(node)) };
        let mut columns = Vec::new();
        for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
            let mut size = 0;
            expr.apply(|expr| {
                size += match expr {
                    Expr::Column(column) => inlined_sizes.get(&column.name).copied().unwrap_or(1),
                    Expr::Alias(_) => 0,
                    _ => 1,
                };
                Ok(TreeNodeRecursion::Continue)
            })?;
            if size > MAX_INLINED_NODES {
                columns.push(field.name().clone());
            } else if size > 1 && !matches!(expr, Expr::Column(_)) {
                inlined_sizes.insert(field.name().clone(), size);
            }
        }
        Ok(match columns.is_empty() {
            true => Transformed::no(node),
            false => {
                Transformed::yes(LogicalPlan::Extension(Extension { node: Arc::new(Fence { input: node, columns }) }))
            }
        })
    })
    .data()
}

impl PartialOrd for Fence {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Fence {
    fn name(&self) -> &str {
        "Fence"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.columns.iter().cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Fence: {}", self.columns.join(", "))
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.remove(0), columns: self.columns.clone() })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}

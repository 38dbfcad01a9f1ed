//! A long chain of columns, each of which may use those before it.
//!
//! As projections, n such columns would list n² between them. The optimiser does not look inside this node.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub expr: Expr,
    pub field: FieldRef,
}

/// Its columns follow those of its input.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    pub input: LogicalPlan,
    pub steps: Arc<[Arc<Step>]>,
    /// The columns of the steps that something else uses.
    added: DFSchemaRef,
    schema: DFSchemaRef,
}

impl Chain {
    pub fn over(input: LogicalPlan, steps: &[Arc<Step>], kept: &HashSet<String>) -> Result<LogicalPlan> {
        let added = steps.iter().map(|step| step.field.clone()).filter(|field| kept.contains(field.name()));
        let added = Arc::new(DFSchema::from_unqualified_fields(added.collect(), HashMap::new())?);
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(input, steps.into(), added)?) }))
    }

    fn new(input: LogicalPlan, steps: Arc<[Arc<Step>]>, added: DFSchemaRef) -> Result<Self> {
        Ok(Self { schema: Arc::new(input.schema().join(&added)?), input, steps, added })
    }
}

impl PartialOrd for Chain {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Chain {
    fn name(&self) -> &str {
        "WithColumns"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.steps.iter().map(|step| step.field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WithColumns: {} steps", self.steps.len())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(inputs.remove(0), self.steps.clone(), self.added.clone())
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let used: HashSet<_> = self.steps.iter().flat_map(|step| step.expr.column_refs()).map(|c| &c.name).collect();
        let (wanted, fields) = (HashSet::<_>::from_iter(output_columns), self.input.schema().fields());
        Some(vec![(0..fields.len()).filter(|at| wanted.contains(at) || used.contains(fields[*at].name())).collect()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}

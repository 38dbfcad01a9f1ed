//! A stage under construction, and the narrow operators that extend it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::{unnormalize_col, unnormalize_cols};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use firesteel_functions::{can_fail, guard};
use firesteel_runtime::RddHandle;

use super::Planner;
use super::explain::{Explain, list};
use crate::optimizer::{column_name, is_guarded, is_python_call};
use crate::task::rdds;
use crate::{ArrowBatch, RddScanExec};

/// Columns are found by name, so that a join may swap its sides and an operator may append scratch columns.
#[derive(Clone)]
pub(super) struct Fragment<'a> {
    pub planner: &'a Planner<'a>,
    /// What one task runs.
    pub plan: Arc<dyn ExecutionPlan>,
    pub partitions: usize,
    /// Unless this is empty, rows that agree on these columns are in the same partition.
    pub clustered_by: Vec<String>,
    pub explain: Explain,
}

impl Planner<'_> {
    /// Starts a fragment. `schema` renames the columns of `rdd`.
    pub(super) fn read(&self, rdd: RddHandle<ArrowBatch>, schema: SchemaRef, explain: Explain) -> Fragment<'_> {
        let partitions = rdd.partitions();
        let plan = Arc::new(RddScanExec::new(String::new(), rdd, schema));
        Fragment { planner: self, plan, partitions, clustered_by: Vec::new(), explain }
    }

    pub(super) fn compile(&self, expr: &Expr, schema: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        let (expr, schema) = (unnormalize_col(expr.clone()), DFSchema::try_from(schema.clone())?);
        create_physical_expr(&expr, &schema, &self.properties, &PhysicalPlanningContext::default())
    }
}

pub(super) fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// Keeps `AND` and `OR` from evaluating an operand that can fail where the other has decided the result.
pub(super) fn lazy(expr: Expr) -> Result<Expr> {
    if can_fail(&expr) || expr.is_volatile() { guard(expr) } else { Ok(expr) }
}

impl Fragment<'_> {
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Whether rows that agree on `keys` are already together.
    pub fn is_clustered_by(&self, keys: &[Expr]) -> bool {
        let is_key = |name: &String| keys.iter().any(|key| column_name(key) == Some(name));
        self.partitions == 1 || (!self.clustered_by.is_empty() && self.clustered_by.iter().all(is_key))
    }

    /// `plan` reads this fragment's plan.
    pub fn then(self, plan: impl ExecutionPlan, text: impl FnOnce() -> String) -> Self {
        Self { plan: Arc::new(plan), ..self }.described(text)
    }

    pub fn coalesce(self, partitions: usize) -> Self {
        let fragment = self.described(|| format!("Coalesce {partitions}"));
        if partitions >= fragment.partitions {
            return fragment;
        }
        let rdd = rdds::coalesce(fragment.planner.driver(), &fragment.rdd(), partitions);
        fragment.planner.read(rdd, fragment.schema(), fragment.explain)
    }

    /// These columns, in this order.
    pub fn select(mut self, names: &[String]) -> Result<Self> {
        self.prune(&names.iter().map(String::as_str).collect())?;
        if !self.schema().fields().iter().map(|field| field.name()).eq(names) {
            self.compute(names.iter().map(|name| (column(name), name.clone())).collect())?;
        }
        Ok(self)
    }

    pub fn project(mut self, exprs: &[Expr], names: Vec<String>) -> Result<Self> {
        if exprs.iter().zip(&names).all(|(expr, name)| column_name(expr) == Some(name)) {
            return self.select(&names);
        }
        let exprs = self.prepare(exprs)?;
        self.prune_for(&exprs)?;
        self.compute(exprs.iter().cloned().zip(names).collect())?;
        Ok(self.described(|| format!("Project [{}]", list(&exprs))))
    }

    fn compute(&mut self, outputs: Vec<(Expr, String)>) -> Result<()> {
        let renamed = |key: &String| outputs.iter().find(|(expr, _)| column_name(expr) == Some(key));
        let keys: Option<_> = self.clustered_by.iter().map(|key| Some(renamed(key)?.1.clone())).collect();
        self.clustered_by = keys.unwrap_or_default();
        let schema = self.schema();
        let outputs = outputs.into_iter().map(|(expr, name)| Ok((self.planner.compile(&expr, &schema)?, name)));
        self.plan = Arc::new(ProjectionExec::try_new(outputs.collect::<Result<Vec<_>>>()?, self.plan.clone())?);
        Ok(())
    }

    /// Stops a filter or join from copying columns that `exprs` do not read.
    pub fn prune_for(&mut self, exprs: &[Expr]) -> Result<()> {
        self.prune(&exprs.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect())
    }

    fn prune(&mut self, needed: &HashSet<&str>) -> Result<()> {
        let schema = self.schema();
        let kept: Vec<_> = (0..schema.fields().len()).filter(|&i| needed.contains(&**schema.field(i).name())).collect();
        if kept.len() == schema.fields().len() {
            return Ok(());
        }
        if let Some(join) = self.plan.downcast_ref::<HashJoinExec>() {
            self.replace(Arc::new(join.with_projection(Some(kept))?));
        } else if let Some(filter) = self.plan.downcast_ref::<FilterExec>() {
            let filter = FilterExecBuilder::from(filter);
            self.replace(Arc::new(filter.apply_projection(Some(kept))?.build()?));
        }
        if !self.clustered_by.iter().all(|key| needed.contains(key.as_str())) {
            self.clustered_by.clear();
        }
        Ok(())
    }

    /// A vectorised `AND` evaluates both sides, so a condition that can fail gets a filter of its own, after the others.
    pub fn filter(mut self, conditions: &[&Expr]) -> Result<Self> {
        let (mut guarded, safe): (Vec<_>, Vec<_>) = conditions.iter().map(|&expr| expr.clone()).partition(is_guarded);
        guarded.sort_by_key(calls_python);
        for condition in conjunction(safe).into_iter().chain(guarded) {
            let condition = self.prepare(&[condition])?.remove(0);
            let filter = FilterExec::try_new(self.planner.compile(&condition, &self.schema())?, self.plan.clone())?;
            self = self.then(filter, || format!("Filter {condition}"));
        }
        Ok(self)
    }

    /// The names of columns that hold `exprs`, which are appended unless they are columns already.
    pub fn keys(&mut self, exprs: &[Expr]) -> Result<Vec<String>> {
        let (mut names, mut added) = (Vec::new(), Vec::new());
        for expr in self.prepare(exprs)? {
            names.push(column_name(&expr).map_or_else(|| self.planner.fresh_name("key"), str::to_owned));
            if column_name(&expr).is_none() {
                added.extend(names.last().map(|name| (expr, name.clone())));
            }
        }
        if !added.is_empty() {
            let schema = self.schema();
            let kept = schema.fields().iter().map(|field| (column(field.name()), field.name().clone()));
            let text =
                self.planner.describes.then(|| list(added.iter().map(|(expr, name)| format!("{expr} AS {name}"))));
            self.compute(kept.chain(added).collect())?;
            *self = self.clone().described(|| format!("Project [*, {}]", text.unwrap_or_default()));
        }
        Ok(names)
    }

    pub fn indices(&self, names: &[String]) -> Result<Vec<usize>> {
        let schema = self.schema();
        names.iter().map(|name| Ok(schema.index_of(name)?)).collect()
    }

    pub fn physical_column(&self, name: &str) -> Result<Arc<dyn PhysicalExpr>> {
        expressions::col(name, &self.schema())
    }

    /// Evaluates the Python UDFs in `exprs` into new columns, and returns `exprs` over those. Calls that do not need
    /// one another's results share a worker.
    pub fn prepare(&mut self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        let mut exprs = unnormalize_cols(exprs.iter().cloned());
        while exprs.iter().any(calls_python) {
            let mut calls: Vec<(Expr, String)> = Vec::new();
            let mut extract = |expr: Expr| match &expr {
                Expr::ScalarFunction(call) if is_python_call(&expr) && !call.args.iter().any(calls_python) => {
                    let name = match calls.iter().find(|(known, _)| *known == expr && !expr.is_volatile()) {
                        Some((_, name)) => name,
                        None => &calls.push_mut((expr.clone(), self.planner.fresh_name("pythonUDF"))).1,
                    };
                    Ok(Transformed::yes(column(name)))
                }
                _ => Ok(Transformed::no(expr)),
            };
            exprs = exprs.into_iter().map(|expr| expr.transform_down(&mut extract).data()).collect::<Result<_>>()?;
            self.call_python(&calls)?;
        }
        exprs.into_iter().map(lazy).collect()
    }
}

fn calls_python(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(is_python_call(expr))).unwrap_or(false)
}

//! The leaves of a plan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, TableScan, Values};
use firesteel_functions::node::{NodeKind, SparkNode};

use super::explain::{Explain, list};
use super::fragment::Fragment;
use super::{Planner, Planning, names};
use crate::batch::{assemble, concat};
use crate::optimizer::{FILE_NAME, KeyFilter, is_python_call};
use crate::task::{rdds, stage};
use crate::{CachedTable, LOCAL_RELATION, RddScanExec};

/// A larger plan is shown below a cache only by the query that makes it, so that a long lineage is not shown at each step.
const MAX_CACHED_OPERATORS: usize = 200;

impl Planner<'_> {
    /// The scan may use `conditions` to skip rows, but the caller still has to test them.
    pub(super) fn scan(&self, scan: &TableScan, conditions: &[&Expr]) -> Result<Fragment<'_>> {
        let table = source_as_provider(&scan.source)?;
        if let Some(cached) = table.downcast_ref::<CachedTable>() {
            return self.cached(cached, scan);
        }
        let (mut filters, schema) = (scan.filters.clone(), table.schema());
        // A join's keys skip files by their partition values, and row groups by their ranges.
        for &condition in conditions.iter().filter(|_| schema.index_of(FILE_NAME).is_ok()) {
            filters.extend(
                KeyFilter::as_range(condition, &schema)?.into_iter().flat_map(|range| [condition.clone(), range]),
            );
        }
        let filters = unnormalize_cols(filters);
        let mut state = self.engine.state.clone();
        let planning = Planning { conf: self.conf.clone(), interrupt: self.interrupt.cloned().unwrap_or_default() };
        state.config_mut().set_extension(Arc::new(planning));
        let source = firesteel_runtime::storage::remote::poll_here(table.scan(
            &state,
            scan.projection.as_ref(),
            &filters,
            scan.fetch,
        ))?;

        let partitions = stage::inputs(&source).first().map_or(1, |rdd| rdd.partitions());
        let mut leaf = &source;
        while let Some(child) = leaf.children().first() {
            leaf = child;
        }
        let description = leaf.downcast_ref::<RddScanExec>().map_or("Scan", |scan| &scan.description);
        let (plan, explain) = (source.clone(), Explain::default());
        let rows = Fragment { planner: self, plan, partitions, clustered_by: Vec::new(), explain };
        Ok(rows.described_over(Vec::new(), || format!("{description} [{}]", list(names(&scan.projected_schema)))))
    }

    fn cached(&self, table: &CachedTable, scan: &TableScan) -> Result<Fragment<'_>> {
        let (rdd, explain) = match table.planned.get() {
            Some(planned) if !self.explaining() => planned.clone(),
            _ => {
                let query = self.query(table.plan.clone())?;
                let mut rdd = rdds::compact(self.driver(), &table.name, &query.rdd());
                if !self.explaining() {
                    rdd.persist(table.level);
                    let kept = Some(query.explain.clone()).filter(|plan| plan.size() <= MAX_CACHED_OPERATORS);
                    rdd = table.planned.get_or_init(|| (rdd, kept.unwrap_or_default())).0.clone();
                }
                (rdd, query.explain)
            }
        };
        let partitions = rdd.partitions();
        let plan = RddScanExec::new(String::new(), rdd, scan.source.schema()).project(scan.projection.as_ref())?;
        let rows = Fragment { planner: self, plan: Arc::new(plan), partitions, clustered_by: Vec::new(), explain };
        Ok(rows.described(|| format!("InMemoryTableScan [{}]", list(names(&scan.projected_schema)))))
    }

    pub(super) fn range(
        &self,
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
        schema: &DFSchema,
    ) -> Fragment<'_> {
        let partitions = partitions.unwrap_or_else(|| self.driver().default_parallelism()).max(1);
        let range = rdds::Range { start, step, length: rdds::range_length(start, end, step), partitions };
        let rdd = self.driver().rdd("Range", partitions, Vec::new(), range);
        let text = || format!("Range ({start}, {end}, step={step}, splits={partitions})");
        self.read(rdd, schema.inner().clone(), Explain::default()).described_over(Vec::new(), text)
    }

    pub(super) fn values(&self, values: &Values) -> Result<Fragment<'_>> {
        let one_row = assemble(&Arc::new(Schema::empty()), Vec::new(), 1)?;
        let cell = |expr: &Expr| self.compile(expr, one_row.schema_ref())?.evaluate(&one_row)?.into_array(1);
        let columns = (0..values.schema.fields().len()).map(|index| {
            let cells = values.values.iter().map(|row| cell(&row[index])).collect::<Result<Vec<_>>>()?;
            Ok(arrow::compute::concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        });
        let batch = assemble(values.schema.inner(), columns.collect::<Result<_>>()?, values.values.len())?;
        Ok(self.local(batch, Vec::new()))
    }

    pub(super) fn empty(&self, empty: &EmptyRelation) -> Result<Fragment<'_>> {
        let rows = usize::from(empty.produce_one_row);
        let columns = empty.schema.fields().iter().map(|field| arrow::array::new_null_array(field.data_type(), rows));
        Ok(self.local(assemble(empty.schema.inner(), columns.collect(), rows)?, Vec::new()))
    }

    /// Spark computes what it can of a local relation as one partition, and divides it only then. Random numbers and
    /// row ids show that.
    pub(super) fn as_one_if_local(&self, plan: &LogicalPlan) -> Result<Fragment<'_>> {
        if self.explaining() || plan.exists(|node| Ok(!is_local(node)))? {
            return self.plan(plan);
        }
        let whole = plan.clone().transform_up(|node| match node.inputs().is_empty() {
            true => Ok(Transformed::yes(SparkNode::over(node, NodeKind::Coalesce { partitions: 1 }))),
            false => Ok(Transformed::no(node)),
        })?;
        let rows = self.plan(&whole.data)?;
        Ok(self.local(concat(&rows.schema(), self.collect(&rows.rdd())?)?, vec![rows.explain]))
    }

    /// `inputs` made the rows.
    fn local(&self, batch: RecordBatch, inputs: Vec<Explain>) -> Fragment<'_> {
        let (schema, partitions) = (batch.schema(), self.driver().default_parallelism().min(batch.num_rows()).max(1));
        let columns = || list(schema.fields().iter().map(|field| field.name()));
        let rows =
            self.read(rdds::parallelize(self.driver(), vec![batch], partitions), schema.clone(), Explain::default());
        rows.described_over(inputs, || format!("LocalTableScan [{}]", columns()))
    }
}

fn is_local(node: &LogicalPlan) -> bool {
    let calls_python = |expr: &Expr| expr.exists(|expr| Ok(is_python_call(expr))).unwrap_or(true);
    match node {
        LogicalPlan::Values(_) | LogicalPlan::Limit(_) => true,
        LogicalPlan::TableScan(scan) => scan.table_name.table() == LOCAL_RELATION,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => !node.expressions().iter().any(calls_python),
        _ => SparkNode::kind_of(node) == Some(&NodeKind::Barrier),
    }
}

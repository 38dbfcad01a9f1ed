//! Tables whose rows are in an RDD.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use firesteel_runtime::{Driver, Encoded, RddHandle, StorageLevel};

use crate::optimizer::Estimate;
use crate::planner::Explain;
use crate::task::rdds;
use crate::{ArrowBatch, RddScanExec};

/// The name to scan a table by, if Spark would hold its rows in the plan itself.
pub const LOCAL_RELATION: &str = "local";

/// Rows from the client or from an RDD job.
pub struct RddTable {
    description: &'static str,
    rdd: RddHandle<ArrowBatch>,
    schema: SchemaRef,
    rows: Precision<usize>,
}

impl RddTable {
    pub fn local(driver: &Driver, schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let rdd = rdds::parallelize(driver, batches, driver.default_parallelism().min(rows).max(1));
        Self { description: "LocalTableScan", rdd, schema, rows: Precision::Exact(rows) }
    }

    /// The batches may be in any representation of the types of `schema`.
    pub fn partitioned(
        driver: &Driver,
        schema: SchemaRef,
        partitions: Vec<Vec<RecordBatch>>,
    ) -> firesteel_runtime::Result<Self> {
        let (rows, mut parts) = (partitions.iter().flatten().map(RecordBatch::num_rows).sum(), Vec::new());
        for batches in partitions {
            let batches = batches.into_iter().map(|batch| Ok(ArrowBatch(batch).conform(&schema)?.0));
            parts.push(rdds::parallelize(driver, batches.collect::<firesteel_runtime::Result<_>>()?, 1));
        }
        Ok(Self {
            description: "LocalTableScan",
            rdd: rdds::union(driver, &parts),
            schema,
            rows: Precision::Exact(rows),
        })
    }

    /// Each block of `rdd` is an Arrow IPC stream.
    pub fn decoding(driver: &Driver, schema: SchemaRef, rdd: &RddHandle<Encoded>) -> Self {
        let rdd = rdds::decode(driver, rdd, schema.clone());
        Self { description: "Scan ExistingRDD", rdd, schema, rows: Precision::Absent }
    }

    pub(crate) fn stored(rdd: RddHandle<ArrowBatch>, schema: SchemaRef, rows: usize) -> Self {
        Self { description: "UnionLoopRef", rdd, schema, rows: Precision::Exact(rows) }
    }

    /// Whether the rows come from the user's own code.
    pub(crate) fn is_computed(&self) -> bool {
        self.rows == Precision::Absent
    }
}

impl fmt::Debug for RddTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.description)
    }
}

#[async_trait]
impl TableProvider for RddTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(self.rows))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = RddScanExec::new(self.description.to_owned(), self.rdd.clone(), self.schema.clone());
        Ok(Arc::new(scan.project(projection)?))
    }
}

/// A persisted query. It is planned when it is first read, and its blocks are freed when it is dropped or released.
pub struct CachedTable {
    pub plan: LogicalPlan,
    /// For people.
    pub name: String,
    pub(crate) planned: OnceLock<(RddHandle<ArrowBatch>, Explain)>,
    pub level: StorageLevel,
    schema: SchemaRef,
}

impl CachedTable {
    /// `schema` renames the columns of `plan`.
    pub fn new(name: String, plan: LogicalPlan, schema: SchemaRef, level: StorageLevel) -> Self {
        Self { plan, name, planned: OnceLock::new(), level, schema }
    }

    /// Frees the blocks, even if an RDD that was made from them still exists.
    pub fn release(&self) {
        if let Some((rdd, _)) = self.planned.get() {
            rdd.unpersist();
        }
    }
}

impl fmt::Debug for CachedTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("InMemoryRelation")
    }
}

#[async_trait]
impl TableProvider for CachedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = Precision::Inexact(Estimate::of(&self.plan).rows as usize);
        Some(Statistics::new_unknown(&self.schema).with_num_rows(rows))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("Only the planner can scan a cached table, since that may run stages")
    }
}

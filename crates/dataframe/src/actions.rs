//! What runs or inspects a DataFrame.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_macros::call_sites;
use firesteel_physical::{ArrowBatch, to_runtime};
use firesteel_plan::{Command, ExplainMode, Relation, StructType};
use firesteel_rdd::{Data, Rdd, Result, StorageLevel, capture};
use firesteel_runtime::{Batch, Encoded};
use firesteel_sql::{Interrupt, Session};
use serde::de::DeserializeOwned;

use crate::functions::{count, lit};
use crate::records::from_batch;
use crate::{DataFrame, DataFrameWriter};

#[call_sites(self.session.driver())]
impl DataFrame {
    pub(crate) fn run<T>(
        &self,
        work: impl FnOnce(&Session, &Arc<Relation>, &Interrupt) -> firesteel_plan::Result<T>,
    ) -> Result<T> {
        self.session.run(|session, stop| work(session, &self.plan.value.clone()?, stop))
    }

    pub fn schema(&self) -> Result<StructType> {
        self.run(Session::schema)
    }

    pub fn columns(&self) -> Result<Vec<String>> {
        Ok(self.schema()?.fields.into_iter().map(|field| field.name).collect())
    }

    pub fn explain(&self, mode: ExplainMode) -> Result<String> {
        self.run(|session, relation, stop| session.explain(relation, mode, stop))
    }

    /// Every row, as a struct whose fields are named like columns, a tuple, or the value of the only column.
    pub fn collect<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let (schema, batches) = self.run(Session::execute)?;
        let mut records = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        for batch in &batches {
            records.extend(from_batch(batch, &schema).map_err(to_runtime)?);
        }
        Ok(records)
    }

    pub fn take<T: DeserializeOwned>(&self, rows: usize) -> Result<Vec<T>> {
        self.limit(rows).collect()
    }

    pub fn first<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        Ok(self.take(1)?.pop())
    }

    pub fn count(&self) -> Result<u64> {
        Ok(self.agg([count(lit(1))]).collect::<u64>()?.iter().sum())
    }

    /// The first rows as a table, with cells cut to `truncate` characters unless that is 0.
    pub fn show_string(&self, rows: usize, truncate: usize) -> Result<String> {
        self.run(|session, relation, stop| session.show(relation, rows, truncate, false, stop))
    }

    /// Prints the first 20 rows.
    pub fn show(&self) -> Result<()> {
        self.show_string(20, 20).map(|table| println!("{table}"))
    }

    /// The rows as records, converted on the executors as [`collect`](Self::collect) would. Earlier stages may run now.
    pub fn rdd<T: Data>(&self) -> Result<Rdd<T>> {
        let (schema, blocks) = self.run(Session::to_rdd)?;
        let records = capture!([schema], |block: Encoded| {
            from_batch(&ArrowBatch::decode(block.bytes)?.0, schema).map_err(to_runtime)
        });
        Ok(Rdd::from_batches(&blocks, records))
    }

    /// Keeps the rows on the executors once they are computed, for every later query that contains this one.
    pub fn persist(&self, level: StorageLevel) -> Result<Self> {
        self.run(|session, relation, stop| session.persist(relation, level, stop)).map(|()| self.clone())
    }

    pub fn cache(&self) -> Result<Self> {
        self.persist(StorageLevel::MEMORY_AND_DISK)
    }

    pub fn unpersist(&self) -> Result<()> {
        self.run(|session, relation, _| session.unpersist(relation))
    }

    /// Computes the rows into files under the checkpoint directory, and returns a DataFrame of those.
    pub fn checkpoint(&self) -> Result<Self> {
        Ok(self.session.registered(self.run(|session, relation, stop| session.checkpoint(relation, None, true, stop))?))
    }

    pub fn create_or_replace_temp_view(&self, name: &str) -> Result<()> {
        self.command(|query| Ok(Command::CreateTempView { name: name.to_owned(), query, replace: true, global: false }))
    }

    pub(crate) fn command(&self, build: impl FnOnce(Arc<Relation>) -> firesteel_plan::Result<Command>) -> Result<()> {
        self.run(|session, relation, stop| session.command(&build(relation.clone())?, stop).map(drop))
    }

    pub fn write(&self) -> DataFrameWriter {
        DataFrameWriter::new(self)
    }
}

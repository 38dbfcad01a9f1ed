//! The table over a Python data source, and its scan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown as PushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use firesteel_functions::error::external;
use firesteel_functions::types::{TypeClass, to_arrow_schema};
use firesteel_physical::{ArrowBatch, Planning, RddScanExec, SerdeSchema};
use firesteel_plan::parser::Parameters;
use firesteel_plan::{DataSource, DataType, Result, SparkError, StructType};
use firesteel_runtime::{self as runtime, Batch, Batches, Metric, Operator, Task};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::filters::Condition;
use super::{PythonSource, batch_rows, function, no_answer, run};
use crate::{Context, Source, check_unique_names, internal};

impl PythonSource {
    /// Makes an instance of the class, and asks it for a schema if the user gave none.
    pub fn read(&self, source: &DataSource, context: &Context) -> Result<Arc<dyn Source>> {
        let mut options = source.options.clone();
        match &source.paths[..] {
            [] => {}
            _ if options.contains_key("path") || options.contains_key("paths") => {
                let message = "A path is given both to `load` and as an option. Leave one of them out.";
                return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1306", message));
            }
            [path] => drop(options.insert("path".into(), path.clone())),
            paths => drop(options.insert("paths".into(), json!(paths).to_string())),
        }
        let task = json!({"step": "start", "options": options, "has_schema": source.schema.is_some()});
        let answer = self.call(&task, &self.class, Vec::new(), context)?;
        let [instance, text] = answer.try_into().map_err(|_| no_answer())?;
        let declared = || Parameters::under(context.conf).schema(&String::from_utf8_lossy(&text));
        let mut fields = source.schema.clone().map_or_else(declared, Ok)?;
        fields.fields.iter_mut().for_each(|field| field.data_type = field.data_type.without_lengths());
        check_unique_names(&fields, context.conf)?;
        Ok(Arc::new(PythonTable {
            source: self.clone(),
            instance,
            schema: to_arrow_schema(&fields.fields).into(),
            fields,
        }))
    }
}

struct PythonTable {
    source: PythonSource,
    instance: Bytes,
    fields: StructType,
    schema: SchemaRef,
}

impl fmt::Debug for PythonTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "BatchScan {} (Python)", self.source.name)
    }
}

impl Source for PythonTable {
    fn spark_schema(&self) -> &StructType {
        &self.fields
    }
}

#[async_trait]
impl TableProvider for PythonTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    /// Only `scan` learns which filters the reader takes on, so it applies the others itself.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<PushDown>> {
        let support =
            |filter: &&Expr| Condition::of(filter, &self.fields).map_or(PushDown::Unsupported, |_| PushDown::Exact);
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (driver, query) = (firesteel_physical::driver(state)?, Planning::of(state)?);
        let context = Context { driver: &driver, conf: &query.conf, interrupt: &query.interrupt };
        let pushes = context.conf.flag("spark.sql.python.filterPushdown.enabled");
        let filters: Vec<_> = filters.iter().flat_map(split_conjunction).collect();
        let offered = if pushes { Condition::all(&filters, &self.fields) } else { Vec::new() };
        let schema = DataType::Struct(self.fields.clone()).to_json();
        let task = json!({"step": "plan_read", "schema": schema, "filters": offered, "pushes": pushes});
        let values = offered.iter().map(Condition::values).collect::<PlanResult<_>>()?;
        let answer = self.source.call(&task, &self.instance, values, &context).map_err(external)?;
        let [reader, taken, partitions @ ..] = &answer[..] else { return Err(external(no_answer())) };

        let (pushed, left): (Vec<_>, Vec<_>) = offered.iter().zip(taken).partition(|(_, taken)| **taken == 1);
        let others = filters.into_iter().filter(|filter| offered.iter().all(|offered| offered.expr != **filter));
        let left = conjunction(left.iter().map(|(left, _)| &left.expr).chain(others).cloned());
        let mut columns = projection.cloned().unwrap_or_else(|| (0..self.fields.fields.len()).collect());
        let shown = Vec::from_iter(0..columns.len());
        for tested in left.iter().flat_map(Expr::column_refs) {
            let column = self.schema.index_of(&tested.name)?;
            columns.extend((!columns.contains(&column)).then_some(column));
        }
        let task =
            json!({"step": "read", "schema": schema, "name": self.source.name, "batch_rows": batch_rows(context.conf)});
        let schema = Arc::new(self.schema.project(&columns)?);
        let (function, count) = (function(&task, reader), partitions.len());
        let operator = Read { function, partitions: partitions.to_vec(), columns, schema: SerdeSchema(schema.clone()) };
        let pushed: Vec<_> = pushed.iter().map(|(pushed, _)| pushed.text.as_str()).collect();
        let tested = left.as_ref().map(|left| format!(" Filter: {left}")).unwrap_or_default();
        let description = format!("{self:?} PushedFilters: [{}]{tested}", pushed.join(", "));
        let scan = Arc::new(RddScanExec::new(
            description,
            driver.rdd("BatchScan", count, Vec::new(), operator),
            schema.clone(),
        ));
        let Some(left) = left else { return Ok(scan) };
        let test = state.create_physical_expr(left, &DFSchema::try_from(schema)?)?;
        Ok(Arc::new(FilterExecBuilder::new(test, scan).apply_projection(Some(shown))?.build()?))
    }
}

#[derive(Serialize, Deserialize)]
struct Read {
    function: Bytes,
    partitions: Vec<Bytes>,
    columns: Vec<usize>,
    schema: SerdeSchema,
}

impl Operator for Read {
    type Batch = ArrowBatch;

    fn compute(&self, partition: usize, task: &Task) -> runtime::Result<Batches<ArrowBatch>> {
        let (columns, schema) = (self.columns.clone(), self.schema.0.clone());
        let blocks = run(task, &self.function, Box::new(std::iter::once(Ok(self.partitions[partition].clone()))))?;
        Ok(task.count_records(
            Metric::InputRecords,
            blocks.map(move |block| {
                let rows = RecordBatch::from(ArrowBatch::decode(block?)?.0.column(0).as_struct());
                ArrowBatch(rows.project(&columns).map_err(internal)?).conform(&schema)
            }),
        ))
    }
}

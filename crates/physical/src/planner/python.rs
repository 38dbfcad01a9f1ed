//! Python functions of rows, groups, windows and partitions, which all run in one kind of operator.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, SortExpr, Window};
use firesteel_functions::error::external;
use firesteel_functions::types::to_arrow;
use firesteel_functions::{PythonNode, PythonUdf};
use firesteel_plan::{PythonCall, SparkError};

use super::explain::{Explain, list};
use super::fragment::{Fragment, column};
use super::{Planner, names};
use crate::SerdeSchema;
use crate::error::wrap;
use crate::task::python::{EvalPython, Kept};

/// What one worker does.
#[derive(Default)]
struct Work<'a> {
    calls: Vec<&'a PythonCall>,
    arguments: Vec<String>,
    keys: Option<Vec<String>>,
    results: Vec<FieldRef>,
    barrier: bool,
}

pub(super) fn any_python(calls: &[Expr]) -> bool {
    calls.iter().any(|call| PythonUdf::called_by(call).is_some())
}

impl Fragment<'_> {
    /// Appends a column of the given name for each scalar call.
    pub fn call_python(&mut self, calls: &[(Expr, String)]) -> Result<()> {
        let function = |(call, _): &(Expr, String)| PythonUdf::called_by(call).map(|(call, _)| call.function.clone());
        let share_worker =
            |a: &_, b: &_| function(a).zip(function(b)).is_some_and(|(a, b)| a.eval_type == b.eval_type && !a.pulls());
        for together in calls.chunk_by(share_worker) {
            let work = self.work(together.iter().map(|(call, name)| (call, name)))?;
            *self = self.clone().run_python("ArrowEvalPython", work, Kept::Rows)?;
        }
        Ok(())
    }

    /// Appends the arguments of `calls`, each of which is to make a column of the given name.
    fn work<'a>(&mut self, calls: impl Iterator<Item = (&'a Expr, &'a String)>) -> Result<Work<'a>> {
        let (mut work, mut arguments) = (Work::default(), Vec::new());
        for (expr, name) in calls {
            let Some((call, own)) = PythonUdf::called_by(expr) else { return internal_err!("`{expr}` is not Python") };
            work.calls.push(call);
            work.results.push(Arc::new(Field::new(name, to_arrow(&call.function.return_type), true)));
            arguments.extend_from_slice(own);
        }
        Ok(Work { arguments: self.keys(&arguments)?, ..work })
    }

    /// Sorts the rows of each group together. Those that tie stay in order, which functions tend to rely on.
    fn grouped(mut self, keys: &[String], order: &[SortExpr]) -> Result<Self> {
        let columns: Vec<_> = keys.iter().map(|key| column(key)).collect();
        if !self.is_clustered_by(&columns) {
            self = self.cluster(keys.to_vec())?;
        }
        let order = columns.into_iter().map(|key| key.sort(true, true)).chain(order.iter().cloned());
        self.sort_stably(&order.collect::<Vec<_>>())
    }

    fn run_python(self, operator: &str, work: Work, kept: Kept) -> Result<Self> {
        let (planner, input, own) = (self.planner, self.rdd(), self.schema());
        let keys = work.keys.as_ref().map(|keys| self.indices(keys)).transpose()?;
        let mut fields = match kept {
            Kept::Nothing => Vec::new(),
            Kept::Rows => own.fields().to_vec(),
            Kept::Keys => keys.iter().flatten().map(|&key| own.fields()[key].clone()).collect(),
        };
        fields.extend(work.results.iter().cloned());
        let schema = Arc::new(Schema::new(fields));
        // Zero or less means no limit.
        let limit = |key, default| {
            usize::try_from(planner.conf.size(key).unwrap_or(default)).ok().filter(|&n| n > 0).unwrap_or(usize::MAX)
        };
        let evaluate = EvalPython {
            input: input.id(),
            function: PythonCall::worker_function(&work.calls, keys.is_some(), planner.conf),
            calls: work.calls.len(),
            arguments: self.indices(&work.arguments)?,
            keys,
            kept,
            max_rows: limit("spark.sql.execution.arrow.maxRecordsPerBatch", 10_000),
            max_bytes: limit("spark.sql.execution.arrow.maxBytesPerBatch", 64 << 20),
            schema: SerdeSchema(schema.clone()),
        };
        let rdd = planner.driver().rdd(operator, self.partitions, vec![input.one_to_one()], evaluate);
        if work.barrier {
            rdd.require_barrier().map_err(wrap)?;
        }
        let text = || {
            let mut arguments = work.arguments.iter();
            let calls = work
                .calls
                .iter()
                .map(|call| format!("{}({})", call.function.name, list(arguments.by_ref().take(call.arguments.len()))));
            format!("{operator} [{}], [{}]", list(calls), list(work.results.iter().map(|field| field.name())))
        };
        let clustered_by = if kept == Kept::Rows { self.clustered_by.clone() } else { Vec::new() };
        Ok(Self { plan: planner.read(rdd, schema, Explain::default()).plan, clustered_by, ..self }.described(text))
    }
}

impl Planner<'_> {
    pub(super) fn python_map(&self, node: &PythonNode) -> Result<Fragment<'_>> {
        let mut input = self.plan(&node.input)?;
        if let Some(keys) = &node.keys {
            input = input.grouped(keys, &node.order)?;
        }
        let work = Work {
            calls: vec![&node.call],
            arguments: node.arguments.clone(),
            keys: node.keys.clone(),
            results: node.schema.fields().to_vec(),
            barrier: node.barrier,
        };
        input.run_python("MapInPython", work, Kept::Nothing)
    }

    /// A Python aggregate has no partial form, so whole groups are shuffled.
    pub(super) fn python_aggregate(&self, aggregate: &Aggregate) -> Result<Fragment<'_>> {
        if aggregate.aggr_expr.iter().any(|call| PythonUdf::called_by(call).is_none()) {
            let message =
                "Python aggregates cannot be mixed with built-in ones. Compute them apart, and join the results.";
            return Err(external(SparkError::analysis("INVALID_PANDAS_UDF_PLACEMENT", message)));
        }
        let (mut input, names) = (self.plan(&aggregate.input)?, names(&aggregate.schema));
        let keys = input.keys(&aggregate.group_expr)?;
        let work = input.work(aggregate.aggr_expr.iter().zip(&names[keys.len()..]))?;
        let mut needed = [&keys[..], &work.arguments].concat();
        needed.sort();
        needed.dedup();
        let input = input.select(&needed)?.grouped(&keys, &[])?;
        let outputs: Vec<_> = keys.iter().chain(&names[keys.len()..]).map(|name| column(name)).collect();
        let work = Work { keys: Some(keys), ..work };
        input.run_python("ArrowAggregatePython", work, Kept::Keys)?.project(&outputs, names)
    }

    /// The analyser has turned frames into arguments, so each function sees a whole partition of its window.
    pub(super) fn python_window(&self, window: &Window) -> Result<Fragment<'_>> {
        let names = names(&window.schema).split_off(window.input.schema().fields().len());
        let (python, others): (Vec<_>, Vec<_>) =
            window.window_expr.iter().zip(&names).partition(|(call, _)| PythonUdf::called_by(call).is_some());
        let mut input = match others.into_iter().map(|(call, _)| call.clone()).collect::<Vec<_>>() {
            others if others.is_empty() => self.plan(&window.input)?,
            others => self.plan(&LogicalPlan::Window(Window::try_new(others, window.input.clone())?))?,
        };
        let specification = |call: &Expr| match call.clone().unalias() {
            Expr::WindowFunction(call) => (call.params.partition_by, call.params.order_by),
            _ => Default::default(),
        };
        for alike in python.chunk_by(|a, b| specification(a.0) == specification(b.0)) {
            let (partition_by, order_by) = specification(alike[0].0);
            let (keys, work) = (input.keys(&partition_by)?, input.work(alike.iter().copied())?);
            input = input.grouped(&keys, &order_by)?;
            input = input.run_python("ArrowWindowPython", Work { keys: Some(keys), ..work }, Kept::Rows)?;
        }
        Ok(input)
    }
}

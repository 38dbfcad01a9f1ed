//! Aggregates and windows, which both need equal keys in one partition.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Aggregate, Expr, Window, WindowFunctionDefinition};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_planner::create_window_expr_with_name;

use super::explain::list;
use super::fragment::Fragment;
use super::{Planner, names};
use crate::optimizer::column_name;
use crate::task::IgnoreNulls;

impl Planner<'_> {
    /// In one step if the groups are already together, and else partially on each side of an exchange.
    pub(super) fn aggregate(&self, aggregate: &Aggregate) -> Result<Fragment<'_>> {
        let mut input = self.plan(&aggregate.input)?;
        let exprs = input.prepare(&[&aggregate.group_expr[..], &aggregate.aggr_expr].concat())?;
        input.prune_for(&exprs)?;
        let (names, schema) = (names(&aggregate.schema), input.schema());
        let (keys, calls) = exprs.split_at(aggregate.group_expr.len());
        let (key_names, call_names) = names.split_at(keys.len());

        let groups = keys.iter().zip(key_names).map(|(key, name)| Ok((self.compile(key, &schema)?, name.clone())));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let groups = match groups.is_empty() {
            true => PhysicalGroupBy::new(Vec::new(), Vec::new(), Vec::new(), false),
            false => PhysicalGroupBy::new_single(groups),
        };
        let (logical, context) = (DFSchema::try_from(schema.clone())?, PhysicalPlanningContext::default());
        let functions = calls.iter().zip(call_names).map(|(call, name)| {
            let builder = LoweredAggregateBuilder::new(call, &logical, &schema, &self.properties, &context);
            builder.with_name(name).with_human_display(name).build().map(|lowered| (lowered.aggregate, lowered.filter))
        });
        let (functions, filters): (Vec<_>, Vec<_>) = functions.collect::<Result<_>>()?;
        let text = |mode: &str| format!("HashAggregate({mode}keys=[{}], functions=[{}])", list(keys), list(calls));
        let step = |mode, groups, functions, input: &Fragment| {
            AggregateExec::try_new(mode, groups, functions, filters.clone(), input.plan.clone(), schema.clone())
        };

        if input.is_clustered_by(keys) {
            let renamed = |name: &String| keys.iter().position(|key| column_name(key) == Some(name));
            let clustered_by: Option<_> =
                input.clustered_by.iter().map(|key| Some(names[renamed(key)?].clone())).collect();
            let single = step(AggregateMode::Single, groups, functions, &input)?;
            return Ok(Fragment { clustered_by: clustered_by.unwrap_or_default(), ..input }.then(single, || text("")));
        }
        let partial = step(AggregateMode::Partial, groups, functions, &input)?;
        let (groups, functions) = (partial.group_expr().as_final(), partial.aggr_expr().to_vec());
        let states = input.then(partial, || text("partial, ")).cluster(key_names.to_vec())?;
        let merge = step(AggregateMode::Final, groups, functions, &states)?;
        Ok(states.then(merge, || text("")))
    }

    pub(super) fn window(&self, window: &Window) -> Result<Fragment<'_>> {
        let mut fragment = self.plan(&window.input)?;
        let calls = fragment.prepare(&window.window_expr)?;
        let names = names(&window.schema).split_off(window.input.schema().fields().len());
        let mut specified = Vec::new();
        for (call, name) in calls.into_iter().zip(names) {
            let Expr::WindowFunction(mut function) = call.clone().unalias_nested().data else {
                return internal_err!("`{call}` is not a window function");
            };
            if let WindowFunctionDefinition::WindowUDF(inner) = &mut function.fun
                && function.params.null_treatment == Some(NullTreatment::IgnoreNulls)
            {
                *inner = Arc::new(IgnoreNulls(inner.clone()).into());
            }
            let window = (function.params.partition_by.clone(), function.params.order_by.clone());
            specified.push((window, Expr::WindowFunction(function), name));
        }

        for alike in specified.chunk_by(|a, b| a.0 == b.0) {
            let (partition_by, order_by) = &alike[0].0;
            if !fragment.is_clustered_by(partition_by) {
                let keys = fragment.keys(partition_by)?;
                fragment = fragment.cluster(keys)?;
            }
            let order = partition_by.iter().map(|key| key.clone().sort(true, true)).chain(order_by.iter().cloned());
            fragment = fragment.sort(&order.collect::<Vec<_>>(), None)?;

            let (schema, context) = (DFSchema::try_from(fragment.schema())?, PhysicalPlanningContext::default());
            let functions = alike
                .iter()
                .map(|(_, call, name)| create_window_expr_with_name(call, name, &schema, &self.properties, &context));
            let (functions, input) = (functions.collect::<Result<Vec<_>>>()?, fragment.plan.clone());
            fragment.plan = if functions.iter().all(|function| function.uses_bounded_memory()) {
                Arc::new(BoundedWindowAggExec::try_new(functions, input, InputOrderMode::Sorted, false)?)
            } else {
                Arc::new(WindowAggExec::try_new(functions, input, false)?)
            };
            fragment = fragment.described(|| format!("Window [{}]", list(alike.iter().map(|(_, call, _)| call))));
        }
        Ok(fragment)
    }
}

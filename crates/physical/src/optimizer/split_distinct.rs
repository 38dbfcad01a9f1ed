//! Aggregates each distinct argument apart from the other calls, and joins the results.
//!
//! Alone, a distinct call becomes a grouping, which runs in parallel and can spill. Among others it would keep a set for
//! each group, which does neither.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, LogicalPlanBuilder, TableType, ident};
use firesteel_runtime::StorageLevel;

use super::{Estimate, is_python_call};
use crate::CachedTable;

/// Sets are quicker than more stages for fewer rows than this.
const MIN_ROWS: f64 = 500_000.0;
const MAX_PARTS: usize = 100;

pub fn split_distinct(plan: LogicalPlan) -> Result<LogicalPlan> {
    let split = |plan: LogicalPlan| match &plan {
        LogicalPlan::Aggregate(aggregate) if let Some(split) = split(aggregate)? => Ok(Transformed::yes(split)),
        _ => Ok(Transformed::no(plan)),
    };
    plan.transform_up(split).data()
}

fn distinct_argument(call: &Expr) -> Option<&Expr> {
    match call {
        Expr::Alias(alias) => distinct_argument(&alias.expr),
        Expr::AggregateFunction(call) if call.params.distinct && call.params.filter.is_none() => {
            call.params.args.first().filter(|_| call.params.args.len() == 1)
        }
        _ => None,
    }
}

fn is_repeatable(expr: &Expr) -> bool {
    !expr.is_volatile() && !expr.exists(|expr| Ok(is_python_call(expr))).unwrap_or(true)
}

fn split(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr: keys, aggr_expr: calls, schema, .. } = aggregate;
    let (key_fields, call_fields) = schema.fields().split_at(keys.len());
    let mut parts = Vec::<(Option<&Expr>, Vec<Expr>)>::new();
    for (call, field) in calls.iter().zip(call_fields) {
        let (argument, named) = (distinct_argument(call), call.clone().unalias().alias(field.name()));
        match parts.iter_mut().find(|(own, _)| *own == argument) {
            Some((_, calls)) => calls.push(named),
            None => parts.push((argument, vec![named])),
        }
    }
    if !(2..=MAX_PARTS).contains(&parts.len())
        || key_fields.iter().any(|key| key.data_type().is_nested())
        || !keys.iter().chain(calls).all(is_repeatable)
        || Estimate::of(input).rows < MIN_ROWS
    {
        return Ok(None);
    }
    let input = if is_cheap(input)? { input.clone() } else { Arc::new(cached(aggregate)?) };
    let mut joined: Option<LogicalPlan> = None;
    for (number, (_, calls)) in parts.into_iter().enumerate() {
        let name = |key: &str| if number == 0 { key.to_owned() } else { format!("{key}@part{number}") };
        let own = keys.iter().zip(key_fields).map(|(key, field)| key.clone().unalias().alias(name(field.name())));
        let part = LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), own.collect(), calls)?);
        let on = key_fields.iter().map(|field| (ident(field.name()), ident(name(field.name())))).collect();
        let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNull);
        joined = Some(match joined {
            Some(left) => LogicalPlan::Join(Join::try_new(
                left.into(),
                part.into(),
                on,
                None,
                kind,
                JoinConstraint::On,
                nulls,
                false,
            )?),
            None => part,
        });
    }
    let columns = schema.fields().iter().map(|field| ident(field.name()));
    joined.map(|joined| LogicalPlanBuilder::from(joined).project(columns)?.build()).transpose()
}

/// Whether reading `plan` again costs less than keeping its rows, and gives the same ones.
fn is_cheap(plan: &LogicalPlan) -> Result<bool> {
    let is_dear = |node: &LogicalPlan| {
        Ok(match node {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source)?.table_type() != TableType::Base,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => !node.expressions().iter().all(is_repeatable),
            _ => true,
        })
    };
    Ok(!plan.exists(is_dear)?)
}

/// The columns that an aggregate reads, computed once.
fn cached(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let exprs = || aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
    let is_read = |name: &&String| exprs().flat_map(Expr::column_refs).any(|column| column.name == **name);
    let names = Vec::from_iter(aggregate.input.schema().fields().iter().map(|field| field.name()).filter(is_read));
    let rows =
        LogicalPlanBuilder::from(aggregate.input.clone()).project(names.iter().map(|&name| ident(name)))?.build()?;
    let schema = rows.schema().inner().clone();
    let table = provider_as_source(Arc::new(CachedTable::new(
        "Input of distinct aggregates".into(),
        rows,
        schema,
        StorageLevel::MEMORY_AND_DISK,
    )));
    LogicalPlanBuilder::scan("repeated", table, None)?
        .project(names.iter().map(|&name| ident(name).alias(name)))?
        .build()
}

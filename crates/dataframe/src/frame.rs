//! A DataFrame's transformations.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use firesteel_plan::{
    Expr, Join, JoinCriteria, JoinKind, Literal, Relation, RelationKind as Kind, Result, SetOperation, SetOperator,
    SparkError, Unpivot,
};

use crate::column::sort_orders;
use crate::part::{Inputs, Part};
use crate::{Column, Operand, SparkSession};

/// A lazy table. Cloning one is cheap.
#[derive(Clone)]
pub struct DataFrame {
    pub(crate) session: SparkSession,
    pub(crate) plan: Part<Arc<Relation>>,
}

pub(crate) fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

fn row_count(rows: usize) -> Result<Expr> {
    let too_many = |_| SparkError::illegal_argument("", format!("A limit or offset can be at most {}.", i32::MAX));
    Ok(Literal::Integer(rows.try_into().map_err(too_many)?).into())
}

impl DataFrame {
    pub(crate) fn new(session: &SparkSession, build: impl FnOnce(&mut Inputs) -> Result<Kind>) -> Self {
        static NEXT_ID: AtomicI64 = AtomicI64::new(0);
        let plan_id = Some(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let snapshot = Some(session.session.snapshot());
        let plan = Part::new(|inputs| {
            let kind = build(inputs)?;
            inputs.check_texts(&session.session)?;
            Ok(Arc::new(Relation { plan_id, kind, snapshot }))
        });
        Self { session: session.clone(), plan }
    }

    pub(crate) fn input(&self, inputs: &mut Inputs) -> Result<Arc<Relation>> {
        inputs.take(self.plan.clone())
    }

    pub(crate) fn then(&self, build: impl FnOnce(Arc<Relation>, &mut Inputs) -> Result<Kind>) -> Self {
        Self::new(&self.session, |inputs| build(self.input(inputs)?, inputs))
    }

    pub fn spark_session(&self) -> &SparkSession {
        &self.session
    }

    /// This DataFrame's own column, even after a join with another that has one of the same name.
    pub fn col(&self, name: &str) -> Column {
        Column::named(name, self.plan.value.as_ref().ok().and_then(|relation| relation.plan_id))
    }

    /// The one value of this DataFrame, as a subquery.
    pub fn scalar(&self) -> Column {
        Column::new(|inputs| self.input(inputs).map(Expr::ScalarSubquery))
    }

    /// Whether this DataFrame has a row, as a subquery. It may use the columns of the query around it.
    pub fn exists(&self) -> Column {
        Column::new(|inputs| self.input(inputs).map(Expr::Exists))
    }

    pub fn alias(&self, alias: &str) -> Self {
        self.then(|input, _| Ok(Kind::Alias { input, alias: alias.to_owned() }))
    }

    pub fn select(&self, columns: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.then(|input, inputs| Ok(Kind::Project { input, expressions: inputs.columns(columns)? }))
    }

    /// Selects expressions that are written in SQL.
    pub fn select_expr<'a>(&self, expressions: impl IntoIterator<Item = &'a str>) -> Self {
        let parameters = self.session.parameters();
        self.select(expressions.into_iter().map(|sql| Column::new(|_| parameters.expression(sql))))
    }

    pub fn filter(&self, condition: Column) -> Self {
        self.then(|input, inputs| Ok(Kind::Filter { input, condition: inputs.column(condition)? }))
    }

    /// Adds a column, or replaces the one of that name.
    pub fn with_column(&self, name: &str, value: Column) -> Self {
        self.then(|input, inputs| Ok(Kind::WithColumns { input, columns: vec![inputs.column(value.alias(name))?] }))
    }

    pub fn with_column_renamed(&self, old: &str, new: &str) -> Self {
        self.then(|input, _| Ok(Kind::WithColumnsRenamed { input, renames: vec![(old.into(), new.into())] }))
    }

    /// Renames every column.
    pub fn to_df(&self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.then(|input, _| Ok(Kind::ToDf { input, names: strings(names) }))
    }

    pub fn drop(&self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.then(|input, _| Ok(Kind::Drop { input, columns: Vec::new(), names: strings(names) }))
    }

    pub fn distinct(&self) -> Self {
        self.then(|input, _| Ok(Kind::Deduplicate { input, columns: None }))
    }

    /// Keeps one row for each value of `keys`.
    pub fn drop_duplicates(&self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.then(|input, _| Ok(Kind::Deduplicate { input, columns: Some(strings(keys)) }))
    }

    /// Drops the rows that have a null or NaN in any of `columns`.
    pub fn drop_na(&self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.then(|input, _| Ok(Kind::DropNa { input, columns: strings(columns), min_non_nulls: None }))
    }

    /// Replaces nulls and NaNs by a constant, in those of `columns` that are of its kind.
    pub fn fill_na(&self, value: impl Operand, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.then(|input, inputs| match inputs.column(value.into_column())? {
            Expr::Literal(value) => Ok(Kind::FillNa { input, columns: strings(columns), values: vec![value] }),
            _ => Err(SparkError::illegal_argument("", "`fill_na` takes a constant. For a column, use `coalesce`.")),
        })
    }

    pub fn order_by(&self, keys: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.then(|input, inputs| Ok(Kind::Sort { input, order: sort_orders(inputs.columns(keys)?), global: true }))
    }

    pub fn sort_within_partitions(&self, keys: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.then(|input, inputs| Ok(Kind::Sort { input, order: sort_orders(inputs.columns(keys)?), global: false }))
    }

    pub fn limit(&self, rows: usize) -> Self {
        self.then(|input, _| Ok(Kind::Limit { input, limit: row_count(rows)? }))
    }

    pub fn offset(&self, rows: usize) -> Self {
        self.then(|input, _| Ok(Kind::Offset { input, offset: row_count(rows)? }))
    }

    /// Keeps each row with the probability `fraction`.
    pub fn sample(&self, fraction: f64, seed: i64) -> Self {
        self.then(|input, _| {
            Ok(Kind::Sample { input, lower: 0.0, upper: fraction, with_replacement: false, seed: Some(seed) })
        })
    }

    /// The count, mean, deviation and extremes of each column.
    pub fn describe(&self) -> Self {
        self.then(|input, _| Ok(Kind::Describe { input, columns: Vec::new() }))
    }

    /// Turns each column that is not among `ids` into rows of its name and its value.
    pub fn unpivot(&self, ids: impl IntoIterator<Item: Into<Column>>, name: &str, value: &str) -> Self {
        self.then(|input, inputs| {
            let (ids, variable_name, value_names) = (Some(inputs.columns(ids)?), name.into(), vec![value.into()]);
            Ok(Kind::Unpivot(Unpivot { input, ids, values: None, variable_name, value_names, include_nulls: true }))
        })
    }

    pub fn join(&self, other: &Self, condition: Column, kind: JoinKind) -> Self {
        self.join_by(other, kind, |inputs| inputs.column(condition).map(JoinCriteria::On))
    }

    /// Joins on the columns of these names, and gives each once.
    pub fn join_using(&self, other: &Self, keys: impl IntoIterator<Item: Into<String>>, kind: JoinKind) -> Self {
        self.join_by(other, kind, |_| Ok(JoinCriteria::Using(strings(keys))))
    }

    pub fn cross_join(&self, other: &Self) -> Self {
        self.join_by(other, JoinKind::Cross, |_| Ok(JoinCriteria::None))
    }

    fn join_by(&self, other: &Self, kind: JoinKind, by: impl FnOnce(&mut Inputs) -> Result<JoinCriteria>) -> Self {
        self.then(|left, inputs| {
            Ok(Kind::Join(Join { left, right: other.input(inputs)?, kind, criteria: by(inputs)?, lateral: false }))
        })
    }

    /// A hint such as `broadcast`.
    pub fn hint(&self, name: &str) -> Self {
        self.then(|input, _| Ok(Kind::Hint { input, name: name.to_owned(), parameters: Vec::new() }))
    }

    /// Matches columns by position, and keeps duplicates.
    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, SetOperator::Union, true, false)
    }

    pub fn union_by_name(&self, other: &Self) -> Self {
        self.combine(other, SetOperator::Union, true, true)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.combine(other, SetOperator::Intersect, false, false)
    }

    pub fn intersect_all(&self, other: &Self) -> Self {
        self.combine(other, SetOperator::Intersect, true, false)
    }

    pub fn except(&self, other: &Self) -> Self {
        self.combine(other, SetOperator::Except, false, false)
    }

    pub fn except_all(&self, other: &Self) -> Self {
        self.combine(other, SetOperator::Except, true, false)
    }

    fn combine(&self, other: &Self, operator: SetOperator, all: bool, by_name: bool) -> Self {
        self.then(|left, inputs| {
            let right = other.input(inputs)?;
            Ok(Kind::SetOperation(SetOperation { left, right, operator, all, by_name, allow_missing_columns: false }))
        })
    }

    /// Spreads the rows evenly.
    pub fn repartition(&self, partitions: usize) -> Self {
        self.repartition_by(partitions, Vec::<Column>::new())
    }

    /// Spreads the rows by the hash of `keys`, or by range if they are [`asc`](Column::asc) or [`desc`](Column::desc).
    pub fn repartition_by(&self, partitions: usize, keys: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.partitioned(partitions, keys, true)
    }

    /// Merges partitions, with no shuffle.
    pub fn coalesce(&self, partitions: usize) -> Self {
        self.partitioned(partitions, Vec::<Column>::new(), false)
    }

    fn partitioned(&self, count: usize, keys: impl IntoIterator<Item: Into<Column>>, shuffle: bool) -> Self {
        self.then(|input, inputs| {
            let partitions = Some(firesteel_plan::partition_count(count as i64)?);
            Ok(Kind::Repartition { input, partitions, expressions: inputs.columns(keys)?, shuffle })
        })
    }
}

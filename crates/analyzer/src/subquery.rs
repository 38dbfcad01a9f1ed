//! Subqueries in expressions, as joins.
//!
//! A filter in a subquery lifts its conditions on outer columns out of the plan, into [`Resolved::correlation`], and
//! each operator above either lets them pass or refuses. They end as the condition of a join with the outer query. In
//! the expression, the subquery leaves a column of that join, which is made once the relation around it is known.
//! Only a scalar subquery with no outer columns stays an expression.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{BinaryExpr, Expr as Value, LogicalPlan, Operator, ident, lit, scalar_subquery};
use firesteel_functions::{Typed, case};
use firesteel_plan::{DataType, Expr, Relation, Result, SparkError};

use crate::Analyzer;
use crate::plans::{self, as_column, column_names, fresh, has_column, replace};
use crate::resolved::{Resolved, correlated};
use crate::scope::Scope;
use crate::select::Item;

/// The right side of a join that is yet to be made.
pub struct Subquery {
    plan: LogicalPlan,
    conditions: Vec<Value>,
    /// The column that is to say whether any row matches. Without one, at most one does, and its columns are joined on.
    mark: Option<String>,
}

impl Analyzer<'_> {
    pub(crate) fn inner_query(&mut self, outer: &Resolved, query: &Relation) -> Result<Resolved> {
        self.outer.push(outer.output.clone());
        let inner = self.relation(query);
        self.outer.pop();
        inner
    }

    pub(crate) fn scalar_subquery(&mut self, scope: Scope, query: &Relation) -> Result<Typed> {
        let inner = self.inner_query(scope.input, query)?;
        let [column] = &inner.output[..] else {
            let message =
                format!("A subquery that stands for a value must have one column, not {}.", inner.output.len());
            return Err(SparkError::analysis(
                "INVALID_SUBQUERY_EXPRESSION.SCALAR_SUBQUERY_RETURN_MORE_THAN_ONE_OUTPUT_COLUMN",
                message,
            ));
        };
        let value = column.typed();
        let outer_names = inner.correlation.iter().flat_map(column_names).collect::<Vec<_>>();
        let outer = scope.input.output.iter().filter(|attribute| outer_names.contains(&attribute.column));
        let sql = format!("scalarsubquery({})", outer.map(|attribute| attribute.name()).collect::<Vec<_>>().join(", "));
        Ok(self.only_value(inner, value)?.printed(sql))
    }

    /// `value` in the one row that `inner` has for the outer row, or null if it has none.
    fn only_value(&mut self, inner: Resolved, value: Typed) -> Result<Typed> {
        if inner.correlation.is_empty() {
            let plan = plans::select(inner.plan, vec![(value.expr, fresh("value"))])?;
            return Ok(Typed::new(scalar_subquery(Arc::new(plan)), value.data_type, true));
        }
        if !inner.one_row_each {
            let b = &self.binder;
            let too_many = b.call(">", [b.call("count", [Typed::int(1)])?, Typed::long(1)])?;
            let error = ["SCALAR_SUBQUERY_TOO_MANY_ROWS", "A subquery that stands for a value gave more than one row."];
            let value =
                b.call("when", [too_many, b.call("$raise", error.map(Typed::string))?, b.call("first", [value])?])?;
            let grouped = self.group(inner, vec![], None, vec![Item::from(value)], None)?;
            let value = grouped.output[0].typed();
            return self.only_value(grouped, value);
        }
        // What is computed from the aggregates moves above the join, where an outer row with no match gets it too.
        let (mut plan, mut expr) = (&inner.plan, value.expr);
        loop {
            (plan, expr) = match plan {
                LogicalPlan::Aggregate(_) => break,
                LogicalPlan::Sort(sort) => (sort.input.as_ref(), expr),
                LogicalPlan::Filter(filter) => {
                    (filter.input.as_ref(), case(vec![(filter.predicate.clone(), expr)], None))
                }
                LogicalPlan::Projection(projection) => {
                    let definition = |expr: &Value| projection.schema.maybe_index_of_column(expr.try_as_col()?);
                    (
                        projection.input.as_ref(),
                        replace(
                            expr,
                            &mut |expr| Ok(definition(expr).map(|at| projection.expr[at].clone().unalias())),
                        )?,
                    )
                }
                _ => return Err(correlated("another subquery above its aggregate")),
            };
        }
        let subquery = Rc::new(Subquery { plan: plan.clone(), conditions: inner.correlation, mark: None });
        self.subqueries.extend(column_names(&expr).into_iter().map(|name| (name, subquery.clone())));
        Ok(Typed::new(expr, value.data_type, true))
    }

    pub(crate) fn exists(&mut self, scope: Scope, query: &Relation) -> Result<Typed> {
        let mut inner = self.inner_query(scope.input, query)?;
        if inner.correlation.is_empty() {
            inner = inner.map_plan(|plan| Ok(plans::limit(plan, None, Some(1))))?;
        }
        let found = match inner.correlation.is_empty() || inner.one_row_each {
            true => self.only_value(inner, Typed::int(1))?.is_not_null(),
            false => self.any_match(&inner, vec![]),
        };
        Ok(Typed::boolean(found, false).printed("exists()".into()))
    }

    fn any_match(&mut self, inner: &Resolved, conditions: Vec<Value>) -> Value {
        let (mark, conditions) = (fresh("exists"), [conditions, inner.correlation.clone()].concat());
        self.subqueries
            .insert(mark.clone(), Rc::new(Subquery { plan: inner.plan.clone(), conditions, mark: Some(mark.clone()) }));
        ident(mark)
    }

    /// As in Spark, the result is false where SQL's three-valued logic has null.
    pub(crate) fn in_subquery(
        &mut self,
        scope: Scope,
        values: &[Expr],
        query: &Relation,
        negated: bool,
    ) -> Result<Typed> {
        let values = self.expressions(scope, values)?;
        let inner = self.inner_query(scope.input, query)?.plainly_correlated("IN")?;
        if values.len() != inner.output.len() {
            let message =
                format!("IN compares {} values with a subquery of {} columns.", values.len(), inner.output.len());
            return Err(SparkError::analysis("DATATYPE_MISMATCH.IN_SUBQUERY_LENGTH_MISMATCH", message));
        }
        let sql = format!(
            "({} IN (listquery()))",
            values.iter().map(|value| value.sql.as_str()).collect::<Vec<_>>().join(", ")
        );
        let pairs = values.iter().zip(&inner.output).map(|(value, column)| {
            let (pair, _) = self.binder.unify(vec![value.clone(), column.typed()], "IN")?;
            self.binder.call("=", pair)
        });
        let equalities = pairs.collect::<Result<Vec<_>>>()?;
        let nullable = equalities.iter().any(|equality| equality.nullable);
        let equalities: Vec<_> = equalities.into_iter().map(|equality| equality.expr).collect();
        if !negated {
            return Ok(Typed::boolean(self.any_match(&inner, equalities), nullable).printed(sql));
        }
        let absent = match &values[..] {
            _ if !nullable => !self.any_match(&inner, equalities),
            // A hash join finds the equal values, and one aggregate tells whether a null might have been equal.
            [value] if inner.correlation.is_empty() => {
                let unequal = !self.any_match(&inner, equalities);
                let nullness = |value: &Typed| {
                    Typed::new(case(vec![(value.is_null(), lit(1))], Some(lit(0))), DataType::Integer, false)
                };
                let worst = self.binder.call("max", [nullness(&inner.output[0].typed())])?;
                let summary = self.group(inner, vec![], None, vec![Item::from(worst)], None)?;
                let worst = summary.output[0].typed();
                let nulls = self.only_value(summary, worst)?.expr + nullness(value).expr;
                unequal.and(nulls.gt(lit(0)).is_not_true())
            }
            _ => !self.any_match(&inner, equalities.into_iter().map(Value::is_not_false).collect()),
        };
        Ok(Typed::boolean(absent, nullable).printed(format!("(NOT {sql})")))
    }

    /// Joins in the subqueries whose columns `expr` uses.
    pub(crate) fn join_subqueries(&mut self, mut input: Resolved, expr: &Value) -> Result<Resolved> {
        for name in column_names(expr) {
            if has_column(&input.plan, &name) {
                continue;
            }
            let subquery = self
                .subqueries
                .get(&name)
                .cloned()
                .ok_or_else(|| correlated("an outer column that is not in a WHERE condition"))?;
            input = match &subquery.mark {
                None => self.join_subquery(input, &subquery, JoinType::Left)?,
                Some(mark) => self.join_subquery(input, &subquery, JoinType::LeftMark)?.map_plan(|plan| {
                    let mut columns: Vec<_> = plan
                        .schema()
                        .columns()
                        .into_iter()
                        .map(|column| (Value::Column(column.clone()), column.name))
                        .collect();
                    columns.last_mut().into_iter().for_each(|(_, name)| name.clone_from(mark));
                    plans::select(plan, columns)
                })?,
            };
        }
        Ok(input)
    }

    fn join_subquery(&mut self, mut input: Resolved, subquery: &Subquery, kind: JoinType) -> Result<Resolved> {
        for name in subquery.conditions.iter().flat_map(column_names).filter(|name| !has_column(&subquery.plan, name)) {
            input = self.join_subqueries(input, &ident(name))?;
        }
        if subquery.conditions.iter().any(|condition| plans::has_aggregate(condition) || plans::has_window(condition)) {
            return Err(SparkError::unsupported("an aggregate or window function before `IN` and a subquery"));
        }
        input.map_plan(|plan| plans::join(plan, subquery.plan.clone(), kind, subquery.conditions.clone()))
    }

    /// A condition that is just whether a subquery has a match needs only a semi join or an anti join.
    pub(crate) fn filter_by_subquery(&mut self, input: Resolved, mut condition: Value) -> Result<Resolved> {
        let (kind, column) = match &condition {
            Value::Not(inner) => (JoinType::LeftAnti, inner.try_as_col()),
            other => (JoinType::LeftSemi, other.try_as_col()),
        };
        match column
            .and_then(|column| self.subqueries.get(&column.name))
            .filter(|subquery| subquery.mark.is_some())
            .cloned()
        {
            Some(subquery) => self.join_subquery(input, &subquery, kind),
            None => self.prepare(input, vec![&mut condition])?.map_plan(|plan| plans::filter(plan, [condition])),
        }
    }

    /// The columns by which an operator must partition its rows to act on each outer row's own.
    ///
    /// They are the inner sides of the correlation's equalities, which are added to `computed` if need be.
    pub(crate) fn correlation_keys(
        &self,
        input: &mut Resolved,
        computed: &mut Vec<(Value, String)>,
    ) -> Result<Vec<String>> {
        let is_inner = |name: &String| has_column(&input.plan, name);
        let mut keys = vec![];
        for condition in input.correlation.iter_mut().filter(|condition| column_names(condition).iter().any(is_inner)) {
            let sides = match condition {
                Value::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
                    Some((left, right))
                }
                _ => None,
            };
            let inner = sides.and_then(|(left, right)| {
                let (inner, outer) =
                    if column_names(left).iter().any(is_inner) { (left, right) } else { (right, left) };
                (column_names(inner).iter().all(is_inner) && !column_names(outer).iter().any(is_inner)).then_some(inner)
            });
            let inner =
                inner.ok_or_else(|| correlated("an aggregate or limit over a condition other than `inner = outer`"))?;
            **inner = ident(&*keys.push_mut(as_column(std::mem::take(inner), "key", computed)));
        }
        Ok(keys)
    }

    /// The first `count` rows for each outer row.
    pub(crate) fn limit_each(&mut self, input: Resolved, count: i64) -> Result<Resolved> {
        let (mut input, mut computed) = (input.plainly_correlated("a limit")?, vec![]);
        let keys = self.correlation_keys(&mut input, &mut computed)?;
        let order = if let LogicalPlan::Sort(sort) = &input.plan { sort.expr.clone() } else { vec![] };
        if order.is_empty() && plans::is_sorted(&input.plan) {
            return Err(correlated("a limit that does not follow its ORDER BY"));
        }
        input.map_plan(|plan| {
            let (plan, number) =
                plans::number_rows(plans::extend(plan, computed)?, keys.iter().map(ident).collect(), order)?;
            plans::filter(plan, [number.lt_eq(lit(count as u64))])
        })
    }
}

//! Subqueries in expressions, as joins.
//!
//! In its expression a subquery leaves a placeholder: a call whose arguments are the values that it takes from the outer
//! query. So whatever rewrites the expression, as an aggregate does, rewrites those too. The join is made once the
//! relation that holds the expression is known. Only a scalar subquery with no outer columns stays an expression.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr as Value, LogicalPlan, ScalarUDF, ident, lit, scalar_subquery};
use firesteel_functions::{Typed, case};
use firesteel_plan::{DataType, Expr, Function, Literal, Relation, Result, SparkError};

use crate::decorrelate::{Decorrelation, has_one_row, reference};
use crate::outer::Correlation;
use crate::plans::{self, fresh, has_column, replace};
use crate::resolved::{Attributes, Resolved};
use crate::scope::Scope;
use crate::select::Item;
use crate::{Analyzer, with_stack};

/// What makes the column that a placeholder stands for.
pub enum Subquery {
    /// The plan has one row for each outer row, and the column is in it.
    Value(LogicalPlan, Attributes),
    /// Whether the plan has a row that meets the conditions, which follow the placeholder's other arguments.
    Exists(LogicalPlan, Attributes),
    /// The argument itself, which is random and so must be computed just once.
    Shared,
}

/// Any function of DataFusion's that we never emit will do.
fn marker() -> Arc<ScalarUDF> {
    datafusion::functions::core::arrow_typeof()
}

/// The column of a placeholder, and its arguments.
pub fn as_placeholder(expr: &Value) -> Option<(&str, &[Value])> {
    match expr {
        Value::ScalarFunction(ScalarFunction { func, args }) if *func == marker() => {
            Some((&args[0].try_as_col()?.name, &args[1..]))
        }
        _ => None,
    }
}

pub fn has_subquery(expr: &Value) -> bool {
    expr.exists(|expr| Ok(as_placeholder(expr).is_some())).unwrap_or(false)
}

/// The name and operands of `AND`, `OR` or `NOT`.
fn as_logic(expr: &Expr) -> Option<(&str, &[Expr])> {
    let Expr::Function(Function { name, arguments, .. }) = expr else { return None };
    matches!((name.as_str(), arguments.len()), ("and" | "or", 2) | ("not" | "!", 1)).then_some((name, arguments))
}

/// The sides of `x IN (query) = true` or `= false`.
fn as_truth_test(expr: &Expr) -> Option<(&Expr, bool)> {
    let Expr::Function(Function { name, arguments, .. }) = expr else { return None };
    let [test @ Expr::InSubquery { .. }, Expr::Literal(Literal::Boolean(value))] = &arguments[..] else { return None };
    matches!(name.as_str(), "=" | "==").then_some((test, *value))
}

/// Whether `expr` is an `IN` subquery, or logic over one.
pub fn tests_membership(expr: &Expr) -> bool {
    matches!(expr, Expr::InSubquery { .. })
        || as_truth_test(expr).is_some()
        || as_logic(expr).is_some_and(|(_, operands)| with_stack(|| operands.iter().any(tests_membership)))
}

pub fn not_allowed(condition: &str, message: impl Into<String>) -> SparkError {
    SparkError::analysis(format!("UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.{condition}"), message)
}

impl Correlation {
    fn printed(&self, function: &str) -> String {
        format!("{function}({})", self.mentions.join(", "))
    }
}

impl Analyzer<'_> {
    pub(crate) fn placeholder(&mut self, column: String, subquery: Subquery, arguments: Vec<Value>) -> Value {
        let call = marker().call([vec![ident(&column)], arguments].concat());
        self.subqueries.insert(column, Rc::new(subquery));
        call
    }

    pub(crate) fn scalar_subquery(&mut self, scope: Scope, query: &Relation) -> Result<Typed> {
        let (inner, correlation) = self.inner_query(scope, query)?;
        if inner.output.len() != 1 {
            let message =
                format!("A subquery that stands for a value must have one column, not {}.", inner.output.len());
            return Err(SparkError::analysis(
                "INVALID_SUBQUERY_EXPRESSION.SCALAR_SUBQUERY_RETURN_MORE_THAN_ONE_OUTPUT_COLUMN",
                message,
            ));
        }
        let sql = correlation.printed("scalarsubquery");
        Ok(self.only_value(inner, correlation)?.printed(sql))
    }

    /// The value in the one row that `inner` has for the outer row, or null if it has none.
    fn only_value(&mut self, mut inner: Resolved, correlation: Correlation) -> Result<Typed> {
        let Correlation { parameters, arguments, .. } = correlation;
        let data_type = inner.output[0].data_type().clone();
        if !parameters.is_empty() && !has_one_row(&inner.plan) {
            let b = &self.binder;
            let too_many = b.call(">", [b.call("count", [Typed::int(1)])?, Typed::long(1)])?;
            let error = ["SCALAR_SUBQUERY_TOO_MANY_ROWS", "A subquery that stands for a value gave more than one row."];
            let first = b.call("first", [inner.output[0].typed()])?;
            let value = b.call("when", [too_many, b.call("$raise", error.map(Typed::string))?, first])?;
            inner = self.select(inner, vec![Item::from(value)])?;
        }
        let column = fresh("value");
        let plan = plans::select(inner.plan, vec![(inner.output[0].typed().expr, column.clone())])?;
        let value = match parameters.is_empty() {
            true => scalar_subquery(Arc::new(plan)),
            false => self.placeholder(column, Subquery::Value(plan, parameters), arguments),
        };
        Ok(Typed::new(value, data_type, true))
    }

    pub(crate) fn exists(&mut self, scope: Scope, query: &Relation) -> Result<Typed> {
        let (inner, correlation) = self.inner_query(scope, query)?;
        let mut plan = &inner.plan;
        while matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Sort(_))
            || matches!(plan, LogicalPlan::Limit(_)) && matches!(plan.fetch(), Ok(Some(1..)))
        {
            plan = plan.inputs()[0];
        }
        let found = if correlation.parameters.is_empty() {
            let first = plans::select(plans::limit(plan.clone(), None, Some(1)), vec![(lit(1), fresh("value"))])?;
            scalar_subquery(Arc::new(first)).is_not_null()
        } else {
            self.any_match(plan, &correlation, vec![])
        };
        Ok(Typed::boolean(found, false).printed(correlation.printed("exists")))
    }

    fn any_match(&mut self, plan: &LogicalPlan, correlation: &Correlation, conditions: Vec<Value>) -> Value {
        let Correlation { parameters, arguments, .. } = correlation.clone();
        self.placeholder(fresh("exists"), Subquery::Exists(plan.clone(), parameters), [arguments, conditions].concat())
    }

    /// `NOT expr`. As in Spark it moves down to each `IN` subquery, where a null then counts as no match either.
    pub(crate) fn negation(&mut self, scope: Scope, expr: &Expr) -> Result<Typed> {
        let positive = |negated: &Typed| {
            negated.sql.strip_prefix("(NOT ").and_then(|sql| sql.strip_suffix(')')).unwrap_or_default().to_owned()
        };
        match (expr, as_logic(expr)) {
            (Expr::InSubquery { values, query }, _) => self.in_subquery(scope, values, query, true),
            _ if let Some((test, expected)) = as_truth_test(expr) => {
                let sql = format!("(NOT {})", self.expression(scope, expr)?.sql);
                Ok(if expected { self.negation(scope, test)? } else { self.expression(scope, test)? }.printed(sql))
            }
            (_, Some(("not" | "!", [inner]))) => {
                let value = self.expression(scope, inner)?;
                let sql = format!("(NOT (NOT {}))", value.sql);
                Ok(self.binder.cast(value, &DataType::Boolean)?.printed(sql))
            }
            (_, Some((name, [first, second]))) => {
                let [first, second] = [first, second].map(|side| with_stack(|| self.negation(scope, side)));
                let (first, second) = (first?, second?);
                let sql = format!("(NOT ({} {} {}))", positive(&first), name.to_uppercase(), positive(&second));
                Ok(self.binder.call(if name == "and" { "or" } else { "and" }, [first, second])?.printed(sql))
            }
            _ => self.expression(scope, expr).and_then(|value| self.binder.call("not", [value])),
        }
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
        let (inner, correlation) = self.inner_query(scope, query)?;
        if values.len() != inner.output.len() {
            let message =
                format!("IN compares {} values with a subquery of {} columns.", values.len(), inner.output.len());
            return Err(SparkError::analysis("DATATYPE_MISMATCH.IN_SUBQUERY_LENGTH_MISMATCH", message));
        }
        let tested = match &values[..] {
            [value] => value.clone(),
            _ => {
                let name = |(at, value): (usize, &Typed)| value.name.clone().unwrap_or(format!("_{at}"));
                let names = values.iter().enumerate().map(name).map(|name| Typed::string(&name).printed(name));
                self.binder
                    .call("named_struct", names.zip(values.clone()).flat_map(<[_; 2]>::from).collect::<Vec<_>>())?
            }
        };
        let sql = format!("({} IN ({}))", tested.sql, correlation.printed("listquery"));
        let pairs = values.iter().zip(&inner.output).map(|(value, column)| {
            let (pair, _) = self.binder.unify(vec![value.clone(), column.typed()], "IN").map_err(|error| {
                SparkError::analysis("DATATYPE_MISMATCH.IN_SUBQUERY_DATA_TYPE_MISMATCH", error.message)
            })?;
            // Spark does not pad `CHAR` columns here.
            self.binder.call("=", Vec::from_iter(pair.into_iter().map(|side| Typed { char_length: None, ..side })))
        });
        let equalities = pairs.collect::<Result<Vec<_>>>()?;
        let nullable = equalities.iter().any(|equality| equality.nullable);
        if tested.as_constant().is_some_and(|value| value.is_null()) {
            let is_empty = !self.any_match(&inner.plan, &correlation, vec![]);
            let sql = if negated { format!("(NOT {sql})") } else { sql };
            return Ok(Typed::boolean(case(vec![(is_empty, lit(negated))], None), true).printed(sql));
        } else if !negated {
            let equalities = equalities.into_iter().map(|equality| equality.expr).collect();
            return Ok(Typed::boolean(self.any_match(&inner.plan, &correlation, equalities), nullable).printed(sql));
        }
        let absent = match &equalities[..] {
            // A hash join finds the equal values, and one aggregate tells whether a null might have been equal.
            [equality] if nullable && correlation.parameters.is_empty() => {
                let unequal = !self.any_match(&inner.plan, &correlation, vec![equality.expr.clone()]);
                let nullness = |value: &Typed| {
                    Typed::new(case(vec![(value.is_null(), lit(1))], Some(lit(0))), DataType::Integer, false)
                };
                let worst = self.binder.call("max", [nullness(&inner.output[0].typed())])?;
                let summary = self.select(inner, vec![Item::from(worst)])?;
                let nulls = self.only_value(summary, correlation)?.expr + nullness(&values[0]).expr;
                unequal.and(nulls.gt(lit(0)).is_not_true())
            }
            _ => {
                let may_hold = |test: Typed| if test.nullable { test.expr.is_not_false() } else { test.expr };
                !self.any_match(&inner.plan, &correlation, equalities.into_iter().map(may_hold).collect())
            }
        };
        Ok(Typed::boolean(absent, nullable).printed(format!("(NOT {sql})")))
    }

    /// Joins in the subqueries of `expr`, which is left with their columns, and marks the parameters in it as such.
    pub(crate) fn join_subqueries(&mut self, mut plan: LogicalPlan, expr: &mut Value) -> Result<LogicalPlan> {
        if self.subqueries.is_empty() && self.outer.is_empty() {
            return Ok(plan);
        }
        *expr = replace(std::mem::take(expr), &mut |expr| {
            let Some((column, arguments)) = as_placeholder(expr) else {
                return Ok(expr
                    .try_as_col()
                    .and_then(|column| self.parameter(&column.name))
                    .map(|own| reference(&own)));
            };
            if !has_column(&plan, column) {
                plan = self.join_subquery(std::mem::take(&mut plan), column, arguments, JoinType::LeftMark)?;
            }
            Ok(Some(ident(column)))
        })?;
        Ok(plan)
    }

    /// `kind` is the join for a test of existence.
    fn join_subquery(
        &mut self,
        mut outer: LogicalPlan,
        column: &str,
        arguments: &[Value],
        kind: JoinType,
    ) -> Result<LogicalPlan> {
        let mut arguments = arguments.to_vec();
        for argument in &mut arguments {
            outer = self.join_subqueries(outer, argument)?;
        }
        let outer = plans::evaluate_windows(outer, arguments.iter_mut().collect())?;
        let subquery =
            self.subqueries.get(column).cloned().ok_or_else(|| SparkError::internal("a subquery is lost"))?;
        let (plan, parameters, kind) = match &*subquery {
            Subquery::Shared => return plans::extend(outer, vec![(arguments.remove(0), column.to_owned())]),
            Subquery::Value(plan, parameters) => (plan, parameters, JoinType::Inner),
            Subquery::Exists(plan, parameters) => (plan, parameters, kind),
        };
        let conditions = arguments.split_off(parameters.len());
        let joined = Decorrelation { analyzer: self, outer: &outer, parameters, arguments: &arguments }
            .join(plan, kind, conditions)?;
        if kind != JoinType::LeftMark {
            return Ok(joined);
        }
        let names = outer.schema().fields().iter().map(|field| field.name().clone()).chain([column.to_owned()]);
        let columns = joined.schema().columns().into_iter().map(Value::Column).zip(names).collect();
        plans::select(joined, columns)
    }

    /// A condition that is just whether a subquery has a match needs only a semi join or an anti join.
    pub(crate) fn filter_by_subquery(&mut self, input: Resolved, mut condition: Value) -> Result<Resolved> {
        let (kind, test) = match &condition {
            Value::Not(inner) => (JoinType::LeftAnti, inner.as_ref()),
            other => (JoinType::LeftSemi, other),
        };
        match as_placeholder(test) {
            Some((column, arguments))
                if matches!(self.subqueries.get(column).map(Rc::as_ref), Some(Subquery::Exists(..))) =>
            {
                input.map_plan(|plan| self.join_subquery(plan, column, arguments, kind))
            }
            _ => self.prepare(input, vec![&mut condition])?.map_plan(|plan| plans::filter(plan, [condition])),
        }
    }
}

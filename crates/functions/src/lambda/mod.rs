//! Functions that take a lambda.
//!
//! A call is DataFusion's higher-order function, so the optimiser and the codec see into the body as into any other
//! expression. Each function is one of a few [`Loop`]s over an array. Maps and pairs of arrays become arrays of structs
//! first, whose fields are the parameters.

mod kernel;

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::{Expr, HigherOrderUDF};
use firesteel_plan::{DataType, Result, SparkError};
pub(crate) use kernel::HigherOrder;
use kernel::Loop;

use crate::binder::Bind;
use crate::coercion::same_structure;
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::types::to_arrow;
use crate::{Binder, PythonUdf, Typed};

/// How many of a function's arguments come before its lambdas. `None` if it takes no lambda.
pub fn values_before_lambdas(name: &str) -> Option<usize> {
    match name {
        "transform" | "filter" | "exists" | "forall" | "array_sort" => Some(1),
        "transform_keys" | "transform_values" | "map_filter" => Some(1),
        "aggregate" | "reduce" | "zip_with" | "map_zip_with" => Some(2),
        _ => None,
    }
}

pub(crate) fn register(r: &mut Registry) {
    r.rule("transform", |b, [array, lambda]| transform(b, b.name, &[array], lambda));
    r.rule("zip_with", |b, [left, right, lambda]| transform(b, b.name, &[left, right], lambda));
    r.rule("filter map_filter", |b, [value, lambda]| {
        let (values, lambda) = ([value], predicate(b, lambda)?);
        let array = elements(b, b.name, &values)?;
        let kept = call(b, b.name, Loop::Filter, &values, vec![lambda], array.data_type)?;
        if b.name == "filter" { Ok(kept) } else { b.call("$as_map", [kept]) }
    });
    r.rule("exists forall", |b, [array, lambda]| {
        let (nullable, decisive) = (array.nullable || lambda.nullable, b.name == "exists");
        let lambdas = vec![predicate(b, lambda)?];
        Ok(call(b, b.name, Loop::Search(decisive), &[array], lambdas, DataType::Boolean)?.with_nullable(nullable))
    });
    r.rule("array_sort", |b, [array, comparator]| {
        if comparator.data_type != DataType::Integer {
            let message = format!("A comparator must give an INT, not {}.", comparator.data_type.sql());
            return Err(mismatch("UNEXPECTED_RETURN_TYPE", message));
        }
        let result = array.data_type.clone();
        call(b, b.name, Loop::Sort, &[array], vec![comparator], result)
    });
    r.rule("aggregate reduce", |b, [array, start, merge]| {
        let state = b.lambda_variables(b.name, &[array.clone(), start.clone()], 0, 0)?.0.swap_remove(0);
        b.call(b.name, [array, start, merge, lambda(std::slice::from_ref(&state), state.clone())?])
    })
    .prints_itself();
    r.rule("aggregate reduce", |b, [array, start, merge, finish]| {
        let state = start.data_type.as_nullable();
        if !same_structure(&state, &merge.data_type) && merge.data_type != DataType::Null {
            return Err(b.wrong_type(&merge, &format!("a lambda that gives {}, as the start is", state.sql())));
        }
        let (nullable, result) = (array.nullable || finish.nullable, finish.data_type.clone());
        let lambdas = vec![with_body(merge, |_, body| b.cast(body, &state))?, finish];
        Ok(call(b, b.name, Loop::Fold, &[array, start], lambdas, result)?.with_nullable(nullable))
    });
    r.rule("transform_keys transform_values", |b, [map, lambda]| map_entries(b, &[map], lambda));
    r.rule("map_zip_with", |b, [left, right, lambda]| map_entries(b, &[left, right], lambda));
}

impl Binder {
    /// The variables that a function offers to its lambda at `position`, and how many of them the lambda must take.
    /// `depth` counts the variables around the call. They are named by it, so that equal calls compare equal.
    pub fn lambda_variables(
        &self,
        name: &str,
        values: &[Typed],
        position: usize,
        depth: usize,
    ) -> Result<(Vec<Typed>, usize)> {
        let DataType::Array { element, contains_null } = elements(self, name, values)?.data_type else {
            return Err(SparkError::internal("a lambda has no array"));
        };
        let own = (element.as_ref().clone(), contains_null);
        let offered = match (name, *element) {
            ("transform" | "filter", _) => vec![own, (DataType::Integer, false)],
            ("array_sort", _) => vec![own.clone(), own],
            ("aggregate" | "reduce", _) => {
                let state = (values[1].data_type.as_nullable(), true);
                if position == 0 { vec![state, own] } else { vec![state] }
            }
            (_, DataType::Struct(row)) if spreads(name) => {
                row.fields.into_iter().map(|field| (field.data_type, field.nullable)).collect()
            }
            _ => vec![own],
        };
        let least = offered.len() - usize::from(matches!(name, "transform" | "filter"));
        let variables = offered
            .into_iter()
            .zip(depth..)
            .map(|((data_type, nullable), at)| variable(format!("x{at}"), data_type, nullable));
        Ok((variables.collect(), least))
    }

    /// `transform`, for other functions' rules.
    pub(crate) fn each(&self, array: Typed, body: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
        let values = [array];
        let own = self.lambda_variables("transform", &values, 0, 0)?.0.swap_remove(0);
        let own = variable("element".into(), own.data_type, own.nullable);
        transform(self, "transform", &values, lambda(std::slice::from_ref(&own), body(own.clone())?)?)
    }
}

fn field(data_type: &DataType) -> FieldRef {
    Arc::new(Field::new("", to_arrow(data_type), true))
}

fn variable(name: String, data_type: DataType, nullable: bool) -> Typed {
    let expr = Expr::LambdaVariable(LambdaVariable::new(name, Some(field(&data_type))));
    Typed::new(expr, data_type, nullable).printed("namedlambdavariable()".into())
}

/// A lambda as a function's argument. It has the type of its body.
pub fn lambda(variables: &[Typed], body: Typed) -> Result<Typed> {
    let is_own = |expr: &Expr| Ok(variables.iter().any(|variable| variable.expr == *expr));
    let mut refusal = None;
    let found = body.expr.exists(|expr| {
        refusal = match expr {
            Expr::ScalarFunction(call) if PythonUdf::of(&call.func).is_some() => {
                Some(("UNSUPPORTED_FEATURE.LAMBDA_FUNCTION_WITH_PYTHON_UDF", "A Python function"))
            }
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                Some(("MISSING_ATTRIBUTES.RESOLVED_ATTRIBUTE_MISSING_FROM_INPUT", "An aggregate or window function"))
            }
            _ => None,
        };
        Ok(refusal.is_some() && expr.exists(is_own)?)
    });
    if let (true, Some((condition, what))) = (found.or_spark()?, refusal) {
        let message = format!("{what} cannot use a lambda's variable. Use `explode` to give each element a row.");
        return Err(SparkError::analysis(condition, message));
    }
    let sql = format!("lambdafunction({}{})", body.sql, ", namedlambdavariable()".repeat(variables.len()));
    let names = variables.iter().map(|variable| variable.expr.to_string()).collect();
    Ok(Typed::new(Expr::Lambda(Lambda::new(names, body.expr)), body.data_type, body.nullable).printed(sql))
}

/// The same lambda with another body. `change` gets the variables' names and the old body.
fn with_body(lambda: Typed, change: impl FnOnce(&[String], Typed) -> Result<Typed>) -> Result<Typed> {
    let Expr::Lambda(Lambda { params, body }) = lambda.expr else {
        return Err(SparkError::internal("a function got no lambda"));
    };
    let body = change(&params, Typed { expr: *body, ..lambda })?;
    Ok(Typed { expr: Expr::Lambda(Lambda::new(params, body.expr)), ..body })
}

fn predicate(b: &Bind, lambda: Typed) -> Result<Typed> {
    match lambda.data_type {
        DataType::Boolean | DataType::Null => with_body(lambda, |_, body| b.cast(body, &DataType::Boolean)),
        _ => Err(b.wrong_type(&lambda, "a lambda that gives BOOLEAN")),
    }
}

/// Whether the function's parameters are the fields of its [`elements`].
fn spreads(name: &str) -> bool {
    matches!(name, "zip_with" | "map_zip_with" | "map_filter" | "transform_keys" | "transform_values")
}

/// The array that a function loops over.
fn elements(b: &Binder, name: &str, values: &[Typed]) -> Result<Typed> {
    let wants_maps = spreads(name) && name != "zip_with";
    let fits = |value: &&Typed| match value.data_type {
        DataType::Array { .. } => !wants_maps,
        DataType::Map { .. } => wants_maps,
        _ => false,
    };
    if let Some(wrong) = values.iter().take(if spreads(name) { 2 } else { 1 }).find(|value| !fits(value)) {
        let (wanted, found) = (if wants_maps { "a map" } else { "an array" }, wrong.data_type.sql());
        return Err(mismatch(
            "UNEXPECTED_INPUT_TYPE",
            format!("`{name}` needs {wanted}, but \"{}\" is {found}.", wrong.sql),
        ));
    }
    match name {
        "zip_with" => b.call("arrays_zip", values),
        "map_zip_with" => b.call("$zip_maps", values),
        _ if wants_maps => b.call("map_entries", values),
        _ => Ok(values[0].clone()),
    }
}

fn call(
    b: &Binder,
    name: &str,
    action: Loop,
    values: &[Typed],
    lambdas: Vec<Typed>,
    result: DataType,
) -> Result<Typed> {
    let offered = |position| {
        let variables = b.lambda_variables(name, values, position, 0)?.0;
        Ok(variables.into_iter().map(|variable| variable.data_type).collect())
    };
    let parameters = (0..lambdas.len()).map(offered).collect::<Result<_>>()?;
    let function =
        HigherOrder { name: name.into(), action, spreads: spreads(name), parameters, result: result.clone() };
    let (array, start) = (elements(b, name, values)?, values.get(1).filter(|_| action == Loop::Fold).cloned());
    let nullable = array.nullable;
    let arguments = [array].into_iter().chain(start).chain(lambdas).map(|argument| argument.expr).collect();
    let function = HigherOrderFunction::new(Arc::new(HigherOrderUDF::new_from_impl(function)), arguments);
    Ok(Typed::new(Expr::HigherOrderFunction(function), result, nullable))
}

fn transform(b: &Binder, name: &str, values: &[Typed], lambda: Typed) -> Result<Typed> {
    let result = DataType::array(lambda.data_type.clone(), lambda.nullable);
    call(b, name, Loop::Transform, values, vec![lambda], result)
}

/// A map whose keys, or else whose values, are what the lambda gives.
fn map_entries(b: &Bind, maps: &[Typed], lambda: Typed) -> Result<Typed> {
    let kept = usize::from(b.name == "transform_keys");
    let own = b.lambda_variables(b.name, maps, 0, 0)?.0.swap_remove(kept);
    let lambda = with_body(lambda, |names, body| {
        let mut entry = [variable(names[kept].clone(), own.data_type, own.nullable), body];
        entry.rotate_left(kept);
        b.call("struct", entry)
    })?;
    b.call(if kept == 1 { "map_from_entries" } else { "$as_map" }, [transform(b, b.name, maps, lambda)?])
}

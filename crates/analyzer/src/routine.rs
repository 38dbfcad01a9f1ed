//! Functions that SQL defines, whose bodies take the place of their calls, and session variables.

use std::sync::Arc;

use firesteel_functions::{Typed, function_kind};
use firesteel_plan::parser::parse_expression;
use firesteel_plan::{DataType, Expr, Function, Result, Routine, RoutineBody, SparkError, StructField, session_name};

use crate::Analyzer;
use crate::leaves::one_row;
use crate::plans::{has_aggregate, has_window};
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::Item;

/// A call whose function's body is being analysed.
pub struct Call {
    pub routine: Arc<Routine>,
    arguments: Vec<Typed>,
    /// How many queries are around the caller.
    depth: usize,
}

impl Analyzer<'_> {
    pub(crate) fn routine(&self, function: &Function) -> Result<Option<Arc<Routine>>> {
        if function_kind(&function.name).is_some() || function.name.eq_ignore_ascii_case("range") {
            return Ok(None);
        }
        let name = Vec::from_iter(function.name.split('.').map(str::to_owned));
        match (self.calls.last().and_then(|call| call.routine.database.clone()), &name[..]) {
            (Some(home), [name]) => self.catalog.routine(&[home, name.clone()]),
            _ => self.catalog.routine(&name),
        }
    }

    /// Whether the nearest outer query, if there is one, is a caller's, whose columns a function's body cannot see.
    pub(crate) fn is_atop_body(&self) -> bool {
        self.calls.last().is_some_and(|call| call.depth == self.outer.len())
    }

    /// A parameter of the function around it, or else a variable. A column of the same name wins over both.
    pub(crate) fn parameter_or_variable(&self, name: &[String]) -> Result<Option<Typed>> {
        for length in 1..=name.len().min(3) {
            let (head, last) = (&name[..length], &name[length - 1]);
            let value = match self.calls.last() {
                Some(Call { routine, arguments, depth }) => {
                    let is_own =
                        length == 1 || routine.name.last().is_some_and(|own| self.binder.same_name(own, &head[0]));
                    let at =
                        routine.parameters.iter().position(|field| is_own && self.binder.same_name(&field.name, last));
                    at.map(|at| arguments[at].clone()).map(|value| match self.outer.get(*depth) {
                        Some(outer) if value.as_constant().is_none() => outer.parameter(value.into()).typed,
                        _ => value,
                    })
                }
                None => session_name(head).and_then(|name| self.catalog.variable(name)),
            };
            if let Some(value) = value {
                return self
                    .fields(
                        Typed { name: Some(last.clone()), sql: last.clone(), is_literal: false, ..value },
                        &name[length..],
                    )
                    .map(Some);
            }
        }
        Ok(None)
    }

    pub(crate) fn scalar_routine(&mut self, scope: Scope, routine: Arc<Routine>, function: &Function) -> Result<Typed> {
        let RoutineBody::Scalar(body) = &routine.body else { return Err(misused(&routine, "SCALAR")) };
        crate::aggregate_call::check_clauses(function, false)?;
        let arguments = self.bind_arguments(scope, &routine, function)?;
        let is_named = function.arguments.iter().any(|argument| matches!(argument, Expr::NamedArgument { .. }));
        let shown = if is_named { arguments.len() } else { function.arguments.len() };
        let texts: Vec<_> = arguments.iter().take(shown).map(|value| value.sql.as_str()).collect();
        let sql = format!("{}({})", routine.name.join("."), texts.join(", "));
        // A subquery in the body may be joined to the caller's rows, but it cannot name their columns.
        let mut hidden = scope.input.clone();
        hidden.output =
            hidden.output.iter().map(|attribute| attribute.with(|own| own.field.name = "\0".into())).collect();
        let spans_rows = |value: &Typed| has_aggregate(&value.expr) || has_window(&value.expr);
        let is_given_rows = arguments.iter().any(spans_rows);
        let value = self.within(&routine, arguments, |this| this.expression(Scope::of(&hidden.sealed()), body))?;
        if spans_rows(&value) && !is_given_rows {
            let message = "A function's body sees one row. Put its aggregate or window in a subquery.";
            return Err(SparkError::analysis("USER_DEFINED_FUNCTIONS.CANNOT_CONTAIN_COMPLEX_FUNCTIONS", message));
        }
        let returns = routine.returns.clone().unwrap_or(value.data_type.clone());
        Ok(self.binder.cast(value, &returns)?.printed(sql))
    }

    pub(crate) fn table_routine(&mut self, routine: Arc<Routine>, function: &Function) -> Result<Resolved> {
        let RoutineBody::Table(body) = &routine.body else { return Err(misused(&routine, "TABLE")) };
        let arguments = self.bind_arguments(Scope::of(&one_row()), &routine, function)?;
        let mut rows = self.within(&routine, arguments, |this| this.relation(body))?;
        if let Some(DataType::Struct(schema)) = &routine.returns {
            if schema.fields.len() != rows.output.len() {
                let message = format!(
                    "The function declares {} columns, and returns {}.",
                    schema.fields.len(),
                    rows.output.len()
                );
                return Err(SparkError::analysis("USER_DEFINED_FUNCTIONS.RETURN_COLUMN_COUNT_MISMATCH", message));
            }
            let column = |(item, field): (Item, &StructField)| {
                Ok(Item::named(self.binder.cast(item.typed, &field.data_type)?, &field.name))
            };
            let items = rows.items().into_iter().zip(&schema.fields).map(column).collect::<Result<_>>()?;
            rows = self.project(rows, items)?;
        }
        Ok(rows.qualified(&routine.name))
    }

    fn within<T>(
        &mut self,
        routine: &Arc<Routine>,
        arguments: Vec<Typed>,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.calls.iter().any(|call| call.routine.name == routine.name) {
            let message = format!("The function `{}` would call itself.", routine.name.join("."));
            return Err(SparkError::analysis("CYCLIC_FUNCTION_REFERENCE", message));
        }
        let definitions = self.definitions.take();
        let lambda_names: Vec<_> = self.variables.iter_mut().map(|variable| variable.name.take()).collect();
        self.calls.push(Call { routine: routine.clone(), arguments, depth: self.outer.len() });
        let result = body(self);
        self.calls.pop();
        self.variables.iter_mut().zip(lambda_names).for_each(|(variable, name)| variable.name = name);
        self.definitions = definitions;
        result
    }

    /// A value for each parameter.
    fn bind_arguments(&mut self, scope: Scope, routine: &Routine, function: &Function) -> Result<Vec<Typed>> {
        let (name, parameters) = (&function.name, &routine.parameters);
        let wrong_number = || {
            let message =
                format!("`{name}` has {} parameters, and got {}.", parameters.len(), function.arguments.len());
            SparkError::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", message)
        };
        let mut given = vec![None; parameters.len()];
        for (position, argument) in function.arguments.iter().enumerate() {
            let (at, value) = match argument {
                Expr::NamedArgument { key, value } => {
                    let unknown = || {
                        SparkError::analysis(
                            "UNRECOGNIZED_PARAMETER_NAME",
                            format!("`{name}` has no parameter `{key}`."),
                        )
                    };
                    (
                        parameters
                            .iter()
                            .position(|field| self.binder.same_name(&field.name, key))
                            .ok_or_else(unknown)?,
                        &**value,
                    )
                }
                _ => (position, argument),
            };
            if given.get_mut(at).ok_or_else(wrong_number)?.replace(value.clone()).is_some() {
                let message = format!("`{name}` got two values for `{}`.", parameters[at].name);
                return Err(SparkError::analysis(
                    "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.BOTH_POSITIONAL_AND_NAMED",
                    message,
                ));
            }
        }
        let value = |(given, field): (Option<Expr>, &StructField)| {
            let default = || parse_expression(&field.note(StructField::DEFAULT).ok_or_else(wrong_number)?);
            let value = self.expression(scope, &given.map_or_else(default, Ok)?)?;
            if value.expr.is_volatile() {
                return Err(SparkError::unsupported("a random value as an argument of a SQL function"));
            }
            let sql = value.sql.clone();
            Ok(self.binder.cast(value, &field.data_type)?.printed(sql))
        };
        given.into_iter().zip(parameters).map(value).collect()
    }
}

fn misused(routine: &Routine, wanted: &str) -> SparkError {
    match &routine.body {
        RoutineBody::JavaClass(class) => {
            SparkError::unsupported(format!("functions in Java classes, such as {class},"))
        }
        _ => {
            let message = format!("`{}` is not a {} function.", routine.name.join("."), wanted.to_lowercase());
            SparkError::analysis(format!("NOT_A_{wanted}_FUNCTION"), message)
        }
    }
}

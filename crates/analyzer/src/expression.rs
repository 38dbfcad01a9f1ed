//! Resolves expressions.
//!
//! Aggregates, window functions and the results of subqueries stay where they were written. The relation that holds the
//! expression takes them out.

use firesteel_functions::cast::Mode;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{FunctionKind, Typed, function_kind, values_before_lambdas};
use firesteel_plan::{CastMode, Expr, Function, Literal, Result, SortOrder, SparkError};

use crate::aggregate_call::check_clauses;
use crate::plans::has_more_nodes;
use crate::scope::Scope;
use crate::select::Item;
use crate::subquery::tests_membership;
use crate::{Analyzer, with_stack};

/// Functions that SQL may name without parentheses.
const BARE_FUNCTIONS: [&str; 4] = ["current_date", "current_timestamp", "current_time", "localtime"];

/// Functions that only DataFrames have, so that users may define their own by these names.
const NOT_IN_SQL: [&str; 2] = ["product", "collect_top_k"];

/// Random functions, each with the number of arguments that come before its seed.
const SEEDED: &[(&str, usize)] =
    &[("rand", 0), ("randn", 0), ("random", 0), ("uuid", 0), ("randstr", 1), ("uniform", 2), ("shuffle", 1)];

/// What Spark's `SHOW FUNCTIONS` lists, to tell a function that we lack from a misspelt one.
const SPARK_FUNCTIONS: &str = include_str!("spark_functions.txt");

/// Aliases and some functions repeat an argument, so an expression can double at each level.
const MAX_NODES: usize = 200_000;
const CHAINED: [&str; 7] = ["+", "-", "*", "and", "or", "concat", "when"];

impl Analyzer<'_> {
    pub(crate) fn expression(&mut self, scope: Scope, expr: &Expr) -> Result<Typed> {
        let value = with_stack(|| self.by_form(scope, expr))?;
        // Operators repeat nothing, and come in chains too long to measure at each step.
        let is_operator = matches!(expr, Expr::Function(function) if CHAINED.contains(&function.name.as_str()));
        if !is_operator && has_more_nodes(&value.expr, MAX_NODES) {
            let message =
                format!("An expression expands to more than {MAX_NODES} terms. Compute its parts as columns first.");
            return Err(SparkError::analysis("PLAN_TOO_DEEP", message));
        }
        Ok(value)
    }

    fn by_form(&mut self, scope: Scope, expr: &Expr) -> Result<Typed> {
        match expr {
            Expr::Literal(literal) => Typed::literal(literal, self.binder.zone),
            Expr::TypedLiteral { data_type, text, origin } => {
                self.binder.typed_literal(data_type.as_ref(), text).map_err(|error| error.at(*origin))
            }
            Expr::Attribute { name, plan_id, origin } => {
                Ok(self.attribute(scope, name, *plan_id).map_err(|error| error.at(*origin))?.typed)
            }
            Expr::Alias { expr, name, .. } => {
                let (value, name) = (self.expression(scope, expr)?, name.concat());
                Ok(Typed { sql: format!("{} AS {name}", value.sql), name: Some(name), is_literal: false, ..value })
            }
            Expr::Cast { expr, data_type, mode, origin } => {
                let value = self.expression(scope, expr)?;
                let (keyword, mode) = match mode {
                    CastMode::Session => ("CAST", self.binder.mode),
                    CastMode::Legacy => ("CAST", Mode::Legacy),
                    CastMode::Ansi => ("CAST", Mode::Ansi),
                    CastMode::Try => ("TRY_CAST", Mode::Try),
                };
                let sql = match data_type.is_nested() {
                    true => value.sql.clone(),
                    false => format!("{keyword}({} AS {})", value.sql, data_type.without_lengths().sql()),
                };
                let cast = self.binder.at(*origin).with_mode(mode).cast(value, data_type);
                Ok(cast.map_err(|error| error.at(*origin))?.printed(sql))
            }
            Expr::Function(function) => self.function(scope, function).map_err(|error| error.at(function.origin)),
            Expr::Window { function, window } if let Some(call) = self.python_aggregate(function) => {
                self.python_window(scope, call, window)
            }
            Expr::TableArgument(_) => Err(SparkError::analysis(
                "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.UNSUPPORTED_TABLE_ARGUMENT",
                "Only a Python table function takes a table as an argument.",
            )),
            Expr::Window { function, window } => self.window(scope.within("WINDOW"), function, window),
            Expr::ExtractValue { child, extraction, origin } => {
                let (value, key) = (self.expression(scope, child)?, self.expression(scope, extraction)?);
                self.binder.at(*origin).extract(value, key).map_err(|error| error.at(*origin))
            }
            Expr::UpdateFields { child, field, value } => {
                let child = self.expression(scope, child)?;
                let value = value.as_ref().map(|value| self.expression(scope, value)).transpose()?;
                self.binder.update_field(child, field, value)
            }
            Expr::PythonUdf { udf, arguments } => self.python(scope, udf, arguments),
            Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery { .. } if !self.variables.is_empty() => {
                Err(crate::lambda::subquery_in_lambda())
            }
            Expr::ScalarSubquery(query) => self.scalar_subquery(scope, query),
            Expr::Exists(query) => self.exists(scope, query),
            Expr::InSubquery { values, query } => self.in_subquery(scope, values, query, false),
            Expr::Star(_) | Expr::Regex { .. } => Err(SparkError::analysis(
                "INVALID_USAGE_OF_STAR_OR_REGEX",
                "`*` stands for several columns, where just one can go.",
            )),
            Expr::NamedArgument { key, .. } => Err(SparkError::unsupported(format!("the named argument `{key}`"))),
            Expr::Lambda { .. } => Err(crate::lambda::misplaced_lambda()),
            Expr::SortOrder(_) => Err(SparkError::unsupported("`asc` or `desc` on anything but a sort key")),
        }
    }

    pub(crate) fn attribute(&self, scope: Scope, name: &[String], plan_id: Option<i64>) -> Result<Item> {
        if let Some(variable) = self.variable(name).filter(|_| plan_id.is_none()) {
            return variable.map(Item::from);
        }
        let lookup = if self.is_atop_body() { Self::lookup_own } else { Self::lookup };
        match (lookup(self, scope, name, plan_id)?, name) {
            (Some(item), _) => Ok(item),
            (None, [name]) if BARE_FUNCTIONS.contains(&name.to_lowercase().as_str()) => {
                self.binder.call(&name.to_lowercase(), []).map(Item::from)
            }
            (None, [name]) if name.eq_ignore_ascii_case("grouping__id") => {
                Ok(Item::named(crate::aggregate::grouping("grouping_id", vec![]), name))
            }
            (None, [name]) if ["current_user", "session_user", "user"].contains(&name.to_lowercase().as_str()) => {
                self.binder.call("current_user", []).map(Item::from)
            }
            _ if let (None, Some(value)) = (plan_id, self.parameter_or_variable(name)?) => Ok(value.into()),
            _ => Err(self.unresolved(scope, name, plan_id)),
        }
    }

    /// Resolves a list in which `*` stands for the columns.
    pub(crate) fn expressions(&mut self, scope: Scope, exprs: &[Expr]) -> Result<Vec<Typed>> {
        let mut values = vec![];
        for expr in exprs {
            match expr {
                Expr::Star(star) => values.extend(self.expand(scope, star)?.into_iter().map(|item| item.typed)),
                Expr::Regex { pattern, table } => {
                    values
                        .extend(self.matching(scope.input, table, pattern)?.iter().map(|attribute| attribute.typed()));
                }
                _ => values.push(self.expression(scope, expr)?),
            }
        }
        Ok(values)
    }

    /// The value, whether it ascends, and whether nulls come first.
    pub(crate) fn sort_key(&mut self, scope: Scope, key: &SortOrder) -> Result<(Typed, bool, bool)> {
        Ok((self.expression(scope, &key.expr)?, key.ascending, key.nulls_first))
    }

    pub(crate) fn arguments(&mut self, scope: Scope, function: &Function) -> Result<Vec<Typed>> {
        check_clauses(function, function_kind(&function.name) == Some(FunctionKind::Aggregate))?;
        match &function.arguments[..] {
            [Expr::Star(star)]
                if function.name.eq_ignore_ascii_case("count") && !function.distinct && star.target.is_empty() =>
            {
                Ok(vec![Typed::literal(&Literal::Integer(1), self.binder.zone)?])
            }
            [Expr::Star(star)]
                if function.name.eq_ignore_ascii_case("count") && !function.distinct && star.plan_id.is_none() =>
            {
                let message = "`count(table.*)` is ambiguous. Write `count(*)`, or list the columns.";
                Err(SparkError::analysis("INVALID_USAGE_OF_STAR_WITH_TABLE_IDENTIFIER_IN_COUNT", message))
            }
            arguments if arguments.iter().any(|argument| matches!(argument, Expr::NamedArgument { .. })) => {
                let keyed = arguments.iter().map(|argument| match argument {
                    Expr::NamedArgument { key, value } => Ok((Some(key.as_str()), self.expression(scope, value)?)),
                    _ => Ok((None, self.expression(scope, argument)?)),
                });
                let keyed = keyed.collect::<Result<_>>()?;
                self.binder.arrange(&function.name.to_lowercase(), keyed)
            }
            arguments => self.expressions(scope, arguments),
        }
    }

    fn function(&mut self, scope: Scope, function: &Function) -> Result<Typed> {
        if !function.name.starts_with(char::is_alphabetic)
            && let Some(star) = function.arguments.iter().find(|argument| matches!(argument, Expr::Star(_)))
        {
            return self.expression(scope, star);
        }
        let name = function.name.to_lowercase();
        let (kind, registered) = (function_kind(&name), self.registered(&function.name));
        let kind = kind.filter(|_| function.origin.line == 0 || !NOT_IN_SQL.contains(&name.as_str()));
        if kind.is_some() || registered.is_some() {
            check_clauses(function, registered.is_none() && kind == Some(FunctionKind::Aggregate))?;
        }
        match (kind, name.as_str(), &function.arguments[..]) {
            _ if let Some(udf) = registered => self.python(scope, &udf, &function.arguments),
            (_, "not" | "!", [operand]) if tests_membership(operand) => self.negation(scope, operand),
            (_, "=" | "==", [operand @ Expr::InSubquery { .. }, Expr::Literal(Literal::Boolean(false))]) => {
                let sql = format!("({} = false)", self.expression(scope, operand)?.sql);
                Ok(self.negation(scope, operand)?.printed(sql))
            }
            (_, "window" | "session_window", _) => self.time_window(scope, function),
            (_, "grouping" | "grouping_id", arguments) => {
                let keys = self.expressions(scope, arguments)?;
                Ok(crate::aggregate::grouping(&name, keys))
            }
            // A common table expression is analysed at each use, and must give the same numbers at each.
            (Some(_), _, arguments) if SEEDED.contains(&(name.as_str(), arguments.len())) => {
                let mut arguments = self.arguments(scope, function)?;
                let texts: Vec<_> = arguments.iter().map(|argument| argument.sql.as_str()).collect();
                let sql = format!("{name}({})", texts.join(", "));
                arguments.push(Typed::long(self.seed_for(std::ptr::from_ref(function))));
                Ok(self.binder.call(&name, arguments)?.printed(sql))
            }
            (None, ..) if let Some(routine) = self.routine(function)? => self.scalar_routine(scope, routine, function),
            (None, ..) if SPARK_FUNCTIONS.split_whitespace().any(|known| known == name) => {
                Err(SparkError::unsupported(format!("the function `{name}`")))
            }
            (None, ..) => {
                let message = format!("There is no function `{}`. Check its spelling, or register it.", function.name);
                Err(SparkError::analysis("UNRESOLVED_ROUTINE", message))
            }
            _ if let Some(count) = values_before_lambdas(&name) => self.higher_order(scope, &name, count, function),
            (Some(FunctionKind::Generator), ..) => Err(crate::generator::misplaced_generator(&name)),
            (Some(FunctionKind::Aggregate), ..) => {
                let call = self.aggregate_function(scope, function)?;
                self.place_aggregate(call)
            }
            _ => {
                let arguments = self.arguments(scope, function)?;
                self.binder.at(function.origin).call(&name, arguments)
            }
        }
    }
}

//! Resolves expressions.
//!
//! Aggregates, window functions and the results of subqueries stay where they were written. The relation that holds the
//! expression takes them out.

use std::hash::BuildHasher;

use firesteel_functions::cast::Mode;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Bound, Frame, FunctionKind, Modifiers, Typed, function_kind, values_before_lambdas};
use firesteel_plan::{
    CastMode, DataType, Expr, FrameBound, FrameKind, Function, Literal, Result, SortOrder, SparkError, WindowSpec,
};

use crate::plans::{has_aggregate, has_more_nodes, has_window};
use crate::scope::{Precedence, Scope};
use crate::select::Item;
use crate::{Analyzer, with_stack};

/// Functions that SQL may name without parentheses.
const BARE_FUNCTIONS: [&str; 2] = ["current_date", "current_timestamp"];

/// Random functions, each with the number of arguments that come before its seed.
const SEEDED: &[(&str, usize)] =
    &[("rand", 0), ("randn", 0), ("random", 0), ("uuid", 0), ("randstr", 1), ("uniform", 2)];

/// What Spark's `SHOW FUNCTIONS` lists, to tell a function that we lack from a misspelt one.
const SPARK_FUNCTIONS: &str = include_str!("spark_functions.txt");

/// Spark has these only if `spark.sql.timeType.enabled` is set.
const TIME_FUNCTIONS: &str = "make_time time time_diff time_from_micros time_from_millis time_from_seconds \
    time_to_micros time_to_millis time_to_seconds time_trunc to_time try_to_time";

/// Aliases and some functions repeat an argument, so an expression can double at each level.
const MAX_NODES: usize = 200_000;
const CHAINED: [&str; 7] = ["+", "-", "*", "and", "or", "concat", "when"];

const IGNORE_NULLS: [&str; 8] = ["first", "first_value", "last", "last_value", "any_value", "nth_value", "lag", "lead"];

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
                self.typed_literal(data_type, text).map_err(|error| error.at(*origin))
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
                let sql = format!("{keyword}({} AS {})", value.sql, data_type.without_lengths().sql());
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
            Expr::Window { function, window } => self.window(scope, function, window),
            Expr::ExtractValue { child, extraction } => {
                let (value, key) = (self.expression(scope, child)?, self.expression(scope, extraction)?);
                self.binder.extract(value, key)
            }
            Expr::UpdateFields { child, field, value } => {
                let child = self.expression(scope, child)?;
                let value = value.as_ref().map(|value| self.expression(scope, value)).transpose()?;
                let change = value.as_ref().map_or("dropfield()".into(), |value| format!("WithField({})", value.sql));
                let sql = format!("update_fields({}, {change})", child.sql);
                Ok(self.binder.update_field(child, field, value)?.printed(sql))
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
        match (self.lookup(scope, name, plan_id)?, name) {
            (Some(item), _) => Ok(item),
            (None, [name]) if BARE_FUNCTIONS.contains(&name.to_lowercase().as_str()) => {
                self.binder.call(&name.to_lowercase(), []).map(Item::from)
            }
            (None, [name]) if ["current_user", "session_user", "user"].contains(&name.to_lowercase().as_str()) => {
                self.binder.call("current_user", []).map(Item::from)
            }
            _ => Err(self.unresolved(scope, name, plan_id)),
        }
    }

    fn typed_literal(&self, data_type: &DataType, text: &str) -> Result<Typed> {
        let value = self.binder.with_mode(Mode::Try).cast(Typed::string(text), data_type)?;
        match value.as_constant().filter(|value| !value.is_null()) {
            Some(value) => Typed::constant(value.clone(), data_type.clone(), self.binder.zone),
            None => Err(SparkError::parse("INVALID_TYPED_LITERAL", format!("'{text}' is not a {}.", data_type.sql()))),
        }
    }

    /// Resolves a list in which `*` stands for the columns.
    pub(crate) fn expressions(&mut self, scope: Scope, exprs: &[Expr]) -> Result<Vec<Typed>> {
        let mut values = vec![];
        for expr in exprs {
            match expr {
                Expr::Star(star) => values.extend(self.expand(scope, star)?.into_iter().map(|item| item.typed)),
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
        if !function.within_group.is_empty() {
            return Err(SparkError::unsupported("WITHIN GROUP"));
        }
        if function.ignore_nulls.is_some() && !IGNORE_NULLS.contains(&function.name.to_lowercase().as_str()) {
            return Err(misplaced(function, "IGNORE NULLS"));
        }
        match &function.arguments[..] {
            [Expr::Star(star)]
                if function.name.eq_ignore_ascii_case("count") && !function.distinct && star.target.is_empty() =>
            {
                Ok(vec![Typed::literal(&Literal::Integer(1), self.binder.zone)?])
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
        let name = function.name.to_lowercase();
        let (kind, registered) = (function_kind(&name), self.registered(&function.name));
        if kind != Some(FunctionKind::Aggregate)
            && (function.distinct || function.filter.is_some())
            && (kind.is_some() || registered.is_some())
        {
            return Err(misplaced(function, if function.distinct { "DISTINCT" } else { "FILTER" }));
        }
        match (kind, name.as_str(), &function.arguments[..]) {
            _ if let Some(udf) = registered => self.python(scope, &udf, &function.arguments),
            (_, "not" | "!", [Expr::InSubquery { values, query }]) => self.in_subquery(scope, values, query, true),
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
                arguments.push(Typed::long(self.seeds.hash_one(std::ptr::from_ref(function)) as i64));
                Ok(self.binder.call(&name, arguments)?.printed(sql))
            }
            (None, ..) if TIME_FUNCTIONS.split(' ').any(|known| known == name) => Err(SparkError::analysis(
                "UNSUPPORTED_TIME_TYPE",
                format!("`{name}` needs the type TIME, which is turned off."),
            )),
            (None, ..) if SPARK_FUNCTIONS.split_whitespace().any(|known| known == name) => {
                Err(SparkError::unsupported(format!("the function `{name}`")))
            }
            (None, ..) => {
                let message = format!("There is no function `{}`. Check its spelling, or register it.", function.name);
                Err(SparkError::analysis("UNRESOLVED_ROUTINE", message))
            }
            _ if let Some(count) = values_before_lambdas(&name) => self.higher_order(scope, &name, count, function),
            (Some(FunctionKind::Generator), ..) => {
                let message =
                    format!("`{name}` makes rows, so it must be a whole item of a select list. Select it first.");
                Err(SparkError::analysis("UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS", message))
            }
            (Some(FunctionKind::Aggregate), ..) => {
                let call = self.aggregate_function(scope, &name, function)?;
                self.place_aggregate(call)
            }
            _ => {
                let arguments = self.arguments(scope, function)?;
                self.binder.at(function.origin).call(&name, arguments)
            }
        }
    }

    fn aggregate_function(&mut self, scope: Scope, name: &str, function: &Function) -> Result<Typed> {
        let scope = Scope { precedence: Precedence::Columns, ..scope };
        let arguments = self.arguments(scope, function)?;
        let filter = function.filter.as_ref().map(|filter| self.expression(scope, filter)).transpose()?;
        if arguments.iter().chain(&filter).any(|argument| has_aggregate(&argument.expr) || has_window(&argument.expr)) {
            let message =
                format!("The arguments of `{name}` hold an aggregate or window function. Compute that in a subquery.");
            return Err(SparkError::analysis("NESTED_AGGREGATE_FUNCTION", message));
        }
        let suffix = filter.as_ref().map_or(String::new(), |filter| format!(" FILTER (WHERE {})", filter.sql));
        let filter = filter.map(|filter| self.binder.condition(filter, "FILTER_NOT_BOOLEAN")).transpose()?;
        let ignore_nulls = function.ignore_nulls == Some(true);
        let modifiers = Modifiers { distinct: function.distinct, ignore_nulls, filter: filter.as_ref(), over: None };
        // With IGNORE NULLS, Spark prints `first_value` and `last_value` by their short names.
        let name = name.strip_suffix("_value").filter(|short| ignore_nulls && *short != "any").unwrap_or(name);
        let mut call = self.binder.call_with(name, arguments, modifiers)?;
        call.sql += &suffix;
        Ok(call)
    }

    fn window(&mut self, scope: Scope, function: &Expr, window: &WindowSpec) -> Result<Typed> {
        let is_windowed =
            |name: &str| matches!(function_kind(name), Some(FunctionKind::Aggregate | FunctionKind::Window));
        let function = match function {
            Expr::Function(function) if is_windowed(&function.name) => function,
            other => {
                let message = format!(
                    "\"{}\" is no aggregate or window function, so it cannot have a window.",
                    self.expression(scope, other)?.sql
                );
                return Err(SparkError::analysis("UNSUPPORTED_EXPR_FOR_WINDOW", message));
            }
        };
        if function.distinct {
            return Err(SparkError::analysis(
                "DISTINCT_WINDOW_FUNCTION_UNSUPPORTED",
                "A function over a window cannot be DISTINCT.",
            ));
        }
        if function.filter.is_some() {
            return Err(SparkError::unsupported("FILTER on a function over a window"));
        }
        let (name, mut arguments) = (function.name.to_lowercase(), self.arguments(scope, function)?);
        let mut ignore_nulls = function.ignore_nulls == Some(true);
        // PySpark passes `ignoreNulls` to `nth_value` as a third argument.
        if name == "nth_value" && arguments.len() == 3 {
            ignore_nulls = arguments.remove(2).as_constant() == Some(&true.into());
        }
        let partition_by = self.expressions(scope, &window.partition_by)?;
        let order_by = window.order_by.iter().map(|key| self.sort_key(scope, key)).collect::<Result<_>>()?;
        let frame = window.frame.as_ref().map(|frame| {
            let (lower, upper) = (self.bound(scope, &frame.lower)?, self.bound(scope, &frame.upper)?);
            if frame.lower == FrameBound::UnboundedFollowing || frame.upper == FrameBound::UnboundedPreceding {
                return Err(SparkError::analysis(
                    "DATATYPE_MISMATCH.SPECIFIED_WINDOW_FRAME_INVALID_BOUND",
                    "A frame cannot start after it ends.",
                ));
            }
            Ok(Frame { rows: frame.kind == FrameKind::Rows, lower, upper })
        });
        self.binder.call_over(&name, arguments, ignore_nulls, partition_by, order_by, frame.transpose()?)
    }

    fn bound(&mut self, scope: Scope, bound: &FrameBound) -> Result<Bound> {
        Ok(match bound {
            FrameBound::UnboundedPreceding | FrameBound::UnboundedFollowing => Bound::Unbounded,
            FrameBound::Preceding(distance) => Bound::Preceding(self.expression(scope, distance)?),
            FrameBound::CurrentRow => Bound::CurrentRow,
            FrameBound::Following(distance) => Bound::Following(self.expression(scope, distance)?),
        })
    }
}

fn misplaced(function: &Function, syntax: &str) -> SparkError {
    SparkError::analysis(
        "INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX",
        format!("`{}` does not take {syntax}.", function.name),
    )
}

//! Calls of aggregate and window functions, with the clauses that SQL can write around them.

use firesteel_functions::error::mismatch;
use firesteel_functions::{Bound, Frame, FunctionKind, Modifiers, Over, Typed, function_kind};
use firesteel_plan::{DataType, Expr, FrameBound, FrameKind, Function, Result, SparkError, WindowSpec};

use crate::Analyzer;
use crate::plans::{has_aggregate, has_window};
use crate::scope::Scope;

const COLLECTING: &str = "collect_list array_agg collect_set collect_union";
const IGNORE_NULLS: &str = "first first_value last last_value any_value nth_value lag lead";
const WITHIN_GROUP: &str = "percentile_cont percentile_disc mode listagg string_agg";

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known.eq_ignore_ascii_case(name))
}

/// Refuses the clauses that a function does not take.
pub fn check_clauses(function: &Function, is_aggregate: bool) -> Result<()> {
    let name = &function.name;
    let clause = match function {
        Function { distinct: true, .. } if !is_aggregate => "DISTINCT",
        Function { filter: Some(_), .. } if !is_aggregate => "FILTER",
        Function { ignore_nulls: Some(_), .. } if !is_among(IGNORE_NULLS, name) && !is_among(COLLECTING, name) => {
            "IGNORE NULLS"
        }
        _ if !function.within_group.is_empty() && !is_among(WITHIN_GROUP, name) => "WITHIN GROUP",
        _ => return Ok(()),
    };
    Err(SparkError::analysis(
        "INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX",
        format!("`{name}` does not take {clause}."),
    ))
}

impl Analyzer<'_> {
    pub(crate) fn aggregate_function(&mut self, scope: Scope, function: &Function) -> Result<Typed> {
        let scope = scope.within("AGGREGATE_FUNC");
        let arguments = self.arguments(scope, function)?;
        self.call_with_clauses(scope, function, arguments, None)
    }

    pub(crate) fn window(&mut self, scope: Scope, function: &Expr, window: &WindowSpec) -> Result<Typed> {
        let is_windowed =
            |name: &str| matches!(function_kind(name), Some(FunctionKind::Aggregate | FunctionKind::Window));
        let function = match function {
            Expr::Function(function) if is_windowed(&function.name) => function,
            other => {
                let sql = self.expression(scope, other)?.sql;
                let message = format!("\"{sql}\" is no aggregate or window function, so it cannot have a window.");
                return Err(SparkError::analysis("UNSUPPORTED_EXPR_FOR_WINDOW", message));
            }
        };
        let (name, arguments) = (function.name.to_lowercase(), self.arguments(scope, function)?);
        if function.distinct {
            let message = "A function over a window cannot be DISTINCT. For a count, take the size of `collect_set`.";
            return Err(SparkError::analysis("DISTINCT_WINDOW_FUNCTION_UNSUPPORTED", message));
        }
        let partition_by = self.expressions(scope, &window.partition_by)?;
        let order_by = window.order_by.iter().map(|key| self.sort_key(scope, key)).collect::<Result<_>>()?;
        let frame = window.frame.as_ref().map(|frame| {
            if frame.lower == FrameBound::UnboundedFollowing || frame.upper == FrameBound::UnboundedPreceding {
                return Err(mismatch("SPECIFIED_WINDOW_FRAME_INVALID_BOUND", "A frame cannot start after it ends."));
            }
            let (lower, upper) = (self.bound(scope, &frame.lower)?, self.bound(scope, &frame.upper)?);
            Ok(Frame { rows: frame.kind == FrameKind::Rows, lower, upper })
        });
        let frame = frame.transpose()?;
        let over = self.binder.window(&name, &arguments, partition_by, order_by, frame);
        let call = over.and_then(|over| self.call_with_clauses(scope, function, arguments, Some(&over)));
        call.map_err(|error| error.at(function.origin))
    }

    fn bound(&mut self, scope: Scope, bound: &FrameBound) -> Result<Bound> {
        Ok(match bound {
            FrameBound::UnboundedPreceding | FrameBound::UnboundedFollowing => Bound::Unbounded,
            FrameBound::Preceding(distance) => Bound::Preceding(self.expression(scope, distance)?),
            FrameBound::CurrentRow => Bound::CurrentRow,
            FrameBound::Following(distance) => Bound::Following(self.expression(scope, distance)?),
        })
    }

    fn call_with_clauses(
        &mut self,
        scope: Scope,
        function: &Function,
        mut arguments: Vec<Typed>,
        over: Option<&Over>,
    ) -> Result<Typed> {
        let (name, mut ignore_nulls) = (function.name.to_lowercase(), function.ignore_nulls == Some(true));
        // PySpark passes `ignoreNulls` to `nth_value` as a third argument.
        if name == "nth_value" && arguments.len() == 3 {
            ignore_nulls = arguments.remove(2).as_constant() == Some(&true.into());
        }
        let order = function.within_group.iter().map(|key| self.sort_key(scope, key)).collect::<Result<Vec<_>>>()?;
        for argument in arguments.iter().chain(order.iter().map(|(key, ..)| key)).filter(|_| over.is_none()) {
            let condition = match &argument.expr {
                inner if has_window(inner) => "_LEGACY_ERROR_TEMP_1031",
                inner if has_aggregate(inner) => "NESTED_AGGREGATE_FUNCTION",
                _ => continue,
            };
            let message =
                format!("The arguments of `{name}` hold an aggregate or window function. Compute that in a subquery.");
            return Err(SparkError::analysis(condition, message));
        }
        let filter = function.filter.as_ref().map(|filter| self.aggregate_filter(scope, filter)).transpose()?;
        let respect_nulls = function.ignore_nulls == Some(false) && is_among(COLLECTING, &name);
        let condition = filter.as_ref().map(|filter| &filter.expr);
        let modifiers = Modifiers {
            distinct: function.distinct,
            ignore_nulls,
            respect_nulls,
            filter: condition,
            order: &order,
            over,
        };
        // With IGNORE NULLS or RESPECT NULLS, Spark prints `first_value` and `last_value` by their short names.
        let is_short = |short: &&str| function.ignore_nulls.is_some() && is_among("first last", short);
        let name = name.strip_suffix("_value").filter(is_short).unwrap_or(&name);
        let mut call = self.binder.call_with(name, arguments, modifiers)?;
        call.sql.extend(respect_nulls.then_some(" RESPECT NULLS"));
        call.sql.extend((ignore_nulls && name == "nth_value").then_some(" ignore nulls"));
        call.sql.extend(filter.map(|filter| format!(" FILTER (WHERE {})", filter.sql)));
        call.sql.extend(over.map(|over| format!(" OVER ({})", over.sql)));
        Ok(call)
    }

    fn aggregate_filter(&mut self, scope: Scope, condition: &Expr) -> Result<Typed> {
        let condition = self.expression(scope, condition)?;
        let kind = match &condition.expr {
            expr if expr.is_volatile() => "NON_DETERMINISTIC",
            _ if condition.data_type != DataType::Boolean => "NOT_BOOLEAN",
            expr if has_aggregate(expr) => "CONTAINS_AGGREGATE",
            expr if has_window(expr) => "CONTAINS_WINDOW_FUNCTION",
            _ => return Ok(condition),
        };
        let message = format!("A FILTER needs a plain condition on each row, which \"{}\" is not.", condition.sql);
        Err(SparkError::analysis(format!("INVALID_AGGREGATE_FILTER.{kind}"), message))
    }
}

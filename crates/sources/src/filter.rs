//! The conditions that a source may be asked to test itself, as in Spark's `sources.Filter`.

use std::fmt;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};

/// A longer chain of `OR` would strain a database's parser.
const MAX_DEPTH: usize = 100;

/// The first field of a test is the name of a column. No value is null.
#[derive(Clone, Debug)]
pub enum Filter {
    /// By `Eq`, `Lt`, `LtEq`, `Gt`, `GtEq` or `IsNotDistinctFrom`.
    Compare(String, Operator, ScalarValue),
    In(String, Vec<ScalarValue>),
    IsNull(String),
    StartsWith(String, String),
    EndsWith(String, String),
    Contains(String, String),
    Not(Box<Filter>),
    And(Box<Filter>, Box<Filter>),
    Or(Box<Filter>, Box<Filter>),
    Constant(Option<bool>),
}

impl Filter {
    /// The filter that is true, false or null just where `expr` is.
    pub fn of(expr: &Expr) -> Option<Self> {
        Self::within(expr, MAX_DEPTH)
    }

    fn within(expr: &Expr, depth: usize) -> Option<Self> {
        let inner = |expr| Self::within(expr, depth.checked_sub(1)?).map(Box::new);
        Some(match expr {
            Expr::Alias(alias) => *inner(&alias.expr)?,
            Expr::Literal(ScalarValue::Boolean(value), _) => Self::Constant(*value),
            Expr::Column(flag) => Self::Compare(flag.name.clone(), Operator::Eq, true.into()),
            Expr::Not(expr) => Self::Not(inner(expr)?),
            Expr::IsNull(expr) => Self::IsNull(column(expr)?),
            Expr::IsNotNull(expr) => Self::IsNull(column(expr)?).negated_if(true),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => Self::And(inner(left)?, inner(right)?),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => Self::Or(inner(left)?, inner(right)?),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match right.as_literal() {
                Some(value) => Self::comparison(column(left)?, *op, value)?,
                None => Self::comparison(column(right)?, op.swap()?, left.as_literal()?)?,
            },
            Expr::InList(test) if !test.list.is_empty() => {
                let values = test.list.iter().map(|item| item.as_literal().filter(|value| !value.is_null()).cloned());
                Self::In(column(&test.expr)?, values.collect::<Option<_>>()?).negated_if(test.negated)
            }
            Expr::Like(Like { negated, expr, pattern, case_insensitive: false, .. }) => {
                Self::like(column(expr)?, text(pattern)?)?.negated_if(*negated)
            }
            Expr::ScalarFunction(call) if let [whole, part] = &call.args[..] => {
                let test = match firesteel_functions::kernel_name(call)? {
                    "$startswith" => Self::StartsWith,
                    "$endswith" => Self::EndsWith,
                    "$contains" => Self::Contains,
                    _ => return None,
                };
                test(column(whole)?, text(part)?.to_owned())
            }
            _ => return None,
        })
    }

    fn comparison(column: String, operator: Operator, value: &ScalarValue) -> Option<Self> {
        use Operator::*;
        Some(match operator {
            NotEq | IsDistinctFrom => Self::comparison(column, operator.negate()?, value)?.negated_if(true),
            IsNotDistinctFrom if value.is_null() => Self::IsNull(column),
            Eq | Lt | LtEq | Gt | GtEq if value.is_null() => Self::Constant(None),
            Eq | Lt | LtEq | Gt | GtEq | IsNotDistinctFrom => Self::Compare(column, operator, value.clone()),
            _ => return None,
        })
    }

    fn like(column: String, pattern: &str) -> Option<Self> {
        let part = Some(pattern.trim_matches('%')).filter(|part| !part.contains(['%', '_', '\\']))?.to_owned();
        Some(match (pattern.starts_with('%'), pattern.ends_with('%')) {
            (false, false) => Self::Compare(column, Operator::Eq, ScalarValue::Utf8View(Some(part))),
            (false, true) => Self::StartsWith(column, part),
            (true, false) => Self::EndsWith(column, part),
            (true, true) => Self::Contains(column, part),
        })
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }
}

/// Floats are normalised before they are compared, so that NaN equals itself and the two zeros are equal.
fn column(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Column(column) => Some(column.name.clone()),
        Expr::ScalarFunction(call) if firesteel_functions::kernel_name(call) == Some("$normalize") => {
            column(call.args.first()?)
        }
        _ => None,
    }
}

fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Compare(column, operator, value) => {
                let name = match operator {
                    Operator::Eq => "EqualTo",
                    Operator::Lt => "LessThan",
                    Operator::LtEq => "LessThanOrEqual",
                    Operator::Gt => "GreaterThan",
                    Operator::GtEq => "GreaterThanOrEqual",
                    _ => "EqualNullSafe",
                };
                write!(f, "{name}({column},{})", shown(value))
            }
            Self::In(column, values) => {
                write!(f, "In({column}, [{}])", values.iter().map(shown).collect::<Vec<_>>().join(","))
            }
            Self::IsNull(column) => write!(f, "IsNull({column})"),
            Self::StartsWith(column, part) => write!(f, "StringStartsWith({column},{part})"),
            Self::EndsWith(column, part) => write!(f, "StringEndsWith({column},{part})"),
            Self::Contains(column, part) => write!(f, "StringContains({column},{part})"),
            Self::Not(inner) if let Self::IsNull(column) = &**inner => write!(f, "IsNotNull({column})"),
            Self::Not(inner) => write!(f, "Not({inner})"),
            Self::And(left, right) => write!(f, "And({left},{right})"),
            Self::Or(left, right) => write!(f, "Or({left},{right})"),
            Self::Constant(Some(true)) => f.write_str("AlwaysTrue()"),
            Self::Constant(Some(false)) => f.write_str("AlwaysFalse()"),
            Self::Constant(None) => f.write_str("null"),
        }
    }
}

fn shown(value: &ScalarValue) -> String {
    let text = value.to_array().ok().and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok());
    text.unwrap_or_else(|| value.to_string())
}

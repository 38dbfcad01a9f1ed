//! A resolved expression: DataFusion's, with what Spark knows about it.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr};
use firesteel_plan::{DataType, Literal, Result};

use crate::Zone;
use crate::error::OrSpark;
use crate::text::{Style, to_strings};
use crate::types::to_scalar;

#[derive(Clone, Debug)]
pub struct Typed {
    /// Fully coerced: its Arrow type is the one that stands for `data_type`.
    pub expr: Expr,
    pub data_type: DataType,
    pub nullable: bool,
    /// How Spark prints it, which names a column that has no other name.
    pub sql: String,
    /// The name of the column, field or alias that it is.
    pub name: Option<String>,
    /// Whether the user wrote a literal. Constants are folded at once, but Spark types only literals specially.
    pub is_literal: bool,
    pub strength: Strength,
    /// If it is a column that was declared `CHAR`, its length.
    pub char_length: Option<usize>,
}

/// Where strings of two collations meet, that of the stronger one holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// A literal's, or that of a string made from other types.
    Default,
    /// A column's.
    Implicit,
    /// From `COLLATE`.
    Explicit,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType, nullable: bool) -> Self {
        Self {
            expr,
            data_type,
            nullable,
            sql: String::new(),
            name: None,
            is_literal: false,
            strength: Strength::Implicit,
            char_length: None,
        }
    }

    pub fn literal(literal: &Literal, zone: Zone) -> Result<Self> {
        Self::constant(to_scalar(literal)?, literal.data_type(), zone)
    }

    /// A literal, printed as Spark prints it.
    pub fn constant(value: ScalarValue, data_type: DataType, zone: Zone) -> Result<Self> {
        let text = to_strings(&value.to_array().or_spark()?, &data_type, zone, Style::LegacyCast)?;
        let sql = match (text.iter().next().flatten(), &value) {
            (None, _) => "NULL".to_owned(),
            (_, ScalarValue::Binary(Some(bytes))) => format!("X'{}'", crate::scalar::hex(bytes)),
            (Some(text), _) => match data_type {
                DataType::Date | DataType::Timestamp | DataType::TimestampNtz | DataType::CalendarInterval => {
                    format!("{} '{text}'", data_type.sql())
                }
                DataType::Time(_) => format!("TIME '{text}'"),
                _ => text.to_owned(),
            },
        };
        Ok(Self { sql, is_literal: true, ..Self::value(value, data_type) })
    }

    pub fn value(value: impl Into<ScalarValue>, data_type: DataType) -> Self {
        let value = value.into();
        let nullable = value.is_null();
        Self { strength: Strength::Default, ..Self::new(Expr::Literal(value, None), data_type, nullable) }
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        Ok(Self::value(to_scalar(&Literal::Null(data_type.clone()))?, data_type.clone()))
    }

    pub fn int(value: i32) -> Self {
        Self::value(value, DataType::Integer)
    }

    pub fn long(value: i64) -> Self {
        Self::value(value, DataType::Long)
    }

    pub fn string(value: &str) -> Self {
        Self::value(ScalarValue::Utf8View(Some(value.to_owned())), DataType::String)
    }

    pub fn boolean(expr: Expr, nullable: bool) -> Self {
        Self::new(expr, DataType::Boolean, nullable)
    }

    pub fn printed(self, sql: String) -> Self {
        Self { sql, name: None, is_literal: false, char_length: None, ..self }
    }

    pub fn with_nullable(self, nullable: bool) -> Self {
        Self { nullable, ..self }
    }

    /// The value, if it is known already.
    pub fn as_constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn as_str(&self) -> Option<&str> {
        self.as_constant()?.try_as_str().flatten()
    }

    pub fn as_integer(&self) -> Option<i64> {
        match *self.as_constant()? {
            ScalarValue::Int8(value) => value.map(i64::from),
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => value,
            _ => None,
        }
    }

    pub fn is_null(&self) -> Expr {
        self.expr.clone().is_null()
    }

    pub fn is_not_null(&self) -> Expr {
        self.expr.clone().is_not_null()
    }

    /// This where `condition` holds, and null elsewhere, where it is not evaluated.
    pub fn only_if(self, condition: Expr) -> Self {
        Self::new(case(vec![(condition, self.expr)], None), self.data_type, true)
    }
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(condition, value)| (Box::new(condition), Box::new(value))).collect();
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

pub fn null_safe_equal(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

pub(crate) fn any_nullable(arguments: &[Typed]) -> bool {
    arguments.iter().any(|argument| argument.nullable)
}

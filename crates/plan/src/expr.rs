//! Unresolved expressions.
//!
//! Operators are calls of the functions that Spark registers for them, so SQL and DataFrames meet in one place:
//! `+ - * / % div & | ^ ~ = <=> < <= > >= and or not concat isnull isnotnull in between like ilike
//! rlike << >> >>>`. `-a` is `-` of one argument, and `a <> b` is `not(a = b)`. Both forms of `CASE` are
//! `when(condition, value, ..., [otherwise])`. `(a, b)` and `STRUCT(a AS x)` are `struct`.

use std::sync::Arc;

use crate::{DataType, Literal, Origin, PythonUdf, Relation};

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Literal(Literal),
    /// `DATE '...'` or `TIMESTAMP '...'`, which is read as a cast reads it, in the session's time zone.
    TypedLiteral {
        /// `None` for plain `TIMESTAMP`, whose kind depends on a setting and on whether the text names a zone.
        data_type: Option<DataType>,
        text: String,
        origin: Origin,
    },
    /// A column, a field of one, or a lambda's variable. With a `plan_id`, it is a column of that DataFrame.
    Attribute {
        name: Vec<String>,
        plan_id: Option<i64>,
        origin: Origin,
    },
    Star(Star),
    /// `df.colRegex`, with the backquotes removed.
    Regex {
        pattern: String,
        /// Empty, or the one table whose columns may match.
        table: Vec<String>,
    },
    /// `name` has several parts for a generator, as in `explode(m) AS (k, v)`. `metadata` is a JSON object.
    Alias {
        expr: Box<Expr>,
        name: Vec<String>,
        metadata: Option<String>,
    },
    Cast {
        expr: Box<Expr>,
        data_type: DataType,
        mode: CastMode,
        origin: Origin,
    },
    Function(Function),
    /// `key => value`, among a function's arguments.
    NamedArgument {
        key: String,
        value: Box<Expr>,
    },
    Window {
        function: Box<Expr>,
        window: Box<WindowSpec>,
    },
    Lambda {
        parameters: Vec<String>,
        body: Box<Expr>,
    },
    /// `child[extraction]`, or `child.field` with the field's name as a string literal.
    ExtractValue {
        child: Box<Expr>,
        extraction: Box<Expr>,
        origin: Origin,
    },
    /// `withField`, or `dropFields` if there is no value.
    UpdateFields {
        child: Box<Expr>,
        field: Vec<String>,
        value: Option<Box<Expr>>,
    },
    /// `col.desc()` where it is not a sort key of the plan itself, as in `sortWithinPartitions` or a function's argument.
    SortOrder(Box<SortOrder>),
    ScalarSubquery(Arc<Relation>),
    Exists(Arc<Relation>),
    /// `NOT IN` is `not` of this.
    InSubquery {
        values: Vec<Expr>,
        query: Arc<Relation>,
    },
    PythonUdf {
        udf: Arc<PythonUdf>,
        arguments: Vec<Expr>,
    },
    TableArgument(Box<crate::TableArgument>),
}

/// `*` or `target.*`. `count(*)` has this as its argument.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Star {
    pub target: Vec<String>,
    pub plan_id: Option<i64>,
    /// `* EXCEPT (a, b.c)`
    pub except: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CastMode {
    /// As `spark.sql.ansi.enabled` says.
    Session,
    Legacy,
    Ansi,
    Try,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// As written, so compare it without regard to case.
    pub name: String,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    /// `FILTER (WHERE ...)`
    pub filter: Option<Box<Expr>>,
    /// `IGNORE NULLS` or `RESPECT NULLS`
    pub ignore_nulls: Option<bool>,
    /// `WITHIN GROUP (ORDER BY ...)`
    pub within_group: Vec<SortOrder>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortOrder {
    pub expr: Expr,
    pub ascending: bool,
    pub nulls_first: bool,
}

/// The parser has already put the definitions of a `WINDOW` clause in place of their names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WindowSpec {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortOrder>,
    pub frame: Option<WindowFrame>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WindowFrame {
    pub kind: FrameKind,
    pub lower: FrameBound,
    pub upper: FrameBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Rows,
    Range,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(Expr),
    CurrentRow,
    /// A DataFrame gives a negative offset here for rows before the current one.
    Following(Expr),
    UnboundedFollowing,
}

impl Expr {
    pub fn call(name: impl Into<String>, arguments: Vec<Expr>) -> Self {
        Self::Function(Function { name: name.into(), arguments, ..Function::default() })
    }

    /// The column with exactly this name, which is not split at dots.
    pub fn column(name: impl Into<String>) -> Self {
        Self::Attribute { name: vec![name.into()], plan_id: None, origin: Origin::default() }
    }

    pub fn star() -> Self {
        Self::Star(Star::default())
    }

    pub fn string(text: impl Into<String>) -> Self {
        Self::Literal(Literal::String(text.into()))
    }

    pub fn alias(self, name: impl Into<String>) -> Self {
        Self::Alias { expr: Box::new(self), name: vec![name.into()], metadata: None }
    }

    pub fn cast(self, data_type: DataType) -> Self {
        Self::Cast { expr: Box::new(self), data_type, mode: CastMode::Session, origin: Origin::default() }
    }
}

impl From<Literal> for Expr {
    fn from(literal: Literal) -> Self {
        Self::Literal(literal)
    }
}

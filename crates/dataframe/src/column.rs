//! Expressions over a DataFrame's rows.

use std::ops;

use firesteel_plan::parser::parse_attribute_name;
use firesteel_plan::{CastMode, Expr, Literal, Origin, Result, SortOrder, Star};

use crate::functions::{call_function, col};
use crate::part::{Inputs, Part};
use crate::{DataFrame, Window};

/// An expression. `+ - * / %` are SQL's arithmetic, and `& | !` are `AND`, `OR` and `NOT`.
///
/// Where a method takes `Into<Column>`, a string names a column. Where it takes an [`Operand`], a string is a value.
#[derive(Clone)]
pub struct Column(pub(crate) Part<Expr>);

/// A column, or a Rust value that stands for a constant. `None` is null.
pub trait Operand {
    fn into_column(self) -> Column;
}

impl Operand for Column {
    fn into_column(self) -> Column {
        self
    }
}

impl Operand for Literal {
    fn into_column(self) -> Column {
        Column::new(|_| Ok(self.into()))
    }
}

macro_rules! literals {
    ($($rust:ty => $variant:ident),*) => {$(
        impl Operand for $rust {
            fn into_column(self) -> Column {
                Literal::$variant(self.into()).into_column()
            }
        }

        impl Operand for Option<$rust> {
            fn into_column(self) -> Column {
                let null = || Literal::Null(Literal::$variant(Default::default()).data_type()).into_column();
                self.map_or_else(null, Operand::into_column)
            }
        }
    )*};
}

literals!(bool => Boolean, i8 => Byte, i16 => Short, i32 => Integer, i64 => Long, f32 => Float, f64 => Double);
literals!(&str => String, String => String, &[u8] => Binary);

impl From<&str> for Column {
    fn from(name: &str) -> Self {
        col(name)
    }
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $method:ident $function:literal),*) => {$(
        $(#[$doc])*
        pub fn $method(self, other: impl Operand) -> Self {
            call_function($function, [self, other.into_column()])
        }
    )*};
}

impl Column {
    pub(crate) fn new(build: impl FnOnce(&mut Inputs) -> Result<Expr>) -> Self {
        Self(Part::new(build))
    }

    /// A column, a field of one, or `*`, perhaps of the DataFrame with this id.
    pub(crate) fn named(text: &str, plan_id: Option<i64>) -> Self {
        Self::new(|_| {
            let star = |target| Expr::Star(Star { target, plan_id, except: Vec::new() });
            Ok(match text.strip_suffix(".*") {
                Some(target) => star(parse_attribute_name(target)?),
                None if text == "*" => star(Vec::new()),
                None => Expr::Attribute { name: parse_attribute_name(text)?, plan_id, origin: Origin::default() },
            })
        })
    }

    pub(crate) fn map(self, change: impl FnOnce(Expr, &mut Inputs) -> Result<Expr>) -> Self {
        Self::new(|inputs| change(inputs.column(self)?, inputs))
    }

    binary_methods!(
        eq "=",
        /// `<=>`, for which two nulls are equal.
        eq_null_safe "<=>",
        lt "<", le "<=", gt ">", ge ">=",
        like "like", ilike "ilike", rlike "rlike", contains "contains", starts_with "startswith", ends_with "endswith"
    );

    pub fn ne(self, other: impl Operand) -> Self {
        !self.eq(other)
    }

    pub fn is_null(self) -> Self {
        call_function("isnull", [self])
    }

    pub fn is_not_null(self) -> Self {
        call_function("isnotnull", [self])
    }

    /// Both bounds are included.
    pub fn between(self, lower: impl Operand, upper: impl Operand) -> Self {
        self.clone().ge(lower) & self.le(upper)
    }

    pub fn is_in(self, values: impl IntoIterator<Item: Operand>) -> Self {
        call_function("in", [self].into_iter().chain(values.into_iter().map(Operand::into_column)))
    }

    /// Whether the value is among those of a DataFrame of one column.
    pub fn is_in_query(self, query: &DataFrame) -> Self {
        self.map(|value, inputs| Ok(Expr::InSubquery { values: vec![value], query: query.input(inputs)? }))
    }

    /// An array's element counted from 0, a map's value or a struct's field.
    pub fn get(self, key: impl Operand) -> Self {
        self.map(|child, inputs| {
            Ok(Expr::ExtractValue {
                child: child.into(),
                extraction: inputs.column(key.into_column())?.into(),
                origin: Default::default(),
            })
        })
    }

    pub fn alias(self, name: &str) -> Self {
        self.map(|expr, _| Ok(expr.alias(name)))
    }

    /// The type is written as in SQL, such as `decimal(9, 2)`.
    pub fn cast(self, data_type: &str) -> Self {
        self.map(|expr, inputs| Ok(expr.cast(inputs.data_type(data_type)?)))
    }

    /// Gives null for a value that does not fit.
    pub fn try_cast(self, data_type: &str) -> Self {
        self.map(|expr, inputs| {
            let data_type = inputs.data_type(data_type)?;
            Ok(Expr::Cast { expr: expr.into(), data_type, mode: CastMode::Try, origin: Origin::default() })
        })
    }

    /// One more branch of a [`when`](crate::functions::when).
    pub fn when(self, condition: Self, value: impl Operand) -> Self {
        self.branch(vec![condition, value.into_column()])
    }

    /// The value of a [`when`](crate::functions::when) if no condition holds.
    pub fn otherwise(self, value: impl Operand) -> Self {
        self.branch(vec![value.into_column()])
    }

    fn branch(self, more: Vec<Self>) -> Self {
        self.map(|expr, inputs| match expr {
            Expr::Function(mut case) if case.name == "when" && case.arguments.len() % 2 == 0 => {
                case.arguments.extend(inputs.columns(more)?);
                Ok(Expr::Function(case))
            }
            _ => Err(firesteel_plan::SparkError::illegal_argument("", "`when` and `otherwise` must follow a `when`.")),
        })
    }

    pub fn over(self, window: &Window) -> Self {
        self.map(|function, inputs| {
            Ok(Expr::Window { function: function.into(), window: inputs.take(window.0.clone())?.into() })
        })
    }

    /// Nulls come first.
    pub fn asc(self) -> Self {
        self.sorted(true, true)
    }

    /// Nulls come last.
    pub fn desc(self) -> Self {
        self.sorted(false, false)
    }

    pub fn asc_nulls_last(self) -> Self {
        self.sorted(true, false)
    }

    pub fn desc_nulls_first(self) -> Self {
        self.sorted(false, true)
    }

    fn sorted(self, ascending: bool, nulls_first: bool) -> Self {
        self.map(|expr, _| Ok(Expr::SortOrder(Box::new(SortOrder { expr, ascending, nulls_first }))))
    }
}

pub(crate) fn sort_orders(keys: Vec<Expr>) -> Vec<SortOrder> {
    let order = |key| match key {
        Expr::SortOrder(order) => *order,
        expr => SortOrder { expr, ascending: true, nulls_first: true },
    };
    keys.into_iter().map(order).collect()
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:literal),*) => {$(
        impl<T: Operand> ops::$operator<T> for Column {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                call_function($function, [self, other.into_column()])
            }
        }
    )*};
}

operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/", Rem rem "%", BitAnd bitand "and", BitOr bitor "or");

impl ops::Neg for Column {
    type Output = Self;

    fn neg(self) -> Self {
        call_function("-", [self])
    }
}

impl ops::Not for Column {
    type Output = Self;

    fn not(self) -> Self {
        call_function("not", [self])
    }
}

//! The types to which Spark brings values that meet.

use firesteel_plan::{DataType, Result, SparkError, StructField};

use crate::Binder;
use crate::binder::Bind;
use crate::cast::may_become_null;
use crate::decimal::{MAX_PRECISION, bounded};
use crate::error::mismatch;
use crate::typed::Typed;
use crate::types::TypeClass;

/// Whether an argument may be cast to a parameter's type without the user's asking.
pub(crate) fn casts_implicitly(from: &DataType, to: &DataType) -> bool {
    use DataType::{DayTimeInterval, Null, String, YearMonthInterval};
    match (from, to) {
        (Null, _) | (DayTimeInterval { .. }, DayTimeInterval { .. }) => true,
        (YearMonthInterval { .. }, YearMonthInterval { .. }) => true,
        (DataType::Time(_), DataType::Time(_)) => true,
        (String, other) | (other, String) => !other.is_nested(),
        _ => from == to || from.is_numeric() && to.is_numeric() || from.is_datetime() && to.is_datetime(),
    }
}

/// Whether two types differ in nothing but nullability and the names of fields.
pub(crate) fn same_structure(a: &DataType, b: &DataType) -> bool {
    use DataType::{Array, Map, Struct};
    match (a, b) {
        (Array { element: a, .. }, Array { element: b, .. }) => same_structure(a, b),
        (Map { key, value, .. }, Map { key: k, value: v, .. }) => same_structure(key, k) && same_structure(value, v),
        (Struct(a), Struct(b)) => {
            a.fields.len() == b.fields.len()
                && a.fields.iter().zip(&b.fields).all(|(a, b)| same_structure(&a.data_type, &b.data_type))
        }
        _ => a == b,
    }
}

fn rank(data_type: &DataType) -> Option<usize> {
    use DataType::{Byte, Date, Double, Float, Integer, Long, Short, Timestamp, TimestampNtz};
    [Byte, Short, Integer, Long, Float, Double, Date, TimestampNtz, Timestamp]
        .iter()
        .position(|known| known == data_type)
}

/// Beside a decimal, an integer literal counts as a decimal with just its own digits.
pub(crate) fn beside(value: &Typed, other: &DataType) -> DataType {
    match value.as_integer() {
        Some(integer) if value.is_literal && other.is_decimal() && value.data_type != DataType::Byte => {
            bounded(integer.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, 0)
        }
        _ => value.data_type.clone(),
    }
}

impl Bind<'_> {
    /// Checks an argument that Spark does not cast unasked. `NULL` passes.
    pub fn expect(&self, argument: &Typed, accepts: fn(&DataType) -> bool, wanted: &str) -> Result<()> {
        let fits = argument.data_type == DataType::Null || accepts(&argument.data_type);
        if fits { Ok(()) } else { Err(self.wrong_type(argument, wanted)) }
    }
}

impl Binder {
    /// The error for operands that an operator does not take. `wanted` is what it does take.
    pub(crate) fn wrong_operands(&self, sides: [&Typed; 2], wanted: &str) -> SparkError {
        let promoted = |side: &Typed| match side.data_type {
            DataType::String if !self.ansi() => DataType::Double,
            _ => side.data_type.clone(),
        };
        let [left, right] = sides.map(promoted);
        let meet = [&left, &right].contains(&&DataType::String) && self.wider_type(&left, &right).is_some();
        let [first, second] = sides.map(|side| format!("\"{}\" is {}", side.sql, side.data_type.sql()));
        let is_fractional = |own: &DataType| own.is_decimal() || own.is_floating();
        let same = left == right || is_fractional(&left) && is_fractional(&right);
        let kind = if same || meet { "BINARY_OP_WRONG_TYPE" } else { "BINARY_OP_DIFF_TYPES" };
        mismatch(kind, format!("The operator needs {wanted}, but {first} and {second}."))
    }

    /// The type that holds the values of both, as for the branches of `CASE` or a union.
    pub fn wider_type(&self, a: &DataType, b: &DataType) -> Option<DataType> {
        match (a, b) {
            (DataType::String, other) | (other, DataType::String) if a != b && *other != DataType::Null => {
                self.with_string(other)
            }
            (text @ DataType::Collated(_), other) | (other, text @ DataType::Collated(_))
                if !other.is_text() && *other != DataType::Null =>
            {
                self.with_string(other).map(|common| if common.is_text() { text.clone() } else { common })
            }
            _ => self.combine(a, b, &|a, b| self.wider_type(a, b)),
        }
    }

    /// Like [`Self::wider_type`], but a string meets only strings.
    pub fn wider_type_without_strings(&self, a: &DataType, b: &DataType) -> Option<DataType> {
        self.combine(a, b, &|a, b| self.wider_type_without_strings(a, b))
    }

    /// The type of both, under the first one's names, if they differ only in names and nullability.
    pub fn same_shape(&self, a: &DataType, b: &DataType) -> Option<DataType> {
        let mut b = b.clone();
        if let (DataType::Struct(own), DataType::Struct(other)) = (a, &mut b) {
            other.fields.iter_mut().zip(&own.fields).for_each(|(other, own)| other.name.clone_from(&own.name));
        }
        (a.is_nested() || *a == b).then(|| self.combine(a, &b, &|a, b| self.same_shape(a, b)))?
    }

    fn with_string(&self, other: &DataType) -> Option<DataType> {
        match other {
            _ if other.is_nested() || other.is_interval() && self.ansi() => None,
            DataType::CalendarInterval => None,
            DataType::Collated(_) | DataType::Udt(_) => None,
            DataType::Boolean | DataType::Binary if !self.ansi() => None,
            _ if !self.ansi() => Some(DataType::String),
            _ if other.is_integral() => Some(DataType::Long),
            _ if other.is_numeric() => Some(DataType::Double),
            _ => Some(other.clone()),
        }
    }

    /// The type in which two values are compared.
    pub(crate) fn comparison_type(&self, a: &DataType, b: &DataType) -> Option<DataType> {
        match (a, b) {
            (DataType::String, other) | (other, DataType::String)
                if other.is_datetime()
                    && !self.ansi()
                    && self.conf.flag("spark.sql.legacy.typeCoercion.datetimeToString.enabled") =>
            {
                Some(DataType::String)
            }
            (DataType::String, other) | (other, DataType::String) if !self.ansi() && *other != DataType::Null => {
                (!other.is_nested() && (!other.is_interval() || *other == DataType::CalendarInterval))
                    .then(|| if other.is_decimal() { DataType::Double } else { other.clone() })
            }

            _ if a.is_nested() => self.wider_type_without_strings(a, b).or_else(|| self.same_shape(a, b)),
            _ => self.wider_type(a, b),
        }
    }

    fn combine(
        &self,
        a: &DataType,
        b: &DataType,
        inner: &dyn Fn(&DataType, &DataType) -> Option<DataType>,
    ) -> Option<DataType> {
        use DataType::{Array, DayTimeInterval, Double, Float, Map, Null, Struct, YearMonthInterval};
        let loses = |to: &DataType, a, b| may_become_null(a, to) || may_become_null(b, to);
        Some(match (a, b) {
            _ if a == b => a.clone(),
            (Null, other) | (other, Null) => other.clone(),
            (Float, other) | (other, Float) if self.ansi() && other.is_integral() => Double,
            _ if a.is_numeric() && b.is_numeric() && (a.is_decimal() || b.is_decimal()) => {
                match (a.digits(), b.digits()) {
                    (Some((p1, s1)), Some((p2, s2))) => {
                        let (whole, scale) = (i32::from((p1 as i8 - s1).max(p2 as i8 - s2)), i32::from(s1.max(s2)));
                        bounded(whole + scale, scale.min(MAX_PRECISION - whole))
                    }
                    _ => Double,
                }
            }
            (&YearMonthInterval { start, end }, &YearMonthInterval { start: s, end: e }) => {
                YearMonthInterval { start: start.min(s), end: end.max(e) }
            }
            (&DayTimeInterval { start, end }, &DayTimeInterval { start: s, end: e }) => {
                DayTimeInterval { start: start.min(s), end: end.max(e) }
            }
            (Array { element: a, contains_null }, Array { element: b, contains_null: other }) => {
                let element = inner(a, b)?;
                let contains_null = *contains_null || *other || loses(&element, a, b);
                DataType::array(element, contains_null)
            }
            (Map { key, value: a, value_contains_null }, Map { key: k, value: b, value_contains_null: other }) => {
                let value = inner(a, b)?;
                let contains_null = *value_contains_null || *other || loses(&value, a, b);
                DataType::map(inner(key, k).filter(|to| !loses(to, key, k))?, value, contains_null)
            }
            (Struct(a), Struct(b)) if a.fields.len() == b.fields.len() => {
                let fields = a.fields.iter().zip(&b.fields).map(|(a, b)| {
                    let data_type = inner(&a.data_type, &b.data_type).filter(|_| self.same_name(&a.name, &b.name))?;
                    let nullable = a.nullable || b.nullable || loses(&data_type, &a.data_type, &b.data_type);
                    Some(StructField::new(&a.name, data_type, nullable))
                });
                Struct(fields.collect::<Option<_>>()?)
            }
            (DataType::Time(a), DataType::Time(b)) => DataType::Time(*a.max(b)),
            _ if a.is_datetime() != b.is_datetime() => return None,
            _ => if rank(a)? > rank(b)? { a } else { b }.clone(),
        })
    }

    /// The wider type of several. Strings go first, since they meet types that do not meet one another.
    pub fn common_type<'a>(&self, types: impl Iterator<Item = &'a DataType>) -> Option<DataType> {
        let mut types: Vec<_> = types.collect();
        types.sort_by_key(|data_type| self.ansi() || **data_type != DataType::String);
        types.into_iter().try_fold(DataType::Null, |common, next| self.wider_type(&common, next))
    }

    /// Casts all `values` to their common type. `what` names them in the error.
    pub fn unify(&self, values: Vec<Typed>, what: &str) -> Result<(Vec<Typed>, DataType)> {
        let common = self.common_type(values.iter().map(|value| &value.data_type)).ok_or_else(|| {
            let types: Vec<_> = values.iter().map(|value| value.data_type.sql()).collect();
            mismatch("DATA_DIFF_TYPES", format!("The values of `{what}` need one type, but have {}.", types.join(", ")))
        })?;
        Ok((values.into_iter().map(|value| self.cast(value, &common)).collect::<Result<_>>()?, common))
    }
}

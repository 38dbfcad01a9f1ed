//! Which casts Spark allows, and what they become.

pub(crate) mod intervals;
mod kernel;

use std::sync::Arc;

use datafusion::logical_expr::{Expr, cast as native_cast};
use firesteel_plan::{DataType, Result, SparkError, StructField};
pub use kernel::cast_array;
use serde::{Deserialize, Serialize};

use crate::Binder;
use crate::call::Call;
use crate::error::mismatch;
use crate::registry::Registry;
use crate::text::{Style, to_strings};
use crate::typed::{Strength, Typed};
use crate::types::{TypeClass, to_arrow};

/// What a value that does not fit becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    /// An error.
    Ansi,
    /// Null, or for integers the value wrapped around.
    Legacy,
    /// Null.
    Try,
}

pub(crate) fn register(registry: &mut Registry) {
    registry
        .rule("$cast", |b, [value, target]| {
            let insists = value.data_type.is_interval()
                || target.data_type.is_interval()
                || value.data_type.contains(|own| *own == DataType::Variant);
            let safe = b.mode != Mode::Ansi && !insists || always_fits(&value.data_type, &target.data_type);
            b.kernel_if_safe(vec![value], target.data_type, safe)
        })
        .kernel(|call, arguments| {
            cast_array(&arguments.arrays[0], &call.arguments[0], &call.result, call.mode, call.zone)
        })
        .fallible()
        .prints_itself();
    registry.rule("$bracketed", |b, value: [Typed; 1]| b.kernel(value, DataType::String)).kernel(|call, arguments| {
        Ok(Arc::new(to_strings(&arguments.arrays[0], &call.arguments[0], call.zone, Style::Bracketed)?))
    });
    let names = "boolean tinyint smallint int bigint float double decimal date timestamp binary string";
    let by_name = |b: &crate::binder::Bind, [value]: [Typed; 1]| {
        Ok(Typed { name: None, ..b.cast(value, &firesteel_plan::parser::parse_data_type(b.name)?)? })
    };
    registry.rule(names, by_name).prints_itself();
}

impl Binder {
    /// The result keeps the name and printed form of `value`, as Spark's implicit casts do.
    pub fn cast(&self, value: Typed, to: &DataType) -> Result<Typed> {
        let (from, to) = (&value.data_type, to.without_lengths());
        if *from == to {
            return Ok(value);
        }
        if to.contains(DataType::is_time) {
            self.require_time_type()?;
        }
        if !allowed(from, &to, self.mode) {
            return Err(refusal(&value, &to, self.mode));
        }
        let nullable = value.nullable
            || match self.mode {
                Mode::Try => !is_up_cast(from, &to) && (from, &to) != (&DataType::String, &DataType::Binary),
                _ => may_become_null(from, &to),
            };
        let (sql, name) = (value.sql.clone(), value.name.clone());
        let strength = if from.contains(DataType::is_text) { Strength::Implicit } else { Strength::Default };
        let expr = if to_arrow(from) == to_arrow(&to) && !from.contains(|own| own.is_interval() || own.is_time()) {
            value.expr
        } else if from.is_time() && to.is_datetime() {
            self.cast(self.call("$date_at_time", [self.call("current_date", [])?, self.as_nanos(value)])?, &to)?.expr
        } else if let Some(special) = value.as_str().map(|text| self.special_time(text, &to)).transpose()?.flatten() {
            special.expr
        } else if let (Expr::ScalarFunction(inner), DataType::Binary) = (&value.expr, &to)
            && inner.func.inner().downcast_ref::<Call>().is_some_and(Call::is_text_of_bytes)
        {
            inner.args[0].clone()
        } else if from.is_nested()
            && to.is_text()
            && self.conf.flag("spark.sql.legacy.castComplexTypesToString.enabled")
        {
            self.call("$bracketed", [value])?.expr
        } else if from.is_integral() && to.is_integral() && always_fits(from, &to) && value.as_constant().is_none() {
            // DataFusion can see through its own casts, to prune files and to estimate.
            native_cast(value.expr, to_arrow(&to))
        } else {
            self.call("$cast", [value, Typed::null(&to)?])?.expr
        };
        Ok(Typed { expr, data_type: to, nullable, sql, name, is_literal: false, strength, char_length: None })
    }
}

fn refusal(value: &Typed, to: &DataType, mode: Mode) -> SparkError {
    let from = &value.data_type;
    let (kind, cure) = match (from, to) {
        _ if mode == Mode::Legacy => ("", ""),
        (DataType::Date, _) if to.is_numeric() => ("FUNC", " Use `unix_date`."),
        (_, DataType::Date) if from.is_numeric() => ("FUNC", " Use `date_from_unix_date`."),
        _ if mode == Mode::Ansi && allowed(from, to, Mode::Legacy) => {
            ("CONF", " Set spark.sql.ansi.enabled to false to allow it.")
        }
        _ => ("", ""),
    };
    let kind = if kind.is_empty() { "CAST_WITHOUT_SUGGESTION".into() } else { format!("CAST_WITH_{kind}_SUGGESTION") };
    mismatch(&kind, format!("\"{}\" cannot be cast from {} to {}.{cure}", value.sql, from.sql(), to.sql()))
}

fn allowed(from: &DataType, to: &DataType, mode: Mode) -> bool {
    use DataType::*;
    let ansi = mode != Mode::Legacy;
    let loses = |from: &DataType, to: &DataType| mode != Mode::Ansi && may_become_null(from, to);
    let keeps_nulls = |from: &DataType, from_nullable: bool, to: &DataType, to_nullable: bool| {
        allowed(from, to, mode) && (to_nullable || !from_nullable && !loses(from, to))
    };
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (Variant, _) => crate::variant::yields(to),
        (_, Variant) => crate::variant::holds(from, false),
        (_, String | Collated(_)) => true,
        (Collated(_), _) => allowed(&String, to, mode),
        (String, _) => !to.is_nested() && *to != Null,
        (Array { element: a, contains_null }, Array { element: b, contains_null: to }) => {
            keeps_nulls(a, *contains_null, b, *to)
        }
        (Map { key, value: a, value_contains_null }, Map { key: k, value: b, value_contains_null: to }) => {
            let keys_fit = mode != Mode::Try || always_fits(key, k);
            keys_fit && keeps_nulls(key, false, k, false) && keeps_nulls(a, *value_contains_null, b, *to)
        }
        (Struct(a), Struct(b)) => {
            let fits =
                |(a, b): (&StructField, &StructField)| keeps_nulls(&a.data_type, a.nullable, &b.data_type, b.nullable);
            a.fields.len() == b.fields.len() && a.fields.iter().zip(&b.fields).all(fits)
        }
        (YearMonthInterval { .. }, YearMonthInterval { .. }) | (DayTimeInterval { .. }, DayTimeInterval { .. }) => true,
        (YearMonthInterval { .. } | DayTimeInterval { .. }, other)
        | (other, YearMonthInterval { .. } | DayTimeInterval { .. })
            if other.digits().is_some() =>
        {
            true
        }
        (Boolean | Timestamp, other) | (other, Boolean | Timestamp) if other.is_numeric() => true,
        (Time(_), Time(_) | Timestamp | TimestampNtz) | (Timestamp | TimestampNtz, Time(_)) => true,
        (Time(_), _) => to.digits().is_some(),
        (Date | Timestamp, Boolean) | (Boolean, Timestamp) => !ansi,
        (Date, _) if to.is_numeric() => !ansi,
        (_, Binary) if from.is_integral() => !ansi,
        _ => from.is_numeric() && to.is_numeric() || from.is_datetime() && to.is_datetime(),
    }
}

/// Whether every value of `from` has a value in `to`.
pub(crate) fn always_fits(from: &DataType, to: &DataType) -> bool {
    match (from.digits(), to.digits()) {
        (Some((p1, s1)), Some((p2, s2))) => {
            let spare = (p2 as i8 - s2) - (p1 as i8 - s1);
            if to.is_integral() { from.is_integral() && spare >= 0 } else { spare > 0 || spare == 0 && s2 >= s1 }
        }
        _ => {
            let widens = from.is_numeric() && to.is_floating() || from.is_datetime() && to.is_datetime();
            from == to || *from == DataType::Null || to.is_text() && *from != DataType::Variant || widens
        }
    }
}

/// Whether Spark calls a cast lossless. Some of them do round.
pub(crate) fn is_up_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Array { element: a, .. }, Array { element: b, .. }) => is_up_cast(a, b),
        (Map { key, value, .. }, Map { key: k, value: v, .. }) => is_up_cast(key, k) && is_up_cast(value, v),
        (Struct(a), Struct(b)) => a.fields.iter().zip(&b.fields).all(|(a, b)| is_up_cast(&a.data_type, &b.data_type)),
        (Long, Timestamp) | (Timestamp, Long) => true,
        (YearMonthInterval { .. }, YearMonthInterval { .. }) | (DayTimeInterval { .. }, DayTimeInterval { .. }) => true,
        (Double, Float) | (Decimal { .. }, Float | Double) | (Timestamp | TimestampNtz, Date) => false,
        _ => !from.is_nested() && always_fits(from, to),
    }
}

/// Whether Spark calls the result of a cast nullable although its input is not.
pub(crate) fn may_become_null(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => false,
        (Variant, _) | (String, Variant) => true,
        (Collated(_), _) => may_become_null(&String, to),
        (_, Collated(_) | Variant) => false,
        (Null, _) | (_, String) | (String, Binary) | (Boolean, Decimal { .. }) => false,
        _ if from.is_datetime() && to.is_datetime() => {
            (from, to) == (&TimestampNtz, &Date) || (from, to) == (&Date, &TimestampNtz)
        }
        (String | Date, _)
        | (Timestamp, Byte | Short | Integer)
        | (Time(_), Byte | Short)
        | (Float | Double, Timestamp) => true,
        (_, Decimal { .. }) => !always_fits(from, to),
        _ => to.is_integral() && (from.is_floating() || from.is_decimal()),
    }
}

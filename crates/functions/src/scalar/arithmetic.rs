//! The arithmetic operators, with Spark's result types and its treatment of overflow.

use std::fmt::Display;

use arrow::array::{ArrayRef, ArrowNativeTypeOp};
use arrow::datatypes::{
    ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, i256,
};
use firesteel_plan::{DataType, Result, SparkError};

use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::cast::Mode;
use crate::coercion::beside;
use crate::decimal::{self, MAX_PRECISION, POWERS, Rounding, adjusted, divide_wide, fit, wide};
use crate::error::cure;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `div`, which gives a whole number.
    Quotient,
    Remainder,
    /// `pmod`
    Modulus,
}

use Operator::{Add, Divide, Modulus, Multiply, Quotient, Remainder, Subtract};

pub(super) fn register(r: &mut Registry) {
    let operators = [("$add", Add), ("$subtract", Subtract), ("$multiply", Multiply), ("/", Divide), ("div", Quotient)];
    for (names, operator) in operators.into_iter().chain([("%", Remainder), ("mod", Remainder), ("pmod", Modulus)]) {
        let function = r.rule(names, move |b, operands| bind(b, operator, operands));
        function.kernel(move |call, arguments| evaluate(operator, call, arguments)).fallible();
        if !names.ends_with("mod") {
            function.infix();
        }
    }
    r.rule("+ -", |b, [left, right]| {
        if [&left.data_type, &right.data_type].iter().any(|own| own.is_datetime() || own.is_time() || own.is_interval())
        {
            return super::time::add(b, left, right);
        }
        let sql = format!("({} {} {})", left.sql, b.name, right.sql);
        Ok(b.call(if b.name == "+" { "$add" } else { "$subtract" }, [left, right])?.printed(sql))
    })
    .prints_itself();
    r.rule("*", |b, mut operands: [Typed; 2]| {
        operands.sort_by_key(|operand| !operand.data_type.is_interval());
        let (sql, [left, right]) = (format!("({} * {})", operands[0].sql, operands[1].sql), operands);
        if left.data_type.is_interval() {
            return super::time::multiply(b, left, right);
        }
        Ok(b.call("$multiply", [left, right])?.printed(sql))
    })
    .prints_itself();
    let tried = [("try_add", "+"), ("try_subtract", "-"), ("try_multiply", "*"), ("try_divide", "/"), ("try_mod", "%")];
    for (name, operator) in tried {
        r.rule(name, move |b, operands: [Typed; 2]| b.with_mode(Mode::Try).call(operator, operands)).nullable();
    }
    // The quotient of a decimal sum and its count, in the type of the third argument.
    r.rule("$average", |b, [sum, count, result]| b.kernel([sum, count], result.data_type))
        .kernel(|call, arguments| decimals(Divide, call, arguments))
        .fallible();

    r.rule("+ positive", |b, [value]| signed(b, value)).prints(|_, arguments| format!("(+ {})", arguments.concat()));
    r.rule("-", |b, [value]| b.call("negative", [value])).prints(|_, arguments| format!("(- {})", arguments.concat()));
    r.rule("negative abs", |b, [value]| {
        if value.data_type.is_interval() {
            return super::time::negate(b, value);
        }
        let value = signed(b, value)?;
        let (result, safe) = (value.data_type.clone(), !value.data_type.is_integral() || b.mode != Mode::Ansi);
        b.kernel_if_safe(vec![value], result, safe)
    })
    .kernel(negate)
    .fallible();
}

fn signed(b: &Bind, value: Typed) -> Result<Typed> {
    match value.data_type {
        _ if value.data_type.is_numeric() || value.data_type.is_interval() => Ok(value),
        _ => b.coerce(value, &DataType::Double),
    }
}

fn bind(b: &Bind, operator: Operator, [left, right]: [Typed; 2]) -> Result<Typed> {
    let mut types = [beside(&left, &right.data_type), beside(&right, &left.data_type)];
    if types.iter().any(DataType::is_interval) {
        return super::time::divide(b, left, right);
    }
    if operator == Divide && types[0] == DataType::Null && types[1].is_numeric() {
        types[0] = DataType::Double;
    }
    // `try_add` and its kin coerce as the session does.
    let session = b.with_mode(if b.conf.ansi() { Mode::Ansi } else { Mode::Legacy });
    if !session.ansi() {
        types = types.map(|side| if side == DataType::String { DataType::Double } else { side });
    }
    let problem = || {
        session.wrong_operands([&left, &right], if operator == Quotient { "integers or decimals" } else { "numbers" })
    };
    let common = session.wider_type(&types[0], &types[1]).ok_or_else(problem)?;
    let (operands, result, exact) = match common {
        DataType::Decimal { .. } => {
            let digits = types.map(|side| side.digits().or(common.digits()).unwrap_or_default());
            let (precision, scale) = exact_result(operator, digits);
            let result = match operator {
                Quotient => DataType::Long,
                _ if b.precision_loss => adjusted(precision, scale),
                Divide => decimal::shared_out(precision - scale, scale),
                _ => decimal::bounded(precision, scale),
            };
            (
                digits.map(|(precision, scale)| DataType::Decimal { precision, scale }),
                result,
                precision <= MAX_PRECISION,
            )
        }
        _ => {
            let common = match common {
                _ if operator == Quotient && (common.is_integral() || common == DataType::Null) => DataType::Long,
                DataType::Null => DataType::Double,
                _ if operator == Divide && common.is_numeric() => DataType::Double,
                _ if operator != Quotient && common.is_numeric() => common,
                _ => return Err(problem()),
            };
            ([common.clone(), common.clone()], common.clone(), common.is_floating())
        }
    };
    let (left, right) = (b.cast(left, &operands[0])?, b.cast(right, &operands[1])?);
    let divides = !matches!(operator, Add | Subtract | Multiply);
    let nullable = left.nullable || right.nullable || divides || result.is_decimal() && b.mode != Mode::Ansi;
    let safe = b.mode != Mode::Ansi || exact && !divides;
    Ok(b.kernel_if_safe(vec![left, right], result, safe)?.with_nullable(nullable))
}

/// The precision and scale that the result would have with no limit on precision.
fn exact_result(operator: Operator, digits: [(u8, i8); 2]) -> (i32, i32) {
    let [(p1, s1), (p2, s2)] = digits.map(|(precision, scale)| (i32::from(precision), i32::from(scale)));
    match operator {
        Add | Subtract => ((p1 - s1).max(p2 - s2) + s1.max(s2) + 1, s1.max(s2)),
        Multiply => (p1 + p2 + 1, s1 + s2),
        Divide | Quotient => (p1 - s1 + s2 + 6.max(s1 + p2 + 1), 6.max(s1 + p2 + 1)),
        Remainder | Modulus => ((p1 - s1).min(p2 - s2) + s1.max(s2), s1.max(s2)),
    }
}

fn evaluate(operator: Operator, call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let kernel = match call.arguments[0] {
        DataType::Byte => numbers::<Int8Type>,
        DataType::Short => numbers::<Int16Type>,
        DataType::Integer => numbers::<Int32Type>,
        DataType::Long => numbers::<Int64Type>,
        DataType::Float => numbers::<Float32Type>,
        DataType::Double => numbers::<Float64Type>,
        DataType::Decimal { .. } => decimals,
        _ => return Err(SparkError::unsupported(format!("arithmetic on {}", call.arguments[0].sql()))),
    };
    kernel(operator, call, arguments)
}

fn failure(operator: Operator, call: &Call, by_zero: bool, operation: impl Display) -> SparkError {
    let (condition, instead) = match operator {
        Add => ("", "try_add"),
        Subtract => ("", "try_subtract"),
        Multiply => ("", "try_multiply"),
        Divide | Quotient => ("DIVIDE_BY_ZERO", "try_divide"),
        Remainder | Modulus => ("REMAINDER_BY_ZERO", "try_mod"),
    };
    if by_zero && !condition.is_empty() {
        return SparkError::arithmetic(condition, format!("Division by zero. {}", cure(instead)));
    }
    let condition = match call.arguments[0] {
        DataType::Decimal { .. } => "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION",
        DataType::Byte | DataType::Short => "BINARY_ARITHMETIC_OVERFLOW",
        _ => "ARITHMETIC_OVERFLOW",
    };
    SparkError::arithmetic(condition, format!("{operation} does not fit {}. {}", call.result.sql(), cure(instead)))
}

/// Integers wrap around with ANSI mode off. Floats fail only by dividing by zero.
fn numbers<T: ArrowPrimitiveType>(operator: Operator, call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let zero = T::Native::ZERO;
    let error = &|a, b| failure(operator, call, b == zero, format_args!("The result for {a:?} and {b:?}"));
    let checked = call.mode != Mode::Legacy && !call.result.is_floating();
    match operator {
        Add if checked => call.binary::<T, T>(arguments, |a, b| a.add_checked(b).ok(), error),
        Subtract if checked => call.binary::<T, T>(arguments, |a, b| a.sub_checked(b).ok(), error),
        Multiply if checked => call.binary::<T, T>(arguments, |a, b| a.mul_checked(b).ok(), error),
        Quotient if checked => call.binary::<T, T>(arguments, |a, b| a.div_checked(b).ok(), error),
        Add => call.binary::<T, T>(arguments, |a, b| Some(a.add_wrapping(b)), error),
        Subtract => call.binary::<T, T>(arguments, |a, b| Some(a.sub_wrapping(b)), error),
        Multiply => call.binary::<T, T>(arguments, |a, b| Some(a.mul_wrapping(b)), error),
        Divide | Quotient => call.binary::<T, T>(arguments, |a, b| (b != zero).then(|| a.div_wrapping(b)), error),
        Remainder | Modulus => call.binary::<T, T>(arguments, |a, b| remainder(operator, a, b), error),
    }
}

#[inline]
fn remainder<N: ArrowNativeTypeOp>(operator: Operator, a: N, b: N) -> Option<N> {
    let rest = (b != N::ZERO).then(|| a.mod_wrapping(b))?;
    Some(if operator == Modulus && rest < N::ZERO { rest.add_wrapping(b).mod_wrapping(b) } else { rest })
}

/// Operands keep their own scales. Where the types rule out overflow, nothing is checked; where they do not, 128 bits
/// are tried before 256.
fn decimals(operator: Operator, call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    type D = Decimal128Type;
    let digits = [0, 1].map(|side| call.arguments[side].digits().unwrap_or_default());
    let [s1, s2] = digits.map(|(_, scale)| i32::from(scale));
    let (exact_precision, exact_scale) = exact_result(operator, digits);
    let (precision, scale) = call.result.digits().map_or((0, 0), |(precision, scale)| (precision, i32::from(scale)));
    let error = &|_, b| failure(operator, call, b == 0, "The result");
    let [up1, up2] = [s1.max(s2) - s1, s1.max(s2) - s2];
    let (by1, by2) = (POWERS[up1 as usize], POWERS[up2 as usize] * if operator == Subtract { -1 } else { 1 });
    let lost = exact_scale - scale;
    let narrow = |value: Option<i128>| decimal::shift(value?, -lost, Rounding::HalfUp);
    let round = |value: i256| divide_wide(value, wide(1, lost)?);
    let fits = exact_precision <= MAX_PRECISION;
    match operator {
        Add if fits && s1 == s2 => call.binary::<D, D>(arguments, |a, b| Some(a.wrapping_add(b)), error),
        Subtract if fits && s1 == s2 => call.binary::<D, D>(arguments, |a, b| Some(a.wrapping_sub(b)), error),
        Add | Subtract if fits => {
            call.binary::<D, D>(arguments, |a, b| Some(a.wrapping_mul(by1).wrapping_add(b.wrapping_mul(by2))), error)
        }
        Add | Subtract => {
            let sum = |a, b| decimal::multiply(a, by1)?.checked_add(decimal::multiply(b, by2)?);
            let wide_sum = |a, b| round(product(a, by1).checked_add(product(b, by2))?);
            call.binary::<D, D>(arguments, |a, b| fit(narrow(sum(a, b)).or_else(|| wide_sum(a, b))?, precision), error)
        }
        Multiply if fits => call.binary::<D, D>(arguments, |a, b| Some(a.wrapping_mul(b)), error),
        Multiply if lost == 0 => {
            let limit = POWERS[usize::from(precision)] as u128;
            let multiply = |a, b| decimal::multiply(a, b).filter(|value| value.unsigned_abs() < limit);
            call.binary::<D, D>(arguments, multiply, error)
        }
        Multiply => {
            let multiply = |a, b| narrow(decimal::multiply(a, b)).or_else(|| round(product(a, b)));
            call.binary::<D, D>(arguments, |a, b| fit(multiply(a, b)?, precision), error)
        }
        Divide => {
            let up = scale - s1 + s2;
            let divide = |a, b| match decimal::shift(a, up, Rounding::HalfUp) {
                Some(a) => decimal::divide(a, b, Rounding::HalfUp),
                None => divide_wide(wide(a, up)?, i256::from_i128(b)),
            };
            call.binary::<D, D>(arguments, |a, b| fit(divide(a, b)?, precision), error)
        }
        Quotient => {
            // Spark keeps the low bits of a quotient that fits a decimal.
            let quotient = |a, b| Some(fit(product(a, by1).checked_div(product(b, by2))?.to_i128()?, 38)? as i64);
            call.binary::<D, Int64Type>(arguments, quotient, error)
        }
        Remainder | Modulus => {
            let rest = |a, b| remainder(operator, product(a, by1), product(b, by2))?.to_i128();
            call.binary::<D, D>(arguments, |a, b| fit(rest(a, b)?, precision), error)
        }
    }
}

fn product(a: i128, b: i128) -> i256 {
    i256::from_i128(a).wrapping_mul(i256::from_i128(b))
}

/// `negative` and `abs`.
fn negate(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    fn typed<T: ArrowPrimitiveType>(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
        let (abs, wraps) = (call.name == "abs", call.mode == Mode::Legacy);
        // `is_lt` puts -0.0 below zero, so that `abs` clears its sign.
        let negate = |value: T::Native| match value {
            _ if abs && !value.is_lt(T::Native::ZERO) => Some(value),
            _ if wraps => Some(value.neg_wrapping()),
            _ => value.neg_checked().ok(),
        };
        call.unary::<T, T>(arguments, negate, &|_| crate::error::overflow(&call.result.sql()))
    }
    let kernel = match call.result {
        DataType::Byte => typed::<Int8Type>,
        DataType::Short => typed::<Int16Type>,
        DataType::Integer => typed::<Int32Type>,
        DataType::Long => typed::<Int64Type>,
        DataType::Float => typed::<Float32Type>,
        DataType::Double => typed::<Float64Type>,
        _ => typed::<Decimal128Type>,
    };
    kernel(call, arguments)
}

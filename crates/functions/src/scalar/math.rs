//! Functions of numbers, rounding and bits.

use std::f64::consts::{E, LN_2, PI};

use arrow::array::ArrayRef;
use arrow::datatypes::Decimal128Type;

use firesteel_plan::{DataType, Literal, Result, SparkError};

use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::cast::{Mode, cast_array};
use crate::decimal::{self, POWERS, Rounding, bounded};
use crate::error::overflow;
use crate::registry::Registry;
use crate::rows::Row;
use crate::typed::Typed;
use crate::types::TypeClass;

type Unary = fn(f64) -> f64;

/// `libm` descends from fdlibm, as Java's `StrictMath` does. Where it has changed since, the platform's is closer.
const UNARY: &[(&str, Unary)] = &[
    ("sqrt=SQRT", f64::sqrt),
    ("cbrt=CBRT", libm::cbrt),
    ("exp=EXP", libm::exp),
    ("expm1=EXPM1", libm::expm1),
    ("sin=SIN", f64::sin),
    ("cos=COS", f64::cos),
    ("tan=TAN", f64::tan),
    ("cot=COT", |x| 1.0 / x.tan()),
    ("sec=SEC", |x| 1.0 / x.cos()),
    ("csc=CSC", |x| 1.0 / x.sin()),
    ("asin=ASIN", libm::asin),
    ("acos=ACOS", libm::acos),
    ("atan=ATAN", libm::atan),
    ("sinh=SINH", libm::sinh),
    ("cosh=COSH", libm::cosh),
    ("tanh=TANH", f64::tanh),
    ("asinh=ASINH", libm::asinh),
    ("acosh=ACOSH", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("atanh=ATANH", |x| 0.5 * (libm::log1p(x) - libm::log1p(-x))),
    ("degrees=DEGREES", f64::to_degrees),
    ("radians=RADIANS", f64::to_radians),
    ("rint", f64::round_ties_even),
    ("$sign", |x| if x == 0.0 { x } else { x.signum() }),
];

/// Each is null at and below its asymptote.
const LOGARITHMS: &[(&str, f64, Unary)] = &[
    ("ln", 0.0, libm::log),
    ("log10=LOG10", 0.0, f64::log10),
    ("log2=LOG2", 0.0, |x| libm::log(x) / LN_2),
    ("log1p=LOG1P", -1.0, libm::log1p),
];

pub(super) fn register(r: &mut Registry) {
    for &(names, function) in UNARY {
        r.rows::<f64, f64>(names, move |_, x| function(x)).nullable();
    }
    for &(names, asymptote, function) in LOGARITHMS {
        r.try_rows::<f64, f64>(names, move |_, x| Ok((x > asymptote || x.is_nan()).then(|| function(x)))).nullable();
    }
    r.rule("log", |b, [x]| b.call("ln", [x])).prints(|_, arguments| format!("LOG(E(), {})", arguments.concat()));
    r.try_rows::<(f64, f64), f64>("log=LOG", |_, (base, x)| {
        Ok((!(base <= 0.0 || x <= 0.0)).then(|| libm::log(x) / libm::log(base)))
    })
    .nullable();
    // Java has no special case for powers of one.
    r.rows::<(f64, f64), f64>("pow power=POWER", |_, (x, y)| {
        if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { libm::pow(x, y) }
    });
    r.rows::<(f64, f64), f64>("atan2=ATAN2", |_, (y, x)| libm::atan2(y + 0.0, x + 0.0));
    r.rows::<(f64, f64), f64>("hypot=HYPOT", |_, (x, y)| libm::hypot(x, y));
    r.rule("pi=PI e=E", |b, []| Ok(Typed::value(if b.name == "pi" { PI } else { E }, DataType::Double)));
    r.try_rows::<i32, i64>("factorial", |_, n| Ok((0..=20).contains(&n).then(|| (1..=i64::from(n)).product())))
        .nullable();

    r.rule("round bround", round).defaults(&[Literal::Integer(0)]).nullable();
    r.rule("floor ceil ceiling", |b, [value, scale]| {
        if scale.data_type != DataType::Integer || b.evaluate(&scale)?.is_none_or(|scale| scale.is_null()) {
            return Err(SparkError::analysis(
                "NON_FOLDABLE_ARGUMENT",
                format!("The scale for `{}` must be a constant INT.", b.name),
            ));
        }
        let value = if value.data_type.is_numeric() { value } else { b.coerce(value, &bounded(38, 18))? };
        round(b, [value, scale])
    })
    .nullable();
    r.rule("floor=FLOOR ceil=CEIL ceiling", |b, [value]| match value.data_type {
        DataType::Decimal { scale: 0, .. } => Ok(value),
        DataType::Decimal { .. } => round(b, [value, Typed::int(0)]),
        _ if value.data_type.is_integral() => b.cast(value, &DataType::Long),
        _ => b.call(if b.name == "floor" { "$floor" } else { "$ceil" }, [value]),
    })
    .nullable();
    r.try_rows::<f64, i64>("$floor", |call, x| whole(call, x.floor()));
    r.try_rows::<f64, i64>("$ceil", |call, x| whole(call, x.ceil()));
    r.rows::<(f64, i32, bool), f64>("$round_double", |_, (x, scale, even)| round_double(x, scale, even));
    r.rule("$round $bround $floor_at $ceil_at", |b, [value, scale, result]| b.kernel([value, scale], result.data_type))
        .kernel(round_decimals)
        .fallible();
    r.rule("$narrow", |b, [value, result]| b.kernel([value], result.data_type))
        .kernel(|call, arguments| {
            cast_array(&arguments.arrays[0], &call.arguments[0], &call.result, call.mode, call.zone)
                .map_err(|_| overflow(&call.result.sql()))
        })
        .fallible();

    r.rule("signum=SIGNUM sign", |b, [value]| {
        let is_ansi_interval = value.data_type.is_interval() && value.data_type != DataType::CalendarInterval;
        b.call("$sign", [if is_ansi_interval { b.call("$ticks", [value])? } else { value }])
    });
    r.rule("width_bucket", |b, mut arguments: [Typed; 4]| {
        if arguments[..3].iter().any(|argument| argument.data_type.is_interval()) {
            let (values, _) = b.unify(arguments[..3].to_vec(), b.name)?;
            for (argument, value) in arguments.iter_mut().zip(values) {
                *argument = b.call("$ticks", [value])?;
            }
        }
        b.call("$width_bucket", arguments)
    })
    .nullable();
    r.try_rows::<(f64, f64, f64, i64), i64>("$width_bucket", |_, (value, from, to, count)| {
        let is_valid =
            (1..i64::MAX).contains(&count) && !value.is_nan() && from != to && from.is_finite() && to.is_finite();
        // A descending range is the mirror image of an ascending one.
        let [value, from, to] = [value, from, to].map(|x| if from < to { x } else { -x });
        Ok(is_valid.then(|| match value {
            _ if value < from => 0,
            _ if value >= to => count + 1,
            _ => ((count as f64 * (value - from) / (to - from)) as i64).wrapping_add(1),
        }))
    });
}

fn whole(call: &Call, value: f64) -> Result<Option<i64>> {
    if call.mode == Mode::Ansi && value.abs() > i64::MAX as f64 {
        return Err(overflow("BIGINT"));
    }
    Ok(Some(value as i64))
}

/// Exact numbers are rounded as decimals. So are floats by `floor` and `ceil` with a scale.
fn round(b: &Bind, [value, scale]: [Typed; 2]) -> Result<Typed> {
    let scale = b.constant(b.coerce(scale, &DataType::Integer)?)?;
    let value = if value.data_type.is_numeric() { value } else { b.coerce(value, &DataType::Double)? };
    let (own, halves) = (value.data_type.clone(), b.name.ends_with("round"));
    let (precision, own_scale) = match own {
        DataType::Float | DataType::Double if halves => {
            let even = Typed::value(b.name == "bround", DataType::Boolean);
            return b.cast(b.call("$round_double", [value, scale, even])?, &own);
        }
        _ if halves && own.is_integral() && scale.as_integer().is_some_and(|places| places >= 0) => return Ok(value),
        DataType::Float => (14, 7),
        _ => own.digits().unwrap_or((30, 15)),
    };
    let (whole, places) =
        (i32::from(precision as i8 - own_scale) + 1, scale.as_integer().unwrap_or(0).clamp(-99, 99) as i32);
    let kept = places.clamp(0, own_scale.into());
    let result = Typed::null(&bounded(whole.max(1 - places) + kept, kept))?;
    let kernel = match b.name {
        "round" => "$round",
        "bround" => "$bround",
        "floor" => "$floor_at",
        _ => "$ceil_at",
    };
    let value = b.cast(value, &DataType::Decimal { precision, scale: own_scale })?;
    let rounded = b.with_mode(Mode::Ansi).call(kernel, [value, scale, result])?;
    if halves && own.is_integral() { b.call("$narrow", [rounded, Typed::null(&own)?]) } else { Ok(rounded) }
}

fn round_decimals(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let rounding = match call.name.as_str() {
        "$round" => Rounding::HalfUp,
        "$bround" => Rounding::HalfEven,
        "$floor_at" => Rounding::Floor,
        _ => Rounding::Ceiling,
    };
    let places = i32::reader(&arguments.arrays[1..]).ok_or_else(|| SparkError::internal("a scale is no integer"))?(0);
    let [(_, from), (precision, to)] =
        [&call.arguments[0], &call.result].map(|decimal| decimal.digits().unwrap_or_default());
    let places = places.clamp(-99, from.into());
    let round = |value| {
        let rounded = decimal::shift(value, places - i32::from(from), rounding)?;
        decimal::fit(decimal::shift(rounded, i32::from(to) - places, rounding)?, precision)
    };
    let error = |_| SparkError {
        condition: "NUMERIC_VALUE_OUT_OF_RANGE.WITHOUT_SUGGESTION".into(),
        ..overflow(&call.result.sql())
    };
    call.unary::<Decimal128Type, Decimal128Type>(arguments, round, &error)
}

/// Rounds the digits that Spark would print, so 1.005 goes up although its binary value is below the half.
fn round_double(value: f64, scale: i32, even: bool) -> f64 {
    if (0..=9).contains(&scale) {
        let power = POWERS[scale as usize] as f64;
        let scaled = value * power;
        if scaled.abs() < 1e12 && (scaled.fract().abs() - 0.5).abs() > 1e-3 {
            return scaled.round() / power + 0.0;
        }
    }
    let by_digits = || {
        let text = crate::text::scientific(value);
        let (mantissa, exponent) = text.split_once('e')?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let shift =
            (exponent.parse::<i32>().ok()? - fraction.len() as i32).checked_add(scale).filter(|&shift| shift < 0)?;
        let digits = format!("{whole}{fraction}").parse().ok()?;
        let rounded = decimal::shift(digits, shift, if even { Rounding::HalfEven } else { Rounding::HalfUp })?;
        format!("{rounded}e{}", -i64::from(scale)).parse().ok()
    };
    by_digits().unwrap_or(value) + 0.0
}

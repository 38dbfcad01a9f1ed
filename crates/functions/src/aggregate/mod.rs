//! Aggregate functions.
//!
//! Each is an expression around a few primitive aggregates, so that they share their state (`avg` is a sum over a
//! count), have fast grouped accumulators, and work over windows too.

mod accumulators;
mod helpers;
mod moments;

use std::sync::Arc;

pub(crate) use accumulators::Aggregate;
use datafusion::functions_aggregate::{
    array_agg, bit_and_or_xor, bool_and_or, count, covariance, first_last, min_max, sum,
};
use datafusion::functions_window::nth_value;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use firesteel_plan::{DataType, Literal, Result, SparkError};
pub(crate) use helpers::register as register_helpers;

use self::moments::Statistic;
use crate::binder::{Bind, Modifiers};
use crate::cast::Mode;
use crate::decimal::bounded;
use crate::guard::can_fail;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

type Builtin = fn() -> Arc<AggregateUDF>;

pub(crate) fn register(r: &mut Registry) {
    r.variadic("count", 1, |b, mut values| {
        let present = values.iter().map(Typed::is_not_null).fold(lit(true), Expr::and);
        let value = match values.len() {
            1 => values.remove(0),
            _ => b.call("struct", values)?.only_if(present),
        };
        let value = match value.data_type {
            DataType::Null => Typed::null(&DataType::Integer)?,
            _ if b.modifiers.distinct => b.key(value)?,
            _ if value.nullable => value,
            _ => Typed::long(1),
        };
        Ok(primitive(b, count::count_udaf(), [value], DataType::Long).with_nullable(false))
    });
    r.rule("count_if", |b, [condition]| again(b, "count", [Typed::long(1).only_if(condition.expr)]))
        .takes(&[DataType::Boolean]);
    r.rule("sum try_sum", |b, [value]| sum(b, numeric(b, value)?));
    r.rule("avg mean try_avg", |b, [value]| {
        let value = numeric(b, value)?;
        let count = again(b, "count", [value.clone()])?;
        let DataType::Decimal { precision, scale } = value.data_type else {
            return b.with_mode(Mode::Try).call("/", [sum(b, b.cast(value, &DataType::Double)?)?, count]);
        };
        let result = Typed::null(&bounded(i32::from(precision) + 4, i32::from(scale) + 4))?;
        b.with_mode(mode(b)).call("$average", [sum(b, value)?, b.cast(count, &bounded(20, 0))?, result])
    });

    r.rule("min max", |b, [value]| match value.data_type {
        DataType::Float | DataType::Double => {
            let own = value.data_type.clone();
            b.cast(b.call("$from_ordered_bits", [again(b, b.name, [b.call("$ordered_bits", [value])?])?])?, &own)
        }
        _ if value.data_type.is_nested() || !value.data_type.is_orderable() => extreme_by(b, value.clone(), value),
        _ => {
            let (function, own) =
                (if b.name == "min" { min_max::min_udaf() } else { min_max::max_udaf() }, value.data_type.clone());
            Ok(primitive(b, function, [value], own))
        }
    });
    r.rule("min_by max_by", |b, [value, key]| extreme_by(b, value, key));
    r.lacks("min_by max_by", 3..=3);
    r.rule("first first_value any_value last last_value", |b, [value, skip]| {
        let ignore_nulls = b.modifiers.ignore_nulls || b.constant(skip)?.as_constant() == Some(&true.into());
        let (last, own) = (b.name.starts_with("last"), value.data_type.clone());
        if let Some(over) = b.modifiers.over {
            let function = if last { nth_value::last_value_udwf() } else { nth_value::first_value_udwf() };
            return Ok(Typed::new(over.call(function, vec![value.expr], ignore_nulls), own, true));
        }
        let function = if last { first_last::last_value_udaf() } else { first_last::first_value_udaf() };
        Ok(with_modifiers(Modifiers { ignore_nulls, distinct: false, ..b.modifiers }, function, vec![value], own))
    })
    .defaults(&[Literal::Boolean(false)])
    .prints(|name, arguments| format!("{name}({})", arguments[0]));

    let logical: [(_, Builtin); 2] =
        [("bool_and every", bool_and_or::bool_and_udaf), ("bool_or any some", bool_and_or::bool_or_udaf)];
    for (names, function) in logical {
        r.rule(names, move |b, [value]| Ok(primitive(b, function(), [value], DataType::Boolean)))
            .takes(&[DataType::Boolean]);
    }
    let bitwise: [(_, Builtin); 3] = [
        ("bit_and", bit_and_or_xor::bit_and_udaf),
        ("bit_or", bit_and_or_xor::bit_or_udaf),
        ("bit_xor", bit_and_or_xor::bit_xor_udaf),
    ];
    for (name, function) in bitwise {
        r.rule(name, move |b, [value]| match value.data_type.clone() {
            own if own.is_integral() => Ok(primitive(b, function(), [value], own)),
            _ => Err(b.wrong_type(&value, "an integer")),
        });
    }

    r.rule("collect_list array_agg=collect_list collect_set", |b, [value]| {
        let (distinct, list) =
            (b.name == "collect_set" || b.modifiers.distinct, DataType::array(value.data_type.clone(), true));
        // Over a window, DataFusion keeps the duplicates.
        let modifiers =
            Modifiers { ignore_nulls: true, distinct: distinct && b.modifiers.over.is_none(), ..b.modifiers };
        let all = with_modifiers(
            modifiers,
            array_agg::array_agg_udaf(),
            vec![if distinct { b.key(value)? } else { value }],
            list,
        );
        let all = b.call("array_compact", [b.call("coalesce", [all, b.call("array", [])?])?])?;
        if distinct && !modifiers.distinct { b.call("array_distinct", [all]) } else { Ok(all) }
    });
    register_statistics(r);
}

fn register_statistics(r: &mut Registry) {
    for (names, statistic) in ["variance var_samp", "var_pop", "skewness", "kurtosis"].into_iter().zip(Statistic::ALL) {
        r.rule(names, move |b, value: [Typed; 1]| {
            no_distinct(b)
                .map(|()| primitive(b, Arc::new(Aggregate::Moments(statistic).into()), value, DataType::Double))
        })
        .takes(&[DataType::Double]);
    }
    for (names, variance) in [("stddev stddev_samp std", "var_samp"), ("stddev_pop", "var_pop")] {
        r.rule(names, move |b, value: [Typed; 1]| b.call("sqrt", [again(b, variance, value)?]));
    }
    let pair = [DataType::Double, DataType::Double];
    let covariances: [(_, Builtin); 2] =
        [("covar_samp", covariance::covar_samp_udaf), ("covar_pop", covariance::covar_pop_udaf)];
    for (name, function) in covariances {
        r.rule(name, move |b, values: [Typed; 2]| {
            no_distinct(b).map(|()| primitive(b, function(), values, DataType::Double))
        })
        .takes(&pair);
    }
    r.rule("corr", |b, [x, y]| {
        let spread = |own: &Typed, other: &Typed| again(b, "var_samp", [own.clone().only_if(other.is_not_null())]);
        let scale = b.call("sqrt", [b.call("*", [spread(&x, &y)?, spread(&y, &x)?])?])?;
        b.call("/", [again(b, "covar_samp", [x, y])?, scale])
    })
    .takes(&pair);
    r.rule("median", |b, [value]| again(b, "percentile", [value, Typed::value(0.5, DataType::Double)]));
    r.rule("percentile", |b, [value, fraction, frequency]| {
        if frequency.as_integer() != Some(1) || fraction.data_type.is_nested() {
            return Err(SparkError::unsupported("`percentile` with frequencies or several fractions"));
        }
        let fraction = b.constant(b.coerce(fraction, &DataType::Double)?)?;
        b.call("$percentile", [again(b, "collect_list", [b.cast(numeric(b, value)?, &DataType::Double)?])?, fraction])
    })
    .defaults(&[Literal::Long(1)]);
}

/// Another aggregate over the same rows.
fn again<const N: usize>(b: &Bind, name: &str, arguments: [Typed; N]) -> Result<Typed> {
    b.call_with(name, arguments.into(), b.modifiers)
}

fn primitive<const N: usize>(b: &Bind, function: Arc<AggregateUDF>, arguments: [Typed; N], result: DataType) -> Typed {
    with_modifiers(b.modifiers, function, arguments.into(), result)
}

fn with_modifiers(modifiers: Modifiers, function: Arc<AggregateUDF>, arguments: Vec<Typed>, result: DataType) -> Typed {
    // DataFusion evaluates the arguments for the rows that the filter drops, too.
    let arguments = arguments.into_iter().map(|argument| match modifiers.filter {
        Some(filter) if can_fail(&argument.expr) => argument.only_if(filter.clone()).expr,
        _ => argument.expr,
    });
    let expr = match modifiers.over {
        Some(over) if over.slides() => over.call(Aggregate::sliding(function), arguments.collect(), false),
        Some(over) => over.call(function, arguments.collect(), false),
        None => {
            let (filter, nulls) =
                (modifiers.filter.cloned().map(Box::new), modifiers.ignore_nulls.then_some(NullTreatment::IgnoreNulls));
            Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                arguments.collect(),
                modifiers.distinct,
                filter,
                vec![],
                nulls,
            ))
        }
    };
    Typed::new(expr, result, true)
}

fn no_distinct(b: &Bind) -> Result<()> {
    if b.modifiers.distinct { Err(SparkError::unsupported(format!("DISTINCT in `{}`", b.name))) } else { Ok(()) }
}

fn mode(b: &Bind) -> Mode {
    if b.name.starts_with("try_") { Mode::Try } else { b.mode }
}

fn numeric(b: &Bind, value: Typed) -> Result<Typed> {
    match &value.data_type {
        own if own.is_numeric() => Ok(value),
        own if own.is_interval() => Err(b.unsupported_for(own)),
        _ => b.coerce(value, &DataType::Double),
    }
}

fn sum(b: &Bind, value: Typed) -> Result<Typed> {
    let (mode, own) = (mode(b), value.data_type.clone());
    let result = match own {
        DataType::Decimal { precision, scale } => bounded(i32::from(precision) + 10, scale.into()),
        _ if own.is_integral() => DataType::Long,
        _ => DataType::Double,
    };
    if result == DataType::Double {
        let value = b.cast(value, &result)?;
        return Ok(primitive(b, sum::sum_udaf(), [if b.modifiers.distinct { b.key(value)? } else { value }], result));
    }
    // Exact numbers add up in 128 bits, so that only the total can overflow, whatever the order of the rows.
    let total = DataType::Decimal { precision: 38, scale: own.digits().map_or(0, |(_, scale)| scale) };
    let total = match own {
        _ if b.modifiers.distinct && own.digits().is_some_and(|(precision, _)| precision > 28) => {
            return Err(SparkError::unsupported("a DISTINCT sum of decimals with more than 28 digits"));
        }
        _ if b.modifiers.distinct => primitive(b, sum::sum_udaf(), [b.cast(value, &total)?], total),
        DataType::Decimal { .. } => primitive(b, Arc::new(Aggregate::Sum.into()), [value], total),
        _ => primitive(b, Arc::new(Aggregate::Sum.into()), [b.cast(value, &DataType::Long)?], total),
    };
    b.with_mode(mode).call("$total", [total, Typed::null(&result)?])
}

/// The value with the least or greatest key. Both are encoded as bytes that sort by the key.
fn extreme_by(b: &Bind, value: Typed, key: Typed) -> Result<Typed> {
    let key = b.key(key)?;
    let (shape, present) = ([Typed::null(&key.data_type)?, Typed::null(&value.data_type)?], key.is_not_null());
    let best = again(b, &b.name[..3], [b.call("$pack", [key, value])?.only_if(present)])?;
    b.call("$unpack", [best, b.call("struct", shape)?])
}

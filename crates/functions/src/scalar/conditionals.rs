//! Functions that choose among values. A branch that is not taken must not raise an error.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, interleave, is_not_null, nullif};
use datafusion::logical_expr::{Expr, lit};
use firesteel_plan::{DataType, Result, SparkError};

use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::collation::keys;
use crate::error::{OrSpark, mismatch};
use crate::guard::can_fail;
use crate::registry::Registry;
use crate::rows::Str;
use crate::typed::{Typed, any_nullable, case};
use crate::types::TypeClass;

pub(super) fn register(r: &mut Registry) {
    r.variadic("when", 2, when).prints(|_, arguments| {
        let branches = arguments.chunks(2).map(|branch| match branch {
            [condition, value] => format!(" WHEN {condition} THEN {value}"),
            otherwise => format!(" ELSE {}", otherwise.concat()),
        });
        format!("CASE{} END", branches.collect::<String>())
    });
    r.rule("if", |b, [condition, yes, no]| {
        let condition = Typed::boolean(b.condition(condition, "UNEXPECTED_INPUT_TYPE")?, true);
        b.call("when", [condition, yes, no])
    })
    .prints(|_, arguments| format!("(IF({}))", arguments.join(", ")));
    r.variadic("coalesce", 1, coalesce).kernel(first_present).reads_nulls();
    r.rule("nvl ifnull", |b, arguments: [Typed; 2]| b.call("coalesce", arguments));
    r.rule("zeroifnull", |b, [value]| b.call("coalesce", [value, Typed::int(0)]));
    r.rule("nvl2", |b, [value, present, absent]| b.call("when", [b.call("isnotnull", [value])?, present, absent]));
    r.rule("nullif", |b, [value, other]| {
        let (result, equal) = (value.data_type.clone(), b.call("=", [value.clone(), other])?);
        b.kernel([value, equal], result)
    })
    .kernel(|_, arguments| nullif(&arguments.full(0)?, arguments.full(1)?.as_boolean()).or_spark())
    .reads_nulls()
    .nullable();
    r.rule("nullifzero", |b, [value]| b.call("nullif", [value, Typed::int(0)]));
    r.variadic("decode", 3, |b, mut values| {
        let tested = values.remove(0);
        let branches = values.chunks(2).map(|branch| match branch {
            [sought, result] => Ok(vec![b.call("<=>", [tested.clone(), sought.clone()])?, result.clone()]),
            otherwise => Ok(otherwise.to_vec()),
        });
        b.call("when", branches.collect::<Result<Vec<_>>>()?.concat())
    });
    r.rule("nanvl", |b, [value, other]| {
        let floats = value.data_type == DataType::Float && matches!(other.data_type, DataType::Float | DataType::Null);
        let [value, other] =
            [value, other].map(|side| b.coerce(side, if floats { &DataType::Float } else { &DataType::Double }));
        let value = value?;
        b.call("when", [b.call("isnan", [value.clone()])?, other?, value])
    });
    r.variadic("least greatest", 2, |b, values| {
        let common =
            values.iter().try_fold(DataType::Null, |all, next| b.wider_type_without_strings(&all, &next.data_type));
        let refusal = |kind| mismatch(kind, format!("`{}` needs values of one ordered type.", b.name));
        let common = common.ok_or_else(|| refusal("DATA_DIFF_TYPES"))?;
        if !common.is_orderable() {
            return Err(refusal("INVALID_ORDERING_TYPE"));
        }
        let values = values.into_iter().map(|value| b.cast(value, &common)).collect::<Result<Vec<_>>>()?;
        let nullable = values.iter().all(|value| value.nullable);
        Ok(b.kernel(values, common)?.with_nullable(nullable))
    })
    .kernel(extreme)
    .reads_nulls();

    r.rule("typeof", |_, [value]| Ok(Typed::string(&value.data_type.simple_string())));
    r.rule("unwrap_udt", |_, [value]| match value.data_type.clone() {
        DataType::Udt(user) => Ok(Typed::new(value.expr, user.sql_type.clone(), value.nullable)),
        other => Err(firesteel_plan::SparkError::analysis(
            "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
            format!("`unwrap_udt` needs a user-defined type, not {}.", other.sql()),
        )),
    });
    r.rule("raise_error", |b, [message]| b.call("$raise", [Typed::string("USER_RAISED_EXCEPTION"), message]))
        .prints(|_, arguments| format!("raise_error(USER_RAISED_EXCEPTION, map(errorMessage, {}))", arguments.concat()))
        .nullable();
    r.rule("assert_true", |b, [condition]| {
        let message = Typed::string(&format!("'{}' is not true!", condition.sql));
        let sql = format!("assert_true({}, {})", condition.sql, message.as_str().unwrap_or_default());
        Ok(b.call("assert_true", [condition, message])?.printed(sql))
    })
    .prints_itself();
    r.rule("assert_true", |b, [condition, message]| {
        b.call("if", [condition, Typed::null(&DataType::Null)?, b.call("raise_error", [message])?])
    });
    r.rule("$raise", |b, arguments: [Typed; 2]| b.kernel(arguments, DataType::Null))
        .takes(&[DataType::String, DataType::String])
        .kernel(|_, arguments| {
            let read = <(Str, Str) as crate::rows::Row>::reader(&arguments.arrays);
            let (condition, message) = read.map(|read| read(0)).unwrap_or_default();
            Err(SparkError::runtime(condition, message))
        })
        .reads_nulls()
        .fallible()
        .nullable();
}

fn when(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (count, mut conditions, mut values, mut last) = (arguments.len(), vec![], vec![], None);
    for (at, argument) in arguments.into_iter().enumerate() {
        if at % 2 == 0 && at + 1 < count {
            if argument.data_type != DataType::Boolean {
                return Err(b.wrong_type(&argument, "a condition"));
            }
            if argument.is_literal && argument.expr == lit(true) {
                last.get_or_insert(conditions.len());
            }
            conditions.push(argument.expr);
        } else {
            values.push(argument);
        }
    }
    let (values, common) = b.unify(values, "CASE")?;
    let nullable = last.map_or(count % 2 == 0 || any_nullable(&values), |last| any_nullable(&values[..=last]));
    let mut values = values.into_iter().map(|value| value.expr);
    let branches = conditions.into_iter().zip(values.by_ref()).collect();
    Ok(Typed::new(case(branches, values.next()), common, nullable))
}

/// Evaluates every value at once, unless a later one could fail or is random.
fn coalesce(b: &Bind, values: Vec<Typed>) -> Result<Typed> {
    let (values, common) = b.unify(values, b.name)?;
    let nullable = values.iter().all(|value| value.nullable);
    // `CASE` would draw a random value once to test it, and again to give it.
    let repeats_draw = values[..values.len() - 1].iter().any(|value| value.expr.is_volatile());
    if repeats_draw || !values[1..].iter().any(|value| can_fail(&value.expr) || value.expr.is_volatile()) {
        return Ok(b.kernel(values, common)?.with_nullable(nullable));
    }
    let mut values: Vec<_> = values.into_iter().flat_map(|value| alternatives(value.expr)).collect();
    let last = values.pop();
    let branches = values.into_iter().map(|value| (value.clone().is_not_null(), value)).collect();
    Ok(Typed::new(case(branches, last), common, nullable))
}

/// The values of an inner `coalesce`. If it stayed whole, it would double at each level.
fn alternatives(expr: Expr) -> Vec<Expr> {
    let tests_itself = |(test, value): &(Box<Expr>, Box<Expr>)| matches!(&**test, Expr::IsNotNull(own) if own == value);
    match expr {
        Expr::Case(inner) if inner.expr.is_none() && inner.when_then_expr.iter().all(tests_itself) => {
            let values = inner.when_then_expr.into_iter().map(|(_, value)| value);
            values.chain(inner.else_expr).map(|value| *value).collect()
        }
        other => vec![other],
    }
}

fn first_present(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let mut result = arguments.full(0)?;
    for next in 1..arguments.arrays.len() {
        if result.null_count() > 0 {
            result = zip(&is_not_null(&result).or_spark()?, &result, &arguments.full(next)?).or_spark()?;
        }
    }
    Ok(result)
}

/// `least` and `greatest`, which skip nulls.
fn extreme(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let wanted = if call.name == "least" { std::cmp::Ordering::Less } else { std::cmp::Ordering::Greater };
    let mut best = arguments.full(0)?;
    for next in 1..arguments.arrays.len() {
        let next = arguments.full(next)?;
        let compare = arrow::array::make_comparator(
            &keys(&next, &call.result)?,
            &keys(&best, &call.result)?,
            SortOptions::default(),
        )
        .or_spark()?;
        let better = |row| next.is_valid(row) && (best.is_null(row) || compare(row, row) == wanted);
        let picks: Vec<_> = (0..arguments.rows).map(|row| (usize::from(better(row)), row)).collect();
        best = interleave(&[&best, &next], &picks).or_spark()?;
    }
    Ok(best)
}

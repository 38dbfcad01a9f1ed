//! Comparisons and logic. They become DataFusion's own operators, so that it can prune files and find join keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::compute::and_kleene;
use arrow::datatypes::{DataType as Arrow, Float32Type, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator, binary_expr, lit};
use firesteel_plan::{DataType, Result, SparkError};

use crate::Binder;
use crate::binder::Bind;
use crate::cast::{Mode, always_fits, may_become_null};
use crate::coercion::{beside, same_structure};
use crate::decimal::{self, Rounding};
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::rows::Str;
use crate::typed::{Typed, any_nullable, case};
use crate::types::TypeClass;

pub(super) fn register(r: &mut Registry) {
    let orderings = [("<", Operator::Lt), ("<=", Operator::LtEq), (">", Operator::Gt), (">=", Operator::GtEq)];
    let equalities = [("= ==", Operator::Eq), ("<=>", Operator::IsNotDistinctFrom)];
    for (names, operator) in orderings.into_iter().chain(equalities) {
        r.rule(names, move |b, [left, right]| compare(b, operator, left, right)).prints_itself();
    }
    r.rule("!= <>", |b, sides: [Typed; 2]| b.call("not", [b.call("=", sides)?])).prints_itself();
    r.rule("equal_null", |b, sides: [Typed; 2]| b.call("<=>", sides));
    r.rule("between", |b, [value, low, high]| {
        let is_random = value.expr.is_volatile();
        let sides = [b.call(">=", [value.clone(), low])?, b.call("<=", [value, high])?];
        // The two copies of a random value agree only if both see every row.
        if is_random { b.kernel(sides, DataType::Boolean) } else { b.call("and", sides) }
    })
    .kernel(|_, arguments| {
        Ok(Arc::new(and_kleene(arguments.full(0)?.as_boolean(), arguments.full(1)?.as_boolean()).or_spark()?))
    })
    .reads_nulls();
    r.variadic("in", 1, is_in).prints(|_, arguments| format!("({} IN ({}))", arguments[0], arguments[1..].join(", ")));

    r.rule("and=AND or=OR", |b, [left, right]| {
        let common = b.wider_type(&left.data_type, &right.data_type);
        if !matches!(common, Some(DataType::Boolean | DataType::Null)) {
            return Err(b.wrong_operands([&left, &right], "conditions"));
        }
        let (left, right) = (b.cast(left, &DataType::Boolean)?, b.cast(right, &DataType::Boolean)?);
        let operator = if b.name == "and" { Operator::And } else { Operator::Or };
        Ok(Typed::boolean(connect(left.expr, operator, right.expr), left.nullable || right.nullable))
    })
    .infix();
    r.rule("not !", |b, [value]| {
        let value = if b.ansi() { b.coerce(value, &DataType::Boolean)? } else { value };
        let nullable = value.nullable;
        Ok(Typed::boolean(Expr::Not(Box::new(b.condition(value, "UNEXPECTED_INPUT_TYPE")?)), nullable))
    })
    .prints(|_, arguments| format!("(NOT {})", arguments.concat()));
    r.rule("isnull", |_, [value]| Ok(Typed::boolean(value.expr.is_null(), false)))
        .prints(|_, arguments| format!("({} IS NULL)", arguments.concat()));
    r.rule("isnotnull", |_, [value]| Ok(Typed::boolean(value.expr.is_not_null(), false)))
        .prints(|_, arguments| format!("({} IS NOT NULL)", arguments.concat()));
    r.rows::<f64, bool>("$isnan", |_, value| value.is_nan());
    r.rule("isnan", |b, [value]| Ok(Typed::boolean(b.call("$isnan", [value])?.expr.is_true(), false)));

    r.rule("like ilike", |b, [text, pattern]| like(b, text, pattern, Typed::string("\\"))).prints(print_like);
    r.rule("like ilike", |b, [text, pattern, escape]| like(b, text, pattern, escape)).prints(print_like);
    r.variadic("like:or=likeany like:and=likeall notlike:or=notlikeany notlike:and=notlikeall", 2, |b, values| {
        like_several(b, &values[0], &values[1..])
    })
    .prints(|name, arguments| format!("{name}({})", arguments[0]));
    r.try_rows::<(Str, Str), Str>("$like_pattern", |_, (pattern, escape)| {
        Ok(Some(like_pattern(pattern, escape)?.into()))
    });

    r.rule("$normalize", |b, [value]| {
        let result = value.data_type.clone();
        b.kernel([value], result)
    })
    .kernel(|_, arguments| normalize(&arguments.arrays[0]));
}

impl Binder {
    /// A value that must be a boolean. `kind` is the `DATATYPE_MISMATCH` to raise if it is not.
    pub fn condition(&self, value: Typed, kind: &str) -> Result<Expr> {
        match value.data_type {
            DataType::Boolean | DataType::Null => Ok(self.cast(value, &DataType::Boolean)?.expr),
            _ => Err(mismatch(kind, format!("\"{}\" is {}, not a condition.", value.sql, value.data_type.sql()))),
        }
    }

    /// A value to compare, sort, group or join by: Spark has one NaN, and takes -0.0 for 0.0.
    /// A collated string becomes the bytes of its sort key.
    pub fn key(&self, value: Typed) -> Result<Typed> {
        if !value.data_type.is_orderable() {
            let message = format!("\"{}\" is {}, whose values have no order.", value.sql, value.data_type.sql());
            return Err(mismatch("INVALID_ORDERING_TYPE", message));
        }
        let value = self.collation_key(value)?;
        if !value.data_type.contains(TypeClass::is_floating) {
            return Ok(value);
        }
        let (sql, name) = (value.sql.clone(), value.name.clone());
        Ok(Typed { sql, name, ..self.call("$normalize", [value])? })
    }

    /// Casts the constants to the column's type if that changes none, which leaves the column bare. Otherwise casts all
    /// to `common`. The column is `values[column]`.
    fn meet(&self, mut values: Vec<Typed>, column: usize, common: &DataType) -> Result<Vec<Typed>> {
        let (own, lenient) = (values[column].data_type.clone(), self.with_mode(Mode::Try));
        let narrowed = |constant: &Typed| {
            let wide = lenient.cast(constant.as_constant().map(|_| constant.clone())?, common).ok()?;
            let narrow = lenient.cast(wide.clone(), &own).ok()?;
            let same = lenient.cast(narrow.clone(), common).ok()?.expr == wide.expr;
            (same && !wide.as_constant()?.is_null()).then(|| narrow.with_nullable(constant.nullable))
        };
        if common.digits().zip(own.digits()).is_some_and(|(wide, own)| wide.1 >= own.1) && always_fits(&own, common) {
            let others = values.iter().enumerate().filter(|(at, _)| *at != column);
            if let Some(mut constants) = others.map(|(_, value)| narrowed(value)).collect::<Option<Vec<_>>>() {
                constants.insert(column, values.swap_remove(column));
                return Ok(constants);
            }
        }
        values.into_iter().map(|value| self.key(self.cast(value, common)?)).collect()
    }
}

/// Spark compares an integer with a decimal literal by rounding the literal, which shows in the column's name.
fn round_literal(b: &Binder, literal: Typed, other: &Typed, operator: Option<Operator>) -> Result<Typed> {
    let rounding = match operator {
        Some(Operator::Gt | Operator::LtEq) => Rounding::Floor,
        Some(Operator::GtEq | Operator::Lt) => Rounding::Ceiling,
        _ => return Ok(literal),
    };
    if let Some(&ScalarValue::Decimal128(Some(value), _, scale)) = literal.as_constant()
        && literal.is_literal
        && other.data_type.is_integral()
        && let Some(Ok(whole)) = decimal::shift(value, -i32::from(scale), rounding).map(i64::try_from)
    {
        return Typed::constant(whole.into(), DataType::Long, b.zone);
    }
    Ok(literal)
}

fn compare(b: &Bind, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
    // With ANSI mode off, Spark replaces `flag = 1` by `flag`, which shows in the column's name.
    for (flag, number) in [(&left, &right), (&right, &left)] {
        if operator == Operator::Eq && !b.ansi() && flag.data_type == DataType::Boolean && number.is_literal {
            match number.as_integer() {
                Some(1) => return Ok(flag.clone()),
                Some(0) => return b.call("not", [flag.clone()]),
                _ => {}
            }
        }
    }
    let right = round_literal(b, right, &left, Some(operator))?;
    let left = round_literal(b, left, &right, operator.swap())?;
    let sql = format!("({} {} {})", left.sql, b.name.replace("==", "="), right.sql);
    let is_equality = matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom);
    let types = [beside(&left, &right.data_type), beside(&right, &left.data_type)];
    let narrows = may_become_null(&left.data_type, &types[0]) || may_become_null(&right.data_type, &types[1]);
    let common = match (&types[0], &types[1]) {
        (DataType::Null, DataType::Null) => Some(DataType::Boolean),
        (DataType::Boolean, number) | (number, DataType::Boolean)
            if number.is_numeric() && is_equality && !b.ansi() =>
        {
            Some(number.clone())
        }
        (left, right) => b.comparison_type(left, right),
    };
    let common = common.ok_or_else(|| {
        let (left, right) = (left.data_type.sql(), right.data_type.sql());
        mismatch("BINARY_OP_DIFF_TYPES", format!("\"{sql}\" compares {left} with {right}. Cast one of them."))
    })?;
    let column = usize::from(left.as_constant().is_some());
    let [left, right] = crate::registry::fixed(b.meet(vec![left, right], column, &common)?)?;
    let nullable = (left.nullable || right.nullable || narrows) && operator != Operator::IsNotDistinctFrom;
    Ok(Typed::boolean(binary_expr(left.expr, operator, right.expr), nullable).printed(sql))
}

/// `AND` or `OR`. DataFusion's simplifier intersects the lists of two tests of one value, and if nothing is left it
/// gives true or false, forgetting that the value may be null.
fn connect(left: Expr, operator: Operator, right: Expr) -> Expr {
    let tested = match (membership(&left), membership(&right)) {
        (Some(a), Some(b)) if a.0 == b.0 && (a.1 != b.1 || a.1 == (operator == Operator::And)) => Some(a.0.clone()),
        _ => None,
    };
    let both = binary_expr(left, operator, right);
    if let Some(tested) = tested { case(vec![(tested.is_not_null(), both)], None) } else { both }
}

/// If `expr` tests whether a value is among some constants: the value, and false if the test is negated.
fn membership(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(test) if test.list.iter().all(|item| item.as_literal().is_some()) => {
            Some((&test.expr, !test.negated))
        }
        Expr::Not(inner) => membership(inner).map(|(value, among)| (value, !among)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if right.as_literal().is_some() => {
            Some((left, true))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let found = membership(right).filter(|(_, among)| *among == (*op == Operator::Or))?;
            (membership(left)? == found).then_some(found)
        }
        _ => None,
    }
}

fn is_in(b: &Bind, mut values: Vec<Typed>) -> Result<Typed> {
    let common = match b.common_type(values.iter().map(|value| &value.data_type)) {
        Some(DataType::Null) => DataType::Boolean,
        Some(common) => common,
        None if values.iter().all(|value| same_structure(&value.data_type, &values[0].data_type)) => {
            values[0].data_type.as_nullable()
        }
        None => b.unify(values.clone(), "IN")?.1,
    };
    // A null in the list would mislead the simplifier too, so it is tested apart.
    let has_null = values.extract_if(1.., |value| value.as_constant().is_some_and(ScalarValue::is_null)).count() > 0;
    let values = b.meet(values, 0, &common)?;
    let nullable = any_nullable(&values) || has_null;
    let mut values = values.into_iter().map(|value| value.expr);
    let (value, list): (_, Vec<_>) = (values.next().unwrap_or_default(), values.collect());
    let found = match list.len() {
        0 if is_null_in_nothing(b) => case(vec![(value.is_not_null(), lit(false))], None),
        // DataFusion's `IN` treats a null field as unknown. In Spark it equals another null.
        1.. if !common.is_nested() && list.iter().all(|item| item.as_literal().is_some()) => value.in_list(list, false),
        _ => list.into_iter().map(|item| value.clone().eq(item)).reduce(Expr::or).unwrap_or(lit(false)),
    };
    Ok(Typed::boolean(if has_null { found.or(lit(ScalarValue::Boolean(None))) } else { found }, nullable))
}

fn is_null_in_nothing(b: &Bind) -> bool {
    let key = "spark.sql.legacy.nullInEmptyListBehavior";
    if b.conf.get(key).is_some() { b.conf.flag(key) } else { !b.ansi() }
}

fn print_like(name: &str, arguments: &[String]) -> String {
    let (text, pattern) = (&arguments[0], &arguments[1]);
    match arguments.get(2).filter(|escape| *escape != "\\") {
        _ if name == "ilike" => format!("ilike({text}, {pattern})"),
        Some(escape) => format!("{text} LIKE {pattern} ESCAPE '{escape}'"),
        None => format!("{text} LIKE {pattern}"),
    }
}

fn like(b: &Bind, text: Typed, pattern: Typed, escape: Typed) -> Result<Typed> {
    if escape.as_str().is_none_or(|escape| escape.chars().count() != 1) {
        return Err(SparkError::analysis("INVALID_ESCAPE_CHAR", "The escape must be one character, in a literal."));
    }
    let [text, pattern] = [text, pattern].map(|side| match b.name {
        "ilike" => b.call("lower", [side]),
        _ => b.coerce(side, &DataType::String),
    });
    let (text, pattern) = (text?, b.call("$like_pattern", [pattern?, escape])?);
    let nullable = text.nullable || pattern.nullable;
    Ok(Typed::boolean(Expr::Like(Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, false)), nullable))
}

/// `LIKE ANY` and its kin, as a tree that stays shallow however many patterns there are.
fn like_several(b: &Bind, text: &Typed, patterns: &[Typed]) -> Result<Typed> {
    let [pattern] = patterns else {
        let (first, second) = patterns.split_at(patterns.len() / 2);
        let halves = [like_several(b, text, first)?, like_several(b, text, second)?];
        return b.call(if b.name.ends_with("or") { "or" } else { "and" }, halves);
    };
    let test = b.call("like", [text.clone(), pattern.clone()])?;
    if b.name.starts_with("not") { b.call("not", [test]) } else { Ok(test) }
}

/// The same pattern with a backslash as its escape.
fn like_pattern(pattern: &str, escape: &str) -> Result<String> {
    let invalid = |kind| {
        let message = format!("In the pattern '{pattern}', `{escape}` must come before `%`, `_` or itself.");
        SparkError::analysis(format!("INVALID_FORMAT.{kind}"), message)
    };
    let (mut chars, mut out) = (pattern.chars(), String::new());
    while let Some(c) = chars.next() {
        let (c, escaped) = match escape.starts_with(c).then(|| chars.next()) {
            None => (c, c == '\\'),
            Some(Some(next)) if matches!(next, '%' | '_') || next == c => (next, matches!(next, '%' | '_' | '\\')),
            Some(Some(_)) => return Err(invalid("ESC_IN_THE_MIDDLE")),
            Some(None) => return Err(invalid("ESC_AT_THE_END")),
        };
        out.extend(escaped.then_some('\\').into_iter().chain([c]));
    }
    Ok(out)
}

/// Gives every NaN the same bits, above infinity, and turns -0.0 into 0.0.
pub(crate) fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        Arrow::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
        }
        Arrow::Float64 => {
            let doubles = array.as_primitive::<Float64Type>();
            Arc::new(doubles.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
        }
        Arrow::List(_) | Arrow::Struct(_) => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(normalize(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build().or_spark()?)
        }
        _ => array.clone(),
    })
}

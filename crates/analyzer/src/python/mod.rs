//! Python functions of rows, groups, windows and partitions.

mod udtf;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF, Union, ident};
use firesteel_functions::error::OrSpark;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{PythonNode, Typed, function_kind};
use firesteel_plan::{
    DataType, Expr, FrameBound, FrameKind, Literal, PythonCall, PythonMap, PythonUdf, Result, Role, SortOrder,
    SparkError, StructField, UdfKind, WindowFrame, WindowSpec, session_name,
};

use crate::plans::{self, fresh, has_aggregate, has_window};
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::scope::Scope;
use crate::select::Item;
use crate::{Analyzer, leaves};

/// A value, and the keyword by which it is passed, if any.
type Argument = (Option<String>, Typed);

/// A value, whether it ascends, and whether nulls come first.
type SortKey = (Typed, bool, bool);

/// What a function of partitions or groups is given.
#[derive(Default)]
struct Feed {
    arguments: Vec<Argument>,
    keys: Option<Vec<Typed>>,
    order: Vec<SortKey>,
    barrier: bool,
}

impl Analyzer<'_> {
    /// A registered function, unless a built-in one has its name.
    pub(crate) fn registered(&self, name: &str) -> Option<Arc<PythonUdf>> {
        function_kind(&name.to_lowercase()).is_none().then(|| self.python_function(name))?
    }

    fn python_function(&self, name: &str) -> Option<Arc<PythonUdf>> {
        let parts: Vec<_> = name.split('.').map(str::to_owned).collect();
        let name = session_name(&parts).map_or(name, |name| name);
        let current = self.catalog.function(name);
        self.functions.as_ref().map_or(current, |functions| functions.get(&name.to_lowercase()).cloned())
    }

    pub(crate) fn python(&mut self, scope: Scope, udf: &Arc<PythonUdf>, arguments: &[Expr]) -> Result<Typed> {
        let (arguments, name) = (self.python_arguments(scope, udf, arguments)?, &udf.name);
        match udf.kind() {
            Some(UdfKind::Scalar) => Ok(call(udf, Role::Scalar, arguments)),
            Some(UdfKind::Aggregate) => {
                if arguments.iter().any(|(_, value)| has_aggregate(&value.expr) || has_window(&value.expr)) {
                    let message = format!("The arguments of `{name}` hold an aggregate. Compute that in a subquery.");
                    return Err(SparkError::analysis("NESTED_AGGREGATE_FUNCTION", message));
                }
                Ok(call(udf, Role::Aggregate, arguments))
            }
            _ => {
                let message = format!("`{name}` makes a table, so it cannot be part of an expression.");
                Err(SparkError::analysis("NOT_A_SCALAR_FUNCTION", message))
            }
        }
    }

    fn python_arguments(&mut self, scope: Scope, udf: &PythonUdf, exprs: &[Expr]) -> Result<Vec<Argument>> {
        let mut arguments = vec![];
        for (keyword, expr) in keywords(udf, exprs)? {
            let values = self.expressions(scope, std::slice::from_ref(expr))?;
            arguments.extend(values.into_iter().map(|value| (keyword.clone(), value)));
        }
        Ok(arguments)
    }

    /// The function and its arguments, if `expr` calls a Python aggregate.
    pub(crate) fn python_aggregate<'a>(&self, expr: &'a Expr) -> Option<(Arc<PythonUdf>, &'a [Expr])> {
        let (udf, arguments) = match expr {
            Expr::PythonUdf { udf, arguments } => (udf.clone(), arguments),
            Expr::Function(call) if !call.distinct && call.filter.is_none() => {
                (self.registered(&call.name)?, &call.arguments)
            }
            _ => return None,
        };
        (udf.kind() == Some(UdfKind::Aggregate)).then_some((udf, arguments))
    }

    /// Built-in window functions count out each row's frame, so that a frame means the same here as for them.
    pub(crate) fn python_window(
        &mut self,
        scope: Scope,
        (udf, arguments): (Arc<PythonUdf>, &[Expr]),
        window: &WindowSpec,
    ) -> Result<Typed> {
        let mut arguments = self.python_arguments(scope, &udf, arguments)?;
        let one = Expr::from(Literal::Integer(1));
        let over = |function: &Expr, window: &WindowSpec, frame| Expr::Window {
            function: Box::new(function.clone()),
            window: Box::new(WindowSpec { frame, ..window.clone() }),
        };
        let count = Expr::call("count", vec![one.clone()]);
        let counted = self.expression(scope, &over(&count, window, window.frame.clone()))?.sql;
        let sql = counted.replacen("count(1)", &print(&udf, &arguments), 1);
        let frame = window.frame.clone().unwrap_or(WindowFrame {
            kind: FrameKind::Range,
            lower: FrameBound::UnboundedPreceding,
            upper: if window.order_by.is_empty() { FrameBound::UnboundedFollowing } else { FrameBound::CurrentRow },
        });
        let bounded = frame.lower != FrameBound::UnboundedPreceding || frame.upper != FrameBound::UnboundedFollowing;
        let mut order = window.order_by.iter().map(|key| self.sort_key(scope, key)).collect::<Result<Vec<_>>>()?;
        if bounded {
            let mut window = window.clone();
            window.order_by.extend(order.is_empty().then_some(SortOrder {
                expr: one,
                ascending: true,
                nulls_first: true,
            }));
            let so_far = WindowFrame { lower: FrameBound::UnboundedPreceding, ..frame.clone() };
            let [end, length] = [so_far, frame].map(|frame| over(&count, &window, Some(frame)));
            arguments.splice(..0, [(None, self.expression(scope, &end)?), (None, self.expression(scope, &length)?)]);
            order =
                vec![(self.expression(scope, &over(&Expr::call("row_number", vec![]), &window, None))?, true, true)];
        }
        let stub = firesteel_functions::PythonUdf::new(describe(&udf, Role::Window { bounded }, &arguments));
        let arguments = arguments.into_iter().map(|(_, value)| value.expr).collect();
        let mut call = WindowFunction::new(Arc::new(AggregateUDF::from(stub)), arguments);
        for key in self.expressions(scope, &window.partition_by)? {
            call.params.partition_by.push(self.binder.key(key)?.expr);
        }
        for (key, ascending, nulls_first) in order {
            call.params.order_by.push(self.binder.sort_key(key, ascending, nulls_first)?);
        }
        Ok(Typed::new(call.into(), udf.return_type.without_lengths(), true).printed(sql))
    }

    pub(crate) fn python_map(&mut self, map: &PythonMap) -> Result<Resolved> {
        let DataType::Struct(schema) = &map.udf.return_type else {
            return Err(SparkError::internal("a function of partitions or groups returns no struct"));
        };
        let mut input = self.relation(&map.input)?;
        let mut keys = map.keys.as_ref().map(|keys| self.expressions(Scope::of(&input), keys)).transpose()?;
        let (mut columns, mut order): (Vec<_>, _) = (input.output.iter().map(|own| own.typed()).collect(), vec![]);
        let role = match (&mut keys, &map.other) {
            (None, _) => Role::Map,
            (Some(keys), None) => Role::Groups { keys: keys.len() },
            (Some(keys), Some((other, other_keys))) => {
                let (other, left) = (self.relation(other)?, columns.len());
                let other_keys = self.expressions(Scope::of(&other), other_keys)?;
                let count = keys.len();
                input = self.stack([input, other], [std::mem::take(keys), other_keys])?;
                *keys = input.output.iter().map(|own| own.typed()).collect();
                columns = keys.split_off(count);
                order.push((columns[0].clone(), true, true));
                Role::Cogroups { keys: count, left }
            }
        };
        let arguments = keys.iter().flatten().cloned().chain(columns).map(|value| (None, value)).collect();
        self.map_in_python(input, &map.udf, role, Feed { arguments, keys, order, barrier: map.barrier }, &schema.fields)
    }

    /// The rows of both sides of a cogroup, with the columns that `Role::Cogroups` describes.
    fn stack(&mut self, sides: [Resolved; 2], keys: [Vec<Typed>; 2]) -> Result<Resolved> {
        let key = |(left, right): (&Typed, &Typed)| {
            self.binder
                .wider_type(&left.data_type, &right.data_type)
                .map(|common| StructField::new("key", common, true))
        };
        let fields: Option<Vec<_>> = keys[0].iter().zip(&keys[1]).map(key).collect();
        let Some(mut fields) = fields.filter(|_| keys[0].len() == keys[1].len()) else {
            return Err(SparkError::illegal_argument("", "Both sides of a cogroup need keys of one number and type."));
        };
        fields.push(StructField::new("right", DataType::Boolean, false));
        let starts = [fields.len(), fields.len() + sides[0].output.len()];
        fields.extend(sides.iter().flat_map(|side| &side.output).map(|own| own.field.clone()));
        let (output, mut inputs): (Attributes, _) = (fields.into_iter().map(Attribute::fresh).collect(), vec![]);
        for (index, (side, keys)) in sides.into_iter().zip(keys).enumerate() {
            let mut values = output.iter().map(|own| Typed::null(own.data_type())).collect::<Result<Vec<_>>>()?;
            values[keys.len()] = Typed::value(index == 1, DataType::Boolean);
            for (value, key) in values.iter_mut().zip(keys) {
                *value = self.binder.cast(key, &value.data_type)?;
            }
            values[starts[index]..].iter_mut().zip(&side.output).for_each(|(value, own)| *value = own.typed());
            let side = self.project(side, values.into_iter().map(Item::from).collect())?;
            let columns = side.output.iter().zip(&output).map(|(own, to)| (ident(&own.column), to.column.clone()));
            inputs.push(Arc::new(plans::select(side.plan.clone(), columns.collect())?));
        }
        Ok(Resolved::new(LogicalPlan::Union(Union::try_new(inputs).or_spark()?), output))
    }

    fn map_in_python(
        &mut self,
        input: Resolved,
        udf: &Arc<PythonUdf>,
        role: Role,
        Feed { arguments, keys, order, barrier }: Feed,
        results: &[StructField],
    ) -> Result<Resolved> {
        let call = Arc::new(describe(udf, role, &arguments));
        let mut items: Vec<_> = arguments.into_iter().map(|(_, value)| Item::from(value)).collect();
        for key in keys.iter().flatten().chain(order.iter().map(|(key, ..)| key)) {
            items.push(self.binder.key(key.clone())?.into());
        }
        let input = self.project(input, items)?;
        let mut columns = input.output.iter().map(|own| own.column.clone());
        let arguments = columns.by_ref().take(call.arguments.len()).collect();
        let keys = keys.map(|keys| columns.by_ref().take(keys.len()).collect());
        let order = columns.zip(order).map(|(key, (_, ascending, first))| ident(key).sort(ascending, first)).collect();
        let output = results.iter().map(|field| {
            let field = StructField { data_type: field.data_type.without_lengths(), ..field.clone() };
            Attribute::new(fresh(&field.name), field)
        });
        let output = output.collect();
        let needed: BTreeSet<_> = input.output.iter().map(|own| own.column.clone()).collect();
        let input = plans::select(input.plan, needed.into_iter().map(|name| (ident(&name), name)).collect())?;
        let schema = leaves::schema(&output)?;
        let node = Arc::new(PythonNode { call, input, arguments, keys, order, barrier, schema });
        Ok(Resolved::new(LogicalPlan::Extension(Extension { node }), output))
    }
}

/// Splits each argument from its keyword.
fn keywords<'a>(udf: &PythonUdf, exprs: &'a [Expr]) -> Result<Vec<(Option<String>, &'a Expr)>> {
    let mut split: Vec<(Option<String>, &Expr)> = vec![];
    for expr in exprs {
        split.push(match expr {
            Expr::NamedArgument { key, .. } if split.iter().any(|(known, _)| known.as_ref() == Some(key)) => {
                let condition = "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.DOUBLE_NAMED_ARGUMENT_REFERENCE";
                return Err(SparkError::analysis(condition, format!("`{}` is given `{key}` twice.", udf.name)));
            }
            Expr::NamedArgument { key, value } => (Some(key.clone()), value),
            _ if matches!(split.last(), Some((Some(_), _))) => {
                let message = format!("The named arguments of `{}` must come after the others.", udf.name);
                return Err(SparkError::analysis("UNEXPECTED_POSITIONAL_ARGUMENT", message));
            }
            _ => (None, expr),
        });
    }
    Ok(split)
}

fn describe(udf: &Arc<PythonUdf>, role: Role, arguments: &[Argument]) -> PythonCall {
    let has_names = matches!(role, Role::Map | Role::Groups { .. } | Role::Cogroups { .. });
    let argument = |(index, (keyword, value)): (usize, &Argument)| {
        let name = value.name.clone().filter(|_| has_names).unwrap_or_else(|| format!("_{index}"));
        (keyword.clone(), StructField::new(name, value.data_type.clone(), value.nullable))
    };
    PythonCall { function: udf.clone(), role, arguments: arguments.iter().enumerate().map(argument).collect() }
}

fn print(udf: &PythonUdf, arguments: &[Argument]) -> String {
    let printed =
        |(keyword, value): &Argument| keyword.iter().map(|key| format!("{key} => ")).collect::<String>() + &value.sql;
    format!("{}({})", udf.name, arguments.iter().map(printed).collect::<Vec<_>>().join(", "))
}

/// A call that is an expression.
fn call(udf: &Arc<PythonUdf>, role: Role, arguments: Vec<Argument>) -> Typed {
    let (is_aggregate, sql) = (role == Role::Aggregate, print(udf, &arguments));
    let stub = firesteel_functions::PythonUdf::new(describe(udf, role, &arguments));
    let arguments = arguments.into_iter().map(|(_, value)| value.expr).collect();
    let expr =
        if is_aggregate { AggregateUDF::from(stub).call(arguments) } else { ScalarUDF::from(stub).call(arguments) };
    Typed::new(expr, udf.return_type.without_lengths(), true).printed(sql)
}

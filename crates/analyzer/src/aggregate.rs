//! `GROUP BY`, `HAVING` and `DISTINCT`.
//!
//! The select list is resolved against the input. Then its aggregates, and the parts of it that equal a grouping key,
//! are replaced by columns of the aggregate node, and no column of the input may be left.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Aggregate, Expr as Value, LogicalPlan, ident, lit};
use firesteel_functions::error::OrSpark;
use firesteel_functions::{Typed, canonical, case};
use firesteel_plan::{DataType, Expr, Grouping, Literal, Relation, RelationKind, Result, SortOrder, SparkError};

use crate::Analyzer;
use crate::plans::{self, as_column, column_names, has_aggregate, has_window, replace};
use crate::resolved::{Attributes, Resolved};
use crate::scope::{Precedence, Scope};
use crate::select::{Generator, Item, by_position, no_window};

/// The parts of a query that are resolved against the input of its aggregate.
#[derive(Clone, Copy)]
pub struct Clauses<'a> {
    pub input: &'a Relation,
    pub grouping: &'a Grouping,
    pub output: &'a [Expr],
    pub having: Option<&'a Expr>,
    /// Each of these keys becomes one more column of the output.
    pub order: &'a [SortOrder],
}

static NO_KEYS: Grouping = Grouping::By(vec![]);

impl<'a> Clauses<'a> {
    /// Takes a projection for an aggregate with no keys.
    pub fn of(relation: &'a Relation) -> Option<Self> {
        let (input, grouping, output) = match &relation.kind {
            RelationKind::Aggregate { input, grouping, output } => (input, grouping, output),
            RelationKind::Project { input, expressions } => (input, &NO_KEYS, expressions),
            RelationKind::Having { input, condition } => {
                return Some(Self { having: Some(condition), ..Self::of(input)? });
            }
            _ => return None,
        };
        Some(Self { input, grouping, output, having: None, order: &[] })
    }

    /// The clauses of `relation`, if its analysis showed that it aggregates.
    pub fn if_aggregated(relation: &'a Relation, resolved: &Resolved) -> Option<Self> {
        let is_projection = matches!(relation.kind, RelationKind::Project { .. });
        Self::of(relation).filter(|_| !is_projection || plans::is_one_group(&resolved.plan))
    }
}

/// A stand-in for `grouping` or `grouping_id`, which only the aggregate can work out.
pub fn grouping(name: &str, keys: Vec<Typed>) -> Typed {
    let sql = format!("{name}({})", keys.iter().map(|key| key.sql.as_str()).collect::<Vec<_>>().join(", "));
    let call = marker().call([lit(name)].into_iter().chain(keys.into_iter().map(|key| key.expr)).collect());
    Typed::new(call, if name == "grouping" { DataType::Byte } else { DataType::Long }, false).printed(sql)
}

/// Any function of DataFusion's that we never emit will do.
fn marker() -> Arc<datafusion::logical_expr::ScalarUDF> {
    datafusion::functions::core::version()
}

pub fn as_grouping(expr: &Value) -> Option<&[Value]> {
    match expr {
        Value::ScalarFunction(ScalarFunction { func, args }) if *func == marker() => Some(args),
        _ => None,
    }
}

pub fn has_grouping(expr: &Value) -> bool {
    expr.exists(|expr| Ok(as_grouping(expr).is_some())).unwrap_or(false)
}

/// Whether only an aggregate can compute it.
pub fn needs_groups(expr: &Value) -> bool {
    has_aggregate(expr) || has_grouping(expr)
}

/// The keys of `GROUP BY ALL`.
fn inferred_keys(items: &[Item]) -> Result<Vec<Typed>> {
    let keys: Vec<_> = items.iter().map(|item| &item.typed).filter(|own| !has_aggregate(&own.expr)).cloned().collect();
    match items.iter().find(|item| keys.is_empty() && plans::has_loose_column(&item.typed.expr)) {
        Some(item) => {
            let message = format!("GROUP BY ALL finds no key, but \"{}\" needs one. List the keys.", item.name);
            Err(SparkError::analysis("UNRESOLVED_ALL_IN_GROUP_BY", message))
        }
        None => Ok(keys),
    }
}

impl Analyzer<'_> {
    pub(crate) fn aggregate(&mut self, clauses: Clauses) -> Result<Resolved> {
        let input = self.relation(clauses.input)?;
        let mut input = self.with_window_key(input, clauses.grouping)?;
        // A key is null in the sets that lack it.
        if let Grouping::Sets { .. } = clauses.grouping {
            input.output = input.output.iter().map(|column| column.with(|own| own.field.nullable = true)).collect();
        }
        let mut items = self.select_list(&input, clauses.output)?;
        let scope = Scope::of(&input).with_aliases(&items, Precedence::Columns);
        let (keys, sets) = match clauses.grouping {
            Grouping::By(keys) => (self.grouping_keys(scope, keys, clauses.output)?, None),
            Grouping::Sets { keys, sets } => (self.grouping_keys(scope, keys, clauses.output)?, Some(&sets[..])),
            Grouping::All => (inferred_keys(&items)?, None),
        };
        let having = clauses.having.map(|having| {
            let value = self.expression(scope.with_aliases(&items, Precedence::Keys(&keys)), having)?;
            no_window(self.binder.cast(value, &DataType::Boolean)?, "HAVING")
        });
        let having = having.transpose()?;
        let mut sort_keys = vec![];
        for key in clauses.order {
            let value = match key.expr {
                Expr::Literal(Literal::Integer(position)) => by_position(&items, position, "ORDER")?.typed.clone(),
                _ => self.expression(scope.with_aliases(&items, Precedence::Aliases), &key.expr)?,
            };
            sort_keys.push(Item::from(self.binder.key(value)?));
        }
        items.extend(sort_keys);
        self.group(input, keys, sets, items, having)
    }

    fn grouping_keys(&mut self, scope: Scope, exprs: &[Expr], output: &[Expr]) -> Result<Vec<Typed>> {
        let mut keys = vec![];
        for expr in exprs {
            let is_same = |own: &Expr| own == expr || matches!(own, Expr::Alias { expr: own, .. } if **own == *expr);
            let selected = output.iter().position(is_same).filter(|_| output.len() == scope.aliases.len());
            let (found, condition) = match *expr {
                Expr::Literal(Literal::Integer(position)) => {
                    (vec![by_position(scope.aliases, position, "GROUP")?.typed.clone()], "GROUP_BY_POS_AGGREGATE")
                }
                // A subquery that was analysed again would have other columns, and so be another value.
                Expr::Function(_)
                | Expr::Alias { .. }
                | Expr::ScalarSubquery(_)
                | Expr::Exists(_)
                | Expr::InSubquery { .. }
                    if let Some(at) = selected =>
                {
                    (vec![scope.aliases[at].typed.clone()], "GROUP_BY_AGGREGATE")
                }
                _ => (self.expressions(scope, std::slice::from_ref(expr))?, "GROUP_BY_AGGREGATE"),
            };
            if let Some(key) = found.iter().find(|key| has_aggregate(&key.expr) || has_window(&key.expr)) {
                return Err(SparkError::analysis(
                    if has_window(&key.expr) { "UNSUPPORTED_EXPR_FOR_OPERATOR" } else { condition },
                    format!("Rows cannot be grouped by \"{}\", which is computed from groups.", key.sql),
                ));
            }
            keys.extend(found);
        }
        Ok(keys)
    }

    /// Each of `sets` holds the indexes of the keys that it groups by.
    pub(crate) fn group(
        &mut self,
        mut input: Resolved,
        keys: Vec<Typed>,
        sets: Option<&[Vec<usize>]>,
        mut items: Vec<Item>,
        mut having: Option<Typed>,
    ) -> Result<Resolved> {
        self.show_collated_keys(
            &keys,
            sets.is_some(),
            items.iter_mut().map(|item| &mut item.typed).chain(&mut having),
        )?;
        let mut values = keys.iter().map(|key| self.binder.grouping_key(key.clone())).collect::<Result<Vec<_>>>()?;
        input = self.add_time_window(input, values.iter().map(|value| &value.expr), true)?;
        input = self.prepare(input, values.iter_mut().map(|value| &mut value.expr).collect())?;
        let mut set_index = None;
        if let Some(sets) = sets {
            let index;
            (input, index) = if sets.len() == 1 { (input, lit(0)) } else { self.repeat_for_sets(input, sets.len())? };
            for (at, value) in values.iter_mut().enumerate() {
                let holding = (0..sets.len()).filter(|&set| sets[set].contains(&at)).map(|set| lit(set as i32));
                *value = value.clone().only_if(index.clone().in_list(holding.chain([lit(-1)]).collect(), false));
            }
            set_index = Some(index);
        }
        let mut computed = vec![];
        let mut columns: Vec<_> = values.into_iter().map(|value| as_column(value.expr, "key", &mut computed)).collect();
        columns.extend(set_index.iter().flat_map(column_names));

        let mut groups = Groups { keys: &keys, columns: &columns, sets: sets.zip(set_index), calls: vec![] };
        for item in &mut items {
            groups.rewrite(&mut item.typed, &input)?;
        }
        if let Some(having) = &mut having {
            groups.rewrite(having, &input).map_err(|error| match error.condition.as_str() {
                "MISSING_AGGREGATION" | "MISSING_GROUP_BY" => {
                    SparkError::analysis("UNRESOLVED_COLUMN.WITH_SUGGESTION", error.message)
                }
                _ => error,
            })?;
        }
        let mut calls = groups.calls;
        if calls.is_empty() && columns.is_empty() {
            as_column(self.binder.call("count", [Typed::int(1)])?.expr, "count", &mut calls);
        }
        let input = self.prepare(input, calls.iter_mut().map(|(call, _)| call).collect())?;
        if calls.iter().any(|(call, _)| call.is_volatile()) {
            let message = "The arguments of an aggregate must be deterministic. Select them as columns first.";
            return Err(SparkError::analysis("AGGREGATE_FUNCTION_WITH_NONDETERMINISTIC_EXPRESSION", message));
        }
        let mut grouped = input.sealed().map_plan(|plan| {
            let mut seen = std::collections::HashSet::new();
            let keys = columns.iter().filter(|name| seen.insert(*name)).map(ident).collect();
            let calls = calls.into_iter().map(|(call, name)| call.alias(name)).collect();
            Ok(LogicalPlan::Aggregate(
                Aggregate::try_new(Arc::new(plans::extend(plan, computed)?), keys, calls).or_spark()?,
            ))
        })?;
        // Keys that the select list leaves out can still be sorted and filtered by.
        grouped.output.retain(|attribute| columns.contains(&attribute.column));
        if let Some(having) = having {
            grouped = self.filter(grouped, having)?;
        }
        let result = self.project(grouped, items)?;
        if sets.is_none() {
            return Ok(result);
        }
        // A key that some sets make null is no longer the input's column.
        let output = result.output.iter().map(|own| own.with(|own| own.id = plans::next_id())).collect();
        Ok(result.with_output(output))
    }

    /// Repeats each row once for each grouping set, with the set's index.
    fn repeat_for_sets(&mut self, input: Resolved, count: usize) -> Result<(Resolved, Value)> {
        let indexes = self.binder.call("sequence", [Typed::int(0), Typed::int(count as i32 - 1)])?;
        let generator = Some(Generator { outer: false, names: vec![] });
        let mut items = input.items();
        items.push(Item { generator, ..self.binder.call("explode", [indexes])?.into() });
        let mut repeated = self.project(input, items)?;
        let index = repeated.output.pop_back().map(|index| index.typed().expr);
        Ok((repeated, index.unwrap_or_default()))
    }

    /// One row for each value of `keys`. The other columns come from the first of its rows.
    pub(crate) fn deduplicate(&mut self, input: Resolved, keys: &Attributes) -> Result<Resolved> {
        let mut items = input.items();
        for (item, attribute) in items.iter_mut().zip(&input.output) {
            if !keys.iter().any(|key| key.column == attribute.column) {
                item.typed = self.binder.call("first", [attribute.typed()])?.with_nullable(attribute.field.nullable);
            }
        }
        let mut keys: Vec<_> = keys.iter().map(|key| key.typed()).collect();
        // With no key at all, an empty input would give a row.
        keys.extend(keys.is_empty().then(|| Typed::int(0)));
        Ok(self.group(input, keys, None, items, None)?.sealed())
    }
}

/// Rewrites expressions over an aggregate's input into expressions over its output.
struct Groups<'a> {
    keys: &'a [Typed],
    /// The column for each key, and perhaps more.
    columns: &'a [String],
    /// The grouping sets, and the column that says which of them a row is for.
    sets: Option<(&'a [Vec<usize>], Value)>,
    calls: Vec<(Value, String)>,
}

impl Groups<'_> {
    /// A key may be written with its operands in another order.
    fn rewrite(&mut self, typed: &mut Typed, input: &Resolved) -> Result<()> {
        let keys: Vec<_> = self.keys.iter().map(|key| key.expr.clone()).collect();
        let (expr, may_lack_key) = self.replace_keys(typed.expr.clone(), &keys, input).or_else(|_| {
            let keys = keys.into_iter().map(canonical).collect::<Result<Vec<_>>>()?;
            self.replace_keys(canonical(typed.expr.clone())?, &keys, input)
        })?;
        (typed.expr, typed.nullable) = (expr, typed.nullable || may_lack_key);
        Ok(())
    }

    /// Also tells whether it uses a key that only the grouping sets make null.
    fn replace_keys(&mut self, expr: Value, keys: &[Value], input: &Resolved) -> Result<(Value, bool)> {
        let (mut may_lack_key, whole) = (false, expr.as_literal().is_some() && self.sets.is_some());
        let expr = replace(expr, &mut |expr| {
            let key = keys.iter().position(|key| key == expr && (whole || expr.as_literal().is_none()));
            may_lack_key |= self.sets.is_some() && key.is_some_and(|at| !self.keys[at].nullable);
            Ok(Some(match expr {
                _ if let Some(index) = key => ident(&self.columns[index]),
                _ if let Some(arguments) = as_grouping(expr) => return self.grouping(arguments),
                Value::AggregateFunction(call) => {
                    let whole = replace(expr.clone(), &mut |inner| {
                        as_grouping(inner).map_or(Ok(None), |own| self.grouping(own))
                    })?;
                    ident(as_column(whole, call.func.name(), &mut self.calls))
                }
                Value::Column(column)
                    if let Some(loose) =
                        input.output.iter().chain(&input.merged).find(|own| own.column == column.name) =>
                {
                    let condition = if self.keys.is_empty() { "MISSING_GROUP_BY" } else { "MISSING_AGGREGATION" };
                    let message = format!(
                        "`{}` is neither grouped by nor aggregated. Add it to GROUP BY, or wrap it in `any_value`.",
                        loose.name()
                    );
                    return Err(SparkError::analysis(condition, message));
                }
                _ => return Ok(None),
            }))
        })?;
        Ok((expr, may_lack_key))
    }

    /// A bit for each of the keys named, set where the row's grouping set lacks it.
    fn grouping(&self, arguments: &[Value]) -> Result<Option<Value>> {
        let Some((sets, index)) = &self.sets else { return Ok(None) };
        let (is_id, named) = (arguments[0] != lit("grouping"), &arguments[1..]);
        let named: Option<Vec<_>> =
            named.iter().map(|expr| self.keys.iter().position(|key| key.expr == *expr)).collect();
        let all: Vec<_> = (0..self.keys.len()).collect();
        let keys = match named {
            Some(named) if is_id && (named.is_empty() || named == all) && all.len() <= 64 => all,
            Some(named) if !is_id && named.len() == 1 => named,
            _ => {
                let condition = if is_id { "GROUPING_ID_COLUMN_MISMATCH" } else { "GROUPING_COLUMN_MISMATCH" };
                return Err(SparkError::analysis(
                    condition,
                    "`grouping` takes one of the grouping keys, and `grouping_id` none or all.",
                ));
            }
        };
        let branches = sets.iter().enumerate().map(|(at, set)| {
            let bits = keys.iter().fold(0i64, |bits, key| bits << 1 | i64::from(!set.contains(key)));
            (index.clone().eq(lit(at as i32)), if is_id { lit(bits) } else { lit(bits as i8) })
        });
        Ok(Some(case(branches.collect(), None)))
    }
}

//! `GROUP BY`, `HAVING` and `DISTINCT`.
//!
//! The select list is resolved against the input. Then its aggregates, and the parts of it that equal a grouping key,
//! are replaced by columns of the aggregate node, and no column of the input may be left.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Aggregate, Expr as Value, LogicalPlan, ident, lit};
use firesteel_functions::error::OrSpark;
use firesteel_functions::{Typed, case};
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

impl Analyzer<'_> {
    pub(crate) fn aggregate(&mut self, clauses: Clauses) -> Result<Resolved> {
        let input = self.relation(clauses.input)?;
        let input = self.with_window_key(input, clauses.grouping)?;
        let mut items = self.select_list(&input, clauses.output)?;
        let scope = Scope::of(&input).with_aliases(&items, Precedence::Columns);
        let (keys, sets) = match clauses.grouping {
            Grouping::By(keys) => (self.grouping_keys(scope, keys)?, None),
            Grouping::Sets { keys, sets } => (self.grouping_keys(scope, keys)?, Some(&sets[..])),
            Grouping::All => (
                items.iter().filter(|item| !has_aggregate(&item.typed.expr)).map(|item| item.typed.clone()).collect(),
                None,
            ),
        };
        let having = clauses.having.map(|having| {
            no_window(self.expression(scope.with_aliases(&items, Precedence::Keys(&keys)), having)?, "HAVING")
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

    fn grouping_keys(&mut self, scope: Scope, exprs: &[Expr]) -> Result<Vec<Typed>> {
        let mut keys = vec![];
        for expr in exprs {
            let (found, condition) = match *expr {
                Expr::Literal(Literal::Integer(position)) => {
                    (vec![by_position(scope.aliases, position, "GROUP")?.typed.clone()], "GROUP_BY_POS_AGGREGATE")
                }
                _ => (self.expressions(scope, std::slice::from_ref(expr))?, "GROUP_BY_AGGREGATE"),
            };
            if let Some(key) = found.iter().find(|key| has_aggregate(&key.expr) || has_window(&key.expr)) {
                return Err(SparkError::analysis(
                    condition,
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
        let mut values = keys.iter().map(|key| self.binder.key(key.clone())).collect::<Result<Vec<_>>>()?;
        input = self.add_time_window(input, values.iter().map(|value| &value.expr), true)?;
        input = self.prepare(input, values.iter_mut().map(|value| &mut value.expr).collect())?;
        let mut set_index = None;
        if let Some(sets) = sets {
            let index;
            (input, index) = self.repeat_for_sets(input, sets.len())?;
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
        for typed in items.iter_mut().map(|item| &mut item.typed).chain(&mut having) {
            let own = groups.rewrite(typed, &input)?;
            typed.nullable |= sets.is_some() && own;
        }
        let mut calls = groups.calls;
        if calls.is_empty() && columns.is_empty() {
            as_column(self.binder.call("count", [Typed::int(1)])?.expr, "count", &mut calls);
        }
        let input = self.prepare(input, calls.iter_mut().map(|(call, _)| call).collect())?;
        // Only a projection knows which row of its partition it is at.
        for (call, _) in &mut calls {
            let Value::AggregateFunction(call) = call else { continue };
            for random in call.params.args.iter_mut().filter(|argument| argument.is_volatile()) {
                *random = ident(as_column(std::mem::take(random), "argument", &mut computed));
            }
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
        self.project(grouped, items)
    }

    /// Repeats each row once for each grouping set, with the set's index.
    fn repeat_for_sets(&mut self, input: Resolved, count: usize) -> Result<(Resolved, Value)> {
        let indexes = self.binder.call("sequence", [Typed::int(0), Typed::int(count as i32 - 1)])?;
        let generator = Some(Generator { outer: false, names: vec![] });
        let mut items = input.items();
        items.push(Item { generator, ..self.binder.call("explode", [indexes])?.into() });
        let mut repeated = self.project(input, items)?;
        let index = repeated.output.pop().map(|index| index.typed().expr);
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
    /// Tells whether the expression uses a key.
    fn rewrite(&mut self, typed: &mut Typed, input: &Resolved) -> Result<bool> {
        let (mut uses_key, whole) = (false, typed.expr.as_literal().is_some() && self.sets.is_some());
        typed.expr = replace(std::mem::take(&mut typed.expr), &mut |expr| {
            let key = self.keys.iter().position(|key| key.expr == *expr && (whole || expr.as_literal().is_none()));
            uses_key |= key.is_some();
            Ok(Some(match expr {
                _ if let Some(index) = key => ident(&self.columns[index]),
                _ if let Some(arguments) = as_grouping(expr) => return self.grouping(arguments),
                Value::AggregateFunction(call) => ident(as_column(expr.clone(), call.func.name(), &mut self.calls)),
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
        Ok(uses_key)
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

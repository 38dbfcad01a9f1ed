//! Select lists, filters and sorts.

use std::sync::Arc;

use datafusion::logical_expr::{Expr as Value, SortExpr, ident};
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_functions::{FunctionKind, Typed, function_kind};
use firesteel_plan::{DataType, Expr, Literal, Relation, Result, SortOrder, SparkError, StructField};

use crate::Analyzer;
use crate::aggregate::{Clauses, needs_groups};
use crate::generator::{is_generator, within_item};
use crate::plans::{self, as_column, fresh, has_aggregate, has_window};
use crate::resolved::{Attribute, Resolved};
use crate::scope::{Precedence, Scope};
use crate::subquery::{Subquery, has_subquery};

/// One entry of a select list.
#[derive(Clone)]
pub struct Item {
    pub typed: Typed,
    pub name: String,
    /// The attribute that it passes on, if it is just that.
    pub attribute: Option<Arc<Attribute>>,
    pub metadata: Option<String>,
    /// If it makes rows, `typed` is the array of them.
    pub generator: Option<Generator>,
}

#[derive(Clone)]
pub struct Generator {
    /// Whether an empty array gives a row of nulls.
    pub outer: bool,
    /// Empty for the generator's own.
    pub names: Vec<String>,
}

impl From<Typed> for Item {
    fn from(typed: Typed) -> Self {
        let name = typed.name.as_ref().unwrap_or(&typed.sql).clone();
        Self { typed, name, attribute: None, metadata: None, generator: None }
    }
}

impl From<Arc<Attribute>> for Item {
    fn from(attribute: Arc<Attribute>) -> Self {
        let item = Self::from(attribute.typed());
        Self { metadata: attribute.field.metadata.clone(), attribute: Some(attribute), ..item }
    }
}

impl Item {
    pub fn named(typed: Typed, name: &str) -> Self {
        Self { name: name.to_owned(), ..typed.into() }
    }
}

impl Resolved {
    pub fn items(&self) -> Vec<Item> {
        self.output.iter().cloned().map(Item::from).collect()
    }
}

impl Analyzer<'_> {
    /// An item may use the aliases to its left.
    pub(crate) fn select_list(&mut self, input: &Resolved, exprs: &[Expr]) -> Result<Vec<Item>> {
        let mut items = vec![];
        for expr in exprs {
            let scope = Scope::of(input).with_aliases(&items, Precedence::Lateral(None));
            let more = match expr {
                Expr::Star(star) => self.expand(scope, star)?,
                Expr::Regex { pattern, table } => {
                    self.matching(input, table, pattern)?.into_iter().map(Item::from).collect()
                }
                _ => vec![self.item(scope, expr)?],
            };
            items.extend(more);
            if let (Expr::Alias { .. }, Some(item)) = (expr, items.last_mut())
                && item.typed.expr.is_volatile()
                && !exprs.iter().any(is_generator)
            {
                let value = std::mem::take(&mut item.typed.expr);
                item.typed.expr = self.placeholder(fresh(&item.name), Subquery::Shared, vec![value]);
            }
        }
        Ok(items)
    }

    pub(crate) fn item(&mut self, scope: Scope, expr: &Expr) -> Result<Item> {
        Ok(match expr {
            Expr::Attribute { name, plan_id, origin } => {
                self.attribute(scope, name, *plan_id).map_err(|error| error.at(*origin))?
            }
            Expr::Function(function) if function_kind(&function.name) == Some(FunctionKind::Generator) => {
                self.generator(scope, function)?
            }
            Expr::Alias { expr, name, metadata } => {
                let mut item = crate::with_stack(|| self.item(scope, expr))?;
                match &mut item.generator {
                    Some(generator) => generator.names = name.clone(),
                    None if name.len() != 1 => {
                        return Err(SparkError::analysis(
                            "MULTI_ALIAS_WITHOUT_GENERATOR",
                            "Only a generator can have several names.",
                        ));
                    }
                    None => item.name = name.concat(),
                }
                Item { attribute: None, metadata: metadata.clone().or(item.metadata), ..item }
            }
            _ => {
                let mut item = Item::from(self.expression(scope, expr).map_err(within_item)?);
                item.name = self.name_of_cast(scope, expr).unwrap_or_else(|| item.typed.sql.clone());
                item
            }
        })
    }

    /// A cast of a column is named as the column is. That of a field is so only if it was written `df["a.b"]`.
    fn name_of_cast(&self, scope: Scope, expr: &Expr) -> Option<String> {
        let Expr::Cast { expr, origin, .. } = expr else { return None };
        match expr.as_ref() {
            Expr::Attribute { name, plan_id: None, .. } if matches!(self.find(&scope.input.output, name, 0), Ok(Some((_, used))) if used < name.len()) => {
                None
            }
            Expr::Attribute { name, .. } | Expr::Alias { name, .. } => name.last().cloned(),
            // Only a DataFrame names a cast of a cast so.
            inner => self.name_of_cast(scope, inner).filter(|_| origin.line == 0),
        }
    }

    /// A select list with an aggregate in it makes one group of all rows.
    pub(crate) fn select(&mut self, input: Resolved, items: Vec<Item>) -> Result<Resolved> {
        if items.iter().any(|item| has_aggregate(&item.typed.expr)) {
            return self.group(input, vec![], None, items, None);
        }
        self.project(input, items)
    }

    /// Generators come first, so that window functions see the rows that they make.
    pub(crate) fn project(&mut self, mut input: Resolved, items: Vec<Item>) -> Result<Resolved> {
        let mut plain = Vec::with_capacity(items.len());
        for mut item in items {
            if item.generator.is_some() {
                let columns;
                let prepared = self.prepare(input, vec![&mut item.typed.expr])?;
                (input, columns) = self.generate(prepared, item)?;
                plain.extend(columns);
            } else {
                plain.push(item);
            }
        }
        let input = self.prepare(input, plain.iter_mut().map(|item| &mut item.typed.expr).collect())?;
        let mut computed = vec![];
        let output = plain.into_iter().map(|item| attribute_for(item, &mut computed)).collect();
        let input = input.with_output(output);
        let live = if computed.is_empty() { Default::default() } else { input.live_columns() };
        input.map_plan(|plan| plans::extend_keeping(plan, &|name| live.contains(name), computed))
    }

    /// Joins in the subqueries that `exprs` use, and computes their window functions, which leaves them plain.
    pub(crate) fn prepare(&mut self, mut input: Resolved, mut exprs: Vec<&mut Value>) -> Result<Resolved> {
        input = self.add_time_window(input, exprs.iter().map(|expr| &**expr), false)?;
        for expr in exprs.iter_mut().filter(|expr| expr.as_literal().is_none()) {
            input.plan = self.join_subqueries(input.plan, expr)?;
            if crate::aggregate::has_grouping(expr) {
                let message = "`grouping` and `grouping_id` need ROLLUP, CUBE or GROUPING SETS.";
                return Err(SparkError::analysis("UNSUPPORTED_GROUPING_EXPRESSION", message));
            }
        }
        input.map_plan(|plan| plans::evaluate_windows(plan, exprs))
    }

    /// Like [`Self::prepare`]. A key may be evaluated more than once, so a random one becomes a column.
    pub(crate) fn prepare_keys(&mut self, input: Resolved, keys: &mut [SortExpr]) -> Result<Resolved> {
        let (input, mut random) = (self.prepare(input, keys.iter_mut().map(|key| &mut key.expr).collect())?, vec![]);
        for key in keys.iter_mut().filter(|key| key.expr.is_volatile()) {
            key.expr = ident(as_column(std::mem::take(&mut key.expr), "key", &mut random));
        }
        input.map_plan(|plan| plans::extend(plan, random))
    }

    pub(crate) fn where_clause(&mut self, relation: &Relation, condition: &Expr) -> Result<Resolved> {
        let input = self.relation(relation)?;
        let value = self.expression(Scope::with_dropped(&input), condition);
        if value.as_ref().is_ok_and(|value| needs_groups(&value.expr)) || value.is_err() {
            // A filter on an aggregated DataFrame may be a HAVING.
            if let Some(clauses) = Clauses::if_aggregated(relation, &input).filter(|clauses| clauses.having.is_none())
                && let Ok(resolved) = self.aggregate(Clauses { having: Some(condition), ..clauses })
            {
                return Ok(resolved);
            }
        }
        if let Ok(Typed { expr, sql, .. }) = &value
            && has_aggregate(expr)
        {
            let message = format!("A filter cannot hold an aggregate, as \"{sql}\" does. Use HAVING.");
            return Err(SparkError::analysis("INVALID_WHERE_CONDITION", message));
        }
        if value.as_ref().is_ok_and(|value| value.data_type == DataType::Null) {
            let message = "A NULL of no type is not a condition. Cast it to BOOLEAN.";
            return Err(SparkError::analysis("DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN", message));
        }
        self.filter(input, no_window(value?, "a filter")?)
    }

    pub(crate) fn filter(&mut self, mut input: Resolved, condition: Typed) -> Result<Resolved> {
        let conjuncts = plans::factors(self.binder.condition(condition, "FILTER_NOT_BOOLEAN")?);
        let (with_subqueries, mut plain): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(has_subquery);
        // The plain conditions come first, where the optimiser can turn them into the keys of the joins beneath.
        input = self.prepare(input, plain.iter_mut().collect())?.map_plan(|plan| plans::filter(plan, plain))?;
        with_subqueries.into_iter().try_fold(input, |input, conjunct| self.filter_by_subquery(input, conjunct))
    }

    pub(crate) fn order_by(&mut self, relation: &Relation, order: &[SortOrder], global: bool) -> Result<Resolved> {
        let mut input = self.relation(relation)?;
        let keys = self.sort_keys(Scope::with_dropped(&input), &input.items(), order);
        let mut keys = match (keys, Clauses::if_aggregated(relation, &input)) {
            (Ok(keys), _) if !keys.iter().any(|key| needs_groups(&key.expr)) => keys,
            // The keys need more of an aggregate than its select list has, so they are computed along with it.
            (_, Some(clauses)) => {
                input = self.aggregate(Clauses { order, ..clauses })?;
                let width = input.output.len() - order.len();
                let extra = input.output.split_off(width);
                extra
                    .iter()
                    .zip(order)
                    .map(|(key, order)| self.binder.sort_key(key.typed(), order.ascending, order.nulls_first))
                    .collect::<Result<_>>()?
            }
            (keys, None) => {
                return Err(keys.err().unwrap_or_else(|| {
                    SparkError::analysis(
                        "UNSUPPORTED_EXPR_FOR_OPERATOR",
                        "A sort key holds an aggregate, but the query has none.",
                    )
                }));
            }
        };
        keys.retain(|key| key.expr.as_literal().is_none());
        self.prepare_keys(input, &mut keys)?.map_plan(|plan| {
            Ok(if global || keys.is_empty() {
                plans::sort(plan, keys)
            } else {
                SparkNode::over(plan, NodeKind::SortWithinPartitions { order: keys })
            })
        })
    }

    /// `items` is the select list, to which positions and `ALL` refer.
    pub(crate) fn sort_keys(&mut self, scope: Scope, items: &[Item], order: &[SortOrder]) -> Result<Vec<SortExpr>> {
        let mut keys = vec![];
        for key in order {
            let values = match &key.expr {
                Expr::Literal(Literal::Integer(position)) => {
                    vec![by_position(items, *position, "ORDER")?.typed.clone()]
                }
                Expr::Attribute { name, plan_id: None, .. }
                    if order.len() == 1
                        && name.concat().eq_ignore_ascii_case("all")
                        && self.lookup(scope, name, None)?.is_none() =>
                {
                    items.iter().map(|item| item.typed.clone()).collect()
                }
                expr => vec![self.expression(scope, expr).map_err(|error| match error.condition.as_str() {
                    // Spark's ORDER BY takes an ambiguous name for an unknown one.
                    "AMBIGUOUS_REFERENCE" if error.origin.line > 0 => {
                        SparkError { condition: "UNRESOLVED_COLUMN.WITH_SUGGESTION".into(), ..error }
                    }
                    _ => error,
                })?],
            };
            for value in values {
                keys.push(self.binder.sort_key(value, key.ascending, key.nulls_first)?);
            }
        }
        Ok(keys)
    }
}

pub fn attribute_for(item: Item, computed: &mut Vec<(Value, String)>) -> Arc<Attribute> {
    let Item { typed: Typed { expr, data_type, nullable, .. }, name, metadata, .. } = item;
    let column = as_column(expr, &name, computed);
    let field = StructField { name, data_type, nullable, metadata };
    match item.attribute {
        Some(same) if same.column == column && same.field == field => same,
        Some(changed) => changed.with(|own| (own.column, own.field) = (column, field)),
        None => Attribute::new(column, field),
    }
}

/// `clause` is `ORDER` or `GROUP`.
pub fn by_position<'a>(items: &'a [Item], position: i32, clause: &str) -> Result<&'a Item> {
    usize::try_from(position.saturating_sub(1)).ok().and_then(|index| items.get(index)).ok_or_else(|| {
        let message =
            format!("{clause} BY {position} is not a position in the select list, which has {} columns.", items.len());
        SparkError::analysis(format!("{clause}_BY_POS_OUT_OF_RANGE"), message)
    })
}

pub fn no_window(value: Typed, place: &str) -> Result<Typed> {
    if has_window(&value.expr) {
        let message = format!("A window function cannot be in {place}. Select it as a column first.");
        return Err(SparkError::analysis("WINDOW_FUNCTION_NOT_ALLOWED_IN_CLAUSE", message));
    }
    Ok(value)
}

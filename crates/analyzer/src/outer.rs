//! How a subquery sees the query around it: each value that it takes from there becomes a parameter.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::{Expr as Value, LogicalPlan, ident};
use firesteel_functions::Typed;
use firesteel_plan::{Relation, Result, Star, StructField};

use crate::Analyzer;
use crate::decorrelate::references;
use crate::plans::{column_names, replace};
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::scope::{Precedence, Scope};
use crate::select::Item;
use crate::subquery::not_allowed;

/// A copy of the scope in which a subquery stands.
pub struct Outer {
    input: Resolved,
    sees_dropped: bool,
    /// The select list, if the subquery is in the `HAVING` or `ORDER BY` of an aggregate.
    aggregated: Option<Vec<Item>>,
    /// Each with its value in the outer query.
    parameters: RefCell<Vec<(Arc<Attribute>, Value)>>,
    mentions: RefCell<Vec<String>>,
}

/// The parameters that a subquery's plan uses, and their values.
#[derive(Clone, Default)]
pub struct Correlation {
    pub parameters: Attributes,
    pub arguments: Vec<Value>,
    /// The name of an outer column for each use of one, which Spark prints.
    pub mentions: Vec<String>,
}

impl Outer {
    fn scope(&self) -> Scope<'_> {
        let scope = Scope { sees_dropped: self.sees_dropped, ..Scope::of(&self.input) };
        scope.with_aliases(self.aggregated.as_deref().unwrap_or_default(), Precedence::Columns)
    }

    pub(crate) fn parameter(&self, outer: Item) -> Item {
        let Item { typed: Typed { expr, data_type, nullable, char_length, .. }, name, attribute, .. } = outer;
        let mut parameters = self.parameters.borrow_mut();
        let at = parameters.iter().position(|(_, value)| *value == expr).unwrap_or(parameters.len());
        if at == parameters.len() {
            parameters.push((Attribute::fresh(StructField::new(&name, data_type, nullable)), expr));
        }
        let qualified =
            [attribute.map_or(vec![], |attribute| attribute.qualifier.clone()), vec![name.clone()]].concat();
        Typed {
            sql: format!("outer({})", qualified.join(".")),
            name: Some(name),
            char_length,
            ..parameters[at].0.typed()
        }
        .into()
    }

    fn find(&self, column: &str) -> Option<(Arc<Attribute>, Value)> {
        self.parameters.borrow().iter().find(|(parameter, _)| parameter.column == column).cloned()
    }
}

impl Analyzer<'_> {
    pub(crate) fn inner_query(&mut self, scope: Scope, query: &Relation) -> Result<(Resolved, Correlation)> {
        let aggregated =
            matches!(scope.precedence, Precedence::Aliases | Precedence::Keys(_)).then(|| scope.aliases.to_vec());
        let (input, sees_dropped) = (scope.input.clone(), scope.sees_dropped);
        let own = Rc::new(Outer {
            input,
            sees_dropped,
            aggregated,
            parameters: RefCell::default(),
            mentions: RefCell::default(),
        });
        self.outer.push(own.clone());
        let inner = self.relation(query);
        self.outer.pop();
        let inner = inner?;
        let (used, mut all) = (references(&inner.plan), own.parameters.take());
        // A common table expression brings along the parameters of the place that defines it.
        for further in &self.outer {
            all.extend(further.parameters.borrow().iter().map(|(known, _)| (known.clone(), ident(&known.column))));
        }
        let (parameters, arguments) = all.into_iter().filter(|(known, _)| used.contains(&known.column)).unzip();
        Ok((inner, Correlation { parameters, arguments, mentions: own.mentions.take() }))
    }

    /// As in Spark, a subquery sees only the query directly around it.
    pub(crate) fn lookup_outer(&self, name: &[String], plan_id: Option<i64>) -> Result<Option<Item>> {
        let Some(outer) = self.outer.last() else { return Ok(None) };
        let Some(item) = self.lookup_own(outer.scope(), name, plan_id)? else { return Ok(None) };
        let column = self.find(&outer.input.output, name, 0).ok().flatten();
        outer.mentions.borrow_mut().push(column.map_or(&item.name, |(_, used)| &name[used - 1]).clone());
        Ok(Some(outer.parameter(item)))
    }

    /// The columns of `table.*`, if that is a table of the outer query.
    pub(crate) fn expand_outer(&self, star: &Star) -> Option<Vec<Item>> {
        let outer = self.outer.last()?;
        let columns = self.qualified_by(&outer.input, &star.target);
        (!columns.is_empty()).then(|| columns.into_iter().map(|column| outer.parameter(column.into())).collect())
    }

    /// The parameter that this column stands for, if it is one.
    pub(crate) fn parameter(&self, column: &str) -> Option<Arc<Attribute>> {
        self.outer.iter().find_map(|outer| Some(outer.find(column)?.0))
    }

    /// Whether the rows of `plan` depend on an outer row.
    pub(crate) fn is_correlated(&self, plan: &LogicalPlan) -> bool {
        !self.outer.is_empty() && !references(plan).is_empty()
    }

    /// An aggregate of outer columns is one of the outer query's.
    pub(crate) fn place_aggregate(&self, call: Typed) -> Result<Typed> {
        let Some(outer) = self.outer.last() else { return Ok(call) };
        let (theirs, own): (Vec<_>, Vec<_>) =
            column_names(&call.expr).into_iter().partition(|name| outer.find(name).is_some());
        let message = format!("\"{}\" aggregates a column of the outer query. Compute it there.", call.sql);
        if theirs.is_empty() {
            return Ok(call);
        } else if !own.is_empty() {
            return Err(not_allowed("AGGREGATE_FUNCTION_MIXED_OUTER_LOCAL_REFERENCES", message));
        } else if outer.aggregated.is_none() {
            return Err(not_allowed("CORRELATED_REFERENCE", message));
        }
        let value = |expr: &Value| Some(outer.find(&expr.try_as_col()?.name)?.1);
        let expr = replace(call.expr.clone(), &mut |expr| Ok(value(expr)))?;
        Ok(outer.parameter(Typed { expr, ..call }.into()).typed)
    }
}

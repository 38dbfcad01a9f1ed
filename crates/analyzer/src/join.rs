//! Joins.

use std::rc::Rc;

use datafusion::common::JoinType;
use datafusion::logical_expr::Expr as Value;
use datafusion::logical_expr::utils::split_conjunction_owned;
use firesteel_plan::{Join, JoinCriteria, JoinKind, Result, SparkError};

use crate::Analyzer;
use crate::plans::{self, column_names, has_aggregate, has_column};
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::scope::Scope;
use crate::select::{Item, no_window};

impl Analyzer<'_> {
    pub(crate) fn join(&mut self, join: &Join) -> Result<Resolved> {
        let kind = match join.kind {
            JoinKind::Inner | JoinKind::Cross => JoinType::Inner,
            JoinKind::LeftOuter => JoinType::Left,
            JoinKind::RightOuter => JoinType::Right,
            JoinKind::FullOuter => JoinType::Full,
            JoinKind::LeftSemi => JoinType::LeftSemi,
            JoinKind::LeftAnti => JoinType::LeftAnti,
        };
        if join.lateral {
            return Err(SparkError::unsupported("lateral joins"));
        }
        // A condition on the outer query cannot be lifted from a side whose missing rows make a difference.
        let side = |side: Resolved, kept: bool| {
            if kept { side.plainly_correlated("a join") } else { side.uncorrelated("an outer join") }
        };
        let left = side(self.relation(&join.left)?, !matches!(kind, JoinType::Right | JoinType::Full))?;
        let right = side(self.relation(&join.right)?, kind == JoinType::Inner)?;

        let shared = left
            .output
            .iter()
            .filter(|own| right.output.iter().any(|other| self.binder.same_name(own.name(), other.name())));
        let using = match &join.criteria {
            JoinCriteria::Using(names) => names.clone(),
            JoinCriteria::Natural => shared.map(|attribute| attribute.name().to_owned()).collect(),
            _ => vec![],
        };
        let keys = using
            .iter()
            .map(|name| Ok([self.using_column(&left, name, "left")?, self.using_column(&right, name, "right")?]));
        let keys = keys.collect::<Result<Vec<_>>>()?;

        let sides = [(join.left.plan_id, left.output.clone()), (join.right.plan_id, right.output.clone())];
        let (left_plan, right_plan) = (left.plan.clone(), right.plan.clone());
        let mut joined = Resolved {
            merged: [left.merged, right.merged].concat(),
            lineage: left.lineage.into_iter().chain(right.lineage).collect(),
            correlation: [left.correlation, right.correlation].concat(),
            ..Resolved::new(left.plan, [left.output, right.output].concat())
        };
        let mut conditions = keys
            .iter()
            .map(|[left, right]| Ok(self.binder.call("=", [left.typed(), right.typed()])?.expr))
            .collect::<Result<Vec<_>>>()?;
        if let JoinCriteria::On(condition) = &join.criteria {
            let condition = no_window(
                self.expression(Scope { sides: &sides, ..Scope::of(&joined) }, condition)?,
                "a join's condition",
            )?;
            if has_aggregate(&condition.expr) {
                return Err(SparkError::analysis(
                    "UNSUPPORTED_EXPR_FOR_OPERATOR",
                    "A join's condition cannot hold an aggregate.",
                ));
            }
            conditions =
                split_conjunction_owned(self.binder.condition(condition, "JOIN_CONDITION_IS_NOT_BOOLEAN_TYPE")?);
        }
        // What uses a subquery or an outer column is a filter above the join.
        let is_local = |condition: &Value| {
            column_names(condition).iter().all(|name| has_column(&left_plan, name) || has_column(&right_plan, name))
        };
        let (local, later): (Vec<_>, Vec<_>) = conditions.into_iter().partition(is_local);
        let left_schema = left_plan.schema().clone();
        joined.plan = plans::join(left_plan, right_plan, kind, local)?;
        for condition in later {
            if kind != JoinType::Inner {
                return Err(SparkError::unsupported(
                    "a subquery or an outer column in the condition of a join other than an inner one",
                ));
            }
            joined = self.filter(joined, firesteel_functions::Typed::boolean(condition, true))?;
        }
        let is_left = |attribute: &Attribute| left_schema.has_column_with_unqualified_name(&attribute.column);
        for attributes in [&mut joined.output, &mut joined.merged] {
            attributes
                .retain(|attribute| is_left(attribute) || !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti));
            for attribute in attributes {
                if kind == JoinType::Full || kind == if is_left(attribute) { JoinType::Right } else { JoinType::Left } {
                    *attribute = attribute.with(|own| own.field.nullable = true);
                }
            }
        }
        if keys.is_empty() { Ok(joined) } else { self.merge_keys(joined, kind, &keys) }
    }

    /// Puts one column for each pair of keys first, and hides the pairs.
    fn merge_keys(&mut self, joined: Resolved, kind: JoinType, keys: &[[Rc<Attribute>; 2]]) -> Result<Resolved> {
        let is_key = |attribute: &Rc<Attribute>| keys.iter().flatten().any(|key| key.id == attribute.id);
        let (mut hidden, others): (Attributes, Attributes) = joined.output.iter().cloned().partition(is_key);
        let mut items = vec![];
        for [left, right] in keys {
            items.push(match kind {
                JoinType::Full => {
                    let either = self.binder.call("coalesce", [left.typed(), right.typed()])?;
                    Item::named(either.with_nullable(true), left.name())
                }
                _ => {
                    let shown = if kind == JoinType::Right { right } else { left };
                    hidden.retain(|attribute| attribute.id != shown.id);
                    Item::from(shown.clone())
                }
            });
        }
        items.extend(others.into_iter().map(Item::from));
        let mut merged = self.project(joined, items)?;
        merged.merged.extend(hidden);
        merged.dropped.clear();
        Ok(merged)
    }

    fn using_column(&self, side: &Resolved, name: &str, which: &str) -> Result<Rc<Attribute>> {
        let found = self.find(&side.output, &[name.to_owned()], 0)?;
        found.map(|(attribute, _)| attribute).ok_or_else(|| {
            SparkError::analysis(
                "UNRESOLVED_USING_COLUMN_FOR_JOIN",
                format!("The {which} side of the join has no column `{name}`."),
            )
        })
    }
}

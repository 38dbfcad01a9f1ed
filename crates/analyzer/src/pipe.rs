//! The pipe operators that are no clause of a `SELECT`.

use std::slice::from_ref;

use firesteel_plan::{Expr, Literal, PipeOperator, Result, SparkError};

use crate::Analyzer;
use crate::plans::has_aggregate;
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::{Item, by_position};

impl Analyzer<'_> {
    pub(crate) fn pipe(&mut self, mut input: Resolved, operator: &PipeOperator) -> Result<Resolved> {
        input.dropped.clear();
        match operator {
            PipeOperator::Boundary => Ok(input),
            PipeOperator::Extend(exprs) => {
                let added = no_aggregates(self.select_list(&input, exprs)?, "EXTEND")?;
                let items = [input.items(), added].concat();
                self.project(input, items)
            }
            PipeOperator::Set(name, value) => {
                let old = self.attribute(Scope::of(&input), from_ref(name), None)?.attribute;
                let new = no_aggregates(vec![Item::named(self.expression(Scope::of(&input), value)?, name)], "SET")?;
                let is_old = |item: &Item| item.attribute.as_ref().map(|own| own.id) == old.as_ref().map(|old| old.id);
                let items = input.items().into_iter().map(|item| if is_old(&item) { new[0].clone() } else { item });
                self.project(input, items.collect())
            }
            PipeOperator::Aggregate { keys, aggregates } => {
                let (columns, mut items) = (input.items(), vec![]);
                for key in keys {
                    items.push(match *key {
                        // Here a number counts the columns of the input, and not those of the result.
                        Expr::Literal(Literal::Integer(position)) => by_position(&columns, position, "GROUP")?.clone(),
                        _ => self.item(Scope::of(&input), key)?,
                    });
                }
                let keys = no_aggregates(items.clone(), "GROUP BY")?.into_iter().map(|key| key.typed).collect();
                for item in self.select_list(&input, aggregates)? {
                    if !has_aggregate(&item.typed.expr) {
                        let message = format!("`{}` holds no aggregate. Move it after GROUP BY.", item.name);
                        let condition = "PIPE_OPERATOR_AGGREGATE_EXPRESSION_CONTAINS_NO_AGGREGATE_FUNCTION";
                        return Err(SparkError::analysis(condition, message));
                    }
                    items.push(item);
                }
                self.group(input, keys, None, items, None)
            }
        }
    }
}

fn no_aggregates(items: Vec<Item>, clause: &str) -> Result<Vec<Item>> {
    if let Some(item) = items.iter().find(|item| has_aggregate(&item.typed.expr)) {
        let message = format!("{clause} cannot hold an aggregate, as \"{}\" does. Use |> AGGREGATE.", item.typed.sql);
        return Err(SparkError::analysis("PIPE_OPERATOR_CONTAINS_AGGREGATE_FUNCTION", message));
    }
    Ok(items)
}

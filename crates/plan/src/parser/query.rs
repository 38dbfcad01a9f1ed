//! Queries: common table expressions, set operations, `SELECT` and the clauses after it.

use std::sync::Arc;

use super::expression::row_items;
use super::function::ascending;
use super::{Kind, Parser};
use crate::{Expr, Grouping, Literal, Recursive, Relation, RelationKind, Result, SetOperation, SetOperator};

/// What may follow a whole query block.
const AFTER_BLOCK: [&str; 11] = [
    "UNION",
    "EXCEPT",
    "MINUS",
    "INTERSECT",
    "ORDER BY",
    "SORT BY",
    "CLUSTER BY",
    "DISTRIBUTE BY",
    "LIMIT",
    "OFFSET",
    "|>",
];

/// What else may follow a select item or a table.
const AFTER_ITEM: [&str; 7] = ["FROM", "WHERE", "GROUP BY", "HAVING", "QUALIFY", "LATERAL VIEW", "SELECT"];

impl Parser<'_> {
    /// Whether the token at `index` can only come after an item of a list.
    pub(super) fn ends_item(&self, index: usize) -> bool {
        self.token(index).kind == Kind::End || self.any_at(index, &[",", ")", ";", "FROM"])
    }

    /// Whether the next token is an alias without `AS`, and not the start of a clause.
    pub(super) fn is_bare_alias(&self) -> bool {
        let is_clause = self.any_at(self.at, &AFTER_BLOCK) || self.any_at(self.at, &AFTER_ITEM);
        self.is_identifier(self.at)
            && !self.is_window_clause(self.at)
            && (!is_clause || self.any_at(self.at + 1, &[",", "FROM"]) && self.any_at(self.at, &["LIMIT", "OFFSET"]))
            && !self.is("FOR")
    }

    /// Whether the parentheses at `index` hold a query. `((SELECT 1) + 1)` and `((SELECT 1) t JOIN u)` do not.
    pub(super) fn is_subquery(&self, mut index: usize) -> bool {
        for _ in 0..crate::MAX_DEPTH {
            if !self.is_at(index, "(") {
                break;
            }
            index += 1;
            let after = self.skip(index);
            if !self.is_at(index, "(") {
                let is_operator = self.token(after).kind == Kind::Symbol && !self.any_at(after, &["-", "+"]);
                return self.any_at(index, &["SELECT", "WITH", "FROM"]) && !self.ends_item(after)
                    || self.any_at(index, &["VALUES", "TABLE"]) && !is_operator && !self.starts_join(index);
            }
            if !self.is_at(after, ")") && !self.any_at(after, &AFTER_BLOCK) {
                break;
            }
        }
        false
    }

    /// Whether `JOIN` comes before anything that only a query has.
    fn starts_join(&self, index: usize) -> bool {
        let first = self.level(index).find(|&index| self.is_at(index, "JOIN") || self.any_at(index, &AFTER_BLOCK));
        first.is_some_and(|index| self.is_at(index, "JOIN"))
    }

    pub(super) fn query(&mut self) -> Result<Arc<Relation>> {
        let outer = (self.select, std::mem::take(&mut self.broadcast));
        let recursive = self.is("WITH RECURSIVE") && !self.any_at(self.at + 2, &["AS", "("]);
        let definitions =
            self.after(if recursive { "WITH RECURSIVE" } else { "WITH" }, |p| p.definitions(recursive))?;
        let body = self.set_operation(None, false)?;
        let mut input = self.organization(body)?;
        while self.eat("|>") {
            input = self.pipe_operator(input)?;
            self.sink()?;
        }
        (self.select, self.broadcast) = outer;
        Ok(match definitions {
            Some(definitions) => RelationKind::With { input, definitions }.build(),
            None => input,
        })
    }

    pub(super) fn definitions(&mut self, recursive: bool) -> Result<Vec<(String, Arc<Relation>)>> {
        let mut names = std::collections::HashSet::new();
        self.list(|p| {
            let name = p.identifier()?;
            if !names.insert(name.to_lowercase()) {
                return Err(p.error("DUPLICATED_CTE_NAMES", format!("WITH defines {name} twice.")));
            }
            let has_columns = p.is("(") && !p.is_subquery(p.at);
            let columns = has_columns.then(|| p.tuple(Self::identifier)).transpose()?;
            let max_level = if recursive { p.after("MAX RECURSION LEVEL", Self::number)? } else { None };
            p.eat("AS");
            // Each definition may read the one before, so a long list is a deep plan.
            p.sink()?;
            let query = p.parenthesized(Self::query)?;
            Ok(match recursive {
                true => (name.clone(), RelationKind::Recursive(Recursive { name, columns, query, max_level }).build()),
                false => (name, rename(query, columns)),
            })
        })
    }

    /// `INTERSECT` binds more tightly than `UNION` and `EXCEPT`.
    pub(super) fn set_operation(&mut self, first: Option<Arc<Relation>>, intersections: bool) -> Result<Arc<Relation>> {
        use SetOperator::{Except, Intersect, Union};
        let operators: &[_] = if intersections {
            &[("INTERSECT", Intersect)]
        } else {
            &[("UNION", Union), ("EXCEPT", Except), ("MINUS", Except)]
        };
        let operand = |p: &mut Self| if intersections { p.nested(Self::block) } else { p.set_operation(None, true) };
        let mut left = first.map_or_else(|| operand(self), Ok)?;
        while let Some(operator) = self.choose(operators) {
            let all = self.choose(&[("ALL", true), ("DISTINCT", false)]).unwrap_or(false);
            // Of a chain of unions, only the last needs to remove duplicates.
            if let (Union, false, Some(Relation { kind: RelationKind::SetOperation(earlier), .. })) =
                (operator, all, Arc::get_mut(&mut left))
            {
                earlier.all |= earlier.operator == Union;
            }
            let right = operand(self)?;
            let operation = SetOperation { left, right, operator, all, by_name: false, allow_missing_columns: false };
            left = RelationKind::SetOperation(operation).build();
            self.sink()?;
        }
        Ok(left)
    }

    fn block(&mut self) -> Result<Arc<Relation>> {
        if self.is("(") {
            self.parenthesized(Self::query)
        } else if self.eat("TABLE") {
            let origin = self.origin();
            Ok(RelationKind::Table { name: self.name()?, origin }.build())
        } else if self.is("VALUES") {
            self.values()
        } else if self.eat("FROM") {
            let input = self.from()?;
            if self.is("SELECT") { self.select(Some(input)) } else { Ok(input) }
        } else if self.is("SELECT") {
            self.select(None)
        } else {
            self.refuse(&["INSERT", "UPDATE", "DELETE", "MERGE"])?;
            Err(self.expected("a query"))
        }
    }

    pub(super) fn values(&mut self) -> Result<Arc<Relation>> {
        self.expect("VALUES")?;
        let rows = self.list(|p| p.expression().map(row_items))?;
        self.aliased(RelationKind::Values { rows }.build())
    }

    pub(super) fn select(&mut self, from: Option<Arc<Relation>>) -> Result<Arc<Relation>> {
        self.select = self.at;
        self.expect("SELECT")?;
        if self.is("TRANSFORM (") && self.any_at(self.skip(self.at + 1), &["USING", "ROW FORMAT"]) {
            return Err(self.unsupported("SELECT TRANSFORM ... USING"));
        }
        let hints = self.hints()?;
        let distinct = self.quantifier() == Some(true);
        let output = self.list(Self::named_expression)?;
        let from = if from.is_some() { from } else { self.after("FROM", Self::from)? };
        let mut input = self.lateral_views(from.unwrap_or_else(|| RelationKind::OneRow.build()))?;
        if let Some(condition) = self.after("WHERE", Self::expression)? {
            input = RelationKind::Filter { input, condition }.build();
        }
        input = match self.after("GROUP BY", Self::grouping)? {
            Some(grouping) => RelationKind::Aggregate { input, grouping, output },
            None if self.is("HAVING") => RelationKind::Aggregate { input, grouping: Grouping::By(Vec::new()), output },
            None => RelationKind::Project { input, expressions: output },
        }
        .build();
        if let Some(condition) = self.after("HAVING", Self::expression)? {
            input = RelationKind::Having { input, condition }.build();
        }
        self.window_clause()?;
        if let Some(condition) = self.after("QUALIFY", Self::expression)? {
            input = RelationKind::Qualify { input, condition }.build();
        }
        if distinct {
            input = RelationKind::Deduplicate { input, columns: None }.build();
        }
        let hint = |input, (name, parameters)| RelationKind::Hint { input, name, parameters }.build();
        Ok(hints.into_iter().rev().fold(input, hint))
    }

    /// Returns the hints on the whole query block. Those on joins name tables, and take effect where these are read.
    fn hints(&mut self) -> Result<Vec<(String, Vec<Expr>)>> {
        let mut hints = Vec::new();
        self.broadcast.clear();
        while self.eat("/*+") {
            while !self.eat("*/") {
                let name = self.identifier()?.to_lowercase();
                let parameters = if self.is("(") { self.tuple(Self::expression)? } else { Vec::new() };
                if ["broadcast", "broadcastjoin", "mapjoin"].contains(&name.as_str()) {
                    self.broadcast.extend(parameters.into_iter().filter_map(|table| match table {
                        Expr::Attribute { mut name, .. } => name.pop(),
                        Expr::Literal(Literal::String(name)) => Some(name),
                        _ => None,
                    }));
                } else if ["coalesce", "rebalance", "repartition", "repartition_by_range"].contains(&name.as_str()) {
                    hints.push((name, parameters));
                }
                self.eat(",");
                self.sink()?;
            }
        }
        Ok(hints)
    }

    /// Only checks the clause: each use of a window has read its definition already.
    pub(super) fn window_clause(&mut self) -> Result<()> {
        let mut names = std::collections::HashSet::new();
        let definition = |p: &mut Self| {
            let name = p.identifier()?;
            if !names.insert(name.to_lowercase()) {
                let message = format!("WINDOW defines {name} twice.");
                return Err(p.error("INVALID_SQL_SYNTAX.REPETITIVE_WINDOW_DEFINITION", message));
            }
            p.expect("AS")?;
            p.window()
        };
        self.after("WINDOW", |p| p.list(definition)).map(drop)
    }

    fn grouping(&mut self) -> Result<Grouping> {
        let after = self.at + 1;
        let ends_clause = self.ends_item(after) && !self.is_at(after, ",") || self.token(after).kind == Kind::Word;
        if ends_clause && self.eat("ALL") {
            return Ok(Grouping::All);
        }
        let (mut keys, mut factors) = (Vec::new(), Vec::new());
        self.list(|p| {
            match p.grouping_sets()? {
                Some(sets) => factors.push((keys.len(), sets)),
                None => keys.push(p.expression()?),
            }
            Ok(())
        })?;
        if factors.is_empty() {
            let items: Vec<_> = keys.iter().map(|key| vec![key.clone()]).collect();
            let sets = if self.eat("WITH ROLLUP") {
                Some(Grouping::rollup(&items)?)
            } else if self.eat("WITH CUBE") {
                Some(Grouping::cube(&items)?)
            } else {
                self.grouping_sets()?
            };
            return Ok(match sets {
                Some(sets) => Grouping::sets(keys, sets),
                None => Grouping::By(keys),
            });
        }
        // Keys stay in the order of the text, which is that of the bits of `grouping_id()`.
        let (mut product, mut taken) = (vec![Vec::new()], 0);
        for (keys_before, sets) in factors {
            product = Grouping::product(&Grouping::product(&product, &[keys[taken..keys_before].to_vec()])?, &sets)?;
            taken = keys_before;
        }
        Ok(Grouping::sets(Vec::new(), Grouping::product(&product, &[keys[taken..].to_vec()])?))
    }

    fn grouping_sets(&mut self) -> Result<Option<Vec<Vec<Expr>>>> {
        let set = |p: &mut Self| match p.is("(") {
            true if p.eat("( )") => Ok(Vec::new()),
            true => p.expression().map(row_items),
            false => Ok(vec![p.expression()?]),
        };
        Ok(Some(if self.is("ROLLUP (") && self.eat("ROLLUP") {
            Grouping::rollup(&self.tuple(set)?)?
        } else if self.is("CUBE (") && self.eat("CUBE") {
            Grouping::cube(&self.tuple(set)?)?
        } else if self.eat("GROUPING SETS") {
            self.tuple(|p| p.grouping_sets()?.map_or_else(|| set(p).map(|set| vec![set]), Ok))?.concat()
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn organization(&mut self, mut input: Arc<Relation>) -> Result<Arc<Relation>> {
        let order_by = self.after("ORDER BY", Self::sort_orders)?;
        let cluster_by = self.after("CLUSTER BY", Self::expressions)?;
        let distribute_by = self.after("DISTRIBUTE BY", Self::expressions)?;
        let sort_by = self.after("SORT BY", Self::sort_orders)?;
        let kinds = [order_by.is_some(), cluster_by.is_some(), distribute_by.is_some() || sort_by.is_some()];
        if kinds.iter().filter(|used| **used).count() > 1 {
            let message = "Use only one of ORDER BY, CLUSTER BY, and DISTRIBUTE BY with SORT BY.";
            return Err(self.error("UNSUPPORTED_FEATURE.COMBINATION_QUERY_RESULT_CLAUSES", message));
        }
        let global = order_by.is_some();
        let order = order_by.or(sort_by).or_else(|| Some(cluster_by.as_ref()?.iter().map(ascending).collect()));
        if let Some(expressions) = cluster_by.or(distribute_by) {
            input = RelationKind::Repartition { input, partitions: None, expressions, shuffle: true }.build();
        }
        if let Some(order) = order {
            input = RelationKind::Sort { input, order, global }.build();
        }
        self.window_clause()?;
        let limit = if self.eat("LIMIT ALL") { None } else { self.after("LIMIT", Self::expression)? };
        if let Some(offset) = self.after("OFFSET", Self::expression)? {
            input = RelationKind::Offset { input, offset }.build();
        }
        Ok(match limit {
            Some(limit) => RelationKind::Limit { input, limit }.build(),
            None => input,
        })
    }
}

pub(super) fn rename(input: Arc<Relation>, columns: Option<Vec<String>>) -> Arc<Relation> {
    match columns {
        Some(names) => RelationKind::ToDf { input, names }.build(),
        None => input,
    }
}

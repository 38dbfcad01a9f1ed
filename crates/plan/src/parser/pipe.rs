//! The operators that follow `|>`.

use std::sync::Arc;

use super::Parser;
use crate::{Expr, PipeOperator, Relation, RelationKind, Result, Star};

const RESULT_CLAUSES: [&str; 6] = ["ORDER BY", "SORT BY", "CLUSTER BY", "DISTRIBUTE BY", "LIMIT", "OFFSET"];
const SET_OPERATORS: [&str; 4] = ["UNION", "EXCEPT", "MINUS", "INTERSECT"];
const OTHERS: [&str; 21] = [
    "SELECT",
    "EXTEND",
    "SET",
    "DROP",
    "WHERE",
    "AS",
    "AGGREGATE",
    "TABLESAMPLE (",
    "TABLESAMPLE BERNOULLI",
    "PIVOT (",
    "UNPIVOT",
    "JOIN",
    "INNER JOIN",
    "CROSS JOIN",
    "LEFT",
    "RIGHT",
    "FULL JOIN",
    "FULL OUTER",
    "NATURAL",
    "SEMI JOIN",
    "ANTI JOIN",
];

impl Parser<'_> {
    /// Makes `|>` of each `|` that an operator follows, and not a column or function of the same name.
    pub(super) fn widen_short_pipes(&mut self) {
        for at in 0..self.tokens.len() {
            if self.tokens[at].text == "|"
                && [&RESULT_CLAUSES[..], &SET_OPERATORS, &OTHERS].iter().any(|words| self.any_at(at + 1, words))
                && !self.ends_item(at + 2)
                && !self.any_at(at + 1, &["LEFT (", "RIGHT (", "AGGREGATE ("])
            {
                self.tokens[at].text = "|>";
            }
        }
    }

    pub(super) fn pipe_operator(&mut self, input: Arc<Relation>) -> Result<Arc<Relation>> {
        self.select = self.at;
        let pipe = |input, operator| RelationKind::Pipe { input, operator }.build();
        let input = pipe(input, PipeOperator::Boundary);
        self.sink()?;
        Ok(if self.is("SELECT") {
            self.select(Some(input))?
        } else if self.eat("EXTEND") {
            pipe(input, PipeOperator::Extend(self.list(Self::named_expression)?))
        } else if self.eat("SET") {
            let assignments = self.list(|p| {
                let name = p.identifier()?;
                p.expect("=")?;
                p.sink()?;
                Ok(PipeOperator::Set(name, p.expression()?))
            })?;
            assignments.into_iter().fold(input, pipe)
        } else if self.eat("DROP") {
            let kept = Star { except: self.list(Self::name)?, ..Star::default() };
            RelationKind::Project { input, expressions: vec![Expr::Star(kept)] }.build()
        } else if self.eat("WHERE") {
            RelationKind::Filter { input, condition: self.expression()? }.build()
        } else if self.eat("AS") {
            RelationKind::Alias { input, alias: self.identifier()? }.build()
        } else if self.eat("AGGREGATE") {
            pipe(input, self.pipe_aggregate()?)
        } else if self.is("TABLESAMPLE") {
            self.sampled(input)?
        } else if self.any_at(self.at, &SET_OPERATORS) {
            self.set_operation(Some(input), self.is("INTERSECT"))?
        } else if self.any_at(self.at, &RESULT_CLAUSES) {
            let is_limit = self.any_at(self.at, &["LIMIT", "OFFSET"]);
            let organized = self.organization(input)?;
            if !is_limit && matches!(organized.kind, RelationKind::Limit { .. } | RelationKind::Offset { .. }) {
                let message = "Each pipe operator is one clause. Put |> before LIMIT or OFFSET.";
                return Err(self.error("MULTIPLE_QUERY_RESULT_CLAUSES_WITH_PIPE_OPERATORS", message));
            }
            organized
        } else {
            self.extension(&input)?.ok_or_else(|| self.expected("a pipe operator"))?
        })
    }

    fn pipe_aggregate(&mut self) -> Result<PipeOperator> {
        let aggregates = if self.is("GROUP BY") { Vec::new() } else { self.list(Self::named_expression)? };
        let key = |p: &mut Self| {
            if p.any_at(p.at, &["ROLLUP (", "CUBE (", "GROUPING SETS", "ALL"]) {
                let message = "|> AGGREGATE takes plain keys. Use |> SELECT with GROUP BY.";
                return Err(p.error("UNSUPPORTED_FEATURE.PIPE_OPERATOR_AGGREGATE_UNSUPPORTED_CASE", message));
            }
            p.named_expression()
        };
        Ok(PipeOperator::Aggregate { keys: self.after("GROUP BY", |p| p.list(key))?.unwrap_or_default(), aggregates })
    }
}

//! The operators that follow `|>`.

use std::sync::Arc;

use super::Parser;
use crate::{Expr, Grouping, Literal, Relation, RelationKind, Result, Star};

impl Parser<'_> {
    pub(super) fn pipe_operator(&mut self, input: Arc<Relation>) -> Result<Arc<Relation>> {
        self.select = self.at;
        let kind = if self.eat("SELECT") {
            let distinct = self.quantifier() == Some(true);
            let input = RelationKind::Project { input, expressions: self.list(Self::named_expression)? };
            self.window_clause()?;
            if distinct { RelationKind::Deduplicate { input: input.build(), columns: None } } else { input }
        } else if self.eat("EXTEND") {
            RelationKind::Project {
                input,
                expressions: [vec![Expr::star()], self.list(Self::named_expression)?].concat(),
            }
        } else if self.eat("DROP") {
            let kept = Star { except: self.list(Self::name)?, ..Star::default() };
            RelationKind::Project { input, expressions: vec![Expr::Star(kept)] }
        } else if self.eat("WHERE") {
            RelationKind::Filter { input, condition: self.expression()? }
        } else if self.eat("AS") {
            RelationKind::Alias { input, alias: self.identifier()? }
        } else if self.eat("AGGREGATE") {
            self.pipe_aggregate(input)?
        } else if self.is("TABLESAMPLE (") {
            return self.sampled(input);
        } else if self.any_at(self.at, &["UNION", "EXCEPT", "MINUS", "INTERSECT"]) {
            return self.set_operation(Some(input), self.is("INTERSECT"));
        } else if self.any_at(self.at, &["ORDER BY", "SORT BY", "CLUSTER BY", "DISTRIBUTE BY", "LIMIT", "OFFSET"]) {
            return self.organization(input);
        } else if self.is("SET") {
            return Err(self.unsupported("|> SET"));
        } else {
            return self.extension(&input)?.ok_or_else(|| self.expected("a pipe operator"));
        };
        Ok(kind.build())
    }

    fn pipe_aggregate(&mut self, input: Arc<Relation>) -> Result<RelationKind> {
        let aggregates = if self.is("GROUP BY") { Vec::new() } else { self.list(Self::named_expression)? };
        let keys = self.after("GROUP BY", |p| p.list(Self::named_expression))?.unwrap_or_default();
        let unaliased = |key: &Expr| match key {
            // Here a number counts the columns of the input, and not those of the result.
            Expr::Literal(Literal::Integer(_)) => Err(self.unsupported("column numbers in |> AGGREGATE")),
            Expr::Alias { expr, .. } => Ok(Expr::clone(expr)),
            key => Ok(key.clone()),
        };
        let grouping = Grouping::By(keys.iter().map(unaliased).collect::<Result<_>>()?);
        Ok(RelationKind::Aggregate { input, grouping, output: [keys, aggregates].concat() })
    }
}

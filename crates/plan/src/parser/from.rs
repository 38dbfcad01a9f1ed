//! The `FROM` clause: tables, joins, samples, lateral views, `PIVOT` and `UNPIVOT`.

use std::sync::Arc;

use super::query::rename;
use super::{Kind, Parser, QUOTED_PATH};
use crate::{
    Expr, Function, Join, JoinCriteria, JoinKind, Literal, Pivot, Relation, RelationKind, Result, SparkError, Unpivot,
};

const JOINS: [(&str, JoinKind); 13] = [
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("CROSS JOIN", JoinKind::Cross),
    ("LEFT JOIN", JoinKind::LeftOuter),
    ("LEFT OUTER JOIN", JoinKind::LeftOuter),
    ("RIGHT JOIN", JoinKind::RightOuter),
    ("RIGHT OUTER JOIN", JoinKind::RightOuter),
    ("FULL JOIN", JoinKind::FullOuter),
    ("FULL OUTER JOIN", JoinKind::FullOuter),
    ("SEMI JOIN", JoinKind::LeftSemi),
    ("LEFT SEMI JOIN", JoinKind::LeftSemi),
    ("ANTI JOIN", JoinKind::LeftAnti),
    ("LEFT ANTI JOIN", JoinKind::LeftAnti),
];

const NEVER_AN_ALIAS: [&str; 22] = [
    "APPROX NEAREST",
    "EXACT NEAREST",
    "ASOF JOIN",
    "JOIN",
    "INNER",
    "CROSS",
    "LEFT",
    "RIGHT",
    "FULL",
    "SEMI",
    "ANTI",
    "NATURAL",
    "LATERAL",
    "ON",
    "USING",
    "PIVOT (",
    "UNPIVOT (",
    "UNPIVOT INCLUDE",
    "UNPIVOT EXCLUDE",
    "TABLESAMPLE (",
    "TABLESAMPLE BERNOULLI",
    "TABLESAMPLE SYSTEM",
];

impl Parser<'_> {
    /// As in Spark, a comma binds as tightly as `JOIN`.
    pub(super) fn from(&mut self) -> Result<Arc<Relation>> {
        let mut left = self.nested(Self::table)?;
        loop {
            left = if self.eat(",") {
                let (lateral, right) = self.joined_table()?;
                let join = Join { left, right, kind: JoinKind::Inner, criteria: JoinCriteria::None, lateral };
                RelationKind::Join(join).build()
            } else if self.is("LATERAL VIEW") {
                self.lateral_views(left)?
            } else if let Some(extended) = self.extension(&left)? {
                extended
            } else {
                return Ok(left);
            };
            self.sink()?;
        }
    }

    /// A join, `PIVOT` or `UNPIVOT`, if one is next.
    pub(super) fn extension(&mut self, left: &Arc<Relation>) -> Result<Option<Arc<Relation>>> {
        self.refuse(&["ASOF JOIN", "LEFT ASOF JOIN", "INNER ASOF JOIN"])?;
        let natural = self.eat("NATURAL");
        let reshaped = if let Some(kind) = self.choose(&JOINS) {
            return self.join(left.clone(), kind, natural).map(Some);
        } else if natural {
            return Err(self.expected("JOIN"));
        } else if self.eat("PIVOT") {
            self.parenthesized(|p| p.pivot(left.clone()))?
        } else if self.eat("UNPIVOT") {
            let include_nulls = self.choose(&[("INCLUDE NULLS", true), ("EXCLUDE NULLS", false)]).unwrap_or(false);
            self.parenthesized(|p| p.unpivot(left.clone(), include_nulls))?
        } else {
            return Ok(None);
        };
        self.aliased(reshaped).map(Some)
    }

    fn join(&mut self, left: Arc<Relation>, kind: JoinKind, natural: bool) -> Result<Arc<Relation>> {
        let (lateral, right) = self.joined_table()?;
        let criteria = if natural {
            JoinCriteria::Natural
        } else if self.eat("ON") {
            JoinCriteria::On(self.expression()?)
        } else if self.eat("USING") {
            JoinCriteria::Using(self.tuple(Self::identifier)?)
        } else if self.eat_any(&["APPROX NEAREST", "EXACT NEAREST"]) {
            let count = if self.is("BY") { 1 } else { self.number()? };
            let ascending = self.choose(&[("BY DISTANCE", true), ("BY SIMILARITY", false)]);
            let ascending = ascending.ok_or_else(|| self.expected("BY DISTANCE or BY SIMILARITY"))?;
            JoinCriteria::nearest(kind, self.expression()?, ascending, count)?
        } else {
            JoinCriteria::None
        };
        if natural && (lateral || kind == JoinKind::Cross) {
            return Err(self.error("INCOMPATIBLE_JOIN_TYPES", "A NATURAL join cannot also be LATERAL or CROSS."));
        }
        Ok(RelationKind::Join(Join { left, right, kind, criteria, lateral }).build())
    }

    fn table(&mut self) -> Result<Arc<Relation>> {
        let input = self.unhinted_table()?;
        let name = match &input.kind {
            RelationKind::Alias { alias, .. } => Some(alias),
            RelationKind::Table { name, .. } => name.last(),
            _ => None,
        };
        Ok(match name.is_some_and(|name| self.broadcast.iter().any(|hinted| hinted.eq_ignore_ascii_case(name))) {
            true => RelationKind::Hint { input, name: "broadcast".into(), parameters: Vec::new() }.build(),
            false => input,
        })
    }

    /// The right side of a join, and whether it is `LATERAL`.
    fn joined_table(&mut self) -> Result<(bool, Arc<Relation>)> {
        let lateral = self.eat("LATERAL");
        if lateral && (self.is("VALUES") || !self.is("(") && !self.any_at(self.at + 1, &["(", "."])) {
            let condition = "INVALID_SQL_SYNTAX.LATERAL_WITHOUT_SUBQUERY_OR_TABLE_VALUED_FUNC";
            return Err(self.error(condition, "LATERAL needs a subquery or a table function."));
        }
        Ok((lateral, self.nested(Self::table)?))
    }

    fn unhinted_table(&mut self) -> Result<Arc<Relation>> {
        // With nothing to its left, there is nothing for LATERAL to see.
        self.eat("LATERAL");
        let origin = self.origin();
        let relation = if self.is_subquery(self.at) {
            let query = self.parenthesized(Self::query)?;
            let input = self.sampled(query)?;
            if !self.is_table_alias() {
                return Ok(RelationKind::Alias { input, alias: "__auto_generated_subquery_name".into() }.build());
            }
            input
        } else if self.is("(") {
            self.parenthesized(Self::from)?
        } else if self.is("VALUES") && !self.ends_item(self.at + 1) {
            return self.values();
        } else if self.eat("UNNEST (") {
            let arrays = self.expressions()?;
            self.expect(")")?;
            let arguments = [vec![Literal::Boolean(self.eat("WITH ORDINALITY")).into()], arrays].concat();
            RelationKind::TableFunction(Function { name: "$unnest".into(), arguments, origin, ..Function::default() })
                .build()
        } else if self.is("JSON_TABLE (") {
            return Err(self.unsupported("JSON_TABLE"));
        } else if self.is("STREAM") && (self.is_at(self.at + 1, "(")) {
            return Err(self.unsupported("streaming tables"));
        } else if self.peek().kind == Kind::String {
            RelationKind::Table { name: vec![QUOTED_PATH.into(), self.string()?], origin: self.since(origin) }.build()
        } else {
            let name = self.name()?;
            self.refuse(&["VERSION AS OF", "TIMESTAMP AS OF", "FOR", "SYSTEM_TIME AS", "SYSTEM_VERSION AS", "WITH ("])?;
            match self.is("(") {
                true => RelationKind::TableFunction(self.function(name, origin)?).build(),
                false => RelationKind::Table { name, origin: self.since(origin) }.build(),
            }
        };
        let relation = self.sampled(relation)?;
        self.aliased(relation)
    }

    fn is_table_alias(&self) -> bool {
        self.is("AS") || self.is_bare_alias() && !self.any_at(self.at, &NEVER_AN_ALIAS)
    }

    pub(super) fn aliased(&mut self, input: Arc<Relation>) -> Result<Arc<Relation>> {
        if !self.is_table_alias() {
            return Ok(input);
        }
        self.eat("AS");
        let alias = self.identifier()?;
        let columns = self.is("(").then(|| self.tuple(Self::identifier)).transpose()?;
        Ok(RelationKind::Alias { input: rename(input, columns), alias }.build())
    }

    pub(super) fn sampled(&mut self, input: Arc<Relation>) -> Result<Arc<Relation>> {
        if self.is("TABLESAMPLE SYSTEM") {
            return Err(SparkError::unsupported("TABLESAMPLE SYSTEM"));
        }
        if !self.eat("TABLESAMPLE (") && !self.eat("TABLESAMPLE BERNOULLI (") {
            return Ok(input);
        }
        let fraction = if self.eat("BUCKET") {
            let numerator: f64 = self.number()?;
            self.expect("OUT OF")?;
            numerator / self.number::<f64>()?
        } else if self.is_at(self.at + 1, "PERCENT") {
            let percent: f64 = self.number()?;
            self.at += 1;
            percent / 100.0
        } else {
            let limit = self.expression()?;
            self.expect("ROWS )")?;
            return Ok(RelationKind::Limit { input, limit }.build());
        };
        if !(0.0..=1.0).contains(&fraction) {
            return Err(
                self.error("INVALID_TABLESAMPLE_FRACTION", "A sample must be from 0 to 100 percent of its table.")
            );
        }
        self.expect(")")?;
        let seed = self.after("REPEATABLE", |p| p.parenthesized(Self::number))?;
        Ok(RelationKind::Sample { input, lower: 0.0, upper: fraction, with_replacement: false, seed }.build())
    }

    pub(super) fn lateral_views(&mut self, mut input: Arc<Relation>) -> Result<Arc<Relation>> {
        while self.eat("LATERAL VIEW") {
            let (outer, origin) = (self.eat("OUTER"), self.origin());
            let name = self.name()?;
            let generator = self.function(name, origin)?;
            let alias = if self.is("AS") { None } else { Some(self.identifier()?) };
            let has_columns = self.is_table_alias();
            self.eat("AS");
            let columns = if has_columns { self.list(Self::identifier)? } else { Vec::new() };
            input = RelationKind::LateralView { input, generator, outer, alias, columns }.build();
            self.sink()?;
        }
        Ok(input)
    }

    fn column(&mut self) -> Result<Expr> {
        let origin = self.origin();
        Ok(Expr::Attribute { name: self.name()?, plan_id: None, origin })
    }

    fn pivot(&mut self, input: Arc<Relation>) -> Result<Arc<Relation>> {
        let aggregates = self.list(Self::named_expression)?;
        self.expect("FOR")?;
        let mut columns = self.one_or_tuple(Self::column)?;
        let column = if columns.len() == 1 { columns.remove(0) } else { Expr::call("struct", columns) };
        self.expect("IN")?;
        let values = self.tuple(Self::named_expression)?;
        Ok(RelationKind::Pivot(Pivot { input, group_by: None, column, values, aggregates }).build())
    }

    fn unpivot(&mut self, input: Arc<Relation>, include_nulls: bool) -> Result<Arc<Relation>> {
        let value_names = self.one_or_tuple(Self::identifier)?;
        self.expect("FOR")?;
        let variable_name = self.identifier()?;
        self.expect("IN")?;
        let values = Some(self.tuple(|p| {
            let columns = p.one_or_tuple(Self::column)?;
            let has_label = p.eat("AS") || matches!(p.peek().kind, Kind::Word | Kind::Backquoted);
            Ok((columns, has_label.then(|| p.identifier()).transpose()?))
        })?);
        let unpivot = Unpivot { input, ids: None, values, variable_name, value_names, include_nulls };
        Ok(RelationKind::Unpivot(unpivot).build())
    }
}

//! Function calls, with the SQL standard's keyword forms, and windows.

use super::expression::VALUE;
use super::{Kind, Parser};
use crate::{
    Expr, FrameBound, FrameKind, Function, Origin, RelationKind, Result, SortOrder, SparkError, TableArgument,
    WindowFrame, WindowSpec,
};

const DATETIME_UNITS: [&str; 11] =
    ["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "DAYOFYEAR", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"];

impl Parser<'_> {
    pub(super) fn function_call(&mut self, name: Vec<String>, origin: Origin) -> Result<Expr> {
        let mut function = self.function(name, origin)?;
        if self.eat("WITHIN GROUP") {
            function.within_group = self.parenthesized(|p| p.expect("ORDER BY").and_then(|()| p.sort_orders()))?;
        }
        if self.eat("FILTER ( WHERE") {
            function.filter = Some(Box::new(self.expression()?));
            self.expect(")")?;
        }
        function.ignore_nulls = self.null_treatment().or(function.ignore_nulls);
        if !self.is("OVER") || self.ends_item(self.at + 1) {
            return Ok(Expr::Function(function));
        }
        self.at += 1;
        Ok(Expr::Window { function: Box::new(Expr::Function(function)), window: Box::new(self.window()?) })
    }

    /// The parenthesized arguments of a function whose name has been read.
    pub(super) fn function(&mut self, name: Vec<String>, origin: Origin) -> Result<Function> {
        let is_built_in =
            ["builtin", "system.builtin"].contains(&name[..name.len() - 1].join(".").to_lowercase().as_str());
        let name = if is_built_in { &name[name.len() - 1..] } else { &name };
        let mut function = Function { name: name.join("."), ..Function::default() };
        self.expect("(")?;
        if !self.is(")") {
            function.distinct = self.quantifier() == Some(true);
            function.arguments = self.arguments(&mut function.name)?;
            function.ignore_nulls = self.null_treatment();
        }
        self.expect(")")?;
        Ok(Function { origin: self.since(origin), ..function })
    }

    /// `DISTINCT` or `ALL`, unless that is a column's name.
    pub(super) fn quantifier(&mut self) -> Option<bool> {
        if self.ends_item(self.at + 1) { None } else { self.choose(&[("DISTINCT", true), ("ALL", false)]) }
    }

    fn null_treatment(&mut self) -> Option<bool> {
        self.choose(&[("IGNORE NULLS", true), ("RESPECT NULLS", false)])
    }

    /// Keyword forms are rewritten to plain arguments, which may change the function's name.
    fn arguments(&mut self, name: &mut String) -> Result<Vec<Expr>> {
        let lower = name.to_lowercase();
        let has_unit = self.any_at(self.at, &DATETIME_UNITS) && self.count_at_this_level(",") == 2;
        let (separators, first): (&[&str], _) = match lower.as_str() {
            "struct" => {
                *name = lower;
                return self.list(Self::named_expression);
            }
            "trim" if self.count_at_this_level("FROM") > 0 => {
                let sides = [("BOTH", "trim"), ("LEADING", "ltrim"), ("TRAILING", "rtrim")];
                *name = self.choose(&sides).unwrap_or("trim").to_owned();
                self.eat("FROM");
                (&["FROM"], self.expression()?)
            }
            "extract" if self.is_at(self.at + 1, "FROM") => {
                let field = if self.peek().kind == Kind::String { self.string()? } else { self.identifier()? };
                (&["FROM"], Expr::string(field))
            }
            "timestampadd" | "dateadd" | "date_add" | "timestampdiff" | "datediff" | "date_diff" | "timediff"
                if has_unit =>
            {
                *name = if lower.ends_with("add") { "timestampadd" } else { "timestampdiff" }.to_owned();
                (&[], Expr::string(self.next().text))
            }
            "position" if self.count_at_this_level("IN") > 0 => {
                *name = "locate".to_owned();
                (&["IN"], self.operand(VALUE)?)
            }
            "substr" | "substring" => (&["FROM", "FOR"], self.argument()?),
            "overlay" => (&["PLACING", "FROM", "FOR"], self.argument()?),
            _ => (&[], self.argument()?),
        };
        let mut arguments = vec![first];
        while self.eat(",") || separators.get(arguments.len() - 1).is_some_and(|word| self.eat(word)) {
            arguments.push(self.argument()?);
        }
        Ok(arguments)
    }

    fn argument(&mut self) -> Result<Expr> {
        if !self.is_at(self.at + 1, "=>") {
            return self.table_or_expression();
        }
        let key = self.identifier()?;
        self.at += 1;
        Ok(Expr::NamedArgument { key, value: Box::new(self.table_or_expression()?) })
    }

    fn table_or_expression(&mut self) -> Result<Expr> {
        let is_name = !self.ends_item(self.at + 1) && self.token(self.at + 1).kind != Kind::Symbol;
        if !(self.is("TABLE (") || self.is("TABLE") && is_name) {
            return self.expression();
        }
        self.at += 1;
        let named = |p: &mut Self| {
            let origin = p.origin();
            Ok(RelationKind::Table { name: p.name()?, origin }.build())
        };
        let query = match self.is("(") {
            true if self.is_subquery(self.at) => self.parenthesized(Self::query)?,
            true => self.parenthesized(named)?,
            false => named(self)?,
        };
        let (mut partition_by, mut order_by) = (None, Vec::new());
        if self.eat("WITH SINGLE PARTITION") {
            partition_by = Some(Vec::new());
        } else if self.eat_any(&["PARTITION BY", "DISTRIBUTE BY"]) {
            partition_by = Some(match self.expression()? {
                Expr::Function(tuple) if tuple.name == "(,)" => tuple.arguments,
                key => vec![key],
            });
        }
        if partition_by.is_some() && self.eat_any(&["ORDER BY", "SORT BY"]) {
            order_by = self.one_or_tuple(Self::sort_order)?;
        }
        Ok(Expr::TableArgument(Box::new(TableArgument { query, partition_by, order_by })))
    }

    /// The tokens from `start` to the end of its group, without those of inner groups.
    pub(super) fn level(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&index| Some(self.skip(index)))
            .take_while(|&index| self.token(index).kind != Kind::End && !self.is_at(index, ")"))
    }

    fn count_at_this_level(&self, word: &str) -> usize {
        self.level(self.at).filter(|&index| self.is_at(index, word)).count()
    }

    pub(super) fn window(&mut self) -> Result<WindowSpec> {
        if !self.is("(") {
            return self.named_window();
        }
        self.parenthesized(|p| {
            if p.is_identifier(p.at) && p.is_at(p.at + 1, ")") {
                return p.named_window();
            }
            let mut window = WindowSpec::default();
            if p.eat_any(&["PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"]) {
                window.partition_by = p.expressions()?;
            }
            if p.eat_any(&["ORDER BY", "SORT BY"]) {
                window.order_by = p.sort_orders()?;
            }
            if let Some(kind) = p.choose(&[("ROWS", FrameKind::Rows), ("RANGE", FrameKind::Range)]) {
                let between = p.eat("BETWEEN");
                let lower = p.frame_bound()?;
                let upper =
                    if between { p.expect("AND").and_then(|()| p.frame_bound())? } else { FrameBound::CurrentRow };
                window.frame = Some(WindowFrame { kind, lower, upper });
            }
            Ok(window)
        })
    }

    /// Reads the definition where it stands, in the `WINDOW` clause of the innermost `SELECT`.
    fn named_window(&mut self) -> Result<WindowSpec> {
        let name = self.peek();
        self.identifier()?;
        let is_name =
            |index| self.token(index).text.trim_matches('`').eq_ignore_ascii_case(name.text.trim_matches('`'));
        let definition = self
            .level(self.select)
            .skip_while(|&index| !self.is_window_clause(index))
            .find(|&index| is_name(index) && self.is_at(index + 1, "AS"));
        let Some(definition) = definition else {
            let message = format!("The window {} is not defined in a WINDOW clause.", name.text);
            return Err(SparkError::analysis("MISSING_WINDOW_SPECIFICATION", message).at(name.origin));
        };
        self.count_copy(self.skip(definition + 2) - definition)?;
        let resume = std::mem::replace(&mut self.at, definition + 2);
        let window = self.nested(Self::window)?;
        self.at = resume;
        Ok(window)
    }

    pub(super) fn is_window_clause(&self, index: usize) -> bool {
        self.is_at(index, "WINDOW") && self.is_identifier(index + 1) && self.is_at(index + 2, "AS")
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        let fixed = [
            ("UNBOUNDED PRECEDING", FrameBound::UnboundedPreceding),
            ("UNBOUNDED FOLLOWING", FrameBound::UnboundedFollowing),
            ("CURRENT ROW", FrameBound::CurrentRow),
        ];
        if let Some(bound) = self.choose(&fixed) {
            return Ok(bound);
        }
        let offset = self.expression()?;
        if self.eat("PRECEDING") {
            return Ok(FrameBound::Preceding(offset));
        }
        self.expect("FOLLOWING")?;
        Ok(FrameBound::Following(offset))
    }
}

pub(super) fn ascending(expr: &Expr) -> SortOrder {
    SortOrder { expr: expr.clone(), ascending: true, nulls_first: true }
}

//! Operators and predicates, by precedence climbing.

use super::Parser;
use crate::{Expr, Function, Literal, Origin, Result, SortOrder};

const NOT: u8 = 3;
const PREDICATE: u8 = 4;
/// Everything but predicates and logic.
pub(super) const VALUE: u8 = 5;
const UNARY: u8 = 12;

/// Each operator's spelling, function and precedence.
const BINARY: [(&str, &str, u8); 26] = [
    ("OR", "or", 1),
    ("AND", "and", 2),
    ("> > >", ">>>", 9),
    ("> >", ">>", 9),
    ("<<", "<<", 9),
    ("=", "=", 5),
    ("==", "=", 5),
    ("<=>", "<=>", 5),
    ("<>", "!=", 5),
    ("!=", "!=", 5),
    ("<", "<", 5),
    ("<=", "<=", 5),
    ("!>", "<=", 5),
    (">", ">", 5),
    (">=", ">=", 5),
    ("!<", ">=", 5),
    ("|", "|", 6),
    ("^", "^", 7),
    ("&", "&", 8),
    ("+", "+", 10),
    ("-", "-", 10),
    ("||", "concat", 10),
    ("*", "*", 11),
    ("/", "/", 11),
    ("%", "%", 11),
    ("DIV", "div", 11),
];

pub(super) fn call(name: &str, arguments: Vec<Expr>, origin: Origin) -> Expr {
    Expr::Function(Function { name: name.to_owned(), arguments, origin, ..Function::default() })
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::call("not", vec![expr]) } else { expr }
}

/// The items of `(a, b)`, or else the expression alone.
pub(super) fn row_items(expr: Expr) -> Vec<Expr> {
    let unaliased = |item| if let Expr::Alias { expr, .. } = item { *expr } else { item };
    match expr {
        Expr::Function(function) if matches!(function.name.as_str(), "struct" | "(,)") => {
            function.arguments.into_iter().map(unaliased).collect()
        }
        other => vec![other],
    }
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.operand(0)
    }

    pub(super) fn expressions(&mut self) -> Result<Vec<Expr>> {
        self.list(Self::expression)
    }

    pub(super) fn named_expression(&mut self) -> Result<Expr> {
        let expr = self.expression()?;
        let explicit = self.eat("AS");
        if !(explicit || self.is_bare_alias() || self.is("(")) {
            return Ok(self.pattern_in(&expr).unwrap_or(expr));
        }
        Ok(Expr::Alias { expr: Box::new(expr), name: self.one_or_tuple(Self::identifier)?, metadata: None })
    }

    fn pattern_in(&self, expr: &Expr) -> Option<Expr> {
        let Expr::Attribute { name, .. } = expr else { return None };
        let (pattern, table) = name.split_last().filter(|_| self.parameters.quoted_patterns)?;
        let is_plain = pattern.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        (!is_plain).then(|| Expr::Regex { pattern: pattern.clone(), table: table.to_vec() })
    }

    pub(super) fn sort_orders(&mut self) -> Result<Vec<SortOrder>> {
        self.list(Self::sort_order)
    }

    pub(super) fn sort_order(&mut self) -> Result<SortOrder> {
        let expr = self.expression()?;
        let ascending = self.choose(&[("ASC", true), ("DESC", false)]).unwrap_or(true);
        let nulls_first = self.choose(&[("NULLS FIRST", true), ("NULLS LAST", false)]).unwrap_or(ascending);
        Ok(SortOrder { expr, ascending, nulls_first })
    }

    /// An expression whose operators all bind at least as tightly as `precedence`.
    pub(super) fn operand(&mut self, precedence: u8) -> Result<Expr> {
        self.nested(|p| {
            let (origin, start) = (p.origin(), p.size());
            let mut left = p.unary()?;
            loop {
                if let Some(&(words, name, level)) = BINARY.iter().find(|(words, ..)| p.is(words)) {
                    if level < precedence {
                        return Ok(left);
                    }
                    p.eat(words);
                    let arguments = vec![left, p.operand(level + 1)?];
                    left = negate_if(name == "!=", call(name.trim_start_matches('!'), arguments, p.since(origin)));
                } else if precedence <= PREDICATE && p.is_predicate() {
                    left = p.predicate(left, p.size() - start, origin)?;
                } else {
                    return Ok(left);
                }
                p.sink()?;
            }
        })
    }

    fn unary(&mut self) -> Result<Expr> {
        let origin = self.origin();
        if self.is_number() || self.is("NOT") && self.ends_item(self.at + 1) {
            return self.postfix();
        }
        let not = ("not", NOT);
        let (minus, plus) = (("-", UNARY), ("+", UNARY));
        match self.choose(&[("NOT", not), ("!", not), ("-", minus), ("+", plus), ("~", ("~", UNARY))]) {
            Some((name, precedence)) => Ok(call(name, vec![self.operand(precedence)?], self.since(origin))),
            None => self.postfix(),
        }
    }

    fn is_predicate(&self) -> bool {
        let index = self.at + usize::from(self.is("NOT"));
        self.is("IS") || self.any_at(index, &["BETWEEN", "IN (", "LIKE", "ILIKE", "RLIKE", "REGEXP"])
    }

    fn predicate(&mut self, left: Expr, left_size: usize, origin: Origin) -> Result<Expr> {
        if self.eat("IS") {
            return self.is_test(left, origin);
        }
        let negated = self.eat("NOT");
        let name = self.next().text.to_lowercase();
        let mut arguments = vec![left];
        match name.as_str() {
            "between" => {
                arguments.push(self.operand(VALUE)?);
                self.expect("AND")?;
                arguments.push(self.operand(VALUE)?);
            }
            "in" if self.is_subquery(self.at) => {
                let values = row_items(arguments.remove(0));
                return Ok(negate_if(negated, Expr::InSubquery { values, query: self.parenthesized(Self::query)? }));
            }
            "in" if self.is("( )") => {
                return Err(self.error("INVALID_SQL_SYNTAX.EMPTY_IN_PREDICATE", "IN needs at least one value."));
            }
            "in" => arguments.extend(self.tuple(Self::expression)?),
            "like" | "ilike" if self.any_at(self.at, &["ANY (", "SOME (", "ALL ("]) => {
                let connective = if self.next().text.eq_ignore_ascii_case("ALL") { "and" } else { "or" };
                let patterns = self.tuple(Self::expression)?;
                if patterns.iter().all(|pattern| matches!(pattern, Expr::Literal(Literal::String(_)))) {
                    let folded = |expr| if name == "ilike" { Expr::call("lower", vec![expr]) } else { expr };
                    let name = format!("{}like:{connective}", if negated { "not" } else { "" });
                    return Ok(call(
                        &name,
                        arguments.into_iter().chain(patterns).map(folded).collect(),
                        self.since(origin),
                    ));
                }
                for _ in 1..patterns.len() {
                    self.count_copy(left_size)?;
                    self.sink()?;
                }
                let test = |pattern| negate_if(negated, call(&name, vec![arguments[0].clone(), pattern], origin));
                let result =
                    patterns.into_iter().map(test).reduce(|all, next| call(connective, vec![all, next], origin));
                return result.ok_or_else(|| self.expected("a pattern"));
            }
            "like" | "ilike" => {
                arguments.push(self.operand(VALUE)?);
                arguments.extend(self.after("ESCAPE", Self::escape_character)?);
            }
            _ => arguments.push(self.operand(VALUE)?),
        }
        Ok(negate_if(negated, call(if name == "regexp" { "rlike" } else { &name }, arguments, self.since(origin))))
    }

    fn escape_character(&mut self) -> Result<Expr> {
        match self.string()? {
            text if text.chars().count() == 1 => Ok(Expr::string(text)),
            text => Err(self.error("INVALID_ESC", format!("ESCAPE takes one character, not '{text}'."))),
        }
    }

    fn is_test(&mut self, left: Expr, origin: Origin) -> Result<Expr> {
        let negated = self.eat("NOT");
        if self.eat_any(&["NULL", "UNKNOWN"]) {
            Ok(call(if negated { "isnotnull" } else { "isnull" }, vec![left], origin))
        } else if let Some(value) = self.choose(&[("TRUE", true), ("FALSE", false)]) {
            Ok(negate_if(negated, call("<=>", vec![left, Literal::Boolean(value).into()], origin)))
        } else if self.eat("DISTINCT FROM") {
            Ok(negate_if(!negated, call("<=>", vec![left, self.operand(VALUE)?], origin)))
        } else {
            Err(self.expected("NULL, TRUE, FALSE, UNKNOWN or DISTINCT FROM"))
        }
    }
}

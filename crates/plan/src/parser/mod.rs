//! A recursive-descent parser for Spark's SQL, straight into the unresolved plan.
//!
//! As in Spark, hardly any keyword is reserved, so a word is a keyword only where the tokens after it say so. Nothing
//! backtracks. The depth of the result is limited to [`MAX_DEPTH`], and the stack grows as needed.

mod ddl;
mod expression;
mod from;
mod function;
mod inspection;
mod interval;
mod lexer;
mod name;
mod pipe;
mod primary;
mod query;
mod routine;
mod script;
mod statement;
mod types;

use std::collections::HashMap;

pub use interval::{parse_interval, parse_interval_fields};
use lexer::{Kind, Token};
pub use script::{split_statements, token_texts};

use crate::{DataType, Expr, Literal, MAX_DEPTH, Origin, Result, SparkError, SqlConf, Statement, StructType};

/// A table that is written as a path in quotes has this name, and then the path.
pub const QUOTED_PATH: &str = "$path";

/// What text is read with: values for its `:name` and `?` markers, and the settings that change its meaning.
#[derive(Clone, Default)]
pub struct Parameters<'a> {
    pub named: HashMap<String, Expr>,
    pub positional: Vec<Expr>,
    /// Computes the argument of an `IDENTIFIER` that is more than strings.
    pub evaluate: Option<&'a dyn Fn(Expr) -> Result<String>>,
    /// Whether plain `TIMESTAMP` means `TIMESTAMP_NTZ`.
    pub prefers_ntz: bool,
    /// Whether a backslash in a string is just a backslash.
    pub raw_strings: bool,
    /// Whether a name in backquotes, as an item of a select list, is a pattern for names.
    pub quoted_patterns: bool,
}

impl Parameters<'_> {
    pub fn under(conf: &SqlConf) -> Self {
        Self {
            prefers_ntz: conf.timestamp_type() == DataType::TimestampNtz,
            raw_strings: conf.flag("spark.sql.parser.escapedStringLiterals"),
            quoted_patterns: conf.flag("spark.sql.parser.quotedRegexColumnNames"),
            ..Self::default()
        }
    }

    /// Whether any of its settings is not the default.
    pub fn changes_meaning(&self) -> bool {
        self.prefers_ntz || self.raw_strings || self.quoted_patterns
    }

    /// An expression with an optional alias, as `selectExpr` takes.
    pub fn expression(&self, sql: &str) -> Result<Expr> {
        parse(sql, self, Parser::named_expression)
    }

    /// A type such as `array<int>`, or a list of columns such as `a INT, b STRING`, or the JSON form of either.
    pub fn data_type(&self, text: &str) -> Result<DataType> {
        if text.trim_start().starts_with(['{', '"']) {
            let invalid =
                |error| SparkError::parse("INVALID_SCHEMA.PARSE_ERROR", format!("Invalid JSON schema: {error}."));
            return DataType::from_json(&serde_json::from_str(text).map_err(invalid)?);
        }
        parse(text, self, Parser::type_or_columns)
    }

    pub fn schema(&self, text: &str) -> Result<StructType> {
        match self.data_type(text)? {
            DataType::Struct(schema) => Ok(schema),
            other => Err(SparkError::analysis(
                "INVALID_SCHEMA.NON_STRUCT_TYPE",
                format!("A schema must name its columns, as in `value {}`.", other.sql()),
            )),
        }
    }
}

pub fn parse_statement(sql: &str, parameters: &Parameters) -> Result<Statement> {
    parse(sql, parameters, Parser::statement)
}

/// This and the next two read text under the default settings.
pub fn parse_expression(sql: &str) -> Result<Expr> {
    Parameters::default().expression(sql)
}

pub fn parse_data_type(text: &str) -> Result<DataType> {
    Parameters::default().data_type(text)
}

pub fn parse_schema(text: &str) -> Result<StructType> {
    Parameters::default().schema(text)
}

/// A table's name, such as ``db.`my table` ``.
pub fn parse_name(text: &str) -> Result<Vec<String>> {
    parse(text, &Parameters::default(), Parser::name)
}

/// A column's name as `col` takes it: split at dots outside backquotes, with any other character allowed.
pub fn parse_attribute_name(text: &str) -> Result<Vec<String>> {
    let invalid = || {
        let message = format!("The column name {text} has a misplaced dot or backquote. Put the name in backquotes.");
        SparkError::analysis("INVALID_ATTRIBUTE_NAME_SYNTAX", message)
    };
    let (mut parts, mut part, mut quoted) = (Vec::new(), String::new(), false);
    let mut chars = text.chars().enumerate().peekable();
    while let Some((index, c)) = chars.next() {
        match (c, chars.peek().map(|&(_, next)| next)) {
            ('`', Some('`')) if quoted => part.extend(chars.next().map(|(_, c)| c)),
            ('`', None | Some('.')) if quoted => quoted = false,
            ('`', _) if !quoted && part.is_empty() => quoted = true,
            ('`', _) => return Err(invalid()),
            ('.', next) if !quoted && (index == 0 || matches!(next, None | Some('.'))) => return Err(invalid()),
            ('.', _) if !quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(c),
        }
    }
    parts.push(part);
    if quoted { Err(invalid()) } else { Ok(parts) }
}

fn parse<'a, T>(sql: &'a str, parameters: &'a Parameters<'a>, rule: fn(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    let tokens = lexer::tokenize(sql);
    let mut parser =
        Parser { sql, parameters, tokens, at: 0, depth: 0, deepest: 0, copied: 0, select: 0, broadcast: Vec::new() };
    parser.widen_short_pipes();
    let result = parser.nested(rule)?;
    while parser.eat(";") {}
    if parser.peek().kind == Kind::End { Ok(result) } else { Err(parser.expected("the end of the text")) }
}

/// The most tokens that shorthands such as `CASE x WHEN` may repeat. Nested ones would otherwise multiply.
const MAX_COPIED: usize = 2_000_000;

struct Parser<'a> {
    sql: &'a str,
    parameters: &'a Parameters<'a>,
    tokens: Vec<Token<'a>>,
    at: usize,
    /// How far below the root the node being parsed is.
    depth: usize,
    /// How far below the root the deepest part of that node is.
    deepest: usize,
    copied: usize,
    /// Where the innermost `SELECT` starts.
    select: usize,
    /// The tables that the hints of that `SELECT` ask to broadcast.
    broadcast: Vec<String>,
}

impl<'a> Parser<'a> {
    fn token(&self, index: usize) -> Token<'a> {
        self.tokens[index.min(self.tokens.len() - 1)]
    }

    fn peek(&self) -> Token<'a> {
        self.token(self.at)
    }

    fn next(&mut self) -> Token<'a> {
        self.at += 1;
        self.token(self.at - 1)
    }

    fn origin(&self) -> Origin {
        self.peek().origin
    }

    /// The place from `start` to the last token that was read.
    fn since(&self, start: Origin) -> Origin {
        Origin { span: [start.span[0], self.token(self.at.saturating_sub(1)).origin.span[1]], ..start }
    }

    /// Whether these keywords and symbols, separated by spaces, start at `index`.
    fn is_at(&self, index: usize, words: &str) -> bool {
        words.split(' ').zip(index..).all(|(word, index)| self.token(index).text.eq_ignore_ascii_case(word))
    }

    fn any_at(&self, index: usize, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.is_at(index, words))
    }

    fn is(&self, words: &str) -> bool {
        self.is_at(self.at, words)
    }

    fn eat(&mut self, words: &str) -> bool {
        let found = self.is(words);
        if found {
            self.at += words.split(' ').count();
        }
        found
    }

    fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    /// Takes the first of the choices that is next, and returns its value.
    fn choose<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(words, _)| self.eat(words)).map(|(_, value)| value.clone())
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        words.split(' ').try_for_each(|word| match self.eat(word) {
            true => Ok(()),
            false => Err(self.expected(&format!("'{word}'"))),
        })
    }

    fn expected(&self, what: &str) -> SparkError {
        let Token { kind, text, .. } = self.peek();
        let near: String = text.chars().take(40).collect();
        let message = match kind {
            Kind::End => format!("Syntax error at the end of the text: expected {what}."),
            Kind::Invalid if text.starts_with("/*") => {
                return self.error("UNCLOSED_BRACKETED_COMMENT", "This comment has no closing */.");
            }
            Kind::Invalid => format!("Syntax error at or near {near}: the quotation is never closed."),
            _ if self.is_hyphen() => return self.needs_backquotes(),
            _ if self.is("!") && self.any_at(self.at + 1, &["IN", "LIKE", "BETWEEN", "NULL", "EXISTS"]) => {
                return self.error("SYNTAX_DISCONTINUED.BANG_EQUALS_NOT", "`!` only goes before a value. Write NOT.");
            }
            _ => format!("Syntax error at or near '{near}': expected {what}."),
        };
        self.error("PARSE_SYNTAX_ERROR", message)
    }

    fn error(&self, condition: &str, message: impl Into<String>) -> SparkError {
        SparkError::parse(condition, message).at(self.origin())
    }

    fn unsupported(&self, what: impl std::fmt::Display) -> SparkError {
        SparkError::unsupported(what).at(self.origin())
    }

    /// Refuses the first of the choices that is next.
    fn refuse(&self, choices: &[&str]) -> Result<()> {
        choices.iter().find(|words| self.is(words)).map_or(Ok(()), |words| Err(self.unsupported(words)))
    }

    /// Parses a child of the current node.
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.sink()?;
        let result = stacker::maybe_grow(4 << 20, 16 << 20, || rule(self));
        self.depth -= 1;
        self.deepest = self.deepest.max(outer);
        result
    }

    /// Notes that all of the current node so far becomes the child of a new one, as in `a + b + c`.
    fn sink(&mut self) -> Result<()> {
        self.deepest += 1;
        if self.deepest > MAX_DEPTH { Err(SparkError::too_deep().at(self.origin())) } else { Ok(()) }
    }

    /// How many tokens the plan holds so far.
    fn size(&self) -> usize {
        self.at + self.copied
    }

    fn count_copy(&mut self, size: usize) -> Result<()> {
        self.copied += size;
        if self.copied > MAX_COPIED {
            let message =
                format!("The query repeats over {MAX_COPIED} tokens when written out. Name its shared parts.");
            return Err(self.error("QUERY_TOO_LARGE", message));
        }
        Ok(())
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let result = self.nested(rule)?;
        self.expect(")")?;
        Ok(result)
    }

    /// `(a, b)`
    fn tuple<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|p| p.list(item))
    }

    /// `(a, b)` or `a`
    fn one_or_tuple<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is("(") { self.tuple(item) } else { Ok(vec![item(self)?]) }
    }

    /// Applies `rule` if `words` come next.
    fn after<T>(&mut self, words: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(words).then(|| rule(self)).transpose()
    }

    /// The index after the token at `index`, and after its whole group if it is a `(`.
    fn skip(&self, index: usize) -> usize {
        if let Kind::Open(close) = self.token(index).kind { close + 1 } else { index + 1 }
    }

    /// One or more adjacent string literals.
    fn string(&mut self) -> Result<String> {
        if !self.is_string(self.at) {
            return Err(self.expected("a string"));
        }
        let mut value = String::new();
        while self.is_string(self.at) {
            match self.marked_literal(self.at) {
                Some((Literal::String(text), length)) => (value, self.at) = (value + text, self.at + length),
                _ if self.parameters.raw_strings => {
                    let quoted = self.next().text.trim_start_matches(['r', 'R']);
                    value += &quoted[1..quoted.len() - 1];
                }
                _ => value += &lexer::unescape(self.next().text),
            }
        }
        Ok(value)
    }

    fn is_string(&self, index: usize) -> bool {
        self.token(index).kind == Kind::String || matches!(self.marked_literal(index), Some((Literal::String(_), _)))
    }

    /// The value of the parameter at `index`, which may stand wherever a literal can, and its number of tokens.
    fn marked_literal(&self, index: usize) -> Option<(&'a Literal, usize)> {
        let (value, length) = match self.token(index) {
            Token { kind: Kind::Placeholder(position), .. } => (self.parameters.positional.get(position)?, 1),
            Token { text: ":", .. } => (self.parameters.named.get(self.token(index + 1).text)?, 2),
            _ => return None,
        };
        if let Expr::Literal(literal) = value { Some((literal, length)) } else { None }
    }

    fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        if let Some((Literal::Integer(value), length)) = self.marked_literal(self.at)
            && let Ok(value) = value.to_string().parse()
        {
            self.at += length;
            return Ok(value);
        }
        let sign = if self.eat("-") { "-" } else { "" };
        let text = Some(self.peek()).filter(|token| token.kind == Kind::Number).map_or("", |token| token.text);
        let value = format!("{sign}{text}").parse().map_err(|_| self.expected("a number in range"))?;
        self.at += 1;
        Ok(value)
    }
}

//! Literals, names, `CASE`, `CAST`, subqueries and what may follow them.

use super::expression::{VALUE, call};
use super::{Kind, Parser};
use crate::{CastMode, Collation, DataType, Expr, Literal, Origin, Result, Star};

const LITERAL_TYPES: [&str; 5] = ["DATE", "TIME", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ"];

impl Parser<'_> {
    pub(super) fn postfix(&mut self) -> Result<Expr> {
        let origin = self.origin();
        let mut expr = self.primary()?;
        loop {
            expr = if self.eat("[") {
                let extraction = Box::new(self.operand(VALUE)?);
                self.expect("]")?;
                Expr::ExtractValue { child: Box::new(expr), extraction, origin: self.since(origin) }
            } else if self.eat(".") {
                match (expr, self.identifier()?) {
                    (Expr::Attribute { name, plan_id, origin }, field) => {
                        Expr::Attribute { name: [name, vec![field]].concat(), plan_id, origin }
                    }
                    (expr, field) => Expr::ExtractValue {
                        child: Box::new(expr),
                        extraction: Box::new(Expr::string(field)),
                        origin: self.since(origin),
                    },
                }
            } else if self.eat("::") {
                let data_type = self.data_type()?;
                Expr::Cast { expr: Box::new(expr), data_type, mode: CastMode::Session, origin: self.since(origin) }
            } else if self.eat(":") {
                self.variant_path(expr, origin)?
            } else if self.is("COLLATE") && self.is_identifier(self.at + 1) && !self.ends_item(self.at + 1) {
                self.at += 1;
                let collation = self.name()?;
                Collation::parse(&collation.join("."))?;
                call("collate", vec![expr, Expr::string(&collation[collation.len() - 1])], origin)
            } else {
                return Ok(expr);
            };
            self.sink()?;
        }
    }

    /// What follows `variant:`, such as `a.b[0]['c']`. The last key names the column.
    fn variant_path(&mut self, variant: Expr, origin: Origin) -> Result<Expr> {
        let (mut path, mut name) = ("$".to_owned(), None);
        loop {
            let is_bracketed = self.eat("[");
            let key = if is_bracketed {
                let key = (self.peek().kind == Kind::String).then(|| self.string()).transpose()?;
                if key.is_none() {
                    path += &format!("[{}]", self.number::<u32>()?);
                }
                self.expect("]")?;
                key
            } else if self.eat(".") || path == "$" {
                Some(self.identifier()?)
            } else {
                let value = call(":", vec![variant, Expr::string(path)], origin);
                return Ok(if let Some(name) = name { value.alias(name) } else { value });
            };
            if let Some(key) = key {
                path += &match is_bracketed {
                    true if key.contains('\'') => format!("[\"{key}\"]"),
                    true => format!("['{key}']"),
                    false => format!(".{key}"),
                };
                name = Some::<String>(key);
            }
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        let origin = self.origin();
        let keywords = [
            ("NULL", Literal::Null(DataType::Null)),
            ("TRUE", Literal::Boolean(true)),
            ("FALSE", Literal::Boolean(false)),
        ];
        if let Some(literal) = self.choose(&keywords) {
            return Ok(literal.into());
        }
        match self.peek().kind {
            _ if self.is_number() => self.numeric_literal().map(Expr::from).map_err(|error| error.at(origin)),
            _ if self.is_interval() => self.interval().map(Expr::from),
            _ if self.is_at(self.skip(self.at), "->") => {
                let parameters = self.one_or_tuple(Self::identifier)?;
                self.at += 1;
                Ok(Expr::Lambda { parameters, body: Box::new(self.expression()?) })
            }
            _ if self.is_string(self.at) => self.string().map(Expr::string),
            Kind::Placeholder(index) => self.parameter(self.parameters.positional.get(index)),
            Kind::Open(_) if self.is_subquery(self.at) => self.parenthesized(Self::query).map(Expr::ScalarSubquery),
            Kind::Open(_) => {
                self.at += 1;
                let mut items = self.list(Self::named_expression)?;
                self.expect(")")?;
                let is_path = |expr: &Expr| matches!(expr, Expr::Function(function) if function.name == ":");
                let is_row = items.len() > 1 || matches!(&items[0], Expr::Alias { expr, .. } if !is_path(expr));
                Ok(if is_row { call("(,)", items, origin) } else { items.remove(0) })
            }
            Kind::Word | Kind::Backquoted => self.word(),
            _ if self.eat("*") => self.star(Vec::new()),
            _ if self.eat(":") => self.parameter(self.parameters.named.get(self.peek().text)),
            _ => Err(self.expected("an expression")),
        }
    }

    fn word(&mut self) -> Result<Expr> {
        let origin = self.origin();
        if self.is_case() {
            return self.case();
        }
        let has_text = self.token(self.at + 1).kind == Kind::String;
        if has_text && self.peek().kind == Kind::Word
            || self.is_string(self.at + 1) && self.any_at(self.at, &LITERAL_TYPES)
        {
            return self.typed_literal();
        }
        if self.is("EXISTS") && self.is_subquery(self.at + 1) {
            self.at += 1;
            return self.parenthesized(Self::query).map(Expr::Exists);
        }
        if let Some(mode) = self.choose(&[("CAST (", CastMode::Session), ("TRY_CAST (", CastMode::Try)]) {
            let expr = Box::new(self.expression()?);
            self.expect("AS")?;
            let data_type = self.data_type()?;
            self.expect(")")?;
            return Ok(Expr::Cast { expr, data_type, mode, origin: self.since(origin) });
        }
        if self.any_at(self.at, &["FROM", "SELECT"]) && !self.ends_item(self.at + 1) && !self.is_at(self.at + 1, ".") {
            return Err(self.expected("an expression"));
        }
        let name = self.name()?;
        if self.is("(") {
            self.function_call(name, origin)
        } else if self.eat(". *") {
            self.star(name)
        } else {
            Ok(Expr::Attribute { name, plan_id: None, origin: self.since(origin) })
        }
    }

    fn parameter(&mut self, value: Option<&Expr>) -> Result<Expr> {
        let is_positional = |token: &super::Token| matches!(token.kind, Kind::Placeholder(_));
        let has_other_kind = match is_positional(&self.peek()) {
            true => !self.parameters.named.is_empty(),
            false => !self.parameters.positional.is_empty() && self.tokens.iter().any(is_positional),
        };
        if value.is_none() && has_other_kind && self.tokens.iter().any(|token| token.text == ":") {
            return Err(self.error("INVALID_QUERY_MIXED_QUERY_PARAMETERS", "Use either `?` or `:name`, and not both."));
        }
        let message = format!("The parameter {} has no value. Give one in `args`.", self.peek().text);
        let error = crate::SparkError::analysis("UNBOUND_SQL_PARAMETER", message).at(self.next().origin);
        value.cloned().ok_or(error)
    }

    fn star(&mut self, target: Vec<String>) -> Result<Expr> {
        let has_except = self.is("EXCEPT (") && !self.is_subquery(self.at + 1) && self.eat("EXCEPT");
        let except = if has_except { self.tuple(Self::name)? } else { Vec::new() };
        Ok(Expr::Star(Star { target, plan_id: None, except }))
    }

    fn is_case(&self) -> bool {
        self.is("CASE") && !self.ends_item(self.at + 1) && !self.any_at(self.at + 1, &[".", "=", "AS"])
    }

    fn case(&mut self) -> Result<Expr> {
        let (origin, start) = (self.next().origin, self.size());
        let operand = if self.is("WHEN") { None } else { Some(self.expression()?) };
        let operand_size = self.size() - start;
        let mut arguments = Vec::new();
        while arguments.is_empty() || self.is("WHEN") {
            self.expect("WHEN")?;
            self.count_copy(if arguments.is_empty() { 0 } else { operand_size })?;
            let test = self.expression()?;
            self.expect("THEN")?;
            arguments.push(match &operand {
                Some(operand) => call("=", vec![operand.clone(), test], origin),
                None => test,
            });
            arguments.push(self.expression()?);
        }
        arguments.extend(self.after("ELSE", Self::expression)?);
        self.expect("END")?;
        Ok(call("when", arguments, self.since(origin)))
    }

    fn typed_literal(&mut self) -> Result<Expr> {
        let origin = self.origin();
        if self.eat("X") {
            return self.binary_literal();
        }
        if !self.any_at(self.at, &LITERAL_TYPES) {
            let message = format!("There are no literals of type {}. Is an operator missing?", self.peek().text);
            return Err(self.error("UNSUPPORTED_TYPED_LITERAL", message));
        }
        let data_type = (!self.eat("TIMESTAMP")).then(|| self.data_type()).transpose()?;
        Ok(Expr::TypedLiteral { data_type, text: self.string()?, origin: self.since(origin) })
    }

    fn binary_literal(&mut self) -> Result<Expr> {
        let error = self.error("INVALID_TYPED_LITERAL", "X'...' may hold only hexadecimal digits.");
        let digits: Vec<u32> = self.string()?.chars().map(|c| c.to_digit(16)).collect::<Option<_>>().ok_or(error)?;
        let bytes = digits.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, digit| byte * 16 + digit) as u8);
        Ok(Literal::Binary(bytes.collect()).into())
    }

    /// A minus sign belongs to the number, so that `-2147483648` is an `INT`.
    pub(super) fn is_number(&self) -> bool {
        self.token(self.at + usize::from(self.is("-"))).kind == Kind::Number
    }

    fn numeric_literal(&mut self) -> Result<Literal> {
        let origin = self.origin();
        let text = [if self.eat("-") { "-" } else { "" }, self.next().text].concat().to_uppercase();
        let (digits, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let double = || digits.parse().ok().filter(|value: &f64| value.is_finite()).map(Literal::Double);
        let literal = match suffix {
            "Y" => digits.parse().ok().map(Literal::Byte),
            "S" => digits.parse().ok().map(Literal::Short),
            "L" => digits.parse().ok().map(Literal::Long),
            "F" => digits.parse().ok().filter(|value: &f32| value.is_finite()).map(Literal::Float),
            "D" => double(),
            "BD" => {
                return Literal::decimal(digits)
                    .map_err(|error| crate::SparkError { class: crate::ErrorClass::Parse, ..error });
            }
            _ if digits.contains('E') => double(),
            _ => {
                let integer = digits.parse().map(Literal::Integer).or_else(|_| digits.parse().map(Literal::Long));
                return integer.or_else(|_| Literal::decimal(digits));
            }
        };
        let message = format!("The number {text} is outside the range of its type.");
        literal.ok_or(crate::SparkError::parse("INVALID_NUMERIC_LITERAL_RANGE", message).at(origin))
    }
}

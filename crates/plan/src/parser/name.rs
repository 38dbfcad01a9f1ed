//! Names: bare, in backquotes, or computed by `IDENTIFIER`.

use super::{Kind, Parser, Token, parse_name};
use crate::{Expr, Literal, Result, SparkError};

impl Parser<'_> {
    pub(super) fn is_identifier(&self, index: usize) -> bool {
        matches!(self.token(index).kind, Kind::Word | Kind::Backquoted)
    }

    pub(super) fn identifier(&mut self) -> Result<String> {
        let error = |_| SparkError::parse("IDENTIFIER_TOO_MANY_NAME_PARTS", "This name can have only one part.");
        let origin = self.origin();
        let [name] = <[String; 1]>::try_from(self.name_parts()?).map_err(error).map_err(|error| error.at(origin))?;
        Ok(name)
    }

    /// A dotted name.
    pub(super) fn name(&mut self) -> Result<Vec<String>> {
        let mut parts = self.name_parts()?;
        while self.is(".") && self.is_identifier(self.at + 1) {
            self.at += 1;
            parts.extend(self.name_parts()?);
        }
        Ok(parts)
    }

    /// One identifier, or the parts that an `IDENTIFIER` clause spells.
    fn name_parts(&mut self) -> Result<Vec<String>> {
        let Token { kind, text, origin, .. } = self.peek();
        let name = match kind {
            Kind::Word if self.is("IDENTIFIER (") => return self.computed_name().map_err(|error| error.at(origin)),
            Kind::Word if !text.is_ascii() => return Err(self.needs_backquotes()),
            Kind::Word => text.to_owned(),
            Kind::Backquoted => text[1..text.len() - 1].replace("``", "`"),
            _ => return Err(self.expected("a name")),
        };
        self.at += 1;
        Ok(vec![name])
    }

    fn computed_name(&mut self) -> Result<Vec<String>> {
        self.at += 1;
        let argument = self.parenthesized(Self::expression)?;
        let text = match (constant_text(&argument), self.parameters.evaluate) {
            (Some(text), _) => text,
            (None, Some(evaluate)) => evaluate(argument)?,
            (None, None) => return Err(self.unsupported("IDENTIFIER of anything but strings in this place")),
        };
        if text.trim().is_empty() {
            return Err(SparkError::parse("PARSE_EMPTY_STATEMENT", "The argument of IDENTIFIER is empty."));
        } else if text.split('`').step_by(2).any(|unquoted| unquoted.contains('(')) {
            return Err(SparkError::parse("PARSE_SYNTAX_ERROR", "The argument of IDENTIFIER must spell a name."));
        }
        parse_name(&text)
    }

    /// Whether the next token is a `-` with a word against each side of it.
    pub(super) fn is_hyphen(&self) -> bool {
        let [before, own, after] = [self.at.saturating_sub(1), self.at, self.at + 1].map(|index| self.token(index));
        own.text == "-" && before.kind == Kind::Word && after.offset == before.offset + before.text.len() + 1
    }

    pub(super) fn needs_backquotes(&self) -> SparkError {
        self.error("INVALID_IDENTIFIER", "A name with anything but ASCII letters, digits and `_` needs backquotes.")
    }
}

/// A string, or strings joined by `||`.
fn constant_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Literal(Literal::String(text)) => Some(text.clone()),
        Expr::Function(call) if call.name.eq_ignore_ascii_case("concat") => {
            call.arguments.iter().map(constant_text).collect()
        }
        _ => None,
    }
}

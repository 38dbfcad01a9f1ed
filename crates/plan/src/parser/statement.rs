//! Statements other than queries.

use super::query::rename;
use super::{Kind, Parser};
use crate::{Command, ExplainMode, Literal, Result, Statement};

/// The first words of Spark's other statements.
const OTHER_STATEMENTS: [&str; 34] = [
    "ADD", "ALTER", "ANALYZE", "BEGIN", "CACHE", "CALL", "CLEAR", "COMMENT", "COMMIT", "CREATE", "DECLARE", "DELETE",
    "DESC", "DESCRIBE", "DROP", "EXECUTE", "EXPORT", "GRANT", "IMPORT", "INSERT", "LIST", "LOAD", "MERGE", "MSCK",
    "REFRESH", "REPAIR", "REPLACE", "REVOKE", "ROLLBACK", "SHOW", "TRUNCATE", "UNCACHE", "UPDATE", "USE",
];

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        let command = if self.peek().kind == Kind::End {
            return Err(self.error("PARSE_EMPTY_STATEMENT", "The statement is empty."));
        } else if self.eat("EXPLAIN") {
            self.explain()?
        } else if self.eat("CREATE") {
            self.create_view()?
        } else if self.eat("DROP VIEW") {
            Command::DropView { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat("SET TIME ZONE") {
            Command::Set { key: Some("spark.sql.session.timeZone".into()), value: Some(self.time_zone()?) }
        } else if self.eat("SET") {
            self.set()?
        } else if self.eat("RESET") {
            Command::Reset { key: self.setting_key()? }
        } else if self.any_at(self.at, &OTHER_STATEMENTS) {
            return Err(self.unsupported_statement(""));
        } else {
            return self.query().map(Statement::Query);
        };
        Ok(Statement::Command(command))
    }

    fn unsupported_statement(&self, start: &str) -> crate::SparkError {
        self.unsupported(format!("the statement {start}{}", self.peek().text.to_uppercase()))
    }

    fn explain(&mut self) -> Result<Command> {
        use ExplainMode::{Codegen, Cost, Extended, Formatted, Simple};
        let mode =
            self.choose(&[("EXTENDED", Extended), ("CODEGEN", Codegen), ("COST", Cost), ("FORMATTED", Formatted)]);
        if self.any_at(self.at, &OTHER_STATEMENTS) {
            return Err(self.unsupported_statement("EXPLAIN "));
        }
        Ok(Command::Explain { mode: mode.unwrap_or(Simple), query: self.query()? })
    }

    fn create_view(&mut self) -> Result<Command> {
        let (replace, global) = (self.eat("OR REPLACE"), self.eat("GLOBAL"));
        if !self.eat_any(&["TEMPORARY VIEW", "TEMP VIEW"]) {
            let temporary = self.eat_any(&["TEMPORARY", "TEMP"]);
            return Err(match self.is("VIEW") {
                true => self.unsupported("views that are not TEMPORARY"),
                false => self.unsupported_statement(if temporary { "CREATE TEMPORARY " } else { "CREATE " }),
            });
        }
        if self.is("IF NOT EXISTS") {
            return Err(self.error("PARSE_SYNTAX_ERROR", "A temporary view cannot be created IF NOT EXISTS."));
        }
        let Ok([name]) = <[String; 1]>::try_from(self.name()?) else {
            return Err(self.error("TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS", "A temporary view's name has only one part."));
        };
        let columns = self.is("(").then(|| self.tuple(Self::identifier)).transpose()?;
        if self.any_at(self.at, &["USING", "COMMENT", "TBLPROPERTIES"]) {
            return Err(self.unsupported_statement("CREATE TEMPORARY VIEW ... "));
        }
        self.expect("AS")?;
        Ok(Command::CreateTempView { name, query: rename(self.query()?, columns), replace, global })
    }

    fn time_zone(&mut self) -> Result<String> {
        self.refuse(&["LOCAL"])?;
        if !self.is_interval() {
            return self.string();
        }
        match self.interval()? {
            Literal::DayTimeInterval { microseconds, .. } if microseconds.unsigned_abs() <= 18 * 3_600_000_000 => {
                let (sign, seconds) = (if microseconds < 0 { '-' } else { '+' }, microseconds.abs() / 1_000_000);
                let offset = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
                Ok(offset.strip_suffix(":00").unwrap_or(&offset).to_owned())
            }
            _ => {
                Err(self
                    .error("INVALID_INTERVAL_FORMAT.TIMEZONE_INTERVAL_OUT_OF_RANGE", "An offset is at most 18 hours."))
            }
        }
    }

    fn set(&mut self) -> Result<Command> {
        if self.is("- v") || self.is_identifier(self.at) && self.is_identifier(self.at + 1) {
            return Err(self.unsupported_statement("SET "));
        }
        let key = self.setting_key()?;
        if key.is_none() || !self.is("=") {
            return Ok(Command::Set { key, value: None });
        }
        // The value is the rest of the text, whatever it holds.
        let value = self.sql[self.peek().offset + 1..].trim().trim_end_matches(';').trim_end();
        let value = value.strip_prefix('`').and_then(|value| value.strip_suffix('`')).unwrap_or(value);
        self.at = self.tokens.len() - 1;
        Ok(Command::Set { key, value: Some(value.to_owned()) })
    }

    /// A quoted name, or tokens with no space between them.
    fn setting_key(&mut self) -> Result<Option<String>> {
        if self.peek().kind == Kind::Backquoted {
            return self.identifier().map(Some);
        }
        let (start, mut key) = (self.peek().offset, String::new());
        while self.peek().offset == start + key.len() && !self.ends_item(self.at) && !self.is("=") {
            key += self.next().text;
        }
        Ok((!key.is_empty()).then_some(key))
    }
}

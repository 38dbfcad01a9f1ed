//! Statements other than queries.

use super::ddl::DATABASE;
use super::{Kind, Parser};
use crate::{Alteration, Command, Ddl, ExplainMode, Literal, RelationKind, Result, Statement};

/// The first words of Spark's other statements.
const OTHER_STATEMENTS: [&str; 34] = [
    "ADD", "ALTER", "ANALYZE", "BEGIN", "CACHE", "CALL", "CLEAR", "COMMENT", "COMMIT", "CREATE", "DECLARE", "DELETE",
    "DESC", "DESCRIBE", "DROP", "EXECUTE", "EXPORT", "GRANT", "IMPORT", "INSERT", "LIST", "LOAD", "MERGE", "MSCK",
    "REFRESH", "REPAIR", "REPLACE", "REVOKE", "ROLLBACK", "SHOW", "TRUNCATE", "UNCACHE", "UPDATE", "USE",
];

const ROW_LEVEL_STATEMENTS: [(&str, &str); 4] =
    [("UPDATE", "UPDATE"), ("DELETE FROM", "DELETE"), ("MERGE INTO", "MERGE"), ("REPLACE TABLE", "REPLACE TABLE")];

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        let command = if self.peek().kind == Kind::End {
            return Err(self.error("PARSE_EMPTY_STATEMENT", "The statement is empty."));
        } else if self.eat("EXPLAIN") {
            self.explain()?
        } else if let Some(ddl) = self.ddl()? {
            ddl.into()
        } else if self.eat("INSERT") {
            self.insert()?
        } else if self.is("WITH") && self.has_insert() {
            return self.insert_with_definitions();
        } else if self.is("FROM") && self.has_insert() {
            return Err(self.unsupported("the statement FROM ... INSERT"));
        } else if self.eat("SHOW") {
            Command::Inspect(self.show()?)
        } else if self.eat_any(&["DESCRIBE", "DESC"]) {
            Command::Inspect(self.describe()?)
        } else if self.eat("EXECUTE IMMEDIATE") {
            self.execute_immediate()?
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

    fn ddl(&mut self) -> Result<Option<Ddl>> {
        Ok(Some(if self.eat("CREATE") {
            self.create()?
        } else if self.eat("DROP") {
            self.drop()?
        } else if self.eat("ALTER") {
            self.alter()?
        } else if self.eat("USE") {
            if !self.ends_item(self.at + 1) {
                self.eat_any(&DATABASE);
            }
            Ddl::UseDatabase(self.name()?)
        } else if self.eat("SET CATALOG") {
            Ddl::UseCatalog(self.property_key()?)
        } else if self.is_identifier(self.at + 2) && self.eat_any(&["SET VAR", "SET VARIABLE"])
            || self.any_at(self.at, &["SET VAR (", "SET VARIABLE ("]) && self.eat_any(&["SET VAR", "SET VARIABLE"])
        {
            self.set_variables()?
        } else if self.eat("DECLARE") {
            self.declare()?
        } else if self.eat("TRUNCATE TABLE") {
            Ddl::Truncate { name: self.name()?, partition: self.partition_spec()? }
        } else if self.eat_any(&["MSCK REPAIR TABLE", "REPAIR TABLE"]) {
            let name = self.name()?;
            let choices = [("DROP PARTITIONS", (false, true)), ("SYNC PARTITIONS", (true, true))];
            let (add, drop) = self.choose(&choices).unwrap_or((true, false));
            self.eat("ADD PARTITIONS");
            Ddl::Alter { name, is_view: false, change: Alteration::Repair { add, drop } }
        } else if self.eat("ANALYZE") {
            self.analyze()?
        } else if self.eat("COMMENT ON") {
            self.comment()?
        } else if let Some(lazy) = self.choose(&[("CACHE TABLE", false), ("CACHE LAZY TABLE", true)]) {
            let (name, level) = (self.name()?, self.options()?.remove("storagelevel"));
            let query = (self.eat("AS") || !self.ends_item(self.at)).then(|| self.query()).transpose()?;
            let name = if query.is_some() { vec![self.temporary_name(name)?] } else { name };
            Ddl::Cache { name, query, lazy, level }
        } else if self.eat("UNCACHE TABLE") {
            Ddl::Uncache { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat("CLEAR CACHE") {
            Ddl::ClearCache
        } else if self.eat("REFRESH TABLE") {
            Ddl::RefreshTable(self.name()?)
        } else if self.token(self.at + 1).kind == Kind::String && self.eat("REFRESH") {
            Ddl::RefreshPath(self.string()?)
        } else if let Some(operation) = self.choose(&ROW_LEVEL_STATEMENTS) {
            self.needs_table_format(operation)?
        } else {
            return Ok(None);
        }))
    }

    fn analyze(&mut self) -> Result<Ddl> {
        let is_database = self.eat("TABLES");
        let name = if is_database { self.container()? } else { self.expect("TABLE").and_then(|()| self.name())? };
        // The planner takes its statistics from the files, so those of partitions and columns would have no use.
        self.partition_spec()?;
        self.expect("COMPUTE STATISTICS")?;
        let counts_rows = !self.eat("NOSCAN");
        if !self.eat("FOR ALL COLUMNS") {
            self.after("FOR COLUMNS", |p| p.list(Self::identifier))?;
        }
        Ok(if is_database { Ddl::AnalyzeDatabase { name, counts_rows } } else { Ddl::Analyze { name, counts_rows } })
    }

    fn comment(&mut self) -> Result<Ddl> {
        let is_database = self.eat_any(&DATABASE);
        if !is_database && !self.eat("TABLE") {
            return Err(self.unsupported_statement("COMMENT ON "));
        }
        let name = self.name()?;
        self.expect("IS")?;
        let (set, unset) = match self.eat("NULL") {
            true => ([].into(), vec!["comment".into()]),
            false => ([("comment".into(), self.string()?)].into(), vec![]),
        };
        Ok(match is_database {
            true => Ddl::AlterDatabase { name, set, unset },
            false => Ddl::Alter { name, is_view: false, change: Alteration::Properties { set, unset } },
        })
    }

    fn has_insert(&self) -> bool {
        self.level(self.at).any(|at| self.any_at(at, &["INSERT INTO", "INSERT OVERWRITE"]))
    }

    /// `WITH a AS (...) INSERT ...`
    fn insert_with_definitions(&mut self) -> Result<Statement> {
        let recursive = self.eat("WITH") && self.eat("RECURSIVE");
        let definitions = self.definitions(recursive)?;
        self.expect("INSERT")?;
        let mut statement = Statement::Command(self.insert()?);
        if let Some(query) = statement.query_mut() {
            *query = RelationKind::With { input: query.clone(), definitions }.build();
        }
        Ok(statement)
    }

    pub(super) fn unsupported_statement(&self, start: &str) -> crate::SparkError {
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

    fn time_zone(&mut self) -> Result<String> {
        if self.eat("LOCAL") {
            return Ok(crate::SqlConf::of([])?.time_zone().to_owned());
        }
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

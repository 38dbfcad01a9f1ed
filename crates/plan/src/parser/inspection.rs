//! `SHOW` and `DESCRIBE`.

use super::ddl::DATABASE;
use super::{Kind, Parser};
use crate::{Inspection, Result};

impl Parser<'_> {
    pub(super) fn show(&mut self) -> Result<Inspection> {
        Ok(if self.eat("CATALOGS") {
            Inspection::Catalogs { pattern: self.name_pattern()? }
        } else if self.eat_any(&["CURRENT DATABASE", "CURRENT SCHEMA", "CURRENT NAMESPACE"]) {
            Inspection::CurrentDatabase
        } else if self.eat_any(&["DATABASES", "SCHEMAS", "NAMESPACES"]) {
            self.eat_any(&["IN spark_catalog", "FROM spark_catalog"]);
            Inspection::Databases { pattern: self.name_pattern()? }
        } else if let Some(extended) = self.choose(&[("TABLES", false), ("TABLE EXTENDED", true)]) {
            let (database, pattern) = (self.container()?, self.name_pattern()?);
            self.refuse(&["PARTITION", "AS JSON"])?;
            Inspection::Tables { database, pattern, extended }
        } else if self.eat("VIEWS") {
            Inspection::Views { database: self.container()?, pattern: self.name_pattern()? }
        } else if let Some((user, system)) = self.choose(&[
            ("FUNCTIONS", (true, true)),
            ("ALL FUNCTIONS", (true, true)),
            ("USER FUNCTIONS", (true, false)),
            ("SYSTEM FUNCTIONS", (false, true)),
        ]) {
            Inspection::Functions { database: self.container()?, pattern: self.name_pattern()?, user, system }
        } else if self.eat_any(&["COLUMNS IN", "COLUMNS FROM"]) {
            let (name, database) = (self.name()?, self.container()?);
            Inspection::Columns(if name.len() == 1 { [database, name].concat() } else { name })
        } else if self.eat("PARTITIONS") {
            Inspection::Partitions { name: self.name()?, partition: self.partition_spec()? }
        } else if self.eat("TBLPROPERTIES") {
            let name = self.name()?;
            Inspection::Properties {
                name,
                key: self.is("(").then(|| self.parenthesized(Self::property_key)).transpose()?,
            }
        } else if self.eat("CREATE TABLE") {
            let name = self.name()?;
            self.refuse(&["AS SERDE"])?;
            Inspection::CreateTable(name)
        } else {
            return Err(self.unsupported_statement("SHOW "));
        })
    }

    /// Empty if there is none.
    pub(super) fn container(&mut self) -> Result<Vec<String>> {
        if self.eat_any(&["IN", "FROM"]) { self.name() } else { Ok(vec![]) }
    }

    fn name_pattern(&mut self) -> Result<Option<String>> {
        (self.eat("LIKE") || !self.ends_item(self.at)).then(|| self.property_key()).transpose()
    }

    pub(super) fn describe(&mut self) -> Result<Inspection> {
        // Each of these words can also be a table's name.
        let is_keyword = !self.ends_item(self.at + 1) && !self.is_at(self.at + 1, ".");
        if is_keyword && self.eat_any(&DATABASE) {
            return Ok(Inspection::Database { extended: self.eat("EXTENDED"), name: self.name()? });
        } else if is_keyword && self.eat("FUNCTION") {
            self.eat("EXTENDED");
            return Ok(Inspection::Function(match self.peek().kind {
                Kind::Symbol => vec![self.next().text.to_owned()],
                Kind::String => vec![self.string()?],
                _ => self.name()?,
            }));
        } else if is_keyword && self.any_at(self.at, &["HISTORY", "DETAIL"]) {
            return Err(self.unsupported_statement("DESCRIBE "));
        } else if (is_keyword && self.eat("QUERY")) || self.any_at(self.at, &["SELECT", "WITH", "VALUES", "FROM", "("])
        {
            return self.query().map(Inspection::Query);
        } else if self.peek().kind == Kind::String {
            return self.from().map(Inspection::Query);
        }
        if is_keyword {
            self.eat("TABLE");
        }
        let extended = self.eat_any(&["EXTENDED", "FORMATTED"]);
        let (name, partition) = (self.name()?, self.partition_spec()?);
        self.refuse(&["AS JSON"])?;
        if partition.is_empty() && self.is_identifier(self.at) {
            return Ok(Inspection::Column { table: name, name: self.name()?.join("."), extended });
        }
        Ok(Inspection::Table { name, partition, extended })
    }
}

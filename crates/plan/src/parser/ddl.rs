//! `CREATE`, `ALTER`, `DROP` and `INSERT`.

use super::{Kind, Parser, lexer};
use crate::{
    Alteration, Command, CreateTable, CreateView, DataSource, Ddl, Insert, Options, PartitionSpec, Properties,
    RelationKind, Result, SaveMode, SparkError, StructField, StructType, ViewKind, Write,
};

pub(super) const DATABASE: [&str; 3] = ["DATABASE", "SCHEMA", "NAMESPACE"];
const DATABASE_PROPERTIES: [&str; 2] = ["DBPROPERTIES", "PROPERTIES"];

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Ddl> {
        let (replace, global) = (self.eat("OR REPLACE"), self.eat("GLOBAL"));
        let kind = match self.eat_any(&["TEMPORARY", "TEMP"]) {
            true if global => ViewKind::Global,
            true => ViewKind::Temporary,
            false if global => return Err(self.expected("TEMPORARY")),
            false => ViewKind::Lasting,
        };
        if self.eat("VIEW") || kind == ViewKind::Temporary && self.eat("TABLE") {
            self.create_view(kind, replace)
        } else if !global && self.eat("FUNCTION") {
            self.create_function(kind == ViewKind::Temporary, replace)
        } else if replace && self.eat("TABLE") {
            self.needs_table_format("REPLACE TABLE")
        } else if let Some(external) = self.choose(&[("TABLE", false), ("EXTERNAL TABLE", true)]) {
            self.create_table(external).map(Ddl::CreateTable)
        } else if !replace && self.eat_any(&DATABASE) {
            self.create_database()
        } else {
            Err(self.unsupported_statement("CREATE "))
        }
    }

    pub(super) fn needs_table_format(&mut self, operation: &'static str) -> Result<Ddl> {
        let name = self.name()?;
        self.skip_rest();
        Ok(Ddl::NeedsTableFormat { name, operation })
    }

    /// What to do if the thing to be created exists.
    pub(super) fn creation_mode(&mut self, replace: bool, conflict: &str) -> Result<SaveMode> {
        match (replace, self.eat("IF NOT EXISTS")) {
            (true, true) => Err(self.error(conflict, "OR REPLACE and IF NOT EXISTS cannot go together.")),
            (true, _) => Ok(SaveMode::Overwrite),
            (_, true) => Ok(SaveMode::Ignore),
            _ => Ok(SaveMode::ErrorIfExists),
        }
    }

    fn create_database(&mut self) -> Result<Ddl> {
        let (if_not_exists, name, mut properties) = (self.eat("IF NOT EXISTS"), self.name()?, Properties::new());
        loop {
            if let Some(key) = self.choose(&[("COMMENT", "comment"), ("LOCATION", "location")]) {
                properties.insert(key.into(), self.string()?);
            } else if self.eat("WITH") && self.eat_any(&DATABASE_PROPERTIES) {
                properties.extend(self.unreserved_properties("NAMESPACE")?);
            } else {
                self.refuse(&["DEFAULT COLLATION"])?;
                return Ok(Ddl::CreateDatabase { name, if_not_exists, properties });
            }
        }
    }

    fn create_table(&mut self, external: bool) -> Result<CreateTable> {
        let mode = self.creation_mode(false, "")?;
        let mut table = CreateTable { mode, name: self.name()?, ..CreateTable::default() };
        table.like = self.after("LIKE", Self::name)?;
        if self.is("(") && !self.is_subquery(self.at) {
            table.columns = self.tuple(Self::column_definition)?;
        }
        let mut clauses = std::collections::HashSet::new();
        loop {
            let clause = self.peek().text.to_uppercase();
            if !self.table_clause(&mut table)? {
                break;
            } else if !clauses.insert(clause.clone()) {
                return Err(self.error("DUPLICATE_CLAUSES", format!("{clause} is given twice.")));
            }
        }
        if self.eat("AS") || !self.is(";") && self.peek().kind != Kind::End {
            if !table.columns.is_empty() {
                let message = "CREATE TABLE AS takes its columns from the query. Leave out their definitions.";
                return Err(self.error("_LEGACY_ERROR_TEMP_0035", message));
            }
            table.query = Some(self.query()?);
        }
        if external && !table.options.contains_key("path") {
            let message = "An external table needs a LOCATION.";
            return Err(SparkError::analysis("CREATE_EXTERNAL_TABLE_WITHOUT_LOCATION", message));
        }
        Ok(table)
    }

    /// Whether there was one.
    fn table_clause(&mut self, table: &mut CreateTable) -> Result<bool> {
        let layout = &mut table.layout;
        if self.is("STORED AS") {
            // Hive's tables keep the partitions that an overwrite has no rows for.
            table.options.insert("partitionoverwritemode".into(), "dynamic".into());
        }
        if let Some(format) = self.format()? {
            table.format = Some(format);
        } else if self.is("OPTIONS") || self.is("LOCATION") {
            let options = match self.after("LOCATION", Self::string)? {
                Some(path) => Options::from([("path".into(), path)]),
                None => self.options()?,
            };
            if options.contains_key("path") && table.options.contains_key("path") {
                return Err(self.error("_LEGACY_ERROR_TEMP_0032", "Give either LOCATION or the option `path`."));
            }
            table.options.extend(options);
        } else if self.eat("PARTITIONED BY") {
            layout.partition_by = self.tuple(|p| match p.token(p.at + 1).kind {
                Kind::Open(_) => Err(crate::partition_transform(p.peek().text)),
                Kind::Word => Ok(table.columns.push_mut(p.column_definition()?).name.clone()),
                _ => p.identifier(),
            })?;
        } else if self.eat("CLUSTERED BY") {
            layout.bucket_by = self.tuple(Self::identifier)?;
            let key = |p: &mut Self| p.identifier().inspect(|_| _ = p.eat("ASC"));
            layout.sort_by = self.after("SORTED BY", |p| p.tuple(key))?.unwrap_or_default();
            self.expect("INTO")?;
            layout.buckets = self.number()?;
            self.expect("BUCKETS")?;
        } else if self.eat("CLUSTER BY") {
            layout.cluster_by = self.tuple(Self::identifier)?;
        } else {
            self.refuse(&["SKEWED BY", "DEFAULT COLLATION"])?;
            return self.description(&mut table.properties);
        }
        Ok(true)
    }

    /// `COMMENT` or `TBLPROPERTIES`, if one is next.
    fn description(&mut self, properties: &mut Properties) -> Result<bool> {
        if self.eat("COMMENT") {
            properties.insert("comment".into(), self.string()?);
        } else if self.eat("TBLPROPERTIES") {
            properties.extend(self.unreserved_properties("TABLE")?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn format(&mut self) -> Result<Option<String>> {
        if self.eat("STORED AS PARQUET") {
            return Ok(Some("parquet".into()));
        } else if self.any_at(self.at, &["STORED", "ROW FORMAT"]) {
            return Err(self.unsupported("Hive's ROW FORMAT, or STORED AS anything but PARQUET,"));
        }
        Ok(self.after("USING", Self::name)?.map(|name| name.join(".")))
    }

    pub(super) fn column_definition(&mut self) -> Result<StructField> {
        self.refuse(&["CONSTRAINT", "PRIMARY KEY", "FOREIGN KEY", "CHECK (", "UNIQUE ("])?;
        let name = self.identifier()?;
        self.eat(":");
        let mut field = StructField::new(name, self.data_type()?, true);
        loop {
            if self.eat("NOT NULL") {
                field.nullable = false;
            } else if self.eat("COMMENT") {
                field.set_note(StructField::COMMENT, Some(self.string()?));
            } else if self.eat("DEFAULT") {
                field.set_note(StructField::DEFAULT, Some(self.with_text(Self::expression)?.1));
            } else {
                self.refuse(&["GENERATED", "CONSTRAINT", "PRIMARY KEY", "CHECK", "UNIQUE", "REFERENCES"])?;
                self.refuse(&["FIRST", "AFTER"])?;
                return Ok(field);
            }
        }
    }

    fn create_view(&mut self, kind: ViewKind, replace: bool) -> Result<Ddl> {
        let mode = self.creation_mode(replace, "CREATE_VIEW_WITH_IF_NOT_EXISTS_AND_REPLACE")?;
        let (mut name, mut properties) = (self.name()?, Properties::new());
        if kind != ViewKind::Lasting {
            if mode == SaveMode::Ignore {
                return Err(self.error("_LEGACY_ERROR_TEMP_0053", "A temporary view cannot be IF NOT EXISTS."));
            }
            name = vec![self.temporary_name(name)?];
        }
        let after_columns = if self.is("(") { self.skip(self.at) } else { self.at };
        let (query, text, columns) = if kind != ViewKind::Lasting && self.is_at(after_columns, "USING") {
            let schema = self.is("(").then(|| self.tuple(Self::column_definition)).transpose()?.map(StructType::new);
            let source = DataSource { schema, format: self.format()?, options: self.options()?, ..Default::default() };
            (RelationKind::DataSource(source).build(), String::new(), vec![])
        } else {
            let column = |p: &mut Self| Ok((p.identifier()?, p.after("COMMENT", Self::string)?));
            let columns = self.is("(").then(|| self.tuple(column)).transpose()?;
            while self.description(&mut properties)? || self.eat("WITH SCHEMA COMPENSATION") {}
            self.refuse(&["WITH SCHEMA", "WITH METRICS", "DEFAULT COLLATION", "PARTITIONED ON"])?;
            self.expect("AS")?;
            let (query, text) = self.with_text(Self::query)?;
            (query, text, columns.unwrap_or_default())
        };
        Ok(Ddl::CreateView(CreateView { name, kind, mode, columns, properties, query, text }))
    }

    pub(super) fn temporary_name(&self, name: Vec<String>) -> Result<String> {
        let message = "Something temporary belongs to no database. Leave out the qualifier.";
        crate::session_name(&name).cloned().ok_or_else(|| self.error("INVALID_TEMP_OBJ_QUALIFIER", message))
    }

    pub(super) fn drop(&mut self) -> Result<Ddl> {
        let temporary = self.eat_any(&["TEMPORARY", "TEMP"]);
        let kinds = ["TABLE", "VIEW", "FUNCTION", "VARIABLE", "VAR"].into_iter().chain(DATABASE);
        let kind = kinds.into_iter().find(|kind| self.eat(kind)).ok_or_else(|| self.unsupported_statement("DROP "))?;
        let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
        Ok(match kind {
            "FUNCTION" => Ddl::DropFunction { name, temporary, if_exists },
            "VARIABLE" | "VAR" if temporary => Ddl::DropVariable { name, if_exists },
            "TABLE" | "VIEW" if !temporary => {
                self.eat("PURGE");
                Ddl::Drop { name, is_view: kind == "VIEW", if_exists }
            }
            _ if !temporary && DATABASE.contains(&kind) => {
                Ddl::DropDatabase { name, if_exists, cascade: !self.eat("RESTRICT") && self.eat("CASCADE") }
            }
            _ => return Err(self.error("PARSE_SYNTAX_ERROR", "TEMPORARY goes with FUNCTION, and with VARIABLE.")),
        })
    }

    pub(super) fn alter(&mut self) -> Result<Ddl> {
        if self.eat_any(&DATABASE) {
            let (name, mut set, mut unset) = (self.name()?, Properties::new(), vec![]);
            if self.eat("SET LOCATION") {
                set.insert("location".into(), self.string()?);
            } else if self.eat_any(&["SET DBPROPERTIES", "SET PROPERTIES"]) {
                set = self.unreserved_properties("NAMESPACE")?;
            } else if self.eat_any(&["UNSET DBPROPERTIES", "UNSET PROPERTIES"]) {
                unset = self.tuple(Self::property_key)?;
            } else {
                return Err(self.unsupported_statement("ALTER DATABASE ... "));
            }
            return Ok(Ddl::AlterDatabase { name, set, unset });
        }
        let is_view = self.choose(&[("TABLE", false), ("VIEW", true)]);
        let (is_view, name) = (is_view.ok_or_else(|| self.unsupported_statement("ALTER "))?, self.name()?);
        let lacking = ["DROP COLUMN", "DROP COLUMNS", "RENAME COLUMN", "REPLACE COLUMNS"];
        if let Some(operation) = lacking.into_iter().find(|words| self.is(words)) {
            self.skip_rest();
            return Ok(Ddl::NeedsTableFormat { name, operation });
        }
        Ok(Ddl::Alter { name, is_view, change: self.alteration()? })
    }

    fn alteration(&mut self) -> Result<Alteration> {
        Ok(if self.eat("RENAME TO") {
            Alteration::Rename(self.name()?)
        } else if self.eat("SET TBLPROPERTIES") {
            Alteration::Properties { set: self.unreserved_properties("TABLE")?, unset: vec![] }
        } else if self.eat_any(&["UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES"]) {
            Alteration::Properties { set: Properties::new(), unset: self.tuple(Self::property_key)? }
        } else if self.eat("SET LOCATION") {
            Alteration::Location(self.string()?)
        } else if self.eat_any(&["ADD COLUMNS", "ADD COLUMN"]) {
            let list = if self.is("(") { Self::tuple } else { Self::list };
            Alteration::AddColumns(list(self, Self::column_definition)?)
        } else if self.eat_any(&["ALTER COLUMN", "CHANGE COLUMN", "ALTER", "CHANGE"]) {
            self.column_change()?
        } else if let Some(if_not_exists) = self.choose(&[("ADD IF NOT EXISTS", true), ("ADD", false)]) {
            let mut partitions = vec![];
            while self.is("PARTITION") {
                partitions.push((self.partition_spec()?, self.after("LOCATION", Self::string)?));
            }
            if partitions.is_empty() {
                return Err(self.unsupported_statement("ALTER TABLE ... ADD "));
            }
            Alteration::AddPartitions { partitions, if_not_exists }
        } else if self.any_at(self.at, &["DROP IF EXISTS PARTITION", "DROP PARTITION"]) && self.eat("DROP") {
            let (if_exists, partitions) = (self.eat("IF EXISTS"), self.list(Self::partition_spec)?);
            self.eat("PURGE");
            Alteration::DropPartitions { partitions, if_exists }
        } else if self.is("PARTITION") && self.is_at(self.skip(self.at + 1), "RENAME TO PARTITION") {
            let from = self.partition_spec()?;
            self.expect("RENAME TO")?;
            Alteration::RenamePartition { from, to: self.partition_spec()? }
        } else if self.eat("RECOVER PARTITIONS") {
            Alteration::Repair { add: true, drop: false }
        } else if self.eat("AS") || self.is("SELECT") {
            let (query, text) = self.with_text(Self::query)?;
            Alteration::Query { query, text }
        } else {
            return Err(self.unsupported_statement("ALTER ... "));
        })
    }

    fn column_change(&mut self) -> Result<Alteration> {
        let name = self.identifier()?;
        let respelled = self.peek().text.trim_matches('`').eq_ignore_ascii_case(&name) && self.identifier().is_ok();
        let data_type = (respelled || self.eat("TYPE")).then(|| self.data_type()).transpose()?;
        let comment = self.after("COMMENT", Self::string)?;
        let default = self.after("SET DEFAULT", |p| Ok(Some(p.with_text(Self::expression)?.1)))?;
        let default = default.or(self.eat("DROP DEFAULT").then_some(None));
        if !self.eat("DROP NOT NULL") && !self.ends_item(self.at) {
            return Err(self.unsupported_statement("ALTER COLUMN ... "));
        }
        Ok(Alteration::Column { name, data_type, comment, default })
    }

    pub(super) fn insert(&mut self) -> Result<Command> {
        if self.eat_any(&["OVERWRITE DIRECTORY", "OVERWRITE LOCAL DIRECTORY"]) {
            let path = (self.peek().kind == Kind::String).then(|| self.string()).transpose()?;
            let format = Some(self.format()?.ok_or_else(|| self.unsupported("writing a directory without USING"))?);
            let (options, mode, partition_by) = (self.options()?, SaveMode::Overwrite, vec![]);
            return Ok(Command::Write(Write { input: self.query()?, format, path, mode, partition_by, options }));
        }
        let mode = self.choose(&[("INTO", SaveMode::Append), ("OVERWRITE", SaveMode::Overwrite)]);
        let mut mode = mode.ok_or_else(|| self.expected("INTO or OVERWRITE"))?;
        self.eat("TABLE");
        let name = self.name()?;
        let options =
            if self.is("WITH (") && self.eat("WITH") { self.lower_case_properties()? } else { Options::new() };
        let partition = self.partition_spec()?;
        if mode == SaveMode::Overwrite && !partition.is_empty() && self.eat("IF NOT EXISTS") {
            mode = SaveMode::Ignore;
        }
        let has_columns = self.is("(") && !self.is_subquery(self.at);
        let columns = has_columns.then(|| self.tuple(Self::identifier)).transpose()?.unwrap_or_default();
        let by_name = !has_columns && self.eat("BY NAME");
        if self.is("REPLACE") {
            self.skip_rest();
            return Ok(Ddl::NeedsTableFormat { name, operation: "INSERT ... REPLACE" }.into());
        }
        Ok(Ddl::Insert(Insert { name, mode, partition, columns, by_name, options, query: self.query()? }).into())
    }

    /// Empty if there is none.
    pub(super) fn partition_spec(&mut self) -> Result<PartitionSpec> {
        let entries = |p: &mut Self| p.tuple(|p| Ok((p.identifier()?, p.after("=", Self::expression)?)));
        let spec = self.after("PARTITION", entries)?.unwrap_or_default();
        self.check_keys(spec.iter().map(|(key, _)| key.to_lowercase()))?;
        Ok(spec)
    }

    fn check_keys(&self, mut keys: impl Iterator<Item = String>) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        let repeated = keys.find(|key| !seen.insert(key.clone()));
        repeated.map_or(Ok(()), |key| Err(self.error("DUPLICATE_KEY", format!("`{key}` is given twice."))))
    }

    /// Empty if there are none.
    pub(super) fn options(&mut self) -> Result<Options> {
        Ok(self.after("OPTIONS", Self::lower_case_properties)?.unwrap_or_default())
    }

    fn lower_case_properties(&mut self) -> Result<Options> {
        Ok(self.properties()?.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect())
    }

    fn unreserved_properties(&mut self, owner: &str) -> Result<Properties> {
        let properties = self.properties()?;
        match ["location", "owner", "provider", "external"].into_iter().find(|key| properties.contains_key(*key)) {
            Some(key) => Err(self.error(
                &format!("UNSUPPORTED_FEATURE.SET_{owner}_PROPERTY"),
                format!("The property `{key}` is reserved. Choose another name."),
            )),
            None => Ok(properties),
        }
    }

    fn properties(&mut self) -> Result<Properties> {
        let entries = self.tuple(|p| {
            let key = p.property_key()?;
            p.eat("=");
            match p.choose(&[("TRUE", "true"), ("FALSE", "false")]) {
                Some(flag) => Ok((key, flag.to_owned())),
                None if p.peek().kind == Kind::String => Ok((key, p.string()?)),
                None => Ok((key, p.with_text(Self::number::<f64>)?.1)),
            }
        })?;
        self.check_keys(entries.iter().map(|(key, _)| key.clone()))?;
        Ok(entries.into_iter().collect())
    }

    pub(super) fn property_key(&mut self) -> Result<String> {
        match self.peek().kind {
            Kind::String => Ok(lexer::unescape(self.next().text)),
            _ => Ok(self.name()?.join(".")),
        }
    }

    /// Also returns the text that `rule` read.
    pub(super) fn with_text<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let (start, value) = (self.peek().offset, rule(self)?);
        let last = self.token(self.at - 1);
        Ok((value, self.sql[start..last.offset + last.text.len()].to_owned()))
    }

    pub(super) fn skip_rest(&mut self) {
        self.at = self.tokens.len() - 1;
    }
}

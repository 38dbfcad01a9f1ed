//! `SHOW`, and the choice among it and `DESCRIBE`.

use firesteel_plan::{Inspection, Properties, Result, SparkError};

use crate::Rows;
use crate::catalog::Name;
use crate::describe::{columns, create_statement, details};
use crate::names::{CATALOG, Found, GLOBAL_DATABASE, QualifiedName, matcher, quoted};
use crate::query::Query;
use crate::rows::{redacted, rows};
use crate::store::StoredTable;

impl Query<'_> {
    pub fn inspect(&self, inspection: &Inspection) -> Result<Rows> {
        match inspection {
            Inspection::Catalogs { pattern } => {
                rows("catalog STRING!", matcher(pattern.as_deref())(CATALOG).then_some([CATALOG]))
            }
            Inspection::CurrentDatabase => {
                rows("catalog STRING!, namespace STRING!", [[CATALOG, self.conf.database()]])
            }
            Inspection::Databases { pattern } => {
                rows("namespace STRING!", self.database_names(pattern.as_deref())?.into_iter().map(|name| [name]))
            }
            Inspection::Tables { database, pattern, extended } => {
                let (found, columns) = (
                    self.list(database, pattern.as_deref())?,
                    "namespace STRING!, tableName STRING!, isTemporary BOOLEAN!",
                );
                if !extended {
                    return rows(columns, found.iter().map(Found::summary));
                }
                let row = |found: &Found| {
                    let (database, name, temporary) = found.summary();
                    Ok((database.to_owned(), name.to_owned(), temporary, self.information(found)?))
                };
                rows(&format!("{columns}, information STRING!"), found.iter().map(row).collect::<Result<Vec<_>>>()?)
            }
            Inspection::Views { database, pattern } => {
                let found = self.list(database, pattern.as_deref())?;
                let views = found.iter().filter(|found| found.is_view()).map(Found::summary);
                rows("namespace STRING!, viewName STRING!, isTemporary BOOLEAN!", views)
            }
            &Inspection::Functions { ref database, ref pattern, user, system } => {
                let functions = self.functions(database, pattern.as_deref(), user, system)?;
                rows("function STRING!", functions.into_iter().map(|name| [name.join(".")]))
            }
            Inspection::Columns(name) => {
                rows("col_name STRING!", self.schema_of(name)?.into_iter().map(|field| [field.name]))
            }
            Inspection::Partitions { name, partition } => {
                let (name, table) = self.table_for(name, "SHOW PARTITIONS")?;
                if table.layout.partition_by.is_empty() {
                    let condition = "INVALID_PARTITION_OPERATION.PARTITION_SCHEMA_IS_EMPTY";
                    return Err(SparkError::analysis(condition, format!("{name} has no partition columns.")));
                }
                rows("partition STRING!", self.matching(&table, partition)?.into_iter().map(|partition| [partition]))
            }
            Inspection::Properties { name, key } => {
                rows("key STRING!, value STRING!", self.properties(name, key.as_ref())?)
            }
            Inspection::CreateTable(parts) => match self.require(parts)? {
                Found::Stored(name, table) => rows("createtab_stmt STRING!", [[create_statement(&name, &table)]]),
                Found::Temporary(..) => {
                    let message = format!("{} is a temporary view, whose statement is not kept.", quoted(parts));
                    Err(SparkError::analysis("EXPECT_PERMANENT_VIEW_NOT_TEMP", message))
                }
            },
            Inspection::Database { name, extended } => self.describe_database(&self.database_name(name), *extended),
            Inspection::Table { name, partition, extended } => self.describe_table(name, partition, *extended),
            Inspection::Column { table, name, extended } => self.describe_column(table, name, *extended),
            Inspection::Query(query) => columns(&self.analyze(query)?.0.schema, vec![]),
            Inspection::Function(name) => self.describe_function(name),
        }
    }

    pub fn database_names(&self, pattern: Option<&str>) -> Result<Vec<String>> {
        let matches = matcher(pattern);
        Ok(self.store()?.databases()?.into_iter().filter(|name| matches(name)).collect())
    }

    /// The tables and views of a database, and then the temporary views.
    pub fn list(&self, database: &[String], pattern: Option<&str>) -> Result<Vec<Found>> {
        let (database, matches, mut found) = (self.database_name(database), matcher(pattern), vec![]);
        let mut temporary = vec![];
        if database == GLOBAL_DATABASE {
            temporary.extend(self.session.shared.global_views.read().clone());
        } else {
            self.database(&database)?;
            for name in self.store()?.names::<StoredTable>(&database)?.into_iter().filter(|name| matches(&name.name)) {
                found.extend(self.store()?.get(&name)?.map(|table| Found::Stored(name, Box::new(table))));
            }
        }
        temporary.extend(
            self.session.state.read().names.clone().into_iter().filter(|(name, _)| matches!(name, Name::View(_))),
        );
        temporary.retain(|(name, _)| matches(name.text()));
        temporary.sort_by_cached_key(|(name, _)| (matches!(name, Name::View(_)), name.text().to_owned()));
        found.extend(temporary.into_iter().map(|(name, entry)| Found::Temporary(name, entry)));
        Ok(found)
    }

    fn properties(&self, name: &[String], key: Option<&String>) -> Result<Properties> {
        let Found::Stored(name, table) = self.require(name)? else { return Ok(Properties::new()) };
        let mut properties = table.own_properties();
        properties.extend(table.options.iter().map(|(key, value)| (format!("option.{key}"), value.clone())));
        properties
            .iter_mut()
            .for_each(|(key, value)| *value = redacted(key.trim_start_matches("option."), value).into());
        let Some(key) = key else { return Ok(properties) };
        let value = properties.remove(key).unwrap_or_else(|| format!("Table {name} does not have property: {key}"));
        Ok([(key.clone(), value)].into())
    }

    fn information(&self, found: &Found) -> Result<String> {
        let (lines, schema) = match found {
            Found::Stored(name, table) => (details(name, table), table.schema.clone()),
            Found::Temporary(name, _) => {
                let schema = self.schema_of(&found.parts())?.into_iter().collect();
                (vec![("Table", name.text().to_owned()), ("Type", "VIEW".into())], schema)
            }
        };
        let lines: String = lines.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
        Ok(format!("{lines}Schema: {}\n", schema.tree_string(usize::MAX)))
    }
}

impl Found {
    /// The database, the name, and whether it is temporary.
    pub fn summary(&self) -> (&str, &str, bool) {
        match self {
            Self::Stored(QualifiedName { database, name }, _) => (database, name, false),
            Self::Temporary(Name::GlobalView(name), _) => (GLOBAL_DATABASE, name, true),
            Self::Temporary(name, _) => ("", name.text(), true),
        }
    }

    pub fn parts(&self) -> Vec<String> {
        let (database, name, _) = self.summary();
        [database, name].into_iter().filter(|part| !part.is_empty()).map(str::to_owned).collect()
    }

    pub fn is_view(&self) -> bool {
        !matches!(self, Self::Stored(_, table) if table.view.is_none())
    }
}

impl StoredTable {
    /// Without the comment.
    pub fn own_properties(&self) -> Properties {
        self.properties.clone().into_iter().filter(|(key, _)| key != "comment").collect()
    }
}

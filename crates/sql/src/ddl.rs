//! Sends each statement about the catalog to its rule.

use firesteel_plan::{Ddl, ErrorClass, Result, SparkError};

use crate::cache::named_level;
use crate::catalog::Name;
use crate::location::Location;
use crate::names::{CATALOG, quoted};
use crate::query::Query;
use crate::tables::named;

impl Query<'_> {
    pub fn run(&self, ddl: &Ddl) -> Result<()> {
        match ddl {
            Ddl::CreateDatabase { name, if_not_exists, properties } => {
                self.create_database(&self.database_name(name), *if_not_exists, properties)?;
            }
            Ddl::AlterDatabase { name, set, unset } => self.alter_database(&self.database_name(name), set, unset)?,
            Ddl::DropDatabase { name, if_exists, cascade } => {
                self.drop_database(&self.database_name(name), *if_exists, *cascade)?
            }
            Ddl::UseDatabase(name) => {
                let folded = self.database_name(name);
                self.database(&folded)?;
                let spelled = name.last().filter(|last| self.fold(last) == folded);
                self.session.state.write().conf.set_database(spelled.unwrap_or(&folded));
            }
            Ddl::UseCatalog(name) if name.eq_ignore_ascii_case(CATALOG) => {}
            Ddl::UseCatalog(name) => {
                let message = format!("There is no catalog `{name}`. The only one is {CATALOG}.");
                return Err(SparkError::new(ErrorClass::Spark, "CATALOG_NOT_FOUND", message));
            }
            Ddl::CreateTable(table) => self.create_table(table)?,
            Ddl::CreateView(view) => self.create_view(view)?,
            Ddl::Alter { name, is_view, change } => self.alter(name, *is_view, change)?,
            Ddl::Drop { name, is_view, if_exists } => self.drop_relation(name, *is_view, *if_exists)?,
            Ddl::Insert(insert) => self.insert(insert)?,
            Ddl::Truncate { name, partition } => self.truncate(name, partition)?,
            Ddl::Analyze { name, counts_rows } => self.analyze_table(name, *counts_rows)?,
            Ddl::AnalyzeDatabase { name, counts_rows } => {
                for found in self.list(name, None)?.iter().filter(|found| !found.is_view()) {
                    self.analyze_table(&found.parts(), *counts_rows)?;
                }
            }
            Ddl::NeedsTableFormat { name, operation } => return self.refuse(name, operation),
            Ddl::RefreshTable(name) => {
                self.require(name)?;
                self.analyze(&named(name))?;
                let reads = self.reads.take();
                self.recache(|cached| {
                    !cached.reads.tables.is_disjoint(&reads.tables)
                        || cached.reads.files.keys().any(|read| reads.files.contains_key(read))
                });
            }
            Ddl::RefreshPath(path) => {
                let path = Location::of(path)?;
                self.recache(|cached| cached.reads.is_under(&path));
            }
            Ddl::Cache { name, query, lazy, level } => {
                let level = level.as_deref().or(self.conf.get("spark.sql.defaultCacheStorageLevel"));
                let level = named_level(level.unwrap_or_default())?;
                if let Some(query) = query {
                    self.add_sql_view(Name::view(&name.concat(), false, &self.conf), query, false)?;
                }
                self.session.cache_table(name, level, self.interrupt)?;
                if !lazy {
                    Query::new(self.session, self.interrupt).count(&named(name))?;
                }
            }
            Ddl::Uncache { name, if_exists: true } if self.find(name)?.is_none() => {}
            Ddl::Uncache { name, .. } => self.uncache_table(name)?,
            Ddl::ClearCache => self.session.clear_cache(),
            Ddl::CreateFunction { routine, temporary, mode } => self.create_function(routine, *temporary, *mode)?,
            Ddl::DropFunction { name, temporary, if_exists } => self.drop_function(name, *temporary, *if_exists)?,
            Ddl::DeclareVariables { names, data_type, default, replace } => {
                names.iter().try_for_each(|name| self.declare(name, data_type, default, *replace))?;
            }
            Ddl::SetVariables { names, values } => self.set_variables(names, values)?,
            Ddl::DropVariable { name, if_exists } => self.drop_variable(name, *if_exists)?,
        }
        Ok(())
    }

    fn refuse(&self, name: &[String], operation: &str) -> Result<()> {
        if operation != "REPLACE TABLE" {
            self.require(name)?;
        }
        let (class, condition) = match operation {
            "UPDATE" | "MERGE" => (ErrorClass::UnsupportedOperation, "UNSUPPORTED_FEATURE.TABLE_OPERATION"),
            "writeTo" => (ErrorClass::Analysis, "_LEGACY_ERROR_TEMP_1012"),
            _ => (ErrorClass::Analysis, "UNSUPPORTED_FEATURE.TABLE_OPERATION"),
        };
        let message = format!(
            "{operation} on {} needs a format such as Delta Lake or Iceberg, which Firesteel does not support yet. \
             Use INSERT, insertInto or saveAsTable.",
            quoted(name)
        );
        Err(SparkError::new(class, condition, message))
    }
}

//! Creating, changing and dropping databases.

use firesteel_plan::{Properties, Result, SparkError};

use crate::names::{DEFAULT_DATABASE, GLOBAL_DATABASE, QualifiedName};
use crate::query::Query;
use crate::store::{Database, StoredFunction, StoredTable, check_name};
use crate::tables::remove_table;

impl Query<'_> {
    pub fn create_database(&self, name: &str, if_not_exists: bool, properties: &Properties) -> Result<()> {
        check_name(name)?;
        if name == GLOBAL_DATABASE {
            return Err(SparkError::analysis("RESERVED_DATABASE_NAME", format!("{name} holds the global views.")));
        }
        let store = self.store()?;
        let mut database = Database { location: store.warehouse.join(&format!("{name}.db")), ..Database::default() };
        self.set_database_properties(&mut database, properties)?;
        let lock = store.lock()?;
        match store.database(name)? {
            None => lock.put(&QualifiedName::of_database(name), &database),
            Some(_) if if_not_exists => Ok(()),
            Some(_) => {
                let message = format!("There is a database `{name}` already. Add IF NOT EXISTS to allow that.");
                Err(SparkError::analysis("SCHEMA_ALREADY_EXISTS", message))
            }
        }
    }

    pub fn alter_database(&self, name: &str, set: &Properties, unset: &[String]) -> Result<()> {
        self.database(name)?;
        let (lock, mut database) = (self.store()?.lock()?, self.database(name)?);
        self.set_database_properties(&mut database, set)?;
        database.properties.retain(|key, _| !unset.contains(key));
        lock.put(&QualifiedName::of_database(name), &database)
    }

    fn set_database_properties(&self, database: &mut Database, properties: &Properties) -> Result<()> {
        database.properties.extend(properties.clone());
        if let Some(location) = database.properties.remove("location") {
            database.location = self.store()?.warehouse.resolve(&location)?;
        }
        Ok(())
    }

    /// Spark removes the database's whole directory. Here only the files of its managed tables go.
    pub fn drop_database(&self, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
        let store = self.store()?;
        if name == DEFAULT_DATABASE {
            let message = "The default database cannot be dropped. Drop its tables.";
            return Err(SparkError::analysis("UNSUPPORTED_FEATURE.DROP_DATABASE", message));
        } else if if_exists && store.database(name)?.is_none() {
            return Ok(());
        }
        let (database, lock) = (self.database(name)?, store.lock()?);
        let (tables, functions) = (store.names::<StoredTable>(name)?, store.names::<StoredFunction>(name)?);
        if !cascade && tables.len() + functions.len() > 0 {
            let message = format!("The database `{name}` is not empty. Add CASCADE to drop all that is in it.");
            return Err(SparkError::analysis("SCHEMA_NOT_EMPTY", message));
        }
        // One that cannot be read stops the statement before anything is gone.
        tables.iter().try_for_each(|table| store.get::<StoredTable>(table).map(drop))?;
        tables.iter().try_for_each(|table| remove_table(store, &lock, table))?;
        functions.iter().try_for_each(|function| lock.remove::<StoredFunction>(function))?;
        lock.remove::<Database>(&QualifiedName::of_database(name))?;
        database.location.remove_if_empty();
        drop(lock);
        self.recache(|cached| cached.reads.tables.iter().any(|table| table.database == name));
        Ok(())
    }
}

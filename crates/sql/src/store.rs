//! The lasting catalog: a JSON file for each database, table, view and function, in the warehouse.
//!
//! ```text
//! _firesteel.catalog/lock
//! _firesteel.catalog/sales/database.json
//! _firesteel.catalog/sales/orders.table.json       a table or a view
//! _firesteel.catalog/sales/tax.function.json
//! sales.db/orders/                                 a managed table's files
//! ```
//!
//! Each file names its `format`, which is 1. It is replaced by a rename, so readers need no lock. Writers take turns,
//! and order their steps so that the catalog is valid after each. A crash can leave files that no table names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use firesteel_physical::from_runtime;
use firesteel_plan::{DataType, Options, Properties, Result, SparkError, SqlConf, StructType, TableLayout};
use firesteel_runtime::storage::{local_path, settings};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::location::Location;
use crate::names::{DEFAULT_DATABASE, QualifiedName};

const FORMAT: u64 = 1;
const DIRECTORY: &str = "_firesteel.catalog";
const WAREHOUSE: &str = "spark.sql.warehouse.dir";
const DEFAULT_WAREHOUSE: &str = "file:spark-warehouse";
const MAX_NAME: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Database {
    pub location: Location,
    pub properties: Properties,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredTable {
    /// With the partition columns last.
    #[serde(serialize_with = "write_schema", deserialize_with = "read_schema")]
    pub schema: StructType,
    pub properties: Properties,
    /// Seconds since 1970.
    pub created: i64,
    /// A view has none of what follows it.
    pub view: Option<View>,
    pub provider: String,
    pub location: Location,
    pub external: bool,
    pub options: Options,
    pub layout: TableLayout,
    /// The directories that an external table has adopted. A managed table has all that exist.
    pub partitions: BTreeSet<String>,
    pub statistics: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct View {
    pub text: String,
    /// What the query called the view's columns.
    pub columns: Vec<String>,
    pub surroundings: Surroundings,
}

/// What a query's text means depends on these, so a view keeps them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Surroundings {
    pub database: String,
    pub settings: Properties,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredFunction {
    pub statement: String,
    /// The database that was current.
    pub database: String,
}

pub(crate) trait Record: Clone + Serialize + DeserializeOwned {
    const SUFFIX: &str;

    /// It is stored relative to the warehouse if it lies there, so that a warehouse can be moved.
    fn location(&mut self) -> Option<&mut Location> {
        None
    }
}

impl Record for Database {
    const SUFFIX: &str = "database.json";

    fn location(&mut self) -> Option<&mut Location> {
        Some(&mut self.location)
    }
}

impl Record for StoredTable {
    const SUFFIX: &str = ".table.json";

    fn location(&mut self) -> Option<&mut Location> {
        Some(&mut self.location)
    }
}

impl Record for StoredFunction {
    const SUFFIX: &str = ".function.json";
}

impl StoredTable {
    /// The location, with the settings for its file system that the table's options hold in force.
    pub fn place(&self) -> Result<&Location> {
        let own =
            self.options.iter().filter_map(|(key, value)| Some((settings::hadoop_key(key)?.into(), value.clone())));
        settings::bind(&self.location.path(), &own.collect()).map_err(from_runtime)?;
        Ok(&self.location)
    }
}

pub(crate) struct Store {
    pub warehouse: Location,
    /// The local directory that holds the catalog. It is the warehouse, unless that is remote.
    pub home: Location,
    catalog: PathBuf,
}

/// The right to change the catalog, among all threads and processes.
pub(crate) struct Lock<'a> {
    store: &'a Store,
    _file: File,
}

impl Store {
    /// Touches no file. `conf` gets the warehouse's full address.
    pub fn open(conf: &mut SqlConf) -> Result<Self> {
        let warehouse = Location::of(conf.get(WAREHOUSE).unwrap_or(DEFAULT_WAREHOUSE))?;
        conf.set(WAREHOUSE, &warehouse.url())?;
        let home = if warehouse.local().is_some() { warehouse.clone() } else { Location::of(DEFAULT_WAREHOUSE)? };
        Ok(Self { catalog: local_path(&home.url()).map_err(from_runtime)?.join(DIRECTORY), warehouse, home })
    }

    fn directory(&self, database: &str) -> Result<PathBuf> {
        check_name(database)?;
        Ok(self.catalog.join(database))
    }

    fn path<R: Record>(&self, name: &QualifiedName) -> Result<PathBuf> {
        if R::SUFFIX != Database::SUFFIX {
            check_name(&name.name)?;
        }
        Ok(self.directory(&name.database)?.join(name.name.clone() + R::SUFFIX))
    }

    pub fn get<R: Record>(&self, name: &QualifiedName) -> Result<Option<R>> {
        let Ok(path) = self.path::<R>(name) else { return Ok(None) };
        let Some(bytes) = if_found(fs::read(&path), &path)? else { return Ok(None) };
        let damaged = |error| {
            let message = format!("{} is damaged: {error}. Restore it, or remove it.", path.display());
            SparkError::analysis("CORRUPTED_CATALOG", message)
        };
        let json: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if json["format"] != FORMAT {
            let (path, found) = (path.display(), &json["format"]);
            let message = format!("{path} is in format {found}, and this Firesteel reads format {FORMAT}. Upgrade it.");
            return Err(SparkError::analysis("UNSUPPORTED_CATALOG_FORMAT", message));
        }
        let mut record: R = serde_json::from_value(json).map_err(damaged)?;
        if let Some(location) = record.location() {
            *location = location.restored(&self.home);
        }
        Ok(Some(record))
    }

    pub fn database(&self, name: &str) -> Result<Option<Database>> {
        let default = || {
            let properties = [("comment".into(), "default database".into())].into();
            (name == DEFAULT_DATABASE).then(|| Database { location: self.warehouse.clone(), properties })
        };
        Ok(self.get(&QualifiedName::of_database(name))?.or_else(default))
    }

    pub fn databases(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::from([DEFAULT_DATABASE.to_owned()]);
        let exists = |name: &String| self.directory(name).is_ok_and(|path| path.join(Database::SUFFIX).exists());
        names.extend(children(&self.catalog)?.into_iter().filter(exists));
        Ok(names)
    }

    /// In order.
    pub fn names<R: Record>(&self, database: &str) -> Result<Vec<QualifiedName>> {
        let name = |file: &String| Some(QualifiedName::new(database, file.strip_suffix(R::SUFFIX)?));
        Ok(children(&self.directory(database)?)?.iter().filter_map(name).collect())
    }

    pub fn lock(&self) -> Result<Lock<'_>> {
        let directory = &self.catalog;
        let file = fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock")));
        let _file = file.and_then(|file| file.lock().map(|()| file)).map_err(changing(directory))?;
        Ok(Lock { store: self, _file })
    }
}

impl Lock<'_> {
    pub fn put<R: Record>(&self, name: &QualifiedName, record: &R) -> Result<()> {
        let (path, directory, mut record) =
            (self.store.path::<R>(name)?, self.store.directory(&name.database)?, record.clone());
        if let Some(location) = record.location() {
            *location = location.stored(&self.store.home);
        }
        let mut json = serde_json::to_value(record).map_err(SparkError::internal)?;
        json["format"] = FORMAT.into();
        let write = || {
            fs::create_dir_all(&directory)?;
            let mut file = File::create(directory.join("next"))?;
            file.write_all(format!("{json:#}\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(directory.join("next"), &path)?;
            File::open(&directory)?.sync_all()
        };
        write().map_err(changing(&path))
    }

    pub fn remove<R: Record>(&self, name: &QualifiedName) -> Result<()> {
        let path = self.store.path::<R>(name)?;
        if_found(fs::remove_file(&path), &path)?;
        fs::remove_dir(self.store.directory(&name.database)?).ok();
        Ok(())
    }

    pub fn rename(&self, from: &QualifiedName, to: &QualifiedName) -> Result<()> {
        let path = self.store.path::<StoredTable>(from)?;
        fs::rename(&path, self.store.path::<StoredTable>(to)?).map_err(changing(&path))
    }

    /// Moves a table's files to a path that is free. Meanwhile a link lets both paths lead to them.
    pub fn relocate(&self, name: &QualifiedName, table: &StoredTable, location: &Location) -> Result<()> {
        let (from, to) = (table.location.require_local("moving a table")?, location.require_local("moving a table")?);
        fs::create_dir_all(from).and_then(|()| std::os::unix::fs::symlink(from, to)).map_err(changing(to))?;
        self.put(name, &StoredTable { location: location.clone(), ..table.clone() })?;
        let exchange = renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE).map_err(io::Error::from);
        exchange.and_then(|()| fs::remove_file(from)).map_err(changing(to))
    }
}

/// Names become paths.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Ok(());
    }
    let message =
        format!("`{name}` cannot name anything lasting. Use 1 to {MAX_NAME} letters, digits and underscores.");
    Err(SparkError::analysis("INVALID_SCHEMA_OR_RELATION_NAME", message))
}

/// The names in a directory, in order. One that does not exist has none.
pub(crate) fn children(directory: &Path) -> Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    Ok(if_found(fs::read_dir(directory).and_then(|entries| entries.map(name).collect()), directory)?
        .unwrap_or_default())
}

pub(crate) fn if_found<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).map_err(changing(path)),
    }
}

pub(crate) fn changing(path: &Path) -> impl Fn(io::Error) -> SparkError {
    move |error| from_runtime(firesteel_runtime::Error::io(format_args!("using {}", path.display()), error))
}

fn write_schema<S: Serializer>(schema: &StructType, serializer: S) -> Result<S::Ok, S::Error> {
    DataType::Struct(schema.clone()).to_json().serialize(serializer)
}

fn read_schema<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StructType, D::Error> {
    match DataType::from_json(&Value::deserialize(deserializer)?).map_err(D::Error::custom)? {
        DataType::Struct(schema) => Ok(schema),
        _ => Err(D::Error::custom("the schema is not a struct")),
    }
}

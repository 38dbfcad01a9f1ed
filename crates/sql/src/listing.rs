//! The questions of `spark.catalog` that no statement answers in the same form.

use firesteel_functions::types::TypeClass;
use firesteel_physical::Interrupt;
use firesteel_plan::{Result, SparkError, StructField};

use crate::names::{CATALOG, Found, matcher};
use crate::query::Query;
use crate::rows::rows;
use crate::{Rows, Session};

/// An empty name of a database stands for the current one.
pub enum Listing<'a> {
    Catalogs { pattern: Option<&'a str> },
    Databases { pattern: Option<&'a str> },
    Database(Vec<String>),
    Tables { database: Vec<String>, pattern: Option<&'a str>, only_views: bool },
    Table(Vec<String>),
    Columns(Vec<String>),
    Functions { database: Vec<String>, pattern: Option<&'a str> },
    Function(Vec<String>),
}

impl Session {
    pub fn list(&self, listing: &Listing, interrupt: &Interrupt) -> Result<Rows> {
        let query = Query::new(self, interrupt);
        match listing {
            Listing::Catalogs { pattern } => {
                rows("name STRING, description STRING", matcher(*pattern)(CATALOG).then_some([Some(CATALOG), None]))
            }
            Listing::Databases { pattern } => query.database_rows(query.database_names(*pattern)?),
            Listing::Database(name) => query.database_rows(vec![query.database_name(name)]),
            Listing::Tables { database, pattern, only_views } => {
                table_rows(query.list(database, *pattern)?.iter().filter(|found| found.is_view() || !only_views))
            }
            Listing::Table(name) => table_rows([&query.require(name)?]),
            Listing::Columns(name) => query.column_rows(name),
            Listing::Functions { database, pattern } => {
                query.function_rows(query.functions(database, *pattern, true, true)?)
            }
            Listing::Function(name) => query.function_rows(vec![query.function_name(name)?]),
        }
    }

    /// Whether the one thing that `listing` asks for is there.
    pub fn exists(&self, listing: &Listing, interrupt: &Interrupt) -> Result<bool> {
        let is_absence =
            |error: &SparkError| error.condition.ends_with("_NOT_FOUND") || error.condition == "UNRESOLVED_ROUTINE";
        self.list(listing, interrupt)
            .map(|_| true)
            .or_else(|error| if is_absence(&error) { Ok(false) } else { Err(error) })
    }
}

impl Query<'_> {
    fn database_rows(&self, names: Vec<String>) -> Result<Rows> {
        let row = |name: String| {
            let mut database = self.database(&name)?;
            Ok((name, CATALOG, database.properties.remove("comment").unwrap_or_default(), database.location.url()))
        };
        let found = names.into_iter().map(row).collect::<Result<Vec<_>>>()?;
        rows("name STRING, catalog STRING, description STRING, locationUri STRING", found)
    }

    fn column_rows(&self, name: &[String]) -> Result<Rows> {
        let layout = if let Found::Stored(_, table) = self.require(name)? { table.layout } else { Default::default() };
        let row = |field: StructField| {
            let keys = [&layout.partition_by, &layout.bucket_by, &layout.cluster_by];
            let [partition, bucket, cluster] = keys.map(|names| names.contains(&field.name));
            let (comment, data_type) =
                (field.note(StructField::COMMENT), field.data_type.without_lengths().simple_string());
            (field.name, comment, data_type, field.nullable, partition, bucket, cluster)
        };
        let columns = "name STRING, description STRING, dataType STRING, nullable BOOLEAN!, isPartition BOOLEAN!, \
                       isBucket BOOLEAN!, isCluster BOOLEAN!";
        rows(columns, self.schema_of(name)?.into_iter().map(row))
    }

    fn function_rows(&self, names: Vec<Vec<String>>) -> Result<Rows> {
        let row = |name: Vec<String>| {
            let (comment, class) = self.function_notes(&name)?;
            Ok(match name.as_slice() {
                [catalog, database, name] => {
                    (name.clone(), Some(catalog.clone()), Some([database.clone()]), comment, class, false)
                }
                _ => (name.concat(), None, None, comment, class, true),
            })
        };
        let columns = "name STRING, catalog STRING, namespace ARRAY<STRING>, description STRING, className STRING, \
                       isTemporary BOOLEAN!";
        rows(columns, names.into_iter().map(row).collect::<Result<Vec<_>>>()?)
    }
}

fn table_rows<'a>(found: impl IntoIterator<Item = &'a Found>) -> Result<Rows> {
    let row = |found: &'a Found| {
        let (database, name, temporary) = found.summary();
        let namespace = Vec::from_iter((!database.is_empty()).then_some(database));
        match found {
            Found::Stored(_, table) => {
                (name, Some(CATALOG), namespace, table.properties.get("comment"), table.kind(), temporary)
            }
            Found::Temporary(..) => (name, None, namespace, None, "TEMPORARY", temporary),
        }
    };
    let columns = "name STRING, catalog STRING, namespace ARRAY<STRING>, description STRING, tableType STRING, \
                   isTemporary BOOLEAN!";
    rows(columns, found.into_iter().map(row))
}

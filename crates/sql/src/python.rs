//! The session's Python data sources, and tables of them.

use bytes::Bytes;
use firesteel_analyzer::Table;
use firesteel_plan::{DataSource, Options, RelationKind, Result, SaveMode, SparkError, Write};
use firesteel_sources::{PythonSource, is_format, is_jdbc};

use crate::Session;
use crate::query::Query;
use crate::store::StoredTable;

impl Session {
    /// `spark.dataSource.register`, which replaces any source that was registered by this name.
    pub fn register_python_source(&self, name: &str, class: Bytes) -> Result<()> {
        if is_format(name, &self.conf()) || is_jdbc(name) || name.eq_ignore_ascii_case("noop") {
            let message = format!("`{name}` is a built-in format. Have the class's `name` return another.");
            return Err(SparkError::analysis("DATA_SOURCE_ALREADY_EXISTS", message));
        }
        self.state.write().python_sources.insert(name.to_lowercase(), PythonSource { name: name.to_owned(), class });
        Ok(())
    }
}

impl Query<'_> {
    pub fn python_source(&self, format: Option<&str>) -> Option<PythonSource> {
        let name = format.or(self.conf.get("spark.sql.sources.default"))?;
        self.session.state.read().python_sources.get(&name.to_lowercase()).cloned()
    }

    /// What a table reads and writes, if that is a Python data source. It is told only of a location that the user gave.
    pub fn python_table(&self, table: &StoredTable) -> Option<DataSource> {
        let format = Some(self.python_source(Some(&table.provider))?.name);
        let path = table.external.then(|| ("path".to_owned(), table.location.path()));
        Some(DataSource {
            format,
            options: table.options.clone().into_iter().chain(path).collect(),
            ..DataSource::default()
        })
    }

    /// Even a new table is appended to, unless the user asked to overwrite it.
    pub fn write_python_table(&self, source: DataSource, rows: Table, mode: SaveMode, options: &Options) -> Result<()> {
        let write = Write {
            input: RelationKind::OneRow.build(),
            format: source.format,
            path: None,
            mode: if mode == SaveMode::Overwrite { mode } else { SaveMode::Append },
            partition_by: Vec::new(),
            options: source.options.into_iter().chain(options.clone()).collect(),
        };
        self.write(&write, rows, Vec::new())
    }

    /// Only files can be named as in ``parquet.`path` ``.
    pub fn refuse_direct_query(&self, parts: &[String]) -> Result<()> {
        match parts {
            [format, _] if self.python_source(Some(format)).is_some() => {
                let message = format!("`{format}` is a Python data source. Read it through a view that is USING it.");
                Err(SparkError::analysis("UNSUPPORTED_DATASOURCE_FOR_DIRECT_QUERY", message))
            }
            _ => Ok(()),
        }
    }
}

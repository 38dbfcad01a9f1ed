//! Files and tables.

use firesteel_macros::call_sites;
use firesteel_plan::parser::parse_name;
use firesteel_plan::{Command, CreateTable, DataSource, Ddl, Options, RelationKind, SaveMode, TableLayout, Write};
use firesteel_rdd::Result;

use crate::frame::strings;
use crate::{DataFrame, SparkSession};

/// Reads files, with Spark's options.
pub struct DataFrameReader {
    session: SparkSession,
    source: DataSource,
    schema: Option<String>,
}

/// Writes files or a table, with Spark's options.
pub struct DataFrameWriter {
    input: DataFrame,
    format: Option<String>,
    mode: SaveMode,
    partition_by: Vec<String>,
    options: Options,
}

macro_rules! formats {
    ($($format:ident)*) => {
        #[call_sites(self.session.driver())]
        impl DataFrameReader {$(
            pub fn $format(self, path: &str) -> Result<DataFrame> {
                self.format(stringify!($format)).load([path])
            }
        )*}

        #[call_sites(self.input.session.driver())]
        impl DataFrameWriter {$(
            pub fn $format(self, path: &str) -> Result<()> {
                self.format(stringify!($format)).save(path)
            }
        )*}
    };
}

formats!(parquet csv json text);

#[call_sites(self.session.driver())]
impl DataFrameReader {
    pub(crate) fn new(session: &SparkSession) -> Self {
        Self { session: session.clone(), source: DataSource::default(), schema: None }
    }

    pub fn format(mut self, format: &str) -> Self {
        self.source.format = Some(format.to_owned());
        self
    }

    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.source.options.insert(key.to_lowercase(), value.to_string());
        self
    }

    /// A schema in SQL, such as `name string, age int`.
    pub fn schema(self, schema: &str) -> Self {
        Self { schema: Some(schema.to_owned()), ..self }
    }

    /// Finds the files and their schema at once.
    pub fn load(self, paths: impl IntoIterator<Item: Into<String>>) -> Result<DataFrame> {
        let frame = DataFrame::new(&self.session, |_| {
            let schema = self.schema.as_deref().map(|text| self.session.parameters().schema(text)).transpose()?;
            Ok(RelationKind::DataSource(DataSource { paths: strings(paths), schema, ..self.source }))
        });
        frame.schema().map(|_| frame)
    }
}

#[call_sites(self.input.session.driver())]
impl DataFrameWriter {
    pub(crate) fn new(input: &DataFrame) -> Self {
        let (input, mode) = (input.clone(), SaveMode::ErrorIfExists);
        Self { input, format: None, mode, partition_by: Vec::new(), options: Options::new() }
    }

    pub fn format(self, format: &str) -> Self {
        Self { format: Some(format.to_owned()), ..self }
    }

    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.insert(key.to_lowercase(), value.to_string());
        self
    }

    pub fn mode(self, mode: SaveMode) -> Self {
        Self { mode, ..self }
    }

    pub fn partition_by(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { partition_by: strings(columns), ..self }
    }

    pub fn save(self, path: &str) -> Result<()> {
        let Self { input, format, mode, partition_by, options } = self;
        let path = Some(path.to_owned());
        input.command(|input| Ok(Command::Write(Write { input, format, path, mode, partition_by, options })))
    }

    /// Writes a table of the catalog, which later programs find again.
    pub fn save_as_table(self, name: &str) -> Result<()> {
        let Self { input, format, mode, partition_by, options } = self;
        input.command(|query| {
            let (name, query, layout) =
                (parse_name(name)?, Some(query), TableLayout { partition_by, ..Default::default() });
            Ok(Ddl::CreateTable(CreateTable { name, mode, query, format, options, layout, ..Default::default() })
                .into())
        })
    }
}

//! Statements that do something, in place of describing rows.

use std::sync::Arc;

use crate::{Options, PythonUdf, Relation};

/// What a piece of SQL text is.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Query(Arc<Relation>),
    Command(Command),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    CreateTempView {
        name: String,
        query: Arc<Relation>,
        replace: bool,
        global: bool,
    },
    DropView {
        name: Vec<String>,
        if_exists: bool,
    },
    /// `SET key = value`, `SET key` or `SET`. Each yields the columns `key` and `value`.
    Set {
        key: Option<String>,
        value: Option<String>,
    },
    /// `RESET key` or `RESET`
    Reset {
        key: Option<String>,
    },
    /// Yields one row with the column `plan`.
    Explain {
        query: Arc<Relation>,
        mode: ExplainMode,
    },
    Write(Write),
    /// `spark.udf.register`, under the function's own name.
    RegisterFunction(Arc<PythonUdf>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainMode {
    Simple,
    Extended,
    Codegen,
    Cost,
    Formatted,
}

/// `df.write.save`
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub input: Arc<Relation>,
    /// `spark.sql.sources.default` if absent.
    pub format: Option<String>,
    pub path: Option<String>,
    pub mode: SaveMode,
    pub partition_by: Vec<String>,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveMode {
    ErrorIfExists,
    Append,
    Overwrite,
    Ignore,
}

//! Statements that do something, in place of describing rows.

use std::sync::Arc;

use crate::{Ddl, Expr, Inspection, Options, PythonUdf, Relation};

/// What a piece of SQL text is.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Query(Arc<Relation>),
    Command(Command),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// A view of a DataFrame.
    CreateTempView {
        name: String,
        query: Arc<Relation>,
        replace: bool,
        global: bool,
    },
    Ddl(Box<Ddl>),
    Inspect(Inspection),
    /// Runs the statement in `text`. A query's one row goes `into` these variables, if there are any.
    ExecuteImmediate {
        text: Expr,
        into: Vec<Vec<String>>,
        arguments: Vec<Expr>,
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

impl From<Ddl> for Command {
    fn from(ddl: Ddl) -> Self {
        Self::Ddl(Box::new(ddl))
    }
}

impl Statement {
    /// The query that it is or holds.
    pub fn query_mut(&mut self) -> Option<&mut Arc<Relation>> {
        match self {
            Self::Query(query) => Some(query),
            Self::Command(Command::Explain { query, .. } | Command::Inspect(Inspection::Query(query))) => Some(query),
            Self::Command(Command::Write(write)) => Some(&mut write.input),
            Self::Command(Command::Ddl(ddl)) => match &mut **ddl {
                Ddl::CreateTable(table) => table.query.as_mut(),
                Ddl::CreateView(view) => Some(&mut view.query),
                Ddl::Insert(insert) => Some(&mut insert.query),
                Ddl::Cache { query, .. } => query.as_mut(),
                Ddl::SetVariables { values, .. } => Some(values),
                _ => None,
            },
            Self::Command(_) => None,
        }
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SaveMode {
    #[default]
    ErrorIfExists,
    Append,
    Overwrite,
    Ignore,
}

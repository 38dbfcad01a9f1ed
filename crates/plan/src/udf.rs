//! Python functions, which are opaque to everything but a Python worker.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{DataType, Expr, Relation, Result, SortOrder, SparkError, SqlConf, StructField};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonUdf {
    pub name: String,
    /// `Null` for a table function whose `analyze` method decides it.
    pub return_type: DataType,
    pub deterministic: bool,
    /// PySpark's `PythonEvalType`, which decides what the function is given and how its results are coerced.
    pub eval_type: i32,
    /// The pickled function and return type, or the pickled class of a table function.
    pub command: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UdfKind {
    Scalar,
    Aggregate,
    /// Of a whole partition or group.
    Map,
    Table,
}

impl PythonUdf {
    /// `None` for the functions of streaming.
    pub fn kind(&self) -> Option<UdfKind> {
        Some(match self.eval_type {
            100 | 101 | 200 | 204 | 250 | 251 => UdfKind::Scalar,
            202 | 217 | 252 | 254 => UdfKind::Aggregate,
            201 | 205..=207 | 209 | 210 | 215 | 216 => UdfKind::Map,
            300..=302 => UdfKind::Table,
            _ => return None,
        })
    }

    /// Whether it pulls its input at its own pace, and so cannot share a worker.
    pub fn pulls(&self) -> bool {
        matches!(self.eval_type, 204 | 251 | 300..=302)
    }

    /// Whether it is an `arrow_udtf`, whose results belong to a batch of rows and not to one.
    pub fn is_arrow_udtf(&self) -> bool {
        self.eval_type == 302
    }
}

/// `mapInPandas`, `applyInPandas`, and their Arrow and cogrouped forms.
#[derive(Clone, Debug, PartialEq)]
pub struct PythonMap {
    pub udf: Arc<PythonUdf>,
    pub input: Arc<Relation>,
    /// If absent, the function maps partitions.
    pub keys: Option<Vec<Expr>>,
    /// The other side of a cogroup, and its keys.
    pub other: Option<(Arc<Relation>, Vec<Expr>)>,
    pub barrier: bool,
}

/// `TABLE(query)` among a table function's arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct TableArgument {
    pub query: Arc<Relation>,
    /// Empty for `WITH SINGLE PARTITION`.
    pub partition_by: Option<Vec<Expr>>,
    pub order_by: Vec<SortOrder>,
}

/// What a worker must know of one use of a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PythonCall {
    pub function: Arc<PythonUdf>,
    pub role: Role,
    /// The columns that it is sent, each with the keyword by which it is passed, if any.
    pub arguments: Vec<(Option<String>, StructField)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "name")]
pub enum Role {
    Scalar,
    Aggregate,
    /// If `bounded`, the first two columns are the end and the length of each row's frame.
    Window {
        bounded: bool,
    },
    Map,
    /// The keys come before the other columns.
    Groups {
        keys: usize,
    },
    /// After the keys come a flag for the right side, `left` columns of the left side, and those of the right.
    Cogroups {
        keys: usize,
        left: usize,
    },
    /// Gives a [`TableAnalysis`] for the one row of arguments. `table` is the index of the one that is a table.
    Analyze {
        table: Option<usize>,
        constant: Vec<bool>,
    },
    /// Gives an array of structs for each row if `nested`, and else a column of structs of any length.
    Table {
        table: Option<usize>,
        nested: bool,
        analysis: Option<String>,
    },
}

impl PythonCall {
    /// What a worker runs on Arrow blocks of all the calls' arguments. If `grouped`, a last column marks the rows that
    /// start a group. Each call's results are addressed to its index.
    pub fn worker_function(calls: &[&Self], grouped: bool, conf: &SqlConf) -> Bytes {
        let describe = |call: &&Self| {
            let (keywords, fields): (Vec<_>, Vec<_>) = call.arguments.iter().cloned().unzip();
            json!({
                "name": call.function.name, "eval_type": call.function.eval_type, "role": call.role,
                "return_type": call.function.return_type.to_json(), "keywords": keywords,
                "schema": DataType::Struct(fields.into_iter().collect()).to_json(),
            })
        };
        let settings: BTreeMap<_, _> = conf.entries().filter(|(key, _)| key.contains(".execution.")).collect();
        let task = json!({
            "calls": calls.iter().map(describe).collect::<Vec<_>>(),
            "grouped": grouped, "settings": settings, "zone": conf.time_zone(),
        });
        let commands = calls.iter().map(|call| &call.function.command[..]);
        pickled_call("firesteel.sql.worker", [task.to_string().as_bytes()].into_iter().chain(commands))
    }
}

/// A pickle of `module.load(*arguments)`.
pub fn pickled_call<'a>(module: &str, arguments: impl IntoIterator<Item = &'a [u8]>) -> Bytes {
    let mut pickle = [b"\x80\x04c", module.as_bytes(), b"\nload\n("].concat();
    for argument in arguments {
        pickle.push(0x8e);
        pickle.extend((argument.len() as u64).to_le_bytes());
        pickle.extend(argument);
    }
    pickle.extend(b"tR.");
    pickle.into()
}

/// What a table function's `analyze` method returned. The expressions are SQL text.
#[derive(Deserialize)]
pub struct TableAnalysis {
    /// In JSON.
    pub schema: String,
    pub single_partition: bool,
    pub partition_by: Vec<String>,
    /// Each key, whether it ascends, and whether nulls come first.
    pub order_by: Vec<(String, bool, bool)>,
    /// Each expression and its alias, which may be empty.
    pub select: Vec<(String, String)>,
    /// The result itself, for the function's constructor.
    pub pickled: String,
}

impl TableAnalysis {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(SparkError::internal)
    }
}

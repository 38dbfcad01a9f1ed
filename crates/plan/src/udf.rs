//! Python UDFs, which are opaque to everything but a Python worker.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::DataType;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonUdf {
    pub name: String,
    pub return_type: DataType,
    pub deterministic: bool,
    /// PySpark's `PythonEvalType`, which decides how results are coerced.
    pub eval_type: i32,
    /// The pickled function and return type.
    pub command: Bytes,
}

impl PythonUdf {
    /// What a worker runs to map each Arrow block of all the calls' arguments to one block of results for each call.
    /// A call has an entry for each argument, which holds its name if it was passed by name.
    pub fn worker_function(calls: &[(&Self, &[Option<String>])]) -> Bytes {
        // A pickle of `firesteel.sql.worker.load_udfs(command, call, command, call, ...)`.
        let mut pickle = b"\x80\x04cfiresteel.sql.worker\nload_udfs\n(".to_vec();
        for (function, keywords) in calls {
            let call = json!({"eval_type": function.eval_type, "keywords": keywords}).to_string();
            for argument in [&function.command, call.as_bytes()] {
                pickle.push(0x8e);
                pickle.extend((argument.len() as u64).to_le_bytes());
                pickle.extend(argument);
            }
        }
        pickle.extend(b"tR.");
        pickle.into()
    }
}

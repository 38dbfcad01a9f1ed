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
    /// What a worker runs to map Arrow blocks of arguments to blocks of results. `keywords` has an entry for each
    /// argument, which holds its name if it was passed by name.
    pub fn worker_function(&self, keywords: &[Option<String>]) -> Bytes {
        let call = json!({"eval_type": self.eval_type, "keywords": keywords}).to_string();
        // A pickle of `firesteel.sql.worker.load_udf(command, call)`.
        let mut pickle = b"\x80\x04cfiresteel.sql.worker\nload_udf\n".to_vec();
        for argument in [&self.command, call.as_bytes()] {
            pickle.push(0x8e);
            pickle.extend((argument.len() as u64).to_le_bytes());
            pickle.extend(argument);
        }
        pickle.extend(b"\x86R.");
        pickle.into()
    }
}

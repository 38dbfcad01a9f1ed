//! Errors as a Spark user knows them: a condition, an exception class and a place in the query.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = SparkError> = std::result::Result<T, E>;

/// Which of PySpark's exception classes an error arrives as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorClass {
    Analysis,
    Parse,
    Arithmetic,
    NumberFormat,
    DateTime,
    ArrayIndexOutOfBounds,
    IllegalArgument,
    NoSuchElement,
    UnsupportedOperation,
    Runtime,
    Upgrade,
    /// A user's Python function raised. The message is its traceback.
    Python,
    /// Plain `SparkException`.
    Spark,
}

/// A place in SQL text. All origins are equal, so that expressions compare by meaning alone.
#[derive(Clone, Copy, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Counted from 1. Zero means that there was no SQL text.
    pub line: u32,
    /// Characters from the start of the line.
    pub position: u32,
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::hash::Hash for Origin {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SparkError {
    pub class: ErrorClass,
    /// Spark's error condition, such as `UNRESOLVED_COLUMN.WITH_SUGGESTION`. Empty if there is none.
    pub condition: String,
    /// The cause and the cure, without the condition or the place.
    pub message: String,
    pub origin: Origin,
}

impl SparkError {
    pub fn new(class: ErrorClass, condition: impl Into<String>, message: impl Into<String>) -> Self {
        Self { class, condition: condition.into(), message: message.into(), origin: Origin::default() }
    }

    pub fn analysis(condition: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Analysis, condition, message)
    }

    pub fn parse(condition: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Parse, condition, message)
    }

    pub fn arithmetic(condition: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Arithmetic, condition, message)
    }

    pub fn illegal_argument(condition: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::IllegalArgument, condition, message)
    }

    pub fn runtime(condition: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Runtime, condition, message)
    }

    /// Refuses something that Spark has and Firesteel lacks. `what` is a noun phrase: "the function `soundex`".
    pub fn unsupported(what: impl fmt::Display) -> Self {
        let message = format!("Firesteel does not support {what} yet.");
        Self::new(ErrorClass::UnsupportedOperation, "NOT_IMPLEMENTED", message)
    }

    /// A fault of ours, not of the user's.
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorClass::Spark, "INTERNAL_ERROR", message.to_string())
    }

    /// The refusal of a plan that is deeper than [`crate::MAX_DEPTH`].
    pub fn too_deep() -> Self {
        let limit = crate::MAX_DEPTH;
        let message = format!("The query is nested more than {limit} levels deep. Split it into simpler queries.");
        Self::analysis("PLAN_TOO_DEEP", message)
    }

    /// Records where the error arose, unless a narrower place is known already.
    pub fn at(mut self, origin: Origin) -> Self {
        if self.origin.line == 0 {
            self.origin = origin;
        }
        self
    }
}

impl fmt::Display for SparkError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.condition.is_empty() {
            write!(f, "[{}] ", self.condition)?;
        }
        f.write_str(&self.message)?;
        match self.origin {
            Origin { line: 0, .. } => Ok(()),
            Origin { line, position } => write!(f, " (line {line}, pos {position})"),
        }
    }
}

impl std::error::Error for SparkError {}

//! Errors as a Spark user knows them: a condition, an exception class and a place in the query.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Origin;

/// Each line is a SQLSTATE and conditions that have it.
const SQL_STATES: &str = include_str!("sql_states.txt");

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
        if !self.origin.is_known() {
            self.origin = origin;
        }
        self
    }

    /// A subcondition has its parent's state, unless it has its own.
    pub fn sql_state(&self) -> Option<&'static str> {
        let state_of = |condition: &str| {
            SQL_STATES.lines().find(|line| line.split(' ').any(|known| known == condition))?.split(' ').next()
        };
        state_of(&self.condition).or_else(|| state_of(self.condition.split_once('.')?.0))
    }
}

impl fmt::Display for SparkError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.condition.is_empty() {
            write!(f, "[{}] ", self.condition)?;
        }
        f.write_str(&self.message)?;
        if let Some(state) = self.sql_state() {
            write!(f, " SQLSTATE: {state}")?;
        }
        if let Origin { line: line @ 1.., position, .. } = self.origin {
            write!(f, " (line {line}, pos {position})")?;
        }
        self.origin.context().map_or(Ok(()), |context| write!(f, "\n{context}"))
    }
}

impl std::error::Error for SparkError {}

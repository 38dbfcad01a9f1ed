//! Carries Spark's errors through DataFusion and Arrow.

use std::error::Error;

use datafusion::error::DataFusionError;
use firesteel_plan::{ErrorClass, Result, SparkError};

pub fn external(error: SparkError) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The [`SparkError`] inside `error`, however it was wrapped, or else `error`'s own words.
pub fn spark_error(error: DataFusionError) -> SparkError {
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<SparkError>()) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::NotImplemented(what) => SparkError::unsupported(format!("this query ({what})")),
        root => SparkError::new(ErrorClass::Spark, "", root.strip_backtrace()),
    }
}

/// Turns the result of a DataFusion or Arrow call into one of ours.
pub trait OrSpark<T> {
    fn or_spark(self) -> Result<T>;
}

impl<T, E: Into<DataFusionError>> OrSpark<T> for Result<T, E> {
    fn or_spark(self) -> Result<T> {
        self.map_err(|error| spark_error(error.into()))
    }
}

/// A `DATATYPE_MISMATCH` of the given subcondition.
pub fn mismatch(kind: &str, message: impl Into<String>) -> SparkError {
    SparkError::analysis(format!("DATATYPE_MISMATCH.{kind}"), message)
}

/// The cure for an error that only ANSI mode raises. `instead` is the function that gives null in its place.
pub(crate) fn cure(instead: &str) -> String {
    format!("Use `{instead}` to get NULL instead, or set spark.sql.ansi.enabled to false.")
}

/// An overflow that is an error in every mode.
pub(crate) fn overflow(what: &str) -> SparkError {
    SparkError::arithmetic("ARITHMETIC_OVERFLOW", format!("The result is too large for {what}."))
}

//! What ORC and Avro share: checks of types, and a query's columns as found among those of one file.

use std::io;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType as Arrow;
use firesteel_functions::types::{TypeClass, to_arrow};
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use firesteel_runtime::storage;

use crate::fit::{Fit, Matching};
use crate::leniency::damaged;

pub struct Selection {
    /// The positions of the file's columns that have to be decoded.
    pub stored: Vec<usize>,
    /// For each wanted column, its position among those, and its type.
    wanted: Vec<(Option<(usize, Fit)>, Arrow)>,
}

impl Selection {
    pub fn new<'a>(
        own: &[StructField],
        wanted: impl Iterator<Item = &'a StructField>,
        matching: Matching,
    ) -> Result<Self> {
        let wanted = wanted.map(|field| Ok((Fit::field(own, field, matching)?, to_arrow(&field.data_type))));
        let mut wanted = wanted.collect::<Result<Vec<_>>>()?;
        let mut stored: Vec<usize> = wanted.iter().filter_map(|(found, _)| Some(found.as_ref()?.0)).collect();
        stored.sort_unstable();
        stored.dedup();
        for (at, _) in wanted.iter_mut().filter_map(|(found, _)| found.as_mut()) {
            *at = stored.partition_point(|other| other < at);
        }
        Ok(Self { stored, wanted })
    }

    /// The wanted columns, given the decoded ones.
    pub fn apply(&self, decoded: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let column = |(found, to): &(Option<(usize, Fit)>, Arrow)| match found {
            Some((at, fit)) => fit.apply(&decoded[*at], to),
            None => Ok(new_null_array(to, rows)),
        };
        self.wanted.iter().map(column).collect()
    }
}

/// Tells a fault in a file's contents from a failure to fetch them.
pub fn unreadable(path: &str, kind: &str, error: io::Error) -> firesteel_runtime::Error {
    if error.kind() == io::ErrorKind::InvalidData { damaged(kind, error) } else { storage::reading(path)(error) }
}

pub fn check_types(format: &str, schema: &StructType, is_lacking: fn(&DataType) -> bool) -> Result<()> {
    let lacking = schema.fields.iter().find(|field| field.data_type.contains(is_lacking));
    lacking.map_or(Ok(()), |field| Err(crate::unsupported_type(format, field)))
}

/// Neither format is written with a struct that has no fields.
pub fn check_structs(schema: &StructType) -> Result<()> {
    let is_empty = |inner: &DataType| matches!(inner, DataType::Struct(inner) if inner.fields.is_empty());
    schema.fields.iter().find(|field| field.data_type.contains(is_empty)).map_or(Ok(()), |field| {
        let message = format!("`{}` holds a struct with no fields. Drop it.", field.name);
        Err(SparkError::analysis("EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE", message))
    })
}

//! The hidden columns that tell where a row was read: `_metadata`, and those behind `input_file_name` and its kin.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray, StructArray, TimestampMicrosecondArray};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use firesteel_functions::node::FILE_METADATA;
use firesteel_functions::types::to_arrow_schema;
use firesteel_physical::{BLOCK_LENGTH, BLOCK_START, FILE_NAME};
use firesteel_plan::{DataType, StructField};
use firesteel_runtime::storage::{self, Split};
use serde::{Deserialize, Serialize};

use crate::index::split_name;

const FIELDS: [(&str, DataType); 7] = [
    ("file_path", DataType::String),
    ("file_name", DataType::String),
    ("file_size", DataType::Long),
    ("file_block_start", DataType::Long),
    ("file_block_length", DataType::Long),
    ("file_modification_time", DataType::Timestamp),
    ("row_index", DataType::Long),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hidden {
    FileName,
    BlockStart,
    BlockLength,
    Metadata { has_row_index: bool },
}

/// A split, and when its file was modified.
pub type Place<'a> = (&'a Split, i64);

impl Hidden {
    pub fn all(has_row_index: bool) -> [Self; 4] {
        [Self::FileName, Self::BlockStart, Self::BlockLength, Self::Metadata { has_row_index }]
    }

    pub fn field(self) -> StructField {
        let (name, data_type) = match self {
            Self::FileName => (FILE_NAME, DataType::String),
            Self::BlockStart => (BLOCK_START, DataType::Long),
            Self::BlockLength => (BLOCK_LENGTH, DataType::Long),
            Self::Metadata { has_row_index } => (FILE_METADATA, DataType::Struct(fields(has_row_index).collect())),
        };
        StructField::new(name, data_type, false)
    }

    /// A row for each of `places`, whose row index is 0.
    pub fn column(self, places: &[Place]) -> Result<ArrayRef, ArrowError> {
        let text = |of: fn(String) -> String| -> ArrayRef {
            Arc::new(StringViewArray::from_iter_values(places.iter().map(|(split, _)| of(storage::uri(&split.path)))))
        };
        let number = |of: fn(&Split) -> u64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(places.iter().map(|(split, _)| of(split) as i64)))
        };
        Ok(match self {
            Self::FileName => text(|uri| uri),
            Self::BlockStart => number(|split| split.start),
            Self::BlockLength => number(|split| split.end - split.start),
            Self::Metadata { has_row_index } => {
                let modified = TimestampMicrosecondArray::from_iter_values(places.iter().map(|(_, time)| *time));
                let mut columns = vec![
                    text(|uri| uri.strip_prefix("file://").map_or_else(|| uri.clone(), |path| format!("file:{path}"))),
                    text(|uri| split_name(&uri).1.to_owned()),
                    number(|split| split.size),
                    Self::BlockStart.column(places)?,
                    Self::BlockLength.column(places)?,
                    Arc::new(modified.with_timezone("UTC")),
                ];
                columns.extend(has_row_index.then(|| number(|_| 0)));
                let nullable = fields(has_row_index).map(|field| StructField { nullable: true, ..field });
                Arc::new(StructArray::try_new(to_arrow_schema(&nullable.collect::<Vec<_>>()).fields, columns, None)?)
            }
        })
    }
}

fn fields(has_row_index: bool) -> impl Iterator<Item = StructField> {
    let fields = FIELDS.into_iter().take(FIELDS.len() - usize::from(!has_row_index));
    fields.map(|(name, data_type)| StructField::new(name, data_type, false))
}

/// Whether the hidden columns that `condition` reads are the same throughout a file.
pub fn is_about_whole_files(condition: &Expr) -> bool {
    let is_constant = |position: &Expr| {
        let name = position.as_literal().and_then(|position| FIELDS.get(position.to_string().parse::<usize>().ok()?));
        name.is_some_and(|(name, _)| !name.contains("block") && *name != "row_index")
    };
    let walk = condition.apply(|expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) if firesteel_functions::kernel_name(call) == Some("$field") => {
                match &call.args[..] {
                    [Expr::Column(_), position, ..] if is_constant(position) => TreeNodeRecursion::Jump,
                    _ => TreeNodeRecursion::Continue,
                }
            }
            Expr::Column(column) if [BLOCK_START, BLOCK_LENGTH, FILE_METADATA].contains(&column.name()) => {
                TreeNodeRecursion::Stop
            }
            _ => TreeNodeRecursion::Continue,
        })
    });
    walk.is_ok_and(|end| end != TreeNodeRecursion::Stop)
}

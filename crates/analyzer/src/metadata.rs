//! The hidden column `_metadata` of files.
//!
//! Hardly any query names it, so it is carried through the plan only in a second analysis, after a first that missed it.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScanBuilder, ident};
use firesteel_functions::error::OrSpark;
use firesteel_functions::node::FILE_METADATA;
use firesteel_functions::types::from_arrow;
use firesteel_plan::{DataType, Result, StructField};

use crate::catalog::HiddenColumns;
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::scope::{Found, Scope};
use crate::{Analyzer, Table};

const NAME: &str = "_metadata";

/// The scan of a table of files, perhaps under the projection that makes it a stored table, with one more column.
fn exposed(plan: &LogicalPlan, is_top: bool) -> Result<Option<LogicalPlan>> {
    Ok(match plan {
        LogicalPlan::TableScan(scan) if let Ok(at) = scan.source.schema().index_of(FILE_METADATA) => {
            let projection = scan.projection.iter().flatten().copied().chain([at]).collect();
            let scan = TableScanBuilder::new(scan.table_name.clone(), scan.source.clone());
            Some(LogicalPlan::TableScan(scan.with_projection(Some(projection)).build().or_spark()?))
        }
        LogicalPlan::Projection(Projection { expr, input, .. })
            if is_top && let Some(input) = exposed(input, false)? =>
        {
            let columns: Vec<Expr> = expr.iter().cloned().chain([ident(FILE_METADATA)]).collect();
            Some(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(input)).or_spark()?))
        }
        _ => None,
    })
}

impl Analyzer<'_> {
    /// A name that was not found may be that of the column, which takes more underscores if the files have their own.
    pub(crate) fn note_missed(&self, name: &[String]) {
        let may_be_meant = |part: &String| part.to_lowercase().ends_with(NAME) || part == FILE_METADATA;
        self.missed_metadata.update(|missed| missed || name.iter().any(may_be_meant));
    }

    pub(crate) fn stored(&self, mut table: Table) -> Result<Resolved> {
        let is_wanted = self.hidden_columns == HiddenColumns::Needed;
        let Some(plan) = is_wanted.then(|| exposed(&table.plan, true)).transpose()?.flatten() else {
            return Resolved::from_table(table);
        };
        let mut data_type = from_arrow(plan.schema().field(table.schema.len()).data_type())?;
        if let DataType::Struct(parts) = &mut data_type {
            parts.fields.iter_mut().for_each(|part| part.nullable = false);
        }
        let mut name = NAME.to_owned();
        while table.schema.iter().any(|field| self.binder.same_name(&field.name, &name)) {
            name.insert(0, '_');
        }
        let metadata = Some(format!(r#"{{"__file_source_metadata_col":true,"__metadata_col":"{NAME}"}}"#));
        table.schema.push(StructField { metadata, ..StructField::new(name, data_type, false) });
        let mut resolved = Resolved::from_table(Table { plan, ..table })?;
        resolved.metadata.extend(resolved.output.pop_back());
        Ok(resolved)
    }

    /// `df.metadataColumn` gives the name [`FILE_METADATA`], which finds the column whatever it is called.
    pub(crate) fn find_metadata(&self, scope: Scope, name: &[String], plan_id: Option<i64>) -> Result<Option<Found>> {
        let is_of_frame =
            |own: &&Arc<Attribute>| plan_id.is_none_or(|id| scope.input.metadata_uses.contains(&(id, own.id)));
        let columns: Attributes = scope.input.metadata.iter().filter(is_of_frame).cloned().collect();
        match columns.front() {
            Some(first) if name == [FILE_METADATA] => self.find(&columns, &[first.name().to_owned()], 0),
            _ => self.find(&columns, name, 0),
        }
    }
}

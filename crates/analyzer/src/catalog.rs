//! What the session supplies, and what it is shown.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use firesteel_functions::chain::Step;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Assignment, Typed, check_nullability};
use firesteel_plan::{
    DataType, Expr, Literal, PythonUdf, Relation, Result, Routine, SparkError, StructField, StructType,
};

use crate::resolved::Resolved;
use crate::scope::{Scope, quoted};
use crate::select::Item;
use crate::{Analyzer, Table};

/// What a query's names mean, such as its aliases and the columns that it dropped. Stored rows have none.
#[derive(Default)]
pub struct Names(pub(crate) Option<Resolved>);

/// What only the session knows.
pub trait Catalog {
    /// A view or table, with its full name last.
    fn table(&self, name: &[String]) -> Result<Option<(Table, Names, Vec<String>)>>;

    /// The rows of files, of an RDD, or that the client sent.
    fn source(&self, relation: &Relation) -> Result<(Table, Names)>;

    /// A plan that reads the relation from the cache, if it or one of the same meaning is persisted.
    fn cached(&self, relation: &Relation, candidate: Candidate) -> Result<Option<LogicalPlan>>;

    /// Counts one more relation of the query, through however many views, and refuses one too many.
    fn count_relation(&self) -> Result<()>;

    fn function(&self, name: &str) -> Option<Arc<PythonUdf>>;

    fn routine(&self, name: &[String]) -> Result<Option<Arc<Routine>>>;

    fn variable(&self, name: &str) -> Option<Typed>;

    /// Runs a plan whose rows decide the schema of another, as the values of a pivot do.
    fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>>;
}

/// A relation that has just been analysed.
#[derive(Clone, Copy)]
pub struct Candidate<'a>(pub(crate) &'a Resolved);

impl<'a> Candidate<'a> {
    pub fn plan(self) -> &'a LogicalPlan {
        &self.0.plan
    }

    /// Columns that are yet to be added to the plan, in order.
    pub fn pending(self) -> impl DoubleEndedIterator<Item = &'a Arc<Step>> {
        self.0.pending.iter()
    }

    /// Those of the plan's and the pending columns that it shows.
    pub fn columns(self) -> impl ExactSizeIterator<Item = (&'a str, &'a DataType)> {
        self.0.output.iter().map(|attribute| (attribute.column.as_str(), attribute.data_type()))
    }
}

/// A filter or a sort can name a column that a projection dropped, which the cached projection does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HiddenColumns {
    Kept,
    Lost,
    /// The query failed without them, so a relation that has any is not read from the cache. Files then
    /// have `_metadata`.
    Needed,
}

impl Analyzer<'_> {
    pub(crate) fn with_cache(&mut self, relation: &Relation, resolved: Resolved) -> Result<Resolved> {
        let hides = !resolved.dropped.is_empty() || !resolved.merged.is_empty() || !resolved.metadata.is_empty();
        if hides && self.hidden_columns == HiddenColumns::Needed {
            return Ok(resolved);
        }
        match self.catalog.cached(relation, Candidate(&resolved))? {
            Some(plan) if !self.is_correlated(&resolved.plan) => {
                if hides {
                    self.hidden_columns = HiddenColumns::Lost;
                }
                resolved.read_from(plan)
            }
            _ => Ok(resolved),
        }
    }

    pub(crate) fn may_have_lost_column(&self, error: &SparkError) -> bool {
        (self.hidden_columns == HiddenColumns::Lost || self.missed_metadata.get())
            && error.class == firesteel_plan::ErrorClass::Analysis
    }

    pub(crate) fn catalog_table(&self, name: &[String]) -> Result<Resolved> {
        let home = self.calls.last().and_then(|call| call.routine.database.clone()).filter(|_| name.len() == 1);
        let missing =
            || SparkError::analysis("TABLE_OR_VIEW_NOT_FOUND", format!("There is no table or view {}.", quoted(name)));
        let (table, Names(query), qualifier) =
            self.catalog.table(&Vec::from_iter(home.into_iter().chain(name.to_vec())))?.ok_or_else(missing)?;
        let mut resolved = self.stored(table)?;
        if let Some(query) = query {
            for (own, inner) in resolved.output.iter_mut().zip(&query.output) {
                *own = own.with(|own| own.id = inner.id);
            }
            resolved.lineage = query.behind_view().lineage;
        }
        Ok(resolved.qualified(&qualifier))
    }

    pub(crate) fn source(&self, relation: &Relation) -> Result<Resolved> {
        match self.catalog.source(relation)? {
            (_, Names(Some(query))) => Ok(query.behind_view()),
            (table, _) => self.stored(table),
        }
    }

    pub(crate) fn keywords(&mut self) -> Result<Resolved> {
        let row = |keyword| vec![Expr::string(keyword), Literal::Boolean(false).into()];
        let rows = self.values(&Vec::from_iter(include_str!("keywords.txt").split_whitespace().map(row)))?;
        crate::columns::to_df(rows, &["keyword".into(), "reserved".into()])
    }

    /// `DataFrame.to`
    pub(crate) fn reconcile(&mut self, input: Resolved, schema: &StructType) -> Result<Resolved> {
        let item = |field: &StructField| {
            if field.data_type.without_lengths() != field.data_type {
                let message = "A DataFrame has no columns of CHAR or VARCHAR. Use STRING.";
                return Err(SparkError::analysis("UNSUPPORTED_CHAR_OR_VARCHAR_AS_STRING", message));
            }
            let name = std::slice::from_ref(&field.name);
            let (value, metadata) = match self.find(&input.output, name, 0)? {
                Some((attribute, _)) => (attribute.typed(), attribute.field.metadata.clone()),
                None if field.nullable => (Typed::null(&DataType::Null)?, None),
                None => return Err(self.unresolved(Scope::of(&input), name, None)),
            };
            check_nullability(value.nullable, field.nullable, &field.name)?;
            let value = self.binder.with_mode(firesteel_functions::cast::Mode::Ansi).assign(
                value,
                field,
                Assignment::Reconcile,
            )?;
            Ok(Item { metadata: field.metadata.clone().or(metadata), ..Item::named(value, &field.name) })
        };
        let items = schema.fields.iter().map(item).collect::<Result<_>>()?;
        self.project(input, items)
    }
}

//! A relation whose names are resolved.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use firesteel_functions::Typed;
use firesteel_functions::chain::Step;
use firesteel_functions::padding::{char_length, hide_lengths};
use firesteel_plan::{DataType, Result, StructField};

use crate::Table;
use crate::plans::{self, fresh, next_id};

/// A column as Spark sees it.
#[derive(Clone, Debug)]
pub struct Attribute {
    /// Stays the same while the column is passed on, and changes with an alias.
    pub id: u64,
    /// The DataFusion column that holds the values. Several attributes may share one.
    pub column: String,
    pub field: StructField,
    /// The table or alias that it belongs to.
    pub qualifier: Vec<String>,
}

pub type Attributes = Vec<Arc<Attribute>>;

#[derive(Clone)]
pub struct Resolved {
    pub plan: LogicalPlan,
    /// Columns that `withColumn` has yet to add to the plan, in order.
    pub pending: Vec<Arc<Step>>,
    pub output: Attributes,
    /// The keys that a `USING` join hid. Only a qualified name reaches them.
    pub merged: Attributes,
    /// What the projections beneath dropped, nearest first. Filters and sorts still see it.
    pub dropped: VecDeque<Attributes>,
    /// The output of each DataFrame that this one was made from, by its plan id. The id of one that was read
    /// through a view has its bits inverted.
    pub lineage: Vec<(i64, Arc<Attributes>)>,
}

impl Attribute {
    pub fn new(column: String, field: StructField) -> Arc<Self> {
        Arc::new(Self { id: next_id(), column, field, qualifier: vec![] })
    }

    /// An attribute with a DataFusion column that is yet to be made.
    pub fn fresh(field: StructField) -> Arc<Self> {
        Self::new(fresh(&field.name), field)
    }

    pub fn name(&self) -> &str {
        &self.field.name
    }

    pub fn data_type(&self) -> &DataType {
        &self.field.data_type
    }

    pub fn typed(&self) -> Typed {
        let typed = Typed::new(ident(&self.column), self.data_type().clone(), self.field.nullable);
        Typed {
            sql: self.name().to_owned(),
            name: Some(self.name().to_owned()),
            char_length: char_length(&self.field),
            ..typed
        }
    }

    /// A copy with changes, which is still the same attribute.
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Arc<Self> {
        let mut copy = self.clone();
        change(&mut copy);
        Arc::new(copy)
    }

    pub fn renamed(&self, name: &str) -> Arc<Self> {
        Self::new(self.column.clone(), StructField { name: name.to_owned(), ..self.field.clone() })
    }
}

impl Resolved {
    /// Carrying every dropped column through a long chain of projections would make planning cubic.
    const MAX_DROPPED: usize = 32;

    pub fn new(plan: LogicalPlan, output: Attributes) -> Self {
        Self { plan, output, pending: vec![], merged: vec![], dropped: VecDeque::new(), lineage: vec![] }
    }

    pub fn from_table(table: Table) -> Result<Self> {
        let output: Attributes = table.schema.into_iter().map(hide_lengths).map(Attribute::fresh).collect();
        Ok(Self::new(rename_to(table.plan, &output)?, output))
    }

    pub fn into_table(self) -> Result<Table> {
        let mut seen = HashSet::new();
        let columns = self.output.iter().map(|attribute| {
            let name = if seen.insert(&attribute.column) { attribute.column.clone() } else { fresh(attribute.name()) };
            (ident(&attribute.column), name)
        });
        let plan = plans::select(self.plan, columns.collect())?;
        Ok(Table { schema: self.output.iter().map(|attribute| attribute.field.clone()).collect(), plan })
    }

    /// The same relation, from a plan that has just the columns of `output`, in order.
    pub fn read_from(self, plan: LogicalPlan) -> Result<Self> {
        Ok(Self { plan: rename_to(plan, &self.output)?, pending: vec![], ..self }.sealed())
    }

    /// Forgets the columns that are not in the output.
    pub fn sealed(self) -> Self {
        Self { merged: vec![], dropped: VecDeque::new(), ..self }
    }

    /// The DataFrames within a view lend their columns to `df.column` only if nothing else does.
    pub fn behind_view(mut self) -> Self {
        let shown: HashSet<_> = self.output.iter().map(|attribute| attribute.id).collect();
        self.lineage.retain(|(_, output)| output.iter().any(|attribute| shown.contains(&attribute.id)));
        self.lineage.iter_mut().for_each(|(id, _)| *id = (*id).min(!*id));
        self
    }

    /// The output of each use of a DataFrame.
    pub fn uses_of(&self, plan_id: i64) -> impl Iterator<Item = &Attributes> {
        let wanted = if self.lineage.iter().any(|(id, _)| *id == plan_id) { plan_id } else { !plan_id };
        self.lineage.iter().filter(move |(id, _)| *id == wanted).map(|(_, output)| &**output)
    }

    /// The first column of the output that is the same column of the same DataFrame as this one. There can be another
    /// after a join of two DataFrames that have a common ancestor.
    pub fn first_twin(&self, attribute: &Attribute) -> Option<&Arc<Attribute>> {
        let frames = || self.lineage.iter().map(|(id, output)| ((*id).max(!*id), output));
        let (origin, at) =
            frames().find_map(|(id, output)| Some((id, output.iter().position(|own| own.id == attribute.id)?)))?;
        let twins: HashSet<_> =
            frames().filter(|(id, _)| *id == origin).filter_map(|(_, output)| Some(output.get(at)?.id)).collect();
        self.output.iter().find(|own| twins.contains(&own.id))
    }

    pub fn map_plan(self, change: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { plan: change(self.plan)?, ..self })
    }

    /// Shows other attributes of the same plan.
    pub fn with_output(mut self, output: Attributes) -> Self {
        let kept: HashSet<_> = output.iter().map(|attribute| attribute.id).collect();
        let mut gone = std::mem::replace(&mut self.output, output);
        gone.retain(|attribute| !kept.contains(&attribute.id));
        if !gone.is_empty() {
            self.dropped.push_front(gone);
            self.dropped.truncate(Self::MAX_DROPPED);
        }
        self
    }

    pub fn qualified(mut self, qualifier: &[String]) -> Self {
        self.output =
            self.output.iter().map(|attribute| attribute.with(|own| own.qualifier = qualifier.to_vec())).collect();
        self.sealed()
    }

    /// The DataFusion columns that something may still refer to.
    pub fn live_columns(&self) -> HashSet<String> {
        let attributes = self.output.iter().chain(&self.merged).chain(self.dropped.iter().flatten());
        attributes.map(|attribute| attribute.column.clone()).collect()
    }
}

fn rename_to(plan: LogicalPlan, output: &Attributes) -> Result<LogicalPlan> {
    let mut seen = HashSet::new();
    let columns =
        plan.schema().columns().into_iter().zip(output).filter(|(_, attribute)| seen.insert(&attribute.column));
    let columns = columns.map(|(column, attribute)| (Expr::Column(column), attribute.column.clone())).collect();
    plans::select(plan, columns)
}

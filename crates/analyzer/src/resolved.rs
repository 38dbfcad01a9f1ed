//! A relation whose names are resolved.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use firesteel_functions::Typed;
use firesteel_functions::chain::Step;
use firesteel_functions::padding::{char_length, hide_lengths};
use firesteel_plan::{DataType, Result, StructField};
use imbl::{OrdMap, OrdSet, Vector};

use crate::Table;
pub use crate::attributes::Attributes;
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

/// Cheap to clone, however many columns and ancestors it has.
#[derive(Clone)]
pub struct Resolved {
    pub plan: LogicalPlan,
    /// Columns that `withColumn` has yet to add to the plan, in order.
    pub pending: Vector<Arc<Step>>,
    pub output: Attributes,
    /// The keys that a `USING` join hid. Only a qualified name reaches them.
    pub merged: Attributes,
    /// The `_metadata` columns of the files beneath.
    pub metadata: Attributes,
    /// The plan id of each DataFrame that had one of those, with the column's id.
    pub metadata_uses: OrdSet<(i64, u64)>,
    /// What the projections beneath dropped, nearest first. Filters and sorts still see it.
    pub dropped: VecDeque<Attributes>,
    /// The output of each use of a DataFrame that this one was made from, by its plan id, which is greater than its
    /// ancestors'. The id of one that was read through a view has its bits inverted.
    pub lineage: OrdMap<i64, Vector<Arc<Attributes>>>,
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
        let (pending, merged, metadata, metadata_uses, dropped, lineage) = Default::default();
        Self { plan, output, pending, merged, metadata, metadata_uses, dropped, lineage }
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
        Ok(Self { plan: rename_to(plan, &self.output)?, pending: Vector::new(), ..self }.sealed())
    }

    /// Forgets the columns that are not in the output.
    pub fn sealed(self) -> Self {
        Self { merged: Attributes::default(), metadata: Attributes::default(), dropped: VecDeque::new(), ..self }
    }

    /// The DataFrames within a view lend their columns to `df.column` only if nothing else does.
    pub fn behind_view(mut self) -> Self {
        let shown: HashSet<_> = self.output.iter().map(|attribute| attribute.id).collect();
        let inner = std::mem::take(&mut self.lineage);
        for (id, output) in uses(&inner).filter(|(_, output)| output.iter().any(|own| shown.contains(&own.id))) {
            self.add_use(id.min(!id), output.clone());
        }
        self
    }

    pub fn add_use(&mut self, plan_id: i64, output: impl Into<Arc<Attributes>>) {
        self.lineage.entry(plan_id).or_default().push_back(output.into());
    }

    /// Has the hidden keys and the ancestors of both sides of a join, and the plan of the left one.
    pub fn beside(&self, right: &Self) -> Self {
        let both = |left: &Attributes, right: &Attributes| left.iter().chain(right).cloned().collect();
        let mut joined = Self::new(self.plan.clone(), both(&self.output, &right.output));
        (joined.merged, joined.lineage) = (both(&self.merged, &right.merged), self.lineage.clone());
        joined.metadata = both(&self.metadata, &right.metadata);
        joined.metadata_uses = self.metadata_uses.clone().union(right.metadata_uses.clone());
        uses(&right.lineage).for_each(|(id, output)| joined.add_use(id, output.clone()));
        joined
    }

    /// The output of each use of a DataFrame.
    pub fn uses_of(&self, plan_id: i64) -> impl Iterator<Item = &Attributes> {
        self.lineage.get(&plan_id).or(self.lineage.get(&!plan_id)).into_iter().flatten().map(|output| &**output)
    }

    /// The first column of the output that is the same column of the same DataFrame as this one. There can be another
    /// after a join of two DataFrames that have a common ancestor.
    pub fn first_twin(&self, attribute: &Attribute) -> Option<&Arc<Attribute>> {
        let frames = || uses(&self.lineage).map(|(id, output)| (id.max(!id), output));
        let (origin, output) =
            frames().filter(|(_, output)| output.with_id(attribute.id).is_some()).min_by_key(|(id, _)| *id)?;
        let at = output.iter().position(|own| own.id == attribute.id)?;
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
        self.with_dropped(gone)
    }

    pub fn with_dropped(mut self, gone: Attributes) -> Self {
        if !gone.is_empty() {
            self.dropped.push_front(gone);
            self.dropped.truncate(Self::MAX_DROPPED);
        }
        self
    }

    pub fn qualified(self, qualifier: &[String]) -> Self {
        let [output, metadata] = [&self.output, &self.metadata].map(|attributes| {
            attributes.iter().map(|attribute| attribute.with(|own| own.qualifier = qualifier.to_vec())).collect()
        });
        Self { output, metadata, ..self.sealed() }
    }

    /// The DataFusion columns that something may still refer to.
    pub fn live_columns(&self) -> HashSet<String> {
        let attributes =
            self.output.iter().chain(&self.merged).chain(&self.metadata).chain(self.dropped.iter().flatten());
        attributes.map(|attribute| attribute.column.clone()).collect()
    }
}

fn uses(lineage: &OrdMap<i64, Vector<Arc<Attributes>>>) -> impl Iterator<Item = (i64, &Arc<Attributes>)> {
    lineage.iter().flat_map(|(&id, outputs)| outputs.iter().map(move |output| (id, output)))
}

fn rename_to(plan: LogicalPlan, output: &Attributes) -> Result<LogicalPlan> {
    let mut seen = HashSet::new();
    let columns =
        plan.schema().columns().into_iter().zip(output).filter(|(_, attribute)| seen.insert(&attribute.column));
    let columns = columns.map(|(column, attribute)| (Expr::Column(column), attribute.column.clone())).collect();
    plans::select(plan, columns)
}

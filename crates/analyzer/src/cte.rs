//! Common table expressions. Each is analysed at each use, so that each use has columns of its own.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{LogicalPlan, ident};
use firesteel_functions::node::{NodeKind, Recursion, SparkNode};
use firesteel_functions::types::to_arrow;
use firesteel_plan::{
    ErrorClass, Recursive, Relation, RelationKind, Result, SetOperation, SetOperator, SparkError, StructField,
};

use crate::outer::Outer;
use crate::resolved::{Attribute, Attributes, Resolved};
use crate::subquery::not_allowed;
use crate::{Analyzer, columns, leaves, plans};

pub struct Definition {
    name: String,
    meaning: Meaning,
    is_used: Cell<bool>,
    /// The definitions and the outer queries that it can see.
    earlier: Option<Rc<Definition>>,
    outer: Vec<Rc<Outer>>,
}

enum Meaning {
    Query(Arc<Relation>),
    /// The name of a recursive definition, within it: the rows of the step before. Its anchor gives the columns.
    PreviousStep {
        id: u64,
        fields: OnceCell<Vec<StructField>>,
    },
}

impl Analyzer<'_> {
    fn define(&mut self, name: &str, meaning: Meaning) -> Rc<Definition> {
        let (earlier, outer) = (self.definitions.take(), self.outer.clone());
        let definition = Definition { name: name.to_owned(), meaning, is_used: Cell::new(false), earlier, outer };
        self.definitions.insert(Rc::new(definition)).clone()
    }

    pub(crate) fn with_definitions(
        &mut self,
        definitions: &[(String, Arc<Relation>)],
        body: impl FnOnce(&mut Self) -> Result<Resolved>,
    ) -> Result<Resolved> {
        let saved = self.definitions.clone();
        let own: Vec<_> =
            definitions.iter().map(|(name, query)| self.define(name, Meaning::Query(query.clone()))).collect();
        let resolved = body(self);
        self.definitions = saved;
        let resolved = resolved?;
        // A mistake in a definition that nothing uses is still one.
        for unused in own.iter().rev().filter(|definition| !definition.is_used.get()) {
            self.use_definition(unused)?;
        }
        Ok(resolved)
    }

    /// The rows of the definition that has this name, if there is one.
    pub(crate) fn defined(&mut self, name: &[String]) -> Result<Option<Resolved>> {
        let mut definitions = std::iter::successors(self.definitions.clone(), |definition| definition.earlier.clone());
        let found = definitions.find(|own| matches!(name, [name] if self.binder.same_name(name, &own.name)));
        found.map(|definition| self.use_definition(&definition)).transpose()
    }

    fn use_definition(&mut self, definition: &Definition) -> Result<Resolved> {
        definition.is_used.set(true);
        match &definition.meaning {
            Meaning::Query(query) => {
                let definitions = std::mem::replace(&mut self.definitions, definition.earlier.clone());
                let outer = std::mem::replace(&mut self.outer, definition.outer.clone());
                let resolved = self.relation(query);
                (self.definitions, self.outer) = (definitions, outer);
                resolved
            }
            Meaning::PreviousStep { id, fields } => {
                let fields = fields.get().ok_or_else(|| {
                    let name = &definition.name;
                    let message = format!("`{name}` must be a UNION ALL of which only the last query reads `{name}`.");
                    SparkError::analysis("INVALID_RECURSIVE_CTE", message)
                })?;
                let nullable = |field: &StructField| Attribute::fresh(StructField { nullable: true, ..field.clone() });
                leaf(NodeKind::PreviousStep { id: *id }, fields.iter().map(nullable).collect())
            }
        }
    }

    pub(crate) fn recursive(&mut self, recursive: &Recursive) -> Result<Resolved> {
        let own = self.define(&recursive.name, Meaning::PreviousStep { id: plans::next_id(), fields: OnceCell::new() });
        let resolved = self.recursive_body(recursive, &recursive.query, &own);
        self.definitions = own.earlier.clone();
        resolved
    }

    fn recursive_body(&mut self, recursive: &Recursive, query: &Relation, own: &Definition) -> Result<Resolved> {
        let rename = |resolved| match &recursive.columns {
            Some(names) => columns::to_df(resolved, names),
            None => Ok(resolved),
        };
        let (union, id, fields) = match (&query.kind, &own.meaning) {
            (RelationKind::With { input, definitions }, _) => {
                return self.with_definitions(definitions, |this| this.recursive_body(recursive, input, own));
            }
            (
                RelationKind::SetOperation(union @ SetOperation { operator: SetOperator::Union, .. }),
                Meaning::PreviousStep { id, fields },
            ) => (union, *id, fields),
            _ => return rename(self.relation(query)?),
        };
        let anchor = rename(self.relation(&union.left)?)?;
        fields.get_or_init(|| anchor.output.iter().map(|attribute| attribute.field.clone()).collect());
        let step = self.relation(&union.right)?;
        if !own.is_used.get() {
            return self.combine(anchor, step, union);
        } else if !union.all {
            let message = "A recursive definition needs UNION ALL, not UNION.";
            return Err(SparkError::analysis("UNION_NOT_SUPPORTED_IN_RECURSIVE_CTE", message));
        } else if self.is_correlated(&anchor.plan) || self.is_correlated(&step.plan) {
            return Err(not_allowed(
                "ACCESSING_OUTER_QUERY_COLUMN_IS_NOT_ALLOWED",
                "A recursive definition cannot use an outer column.",
            ));
        }
        let mut spine = std::iter::successors(Some(&step.plan), |plan| plan.inputs().first().copied());
        if let Some(aggregate) =
            spine.find(|plan| matches!(plan, LogicalPlan::Aggregate(node) if !node.aggr_expr.is_empty()))
        {
            self.no_recursion(aggregate, "under an aggregate")?;
        }
        crate::set_operation::same_width(anchor.output.len(), step.output.len())?;
        let (mut output, mut next) = (Attributes::default(), vec![]);
        for (first, later) in anchor.output.iter().zip(&step.output) {
            let common = self.binder.wider_type(first.data_type(), later.data_type());
            let common = common.filter(|common| to_arrow(common) == to_arrow(first.data_type())).ok_or_else(|| {
                let (name, first, later) = (first.name(), first.data_type().sql(), later.data_type().sql());
                let message =
                    format!("`{name}` starts as {first}, but the recursion makes it {later}. Cast one of them.");
                SparkError::new(ErrorClass::Spark, "CANNOT_MERGE_INCOMPATIBLE_DATA_TYPE", message)
            })?;
            next.push(self.binder.cast(later.typed(), &common)?.expr);
            output.push_back(Attribute::fresh(StructField::new(
                first.name(),
                common,
                first.field.nullable || later.field.nullable,
            )));
        }
        let names = || output.iter().map(|attribute| attribute.column.clone());
        let first = anchor.output.iter().map(|attribute| ident(&attribute.column));
        let recursion = Recursion {
            id,
            anchor: plans::select(anchor.plan, first.zip(names()).collect())?,
            step: plans::select(step.plan, next.into_iter().zip(names()).collect())?,
            max_level: recursive.max_level,
        };
        leaf(NodeKind::Recursion(Arc::new(recursion)), output)
    }

    /// Refuses a plan that reads the step before, in a `place` where one step's rows do not suffice.
    pub(crate) fn no_recursion(&self, plan: &LogicalPlan, place: &str) -> Result<()> {
        let is_step = |plan: &LogicalPlan| Ok(matches!(SparkNode::kind_of(plan), Some(NodeKind::PreviousStep { .. })));
        if self.definitions.is_some() && plan.exists(is_step).unwrap_or(false) {
            let message = format!("A recursive definition cannot read itself {place}.");
            return Err(SparkError::analysis("INVALID_RECURSIVE_REFERENCE.PLACE", message));
        }
        Ok(())
    }
}

fn leaf(kind: NodeKind, output: Attributes) -> Result<Resolved> {
    Ok(Resolved::new(SparkNode { kind, input: None, schema: leaves::schema(&output)? }.into(), output))
}

//! When two analysed plans mean the same, whatever their columns are called and however they were written.
//!
//! A plan's meaning is an id for its rows and an id for each column. An operator's id stands for its kind, its inputs'
//! ids, and its expressions with ids in place of names. A projection leaves the rows as they are, so renaming, reordering
//! and `SELECT *` change nothing. An id is a hash, but equal ids are checked to have equal keys. An operator that is not
//! known here means only itself.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore, ident};
use firesteel_analyzer::Candidate;
use firesteel_functions::error::{OrSpark, external};
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_physical::CachedTable;
use firesteel_plan::Result;

type Id = u64;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Meaning {
    rows: Id,
    columns: Vec<Id>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// One that is random, or tells a row's place, also depends on the rows.
    Value {
        expr: Box<Expr>,
        rows: Option<Id>,
    },
    Subquery(Meaning),
    /// A column that an operator passes on from one of its inputs.
    Passed {
        side: usize,
        column: Id,
    },
    /// The nth of the columns that an operator makes.
    Made {
        rows: Id,
        nth: usize,
    },
    Operator {
        details: String,
        kind: Option<NodeKind>,
        parts: Vec<Id>,
        made: Vec<arrow::datatypes::DataType>,
    },
    Provider(Address),
    Unknown(Box<LogicalPlan>),
}

/// It differs from one query to the next, so it is left out of the hash.
#[derive(PartialEq, Eq)]
struct Address(usize);

impl std::hash::Hash for Address {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// Only meanings from the same one of these can be compared.
#[derive(Default)]
pub(crate) struct Meanings {
    keys: HashMap<Id, Key>,
    /// Inputs are shared, so each is visited once, however many plans are built on it.
    known: HashMap<*const LogicalPlan, Rc<Meaning>>,
    /// The owners of those addresses.
    held: Vec<LogicalPlan>,
    /// Likewise, the columns that `withColumn` has yet to put into a plan.
    pending: HashMap<String, Id>,
}

type Scope<'a> = HashMap<&'a str, Id>;

impl Meanings {
    pub fn of_candidate(&mut self, candidate: Candidate) -> Result<Meaning> {
        let Meaning { rows, columns } = self.of(candidate.plan())?;
        let scope: Scope = names(candidate.plan()).zip(columns).collect();
        let new = candidate.pending().rev().take_while(|step| !self.pending.contains_key(step.field.name()));
        for step in Vec::from_iter(new).into_iter().rev() {
            let id = self.value(step.expr.clone(), &scope, rows)?;
            self.pending.insert(step.field.name().clone(), id);
        }
        let columns = candidate.columns().filter_map(|(name, _)| scope.get(name).or(self.pending.get(name)).copied());
        Ok(Meaning { rows, columns: columns.collect() })
    }

    pub fn of(&mut self, plan: &LogicalPlan) -> Result<Meaning> {
        self.held.push(plan.clone());
        let inputs = plan.inputs().into_iter().map(|input| self.of_input(input)).collect::<Result<Vec<_>>>()?;
        // The others may put null in a column, so what is computed from it before is not what is computed after.
        let keeps_values = inputs.len() == 1 && !matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Unnest(_));
        let mut scope = Scope::new();
        for (side, (input, meaning)) in plan.inputs().into_iter().zip(&inputs).enumerate() {
            for (name, &column) in names(input).zip(&meaning.columns) {
                scope.insert(name, if keeps_values { column } else { self.id(Key::Passed { side, column }) });
            }
        }
        let mut parts: Vec<_> = inputs.iter().map(|input| input.rows).collect();
        let input = parts.first().copied().unwrap_or_default();
        let values =
            plan.expressions().into_iter().map(|expr| self.value(expr, &scope, input)).collect::<Result<Vec<_>>>()?;
        let made = plan.schema().fields().iter().filter(|field| !scope.contains_key(field.name().as_str()));
        let made: Vec<_> = made.map(|field| field.data_type().clone()).collect();
        let (mut kind, mut reads_all) = (None, false);
        let details = match plan {
            LogicalPlan::Projection(_) => return Ok(Meaning { rows: input, columns: values }),
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source).or_spark()?;
                if let Some(cached) = provider.downcast_ref::<CachedTable>() {
                    return self.of(&cached.plan);
                }
                parts.push(self.id(Key::Provider(Address(Arc::as_ptr(&provider).addr()))));
                format!("Scan {provider:?} {:?}", (&scan.projection, scan.fetch))
            }
            LogicalPlan::Filter(_) => "Filter".into(),
            LogicalPlan::Window(_) => "Window".into(),
            LogicalPlan::EmptyRelation(empty) => format!("Empty {}", empty.produce_one_row),
            LogicalPlan::Values(values) => format!("Values {}", values.values.len()),
            LogicalPlan::Aggregate(aggregate) => format!("Aggregate {}", aggregate.group_expr.len()),
            LogicalPlan::Limit(limit) => format!("Limit {}", limit.skip.is_some()),
            LogicalPlan::Sort(sort) => {
                format!(
                    "Sort {:?} {:?}",
                    sort.fetch,
                    Vec::from_iter(sort.expr.iter().map(|key| (key.asc, key.nulls_first)))
                )
            }
            LogicalPlan::Join(join) => {
                format!("Join {:?}", (join.join_type, join.null_equality, join.null_aware, join.on.len()))
            }
            LogicalPlan::Union(_) => {
                reads_all = true;
                "Union".into()
            }
            LogicalPlan::Unnest(unnest) => {
                reads_all = true;
                format!("Unnest {:?}", (&unnest.options, &unnest.dependency_indices))
            }
            LogicalPlan::Extension(extension)
                if let Some(node) = extension.node.as_any().downcast_ref::<SparkNode>() =>
            {
                let (exprs, input) =
                    (values.iter().map(|id| ident(id.to_string())).collect(), node.input.iter().cloned().collect());
                (kind, reads_all) = (Some(node.with_exprs_and_inputs(exprs, input).or_spark()?.kind), !made.is_empty());
                "Spark".into()
            }
            _ => {
                parts.push(self.id(Key::Unknown(Box::new(plan.clone()))));
                scope.clear();
                String::new()
            }
        };
        parts.extend(values.iter().chain(inputs.iter().filter(|_| reads_all).flat_map(|input| &input.columns)));
        let (rows, mut nth) = (self.id(Key::Operator { details, kind, parts, made }), 0);
        let column = |name| {
            scope.get(name).copied().unwrap_or_else(|| {
                nth += 1;
                self.id(Key::Made { rows, nth })
            })
        };
        Ok(Meaning { rows, columns: names(plan).map(column).collect() })
    }

    fn of_input(&mut self, input: &LogicalPlan) -> Result<Rc<Meaning>> {
        if let Some(known) = self.known.get(&std::ptr::from_ref(input)) {
            return Ok(known.clone());
        }
        let meaning = Rc::new(stacker::maybe_grow(1 << 20, 16 << 20, || self.of(input))?);
        self.known.insert(input, meaning.clone());
        Ok(meaning)
    }

    /// Each part gets an id, so it does not matter which parts were columns of their own.
    fn value(&mut self, expr: Expr, scope: &Scope, rows: Id) -> Result<Id> {
        let mut last = 0;
        let replaced = expr.transform_up(|expr| {
            last = match expr {
                Expr::Alias(_) => last,
                Expr::Column(column)
                    if let Some(id) = scope.get(column.name.as_str()).or(self.pending.get(&column.name)) =>
                {
                    *id
                }
                Expr::ScalarSubquery(subquery) => {
                    let meaning = self.of(&subquery.subquery).map_err(external)?;
                    self.id(Key::Subquery(meaning))
                }
                _ => self.id(Key::Value { rows: expr.is_volatile_node().then_some(rows), expr: Box::new(expr) }),
            };
            Ok(Transformed::yes(ident(last.to_string())))
        });
        replaced.or_spark().map(|_| last)
    }

    fn id(&mut self, key: Key) -> Id {
        let mut id = hash(&key);
        while self.keys.get(&id).is_some_and(|other| *other != key) {
            id = id.wrapping_add(1);
        }
        self.keys.entry(id).or_insert(key);
        id
    }
}

fn names(plan: &LogicalPlan) -> impl Iterator<Item = &str> {
    plan.schema().fields().iter().map(|field| field.name().as_str())
}

pub(crate) fn hash(value: &impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

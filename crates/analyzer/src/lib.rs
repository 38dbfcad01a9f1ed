//! Spark's rules for names, types and errors: from the unresolved plan to DataFusion's logical plan, in one pass.
//!
//! Each relation becomes a [`Resolved`]: a DataFusion plan, and beside it the attributes that Spark's names refer to.
//! Every DataFusion column has a unique name, `name#id`, so DataFusion's own name resolution never decides anything,
//! and renaming or dropping a column changes only the attributes. The plan carries more columns than the attributes
//! show, which is how a sort finds a dropped column. The optimiser prunes the rest.
//!
//! The result is fully coerced and has no correlated subqueries, so none of DataFusion's analyser rules is needed.

mod aggregate;
mod aggregate_call;
mod attributes;
mod catalog;
mod check;
mod collated;
mod columns;
mod cte;
mod decorrelate;
mod describe;
mod expression;
mod generator;
mod join;
mod lambda;
mod layout;
mod leaves;
mod metadata;
mod observe;
mod outer;
mod pipe;
mod plans;
mod python;
mod qualify;
mod relation;
mod reshape;
mod resolved;
mod routine;
mod sample;
mod scope;
mod select;
mod set_operation;
mod star;
mod stat;
mod subquery;
mod time_window;
mod with_columns;
mod zip;

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, RandomState};
use std::rc::Rc;

use datafusion::logical_expr::LogicalPlan;
use firesteel_functions::Binder;
use firesteel_plan::{Memo, PythonFunctions, Relation, Result, SqlConf, StructField};

pub use crate::catalog::{Candidate, Catalog, Names};
pub use crate::check::{Checked, check};
use crate::cte::Definition;
use crate::outer::Outer;
use crate::resolved::Resolved;
pub use crate::scope::quoted;
use crate::subquery::Subquery;
use crate::time_window::TimeWindow;

/// A plan and its schema in Spark's terms. Their columns match by position.
#[derive(Clone, Debug)]
pub struct Table {
    pub schema: Vec<StructField>,
    pub plan: LogicalPlan,
}

struct Analyzer<'a> {
    catalog: &'a dyn Catalog,
    conf: &'a SqlConf,
    binder: Binder,
    /// The innermost common table expression in scope.
    definitions: Option<Rc<Definition>>,
    /// The queries around the subquery that is being analysed, innermost last.
    outer: Vec<Rc<Outer>>,
    /// Subqueries that are yet to be joined in, by the columns that stand for their results.
    subqueries: HashMap<String, Rc<Subquery>>,
    /// Calls of `window` and `session_window` whose columns are yet to be made.
    time_windows: Vec<TimeWindow>,
    /// Each `rand()` derives its own from this.
    seed: u64,
    /// In a DataFrame, the Python functions that were registered when it was built.
    functions: Option<PythonFunctions>,
    /// That of the DataFrame that is being analysed.
    memo: Memo,
    /// The variables of the lambdas around the expression that is being analysed, innermost last.
    variables: Vec<firesteel_functions::Typed>,
    /// The SQL functions whose bodies are being analysed, innermost last.
    calls: Vec<routine::Call>,
    hidden_columns: catalog::HiddenColumns,
    /// Whether a name that was not found may be that of `_metadata`.
    missed_metadata: Cell<bool>,
    /// Stands for the next use of the DataFrame with this plan id.
    known: Option<(i64, Resolved)>,
}

pub fn analyze(relation: &Relation, catalog: &dyn Catalog, conf: &SqlConf) -> Result<(Table, Names)> {
    let mut analyzer = Analyzer::new(catalog, conf)?;
    let resolved = match analyzer.relation(relation) {
        Err(error) if analyzer.may_have_lost_column(&error) => analyzer.with_hidden_columns()?.relation(relation),
        resolved => resolved,
    }?;
    Ok((resolved.clone().into_table()?, Names(Some(resolved))))
}

impl<'a> Analyzer<'a> {
    fn new(catalog: &'a dyn Catalog, conf: &'a SqlConf) -> Result<Self> {
        Ok(Self {
            catalog,
            conf,
            binder: Binder::new(conf)?,
            definitions: None,
            outer: vec![],
            subqueries: HashMap::new(),
            time_windows: vec![],
            memo: Memo::default(),
            seed: RandomState::new().hash_one(()),
            functions: None,
            variables: vec![],
            calls: vec![],
            hidden_columns: catalog::HiddenColumns::Kept,
            missed_metadata: Cell::new(false),
            known: None,
        })
    }

    /// Another analyser, for a second attempt.
    fn with_hidden_columns(&self) -> Result<Self> {
        Ok(Self { hidden_columns: catalog::HiddenColumns::Needed, ..Self::new(self.catalog, self.conf)? })
    }

    fn seed_for(&self, user: impl Hash) -> i64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, user)) as i64
    }
}

/// Plans nest thousands of levels deep.
fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 16 << 20, work)
}

//! Spark's rules for names, types and errors: from the unresolved plan to DataFusion's logical plan, in one pass.
//!
//! Each relation becomes a [`Resolved`]: a DataFusion plan, and beside it the attributes that Spark's names refer to.
//! Every DataFusion column has a unique name, `name#id`, so DataFusion's own name resolution never decides anything,
//! and renaming or dropping a column changes only the attributes. The plan carries more columns than the attributes
//! show, which is how a sort finds a dropped column. The optimiser prunes the rest.
//!
//! The result is fully coerced and has no correlated subqueries, so none of DataFusion's analyser rules is needed.

mod aggregate;
mod check;
mod collated;
mod columns;
mod cte;
mod decorrelate;
mod describe;
mod expression;
mod join;
mod lambda;
mod layout;
mod leaves;
mod outer;
mod pipe;
mod plans;
mod python;
mod qualify;
mod relation;
mod reshape;
mod resolved;
mod scope;
mod select;
mod set_operation;
mod star;
mod subquery;
mod time_window;
mod with_columns;
mod zip;

use std::collections::HashMap;
use std::hash::RandomState;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use firesteel_functions::Binder;
use firesteel_plan::{PythonUdf, Relation, Result, SparkError, SqlConf, StructField};

pub use crate::check::{Checked, check};
use crate::cte::Definition;
use crate::outer::Outer;
use crate::resolved::Resolved;
use crate::subquery::Subquery;
use crate::time_window::TimeWindow;

/// A plan and its schema in Spark's terms. Their columns match by position.
#[derive(Clone, Debug)]
pub struct Table {
    pub schema: Vec<StructField>,
    pub plan: LogicalPlan,
}

/// What only the session knows.
pub trait Catalog {
    /// A view or table.
    fn table(&self, name: &[String]) -> Result<Option<Table>>;

    /// The rows of files, of an RDD, or that the client sent.
    fn source(&self, relation: &Relation) -> Result<Table>;

    /// A plan that reads the relation from the cache, if it is persisted.
    fn cached(&self, relation: &Relation) -> Result<Option<LogicalPlan>>;

    fn function(&self, name: &str) -> Option<Arc<PythonUdf>>;

    /// Runs a plan whose rows decide the schema of another, as the values of a pivot do.
    fn collect(&self, _plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        Err(SparkError::unsupported("a pivot without a list of values"))
    }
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
    /// Gives each `rand()` a seed of its own.
    seeds: RandomState,
    /// The variables of the lambdas around the expression that is being analysed, innermost last.
    variables: Vec<firesteel_functions::Typed>,
    /// Stands for the next use of the DataFrame with this plan id.
    known: Option<(i64, Resolved)>,
}

pub fn analyze(relation: &Relation, catalog: &dyn Catalog, conf: &SqlConf) -> Result<Table> {
    Analyzer::new(catalog, conf)?.relation(relation)?.into_table()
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
            seeds: RandomState::new(),
            variables: vec![],
            known: None,
        })
    }
}

/// Plans nest thousands of levels deep.
fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 16 << 20, work)
}

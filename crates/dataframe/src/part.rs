//! A piece of a plan, or the first mistake that was made in building it.

use std::sync::Arc;

use firesteel_plan::{Expr, MAX_DEPTH, Result, SparkError};
use firesteel_sql::Session;

use crate::Column;

#[derive(Clone)]
pub(crate) struct Part<T> {
    pub value: Result<T>,
    inputs: Inputs,
}

/// What a part inherits from those that it is made of.
#[derive(Clone, Default)]
pub(crate) struct Inputs {
    depth: usize,
    held: Vec<Arc<Registration>>,
}

/// The session keeps a relation's rows for as long as a plan refers to them.
struct Registration(Session, String);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.unregister(&self.1);
    }
}

impl<T> Part<T> {
    pub fn new(build: impl FnOnce(&mut Inputs) -> Result<T>) -> Self {
        let mut inputs = Inputs::default();
        let value = build(&mut inputs);
        inputs.depth += 1;
        inputs.held.sort_by_key(Arc::as_ptr);
        inputs.held.dedup_by_key(|held| Arc::as_ptr(held));
        Self { value: if inputs.depth > MAX_DEPTH { Err(SparkError::too_deep()) } else { value }, inputs }
    }
}

impl Inputs {
    pub fn take<T>(&mut self, part: Part<T>) -> Result<T> {
        self.depth = self.depth.max(part.inputs.depth);
        self.held.extend(part.inputs.held);
        part.value
    }

    pub fn column(&mut self, column: impl Into<Column>) -> Result<Expr> {
        self.take(column.into().0)
    }

    pub fn columns(&mut self, columns: impl IntoIterator<Item: Into<Column>>) -> Result<Vec<Expr>> {
        columns.into_iter().map(|column| self.column(column)).collect()
    }

    pub fn hold(&mut self, session: &Session, id: &str) {
        self.held.push(Arc::new(Registration(session.clone(), id.to_owned())));
    }
}

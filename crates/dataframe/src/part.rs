//! A piece of a plan, or the first mistake that was made in building it.

use std::sync::Arc;

use firesteel_plan::parser::Parameters;
use firesteel_plan::{DataType, Expr, Literal, MAX_DEPTH, Result, SparkError};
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
    /// SQL that was read before its session was known.
    texts: Vec<(Arc<str>, Parse)>,
}

type Parse = fn(&Parameters, &str) -> Result<Expr>;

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
        self.texts.extend(part.inputs.texts);
        part.value
    }

    /// Reads SQL under the default settings.
    pub fn parse(&mut self, text: &str, parse: Parse) -> Result<Expr> {
        self.texts.push((text.into(), parse));
        parse(&Parameters::default(), text)
    }

    pub fn data_type(&mut self, text: &str) -> Result<DataType> {
        self.parse(text, |parameters, text| Ok(Literal::Null(parameters.data_type(text)?).into()))?;
        Parameters::default().data_type(text)
    }

    /// Refuses any text that the session would have read otherwise.
    pub fn check_texts(&mut self, session: &Session) -> Result<()> {
        let own = Parameters::under(&session.conf());
        for (text, parse) in std::mem::take(&mut self.texts).into_iter().filter(|_| own.changes_meaning()) {
            if parse(&own, &text).ok() != parse(&Parameters::default(), &text).ok() {
                return Err(SparkError::unsupported(format!(
                    "`{text}` in `expr` or `cast` under settings that change how it is read (`select_expr` follows them)"
                )));
            }
        }
        Ok(())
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

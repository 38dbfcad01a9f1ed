//! Analyses a DataFrame as it is built, so that a mistake is reported by the call that made it.
//!
//! Each check starts from what the last one found. That is never run: an action analyses its whole plan afresh.

use firesteel_plan::{Relation, Result, SqlConf, StructType};

use crate::resolved::Resolved;
use crate::{Analyzer, Catalog};

/// What the analysis of a DataFrame found.
#[derive(Clone)]
pub struct Checked {
    plan_id: Option<i64>,
    resolved: Resolved,
}

/// `input` stands for one part of `relation`. Any other part is analysed again, so that it has columns of its own.
pub fn check(relation: &Relation, input: Option<&Checked>, catalog: &dyn Catalog, conf: &SqlConf) -> Result<Checked> {
    let mut analyzer = Analyzer::new(catalog, conf)?;
    analyzer.known = input.and_then(|input| Some((input.plan_id?, input.resolved.clone())));
    let resolved = match analyzer.unsettled(relation) {
        Err(error) if analyzer.may_have_lost_column(&error) => analyzer.with_hidden_columns()?.unsettled(relation),
        resolved => resolved,
    }?;
    Ok(Checked { plan_id: relation.plan_id, resolved })
}

impl Checked {
    pub fn schema(&self) -> StructType {
        self.resolved.output.iter().map(|attribute| attribute.field.clone()).collect()
    }

    /// How many columns have exactly this name.
    pub fn count_named(&self, name: &str) -> usize {
        self.resolved.output.maybe_named(name).filter(|attribute| attribute.name() == name).count()
    }
}

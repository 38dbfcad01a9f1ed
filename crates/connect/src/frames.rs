//! The DataFrames of a client in this process, which sends each operator once, as it is applied.
//!
//! A later request names such a DataFrame by its plan id alone. So no plan is sent twice, and each is checked when it
//! is built, as in classic PySpark.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use firesteel_physical::Interrupt;
use firesteel_plan::{MAX_DEPTH, Relation, Result, SparkError, StructType};
use firesteel_sql::Checked;

use crate::convert::{Converter, decode, invalid_plan};
use crate::server::Client;

/// A chain of calls needs only the last analysis.
const MAX_CHECKED: usize = 64;

#[derive(Default)]
pub(crate) struct Frames {
    all: HashMap<i64, Frame>,
    checked: VecDeque<(i64, Arc<Checked>)>,
}

#[derive(Clone)]
pub(crate) struct Frame {
    pub relation: Arc<Relation>,
    depth: usize,
    /// Whether it may use the columns of an outer query, without which it cannot be checked.
    is_open: bool,
}

impl Client {
    pub(crate) fn frame(&self, id: i64) -> Option<Frame> {
        self.frames.lock().all.get(&id).cloned()
    }

    /// Checks an encoded relation, and keeps it until [`Self::forget`].
    pub fn define(&self, encoded: &Bytes, has_outer_columns: bool, interrupt: &Interrupt) -> Result<()> {
        let mut converter = Converter::new(self);
        let relation = converter.relation(&decode(encoded)?)?;
        let id = relation.plan_id.ok_or_else(|| invalid_plan("a DataFrame with no plan id"))?;
        let deepest = converter.frames.iter().rev().max_by_key(|input| input.depth);
        let depth = 1 + deepest.map_or(0, |input| input.depth);
        if depth > MAX_DEPTH {
            return Err(SparkError::too_deep());
        }
        let mut is_open = has_outer_columns || converter.frames.iter().any(|input| input.is_open);
        // A source is checked when it is first used.
        if let Some(input) = deepest {
            let input = if input.is_open { Ok(None) } else { self.checked(&input.relation, interrupt).map(Some) };
            match input.and_then(|input| self.check(&relation, input.as_deref(), interrupt)) {
                Ok(_) => is_open = false,
                Err(error) if !is_open => return Err(error),
                Err(_) => {}
            }
        }
        self.frames.lock().all.insert(id, Frame { relation, depth, is_open });
        Ok(())
    }

    pub fn forget(&self, id: i64) {
        let mut frames = self.frames.lock();
        frames.all.remove(&id);
        frames.checked.retain(|(known, _)| *known != id);
    }

    /// How many columns of a DataFrame have this name. `None` if that depends on an outer query.
    pub fn count_named(&self, id: i64, name: &str, interrupt: &Interrupt) -> Result<Option<usize>> {
        let frame = self.frame(id).filter(|frame| !frame.is_open);
        frame.map(|frame| Ok(self.checked(&frame.relation, interrupt)?.count_named(name))).transpose()
    }

    pub(crate) fn schema(&self, relation: &Arc<Relation>, interrupt: &Interrupt) -> Result<StructType> {
        match relation.plan_id.and_then(|id| self.frame(id)) {
            Some(_) => Ok(self.checked(relation, interrupt)?.schema()),
            None => self.session.schema(relation, interrupt),
        }
    }

    fn checked(&self, relation: &Relation, interrupt: &Interrupt) -> Result<Arc<Checked>> {
        let known = self.frames.lock().checked.iter().find(|(id, _)| Some(*id) == relation.plan_id).cloned();
        known.map_or_else(|| self.check(relation, None, interrupt), |(_, checked)| Ok(checked))
    }

    fn check(&self, relation: &Relation, input: Option<&Checked>, interrupt: &Interrupt) -> Result<Arc<Checked>> {
        let checked = Arc::new(self.session.check(relation, input, interrupt)?);
        if let Some(id) = relation.plan_id {
            let recent = &mut self.frames.lock().checked;
            recent.push_front((id, checked.clone()));
            recent.truncate(MAX_CHECKED);
        }
        Ok(checked)
    }
}

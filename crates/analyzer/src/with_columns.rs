//! `withColumn`, which programs call thousands of times in a row.
//!
//! A projection lists every column, so one for each call would take quadratic time and memory. New columns therefore
//! wait in [`Resolved::pending`] until some other operator needs the plan.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::logical_expr::Expr as Value;
use firesteel_plan::{Expr, Result};

use crate::Analyzer;
use crate::plans::{self, column_names, has_aggregate, has_more_nodes, has_window};
use crate::resolved::Resolved;
use crate::scope::{Precedence, Scope};
use crate::select::{Item, attribute_for};

/// Past this many projections in one chain, small definitions are copied into the columns that use them.
const PLAIN_LAYERS: usize = 32;
const MAX_INLINED_NODES: usize = 64;

impl Analyzer<'_> {
    pub(crate) fn with_columns(&mut self, mut input: Resolved, columns: &[Expr]) -> Result<Resolved> {
        let mut added: Vec<Item> = vec![];
        for column in columns {
            added.push(self.item(Scope::of(&input).with_aliases(&added, Precedence::Columns), column)?);
        }
        let name =
            |item: &Item| item.generator.as_ref().map_or(item.name.clone(), |generator| generator.names.concat());
        self.no_duplicates(added.iter().map(name).collect())?;
        if !added.iter().all(|item| can_wait(item, &input)) {
            let mut items = input.items();
            added.into_iter().for_each(|new| self.put(&mut items, &name(&new), new, |old| &old.name));
            return self.select(input.settled()?, items);
        }
        let (mut output, mut computed) = (input.output.clone(), vec![]);
        for item in added {
            self.put(&mut output, &name(&item), attribute_for(item, &mut computed), |old| old.name());
        }
        input.pending.extend(computed.into_iter().map(Rc::new));
        Ok(input.with_output(output))
    }

    /// Replaces every entry of this name, or else appends.
    fn put<T: Clone>(&self, list: &mut Vec<T>, name: &str, new: T, name_of: fn(&T) -> &str) {
        let mut replaced = false;
        for old in list.iter_mut().filter(|old| self.binder.same_name(name_of(old), name)) {
            (*old, replaced) = (new.clone(), true);
        }
        list.extend((!replaced).then_some(new));
    }
}

/// Whether an item is a plain function of its own row.
fn can_wait(item: &Item, input: &Resolved) -> bool {
    let expr = &item.typed.expr;
    let is_own = |name: &String| input.output.iter().any(|attribute| attribute.column == *name);
    !(item.generator.is_some() || has_aggregate(expr) || has_window(expr) || expr.is_volatile())
        && !crate::aggregate::has_grouping(expr)
        && column_names(expr).iter().all(is_own)
}

impl Resolved {
    /// Puts the pending columns into the plan.
    pub fn settled(mut self) -> Result<Self> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            return Ok(self);
        }
        let mut last_use = HashMap::new();
        for (at, column) in pending.iter().enumerate() {
            last_use.extend(column_names(&column.0).into_iter().map(|name| (name, at)));
        }
        last_use.extend(self.live_columns().into_iter().map(|name| (name, usize::MAX)));
        let close = |plan, mut layer: Vec<(Value, String)>, next: usize| {
            let is_needed = |name: &str| last_use.get(name).is_some_and(|&last| last >= next);
            layer.retain(|(_, name)| is_needed(name));
            plans::extend_keeping(plan, &is_needed, layer)
        };
        let (mut layer, mut positions, mut layers) = (Vec::<(Value, String)>::new(), HashMap::<_, usize>::new(), 0);
        for (at, (expr, name)) in pending.iter().map(AsRef::as_ref).enumerate() {
            let mut definition = |expr: &Value| {
                Ok(expr.try_as_col().and_then(|column| positions.get(&column.name)).map(|&at| layer[at].0.clone()))
            };
            let mut inlined = plans::replace(expr.clone(), &mut definition)?;
            if inlined != *expr && (layers < PLAIN_LAYERS || has_more_nodes(&inlined, MAX_INLINED_NODES)) {
                self.plan = close(self.plan, std::mem::take(&mut layer), at)?;
                (inlined, positions, layers) = (expr.clone(), HashMap::new(), layers + 1);
            }
            positions.insert(name.clone(), layer.len());
            layer.push((inlined, name.clone()));
        }
        self.map_plan(|plan| close(plan, layer, pending.len()))
    }
}

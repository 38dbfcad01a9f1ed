//! Grouping by strings with collations. Rows are grouped by sort keys, so each group shows the first of its strings.

use datafusion::logical_expr::{Expr as Value, lit};
use firesteel_functions::Typed;
use firesteel_functions::types::TypeClass;
use firesteel_plan::{DataType, Result};

use crate::Analyzer;
use crate::aggregate::{as_grouping, grouping};
use crate::plans::replace;

impl Analyzer<'_> {
    /// Puts an aggregate in place of each collated key in `values`, which are computed from the groups.
    pub(crate) fn show_collated_keys<'a>(
        &self,
        keys: &[Typed],
        has_sets: bool,
        values: impl Iterator<Item = &'a mut Typed>,
    ) -> Result<()> {
        let is_collated = |key: &Typed| {
            key.data_type.contains(|own| matches!(own, DataType::Collated(_))) && key.as_constant().is_none()
        };
        for value in values.take_while(|_| keys.iter().any(is_collated)) {
            value.expr = replace(std::mem::take(&mut value.expr), &mut |expr| match keys
                .iter()
                .find(|key| key.expr == *expr)
            {
                Some(key) if is_collated(key) => {
                    value.nullable |= has_sets;
                    let first = self.binder.call("first", [key.clone()])?;
                    let in_set = || grouping("grouping", vec![key.clone()]).expr.eq(lit(0i8));
                    Ok(Some(if has_sets { first.only_if(in_set()) } else { first }.expr))
                }
                key => {
                    let is_whole =
                        key.is_some() || as_grouping(expr).is_some() || matches!(expr, Value::AggregateFunction(_));
                    Ok(is_whole.then(|| expr.clone()))
                }
            })?;
        }
        Ok(())
    }
}

//! `*`, `table.*` and `struct.*`, with `EXCEPT`.

use firesteel_functions::Typed;
use firesteel_plan::{DataType, Result, SparkError, Star};

use crate::Analyzer;
use crate::resolved::{Attributes, Resolved};
use crate::scope::{Scope, quoted};
use crate::select::Item;

impl Analyzer<'_> {
    pub(crate) fn expand(&self, scope: Scope, star: &Star) -> Result<Vec<Item>> {
        let (input, target) = (scope.input, &star.target);
        let attributes = match star.plan_id {
            Some(plan_id) => of_frame(input, plan_id)?,
            None if target.is_empty() => input.output.clone(),
            None => self.qualified_by(input, target),
        };
        if attributes.is_empty() && !target.is_empty() {
            let items = match self.lookup(scope, target, None)? {
                Some(value) => self.fields_of(&value.typed)?,
                None => self.expand_outer(star).ok_or_else(|| {
                    self.note_missed(target);
                    let message = format!("{} is neither a table nor a struct.", quoted(target));
                    SparkError::analysis("CANNOT_RESOLVE_STAR_EXPAND", message)
                })?,
            };
            return self.without_names(items, &star.except.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        let mut paths = vec![];
        for name in &star.except {
            self.attribute(scope, name, None)?;
            let (found, used) = self.find(&attributes, name, 0)?.ok_or_else(|| self.unresolved(scope, name, None))?;
            let places = attributes.iter().enumerate().filter(|(_, attribute)| attribute.id == found.id);
            paths.extend(places.map(|(at, _)| (at, &name[used..])));
        }
        self.without(attributes.into_iter().map(Item::from).collect(), &paths)
    }

    /// A table's columns, with the keys that a `USING` join hid.
    pub(crate) fn qualified_by(&self, input: &Resolved, table: &[String]) -> Attributes {
        input.merged.iter().chain(&input.output).filter(|own| self.has_qualifier(own, table)).cloned().collect()
    }

    fn fields_of(&self, value: &Typed) -> Result<Vec<Item>> {
        let DataType::Struct(fields) = &value.data_type else {
            let message = format!("\"{}\" is {}, so it has no fields to list.", value.sql, value.data_type.sql());
            return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1050", message));
        };
        let item = |(at, field): (usize, &firesteel_plan::StructField)| {
            Ok(Item { metadata: field.metadata.clone(), ..self.binder.field(value.clone(), at)?.into() })
        };
        fields.fields.iter().enumerate().map(item).collect()
    }

    fn without_names(&self, items: Vec<Item>, names: &[&[String]]) -> Result<Vec<Item>> {
        let paths = names.iter().map(|name| {
            let at = items.iter().position(|item| self.binder.same_name(&item.name, &name[0])).ok_or_else(|| {
                let message = format!("There is no field {} to leave out.", quoted(name));
                SparkError::analysis("UNRESOLVED_COLUMN.WITH_SUGGESTION", message)
            })?;
            Ok((at, &name[1..]))
        });
        let paths = paths.collect::<Result<Vec<_>>>()?;
        self.without(items, &paths)
    }

    /// Each of `paths` is the position of an item, and the field of it to leave out. With no field, all of it goes.
    fn without(&self, items: Vec<Item>, paths: &[(usize, &[String])]) -> Result<Vec<Item>> {
        let mut kept = vec![];
        for (at, item) in items.into_iter().enumerate() {
            let fields: Vec<_> = paths.iter().filter(|(own, _)| *own == at).map(|(_, field)| *field).collect();
            match fields[..] {
                [] => kept.push(item),
                [[]] => {}
                _ if fields.iter().any(|field| field.is_empty()) => {
                    let message = format!("EXCEPT names `{}`, or a part of it, more than once.", item.name);
                    return Err(SparkError::analysis("EXCEPT_OVERLAPPING_COLUMNS", message));
                }
                _ if !matches!(item.typed.data_type, DataType::Struct(_)) => {
                    let message = format!("`{}` is no struct, so EXCEPT cannot leave out a field of it.", item.name);
                    return Err(SparkError::analysis("EXCEPT_NESTED_COLUMN_INVALID_TYPE", message));
                }
                _ => {
                    let rest = self.without_names(self.fields_of(&item.typed)?, &fields)?;
                    let rest = rest.into_iter().map(|field| Typed { name: Some(field.name), ..field.typed });
                    kept.push(Item::named(self.binder.call("struct", rest.collect::<Vec<_>>())?, &item.name));
                }
            }
        }
        Ok(kept)
    }
}

/// The columns of `df["*"]`.
fn of_frame(input: &Resolved, plan_id: i64) -> Result<Attributes> {
    let current = |id| input.merged.iter().chain(&input.output).find(|now| now.id == id).cloned();
    let frames = input.lineage.get(&plan_id).into_iter().flatten();
    let mut present = frames.filter_map(|output| output.iter().map(|old| current(old.id)).collect::<Option<_>>());
    present.next().filter(|_| present.next().is_none()).ok_or_else(|| {
        let message = "df[\"*\"] needs all of that DataFrame's columns to be in the input, just once.";
        SparkError::analysis("CANNOT_RESOLVE_DATAFRAME_COLUMN", message)
    })
}

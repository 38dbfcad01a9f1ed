//! `DataFrame.describe`.

use firesteel_functions::Typed;
use firesteel_functions::cast::Mode;
use firesteel_functions::types::TypeClass;
use firesteel_plan::parser::parse_attribute_name;
use firesteel_plan::{DataType, Relation, Result};

use crate::Analyzer;
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::{Generator, Item};

impl Analyzer<'_> {
    /// One aggregate computes every statistic, as an array of the result's rows.
    pub(crate) fn describe(&mut self, relation: &Relation, names: &[String]) -> Result<Resolved> {
        let input = self.relation(relation)?;
        let named = names.iter().map(|name| self.attribute(Scope::of(&input), &parse_attribute_name(name)?, None));
        let mut columns = if names.is_empty() { input.items() } else { named.collect::<Result<_>>()? };
        columns.retain(|column| column.typed.data_type.is_numeric() || column.typed.data_type == DataType::String);
        let (b, mut rows) = (&self.binder, vec![]);
        for statistic in ["count", "mean", "stddev", "min", "max"] {
            let mut cells = vec![Typed::string(statistic).with_nullable(true)];
            for Item { typed: value, .. } in &columns {
                let as_number = value.data_type == DataType::String && matches!(statistic, "mean" | "stddev");
                let value = if as_number {
                    b.with_mode(Mode::Try).cast(value.clone(), &DataType::Double)?
                } else {
                    value.clone()
                };
                cells.push(b.cast(b.call(statistic, [value])?, &DataType::String)?);
            }
            rows.push(b.call("struct", cells)?);
        }
        let names = ["summary".to_owned()].into_iter().chain(columns.into_iter().map(|column| column.name)).collect();
        let rows = Item { generator: Some(Generator { outer: false, names }), ..b.call("array", rows)?.into() };
        Ok(self.group(input, vec![], None, vec![rows], None)?.sealed())
    }
}

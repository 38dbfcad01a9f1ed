//! The schema that holds every record.

use std::collections::BTreeMap;

use firesteel_plan::{DataType, StructField, StructType};
use firesteel_runtime::{Result, Task};
use serde::{Deserialize, Serialize};

use super::read::JsonDecoder;
use super::tape::{Kind, Tape};
use crate::Context;
use crate::index::FileIndex;
use crate::mode::Mode;
use crate::scan::{Part, Surveyor, survey};
use crate::values::Guess;

/// Every kind of value that has been seen in one place. More than one kind makes a string.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shape {
    scalar: Option<Guess>,
    element: Option<Box<Shape>>,
    fields: Option<BTreeMap<String, Shape>>,
}

pub fn schema(
    json: &JsonDecoder,
    only_strings: bool,
    index: &FileIndex,
    context: &Context,
) -> firesteel_plan::Result<StructType> {
    let mut root = Shape::default();
    survey(json, index, context)?.into_iter().for_each(|shape| root.merge(shape));
    Ok(root.struct_type(only_strings))
}

impl Surveyor for JsonDecoder {
    type Findings = Shape;

    fn survey(&self, part: &Part, root: &mut Shape, task: &Task) -> Result<()> {
        for block in self.blocks(part)? {
            let block = task.check_cancelled().and(block)?;
            let (tape, rows) = self.rows(&block)?;
            rows.iter().filter_map(|row| row.object).for_each(|object| root.add(&tape, object));
            if self.policy.mode == Mode::Permissive && rows.iter().any(|row| row.object.is_none()) {
                root.fields
                    .get_or_insert_default()
                    .entry(self.policy.corrupt_name.clone())
                    .or_default()
                    .widen(Guess::String);
            }
        }
        Ok(())
    }
}

impl Shape {
    fn add(&mut self, tape: &Tape, node: usize) {
        match tape.kind(node) {
            Kind::Null => {}
            Kind::Boolean => self.widen(Guess::Boolean),
            Kind::Float => self.widen(Guess::Double),
            Kind::String if tape.text(node).is_empty() => {}
            Kind::String => self.widen(Guess::String),
            Kind::Integer => {
                let text = tape.text(node);
                self.widen(match text.trim_start_matches('-').len() {
                    digits if digits < 19 || text.parse::<i64>().is_ok() => Guess::Long,
                    digits @ ..=38 => Guess::Decimal(digits as u8),
                    _ => Guess::Double,
                });
            }
            Kind::Array => {
                let element = self.element.get_or_insert_default();
                tape.children(node).for_each(|child| element.add(tape, child));
            }
            Kind::Object => {
                let fields = self.fields.get_or_insert_default();
                for (name, value) in tape.members(node) {
                    match fields.get_mut(&*name) {
                        Some(field) => field.add(tape, value),
                        None => fields.entry(name.into_owned()).or_default().add(tape, value),
                    }
                }
            }
        }
    }

    fn widen(&mut self, guess: Guess) {
        self.scalar = Some(self.scalar.map_or(guess, |own| own.merge(guess)));
    }

    fn merge(&mut self, other: Self) {
        other.scalar.into_iter().for_each(|guess| self.widen(guess));
        if let Some(element) = other.element {
            self.element.get_or_insert_default().merge(*element);
        }
        if let Some(fields) = other.fields {
            let own = self.fields.get_or_insert_default();
            fields.into_iter().for_each(|(name, shape)| own.entry(name).or_default().merge(shape));
        }
    }

    /// None for objects that never have a field, which Spark leaves out.
    fn data_type(&self, only_strings: bool) -> Option<DataType> {
        match (self.scalar, &self.element, &self.fields) {
            (Some(guess), None, None) if !only_strings => Some(guess.data_type()),
            (None, Some(element), None) => Some(DataType::array(element.data_type(only_strings)?, true)),
            (None, None, Some(_)) => {
                Some(self.struct_type(only_strings)).filter(|own| !own.fields.is_empty()).map(DataType::Struct)
            }
            _ => Some(DataType::String),
        }
    }

    fn struct_type(&self, only_strings: bool) -> StructType {
        let fields = self.fields.iter().flatten();
        fields.filter_map(|(name, shape)| Some(StructField::new(name, shape.data_type(only_strings)?, true))).collect()
    }
}

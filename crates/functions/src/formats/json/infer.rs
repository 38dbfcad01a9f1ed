//! The type that holds every value.

use std::collections::BTreeMap;

use firesteel_plan::{DataType, StructField, StructType};
use serde::{Deserialize, Serialize};

use super::{Kind, Tape};
use crate::formats::notation::{Guess, Notation};

#[derive(Default)]
pub struct Inference {
    pub only_strings: bool,
    pub prefer_decimals: bool,
    /// Fields that are always null or empty are left out.
    pub drop_nulls: bool,
    /// How strings that are timestamps are spelt, if any may be.
    pub timestamps: Option<Notation>,
}

/// Every kind of value that has been seen in one place. More than one kind makes a string.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shape {
    scalar: Option<Guess>,
    /// The digits that a decimal has after those of its guess.
    scale: u8,
    element: Option<Box<Shape>>,
    fields: Option<BTreeMap<String, Shape>>,
}

impl Shape {
    pub fn add(&mut self, tape: &Tape, node: usize, how: &Inference) {
        match tape.kind(node) {
            Kind::Null => {}
            Kind::Boolean => self.widen(Guess::Boolean),
            Kind::Float | Kind::String
                if how.prefer_decimals
                    && let Some((whole, scale)) = digits(&tape.text(node)) =>
            {
                self.scale = self.scale.max(scale);
                self.widen(Guess::Decimal(whole));
            }
            Kind::Float => self.widen(Guess::Double),
            Kind::String if tape.text(node).is_empty() => {}
            Kind::String
                if let Some(guess) =
                    how.timestamps.as_ref().and_then(|notation| notation.guess_timestamp(&tape.text(node))) =>
            {
                self.widen(guess);
            }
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
                tape.children(node).for_each(|child| element.add(tape, child, how));
            }
            Kind::Object => {
                let fields = self.fields.get_or_insert_default();
                for (name, value) in tape.members(node) {
                    match fields.get_mut(&*name) {
                        Some(field) => field.add(tape, value, how),
                        None => fields.entry(name.into_owned()).or_default().add(tape, value, how),
                    }
                }
            }
        }
    }

    pub fn add_string_field(&mut self, name: &str) {
        self.fields.get_or_insert_default().entry(name.to_owned()).or_default().widen(Guess::String);
    }

    fn widen(&mut self, guess: Guess) {
        self.scalar = Some(self.scalar.map_or(guess, |own| own.merge(guess)));
    }

    pub fn merge(&mut self, other: Self) {
        self.scale = self.scale.max(other.scale);
        other.scalar.into_iter().for_each(|guess| self.widen(guess));
        if let Some(element) = other.element {
            self.element.get_or_insert_default().merge(*element);
        }
        if let Some(fields) = other.fields {
            let own = self.fields.get_or_insert_default();
            fields.into_iter().for_each(|(name, shape)| own.entry(name).or_default().merge(shape));
        }
    }

    /// The type of whole documents, which is there even if they have no fields.
    pub fn root_type(&self, how: &Inference) -> DataType {
        self.data_type(how).unwrap_or_else(|| match (&self.element, &self.fields) {
            (Some(element), _) => DataType::array(element.root_type(how), true),
            (_, Some(_)) => DataType::Struct(StructType::default()),
            _ => DataType::String,
        })
    }

    /// None for objects that never have a field, which Spark leaves out.
    fn data_type(&self, how: &Inference) -> Option<DataType> {
        match (self.scalar, &self.element, &self.fields) {
            (None, None, None) if how.drop_nulls => None,
            (Some(Guess::Decimal(whole)), None, None) if !how.only_strings => {
                Some(DataType::decimal((whole + self.scale).into(), self.scale.into()).unwrap_or(DataType::Double))
            }
            (Some(guess), None, None) if !how.only_strings => Some(guess.data_type()),
            (None, Some(element), None) => Some(DataType::array(element.data_type(how)?, true)),
            (None, None, Some(_)) => {
                Some(self.struct_type(how)).filter(|own| !own.fields.is_empty()).map(DataType::Struct)
            }
            _ => Some(DataType::String),
        }
    }

    pub fn struct_type(&self, how: &Inference) -> StructType {
        let fields = self.fields.iter().flatten();
        fields.filter_map(|(name, shape)| Some(StructField::new(name, shape.data_type(how)?, true))).collect()
    }
}

/// How many digits a decimal needs before and after its point.
fn digits(text: &str) -> Option<(u8, u8)> {
    text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let scale = u8::try_from(fraction as i64 - i64::from(exponent.parse::<i32>().ok()?)).ok()?;
    let significant = mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count().max(1);
    (significant.max(scale.into()) <= 38).then(|| ((significant as u8).saturating_sub(scale), scale))
}

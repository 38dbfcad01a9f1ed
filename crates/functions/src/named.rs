//! Arguments that are given by name, as in `mask(s, digitChar => '#')`.

use firesteel_plan::{Result, SparkError};

use crate::registry::REGISTRY;
use crate::{Binder, Typed};

impl Binder {
    /// Puts the arguments of the function `name` in the order of its parameters, with defaults in the gaps.
    pub fn arrange(&self, name: &str, arguments: Vec<(Option<&str>, Typed)>) -> Result<Vec<Typed>> {
        let refuse = |condition, problem: String| SparkError::analysis(condition, format!("`{name}` {problem}."));
        let mut overloads = REGISTRY.names.get(name).into_iter().flatten().map(|(_, at)| &REGISTRY.functions[*at]);
        let function = overloads
            .find(|function| !function.keywords.is_empty())
            .ok_or_else(|| refuse("NAMED_PARAMETERS_NOT_SUPPORTED", "takes its arguments by position only".into()))?;
        let keywords = function.keywords;
        let positional = arguments.iter().take_while(|(key, _)| key.is_none()).count();
        let mut slots: Vec<Option<Typed>> = vec![None; keywords.len().max(positional)];
        for (at, (key, value)) in arguments.into_iter().enumerate() {
            let slot = match key {
                None if at < positional => at,
                None => {
                    let problem = "has an unnamed argument after a named one".into();
                    return Err(refuse("UNEXPECTED_POSITIONAL_ARGUMENT", problem));
                }
                Some(key) => keywords.iter().position(|known| self.same_name(known, key)).ok_or_else(|| {
                    let problem = format!("has no parameter `{key}`. It has {}", keywords.join(", "));
                    refuse("UNRECOGNIZED_PARAMETER_NAME", problem)
                })?,
            };
            if slots[slot].replace(value).is_some() {
                let condition = if slot < positional {
                    "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.BOTH_POSITIONAL_AND_NAMED"
                } else {
                    "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.DOUBLE_NAMED_ARGUMENT_REFERENCE"
                };
                return Err(refuse(condition, format!("has two values for `{}`", keywords[slot])));
            }
        }
        let required = function.arity.start() - function.defaults.len();
        slots.truncate(slots.iter().rposition(Option::is_some).map_or(0, |last| last + 1).max(required));
        let fill = |(at, slot): (usize, Option<Typed>)| match (
            slot,
            at.checked_sub(required).and_then(|at| function.defaults.get(at)),
        ) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => Typed::literal(default, self.zone),
            _ => Err(refuse("REQUIRED_PARAMETER_NOT_FOUND", format!("needs a value for `{}`", keywords[at]))),
        };
        slots.into_iter().enumerate().map(fill).collect()
    }
}

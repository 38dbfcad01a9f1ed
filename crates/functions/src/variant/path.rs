//! Paths such as `$.a[0]`: finding a value, and changing one.

use firesteel_plan::{Result, SparkError};

use super::build::{Builder, duplicate, too_large};
use super::read::{Value, Variant};
use super::{MAX_BYTES, MAX_DEPTH};

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// The last path that was parsed, which is nearly always the next row's too.
#[derive(Default)]
pub(super) struct Path<'a> {
    text: Option<&'a str>,
    steps: Vec<Step<'a>>,
}

impl<'a> Path<'a> {
    /// `None` if the text is no path.
    pub fn parse(&mut self, text: &'a str) -> Option<&[Step<'a>]> {
        if self.text.replace(text) != Some(text) {
            self.steps.clear();
            let mut rest = text.strip_prefix('$')?;
            while !rest.is_empty() {
                let step;
                (step, rest) = first_step(rest).filter(|_| self.steps.len() < MAX_DEPTH)?;
                self.steps.push(step);
            }
        }
        Some(&self.steps)
    }
}

fn first_step(text: &str) -> Option<(Step<'_>, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        let (key, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        return (!key.is_empty()).then_some((Step::Key(key), rest));
    }
    let inner = text.strip_prefix('[')?;
    if let Some(quote @ ('\'' | '"')) = inner.chars().next() {
        let (key, rest) = inner[1..].split_once(quote)?;
        return Some((Step::Key(key), rest.strip_prefix(']')?));
    }
    let (digits, rest) = inner.split_once(']').filter(|_| !inner.starts_with(['+', '-']))?;
    Some((Step::Index(digits.parse::<i32>().ok()? as usize), rest))
}

pub(super) fn find<'a>(mut variant: Variant<'a>, steps: &[Step]) -> Result<Option<Variant<'a>>> {
    for step in steps {
        variant = match (*step, variant.value) {
            (Step::Key(key), Value::Object(items)) if let Some(field) = items.field(key)? => field,
            (Step::Index(index), Value::Array(items)) if index < items.count => items.get(index)?,
            _ => return Ok(None),
        };
    }
    Ok(Some(variant))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    /// Replaces a value, or else makes the path to it.
    Set,
    /// Replaces a value only if it exists.
    Replace,
    Insert,
    Append,
    Delete,
}

pub(super) struct Edit<'a> {
    pub action: Action,
    pub path: &'a str,
    pub value: Variant<'a>,
}

impl Edit<'_> {
    /// Writes `old` with the change at the end of `steps`. With no `old`, writes what the steps need to reach it.
    pub fn write(&self, out: &mut Builder, old: Option<Variant>, steps: &[Step]) -> Result<()> {
        let Some((&step, rest)) = steps.split_first() else {
            return match old.map(|old| old.value) {
                _ if self.action != Action::Append => out.copy(self.value),
                Some(Value::Array(items)) => {
                    out.array(items.all()?.into_iter().map(|(_, item)| item).chain([self.value]), Builder::copy)
                }
                _ => Err(self.mismatch()),
            };
        };
        let (mut items, found) = match (step, old.map(|old| old.value)) {
            (_, None) => (vec![], None),
            (Step::Key(key), Some(Value::Object(items))) => (items.all()?, items.position(key)?),
            (Step::Index(index), Some(Value::Array(items))) => (items.all()?, (index < items.count).then_some(index)),
            (_, Some(value)) if self.action == Action::Delete => return out.write(value),
            _ => return Err(self.mismatch()),
        };
        // Where the path goes on among the items, and whether it is a new item there.
        let (target, is_new) = match (self.action, step, found) {
            (Action::Delete, _, Some(at)) if rest.is_empty() => {
                items.remove(at);
                (None, false)
            }
            (Action::Insert, Step::Key(key), Some(_)) if rest.is_empty() => return Err(duplicate(key)),
            (action, _, Some(at)) => (Some(at), action == Action::Insert && rest.is_empty()),
            (Action::Set | Action::Insert, Step::Key(_), None) => (Some(items.len()), true),
            // Each null before it takes a byte and an offset of four.
            (Action::Set | Action::Insert, Step::Index(at), None) if at > MAX_BYTES / 5 => return Err(too_large()),
            (Action::Set | Action::Insert, Step::Index(at), None) => (Some(at), true),
            _ => (None, false),
        };
        let new = target.filter(|_| is_new);
        let old_at = |at: usize| match new {
            Some(new) if at == new => None,
            Some(new) if at > new => items.get(at - 1),
            _ => items.get(at),
        };
        let write = |out: &mut Builder, at: usize| match old_at(at).map(|(_, item)| *item) {
            item if Some(at) == target => self.write(out, item, rest),
            Some(item) => out.copy(item),
            None => out.write(Value::Null),
        };
        let positions = 0..new.map_or(items.len(), |new| items.len().max(new) + 1);
        match step {
            Step::Key(key) => out.object(positions.map(|at| (old_at(at).map_or(key, |item| item.0), at)), write),
            Step::Index(_) => out.array(positions, write),
        }
    }

    fn mismatch(&self) -> SparkError {
        let message = format!(
            "The path {} needs an object or array where the variant has something else. \
             The function's `try_` form gives NULL instead.",
            self.path
        );
        SparkError::runtime("VARIANT_PATH_TYPE_MISMATCH", message)
    }
}

pub(super) fn strip_nulls(out: &mut Builder, variant: Variant, in_arrays: bool) -> Result<()> {
    match variant.value {
        Value::Array(items) => {
            let kept = items.all()?.into_iter().filter(|(_, item)| !(in_arrays && item.is_null()));
            out.array(kept, |out, (_, item)| strip_nulls(out, item, in_arrays))
        }
        Value::Object(items) => {
            let kept = items.all()?.into_iter().filter(|(_, item)| !item.is_null());
            out.object(kept, |out, item| strip_nulls(out, item, in_arrays))
        }
        _ => out.copy(variant),
    }
}

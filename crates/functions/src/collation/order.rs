//! What a collation makes of a text: bytes that compare as the collation compares the texts.

use std::sync::{Arc, LazyLock, OnceLock};

use arrow::array::{ArrayRef, AsArray, BinaryBuilder};
use firesteel_plan::{Collation, DataType, Result, SparkError};
use icu_collator::options::{CaseLevel, CollatorOptions, Strength};
use icu_collator::{CollatorBorrowed, CollatorPreferences};

use super::is_collated;
use crate::leaves::map_leaves;
use crate::scalar::normalize;
use crate::types::TypeClass;

pub(super) struct Order {
    pub collation: Collation,
    /// The collation's own collator, and one that tells only letters apart.
    pub icu: Option<[CollatorBorrowed<'static>; 2]>,
}

impl Order {
    /// Each is made once in a process.
    pub fn of(id: i32) -> Result<&'static Self> {
        type Slot = (Collation, OnceLock<Option<Order>>);
        static ALL: LazyLock<Vec<Slot>> =
            LazyLock::new(|| Collation::all().map(|own| (own, OnceLock::new())).collect());
        let found = ALL.binary_search_by_key(&id, |(collation, _)| collation.id().into()).ok().map(|at| &ALL[at]);
        let order = found.and_then(|(collation, slot)| slot.get_or_init(|| Self::new(*collation)).as_ref());
        order.ok_or_else(|| SparkError::internal(format!("there are no rules for collation {id}")))
    }

    fn new(collation: Collation) -> Option<Self> {
        if !collation.is_icu() {
            return Some(Self { collation, icu: None });
        }
        // Only these two countries sort otherwise than their language.
        let tag = collation.family().replace("UNICODE", "und").replace("CAN", "CA").replace("AFG", "AF");
        let parts = tag.split('_').enumerate().filter(|(at, part)| *at == 0 || part.len() != 3);
        let tag = parts.map(|(_, part)| part).collect::<Vec<_>>().join("-");
        let locale = CollatorPreferences::from_locale_strict(&tag.parse().ok()?).ok()?;
        let collator = |strength, case_level: bool| {
            let mut options = CollatorOptions::default();
            (options.strength, options.case_level) = (Some(strength), case_level.then_some(CaseLevel::On));
            CollatorBorrowed::try_new(locale, options).ok()
        };
        let own = match (collation.ignores_case(), collation.ignores_accents()) {
            (false, false) => collator(Strength::Tertiary, false),
            (true, false) => collator(Strength::Secondary, false),
            (ignores_case, true) => collator(Strength::Primary, !ignores_case),
        };
        Some(Self { collation, icu: Some([own?, collator(Strength::Primary, false)?]) })
    }

    pub fn trimmed<'a>(&self, text: &'a str) -> &'a str {
        if self.collation.ignores_trailing_spaces() { text.trim_end_matches(' ') } else { text }
    }

    /// Adds the key of a text, whose trailing spaces count.
    pub fn write_key(&self, text: &str, out: &mut Vec<u8>) {
        match &self.icu {
            Some([collator, _]) => {
                let Ok(()) = collator.write_sort_key_to(text, out);
            }
            None if !self.collation.ignores_case() => out.extend(text.as_bytes()),
            None if text.is_ascii() => out.extend(text.bytes().map(|byte| byte.to_ascii_lowercase())),
            None => {
                for c in text.chars().flat_map(char::to_lowercase) {
                    out.extend(if c == 'ς' { 'σ' } else { c }.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        }
    }

    pub fn key(&self, text: &str) -> Vec<u8> {
        let mut key = vec![];
        self.write_key(text, &mut key);
        key
    }
}

/// What [`crate::Binder::key`] makes of values, for a kernel that compares them itself.
pub(crate) fn keys(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    normalize(&if data_type.contains(is_collated) { sort_keys(array, data_type)? } else { array.clone() })
}

/// The same values, with the keys of collated strings in their place.
pub(super) fn sort_keys(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    map_leaves(array, data_type, &|array, data_type| {
        let DataType::Collated(collation) = data_type else { return Ok(array.clone()) };
        let (order, mut keys, mut key) = (Order::of(collation.id().into())?, BinaryBuilder::new(), vec![]);
        for text in array.as_string_view() {
            key.clear();
            keys.append_option(text.map(|text| {
                order.write_key(order.trimmed(text), &mut key);
                &key
            }));
        }
        Ok(Arc::new(keys.finish()))
    })
}

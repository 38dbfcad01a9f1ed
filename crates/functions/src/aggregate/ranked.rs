//! Aggregates that choose or arrange values by sort keys. Values and keys of any type are kept in Arrow's row format.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use firesteel_plan::{DataType, Literal, Result};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape, lists};
use super::helpers::{Bytes, decode, encode};
use super::{again, folded_if, or_empty, whole_partition, within, within_group};
use crate::binder::Bind;
use crate::error::{OrSpark, mismatch};
use crate::frames::Reduction;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;
use crate::window::print_order;

const MOST_RANKED: i64 = 100_000;

pub(super) fn register(r: &mut Registry) {
    r.rule("min_by max_by", |b, [value, key]| extreme(b, value, key));
    r.rule("min_by max_by", |b, [value, key, count]| {
        let count = b.call("coalesce", [b.coerce(count, &DataType::Integer)?, Typed::int(0)])?;
        top(b, value, key, count, b.name == "max_by")
    });
    r.rule("collect_top_k", |b, [value, count, least]| {
        let (greatest, own) = (least.as_constant() != Some(&true.into()), value.data_type.clone());
        or_empty(b, Typed { data_type: DataType::array(own, false), ..top(b, value.clone(), value, count, greatest)? })
    });
    r.rule("listagg string_agg", listagg).defaults(&[Literal::Null(DataType::Null)]).prints_itself();
}

/// The value with the least or greatest key. Of several, `min_by` and `max_by` take the last.
pub(super) fn extreme(b: &Bind, value: Typed, key: Typed) -> Result<Typed> {
    let (own, key) = (value.data_type.clone(), b.key(key)?);
    let extreme = Extreme { greatest: b.name.starts_with("max"), latest: b.name.ends_with("_by") };
    match b.modifiers.over {
        Some(over) => Ok(over.call(Reduction::Extreme(extreme), vec![value, key], 1..2, b.modifiers.filter, own)),
        None => folded_if(b, extreme, [value, key], 1..2, own),
    }
}

fn top(b: &Bind, value: Typed, key: Typed, count: Typed, greatest: bool) -> Result<Typed> {
    let ranked =
        Ranked { order: vec![(!greatest, !greatest)], limit: within(b, count, 1..=MOST_RANKED, "count")? as usize };
    let result = DataType::array(value.data_type.clone(), true);
    folded_if(b, ranked, [value, b.key(key)?], 1..2, result)
}

fn listagg(b: &Bind, [value, delimiter]: [Typed; 2]) -> Result<Typed> {
    let (order, distinct) = (b.modifiers.order, b.modifiers.distinct);
    let name = if order.is_empty() { b.name } else { "listagg" };
    let mut sql = format!("{name}({}{}, {})", if distinct { "DISTINCT " } else { "" }, value.sql, delimiter.sql);
    let text = |value: Typed| match value.data_type {
        DataType::Binary => Ok(value),
        _ => b.coerce(value, &DataType::String),
    };
    let (item, has_delimiter) = (text(value.clone())?, delimiter.data_type != DataType::Null);
    let (own, delimiter) = (item.data_type.clone(), b.constant(text(delimiter)?)?);
    if has_delimiter && (own == DataType::Binary) != (delimiter.data_type == DataType::Binary) {
        return Err(mismatch("DATA_DIFF_TYPES", "The values and the delimiter must both be strings, or both binary."));
    }
    if distinct && order.iter().any(|(key, ..)| key.expr != value.expr) {
        return Err(within_group("MISMATCH_WITH_DISTINCT_INPUT", "Distinct values can be ordered only by themselves."));
    }
    if distinct && !order.is_empty() && (value.data_type.is_floating() || value.data_type == DataType::Timestamp) {
        let message = "Equal values of this type may differ as text, or the reverse. Cast them to STRING first.";
        return Err(within_group("MISMATCH_WITH_DISTINCT_INPUT_UNSAFE_CAST", message));
    }
    let items = if order.is_empty() {
        again(b, "collect_list", [item])?
    } else {
        whole_partition(b)?;
        sql += &format!(" WITHIN GROUP (ORDER BY {})", print_order(order));
        let ranked = Ranked { order: order.iter().map(|key| (key.1, key.2)).collect(), limit: usize::MAX };
        let arguments = [Ok(item)].into_iter().chain(order.iter().map(|key| b.key(key.0.clone())));
        folded_if(b, ranked, arguments.collect::<Result<Vec<_>>>()?, 0..1, DataType::array(own.clone(), false))?
    };
    Ok(b.call("$joined", [items, delimiter, Typed::null(&own)?])?.printed(sql))
}

/// The value of the first argument that each group chose, or null.
fn chosen(values: &[Option<Bytes>], shape: &Shape) -> Result<ArrayRef> {
    let mut positions = 0..;
    let present: UInt32Array = values.iter().map(|value| value.as_ref().and_then(|_| positions.next())).collect();
    take(&decode(values.iter().flatten(), &shape.arguments[..1])?[0], &present, None).or_spark()
}

/// The first or last value to come. DataFusion's would keep a whole batch of nested values for each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct End<const LAST: bool>;

pub(super) type First = End<false>;
pub(super) type Last = End<true>;

impl<const LAST: bool> End<LAST> {
    fn offer(kept: &mut Option<Vec<u8>>, value: &[u8]) {
        if LAST || kept.is_none() {
            value.clone_into(kept.get_or_insert_default());
        }
    }
}

impl<const LAST: bool> Fold for End<LAST> {
    type State = Option<Vec<u8>>;
    type Value = Option<Bytes>;
    const NAME: &str = if LAST { "last" } else { "first" };

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize) -> Result<()>> {
        let values = encode(arguments, &[])?;
        Ok(move |kept: &mut Self::State, row: usize| {
            Self::offer(kept, values.row(row).data());
            Ok(())
        })
    }

    fn merge(&self, kept: &mut Self::State, later: &Self::State) -> Result<()> {
        later.iter().for_each(|value| Self::offer(kept, value));
        Ok(())
    }

    fn value(&self, kept: &mut Self::State) -> Option<Bytes> {
        kept.as_deref().map(Bytes::from)
    }

    fn array(&self, values: Vec<Option<Bytes>>, shape: &Shape) -> Result<ArrayRef> {
        chosen(&values, shape)
    }

    fn heap(kept: &Self::State) -> usize {
        kept.as_ref().map_or(0, Vec::capacity)
    }
}

/// Its arguments are a value and a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Extreme {
    greatest: bool,
    latest: bool,
}

impl Extreme {
    /// Whether a key wins, given how it compares with the best of the rows before it.
    pub fn prefers(self, later: std::cmp::Ordering) -> bool {
        if later.is_eq() { self.latest } else { later.is_gt() == self.greatest }
    }

    fn offer(self, best: &mut Option<[Vec<u8>; 2]>, value: &[u8], key: &[u8]) {
        if best.as_ref().is_none_or(|[_, best]| self.prefers(key.cmp(best))) {
            let [own_value, own_key] = best.get_or_insert_default();
            value.clone_into(own_value);
            key.clone_into(own_key);
        }
    }
}

impl Fold for Extreme {
    type State = Option<[Vec<u8>; 2]>;
    type Value = Option<Bytes>;
    const NAME: &str = "extreme";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize) -> Result<()>> {
        let (values, keys) = (encode(&arguments[..1], &[])?, encode(&arguments[1..], &[])?);
        Ok(move |best: &mut Self::State, row: usize| {
            self.offer(best, values.row(row).data(), keys.row(row).data());
            Ok(())
        })
    }

    fn merge(&self, best: &mut Self::State, later: &Self::State) -> Result<()> {
        later.iter().for_each(|[value, key]| self.offer(best, value, key));
        Ok(())
    }

    fn value(&self, best: &mut Self::State) -> Option<Bytes> {
        best.as_ref().map(|[value, _]| value[..].into())
    }

    fn array(&self, values: Vec<Option<Bytes>>, shape: &Shape) -> Result<ArrayRef> {
        chosen(&values, shape)
    }

    fn heap(best: &Self::State) -> usize {
        best.iter().flatten().map(Vec::capacity).sum()
    }
}

/// The first `limit` values in the order of the keys, which are the later arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Ranked {
    /// Whether each key ascends, and whether its nulls come first.
    order: Vec<(bool, bool)>,
    limit: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Entries {
    /// Each value and key.
    entries: Vec<(Bytes, Bytes)>,
    /// Whether the first `limit` entries are in order, so that the last of them bars every later key.
    is_full: bool,
    bytes: usize,
}

impl Ranked {
    fn offer(&self, state: &mut Entries, value: &[u8], key: &[u8]) {
        if !state.is_full || *key < *state.entries[self.limit - 1].1 {
            state.entries.push((value.into(), key.into()));
            state.bytes += value.len() + key.len();
        }
        if state.entries.len() / 2 >= self.limit {
            self.compact(state);
        }
    }
}

impl Fold for Ranked {
    type State = Entries;
    type Value = Vec<Bytes>;
    const NAME: &str = "ranked";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Entries, usize) -> Result<()>> {
        let (values, keys) = (encode(&arguments[..1], &[])?, encode(&arguments[1..], &self.order)?);
        Ok(move |state: &mut Entries, row: usize| {
            self.offer(state, values.row(row).data(), keys.row(row).data());
            Ok(())
        })
    }

    fn merge(&self, state: &mut Entries, later: &Entries) -> Result<()> {
        later.entries.iter().for_each(|(value, key)| self.offer(state, value, key));
        Ok(())
    }

    fn compact(&self, state: &mut Entries) {
        state.entries.sort_by(|a, b| a.1.cmp(&b.1));
        state.entries.truncate(self.limit);
        state.is_full = state.entries.len() == self.limit;
        state.bytes = state.entries.iter().map(|(value, key)| value.len() + key.len()).sum();
    }

    fn value(&self, state: &mut Entries) -> Vec<Bytes> {
        self.compact(state);
        state.entries.iter().map(|(value, _)| value.clone()).collect()
    }

    fn array(&self, groups: Vec<Vec<Bytes>>, shape: &Shape) -> Result<ArrayRef> {
        let values = decode(groups.iter().flatten(), &shape.arguments[..1])?.remove(0);
        lists(values, groups.iter().map(|group| (!group.is_empty()).then_some(group.len())))
    }

    fn heap(state: &Entries) -> usize {
        state.bytes + state.entries.capacity() * size_of::<(Bytes, Bytes)>()
    }
}

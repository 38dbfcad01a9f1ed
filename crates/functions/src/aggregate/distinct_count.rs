//! `count(DISTINCT ...)` over many groups. DataFusion's sets of strings take kilobytes each, even while they are empty.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::AggregateUDF;
use firesteel_plan::{DataType, Result};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::Aggregate;
use super::fold::{Fold, Shape};
use super::helpers::{Bytes, encode};

/// Counts the distinct values of its argument that are not null.
pub fn distinct_count() -> Arc<AggregateUDF> {
    Arc::new(Aggregate { kind: DistinctCount.into(), required: 0..1, result: DataType::Long }.into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct DistinctCount;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    values: HashSet<Bytes>,
    bytes: usize,
}

impl Seen {
    fn add(&mut self, value: &[u8]) {
        if !self.values.contains(value) {
            self.values.insert(value.into());
            self.bytes += value.len();
        }
    }
}

impl Fold for DistinctCount {
    type State = Seen;
    type Value = i64;
    const NAME: &str = "count_distinct";
    const GROWS: bool = true;

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Seen, usize) -> Result<()>> {
        let values = encode(arguments, &[])?;
        Ok(move |seen: &mut Seen, row: usize| {
            seen.add(values.row(row).data());
            Ok(())
        })
    }

    fn merge(&self, seen: &mut Seen, later: &Seen) -> Result<()> {
        later.values.iter().for_each(|value| seen.add(value));
        Ok(())
    }

    fn value(&self, seen: &mut Seen) -> i64 {
        seen.values.len() as i64
    }

    fn array(&self, counts: Vec<i64>, _: &Shape) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn heap(seen: &Seen) -> usize {
        seen.values.capacity() * size_of::<Bytes>() + seen.bytes
    }
}

//! Evaluates a function over the frames of a window, for many partitions at once.
//!
//! Each row's frame is a range of row numbers, whose ends only move forwards. Rows that the function skips are taken out
//! first, and neighbours with the same frame share one result.

use std::iter::{once, repeat_n};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, filter, partition, take};
use arrow::datatypes::{Field, FieldRef};
use datafusion::common::internal_err;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    AggregateUDFImpl, PartitionEvaluator, Signature, WindowFunctionDefinition, WindowUDFImpl,
};
use firesteel_plan::{DataType, Result};
use serde::{Deserialize, Serialize};

use crate::aggregate::{Aggregate, Extreme, check_length, kept, lists, slide};
use crate::call::ANY;
use crate::error::OrSpark;
use crate::types::{TypeClass, to_arrow};

/// What becomes of the rows of a frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Reduction {
    Count,
    /// Counts from zero.
    Nth {
        index: usize,
        from_end: bool,
    },
    Extreme(Extreme),
    List,
    Fold(Aggregate),
}

/// One end of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Edge {
    Unbounded,
    /// So many rows after the current one.
    Rows(i64),
    /// The rows that sort as the current one does.
    Peers,
    /// The rows whose sort key is the value of a further argument.
    Key,
}

/// A function over frames. DataFusion only carries it through the logical plan.
///
/// After its own arguments come its filter, if it has one, and the value of each [`Edge::Key`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Framed {
    pub(crate) reduction: Reduction,
    pub(crate) arity: usize,
    /// A row is skipped if one of these arguments is null.
    pub(crate) required: Range<usize>,
    pub(crate) has_filter: bool,
    pub(crate) edges: [Edge; 2],
    pub(crate) result: DataType,
}

/// Whole partitions of a window, sorted.
pub struct Partitions {
    pub rows: usize,
    pub partition_by: Vec<ArrayRef>,
    pub order_by: Vec<(ArrayRef, SortOptions)>,
}

/// The runs of rows that agree on all `keys`.
pub fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    if keys.is_empty() { Ok(once(0..rows).collect()) } else { Ok(partition(keys).or_spark()?.ranges()) }
}

impl Partitions {
    /// For each row, the first row of its frame, or if `is_end` the row after its last.
    fn ends<'a>(
        &self,
        partitions: &[Range<usize>],
        edge: Edge,
        is_end: bool,
        limits: &mut impl Iterator<Item = &'a ArrayRef>,
    ) -> Result<Vec<usize>> {
        let of_runs = |runs: &[Range<usize>]| {
            runs.iter().flat_map(|run| repeat_n(if is_end { run.end } else { run.start }, run.len())).collect()
        };
        let rows = partitions.iter().flat_map(|own| own.clone().map(move |row| (row, own)));
        Ok(match edge {
            Edge::Rows(offset) => {
                let moved = |row: usize| row.saturating_add_signed(offset as isize + isize::from(is_end));
                rows.map(|(row, own)| moved(row).clamp(own.start, own.end)).collect()
            }
            Edge::Peers => {
                let keys = self.partition_by.iter().chain(self.order_by.iter().map(|(key, _)| key));
                of_runs(&runs(&keys.cloned().collect::<Vec<_>>(), self.rows)?)
            }
            Edge::Key if let (Some((keys, order)), Some(limits)) = (self.order_by.first(), limits.next()) => {
                let (compare, mut next) = (make_comparator(keys, limits, *order).or_spark()?, 0);
                let advanced = rows.map(|(row, own)| {
                    let is_passed = |&at: &usize| compare(at, row).is_gt() || !is_end && compare(at, row).is_eq();
                    next = (next.max(own.start)..own.end).find(is_passed).unwrap_or(own.end);
                    next
                });
                advanced.collect()
            }
            _ => of_runs(partitions),
        })
    }
}

impl Framed {
    pub fn of(function: &WindowFunctionDefinition) -> Option<&Self> {
        let WindowFunctionDefinition::WindowUDF(function) = function else { return None };
        function.inner().downcast_ref()
    }

    /// Whether the results depend on the order of rows that tie, beyond how a sum is rounded.
    pub fn tells_peers_apart(&self) -> bool {
        let is_total = matches!(self.reduction, Reduction::Fold(_)) && self.result.is_numeric();
        !(is_total || self.reduction == Reduction::Count) || self.edges.iter().any(|edge| matches!(edge, Edge::Rows(_)))
    }

    pub fn result_field(&self, name: &str) -> FieldRef {
        Arc::new(Field::new(name, to_arrow(&self.result), true))
    }

    /// The result of each distinct frame, and for each row the position of its own.
    pub fn evaluate(&self, arguments: &[ArrayRef], window: &Partitions) -> Result<(ArrayRef, UInt64Array)> {
        let (own, mut further) = (&arguments[..self.arity], arguments[self.arity..].iter());
        let condition = if self.has_filter { further.next().map(AsArray::as_boolean) } else { None };
        let partitions = runs(&window.partition_by, window.rows)?;
        let mut starts = window.ends(&partitions, self.edges[0], false, &mut further)?;
        let mut ends = window.ends(&partitions, self.edges[1], true, &mut further)?;
        let mut own = own.to_vec();
        if let Some(kept) = kept(&own[self.required.clone()], condition) {
            let counts = kept.iter().scan(0, |count, is_kept| {
                *count += usize::from(is_kept);
                Some(*count)
            });
            let (kept_before, kept) =
                (once(0).chain(counts).collect::<Vec<_>>(), BooleanArray::from(kept.into_inner()));
            starts.iter_mut().chain(&mut ends).for_each(|row| *row = kept_before[*row]);
            own = own.iter().map(|argument| filter(argument, &kept)).collect::<Result<_, _>>().or_spark()?;
        }
        let mut frames = Vec::new();
        let positions = starts.into_iter().zip(ends).map(|(start, end)| {
            let frame = start..end.max(start);
            frames.extend((frames.last() != Some(&frame)).then_some(frame));
            frames.len() as u64 - 1
        });
        let positions = UInt64Array::from_iter_values(positions);
        Ok((self.reduce(&own, &frames)?, positions))
    }

    fn reduce(&self, arguments: &[ArrayRef], frames: &[Range<usize>]) -> Result<ArrayRef> {
        let pick = |rows: &mut dyn Iterator<Item = Option<usize>>| {
            take(&arguments[0], &rows.map(|row| Some(row? as u64)).collect::<UInt64Array>(), None).or_spark()
        };
        match self.reduction {
            Reduction::Count => {
                Ok(Arc::new(Int64Array::from_iter_values(frames.iter().map(|frame| frame.len() as i64))))
            }
            Reduction::Nth { index, from_end: false } => pick(&mut frames.iter().map(|frame| frame.clone().nth(index))),
            Reduction::Nth { index, .. } => pick(&mut frames.iter().map(|frame| frame.clone().nth_back(index))),
            Reduction::Extreme(extreme) => {
                let compare = make_comparator(&arguments[1], &arguments[1], SortOptions::default()).or_spark()?;
                let add = |best: &mut Option<usize>, row| {
                    *best = best.filter(|&best| !extreme.prefers(compare(row, best))).or(Some(row));
                    Ok(())
                };
                let merge =
                    |best: &mut Option<usize>, later: &Option<usize>| later.map_or(Ok(()), |row| add(best, row));
                pick(&mut slide(frames, add, Some(merge), |best| *best)?.into_iter())
            }
            Reduction::List => {
                check_length(frames.iter().map(ExactSizeIterator::len).sum())?;
                lists(
                    pick(&mut frames.iter().cloned().flatten().map(Some))?,
                    frames.iter().map(|frame| Some(frame.len())),
                )
            }
            Reduction::Fold(ref aggregate) => aggregate.over(arguments, frames),
        }
    }
}

impl WindowUDFImpl for Framed {
    fn name(&self) -> &str {
        match &self.reduction {
            Reduction::Count => "count",
            Reduction::Nth { from_end: false, .. } => "nth",
            Reduction::Nth { .. } => "nth_last",
            Reduction::Extreme(_) => "extreme",
            Reduction::List => "collect_list",
            Reduction::Fold(aggregate) => aggregate.name(),
        }
    }

    fn signature(&self) -> &Signature {
        &ANY
    }

    fn field(&self, call: WindowUDFFieldArgs) -> datafusion::error::Result<FieldRef> {
        Ok(self.result_field(call.name()))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> datafusion::error::Result<Box<dyn PartitionEvaluator>> {
        internal_err!("a function over frames has an operator of its own")
    }
}

//! The rows that a window function sees.

use std::ops::{Bound, RangeBounds};

use firesteel_plan::{FrameBound, FrameKind, Literal, Result, WindowFrame, WindowSpec};

use crate::Column;
use crate::column::sort_orders;
use crate::part::{Inputs, Part};

#[derive(Clone)]
pub struct Window(pub(crate) Part<WindowSpec>);

impl Default for Window {
    fn default() -> Self {
        Self(Part::new(|_| Ok(WindowSpec::default())))
    }
}

impl Window {
    /// All rows, in no order.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(self, change: impl FnOnce(WindowSpec, &mut Inputs) -> Result<WindowSpec>) -> Self {
        Self(Part::new(|inputs| change(inputs.take(self.0)?, inputs)))
    }

    pub fn partition_by(self, keys: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.with(|window, inputs| Ok(WindowSpec { partition_by: inputs.columns(keys)?, ..window }))
    }

    pub fn order_by(self, keys: impl IntoIterator<Item: Into<Column>>) -> Self {
        self.with(|window, inputs| Ok(WindowSpec { order_by: sort_orders(inputs.columns(keys)?), ..window }))
    }

    /// Rows by their distance from the current one: `-2..=0` is the last three, and `..=0` is all so far.
    pub fn rows_between(self, offsets: impl RangeBounds<i32>) -> Self {
        self.frame(FrameKind::Rows, offsets, Literal::Integer)
    }

    /// Rows by how far their sort key is from the current row's.
    pub fn range_between(self, offsets: impl RangeBounds<i64>) -> Self {
        self.frame(FrameKind::Range, offsets, Literal::Long)
    }

    fn frame<N: Copy + PartialEq + From<i8> + std::ops::Add<Output = N>>(
        self,
        kind: FrameKind,
        offsets: impl RangeBounds<N>,
        literal: fn(N) -> Literal,
    ) -> Self {
        let at = |offset| {
            if offset == 0.into() { FrameBound::CurrentRow } else { FrameBound::Following(literal(offset).into()) }
        };
        let bound = |bound: Bound<&N>, inward: i8, unbounded| match bound {
            Bound::Included(&offset) => at(offset),
            Bound::Excluded(&offset) => at(offset + inward.into()),
            Bound::Unbounded => unbounded,
        };
        let lower = bound(offsets.start_bound(), 1, FrameBound::UnboundedPreceding);
        let upper = bound(offsets.end_bound(), -1, FrameBound::UnboundedFollowing);
        self.with(|window, _| Ok(WindowSpec { frame: Some(WindowFrame { kind, lower, upper }), ..window }))
    }
}

//! Measures the rows, time and spill of each operator, from outside it and a batch at a time.

use std::cell::Cell;
use std::time::Instant;

use datafusion::common::Result;
use firesteel_runtime::{Metric, OperatorMetrics, Task};
use serde::{Deserialize, Serialize};

use crate::operators::{Stream, lazily};

/// What a stream of rows says about the operator of this id.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Meter {
    /// It makes them.
    Output(u64),
    /// It reads them back, and they were counted when it wrote them.
    Reader(u64),
    /// It writes them, and so does whatever else the task does.
    Writer(u64),
}

thread_local! {
    /// The time and spill that operators on this thread have claimed. What a call adds to it was its inputs' doing.
    static CLAIMED: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    static IS_MUTED: Cell<bool> = const { Cell::new(false) };
}

impl Meter {
    pub fn measure(self, task: &Task, make: impl FnOnce() -> Result<Stream> + Send + 'static) -> Result<Stream> {
        if IS_MUTED.get() {
            return make();
        }
        let (Self::Output(id) | Self::Reader(id) | Self::Writer(id)) = self;
        if let Self::Writer(_) = self {
            task.count_rest_for(id);
        }
        let metrics = OperatorMetrics { id, ..OperatorMetrics::default() };
        let counts_rows = !matches!(self, Self::Reader(_));
        Ok(Box::new(Measured { rows: lazily(make), task: task.clone(), counts_rows, metrics }))
    }
}

/// Streams that `work` begins are not measured.
pub fn muted<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_MUTED.set(self.0);
        }
    }

    let _restore = Restore(IS_MUTED.replace(true));
    work()
}

struct Measured {
    rows: Stream,
    task: Task,
    counts_rows: bool,
    metrics: OperatorMetrics,
}

impl Iterator for Measured {
    type Item = <Stream as Iterator>::Item;

    fn next(&mut self) -> Option<Self::Item> {
        let (before, spilled, start) = (CLAIMED.get(), self.task.counted(Metric::DiskSpilled), Instant::now());
        let next = self.rows.next();
        let (elapsed, after) = (start.elapsed().as_nanos() as u64, CLAIMED.get());
        let time = elapsed.saturating_sub(after.0 - before.0);
        let spill = (self.task.counted(Metric::DiskSpilled) - spilled).saturating_sub(after.1 - before.1);
        CLAIMED.set((after.0 + time, after.1 + spill));
        let rows = next.iter().flatten().filter(|_| self.counts_rows).map(|rows| rows.len as u64).sum();
        self.metrics += OperatorMetrics { rows, time, spill, ..self.metrics };
        next
    }
}

impl Drop for Measured {
    fn drop(&mut self) {
        self.task.count_operator(self.metrics);
    }
}

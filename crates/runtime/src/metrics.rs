//! What tasks count.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, Serializer};

use crate::Task;

macro_rules! metrics {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        /// Times are in nanoseconds, and sizes in bytes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Metric {
            $($(#[$doc])* $name),*
        }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

metrics! {
    RunTime,
    CpuTime,
    ResultSize,
    PeakMemory,
    /// What spilled data took in memory.
    MemorySpilled,
    DiskSpilled,
    /// From files, databases and the cache.
    InputBytes,
    InputRecords,
    OutputBytes,
    OutputRecords,
    LocalShuffleBlocks,
    LocalShuffleBytes,
    RemoteShuffleBlocks,
    RemoteShuffleBytes,
    ShuffleReadRecords,
    FetchWaitTime,
    ShuffleWriteBytes,
    ShuffleWriteRecords,
    ShuffleWriteTime,
}

/// What was counted outside any task. A worker's process has no tasks, and sends this to the one that it serves.
pub(crate) static OF_PROCESS: Mutex<Metrics> = Mutex::new(Metrics([0; Metric::ALL.len()]));

impl Metric {
    /// As [`Task::count`], for the task that this thread or this worker serves.
    pub fn count(self, amount: usize) {
        match Task::current() {
            Some(task) => task.count(self, amount),
            None => OF_PROCESS.lock()[self] += amount as u64,
        }
    }
}

/// It is serialised as a map of those that are not zero.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<Metric, u64>")]
pub struct Metrics([u64; Metric::ALL.len()]);

impl Index<Metric> for Metrics {
    type Output = u64;

    fn index(&self, metric: Metric) -> &u64 {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Metrics {
    fn index_mut(&mut self, metric: Metric) -> &mut u64 {
        &mut self.0[metric as usize]
    }
}

impl AddAssign<&Self> for Metrics {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, amount)| *own = own.saturating_add(amount));
    }
}

impl From<BTreeMap<Metric, u64>> for Metrics {
    fn from(amounts: BTreeMap<Metric, u64>) -> Self {
        Self(std::array::from_fn(|at| amounts.get(&Metric::ALL[at]).copied().unwrap_or(0)))
    }
}

impl Serialize for Metrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Metric::ALL.iter().zip(self.0).filter(|(_, amount)| *amount > 0).collect::<Vec<_>>())
    }
}

/// What one node of a query's plan did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OperatorMetrics {
    pub id: u64,
    /// Of its output.
    pub rows: u64,
    /// In nanoseconds, without that of its inputs.
    pub time: u64,
    /// In bytes.
    pub spill: u64,
}

impl AddAssign for OperatorMetrics {
    fn add_assign(&mut self, other: Self) {
        self.rows = self.rows.saturating_add(other.rows);
        self.time = self.time.saturating_add(other.time);
        self.spill = self.spill.saturating_add(other.spill);
    }
}

/// All that an attempt counted, whether or not it succeeded.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub metrics: Box<Metrics>,
    pub operators: Vec<OperatorMetrics>,
    /// The operator that did whatever no other did.
    #[serde(skip)]
    pub rest: Option<u64>,
}

impl Counts {
    pub fn settled(mut self) -> Self {
        let mut claimed = OperatorMetrics::default();
        self.operators.iter().for_each(|operator| claimed += *operator);
        if let Some(operator) = self.operators.iter_mut().find(|operator| Some(operator.id) == self.rest) {
            operator.time += self.metrics[Metric::RunTime].saturating_sub(claimed.time);
            operator.spill += self.metrics[Metric::DiskSpilled].saturating_sub(claimed.spill);
        }
        self
    }
}

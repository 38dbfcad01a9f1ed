//! The RDD graph, and where its data is. Every walk is a loop, because lineages can be very deep.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::{BlockId, ExecutorId, RddId, ShuffleId};

#[derive(Clone, Debug)]
pub struct RddInfo {
    pub partitions: usize,
    pub dependencies: Vec<Dependency>,
    /// All its partitions must be computed at the same time.
    pub is_barrier: bool,
}

#[derive(Clone, Debug)]
pub enum Dependency {
    /// The parent is computed within the same task.
    Narrow(RddId, Narrow),
    Shuffle(ShuffleId),
}

/// Which partitions of a parent each partition reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Narrow {
    OneToOne,
    /// These partitions read the parent's in order, and the others read none, as in a union.
    Range(Range<usize>),
    Explicit(Vec<Vec<usize>>),
}

impl Narrow {
    pub fn parents(&self, partition: usize) -> Vec<usize> {
        match self {
            Self::OneToOne => vec![partition],
            Self::Range(range) if range.contains(&partition) => vec![partition - range.start],
            Self::Range(_) => Vec::new(),
            Self::Explicit(parents) => parents[partition].clone(),
        }
    }
}

pub(crate) struct Shuffle {
    pub rdd: RddId,
    /// Where each map task's output is.
    pub outputs: Vec<Option<ExecutorId>>,
    /// Whether each map task has ever succeeded.
    recorded: Vec<bool>,
    /// The epoch at which each executor's output was last discarded.
    discarded: HashMap<ExecutorId, u64>,
}

#[derive(Default)]
pub struct Lineage {
    pub(crate) rdds: HashMap<RddId, RddInfo>,
    pub(crate) shuffles: HashMap<ShuffleId, Shuffle>,
    /// The holders of each cached partition. No list is empty.
    cached: HashMap<RddId, HashMap<usize, Vec<ExecutorId>>>,
    pub(crate) epoch: u64,
}

impl Lineage {
    pub fn rdd(&self, rdd: RddId) -> Option<&RddInfo> {
        self.rdds.get(&rdd)
    }

    /// The map side of a shuffle.
    pub fn map_side(&self, shuffle: ShuffleId) -> Option<RddId> {
        Some(self.shuffles.get(&shuffle)?.rdd)
    }

    /// Rises whenever shuffle output is lost.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The executor that holds each map task's output.
    pub fn map_outputs(&self, shuffle: ShuffleId) -> Option<&[Option<ExecutorId>]> {
        Some(&self.shuffles.get(&shuffle)?.outputs)
    }

    pub fn block_locations(&self, block: BlockId) -> &[ExecutorId] {
        self.cached.get(&block.rdd).and_then(|blocks| blocks.get(&block.partition)).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn add_shuffle(&mut self, id: ShuffleId, rdd: RddId) {
        let maps = self.rdds[&rdd].partitions;
        let shuffle =
            Shuffle { rdd, outputs: vec![None; maps], recorded: vec![false; maps], discarded: HashMap::default() };
        self.shuffles.insert(id, shuffle);
    }

    /// Returns whether this is the first output that the map partition has had.
    pub(crate) fn add_map_output(&mut self, shuffle: ShuffleId, map: usize, executor: ExecutorId) -> bool {
        self.shuffles.get_mut(&shuffle).is_some_and(|shuffle| {
            shuffle.outputs[map] = Some(executor);
            !std::mem::replace(&mut shuffle.recorded[map], true)
        })
    }

    /// Forgets an executor's output, which was found unreadable at epoch `seen`, and returns the maps to run again.
    pub(crate) fn discard_map_outputs(&mut self, shuffle: ShuffleId, executor: ExecutorId, seen: u64) -> Vec<usize> {
        let Some(shuffle) = self.shuffles.get_mut(&shuffle) else { return Vec::new() };
        // Many tasks trip over one loss. A late report must not discard the output that replaced it.
        if shuffle.discarded.get(&executor).is_some_and(|&epoch| epoch > seen) {
            return Vec::new();
        }
        let outputs = shuffle.outputs.iter_mut().enumerate();
        let lost: Vec<_> = outputs.filter_map(|(map, at)| at.take_if(|at| *at == executor).map(|_| map)).collect();
        if !lost.is_empty() {
            self.epoch += 1;
            shuffle.discarded.insert(executor, self.epoch);
        }
        lost
    }

    pub(crate) fn holders_of_map_outputs(&self, shuffle: ShuffleId) -> BTreeSet<ExecutorId> {
        self.map_outputs(shuffle).unwrap_or_default().iter().flatten().copied().collect()
    }

    pub(crate) fn add_block(&mut self, block: BlockId, executor: ExecutorId) {
        if self.rdds.contains_key(&block.rdd) && !self.block_locations(block).contains(&executor) {
            self.cached.entry(block.rdd).or_default().entry(block.partition).or_default().push(executor);
        }
    }

    pub(crate) fn remove_block(&mut self, block: BlockId, executor: ExecutorId) {
        if let Some(blocks) = self.cached.get_mut(&block.rdd)
            && let Some(holders) = blocks.get_mut(&block.partition)
        {
            holders.retain(|&holder| holder != executor);
            if holders.is_empty() {
                blocks.remove(&block.partition);
            }
        }
    }

    pub(crate) fn remove_blocks_of(&mut self, rdd: RddId) {
        self.cached.remove(&rdd);
    }

    pub(crate) fn remove_blocks_on(&mut self, executor: ExecutorId) {
        for blocks in self.cached.values_mut() {
            blocks.retain(|_, holders| {
                holders.retain(|&holder| holder != executor);
                !holders.is_empty()
            });
        }
    }

    pub(crate) fn is_complete(&self, shuffle: ShuffleId) -> bool {
        self.map_outputs(shuffle).unwrap_or_default().iter().all(Option::is_some)
    }

    /// The RDDs that a stage ending in `rdd` computes. A fully cached RDD hides itself and what lies behind it.
    pub(crate) fn pipeline(&self, rdd: RddId) -> impl Iterator<Item = &RddInfo> {
        let (mut seen, mut stack) = (HashSet::default(), vec![rdd]);
        std::iter::from_fn(move || {
            loop {
                let rdd = stack.pop()?;
                let info = &self.rdds[&rdd];
                if seen.insert(rdd) && self.cached.get(&rdd).is_none_or(|blocks| blocks.len() < info.partitions) {
                    stack.extend(info.dependencies.iter().filter_map(|dependency| match dependency {
                        Dependency::Narrow(parent, _) => Some(*parent),
                        Dependency::Shuffle(_) => None,
                    }));
                    return Some(info);
                }
            }
        })
    }

    /// The incomplete shuffles that a stage ending in `rdd` reads.
    pub(crate) fn missing_shuffles(&self, rdd: RddId) -> Vec<ShuffleId> {
        let missing = |dependency: &Dependency| match *dependency {
            Dependency::Shuffle(shuffle) if !self.is_complete(shuffle) => Some(shuffle),
            _ => None,
        };
        self.pipeline(rdd).flat_map(|info| &info.dependencies).filter_map(missing).collect()
    }

    /// The shuffles that the nearest `limit` RDDs of a stage read, whether or not it needs them.
    pub(crate) fn shuffles_read(&self, rdd: RddId, limit: usize) -> BTreeSet<ShuffleId> {
        let (mut seen, mut stack, mut shuffles) = (HashSet::default(), vec![rdd], BTreeSet::new());
        while let Some(rdd) = stack.pop().filter(|_| seen.len() < limit) {
            for dependency in &self.rdds[&rdd].dependencies {
                match *dependency {
                    Dependency::Narrow(parent, _) => stack.extend(seen.insert(parent).then_some(parent)),
                    Dependency::Shuffle(shuffle) => _ = shuffles.insert(shuffle),
                }
            }
        }
        shuffles
    }

    /// The holders of the first cached block that a task for this partition would read.
    pub(crate) fn preferred_executors(&self, rdd: RddId, partition: usize) -> &[ExecutorId] {
        if self.cached.is_empty() {
            return &[];
        }
        let (mut seen, mut stack) = (HashSet::default(), vec![BlockId { rdd, partition }]);
        while let Some(block) = stack.pop() {
            let holders = self.block_locations(block);
            if !holders.is_empty() {
                return holders;
            }
            for dependency in self.rdds[&block.rdd].dependencies.iter().rev() {
                if let Dependency::Narrow(rdd, narrow) = dependency {
                    let parents = narrow.parents(block.partition).into_iter().rev();
                    stack.extend(parents.map(|partition| BlockId { rdd: *rdd, partition }).filter(|&b| seen.insert(b)));
                }
            }
        }
        &[]
    }
}

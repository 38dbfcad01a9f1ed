//! Operators on whole batches. They never look at a record, so every language shares them.

mod files;
mod object_file;
mod pipe;

use bytes::Bytes;
use firesteel_runtime::events::RddDescription;
use firesteel_runtime::{
    Batch, Batches, BroadcastRef, Bucket, Dependency, Driver, Encoded, Error, Narrow, Operator, RddHandle, RddRef,
    Result, ShuffleRef, Task,
};
use serde::{Deserialize, Serialize};

pub use self::files::{binary_records, save, text_file, whole_files};
pub use self::object_file::{object_file, to_object_files};
pub use self::pipe::pipe;
use crate::rdd::derive;

/// Above any real job's count, and low enough that the driver's bookkeeping fits in memory.
const MAX_PARTITIONS: usize = 10_000_000;

pub fn check_partitions(partitions: usize) -> Result<usize> {
    if (1..=MAX_PARTITIONS).contains(&partitions) {
        return Ok(partitions);
    }
    Err(Error::Invalid(format!("The number of partitions must be from 1 to {MAX_PARTITIONS}, not {partitions}.")))
}

/// Chains streams, opening each only when the one before has ended.
pub fn flatten<B: Send + 'static>(streams: impl Iterator<Item = Result<Batches<B>>> + Send + 'static) -> Batches<B> {
    Box::new(streams.flat_map(|stream| stream.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))))
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Parallelized<B>(BroadcastRef<B>);

impl<B: Batch> Operator for Parallelized<B> {
    type Batch = B;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<B>> {
        Ok(Box::new(task.broadcast_slice(self.0, partition..partition + 1)?.into_iter().map(Ok)))
    }
}

/// One partition for each batch. An executor fetches only those that it computes.
pub fn parallelize<B: Batch>(driver: &Driver, slices: Vec<B>) -> RddHandle<B> {
    parallelize_as(driver, "parallelize", slices)
}

fn parallelize_as<B: Batch>(driver: &Driver, name: &str, slices: Vec<B>) -> RddHandle<B> {
    let (partitions, data) = (slices.len(), driver.broadcast(slices));
    driver.rdd(name, partitions, vec![data.dependency()], Parallelized(data.id()))
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Gathered<B>(Vec<(RddRef<B>, Narrow)>);

impl<B: Batch> Operator for Gathered<B> {
    type Batch = B;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<B>> {
        let parts =
            self.0.iter().flat_map(|(rdd, narrow)| narrow.parents(partition).into_iter().map(|part| (*rdd, part)));
        let task = task.clone();
        Ok(flatten(parts.collect::<Vec<_>>().into_iter().map(move |(rdd, part)| task.iterator(rdd, part))))
    }
}

/// Each partition is the partitions of `parents` that it maps to, one after another.
fn gather<B: Batch>(
    driver: &Driver,
    name: &str,
    partitions: usize,
    parents: Vec<(&RddHandle<B>, Narrow)>,
) -> RddHandle<B> {
    let dependencies = parents.iter().map(|(rdd, narrow)| rdd.narrow(narrow.clone())).collect();
    let operator = Gathered(parents.into_iter().map(|(rdd, narrow)| (rdd.id(), narrow)).collect());
    driver.rdd(name, partitions, dependencies, operator)
}

fn regroup<B: Batch>(rdd: &RddHandle<B>, name: &str, groups: impl Iterator<Item = Vec<usize>>) -> RddHandle<B> {
    let groups: Vec<_> = groups.collect();
    gather(rdd.driver(), name, groups.len(), vec![(rdd, Narrow::Explicit(groups))])
}

/// The partitions of all the parents, in order.
pub fn union<B: Batch>(driver: &Driver, parents: &[RddHandle<B>]) -> RddHandle<B> {
    let mut end = 0;
    let ranges = parents.iter().map(|parent| {
        end += parent.partitions();
        (parent, Narrow::Range(end - parent.partitions()..end))
    });
    let ranges = ranges.collect();
    gather(driver, "union", end, ranges)
}

/// A union of parents that are partitioned alike, which keeps their partitioning.
pub fn union_in_place<B: Batch>(driver: &Driver, parents: &[RddHandle<B>]) -> RddHandle<B> {
    let partitions = parents.iter().map(RddHandle::partitions).min().unwrap_or(0);
    gather(driver, "union", partitions, parents.iter().map(|parent| (parent, Narrow::OneToOne)).collect())
}

/// Joins neighbouring partitions until at most `partitions` are left.
pub fn coalesce<B: Batch>(rdd: &RddHandle<B>, partitions: usize) -> RddHandle<B> {
    let (before, after) = (rdd.partitions(), partitions.min(rdd.partitions()));
    regroup(rdd, "coalesce", (0..after).map(|group| (group * before / after..(group + 1) * before / after).collect()))
}

/// Two RDDs whose partitions, zipped, are every pair of a partition of `left` and one of `right`.
pub fn cartesian<A: Batch, B: Batch>(left: &RddHandle<A>, right: &RddHandle<B>) -> (RddHandle<A>, RddHandle<B>) {
    let (width, pairs) = (right.partitions(), 0..left.partitions() * right.partitions());
    let left = regroup(left, "cartesian", pairs.clone().map(|pair| vec![pair / width]));
    (left, regroup(right, "cartesian", pairs.map(|pair| vec![pair % width])))
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Shuffled<B>(ShuffleRef<B>);

impl<B: Batch> Operator for Shuffled<B> {
    type Batch = B;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<B>> {
        task.read_shuffle(self.0, 0..self.0.maps(), partition..partition + 1)
    }
}

/// Each partition holds the batches that `buckets` addressed to it.
pub fn shuffle<B: Batch>(buckets: &RddHandle<Bucket<B>>, partitions: usize) -> RddHandle<B> {
    let shuffle = buckets.driver().shuffle(buckets, partitions);
    buckets.driver().rdd("shuffled", partitions, vec![shuffle.dependency()], Shuffled(shuffle.id()))
}

#[derive(Serialize, Deserialize)]
struct InWorker {
    function: Bytes,
    inputs: Vec<RddRef<Encoded>>,
}

impl Operator for InWorker {
    type Batch = Bucket<Encoded>;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Self::Batch>> {
        let inputs = self.inputs.iter().map(|&input| task.iterator(input, partition));
        task.run_in_worker(partition, self.function.clone(), inputs.collect::<Result<_>>()?)
    }
}

/// What a worker runs for each partition.
pub struct Pipeline {
    pub name: String,
    /// The user's RDDs that it computes, as [`RddHandle::describe`] takes them.
    pub steps: Vec<RddDescription>,
    pub function: Bytes,
    /// The broadcasts that the function reads.
    pub needs: Vec<Dependency>,
    pub is_barrier: bool,
    /// If this is set, the output is shuffled.
    pub reducers: Option<usize>,
}

/// Runs a pipeline over each partition of `first` and `others`.
pub fn in_worker(
    first: &RddHandle<Encoded>,
    others: &[RddHandle<Encoded>],
    pipeline: Pipeline,
) -> Result<RddHandle<Encoded>> {
    let Pipeline { name, steps, function, needs, is_barrier, reducers } = pipeline;
    let inputs = || std::iter::once(first).chain(others);
    others.iter().try_for_each(|other| check_zippable(first, other))?;
    let operator = InWorker { function, inputs: inputs().map(RddHandle::id).collect() };
    let dependencies = inputs().map(RddHandle::one_to_one).chain(needs).collect();
    let buckets = first.driver().rdd(&name, first.partitions(), dependencies, operator);
    if is_barrier {
        buckets.require_barrier()?;
    }
    if let Some(reducers) = reducers {
        buckets.describe(steps);
        return Ok(shuffle(&buckets, check_partitions(reducers)?));
    }
    // The steps go with the RDD that can be persisted.
    let output = derive(&buckets, "", |buckets, _, _| Ok(Box::new(buckets.map(|bucket| Ok(bucket?.batch)))));
    buckets.describe(Vec::new());
    output.describe(steps);
    Ok(output)
}

pub(crate) fn check_zippable<A: Batch, B: Batch>(left: &RddHandle<A>, right: &RddHandle<B>) -> Result<()> {
    let (left, right) = (left.partitions(), right.partitions());
    if left == right {
        return Ok(());
    }
    Err(Error::Invalid(format!("Only RDDs with equal numbers of partitions can be zipped, not {left} and {right}.")))
}

fn lines_batch(text: impl Into<Vec<u8>>) -> Encoded {
    let text = text.into();
    Encoded { records: memchr::memchr_iter(b'\n', &text).count(), bytes: text.into() }
}

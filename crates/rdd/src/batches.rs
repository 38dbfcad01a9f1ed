//! Operators on whole batches. They never look at a record, so every language shares them.

use std::io::Write;

use bytes::Bytes;
use firesteel_runtime::storage::{self, Commit, Compression, Output, SaveMode, Split, StagedFile};
use firesteel_runtime::{
    Batch, Batches, BroadcastRef, Bucket, Dependency, Driver, Encoded, Error, Job, Narrow, Operator, RddHandle, RddRef,
    Result, ShuffleRef, Task,
};
use serde::{Deserialize, Serialize};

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
    let (partitions, data) = (slices.len(), driver.broadcast(slices));
    driver.rdd("parallelize", partitions, vec![data.dependency()], Parallelized(data.id()))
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

/// Has a worker run `function` over each partition of `first` and `others`. With `reducers`, its output is shuffled.
pub fn in_worker(
    first: &RddHandle<Encoded>,
    others: &[RddHandle<Encoded>],
    function: Bytes,
    mut needs: Vec<Dependency>,
    reducers: Option<usize>,
) -> Result<RddHandle<Encoded>> {
    let inputs = || std::iter::once(first).chain(others);
    others.iter().try_for_each(|other| check_zippable(first, other))?;
    needs.splice(..0, inputs().map(RddHandle::one_to_one));
    let operator = InWorker { function, inputs: inputs().map(RddHandle::id).collect() };
    let buckets = first.driver().rdd("pipeline", first.partitions(), needs, operator);
    Ok(match reducers {
        Some(reducers) => shuffle(&buckets, check_partitions(reducers)?),
        None => derive(&buckets, "pipeline", |buckets, _, _| Ok(Box::new(buckets.map(|bucket| Ok(bucket?.batch))))),
    })
}

pub(crate) fn check_zippable<A: Batch, B: Batch>(left: &RddHandle<A>, right: &RddHandle<B>) -> Result<()> {
    let (left, right) = (left.partitions(), right.partitions());
    if left == right {
        return Ok(());
    }
    Err(Error::Invalid(format!("Only RDDs with equal numbers of partitions can be zipped, not {left} and {right}.")))
}

#[derive(Serialize, Deserialize)]
struct TextFile(Vec<Split>);

impl Operator for TextFile {
    type Batch = Encoded;

    fn compute(&self, partition: usize, _: &Task) -> Result<Batches<Encoded>> {
        let encoded =
            |text: String| Encoded { records: memchr::memchr_iter(b'\n', text.as_bytes()).count(), bytes: text.into() };
        Ok(Box::new(storage::lines(&self.0[partition])?.map(move |text| text.map(encoded))))
    }
}

/// Batches of whole UTF-8 lines, each ended by `\n`.
pub fn text_file(driver: &Driver, patterns: &str, min_partitions: usize) -> Result<RddHandle<Encoded>> {
    let splits = storage::splits(&storage::list(patterns)?, check_partitions(min_partitions)?);
    Ok(driver.rdd(patterns, splits.len(), Vec::new(), TextFile(splits)))
}

#[derive(Serialize, Deserialize)]
struct PartWriter {
    bytes: RddRef<Encoded>,
    output: Output,
    compression: Compression,
}

impl Operator for PartWriter {
    type Batch = StagedFile;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<StagedFile>> {
        let name = format!("part-{partition:05}");
        let mut file = self.output.create(&name, self.compression)?;
        for batch in task.iterator(self.bytes, partition)? {
            file.write_all(&batch?.bytes).map_err(|error| Error::io(format_args!("writing {name}"), error))?;
        }
        Ok(Box::new(std::iter::once(file.finish())))
    }
}

/// Writes each partition's bytes to a file of a new directory, all or nothing.
pub fn save(
    bytes: &RddHandle<Encoded>,
    path: &str,
    compression: Compression,
    wait: impl FnOnce(Job<Vec<Vec<StagedFile>>>) -> Result<Vec<Vec<StagedFile>>>,
) -> Result<()> {
    let Some(commit) = Commit::begin(path, SaveMode::ErrorIfExists)? else { return Ok(()) };
    let writer = PartWriter { bytes: bytes.id(), output: commit.output(), compression };
    let files = bytes.driver().rdd("save", bytes.partitions(), vec![bytes.one_to_one()], writer);
    commit.commit(wait(files.run((0..files.partitions()).collect()))?.into_iter().flatten().collect())
}

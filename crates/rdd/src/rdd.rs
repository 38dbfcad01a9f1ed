//! The typed RDD, and the two operators that all its methods are made of.

use std::hash::Hash;
use std::marker::PhantomData;

use firesteel_macros::call_sites;
use firesteel_runtime::{Batch, Batches, Closure, Driver, Operator, RddHandle, RddRef, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::collections::{Chunks, Record, chunks};
use crate::{Error, Result, StorageLevel, batches, capture};

/// A record. It must implement serde's traits even on a local master, so that the program also works on a cluster.
pub trait Data: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Data for T {}

/// A record that can be grouped and joined on.
pub trait Key: Data + Hash + Eq {}

impl<T: Data + Hash + Eq> Key for T {}

/// A function that can run on an executor: a named function, a closure that captures nothing, or one written with
/// [`capture!`].
///
/// Any other closure is refused when the program is built:
///
/// ```compile_fail,E0080
/// let limit = 3;
/// firesteel_rdd::run(|sc| sc.parallelize(0..9, 2).filter(move |n| *n > limit).count());
/// ```
pub trait Function: Send + Sync + 'static {}

impl<F: Send + Sync + 'static> Function for F {}

/// A resilient distributed dataset: a lazy, partitioned collection that is recomputed if parts of it are lost.
///
/// Transformations describe a new RDD and cannot fail. Any error shows in the action that runs them.
#[derive(Clone)]
pub struct Rdd<T> {
    pub(crate) driver: Driver,
    pub(crate) handle: Result<RddHandle<Vec<T>>>,
    pub(crate) partitioner: Option<Partitioner>,
    /// Known to hold each key once, which lets a join stream it.
    pub(crate) has_distinct_keys: bool,
    pub(crate) shuffle_partitions: Option<usize>,
}

/// RDDs with equal partitioners hold each key in the same partition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Partitioner {
    Hash(usize),
    /// By ranges or a user's function, and known by the shuffle that did it.
    Other(u64),
}

/// The records of one partition.
pub struct Records<T> {
    chunk: std::vec::IntoIter<T>,
    later: Chunks<T>,
}

impl<T> Records<T> {
    pub(crate) fn new(later: Chunks<T>) -> Self {
        Self { chunk: Vec::new().into_iter(), later }
    }
}

impl<T> Iterator for Records<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        loop {
            if let Some(record) = self.chunk.next() {
                return Some(record);
            }
            // Unwinding keeps the user's function from taking a failed input for a complete one.
            self.chunk =
                self.later.next()?.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error))).into_iter();
        }
    }
}

/// A filter reuses its input's allocation, which a result or a cache would otherwise keep for a few records.
fn trimmed<T>(mut chunk: Vec<T>) -> Vec<T> {
    if chunk.len() < chunk.capacity() / 2 {
        chunk.shrink_to_fit();
    }
    chunk
}

pub(crate) fn chunked<T: Data>(records: impl Iterator<Item = T> + Send + 'static) -> Chunks<T> {
    Box::new(chunks(records.map(Ok), T::footprint))
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Zipped<A, B, C, F> {
    left: RddRef<A>,
    right: Option<RddRef<B>>,
    function: Closure<F>,
    output: PhantomData<fn() -> C>,
}

impl<A: Batch, B: Batch, C: Batch, F> Operator for Zipped<A, B, C, F>
where
    F: Fn(Batches<A>, Batches<B>, usize, &Task) -> Result<Batches<C>> + Function,
{
    type Batch = C;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<C>> {
        // Opened late, so that the two sides do not hold memory at once unless the function needs them to.
        let (right, for_right) = (self.right, task.clone());
        let right = batches::flatten(right.into_iter().map(move |right| for_right.iterator(right, partition)));
        (self.function)(task.iterator(self.left, partition)?, right, partition, task)
    }
}

/// An RDD whose partitions are a function of the same partition of `left`, and of `right` if there is one.
pub(crate) fn derive_zipped<A: Batch, B: Batch, C: Batch>(
    left: &RddHandle<A>,
    right: Option<&RddHandle<B>>,
    name: &str,
    function: impl Fn(Batches<A>, Batches<B>, usize, &Task) -> Result<Batches<C>> + Function,
) -> RddHandle<C> {
    let dependencies = [left.one_to_one()].into_iter().chain(right.map(RddHandle::one_to_one)).collect();
    let operator = Zipped {
        left: left.id(),
        right: right.map(RddHandle::id),
        function: Closure::new(function),
        output: PhantomData,
    };
    left.driver().rdd(name, left.partitions(), dependencies, operator)
}

pub(crate) fn derive<A: Batch, C: Batch>(
    parent: &RddHandle<A>,
    name: &str,
    function: impl Fn(Batches<A>, usize, &Task) -> Result<Batches<C>> + Function,
) -> RddHandle<C> {
    let function = Closure::new(function);
    derive_zipped::<A, A, C>(
        parent,
        None,
        name,
        capture!([function], |input, _, partition, task| function(input, partition, task)),
    )
}

fn map_batches<A: Batch, C: Batch>(
    parent: &RddHandle<A>,
    name: &str,
    function: impl Fn(A) -> Result<C> + Function,
) -> RddHandle<C> {
    let function = Closure::new(function);
    derive(
        parent,
        name,
        capture!([function], |input, _, _| {
            let function = function.clone();
            Ok(Box::new(input.map(move |batch| batch.and_then(&*function))))
        }),
    )
}

#[call_sites(self.driver)]
impl<T: Data> Rdd<T> {
    pub(crate) fn build(driver: &Driver, handle: impl FnOnce() -> Result<RddHandle<Vec<T>>>) -> Self {
        Self {
            driver: driver.clone(),
            handle: handle(),
            partitioner: None,
            has_distinct_keys: false,
            shuffle_partitions: None,
        }
    }

    pub(crate) fn handle(&self) -> Result<&RddHandle<Vec<T>>> {
        self.handle.as_ref().map_err(Error::clone)
    }

    pub(crate) fn partitioned(self, partitioner: Option<Partitioner>) -> Self {
        Self { partitioner, ..self }
    }

    pub(crate) fn with_distinct_keys(self, has_distinct_keys: bool) -> Self {
        Self { has_distinct_keys, ..self }
    }

    /// For an RDD whose keys are some of `parent`'s.
    pub(crate) fn keyed_like<U>(self, parent: &Rdd<U>) -> Self {
        self.partitioned(parent.partitioner).with_distinct_keys(parent.has_distinct_keys)
    }

    pub(crate) fn pipe_chunks<U: Data>(
        &self,
        name: &str,
        function: impl Fn(Chunks<T>, usize, &Task) -> Result<Chunks<U>> + Function,
    ) -> Rdd<U> {
        Rdd::build(&self.driver, || Ok(derive(self.handle()?, name, function)))
    }

    pub(crate) fn map_chunks<U: Data>(&self, name: &str, function: impl Fn(Vec<T>) -> Vec<U> + Function) -> Rdd<U> {
        let function = Closure::new(function);
        let function = capture!([function], |chunk| Ok(trimmed(function(chunk))));
        Rdd::build(&self.driver, || Ok(map_batches(self.handle()?, name, function)))
    }

    /// For the crates that turn records into their own batches.
    #[doc(hidden)]
    pub fn to_batches<B: Batch>(&self, convert: impl Fn(Vec<T>) -> Result<B> + Function) -> Result<RddHandle<B>> {
        Ok(map_batches(self.handle()?, "Serialize", convert))
    }

    #[doc(hidden)]
    pub fn from_batches<B: Batch>(batches: &RddHandle<B>, convert: impl Fn(B) -> Result<Vec<T>> + Function) -> Self {
        Self::build(batches.driver(), || Ok(map_batches(batches, "Deserialize", convert)))
    }

    pub(crate) fn union_of(driver: &Driver, rdds: &[Self]) -> Self {
        let partitioner = rdds.first().and_then(|first| first.partitioner);
        let partitioner = partitioner.filter(|_| rdds.iter().all(|rdd| rdd.partitioner == partitioner));
        let union = if partitioner.is_some() { batches::union_in_place } else { batches::union };
        let handles = rdds.iter().map(|rdd| rdd.handle.clone());
        Self::build(driver, || Ok(union(driver, &handles.collect::<Result<Vec<_>>>()?))).partitioned(partitioner)
    }

    pub fn id(&self) -> Result<u64> {
        Ok(self.handle()?.id().number())
    }

    /// The lineage, with each stage indented under the one that reads it.
    pub fn to_debug_string(&self) -> Result<String> {
        Ok(self.handle()?.debug_string())
    }

    /// The number of partitions, which is 0 if the RDD could not be made.
    pub fn num_partitions(&self) -> usize {
        self.handle.as_ref().map_or(0, RddHandle::partitions)
    }

    /// The same RDD, whose next shuffle makes `partitions` partitions.
    ///
    /// This stands for the `numPartitions` argument of Spark's operators. Without it, a shuffle follows an input that is
    /// already partitioned by key, or else `spark.default.parallelism`, or else its largest input.
    pub fn shuffle_partitions(&self, partitions: usize) -> Self {
        Self { shuffle_partitions: Some(partitions), ..self.clone() }
    }

    /// Keeps each partition on the executor that first computes it.
    pub fn persist(&self, level: StorageLevel) -> Self {
        self.handle.iter().for_each(|handle| handle.persist(level));
        self.clone()
    }

    /// [`persist`](Self::persist) in memory.
    pub fn cache(&self) -> Self {
        self.persist(StorageLevel::MEMORY_ONLY)
    }

    /// Frees the kept partitions now. Dropping the last RDD that needs them does so too.
    pub fn unpersist(&self) {
        self.handle.iter().for_each(RddHandle::unpersist);
    }

    pub fn storage_level(&self) -> Option<StorageLevel> {
        self.handle.as_ref().ok()?.storage_level()
    }

    /// Has the next job that needs this RDD save it under the checkpoint directory, after which its lineage is dropped.
    pub fn checkpoint(&self) -> Result<()> {
        self.handle()?.checkpoint()
    }

    /// Persists this RDD, and drops its lineage once all of it is held. If an executor is then lost, so is the data.
    pub fn local_checkpoint(&self) -> Self {
        self.handle.iter().for_each(RddHandle::local_checkpoint);
        self.clone()
    }

    /// Whether a checkpoint has replaced the lineage.
    pub fn is_checkpointed(&self) -> bool {
        self.handle.as_ref().is_ok_and(RddHandle::is_checkpointed)
    }

    /// Frees the output of every shuffle in the lineage. A job that needs one again recomputes it.
    pub fn clean_shuffle_dependencies(&self) {
        self.handle.iter().for_each(RddHandle::clean_shuffles);
    }
}

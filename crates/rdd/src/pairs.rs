//! Transformations of key-value pairs, and the shuffle that moves them.

use std::sync::Arc;

use firesteel_macros::call_sites;
use firesteel_runtime::{Closure, Task};

use crate::collections::{self, Aggregator, Chunks, HashKey, decode_pairs};
use crate::rdd::{Partitioner, derive};
use crate::{Data, Error, Function, Key, Rdd, Result, batches, capture};

#[call_sites(self.driver)]
impl<K: Data, V: Data> Rdd<(K, V)> {
    pub fn keys(&self) -> Rdd<K> {
        self.map(|(key, _)| key)
    }

    pub fn values(&self) -> Rdd<V> {
        self.map(|(_, value)| value)
    }

    /// Unlike `map`, this keeps the partitioning, which can save a later shuffle.
    pub fn map_values<U: Data>(&self, f: impl Fn(V) -> U + Function) -> Rdd<(K, U)> {
        let f = Closure::new(f);
        self.map(capture!([f], |(key, value)| (key, f(value)))).keyed_like(self)
    }

    pub fn flat_map_values<I: IntoIterator<Item: Data, IntoIter: Send + 'static> + 'static>(
        &self,
        f: impl Fn(V) -> I + Function,
    ) -> Rdd<(K, I::Item)> {
        let f = Closure::new(f);
        self.flat_map(capture!([f], |(key, value)| f(value).into_iter().map(move |item| (key.clone(), item))))
            .partitioned(self.partitioner)
    }

    /// Moves each pair to the partition that `partition_of` gives for its key, which must be below `partitions`.
    pub fn partition_with(&self, partitions: usize, partition_of: impl Fn(&K) -> usize + Function) -> Self {
        let partition_of = Closure::new(partition_of);
        self.shuffle(
            partitions,
            capture!([partition_of, partitions], |key| {
                match partition_of(key) {
                    given if given < *partitions => Ok(given),
                    given => {
                        Err(Error::Invalid(format!("A partitioner gave {given}, which is not below {partitions}.")))
                    }
                }
            }),
        )
    }

    pub(crate) fn shuffle(&self, partitions: usize, partition_of: impl Fn(&K) -> Result<usize> + Function) -> Self {
        let partition_of = Closure::new(partition_of);
        let shuffled = Self::build(&self.driver, || {
            let buckets = derive(
                self.handle()?,
                "partitionBy",
                capture!([partition_of, partitions], |pairs, _, _| {
                    let partition_of = partition_of.clone();
                    Ok(collections::partition(pairs, *partitions, move |key| partition_of(key)))
                }),
            );
            let blocks = batches::shuffle(&buckets, batches::check_partitions(partitions)?);
            Ok(derive(&blocks, "", |blocks, _, _| Ok(Box::new(blocks.map(|block| decode_pairs(&block?))))))
        });
        let partitioner = shuffled.handle.as_ref().ok().map(|handle| Partitioner::Other(handle.id().number()));
        shuffled.partitioned(partitioner)
    }

    /// How many partitions a shuffle of this RDD and others, the largest of which has `largest`, should make.
    pub(crate) fn reducers(&self, largest: usize) -> usize {
        let configured = self.driver.conf().get("spark.default.parallelism").map(|_| self.driver.default_parallelism());
        self.shuffle_partitions.or(configured).unwrap_or(largest.max(self.num_partitions()).max(1))
    }
}

#[call_sites(self.driver)]
impl<K: Key, V: Data> Rdd<(K, V)> {
    /// Moves each pair to one of `partitions` partitions by the hash of its key, unless it is there already.
    pub fn partition_by(&self, partitions: usize) -> Self {
        let partitioner = Some(Partitioner::Hash(partitions));
        if self.partitioner == partitioner {
            return Self { shuffle_partitions: None, ..self.clone() };
        }
        self.shuffle(partitions, capture!([partitions], |key| Ok(key.portable_hash()? as usize % partitions)))
            .partitioned(partitioner)
            .with_distinct_keys(self.has_distinct_keys)
    }

    /// Whether all pairs with one key are in one partition already, in as many partitions as were asked for.
    pub(crate) fn is_grouped(&self) -> bool {
        self.partitioner.is_some() && self.shuffle_partitions.is_none_or(|asked| asked == self.num_partitions())
    }

    /// Folds each key's values into a combiner, first within each partition and then across them.
    pub fn combine_by_key<C: Data>(
        &self,
        create_combiner: impl Fn(V) -> C + Function,
        merge_value: impl Fn(C, V) -> C + Function,
        merge_combiners: impl Fn(C, C) -> C + Function,
    ) -> Rdd<(K, C)> {
        let (create, merge_value, merge) =
            (Closure::new(create_combiner), Closure::new(merge_value), Closure::new(merge_combiners));
        if self.is_grouped() {
            return self.combine_in_place(create, merge_value, merge);
        }
        let partial = self.pipe_chunks(
            "combine",
            capture!([create, merge_value], |pairs, _, task| {
                let (create, merge) = (create.clone(), merge_value.clone());
                Ok(collections::combine_partially(
                    pairs,
                    move |value| Ok(create(value)),
                    move |so_far, value| Ok(merge(so_far, value)),
                    task,
                ))
            }),
        );
        partial.partition_by(self.reducers(0)).combine_in_place(Closure::new(|combiner| combiner), merge.clone(), merge)
    }

    fn combine_in_place<C: Data>(
        &self,
        create: Closure<impl Fn(V) -> C + Function>,
        merge_value: Closure<impl Fn(C, V) -> C + Function>,
        merge: Closure<impl Fn(C, C) -> C + Function>,
    ) -> Rdd<(K, C)> {
        self.pipe_chunks(
            "combine",
            capture!([create, merge_value, merge], |pairs, _, task| combine(
                pairs,
                None,
                create.owned(),
                merge_value.owned_binary(),
                merge.owned_binary(),
                task
            )),
        )
        .partitioned(self.partitioner)
        .with_distinct_keys(true)
    }

    /// `f` must be associative.
    ///
    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let sales = sc.parallelize([('a', 1), ('b', 5), ('a', 2)], 2);
    /// assert_eq!(sales.reduce_by_key(|a, b| a + b).lookup(&'a')?, [3]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn reduce_by_key(&self, f: impl Fn(V, V) -> V + Function) -> Self {
        let f = Closure::new(f);
        self.combine_by_key(|value| value, capture!([f], |a, b| f(a, b)), capture!([f], |a, b| f(a, b)))
    }

    /// Each key starts from `zero` in each partition.
    ///
    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let sales = sc.parallelize([('a', 1.0), ('a', 2.0)], 2);
    /// let totals = sales.aggregate_by_key((0.0, 0.0), |(sum, n), x| (sum + x, n + 1.0), |a, b| (a.0 + b.0, a.1 + b.1));
    /// assert_eq!(totals.map_values(|(sum, n)| sum / n).collect()?, [('a', 1.5)]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn aggregate_by_key<C: Data>(
        &self,
        zero: C,
        add: impl Fn(C, V) -> C + Function,
        merge: impl Fn(C, C) -> C + Function,
    ) -> Rdd<(K, C)> {
        let add = Closure::new(add);
        self.combine_by_key(
            capture!([zero, add], |value| add(zero.clone(), value)),
            capture!([add], |c, value| add(c, value)),
            merge,
        )
    }

    pub fn fold_by_key(&self, zero: V, f: impl Fn(V, V) -> V + Function) -> Self {
        let f = Closure::new(f);
        self.aggregate_by_key(zero, capture!([f], |a, b| f(a, b)), capture!([f], |a, b| f(a, b)))
    }

    /// All of one key's values must fit in memory. To sum or count them, `reduce_by_key` moves far less data.
    pub fn group_by_key(&self) -> Rdd<(K, Vec<V>)> {
        let grouped = if self.is_grouped() { self.clone() } else { self.partition_by(self.reducers(0)) };
        let (push, append) = (|values, value| extended(values, [value]), extended::<V, Vec<V>>);
        grouped.combine_in_place(Closure::new(|value| vec![value]), Closure::new(push), Closure::new(append))
    }
}

pub(crate) fn extended<T, I: IntoIterator<Item = T>>(mut values: Vec<T>, more: I) -> Vec<T> {
    values.extend(more);
    values
}

/// [`collections::combine`] with functions that cannot fail.
pub(crate) fn combine<K: Key, V: Send + 'static, C: Data>(
    pairs: Chunks<(K, V)>,
    distinct: Option<Chunks<(K, V)>>,
    create: impl Fn(V) -> C + Function,
    merge_value: impl Fn(C, V) -> C + Function,
    merge: impl Fn(C, C) -> C + Function,
    task: &Task,
) -> Result<Chunks<(K, C)>> {
    let aggregator = Aggregator {
        create_combiner: move |value| Ok(create(value)),
        merge_value: move |so_far, value| Ok(merge_value(so_far, value)),
        merge_combiners: move |a, b| Ok(merge(a, b)),
    };
    collections::combine(pairs, distinct, aggregator, Arc::new(task.clone()))
}

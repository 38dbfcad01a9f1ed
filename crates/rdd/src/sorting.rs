//! Sorting: sample the keys, shuffle by range, and sort each range.

use firesteel_macros::call_sites;
use firesteel_runtime::Closure;

use crate::collections::{self, range_bounds, range_of, sample_keys};
use crate::{Data, Function, Rdd, capture};

#[call_sites(self.driver)]
impl<K: Data + Ord, V: Data> Rdd<(K, V)> {
    /// Pairs with equal keys keep their order. This runs a job to sample the keys, if the result has several partitions.
    ///
    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let pairs = sc.parallelize([(2, 'b'), (3, 'c'), (1, 'a')], 2);
    /// assert_eq!(pairs.sort_by_key(false).values().collect()?, ['c', 'b', 'a']);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn sort_by_key(&self, ascending: bool) -> Self {
        let (partitions, reducers) =
            (self.num_partitions(), self.shuffle_partitions.unwrap_or(self.num_partitions().max(1)));
        let samples = self.keys().pipe_chunks(
            "sample",
            capture!([partitions, reducers], |keys, partition, _| {
                let sample = sample_keys(keys, partition, *partitions, *reducers)?;
                Ok(Box::new(std::iter::once(Ok(vec![sample]))))
            }),
        );
        let bounds =
            if reducers > 1 { samples.collect().and_then(|all| range_bounds(all, reducers)) } else { Ok(Vec::new()) };
        let bounds = match bounds {
            Ok(bounds) => bounds,
            Err(error) => return Self::build(&self.driver, || Err(error)),
        };
        let range = capture!([bounds, reducers, ascending], |key: &K| range_of(key, bounds, *reducers, *ascending));
        self.shuffle(reducers, range).sort_within_partitions(ascending)
    }

    /// Sorts each partition by key, with no shuffle.
    pub fn sort_within_partitions(&self, ascending: bool) -> Self {
        self.pipe_chunks("sort", capture!([ascending], |pairs, _, task| collections::sort(pairs, *ascending, task)))
            .partitioned(self.partitioner)
    }
}

#[call_sites(self.driver)]
impl<T: Data> Rdd<T> {
    /// See [`sort_by_key`](Rdd::sort_by_key).
    pub fn sort_by<K: Data + Ord>(&self, key: impl Fn(&T) -> K + Function, ascending: bool) -> Self {
        self.key_by(key).shuffling_like(self).sort_by_key(ascending).values()
    }

    /// The `count` records that come first in the order of `compare`, which may be `Ord::cmp` or `f64::total_cmp`.
    pub fn take_ordered_by(
        &self,
        count: usize,
        compare: impl Fn(&T, &T) -> std::cmp::Ordering + Function,
    ) -> crate::Result<Vec<T>> {
        let compare = Closure::new(compare);
        let firsts = self.run_job(
            0..self.num_partitions(),
            capture!([count, compare], |records| least(records, *count, &**compare)),
        )?;
        Ok(least(firsts.into_iter().flatten(), count, &*compare))
    }
}

#[call_sites(self.driver)]
impl<T: Data + Ord> Rdd<T> {
    /// The `count` smallest records, in ascending order.
    pub fn take_ordered(&self, count: usize) -> crate::Result<Vec<T>> {
        self.take_ordered_by(count, T::cmp)
    }

    /// The `count` largest records, in descending order.
    pub fn top(&self, count: usize) -> crate::Result<Vec<T>> {
        self.take_ordered_by(count, |a, b| b.cmp(a))
    }
}

fn least<T>(records: impl Iterator<Item = T>, count: usize, compare: impl Fn(&T, &T) -> std::cmp::Ordering) -> Vec<T> {
    let (mut kept, mut is_full) = (Vec::new(), false);
    for record in records {
        if is_full && kept[..count].last().is_none_or(|last| compare(&record, last).is_ge()) {
            continue;
        }
        kept.push(record);
        if kept.len() > count.saturating_mul(2) {
            kept.sort_by(&compare);
            kept.truncate(count);
            is_full = true;
        }
    }
    kept.sort_by(&compare);
    kept.truncate(count);
    kept
}

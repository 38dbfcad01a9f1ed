//! Transformations of records of any type.

use firesteel_macros::call_sites;
use firesteel_runtime::Closure;

use crate::rdd::{chunked, derive_zipped};
use crate::{Data, Error, Function, Key, Rdd, Records, batches, capture};

#[call_sites(self.driver)]
impl<T: Data> Rdd<T> {
    /// ```
    /// # use firesteel_rdd::capture;
    /// # firesteel_rdd::run(|sc| {
    /// let step = 10;
    /// assert_eq!(sc.parallelize([1, 2], 2).map(capture!([step], |n| n * step)).collect()?, [10, 20]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn map<U: Data>(&self, f: impl Fn(T) -> U + Function) -> Rdd<U> {
        let f = Closure::new(f);
        self.map_chunks("map", capture!([f], |chunk| chunk.into_iter().map(&**f).collect()))
    }

    pub fn filter(&self, keep: impl Fn(&T) -> bool + Function) -> Self {
        let keep = Closure::new(keep);
        self.map_chunks("filter", capture!([keep], |chunk| chunk.into_iter().filter(&**keep).collect()))
            .keyed_like(self)
    }

    pub fn flat_map<I: IntoIterator<Item: Data, IntoIter: Send + 'static> + 'static>(
        &self,
        f: impl Fn(T) -> I + Function,
    ) -> Rdd<I::Item> {
        let f = Closure::new(f);
        self.map_partitions(capture!([f], |records| records.flat_map(f.owned())))
    }

    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let sums = sc.parallelize(1..=4, 2).map_partitions(|numbers| [numbers.sum::<i32>()]);
    /// assert_eq!(sums.collect()?, [3, 7]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn map_partitions<I: IntoIterator<Item: Data, IntoIter: Send + 'static>>(
        &self,
        f: impl Fn(Records<T>) -> I + Function,
    ) -> Rdd<I::Item> {
        let f = Closure::new(f);
        self.map_partitions_with_index(capture!([f], |_, records| f(records)))
    }

    pub fn map_partitions_with_index<I: IntoIterator<Item: Data, IntoIter: Send + 'static>>(
        &self,
        f: impl Fn(usize, Records<T>) -> I + Function,
    ) -> Rdd<I::Item> {
        let f = Closure::new(f);
        self.pipe_chunks(
            "mapPartitions",
            capture!([f], |input, index, _| Ok(chunked(f(index, Records::new(input)).into_iter()))),
        )
    }

    /// As [`map_partitions`](Self::map_partitions), in a barrier stage: its tasks start together, can wait for each other
    /// with [`all_gather`](crate::TaskContext::all_gather), and are all retried if one fails.
    pub fn barrier_map_partitions<I: IntoIterator<Item: Data, IntoIter: Send + 'static>>(
        &self,
        f: impl Fn(Records<T>) -> I + Function,
    ) -> Rdd<I::Item> {
        Rdd::build(&self.driver, || {
            self.map_partitions(f).handle.and_then(|handle| handle.require_barrier().map(|()| handle))
        })
    }

    /// Each partition as one record.
    pub fn glom(&self) -> Rdd<Vec<T>> {
        self.map_partitions(|records| [records.collect()])
    }

    pub fn key_by<K: Data>(&self, key: impl Fn(&T) -> K + Function) -> Rdd<(K, T)> {
        let key = Closure::new(key);
        self.map(capture!([key], |record| (key(&record), record)))
    }

    pub fn group_by<K: Key>(&self, key: impl Fn(&T) -> K + Function) -> Rdd<(K, Vec<T>)> {
        self.key_by(key).shuffling_like(self).group_by_key()
    }

    /// Keeps duplicates.
    pub fn union(&self, other: &Self) -> Self {
        Self::union_of(&self.driver, &[self.clone(), other.clone()])
    }

    /// Joins neighbouring partitions until at most `partitions` are left, with no shuffle.
    pub fn coalesce(&self, partitions: usize) -> Self {
        Self::build(&self.driver, || Ok(batches::coalesce(self.handle()?, batches::check_partitions(partitions)?)))
    }

    /// Deals the records out evenly to `partitions` partitions.
    pub fn repartition(&self, partitions: usize) -> Self {
        let numbered = self.map_partitions_with_index(|index, records| (index..).zip(records));
        numbered.partition_with(partitions, capture!([partitions], |number| number % partitions)).values()
    }

    /// Applies `f` to each pair of partitions with the same index.
    pub fn zip_partitions<U: Data, I: IntoIterator<Item: Data, IntoIter: Send + 'static>>(
        &self,
        other: &Rdd<U>,
        f: impl Fn(Records<T>, Records<U>) -> I + Function,
    ) -> Rdd<I::Item> {
        Rdd::build(&self.driver, || {
            let (left, right, f) = (self.handle()?, other.handle()?, Closure::new(f));
            batches::check_zippable(left, right)?;
            Ok(derive_zipped(
                left,
                Some(right),
                "zipPartitions",
                capture!([f], |left, right, _, _| {
                    Ok(chunked(f(Records::new(left), Records::new(right)).into_iter()))
                }),
            ))
        })
    }

    /// Pairs records by position. Each partition must have as many records in both RDDs.
    pub fn zip<U: Data>(&self, other: &Rdd<U>) -> Rdd<(T, U)> {
        self.zip_partitions(other, |mut left, mut right| {
            std::iter::from_fn(move || match (left.next(), right.next()) {
                (Some(left), Some(right)) => Some((left, right)),
                (None, None) => None,
                _ => std::panic::resume_unwind(Box::new(Error::Invalid(
                    "Can only zip RDDs with same number of elements in each partition.".into(),
                ))),
            })
        })
    }

    /// Numbers the records in order. This runs a job to count them, if there are several partitions.
    pub fn zip_with_index(&self) -> Rdd<(T, u64)> {
        Rdd::build(&self.driver, || {
            let counts = self.counts(self.num_partitions().saturating_sub(1))?.wait()?;
            let mut starts = vec![0];
            counts.iter().enumerate().for_each(|(index, count)| starts.push(starts[index] + count));
            self.map_partitions_with_index(capture!([starts], |index, records| records.zip(starts[index]..))).handle
        })
    }

    /// Gives each record a distinct number, with gaps, and runs no job.
    pub fn zip_with_unique_id(&self) -> Rdd<(T, u64)> {
        let step = self.num_partitions();
        self.map_partitions_with_index(capture!([step], |index, records| records.zip((index as u64..).step_by(*step))))
    }

    /// Every pair of a record of this RDD and one of `other`.
    pub fn cartesian<U: Data>(&self, other: &Rdd<U>) -> Rdd<(T, U)> {
        Rdd::build(&self.driver, || {
            let (left, right) = batches::cartesian(self.handle()?, other.handle()?);
            let (left, right) = (Self::build(&self.driver, || Ok(left)), Rdd::build(&self.driver, || Ok(right)));
            let pairs = left.zip_partitions(&right, |left, right| {
                let right: std::sync::Arc<[U]> = right.collect();
                left.flat_map(move |left| {
                    let right = right.clone();
                    (0..right.len()).map(move |index| (left.clone(), right[index].clone()))
                })
            });
            pairs.handle
        })
    }

    /// Carries `other`'s choice of shuffle partitions over to an RDD derived from it.
    pub(crate) fn shuffling_like<U>(self, other: &Rdd<U>) -> Self {
        Self { shuffle_partitions: other.shuffle_partitions, ..self }
    }
}

#[call_sites(self.driver)]
impl<T: Key> Rdd<T> {
    fn as_keys(&self) -> Rdd<(T, ())> {
        self.map(|record| (record, ())).shuffling_like(self)
    }

    pub fn distinct(&self) -> Self {
        self.as_keys().reduce_by_key(|(), ()| ()).keys()
    }

    /// The distinct records that are in both RDDs.
    pub fn intersection(&self, other: &Self) -> Self {
        self.as_keys()
            .cogroup(&other.as_keys())
            .filter(|(_, (left, right))| !left.is_empty() && !right.is_empty())
            .keys()
    }

    /// The records that are not in `other`, duplicates included.
    pub fn subtract(&self, other: &Self) -> Self {
        self.as_keys().subtract_by_key(&other.as_keys()).keys()
    }
}

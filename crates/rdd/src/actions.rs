//! Actions, which run a job and return its result.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::iter::Sum;

use firesteel_runtime::storage::Compression;
use firesteel_runtime::{Closure, Encoded, Job};

use crate::rdd::derive;
use crate::{Data, Error, Function, Key, Rdd, Records, Result, batches, capture};

impl<T: Data> Rdd<T> {
    /// Applies `f` to each of these partitions, and returns the results in the same order.
    pub fn run_job<U: Data>(
        &self,
        partitions: impl IntoIterator<Item = usize>,
        f: impl Fn(Records<T>) -> U + Function,
    ) -> Result<Vec<U>> {
        let f = Closure::new(f);
        let results = self.map_partitions(capture!([f] | records | [f(records)]));
        Ok(results.handle()?.run(partitions.into_iter().collect()).wait()?.into_iter().flatten().flatten().collect())
    }

    fn run_all<U: Data>(&self, f: impl Fn(Records<T>) -> U + Function) -> Result<std::vec::IntoIter<U>> {
        Ok(self.run_job(0..self.num_partitions(), f)?.into_iter())
    }

    pub fn collect(&self) -> Result<Vec<T>> {
        Ok(self.handle()?.collect()?.into_iter().flatten().collect())
    }

    pub fn count(&self) -> Result<u64> {
        self.map_chunks("count", |chunk| vec![chunk.len() as u64]).sum()
    }

    /// The first `count` records. It tries one partition, and then four times as many each round until it has enough.
    pub fn take(&self, count: usize) -> Result<Vec<T>> {
        let (partitions, mut taken, mut scanned) = (self.handle()?.partitions(), Vec::new(), 0);
        while taken.len() < count && scanned < partitions {
            let (wanted, end) = (count - taken.len(), (scanned * 4).clamp(1, partitions));
            let found =
                self.run_job(scanned..end, capture!([wanted] | records | records.take(*wanted).collect::<Vec<_>>()))?;
            taken.extend(found.into_iter().flatten().take(wanted));
            scanned = end;
        }
        Ok(taken)
    }

    pub fn first(&self) -> Result<Option<T>> {
        Ok(self.take(1)?.pop())
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.first()?.is_none())
    }

    /// Returns `None` if there are no records. `f` must be associative.
    pub fn reduce(&self, f: impl Fn(T, T) -> T + Function) -> Result<Option<T>> {
        let f = Closure::new(f);
        Ok(self.run_all(capture!([f] | records | records.reduce(&**f)))?.flatten().reduce(&*f))
    }

    /// Folds each partition from `zero` with `add`, and then the partitions' results from `zero` with `merge`.
    pub fn aggregate<U: Data>(
        &self,
        zero: U,
        add: impl Fn(U, T) -> U + Function,
        merge: impl Fn(U, U) -> U,
    ) -> Result<U> {
        let add = Closure::new(add);
        Ok(self.run_all(capture!([zero, add] | records | records.fold(zero.clone(), &**add)))?.fold(zero, merge))
    }

    pub fn fold(&self, zero: T, f: impl Fn(T, T) -> T + Function) -> Result<T> {
        let f = Closure::new(f);
        self.aggregate(zero, capture!([f] | a, b | f(a, b)), &*f)
    }

    pub fn sum(&self) -> Result<T>
    where
        T: Sum,
    {
        Ok(self.run_all(Iterator::sum::<T>)?.sum())
    }

    pub fn foreach(&self, f: impl Fn(T) + Function) -> Result<()> {
        let f = Closure::new(f);
        self.foreach_partition(capture!([f] | records | records.for_each(&**f)))
    }

    pub fn foreach_partition(&self, f: impl Fn(Records<T>) + Function) -> Result<()> {
        self.run_all(f).map(drop)
    }

    /// Writes a new directory with one file per partition and one line per record. If the job fails, nothing is written.
    pub fn save_as_text_file(&self, path: &str) -> Result<()>
    where
        T: Display,
    {
        let lines = derive(self.handle()?, "format", |chunks, _, _| {
            Ok(Box::new(chunks.map(|chunk| {
                let (chunk, mut text) = (chunk?, String::new());
                let written = chunk.iter().try_for_each(|record| writeln!(text, "{record}"));
                written.map_err(|_| Error::Invalid("A record's Display implementation failed.".into()))?;
                Ok(Encoded { records: chunk.len(), bytes: text.into() })
            })))
        });
        batches::save(&lines, path, Compression::None, Job::wait)
    }
}

impl<T: Key> Rdd<T> {
    pub fn count_by_value(&self) -> Result<HashMap<T, u64>> {
        self.map(|record| (record, 1)).reduce_by_key(|a, b| a + b).collect_as_map()
    }
}

impl<K: Key, V: Data> Rdd<(K, V)> {
    /// Of several values for one key, the last is kept.
    pub fn collect_as_map(&self) -> Result<HashMap<K, V>> {
        Ok(self.collect()?.into_iter().collect())
    }

    pub fn count_by_key(&self) -> Result<HashMap<K, u64>> {
        self.keys().count_by_value()
    }

    pub fn lookup(&self, key: &K) -> Result<Vec<V>> {
        self.filter(capture!([key] | (other, _) | other == key)).values().collect()
    }
}

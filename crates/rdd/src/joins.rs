//! Cogrouping, and the joins that are made of it.

use firesteel_macros::call_sites;

use crate::collections::Chunks;
use crate::pairs::{combine, extended};
use crate::rdd::{Partitioner, derive_zipped};
use crate::{Data, Key, Rdd, capture};

enum Side<V, W> {
    Left(V),
    Right(W),
}

fn tagged<K: 'static, T: 'static, U>(pairs: Chunks<(K, T)>, tag: impl Fn(T) -> U + Send + 'static) -> Chunks<(K, U)> {
    Box::new(pairs.map(move |chunk| Ok(chunk?.into_iter().map(|(key, value)| (key, tag(value))).collect())))
}

/// Every pair of a left and a right value. Nothing is cloned for the last pair that it is in.
fn product<V: Clone, W: Clone>(left: Vec<V>, mut right: Vec<W>) -> impl Iterator<Item = (V, W)> {
    let last = left.len().saturating_sub(1);
    left.into_iter().enumerate().flat_map(move |(index, value)| {
        let right = if index == last { std::mem::take(&mut right) } else { right.clone() };
        std::iter::repeat_n(value, right.len()).zip(right)
    })
}

/// The values, or one `None` if there are none.
fn or_none<T>(values: Vec<T>) -> Vec<Option<T>> {
    if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() }
}

/// A key's values on the left and on the right.
type Groups<V, W> = (Vec<V>, Vec<W>);

#[call_sites(self.driver)]
impl<K: Key, V: Data> Rdd<(K, V)> {
    /// Each key's values in this RDD and in `other`. A side that is already partitioned suitably is not shuffled.
    pub fn cogroup<W: Data>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, Groups<V, W>)> {
        let (left, right) = if self.is_grouped() && self.partitioner == other.partitioner {
            (self.clone(), other.clone())
        } else {
            let hashed =
                [self.partitioner, other.partitioner].into_iter().filter_map(|partitioner| match partitioner {
                    Some(Partitioner::Hash(partitions)) => Some(partitions),
                    _ => None,
                });
            let partitions = self.shuffle_partitions.or(hashed.max()).unwrap_or(self.reducers(other.num_partitions()));
            (self.partition_by(partitions), other.partition_by(partitions))
        };
        let streams_left = left.has_distinct_keys;
        let cogrouped = Rdd::build(&self.driver, || {
            let function = capture!([streams_left], |left: Chunks<(K, V)>, right: Chunks<(K, W)>, _, task: &_| {
                let add = |(left, right): Groups<V, W>, value| match value {
                    Side::Left(value) => (pushed(left, value), right),
                    Side::Right(value) => (left, pushed(right, value)),
                };
                let merge = |a: Groups<V, W>, b: Groups<V, W>| (extended(a.0, b.0), extended(a.1, b.1));
                let (left, right) = (tagged(left, Side::Left), tagged(right, Side::Right));
                let (held, streamed) =
                    if *streams_left { (right, Some(left)) } else { (Box::new(left.chain(right)) as _, None) };
                combine(held, streamed, move |value| add(Default::default(), value), add, merge, task)
            });
            Ok(derive_zipped(left.handle()?, Some(right.handle()?), "cogroup", function))
        });
        cogrouped.partitioned(left.partitioner).with_distinct_keys(true)
    }

    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let (letters, flags) = (sc.parallelize([(1, 'a'), (2, 'b')], 2), sc.parallelize([(2, true)], 1));
    /// assert_eq!(letters.join(&flags).collect()?, [(2, ('b', true))]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn join<W: Data>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, (V, W))> {
        self.cogroup(other).flat_map_values(|(left, right)| product(left, right))
    }

    pub fn left_outer_join<W: Data>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, (V, Option<W>))> {
        self.cogroup(other).flat_map_values(|(left, right)| product(left, or_none(right)))
    }

    pub fn right_outer_join<W: Data>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, (Option<V>, W))> {
        self.cogroup(other).flat_map_values(|(left, right)| product(or_none(left), right))
    }

    #[expect(clippy::type_complexity)]
    pub fn full_outer_join<W: Data>(&self, other: &Rdd<(K, W)>) -> Rdd<(K, (Option<V>, Option<W>))> {
        self.cogroup(other).flat_map_values(|(left, right)| product(or_none(left), or_none(right)))
    }

    /// Each key's values in this RDD and then in each of `others`.
    pub fn group_with(&self, others: &[Self]) -> Rdd<(K, Vec<Vec<V>>)> {
        let first = self.group_by_key().map_values(|values| vec![values]);
        others.iter().zip(1..).fold(first, |so_far, (other, sides)| {
            so_far.cogroup(other).map_values(capture!([sides], |(mut groups, values)| {
                pushed(groups.pop().unwrap_or_else(|| vec![Vec::new(); *sides]), values)
            }))
        })
    }

    /// The pairs whose key is not in `other`.
    pub fn subtract_by_key<W: Data>(&self, other: &Rdd<(K, W)>) -> Self {
        self.cogroup(&other.map_values(drop))
            .flat_map_values(|(left, right)| if right.is_empty() { left } else { Vec::new() })
    }
}

/// Most keys have one value on a side, so the first push reserves no room for more.
fn pushed<T>(values: Vec<T>, value: T) -> Vec<T> {
    if values.is_empty() { vec![value] } else { extended(values, [value]) }
}

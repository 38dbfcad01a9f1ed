//! Actions that describe the records.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use firesteel_macros::call_sites;

use crate::collections::{estimate_distinct, sketch, sketch_precision};
use crate::{Data, Error, Key, Rdd, Result, capture};

/// The count, mean, spread and extremes of some numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StatCounter {
    pub count: u64,
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
}

impl StatCounter {
    const EMPTY: Self = Self { count: 0, mean: f64::NAN, min: f64::INFINITY, max: f64::NEG_INFINITY, spread: f64::NAN };

    fn of(value: f64) -> Self {
        Self { count: 1, mean: value, min: value, max: value, spread: 0.0 }
    }

    fn of_all(values: impl IntoIterator<Item = f64>) -> Self {
        values.into_iter().map(Self::of).fold(Self::EMPTY, Self::merge)
    }

    /// Chan's formula, which loses no precision to a large mean.
    fn merge(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let shift = gap * other.count as f64 / count as f64;
        let spread = self.spread + other.spread + gap * shift * self.count as f64;
        Self { count, mean: self.mean + shift, min: self.min.min(other.min), max: self.max.max(other.max), spread }
    }

    pub fn variance(&self) -> f64 {
        self.spread / self.count as f64
    }

    pub fn sample_variance(&self) -> f64 {
        self.spread / (self.count as f64 - 1.0)
    }

    pub fn stdev(&self) -> f64 {
        self.variance().sqrt()
    }

    pub fn sample_stdev(&self) -> f64 {
        self.sample_variance().sqrt()
    }
}

/// An answer from part of the data. Its error is 0 if every partition finished, and NaN if too few did to tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub standard_error: f64,
}

impl Estimate {
    /// Takes the partitions that finished to be a random sample of them all.
    fn of_total(finished: &[f64], partitions: usize) -> Self {
        if finished.len() == partitions {
            return Self { value: finished.iter().sum(), standard_error: 0.0 };
        }
        let (stats, seen, all) =
            (StatCounter::of_all(finished.iter().copied()), finished.len() as f64, partitions as f64);
        Self { value: stats.mean * all, standard_error: stats.sample_stdev() * (all * (all - seen) / seen).sqrt() }
    }
}

#[call_sites(self.driver)]
impl<T: Data> Rdd<T> {
    /// The count, from the partitions that finish within `timeout`.
    pub fn count_approx(&self, timeout: Duration) -> Result<Estimate> {
        self.map_chunks("count", |chunk| vec![chunk.len() as f64]).sum_approx(timeout)
    }
}

#[call_sites(self.driver)]
impl Rdd<f64> {
    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let stats = sc.parallelize([1.0, 2.0, 6.0], 2).stats()?;
    /// assert_eq!((stats.mean, stats.max, stats.sample_variance()), (3.0, 6.0, 7.0));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn stats(&self) -> Result<StatCounter> {
        self.aggregate(StatCounter::EMPTY, |stats, value| stats.merge(StatCounter::of(value)), StatCounter::merge)
    }

    /// The sum, from the partitions that finish within `timeout`.
    pub fn sum_approx(&self, timeout: Duration) -> Result<Estimate> {
        let sums = self.submit_job(0..self.num_partitions(), Iterator::sum)?.wait_for_some(timeout)?;
        Ok(Estimate::of_total(&sums, self.num_partitions()))
    }

    /// The mean, from the partitions that finish within `timeout`.
    pub fn mean_approx(&self, timeout: Duration) -> Result<Estimate> {
        let parts = self.submit_job(0..self.num_partitions(), StatCounter::of_all)?.wait_for_some(timeout)?;
        let stats = parts.iter().copied().fold(StatCounter::EMPTY, StatCounter::merge);
        let is_exact = parts.len() == self.num_partitions();
        let standard_error = if is_exact { 0.0 } else { stats.sample_stdev() / (stats.count as f64).sqrt() };
        Ok(Estimate { value: stats.mean, standard_error })
    }

    /// The edges of even buckets from the least record to the greatest, and their [`histogram`](Self::histogram).
    pub fn histogram_evenly(&self, buckets: usize) -> Result<(Vec<f64>, Vec<u64>)> {
        let StatCounter { min, max, count, .. } = self.stats()?;
        if min == max {
            return Ok((vec![min, max], vec![count]));
        }
        let edges: Vec<_> =
            (0..buckets).map(|edge| min + (max - min) * edge as f64 / buckets as f64).chain([max]).collect();
        self.histogram(&edges).map(|counts| (edges, counts))
    }

    /// How many records lie between each edge and the next. Only the last bucket includes its upper edge.
    pub fn histogram(&self, edges: &[f64]) -> Result<Vec<u64>> {
        if edges.len() < 2 || !edges.is_sorted_by(|a, b| a < b) {
            return Err(Error::Invalid(format!("A histogram needs two or more increasing edges, not {edges:?}.")));
        }
        let add = capture!([edges], |mut counts, value| {
            let (last, counts_so_far): (usize, &mut Vec<u64>) = (edges.len() - 1, &mut counts);
            if (edges[0]..=edges[last]).contains(&value) {
                counts_so_far[edges[1..last].partition_point(|&edge| edge <= value)] += 1;
            }
            counts
        });
        self.aggregate(vec![0; edges.len() - 1], add, |a, b| a.iter().zip(b).map(|(a, b)| a + b).collect())
    }
}

#[call_sites(self.driver)]
impl<T: Key> Rdd<T> {
    /// Estimates the number of distinct records in one pass and with no shuffle.
    pub fn count_approx_distinct(&self, relative_sd: f64) -> Result<u64> {
        let precision = sketch_precision(relative_sd)?;
        let sketches = self.pipe_chunks(
            "sketch",
            capture!([precision], |input, _, _| {
                Ok(Box::new(std::iter::once(Ok(vec![sketch(input, *precision)?]))))
            }),
        );
        Ok(estimate_distinct(&sketches.collect()?))
    }
}

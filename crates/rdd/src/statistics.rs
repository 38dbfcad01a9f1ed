//! Actions that describe the records.

use serde::{Deserialize, Serialize};

use crate::collections::{estimate_distinct, sketch, sketch_precision};
use crate::{Error, Key, Rdd, Result, capture};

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

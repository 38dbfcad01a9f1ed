//! Random samples. A seed picks the same records each time, though not those that Spark would.

use std::collections::HashMap;

use fastrand::Rng;
use firesteel_macros::call_sites;
use firesteel_runtime::Closure;

use crate::{Data, Error, Function, Key, Rdd, Result, capture};

/// How often to take a record: at most once, or else a Poisson number of times.
fn copies(random: &mut Rng, with_replacement: bool, fraction: f64) -> usize {
    if !with_replacement {
        return usize::from(random.f64() < fraction);
    }
    let arrivals = std::iter::successors(Some(0.0), |time| Some(time - (1.0 - random.f64()).ln()));
    arrivals.skip(1).take_while(|&time| time < fraction).count()
}

fn check(mut fractions: impl Iterator<Item = f64>) -> Result<()> {
    let invalid = |fraction| {
        Err(Error::Invalid(format!("A fraction or weight must be finite and not negative, not {fraction}.")))
    };
    fractions.find(|fraction| !(0.0..f64::INFINITY).contains(fraction)).map_or(Ok(()), invalid)
}

#[call_sites(self.driver)]
impl<T: Data> Rdd<T> {
    fn repeat_randomly(
        &self,
        checked: Result<()>,
        seed: u64,
        copies: impl Fn(&T, &mut Rng) -> usize + Function,
    ) -> Self {
        let copies = Closure::new(copies);
        let sampled = self.map_partitions_with_index(capture!([seed, copies], |index, records| {
            let (mut random, copies) = (Rng::with_seed(Rng::with_seed(*seed).u64(..) ^ index as u64), copies.clone());
            records.flat_map(move |record| {
                let count = copies(&record, &mut random);
                std::iter::repeat_n(record, count)
            })
        }));
        Self::build(&self.driver, || checked.and(sampled.handle)).partitioned(self.partitioner)
    }

    /// Takes each record with probability `fraction` or, with replacement, that many times on average.
    pub fn sample(&self, with_replacement: bool, fraction: f64, seed: u64) -> Self {
        let draw = capture!([with_replacement, fraction], |_: &T, random: &mut Rng| copies(
            random,
            *with_replacement,
            *fraction
        ));
        self.repeat_randomly(check([fraction].into_iter()), seed, draw)
    }

    /// RDDs that share out the records in proportion to `weights`.
    ///
    /// ```
    /// # firesteel_rdd::run(|sc| {
    /// let parts = sc.parallelize(0..100, 2).random_split(&[0.8, 0.2], 7);
    /// assert_eq!(parts[0].count()? + parts[1].count()?, 100);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn random_split(&self, weights: &[f64], seed: u64) -> Vec<Self> {
        let share = |count: usize| weights[..count].iter().sum::<f64>() / weights.iter().sum::<f64>();
        let split = |index: usize| {
            let range = share(index)..share(index + 1);
            let draw = capture!([range], |_: &T, random: &mut Rng| usize::from(range.contains(&random.f64())));
            self.repeat_randomly(check(weights.iter().copied().chain([range.end])), seed, draw)
        };
        (0..weights.len()).map(split).collect()
    }

    /// Exactly `count` records in random order, or all if there are fewer and there is no replacement.
    pub fn take_sample(&self, with_replacement: bool, count: usize, seed: u64) -> Result<Vec<T>> {
        let (total, mut random) = (self.count()? as usize, Rng::with_seed(seed));
        let count = if with_replacement && total > 0 { count } else { count.min(total) };
        // Five standard deviations more than are needed, so that a second try is rare.
        let fraction = (count as f64 + 5.0 * (count as f64).sqrt() + 10.0) / total.max(1) as f64;
        loop {
            let mut sample = self.sample(with_replacement, fraction, random.u64(..)).collect()?;
            if sample.len() >= count {
                random.shuffle(&mut sample);
                sample.truncate(count);
                return Ok(sample);
            }
        }
    }
}

#[call_sites(self.driver)]
impl<K: Key, V: Data> Rdd<(K, V)> {
    /// [`sample`](Rdd::sample) with a fraction for each key. Keys that have none are left out.
    pub fn sample_by_key(&self, with_replacement: bool, fractions: &HashMap<K, f64>, seed: u64) -> Self {
        self.repeat_randomly(
            check(fractions.values().copied()),
            seed,
            capture!([with_replacement, fractions], |(key, _), random| {
                copies(random, *with_replacement, fractions.get(key).copied().unwrap_or(0.0))
            }),
        )
    }
}

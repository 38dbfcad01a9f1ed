//! Small summaries of a distribution. Given the same partitions, they give Spark's answers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StructArray};
use arrow::datatypes::DataType as Arrow;
use firesteel_plan::{Result, SparkError};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape, lists};
use super::quantiles::{Fractions, from_doubles, quantile_array, to_doubles};
use crate::error::OrSpark;
use crate::random::JavaRandom;

/// Values wait to be sorted until there are this many.
const MOST_WAITING: usize = 50_000;
const MOST_UNCOMPRESSED: usize = 10_000;

/// Greenwald and Khanna's quantile summary.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Summary {
    pub fractions: Fractions,
    /// The bits of the greatest error in rank, as a share of the count.
    pub error: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Samples {
    sorted: Vec<Sample>,
    /// How many values `sorted` stands for.
    count: u64,
    waiting: Vec<f64>,
    is_loose: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    value: f64,
    /// Its least rank, less that of the sample before.
    gap: u64,
    /// Its greatest rank, less its least.
    doubt: u64,
}

impl Summary {
    /// The widest span of ranks that one sample may cover, among `count` values.
    fn span(&self, count: u64) -> f64 {
        2.0 * f64::from_bits(self.error) * count as f64
    }

    fn insert_waiting(&self, state: &mut Samples) {
        state.waiting.sort_unstable_by(f64::total_cmp);
        let (mut old, last) = (std::mem::take(&mut state.sorted).into_iter().peekable(), state.waiting.len());
        for (number, value) in (1..).zip(state.waiting.drain(..)) {
            state.sorted.extend(std::iter::from_fn(|| old.next_if(|sample| sample.value <= value)));
            state.count += 1;
            let is_extreme = state.sorted.is_empty() || old.peek().is_none() && number == last;
            state.sorted.push(Sample {
                value,
                gap: 1,
                doubt: if is_extreme { 0 } else { self.span(state.count) as u64 },
            });
        }
        state.sorted.extend(old);
    }

    /// From the top down, each sample absorbs those below it while its span allows. The least always stays.
    fn compress(&self, state: &mut Samples) {
        state.is_loose = false;
        let [least, ref inner @ .., mut head] = state.sorted[..] else { return };
        let (mut kept, span) = (vec![], self.span(state.count));
        for &sample in inner.iter().rev() {
            if ((sample.gap + head.gap + head.doubt) as f64) < span {
                head.gap += sample.gap;
            } else {
                kept.push(std::mem::replace(&mut head, sample));
            }
        }
        kept.push(head);
        kept.extend((least.value <= head.value).then_some(least));
        kept.reverse();
        state.sorted = kept;
    }
}

impl Fold for Summary {
    type State = Samples;
    type Value = Option<Vec<f64>>;
    const NAME: &str = "quantile_summary";
    const GROWS: bool = true;

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Samples, usize) -> Result<()>> {
        let values = to_doubles(&arguments[0])?;
        Ok(move |state: &mut Samples, row: usize| {
            state.waiting.push(values[row]);
            state.is_loose = true;
            if state.waiting.len() >= MOST_WAITING {
                self.insert_waiting(state);
                if state.sorted.len() >= MOST_UNCOMPRESSED {
                    self.compress(state);
                }
            }
            Ok(())
        })
    }

    fn compact(&self, state: &mut Samples) {
        if state.is_loose {
            self.insert_waiting(state);
            self.compress(state);
        }
    }

    /// A sample that falls among the other side's takes on the doubt of that side.
    fn merge(&self, state: &mut Samples, later: &Samples) -> Result<()> {
        if state.count == 0 || later.count == 0 {
            state.sorted.extend(&later.sorted);
            state.count += later.count;
            return Ok(());
        }
        let (sides, mut next, mut merged) = ([&*state, later], [0, 0], vec![]);
        while let [Some(a), Some(b)] = [0, 1].map(|side| sides[side].sorted.get(next[side])) {
            let (side, sample) = if a.value < b.value { (0, a) } else { (1, b) };
            let more = if next[1 - side] > 0 { self.span(sides[1 - side].count) as u64 } else { 0 };
            merged.push(Sample { doubt: sample.doubt + more, ..*sample });
            next[side] += 1;
        }
        merged.extend([0, 1].into_iter().flat_map(|side| &sides[side].sorted[next[side]..]));
        (state.sorted, state.count) = (merged, state.count + later.count);
        self.compress(state);
        Ok(())
    }

    fn value(&self, state: &mut Samples) -> Self::Value {
        self.compact(state);
        let (samples, error) = (&state.sorted, f64::from_bits(self.error));
        let slack = samples.iter().map(|sample| sample.gap + sample.doubt).max()? / 2;
        self.fractions.map(|fraction| {
            let (rank, mut least) = ((fraction * state.count as f64).ceil() as u64, 0);
            let is_near = |sample: &&Sample| {
                least += sample.gap;
                least + sample.doubt <= rank + slack && rank <= least + slack
            };
            let found = match fraction {
                _ if fraction <= error => samples.first(),
                _ if fraction >= 1.0 - error => samples.last(),
                _ => samples.iter().find(is_near).or(samples.last()),
            };
            found.map(|sample| sample.value)
        })
    }

    fn array(&self, quantiles: Vec<Self::Value>, shape: &Shape) -> Result<ArrayRef> {
        quantile_array(quantiles, shape)
    }

    fn heap(state: &Samples) -> usize {
        state.sorted.capacity() * size_of::<Sample>() + state.waiting.capacity() * size_of::<f64>()
    }
}

/// Ben-Haim and Tom-Tov's streaming histogram: past its number of bins, the closest two become one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Histogram {
    pub bins: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Bins {
    /// Each centre and height, in order.
    bins: Vec<(f64, f64)>,
    /// Chooses among pairs that are equally close.
    #[serde(skip)]
    random: Option<JavaRandom>,
}

impl Histogram {
    fn trim(&self, Bins { bins, random }: &mut Bins) {
        let random = random.get_or_insert_with(|| JavaRandom::new(31183));
        while bins.len() > self.bins {
            let (mut closest, mut at, mut ties) = (bins[1].0 - bins[0].0, 0, 1.0);
            for (index, pair) in bins.windows(2).enumerate().skip(1) {
                let distance = pair[1].0 - pair[0].0;
                if distance < closest {
                    (closest, at, ties) = (distance, index, 1.0);
                } else if distance == closest {
                    ties += 1.0;
                    at = if random.double() <= 1.0 / ties { index } else { at };
                }
            }
            let ((x, y), (next_x, next_y)) = (bins[at], bins.remove(at + 1));
            bins[at] = (x * (y / (y + next_y)) + next_x / (y + next_y) * next_y, y + next_y);
        }
    }
}

impl Fold for Histogram {
    type State = Bins;
    type Value = Vec<(f64, f64)>;
    const NAME: &str = "histogram";
    const GROWS: bool = true;

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Bins, usize) -> Result<()>> {
        let values = to_doubles(&arguments[0])?;
        Ok(move |state: &mut Bins, row: usize| {
            match state.bins.binary_search_by(|bin| bin.0.total_cmp(&values[row])) {
                Ok(at) => state.bins[at].1 += 1.0,
                Err(at) => state.bins.insert(at, (values[row], 1.0)),
            }
            self.trim(state);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Bins, later: &Bins) -> Result<()> {
        state.bins.extend(&later.bins);
        state.bins.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.trim(state);
        Ok(())
    }

    fn value(&self, state: &mut Bins) -> Self::Value {
        state.bins.clone()
    }

    fn array(&self, histograms: Vec<Self::Value>, shape: &Shape) -> Result<ArrayRef> {
        if let Arrow::List(item) = &shape.result
            && let Arrow::Struct(fields) = item.data_type()
        {
            let (centres, heights): (Vec<_>, Vec<_>) = histograms.iter().flatten().copied().unzip();
            let columns =
                vec![from_doubles(centres.into(), fields[0].data_type())?, Arc::new(Float64Array::from(heights))];
            let bins = StructArray::try_new(fields.clone(), columns, None).or_spark()?;
            return lists(Arc::new(bins), histograms.iter().map(|bins| (!bins.is_empty()).then_some(bins.len())));
        }
        Err(SparkError::internal("a histogram is no array of bins"))
    }

    fn heap(state: &Bins) -> usize {
        state.bins.capacity() * size_of::<(f64, f64)>()
    }
}

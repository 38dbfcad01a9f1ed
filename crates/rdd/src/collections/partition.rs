//! Dealing pairs out to reducers, and choosing the key ranges of a sort.

use firesteel_runtime::{Batches, Bucket, Encoded, Result};

use super::record::{estimate, pair_footprint};
use super::sort::try_partition_point;
use super::{Chunks, Record, SortKey, encode_pairs};
use crate::batches::flatten;

/// Pairs are gathered until each reducer can expect a block of about this size, so that many reducers do not mean
/// tiny blocks.
const BLOCK_BYTES: usize = 96 << 10;
const MAX_GATHERED_BYTES: usize = 16 << 20;

/// Encodes pairs into blocks for the reducers that `reducer_of` names. Each reducer's pairs keep their order.
pub fn partition<K: Record, V: Record>(
    input: Chunks<(K, V)>,
    reducers: usize,
    mut reducer_of: impl FnMut(&K) -> Result<usize> + Send + 'static,
) -> Batches<Bucket<Encoded>> {
    let mut input = input.fuse();
    let mut next_blocks = move || {
        let (mut pairs, mut order, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < MAX_GATHERED_BYTES.min(reducers * BLOCK_BYTES)
            && let Some(chunk) = input.next().transpose()?
        {
            bytes += estimate(&chunk, 4, pair_footprint) + 16 * chunk.len();
            for pair in chunk {
                order.push((reducer_of(&pair.0)? as u32, pairs.len() as u32));
                pairs.push(pair);
            }
        }
        order.sort_by_key(|&(reducer, _)| reducer);
        let blocks = order.chunk_by(|a, b| a.0 == b.0).map(|group| {
            let batch = encode_pairs(group.iter().map(|&(_, index)| &pairs[index as usize]))?;
            Ok(Bucket { reducer: group[0].0 as usize, batch })
        });
        Ok((!pairs.is_empty()).then(|| Box::new(blocks.collect::<Vec<_>>().into_iter()) as Batches<_>))
    };
    flatten(std::iter::from_fn(move || next_blocks().transpose()))
}

/// Counts one of `partitions` partitions' keys and samples them evenly, for a sort into `reducers` ranges.
pub fn sample_keys<K>(input: Chunks<K>, partition: usize, partitions: usize, reducers: usize) -> Result<(u64, Vec<K>)> {
    let size = (200 * reducers).min(1_000_000).div_ceil(partitions) * 3;
    let (mut random, mut count, mut sample) = (fastrand::Rng::with_seed(partition as u64), 0, Vec::new());
    for chunk in input {
        for key in chunk? {
            count += 1;
            if sample.len() < size {
                sample.push(key);
            } else if let Some(slot) = sample.get_mut(random.u64(..count) as usize) {
                *slot = key;
            }
        }
    }
    Ok((count, sample))
}

/// The largest key of each range but the last, from every partition's [`sample_keys`].
pub fn range_bounds<K: SortKey>(samples: Vec<(u64, Vec<K>)>, reducers: usize) -> Result<Vec<K>> {
    let step = samples.iter().map(|(count, _)| *count as f64).sum::<f64>() / reducers as f64;
    let mut weighted = Vec::new();
    for (count, keys) in samples {
        let weight = count as f64 / keys.len() as f64;
        weighted.extend(keys.into_iter().map(|key| (key, weight)));
    }
    K::sort_pairs(&mut weighted, true)?;
    let (mut bounds, mut below) = (Vec::new(), 0.0);
    for (key, weight) in weighted {
        below += weight;
        if bounds.len() + 1 < reducers && below >= step * (bounds.len() + 1) as f64 {
            bounds.push(key);
        }
    }
    Ok(bounds)
}

pub fn range_of<K: SortKey>(key: &K, bounds: &[K], reducers: usize, ascending: bool) -> Result<usize> {
    let range = try_partition_point(bounds, |bound| bound.less_than(key))?;
    Ok(if ascending { range } else { reducers - 1 - range })
}

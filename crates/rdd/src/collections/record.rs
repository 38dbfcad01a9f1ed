//! What the collections need of a record, and how Rust's own types supply it.

use std::any::Any;
use std::hash::{BuildHasher, Hash};

use bytes::Buf;
use firesteel_runtime::{Batches, Encoded, Error, Result, decode, encode, heap_size};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::{order_of_bytes, reorder};

pub type Chunks<T> = Batches<Vec<T>>;

pub trait Record: Sized + Send + 'static {
    fn encode_all<'a>(records: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Result<bytes::Bytes>;
    fn decode_all(bytes: &[u8]) -> Result<Vec<Self>>;
    /// Roughly the bytes of memory that it holds, itself included.
    fn footprint(&self) -> usize;
    /// Starts loading its content, if that lies behind a pointer.
    fn prefetch(&self);
}

pub trait HashKey: Record {
    /// The same in every process of an application.
    fn portable_hash(&self) -> Result<u64>;
    fn equals(&self, other: &Self) -> Result<bool>;
}

pub trait SortKey: Record {
    fn less_than(&self, other: &Self) -> Result<bool>;
    /// Pairs with equal keys keep their order.
    fn sort_pairs<V>(pairs: &mut Vec<(Self, V)>, ascending: bool) -> Result<()>;
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Record for T {
    fn encode_all<'a>(records: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Result<bytes::Bytes> {
        struct Sequence<I>(I);

        impl<I: Iterator<Item: Serialize> + Clone> Serialize for Sequence<I> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.0.clone())
            }
        }

        encode(&Sequence(records))
    }

    fn decode_all(bytes: &[u8]) -> Result<Vec<Self>> {
        decode(bytes)
    }

    fn footprint(&self) -> usize {
        size_of::<T>() + heap_size(self)
    }

    fn prefetch(&self) {
        std::hint::black_box(as_bytes(self).and_then(|bytes| bytes.first().copied()));
    }
}

impl<T: Serialize + DeserializeOwned + Send + Hash + Eq + 'static> HashKey for T {
    fn portable_hash(&self) -> Result<u64> {
        Ok(foldhash::quality::FixedState::default().hash_one(self))
    }

    fn equals(&self, other: &Self) -> Result<bool> {
        Ok(self == other)
    }
}

impl<T: Serialize + DeserializeOwned + Send + Ord + 'static> SortKey for T {
    fn less_than(&self, other: &Self) -> Result<bool> {
        Ok(self < other)
    }

    fn sort_pairs<V>(pairs: &mut Vec<(Self, V)>, ascending: bool) -> Result<()> {
        if pairs.first().is_some_and(|(key, _)| as_bytes(key).is_some()) {
            let order =
                order_of_bytes(pairs.len(), |position| as_bytes(&pairs[position].0).unwrap_or_default(), ascending);
            reorder(pairs, order);
        } else {
            pairs.sort_by(|a, b| if ascending { a.0.cmp(&b.0) } else { b.0.cmp(&a.0) });
        }
        Ok(())
    }
}

/// The content of a key that is a string. For each type, this compiles to just one of its two outcomes.
fn as_bytes<T: Any>(key: &T) -> Option<&[u8]> {
    (key as &dyn Any).downcast_ref::<String>().map(String::as_bytes)
}

/// A block of pairs is the length of its keys, its keys, and its values.
pub fn encode_pairs<'a, K: Record, V: Record>(
    pairs: impl ExactSizeIterator<Item = &'a (K, V)> + Clone,
) -> Result<Encoded> {
    let keys = K::encode_all(pairs.clone().map(|(key, _)| key))?;
    let values = V::encode_all(pairs.clone().map(|(_, value)| value))?;
    Ok(Encoded {
        records: pairs.len(),
        bytes: [&(keys.len() as u64).to_le_bytes()[..], &keys, &values].concat().into(),
    })
}

pub fn decode_pairs<K: Record, V: Record>(block: &Encoded) -> Result<Vec<(K, V)>> {
    let mut bytes = &block.bytes[..];
    let halves = bytes.try_get_u64_le().ok().and_then(|length| bytes.split_at_checked(length as usize));
    let (keys, values) = halves.ok_or_else(|| Error::Internal("a block of pairs is cut short".into()))?;
    Ok(K::decode_all(keys)?.into_iter().zip(V::decode_all(values)?).collect())
}

/// Small enough to stay in the processor's cache from one operator to the next.
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_RECORDS: usize = 512;

/// Cuts records into chunks. They start with one record and grow, so that `take` computes little more than it needs and
/// a few huge records are not held at once.
pub fn chunks<T>(
    records: impl Iterator<Item = Result<T>>,
    footprint: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Result<Vec<T>>> {
    chunks_until(records, footprint, |_| false)
}

/// [`chunks`], each of which also ends at a record that must be used before the next is computed.
pub fn chunks_until<T>(
    records: impl Iterator<Item = Result<T>>,
    footprint: impl Fn(&T) -> usize,
    is_urgent: impl Fn(&T) -> bool,
) -> impl Iterator<Item = Result<Vec<T>>> {
    let (mut records, mut length) = (records.fuse(), 1);
    let mut next_chunk = move || {
        let mut chunk = Vec::with_capacity(length);
        for record in records.by_ref().take(length) {
            chunk.push(record?);
            if chunk.last().is_some_and(&is_urgent) {
                length = 2 * chunk.len().min(CHUNK_RECORDS / 2);
                return Ok(Some(chunk));
            }
        }
        let Some(typical) = chunk.last().map(&footprint) else { return Ok(None) };
        length = (CHUNK_BYTES / typical.max(1)).clamp(1, CHUNK_RECORDS.min(length * 4));
        Ok(Some(chunk))
    };
    std::iter::from_fn(move || next_chunk().transpose())
}

pub(super) fn pair_footprint<K: Record, V: Record>((key, value): &(K, V)) -> usize {
    key.footprint() + value.footprint()
}

/// The total footprint of `items`, from a sample of them.
pub fn estimate<T>(items: &[T], samples: usize, footprint: impl Fn(&T) -> usize) -> usize {
    let sample = items.iter().step_by(items.len().div_ceil(samples).max(1));
    let sampled = sample.len().max(1);
    sample.map(footprint).sum::<usize>() * items.len() / sampled
}

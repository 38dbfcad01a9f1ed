//! HyperLogLog, for counting distinct records in little memory.

use std::hash::BuildHasher;

use firesteel_runtime::{Error, Result};

use super::{Chunks, HashKey};

/// The number of hash bits that choose a register, for an estimate with this relative standard deviation.
pub fn sketch_precision(relative_sd: f64) -> Result<u32> {
    if relative_sd.is_nan() || relative_sd < 0.0002 {
        return Err(Error::Invalid(format!(
            "relativeSD must be at least 0.0002, not {relative_sd}. Use distinct().count()."
        )));
    }
    Ok((2.0 * (1.054 / relative_sd).log2()).ceil().max(4.0) as u32)
}

pub fn sketch<K: HashKey>(input: Chunks<K>, precision: u32) -> Result<Vec<u8>> {
    let mut registers = vec![0; 1 << precision];
    for chunk in input {
        for key in chunk? {
            let hash = foldhash::quality::FixedState::default().hash_one(key.portable_hash()?);
            let register = &mut registers[(hash >> (64 - precision)) as usize];
            *register = (*register).max((hash << precision).leading_zeros() as u8 + 1);
        }
    }
    Ok(registers)
}

/// The number of distinct records in all the sketches together.
pub fn estimate_distinct(sketches: &[Vec<u8>]) -> u64 {
    let Some(size) = sketches.first().map(Vec::len) else { return 0 };
    let registers = (0..size).filter_map(|index| sketches.iter().map(|sketch| sketch[index]).max());
    let (sum, empty) = registers
        .fold((0.0, 0.0), |(sum, empty), rank| (sum + 0.5_f64.powi(rank.into()), empty + f64::from(rank == 0)));
    let size = size as f64;
    let raw = 0.7213 / (1.0 + 1.079 / size) * size * size / sum;
    // With few records, the share of empty registers says more.
    (if raw <= 2.5 * size && empty > 0.0 { size * (size / empty).ln() } else { raw }).round() as u64
}

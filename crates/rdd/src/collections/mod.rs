//! Combining, sorting and partitioning records of any type, within the memory budget.
//!
//! Records arrive and leave in chunks, so dynamic dispatch is paid per chunk. Hashing and comparing can fail, because
//! in Python they run the user's code.

mod combine;
mod distinct;
mod partition;
mod record;
mod sort;
mod spill;

pub use combine::{Aggregator, combine, combine_partially};
pub use distinct::{estimate_distinct, sketch, sketch_precision};
pub use partition::{partition, range_bounds, range_of, sample_keys};
pub use record::{Chunks, HashKey, Record, SortKey, chunks, chunks_until, decode_pairs, encode_pairs, estimate};
pub use sort::{order_of_bytes, reorder, sort};
pub use spill::{Lease, Workspace};

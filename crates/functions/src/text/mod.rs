//! Values as text and back, by the rules of `CAST`. File readers, file writers and `show` share them.

mod hive;
mod parse;
mod write;

pub use hive::hive_speller;
pub use parse::*;
pub use write::*;

//! Values as text and back, by the rules of `CAST`. File readers, file writers and `show` share them.

mod parse;
mod write;

pub use parse::*;
pub use write::*;

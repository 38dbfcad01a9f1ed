//! JSON text.
//!
//! [`tape`] parses it into a flat list of values without copying it, [`convert`] builds columns from those, [`infer`]
//! finds their types, and [`path`] picks parts of them. [`write`] goes from columns to text, and [`rewrite`] from a tape.

mod convert;
mod infer;
mod path;
mod rewrite;
mod tape;
mod write;

pub use convert::{Builder, Fault};
pub use infer::{Inference, Shape};
pub use path::Path;
pub use rewrite::{Layout, quote};
pub use tape::{Kind, SPECIAL_NUMBERS, Syntax, SyntaxError, Tape};
pub use write::Writer;

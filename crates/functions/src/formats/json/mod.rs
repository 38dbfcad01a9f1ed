//! JSON text.
//!
//! [`parser`] puts its values on a [`tape`] without copying them, [`convert`] builds columns from those, [`infer`]
//! finds their types, and [`path`] picks parts of them. [`write`] goes from columns to text, and [`rewrite`] from a tape.

mod convert;
mod infer;
mod parser;
mod path;
mod rewrite;
mod tape;
mod write;

pub use convert::{Builder, Fault, Habits};
pub use infer::{Inference, Shape};
pub use parser::{SPECIAL_NUMBERS, Syntax, SyntaxError};
pub use path::Path;
pub use rewrite::{Layout, quote};
pub use tape::{Kind, Tape};
pub use write::Writer;

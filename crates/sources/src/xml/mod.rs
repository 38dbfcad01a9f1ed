//! XML files, in which each element of one name is a row. The grammar and the conversions are in
//! [`firesteel_functions::formats::xml`].

mod read;
mod write;

pub use read::open;
pub use write::write;

//! The formats' grammars, options and conversions, which files and functions such as `from_json` share.

pub mod avro;
pub mod csv;
pub mod json;
pub mod notation;
pub mod options;
pub mod rebase;
pub mod xml;

use arrow::array::{ArrayRef, StringViewArray, StringViewBuilder};

/// The text that `write` gives for each row that is not null.
fn build(values: &ArrayRef, write: impl Fn(usize, &mut String)) -> StringViewArray {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(values.len()), String::new());
    let nulls = values.logical_nulls();
    for row in 0..values.len() {
        text.clear();
        let written = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| write(row, &mut text));
        texts.append_option(written.map(|()| &text));
    }
    texts.finish()
}

fn span(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

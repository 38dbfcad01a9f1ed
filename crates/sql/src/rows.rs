//! The small results of commands.

use arrow::json::{ReaderBuilder, StructMode};
use firesteel_functions::error::OrSpark;
use firesteel_plan::Result;
use firesteel_plan::parser::parse_schema;
use serde::Serialize;

use crate::Rows;
use crate::query::arrow_schema;

/// Each row is a tuple or an array. A `!` in `columns` stands for `NOT NULL`.
pub(crate) fn rows<R: Serialize>(columns: &str, rows: impl IntoIterator<Item = R>) -> Result<Rows> {
    let (schema, rows) = (parse_schema(&columns.replace('!', " NOT NULL"))?, Vec::from_iter(rows));
    let builder = ReaderBuilder::new(arrow_schema(&schema.fields)).with_struct_mode(StructMode::ListOnly);
    let mut decoder = builder.build_decoder().or_spark()?;
    decoder.serialize(&rows).or_spark()?;
    Ok((schema, decoder.flush().or_spark()?.into_iter().collect()))
}

/// A setting's or an option's value as a listing may show it.
pub(crate) fn redacted<'a>(key: &str, value: &'a str) -> &'a str {
    const WORDS: &[&str] = &[
        "secret",
        "password",
        "token",
        "access.key",
        "accesskey",
        "account.key",
        "encryption.key",
        "private.key",
        ".sas.",
    ];
    let pair = format!("{key} {value}").to_lowercase();
    if key.eq_ignore_ascii_case("url") || WORDS.iter().any(|word| pair.contains(word)) {
        "*********(redacted)"
    } else {
        value
    }
}

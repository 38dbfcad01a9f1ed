//! Directories named `column=value`, as Hive spells them.

use std::fmt::Write;

use arrow::array::{ArrayRef, StringViewArray};
use firesteel_functions::Zone;
use firesteel_functions::cast::{Mode, cast_array};
use firesteel_plan::{DataType, Result};

use crate::notation::{Guess, Notation};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The name of the directory for a value. Hive's layout cannot tell an empty string from null.
pub fn directory(column: &str, value: Option<&str>) -> String {
    format!("{}={}", escape(column), escape(value.filter(|value| !value.is_empty()).unwrap_or(NULL)))
}

/// The column and value that a directory's name holds, if it is a partition's.
pub fn parse(directory: &str) -> Option<(String, Option<String>)> {
    let (column, value) = directory.split_once('=').filter(|(column, _)| !column.is_empty())?;
    Some((unescape(column), (value != NULL).then(|| unescape(value))))
}

/// Spark's choice of type for a partition column, under which `month=01` is the number 1.
pub fn infer_type(values: &[Option<&str>], prefer_ntz: bool) -> DataType {
    let notation = Notation { spark_defaults: true, prefer_ntz, ..Notation::default() };
    match values.iter().flatten().fold(Guess::Null, |guess, value| notation.widen(guess, value)) {
        Guess::Boolean => DataType::String,
        guess => guess.data_type(),
    }
}

pub fn column(values: Vec<Option<&str>>, data_type: &DataType, zone: Zone) -> Result<ArrayRef> {
    let strings: ArrayRef = std::sync::Arc::new(StringViewArray::from(values));
    cast_array(&strings, &DataType::String, data_type, Mode::Ansi, zone)
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            write!(escaped, "%{:02X}", c as u8).ok();
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece.bytes().skip(2))),
            None => bytes.extend([b'%'].into_iter().chain(piece.bytes())),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.to_owned())
}

//! Functions of one row of CSV.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, new_null_array};
use firesteel_plan::{DataType, ErrorClass, Result, SparkError, StructField, StructType};
use serde::{Deserialize, Serialize};

use super::documents::{Malformed, finish, options, print_first, sample, schema, settings, settings_of};
use super::structs::{fields_of, make_struct};
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::mismatch;
use crate::formats::csv::syntax::{Dialect, Field, Quoting, is_line_end};
use crate::formats::csv::{Writer, dialect, number_options, parse_column, separator};
use crate::formats::notation::{Guess, Notation};
use crate::formats::options::Options;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{TypeClass, to_arrow};

pub(super) fn register(r: &mut Registry) {
    r.declare("from_csv", 2..=3, Box::new(bind_from_csv)).kernel(from_csv).fallible().prints(print_first);
    r.declare("to_csv", 1..=2, Box::new(bind_to_csv)).kernel(to_csv).nullable().prints(print_first);
    r.declare("schema_of_csv", 1..=2, Box::new(schema_of_csv)).prints(print_first);
}

#[derive(Serialize, Deserialize)]
struct Reader {
    notation: Notation,
    dialect: Dialect,
    null_value: String,
    empty_value: String,
}

impl Reader {
    fn new(mut notation: Notation, mut options: Options) -> Result<Self> {
        number_options(&mut notation, &mut options)?;
        let separator = separator(&mut options)?;
        let dialect = dialect(separator.as_deref().unwrap_or(","), true, 0, &mut options)?;
        let [null_value, empty_value] = ["nullValue", "emptyValue"].map(|name| options.text(name).unwrap_or_default());
        finish(options)?;
        Ok(Self { notation, dialect, null_value, empty_value })
    }

    /// Adds the fields of a text, and returns where they are. `line` is a buffer.
    fn split(&self, text: &str, line: &mut Vec<u8>, fields: &mut Vec<Field>) -> Range<usize> {
        let first = fields.len();
        // A line end within the text is only a kind of space.
        line.clear();
        line.extend(text.bytes().map(|byte| if is_line_end(byte) { b'\x0c' } else { byte }).chain([b'\n']));
        if !text.is_empty() && Some(line[0]) != self.dialect.comment {
            self.dialect.row(line, 0, true, fields);
        }
        first..fields.len()
    }

    fn cell<'a>(&'a self, text: &'a str, field: Field) -> Option<Cow<'a, str>> {
        let cell: Cow<str> = match (text.get(field.bytes())?, field.quoting) {
            ("", Quoting::Bare) => return None,
            ("", _) => self.empty_value.as_str().into(),
            (cell, Quoting::Escaped(mark)) => self.dialect.unescape(cell, mark).into(),
            (cell, _) => cell.into(),
        };
        (cell != self.null_value).then_some(cell)
    }
}

fn bind_from_csv(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (schema, (notation, mut options)) = (schema(b, &arguments[1])?, options(b, arguments.get(2))?);
    let DataType::Struct(StructType { fields }) = &schema else {
        let message = format!("The schema must name its fields, as in 'value {}'.", schema.sql());
        return Err(SparkError::analysis("INVALID_SCHEMA.NON_STRUCT_TYPE", message));
    };
    if let Some(nested) = fields.iter().find(|field| field.data_type.is_nested()) {
        let message =
            format!("CSV cannot hold `{}`, which is {}. Read it as a STRING.", nested.name, nested.data_type.sql());
        return Err(SparkError::new(ErrorClass::UnsupportedOperation, "UNSUPPORTED_DATATYPE", message));
    }
    Malformed::new(b, &schema, &mut options)?.call(b, &arguments[0], Reader::new(notation, options)?, schema)
}

fn from_csv(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (malformed, reader): (Malformed, Reader) = settings_of(arguments)?;
    let (texts, schema) = (arguments.arrays[0].as_string_view(), fields_of(&call.result).unwrap_or_default());
    let (mut line, mut fields) = (vec![], vec![]);
    let rows: Vec<_> =
        texts.iter().map(|text| reader.split(text.unwrap_or_default(), &mut line, &mut fields)).collect();
    let width = schema.len() - usize::from(malformed.field.is_some());
    let mut sound: Vec<_> = rows.iter().map(|row| row.is_empty() || row.len() == width).collect();
    let columns = schema.iter().enumerate().map(|(column, StructField { data_type, .. })| {
        if Some(column) == malformed.field {
            return Ok(new_null_array(&to_arrow(data_type), rows.len()));
        }
        let position = column - usize::from(malformed.field.is_some_and(|field| field < column));
        let cells = rows
            .iter()
            .enumerate()
            .map(|(row, own)| reader.cell(texts.value(row), *fields[own.clone()].get(position)?));
        parse_column(&reader.notation, data_type, true, cells, |row| sound[row] = false)
    });
    let parsed = make_struct(call, columns.collect::<Result<_>>()?, None, rows.len())?;
    malformed.apply(texts, &sound, parsed, texts.nulls().cloned())
}

fn bind_to_csv(b: &Bind, mut arguments: Vec<Typed>) -> Result<Typed> {
    let (notation, mut options) = options(b, arguments.get(1))?;
    let (writer, row) = (Writer::new(notation, &mut options)?, arguments.swap_remove(0));
    finish(options)?;
    let has_variant = row.data_type.contains(|inner| *inner == DataType::Variant);
    if has_variant || !matches!(row.data_type, DataType::Struct(_) | DataType::Null) {
        let message =
            format!("`to_csv` needs a struct without variants, but \"{}\" is {}.", row.sql, row.data_type.sql());
        return Err(mismatch("UNSUPPORTED_INPUT_TYPE", message));
    }
    b.kernel([row, settings(&writer)?], DataType::String)
}

fn to_csv(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (writer, rows): (Writer, _) = (settings_of(arguments)?, arguments.arrays[0].as_struct());
    let columns = rows.columns().iter().zip(fields_of(&call.arguments[0]).unwrap_or_default());
    let columns = columns.map(|(values, field)| writer.texts(values, &field.data_type)).collect::<Result<Vec<_>>>()?;
    let (mut lines, mut line) = (StringViewBuilder::with_capacity(rows.len()), vec![]);
    for row in 0..rows.len() {
        line.clear();
        if rows.is_valid(row) {
            writer.row(columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))), &mut line);
        }
        lines.append_option((!line.is_empty()).then(|| String::from_utf8_lossy(&line)));
    }
    Ok(Arc::new(lines.finish()))
}

fn schema_of_csv(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (sample, (notation, options)) = (sample(b, &arguments[0])?, options(b, arguments.get(1))?);
    let (reader, mut fields) = (Reader::new(notation, options)?, vec![]);
    reader.split(&sample, &mut vec![], &mut fields);
    let fields = fields.into_iter().enumerate().map(|(at, field)| {
        let guess = reader.cell(&sample, field).map_or(Guess::Null, |cell| reader.notation.widen(Guess::Null, &cell));
        StructField::new(format!("_c{at}"), guess.data_type(), true)
    });
    Ok(Typed::string(&DataType::Struct(fields.collect()).sql()))
}

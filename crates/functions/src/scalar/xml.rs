//! Functions of XML text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, new_null_array};
use firesteel_plan::{DataType, ErrorClass, Result, SparkError, StructType};

use super::documents::{Malformed, options, print_first, sample, schema, settings, settings_of};
use super::structs::{fields_of, make_struct};
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::mismatch;
use crate::formats::options::Options;
use crate::formats::xml::{Reader, Shape, Tree, Writer, row_tag};
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{TypeClass, to_arrow};

pub(super) fn register(r: &mut Registry) {
    r.declare("from_xml", 2..=3, Box::new(bind_from_xml)).kernel(from_xml).fallible().nullable().prints(print_first);
    r.declare("to_xml", 1..=2, Box::new(bind_to_xml)).kernel(to_xml).fallible().nullable().prints(print_first);
    r.declare("schema_of_xml", 1..=2, Box::new(schema_of_xml)).prints(print_first);
}

/// Like [`finish`], for XML's own options.
fn finish_xml(mut options: Options) -> Result<()> {
    const ELSEWHERE: &str = "rowTag rootTag declaration arrayElementName indent validateName excludeAttribute \
        ignoreSurroundingSpaces ignoreNamespace wildcardColName";
    ELSEWHERE.split(' ').for_each(|name| drop(options.text(name)));
    options.finish()
}

fn bind_from_xml(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (schema, (notation, mut options)) = (schema(b, &arguments[1])?, options(b, arguments.get(2))?);
    if !matches!(schema, DataType::Struct(_) | DataType::Variant) {
        return Err(mismatch("INVALID_XML_SCHEMA", format!("`from_xml` needs a struct, not {}.", schema.sql())));
    } else if schema.contains(|inner| matches!(inner, DataType::Map { key, .. } if !key.is_text())) {
        let message = format!("The keys of a map are names of elements, so XML cannot be read as {}.", schema.sql());
        return Err(mismatch("INVALID_XML_MAP_KEY_TYPE", message));
    }
    Reader::check(&schema)?;
    let malformed = Malformed::new(b, &schema, &mut options)?;
    let reader = Reader::new(notation, b.case_sensitive, &mut options)?;
    finish_xml(options)?;
    malformed.call(b, &arguments[0], reader, schema)
}

fn from_xml(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (malformed, reader): (Malformed, Reader) = settings_of(arguments)?;
    let (texts, mut tree) = (arguments.arrays[0].as_string_view(), Tree::default());
    let read = |text: Option<_>| tree.read(text.unwrap_or_default(), 0, &reader).is_ok() || text.is_none();
    let mut sound: Vec<_> = texts.iter().map(read).collect();
    let mut fields = Vec::from_iter(fields_of(&call.result).unwrap_or_default());
    let corrupt = malformed.field.map(|at| (at, fields.remove(at)));
    let (mut columns, faults) = reader.columns(&mut tree, &fields)?;
    faults.iter().for_each(|fault| sound[fault.row] = false);
    corrupt.inspect(|(at, field)| columns.insert(*at, new_null_array(&to_arrow(&field.data_type), texts.len())));
    malformed.apply(texts, &sound, make_struct(call, columns, None, texts.len())?, texts.nulls().cloned())
}

fn bind_to_xml(b: &Bind, mut arguments: Vec<Typed>) -> Result<Typed> {
    let ((notation, mut options), row) = (options(b, arguments.get(1))?, arguments.swap_remove(0));
    if !matches!(row.data_type, DataType::Struct(_) | DataType::Variant | DataType::Null) {
        return Err(b.wrong_type(&row, "STRUCT"));
    }
    Writer::check(&row.data_type)?;
    let writer = Writer::new(notation, row_tag(&mut options, Some("ROW"))?, &mut options)?;
    finish_xml(options)?;
    b.kernel([row, settings(&writer)?], DataType::String)
}

fn to_xml(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (writer, rows): (Writer, _) = (settings_of(arguments)?, &arguments.arrays[0]);
    let (write, nulls) = (writer.rows(rows, &call.arguments[0], 0)?, rows.logical_nulls());
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(rows.len()), String::new());
    for row in 0..rows.len() {
        text.clear();
        let written = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| write(row, &mut text));
        text.extend(writer.indent.is_empty().then_some('\n'));
        texts.append_option(written.transpose()?.map(|()| &text));
    }
    Ok(Arc::new(texts.finish()))
}

fn schema_of_xml(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (sample, (notation, mut options)) = (sample(b, &arguments[0])?, options(b, arguments.get(1))?);
    let corrupt = options.text("columnNameOfCorruptRecord");
    let corrupt = corrupt.as_deref().or(b.conf.get("spark.sql.columnNameOfCorruptRecord")).unwrap_or_default();
    let malformed = Malformed::new(b, &DataType::Struct(StructType::default()), &mut options)?;
    let reader = Reader::new(notation, b.case_sensitive, &mut options)?;
    finish_xml(options)?;
    let (mut tree, mut shape) = (Tree::default(), Shape::default());
    match tree.read(&sample, 0, &reader) {
        Ok(()) => shape.add_rows(&tree, &reader),
        Err(_) if !malformed.fails => shape.add_string_field(corrupt, &reader),
        Err(error) => {
            let message = format!("The XML is malformed after {} bytes.", error.offset);
            return Err(SparkError::new(ErrorClass::Spark, "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", message));
        }
    }
    Ok(Typed::string(&DataType::Struct(shape.struct_type(&reader)).sql()))
}

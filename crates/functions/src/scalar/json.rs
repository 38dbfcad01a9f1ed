//! Functions of JSON text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListBuilder, StringViewBuilder, new_null_array};
use arrow::buffer::OffsetBuffer;
use firesteel_plan::{DataType, Result, SparkError, StructField};
use serde::{Deserialize, Serialize};

use super::arrays::list;
use super::documents::{Malformed, options, print_first, sample, schema, settings, settings_of, text};
use super::structs::{fields_of, make_struct};
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::mismatch;
use crate::formats::json::{Builder, Habits, Inference, Kind, Path, Shape, Syntax, Tape, Writer};
use crate::formats::notation::Notation;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::TypeClass;

/// What the functions that take no options accept.
const LENIENT: Syntax = Syntax { single_quotes: true, control_characters: true, ..Syntax::STRICT };

pub(super) fn register(r: &mut Registry) {
    r.rule("get_json_object", |b, [json, path]| b.kernel([text(b, json)?, text(b, path)?], DataType::String))
        .kernel(get_json_object)
        .nullable();
    r.rule("json_array_length", |b, [json]| b.kernel([text(b, json)?], DataType::Integer))
        .kernel(|_, arguments| {
            let mut tape = Tape::new("", LENIENT);
            let length = |text| root(&mut tape, text, Kind::Array).map(|root| tape.children(root).count() as i32);
            Ok(Arc::new(arguments.arrays[0].as_string_view().iter().map(length).collect::<Int32Array>()))
        })
        .nullable();
    r.rule("json_object_keys", |b, [json]| b.kernel([text(b, json)?], DataType::array(DataType::String, true)))
        .kernel(|_, arguments| {
            let (mut tape, mut keys) = (Tape::new("", LENIENT), ListBuilder::new(StringViewBuilder::new()));
            for text in arguments.arrays[0].as_string_view() {
                let object = root(&mut tape, text, Kind::Object);
                keys.append_option(object.map(|object| tape.members(object).map(|(name, _)| Some(name))));
            }
            Ok(Arc::new(keys.finish()))
        })
        .nullable();
    r.declare("from_json", 2..=3, Box::new(bind_from_json)).kernel(from_json).fallible().nullable().prints_itself();
    r.declare("to_json", 1..=2, Box::new(bind_to_json)).kernel(to_json).nullable().prints(print_first);
    r.declare("schema_of_json", 1..=2, Box::new(schema_of_json)).prints(print_first);
}

/// The generator `json_tuple`, which makes one row.
pub(crate) fn register_tuple(r: &mut Registry) {
    r.variadic("json_tuple", 2, |b, arguments| {
        if let Some(other) = arguments.iter().find(|argument| argument.data_type != DataType::String) {
            let message = format!("`json_tuple` needs strings, but \"{}\" is {}.", other.sql, other.data_type.sql());
            return Err(mismatch("NON_STRING_TYPE", message));
        }
        let fields = (0..arguments.len() - 1).map(|at| StructField::new(format!("c{at}"), DataType::String, true));
        b.kernel(arguments, DataType::array(DataType::Struct(fields.collect()), false))
    })
    .kernel(json_tuple)
    .reads_nulls();
}

/// The first value of a text, if it is sound and of this kind.
fn root<'a>(tape: &mut Tape<'a>, text: Option<&'a str>, kind: Kind) -> Option<usize> {
    tape.read(text?).ok()?.filter(|&root| tape.kind(root) == kind)
}

fn string(arguments: &Arguments, argument: usize, row: usize) -> Option<&str> {
    let (strings, at) = (arguments.arrays[argument].as_string_view(), arguments.at(argument, row));
    strings.is_valid(at).then(|| strings.value(at))
}

fn get_json_object(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (mut tape, mut results) = (Tape::new("", LENIENT), StringViewBuilder::with_capacity(arguments.rows));
    let (mut known, mut path, mut out) = (None, None, String::new());
    for row in 0..arguments.rows {
        let wanted = string(arguments, 1, row);
        if wanted != known {
            (known, path) = (wanted, wanted.and_then(Path::parse));
        }
        out.clear();
        let root = string(arguments, 0, row).and_then(|text| tape.read(text).ok()?);
        let found = root.zip(path.as_ref()).is_some_and(|(root, path)| path.extract(&tape, root, &mut out));
        results.append_option(found.then_some(&out));
    }
    Ok(Arc::new(results.finish()))
}

fn json_tuple(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let mut columns: Vec<_> = arguments.arrays[1..].iter().map(|_| StringViewBuilder::new()).collect();
    let (mut tape, mut members) = (Tape::new("", LENIENT), vec![]);
    for row in 0..arguments.rows {
        members.clear();
        let object = root(&mut tape, string(arguments, 0, row), Kind::Object);
        members.extend(
            object.iter().flat_map(|&object| tape.members(object)).filter(|(_, value)| tape.kind(*value) != Kind::Null),
        );
        for (column, argument) in columns.iter_mut().zip(1..) {
            let found =
                string(arguments, argument, row).and_then(|wanted| members.iter().rfind(|(name, _)| name == wanted));
            column.append_option(found.map(|&(_, value)| tape.unquoted(value)));
        }
    }
    let columns = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect();
    list(OffsetBuffer::from_repeated_length(1, arguments.rows), make_struct(call, columns, None, arguments.rows)?, None)
}

fn check_root(b: &Bind, data_type: &DataType) -> Result<()> {
    if data_type.is_nested() || *data_type == DataType::Variant {
        return Ok(());
    }
    Err(mismatch(
        "INVALID_JSON_SCHEMA",
        format!("`{}` needs a struct, an array or a map, not {}.", b.name, data_type.sql()),
    ))
}

#[derive(Serialize, Deserialize)]
struct Reader {
    notation: Notation,
    syntax: Syntax,
    /// The field that takes each whole document, as a variant.
    whole: Option<usize>,
}

fn bind_from_json(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (schema, (notation, mut options)) = (schema(b, &arguments[1])?, options(b, arguments.get(2))?);
    check_root(b, &schema)?;
    if schema.contains(|inner| matches!(inner, DataType::Map { key, .. } if !key.is_text())) {
        let message = format!("The keys of JSON objects are strings, so they cannot be read as {}.", schema.sql());
        return Err(mismatch("INVALID_JSON_MAP_KEY_TYPE", message));
    }
    let (malformed, syntax) = (Malformed::new(b, &schema, &mut options)?, Syntax::new(&mut options)?);
    let whole = options.text("singleVariantColumn");
    let fields = fields_of(&schema).unwrap_or_default().iter().enumerate();
    let fields: Vec<_> = fields.filter(|(at, _)| Some(*at) != malformed.field).collect();
    let whole = match (whole, &fields[..], &schema) {
        (None, ..) => None,
        (Some(name), &[(at, field)], DataType::Struct(_))
            if field.name == name && field.data_type == DataType::Variant =>
        {
            Some(at)
        }
        (Some(name), ..) => {
            let message = format!("With singleVariantColumn, the schema must be '{name} VARIANT'.");
            return Err(SparkError::analysis("INVALID_SINGLE_VARIANT_COLUMN", message));
        }
    };
    options.finish()?;
    let is_map = matches!(schema, DataType::Map { .. });
    let sql = if is_map { "entries".into() } else { format!("from_json({})", arguments[0].sql) };
    Ok(malformed.call(b, &arguments[0], Reader { notation, syntax, whole }, schema)?.printed(sql))
}

/// All of a batch's texts go on one tape, from which each column is then built at once.
fn from_json(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (malformed, Reader { notation, syntax, whole }): (Malformed, _) = settings_of(arguments)?;
    let (texts, mut all) = (arguments.arrays[0].as_string_view(), String::new());
    let ends: Vec<_> = texts
        .iter()
        .map(|text| {
            all.extend(text);
            all.len()
        })
        .collect();
    if u32::try_from(all.len()).is_err() {
        return Err(SparkError::unsupported("more than 4 GB of JSON in one batch of rows"));
    }
    let (mut tape, starts) = (Tape::new(&all, syntax), [0].into_iter().chain(ends.iter().copied()));
    let outcomes: Vec<_> = starts.zip(&ends).map(|(start, &end)| tape.parse_first(start..end).ok()).collect();
    let mut builder = Builder::new(&tape, &notation, Habits::default());
    let roots: Vec<_> = outcomes.iter().map(|root| root.flatten()).collect();
    let parsed = match whole {
        Some(whole) => {
            let mut columns = new_null_array(&call.arrow_type(), roots.len()).as_struct().columns().to_vec();
            columns[whole] = builder.column(&DataType::Variant, &roots)?;
            make_struct(call, columns, None, roots.len())?
        }
        None => builder.documents(&call.result, &roots)?,
    };
    let mut sound: Vec<_> = outcomes.iter().map(Option::is_some).collect();
    for fault in builder.faults {
        sound[ends.partition_point(|&end| end <= tape.span(fault.node).start)] = false;
    }
    malformed.apply(texts, &sound, parsed, Some(outcomes.iter().map(|root| *root != Some(None)).collect()))
}

fn bind_to_json(b: &Bind, mut arguments: Vec<Typed>) -> Result<Typed> {
    let (notation, mut options) = options(b, arguments.get(1))?;
    if arguments[0].data_type != DataType::Null {
        check_root(b, &arguments[0].data_type)?;
    }
    let writer = Writer::new(&arguments[0].data_type, notation, &mut options, &b.conf)?;
    options.finish()?;
    b.kernel([arguments.swap_remove(0), settings(&writer)?], DataType::String)
}

fn to_json(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    Ok(Arc::new(settings_of::<Writer>(arguments)?.texts(&arguments.arrays[0], &call.arguments[0])?))
}

fn schema_of_json(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let (sample, (notation, mut options)) = (sample(b, &arguments[0])?, options(b, arguments.get(1))?);
    let how = Inference::new(&mut options, &notation)?;
    let (mut tape, mut shape) = (Tape::new("", Syntax::new(&mut options)?), Shape::default());
    options.finish()?;
    let root = tape.read(&sample).map_err(|error| {
        let message = format!("The JSON needs {} after {} bytes.", error.expected, error.offset);
        SparkError::new(firesteel_plan::ErrorClass::Spark, "", message)
    })?;
    root.into_iter().for_each(|root| shape.add(&tape, root, &how));
    Ok(Typed::string(&shape.root_type(&how).sql()))
}

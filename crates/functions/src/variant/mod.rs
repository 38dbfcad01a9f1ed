//! The `VARIANT` type and its functions.
//!
//! A value is two byte strings in Parquet's variant encoding: the value, and a dictionary of its keys. The encoding is
//! our own code because users see the bytes, in Python's `VariantVal`, and the `parquet-variant` crate writes other
//! ones than Spark. It also reads untrusted bytes safely only by validating all of them for each lookup.

mod build;
mod cast;
mod json;
mod path;
mod read;
mod schema;
mod shredded;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, ListArray, StringViewArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as Arrow, Field, Fields};
pub(crate) use cast::{from_variants, holds, to_variants, yields};
use firesteel_plan::parser::parse_data_type;
use firesteel_plan::{DataType, Literal, Result, SparkError, StructField, StructType};
pub(crate) use json::to_texts;
pub use shredded::unshred;

pub(crate) use self::build::Builder;
use self::cast::Reader;
use self::path::{Action, Edit, Path};
pub(crate) use self::read::Value;
use self::read::Variant;
use self::schema::Schema;
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::{OrSpark, mismatch};
use crate::registry::Registry;
use crate::scalar::documents::{text, without_chars};
use crate::typed::Typed;
use crate::types::{TypeClass, item, nested_fields};

const MAX_DEPTH: usize = 1000;
const MAX_BYTES: usize = 128 << 20;

/// The fields of a variant's Arrow struct, with the mark by which PySpark knows it.
pub(crate) fn fields() -> Fields {
    static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
        let (field, mark) = (|name| Field::new(name, Arrow::Binary, true), [("variant".into(), "true".into())]);
        vec![field("value"), field("metadata").with_metadata(HashMap::from(mark))].into()
    });
    FIELDS.clone()
}

pub(crate) fn register(r: &mut Registry) {
    r.rule("parse_json try_parse_json", |b, [json]| {
        let result = b.kernel([text(b, json)?], DataType::Variant)?;
        Ok(Typed { nullable: result.nullable || b.name.starts_with("try_"), ..result })
    })
    .kernel(|call, arguments| json::parse(&arguments.arrays[0], call.name.starts_with("try_")))
    .fallible();
    r.rule("to_variant_object", |b, [value]| {
        if !value.data_type.is_nested() || !holds(&value.data_type, true) {
            return Err(no_cast(&value.data_type, &DataType::Variant));
        }
        b.kernel([value], DataType::Variant)
    })
    .kernel(|call, arguments| to_variants(&arguments.arrays[0], &call.arguments[0]))
    .fallible();

    r.rule("variant_get try_variant_get", |b, [value, path]| get(b, value, path, DataType::Variant))
        .kernel(extract)
        .fallible()
        .nullable();
    r.rule("variant_get try_variant_get", |b, [value, path, target]| {
        let Some(name) = b.evaluate(&target)?.and_then(|name| Some(name.try_as_str()??.to_owned())) else {
            let message = format!("`{}` needs a type's name as a constant string, not \"{}\".", b.name, target.sql);
            return Err(SparkError::analysis("INVALID_SCHEMA.NON_STRING_LITERAL", message));
        };
        get(b, value, path, without_chars(b, parse_data_type(&name)?)?)
    })
    .prints(|name, arguments| format!("{name}({})", arguments[..2].join(", ")))
    .kernel(extract)
    .fallible()
    .nullable();
    r.rule(":", |b, [value, path]| match value.data_type {
        DataType::Variant => b.call("variant_get", [value, path]),
        other => {
            let message =
                format!("`:` reaches into a VARIANT, but \"{}\" is {}. Use `parse_json`.", value.sql, other.sql());
            Err(SparkError::analysis("COLUMN_IS_NOT_VARIANT_TYPE", message))
        }
    })
    .prints_itself();

    r.rule("is_variant_null", |b, [value]| Ok(b.kernel([variant(b, value)?], DataType::Boolean)?.with_nullable(false)))
        .kernel(|_, arguments| {
            let flags = each(&arguments.arrays[0]).map(|variant| Ok(Some(variant?.is_some_and(Variant::is_null))));
            Ok(Arc::new(flags.collect::<Result<BooleanArray>>()?))
        })
        .reads_nulls();
    r.rule("is_valid_variant", |b, [value]| b.kernel([variant(b, value)?], DataType::Boolean)).kernel(
        |_, arguments| {
            let flags =
                each(&arguments.arrays[0]).map(|variant| variant.map_or(Some(false), |own| own.map(Variant::is_valid)));
            Ok(Arc::new(flags.collect::<BooleanArray>()))
        },
    );
    register_schemas(r);
    register_edits(r);
}

fn register_schemas(r: &mut Registry) {
    r.rule("schema_of_variant", |b, [value]| b.kernel([variant(b, value)?], DataType::String)).kernel(
        |_, arguments| {
            let texts = schemas(&arguments.arrays[0]).map(|schema| Ok(schema?.map(|schema| schema.to_string())));
            Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
        },
    );
    r.rule("$encode_schema", |b, [value]| b.kernel([value], DataType::Binary)).kernel(|_, arguments| {
        let encode = |schema: Schema| postcard::to_stdvec(&schema).map_err(SparkError::internal);
        let encoded = schemas(&arguments.arrays[0]).map(|schema| schema?.map(encode).transpose());
        Ok(Arc::new(encoded.collect::<Result<BinaryArray>>()?))
    });
    r.rule("$merge_schemas", |b, [list]| b.kernel([list], DataType::String)).kernel(|_, arguments| {
        let merge = |list: ArrayRef| {
            let mut schemas = list.as_binary::<i32>().iter().flatten().map(postcard::from_bytes);
            let merged = schemas.try_fold(Schema::VOID, |merged, next| next.map(|next| merged.merge(next)));
            merged.map(|merged| merged.to_string()).map_err(SparkError::internal)
        };
        let texts = arguments.arrays[0].as_list::<i32>().iter().map(|list| list.map(merge).transpose());
        Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
    });
}

fn register_edits(r: &mut Registry) {
    let yes = [Literal::Boolean(true)];
    let rule = |b: &Bind, mut arguments: Vec<Typed>| {
        if !holds(&arguments[2].data_type, false) {
            return Err(no_cast(&arguments[2].data_type, &DataType::Variant));
        }
        arguments[0] = variant(b, arguments[0].clone())?;
        arguments[1] = text(b, arguments[1].clone())?;
        arguments[2] = b.cast(arguments[2].clone(), &DataType::Variant)?;
        let create = arguments.drain(3..).next().map(|create| flag(b, create)).transpose()?;
        arguments.extend(create);
        let result = b.kernel(arguments, DataType::Variant)?;
        Ok(Typed { nullable: result.nullable || b.name.starts_with("try_"), ..result })
    };
    r.declare("variant_set try_variant_set", 4..=4, Box::new(rule)).defaults(&yes).kernel(edit).fallible();
    let names = "variant_insert try_variant_insert variant_array_append try_variant_array_append";
    r.declare(names, 3..=3, Box::new(rule)).kernel(edit).fallible();
    r.variadic("variant_delete", 2, |b, mut paths| {
        let value = variant(b, paths.remove(0))?;
        paths.into_iter().try_fold(value, |value, path| {
            let nullable = value.nullable;
            Ok(b.kernel([value, text(b, path)?], DataType::Variant)?.with_nullable(nullable))
        })
    })
    .kernel(edit)
    .reads_nulls()
    .fallible();
    r.rule("variant_strip_nulls", |b, [value, arrays]| {
        b.kernel([variant(b, value)?, flag(b, arrays)?], DataType::Variant)
    })
    .defaults(&yes)
    .kernel(|_, arguments| {
        let (mut builder, in_arrays) = (Builder::new(arguments.rows), arguments.arrays[1].as_boolean().value(0));
        for variant in each(&arguments.arrays[0]) {
            match variant? {
                Some(variant) => builder.push(|out| path::strip_nulls(out, variant, in_arrays))?,
                None => builder.push_null(),
            }
        }
        builder.finish()
    });
}

pub(crate) fn register_aggregates(r: &mut Registry) {
    r.rule("schema_of_variant_agg", |b, [value]| {
        let schemas = b.call_with("collect_set", vec![b.call("$encode_schema", [variant(b, value)?])?], b.modifiers)?;
        b.call("$merge_schemas", [schemas])
    });
}

pub(crate) fn register_generators(r: &mut Registry) {
    r.rule("variant_explode variant_explode_outer", |b, [value]| {
        b.kernel([variant(b, value)?], DataType::array(DataType::Struct(StructType::new(exploded_fields())), false))
    })
    .keywords(&["input"])
    .kernel(explode);
}

fn variant(b: &Bind, value: Typed) -> Result<Typed> {
    exactly(b, value, DataType::Variant)
}

fn flag(b: &Bind, value: Typed) -> Result<Typed> {
    b.constant(exactly(b, value, DataType::Boolean)?)
}

/// These functions cast no argument but a bare `NULL`.
fn exactly(b: &Bind, value: Typed, wanted: DataType) -> Result<Typed> {
    if value.data_type != wanted && value.data_type != DataType::Null {
        return Err(b.wrong_type(&value, &wanted.sql()));
    }
    b.cast(value, &wanted)
}

fn no_cast(from: &DataType, to: &DataType) -> SparkError {
    mismatch("CAST_WITHOUT_SUGGESTION", format!("{} cannot be cast to {}.", from.sql(), to.sql()))
}

fn each(variants: &ArrayRef) -> impl Iterator<Item = Result<Option<Variant<'_>>>> {
    (0..variants.len()).map(|row| Variant::at(variants, row))
}

fn schemas(variants: &ArrayRef) -> impl Iterator<Item = Result<Option<Schema>>> {
    each(variants).map(|variant| variant?.map(Schema::of).transpose())
}

fn get(b: &Bind, value: Typed, path: Typed, to: DataType) -> Result<Typed> {
    let arguments = [variant(b, value)?, text(b, path)?];
    if yields(&to) { b.kernel(arguments, to.as_nullable()) } else { Err(no_cast(&DataType::Variant, &to)) }
}

fn invalid_path(condition: &str, path: &str) -> SparkError {
    let message =
        format!("'{path:.200}' is no path here. Write `$` and up to {MAX_DEPTH} steps such as .name, ['name'] or [0].");
    SparkError::runtime(condition, message)
}

/// The variant and the path in a row.
fn operands(arguments: &Arguments, row: usize) -> Result<(Option<Variant<'_>>, Option<&str>)> {
    let (paths, at) = (arguments.arrays[1].as_string_view(), arguments.at(1, row));
    Ok((Variant::at(&arguments.arrays[0], arguments.at(0, row))?, paths.is_valid(at).then(|| paths.value(at))))
}

fn extract(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (mut path, mut found) = (Path::default(), Vec::with_capacity(arguments.rows));
    for row in 0..arguments.rows {
        found.push(match operands(arguments, row)? {
            (Some(variant), Some(text)) => {
                path::find(variant, path.parse(text).ok_or_else(|| invalid_path("INVALID_VARIANT_GET_PATH", text))?)?
            }
            _ => None,
        });
    }
    Reader { lenient: call.name.starts_with("try_"), zone: call.zone }.column(&found, &call.result)
}

fn edit(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let action = match call.name.trim_start_matches("try_") {
        "variant_set" if arguments.arrays[3].as_boolean().value(0) => Action::Set,
        "variant_set" => Action::Replace,
        "variant_insert" => Action::Insert,
        "variant_delete" => Action::Delete,
        _ => Action::Append,
    };
    let (mut path, mut builder) = (Path::default(), Builder::new(arguments.rows));
    for row in 0..arguments.rows {
        let (old, text) = operands(arguments, row)?;
        let value = arguments.arrays.get(2).map_or(Ok(old), |values| Variant::at(values, arguments.at(2, row)))?;
        let (Some(_), Some(text), Some(value)) = (old, text, value) else {
            builder.push_copy(old.filter(|_| action == Action::Delete))?;
            continue;
        };
        let steps = path.parse(text).filter(|steps| action == Action::Append || !steps.is_empty());
        let steps = steps.ok_or_else(|| invalid_path("INVALID_VARIANT_PATH", text))?;
        match builder.push(|out| Edit { action, path: text, value }.write(out, old, steps)) {
            Err(error) if call.name.starts_with("try_") && error != build::too_large() => builder.push_null(),
            other => other?,
        }
    }
    builder.finish()
}

fn exploded_fields() -> Vec<StructField> {
    let columns = [("pos", DataType::Integer), ("key", DataType::String), ("value", DataType::Variant)];
    columns.map(|(name, data_type)| StructField::new(name, data_type, name == "key")).into()
}

fn explode(_: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (mut lengths, mut keys, mut values) = (vec![], vec![], Builder::new(arguments.rows));
    for variant in each(&arguments.arrays[0]) {
        let (items, has_keys) = match variant?.map(|variant| variant.value) {
            Some(Value::Array(items)) => (items.all()?, false),
            Some(Value::Object(items)) => (items.all()?, true),
            _ => (vec![], false),
        };
        lengths.push(items.len());
        for (key, value) in items {
            keys.push(has_keys.then_some(key));
            values.push_copy(Some(value))?;
        }
    }
    let positions = Int32Array::from_iter_values(lengths.iter().flat_map(|&length| 0..length as i32));
    let columns: Vec<ArrayRef> = vec![Arc::new(positions), Arc::new(StringViewArray::from(keys)), values.finish()?];
    let rows = Arc::new(StructArray::try_new(nested_fields(&exploded_fields()), columns, None).or_spark()?);
    let list = ListArray::try_new(item(rows.data_type().clone()), OffsetBuffer::from_lengths(lengths), rows, None);
    Ok(Arc::new(list.or_spark()?))
}

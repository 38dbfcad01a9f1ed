//! Functions of single Avro values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType as Arrow;
use firesteel_plan::{DataType, Literal, Result, SparkError, StructField};
use serde::{Deserialize, Serialize};

use super::documents::{given_options, settings, settings_of};
use crate::binder::Bind;
use crate::call::{Arguments, Call};
use crate::error::{OrSpark, mismatch};
use crate::formats::avro::{Field, Reading, Records, Schema, Writing};
use crate::formats::options::Options;
use crate::registry::Registry;
use crate::typed::Typed;
use crate::types::{conform, nested_fields, to_arrow};

/// Follows each value when many are decoded together, to show that none has run into the next.
const END: [u8; 8] = [0x9d, 0xf1, 0xa7, 0xc3, 0xe9, 0xb5, 0x8b, 0xd7];

pub(super) fn register(r: &mut Registry) {
    let null = &[Literal::Null(DataType::Null)];
    r.declare("from_avro", 3..=3, Box::new(bind_from_avro)).defaults(null).kernel(from_avro).nullable().fallible();
    r.declare("to_avro", 2..=2, Box::new(bind_to_avro)).defaults(null).kernel(to_avro).fallible();
    r.declare("schema_of_avro", 2..=2, Box::new(schema_of_avro)).defaults(null);
}

#[derive(Serialize, Deserialize)]
struct Reader {
    writer: String,
    reading: Reading,
    is_permissive: bool,
}

impl Reader {
    fn new(b: &Bind, arguments: &[Typed]) -> Result<Self> {
        let mut options = given_options(b, arguments.get(1).filter(|map| map.data_type != DataType::Null))?;
        let is_permissive = match options.text("mode").map(|mode| mode.to_uppercase()).as_deref() {
            None | Some("FAILFAST") => false,
            Some("PERMISSIVE") => true,
            Some(mode) => {
                let message = format!("The mode of `{}` must be FAILFAST or PERMISSIVE, not {mode}.", b.name);
                return Err(SparkError::analysis("PARSE_MODE_UNSUPPORTED", message));
            }
        };
        let reading = Reading::new(&mut options, &b.conf)?;
        options.finish()?;
        Ok(Self { writer: schema_text(b, &arguments[0])?.unwrap_or_default(), reading, is_permissive })
    }

    fn schema(&self) -> Result<Schema> {
        Schema::parse(self.reading.avro_schema.as_ref().unwrap_or(&self.writer))
    }

    fn data_type(&self) -> Result<DataType> {
        let data_type = self.schema()?.data_type(self.reading.prefix.as_deref())?;
        Ok(if self.is_permissive { data_type.as_nullable() } else { data_type })
    }
}

fn schema_text(b: &Bind, value: &Typed) -> Result<Option<String>> {
    match b.constant(value.clone()) {
        Ok(text) if matches!(text.data_type, DataType::String | DataType::Null) => Ok(text.as_str().map(str::to_owned)),
        _ => {
            let message = format!("The schema of `{}` must be a constant string of JSON, not {}.", b.name, value.sql);
            Err(mismatch("TYPE_CHECK_FAILURE_WITH_HINT", message))
        }
    }
}

/// The library deals only in records.
fn record(value: Schema, is_ended: bool) -> Schema {
    let end = Field::new("end", Schema::Fixed { name: "_end".into(), size: END.len(), decimal: None });
    let fields = [Field::new("value", value)].into_iter().chain(is_ended.then_some(end));
    Schema::Record { name: "_value".into(), fields: fields.collect() }
}

fn schema_of_avro(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    Ok(Typed::string(&Reader::new(b, &arguments)?.data_type()?.sql()))
}

fn bind_from_avro(b: &Bind, mut arguments: Vec<Typed>) -> Result<Typed> {
    let (reader, bytes) = (Reader::new(b, &arguments[1..])?, arguments.swap_remove(0));
    if !matches!(bytes.data_type, DataType::Binary | DataType::Null) {
        return Err(b.wrong_type(&bytes, "BINARY"));
    }
    let arguments = vec![b.cast(bytes, &DataType::Binary)?, settings(&reader)?];
    b.kernel_if_safe(arguments, reader.data_type()?, reader.is_permissive)
}

fn from_avro(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let (reader, values): (Reader, _) = (settings_of(arguments)?, arguments.arrays[0].as_binary::<i32>());
    let (writer, schema, result) = (Schema::parse(&reader.writer)?, reader.schema()?, to_arrow(&call.result));
    let [one, many] = [false, true].map(|end| Records::new(&record(writer.clone(), end), &record(schema.clone(), end)));
    let convert = |columns: Vec<ArrayRef>| conform(&reader.reading.convert(&columns[0], &schema)?, &result);

    let (present, mut parts) = (Vec::from_iter(values.iter().flatten()), vec![new_null_array(&result, 1)]);
    let mut left = vec![&present[..]];
    // Halves the values until the malformed ones stand alone.
    while let Some(rows) = left.pop() {
        match rows {
            [] => {}
            [bytes] => parts.push(match one.decode_first(bytes).and_then(convert) {
                Err(error) if !reader.is_permissive => return Err(error),
                decoded => decoded.unwrap_or_else(|_| of_nulls(&result)),
            }),
            _ => {
                let data = rows.iter().flat_map(|bytes| [bytes, &END[..]]).collect::<Vec<_>>().concat();
                let is_aligned =
                    |columns: &Vec<ArrayRef>| columns[1].as_fixed_size_binary().iter().all(|end| end == Some(&END));
                match many.decode(&data, rows.len()).ok().filter(is_aligned).and_then(|columns| convert(columns).ok()) {
                    Some(part) => parts.push(part),
                    None => left.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
                }
            }
        }
    }
    let all = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_spark()?;
    let mut positions = 1..;
    let positions = values.iter().map(|value| value.and_then(|_| positions.next()).unwrap_or(0));
    arrow::compute::take(&all, &arrow::array::UInt32Array::from_iter_values(positions), None).or_spark()
}

/// A malformed record is a struct whose fields are null.
fn of_nulls(data_type: &Arrow) -> ArrayRef {
    let null = new_null_array(data_type, 1);
    let fields =
        null.as_struct_opt().map(|row| StructArray::try_new(row.fields().clone(), row.columns().to_vec(), None));
    fields.and_then(Result::ok).map_or(null, |row| Arc::new(row))
}

fn bind_to_avro(b: &Bind, arguments: Vec<Typed>) -> Result<Typed> {
    let value = arguments[0].clone();
    let text = match schema_text(b, &arguments[1])? {
        Some(text) => text,
        None => Schema::of(&value.data_type, value.nullable, "topLevelRecord", "")?.to_json(),
    };
    let writing = Writing::new(&mut Options::new(String::new(), &Default::default()), &b.conf)?;
    b.kernel([value, settings(&(text, writing))?], DataType::Binary)
}

fn to_avro(call: &Call, arguments: &Arguments) -> Result<ArrayRef> {
    let ((text, writing), values): ((String, Writing), _) = (settings_of(arguments)?, &arguments.arrays[0]);
    let field = [StructField::new("value", call.arguments[0].stored(), true)];
    let nulls = values.logical_nulls();
    let rows: ArrayRef =
        Arc::new(StructArray::try_new(nested_fields(&field), vec![values.clone()], nulls.clone()).or_spark()?);
    let records =
        writing.encode(&rows, &DataType::Struct(field.into_iter().collect()), &record(Schema::parse(&text)?, false))?;
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    Ok(Arc::new(records.iter().enumerate().map(|(row, bytes)| is_valid(row).then_some(bytes)).collect::<BinaryArray>()))
}

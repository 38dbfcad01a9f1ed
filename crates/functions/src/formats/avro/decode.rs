//! From Avro's bytes to Spark's arrays.

use std::io::Read;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, MapArray, StructArray, UnionArray, new_null_array,
};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType as Arrow, Decimal128Type, Int64Type};
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::AvroSchema;
use firesteel_plan::{DataType, Result, SparkError};
use serde::{Deserialize, Serialize};

use super::schema::Meaning;
use super::{SCHEMA_KEY, Schema, header, incompatible, malformed, put_long};
use crate::error::OrSpark;
use crate::formats::options::{Options, invalid};
use crate::formats::rebase::{Rebase, system_zone};
use crate::types::{conform, entries, entry_fields, item, to_arrow};

/// The options that files and functions share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// The schema to which the data is evolved.
    pub avro_schema: Option<String>,
    /// What the names of unions' members start with, if they are named after their types.
    pub prefix: Option<String>,
    pub positional: bool,
    pub rebase: Rebase,
}

impl Reading {
    pub fn new(options: &mut Options, conf: &firesteel_plan::SqlConf) -> Result<Self> {
        let mode = options.text("datetimeRebaseMode");
        let mode = mode.as_deref().or(conf.get("spark.sql.avro.datetimeRebaseModeInRead")).unwrap_or_default();
        let prefix = options.text("stableIdentifierPrefixForUnionType").unwrap_or_else(|| "member_".into());
        // It has no bearing on the schemas that are accepted.
        if let Some(depth @ 16..) = options.parsed::<i32>("recursiveFieldMaxDepth", "a whole number")? {
            return Err(invalid("recursiveFieldMaxDepth", &depth.to_string(), "at most 15"));
        }
        Ok(Self {
            avro_schema: options.text("avroSchema"),
            prefix: options.flag("enableStableIdentifiersForUnionType")?.unwrap_or(false).then_some(prefix),
            positional: options.flag("positionalFieldMatching")?.unwrap_or(false),
            rebase: Rebase::parse("datetimeRebaseMode", mode, system_zone()?)?,
        })
    }

    /// An array that [`Records::decode`] gave for a field of this `schema`, as one of the schema's Spark type.
    pub fn convert(&self, array: &ArrayRef, schema: &Schema) -> Result<ArrayRef> {
        let nulls = array.nulls().cloned();
        let own_type = || Ok::<_, SparkError>(to_arrow(&schema.data_type(self.prefix.as_deref())?));
        Ok(match schema {
            Schema::Null => new_null_array(&Arrow::Null, array.len()),
            Schema::Int(meaning) | Schema::Long(meaning) => self.rebase.read(number(array, meaning)?)?,
            Schema::Array(items) => {
                let list = array.as_list::<i32>();
                let values = self.convert(list.values(), items)?;
                let field = item(values.data_type().clone());
                Arc::new(ListArray::try_new(field, list.offsets().clone(), values, nulls).or_spark()?)
            }
            Schema::Map(values) => {
                let map = array.as_map();
                let (keys, values) = (conform(map.keys(), &Arrow::Utf8View)?, self.convert(map.values(), values)?);
                let field = entries(Arrow::Utf8View, values.data_type().clone());
                let fields = entry_fields(Arrow::Utf8View, values.data_type().clone());
                let pairs = StructArray::try_new(fields, vec![keys, values], None).or_spark()?;
                Arc::new(MapArray::try_new(field, map.offsets().clone(), pairs, nulls, false).or_spark()?)
            }
            Schema::Record { fields, .. } => {
                let columns = array.as_struct().columns().iter().zip(fields);
                let columns = columns.map(|(column, field)| self.convert(column, &field.schema));
                record(own_type()?, columns.collect::<Result<_>>()?, array.as_ref())?
            }
            Schema::Union(members) => match (array.as_union_opt(), &schema.members()[..]) {
                (Some(union), _) if schema.is_choice() => self.choice(union, members, own_type()?)?,
                (Some(union), _) => self.merged(union, members, &own_type()?)?,
                (None, only) => self.convert(array, only.first().unwrap_or(&&Schema::Null))?,
            },
            Schema::Bytes(Some((precision, _))) | Schema::Fixed { decimal: Some((precision, _)), .. } => {
                array.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision).map_err(malformed)?;
                array.clone()
            }
            _ => conform(array, &own_type()?)?,
        })
    }

    /// A struct with a field for each member, of which one is set.
    fn choice(&self, union: &UnionArray, members: &[Schema], to: Arrow) -> Result<ArrayRef> {
        let fields = (0..).zip(members).filter(|(_, member)| **member != Schema::Null).map(|(id, member)| {
            let position = |row| (union.type_id(row) == id).then(|| union.value_offset(row) as i32);
            let positions: Int32Array = (0..union.len()).map(position).collect();
            take(&self.convert(union.child(id), member)?, &positions, None).or_spark()
        });
        let is_set = |&id: &i8| (members[id as usize] != Schema::Null).then_some(0);
        record(to, fields.collect::<Result<_>>()?, &union.type_ids().iter().map(is_set).collect::<Int32Array>())
    }

    /// The values of a union whose members all fit one type.
    fn merged(&self, union: &UnionArray, members: &[Schema], to: &Arrow) -> Result<ArrayRef> {
        let children = (0..).zip(members).map(|(id, member)| match member {
            Schema::Null => Ok(new_null_array(to, union.child(id).len())),
            Schema::Int(_) | Schema::Long(_) if *to == Arrow::Int64 => conform(union.child(id), to),
            _ => conform(&self.convert(union.child(id), member)?, to),
        });
        let children = children.collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = (0..union.len()).map(|row| (union.type_id(row) as usize, union.value_offset(row))).collect();
        interleave(&children.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &rows).or_spark()
    }
}

/// A struct that is null where `like` is.
fn record(data_type: Arrow, columns: Vec<ArrayRef>, like: &dyn Array) -> Result<ArrayRef> {
    let Arrow::Struct(fields) = data_type else { return Err(SparkError::internal("a record is no struct")) };
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, like.nulls().cloned(), like.len()).or_spark()?))
}

fn number(array: &ArrayRef, Meaning { data_type, unit }: &Meaning) -> Result<ArrayRef> {
    let Some(longs) = array.as_primitive_opt::<Int64Type>().filter(|_| *unit != 1) else {
        return conform(array, &to_arrow(data_type));
    };
    let limit = if let DataType::Time(_) = data_type { 0..=86_399_999_999_999 } else { i64::MIN..=i64::MAX };
    let scaled = longs.try_unary::<_, Int64Type, _>(|value| {
        let scaled = value.checked_mul(*unit).filter(|scaled| limit.contains(scaled));
        scaled.ok_or_else(|| malformed(format!("{value} is out of range for {}", data_type.sql())))
    });
    conform(&(Arc::new(scaled?) as ArrayRef), &to_arrow(data_type))
}

/// Decodes runs of records.
pub struct Records {
    header: Vec<u8>,
    reader: Option<AvroSchema>,
    takes_bytes: bool,
}

impl Records {
    /// For records written in one schema, of which the fields of `reader` are wanted.
    pub fn new(writer: &Schema, reader: &Schema) -> Self {
        let reader = (reader != writer || !reader.is_plain()).then(|| AvroSchema::new(reader.plain_reader(writer)));
        Self { header: header(&[(SCHEMA_KEY, writer.plain())], [0; 16]), reader, takes_bytes: takes_bytes(writer) }
    }

    /// The fields of the `count` records that are the whole of `data`.
    pub fn decode(&self, data: &[u8], count: usize) -> Result<Vec<ArrayRef>> {
        self.start(data, count, self.takes_bytes)
    }

    /// The fields of the record with which `data` starts.
    pub fn decode_first(&self, data: &[u8]) -> Result<Vec<ArrayRef>> {
        self.start(data, 1, false)
    }

    fn start(&self, data: &[u8], count: usize, is_whole: bool) -> Result<Vec<ArrayRef>> {
        // The library takes only container files, and passes over an empty block, as one of nulls is.
        let data = if self.takes_bytes { data } else { &[0] };
        // It never returns from a block that holds more than its count. So this one claims no end of records, and the
        // size of the batch is what stops the decoding.
        let mut head = self.header.clone();
        put_long(i64::MAX, &mut head);
        put_long(data.len() as i64, &mut head);
        let mut builder = ReaderBuilder::new().with_batch_size(count);
        if let Some(reader) = &self.reader {
            builder = builder.with_reader_schema(reader.clone());
        }
        let mut batches = builder.build(head.chain(data).chain(&[0; 16][..])).map_err(|error| {
            incompatible(format!("The schema of the Avro data is not valid, or `avroSchema` does not fit it: {error}."))
        })?;
        match batches.next().transpose().map_err(malformed)? {
            Some(batch) if batch.num_rows() == count && (!is_whole || batches.next().is_none()) => {
                Ok(batch.columns().to_vec())
            }
            _ => Err(malformed("it has too few bytes or too many")),
        }
    }
}

fn takes_bytes(schema: &Schema) -> bool {
    match schema {
        Schema::Null | Schema::Fixed { size: 0, .. } => false,
        Schema::Record { fields, .. } => fields.iter().any(|field| takes_bytes(&field.schema)),
        _ => true,
    }
}

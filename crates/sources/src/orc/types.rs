//! Spark's type for each of ORC's, and the reverse.

use firesteel_plan::parser::parse_data_type;
use firesteel_plan::{DataType, Result, SparkError, StructField};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{StringPair, Type};

/// The attribute in which Spark names a type that it stores as a plain number.
const CATALYST_TYPE: &str = "spark.sql.catalyst.type";

pub fn data_type(types: &[Type], id: usize) -> Result<DataType> {
    use DataType::*;
    let own = &types[id];
    let child = |at: usize| data_type(types, own.subtypes[at] as usize);
    let noted = own.attributes.iter().find(|pair| pair.key() == CATALYST_TYPE).map(StringPair::value);
    Ok(match own.kind() {
        Kind::Int | Kind::Long if let Some(noted) = noted => match parse_data_type(noted) {
            Ok(noted) if kind(&noted) == Some(own.kind()) => noted,
            _ => return Err(SparkError::unsupported(format!("ORC columns of the type {noted}"))),
        },
        Kind::Boolean => Boolean,
        Kind::Byte => Byte,
        Kind::Short => Short,
        Kind::Int => Integer,
        Kind::Long => Long,
        Kind::Float => Float,
        Kind::Double => Double,
        Kind::String | Kind::Varchar | Kind::Char => String,
        Kind::Binary => Binary,
        Kind::Date => Date,
        Kind::Timestamp | Kind::TimestampInstant => Timestamp,
        Kind::Decimal => DataType::decimal(own.precision.unwrap_or(38).into(), own.scale.unwrap_or(10).into())?,
        Kind::List => DataType::array(child(0)?, true),
        Kind::Map => DataType::map(child(0)?, child(1)?, true),
        Kind::Struct => {
            let field = |at| Ok(StructField::new(&own.field_names[at], child(at)?, true));
            Struct((0..own.subtypes.len()).map(field).collect::<Result<_>>()?)
        }
        Kind::Union => return Err(SparkError::unsupported("ORC's union types, which Spark lacks too")),
    })
}

/// Adds a stored type, as Spark writes it, and then its descendants.
pub fn push(data_type: &DataType, types: &mut Vec<Type>) {
    let (id, mut own) = (types.len(), Type { kind: kind(data_type).map(Into::into), ..Type::default() });
    let mut children = Vec::new();
    match data_type {
        DataType::Array { element, .. } => children.push(&**element),
        DataType::Map { key, value, .. } => children.extend([&**key, value]),
        DataType::Struct(schema) => {
            (own.field_names, children) =
                schema.fields.iter().map(|field| (field.name.clone(), &field.data_type)).unzip();
        }
        &DataType::Decimal { precision, scale } => {
            (own.precision, own.scale) = (Some(precision.into()), Some(scale as u32))
        }
        DataType::Integer | DataType::Long => {}
        _ if matches!(own.kind(), Kind::Int | Kind::Long) => {
            own.attributes.push(StringPair { key: Some(CATALYST_TYPE.into()), value: Some(data_type.to_string()) });
        }
        _ => {}
    }
    types.push(own);
    for child in children {
        let next = types.len() as u32;
        types[id].subtypes.push(next);
        push(child, types);
    }
}

fn kind(data_type: &DataType) -> Option<Kind> {
    use DataType::*;
    Some(match data_type {
        Boolean => Kind::Boolean,
        Byte => Kind::Byte,
        Short => Kind::Short,
        Integer | YearMonthInterval { .. } => Kind::Int,
        Long | TimestampNtz | Time(_) | DayTimeInterval { .. } => Kind::Long,
        Float => Kind::Float,
        Double => Kind::Double,
        String => Kind::String,
        Binary => Kind::Binary,
        Date => Kind::Date,
        Timestamp => Kind::Timestamp,
        Decimal { .. } => Kind::Decimal,
        Array { .. } => Kind::List,
        Map { .. } => Kind::Map,
        Struct(_) => Kind::Struct,
        _ => return None,
    })
}

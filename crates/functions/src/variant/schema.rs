//! What `schema_of_variant` finds.

use std::collections::BTreeMap;
use std::fmt;

use firesteel_plan::{DataType, Result, quote_if_needed};
use serde::{Deserialize, Serialize};

use super::read::{Value, Variant};
use crate::types::TypeClass;

#[derive(Serialize, Deserialize)]
pub(super) enum Schema {
    Scalar(DataType),
    Uuid,
    Array(Box<Schema>),
    Object(BTreeMap<String, Schema>),
}

impl Schema {
    pub const VOID: Self = Self::Scalar(DataType::Null);

    pub fn of(variant: Variant) -> Result<Self> {
        Ok(match variant.value {
            Value::Array(items) => {
                let mut element = Self::VOID;
                for (_, item) in items.all()? {
                    element = element.merge(Self::of(item)?);
                }
                Self::Array(Box::new(element))
            }
            Value::Object(items) => {
                let mut fields = BTreeMap::new();
                for (key, item) in items.all()? {
                    fields.insert(key.to_owned(), Self::of(item)?);
                }
                Self::Object(fields)
            }
            scalar => scalar.stripped().data_type().map_or(Self::Uuid, Self::Scalar),
        })
    }

    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Scalar(DataType::Null), only) | (only, Self::Scalar(DataType::Null)) => only,
            (Self::Uuid, Self::Uuid) => Self::Uuid,
            (Self::Scalar(a), Self::Scalar(b)) => Self::Scalar(merge_scalars(a, b)),
            (Self::Array(a), Self::Array(b)) => Self::Array(Box::new(a.merge(*b))),
            (Self::Object(mut fields), Self::Object(others)) => {
                for (key, other) in others {
                    let own = fields.entry(key).or_insert(Self::VOID);
                    *own = std::mem::replace(own, Self::VOID).merge(other);
                }
                Self::Object(fields)
            }
            _ => Self::Scalar(DataType::Variant),
        }
    }
}

fn merge_scalars(a: DataType, b: DataType) -> DataType {
    use DataType::{Date, Double, Float, Long, Timestamp, TimestampNtz};
    match (&a, &b, a.digits().zip(b.digits())) {
        _ if a == b => a,
        (.., Some(((p1, s1), (p2, s2)))) => {
            let (whole, scale) = ((p1 as i8 - s1).max(p2 as i8 - s2), s1.max(s2));
            DataType::decimal((whole + scale).into(), scale.into()).unwrap_or(Double)
        }
        (Long, Float, _) | (Float, Long, _) => Float,
        _ if a.is_numeric() && b.is_numeric() => Double,
        (Date, TimestampNtz, _) | (TimestampNtz, Date, _) => TimestampNtz,
        _ if a.is_datetime() && b.is_datetime() => Timestamp,
        _ => DataType::Variant,
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(data_type) => f.write_str(&data_type.sql()),
            Self::Uuid => f.write_str("UUID"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Object(fields) => {
                f.write_str("OBJECT<")?;
                for (at, (key, field)) in fields.iter().enumerate() {
                    write!(f, "{}{}: {field}", if at == 0 { "" } else { ", " }, quote_if_needed(key))?;
                }
                f.write_str(">")
            }
        }
    }
}

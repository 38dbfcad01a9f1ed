//! Spark's data types and their printed forms. `parser::parse_data_type` reads the DDL form.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Result, SparkError};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    Null,
    Boolean,
    Byte,
    Short,
    Integer,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: i8 },
    String,
    Char(u32),
    Varchar(u32),
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    CalendarInterval,
    YearMonthInterval { start: IntervalField, end: IntervalField },
    DayTimeInterval { start: IntervalField, end: IntervalField },
    Array { element: Box<DataType>, contains_null: bool },
    Map { key: Box<DataType>, value: Box<DataType>, value_contains_null: bool },
    Struct(StructType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum IntervalField {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// A struct's fields, or a relation's schema.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StructType {
    pub fields: Vec<StructField>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StructField {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    /// A JSON object.
    pub metadata: Option<String>,
}

impl IntervalField {
    pub const ALL: [Self; 6] = [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub fn name(self) -> &'static str {
        ["year", "month", "day", "hour", "minute", "second"][self as usize]
    }
}

impl DataType {
    pub const YEAR_TO_MONTH: Self = Self::YearMonthInterval { start: IntervalField::Year, end: IntervalField::Month };
    pub const DAY_TO_SECOND: Self = Self::DayTimeInterval { start: IntervalField::Day, end: IntervalField::Second };

    pub fn array(element: Self, contains_null: bool) -> Self {
        Self::Array { element: Box::new(element), contains_null }
    }

    pub fn map(key: Self, value: Self, value_contains_null: bool) -> Self {
        Self::Map { key: Box::new(key), value: Box::new(value), value_contains_null }
    }

    /// A decimal type from a user's numbers, checked.
    pub fn decimal(precision: i64, scale: i64) -> Result<Self> {
        if precision > 38 {
            let message = format!("A decimal has at most 38 digits, and this one needs {precision}.");
            return Err(SparkError::arithmetic("DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", message));
        }
        if precision < 1 || !(0..=precision).contains(&scale) {
            let message = format!("DECIMAL({precision},{scale}) needs a positive precision and a scale from 0 to it.");
            return Err(SparkError::analysis("INVALID_DECIMAL_TYPE", message));
        }
        Ok(Self::Decimal { precision: precision as u8, scale: scale as i8 })
    }

    /// Spark's `simpleString`, such as `array<bigint>`. `Display` prints the same.
    pub fn simple_string(&self) -> String {
        self.to_string()
    }

    /// Spark's `sql`, such as `ARRAY<BIGINT>`, which column names and error messages use.
    pub fn sql(&self) -> String {
        match self {
            Self::Array { element, .. } => format!("ARRAY<{}>", element.sql()),
            Self::Map { key, value, .. } => format!("MAP<{}, {}>", key.sql(), value.sql()),
            Self::Struct(fields) => format!("STRUCT<{}>", fields.join(", ", |field| field.ddl(": "))),
            other => other.to_string().to_uppercase(),
        }
    }

    /// Spark's `typeName`, which `printSchema` and the JSON form use.
    pub fn type_name(&self) -> String {
        match self {
            Self::Byte => "byte",
            Self::Short => "short",
            Self::Integer => "integer",
            Self::Long => "long",
            Self::Array { .. } => "array",
            Self::Map { .. } => "map",
            Self::Struct(_) => "struct",
            other => return other.to_string(),
        }
        .to_owned()
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Array { element, contains_null } => {
                json!({"type": "array", "elementType": element.to_json(), "containsNull": contains_null})
            }
            Self::Map { key, value, value_contains_null } => json!({
                "type": "map", "keyType": key.to_json(), "valueType": value.to_json(),
                "valueContainsNull": value_contains_null,
            }),
            Self::Struct(StructType { fields }) => {
                json!({"type": "struct", "fields": fields.iter().map(StructField::to_json).collect::<Vec<_>>()})
            }
            other => other.type_name().into(),
        }
    }

    pub fn from_json(json: &Value) -> Result<Self> {
        let child = |name: &str| Self::from_json(&json[name]);
        let flag = |name: &str| json[name].as_bool().unwrap_or(true);
        match (json, json["type"].as_str(), json["fields"].as_array()) {
            (Value::String(name), ..) => crate::parser::parse_data_type(name),
            (_, Some("array"), _) => Ok(Self::array(child("elementType")?, flag("containsNull"))),
            (_, Some("map"), _) => Ok(Self::map(child("keyType")?, child("valueType")?, flag("valueContainsNull"))),
            (_, Some("struct"), Some(fields)) => {
                fields.iter().map(StructField::from_json).collect::<Result<_>>().map(Self::Struct)
            }
            (_, Some("udt"), _) => Err(SparkError::unsupported("user-defined types")),
            _ => Err(invalid_json(json)),
        }
    }

    fn write_tree(&self, prefix: &str, levels: usize, out: &mut String) {
        let mut line = |name: &str, data_type: &Self, note: String| {
            if levels > 0 {
                *out += &format!("{prefix}-- {name}: {}{note}\n", data_type.type_name());
                data_type.write_tree(&format!("{prefix}    |"), levels - 1, out);
            }
        };
        match self {
            Self::Array { element, contains_null } => {
                line("element", element, format!(" (containsNull = {contains_null})"));
            }
            Self::Map { key, value, value_contains_null } => {
                line("key", key, String::new());
                line("value", value, format!(" (valueContainsNull = {value_contains_null})"));
            }
            Self::Struct(StructType { fields }) => {
                for field in fields {
                    line(&field.name, &field.data_type, format!(" (nullable = {})", field.nullable));
                }
            }
            _ => {}
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "void",
            Self::Boolean => "boolean",
            Self::Byte => "tinyint",
            Self::Short => "smallint",
            Self::Integer => "int",
            Self::Long => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampNtz => "timestamp_ntz",
            Self::CalendarInterval => "interval",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Char(length) => return write!(f, "char({length})"),
            Self::Varchar(length) => return write!(f, "varchar({length})"),
            Self::YearMonthInterval { start, end } | Self::DayTimeInterval { start, end } => {
                write!(f, "interval {}", start.name())?;
                return if start == end { Ok(()) } else { write!(f, " to {}", end.name()) };
            }
            Self::Array { element, .. } => return write!(f, "array<{element}>"),
            Self::Map { key, value, .. } => return write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => return fields.fmt(f),
        })
    }
}

impl StructType {
    pub fn new(fields: Vec<StructField>) -> Self {
        Self { fields }
    }

    /// Spark's `toDDL`, such as `a INT NOT NULL,b STRING`.
    pub fn to_ddl(&self) -> String {
        self.join(",", |field| field.ddl(" "))
    }

    /// What `printSchema` prints, down to the given number of levels.
    pub fn tree_string(&self, levels: usize) -> String {
        let mut out = "root\n".to_owned();
        DataType::Struct(self.clone()).write_tree(" |", levels, &mut out);
        out
    }

    fn join(&self, separator: &str, text: impl Fn(&StructField) -> String) -> String {
        self.fields.iter().map(text).collect::<Vec<_>>().join(separator)
    }
}

impl FromIterator<StructField> for StructType {
    fn from_iter<I: IntoIterator<Item = StructField>>(fields: I) -> Self {
        Self::new(fields.into_iter().collect())
    }
}

impl fmt::Display for StructType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "struct<{}>", self.join(",", |field| format!("{}:{}", field.name, field.data_type)))
    }
}

impl StructField {
    pub fn new(name: impl Into<String>, data_type: DataType, nullable: bool) -> Self {
        Self { name: name.into(), data_type, nullable, metadata: None }
    }

    fn ddl(&self, separator: &str) -> String {
        let not_null = if self.nullable { "" } else { " NOT NULL" };
        format!("{}{separator}{}{not_null}", quote_if_needed(&self.name), self.data_type.sql())
    }

    fn to_json(&self) -> Value {
        let metadata = self.metadata.as_ref().and_then(|text| text.parse().ok()).unwrap_or(json!({}));
        json!({"name": self.name, "type": self.data_type.to_json(), "nullable": self.nullable, "metadata": metadata})
    }

    fn from_json(json: &Value) -> Result<Self> {
        let metadata = json["metadata"].as_object().filter(|entries| !entries.is_empty());
        if metadata.is_some_and(|entries| entries.contains_key("__COLLATIONS")) {
            return Err(SparkError::unsupported("collations"));
        }
        Ok(Self {
            name: json["name"].as_str().ok_or_else(|| invalid_json(json))?.to_owned(),
            data_type: DataType::from_json(&json["type"])?,
            nullable: json["nullable"].as_bool().unwrap_or(true),
            metadata: metadata.map(|_| json["metadata"].to_string()),
        })
    }
}

fn invalid_json(json: &Value) -> SparkError {
    SparkError::illegal_argument("INVALID_JSON_DATA_TYPE", format!("{json} does not describe a data type."))
}

pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_if_needed(name: &str) -> String {
    let is_word =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word { name.to_owned() } else { quote_identifier(name) }
}

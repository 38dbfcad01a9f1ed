//! Types and lists of columns.

use serde_json::json;

use super::{Kind, Parser};
use crate::{Collation, DataType, IntervalField, Result, StructField, StructType};

impl Parser<'_> {
    pub(super) fn type_or_columns(&mut self) -> Result<DataType> {
        let is_interval = self.is("INTERVAL") && IntervalField::ALL.iter().any(|field| self.is_at(1, field.name()));
        if self.peek().kind == Kind::End {
            Ok(DataType::Struct(StructType::default()))
        } else if (self.is_identifier(1) || self.is_at(1, ":")) && !is_interval && !self.is_at(1, "COLLATE") {
            Ok(DataType::Struct(StructType::new(self.list(Self::field)?)))
        } else {
            self.data_type()
        }
    }

    pub(super) fn data_type(&mut self) -> Result<DataType> {
        let origin = self.origin();
        if !self.is_identifier(self.at) {
            return Err(self.expected("a type"));
        }
        let name = self.identifier()?.to_uppercase();
        let data_type = match name.as_str() {
            "ARRAY" => DataType::array(self.bracketed(Self::data_type)?, true),
            "MAP" => self.bracketed(|p| {
                let key = p.data_type()?;
                p.expect(",")?;
                Ok(DataType::map(key, p.data_type()?, true))
            })?,
            "STRUCT" if self.eat_any(&["<>", "< >"]) => DataType::Struct(StructType::default()),
            "STRUCT" => DataType::Struct(StructType::new(self.bracketed(|p| p.list(Self::field))?)),
            "INTERVAL" => match self.interval_fields()? {
                Some((start, end)) if end <= IntervalField::Month => DataType::YearMonthInterval { start, end },
                Some((start, end)) => DataType::DayTimeInterval { start, end },
                None => DataType::CalendarInterval,
            },
            _ => self.simple_type(&name).map_err(|error| error.at(origin))?,
        };
        if !data_type.is_text() || !self.eat("COLLATE") {
            return Ok(data_type);
        }
        match (data_type, Collation::parse(&self.name()?.join("."))?) {
            (data_type, Collation::UTF8_BINARY) => Ok(data_type),
            (DataType::String, collation) => Ok(DataType::Collated(collation)),
            _ => Err(self.unsupported("a collation on CHAR or VARCHAR")),
        }
    }

    fn simple_type(&mut self, name: &str) -> Result<DataType> {
        let sizes: Vec<u32> = if self.is("(") { self.tuple(Self::number)? } else { Vec::new() };
        Ok(match (name, sizes.as_slice()) {
            ("VOID", []) => DataType::Null,
            ("BOOLEAN", []) => DataType::Boolean,
            ("TINYINT" | "BYTE", []) => DataType::Byte,
            ("SMALLINT" | "SHORT", []) => DataType::Short,
            ("INT" | "INTEGER", []) => DataType::Integer,
            ("BIGINT" | "LONG", []) => DataType::Long,
            ("FLOAT" | "REAL", []) => DataType::Float,
            ("DOUBLE", []) => DataType::Double,
            ("DECIMAL" | "DEC" | "NUMERIC", [] | [_] | [_, _]) => {
                let size = |index: usize, default| sizes.get(index).map_or(default, |&size| i64::from(size));
                DataType::decimal(size(0, 10), size(1, 0))?
            }
            ("STRING", []) => DataType::String,
            ("CHAR" | "CHARACTER", &[length]) => DataType::Char(length),
            ("VARCHAR", &[length]) => DataType::Varchar(length),
            ("CHAR" | "CHARACTER" | "VARCHAR", []) => {
                return Err(self.error("DATATYPE_MISSING_SIZE", format!("{name} needs a length, as in {name}(10).")));
            }
            ("BINARY", []) => DataType::Binary,
            ("VARIANT", []) => DataType::Variant,
            ("DATE", []) => DataType::Date,
            ("TIMESTAMP", [] | [6]) if self.eat("WITHOUT TIME ZONE") => DataType::TimestampNtz,
            ("TIMESTAMP", [] | [6]) if self.eat("WITH LOCAL TIME ZONE") => DataType::Timestamp,
            ("TIMESTAMP", [] | [6]) if self.parameters.prefers_ntz => DataType::TimestampNtz,
            ("TIMESTAMP" | "TIMESTAMP_LTZ", [] | [6]) => DataType::Timestamp,
            ("TIMESTAMP_NTZ", [] | [6]) => DataType::TimestampNtz,
            ("TIMESTAMP" | "TIMESTAMP_LTZ" | "TIMESTAMP_NTZ", [7..=9]) => {
                return Err(self.unsupported("timestamps with nanoseconds"));
            }
            ("TIMESTAMP" | "TIMESTAMP_LTZ" | "TIMESTAMP_NTZ", [digits]) => {
                let message = format!("A timestamp has 6 digits after the second, not {digits}.");
                return Err(self.error("INVALID_TIMESTAMP_PRECISION", message));
            }
            ("TIME", [] | [_]) => {
                self.eat("WITHOUT TIME ZONE");
                DataType::time(sizes.first().map_or(6, |&digits| digits.into()))?
            }
            ("GEOMETRY" | "GEOGRAPHY", _) => {
                return Err(self.unsupported(format!("the type {name}")));
            }
            (_, []) => return Err(self.error("UNSUPPORTED_DATATYPE", format!("There is no data type {name}."))),
            _ => return Err(self.error("UNSUPPORTED_DATATYPE", format!("There is no type {name} of size {sizes:?}."))),
        })
    }

    fn bracketed<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("<")?;
        let result = self.nested(rule)?;
        self.expect(">")?;
        Ok(result)
    }

    fn field(&mut self) -> Result<StructField> {
        let name = self.identifier()?;
        self.eat(":");
        let data_type = self.data_type()?;
        let nullable = !self.eat("NOT NULL");
        let metadata = self.after("COMMENT", Self::string)?.map(|comment| json!({"comment": comment}).to_string());
        Ok(StructField { name, data_type, nullable, metadata })
    }
}

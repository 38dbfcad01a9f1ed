//! Filters as SQL. One is pushed only if the database makes it true, false and null just where Spark would.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use firesteel_plan::DataType;

use super::database::Database;
use super::dialect::{Column, Sql};
use super::list;
use super::value::Value;
use crate::filter::Filter;

pub struct Conditions<'a> {
    pub database: &'a Database,
    pub columns: &'a [Column],
    /// Gathers the values, in the order in which the text has them.
    pub sql: Sql,
}

impl<'a> Conditions<'a> {
    pub fn render(&mut self, filter: &Filter) -> Option<String> {
        Some(match filter {
            Filter::Constant(value) => value.map_or("(1 = NULL)".into(), |holds| format!("(1 = {})", u8::from(holds))),
            Filter::Not(inner) => format!("(NOT {})", self.render(inner)?),
            Filter::And(left, right) => format!("({} AND {})", self.render(left)?, self.render(right)?),
            Filter::Or(left, right) => format!("({} OR {})", self.render(left)?, self.render(right)?),
            Filter::IsNull(name) => {
                format!("({} IS NULL)", self.column(name).filter(|column| !column.hides_values)?.selected)
            }
            Filter::In(name, values) => self.among(self.column(name)?, values)?,
            Filter::Compare(name, operator, value) => {
                let (column, values) = (self.column(name)?, std::slice::from_ref(value));
                let key = column.key.as_ref()?;
                match operator {
                    Operator::Eq => self.among(column, values)?,
                    Operator::IsNotDistinctFrom => format!("({key} IS NOT NULL AND {})", self.among(column, values)?),
                    _ => format!("({key} {operator} {})", self.bind_key(Value::constant(value)?)?),
                }
            }
            Filter::StartsWith(name, part) => self.search(name, "", part, "%")?,
            Filter::EndsWith(name, part) => self.search(name, "%", part, "")?,
            Filter::Contains(name, part) => self.search(name, "%", part, "%")?,
        })
    }

    fn column(&self, name: &str) -> Option<&'a Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    fn bind(&mut self, value: Value<'static>) -> Option<String> {
        let is_unsteady = matches!(value, Value::Instant(time) if !self.database.is_steady(time));
        (value.is_in_common_years() && !is_unsteady).then(|| self.sql.bind(value, self.database.dialect()))?
    }

    fn bind_key(&mut self, value: Value<'static>) -> Option<String> {
        self.bind(match value {
            Value::Text(text) if self.database.dialect().compares_bytes() => {
                Value::Bytes(text.into_owned().into_bytes().into())
            }
            value => value,
        })
    }

    fn among(&mut self, column: &Column, values: &[ScalarValue]) -> Option<String> {
        let test = |left: &str, placeholders: Vec<String>| match &placeholders[..] {
            [only] => format!("{left} = {only}"),
            _ => format!("{left} IN ({})", list(placeholders)),
        };
        let placeholders = values.iter().map(|value| self.bind_key(Value::constant(value)?));
        let exact = test(column.key.as_ref()?, placeholders.collect::<Option<_>>()?);
        // Only ASCII is sure to be in the column's character set.
        let texts = values.iter().map(|value| value.try_as_str()?.filter(|text| text.is_ascii()));
        let Some(texts) = texts.collect::<Option<Vec<_>>>().filter(|_| column.is_indexable) else {
            return Some(format!("({exact})"));
        };
        let is_padded = matches!(column.data_type, DataType::Char(_));
        let texts = texts.into_iter().map(|text| if is_padded { text.trim_end_matches(' ') } else { text });
        let placeholders = texts.map(|text| self.bind(Value::Text(text.to_owned().into())));
        let placeholders = placeholders.collect::<Option<_>>()?;
        Some(format!("({exact} AND {})", test(&self.database.dialect().quote(&column.name), placeholders)))
    }

    /// `before` and `after` are `%` where there may be other text.
    fn search(&mut self, name: &str, before: &str, part: &str, after: &str) -> Option<String> {
        let key = self.column(name)?.key.as_ref().filter(|_| !part.is_empty())?;
        if !self.database.dialect().compares_bytes() {
            let part = part.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
            return Some(format!("({key} LIKE {})", self.bind(Value::Text(format!("{before}{part}{after}").into()))?));
        }
        let (length, part) = (part.len(), self.bind_key(Value::Text(part.to_owned().into()))?);
        Some(match (before, after) {
            ("", _) => format!("(instr({key}, {part}) = 1)"),
            // In SQLite, any part of no bytes is null.
            (_, "") => format!("(length({key}) > 0 AND substr({key}, -{length}) = {part})"),
            _ => format!("(instr({key}, {part}) > 0)"),
        })
    }
}

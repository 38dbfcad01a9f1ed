//! From fields to Arrow columns, one column at a time, and what becomes of the rows that do not fit.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, NullArray, NullBufferBuilder, PrimitiveArray, StringViewBuilder,
};
use arrow::datatypes::*;
use firesteel_functions::types::to_arrow;
use firesteel_plan::{DataType, StructField};
use firesteel_runtime::Result;

use super::chunks::Chunk;
use super::read::CsvDecoder;
use super::syntax::Row;
use crate::input::{NOT_TEXT, excerpt};
use crate::mode::{Mode, PERMISSIVE};
use crate::scan::Columns;

#[derive(Clone, Copy)]
enum Fault {
    InvalidText,
    Unclosed,
    Width,
    /// The field at this position does not fit its column's type.
    Value(usize),
}

impl CsvDecoder {
    pub fn convert(&self, chunk: &Chunk, columns: &[usize]) -> Result<Columns> {
        let width = self.stored_fields().count();
        let shapes = chunk.rows.iter().enumerate();
        let mut faults: Vec<_> =
            shapes.filter_map(|(at, row)| Some((at, self.shape_fault(chunk, row, width)?))).collect();

        let mut parsed = Vec::new();
        for column in self.policy.columns_to_parse(columns, self.schema.fields.len()) {
            let position = column - usize::from(self.policy.corrupt_column.is_some_and(|corrupt| corrupt < column));
            let parser = Parser { csv: self, chunk, position, faults: &mut faults };
            parsed.push((column, parser.parse(&self.schema.fields[column].data_type)));
        }
        if let Some(&(at, fault)) = faults.iter().min_by_key(|(at, _)| *at).filter(|_| self.policy.stops()) {
            let row = &chunk.rows[at];
            return Err(chunk.file.malformed(chunk.span(row).start, &self.explain(fault, chunk, row)));
        }
        let mut sound = vec![true; chunk.rows.len()];
        faults.iter().for_each(|&(at, _)| sound[at] = false);
        self.policy.apply(columns, &parsed, sound, |row| chunk.slice(chunk.rows[row].bytes.clone()))
    }

    #[inline]
    fn shape_fault(&self, chunk: &Chunk, row: &Row, width: usize) -> Option<Fault> {
        let fields = chunk.fields(row);
        match self.policy.mode {
            Mode::Careful | Mode::FailFast if chunk.is_invalid(row) => Some(Fault::InvalidText),
            Mode::Careful | Mode::FailFast if row.unclosed => Some(Fault::Unclosed),
            _ if fields.len() == width => None,
            Mode::Careful => match fields.get(width..) {
                Some(extra) => extra.iter().any(|field| !field.bytes().is_empty()).then_some(Fault::Width),
                None => chunk.is_cut_off(row).then_some(Fault::Width),
            },
            _ => Some(Fault::Width),
        }
    }

    fn explain(&self, fault: Fault, chunk: &Chunk, row: &Row) -> String {
        let (found, width) = (row.fields.len(), self.stored_fields().count());
        match fault {
            Fault::InvalidText => NOT_TEXT.into(),
            Fault::Unclosed => format!(
                ": a quote opens and is not closed, so the file may be truncated. If quotes are plain text here, set \
                 option(\"quote\", \"\"); if the value spans lines, option(\"multiLine\", \"true\"); to end it with its \
                 line, {PERMISSIVE}."
            ),
            Fault::Width if found > width => format!(
                ": the row has {found} fields, and the schema has {width} columns. Check the options `sep`, `quote` and \
                 `ignoreLeadingWhiteSpace`; to drop the extra fields, set {PERMISSIVE}."
            ),
            Fault::Width => format!(
                ": the row has {found} of {width} fields, so the file may be truncated. To read the missing ones as \
                 null, set {PERMISSIVE}."
            ),
            Fault::Value(position) => {
                let text = excerpt(&self.cell(chunk, row, position).unwrap_or_default());
                self.stored_fields().nth(position).map(|field| explain_value(&text, field)).unwrap_or_default()
            }
        }
    }
}

fn explain_value(text: &str, StructField { name, data_type, .. }: &StructField) -> String {
    let pattern = |option| format!("Give its pattern, as in option(\"{option}\", \"dd/MM/yyyy\")");
    let cure = match data_type {
        _ if text.eq_ignore_ascii_case(name) => r#"If this row is the header, set option("header", "true")"#.into(),
        DataType::Date => pattern("dateFormat"),
        DataType::Timestamp => pattern("timestampFormat"),
        DataType::TimestampNtz => pattern("timestampNTZFormat"),
        _ => format!("To read it as null, set option(\"nullValue\", {text:?})"),
    };
    let data_type = data_type.sql();
    format!(
        ", column {name:?}: {text:?} does not fit the type {data_type}.\n{cure}; to null every bad value, set {PERMISSIVE}."
    )
}

/// Parses the field at one position of every row. A bad value becomes null, and is noted.
struct Parser<'a> {
    csv: &'a CsvDecoder,
    chunk: &'a Chunk<'a>,
    position: usize,
    faults: &'a mut Vec<(usize, Fault)>,
}

impl Parser<'_> {
    fn parse(mut self, data_type: &DataType) -> ArrayRef {
        let notation = &self.csv.notation;
        match *data_type {
            DataType::Byte => self.primitive::<Int8Type>(data_type, |text| text.parse().ok()),
            DataType::Short => self.primitive::<Int16Type>(data_type, |text| text.parse().ok()),
            DataType::Integer => self.primitive::<Int32Type>(data_type, |text| text.parse().ok()),
            DataType::Long => self.primitive::<Int64Type>(data_type, |text| text.parse().ok()),
            DataType::Float => self.primitive::<Float32Type>(data_type, |text| notation.float(text)),
            DataType::Double => self.primitive::<Float64Type>(data_type, |text| notation.float(text)),
            DataType::Decimal { precision, scale } => {
                // Spark drops every comma, which turns 1,5 into 15. That takes a mode of Spark's.
                let drop_commas = self.csv.policy.mode != Mode::Careful;
                let parse = |text: &str| notation.decimal(text, precision, scale);
                self.primitive::<Decimal128Type>(data_type, |text| {
                    parse(text).or_else(|| drop_commas.then(|| parse(&text.replace(',', "")))?)
                })
            }
            DataType::Date => self.primitive::<Date32Type>(data_type, |text| notation.date(text)),
            DataType::Timestamp => {
                self.primitive::<TimestampMicrosecondType>(data_type, |text| notation.timestamp(text))
            }
            DataType::TimestampNtz => {
                self.primitive::<TimestampMicrosecondType>(data_type, |text| notation.timestamp_ntz(text))
            }
            DataType::Boolean => Arc::new(self.values(|text| notation.boolean(text)).collect::<BooleanArray>()),
            DataType::Null => Arc::new(NullArray::new(self.chunk.rows.len())),
            _ => {
                let mut strings = StringViewBuilder::with_capacity(self.chunk.rows.len());
                for row in self.chunk.rows {
                    strings.append_option(self.csv.cell(self.chunk, row, self.position));
                }
                Arc::new(strings.finish())
            }
        }
    }

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> ArrayRef {
        let mut nulls = NullBufferBuilder::new(self.chunk.rows.len());
        let values = self.values(parse).inspect(|value| nulls.append(value.is_some()));
        let values: Vec<T::Native> = values.map(Option::unwrap_or_default).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(to_arrow(data_type)))
    }

    fn values<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> impl Iterator<Item = Option<T>> {
        let (csv, chunk, position, faults) = (self.csv, self.chunk, self.position, &mut *self.faults);
        chunk.rows.iter().enumerate().map(move |(at, row)| {
            let text = csv.cell(chunk, row, position)?;
            let value = parse(Some(csv.notation.trim(&text)).filter(|text| !text.is_empty())?);
            if value.is_none() {
                faults.push((at, Fault::Value(position)));
            }
            value
        })
    }
}

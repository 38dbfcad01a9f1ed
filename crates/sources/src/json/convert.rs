//! From values on a tape to Arrow columns, one level of nesting at a time.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{self as types, DataType as ArrowType};
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel_functions::types::to_arrow;
use firesteel_plan::{DataType, StructField};

use super::read::{Block, JsonDecoder, Row};
use super::tape::{Kind, SPECIAL_NUMBERS, Tape};
use crate::input::excerpt;
use crate::internal;
use crate::mode::{Mode, PERMISSIVE};
use crate::scan::Columns;

/// A node for each row of a column, or none where it is null or missing.
type Nodes = [Option<usize>];

impl JsonDecoder {
    pub fn convert(
        &self,
        block: &Block,
        tape: &Tape,
        rows: &[Row],
        wanted: &[usize],
    ) -> firesteel_runtime::Result<Columns> {
        let columns = self.policy.columns_to_parse(wanted, self.schema.fields.len());
        let fields: Vec<_> = columns.iter().map(|&column| &self.schema.fields[column]).collect();
        let objects: Vec<_> = rows.iter().map(|row| row.object).collect();
        let mut builder = Builder { tape, json: self, name: "", faults: Vec::new() };
        let arrays = builder.fields(&fields, &objects).map_err(internal)?;

        let faults = builder.faults;
        if let Some(fault) = faults.iter().min_by_key(|fault| fault.node).filter(|_| self.policy.stops()) {
            let (span, name, data_type) = (tape.span(fault.node), fault.name, fault.data_type.sql());
            let value = excerpt(&tape.text[span.clone()]);
            let cure = format!("Change the schema, or to null every bad value, set {PERMISSIVE}.");
            return Err(block.malformed(
                span.start,
                &format!(", field {name:?}: {value} does not fit the type {data_type}.\n{cure}"),
            ));
        }
        let mut sound: Vec<bool> = objects.iter().map(Option::is_some).collect();
        let start = |row: &Row| row.object.map_or(row.record.start, |object| tape.span(object).start);
        for fault in faults {
            sound[rows.partition_point(|row| start(row) <= tape.span(fault.node).start) - 1] = false;
        }
        let parsed: Vec<_> = columns.into_iter().zip(arrays).collect();
        self.policy.apply(wanted, &parsed, sound, |row| tape.text[rows[row].record.clone()].into())
    }
}

/// A value that does not fit its type, and became null.
struct Fault<'a> {
    node: usize,
    name: &'a str,
    data_type: &'a DataType,
}

struct Builder<'a> {
    tape: &'a Tape<'a>,
    json: &'a JsonDecoder,
    /// The innermost field that is being built.
    name: &'a str,
    faults: Vec<Fault<'a>>,
}

impl<'a> Builder<'a> {
    fn fields(&mut self, fields: &[&'a StructField], objects: &Nodes) -> Result<Vec<ArrayRef>, ArrowError> {
        let positions: HashMap<&str, usize, foldhash::fast::RandomState> =
            fields.iter().enumerate().map(|(position, field)| (field.name.as_str(), position)).collect();
        let mut columns = vec![vec![None; objects.len()]; fields.len()];
        for (row, object) in objects.iter().enumerate().filter(|_| !fields.is_empty()) {
            for (name, value) in object.iter().flat_map(|&object| self.tape.members(object)) {
                positions.get(&*name).inspect(|&&position| columns[position][row] = self.present(value));
            }
        }
        let build = |(field, nodes): (&&'a StructField, Vec<_>)| {
            self.name = &field.name;
            self.column(&field.data_type, &nodes)
        };
        fields.iter().zip(columns).map(build).collect()
    }

    fn present(&self, node: usize) -> Option<usize> {
        Some(node).filter(|&node| self.tape.kind(node) != Kind::Null)
    }

    fn column(&mut self, data_type: &'a DataType, nodes: &Nodes) -> Result<ArrayRef, ArrowError> {
        let (tape, notation) = (self.tape, &self.json.notation);
        let of_kind = |kind, node| (tape.kind(node) == kind).then_some(node);
        let string = |node| of_kind(Kind::String, node).map(|node| tape.text(node));
        Ok(match (data_type, &to_arrow(data_type)) {
            (DataType::Byte, _) => self.primitive::<types::Int8Type>(data_type, nodes, |node| integer(tape, node)),
            (DataType::Short, _) => self.primitive::<types::Int16Type>(data_type, nodes, |node| integer(tape, node)),
            (DataType::Integer, _) => self.primitive::<types::Int32Type>(data_type, nodes, |node| integer(tape, node)),
            (DataType::Long, _) => self.primitive::<types::Int64Type>(data_type, nodes, |node| integer(tape, node)),
            (DataType::Float, _) => self.primitive::<types::Float32Type>(data_type, nodes, |node| float(tape, node)),
            (DataType::Double, _) => self.primitive::<types::Float64Type>(data_type, nodes, |node| float(tape, node)),
            (&DataType::Decimal { precision, scale }, _) => {
                let parse = |node| notation.decimal(&tape.text(node), precision, scale);
                self.primitive::<types::Decimal128Type>(data_type, nodes, parse)
            }
            (DataType::Date, _) => {
                self.primitive::<types::Date32Type>(data_type, nodes, |node| notation.date(&string(node)?))
            }
            (DataType::Timestamp, _) => {
                let seconds = |node| integer::<i64>(tape, node)?.checked_mul(1_000_000);
                let parse = |node| seconds(node).or_else(|| notation.timestamp(&string(node)?));
                self.primitive::<types::TimestampMicrosecondType>(data_type, nodes, parse)
            }
            (DataType::TimestampNtz, _) => {
                let parse = |node| notation.timestamp_ntz(&string(node)?);
                self.primitive::<types::TimestampMicrosecondType>(data_type, nodes, parse)
            }
            (DataType::Boolean, _) => {
                let parse = |node| of_kind(Kind::Boolean, node).map(|node| tape.text(node) == "true");
                Arc::new(BooleanArray::from(self.values(data_type, nodes, parse)))
            }
            (DataType::Binary, _) => {
                let parse = |node| BASE64_STANDARD.decode(&*string(node)?).ok();
                Arc::new(BinaryArray::from_iter(self.values(data_type, nodes, parse)))
            }
            (DataType::Struct(schema), ArrowType::Struct(fields)) => {
                let objects = self.values(data_type, nodes, |node| of_kind(Kind::Object, node));
                let children = self.fields(&Vec::from_iter(&schema.fields), &objects)?;
                let nulls = objects.iter().map(Option::is_some).collect();
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, Some(nulls), nodes.len())?)
            }
            (DataType::Array { element, .. }, ArrowType::List(field)) => {
                let arrays = self.values(data_type, nodes, |node| of_kind(Kind::Array, node));
                let (offsets, _, values, nulls) = self.items(element, arrays, 1)?;
                Arc::new(ListArray::try_new(field.clone(), offsets, values, Some(nulls))?)
            }
            (DataType::Map { value, .. }, ArrowType::Map(entries, sorted))
                if let ArrowType::Struct(pair) = entries.data_type() =>
            {
                let objects = self.values(data_type, nodes, |node| of_kind(Kind::Object, node));
                let (offsets, items, values, nulls) = self.items(value, objects, 2)?;
                let keys = Arc::new(StringViewArray::from_iter_values(items.iter().map(|item| tape.text(item - 1))));
                let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, Some(nulls), *sorted)?)
            }
            (DataType::Null, _) => Arc::new(NullArray::new(nodes.len())),
            _ => Arc::new(nodes.iter().map(|node| node.map(|node| tape.text(node))).collect::<StringViewArray>()),
        })
    }

    /// The elements of arrays, or with a `stride` of two the values of objects: their offsets, nodes and column, and
    /// which containers are not null. As in Spark, a container is null if one of its items does not fit.
    fn items(
        &mut self,
        data_type: &'a DataType,
        mut containers: Vec<Option<usize>>,
        stride: usize,
    ) -> Result<(OffsetBuffer<i32>, Vec<usize>, ArrayRef, NullBuffer), ArrowError> {
        let tape = self.tape;
        let items_of = |container: Option<usize>| {
            container.into_iter().flat_map(move |node| tape.children(node).skip(stride - 1).step_by(stride))
        };
        loop {
            let offsets = OffsetBuffer::from_lengths(containers.iter().map(|&node| items_of(node).count()));
            let items: Vec<usize> = containers.iter().flat_map(|&node| items_of(node)).collect();
            let (name, known) = (self.name, self.faults.len());
            let values = self.column(data_type, &items.iter().map(|&item| self.present(item)).collect::<Vec<_>>())?;
            self.name = name;
            let bad: Vec<usize> =
                self.faults[known..].iter().filter_map(|fault| items.binary_search(&fault.node).ok()).collect();
            if bad.is_empty() {
                return Ok((offsets, items, values, containers.iter().map(Option::is_some).collect()));
            }
            for item in bad {
                containers[offsets.partition_point(|&offset| offset as usize <= item) - 1] = None;
            }
        }
    }

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &'a DataType,
        nodes: &Nodes,
        parse: impl Fn(usize) -> Option<T::Native>,
    ) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::from_iter(self.values(data_type, nodes, parse)).with_data_type(to_arrow(data_type)),
        )
    }

    fn values<T>(
        &mut self,
        data_type: &'a DataType,
        nodes: &Nodes,
        parse: impl Fn(usize) -> Option<T>,
    ) -> Vec<Option<T>> {
        let mut value = |node| {
            let value = parse(node);
            // An empty string stands for null in a column of another type, and inference relies on that.
            if value.is_none() && !(self.json.policy.mode == Mode::Careful && self.tape.text(node).is_empty()) {
                self.faults.push(Fault { node, name: self.name, data_type });
            }
            value
        };
        nodes.iter().map(|node| node.and_then(&mut value)).collect()
    }
}

fn integer<T: FromStr>(tape: &Tape, node: usize) -> Option<T> {
    (tape.kind(node) == Kind::Integer).then(|| tape.text(node).parse().ok())?
}

fn float<T: FromStr>(tape: &Tape, node: usize) -> Option<T> {
    let text = tape.text(node);
    (tape.kind(node) != Kind::String || SPECIAL_NUMBERS.contains(&&*text)).then(|| text.parse().ok())?
}

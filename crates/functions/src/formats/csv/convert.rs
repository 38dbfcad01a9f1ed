//! From fields to Arrow columns, one column at a time.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, NullArray, NullBufferBuilder, PrimitiveArray,
    StringViewArray,
};
use arrow::datatypes::{DataType as Arrow, *};
use firesteel_plan::{DataType, Result, SparkError};

use crate::cast::{Mode, cast_array};
use crate::formats::notation::Notation;
use crate::types::{TypeClass, to_arrow};

/// A bad value becomes null, and `fault` is told its row.
pub fn parse_column<'a>(
    notation: &Notation,
    data_type: &DataType,
    drop_commas: bool,
    cells: impl ExactSizeIterator<Item = Option<Cow<'a, str>>>,
    fault: impl FnMut(usize),
) -> Result<ArrayRef> {
    let mut parser = Parser { notation, data_type, cells, fault };
    Ok(match *data_type {
        DataType::Byte => parser.primitive::<Int8Type>(|text| text.parse().ok()),
        DataType::Short => parser.primitive::<Int16Type>(|text| text.parse().ok()),
        DataType::Integer => parser.primitive::<Int32Type>(|text| text.parse().ok()),
        DataType::Long => parser.primitive::<Int64Type>(|text| text.parse().ok()),
        DataType::Float => parser.primitive::<Float32Type>(|text| notation.float(text)),
        DataType::Double => parser.primitive::<Float64Type>(|text| notation.float(text)),
        DataType::Decimal { precision, scale } => {
            parser.primitive::<Decimal128Type>(|text| notation.decimal(text, precision, scale, drop_commas))
        }
        DataType::Date => parser.primitive::<Date32Type>(|text| notation.date(text)),
        DataType::Timestamp => parser.primitive::<TimestampMicrosecondType>(|text| notation.timestamp(text)),
        DataType::TimestampNtz => parser.primitive::<TimestampMicrosecondType>(|text| notation.timestamp_ntz(text)),
        DataType::Time(digits) => parser.primitive::<Time64NanosecondType>(|text| notation.time(text, digits)),
        DataType::Boolean => Arc::new(parser.values(|text| notation.boolean(text)).collect::<BooleanArray>()),
        DataType::Binary => Arc::new(parser.values(|text| Some(text.to_owned())).collect::<BinaryArray>()),
        DataType::Null => Arc::new(NullArray::new(parser.cells.len())),
        _ if to_arrow(data_type) == Arrow::Utf8View => Arc::new(parser.cells.collect::<StringViewArray>()),
        _ if data_type.is_interval() => {
            let texts: ArrayRef = Arc::new(parser.cells.collect::<StringViewArray>());
            let cast = cast_array(&texts, &DataType::String, data_type, Mode::Try, notation.zone)?;
            (0..cast.len()).filter(|&row| cast.is_null(row) && texts.is_valid(row)).for_each(&mut parser.fault);
            cast
        }
        _ => return Err(SparkError::unsupported(format!("reading {} from CSV", data_type.sql()))),
    })
}

struct Parser<'a, Cells, Fault> {
    notation: &'a Notation,
    data_type: &'a DataType,
    cells: Cells,
    fault: Fault,
}

impl<'a, Cells: ExactSizeIterator<Item = Option<Cow<'a, str>>>, Fault: FnMut(usize)> Parser<'_, Cells, Fault> {
    fn primitive<T: ArrowPrimitiveType>(self, parse: impl Fn(&str) -> Option<T::Native>) -> ArrayRef {
        let (mut nulls, data_type) = (NullBufferBuilder::new(self.cells.len()), to_arrow(self.data_type));
        let values = self.values(parse).inspect(|value| nulls.append(value.is_some()));
        let values: Vec<T::Native> = values.map(Option::unwrap_or_default).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(data_type))
    }

    fn values<T>(self, parse: impl Fn(&str) -> Option<T>) -> impl Iterator<Item = Option<T>> {
        let Self { notation, cells, mut fault, .. } = self;
        cells.enumerate().map(move |(row, text)| {
            let text = text?;
            let value = parse(Some(notation.trim(&text)).filter(|text| !text.is_empty())?);
            if value.is_none() {
                fault(row);
            }
            value
        })
    }
}

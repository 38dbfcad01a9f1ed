//! Python objects as an Arrow array of a declared type.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;
use firesteel_functions::text::{parse_decimal, write_decimal, write_double};
use firesteel_plan::SparkError;
use pyo3::exceptions::{PyNotImplementedError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::server::to_py;
use super::{EPOCH_ORDINAL, Object, spark_type, value_error};

/// What becomes of a value that is not of the declared type.
#[derive(Clone, Copy, PartialEq)]
pub enum Coercion {
    /// What Spark does with pickled values: integers wrap, anything can be text, and most else becomes null.
    Pickle,
    /// The same, but text is what Python prints.
    Printed,
    /// It is an error, after which the caller has PyArrow coerce the batch.
    None,
}

impl Coercion {
    pub fn array(self, values: &[Object], data_type: &DataType) -> PyResult<ArrayRef> {
        let Some(py) = values.first().map(Bound::py) else { return Ok(new_empty_array(data_type)) };
        let exact = self == Self::None;
        let integer = |value: &Object, bits: u32| {
            let value =
                Some(value).filter(|value| value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>());
            let fits = |n: &i64| !exact || n << (64 - bits) >> (64 - bits) == *n;
            value.and_then(|value| value.extract().ok()).filter(fits)
        };
        let float = |value: &Object| value.cast::<PyFloat>().ok().map(|value| value.value());
        Ok(match data_type {
            DataType::Null => Arc::new(NullArray::new(self.each::<(), Vec<_>>(values, |_| Ok(None))?.len())),
            DataType::Boolean => {
                Arc::new(self.each::<_, BooleanArray>(values, |value| {
                    Ok(value.cast::<PyBool>().ok().map(|flag| flag.is_true()))
                })?)
            }
            DataType::Int8 => {
                self.primitive::<Int8Type>(values, data_type, |value| Ok(integer(value, 8).map(|n| n as i8)))?
            }
            DataType::Int16 => {
                self.primitive::<Int16Type>(values, data_type, |value| Ok(integer(value, 16).map(|n| n as i16)))?
            }
            DataType::Int32 => {
                self.primitive::<Int32Type>(values, data_type, |value| Ok(integer(value, 32).map(|n| n as i32)))?
            }
            DataType::Int64 => self.primitive::<Int64Type>(values, data_type, |value| Ok(integer(value, 64)))?,
            DataType::Float32 => {
                self.primitive::<Float32Type>(values, data_type, |value| Ok(float(value).map(|x| x as f32)))?
            }
            DataType::Float64 => self.primitive::<Float64Type>(values, data_type, |value| Ok(float(value)))?,
            DataType::Utf8View => {
                let mut builder = StringViewBuilder::with_capacity(values.len());
                for value in values {
                    match value.cast::<PyString>() {
                        Ok(text) if !exact || value.is_exact_instance_of::<PyString>() => {
                            builder.append_value(text.to_string_lossy())
                        }
                        _ => builder.append_option((!value.is_none()).then(|| self.text(value, 0)).transpose()?),
                    }
                }
                Arc::new(builder.finish())
            }
            DataType::Binary => Arc::new(self.each::<_, BinaryArray>(values, |value| self.binary(value))?),
            DataType::Decimal128(precision, scale) => {
                let class = py.import("decimal")?.getattr("Decimal")?;
                self.primitive::<Decimal128Type>(values, data_type, |value| {
                    self.decimal(value, &class, *precision, *scale)
                })?
            }
            DataType::Date32 => self.primitive::<Date32Type>(values, data_type, |value| {
                Ok(Some(value.call_method0(intern!(py, "toordinal"))?.extract::<i32>()? - EPOCH_ORDINAL as i32))
            })?,
            DataType::Timestamp(_, zone) => {
                let convert =
                    spark_type(py, if zone.is_some() { "TimestampType" } else { "TimestampNTZType" }, "toInternal")?;
                self.primitive::<TimestampMicrosecondType>(values, data_type, |value| {
                    // Arrow's rules refuse a zone where the type has none.
                    let refused = exact && zone.is_none() && !value.getattr(intern!(py, "tzinfo"))?.is_none();
                    (!refused).then(|| convert.call1((value,))?.extract()).transpose()
                })?
            }
            DataType::Duration(_) => {
                let convert = spark_type(py, "DayTimeIntervalType", "toInternal")?;
                self.primitive::<DurationMicrosecondType>(values, data_type, |value| {
                    convert.call1((value,))?.extract()
                })?
            }
            DataType::Time64(TimeUnit::Nanosecond) => {
                let convert = spark_type(py, "TimeType", "toInternal")?;
                self.primitive::<Time64NanosecondType>(values, data_type, |value| convert.call1((value,))?.extract())?
            }
            DataType::Interval(IntervalUnit::YearMonth) => {
                self.primitive::<IntervalYearMonthType>(values, data_type, |value| {
                    Ok(integer(value, 32).map(|n| n as i32))
                })?
            }
            DataType::List(item) => {
                let array = py.import("array")?.getattr("array")?;
                let (offsets, elements, nulls) = flatten(self.each(values, |value| {
                    let is_list = value.is_instance_of::<PyList>()
                        || value.is_instance_of::<PyTuple>()
                        || value.is_instance(&array)?;
                    is_list.then(|| value.try_iter()?.collect()).transpose()
                })?)?;
                let elements = self.array(&elements, item.data_type())?;
                Arc::new(ListArray::try_new(item.clone(), offsets, elements, nulls).map_err(value_error)?)
            }
            DataType::Map(field, sorted) => {
                let (offsets, entries, nulls) =
                    flatten(self.each(values, |value| {
                        Ok(value.cast::<PyDict>().ok().map(|map| map.items().iter().collect()))
                    })?)?;
                let entries = self.array(&entries, field.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, *sorted).map_err(value_error)?)
            }
            DataType::Struct(fields) => {
                let (columns, nulls) =
                    (self.columns(values, fields)?, values.iter().map(|value| !value.is_none()).collect());
                Arc::new(
                    StructArray::try_new_with_length(fields.clone(), columns, Some(nulls), values.len())
                        .map_err(value_error)?,
                )
            }
            other => {
                return Err(PyNotImplementedError::new_err(format!("Python values cannot have the type {other}.")));
            }
        })
    }

    /// The fields of rows: tuples and lists by position, dicts and other objects by name.
    pub fn columns(self, rows: &[Object], fields: &Fields) -> PyResult<Vec<ArrayRef>> {
        let mut columns = vec![Vec::with_capacity(rows.len()); fields.len()];
        for row in rows {
            if row.is_none() {
                columns.iter_mut().for_each(|column| column.push(row.clone()));
            } else if row.is_instance_of::<PyTuple>() || row.is_instance_of::<PyList>() {
                if row.len()? != fields.len() {
                    let message = format!(
                        "{} has {} values, but its schema has {} fields.",
                        row.repr()?,
                        row.len()?,
                        fields.len()
                    );
                    return Err(match self {
                        Self::None => PyValueError::new_err(message),
                        _ => to_py(SparkError::illegal_argument("STRUCT_ARRAY_LENGTH_MISMATCH", message)),
                    });
                }
                for (column, value) in columns.iter_mut().zip(row.try_iter()?) {
                    column.push(value?);
                }
            } else {
                let entries =
                    if row.is_instance_of::<PyDict>() { Some(row.clone()) } else { row.getattr_opt("__dict__")? };
                let entries =
                    entries.ok_or_else(|| value_error(format!("{row:?} is not a row. Use a tuple, Row or dict.")))?;
                for (column, field) in columns.iter_mut().zip(fields) {
                    column.push(entries.call_method1(intern!(row.py(), "get"), (field.name(),))?);
                }
            }
        }
        columns.iter().zip(fields).map(|(column, field)| self.array(column, field.data_type())).collect()
    }

    /// `convert` sees no `None`, and answers `None` for a value of the wrong type.
    fn each<'py, T, C: FromIterator<Option<T>>>(
        self,
        values: &[Object<'py>],
        convert: impl Fn(&Object<'py>) -> PyResult<Option<T>>,
    ) -> PyResult<C> {
        let checked = |value: &Object<'py>| match if value.is_none() { return Ok(None) } else { convert(value)? } {
            None if self == Self::None => Err(PyTypeError::new_err("A value needs coercion.")),
            None if value.get_type().module()? == "numpy" => {
                let message = format!("{value:?} is a NumPy value. Convert it first, with `item()` or `tolist()`.");
                Err(PyTypeError::new_err(message))
            }
            converted => Ok(converted),
        };
        values.iter().map(checked).collect()
    }

    fn primitive<'py, T: ArrowPrimitiveType>(
        self,
        values: &[Object<'py>],
        data_type: &DataType,
        convert: impl Fn(&Object<'py>) -> PyResult<Option<T::Native>>,
    ) -> PyResult<ArrayRef> {
        Ok(Arc::new(self.each::<_, PrimitiveArray<T>>(values, convert)?.with_data_type(data_type.clone())))
    }

    /// A pickled value is printed as Java prints it, where that is of any use.
    fn text(self, value: &Object, depth: usize) -> PyResult<String> {
        let mut text = String::new();
        let join = |items: PyResult<Vec<String>>| items.map(|items| items.join(", "));
        if depth > 200 {
            return Err(value_error("A value nested more than 200 levels deep cannot be made text."));
        } else if let Ok(flag) = value.cast::<PyBool>() {
            text = flag.is_true().to_string();
        } else if self != Self::Pickle {
            text += value.str()?.to_str()?;
        } else if value.is_none() {
            text += "null";
        } else if let Ok(number) = value.cast::<PyFloat>() {
            write_double(&mut text, number.value());
        } else if let Ok(list) = value.cast::<PyList>() {
            text = format!("[{}]", join(list.iter().map(|item| self.text(&item, depth + 1)).collect())?);
        } else if let Ok(map) = value.cast::<PyDict>() {
            let entry = |(key, value)| Ok(format!("{}={}", self.text(&key, depth + 1)?, self.text(&value, depth + 1)?));
            text = format!("{{{}}}", join(map.iter().map(entry).collect())?);
        } else {
            text += value.str()?.to_str()?;
        }
        Ok(text)
    }

    fn binary(self, value: &Object) -> PyResult<Option<Vec<u8>>> {
        Ok(match (value.cast::<PyBytes>(), value.cast::<PyByteArray>(), value.cast::<PyString>()) {
            (Ok(bytes), ..) => Some(bytes.as_bytes().to_vec()),
            (_, Ok(bytes), _) => Some(bytes.to_vec()),
            (.., Ok(text)) if self != Self::None => Some(text.to_str()?.into()),
            _ => None,
        })
    }

    fn decimal(self, value: &Object, class: &Object, precision: u8, scale: i8) -> PyResult<Option<i128>> {
        if !value.is_instance(class)? || value.call_method0(intern!(value.py(), "is_nan"))?.is_truthy()? {
            return Ok(None);
        }
        let too_large = || {
            let message = format!("{value} does not fit DECIMAL({precision},{scale}). Give the type more digits.");
            match self {
                Self::None => value_error(message),
                _ => to_py(SparkError::arithmetic("NUMERIC_VALUE_OUT_OF_RANGE.WITHOUT_SUGGESTION", message)),
            }
        };
        let unscaled = parse_decimal(value.str()?.to_str()?, precision, scale).ok_or_else(too_large)?;
        if self != Self::None {
            return Ok(Some(unscaled));
        }
        let mut rounded = String::new();
        write_decimal(&mut rounded, unscaled, scale);
        Ok(value.eq(class.call1((rounded,))?)?.then_some(unscaled))
    }
}

fn flatten(lists: Vec<Option<Vec<Object>>>) -> PyResult<(OffsetBuffer<i32>, Vec<Object>, Option<NullBuffer>)> {
    let lengths = lists.iter().map(|list| list.as_ref().map_or(0, Vec::len));
    i32::try_from(lengths.clone().sum::<usize>()).map_err(|_| value_error("The lists of one batch are too long."))?;
    let offsets = OffsetBuffer::from_lengths(lengths);
    let nulls = lists.iter().map(Option::is_some).collect();
    Ok((offsets, lists.into_iter().flatten().flatten().collect(), Some(nulls)))
}

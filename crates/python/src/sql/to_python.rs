//! Arrow values as the Python objects that PySpark gives a function.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use firesteel_functions::text::write_decimal;
use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use super::{EPOCH_ORDINAL, Object, spark_type};

pub fn values<'py>(py: Python<'py>, array: &dyn Array) -> PyResult<Vec<Object<'py>>> {
    match array.data_type() {
        DataType::Null => Ok(vec![py.None().into_bound(py); array.len()]),
        DataType::Boolean => each(py, array.as_boolean(), Ok),
        DataType::Int8 => each(py, array.as_primitive::<Int8Type>(), Ok),
        DataType::Int16 => each(py, array.as_primitive::<Int16Type>(), Ok),
        DataType::Int32 => each(py, array.as_primitive::<Int32Type>(), Ok),
        DataType::Int64 => each(py, array.as_primitive::<Int64Type>(), Ok),
        DataType::Float32 => each(py, array.as_primitive::<Float32Type>(), Ok),
        DataType::Float64 => each(py, array.as_primitive::<Float64Type>(), Ok),
        DataType::Utf8View => each(py, array.as_string_view(), Ok),
        DataType::Binary => each(py, array.as_binary::<i32>(), Ok),
        DataType::Decimal128(_, scale) => {
            let (decimal, mut text) = (py.import("decimal")?.getattr("Decimal")?, String::new());
            each(py, array.as_primitive::<Decimal128Type>(), |unscaled| {
                text.clear();
                write_decimal(&mut text, unscaled, *scale);
                decimal.call1((&text,))
            })
        }
        DataType::Date32 => {
            let date = py.import("datetime")?.getattr("date")?.getattr("fromordinal")?;
            each(py, array.as_primitive::<Date32Type>(), |days| date.call1((i64::from(days) + EPOCH_ORDINAL,)))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let convert =
                spark_type(py, if zone.is_some() { "TimestampType" } else { "TimestampNTZType" }, "fromInternal")?;
            each(py, array.as_primitive::<TimestampMicrosecondType>(), |microseconds| convert.call1((microseconds,)))
        }
        DataType::Duration(TimeUnit::Microsecond) => {
            let timedelta = py.import("datetime")?.getattr("timedelta")?;
            each(py, array.as_primitive::<DurationMicrosecondType>(), |microseconds| {
                timedelta.call1((0, 0, microseconds))
            })
        }
        DataType::Time64(TimeUnit::Nanosecond) => {
            let convert = spark_type(py, "TimeType", "fromInternal")?;
            each(py, array.as_primitive::<Time64NanosecondType>(), |nanoseconds| convert.call1((nanoseconds,)))
        }
        DataType::Interval(IntervalUnit::YearMonth) => each(py, array.as_primitive::<IntervalYearMonthType>(), Ok),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let elements = values(py, list.values())?;
            each(py, ranges(array, list.value_offsets()), |range| PyList::new(py, &elements[range]))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entries: Vec<_> = values(py, map.keys())?.into_iter().zip(values(py, map.values())?).collect();
            each(py, ranges(array, map.value_offsets()), |range| entries[range].into_py_dict(py))
        }
        DataType::Struct(fields) => {
            let rows = rows(py, fields, array.as_struct().columns(), array.len())?;
            each(py, rows.into_iter().enumerate().map(|(index, row)| array.is_valid(index).then_some(row)), Ok)
        }
        other => Err(PyNotImplementedError::new_err(format!("Values of the type {other} have no form in Python."))),
    }
}

/// `pyspark.sql.Row`s, made without running their class's Python code.
pub fn rows<'py>(py: Python<'py>, fields: &Fields, columns: &[ArrayRef], count: usize) -> PyResult<Vec<Object<'py>>> {
    let names = &PyList::new(py, fields.iter().map(|field| field.name()))?;
    let (class, new) = (py.import("pyspark.sql.types")?.getattr("Row")?, py.get_type::<PyTuple>().getattr("__new__")?);
    let columns = columns.iter().map(|column| values(py, column)).collect::<PyResult<Vec<_>>>()?;
    let row = |index: usize| {
        let row = new.call1((&class, PyTuple::new(py, columns.iter().map(|column| &column[index]))?))?;
        row.getattr(intern!(py, "__dict__"))?.set_item(intern!(py, "__fields__"), names)?;
        Ok(row)
    };
    (0..count).map(row).collect()
}

fn each<'py, T, U: IntoPyObject<'py>>(
    py: Python<'py>,
    items: impl IntoIterator<Item = Option<T>>,
    mut convert: impl FnMut(T) -> PyResult<U>,
) -> PyResult<Vec<Object<'py>>> {
    items.into_iter().map(|item| item.map(&mut convert).transpose()?.into_bound_py_any(py)).collect()
}

fn ranges(array: &dyn Array, offsets: &[i32]) -> impl Iterator<Item = Option<std::ops::Range<usize>>> {
    offsets
        .windows(2)
        .enumerate()
        .map(|(index, ends)| array.is_valid(index).then_some(ends[0] as usize..ends[1] as usize))
}

"""Python objects as Arrow blocks, and back. The native module converts all but variants and user-defined types."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from pyspark.sql.types import (
    ArrayType,
    DataType,
    MapType,
    StructType,
    UserDefinedType,
    VariantType,
    VariantVal,
    _create_row,
    _has_type,
)

from firesteel import _native

Convert = Callable[[Any], Any]


def _is_special(data_type: DataType) -> bool:
    return _has_type(data_type, (UserDefinedType, VariantType))


def _variant(row: Any) -> VariantVal:
    """Classic Spark's variants hold bytearrays, which shows in their repr."""
    parts: Any = [bytearray(row[name]) for name in ("value", "metadata")]
    return VariantVal(*parts)


def _converter(data_type: DataType, to_objects: bool) -> Convert:
    """Between the objects of variants and user-defined types, and the plain values that store them."""
    convert: Convert
    if not _is_special(data_type):
        return lambda value: value
    if isinstance(data_type, VariantType):
        convert = _variant if to_objects else vars
    elif isinstance(data_type, UserDefinedType):
        stored = _converter(data_type.sqlType(), to_objects)
        steps = (stored, data_type.deserialize) if to_objects else (data_type.serialize, stored)
        convert = lambda value: steps[1](steps[0](value))  # noqa: E731
    elif isinstance(data_type, ArrayType):
        element = _converter(data_type.elementType, to_objects)
        convert = lambda elements: [element(each) for each in elements]  # noqa: E731
    elif isinstance(data_type, MapType):
        key, item = _converter(data_type.keyType, to_objects), _converter(data_type.valueType, to_objects)
        convert = lambda entries: {key(k): item(v) for k, v in entries.items()}  # noqa: E731
    else:
        assert isinstance(data_type, StructType)
        names, fields = data_type.names, [_converter(field.dataType, to_objects) for field in data_type]
        convert = lambda row: _create_row(  # noqa: E731
            names, [field(value) for field, value in zip(fields, _fields(row, names), strict=True)]
        )
    return lambda value: None if value is None else convert(value)


def _fields(row: Any, names: list[str]) -> Any:
    return row if isinstance(row, tuple | list) else map((row if isinstance(row, dict) else vars(row)).get, names)


def to_objects(data_type: DataType, values: list[Any]) -> list[Any]:
    return list(map(_converter(data_type, True), values)) if _is_special(data_type) else values


def to_stored(data_type: DataType, values: list[Any]) -> list[Any]:
    return list(map(_converter(data_type, False), values)) if _is_special(data_type) else values


def breaks_nullability(data_type: DataType, value: Any, nullable: bool = True) -> bool:
    """Whether `value` has a null where its type allows none."""
    if value is None:
        return not nullable
    if isinstance(data_type, ArrayType) and isinstance(value, list | tuple):
        return any(breaks_nullability(data_type.elementType, each, data_type.containsNull) for each in value)
    if isinstance(data_type, MapType) and isinstance(value, dict):
        values = ArrayType(data_type.valueType, data_type.valueContainsNull)
        return None in value or breaks_nullability(values, list(value.values()))
    if isinstance(data_type, StructType):
        pairs = zip(data_type.fields, _fields(value, data_type.names))
        return any(breaks_nullability(field.dataType, each, field.nullable) for field, each in pairs)
    return False


def encode_exactly(data_type: DataType, values: list[Any]) -> bytes | None:
    """A block of one column, unless a value would have to be coerced."""
    with suppress(AttributeError, OverflowError, TypeError, ValueError):
        return _native.column_to_arrow(data_type.json(), to_stored(data_type, values), False)
    return None


def encode_column(
    data_type: DataType, values: list[Any], arrow_rules: bool, safely: bool = True, int_to_decimal: bool = False
) -> bytes:
    """A block of one column. A value of another type is coerced as Spark's pickling does it, or as PyArrow does."""
    if not arrow_rules:
        return _native.column_to_arrow(data_type.json(), to_stored(data_type, values), True)
    if data_type != data_type._as_nullable() and any(breaks_nullability(data_type, value) for value in values):
        raise ValueError(f"A result has a None where {data_type!r} allows none.")
    if block := encode_exactly(data_type, values):
        return block
    import pyarrow as pa
    from pyspark.sql.conversion import LocalDataToArrowConversion
    from pyspark.sql.pandas.types import to_arrow_type

    convert = LocalDataToArrowConversion._create_converter(data_type, int_to_decimal_coercion_enabled=int_to_decimal)
    values = list(map(convert, values))
    arrow_type = to_arrow_type(data_type, timezone="UTC")
    try:
        column = pa.array(values, arrow_type)
    except pa.ArrowInvalid:
        column = pa.array(values).cast(arrow_type, safely)
    return encode_table(pa.table([column], [""]))


def cast(column: Any, to: Any) -> Any:
    """Under a null struct, even fields that are not nullable may be null. PyArrow accepts that only in an import."""
    import pyarrow as pa

    def loosened(kind: Any) -> Any:
        if pa.types.is_map(kind):
            return pa.map_(loosened(kind.key_type), loosened(kind.item_type))
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, loosened(field.type)) for field in kind])
        return pa.list_(loosened(kind.value_type)) if pa.types.is_list(kind) else kind

    def relabelled(array: Any) -> Any:
        capsules = to.__arrow_c_schema__(), array.__arrow_c_array__()[1]
        return pa.array(SimpleNamespace(__arrow_c_array__=lambda requested_schema=None: capsules))

    column = column.cast(loosened(to))
    return pa.chunked_array(map(relabelled, column.chunks), to) if to.num_fields else column


def as_schema(table: Any, schema: Any) -> Any:
    """The first columns of a table of the engine's, in the types that Spark would give them."""
    import pyarrow as pa

    return pa.table(list(map(cast, table.columns, schema.types)), schema=schema) if len(schema) else table.select([])


def encode_table(table: Any) -> bytes:
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write(table)
    return bytes(sink.getvalue())

"""What workers run to move between Arrow blocks and Python objects."""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from pyspark.sql.types import DataType, Row, StructType, _make_type_verifier
from pyspark.util import PythonEvalType

from firesteel import _native

BLOCK_ROWS = 8192


def decode_rows(names: list[str], blocks: Iterator[bytes]) -> Iterator[Row]:
    return chain.from_iterable(map(partial(_native.arrow_to_rows, names), blocks))


def encode_rows(schema_json: str, records: Iterator[Any]) -> Iterator[tuple[bytes, int]]:
    records = iter(records)
    while rows := list(islice(records, BLOCK_ROWS)):
        yield _native.rows_to_arrow(schema_json, rows), len(rows)


def verified(schema: DataType, records: Iterable[Any]) -> Iterator[Any]:
    verify = _make_type_verifier(schema, name=None if isinstance(schema, StructType) else "field value")
    for record in records:
        verify(record)
        yield record


def load_udfs(*commands_and_calls: bytes) -> Callable[..., None]:
    """The task of some UDFs. `PythonUdf::worker_function` pickles a call of this."""
    udfs = list(map(_load_udf, commands_and_calls[::2], commands_and_calls[1::2]))

    def evaluate(partition: int, inputs: list[Iterator[bytes]], emit: Callable[[bytes, int, int], None]) -> None:
        for block in inputs[0]:
            count, columns = _native.arrow_to_columns(block)
            remaining = iter(columns)
            for udf in udfs:
                emit(udf(count, remaining), count, 0)

    return evaluate


def _load_udf(command: bytes, call_json: bytes) -> Callable[[int, Iterator[list[Any]]], bytes]:
    function, return_type = pickle.loads(command)
    call, type_json = json.loads(call_json), return_type.json()
    if any(call["keywords"]):
        function = partial(_call_with_keywords, function, call["keywords"])

    def encode(results: list[Any]) -> bytes:
        if call["eval_type"] == PythonEvalType.SQL_BATCHED_UDF:
            return _native.column_to_arrow(type_json, results, True)
        try:
            return _native.column_to_arrow(type_json, results, False)
        except (AttributeError, OverflowError, TypeError, ValueError):
            pass
        return _coerce_with_pyarrow(results, return_type)

    def apply(count: int, remaining: Iterator[list[Any]]) -> bytes:
        columns = list(islice(remaining, len(call["keywords"])))
        results = list(map(function, *columns)) if columns else [function() for _ in range(count)]
        if len(results) < count:
            raise RuntimeError("The UDF raised StopIteration. Give `next` a default, or catch the exception.")
        return encode(results)

    return apply


def _call_with_keywords(function: Callable[..., Any], keywords: list[str | None], *values: Any) -> Any:
    named = {keyword: value for keyword, value in zip(keywords, values) if keyword}
    return function(*values[: len(values) - len(named)], **named)


def _coerce_with_pyarrow(results: list[Any], return_type: DataType) -> bytes:
    """Spark's rules for results of another type than the declared one are whatever PyArrow does."""
    import pyarrow as pa
    from pyspark.sql.conversion import LocalDataToArrowConversion
    from pyspark.sql.pandas.types import to_arrow_type

    values = list(map(LocalDataToArrowConversion._create_converter(return_type), results))
    arrow_type = to_arrow_type(return_type, timezone="UTC")
    try:
        column = pa.array(values, arrow_type)
    except pa.ArrowInvalid:
        column = pa.array(values).cast(arrow_type)
    batch, sink = pa.record_batch([column], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return bytes(sink.getvalue())

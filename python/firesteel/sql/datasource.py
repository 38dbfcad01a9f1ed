"""Runs the methods of a Python data source. `sources/src/python` in the engine says which, and when."""

import inspect
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.errors import PySparkAssertionError, PySparkRuntimeError, PySparkValueError
from pyspark.sql import datasource as api
from pyspark.sql.types import StructType, TimestampType

from firesteel import _native
from firesteel.pickling import dumps
from firesteel.sql import values, worker


def load(task_json: bytes, subject: bytes) -> Callable[..., None]:
    """`subject` is the pickled class, source, reader or writer that the step belongs to."""

    def run(partition: int, inputs: list[Iterator[bytes]], emit: worker.Emit) -> None:
        task = json.loads(task_json)
        step = _STEPS[task.pop("step")]
        if task.get("schema"):
            task["schema"] = StructType.fromJson(task["schema"])
        for block in step(pickle.loads(subject), inputs[0], **task):
            emit(block, 1, 0)

    return run


def _require(value: Any, kind: type, method: str) -> Any:
    if not isinstance(value, kind):
        found = {"expected": f"{kind.__name__} from `{method}`", "actual": f"'{type(value).__name__}'"}
        raise PySparkAssertionError(errorClass="DATA_SOURCE_TYPE_MISMATCH", messageParameters=found)
    return value


def _instance(cls: Any, options: dict[str, str]) -> Any:
    if not (isinstance(cls, type) and issubclass(cls, api.DataSource) and inspect.ismethod(cls.name)):
        found = {"expected": "a subclass of DataSource whose `name` is a class method", "actual": repr(cls)}
        raise PySparkAssertionError(errorClass="DATA_SOURCE_TYPE_MISMATCH", messageParameters=found)
    return cls(options=api.CaseInsensitiveDict(options))


def _start(cls: Any, _: object, options: dict[str, str], has_schema: bool) -> list[bytes]:
    """The source, and its schema as DDL or JSON."""
    source = _instance(cls, options)
    schema = "" if has_schema else source.schema()
    return [
        dumps(source),
        (schema if isinstance(schema, str) else _require(schema, StructType, "schema").json()).encode(),
    ]


def _plan_read(
    source: Any, blocks: Iterator[bytes], schema: StructType, filters: list[dict[str, Any]], pushes: bool
) -> list[bytes]:
    """The reader, whether it takes on each filter, and its partitions. `blocks` hold the filters' values."""
    reader = _require(source.reader(schema=schema), api.DataSourceReader, "reader")
    offered = [_filter(schema, block, **described) for described, block in zip(filters, blocks, strict=True)]
    owner = type(reader).__name__
    if not pushes and getattr(reader.pushFilters, "__func__", None) is not api.DataSourceReader.pushFilters:
        cure = {"type": owner, "conf": "spark.sql.python.filterPushdown.enabled"}
        raise PySparkAssertionError(errorClass="DATA_SOURCE_PUSHDOWN_DISABLED", messageParameters=cure)
    left = {id(each): each for each in reader.pushFilters(list(offered))} if offered else {}
    taken = bytes(left.pop(id(each), None) is None for each in offered)
    if left:
        found = {"type": owner, "input": str(offered), "extraneous": str(list(left.values()))}
        raise PySparkValueError(errorClass="DATA_SOURCE_EXTRANEOUS_FILTERS", messageParameters=found)
    # As in Spark, `read` does not see what `partitions` changes in the reader.
    pickled = dumps(reader)
    try:
        partitions = _require(reader.partitions(), list, "partitions")
    except NotImplementedError:
        partitions = []
    partitions = [_require(each, api.InputPartition, "partitions") for each in partitions]
    return [pickled, taken, *map(dumps, partitions or [api.InputPartition(None)])]


def _filter(schema: Any, block: bytes, name: str, path: list[str], negated: bool) -> Any:
    constants = _native.arrow_to_columns(block)[1][0]
    for part in path:
        schema = schema[part].dataType
    if isinstance(schema, TimestampType):
        constants = [each and each.astimezone(ZoneInfo("UTC")) for each in constants]
    positive = getattr(api, name)(tuple(path), *([constants] if name == "In" else constants))
    return api.Not(positive) if negated else positive


def _read(reader: Any, blocks: Iterator[bytes], schema: StructType, name: str, batch_rows: int) -> Iterator[bytes]:
    """Blocks of one column of structs."""
    records = reader.read(pickle.loads(next(blocks)))
    if not isinstance(records, Iterator):
        found = {"type": type(records).__name__, "name": name, "supported_types": "iterator"}
        raise PySparkRuntimeError(errorClass="DATA_SOURCE_INVALID_RETURN_TYPE", messageParameters=found)
    is_strict = schema != schema._as_nullable()
    for first in records:
        rows = [first, *islice(records, batch_rows - 1)] if isinstance(first, tuple | list) else [first]
        if is_strict and isinstance(first, tuple | list):
            _check_nulls(schema, rows)
        is_plain = set(map(type, rows)) == {tuple} and set(map(len, rows)) == {len(schema)}
        yield (is_plain and values.encode_exactly(schema, rows)) or _encode_with_arrow(schema, rows, name)


def _check_nulls(schema: StructType, rows: list[Any]) -> None:
    for row in rows:
        if values.breaks_nullability(schema, row.asDict() if hasattr(row, "__fields__") else row):
            raise ValueError(f"{row!r} has a None where the data source's schema allows none.")


def _encode_with_arrow(schema: StructType, records: list[Any], name: str) -> bytes:
    """PySpark's own function checks and coerces the records. PyArrow is slow to import, so plain rows avoid it."""
    import pyarrow as pa
    from pyspark.sql.worker.plan_data_source_read import records_to_arrow_batches

    source: Any = SimpleNamespace(name=lambda: name)
    (batch,) = records_to_arrow_batches(iter(records), len(records), schema, source)
    for field, column in zip(schema, batch.columns):
        if column.null_count and not field.nullable:
            raise ValueError(f"A batch has a null in `{field.name}`, where the data source's schema allows none.")
    return values.encode_table(pa.table([batch.to_struct_array()], [""]))


def _plan_write(cls: Any, _: object, options: dict[str, str], schema: StructType, overwrite: bool) -> list[bytes]:
    return [dumps(_require(_instance(cls, options).writer(schema, overwrite), api.DataSourceWriter, "writer"))]


def _write(writer: Any, blocks: Iterator[bytes], schema: StructType, zone: str, batch_rows: int) -> list[bytes]:
    """The commit message."""
    records: Iterator[Any]
    if isinstance(writer, api.DataSourceArrowWriter):
        import pyarrow as pa
        from pyspark.sql.pandas.types import to_arrow_schema

        arrow_schema = to_arrow_schema(schema, timezone=zone)
        tables = (values.as_schema(pa.ipc.open_stream(block).read_all(), arrow_schema) for block in blocks)
        records = chain.from_iterable(table.to_batches(batch_rows) for table in tables)
    else:
        records = worker.decode_rows(schema, blocks)
    return [dumps(_require(writer.write(records), api.WriterCommitMessage, "write"))]


def _finish(method: str, writer: Any, messages: Iterator[bytes]) -> list[bytes]:
    """A task that did not finish has an empty message."""
    getattr(writer, method)([pickle.loads(message) if message else None for message in messages])
    return []


_STEPS: dict[str, Callable[..., Iterable[bytes]]] = {
    "start": _start,
    "plan_read": _plan_read,
    "read": _read,
    "plan_write": _plan_write,
    "write": _write,
    "commit": partial(_finish, "commit"),
    "abort": partial(_finish, "abort"),
}

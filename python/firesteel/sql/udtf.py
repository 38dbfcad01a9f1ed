"""Runs user-defined table functions."""

import base64
import dataclasses
import inspect
import json
import pickle
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from pyspark.errors import PySparkRuntimeError, PySparkValueError
from pyspark.sql.types import StructType
from pyspark.sql.udtf import AnalyzeArgument, AnalyzeResult, SkipRestOfInputTableException
from pyspark.util import PythonEvalType

from firesteel import _native
from firesteel.pickling import dumps
from firesteel.sql import values
from firesteel.sql.worker import BLOCK_ROWS, Call

# Whether a group starts here, and the arguments of one call of `eval`.
Inputs = Iterable[tuple[bool, Any]]


def run(call: Call, blocks: Iterator[bytes]) -> None:
    if call.role["name"] == "Analyze":
        for _, arguments in _rows(call, blocks):
            call.emit(values.encode_column(call.return_type, [_analyze(call, arguments)], False), 1)
    elif call.eval_type == PythonEvalType.SQL_ARROW_UDTF:
        _run_on_batches(call, blocks)
    else:
        _run_on_rows(call, blocks)


def _error(condition: str, **parameters: object) -> Exception:
    return PySparkRuntimeError(errorClass=condition, messageParameters={k: str(v) for k, v in parameters.items()})


def _rows(call: Call, blocks: Iterator[bytes]) -> Inputs:
    for count, columns in map(_native.arrow_to_columns, blocks):
        starts = columns[-1] if call.grouped else repeat(False)
        yield from zip(starts, zip(*call.objects(iter(columns))) if call.keywords else repeat((), count))


def _create(call: Call) -> Any:
    """An object of the user's class, whose constructor may take the result of `analyze`."""
    analysis, wanted = call.role["analysis"], len(inspect.getfullargspec(call.function).args) - 1
    if wanted > bool(analysis):
        kind = "IMPLEMENTS" if analysis else "NO"
        raise _error(f"UDTF_CONSTRUCTOR_INVALID_{kind}_ANALYZE_METHOD", name=call.name)
    try:
        return call.function(pickle.loads(base64.b64decode(analysis))) if wanted == 1 else call.function()
    except Exception as error:
        raise _error("UDTF_EXEC_ERROR", method_name="__init__", error=error) from error


def _invoke(method: Any, name: str, arguments: Any = ()) -> Iterable[Any]:
    try:
        results = method(*arguments) if method else None
    except SkipRestOfInputTableException:
        raise
    except Exception as error:
        raise _error("UDTF_EXEC_ERROR", method_name=name, error=error) from error
    if results is not None and not isinstance(results, Iterable):
        raise _error("UDTF_RETURN_NOT_ITERABLE", type=type(results).__name__, func=name)
    return () if results is None else results


def _evaluate(call: Call, inputs: Inputs) -> Iterator[tuple[str, Iterable[Any]]]:
    """What each `eval` and `terminate` returns, with its name. Each must be used up before the next is asked for."""
    instance, is_used, is_skipping = _create(call), False, False
    unnamed, named = call.split(call.keywords)
    try:
        inspect.signature(instance.eval).bind(*unnamed, **named)
    except TypeError as error:
        raise _error("UDTF_EVAL_METHOD_ARGUMENTS_DO_NOT_MATCH_SIGNATURE", name=call.name, reason=error) from None

    def evaluate(arguments: Any) -> Iterator[Any]:
        nonlocal is_skipping
        try:
            results = _invoke(call.positional(instance.eval), "eval", arguments)
            # Only in these cases does Spark keep what a call yields before it asks to skip.
            yield from results if call.grouped or call.eval_type == PythonEvalType.SQL_ARROW_UDTF else list(results)
        except SkipRestOfInputTableException:
            is_skipping = True

    try:
        for starts, arguments in inputs:
            if starts and is_used:
                yield "terminate", _invoke(getattr(instance, "terminate", None), "terminate")
                instance, is_skipping = _create(call), False
            is_used = True
            yield "eval", () if is_skipping else evaluate(arguments)
            if is_skipping and not call.grouped and not call.role["nested"]:
                break
        yield "terminate", _invoke(getattr(instance, "terminate", None), "terminate")
    finally:
        if hasattr(instance, "cleanup"):
            instance.cleanup()


def _run_on_rows(call: Call, blocks: Iterator[bytes]) -> None:
    nested, arrow_rules = call.role["nested"], call.eval_type == PythonEvalType.SQL_ARROW_TABLE_UDF
    schema = call.return_type.elementType if nested else call.return_type
    width, is_strict = len(schema), schema != schema._as_nullable()

    def checked(row: Any, method: str) -> Any:
        if arrow_rules and width == 1 and not isinstance(row, tuple):
            row = (row,)
        if hasattr(row, "__len__") and len(row) != width and not (arrow_rules and isinstance(row, dict)):
            raise _error("UDTF_RETURN_SCHEMA_MISMATCH", expected=width, actual=len(row), func=method)
        if not (row is None or isinstance(row, tuple | list | dict) or hasattr(row, "__dict__")):
            raise _error("UDTF_INVALID_OUTPUT_ROW_TYPE", type=type(row).__name__, func=method)
        if is_strict and values.breaks_nullability(schema, row or (None,) * width):
            raise _error("UDTF_EXEC_ERROR", method_name=method, error=f"{row!r} has a None where its schema has none.")
        return tuple(row) if isinstance(row, list) else row

    def emit(results: list[Any]) -> None:
        try:
            block = values.encode_column(call.return_type, results, arrow_rules)
        except Exception as error:
            if not arrow_rules:
                raise
            shown = {"data": f"{results!r:.200}", "schema": schema.simpleString(), "arrow_schema": "the same"}
            raise _error("UDTF_ARROW_DATA_CONVERSION_ERROR", **shown) from error
        call.emit(block, len(results))

    pending: list[Any] = []
    size = 0
    for method, results in _evaluate(call, _rows(call, blocks)):
        if size >= BLOCK_ROWS and method == "eval":
            emit(pending)
            pending, size = [], 0
        rows = [checked(row, method) for row in results]
        size += len(rows) + nested
        if not nested:
            pending += rows
        elif method == "eval":
            pending.append(rows)
        else:
            # As in Spark, these are joined to the partition's last row.
            pending[-1] += rows
    emit(pending)


def _run_on_batches(call: Call, blocks: Iterator[bytes]) -> None:
    import pyarrow as pa
    from pyspark.sql.conversion import ArrowBatchTransformer

    from firesteel.sql import vectorized

    function = vectorized.ArrowFunction(call)

    def inputs() -> Inputs:
        for table, starts in vectorized.read([function], blocks):
            for start, stop in vectorized.spans(starts):
                arguments = function.arguments(table.slice(start, stop - start))
                if (index := call.role["table"]) is not None:
                    arguments[index] = pa.RecordBatch.from_struct_array(arguments[index])
                yield starts[start], arguments

    schema = pa.schema(function.arrow_type)
    for method, results in _evaluate(call, inputs()):
        for result in results:
            if not isinstance(result, pa.Table | pa.RecordBatch):
                raise _error("UDTF_ARROW_TYPE_CONVERSION_ERROR")
            if result.num_columns != len(schema):
                raise _error(
                    "UDTF_RETURN_SCHEMA_MISMATCH", expected=len(schema), actual=result.num_columns, func=method
                )
            function.write(pa.table([ArrowBatchTransformer.enforce_schema(result, schema).to_struct_array()], [""]))
    function.flush()


def _analyze(call: Call, arguments: Any) -> str:
    """The JSON of the engine's `TableAnalysis`."""
    described = [
        AnalyzeArgument(field.dataType, value, index == call.role["table"], call.role["constant"][index])
        for index, (field, value) in enumerate(zip(call.schema.fields, arguments))
    ]
    result = call.positional(call.function.analyze)(*described)
    if not isinstance(result, AnalyzeResult) or not isinstance(result.schema, StructType):
        raise PySparkValueError(f"It must return an AnalyzeResult whose schema is a StructType, not {result!r}.")
    if call.role["table"] is None and (result.withSinglePartition or result.partitionBy):
        raise PySparkValueError("It asks for a partitioning, but the call has no table argument.")
    order_by = [dataclasses.astuple(key) for key in result.orderBy]
    analysis = {
        "schema": result.schema.json(),
        "single_partition": bool(result.withSinglePartition),
        "partition_by": [key.name for key in result.partitionBy],
        "order_by": [(name, bool(up), bool(up if first is None else first)) for name, up, first in order_by],
        "select": [(column.name, column.alias) for column in result.select],
        "pickled": base64.b64encode(dumps(result)).decode(),
    }
    return json.dumps(analysis)

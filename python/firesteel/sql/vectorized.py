"""Runs functions of pandas and Arrow data. PySpark's own helpers convert values and check results.

Those helpers cost most of a millisecond for each use. So wherever it changes nothing, a whole block is converted and
then sliced into groups, and the results of many groups are converted together.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, groupby, pairwise, repeat
from operator import itemgetter
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark import worker as checks
from pyspark.errors import PySparkValueError
from pyspark.sql.conversion import ArrowBatchTransformer, PandasToArrowConversion
from pyspark.sql.pandas.types import _deduplicate_field_names, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType
from pyspark.util import PythonEvalType as Kind

from firesteel.sql.values import as_schema
from firesteel.sql.worker import BLOCK_ROWS, Call

_ARROW_KINDS = (
    Kind.SQL_MAP_ARROW_ITER_UDF,
    Kind.SQL_GROUPED_MAP_ARROW_UDF,
    Kind.SQL_GROUPED_MAP_ARROW_ITER_UDF,
    Kind.SQL_COGROUPED_MAP_ARROW_UDF,
)
_ITERATOR_KINDS = (
    Kind.SQL_SCALAR_PANDAS_ITER_UDF,
    Kind.SQL_SCALAR_ARROW_ITER_UDF,
    Kind.SQL_GROUPED_AGG_PANDAS_ITER_UDF,
    Kind.SQL_GROUPED_AGG_ARROW_ITER_UDF,
    Kind.SQL_GROUPED_MAP_PANDAS_ITER_UDF,
    Kind.SQL_GROUPED_MAP_ARROW_ITER_UDF,
)
_BLOCK_BYTES = 4 << 20
_MOST_FRAMES = 512

# A table, and for each of its rows whether it starts a group.
Block = tuple[Any, list[bool]]
# Gives a function's arguments for a range of rows.
Slicer = Callable[[int, int], list[Any]]


class ArrowFunction:
    """Converts a function's arguments and results, and sends the results in blocks of a good size."""

    def __init__(self, call: Call) -> None:
        self.call, self.invoke = call, call.positional(call.function)
        self.iterates = call.eval_type in _ITERATOR_KINDS
        self.is_large = call.flag("execution.arrow.useLargeVarTypes")
        self.by_name = call.flag("legacy.execution.pandas.groupedMap.assignColumnsByName", True)
        self.arrow_type = self.to_arrow_type(call.return_type, "UTC")
        self._values: list[Any] = []
        self._rows, self._sink, self._schema, self._writer = 0, pa.BufferOutputStream(), None, None

    def to_arrow_type(self, data_type: DataType, zone: str) -> Any:
        return to_arrow_type(_deduplicate_field_names(data_type), timezone=zone, prefers_large_types=self.is_large)

    def arguments(self, table: Any) -> list[Any]:
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def frame(self, table: Any) -> list[Any]:
        """The whole table as one argument."""
        is_batch = self.iterates or self.call.role["name"] == "Map"
        return [pa.record_batch(self.arguments(table), table.schema) if is_batch else table]

    def slicer(self, table: Any, convert: Callable[[Any], list[Any]]) -> Slicer:
        return lambda start, stop: convert(table.slice(start, stop - start))

    def frames(self, columns: list[Any]) -> Slicer:
        """Slices for a frame of a bounded window, out of its whole partition."""
        return lambda start, stop: [column[start:stop] for column in columns]

    def keys(self, table: Any) -> Callable[[int], tuple[Any, ...]]:
        columns = self.arguments(table)
        return lambda row: tuple(column[row] for column in columns)

    def write(self, table: Any) -> None:
        if self._writer is None or not table.schema.equals(self._schema):
            self._send()
            self._schema, self._writer = table.schema, pa.ipc.new_stream(self._sink, table.schema)
        self._writer.write(table)  # type: ignore[attr-defined]
        self._rows += table.num_rows
        if self._rows >= BLOCK_ROWS or self._sink.tell() >= _BLOCK_BYTES:
            self._send()

    def _send(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self.call.emit(self._sink.getvalue().to_pybytes(), self._rows)
        self._rows, self._sink, self._writer = 0, pa.BufferOutputStream(), None

    def column(self, result: Any) -> Any:
        """A batch of one column, from the results for some rows."""
        schema = pa.schema([("_0", self.arrow_type)])
        return ArrowBatchTransformer.enforce_schema(pa.table([result], ["_0"]), schema)

    def column_of(self, values: list[Any]) -> Any:
        return self.column(pa.array(values))

    def write_value(self, value: Any) -> None:
        self._values.append(value)
        if len(self._values) >= BLOCK_ROWS:
            self._write_values()

    def _write_values(self) -> None:
        # Values of different types would be converted to a common one first, and integers could lose digits.
        for _, alike in groupby(self._values, lambda value: getattr(value, "type", type(value))):
            self.write(self.column_of(list(alike)))
        self._values = []

    def write_frame(self, result: Any) -> None:
        role = self.call.role["name"]
        checks.verify_return_type(result, pa.RecordBatch if self.iterates or role == "Map" else pa.Table)
        if result.num_columns == 0 and result.num_rows == 0:
            return
        schema, by_name = pa.schema(self.arrow_type), self.by_name and role != "Map"
        # Spark lets a function of partitions give any zone, and any names and nullability for nested fields.
        if role == "Map" and result.num_columns == len(schema):
            pairs = zip(result.schema, schema)
            schema = pa.schema(given if _is_like(given.type, wanted.type) else wanted for given, wanted in pairs)
        self.write(ArrowBatchTransformer.enforce_schema(result, schema, arrow_cast=False, reorder_by_name=by_name))

    def flush(self) -> None:
        self._write_values()
        self._send()


def _is_like(given: Any, wanted: Any) -> bool:
    if given.num_fields or wanted.num_fields:
        pairs = ((given.field(index).type, wanted.field(index).type) for index in range(wanted.num_fields))
        return given.id == wanted.id and given.num_fields == wanted.num_fields and all(_is_like(*p) for p in pairs)
    if pa.types.is_timestamp(given) and pa.types.is_timestamp(wanted):
        return bool(given.unit == wanted.unit and bool(given.tz) == bool(wanted.tz))
    return bool(given == wanted or {given, wanted} in _SIZES)


_SIZES = ({pa.string(), pa.large_string()}, {pa.binary(), pa.large_binary()})


def _varies(column: Any) -> bool:
    """Whether slices may differ in dtype from the whole. A null turns integers into floats, for one."""
    is_exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    return bool(pa.types.is_nested(column.type) or (is_exact and column.null_count))


class PandasFunction(ArrowFunction):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._frames: list[Any] = []
        self._layout: object = None
        self._frame_rows = 0

    def _to_pandas(self, table: Any, structs_as_frames: bool) -> list[Any]:
        prefers_extension = self.call.flag("execution.pythonUDF.pandas.preferIntExtensionDtype")
        if not table.num_columns:
            return []
        return ArrowBatchTransformer.to_pandas(
            table, self.call.zone, prefer_int_ext_dtype=prefers_extension, df_for_struct=structs_as_frames
        )

    def arguments(self, table: Any) -> list[Any]:
        return self._to_pandas(table, self.call.role["name"] == "Scalar")

    def frame(self, table: Any) -> list[Any]:
        if not table.num_columns:
            return [pd.DataFrame(index=range(table.num_rows))]
        if self.call.role["name"] == "Map":
            return self._to_pandas(pa.table([table.to_struct_array()], ["_0"]), True)
        return [pd.concat(self.arguments(table), axis=1)]

    def slicer(self, table: Any, convert: Callable[[Any], list[Any]]) -> Slicer:
        if any(map(_varies, table.columns)):
            return super().slicer(table, convert)
        wholes = convert(table)

        def part(start: int, stop: int) -> list[Any]:
            return [whole.iloc[start:stop].reset_index(drop=True) for whole in wholes]

        return part

    def frames(self, columns: list[Any]) -> Slicer:
        return lambda start, stop: [column.iloc[start:stop] for column in columns]

    def keys(self, table: Any) -> Callable[[int], tuple[Any, ...]]:
        if any(map(_varies, table.columns)):
            return lambda row: tuple(column.iloc[0] for column in self.arguments(table.slice(row, 1)))
        columns = [column.array for column in self.arguments(table)]
        return lambda row: tuple(column[row] for column in columns)

    def _to_arrow(self, data: Any, schema: StructType) -> Any:
        return PandasToArrowConversion.convert(
            data,
            schema,
            timezone=self.call.zone,
            safecheck=self.call.safely,
            arrow_cast=True,
            prefers_large_types=self.is_large,
            assign_cols_by_name=self.by_name,
            int_to_decimal_coercion_enabled=self.call.int_to_decimal,
        )

    def column(self, result: Any) -> Any:
        if self.call.role["name"] == "Scalar" and self.iterates:
            checks.verify_pandas_result(result, self.call.return_type, True, truncate_return_schema=True)
        elif isinstance(self.call.return_type, StructType) and not isinstance(result, pd.DataFrame):
            raise PySparkValueError(f"`{self.call.name}` has a struct type, so it must return a pandas.DataFrame.")
        return self._to_arrow([result], StructType([StructField("_0", self.call.return_type)]))

    def column_of(self, values: list[Any]) -> Any:
        return self._to_arrow([pd.Series(values)], StructType([StructField("_0", self.call.return_type)]))

    def write_frame(self, result: Any) -> None:
        checks.verify_return_type(result, pd.DataFrame)
        if (layout := (tuple(result.columns), tuple(result.dtypes))) != self._layout or result.empty:
            is_map = self.call.role["name"] == "Map"
            checks.verify_pandas_result(result, self.call.return_type, self.by_name or is_map, is_map)
            if not len(result):
                return
            self._write_frames()
            self._layout = layout
        self._frame_rows += len(result)
        is_full = self._frame_rows >= BLOCK_ROWS or len(self._frames) >= _MOST_FRAMES or self.call.role["name"] == "Map"
        # The function may change this frame and return it again.
        self._frames.append(result if is_full else result.copy())
        if is_full:
            self._write_frames()

    def _write_frames(self) -> None:
        frames, self._frames, self._frame_rows = self._frames, [], 0
        # Columns of objects may hold different types in different groups, and then convert only apart.
        with suppress(TypeError, ValueError):
            if len(frames) > 1:
                return self.write(self._to_arrow(pd.concat(frames, ignore_index=True), self.call.return_type))
        for frame in frames:
            self.write(self._to_arrow(frame, self.call.return_type))

    def flush(self) -> None:
        self._write_frames()
        super().flush()


def run(calls: list[Call], blocks: Iterator[bytes]) -> None:
    def is_arrow(call: Call) -> bool:
        return call.eval_type in _ARROW_KINDS or call.eval_type >= Kind.SQL_SCALAR_ARROW_UDF

    functions = [ArrowFunction(call) if is_arrow(call) else PandasFunction(call) for call in calls]
    _ROLES[calls[0].role["name"]](functions, read(functions, blocks))
    for function in functions:
        function.flush()


def read(functions: list[ArrowFunction], blocks: Iterator[bytes]) -> Iterator[Block]:
    """All the functions' columns, in the Arrow types that Spark would give them."""
    call, convert = functions[0].call, functions[0].to_arrow_type
    fields = [field for function in functions for field in function.call.schema]
    schema = pa.schema(pa.field(field.name, convert(field.dataType, call.zone), field.nullable) for field in fields)

    for block in blocks:
        table = pa.ipc.open_stream(block).read_all()
        starts = table.column(len(fields)).to_pylist() if call.grouped else [False] * table.num_rows
        yield as_schema(table, schema), starts


def spans(starts: list[bool]) -> Iterator[tuple[int, int]]:
    return pairwise([row for row, is_first in enumerate(starts) if is_first or not row] + [len(starts)])


def _runs(pieces: Iterable[tuple[bool, Any]]) -> Iterator[Iterator[Any]]:
    """Cuts a stream before each piece that starts a group."""
    numbered = accumulate(pieces, lambda last, piece: (last[0] + piece[0], piece[1]))
    return ((piece for _, piece in run) for _, run in groupby(numbered, itemgetter(0)))


def _whole_groups(blocks: Iterator[Block]) -> Iterator[Block]:
    """Joins the blocks over which a large group is spread."""
    for run in _runs((starts[0], (table, starts)) for table, starts in blocks):
        tables, starts = zip(*run)
        whole = tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()
        del tables
        yield whole, list(chain.from_iterable(starts))


def _cut(table: Any, widths: Iterable[int]) -> list[Any]:
    """Neighbouring columns, as tables of these widths."""
    return [table.select(range(start, stop)) for start, stop in pairwise(accumulate(widths, initial=0))]


def _each(functions: list[ArrowFunction], table: Any) -> Iterator[tuple[ArrowFunction, Any]]:
    """Each function, with its own columns."""
    return zip(functions, _cut(table, (len(function.call.schema) for function in functions)))


def _one_or_tuple(arguments: list[Any]) -> Any:
    return arguments[0] if len(arguments) == 1 else tuple(arguments)


def _scalar(functions: list[ArrowFunction], blocks: Iterator[Block]) -> None:
    if functions[0].iterates:
        return _scalar_iterator(functions[0], blocks)
    for table, _ in blocks:
        for function, own in _each(functions, table):
            result = checks.verify_scalar_result(function.invoke(*function.arguments(own)), table.num_rows)
            function.write(function.column(result))


def _scalar_iterator(function: ArrowFunction, blocks: Iterator[Block]) -> None:
    given = 0

    def arguments(block: Block) -> Any:
        nonlocal given
        given += block[0].num_rows
        return _one_or_tuple(function.arguments(block[0]))

    inputs = map(arguments, blocks)
    results = checks.verify_return_type(function.call.function(inputs), Iterator[object])
    limited = checks.verify_output_row_limit(results, lambda: given)
    for result in checks.verify_iter_result_row_count(limited, lambda: given):
        function.write(function.column(result))
    checks.verify_iterator_exhausted(inputs)


def _aggregate(functions: list[ArrowFunction], blocks: Iterator[Block]) -> None:
    def pieces(blocks: Iterator[Block]) -> Iterator[tuple[bool, list[list[Any]]]]:
        for table, starts in blocks:
            slicers = [function.slicer(own, function.arguments) for function, own in _each(functions, table)]
            for start, stop in spans(starts):
                yield starts[start], [slicer(start, stop) for slicer in slicers]

    # Only a lone function can be fed a group a piece at a time.
    streams = len(functions) == 1 and functions[0].iterates
    for run in _runs(pieces(blocks if streams else _whole_groups(blocks))):
        group = run if streams else [next(run)]
        for index, function in enumerate(functions):
            arguments = (piece[index] for piece in group)
            if function.iterates:
                function.write_value(function.call.function(map(_one_or_tuple, arguments)))
            else:
                function.write_value(function.invoke(*next(arguments)))


def _window(functions: list[ArrowFunction], blocks: Iterator[Block]) -> None:
    for table, starts in _whole_groups(blocks):
        for function, own in _each(functions, table):
            invoke = function.invoke
            if function.iterates:
                invoke = lambda *arguments: function.call.function(iter([_one_or_tuple(list(arguments))]))  # noqa: E731
            hidden = 2 * function.call.role["bounded"]
            bounds, own = _cut(own, [hidden, own.num_columns - hidden])
            frames, slicer = list(zip(*bounds.to_pydict().values())), function.slicer(own, function.arguments)
            for start, stop in spans(starts):
                if frames:
                    frame = function.frames(slicer(start, stop))
                    results: Iterable[Any] = (invoke(*frame(end - length, end)) for end, length in frames[start:stop])
                else:
                    results = repeat(invoke(*slicer(start, stop)), stop - start)
                for result in results:
                    function.write_value(result)


def _map(functions: list[ArrowFunction], blocks: Iterator[Block]) -> None:
    function = functions[0]
    results = function.invoke(function.frame(table)[0] for table, _ in blocks)
    for result in results if isinstance(results, Iterable) else checks.verify_return_type(results, Iterator[object]):
        function.write_frame(result)


def _keys(function: ArrowFunction, table: Any, frames: int) -> Callable[[int], list[Any]]:
    """Gives the arguments that come before the frames: the key of the group at a row, if the function takes it."""
    if len(inspect.getfullargspec(function.call.function).args) == frames:
        return lambda row: []
    key = function.keys(table)
    return lambda row: [key(row)]


def _groups(functions: list[ArrowFunction], blocks: Iterator[Block]) -> None:
    function, count = functions[0], functions[0].call.role["keys"]

    def pieces() -> Iterator[tuple[bool, list[Any]]]:
        for table, starts in blocks if function.iterates else _whole_groups(blocks):
            keys, columns = _cut(table, [count, table.num_columns - count])
            key, frame = _keys(function, keys, 1), function.slicer(columns, function.frame)
            for start, stop in spans(starts):
                yield starts[start], key(start) + frame(start, stop)

    if not function.iterates:
        for _, arguments in pieces():
            function.write_frame(function.invoke(*arguments))
        return
    for run in _runs(pieces()):
        *key, first = next(run)
        for result in function.invoke(*key, chain([first], map(itemgetter(-1), run))):
            function.write_frame(result)


def _cogroups(functions: list[ArrowFunction], blocks: Iterator[Block]) -> None:
    function, role = functions[0], functions[0].call.role
    for table, starts in _whole_groups(blocks):
        widths = [role["keys"], 1, role["left"]]
        keys, sides, left, right = _cut(table, [*widths, table.num_columns - sum(widths)])
        key, is_right = _keys(function, keys, 2), sides.column(0).to_numpy()
        lefts = function.slicer(left.filter(~is_right), function.frame)
        rights = function.slicer(right.filter(is_right), function.frame)
        rights_before = [0, *is_right.cumsum().tolist()]
        for start, stop in spans(starts):
            first, last = rights_before[start], rights_before[stop]
            function.write_frame(function.invoke(*key(start), *lefts(start - first, stop - last), *rights(first, last)))


_ROLES = {
    "Scalar": _scalar,
    "Aggregate": _aggregate,
    "Window": _window,
    "Map": _map,
    "Groups": _groups,
    "Cogroups": _cogroups,
}

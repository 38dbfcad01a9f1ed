"""GroupedData's shorthands, and its checks."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import Any

from pyspark.errors.exceptions.connect import AnalysisException, UnsupportedOperationException
from pyspark.sql.connect import functions
from pyspark.sql.connect.group import GroupedData
from pyspark.sql.types import NumericType

from firesteel.errors import unsupported
from firesteel.sql.classic import error, overrides

_SYNONYMS = {"average": "avg", "mean": "avg", "size": "count", "std": "stddev"}
_BITS = 0xFFFF_FFFF

setattr(GroupedData, "session", property(lambda grouped: grouped._df.sparkSession))  # noqa: B010


def _java_hash(text: str) -> int:
    return reduce(lambda code, unit: (31 * code + unit) & _BITS, memoryview(text.encode("utf-16")).cast("H")[1:], 0)


def _scala_hash(text: str) -> int:
    code = _java_hash(text)
    code = (code + ~(code << 9)) & _BITS
    code = (code ^ code >> 14) * 17 & _BITS
    return code ^ code >> 10


def _trie_order(names: list[str], shift: int = 0) -> list[str]:
    """Scala's HashMap branches on five bits at a time, and lists a node's own keys before its subtrees."""
    if len(names) == 1 or shift > 30:
        return names
    slots = defaultdict(list)
    for name in names:
        slots[_scala_hash(name) >> shift & 31].append(name)
    in_order = sorted(slots, key=lambda slot: (len(slots[slot]) > 1, slot))
    return [name for slot in in_order for name in _trie_order(slots[slot], shift + 5)]


def _map_order(keys: Iterable[str]) -> list[str]:
    """Spark passes a dict through a Java HashMap and then a Scala Map, and scripts rely on the columns' order."""
    names = sorted(keys, key=lambda name: (_java_hash(name) ^ _java_hash(name) >> 16) & 15)
    return names if len(names) <= 4 else _trie_order(names)


@overrides(GroupedData)
def agg(old: Any, grouped: GroupedData, *exprs: Any) -> Any:
    if len(exprs) != 1 or not isinstance(exprs[0], dict):
        return old(grouped, *exprs)
    chosen = {name: exprs[0][name] for name in _map_order(exprs[0])}
    return old(grouped, {name: _SYNONYMS.get(function.lower(), function) for name, function in chosen.items()})


@overrides(GroupedData)
def _numeric_agg(old: Any, grouped: GroupedData, function: str, cols: list[str]) -> Any:
    """The client knows neither qualified names nor that case does not matter."""
    if not cols:
        return old(grouped, function, cols)
    for field in grouped._df.select(cols).schema:
        if not isinstance(field.dataType, NumericType):
            message = f"`{field.name}` is not numeric. Use agg for other types."
            raise error(AnalysisException, "_LEGACY_ERROR_TEMP_1323", None, message)
    return grouped.agg(*(functions.call_function(function, name) for name in cols))


@overrides(GroupedData)
def pivot(_: Any, grouped: GroupedData, pivot_col: Any, values: Any = None) -> GroupedData:
    if grouped._group_type == "pivot":
        raise error(UnsupportedOperationException, "REPEATED_CLAUSE", "42614", "A grouping can have only one pivot.")
    if grouped._group_type != "groupby":
        message = "Only groupBy can have a pivot."
        raise error(UnsupportedOperationException, "UNSUPPORTED_FEATURE.PIVOT_AFTER_GROUP_BY", "0A000", message)
    if values is not None and not len(values):
        raise unsupported("a pivot on an empty list of values. Leave out the pivot.")
    column = grouped._df[pivot_col] if isinstance(pivot_col, str) else functions.builtin._to_col(pivot_col)
    return type(grouped)(grouped._df, "pivot", grouped._grouping_cols, column, values and list(values))

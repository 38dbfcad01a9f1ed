"""Which Python values can be literals, the names of the columns that operators make, and how they print."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.errors import IllegalArgumentException
from pyspark.errors.exceptions.connect import SparkRuntimeException
from pyspark.sql.connect import column, functions
from pyspark.sql.connect.column import Column
from pyspark.sql.connect.expressions import (
    CaseWhen,
    LiteralExpression,
    UnresolvedExtractValue,
    UnresolvedFunction,
    UnresolvedStar,
)
from pyspark.sql.types import _from_numpy_type
from pyspark.sql.utils import get_lit_sql_str

from firesteel.sql.classic import error, overrides

_SYMBOLS = {"==": "=", "not": "!"}


def _refuse_collection(value: object) -> None:
    if isinstance(value, list | tuple | set | dict):
        message = f"A {type(value).__name__} cannot be a literal here. Use array, create_map or struct, or isin."
        raise error(SparkRuntimeException, "UNSUPPORTED_FEATURE.LITERAL_TYPE", "0A000", message)


@overrides(LiteralExpression)
def _from_value(old: Any, value: Any) -> Any:
    if not isinstance(value, list):
        _refuse_collection(value)
    return old(value.item() if isinstance(value, np.generic) else value)


@overrides(functions)
def lit(old: Any, col: Any) -> Any:
    """Only here does a NumPy number keep its width."""
    if isinstance(col, list) and not any(isinstance(element, Column) for element in col):
        return functions.array(*map(functions.lit, col))
    if isinstance(col, np.number) and (data_type := _from_numpy_type(col.dtype)):
        return old(col).cast(data_type).alias(str(col))
    return old(col)


@overrides(column)
def _bin_op(old: Any, name: str, own: Column, other: Any, reverse: bool = False) -> Any:
    _refuse_collection(other)
    # `1 + a` is named `(a + 1)`.
    return old(name, own, Column(column._to_expr(other)), reverse and name not in ("+", "*"))


@overrides(Column)
def __eq__(_: Any, own: Column, other: Any) -> Any:
    return column._bin_op("==", own, other)


@overrides(LiteralExpression)
def __repr__(old: Any, literal: Any) -> Any:
    if isinstance(literal._value, str):
        return get_lit_sql_str(literal._value)
    return old(literal).lower() if isinstance(literal._value, bool) else old(literal)


_reprs: dict[type, Callable[[Any], str]] = {
    UnresolvedExtractValue: lambda own: f"{own._child}[{own._extraction}]",
    UnresolvedFunction: lambda own: f"{_SYMBOLS.get(own._name, own._name)}({', '.join(map(str, own._args))})",
    UnresolvedStar: lambda own: own._unparsed_target or "*",
}
for _class, _repr in _reprs.items():
    setattr(_class, "__repr__", _repr)  # noqa: B010


def _continued(own: Column) -> Column:
    if not isinstance(own._expr, CaseWhen) or own._expr._else_value is not None:
        raise IllegalArgumentException("`when` and `otherwise` must come straight after a `when`.")
    return own


@overrides(Column)
def when(old: Any, own: Column, condition: Column, value: Any) -> Any:
    return old(_continued(own), condition, value)


@overrides(Column)
def otherwise(old: Any, own: Column, value: Any) -> Any:
    return old(_continued(own), value)

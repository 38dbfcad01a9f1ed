"""The members of DataFrame that the client lacks, or whose arguments it reads otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from pyspark.errors import PySparkTypeError
from pyspark.sql import Column, SQLContext
from pyspark.sql.connect import functions
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.plan import HtmlString, NAFill

from firesteel.sql import bridge
from firesteel.sql.classic import overrides

_frame: Any = DataFrame
_frame.rdd = property(bridge.rdd)
_frame._sc = property(lambda frame: frame.sparkSession.sparkContext)
_frame.sql_ctx = property(lambda frame: SQLContext(frame._sc, frame.sparkSession))
_frame.__reduce__ = lambda frame: frame.sparkSession.__reduce__()
_frame.foreach = bridge.foreach
_frame.foreachPartition = bridge.foreachPartition
_frame.toLocalIterator = bridge.toLocalIterator
# Scripts change `df.schema` in place, and then pass it to `createDataFrame`.
_frame.schema = cached_property(_frame.schema.fget)
_frame.schema.__set_name__(DataFrame, "schema")
_frame._merge_cached_schema = lambda frame, other: None
# The client remembers these answers for ever, and with them the DataFrame and its data.
for _name in "inputFiles", "isEmpty", "isLocal", "semanticHash":
    setattr(DataFrame, _name, getattr(DataFrame, _name).__wrapped__)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _is_empty(subset: object) -> bool:
    """The protocol takes an empty list of columns to mean all of them."""
    return isinstance(subset, list | tuple) and not subset


@overrides(DataFrame)
def fillna(old: Any, frame: DataFrame, value: Any, subset: Any = None) -> Any:
    if not isinstance(value, dict):
        return frame if _is_empty(subset) else old(frame, value, subset)
    values = {name: _plain(each) for name, each in value.items()}
    if len(values) == 1 and all(isinstance(each, int | float | str) for each in values.values()):
        # The protocol takes a lone value to be for columns of its own type only, where that of a dict is cast.
        return DataFrame(NAFill(frame._plan, [*values] * 2, [*values.values()] * 2), frame._session)
    return old(frame, values) if values else frame


@overrides(DataFrame)
def dropna(old: Any, frame: DataFrame, how: str = "any", thresh: int | None = None, subset: Any = None) -> Any:
    if _is_empty(subset):
        return frame.filter(functions.lit(how == "any" if thresh is None else thresh <= 0))
    return old(frame, how or "all", _plain(thresh), subset)


@overrides(DataFrame)
def replace(old: Any, frame: DataFrame, *args: Any, **kwargs: Any) -> Any:
    replaced = old(frame, *args, **kwargs)
    return frame if _is_empty(replaced._plan.cols) else replaced


@overrides(DataFrame)
def filter(old: Any, frame: DataFrame, condition: Any) -> Any:
    if not isinstance(condition, str | Column):
        given = {"arg_name": "condition", "expected_type": "Column or str", "arg_type": type(condition).__name__}
        raise PySparkTypeError(errorClass="NOT_EXPECTED_TYPE", messageParameters=given)
    return old(frame, condition)


@overrides(DataFrame)
def agg(_: Any, frame: DataFrame, *exprs: Any) -> Any:
    return frame.groupBy().agg(*exprs)


@overrides(DataFrame)
def summary(old: Any, frame: DataFrame, *statistics: Any) -> Any:
    return old(frame, *(statistics[0] if len(statistics) == 1 and isinstance(statistics[0], list) else statistics))


@overrides(DataFrame)
def withColumns(old: Any, frame: DataFrame, colsMap: Any) -> Any:
    if isinstance(colsMap, dict):
        colsMap = {name: functions.builtin._to_col(value) for name, value in colsMap.items()}
    return frame if colsMap == {} else old(frame, colsMap)


@overrides(DataFrame)
def withWatermark(_: Any, frame: DataFrame, eventTime: str, delayThreshold: str) -> DataFrame:
    """Only a stream has late rows."""
    frame.select(eventTime)
    return frame


@overrides(DataFrame)
def printSchema(_: Any, frame: DataFrame, level: int | None = None) -> None:
    client = frame.sparkSession.client
    print(client._analyze("tree_string", plan=frame._plan.to_proto(client), level=level).tree_string)


@overrides(DataFrame)
def _repr_html_(old: Any, frame: DataFrame) -> Any:
    """Only a notebook asks for this, so it shows rows unless the setting forbids that."""
    conf, prefix = frame.sparkSession.conf, "spark.sql.repl.eagerEval."
    if conf.get(prefix + "enabled", None) is not None:
        return old(frame)
    if not frame.columns:
        return None
    rows, width = (int(conf.get(prefix + name) or 0) for name in ("maxNumRows", "truncate"))
    table = DataFrame(HtmlString(frame._plan, rows, width), frame._session)._to_table()[0][0][0].as_py()
    # Jupyter would otherwise typeset what lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'


@overrides(DataFrame)
def to(old: Any, frame: DataFrame, schema: Any) -> Any:
    """A column that cannot be null stays so, whatever `schema` says."""
    result = old(frame, schema)
    result._cached_schema = None
    return result


@contextmanager
def _active(session: Any) -> Iterator[None]:
    """The client gives a checkpoint to the active session, whichever one made it."""
    local = type(session)._active_session
    before, local.session = getattr(local, "session", None), session
    try:
        yield
    finally:
        local.session = before


@overrides(DataFrame)
def checkpoint(old: Any, frame: DataFrame, *args: Any, **kwargs: Any) -> Any:
    with _active(frame.sparkSession):
        return old(frame, *args, **kwargs)


@overrides(DataFrame)
def localCheckpoint(old: Any, frame: DataFrame, *args: Any, **kwargs: Any) -> Any:
    with _active(frame.sparkSession):
        return old(frame, *args, **kwargs)


@overrides(DataFrame)
def toJSON(old: Any, frame: DataFrame, use_unicode: bool = True) -> Any:
    if frame.sparkSession.conf.get("spark.sql.pyspark.toJSON.returnDataFrame") == "true":
        return old(frame)
    return old(frame).rdd.map(lambda row: row[0] if use_unicode else row[0].encode())

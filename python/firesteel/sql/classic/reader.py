"""`spark.read`, which looks for its source at once and can parse an RDD."""

from typing import Any

from pyspark import RDD
from pyspark.sql.connect.readwriter import DataFrameReader

from firesteel.sql.classic import overrides


@overrides(DataFrameReader)
def _df(old: Any, reader: Any, plan: Any) -> Any:
    """Scripts catch a missing file here."""
    frame = old(reader, plan)
    # In Python 3.11 the cached `schema` has one lock for all frames, so threads would wait for each other.
    _ = frame._schema
    return frame


@overrides(DataFrameReader)
def table(old: Any, reader: Any, tableName: str) -> Any:
    """The DataFrame keeps its meaning if the view is replaced."""
    old(reader, tableName)  # It has now been checked to be nothing but a name.
    return reader._client.sql(f"TABLE {tableName}")


@overrides(DataFrameReader)
def csv(old: Any, reader: Any, path: Any, *args: Any, **options: Any) -> Any:
    return old(reader, _strings(reader, path), *args, **options)


@overrides(DataFrameReader)
def json(old: Any, reader: Any, path: Any, *args: Any, **options: Any) -> Any:
    return old(reader, _strings(reader, path), *args, **options)


@overrides(DataFrameReader)
def xml(old: Any, reader: Any, path: Any, *args: Any, **options: Any) -> Any:
    return old(reader, _strings(reader, path), *args, **options)


@overrides(DataFrameReader)
def jdbc(old: Any, reader: Any, *args: Any, **options: Any) -> Any:
    """No predicates mean no rows, but the protocol cannot tell them from none given."""
    predicates = args[6] if len(args) > 6 else options.get("predicates")
    frame = old(reader, *args, **options)
    return frame.limit(0) if predicates == [] else frame


def _strings(reader: Any, source: Any) -> Any:
    """An RDD becomes the DataFrame of strings that the client can send."""
    if not isinstance(source, RDD):
        return source
    strings = source.map(lambda record: record.decode() if isinstance(record, bytes) else str(record))
    return reader._client.createDataFrame(strings, "string", verifySchema=False)

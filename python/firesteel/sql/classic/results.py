"""A DataFrame's rows as Python objects, pandas or Arrow."""

from typing import Any

import pyarrow as pa
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.pandas.conversion import PandasConversionMixin

from firesteel.sql import values, worker
from firesteel.sql.classic import overrides


@overrides(DataFrame)
def collect(_: Any, frame: DataFrame) -> Any:
    table, schema = frame._to_table()
    blocks = (values.encode_table(batch) for batch in table.to_batches() if batch.num_rows)
    return list(worker.decode_rows(schema or frame.schema, blocks))


def _collect_as_arrow(frame: DataFrame, empty_list_if_zero_records: bool = True, **_: bool) -> Any:
    table = frame._to_table()[0]
    if table.num_rows or empty_list_if_zero_records:
        return table.to_batches()
    return [pa.RecordBatch.from_pylist([], table.schema)]


# The classic conversions need nothing of the JVM but the batches and `SparkSession._jconf`.
_frame: Any = DataFrame
_frame._collect_as_arrow = _collect_as_arrow
_frame._to_pandas, _frame.toArrow = PandasConversionMixin._to_pandas, PandasConversionMixin.toArrow

"""PySpark's `RDD`. Its methods are in a chain of base classes, one family to a file, starting from `lineage`."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from firesteel._native import portable_hash
from firesteel.core.lineage import Partitioner
from firesteel.core.statistics import Statistics

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["RDD", "Partitioner", "portable_hash"]

T_co = TypeVar("T_co", covariant=True)


class RDD(Statistics, Generic[T_co]):
    """A resilient distributed dataset: a lazy, partitioned collection that is recomputed if parts of it are lost."""

    __module__ = "pyspark.core.rdd"

    def saveAsTextFile(self, path: str, compressionCodecClass: str | None = None) -> None:
        """Write a new directory with a file for each partition. If the job fails, nothing is written."""
        self._to_blocks(_lines).save(str(path), compressionCodecClass)

    def toDF(self, schema: Any = None, sampleRatio: float | None = None) -> "DataFrame":
        from pyspark.sql import SparkSession

        return SparkSession.builder.getOrCreate().createDataFrame(self, schema, sampleRatio)  # type: ignore[call-overload,no-any-return]


def _lines(records: Iterator[Any]) -> Iterator[tuple[bytes, int]]:
    while chunk := list(islice(records, 1024)):
        yield "".join([f"{x.decode() if isinstance(x, bytes) else x!s}\n" for x in chunk]).encode(), len(chunk)

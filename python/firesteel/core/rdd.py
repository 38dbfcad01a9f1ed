"""PySpark's `RDD`. Its methods are in a chain of base classes, one family to a file, starting from `lineage`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from firesteel import pickling, pipeline
from firesteel._native import Blocks, portable_hash
from firesteel.core.jvm import refusal
from firesteel.core.lineage import Partitioner
from firesteel.core.statistics import BoundedFloat, Statistics
from firesteel.errors import unsupported

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["RDD", "BoundedFloat", "Partitioner", "PipelinedRDD", "RDDBarrier", "portable_hash"]

T_co = TypeVar("T_co", covariant=True)

_CURE = "Use saveAsTextFile, saveAsPickleFile or toDF().write."


class RDD(Statistics, Generic[T_co]):
    """A resilient distributed dataset: a lazy, partitioned collection that is recomputed if parts of it are lost."""

    __module__ = "pyspark.core.rdd"

    def saveAsTextFile(self, path: str, compressionCodecClass: str | None = None) -> None:
        """Write a new directory with a file for each partition. If the job fails, nothing is written."""
        self._save(self._to_blocks(partial(_lines, _text)), path, compressionCodecClass)

    def saveAsPickleFile(self, path: str, batchSize: int = 10) -> None:
        """As `saveAsTextFile`, in a format that `pickleFile` reads here and in Spark. Batches are sized for speed."""
        self._save(self._to_blocks(_pickles).to_object_files(), path, None)

    def _save(self, blocks: Blocks, path: str, codec: str | None) -> None:
        self.ctx._call_sites.here().run(blocks.save, str(path), codec)

    def pipe(self, command: str, env: dict[str, str] | None = None, checkCode: bool = False) -> "RDD[str]":
        """Send each partition through a command, a line for each record. No shell reads the command."""
        import shlex

        lines = self._to_blocks(partial(_lines, _one_line))
        output = lines.pipe(shlex.split(command), list((env or {}).items()), checkCode)
        return self._from_blocks(self.ctx, output, pipeline.decode_lines, "pipe")

    def barrier(self) -> "RDDBarrier":
        return RDDBarrier(self)

    def toDF(self, schema: Any = None, sampleRatio: float | None = None) -> "DataFrame":
        from pyspark.sql import SparkSession

        session: Any = SparkSession.builder.getOrCreate()
        frame: DataFrame = session.createDataFrame(self, schema, sampleRatio)
        return frame

    def withResources(self, profile: object) -> "RDD[T_co]":
        raise unsupported("resource profiles. Every task has one core.")

    def getResourceProfile(self) -> None:
        return None

    saveAsSequenceFile = refusal("saveAsSequenceFile", _CURE)
    saveAsHadoopFile = refusal("saveAsHadoopFile", _CURE)
    saveAsHadoopDataset = refusal("saveAsHadoopDataset", _CURE)
    saveAsNewAPIHadoopFile = refusal("saveAsNewAPIHadoopFile", _CURE)
    saveAsNewAPIHadoopDataset = refusal("saveAsNewAPIHadoopDataset", _CURE)


PipelinedRDD = RDD


class RDDBarrier:
    """Makes a stage whose tasks start together, can wait for each other, and are all retried if one fails."""

    __module__ = "pyspark.core.rdd"

    def __init__(self, rdd: RDD[Any]) -> None:
        self.rdd = rdd

    def mapPartitions(
        self, f: Callable[[Iterator[Any]], Iterable[Any]], preservesPartitioning: bool = False
    ) -> RDD[Any]:
        return self.mapPartitionsWithIndex(lambda _, records: f(records), preservesPartitioning)

    def mapPartitionsWithIndex(
        self, f: Callable[[int, Iterator[Any]], Iterable[Any]], preservesPartitioning: bool = False
    ) -> RDD[Any]:
        mapped = self.rdd.mapPartitionsWithIndex(f, preservesPartitioning)
        mapped._is_barrier = True
        return mapped


def _text(record: object) -> str:
    return record.decode() if isinstance(record, bytes) else str(record)


def _one_line(record: object) -> str:
    return str(record).rstrip("\n")


def _lines(text: Callable[[object], str], records: Iterator[Any]) -> Iterator[tuple[bytes, int]]:
    while lines := [text(record) for record in islice(records, 1024)]:
        yield ("\n".join(lines) + "\n").encode(), len(lines)


def _pickles(records: Iterator[Any]) -> Iterator[tuple[bytes, int]]:
    count = 1
    while batch := list(islice(records, count)):
        yield (pickled := pickling.dumps(batch)), len(batch)
        count = max(1, min(4 * count, count * (128 << 10) // len(pickled)))

"""The part of `SparkContext` that makes RDDs. A path may be files, directories or globs, separated by commas."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from firesteel import _native, pickling, pipeline
from firesteel.core.jobs import Jobs
from firesteel.core.jvm import refusal
from firesteel.core.lineage import Lineage, check_partitions
from firesteel.core.rdd import RDD

if TYPE_CHECKING:
    from firesteel.core.context import SparkContext

T = TypeVar("T")

_CURE = "Use textFile, binaryFiles, pickleFile or spark.read."


class Sources(Jobs):
    @property
    def defaultParallelism(self) -> int:
        return self._native.default_parallelism

    @property
    def defaultMinPartitions(self) -> int:
        return min(self.defaultParallelism, 2)

    def _leaf(self, operator: str, source: Callable[[], _native.Blocks], decode: pipeline.Decoder) -> RDD[Any]:
        return RDD._leaf(cast("SparkContext", self), operator, source, decode)

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        count = check_partitions(self.defaultParallelism if numSlices is None else int(numSlices))
        if isinstance(c, range):
            bounds = [[(part.start, part.stop, part.step)] for part in map(c.__getitem__, _cuts(len(c), count, 1))]
            return self._from_slices("parallelize", bounds, pipeline.decode_ranges)
        records = c if isinstance(c, list | tuple) else list(c)
        cuts = cut(len(records), count)
        return self._from_slices("parallelize", map(records.__getitem__, cuts), pipeline.decode_records)

    def _from_slices(self, operator: str, slices: Iterable[Sequence[Any]], decode: pipeline.Decoder) -> RDD[Any]:
        pickling.forget_classes()
        blocks = self._native.parallelize([(_native.encode(part), len(part)) for part in slices])
        return self._leaf(operator, lambda: blocks, decode)

    def range(self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None) -> RDD[int]:
        return self.parallelize(range(0, start, step) if end is None else range(start, end, step), numSlices)

    def emptyRDD(self) -> RDD[Any]:
        return self._from_slices("emptyRDD", [], pipeline.decode_records)

    def textFile(self, name: str, minPartitions: int | None = None, use_unicode: bool = True) -> RDD[Any]:
        """The lines of UTF-8 files, which may be compressed."""
        partitions = minPartitions or self.defaultMinPartitions
        source = partial(self._native.text_file, str(name), partitions, self._invalid_text(use_unicode))
        decode = pipeline.decode_lines if use_unicode else pipeline.decode_byte_lines
        return self._leaf("textFile", source, decode).setName(str(name))

    def _invalid_text(self, use_unicode: bool) -> str:
        """What becomes of bytes that are no text. A session's setting wins over the context's."""
        sessions = sys.modules.get("firesteel.sql.session")
        session = sessions and sessions.Session._default_session
        conf = session.conf if session else cast("SparkContext", self).getConf()
        if conf.get("spark.firesteel.sparkDefaults", "false").strip().lower() == "true":
            return "replace"
        return "refuse" if use_unicode else "keep"

    def wholeTextFiles(self, path: str, minPartitions: int | None = None, use_unicode: bool = True) -> RDD[Any]:
        """Each file's URL and text."""
        files = self._whole_files("wholeTextFiles", path, minPartitions, self._invalid_text(use_unicode))
        return files.mapValues(bytes.decode) if use_unicode else files.map(lambda file: (file[0].encode(), file[1]))

    def binaryFiles(self, path: str, minPartitions: int | None = None) -> RDD[tuple[str, bytes]]:
        """Each file's URL and bytes."""
        return self._whole_files("binaryFiles", path, minPartitions, None)

    def _whole_files(self, operator: str, path: str, partitions: int | None, errors: str | None) -> RDD[Any]:
        source = partial(self._native.whole_files, str(path), partitions or self.defaultMinPartitions, errors)
        return self._leaf(operator, source, pipeline.decode_files)

    def binaryRecords(self, path: str, recordLength: int) -> RDD[bytes]:
        source = partial(self._native.binary_records, str(path), recordLength)
        return self._leaf("binaryRecords", source, partial(pipeline.decode_fixed, recordLength))

    def pickleFile(self, name: str, minPartitions: int | None = None) -> RDD[Any]:
        """What `saveAsPickleFile` wrote, here or in Spark, with a partition for each file."""
        return self._leaf("pickleFile", partial(self._native.object_file, str(name)), pipeline.decode_pickles)

    def union(self, rdds: Sequence[Lineage]) -> RDD[Any]:
        """Inputs that are all partitioned alike stay so. Otherwise their partitions follow one another."""
        partitioner = rdds[0].partitioner if all(rdd.partitioner == rdds[0].partitioner for rdd in rdds) else None
        inputs = [rdd._blocks() for rdd in rdds]
        if len({decode for _, decode in inputs}) > 1:
            same = pipeline.decode_records
            inputs = [
                (b if d is same else rdd._compile(pipeline.records_sink), same) for rdd, (b, d) in zip(rdds, inputs)
            ]
        blocks = self._native.union([blocks for blocks, _ in inputs], partitioner is not None)
        return RDD._from_blocks(cast("SparkContext", self), blocks, inputs[0][1], "union", partitioner)

    sequenceFile = refusal("sequenceFile", _CURE)
    hadoopFile = refusal("hadoopFile", _CURE)
    hadoopRDD = refusal("hadoopRDD", _CURE)
    newAPIHadoopFile = refusal("newAPIHadoopFile", _CURE)
    newAPIHadoopRDD = refusal("newAPIHadoopRDD", _CURE)


def cut(length: int, count: int) -> Iterator[slice]:
    """Spark deals out whole batches, which decides where the partitions of a list are cut."""
    return _cuts(length, count, max(1, min(length // count, 1024)))


def _cuts(length: int, count: int, batch: int) -> Iterator[slice]:
    batches = -(-length // batch)
    return itertools.starmap(slice, itertools.pairwise(i * batches // count * batch for i in range(count + 1)))

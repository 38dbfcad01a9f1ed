"""RDD transformations that need no shuffle."""

import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, count, pairwise, zip_longest
from typing import TYPE_CHECKING, Any

from firesteel import _native
from firesteel.core.lineage import Lineage, check_partitions

if TYPE_CHECKING:
    from firesteel.core.rdd import RDD

Function = Callable[[Any], Any]


class Transformations(Lineage):
    def map(self, f: Function, preservesPartitioning: bool = False) -> "RDD[Any]":
        return self._each("map", f, preservesPartitioning)

    def flatMap(self, f: Callable[[Any], Iterable[Any]], preservesPartitioning: bool = False) -> "RDD[Any]":
        return self._each("flatMap", f, preservesPartitioning)

    def filter(self, f: Function) -> "RDD[Any]":
        return self._each("filter", f, keep_partitioner=True)._with_distinct_keys(self._has_distinct_keys)

    def keyBy(self, f: Function) -> "RDD[Any]":
        return self._each("keyBy", f)

    def keys(self) -> "RDD[Any]":
        return self._each("keys")

    def values(self) -> "RDD[Any]":
        return self._each("values")

    def mapValues(self, f: Function) -> "RDD[Any]":
        return self._each("mapValues", f, keep_partitioner=True)._with_distinct_keys(self._has_distinct_keys)

    def flatMapValues(self, f: Callable[[Any], Iterable[Any]]) -> "RDD[Any]":
        return self._each("flatMapValues", f, keep_partitioner=True)

    def mapPartitions(
        self, f: Callable[[Iterator[Any]], Iterable[Any]], preservesPartitioning: bool = False
    ) -> "RDD[Any]":
        return self._streams("mapPartitions", partial(_on_partition, f), keep_partitioner=preservesPartitioning)

    def mapPartitionsWithIndex(
        self, f: Callable[[int, Iterator[Any]], Iterable[Any]], preservesPartitioning: bool = False
    ) -> "RDD[Any]":
        return self._streams("mapPartitionsWithIndex", partial(_with_index, f), keep_partitioner=preservesPartitioning)

    def mapPartitionsWithSplit(
        self, f: Callable[[int, Iterator[Any]], Iterable[Any]], preservesPartitioning: bool = False
    ) -> "RDD[Any]":
        warnings.warn("mapPartitionsWithSplit is now called mapPartitionsWithIndex", FutureWarning, stacklevel=2)
        return self.mapPartitionsWithIndex(f, preservesPartitioning)

    def glom(self) -> "RDD[Any]":
        """Each partition as one list."""
        return self._streams("glom", lambda _, records: [list(records)])

    def union(self, other: "RDD[Any]") -> "RDD[Any]":
        return self.ctx.union([self, other])

    def __add__(self, other: "RDD[Any]") -> "RDD[Any]":
        return self.union(other) if isinstance(other, Lineage) else NotImplemented

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> "RDD[Any]":
        """Join neighbouring partitions or, with `shuffle`, deal the records out evenly."""
        check_partitions(numPartitions)
        if shuffle:
            numbered = self._streams("repartition", lambda index, records: zip(count(index), records))
            return numbered.partitionBy(numPartitions).values()
        blocks, decode = self._blocks()
        return self._from_blocks(self.ctx, blocks.coalesce(numPartitions), decode, "coalesce")

    def repartition(self, numPartitions: int) -> "RDD[Any]":
        return self.coalesce(numPartitions, shuffle=True)

    def cartesian(self, other: "RDD[Any]") -> "RDD[Any]":
        (left, decode_left), (right, decode_right) = self._blocks(), other._blocks()
        left, right = left.cartesian(right)
        return self._from_blocks(self.ctx, left, decode_left, "repeat")._streams(
            "cartesian", _product, self._from_blocks(self.ctx, right, decode_right, "repeat")
        )

    def zip(self, other: "RDD[Any]") -> "RDD[Any]":
        """Pair records by position. Both RDDs must have as many partitions, and as many records in each."""
        if self.getNumPartitions() != other.getNumPartitions():
            raise ValueError("Can only zip with RDD which has the same number of partitions")
        return self._frozen()._streams("zip", _zip, other._frozen())

    def zipWithIndex(self) -> "RDD[Any]":
        """Number the records in order. This runs a job to count them, if there are several partitions."""
        starts = list(accumulate(self._counts(range(self.getNumPartitions() - 1)), initial=0))
        return self._streams("zipWithIndex", lambda index, records: zip(records, count(starts[index])))

    def zipWithUniqueId(self) -> "RDD[Any]":
        step = self.getNumPartitions()
        return self._streams("zipWithUniqueId", lambda index, records: zip(records, count(index, step)))

    def _counts(self, partitions: Iterable[int] | None = None) -> list[int]:
        return self._summarise(_native.count, partitions)

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> "RDD[Any]":
        from pyspark.rddsampler import RDDSampler

        if not fraction >= 0:
            raise ValueError(f"The fraction must not be negative, but is {fraction}.")
        return self.mapPartitionsWithIndex(RDDSampler(withReplacement, fraction, seed).func, True)

    def sampleByKey(self, withReplacement: bool, fractions: dict[Any, float], seed: int | None = None) -> "RDD[Any]":
        from pyspark.rddsampler import RDDStratifiedSampler

        if not all(fraction >= 0 for fraction in fractions.values()):
            raise ValueError(f"No fraction may be negative, but they are {fractions}.")
        return self.mapPartitionsWithIndex(RDDStratifiedSampler(withReplacement, fractions, seed).func, True)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> "list[RDD[Any]]":
        from pyspark.rddsampler import RDDRangeSampler

        total = float(sum(weights))
        if not all(weight >= 0 for weight in weights) or not total > 0:
            raise ValueError(f"The weights must not be negative or all zero, but are {weights}.")
        seed = random.randint(0, sys.maxsize) if seed is None else seed
        ranges = pairwise(accumulate((weight / total for weight in weights), initial=0.0))
        return [self.mapPartitionsWithIndex(RDDRangeSampler(low, high, seed).func, True) for low, high in ranges]


def _on_partition(f: Callable[[Iterator[Any]], Iterable[Any]], index: int, records: Iterable[Any]) -> Iterable[Any]:
    return f(iter(records))


def _with_index(f: Callable[[int, Iterator[Any]], Iterable[Any]], index: int, records: Iterable[Any]) -> Iterable[Any]:
    return f(index, iter(records))


def _product(index: int, left: Iterable[Any], right: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    right = list(right)
    return ((a, b) for a in left for b in right)


def _zip(index: int, left: Iterable[Any], right: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    end = object()
    for a, b in zip_longest(left, right, fillvalue=end):
        if a is end or b is end:
            raise ValueError("Can only zip RDDs with same number of elements in each partition")
        yield a, b

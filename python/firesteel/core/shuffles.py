"""RDD transformations that bring equal keys together. The hashing, combining, sorting and spilling are native."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from firesteel import _native, pipeline
from firesteel._native import portable_hash
from firesteel.core.lineage import Partitioner, check_partitions
from firesteel.core.transformations import Function, Transformations

if TYPE_CHECKING:
    from firesteel.core.rdd import RDD

PartitionFunc = Callable[[Any], int]
Merge = Callable[[Any, Any], Any]


class Shuffles(Transformations):
    def _reducers(self, asked: int | None, inputs: int | None = None) -> int:
        if asked is not None:
            return check_partitions(asked)
        if "spark.default.parallelism" in self.ctx._settings:
            return self.ctx.defaultParallelism
        return (self.getNumPartitions() if inputs is None else inputs) or 1

    def partitionBy(self, numPartitions: int | None, partitionFunc: PartitionFunc = portable_hash) -> "RDD[Any]":
        """Move each pair to partition `partitionFunc(key) % numPartitions`, unless it is there already."""
        target = Partitioner(self._reducers(numPartitions), partitionFunc)
        if self.partitioner == target:
            return self  # type: ignore[return-value]
        site, sink = self.ctx._call_sites.here(), pipeline.shuffle_sink(target.numPartitions, partitionFunc)
        self._read_by(site, "partitionBy")
        blocks = site.run(self._compile, sink, target.numPartitions)
        shuffled = self._from_blocks(self.ctx, blocks, _native.decode_pairs, "partitionBy", target)
        return shuffled._with_distinct_keys(self._has_distinct_keys)

    def _natively(self, operator: str, step: Callable[..., Iterable[Any]], *arguments: object) -> "RDD[Any]":
        return self._streams(operator, partial(_native_step, step, arguments), keep_partitioner=True)

    def combineByKey(
        self,
        createCombiner: Function | None,
        mergeValue: Merge,
        mergeCombiners: Merge,
        numPartitions: int | None = None,
        partitionFunc: PartitionFunc = portable_hash,
    ) -> "RDD[Any]":
        """Fold each key's values into a combiner, first within each partition and then across them."""
        reducers = self._reducers(numPartitions)
        pairs: Shuffles = self
        if self.partitioner != Partitioner(reducers, partitionFunc):
            partly = self._natively("combinePartially", _native.combine_partially, createCombiner, mergeValue)
            pairs, createCombiner, mergeValue = partly.partitionBy(reducers, partitionFunc), None, mergeCombiners
        combined = pairs._natively("combineByKey", _native.combine, createCombiner, mergeValue, mergeCombiners)
        return combined._with_distinct_keys()

    def reduceByKey(
        self, func: Merge, numPartitions: int | None = None, partitionFunc: PartitionFunc = portable_hash
    ) -> "RDD[Any]":
        return self.combineByKey(None, func, func, numPartitions, partitionFunc)

    def aggregateByKey(
        self,
        zeroValue: Any,
        seqFunc: Merge,
        combFunc: Merge,
        numPartitions: int | None = None,
        partitionFunc: PartitionFunc = portable_hash,
    ) -> "RDD[Any]":
        create = (
            partial(seqFunc, zeroValue) if _is_immutable(zeroValue) else lambda v: seqFunc(copy.deepcopy(zeroValue), v)
        )
        return self.combineByKey(create, seqFunc, combFunc, numPartitions, partitionFunc)

    def foldByKey(
        self,
        zeroValue: Any,
        func: Merge,
        numPartitions: int | None = None,
        partitionFunc: PartitionFunc = portable_hash,
    ) -> "RDD[Any]":
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def distinct(self, numPartitions: int | None = None) -> "RDD[Any]":
        # A built-in function that does nothing is quicker to call than a lambda.
        return self._each("asKey").reduceByKey(_native.first, numPartitions).keys()

    def groupByKey(self, numPartitions: int | None = None, partitionFunc: PartitionFunc = portable_hash) -> "RDD[Any]":
        """All of one key's values must fit in memory. To sum or count them, `reduceByKey` moves far less data."""
        pairs = self.partitionBy(numPartitions, partitionFunc)
        return pairs._streams("groupByKey", _groups, keep_partitioner=True)._with_distinct_keys()

    def groupBy(
        self, f: Function, numPartitions: int | None = None, partitionFunc: PartitionFunc = portable_hash
    ) -> "RDD[Any]":
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def _cogroup(self, operator: str, finish: Function, others: "list[RDD[Any]]", asked: int | None) -> "RDD[Any]":
        """`finish` gets each key with a list of values for each side. Sides that are partitioned alike stay put."""
        sides, target = [self, *others], self.partitioner
        if not target or any(side.partitioner != target for side in others):
            target = Partitioner(self._reducers(asked, sum(side.getNumPartitions() for side in sides)), portable_hash)
        elif (reducers := self._reducers(asked)) != target.numPartitions:
            target = Partitioner(reducers, portable_hash)
        first, *rest = (side.partitionBy(target.numPartitions, target.partitionFunc)._frozen() for side in sides)
        return first._streams(
            operator, partial(_cogrouped, finish, first._has_distinct_keys), *rest, keep_partitioner=True
        )

    def cogroup(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._cogroup("cogroup", _as_iterables, [other], numPartitions)

    def groupWith(self, other: "RDD[Any]", *others: "RDD[Any]") -> "RDD[Any]":
        return self._cogroup("cogroup", _as_iterables, [other, *others], None)

    def join(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._cogroup("join", partial(_join, (), ()), [other], numPartitions)

    def leftOuterJoin(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._cogroup("leftOuterJoin", partial(_join, (), (None,)), [other], numPartitions)

    def rightOuterJoin(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._cogroup("rightOuterJoin", partial(_join, (None,), ()), [other], numPartitions)

    def fullOuterJoin(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._cogroup("fullOuterJoin", partial(_join, (None,), (None,)), [other], numPartitions)

    def subtractByKey(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._cogroup("subtractByKey", _unmatched, [other], numPartitions)

    def subtract(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[Any]":
        return self._each("asKey").subtractByKey(other._each("asKey"), numPartitions).keys()

    def intersection(self, other: "RDD[Any]") -> "RDD[Any]":
        return self._each("asKey")._cogroup("intersection", _matched, [other._each("asKey")], None).keys()

    def sortByKey(
        self, ascending: bool = True, numPartitions: int | None = None, keyfunc: Function | None = None
    ) -> "RDD[Any]":
        """Pairs with equal keys keep their order. A job samples the keys, if the result has several partitions."""
        if keyfunc:
            return self.sortBy(lambda pair: keyfunc(pair[0]), ascending, numPartitions)
        reducers, partitions, ascending = self._reducers(numPartitions), self.getNumPartitions(), bool(ascending)
        if reducers == 1:
            whole = self.coalesce(1) if partitions > 1 else self
            return whole.keyBy(itemgetter(0))._natively("sortByKey", _native.sort, ascending).values()
        samples = self._streams(
            "sample", lambda index, pairs: [_native.sample_keys(pairs, index, partitions, reducers)]
        )
        bounds = _native.range_bounds(samples._collect(), reducers)
        ranges = self.partitionBy(reducers, _native.RangePartitioner(bounds, reducers, ascending))
        return ranges._natively("sortByKey", _native.sort, ascending)

    def sortBy(self, keyfunc: Function, ascending: bool = True, numPartitions: int | None = None) -> "RDD[Any]":
        return self.keyBy(keyfunc).sortByKey(ascending, numPartitions).values()

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: int | None = None,
        partitionFunc: PartitionFunc = portable_hash,
        ascending: bool = True,
        keyfunc: Function | None = None,
    ) -> "RDD[Any]":
        pairs = self.partitionBy(numPartitions, partitionFunc)
        if keyfunc is None:
            return pairs._natively("sort", _native.sort, bool(ascending))
        keyed = pairs._each("keyBy", lambda pair: keyfunc(pair[0]), keep_partitioner=True)
        return keyed._natively("sort", _native.sort, bool(ascending))._each("values", keep_partitioner=True)


def _is_immutable(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _native_step(
    step: Callable[..., Iterable[Any]], arguments: tuple[Any, ...], index: int, pairs: Iterable[Any]
) -> Iterable[Any]:
    return step(pairs, *arguments)


def _cogrouped(finish: Function, first_is_distinct: bool, index: int, *sides: Iterable[Any]) -> Any:
    return finish(_native.cogroup(*sides, first_is_distinct=first_is_distinct))


def _groups(index: int, pairs: Iterable[Any]) -> Iterator[Any]:
    from pyspark.resultiterable import ResultIterable

    return ((key, ResultIterable(values)) for key, (values,) in _native.cogroup(pairs))


def _as_iterables(groups: Iterable[Any]) -> Iterator[Any]:
    from pyspark.resultiterable import ResultIterable

    return ((key, tuple(map(ResultIterable, sides))) for key, sides in groups)


def _join(no_left: tuple[None, ...], no_right: tuple[None, ...], groups: Iterable[Any]) -> Iterator[Any]:
    return ((key, (v, w)) for key, (left, right) in groups for v in left or no_left for w in right or no_right)


def _unmatched(groups: Iterable[Any]) -> Iterator[Any]:
    return ((key, value) for key, (left, right) in groups if not right for value in left)


def _matched(groups: Iterable[Any]) -> Iterator[Any]:
    return (group for group in groups if all(group[1]))

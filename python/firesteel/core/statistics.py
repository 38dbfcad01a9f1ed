"""RDD actions that describe numbers."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from firesteel.core.actions import Actions

if TYPE_CHECKING:
    from pyspark.statcounter import StatCounter


class Statistics(Actions):
    def stats(self) -> "StatCounter":
        from pyspark.statcounter import StatCounter

        return reduce(StatCounter.mergeStats, self._summarise(StatCounter), StatCounter())

    def mean(self) -> float:
        return self.stats().mean()

    def variance(self) -> float:
        return self.stats().variance()

    def stdev(self) -> float:
        return self.stats().stdev()

    def sampleVariance(self) -> float:
        return self.stats().sampleVariance()

    def sampleStdev(self) -> float:
        return self.stats().sampleStdev()

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        """The buckets' edges and counts, given the edges or how many even buckets to make. None and NaN are left out.

        Each bucket includes its lower edge, and the last includes its upper edge too.
        """
        values = self.filter(_is_comparable)
        if isinstance(buckets, int):
            buckets = values._even_edges(buckets)
        elif not isinstance(buckets, list | tuple):
            raise TypeError("The buckets must be a number, or a list or tuple of edges.")
        elif len(buckets) < 2 or not all(map(_is_comparable, buckets)) or any(a >= b for a, b in pairwise(buckets)):
            raise ValueError(f"The buckets must be two or more increasing edges, but are {buckets}.")
        counts = values._summarise(partial(_bucket_counts, buckets))
        return buckets, [sum(column) for column in zip([0] * (len(buckets) - 1), *counts)]

    def _even_edges(self, buckets: int) -> list[Any]:
        if buckets < 1:
            raise ValueError(f"The number of buckets must be at least 1, not {buckets}.")
        extremes = self.mapPartitions(_extremes)._collect()
        if not extremes:
            raise ValueError("Can not generate buckets from an empty RDD.")
        low, high = min(extremes), max(extremes)
        if low == high or buckets == 1:
            return [low, high]
        width = (high - low) / buckets
        if math.isinf(width):
            raise ValueError("Can not generate buckets for infinite values.")
        # Whole edges stay integers.
        width = int(width) if int(width) * buckets == high - low else width
        return [low + index * width for index in range(buckets)] + [high]


def _is_comparable(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _extremes(values: Iterator[Any]) -> Iterator[Any]:
    for low in values:
        high = low
        for value in values:
            if value < low:
                low = value
            elif value > high:
                high = value
        yield from (low, high)


def _bucket_counts(edges: Sequence[Any], values: Iterator[Any]) -> list[int]:
    low, *inner, high = edges
    counts = [0] * (len(edges) - 1)
    for value in values:
        if low <= value <= high:
            counts[bisect_right(inner, value)] += 1
    return counts

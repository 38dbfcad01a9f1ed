"""RDD actions that describe numbers."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, Self

from firesteel import _native
from firesteel.core.actions import Actions

if TYPE_CHECKING:
    from pyspark.statcounter import StatCounter


class BoundedFloat(float):
    """An estimate, and the interval that holds the true value with the given confidence."""

    confidence: float
    low: float
    high: float

    def __new__(cls, mean: float, confidence: float, low: float, high: float) -> Self:
        estimate = super().__new__(cls, mean)
        estimate.confidence, estimate.low, estimate.high = confidence, low, high
        return estimate


class Statistics(Actions):
    # As in PySpark, these three wait for the whole job whatever the timeout, so their estimates are exact.
    def countApprox(self, timeout: int, confidence: float = 0.95) -> int:
        return self.count()

    def sumApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat(total := float(self.sum()), 1.0, total, total)

    def meanApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat(mean := self.map(float).mean(), 1.0, mean, mean)

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        """Estimate the number of distinct records in one pass and with no shuffle."""
        return _native.estimate_distinct(self._summarise(partial(_native.sketch, _native.sketch_precision(relativeSD))))

    def stats(self) -> "StatCounter":
        from pyspark.statcounter import StatCounter

        return reduce(StatCounter.mergeStats, self._summarise(_statistics), StatCounter())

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


def _statistics(values: Iterator[Any]) -> "StatCounter":
    """As `StatCounter(values)`, to the last bit, but without its two calls into NumPy for each value."""
    from pyspark.statcounter import StatCounter

    total = StatCounter()
    while chunk := list(islice(values, 4096)):
        if not set(map(type, chunk)) <= {int, float} or math.isnan(sum(chunk)):
            reduce(StatCounter.merge, chunk, total)
            continue
        count, mean, spread = total.n, total.mu, total.m2
        for value in chunk:
            count += 1
            gap = value - mean
            mean += gap / count
            spread += gap * (value - mean)
        total.merge(min(chunk)).merge(max(chunk))
        total.n, total.mu, total.m2 = count, mean, spread
    return total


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

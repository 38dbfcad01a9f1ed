"""Every RDD operator, timed: LAUNCHER operators.py [RECORDS] [PREFIX ...].

Operators on keys run with each kind of key. The output is as in jobs.py, and nothing here knows which engine runs it.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import Any

from pyspark import SparkContext, StorageLevel

PARTITIONS = 4


@dataclass(frozen=True, order=True)
class Account:
    region: int
    number: int


# From a scrambled number. With skew, half of the records have one key.
KEYS: dict[str, Callable[[int], object]] = {
    "string": lambda n: f"user-{n}",
    "tuple": lambda n: (n % 7, f"u{n}"),
    "float": lambda n: n / 8,
    "object": lambda n: Account(n % 7, n),
    "skew": lambda n: n if n % 2 else 0,
}

# Each takes pairs with repeated keys, and fewer pairs with distinct keys.
BY_KEY: dict[str, Callable[[Any, Any], object]] = {
    "reduceByKey": lambda a, b: a.reduceByKey(add).count(),
    "aggregateByKey": lambda a, b: a.aggregateByKey((0, 0), lambda c, v: (c[0] + v, c[1] + 1), max).count(),
    "groupByKey": lambda a, b: a.groupByKey().mapValues(len).values().max(),
    "partitionBy": lambda a, b: a.partitionBy(PARTITIONS).count(),
    "distinct": lambda a, b: a.keys().distinct().count(),
    "sortByKey": lambda a, b: a.sortByKey().count(),
    "sortWithinPartitions": lambda a, b: a.repartitionAndSortWithinPartitions(PARTITIONS).count(),
    "join": lambda a, b: a.join(b).count(),
    "fullOuterJoin": lambda a, b: a.fullOuterJoin(b).count(),
    "cogroup": lambda a, b: a.cogroup(b).count(),
    "subtractByKey": lambda a, b: a.subtractByKey(b).count(),
    "intersection": lambda a, b: a.keys().intersection(b.keys()).count(),
    "countByKey": lambda a, b: len(a.countByKey()),
    "reduceByKeyLocally": lambda a, b: len(a.reduceByKeyLocally(add)),
    "countApproxDistinct": lambda a, b: a.keys().countApproxDistinct() > 0,
    "top": lambda a, b: [value for _, value in a.top(3)],
    "collect": lambda a, b: len(a.collect()),
    "cache": lambda a, b: [a.cache().values().sum() for _ in range(3)],
}


def saved(numbers: Any, save: str, read: str) -> object:
    with tempfile.TemporaryDirectory() as folder:
        getattr(numbers, save)(f"{folder}/out")
        return getattr(numbers.context, read)(f"{folder}/out").count()


def checkpointed(numbers: Any, method: str) -> object:
    with tempfile.TemporaryDirectory() as folder:
        numbers.context.setCheckpointDir(folder)
        getattr(numbers, method)()
        return numbers.count(), numbers.sum()


def broadcast(numbers: Any) -> object:
    names = numbers.context.broadcast({n: str(n) for n in range(200_000)})
    return numbers.map(lambda n: len(names.value.get(n, ""))).sum()


def accumulate(numbers: Any) -> object:
    total = numbers.context.accumulator(0)
    numbers.foreach(total.add)
    return total.value


# Each takes distinct integers.
OTHERS: dict[str, Callable[[Any], object]] = {
    "filter": lambda r: r.filter(lambda n: n % 3).count(),
    "flatMap": lambda r: r.flatMap(lambda n: (n, n)).count(),
    "mapPartitions": lambda r: r.mapPartitions(lambda ns: [sum(ns)]).sum(),
    "glom": lambda r: r.glom().map(len).collect(),
    "union": lambda r: r.union(r).count(),
    "coalesce": lambda r: r.coalesce(2).count(),
    "repartition": lambda r: r.repartition(9).count(),
    "cartesian": lambda r: r.filter(lambda n: n < 1000).cartesian(r.filter(lambda n: n < 1000)).count(),
    "zip": lambda r: r.zip(r.map(str)).count(),
    "zipWithIndex": lambda r: r.zipWithIndex().values().max(),
    "zipWithUniqueId": lambda r: r.zipWithUniqueId().values().max(),
    "sortBy": lambda r: r.sortBy(lambda n: -n).first(),
    "groupBy": lambda r: r.groupBy(lambda n: n % 100).count(),
    "sample": lambda r: r.sample(False, 0.1, 1).count(),
    "randomSplit": lambda r: [part.count() for part in r.randomSplit([1, 1], 1)],
    "takeSample": lambda r: r.takeSample(False, 3, 1),
    "pipe": lambda r: r.pipe("cat").count(),
    "take": lambda r: r.take(5),
    "lookup": lambda r: r.keyBy(lambda n: n % 1000).partitionBy(PARTITIONS).lookup(7)[:1] != [],
    "toLocalIterator": lambda r: sum(r.toLocalIterator()),
    "fold": lambda r: r.fold(0, add),
    "treeAggregate": lambda r: r.repartition(16).treeAggregate(0, add, add),
    "stats": lambda r: round(float(r.stdev()), 3),
    "histogram": lambda r: r.histogram(4)[1],
    "countByValue": lambda r: len(r.countByValue()),
    "barrier": lambda r: r.repartition(2).barrier().mapPartitions(iter).count(),
    "persistOnDisk": lambda r: [r.persist(StorageLevel.DISK_ONLY).sum() for _ in range(3)],
    "checkpoint": lambda r: checkpointed(r, "checkpoint"),
    "localCheckpoint": lambda r: checkpointed(r, "localCheckpoint"),
    "textFile": lambda r: saved(r, "saveAsTextFile", "textFile"),
    "wholeTextFiles": lambda r: saved(r, "saveAsTextFile", "wholeTextFiles"),
    "pickleFile": lambda r: saved(r, "saveAsPickleFile", "pickleFile"),
    "parallelize": lambda r: r.context.parallelize([(n, str(n)) for n in range(300_000)], PARTITIONS).count(),
    "broadcast": broadcast,
    "accumulator": accumulate,
}


def main() -> None:
    records, prefixes = int(sys.argv[1]) if sys.argv[1:] else 400_000, tuple(sys.argv[2:]) or ("",)
    sc = SparkContext()

    def numbers(count: int, modulus: int) -> Any:
        return sc.range(count, numSlices=PARTITIONS).map(lambda n: n * 7919 % modulus)

    def timed(name: str, job: Callable[..., object], *inputs: Any) -> None:
        if name.startswith(prefixes):
            start = time.perf_counter()
            answer = job(*inputs)
            print(
                json.dumps({"job": name, "seconds": round(time.perf_counter() - start, 3), "answer": answer}),
                flush=True,
            )
            inputs[0].unpersist()

    # So that neither engine's first job pays for starting workers.
    numbers(records, records).keyBy(str).reduceByKey(add).count()
    for kind, key in KEYS.items():
        for name, job in BY_KEY.items():
            many = numbers(records, records // 4).map(lambda n: (key(n), n))
            few = sc.range(1, records // 2, 4, PARTITIONS).union(sc.range(1, numSlices=1)).map(lambda n: (key(n), n))
            timed(f"{name}/{kind}", job, many, few)
    for name, operation in OTHERS.items():
        timed(name, operation, numbers(records, records))
    sc.stop()


if __name__ == "__main__":
    main()

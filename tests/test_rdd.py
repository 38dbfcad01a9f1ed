"""Python's RDDs, against plain collections."""

import itertools
import math
import os
import pickle
import random
import threading
import time
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from operator import add, xor

import pytest
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext
from pyspark.errors import PySparkRuntimeError, PythonException
from pyspark.statcounter import StatCounter

Point = namedtuple("Point", "x y")


@dataclass(frozen=True, order=True)
class Box:
    size: int


def groups(pairs):
    grouped = defaultdict(list)
    for key, value in pairs:
        grouped[key].append(value)
    return grouped


def random_step(rng, rdd, model, other, others):
    n, left, right = rng.randint(1, 4), groups(model), groups(others)
    steps = [
        lambda: (rdd.filter(lambda p: p[1] % 3), [p for p in model if p[1] % 3]),
        lambda: (rdd.map(lambda p: [p[0], p[1] + n]).map(tuple), [(k, v + n) for k, v in model]),
        lambda: (rdd.flatMapValues(lambda v: range(v % 3)), [(k, w) for k, v in model for w in range(v % 3)]),
        lambda: (rdd.reduceByKey(add, n), [(k, sum(vs)) for k, vs in left.items()]),
        lambda: (
            rdd.aggregateByKey([], lambda c, v: c.append(v) or c, add).mapValues(max),
            [(k, max(vs)) for k, vs in left.items()],
        ),
        lambda: (rdd.groupByKey().mapValues(len), [(k, len(vs)) for k, vs in left.items()]),
        lambda: (rdd.join(other, n).mapValues(lambda p: xor(*p)), [(k, v ^ w) for k, v in model for w in right[k]]),
        lambda: (
            rdd.fullOuterJoin(other, n).mapValues(lambda p: p.count(None)),
            [(k, (v, w).count(None)) for k in {*left, *right} for v in left[k] or [None] for w in right[k] or [None]],
        ),
        lambda: (rdd.subtractByKey(other, n), [(k, v) for k, v in model if not right[k]]),
        lambda: (rdd.subtract(other, n), [p for p in model if p not in others]),
        lambda: (rdd.intersection(other), list(set(model) & set(others))),
        lambda: (rdd.union(other), model + others),
        lambda: (rdd.distinct(), list(set(model))),
        lambda: (rdd.partitionBy(n, lambda k: 7), model),
        lambda: (rdd.partitionBy(n), model),
        lambda: (rdd.repartition(n + 1).coalesce(n), model),
        lambda: (rdd.sortBy(repr, n > 2, n), model),
        lambda: (rdd.cache(), model),
    ]
    return rng.choice(steps)()


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_agree_with_lists(sc, seed):
    rng = random.Random(seed)
    keys = [None, 0, -1, 2**70, 2.5, "a", "é", b"a", (1, None), ("a", (2,)), Box(1), frozenset("ab")]

    def source():
        pairs = [(rng.choice(keys), rng.randrange(9)) for _ in range(rng.randrange(30))]
        return sc.parallelize(pairs, rng.randint(1, 3)), pairs

    rdd, model = source()
    for _ in range(5):
        rdd, model = random_step(rng, rdd, model, *random_step(rng, *source(), *source()))
    assert Counter(rdd.collect()) == Counter(model)


KEY_KINDS = {
    "numbers": lambda rng: rng.choice(
        [rng.randint(-3, 3), rng.uniform(-3, 3), 2**53 + rng.randint(-2, 2), 2.0**53, -0.0, True, math.inf]
    ),
    "huge": lambda rng: rng.randint(-(2**65), 2**65),
    "text": lambda rng: (
        "shared prefix of some length" * rng.randint(0, 1) + "".join(rng.choices("ab\x01é😀", k=rng.randrange(4)))
    ),
    "odd text": lambda rng: "".join(rng.choices("a\0\ud800", k=rng.randrange(4))),
    "tuples": lambda rng: (rng.choice(["", "a", "ab"]), rng.randint(0, 2), (rng.randbytes(1),))[: rng.randrange(4)],
    "objects": lambda rng: Box(rng.randrange(9)),
}


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("kind", KEY_KINDS)
def test_sorting_is_pythons_and_stable(sc, kind, ascending):
    rng = random.Random(kind)
    pairs = [(KEY_KINDS[kind](rng), index) for index in range(500)]
    expected = sorted(pairs, key=lambda pair: pair[0], reverse=not ascending)
    assert sc.parallelize(pairs, 3).sortByKey(ascending, 4).collect() == expected


def test_any_picklable_record_survives_a_shuffle(sc):
    shared, loop, knot, deep = [1], [], ([],), []
    loop.append(loop)
    knot[0].extend([knot, knot])
    for _ in range(100):
        deep = [deep]
    values = [
        None,
        True,
        -(2**63),
        2**63,
        math.inf,
        "\ud800",
        "x" * 99,
        b"\0",
        (),
        {"a": {1: [2.5]}},
        {1},
        bytearray(1),
    ]
    values += [Point(1, 2), Box(3), Decimal("1.10"), OrderedDict(a=1), range(3), deep, (shared, shared), loop, knot]
    for batch in (values[:-4], values):
        returned = sc.parallelize(enumerate(batch), 1).partitionBy(1).values().collect()
        assert list(map(repr, returned)) == list(map(repr, batch))
    for value, check in [
        ((shared, shared), lambda v: v[0] is v[1]),
        (loop, lambda v: v[0] is v),
        (knot, lambda v: v[0][1] is v),
    ]:
        assert check(sc.parallelize([(0, value)], 1).partitionBy(1).values().first())


def test_stop_iteration_is_an_error_and_not_the_end(sc):
    def stop(*_):
        raise StopIteration

    pairs = sc.parallelize([(1, 1), (1, 2)], 1)
    for action in (pairs.map(stop).count, pairs.reduceByKey(stop).count, pairs.partitionBy(1).mapValues(stop).collect):
        with pytest.raises(PythonException, match="StopIteration"):
            action()
    partitioned = pairs.partitionBy(1).mapPartitions(lambda records: (p for p in records), True)
    with pytest.raises(PythonException, match="StopIteration"):
        partitioned.reduceByKey(stop).count()
    with pytest.raises(Py4JJavaError, match="StopIteration"):
        pairs.reduceByKeyLocally(stop)


def test_a_partitions_index_is_its_own_below_a_union(sc):
    indexed = sc.range(2, numSlices=2).mapPartitionsWithIndex(lambda i, _: [(i, TaskContext.get().partitionId())])
    assert (indexed + indexed).collect() == [(0, 0), (1, 1), (0, 2), (1, 3)]


def test_a_join_of_copartitioned_rdds_adds_no_stage(sc):
    def stage():
        return sc.range(1, numSlices=1).map(lambda _: TaskContext.get().stageId()).first()

    pairs = sc.parallelize([(1, 2), (2, 3)]).partitionBy(3)
    pairs.count()
    before = stage()
    assert sorted(pairs.join(pairs.mapValues(str)).reduceByKey(max).collect()) == [(1, (2, "2")), (2, (3, "3"))]
    # The shuffle that is skipped takes an id too.
    assert stage() == before + 3


def test_a_broadcast_lives_as_long_as_an_rdd_needs_it(sc):
    def scaled():
        rate = sc.broadcast(3)
        return sc.range(3).map(lambda n: (n, n * rate.value)).partitionBy(1)

    assert scaled().values().collect() == [0, 3, 6]
    gone = sc.broadcast(original := [1])
    original.clear()
    assert gone.value == [1]
    gone.destroy()
    with pytest.raises(pickle.PicklingError, match="after it was destroyed"):
        sc.range(1).map(lambda _: gone.value).collect()


def test_long_chains_need_no_deep_stack(sc):
    mapped = shuffled = sc.parallelize([(0, 0)], 1)
    for _ in range(10_000):
        mapped = mapped.mapValues(lambda n: n + 1).mapPartitions(lambda pairs: (pair for pair in pairs))
    for _ in range(1100):
        shuffled = shuffled.map(lambda p: (0, p[1] + 1)).partitionBy(1)
    assert mapped.collect() + shuffled.collect() == [(0, 10_000), (0, 1100)]


def test_mistakes_are_explained(sc):
    numbers, lock = sc.range(3), threading.Lock()
    with pytest.raises(pickle.PicklingError, match="cannot pickle '_thread.lock'"):
        numbers.map(lambda _: lock).count()
    with pytest.raises(pickle.PicklingError, match="RDD_TRANSFORM_ONLY_VALID_ON_DRIVER"):
        numbers.map(lambda _: numbers.count()).count()
    with pytest.raises(PythonException, match=r"needs \(key, value\) pairs, but a record is \d"):
        numbers.reduceByKey(add).count()
    missing = sc.textFile("/no/such/file")
    with pytest.raises(PySparkRuntimeError, match="/no/such/file"):
        missing.count()
    with pytest.raises(PySparkRuntimeError, match="There is no partition 9"):
        sc.runJob(numbers, list, [9])


def test_data_many_times_the_budget_spills(submit, master):
    script = """
        from operator import add
        from pyspark import SparkContext
        sc, n = SparkContext(), 60_000
        pairs = sc.range(n, numSlices=2).map(lambda i: (f"{i * 7919 % (n // 2):0>300}", i)).cache()
        local = pairs.collect()
        assert pairs.sortByKey().collect() == sorted(local)
        assert sorted(pairs.groupByKey().values().map(list).collect()) == [[i, i + n // 2] for i in range(n // 2)]
        print(pairs.reduceByKey(add).join(pairs).count(), pairs.distinct().count())
    """
    process = submit(script, "--master", master, "--driver-memory", "4m", "--executor-memory", "4m")
    assert process.stdout == "60000 60000\n", process.stderr


def test_a_result_over_the_limit_is_refused(submit):
    script = "import itertools, pyspark; pyspark.SparkContext().range(1).flatMap(itertools.count).collect()"
    assert (
        "bigger than spark.driver.maxResultSize (1.0 MiB)"
        in submit(script, "-c", "spark.driver.maxResultSize=1m").stderr
    )


def test_a_cached_partition_has_one_version(sc, tmp_path):
    def unique(_):
        time.sleep(0.05)
        return os.urandom(8), 0

    cached = sc.range(1, numSlices=1).map(unique).cache()
    assert len(set(cached.union(cached).collect())) == 1
    sc.setCheckpointDir(tmp_path)
    for method in ("checkpoint", "localCheckpoint"):
        cached = sc.range(2).map(unique).cache()
        before = cached.collect()
        getattr(cached, method)()
        assert cached.collect() == before and cached.isCheckpointed()


def test_functions_see_a_loop_variable_as_they_do_in_spark(sc):
    ones = joined = cached = sc.parallelize([(1, 1)], 1).partitionBy(1)
    zipped, caches = [], []
    for factor in (1, 2, 3):
        scale = sc.broadcast(factor)
        joined = joined.mapValues(lambda v: v * scale.value).join(ones).mapValues(lambda pair: pair[0])
        zipped.append(ones.map(lambda _: factor).zip(ones))
        caches.append(cached := cached.mapValues(lambda v: v * factor).cache())
    assert joined.collect() == [(1, 6)] and [rdd.first()[0] for rdd in zipped] == [1, 2, 3]
    assert [rdd.unpersist() for rdd in caches][-1].values().collect() == [6]


def test_a_value_is_combined_before_its_generator_resumes(sc):
    runs = sc.range(12, numSlices=1).mapPartitions(lambda numbers: itertools.groupby(numbers, lambda n: n // 2))
    assert runs.aggregateByKey(0, lambda total, run: total + sum(run), add).values().collect() == [1, 5, 9, 13, 17, 21]


def test_accumulators_count_when_a_reader_stops_early(sc):
    seen = sc.accumulator(0)
    endless = sc.range(1, numSlices=1).flatMap(itertools.count).map(lambda n: seen.add(1) or n)
    assert endless.coalesce(1).take(10) == list(range(10)) and seen.value >= 10


def test_keys_that_hold_none_meet_across_executors(submit):
    script = """
        from pyspark import SparkContext
        pairs = SparkContext("local-cluster[2,1,256]").parallelize([(frozenset([None, n]), 1) for n in range(9)] * 4, 4)
        print(set(pairs.reduceByKey(lambda a, b: a + b).values().collect()))
    """
    assert submit(script).stdout == "{4}\n"


def test_a_sort_into_one_partition_keeps_its_records(sc):
    assert sc.parallelize([[2, "b", None], Point(1, 0)], 2).sortByKey(numPartitions=1).collect() == [
        Point(1, 0),
        [2, "b", None],
    ]


def test_statistics_are_statcounters_to_the_last_bit(sc):
    rng = random.Random(1)
    values = [rng.choice([rng.gauss(1e6, 3), rng.randrange(9)]) for _ in range(9000)]
    assert vars(sc.parallelize(values, 1).stats()) == vars(StatCounter(values))

"""What a user can see of stages: partitions, plans, caching, laziness and errors."""

import os
import threading
import time

import pytest
from pyspark.errors import AnalysisException, PySparkException, PythonException
from pyspark.sql import functions as F


def ids(frame):
    return [[row.id for row in partition] for partition in frame.rdd.glom().collect()]


def plan(frame, capsys):
    frame.explain()
    return [line.lstrip(" :+-") for line in capsys.readouterr().out.splitlines()]


def counting(spark):
    """A UDF that passes its argument on, and the number of its calls."""
    calls = spark.sparkContext.accumulator(0)
    return F.udf(lambda value: calls.add(1) or value, "long"), calls


def test_ranges_are_cut_evenly(spark):
    assert ids(spark.range(10, 0, -1, 3)) == [[10, 9, 8], [7, 6, 5], [4, 3, 2, 1]]
    assert ids(spark.range(-(2**63), 2**63 - 1, 2**62, 2)) == [[-(2**63), -(2**62)], [0, 2**62]]


def test_repartition_and_coalesce(spark):
    rows = spark.range(0, 100, 1, 4)
    assert [len(partition) for partition in ids(rows.repartition(5))] == [20] * 5
    assert ids(rows.coalesce(2)) == [list(range(50)), list(range(50, 100))]
    assert rows.coalesce(9).rdd.getNumPartitions() == 4
    assert rows.union(rows).rdd.getNumPartitions() == 8
    assert list(map(sorted, ids(rows.repartitionByRange(2, "id")))) == [list(range(50)), list(range(50, 100))]


def test_repartition_by_key_follows_sparks_hash(spark):
    rows = spark.range(50)
    homes = dict(rows.select("id", F.pmod(F.hash("id"), 3)).collect())
    assert ids(rows.repartition(3, "id")) == [[id for id in range(50) if homes[id] == home] for home in range(3)]


def test_small_shuffles_become_one_partition(spark):
    assert spark.range(0, 1000, 1, 8).groupBy(F.col("id") % 300).count().rdd.getNumPartitions() == 1


def test_large_sorts_are_split_by_range(spark):
    partitions = ids(spark.range(0, 300_000, 1, 3).sort(F.desc("id")))
    assert len(partitions) > 1
    assert [id for partition in partitions for id in partition] == list(reversed(range(300_000)))


def test_explain_runs_nothing_and_reads_from_result_to_source(spark, capsys):
    passed, calls = counting(spark)
    lines = plan(spark.range(0, 9, 1, 3).select(passed("id").alias("n")).sort("n"), capsys)
    steps = [line.split()[0] for line in lines[1:] if line and not line.startswith("Project")]
    assert (lines[0], steps) == ("== Physical Plan ==", ["Sort", "Exchange", "ArrowEvalPython", "Range"])
    assert any(line.startswith("Exchange rangepartitioning(n#") for line in lines)
    assert calls.value == 0


def test_joins_are_reordered_to_avoid_products(spark, capsys):
    query = "select * from range(100) a, range(200) b, range(300) c where a.id = c.id and b.id = c.id"
    assert [line.split()[0] for line in plan(spark.sql(query), capsys) if "Join" in line] == ["BroadcastHashJoin"] * 2


def test_a_limit_computes_little(spark):
    endless = spark.range(0, 10**15, 1, 1000)
    assert [row.id for row in endless.where("id % 5 = 1").take(3)] == [1, 6, 11]
    assert [row.id for row in spark.range(0, 100, 1, 50).where("id > 90").take(3)] == [91, 92, 93]


def test_a_tail_spans_partitions(spark):
    rows = spark.range(0, 20, 1, 9)
    assert [[row.id for row in rows.tail(count)] for count in (0, 5, 99)] == [[], [15, 16, 17, 18, 19], [*range(20)]]


def test_an_absurd_number_of_partitions_is_refused(spark):
    for frame in (spark.range(0, 9, 1, 2**31 - 1), spark.range(9).repartition(2**31 - 1)):
        with pytest.raises(PySparkException, match="at most 1048576 partitions"):
            frame.count()


def test_a_chain_of_columns_is_not_inlined_without_bound(spark):
    frame = spark.range(3)
    for _ in range(100):
        frame = frame.withColumn("id", (F.col("id") + F.col("id")) % 1000)
    assert frame.where("id > 0").collect() == [(2**100 % 1000,), (2**101 % 1000,)]


def test_an_existence_join_does_not_visit_every_match(spark):
    bits = spark.range(10**6).select((F.col("id") % 2).alias("k"))
    assert bits.join(bits, "k", "left_semi").count() == 10**6


def test_a_cache_is_lazy_reused_and_released(spark):
    passed, calls = counting(spark)
    cached = spark.range(100).select(passed("id").alias("n")).cache()
    assert calls.value == 0
    cached.createOrReplaceTempView("kept")
    assert (cached.count(), cached.where("n > 89").count()) == (100, 10)
    assert spark.sql("select sum(a.n) from kept a join kept b using (n)").first()[0] == 4950
    assert calls.value == 100
    cached.unpersist().collect()
    assert calls.value == 200


def test_a_cache_outlives_its_files_but_not_a_write(spark, tmp_path):
    path = str(tmp_path / "rows")
    spark.range(3).write.parquet(path)
    cached = spark.read.parquet(path).cache()
    assert cached.count() == 3
    spark.range(5).write.mode("append").parquet(path)
    assert cached.count() == 8
    (tmp_path / "rows").rename(tmp_path / "gone")
    assert cached.count() == 8


def test_views_of_frames_bind_early_and_views_in_sql_late(spark):
    spark.range(3).createOrReplaceTempView("base")
    spark.table("base").createOrReplaceTempView("early")
    spark.sql("create or replace temp view late as select * from base")
    spark.table("base").where("id > 0").createOrReplaceTempView("base")
    assert [spark.table(name).count() for name in ("base", "early", "late")] == [2, 3, 2]
    with pytest.raises(AnalysisException, match="RECURSIVE_VIEW"):
        spark.sql("create or replace temp view base as select * from late")


def test_udfs_run_wherever_an_expression_can(spark):
    half = F.udf(lambda n: n // 2, "long")
    rows, other = spark.range(0, 8, 1, 3), spark.range(2).withColumnRenamed("id", "n")
    assert rows.where(half(half("id") + 1) == 1).sort(-half("id"), "id").collect() == [(4,), (5,), (2,), (3,)]
    assert sorted(rows.groupBy(half("id")).agg(F.sum(half("id"))).collect()) == [(0, 0), (1, 2), (2, 4), (3, 6)]
    assert sorted(rows.join(other, half("id") == other.n).collect()) == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert rows.join(other, half(rows.id + other.n) == 0).count() == 3
    assert sorted(rows.join(other, half(rows.id) < half(other.n + 1), "left_semi").collect()) == [(0,), (1,)]
    with pytest.raises(PySparkException, match="PYTHON_UDF_IN_ON_CLAUSE.*both sides"):
        rows.join(other, half(rows.id + other.n) == 0, "left").collect()


def test_independent_udfs_share_a_worker(spark):
    process, minus = F.udf(lambda *_: os.getpid(), "long"), F.udf(lambda a, b: a - b, "long")
    calls = [process(), minus("id", F.lit(1)), process("id"), minus(b="id", a=F.lit(1))]
    rows = spark.range(0, 20_000, 1, 1).select(calls).collect()
    assert rows == [(rows[0][0], id - 1, rows[0][0], 1 - id) for id in range(20_000)]


def test_errors_cross_joins_and_shuffles_intact(spark):
    rows = spark.range(0, 10, 1, 2)
    with pytest.raises(PythonException, match="ZeroDivisionError"):
        spark.range(99).join(rows.select(F.udf(lambda n: 1 // n, "long")("id").alias("id")), "id").collect()
    for query, condition in [
        ("select sum(1 / id) from range(10) group by id % 2", "DIVIDE_BY_ZERO"),
        ("select (select id from range(2))", "SCALAR_SUBQUERY_TOO_MANY_ROWS"),
    ]:
        with pytest.raises(PySparkException) as raised:
            spark.sql(query).collect()
        assert raised.value.getCondition() == condition


def test_an_interrupt_stops_a_query_and_frees_its_slots(spark):
    errors = []

    def run():
        with pytest.raises(PySparkException) as raised:
            spark.range(10**15).where("id % 7 = 9").count()
        errors.append(raised.value)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        spark.interruptAll()
        time.sleep(0.05)
    assert len(errors) == 1
    assert spark.range(5).count() == 5


def test_show(spark, capsys):
    frame = spark.createDataFrame([("日本", None), ("a\tlong line", 2), ("", 3)], "text string, n int")
    frame.show(2, truncate=8)
    frame.show(1, truncate=False, vertical=True)
    assert capsys.readouterr().out.splitlines() == [
        "+--------+----+",
        "|    text|   n|",
        "+--------+----+",
        "|    日本|NULL|",
        "|a\\tlo...|   2|",
        "+--------+----+",
        "only showing top 2 rows",
        "-RECORD 0----",
        " text | 日本 ",
        " n    | NULL ",
        "only showing top 1 row",
    ]

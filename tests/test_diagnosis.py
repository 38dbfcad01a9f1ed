"""Each way to waste time is named, with its cure, and a job that wastes none is left alone."""

import json
import time

from pyspark.sql import functions as F
from rest import IMPORT, api, data

FETCH = (
    IMPORT
    + """
import json
from pyspark import SparkContext
sc = SparkContext()
{}
print(json.dumps(rest.data(sc, "job/0")))
"""
)


def by_kind(page):
    return {finding["kind"]: f"{finding['cause']} {finding['cure']}" for finding in page["findings"]}


def of_last_job(sc):
    return by_kind(data(sc, f"job/{api(sc, 'jobs')[0]['jobId']}"))


def of_last_query(sc):
    last = api(sc, "sql?details=false")[-1]
    return by_kind(data(sc, f"execution/{last['id']}"))


def slow(sc, seconds, partitions=2):
    return sc.parallelize(seconds, partitions).map(lambda own: time.sleep(own))


def test_an_even_job_has_no_findings(sc):
    slow(sc, [0.5, 0.5]).count()
    assert of_last_job(sc) == {}


def test_a_heavy_key_is_skew(sc):
    groups = sc.range(40_000, numSlices=2).map(lambda n: (n if n < 100 else 3, n)).groupByKey(4)
    groups.mapValues(lambda values: len(values) > 100 and time.sleep(1.5)).count()
    finding = of_last_job(sc)["skew"]
    assert "partition 3" in finding and "reduceByKey" in finding


def test_a_slow_record_is_skew_with_another_cure(sc):
    slow(sc, [0, 0, 1.5, 0], 4).count()
    finding = of_last_job(sc)["skew"]
    assert "partition 2" in finding and "repartition()" in finding


def test_too_few_partitions_but_not_for_take(sc):
    slow(sc, [0.6], 1).count()
    assert "1 task for 2 cores" in of_last_job(sc)["too few partitions"]
    slow(sc, [0.6] * 4, 4).take(1)
    assert of_last_job(sc) == {}


def test_a_window_over_everything_needs_a_key(sc, spark):
    numbered = spark.range(2, numPartitions=2).select(F.expr("row_number() OVER (ORDER BY id) AS n"))
    numbered.select(F.udf(lambda _: time.sleep(0.3))("n")).collect()
    assert "partitionBy()" in of_last_query(sc)["too few partitions"]


def test_advice_names_what_decided_the_partitions(sc, spark):
    rows, wait = spark.range(1, 3, numPartitions=2), F.udf(lambda _: time.sleep(0.3))("id")
    for frame, advice in [
        (rows.select(wait).coalesce(1), "Call repartition(1) in its place."),
        (rows.repartition(1).select(wait), "or change the number given to repartition()."),
        (rows.limit(2).select(wait), "before the slow step."),
    ]:
        frame.collect()
        assert of_last_query(sc)["too few partitions"].endswith(advice)


def test_a_loop_over_different_rows_repeats_nothing(sc, spark):
    for n in range(2):
        spark.createDataFrame([[n]], "own long").select(F.udf(lambda _: time.sleep(0.3))("own")).collect()
        assert "recomputation" not in of_last_query(sc)


def test_too_many_partitions(submit):
    process = submit(FETCH.format("sc.range(6000, numSlices=6000).count()"), "--master", "local[2]")
    assert "coalesce(8)" in by_kind(json.loads(process.stdout))["too many partitions"]


def test_spill(submit):
    script = FETCH.format("sc.range(300_000, numSlices=2).map(lambda n: (n, str(n) * 20)).groupByKey(2).count()")
    process = submit(script, "--master", "local[2]", "--driver-memory", "16m")
    assert "spark.driver.memory" in by_kind(json.loads(process.stdout))["spill"]


def test_an_rdd_that_is_computed_twice_until_it_is_cached(sc):
    shared = slow(sc, [0.3, 0.3])
    shared.count()
    assert "recomputation" not in of_last_job(sc)
    shared.map(str).collect()
    finding = of_last_job(sc)["recomputation"]
    assert f"RDD {shared.id()} " in finding and "test_diagnosis.py" in finding and "cache()" in finding
    shared.cache().count()
    shared.map(lambda _: time.sleep(0.3)).count()
    assert "recomputation" not in of_last_job(sc)
    shared.unpersist()


def test_a_dataframe_that_is_computed_twice_until_it_is_cached(sc, spark):
    shared = spark.range(2, numPartitions=2).select(F.udf(lambda n: time.sleep(0.3) or n, "long")("id").alias("n"))
    shared.agg(F.sum("n")).collect()
    assert "recomputation" not in of_last_query(sc)
    shared.agg(F.max("n")).collect()
    assert "cache()" in of_last_query(sc)["recomputation"]
    for _ in range(2):
        shared.cache().agg(F.min("n")).collect()
        assert "recomputation" not in of_last_query(sc)
    shared.unpersist()

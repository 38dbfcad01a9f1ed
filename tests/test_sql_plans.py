"""Very long plans, `explain`, and the parts of Spark that are refused."""

import re
from functools import reduce

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F


def test_an_expression_of_a_thousand_terms(spark):
    assert spark.sql(f"SELECT {' + '.join(['id'] * 1000)} FROM range(2, 3)").first()[0] == 2000
    assert spark.range(2, 3).select(sum(F.col("id") for _ in range(1000))).first()[0] == 2000
    any_of = reduce(lambda a, b: a | b, (F.col("id") == 3 * n for n in range(1000)))
    assert spark.range(3000).where(any_of).count() == 1000
    chain = reduce(lambda case, n: case.when(F.col("id") == n, -n), range(1, 1000), F.when(F.col("id") == 0, 0))
    assert spark.range(998, 1001).select(chain).collect() == [(-998,), (-999,), (None,)]


def test_deeply_nested_queries(spark):
    nested = "SELECT id FROM range(1)"
    for _ in range(300):
        nested = f"SELECT id + 1 AS id FROM ({nested}) WHERE id >= 0"
    assert spark.sql(nested).first().id == 300


@pytest.mark.parametrize(
    ("target", "source", "last"), [("id", "id", 3001), ("c{n}", "id", 2), ("c{n}", "c{before}", 3001)]
)
def test_three_thousand_calls_of_with_column(spark, target, source, last):
    frame = spark.range(1, 2).withColumn("c0", F.col("id")).select("c0", "id")
    for n in range(1, 3001):
        frame = frame.withColumn(target.format(n=n), F.col(source.format(before=n - 1)) + 1)
    assert frame.first()[-1] == last


def test_a_long_chain_computes_only_the_columns_that_are_read(spark):
    frame = spark.range(3).withColumn("c0", F.col("id"))
    for n in range(50):
        frame = frame.withColumn(f"c{n + 1}", F.col(f"c{n}") + 1).withColumn(f"bad{n}", F.col(f"c{n}") / 0)
    assert frame.select("c50").collect() == [(50,), (51,), (52,)]
    assert frame.select("c50").first() == (50,)


def test_plans_past_the_limit_are_refused(spark):
    too_deep = [
        lambda: spark.sql(f"SELECT {'(' * 100_000}1{')' * 100_000}"),
        lambda: spark.sql(f"SELECT {' + '.join(['1'] * 100_000)}"),
        lambda: spark.range(1).select(sum(F.col("id") for _ in range(20_000))),
        lambda: reduce(lambda frame, _: frame.withColumn("id", F.col("id")), range(5000), spark.range(1)),
    ]
    for build in too_deep:
        with pytest.raises(AnalysisException, match="PLAN_TOO_DEEP"):
            build()
    assert spark.range(3).count() == 3


@pytest.mark.parametrize("mode", ["simple", "extended", "formatted", "cost", "codegen"])
def test_explain_shows_exchanges_and_pushed_filters(spark, tmp_path, capsys, mode):
    spark.range(100).selectExpr("id", "id % 3 AS key").write.parquet(str(tmp_path / "t"))
    spark.read.parquet(str(tmp_path / "t")).where("id > 7").repartition(3, "key").groupBy("key").count().explain(mode)
    physical = capsys.readouterr().out.split("== Physical Plan ==")[1]
    assert re.search(r"(?s)HashAggregate.*Exchange.*FileScan.*PushedFilters: \[[^]]*id[^]]*7", physical), physical
    assert "hashpartitioning(key" in physical


@pytest.mark.parametrize(
    ("feature", "code"),
    [
        ("streaming", "spark.readStream.format('rate').load().collect()"),
        ("streaming", "spark.range(1).writeStream.format('console').start()"),
        ("streaming", "from pyspark.streaming import StreamingContext; StreamingContext(spark.sparkContext, 1)"),
        ("MLlib", "from pyspark.ml.feature import StringIndexer; StringIndexer(inputCol='id').fit(spark.range(1))"),
        ("MLlib", "from pyspark.mllib.clustering import KMeans; KMeans.train(spark.sparkContext.range(3), 1)"),
        ("pandas-on-Spark", "spark.range(1).pandas_api()"),
        ("pandas-on-Spark", "import pyspark.pandas as ps; ps.DataFrame({'a': [1]})"),
        ("Delta", "spark.range(1).write.format('delta').save(str(tmp_path / 't'))"),
        ("Iceberg", "spark.read.format('iceberg').load(str(tmp_path))"),
    ],
)
def test_other_parts_of_spark_are_refused_by_name(spark, tmp_path, feature, code):
    with pytest.raises(Exception, match=f"(?i)Firesteel does not support.*{feature}"):
        exec(code, {"spark": spark, "tmp_path": tmp_path})

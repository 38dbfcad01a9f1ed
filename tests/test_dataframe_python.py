"""Python inside DataFrames: UDFs and the bridge to RDDs. The expected coercions were recorded from Spark 4.3."""

import os
import signal
import sys
from collections import namedtuple
from datetime import date, datetime, timedelta
from decimal import Decimal
from pickle import PicklingError

import numpy as np
import pandas as pd
import pytest
from pyspark import BarrierTaskContext
from pyspark.errors import AnalysisException, PythonException, UnsupportedOperationException
from pyspark.sql import Row
from pyspark.sql import functions as F

VALUES = {
    "boolean": True,
    "tinyint": -3,
    "bigint": 2**62,
    "float": 0.5,
    "double": 1e-300,
    "decimal(20,3)": Decimal("-1.250"),
    "string": "a string too long to be stored inline é",
    "binary": b"\x00\xff",
    "date": date(1969, 12, 31),
    "timestamp": datetime(2024, 5, 6, 7, 8, 9, 10),
    "timestamp_ntz": datetime(1960, 1, 2, 3, 4, 5, 6),
    "interval day to second": timedelta(days=-1, microseconds=1),
    "array<array<int>>": [[1, None], None, []],
    "map<string,array<date>>": {"k": [date(2020, 1, 2)], "n": None},
    "struct<a:int,b:struct<c:string>>": Row(a=1, b=Row(c=None)),
}
SCHEMA = ", ".join(f"c{index} {kind}" for index, kind in enumerate(VALUES))
ROWS = [tuple(VALUES.values()), (None,) * len(VALUES)]


def apply(spark, function, kind, **options):
    return spark.range(1).select(F.udf(function, kind, **options)("id")).first()[0]


def test_every_type_crosses_the_bridge_both_ways(spark):
    frame = spark.createDataFrame(spark.sparkContext.parallelize(ROWS, 3), SCHEMA)
    assert frame.collect() == ROWS
    assert frame.rdd.getNumPartitions() == 3
    assert repr(frame.rdd.collect()) == repr(frame.collect())


@pytest.mark.parametrize("arrow", [True, False])
def test_every_type_passes_through_a_udf(spark, arrow):
    frame = spark.createDataFrame(ROWS, SCHEMA)
    whole = F.udf(lambda *values: values, frame.schema, useArrow=arrow)(*frame.columns)
    assert [row[0] for row in frame.select(whole).collect()] == ROWS


@pytest.mark.parametrize(
    ("value", "kind", "pickled", "arrow"),
    [
        (True, "long", None, PythonException),
        (1.5, "long", None, 1),
        ("7", "long", None, 7),
        (1, "double", None, 1.0),
        (300, "tinyint", 44, PythonException),
        (True, "string", "true", "true"),
        ([1e10, "a"], "string", "[1.0E10, a]", "[10000000000.0, 'a']"),
        (Decimal("1.245"), "decimal(5,2)", Decimal("1.25"), Decimal("1.24")),
        (datetime(2020, 1, 2, 3), "date", date(2020, 1, 2), date(2020, 1, 2)),
        ({"a": 1}, "struct<a:int>", Row(a=1), Row(a=1)),
        ((1, 2), "struct<a:int>", PythonException, PythonException),
    ],
)
def test_results_are_coerced_as_in_spark(spark, value, kind, pickled, arrow):
    for use_arrow, expected in (False, pickled), (True, arrow):
        if expected is PythonException:
            with pytest.raises(PythonException):
                apply(spark, lambda _: value, kind, useArrow=use_arrow)
        else:
            assert apply(spark, lambda _: value, kind, useArrow=use_arrow) == expected


def test_udfs_take_keywords_or_nothing_and_nest(spark):
    minus, seven = F.udf(lambda a, b: a - b, "long"), F.udf(lambda: 7, "long")
    frame = spark.range(20_000).select(minus(b=seven(), a=minus("id", F.lit(1))).alias("n"))
    assert frame.agg(F.sum("n")).first()[0] == sum(range(20_000)) - 8 * 20_000


def test_a_registered_udf_works_in_sql(spark):
    spark.udf.register("halve", lambda n: n // 2, "long")
    assert spark.sql("SELECT count(DISTINCT halve(id)) FROM range(9) WHERE halve(id) > 0").first()[0] == 4


def test_an_exception_shows_the_users_traceback_first(spark):
    def faulty(n):
        raise KeyError(f"row {n}")

    with pytest.raises(PythonException, match="KeyError: 'row 0'") as error:
        apply(spark, faulty, "int")
    first_frame = next(line for line in str(error.value).splitlines() if "File " in line)
    assert first_frame.endswith("in faulty")


def test_stop_iteration_does_not_lose_rows(spark):
    with pytest.raises(PythonException, match="StopIteration"):
        apply(spark, lambda _: next(iter([])), "int")


def test_a_frame_cannot_be_used_inside_a_task(spark):
    frame = spark.range(1)
    with pytest.raises(PicklingError, match="inside a task"):
        apply(spark, lambda _: frame.count(), "long")


def test_functions_of_streams_and_of_the_jvm_are_refused(spark):
    with pytest.raises(UnsupportedOperationException, match="streaming"):
        spark.range(1).groupBy("id").applyInPandasWithState(lambda k, f, s: f, "a int", "a int", "update", "NoTimeout")
    with pytest.raises(UnsupportedOperationException, match="Java"):
        spark.udf.registerJavaFunction("java", "some.Class")


def in_udtf(frame, function):
    return F.udtf(type("Table", (), {"eval": lambda self, row: function()}), returnType="a int")(frame.asTable())


@pytest.mark.parametrize(
    "use",
    [
        lambda frame, function: frame.select(F.udf(function)()),
        lambda frame, function: frame.mapInArrow(lambda _: function(), "a int"),
        lambda frame, function: frame.groupBy("id").applyInPandas(lambda _: function(), "a int"),
        in_udtf,
    ],
    ids=["udf", "map", "groups", "udtf"],
)
@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda: sys.exit(3), "SystemExit: 3"), (lambda: os.kill(os.getpid(), signal.SIGSEGV), "signal 11")],
    ids=["exit", "crash"],
)
def test_a_function_that_dies_fails_only_its_query(spark, use, function, words):
    with pytest.raises(PythonException, match=words):
        use(spark.range(1), function).collect()
    assert apply(spark, lambda n: n + 1, "int") == 1


def test_a_barrier_function_hears_from_every_task(spark):
    def gather(_):
        yield pd.DataFrame({"heard": BarrierTaskContext.get().allGather("x")})

    assert spark.range(0, 2, 1, 2).mapInPandas(gather, "heard string", barrier=True).count() == 4


def test_a_numpy_result_is_not_silently_null(spark):
    with pytest.raises(PythonException, match=r"NumPy value.*item\(\)"):
        apply(spark, np.int64, "long", useArrow=False)


def test_a_null_struct_may_have_fields_that_are_not_nullable(spark):
    frame = spark.sql("SELECT if(id = 0, NULL, struct(1 AS a)) AS s, try_parse_json(NULL) AS v FROM range(0, 2, 1, 1)")
    expected = [{"s": None, "v": None}, {"s": {"a": 1}, "v": None}]
    assert frame.toArrow().to_pylist() == expected
    assert frame.groupBy().applyInArrow(lambda table: table, frame.schema).toArrow().to_pylist() == expected


def test_udfs_and_foreach_share_variables(spark):
    rate, total = spark.sparkContext.broadcast(3), spark.sparkContext.accumulator(0)
    spark.range(4).select(F.udf(lambda n: n * rate.value, "long")("id")).foreach(lambda row: total.add(row[0]))
    assert total.value == 18


def test_schemas_are_inferred_from_rdds(spark):
    def infer(records, *arguments):
        frame = spark.sparkContext.parallelize(records, 2).toDF(*arguments)
        return frame.schema.simpleString(), frame.collect()[-1]

    assert infer([(1, None), (2, "x")], ["n"]) == ("struct<n:bigint,_2:string>", (2, "x"))
    assert infer([{"b": 1.5, "a": [1]}]) == ("struct<a:array<bigint>,b:double>", ([1], 1.5))
    assert infer([namedtuple("P", "x y")(1, 2)], ["u", "v"]) == ("struct<u:bigint,v:bigint>", (1, 2))
    assert infer([(None,)] * 150 + [(1,)], None, 1.0) == ("struct<_1:bigint>", (1,))
    assert infer([1, 2], "int") == ("struct<value:int>", (2,))
    with pytest.raises(ValueError, match="CANNOT_DETERMINE_TYPE"):
        infer([(None,)])
    with pytest.raises(PythonException, match="can not accept object 'x'"):
        infer([("x",)], "n int")


def test_the_bridge_reports_analysis_errors(spark):
    with pytest.raises(AnalysisException, match="UNRESOLVED_COLUMN"):
        spark.range(1).select("absent").rdd.count()


def test_a_view_keeps_its_rdd(spark):
    spark.sparkContext.parallelize([(1,), (2,)]).toDF(["n"]).createOrReplaceTempView("from_rdd")
    assert spark.sql("SELECT sum(n) FROM from_rdd").first()[0] == 3


def test_a_checkpoint_outlives_its_source(submit, master, tmp_path):
    script = """
        import os, shutil, sys
        from pyspark.sql import SparkSession

        spark, folder = SparkSession.builder.getOrCreate(), sys.argv[1]
        spark.sparkContext.setCheckpointDir(f"{folder}/checkpoints")
        spark.range(0, 10, 1, 3).write.parquet(f"{folder}/source")
        frame = spark.read.parquet(f"{folder}/source").where("id > 4").checkpoint()
        shutil.rmtree(f"{folder}/source")
        print(sorted(row.id for row in frame.collect()), any(files for *_, files in os.walk(f"{folder}/checkpoints")))
    """
    run = submit(script, "--master", master, args=[tmp_path])
    assert run.stdout == "[5, 6, 7, 8, 9] True\n", run.stderr


def test_udfs_and_rdd_functions_share_workers(submit):
    script = """
        import os
        from pyspark.sql import SparkSession, functions as F

        frame = SparkSession.builder.getOrCreate().range(1)
        pids = [
            frame.sparkSession.sparkContext.range(1).map(lambda _: os.getpid()).collect()[0],
            frame.select(F.udf(lambda _: os.getpid(), "long")("id")).collect()[0][0],
            frame.mapInPandas(lambda parts: (part + os.getpid() for part in parts), "id long").collect()[0][0],
        ]
        print(len(set(pids)), os.getpid() in pids)
    """
    run = submit(script, "--master", "local[1]")
    assert run.stdout == "1 False\n", run.stderr

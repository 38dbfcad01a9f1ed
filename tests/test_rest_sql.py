"""Actions and statements are executions, whose plans have each operator's rows, time and spill."""

import json
import threading
import time

import pytest
from processes import eventually
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import functions as F
from rest import IMPORT, api, data

PRELUDE = f"""
    {IMPORT}
    import json
    from pyspark.sql import SparkSession, Window, functions as F

    spark = SparkSession.builder.getOrCreate()
    sc = spark.sparkContext

    def report():
        print(json.dumps(rest.api(sc, "sql")))
"""

QUERIES = """
    spark.range(0, 1000, 1, 4).withColumn("k", F.col("id") % 10).write.parquet(sys.argv[1])
    facts, keys = spark.read.parquet(sys.argv[1]), spark.range(5, 15).toDF("k")
    facts.createTempView("facts")

    def run(name, action):
        sc.setJobDescription(name)
        action()

    run("broadcast", facts.filter("id % 4 = 1").join(keys, "k", "left").groupBy("k").count().collect)
    run("shuffle", facts.join(keys, "k", "full").collect)
    run("loop", facts.join(keys, facts.k > keys.k).collect)
    run("window", facts.withColumn("r", F.rank().over(Window.partitionBy("k").orderBy("id"))).filter("r < 3").collect)
    run("python", facts.select(F.udf(lambda x: x, "long")("id")).union(keys).collect)
    run("limit", spark.range(0, 10**12, 1, 2).limit(3).collect)
    run("subquery", spark.sql("select * from facts where id > (select max(k) from facts)").collect)
    totals = "with t as (select k, sum(id) s from facts group by k) select * from t x full join t y on x.k = y.k + 1"
    run("reuse", spark.sql(totals).collect)
    steps = "with recursive r(n) as (select 1 union all select n + 1 from r where n < 4) select * from r"
    run("recursion", spark.sql(steps).collect)
    cached = facts.filter("k = 1").cache()
    run("fill", cached.collect)
    run("hit", cached.collect)
    report()
"""


def metric(node, name):
    return next(metric["value"] for metric in node["metrics"] if metric["name"] == name)


def rows(execution, name):
    """Of each operator of this name, inputs first."""
    nodes = [node for node in execution["nodes"] if node["nodeName"] == name]
    return [int(metric(node, "number of output rows").replace(",", "")) for node in nodes]


def root(execution):
    """Every other operator leads to it."""
    assert all(edge["fromId"] < edge["toId"] for edge in execution["edges"])
    read = {edge["fromId"] for edge in execution["edges"]}
    [last] = [node for node in execution["nodes"] if node["nodeId"] not in read]
    return last["nodeName"]


@pytest.fixture
def executions(sc):
    """Gives those that have started since its last call."""
    seen = max((execution["id"] for execution in api(sc, "sql?details=false")), default=-1)

    def new():
        nonlocal seen
        found = [execution for execution in api(sc, "sql") if execution["id"] > seen]
        seen += len(found)
        return found

    return new


@pytest.mark.parametrize(
    ("master", "setting"),
    [
        ("local[2]", "spark.firesteel.optimize=true"),
        ("local[2]", "spark.firesteel.optimize=false"),
        ("local-cluster[2,1,1024]", "spark.firesteel.testing.failFirstAttempts=true"),
    ],
)
def test_operators_count_their_rows(submit, tmp_path, master, setting):
    run = submit(PRELUDE + QUERIES, "--master", master, "--conf", setting, args=[tmp_path / "facts"])
    assert run.returncode == 0, run.stderr
    write, view, *queries = everything = json.loads(run.stdout)
    assert [execution["id"] for execution in everything] == list(range(len(everything)))
    assert {execution["status"] for execution in everything} == {"COMPLETED"}
    assert (root(write), rows(write, "WriteFiles"), view["nodes"]) == ("WriteFiles", [1000], [])
    assert all(root(query) and query["successJobIds"] for query in queries)
    named = {query["description"]: query for query in queries}

    for query, operator, expected in [
        ("broadcast", "FileScan", [1000]),
        ("broadcast", "Filter", [250]),
        ("broadcast", "BroadcastExchange", [10]),
        ("broadcast", "BroadcastHashJoin", [250]),
        ("shuffle", "ShuffledHashJoin", [1005]),
        ("loop", "BroadcastExchange", [10]),
        ("loop", "BroadcastNestedLoopJoin", [1000]),
        ("window", "Sort", [1000]),
        ("window", "Window", [1000]),
        ("window", "Filter", [20]),
        ("python", "ArrowEvalPython", [1000]),
        ("python", "Union", [1010]),
        ("limit", "CollectLimit", [3]),
        ("subquery", "Subquery", [1]),
        ("subquery", "Filter", [990]),
        ("recursion", "UnionLoopRef", [1, 1, 1, 1]),
        ("recursion", "UnionLoop", [4]),
        ("fill", "InMemoryTableScan", [100]),
        ("hit", "InMemoryTableScan", [100]),
        ("hit", "FileScan", [0]),
    ]:
        assert rows(named[query], operator) == expected, (query, operator)
    assert rows(named["broadcast"], "HashAggregate")[-1] == 5
    assert sorted(rows(named["shuffle"], "Exchange")) == [10, 1000]
    assert 3 <= rows(named["limit"], "Range")[0] < 10**6
    if "optimize=false" not in setting:
        reuse = named["reuse"]
        assert rows(reuse, "FileScan") == [1000]
        assert rows(reuse, "HashAggregate")[1:] == rows(reuse, "ReusedExchange") == [10]


@pytest.mark.parametrize("optimize", ["true", "false"])
def test_spill_belongs_to_the_operator_that_spilled(submit, optimize):
    script = """
    wide = spark.range(0, 200_000, 1, 1).selectExpr("hash(id) h", "repeat(id, 60) s")
    wide.sortWithinPartitions("h").write.format("noop").mode("append").save()
    report()
    """
    run = submit(PRELUDE + script, "--driver-memory", "16m", "--conf", f"spark.firesteel.optimize={optimize}")
    assert run.returncode == 0, run.stderr
    [execution] = json.loads(run.stdout)
    assert [node["nodeName"] for node in execution["nodes"] if metric(node, "spill size") != "0.0 B"] == ["Sort"]


def test_time_belongs_to_the_operator_that_took_it(spark, executions):
    slow = F.udf(lambda x: time.sleep(1) or x, "long")
    spark.range(1).select(slow("id").alias("x")).groupBy("x").count().collect()
    [execution] = executions()
    seconds = [node["nodeName"] for node in execution["nodes"] if metric(node, "duration").endswith(" s")]
    assert seconds == ["ArrowEvalPython"]


def test_each_action_is_one_execution(spark, executions):
    frame = spark.range(0, 10, 1, 2).withColumn("x", F.col("id") * 2)
    frame.schema, frame.explain(), spark.sql("select 1").columns
    assert executions() == []
    for name, action in {
        "collect": lambda: frame.collect(),
        "show": lambda: frame.show(),
        "count": lambda: frame.count(),
        "toPandas": lambda: frame.toPandas(),
        "toLocalIterator": lambda: list(frame.toLocalIterator()),
        "foreach": lambda: frame.foreach(id),
        "corr": lambda: frame.corr("id", "x"),
        "localCheckpoint": lambda: frame.localCheckpoint(),
    }.items():
        action()
        [execution] = executions()
        assert execution["description"].startswith(f"{name} at {__file__}:")
        assert (execution["status"], rows(execution, "Range")) == ("COMPLETED", [10]), name
    assert spark.sparkContext.getLocalProperty("spark.sql.execution.id") is None


def test_statements_are_described_by_their_text(spark, executions):
    texts = ["cache table rest_sql as select * from range(7)", "select * from rest_sql"]
    spark.sql(texts[0])
    spark.sql(texts[1]).count()
    frame = spark.range(3).toDF("rest_sql_column").cache()
    frame.count()
    names = {rdd["name"] for rdd in api(spark.sparkContext, "storage/rdd")}
    frame.unpersist()
    spark.sql("drop view rest_sql")
    spark.sql("set my.secret.key=hunter2")
    spark.conf.unset("my.secret.key")
    fill, count, *_, setting = executions()
    assert [fill["description"], count["description"]] == texts
    assert rows(fill, "Range") == rows(count, "InMemoryTableScan") == [7]
    assert {"In-memory table rest_sql", "DataFrame[rest_sql_column]"} <= names
    assert setting["description"] == "set my.secret.key=*********(redacted)"


@pytest.mark.parametrize("action", [lambda frame: frame.collect(), lambda frame: list(frame.toLocalIterator())])
def test_a_failure_ends_the_execution(spark, executions, action):
    with pytest.raises((PySparkException, Py4JJavaError)):
        action(spark.range(3).selectExpr("1 div id"))
    [execution] = executions()
    assert execution["status"] == "FAILED" and execution["failedJobIds"]
    assert "DIVIDE_BY_ZERO" in execution["errorMessage"]


def test_a_running_plan_is_visible_and_a_cancel_ends_it(spark, sc, executions):
    def count():
        with pytest.raises(PySparkException):
            spark.range(10**15).filter("id % 7 = 9").count()

    thread = threading.Thread(target=count)
    thread.start()
    try:
        running = eventually(lambda: [execution for execution in api(sc, "sql") if execution["runningJobIds"]])
    finally:
        sc.cancelAllJobs()
        thread.join()
    assert running[0]["status"] == "RUNNING" and rows(running[0], "Range") == [0]
    [execution] = executions()
    assert execution["status"] == "FAILED" and "cancelled" in execution["errorMessage"]


def test_details_are_bounded_and_stages_name_their_operators(spark, sc, executions):
    spark.range(9).filter("id > 2").select(*(F.col("id") + n for n in range(500))).collect()
    [execution] = executions()
    assert 900 < len(execution["nodes"][-1]["desc"]) < 1100
    [stage] = data(sc, f"job/{execution['successJobIds'][0]}")["graph"]
    assert "Filter, Project" in [rdd["name"] for rdd in stage["rdds"]]


def test_details_keep_their_brackets_in_pairs(spark, executions):
    flags = spark.range(30).selectExpr("id > 1 a", "id % 2 = 0 b", "id % 3 = 0 c", "id % 5 = 0 d").localCheckpoint()
    flags.filter("(a OR b) AND (c OR d)").collect()
    details = {node["nodeName"]: node["desc"] for execution in executions() for node in execution["nodes"]}
    assert (details["Range"], details["Filter"]) == ("0, 30, step=1, splits=2", "(a OR b) AND (c OR d)")

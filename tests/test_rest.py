"""What the REST API and the Prometheus endpoints say, against what a script really did."""

import json
import re
import textwrap

import pytest
from rest import IMPORT

PRELUDE = (
    IMPORT
    + """
import os, threading, time, urllib.request
from operator import add
from processes import eventually
from pyspark import SparkContext, StorageLevel, TaskContext

sc, folder = SparkContext(appName='a "name"\\\\\\n'), sys.argv[1]
is_cluster = "cluster" in sc.master

def address(path):
    return sc.uiWebUrl + (path if path.startswith("/") else f"/api/v1/applications/{sc.applicationId}/{path}")

def fetch(path):
    return urllib.request.urlopen(address(path))

def get(path):
    return rest.get(address(path))

def refusal(path):
    return rest.refusal(address(path))

def pick(record, names):
    return [record.get(name) for name in names.split()]

def during(action):
    '''The sum of each number over the stages that it ran.'''
    before = len(get("stages"))
    action()
    stages = get("stages")[: -before or None]
    return {key: sum(stage[key] for stage in stages) for key, value in stages[0].items() if type(value) is int}

def size(name):
    return sum(entry.stat().st_size for entry in os.scandir(f"{folder}/{name}") if entry.name.startswith("part-"))
"""
)


@pytest.fixture
def run(submit, tmp_path):
    """Runs a script of assertions, and returns what it printed."""

    def run(script, master="local[2]", *settings):
        flags = [word for setting in ["spark.ui.enabled=true", *settings] for word in ["--conf", setting]]
        done = submit(PRELUDE + textwrap.dedent(script), "--master", master, *flags, args=[tmp_path])
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_shuffle_a_skipped_stage_and_a_cache(run, master):
    script = """
        pairs = sc.parallelize(range(1200), 4).map(lambda n: (n, "x" * 100)).partitionBy(3).setName("pairs")
        pairs.count()
        read, written = get("stages")
        assert pick(written, "numTasks numCompleteTasks shuffleWriteRecords shuffleReadBytes") == [4, 4, 1200, 0]
        assert read["shuffleReadRecords"] == 1200 and written["shuffleWriteTime"] > 0
        assert read["shuffleLocalBlocksFetched"] + read["shuffleRemoteBlocksFetched"] == 12
        assert read["shuffleLocalBytesRead"] + read["shuffleRemoteBytesRead"] == read["shuffleReadBytes"]
        assert 1 <= read["shuffleReadBytes"] / written["shuffleWriteBytes"] < 1.1
        assert (read["shuffleRemoteBytesRead"] > 0) == is_cluster
        assert sum(each["totalShuffleRead"] for each in get("executors")) == read["shuffleReadBytes"]
        assert sum(each["shuffleReadRecords"] for each in get("stages/1/0")["executorSummary"].values()) == 1200
        assert [each["id"] == "driver" for each in get("executors")] == [True] + [False] * 2 * is_cluster

        assert get("storage/rdd") == [] and during(pairs.cache().count)["inputRecords"] == 0
        assert pick(get("jobs/1"), "numTasks numCompletedTasks numSkippedTasks numSkippedStages") == [7, 3, 4, 1]
        assert [stage["stageId"] for stage in get("stages?status=skipped")] == [2]
        [stored] = get("storage/rdd")
        assert stored == get(f"storage/rdd/{pairs.id()}")
        assert pick(stored, "name numCachedPartitions diskUsed") == ["pairs", 3, 0]
        assert sum(each["memoryUsed"] for each in get("executors")) == stored["memoryUsed"] > 0
        for action in [pairs.count, pairs.collect]:
            assert pick(during(action), "inputRecords inputBytes shuffleReadRecords") == [1200, stored["memoryUsed"], 0]
        pairs.unpersist(blocking=True)
        assert get("storage/rdd") == []
    """
    run(script, master)


def test_files_and_databases(run, master):
    script = """
        from pyspark.sql import SparkSession
        spark = SparkSession(sc)
        saved = during(lambda: sc.parallelize(range(1000), 2).saveAsTextFile(f"{folder}/text"))
        assert pick(saved, "outputRecords outputBytes inputBytes") == [1000, size("text"), 0]
        assert pick(during(sc.textFile(f"{folder}/text", 1).count), "inputRecords inputBytes") == [1000, size("text")]
        for kind in ["parquet", "json"]:
            saved = during(lambda: spark.range(5000).write.format(kind).save(f"{folder}/{kind}"))
            assert pick(saved, "outputRecords outputBytes") == [5000, size(kind)], saved
            read = during(spark.read.schema("id long").format(kind).load(f"{folder}/{kind}").collect)
            assert read["inputRecords"] == 5000 and size(kind) / 2 < read["inputBytes"] < size(kind) * 3, read
        # So many directories are written on several threads.
        spread = spark.range(0, 200, 1, 1).selectExpr("id", "id AS k").write.partitionBy("k")
        saved = during(lambda: spread.csv(f"{folder}/spread"))
        assert saved["outputBytes"] == sum(size(f"spread/k={k}") for k in range(200))
        url = f"jdbc:sqlite:{folder}/db"
        assert during(lambda: spark.range(30).write.jdbc(url, "t"))["outputRecords"] == 30
        assert during(spark.read.jdbc(url, "t").collect)["inputRecords"] == 30

        spark.range(12345).selectExpr("id % 7 AS k").groupBy("k").count().collect()
        query = get("sql")[-1]
        assert query == get(f"sql/{query['id']}") == get(f"sql?offset={len(get('sql')) - 1}&length=1")[0]
        assert query["status"] == "COMPLETED" and get("jobs")[0]["jobId"] in query["successJobIds"]
        rows = {metric["value"] for node in query["nodes"] for metric in node["metrics"] if "rows" in metric["name"]}
        assert rows >= {"12,345", "7"} and len(query["edges"]) == len(query["nodes"]) - 1, query
        assert all(node["nodeName"] in query["planDescription"] for node in query["nodes"])
        assert pick(get(f"sql/{query['id']}?details=false&planDescription=false"), "nodes planDescription") == [[], ""]
    """
    run(script, master)


def test_failures_retries_and_a_killed_executor(run):
    script = """
        def flaky(n):
            return n // (TaskContext.get().attemptNumber() + n)

        sc.parallelize(range(3), 3).map(flaky).collect()
        assert pick(get("jobs/0"), "status numCompletedTasks numFailedTasks") == ["SUCCEEDED", 3, 1]
        [failed] = get("stages/0/0/taskList?status=failed")
        assert pick(failed, "index attempt status") == [0, 0, "FAILED"]
        assert "ZeroDivisionError" in failed["errorMessage"]
        assert get("stages/0/0?taskStatus=failed")["tasks"] == {str(failed["taskId"]): failed}
        try:
            sc.parallelize([0], 1).map(lambda n: 1 // n).collect()
        except Exception:
            pass
        assert [job["jobId"] for job in get("jobs?status=failed")] == [1]
        [stage] = get("stages?status=failed")
        assert stage["numFailedTasks"] == 4 and "ZeroDivisionError" in stage["failureReason"]
        assert refusal("stages/1/0/taskSummary")[0] == 404

        def kill_own_executor(_):
            if TaskContext.get().attemptNumber() == 0:
                with open(f"/proc/{os.getppid()}/stat") as zygote:
                    os.kill(int(zygote.read().rpartition(")")[2].split()[1]), 9)
                time.sleep(60)

        sc.parallelize([0], 1).foreach(kill_own_executor)
        lost, repeated = get("stages/2/0/taskList")
        [dead] = [each for each in get("allexecutors") if not each["isActive"]]
        assert dead["id"] == lost["executorId"] != repeated["executorId"]
        assert dead["removeReason"] and dead["removeTime"]
        assert [lost["status"], repeated["status"], dead["activeTasks"]] == ["FAILED", "SUCCESS", 0]
        assert dead["id"] not in [each["id"] for each in get("executors")]
    """
    run(script, "local-cluster[2,1,1024]")


def test_running_and_cancelled(run):
    script = """
        threading.Thread(target=sc.parallelize([60] * 3, 3).map(time.sleep).count, daemon=True).start()
        eventually(lambda: [job["numActiveTasks"] for job in get("jobs?status=running")] == [2])
        assert "completionTime" not in get("jobs/0") and get("stages?status=active")[0]["numActiveTasks"] == 2
        assert [task["status"] for task in get("stages/0/0/taskList")] == ["RUNNING"] * 2
        sc.cancelAllJobs()
        eventually(lambda: get("executors")[0]["activeTasks"] == 0)
        assert pick(get("jobs/0"), "status numKilledTasks killedTasksSummary") == ["FAILED", 2, {"cancelled": 2}]
    """
    run(script)


def test_spills_memory_and_the_time_of_workers(run):
    script = """
        def busy(_):
            start = time.process_time()
            while time.process_time() < start + 0.2:
                pass

        # A worker's second task must not be given the time of its first.
        for _ in range(2):
            spent = during(lambda: sc.parallelize([0], 1).foreach(busy))
            assert 0.2e9 <= spent["executorCpuTime"] < 0.4e9 and spent["executorRunTime"] >= 200, spent
            assert pick(spent, "memoryBytesSpilled diskBytesSpilled") == [0, 0]

        wide = sc.range(8000, numSlices=2).map(lambda n: (n, f"{n:010000}"))
        wide.groupByKey(1).count()
        grouped, written = get("stages")[:2]
        for stage in [grouped, written]:
            assert stage["memoryBytesSpilled"] > 10e6 > stage["diskBytesSpilled"] > 0, stage
        assert 2 << 20 < grouped["peakExecutionMemory"] <= 32 << 20, grouped

        from pyspark.sql import SparkSession
        rows = SparkSession(sc).range(0, 100_000, 1, 1).selectExpr("concat(hash(id), repeat('x', 1000)) AS text")
        ordered = during(lambda: rows.sortWithinPartitions("text").selectExpr("last(text)").collect())
        assert ordered["diskBytesSpilled"] > 10e6 and ordered["peakExecutionMemory"] > 10e6, ordered
    """
    run(script, "local[2]", "spark.driver.memory=32m")


def test_pages_quantiles_and_parameters(run):
    script = """
        sc.parallelize(range(30), 30).flatMap(lambda n: [(n, 0)] * (n * 7 % 30)).partitionBy(1).count()
        def written(query):
            tasks = get(f"stages/0/0/taskList?{query}")
            return [task["taskMetrics"]["shuffleWriteMetrics"]["recordsWritten"] for task in tasks]

        assert written("") == [n * 7 % 30 for n in range(20)] and written("offset=30") == written("length=0") == []
        assert written("sortBy=shuffleWriteRecords&length=-1") == list(range(30))
        assert written("sortBy=-shuffleWriteRecords&offset=2&length=3") == [27, 26, 25]
        assert fetch("stages/0/0/taskList").headers["X-Total-Count"] == "30"
        for order in ["-runtime", "DECREASING_RUNTIME"]:
            times = [task["taskMetrics"]["executorRunTime"] for task in get(f"stages/0/0/taskList?sortBy={order}")]
            assert times == sorted(times, reverse=True)
        summary = get("stages/0/0/taskSummary?quantiles=0,0.5,1")
        assert summary["shuffleWriteMetrics"]["writeRecords"] == [0, 15, 29]
        assert get("stages/0?withSummaries=true&quantiles=0,0.5,1")[0]["taskMetricsDistributions"] == summary
        assert [len(stage["tasks"]) for stage in get("stages/?details=true")] == [1, 30]

        started = get("")["attempts"][0]["startTime"]
        for query in ["status=running", f"minDate={started}&maxDate={started}", "minDate=2015-02-03T16:42:40GMT+08"]:
            assert [app["id"] for app in get(f"/api/v1/applications?{query}")] == [sc.applicationId], query
        for query in ["status=completed", "maxDate=2015-02-10", "maxEndDate=2015-02-10", "limit=0"]:
            assert get(f"/api/v1/applications?{query}") == [], query
        assert ["spark.my.password", "*********(redacted)"] in get("environment")["sparkProperties"]

        bad = ["jobs?status=done", "stages?details=1", "stages/0/0/taskList?offset=-1", "stages/0?quantiles=NaN"]
        bad += ["stages/0/0/taskSummary?quantiles=2", "stages/0/0/taskList?sortBy=age", "sql?length=x"]
        for path in [*bad, "/api/v1/applications?minDate=5"]:
            code, message = refusal(path)
            assert code == 400 and path.partition("?")[2].partition("=")[0] in message, path
        missing = ["jobs/7", "stages/x", "stages/0/5", "storage/rdd/9", "sql/3"]
        for path in [*missing, "executors/0/threads", "/metrics/json"]:
            code, message = refusal(path)
            assert code == 404 and path.rpartition("/")[2] in message, path
    """
    run(script, "local[2]", "spark.my.password=hunter22")


def samples(text):
    """Parses the exposition format strictly: each family is declared once, just ahead of its samples."""
    label = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'
    found, families = {}, []
    assert text.endswith("\n")
    for line in text.splitlines():
        if declared := re.fullmatch(r"# TYPE ([a-zA-Z_]\w*) (?:counter|gauge)", line):
            assert declared[1] not in families
            families.append(declared[1])
            continue
        sample = re.fullmatch(rf"{families[-1]}\{{{label}(?:,{label})*\}} (?P<value>[\d.]+)", line)
        assert sample, line
        labels = {name: json.loads(f'"{value}"') for name, value in re.findall(label, line)}
        found.setdefault(families[-1], []).append((labels, float(sample["value"])))
    return found


def test_prometheus_counts_what_is_no_longer_retained(run, master):
    script = """
        for _ in range(5):
            sc.parallelize(range(60), 6).map(lambda n: (n, n)).partitionBy(2).count()
        assert [job["jobId"] for job in get("jobs")] == [4, 3] and refusal("jobs/0")[0] == 404
        assert [stage["stageId"] for stage in get("stages")] == [9, 8, 7]
        assert len(get("stages/8/0/taskList")) == 4 and get("stages/8/0")["numCompleteTasks"] == 6
        for path in ["/metrics/prometheus/", "/metrics/executors/prometheus"]:
            sys.stdout.write(fetch(path).read().decode())
    """
    limits = ["spark.ui.retainedJobs=2", "spark.ui.retainedStages=3", "spark.ui.retainedTasks=4"]
    found = samples(run(script, master, *limits, "spark.metrics.namespace=${spark.ui.retainedJobs}-x"))

    def total(pattern):
        return sum(value for name, each in found.items() if re.fullmatch(pattern, name) for _, value in each)

    assert total("metrics_2_x_driver_appStatus_jobs_succeededJobs_Count") == 5
    assert total("metrics_2_x_driver_appStatus_stages_completedStages_Count") == 10
    assert total("metrics_2_x_driver_appStatus_tasks_completedTasks_Count") == 40
    assert total(r"metrics_2_x_\w+_executor_shuffleRecordsRead_Count") == 300
    assert total("metrics_executor_completedTasks_total") == 40
    assert total("metrics_executor_totalCores") == 2
    assert {labels["application_name"] for labels, _ in found["metrics_executor_maxTasks"]} == {'a "name"\\\n'}

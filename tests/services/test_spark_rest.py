"""The REST API and the Prometheus endpoints, beside Spark's for the same script."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import spark_rest

# Spark's fields that ours lacks.
LEFT_OUT = {
    r"peakMemoryMetrics|peakExecutorMetrics": "the JVM's pools and collectors, which Spark also omits at first",
    r"Merged|shufflePushReadMetrics": "push-based shuffle needs an external shuffle service",
    r"jobTags\[\]": "Spark tags the jobs of a query for its own use, and the script sets no tag",
    r"wholeStageCodegenId": "no code is generated",
    r"queryId|modifiedConfigs": "a query has only its number, and its session's settings are not recorded",
    r"\.accumulatorUpdates\[\]": "the lists are empty, since accumulators have no names and SQL metrics are under /sql",
    r"^\.(hadoopProperties|metricsProperties|classpathEntries)\[\]": "the lists are empty without a JVM's defaults",
}
# Ours that Spark lacks.
ADDED = {r"\.attempts\[\]\.crashed": "tells a crashed application from a running one"}
# In the Prometheus endpoints.
JVM_METRICS = r"JVM|Pool|ProcessTree|(Minor|Major|Concurrent|Total)GC|executor_O(n|ff)Heap"
SERVLET = "spark.metrics.conf.*.sink.prometheusServlet"
# The jobs and stages of RDDs. Those of queries follow each engine's own plans.
RDD_JOBS, RDD_STAGES = 6, 9


@pytest.fixture(scope="module")
def answers(tmp_path_factory, pyspark_source):
    """Ours, then Spark's."""
    ours = [Path(sys.executable).with_name("firesteel"), "submit"]
    spark = [pyspark_source / "bin/spark-submit", "--driver-java-options", "-XX:TieredStopAtLevel=1"]
    spark += ["--conf", f"{SERVLET}.class=org.apache.spark.metrics.sink.PrometheusServlet"]
    spark += ["--conf", f"{SERVLET}.path=/metrics/prometheus"]
    environment = {**os.environ, "SPARK_HOME": str(pyspark_source), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment["PYSPARK_PYTHON"] = sys.executable
    found = []
    for submit in [ours, spark]:
        folder = tmp_path_factory.mktemp("watched")
        settings = ["spark.ui.enabled=true", "spark.ui.port=0", "spark.metrics.namespace=watched"]
        flags = [word for setting in settings for word in ["--conf", setting]]
        command = [*submit, "--master", "local[2]", *flags, spark_rest.__file__, folder]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        found.append(json.loads((folder / "answers.json").read_text()))
    return found


def shape(value, path=""):
    """The path and type of everything in it."""
    is_date = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}GMT", value)
    yield f"{path} {'date' if is_date else type(value).__name__}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from shape(inner, f"{path}.{'N' if key.isdigit() else key}")
    elif isinstance(value, list):
        for inner in value:
            yield from shape(inner, f"{path}[]")


def unexplained(fields, reasons):
    return sorted(field for field in fields if not any(re.search(pattern, field) for pattern in reasons))


@pytest.mark.parametrize("path", spark_rest.PATHS)
def test_fields_and_types(answers, path):
    ours, sparks = (found[path] for found in answers)
    if isinstance(sparks, int):
        assert ours == sparks
    assert unexplained(set(shape(sparks)) - set(shape(ours)), LEFT_OUT) == []
    assert unexplained(set(shape(ours)) - set(shape(sparks)), ADDED) == []


def agree(answers, path, fields, keep=slice(None)):
    ours, sparks = (
        [{field: each.get(field) for field in fields.split()} for each in found[path][keep]] for found in answers
    )
    assert ours == sparks
    assert ours


def test_jobs(answers):
    fields = "jobId name description jobGroup jobTags status numTasks numActiveTasks numCompletedTasks numSkippedTasks"
    fields += " numFailedTasks numKilledTasks numCompletedIndices numCompletedStages numSkippedStages numFailedStages"
    for found in answers:
        for job in found["jobs"]:
            job["stageIds"].sort()
            # Spark names a line of its own Scala for a write.
            job["name"] = "" if job["jobId"] == 4 else job["name"]
    agree(answers, "jobs", f"{fields} stageIds", slice(-RDD_JOBS, None))
    agree(answers, "jobs?status=failed", "jobId")


def test_stages(answers):
    fields = (
        "stageId attemptId status description schedulingPool numTasks numCompleteTasks numFailedTasks outputRecords"
    )
    agree(answers, "stages", fields, slice(-RDD_STAGES, None))
    # Of a cache or a shuffle of Python's records, Spark counts pickled batches. So only files are compared.
    agree(answers, "stages", "inputRecords", slice(-RDD_STAGES, 2 - RDD_STAGES))
    ours, sparks = (
        [sum(stage[field] for stage in found["stages"][:-RDD_STAGES]) for field in ["inputRecords", "outputRecords"]]
        for found in answers
    )
    assert ours == sparks == [1000, 500]


@pytest.mark.parametrize(
    "path", ["stages/0/0/taskList", "stages/0/0/taskList?offset=1&length=2", "stages/6/0/taskList"]
)
def test_tasks(answers, path):
    agree(answers, path, "taskId index attempt partitionId executorId host status taskLocality speculative")


def test_the_rest(answers):
    agree(answers, "executors", "id isActive rddBlocks totalCores maxTasks activeTasks failedTasks")
    agree(answers, "storage/rdd", "name numPartitions numCachedPartitions storageLevel diskUsed")
    agree(answers, "sql", "id rootExecutionId status description runningJobIds failedJobIds errorMessage")
    agree(answers, "/api/v1/applications", "name")
    assert answers[0]["/api/v1/version"] == answers[1]["/api/v1/version"]


def series(text):
    """Each metric's name, with the names of its labels."""
    return {(name, *re.findall(r'(\w+)="', labels)) for name, labels in re.findall(r"^(\w+)\{(.*)\} ", text, re.M)}


def test_prometheus(answers):
    ours, sparks = (series(found["/metrics/executors/prometheus"]) for found in answers)
    assert ours == {each for each in sparks if not re.search(JVM_METRICS, each[0])}
    ours, sparks = (series(found["/metrics/prometheus"]) for found in answers)
    assert len(ours) > 40
    assert ours - sparks == set()

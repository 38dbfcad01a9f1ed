"""Runs some jobs, on Spark or on Firesteel, and saves what the REST API then says: spark_rest.py FOLDER"""

import json
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from operator import add
from pathlib import Path

REFUSED = [
    "jobs/99",
    "jobs/x",
    "stages/99",
    "stages/0/1",
    "stages/0/0/taskSummary?quantiles=x",
    "storage/rdd/99",
    "sql/99",
]
PATHS = [
    *["/api/v1/version", "/api/v1/applications", "/api/v1/applications?status=completed", "/api/v1/applications/none"],
    *["/api/v1/applications?status=running&minDate=2015-02-10&maxDate=2100-02-03T16:42:40.000GMT&limit=1", ""],
    *["jobs", "jobs?status=failed", "jobs?status=succeeded&status=running", "jobs/0", "jobs/1", "jobs/3"],
    *["stages", "stages?status=skipped", "stages?status=FAILED&details=true", "stages?withSummaries=true"],
    *["stages/0", "stages/0?details=false", "stages/1/0", "stages/2/0", "stages/6/0?taskStatus=failed"],
    *[
        "stages/1/0?withSummaries=true&quantiles=0.1,0.9",
        "stages/0/0/taskSummary",
        "stages/1/0/taskSummary?quantiles=0,1",
    ],
    *["stages/2/0/taskSummary", "stages/0/0/taskList", "stages/0/0/taskList?offset=1&length=2"],
    *[
        "stages/0/0/taskList?sortBy=-runtime",
        "stages/0/0/taskList?sortBy=runtime&status=success",
        "stages/6/0/taskList",
    ],
    *["executors", "allexecutors", "storage/rdd", "storage/rdd/{rdd}", "environment"],
    *["sql", "sql?details=false", "sql?planDescription=false&offset=1&length=1", "sql/0", "sql/1?details=false"],
    *REFUSED,
]


def run(spark, folder):
    sc = spark.sparkContext
    sums = sc.parallelize(range(1000), 4).map(lambda n: (n % 10, n)).reduceByKey(add, 3)
    sums.collect()
    sc.setJobGroup("group", "a description")
    sums.setName("sums").cache().count()
    sums.count()
    with suppress(Exception):
        sc.parallelize([0], 1).map(lambda n: 1 // n).collect()
    sc.parallelize(range(100), 2).saveAsTextFile(str(folder / "text"))
    sc.textFile(str(folder / "text"), 1).count()
    spark.range(0, 500, 1, 2).write.parquet(str(folder / "table"))
    spark.read.schema("id long").parquet(str(folder / "table")).selectExpr("id % 7 AS k").groupBy("k").count().collect()
    return sums


def main(folder):
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.appName("watched").getOrCreate()
    sums, sc = run(spark, folder), spark.sparkContext

    def get(path):
        whole = path if path.startswith("/") else f"/api/v1/applications/{sc.applicationId}/{path}".rstrip("/")
        try:
            with urllib.request.urlopen(sc.uiWebUrl + whole.format(rdd=sums.id())) as response:
                return json.load(response) if "json" in response.headers["Content-Type"] else response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code

    # Spark's listeners lag behind its jobs.
    while [query["status"] for query in get("sql")] != ["COMPLETED"] * 2 or get("jobs?status=running"):
        time.sleep(0.1)
    paths = [*PATHS, "/metrics/executors/prometheus", "/metrics/prometheus"]
    (folder / "answers.json").write_text(json.dumps({path: get(path) for path in paths}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

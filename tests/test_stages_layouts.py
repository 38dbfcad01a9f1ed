"""However a query is cut into stages, and whatever fails, it gives the rows that SQLite gives.

Each test submits this file as a script, because an application has one master.
"""

import os
import random
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

SCHEMAS = {
    "fact": "id bigint, k bigint, far bigint, g int, name string, v bigint",
    "dim": "k bigint, far bigint, label string, w bigint",
    "tiny": "g int, tag string",
    "bare": "k bigint",
}
JOINS = ["inner", "left", "right", "full"]
UNORDERED = [
    *(f"select id, label from fact f {kind} join dim d on f.k = d.k" for kind in JOINS),
    *(f"select id, label from dim d {kind} join fact f on f.far = d.far and v > w" for kind in JOINS),
    *(f"select id, w from fact f {kind} join (select * from dim where w < 9) d on f.k + 1 = d.k + 2" for kind in JOINS),
    *(f"select t.g, w from tiny t {kind} join dim d on t.g * 10 > w + 30" for kind in JOINS),
    *(f"select t.g, n.k from tiny t {kind} join bare n on t.g = n.k" for kind in JOINS),
    *(f"select f.k, count(*) from fact f {kind} join dim d on f.k = d.k group by f.k" for kind in JOINS),
    *(f"select d.k, count(*) from fact f {kind} join dim d on f.k = d.k group by d.k" for kind in JOINS),
    "select id, w from fact join dim on name = label",
    "select id, tag, w from fact, tiny, dim where fact.k = dim.k and fact.g = tiny.g and w < 20 and tag <> 't1'",
    "select a.g, b.g from tiny a, tiny b",
    "select id from fact where k in (select k from dim where w < 10)",
    "select w from dim where exists (select 1 from fact where fact.k = dim.k and v > w + 80)",
    "select w from dim where not exists (select 1 from fact where fact.k = dim.k and v > w + 80)",
    "select w from dim where w < 3 or exists (select 1 from fact where fact.k = dim.k and v > 95)",
    "select id from fact where k not in (select k from dim)",
    "select id from fact where k not in (select k from dim where k is not null)",
    "select id from fact where k not in (select k from bare)",
    "select id from fact where v > (select max(w) - 5 from dim)",
    "select (select k from bare), count(*), sum(k) from bare",
    "select w, (select sum(v) from fact where fact.k = dim.k) from dim",
    "select d.w, s from (select k, sum(v) s from fact group by k) f join dim d on f.k = d.k where w < 5",
    "select w, id from dim join (select k, id from fact order by id limit 50) f on f.k = dim.k where w < 30",
    "select w, n from dim join (select k, row_number() over (order by id) n from fact) f on f.k = dim.k where w < 5",
    "select name, count(*), sum(v), min(k), max(name) from fact group by name",
    "select g, count(distinct k), sum(distinct k) from fact group by g",
    "select count(distinct k), count(distinct name), sum(v) from fact",
    "select distinct g, k % 3 from fact",
    "select k from fact union select k from dim",
    "select k from fact except select k from dim",
    "select u.k, w from (select k from fact union all select k from dim) u join dim on u.k = dim.k where w < 4",
    "select id, sum(v) over (partition by g order by id), rank() over (partition by name order by v) from fact",
    "select id, count(*) over (), lag(v) over (partition by k % 5 order by id) from fact",
    "select id from fact where v <> 0 and 100 % v = 0",
]
ORDERED = [
    "select id, name from fact order by name desc, id",
    "select id from fact order by v % 7, k desc, id",
    "select id from fact order by v, id limit 17",
    "select id from fact order by v, id limit 17 offset 2000",
    "select g, sum(v) from fact group by g order by 2 desc, 1",
]


def tables():
    rng = random.Random(7)

    def maybe(value):
        return None if rng.random() < 0.05 else value

    def keys():
        k = rng.randrange(-50, 400)
        return maybe(k), maybe(k * 2**53)

    def text():
        return maybe(f"a name too long for a view {rng.randrange(150)}")

    return {
        "fact": [(i, *keys(), maybe(rng.randrange(9)), text(), maybe(rng.randrange(100))) for i in range(3000)],
        "dim": [(*keys(), text(), rng.randrange(100)) for _ in range(200)],
        "tiny": [(maybe(g), f"t{g % 3}") for g in range(2, 12)],
        "bare": [],
    }


def compare_with_sqlite(spark, folder):
    sqlite = sqlite3.connect(":memory:")
    for name, rows in tables().items():
        sqlite.execute(f"create table {name} ({SCHEMAS[name].replace('string', 'text')})")
        sqlite.executemany(f"insert into {name} values ({','.join('?' * len(SCHEMAS[name].split(',')))})", rows)
        spark.createDataFrame(rows, SCHEMAS[name]).repartition(7).write.parquet(f"{folder}/{name}")
        spark.read.parquet(f"{folder}/{name}").createTempView(name)
    for query in UNORDERED + ORDERED:
        arrange = list if query in ORDERED else Counter
        assert arrange(map(tuple, spark.sql(query).collect())) == arrange(sqlite.execute(query)), query


def carry_every_type(spark, folder):
    from pyspark import StorageLevel

    schema = "id int, a array<string>, m map<string, array<int>>, s struct<x: int, y: string>, b binary, v void"
    text = "too long to fit in a view"
    rows = [(i, [f"{text} {i}", None], {text: [i]}, (i, text * (i % 3)), b"x" * i, None) for i in range(50)]
    frame = spark.createDataFrame(rows, schema)
    for moved in [
        frame.repartition(3),
        frame.repartition(3, "a", "s"),
        frame.repartitionByRange(3, "a"),
        frame.sort("s").limit(99),
        frame.join(frame.select("s"), "s").select(frame.columns),
        frame.where("id < 9").union(frame.where("id >= 9")).persist(StorageLevel.DISK_ONLY),
    ]:
        assert sorted(map(tuple, moved.collect())) == rows
    assert frame.select().repartition(3).cache().collect() == [()] * 50


def lose_an_executor(spark, folder):
    """The executor dies after both sides of the join were shuffled and a cache was filled, and takes its share."""
    from pyspark.sql import functions as F

    driver = os.getpid()

    @F.udf("long")
    def fatal(total):
        try:
            Path(folder, "killed").touch(exist_ok=False)
        except FileExistsError:
            return total
        pid = os.getpid()
        while parent_of(pid) != driver:
            pid = parent_of(pid)
        os.kill(pid, signal.SIGKILL)
        return total

    rows = spark.range(0, 20000, numPartitions=6).repartition(5).withColumn("k", F.col("id") % 100).cache()
    assert rows.count() == 20000
    names = spark.range(0, 100, numPartitions=3).selectExpr("id as k", "id * 2 as twice")
    totals = rows.join(names, "k").groupBy("twice").agg(F.sum("id").alias("total")).select("twice", fatal("total"))
    assert dict(totals.collect()) == {2 * k: sum(range(k, 20000, 100)) for k in range(100)}
    assert Path(folder, "killed").exists()
    assert sorted(row.id for row in rows.collect()) == list(range(20000))


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def outgrow_memory(spark, folder):
    rows = spark.range(0, 1_500_000, numPartitions=2).selectExpr(
        "id", "concat('a long enough key ', id * 7919 % 1000003) s"
    )
    assert rows.groupBy("s").count().where("count = 2").count() == 1_500_000 - 1_000_003
    before = bytes_written()
    ordered = rows.coalesce(1).sortWithinPartitions("s", "id").offset(1_499_999)
    assert ordered.first().s == "a long enough key 999999"
    assert bytes_written() - before > 10**7, "the sort did not spill"


def bytes_written():
    return int(Path("/proc/self/io").read_text().split()[3])


SEVEN = ["spark.sql.shuffle.partitions=7", "spark.sql.adaptive.enabled=false", "spark.sql.files.maxPartitionBytes=4m"]
NO_BROADCAST = "spark.sql.autoBroadcastJoinThreshold=-1"
RETRIED = "spark.firesteel.testing.failFirstAttempts=true"
CLUSTER = "local-cluster[2,1,1024]"


@pytest.mark.parametrize(
    ("scenario", "master", "settings"),
    [
        (compare_with_sqlite, "local[2]", []),
        (compare_with_sqlite, "local[1,2]", [*SEVEN, RETRIED]),
        (compare_with_sqlite, "local[1,2]", [*SEVEN, RETRIED, NO_BROADCAST]),
        (compare_with_sqlite, CLUSTER, ["spark.sql.adaptive.advisoryPartitionSizeInBytes=8k"]),
        (compare_with_sqlite, CLUSTER, ["spark.sql.autoBroadcastJoinThreshold=2k"]),
        (carry_every_type, CLUSTER, []),
        (lose_an_executor, CLUSTER, []),
        (lose_an_executor, CLUSTER, [*SEVEN, NO_BROADCAST]),
        (outgrow_memory, "local[2]", ["spark.driver.memory=64m"]),
    ],
)
def test_scenario(scenario, master, settings, tmp_path):
    options = [word for setting in settings for word in ("--conf", setting)]
    command = [
        Path(sys.executable).with_name("firesteel"),
        "submit",
        "--master",
        master,
        *options,
        __file__,
        scenario.__name__,
        tmp_path,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    from pyspark.sql import SparkSession

    globals()[sys.argv[1]](SparkSession.builder.getOrCreate(), sys.argv[2])

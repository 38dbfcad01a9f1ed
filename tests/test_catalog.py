"""The lasting catalog and the cache, seen from real processes."""

import json
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

SAMPLE = Path(__file__).with_name("cases") / "warehouse_format_1"
START = """
from pyspark.sql import SparkSession, functions as F
spark = SparkSession.builder.enableHiveSupport().getOrCreate()
sql = spark.sql

def rows(query):
    return sorted(map(tuple, sql(query).collect()))

def failure(action):
    try:
        sql(action).collect() if isinstance(action, str) else action()
    except Exception as error:
        return str(error)
    raise AssertionError("it did not fail")
"""


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def command(submit_command, warehouse):
    def command(script, master="local[2]"):
        flags = "--master", master, "--conf", f"spark.sql.warehouse.dir={warehouse}"
        return submit_command(START + textwrap.dedent(script), *flags)

    return command


@pytest.fixture
def run(command):
    def run(script, master="local[2]"):
        process = subprocess.run(command(script, master), capture_output=True, text=True, timeout=600)
        assert process.returncode == 0, process.stderr

    return run


def test_a_later_process_finds_everything_even_after_the_warehouse_moves(run, master, warehouse):
    run(
        """
        sql("CREATE DATABASE shop")
        sql("USE shop")
        spark.range(4).selectExpr("id", "id % 2 AS day").write.partitionBy("day").saveAsTable("orders")
        sql("CREATE FUNCTION twice(n BIGINT) RETURN n * 2")
        sql("CREATE VIEW odd AS SELECT twice(id) AS n FROM orders WHERE day = 1")
        sql("CREATE TEMP VIEW passing AS SELECT 1")
        """,
        master,
    )
    moved = warehouse.rename(warehouse.with_name("moved"))
    warehouse.symlink_to(moved)
    assert str(warehouse.parent) not in "".join(path.read_text() for path in moved.glob("_firesteel.catalog/*/*"))
    run(
        """
        assert [table.name for table in spark.catalog.listTables("shop")] == ["odd", "orders"]
        assert rows("TABLE shop.odd") == [(2,), (6,)]
        sql("INSERT INTO shop.orders VALUES (5, 1)")
        assert rows("TABLE shop.odd") == [(2,), (6,), (10,)]
        sql("DROP DATABASE shop CASCADE")
        """,
        master,
    )
    assert [path.name for path in moved.rglob("*") if path.is_file()] == ["lock"]


def test_a_failed_write_loses_nothing(run, master, warehouse):
    run(
        """
        spark.range(4).selectExpr("id", "id % 2 AS p").write.partitionBy("p").saveAsTable("t")
        before = rows("TABLE t")
        bad = spark.range(0, 100, 1, 4).selectExpr("100 div (99 - id) AS id", "id % 2 AS p")
        bad.createTempView("bad")
        for action in [
            lambda: bad.toDF("other", "columns").write.mode("overwrite").saveAsTable("t"),
            lambda: bad.write.mode("append").partitionBy("p").saveAsTable("t"),
            "INSERT OVERWRITE t TABLE bad",
            "INSERT OVERWRITE t PARTITION (p = 1) SELECT id FROM bad",
            "CREATE TABLE u AS TABLE bad",
        ]:
            assert "DIVIDE_BY_ZERO" in failure(action)
            assert rows("TABLE t") == before
        assert not spark.catalog.tableExists("u")
        """,
        master,
    )
    assert sorted(path.name for path in warehouse.iterdir()) == ["_firesteel.catalog", "t"]


def test_a_driver_that_is_killed_during_an_overwrite_loses_nothing(run, command):
    killed = command("""
        import os
        spark.range(3).write.saveAsTable("t")
        driver = os.getpid()
        kill = F.udf(lambda n: os.kill(driver, 9), "string")
        spark.range(0, 1, 1, 1).select(kill("id").alias("s")).write.mode("overwrite").saveAsTable("t")
    """)
    assert subprocess.run(killed, capture_output=True, timeout=600).returncode == -9
    run('assert rows("TABLE t") == [(0,), (1,), (2,)]')


def test_processes_that_share_a_warehouse_lose_no_change(run, command):
    writer = command("""
        import os
        sql("CREATE TABLE IF NOT EXISTS t (n INT, p INT) PARTITIONED BY (p)")
        for n in range(15):
            sql(f"INSERT INTO t VALUES ({n}, {n % 2})")
            sql(f"ALTER TABLE t SET TBLPROPERTIES ('{os.getpid()}.{n}' = '')")
    """)
    writers = [subprocess.Popen(writer) for _ in range(3)]
    assert [process.wait(600) for process in writers] == [0, 0, 0]
    run('assert len(rows("TABLE t")) == len(rows("SHOW TBLPROPERTIES t")) == 45')


def test_only_the_files_of_managed_tables_are_ever_deleted(run, warehouse):
    for directory in "stray", "d.db/outside":
        (warehouse / directory).mkdir(parents=True)
        (warehouse / directory / "part.json").write_text('{"n": 1}')
    run("""
        assert "LOCATION_ALREADY_EXISTS" in failure("CREATE TABLE stray (n INT)")
        assert "LOCATION_ALREADY_EXISTS" in failure(lambda: spark.range(1).write.mode("overwrite").saveAsTable("stray"))
        sql("CREATE TABLE t (n INT)")
        assert "LOCATION_ALREADY_EXISTS" in failure("ALTER TABLE t RENAME TO stray")
        sql("ALTER TABLE t SET LOCATION 'stray'")
        sql("DROP TABLE t")
        for name in "`..`", "`a/b`", "`d.db`", "``", "x" * 300:
            assert "INVALID_SCHEMA_OR_RELATION_NAME" in failure(f"CREATE TABLE {name} (n INT)")
            assert "INVALID_SCHEMA_OR_RELATION_NAME" in failure(f"CREATE DATABASE {name}")
            sql(f"DROP TABLE IF EXISTS {name}")
        writer = spark.range(1).write.mode("overwrite")
        assert "holds the warehouse" in failure(lambda: writer.saveAsTable("w", path="."))
        sql("CREATE DATABASE d")
        sql("CREATE TABLE d.e USING json LOCATION 'outside'")
        assert rows("TABLE d.e") == [(1,)]
        assert "CANNOT_TRUNCATE_EXTERNAL_TABLE" in failure("TRUNCATE TABLE d.e")
        sql("DROP DATABASE d CASCADE")
    """)
    assert len(list(warehouse.rglob("part.json"))) == 2


def test_an_overwrite_keeps_the_other_partitions_of_a_hive_table_or_when_asked_to(run):
    run("""
        sql("CREATE TABLE hive (n INT) PARTITIONED BY (p INT) STORED AS PARQUET")
        sql("CREATE TABLE plain (n INT) PARTITIONED BY (p INT)")
        for table in "hive", "plain":
            sql(f"INSERT INTO {table} VALUES (1, 1), (2, 2)")
        sql("INSERT OVERWRITE hive VALUES (3, 1)")
        sql("VALUES (3, 1)").write.option("partitionOverwriteMode", "dynamic").insertInto("plain", overwrite=True)
        assert rows("TABLE hive") == rows("TABLE plain") == [(2, 2), (3, 1)]
    """)


def test_a_warehouse_in_format_1_opens(run, warehouse):
    shutil.copytree(SAMPLE, warehouse)
    run("""
        assert rows("TABLE shop.orders") == [(1, "a ", 7), (2, "b ", 8)]
        assert rows("TABLE shop.doubled") == [(2,), (4,)]
        assert rows("SHOW PARTITIONS shop.orders") == [("day=7",), ("day=8",)]
        assert spark.catalog.getDatabase("shop").description == "A sample"
    """)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "is in format 2"),
        (lambda text: text[:40], "damaged"),
    ],
    ids=["newer", "damaged"],
)
def test_a_table_that_cannot_be_understood_is_left_alone(run, warehouse, change, words):
    shutil.copytree(SAMPLE, warehouse)
    record = warehouse / "_firesteel.catalog/shop/orders.table.json"
    record.write_text(change(record.read_text()))

    def contents():
        return {path: path.read_bytes() for path in warehouse.rglob("*.json")}

    before = contents()
    run(f"""
        for action in [
            "TABLE shop.orders",
            "DROP TABLE IF EXISTS shop.orders",
            "DROP DATABASE shop CASCADE",
            lambda: spark.range(1).write.mode("overwrite").saveAsTable("shop.orders"),
        ]:
            assert {words!r} in failure(action)
    """)
    assert contents() == before


def test_later_plans_of_the_same_meaning_read_the_cached_blocks(run, master, warehouse):
    run(
        """
        calls = spark.sparkContext.accumulator(0)
        spark.udf.register("counted", lambda n: calls.add(1) or n, "long")
        assert not spark.catalog.listTables()

        def calls_for(frame):
            before = calls.value
            frame.collect()
            return calls.value - before

        def make():
            return spark.range(10).selectExpr("counted(id) AS n", "id % 2 AS k")

        assert calls_for(make().cache()) == 10
        assert calls_for(make().groupBy("k").sum("n")) == 0
        assert calls_for(make().join(make(), "n")) == 0
        assert calls_for(sql("SELECT max(a) FROM (SELECT counted(id) a, id % 2 b FROM range(10))")) == 0
        assert calls_for(make().where("id > 4")) == 5
        assert calls_for(sql("SELECT counted(id), id % 3 FROM range(10)")) == 10
        make().unpersist()
        assert calls_for(make()) == 10
        """,
        master,
    )
    assert not warehouse.exists()


def test_a_cached_table_is_read_from_memory_until_it_changes(run, master, warehouse):
    run(
        f"""
        import shutil
        spark.range(3).write.saveAsTable("t")
        sql("CACHE TABLE t")
        shutil.rmtree({str(warehouse / "t")!r})
        assert rows("SELECT sum(id) FROM t") == [(3,)]
        sql("INSERT INTO t VALUES (7)")
        assert spark.catalog.isCached("t") and rows("TABLE t") == [(7,)]
        """,
        master,
    )

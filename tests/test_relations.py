"""Relations that are too large to record from Spark, or whose plans matter."""

from functools import reduce

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql.functions import broadcast


@pytest.mark.parametrize(("operator", "rows"), [("UNION ALL", 3000), ("UNION", 1000)])
def test_thousands_of_unions_in_sql(spark, operator, rows):
    union = f" {operator} ".join(f"SELECT {number % 1000} AS n, 'x' AS s" for number in range(3000))
    assert tuple(spark.sql(f"SELECT count(*), max(n) FROM ({union}) WHERE s = 'x'").first()) == (rows, 999)


def test_thousands_of_unions_of_data_frames(spark):
    parts = [spark.range(number, number + 1, 1, 1) for number in range(2000)]
    union = reduce(lambda first, second: first.unionByName(second), parts)
    assert [row.id for row in union.where("id % 2 = 0").collect()] == list(range(0, 2000, 2))


def test_hundreds_of_subqueries_and_joins(spark):
    subqueries = ", ".join(f"(SELECT count(*) FROM range({n}) r WHERE r.id < t.id)" for n in range(100))
    assert tuple(spark.sql(f"SELECT {subqueries} FROM range(50, 51) t").first()) == (*range(50), *[50] * 50)

    joins = " ".join(f"LEFT JOIN (SELECT id, {n} AS c{n} FROM range({n})) USING (id)" for n in range(100))
    assert spark.sql(f"SELECT * FROM range(50, 51) {joins}").first()[1:] == (*[None] * 51, *range(51, 100))


def test_a_plan_that_doubles_at_each_level_is_refused(spark):
    levels = ", ".join(f"q{n + 1} AS (TABLE q{n} UNION ALL TABLE q{n})" for n in range(40))
    with pytest.raises(AnalysisException, match="QUERY_TOO_LARGE"):
        spark.sql(f"WITH q0 AS (SELECT 1), {levels} TABLE q40")
    with pytest.raises(AnalysisException, match="QUERY_TOO_LARGE"):
        reduce(lambda frame, _: frame.union(frame), range(40), spark.range(1))


@pytest.mark.parametrize(
    ("query", "broadcasts"),
    [
        ("SELECT /*+ BROADCAST(x) */ * FROM range(99) x JOIN range(9) y USING (id)", True),
        ("WITH q AS (SELECT * FROM range(9)) SELECT /*+ MAPJOIN(Q) */ * FROM range(9) LEFT JOIN q USING (id)", True),
        ("SELECT /*+ BROADCAST(z) */ * FROM range(99) x JOIN range(9) y USING (id)", False),
        ("SELECT /*+ BROADCAST(x) */ * FROM (SELECT * FROM range(99) x JOIN range(9) y USING (id))", False),
    ],
)
def test_a_hint_in_sql_broadcasts_the_table_that_it_names(spark, query, broadcasts):
    session = spark.newSession()
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    assert ("BroadcastHashJoin" in session.sql(f"EXPLAIN {query}").first().plan) == broadcasts


def test_a_hint_on_a_data_frame_broadcasts_it(spark, capsys):
    session = spark.newSession()
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    large, small = session.range(99), session.range(9)
    for side, broadcasts in (small, False), (small.hint("broadcast"), True), (broadcast(small), True):
        joined = large.join(side, "id")
        joined.explain()
        assert ("BroadcastHashJoin" in capsys.readouterr().out, joined.count()) == (broadcasts, 9)

"""Random nests of joins, subqueries, aggregates, limits and windows give the rows that SQLite gives."""

import random
import sqlite3
from collections import Counter

import pytest

COLUMNS = ["id", "a", "b", "c"]
# Row counts and key ranges that make some key filters selective and others not.
TABLES = [(300, 120), (60, 120), (12, 120), (3, 10), (150, 1000)]
SETTINGS = {
    "spark.sql.autoBroadcastJoinThreshold": ["-1", "1k", "10m"],
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": ["500", "64m"],
}


class Queries(random.Random):
    """Every query has the same four columns, so that any can be the input of any other."""

    def column(self, *tables):
        return f"{self.choice(tables)}.{self.choice(COLUMNS)}"

    def key(self, *tables):
        return f"{self.choice(tables)}.{self.choice(COLUMNS[:3])}"

    def condition(self, *tables):
        forms = ["{} < 30", "{} is null", "{} > {}", "{} + 1 <> {}", "({} = 1 or {} > 20)", "coalesce({}, 0) < 5"]
        return self.choice(forms).format(self.column(*tables), self.column(*tables))

    def join(self, depth):
        tables, text = ["j0"], f"{self.input(depth)} j0"
        for table in ["j1", "j2", "j3"][: self.randint(1, 3)]:
            equals = self.choices(["=", "is not distinct from"], [4, 1], k=self.choice([1, 1, 2]))
            on = [f"{self.key(*tables)} {equal} {self.key(table)}" for equal in equals]
            tables.append(table)
            on += [self.condition(*tables)] * (self.random() < 0.3)
            kind = self.choice(["inner", "inner", "inner", "left", "right", "full"])
            text += f" {kind} join {self.input(depth)} {table} on {' and '.join(on)}"
        return f"select {', '.join(f'{self.column(*tables)} {name}' for name in COLUMNS)} from {text}"

    def input(self, depth):
        return f"({self.query(self.randrange(depth))})"

    def query(self, depth):
        if depth == 0:
            return f"select * from random{self.randrange(len(TABLES))}"
        if self.random() < 0.4:
            return self.join(depth)
        x, y, group = f"{self.input(depth)} x", f"{self.input(depth)} y", self.column("x")
        negation, residual = self.choice(["", "not"]), self.choice(["", "and x.c < y.c"])
        exists = f"{negation} exists (select 1 from {y} where {self.key('x')} = {self.key('y')} {residual})"
        rank = f"rank() over (partition by {group} order by {self.column('x')})"
        forms = [
            f"select * from {x} where {self.condition('x')}",
            f"select * from {x} where {exists}",
            f"select * from {x} where {self.condition('x')} or {exists}",
            f"select * from {x} where {self.key('x')} {negation} in (select {self.key('y')} from {y})",
            f"select * from {x} {self.choice(['union', 'union all', 'except', 'intersect'])} select * from {y}",
            f"select * from {x} order by id, a, b, c limit {self.randint(1, 40)} offset {self.randrange(3)}",
            f"select {group} id, count(*) a, min(x.b) b, sum(x.c) c from {x} group by {group}",
            f"select id, a, {rank} b, sum(x.c) over (partition by {self.column('x')}) c from {x}",
        ]
        return self.choice(forms)


@pytest.fixture
def sqlite(spark, tmp_path):
    database, rng = sqlite3.connect(":memory:"), random.Random(0)
    for number, (count, keys) in enumerate(TABLES):
        rows = [(id, *(rng.randrange(n) if rng.random() < 0.9 else None for n in (keys, 40, 6))) for id in range(count)]
        database.execute(f"create table random{number} (id, a, b, c)")
        database.executemany(f"insert into random{number} values (?, ?, ?, ?)", rows)
        path = str(tmp_path / str(number))
        spark.createDataFrame(rows, "id long, a long, b long, c long").repartition(3).write.parquet(path)
        spark.read.parquet(path).createOrReplaceTempView(f"random{number}")
    yield database
    for key in SETTINGS:
        spark.conf.unset(key)


def test_random_queries(spark, sqlite):
    queries, answered = Queries(1), 0
    for _ in range(250):
        query = queries.query(3)
        for key, values in SETTINGS.items():
            spark.conf.set(key, queries.choice(values))
        expected = Counter(sqlite.execute(query))
        assert Counter(map(tuple, spark.sql(query).collect())) == expected, query
        answered += bool(expected)
    assert answered > 150

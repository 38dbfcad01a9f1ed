"""Print seeded random queries as cases, for run_cases.py to record on Spark and then check.

Usage: python random_queries.py SEED COUNT > sql_random.jsonl

The queries nest joins, subqueries, aggregates, set operations, windows and limits over tiny tables that are full of
nulls and duplicates. Every query has the columns a, b and s, so that any can be the input of any other. None has an
answer that depends on the order of its rows.
"""

import json
import random
import sys

VALUES = {"a": ["0", "1", "2", "3", "NULL"], "b": ["1", "2", "5", "NULL"], "s": ["'x'", "'y'", "''", "NULL"]}
TABLES = {"t1": ("INT", 6), "t2": ("BIGINT", 5), "t3": ("DECIMAL(3,1)", 4), "t4": ("DOUBLE", 3)}
SET_OPERATORS = ["UNION", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"]


class Queries(random.Random):
    """`outer` is the alias of the query around a subquery, if there is one. `depth` is how much may still be nested."""

    aliases = 0

    def statement(self):
        self.aliases = 0
        query = self.query(self.randint(1, 3), None)
        tables = [f"{name} AS ({self.table(*shape)})" for name, shape in TABLES.items() if f" {name} " in query]
        return f"WITH {', '.join(tables)} {query}"

    def table(self, kind, count):
        rows = ["(1, 1, 'x')"] + [f"({', '.join(map(self.choice, VALUES.values()))})" for _ in range(count)]
        return f"SELECT a, CAST(b AS {kind}) b, s FROM VALUES {', '.join(rows)} v(a, b, s)"

    def input(self, depth, outer):
        self.aliases += 1
        alias, depth = f"q{self.aliases}", self.randrange(max(depth, 1))
        return alias, f"({self.query(depth, outer)}) {alias}" if depth else f"{self.choice(list(TABLES))} {alias}"

    def number(self, *aliases):
        form = self.choice(["{}"] * 6 + ["{} + 1", "coalesce({}, 0)"])
        return form.format(f"{self.choice(aliases)}.{self.choice('aab')}")

    def comparison(self, left, right):
        operator = self.choice(["=", "=", "=", "<=>", "<", ">=", "<>"])
        if self.random() < 0.2:
            return f"{left}.s {operator} {right}.s"
        return f"{self.number(left)} {operator} {self.number(right)}"

    def condition(self, left, right):
        forms = ["{0}"] * 4 + ["{0} AND {1}", "({0} OR {1})", "{0} AND {2} > 0", "({0} OR {2} IS NULL)"]
        comparisons = self.comparison(left, right), self.comparison(left, right)
        return self.choice(forms).format(*comparisons, self.number(left, right))

    def where(self, alias, outer):
        if outer and self.random() < 0.8:
            return f" WHERE {self.condition(alias, outer)}"
        return f" WHERE {self.condition(alias, alias)}" if self.random() < 0.2 else ""

    def scalar(self, depth, outer):
        alias, source = self.input(depth, outer)
        call = self.choice(["count(*)", "count({})", "count(DISTINCT {})", "sum({})", "max({})", "count(*) + 1"])
        call, rest = call.format(self.number(alias)), f"FROM {source}{self.where(alias, outer)}"
        forms = [f"{call} {rest}"] * 3 + [f"{call} {rest} HAVING count(*) < 2", f"a {rest} ORDER BY a DESC LIMIT 1"]
        return f"(SELECT {self.choice(forms)})"

    def test(self, depth, outer):
        negation, query = self.choice(["", "NOT "]), self.query(depth - 1, self.choice([outer, outer, None]))
        forms = [
            f"{negation}EXISTS ({query})",
            f"{self.number(outer)} {negation}IN (SELECT a FROM ({query}))",
            f"({outer}.a, {outer}.s) {negation}IN (SELECT a, s FROM ({query}))",
        ]
        return self.choice(forms)

    def join(self, depth, outer):
        kind = self.choice(["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
        # Spark allows outer columns only on a side whose rows are kept, and on either side of an inner join.
        x, left = self.input(depth, outer if kind not in ("RIGHT", "FULL") else None)
        y, right = self.input(depth, outer if kind in ("INNER", "RIGHT") else None)
        sides = [x] if kind in ("SEMI", "ANTI") else [x, y]
        a, b, s = (f"{self.choice(sides)}.{column}" for column in VALUES)
        on = f"ON {self.condition(x, y)}"
        if self.random() < 0.25:
            on, a = "USING (a)", self.choice(["a", a])
        elif self.random() < 0.2:
            on += f" AND {self.test(1, self.choice([x, y]))}"
        return f"SELECT {a}, {b}, {s} FROM {left} {kind} JOIN {right} {on}{self.where(x, outer)}"

    def query(self, depth, outer):
        form = self.choice(["join", "join", "set", "lateral", "test", "test", "scalar", "plain", "plain"])
        if depth and form == "join":
            return self.join(depth, outer)
        if depth and form == "set":
            return f"({self.query(depth - 1, outer)}) {self.choice(SET_OPERATORS)} ({self.query(depth - 1, outer)})"
        x, source = self.input(depth, outer)
        if depth and form == "lateral":
            on = self.choice(["true", "true", self.comparison(x, f"{x}l")])
            right = f"{self.choice(['INNER', 'LEFT'])} JOIN LATERAL ({self.query(depth - 1, x)}) {x}l ON {on}"
            return f"SELECT {x}.a, {x}l.b, {x}l.s FROM {source} {right}"
        if depth and form == "test":
            test = self.choice(["{}", "{}", f"{{}} OR {x}.a = 1"]).format(self.test(depth, x))
            return f"SELECT * FROM {source} WHERE {test}"
        if depth and form == "scalar":
            value = self.scalar(depth, x)
            forms = [f"SELECT a, {value} b, s FROM {source}", f"SELECT * FROM {source} WHERE {x}.a <= {value}"]
            return self.choice(forms)
        rest = f"FROM {source}{self.where(x, outer)}"
        forms = [
            f"SELECT * {rest}",
            f"SELECT * {rest}",
            f"SELECT DISTINCT a, {self.number(x, outer or x)} b, s {rest}",
            f"SELECT a, count(*) b, max(s) s {rest} GROUP BY a{self.choice(['', ' HAVING count(b) > 0'])}",
            f"SELECT count(a) a, sum(b) b, min(s) s {rest}",
            f"SELECT a, sum(b) OVER (PARTITION BY s ORDER BY a) b, s {rest}",
            f"SELECT rank() OVER (ORDER BY a DESC) a, b, s {rest}",
            f"SELECT * {rest} ORDER BY a, b DESC, s LIMIT {self.randint(1, 3)}{self.choice(['', '', ' OFFSET 1'])}",
        ]
        return self.choice(forms)


def main(generator):
    seed, count = map(int, sys.argv[1:])
    queries = generator(seed)
    for number in range(count):
        print(json.dumps({"id": f"random-{seed}-{number}", "kind": "random", "code": queries.statement()}))


if __name__ == "__main__":
    main(Queries)

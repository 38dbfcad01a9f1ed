"""Print seeded random queries over many types as cases, for run_cases.py to record on Spark and then check.

Usage: python random_typed_queries.py SEED COUNT > dataframe_random.jsonl

Where random_queries.py varies the shape of a query, this varies the types and values that flow through one. Few
columns have aliases, so their names are compared too. Half of the cases turn ANSI mode off.
"""

import random
import re

from random_queries import SET_OPERATORS, main

# Each kind of value has some types, and each type its awkward values.
TYPES = {
    "int": {
        "TINYINT": "0Y; 1Y; 2Y; -1Y; 127Y; -128Y",
        "SMALLINT": "0S; 1S; 2S; -7S; 32767S",
        "INT": "0; 1; 2; 3; -1; 2147483647; -2147483648",
        "BIGINT": "0L; 1L; 2L; -3L; 4294967296; 9223372036854775807",
    },
    "num": {
        "FLOAT": "0F; 1F; 1.5F; -2.25F; float('NaN'); float('Infinity')",
        "DOUBLE": "0D; 1D; 2.5D; -0.125D; 1e10; double('NaN'); double('-Infinity')",
        "DECIMAL(5,2)": "0.0; 1.00; 1.5; -0.05; 2.5; 999.99",
        "DECIMAL(38,18)": "0BD; 1BD; 1.5; -0.000000000000000001; 12345678901234567890.5; 99999999999999999999",
    },
    "str": {"STRING": "''; 'a'; 'A'; 'ab c'; ' 1 '; '1'; '2.5'; 'é日'; '2020-02-29'; 'true'"},
    "bool": {"BOOLEAN": "true; false"},
    "date": {"DATE": "DATE '1970-01-01'; DATE '2020-02-29'; DATE '2021-12-31'; DATE '1969-12-31'"},
    "time": {
        "TIMESTAMP": "TIMESTAMP '2020-02-29'; TIMESTAMP '1969-12-31 23:59:59.999999'; TIMESTAMP '2021-12-31 12:30'",
        "TIMESTAMP_NTZ": "TIMESTAMP_NTZ '2020-02-29'; TIMESTAMP_NTZ '1970-01-01 00:00:01.5'",
    },
    "bin": {"BINARY": "X''; X'61'; X'31'"},
    "arr": {
        "ARRAY<INT>": "array(1); array(2, 1, 2); array(1, NULL); array_remove(array(0), 0)",
        "ARRAY<BIGINT>": "array(1L); array(NULL, 1L); array(3L, 0)",
    },
    "rec": {"STRUCT<p: INT, q: STRING>": "struct(1 p, 'a' q); struct(1 p, string(NULL) q); struct(int(NULL) p, '' q)"},
}
KINDS = [*TYPES, "int", "int", "num", "num", "str"]

# `{same}` is of the kind of the result, and `{any}` of one kind that is drawn for the whole form.
FORMS = {
    "same": """coalesce({same}, {same}); CASE WHEN {bool} THEN {same} ELSE {same} END; if({bool}, {same}, NULL);
        nullif({same}, {same}); greatest({same}, {same}); least({same}, {same}); nvl2({any}, {same}, {same});
        CASE {any} WHEN {any} THEN {same} END; get(array({same}, {same}), 1); named_struct('f', {same}).f;
        try_element_at(map(1, {same}), 1)""",
    "int": """({int} + {int}); ({int} - {int}); ({int} * {int}); ({int} % {int}); ({int} DIV {int}); (- {int});
        abs({int}); pmod({int}, {int}); ({int} & {int}); ({int} ^ {int}); try_add({int}, {int}); length({str});
        CAST({num} AS INT); try_cast({num} AS TINYINT); try_cast({str} AS BIGINT); CAST({bool} AS SMALLINT);
        year({date}); hour({time}); datediff({date}, {date}); size({arr}); array_max({arr}); ({rec}).p; hash({any});
        xxhash64({any}); instr({str}, {str}); CAST(floor({num}) AS BIGINT); round({int}, -1); octet_length({bin})""",
    "num": """({num} + {num}); ({num} - {int}); ({num} * {num}); ({int} * {num}); ({num} / {num}); ({int} / {int});
        ({num} % {num}); (- {num}); abs({num}); round({num}, 1); bround({num}); ceil({num}); sign({num}); sqrt({num});
        try_divide({num}, {int}); try_multiply({num}, {num}); nanvl({num}, {num}); coalesce({int}, {num});
        CAST({num} AS DECIMAL(4,1)); try_cast({num} AS DECIMAL(10,3)); CAST({int} AS FLOAT); CAST({str} AS DOUBLE);
        ({num} + {str}); CAST({num} AS DOUBLE)""",
    "str": """CAST({any} AS STRING); CAST({num} AS STRING); ({str} || {str}); concat({str}, {int}); upper({str});
        concat_ws('-', {str}, {date}); substr({str}, 2); trim({str}); lpad({str}, 3, {str}); reverse({str});
        replace({str}, {str}, {str}); ({rec}).q; date_format({time}, 'yyyy MMM d H'); hex({bin}); typeof({any});
        to_json(struct({any} AS f)); array_join({arr}, ',')""",
    "bool": """({any} = {any}); ({any} < {any}); ({any} >= {any}); ({any} <=> {any}); ({any} <> {any});
        ({int} = {num}); ({num} > {int}); ({str} = {int}); ({date} <= {time}); ({any} IS NULL); ({any} IS NOT NULL);
        ({any} IN ({any}, {any})); ({any} NOT IN ({any}, NULL)); ({any} BETWEEN {any} AND {any}); (NOT {bool});
        ({bool} AND {bool}); ({bool} OR {bool}); ({bool} IS NOT TRUE); ({str} LIKE 'a%'); startswith({str}, {str});
        isnan({num}); array_contains({arr}, {int}); try_cast({str} AS BOOLEAN); exists({arr}, x -> x > {int})""",
    "date": """date_add({date}, 30); add_months({date}, 12); last_day({date}); CAST({time} AS DATE);
        try_cast({str} AS DATE); trunc({date}, 'MM'); ({date} - 1)""",
    "time": """CAST({date} AS TIMESTAMP); ({time} + INTERVAL 36 HOURS); ({time} - INTERVAL 1 MONTH);
        date_trunc('HOUR', {time}); try_cast({str} AS TIMESTAMP); coalesce({date}, {time})""",
    "bin": "CAST({str} AS BINARY); concat({bin}, {bin}); substr({bin}, 1, 1)",
    "arr": """array({int}, {int}); concat({arr}, {arr}); sort_array({arr}); array_distinct({arr}); slice({arr}, 1, 2);
        array_union({arr}, {arr}); filter({arr}, x -> x <> {int}); transform({arr}, x -> x % 2)""",
    "rec": "named_struct('p', {int}, 'q', {str})",
}
AGGREGATES = {
    "same": "min({same}); max({same})",
    "int": "count({any}); count(*); count(DISTINCT {any}); sum({int}); count_if({bool}); bit_or({int})",
    "num": "sum({num}); avg({num}); avg({int}); sum(DISTINCT {num}); try_sum({num})",
    "bool": "bool_and({bool}); bool_or({bool})",
}
FRAMES = ["", "", " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING", " RANGE CURRENT ROW"]

Columns = list[tuple[str, str]]  # The name and the kind of each.


class TypedQueries(random.Random):
    """A query is asked for by the kinds of its columns, so that any can stand on either side of any operator."""

    aliases = 0

    def statement(self) -> str:
        self.aliases = 0
        query = self.query(self.choices(KINDS, k=self.randint(1, 3)), self.randint(0, 2), [])
        return f'spark.conf.set("spark.sql.ansi.enabled", {self.random() < 0.5})\nresult = spark.sql({query!r})'

    def values(self, kind: str, count: int) -> list[str]:
        name, values = self.choice(list(TYPES[kind].items()))
        drawn = self.choices([*values.split("; "), "NULL"], k=count)
        return [f"CAST(NULL AS {name})"] * count if set(drawn) == {"NULL"} else drawn

    def expression(self, kind: str, columns: Columns, depth: int) -> str:
        if depth > 0 and self.random() < 0.75:
            return self.fill(self.form(FORMS, kind), kind, columns, depth - 1)
        names = [name for name, own in columns if own == kind]
        return self.choice(names) if names and self.random() < 0.9 else self.values(kind, 1)[0]

    def form(self, forms: dict[str, str], kind: str) -> str:
        return self.choice(forms[kind if kind in forms and self.random() < 0.75 else "same"].split(";")).strip()

    def fill(self, form: str, kind: str, columns: Columns, depth: int) -> str:
        kinds = {"same": kind, "any": self.choice(columns)[1]}
        return re.sub(r"{(\w+)}", lambda hole: self.expression(kinds.get(hole[1], hole[1]), columns, depth), form)

    def source(self, kinds: list[str], depth: int) -> tuple[str, Columns]:
        self.aliases += 1
        alias, kinds = f"q{self.aliases}", [*kinds, self.choice(KINDS)]
        names = [f"{kind[0]}{at}" for at, kind in enumerate(kinds)]
        if depth > 0 and self.random() < 0.6:
            rows = f"({self.query(kinds, depth - 1, [])})"
        else:
            count = self.randint(2, 4)
            rows = "VALUES " + ", ".join(f"({', '.join(row)})" for row in zip(*(self.values(k, count) for k in kinds)))
        return f"{rows} {alias}({', '.join(names)})", [(f"{alias}.{name}", kind) for name, kind in zip(names, kinds)]

    def match(self, left: Columns, right: Columns) -> str:
        """Compares two sources whose first columns are of one kind."""
        sides = [self.expression(left[0][1], side, self.choice([0, 0, 1])) for side in (left, right)]
        return f" {self.choice(['=', '=', '=', '<=>', '<'])} ".join(sides)

    def query(self, kinds: list[str], depth: int, outer: Columns) -> str:
        shape = self.choice(["plain", "plain", "join", "join", "group", "group", "window", "set", "test", "scalar"])
        if shape == "set" and not outer:
            return f" {self.choice(SET_OPERATORS)} ".join(f"({self.query(kinds, depth - 1, [])})" for _ in range(2))
        key = outer[0][1] if outer else self.choice(KINDS)
        source, columns = self.source([key, *kinds], depth)
        conditions = [self.match(columns, outer)] if outer else []
        if shape == "join":
            right, theirs = self.source([key], depth - 1)
            join = self.choice(["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
            source += f" {join} JOIN {right} ON {self.match(columns, theirs)}"
            columns = columns if join in ("SEMI", "ANTI") else columns + theirs
        elif shape == "test" and not outer:
            inner = self.query([key], depth - 1, self.choice([columns, []]))
            test = self.choice(["EXISTS", "NOT EXISTS", f"{columns[0][0]} IN", f"{columns[0][0]} NOT IN"])
            conditions.append(f"{test} ({inner})")
        if self.random() < 0.25:
            conditions.append(self.expression("bool", columns, 2))
        rest = f"FROM {source}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")

        def aggregate(kind: str, over: Columns) -> str:
            return self.fill(self.form(AGGREGATES, kind), kind, over, self.choice([0, 0, 1]))

        items = [self.expression(kind, columns, self.randint(0, 3 if depth >= 0 else 1)) for kind in kinds]
        if shape == "group":
            keys = self.choice([0, 1, 1])
            items[keys:] = [aggregate(kind, columns) for kind in kinds[keys:]]
            rest += " GROUP BY 1" * keys
        elif shape == "window":
            partition, order = (self.choice(columns)[0] for _ in range(2))
            window = f"{self.choice(['', f'PARTITION BY {partition} '])}ORDER BY {order}{self.choice(['', ' DESC'])}"
            items[0] = f"{aggregate(kinds[0], columns).replace('DISTINCT ', '')} OVER ({window}{self.choice(FRAMES)})"
        elif shape == "scalar" and not outer:
            inner, theirs = self.source([key, kinds[0]], depth - 1)
            items[0] = f"(SELECT {aggregate(kinds[0], theirs)} FROM {inner} WHERE {self.match(theirs, columns)})"
        elif self.random() < 0.15:
            rest += f" ORDER BY ALL{self.choice(['', ' DESC', ' NULLS LAST'])} LIMIT {self.randint(1, 3)}"
        return f"SELECT {self.choice(['', '', '', 'DISTINCT '])}{', '.join(items)} {rest}"


if __name__ == "__main__":
    main(TypedQueries)

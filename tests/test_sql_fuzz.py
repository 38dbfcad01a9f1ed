"""Mangled SQL and careless calls get an answer or a user's error. FUZZ_ROUNDS and FUZZ_SEED make a longer run."""

import json
import os
import random
import re
from pathlib import Path

from pyspark.errors import PySparkException

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1500"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))
TOKEN = re.compile(r"'[^']*'|\w+|\S")
ODD_TOKENS = ["'", '"', "`", "/*", "--", "\\", "\0", "é", "🔥", "1e999", "9" * 50, "x'f'", "${", ":", "?", "|>", "=>"]
VALUES = [
    *("NULL", "true", "0", "-1", "3", "-2147483648", "9223372036854775807L", "1.5", "-0.0D", "double('nan')"),
    *(
        "99999999999999999999999999999999999999BD",
        "''",
        "'a'",
        "'é🔥'",
        "'%$1\\\\'",
        "'2024-02-29'",
        "'$.a'",
        "x'ff00'",
    ),
    *("DATE '0001-01-01'", "TIMESTAMP '9999-12-31 23:59:59'", "INTERVAL '-1' MONTH", "INTERVAL '1' DAY"),
    *("array()", "array(1, NULL)", "array(array('a'))", "map('a', 1)", "struct(1, 'a')", "parse_json('[1]')"),
]


def faults(spark, queries):
    found = {}
    for query in queries:
        try:
            spark.sql(query).show(5)
        except PySparkException as error:
            if "INTERNAL_ERROR" in str(error):
                found[query] = str(error)[:300]
    assert spark.range(3).count() == 3
    return found


def test_mangled_queries(spark):
    rng = random.Random(SEED)
    lines = [line for path in sorted(Path(__file__).with_name("cases").glob("sql*.jsonl")) for line in path.open()]
    corpus = [TOKEN.findall(json.loads(line)["code"]) for line in lines]
    corpus = [tokens for tokens in corpus if tokens[0].upper() in ("SELECT", "WITH", "FROM")]

    def mangled():
        tokens = list(rng.choice(corpus))
        for _ in range(rng.randint(1, 2)):
            at, other = rng.randrange(1, len(tokens) + 1), rng.choice(corpus)
            start = rng.randrange(len(other))
            pieces = [[], [rng.choice(ODD_TOKENS)], [rng.choice(VALUES[:5])], other[start : start + rng.randint(1, 6)]]
            tokens[at : at + rng.randint(0, 2)] = rng.choice(pieces)
        return " ".join(tokens)

    assert faults(spark, [mangled() for _ in range(ROUNDS)]) == {}


def test_every_function_with_any_arguments(spark):
    rng = random.Random(SEED)
    names = [row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect() if row[0].isidentifier()]
    assert len(names) > 400

    def call():
        values = rng.choices(VALUES, k=rng.choice([1, 1, 2, 2, 3, 4]))
        # Constants and columns take different paths.
        arguments = [rng.choice([value, f"c{at}"]) for at, value in enumerate(values)]
        columns = [f"{value} AS c{at}" for at, value in enumerate(values)]
        source = f"SELECT /*+ REPARTITION(1) */ {', '.join(columns)} FROM range(2)"
        return f"SELECT `{rng.choice(names)}`({', '.join(arguments)}) FROM ({source})"

    assert faults(spark, [call() for _ in range(ROUNDS)]) == {}

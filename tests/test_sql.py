"""SQL and DataFrame programs, checked against the answers that Apache Spark gave. See docs/sql.md."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from conftest import FIRESTEEL

CASES = Path(__file__).with_name("cases")
FILES = sorted([*CASES.glob("sql*.jsonl"), *CASES.glob("dataframe*.jsonl")])
UNSUPPORTED = {line for line in (CASES / "unsupported.txt").read_text().splitlines() if not line.startswith("#")}
MISMATCH = re.compile(r"^FAIL (\S+)\n  expected: .*\n  actual: +(.*)\n(?:  message: +(.*))?", re.MULTILINE)
# This case catches the error itself, so its refusal shows only as another value.
HIDES_ITS_ERROR = {"json-parse-failfast"}

SETTINGS = {
    "local": ["--master", "local[2]"],
    "cluster": ["--master", "local-cluster[2,1,1024]"],
    "one-slot-with-retries": [
        *("--master", "local[1,2]"),
        *("--conf", "spark.sql.shuffle.partitions=7"),
        *("--conf", "spark.sql.autoBroadcastJoinThreshold=-1"),
        *("--conf", "spark.firesteel.testing.failFirstAttempts=true"),
    ],
}


@pytest.mark.parametrize("flags", SETTINGS.values(), ids=SETTINGS)
def test_each_case_gives_sparks_answer_or_is_refused_by_name(flags):
    command = [FIRESTEEL, "submit", *flags, CASES / "run_cases.py", "--verbose", *FILES]
    run = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    total = sum(len(path.read_text().splitlines()) for path in FILES)
    failures = {name: (json.loads(actual), message) for name, actual, message in MISMATCH.findall(run.stdout)}

    assert f"{total - len(failures)} passed, {len(failures)} failed" in run.stdout, run.stderr
    assert {name: failure for name, failure in failures.items() if name not in UNSUPPORTED} == {}
    assert UNSUPPORTED - failures.keys() == set(), "these pass now, so take them out of unsupported.txt"
    not_refused = {name for name, (_, message) in failures.items() if "Firesteel does not support" not in message}
    assert not_refused <= HIDES_ITS_ERROR


def test_deep_plans_do_not_overflow_the_stack(spark):
    terms = " + ".join(["id"] * 1000)
    assert spark.sql(f"SELECT {terms} FROM range(2, 3)").first()[0] == 2000

    nested = "SELECT id FROM range(1)"
    for _ in range(300):
        nested = f"SELECT id + 1 AS id FROM ({nested}) WHERE id >= 0"
    assert spark.sql(nested).first().id == 300


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT amont FROM VALUES (1, 2) t(zone, amount)", ["`amont`", "closest are `amount`", "line 1, pos 7"]),
        ("SELECT CAST(s AS INT) FROM VALUES ('1,5') t(s)", ["CAST_INVALID_INPUT", "'1,5'", "try_cast"]),
        ("SELECT SoundEx('a')", ["NOT_IMPLEMENTED", "the function `soundex`"]),
        ("SELECT sondex('a')", ["UNRESOLVED_ROUTINE", "`sondex`", "spelling"]),
        ("SELECT id / 0 FROM range(1)", ["DIVIDE_BY_ZERO", "try_divide"]),
        ("SELECT repeat('ab', 2000000000 - CAST(id AS INT)) FROM range(1)", ["at most 1 GB"]),
        ("SELECT sequence(id, 99999999999) FROM range(1)", ["COLLECTION_SIZE_LIMIT_EXCEEDED"]),
    ],
)
def test_errors_name_the_cause_and_the_cure(spark, query, words):
    with pytest.raises(Exception, match=".*".join(map(re.escape, words))):
        spark.sql(query).collect()


def test_every_function_in_the_manual_exists(spark):
    manual = (Path(__file__).parents[1] / "docs" / "sql.md").read_text()
    table = manual.split("## Functions")[1].split("## Differences")[0]
    names = set(re.findall(r"`(\w+)`", table))
    assert len(names) > 200

    def is_unknown(name):
        try:
            spark.sql(f"SELECT `{name}`()").collect()
        except Exception as error:
            return "UNRESOLVED_ROUTINE" in str(error) or "support the function" in str(error)
        return False

    assert sorted(filter(is_unknown, [*names, "no_such_function"])) == ["no_such_function"]


def test_unseeded_rand_is_the_same_at_each_use_of_a_common_table_expression(spark):
    query = """
        WITH t AS (SELECT id, rand() AS a, rand() AS b FROM range(0, 50, 1, 2))
        SELECT count_if(x.a = y.a), count_if(x.a = y.b) FROM t x JOIN t y USING (id)"""
    assert tuple(spark.sql(query).first()) == (50, 0)

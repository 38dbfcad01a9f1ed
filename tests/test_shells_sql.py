"""`firesteel sql`"""

import gzip
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import FIRESTEEL
from processes import descendants, eventually
from pyspark.errors import ParseException
from terminal import Terminal, piped, status
from test_shells import home  # noqa: F401

FLIGHTS = "origin,delay,tail number\nSFO,3,N1\nLAX,40,\n"


def shell(*flags):
    return Terminal(r"\x1b\[\?2004h(sql \(\w+\)| +)> ", FIRESTEEL, "sql", *flags)


def output(*flags, input=""):
    process = piped("sql", *flags, input=input)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def is_computing(driver):
    def ticks():
        return sum(int(status(pid)[11]) for pid in [driver, *descendants(driver)])

    before = ticks()
    time.sleep(0.3)
    return ticks() - before > 3


def test_tables_errors_and_cancelling(master):
    with shell("--master", master) as terminal:
        for line in "SELECT 'a;", "b' AS text, -- not the end;", r"12 AS n, r'\' AS `;` /* ; */":
            assert terminal.enter(line) == ""
        *table, timing = terminal.enter("UNION ALL SELECT '日本語', 345, NULL;").splitlines()
        assert table == [
            "+--------+-----+------+",
            "| text   |   n | ;    |",
            "+--------+-----+------+",
            r"| a;\nb  |  12 | \    |",
            "| 日本語 | 345 | NULL |",
            "+--------+-----+------+",
        ]
        assert timing.startswith("2 rows in ")
        answer = terminal.enter("SELECT nope; SELECT 'skipped';")
        assert "UNRESOLVED_COLUMN" in answer and "skipped" not in answer

        pairs = "range(2000000) a, range(2000000) b"
        for endless in "range(1000000000000) a", pairs, f"{pairs} WHERE a.id + b.id < 0":
            terminal.sendline(f"SELECT sum(hash(a.id)) FROM {endless};")
            terminal.expect(r"\[Stage \d+:")
            eventually(lambda: is_computing(terminal.pid))
            assert terminal.press("c").endswith("Cancelled.\n")
            eventually(lambda: not is_computing(terminal.pid))
        terminal.enter("SELECT 'unfinished")
        terminal.press("c")
        assert "| 2 |" in terminal.enter("SELECT 2;")
        assert terminal.leave() == 0


def test_no_result_floods_or_controls_the_terminal():
    with shell() as terminal:
        lines = terminal.enter("SELECT id, repeat('x', 5000) FROM range(1000000000000);").splitlines()
        assert len(lines) == 106 and max(map(len, lines[:-2])) == 100 and "more rows" in lines[-2]
        terminal.enter("SET spark.firesteel.cli.maxRows=2;")
        wide = ", ".join(f"id AS column_{n}" for n in range(12))
        assert "-[ row 2 ]--\ncolumn_0  | 1\n" in terminal.enter(f"SELECT {wide} FROM range(5);")
        assert "== Physical Plan ==\n" in terminal.enter("EXPLAIN SELECT 1;")
        for query in "SELECT {}", "SELECT '\\n' || {}", "SELECT array({})", "SELECT raise_error({})":
            answer = terminal.enter(query.format(r"'\u001b[2J\u009b\u0007'") + ";")
            assert r"\x1b[2J\x9b\x07" in answer and not {"\x1b", "\x9b", "\x07"} & set(answer)


def test_completion_and_history():
    Path("flights.csv").write_text(FLIGHTS)
    with shell() as terminal:
        assert "| SFO " in terminal.enter("sele\t * FR\t 'flig\t wher\t dela\t = 3 AND `tail\t = 'N1';")
        terminal.paste("CREATE DATABASE travel;\nCREATE TABLE travel.airports AS\n\tSELECT 'SFO' code, 13 Elevation;")
        terminal.enter("SELECT a.Elevation FROM trav\t.air\t a")
        assert "13 |" in terminal.enter("WHERE a.elev\t > 1 AND startsw\t(co\t, 'S');")
        terminal.enter("USE trav\t;")
        assert "travel" in terminal.after
        assert "13 |" in terminal.enter("SELECT elev\t FROM airp\t;")
        terminal.enter("SELECT 6 *")
        terminal.enter("7;")
        terminal.sendline("quit")
        assert terminal.ending() == 0
    with shell("-S") as terminal:
        assert terminal.banner == ""
        assert terminal.enter("\x1b[A\x1b[A").endswith("|      42 |\n+---------+\n")


def test_pipes_get_what_spark_sql_prints():
    """The expected lines are those of Spark 4.3's `spark-sql`, given the same flags."""
    Path("first.sql").write_text("select 'init';")
    Path("main.sql").write_text("""
        -- comment; here
        select null, 'x\\ty', array('a', null, 'q"'), map('b', 1, 'a', 2), X'4142', 1e10, array(X'41'),
          named_struct('a', 's', 'b', date'2020-01-01', 'c', null), cast(1e-7 as decimal(20, 10));
        select interval 3 days, array(interval '1 02:03:04.5' day to second), interval '-1-2' year to month;
        select '${x}', '${hivevar:x}', '${y}', '${hiveconf:y}';
        set hivevar:z=4;
        create temp view v as select ${z} a;
        show tables; describe v;
        source first.sql;
        !echo hi;
        set spark.sql.cli.print.header=true;
        select * from v
    """)
    assert output("-d", "x=1", "--hiveconf", "y=2", "-i", "first.sql", "-f", "main.sql") == [
        "init",
        'NULL\tx\ty\t["a",null,"q""]\t{"a":2,"b":1}\tAB\t1.0E10\t[A]\t{"a":"s","b":2020-01-01,"c":null}\t0.0000001000',
        "3 00:00:00.000000000\t[1 02:03:04.500000000]\t-1-2",
        "1\t1\t2\t2",
        "hivevar:z\t4",
        "v",
        f"{'a':20}\t{'int':20}\t{'':20}",
        "init",
        "hi",
        "key\tvalue",
        "spark.sql.cli.print.header\ttrue",
        "a",
        "4",
    ]


def test_flags_and_standard_input():
    assert output("-v", "-e", "CREATE DATABASE d;; SELECT 1; quit; SELECT 2") == ["CREATE DATABASE d", "SELECT 1", "1"]
    assert output("--database", "d", input="\ufeffSELECT ';\n', 1;\nSELECT current_database()") == [";", "\t1", "d"]
    script = "BEGIN IF true THEN SELECT CASE WHEN true THEN 1 END; END IF; SELECT 2; END; SELECT 3"
    assert output("--hiveconf", "hive.cli.errors.ignore=true", "-e", script) == ["3"]


@pytest.mark.parametrize(
    "statement, message",
    [
        ("SELECT nope", "The statement starts on line 2 of script.sql."),
        ("SELECT 'open", "the quotation is never closed"),
        ("BEGIN SELECT 2; END", "does not support the statement BEGIN"),
        ("SOURCE missing.sql", "Cannot read missing.sql: No such file"),
        ("SOURCE loop.sql", "Does loop.sql run itself?"),
        ("SELECT * FROM 'missing.csv'", "[PATH_NOT_FOUND]"),
        ("SELECT * FROM data.csv", "put its path in quotes: 'data.csv'"),
        ("SELECT * FROM 'script.sql'", "Name its format, as in csv.`path`"),
        ("SELECT * FROM 'data.*'", "has both csv and json files"),
    ],
)
def test_the_first_error_ends_a_script(statement, message):
    files = {"script.sql": f"SELECT 1;\n{statement};\nSELECT 3;", "loop.sql": "SOURCE loop.sql"}
    for name, text in (files | {"data.csv": FLIGHTS, "data.json": "{}"}).items():
        Path(name).write_text(text)
    process = piped("sql", "-f", "script.sql")
    assert (process.returncode, process.stdout) == (1, "1\n")
    assert message in process.stderr and "Traceback" not in process.stderr


def test_a_path_is_a_table(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("flights.csv").write_text(FLIGHTS)
    Path("flights.2026.TSV").write_text(FLIGHTS.replace(",", "\t"))
    Path("packed.csv.gz").write_bytes(gzip.compress(FLIGHTS.encode()))
    flights = spark.createDataFrame([("SFO", 3), ("LAX", 40)], "origin string, delay int")
    codecs = {"csv": "bzip2", "json": "gzip", "parquet": "snappy", "orc": "zstd", "avro": "deflate"}
    for name, codec in codecs.items():
        options = {"compression": codec} | ({"header": True} if name == "csv" else {})
        flights.write.save(str(tmp_path / name), name, partitionBy="origin", **options)
    paths = ["flights.csv", "flights.2026.TSV", "~/packed.csv.gz", "fl*.csv", "orc/*/*.orc", *codecs]
    queries = [f"SELECT sum(delay), typeof(sum(delay)) FROM '{path}'" for path in paths]
    assert output("-e", ";".join(queries)) == ["43\tbigint"] * len(paths)
    joined = "SELECT flights.delay + p.delay FROM 'flights.csv' JOIN parquet.`parquet` p USING (origin) ORDER BY 1"
    *sums, first, _, _ = output("-e", f"CACHE TABLE c AS {joined}; SELECT * FROM c; DESCRIBE 'flights.csv'")
    assert sorted(sums) == ["6", "80"] and first.split() == ["origin", "string"]
    with pytest.raises(ParseException, match="PARSE_SYNTAX_ERROR.*pathsAsTables"):
        spark.sql("SELECT * FROM 'flights.csv'")


def test_rows_stream_in_order_and_a_closed_pipe_ends_quietly(master):
    flags = ["--master", master, "-c", "spark.driver.maxResultSize=1m", "-S", "-e"]
    assert output(*flags, "SELECT * FROM range(0, 500000, 1, 7)") == list(map(str, range(500_000)))
    command = [FIRESTEEL, "sql", *flags, "SELECT * FROM range(1000000000000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0\n"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")


def test_rows_are_never_printed_twice():
    query = "SELECT * FROM range(0, 1000000000000, 1, 1)"
    command = [FIRESTEEL, "sql", "--master", "local-cluster[1,1,1024]", "-e", query]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "0\n"
        [executor] = (
            pid for pid in descendants(process.pid) if "\0executor" in Path(f"/proc/{pid}/cmdline").read_text()
        )
        os.kill(executor, signal.SIGKILL)
        assert all(line == f"{number}\n" for number, line in enumerate(process.stdout, 1))
        assert process.wait() == 1 and "after some of its rows were printed" in process.stderr.read()

"""Run the examples in PySpark's docstrings against a Spark engine.

Usage: <launcher> run_doctests.py PYSPARK_SOURCE_DIR [--only LIST] [--match TEXT]
                                  [--record LIST] [--verbose] [GROUP...]

The launcher (python, spark-submit, ...) or SPARK_REMOTE picks the engine; give it two cores, as in
local[2]. PYSPARK_SOURCE_DIR is the `pyspark` folder of a full PySpark 4.3.0, which is parsed and
never imported. Each docstring is one test, and a LIST is a file with one test name per line.
"""

import argparse
import ast
import doctest
import faulthandler
import importlib
import logging
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from pyspark.sql import SparkSession

TIME_LIMIT = 60  # seconds
GROUPS = {
    "rdd": "core.rdd core.context core.broadcast core.files accumulators conf taskcontext",
    "dataframe": """sql.dataframe sql.column sql.group sql.window sql.readwriter sql.session
        sql.catalog sql.conf sql.udf sql.udtf sql.types sql.observation sql.tvf sql.table_arg
        sql.pandas.functions sql.pandas.group_ops""",
    "functions": "sql.functions.builtin",
}
# The option flags that each module's own _test() passes, by module or else by group.
LOOSE = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
FLAGS = {"rdd": doctest.ELLIPSIS, "dataframe": LOOSE, "functions": LOOSE}
FLAGS |= {"core.broadcast": 0, "sql.observation": 0, "sql.conf": doctest.ELLIPSIS}
FLAGS |= {"sql.catalog": LOOSE | doctest.IGNORE_EXCEPTION_DETAIL}

# These are searched for in a test's code.
OUT_OF_SCOPE = re.compile(r"(read|write)Stream|\.stream(s|ing)|pandas_api|pyspark\.(ml|pandas)")
ALTERS_CONTEXT = re.compile(r"SparkContext\(|\bsc\.(add|set|stop)|\bspark\.stop")
SORTS = re.compile(r"sort|order_?by|order by", re.IGNORECASE)
ALTERS_CATALOG = re.compile(r"catalog|\.sql\(|Table|View|register|writeTo|cache|persist")


@dataclass
class Test:
    name: str
    group: str
    module: str
    path: Path
    docstring: str
    code: str  # the examples that are not skipped


class Timeout(KeyboardInterrupt):
    """The one kind of exception that doctest lets through."""


class AnyRowOrder(doctest.OutputChecker):
    """Spark promises no row order without a sort, so an engine need not imitate it."""

    def check_output(self, want: str, got: str, optionflags: int) -> bool:
        def rows(text: str) -> list[str]:
            parts = re.split(r"\n|(?:^\[|, )(?=Row\()|(?<=\))[],]$", text, flags=re.MULTILINE)
            return sorted(filter(None, (" ".join(part.split()) for part in parts)))

        return super().check_output(want, got, optionflags) or rows(want) == rows(got)


@contextmanager
def time_limit() -> Iterator[None]:
    def expire(*_: object) -> None:
        raise Timeout(f"no answer in {TIME_LIMIT} s")

    deadline = time.monotonic() + TIME_LIMIT
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT, 5)  # Repeats, in case a handler hangs too.
    # Native code that never checks for signals cannot be interrupted: show where, and exit.
    faulthandler.dump_traceback_later(2 * TIME_LIMIT, exit=True)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
    if time.monotonic() > deadline:  # Something swallowed the exception, as Py4J sometimes does.
        expire()


def docstrings(node: ast.AST, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        name = f"{name}.{node.name}"
        if not node.name.startswith("_") or node.name.endswith("__"):
            yield name, ast.get_docstring(node) or ""
    for child in ast.iter_child_nodes(node):
        yield from docstrings(child, name)


def find_tests(source: Path) -> Iterator[Test]:
    for group, modules in GROUPS.items():
        for module in modules.split():
            path = source / f"{module.replace('.', '/')}.py"
            for name, docstring in docstrings(ast.parse(path.read_bytes()), module):
                examples = doctest.DocTestParser().get_examples(docstring)
                code = "".join(e.source for e in examples if not e.options.get(doctest.SKIP))
                if code and not OUT_OF_SCOPE.search(code):
                    yield Test(name, group, module, path, docstring, code)


def drop_statements(spark: SparkSession) -> set[str]:
    """Return a statement that drops each object in the catalog."""
    drops = {f"DROP DATABASE {db.name} CASCADE" for db in spark.catalog.listDatabases()}
    for table in spark.catalog.listTables() + spark.catalog.listTables("global_temp"):
        kind = "VIEW" if table.isTemporary or table.tableType == "VIEW" else "TABLE"
        drops.add(f"DROP {kind} {'.'.join([*(table.namespace or []), table.name])}")
    for name, *_ in spark.sql("SHOW USER FUNCTIONS").collect():
        drops.add(f"DROP {'FUNCTION' if '.' in name else 'TEMPORARY FUNCTION'} {name}")
    return drops


def restore(spark: SparkSession, conf: dict[str, str], existing: set[str] | None) -> None:
    if existing is not None:
        spark.catalog.setCurrentDatabase("default")
        for statement in sorted(drop_statements(spark) - existing):
            spark.sql(statement).collect()
        spark.catalog.clearCache()
    current = spark.conf.getAll
    for key in current.keys() - conf.keys():
        spark.conf.unset(key)
    for key, value in conf.items() - current.items():
        spark.conf.set(key, value)


def session() -> SparkSession:
    """Return the running session, or start one."""
    warehouse = str(Path("warehouse").resolve())
    builder = SparkSession.builder.config("spark.sql.session.timeZone", "UTC")
    return builder.config("spark.sql.warehouse.dir", warehouse).getOrCreate()


def run_examples(spark: SparkSession, test: Test) -> str:
    names: dict[str, Any] = {}
    with suppress(ImportError):  # Most examples use nothing from their own module.
        names.update(vars(importlib.import_module(f"pyspark.{test.module}")))
    names.update(__name__="__main__", __file__=str(test.path), spark=spark)
    if test.group == "rdd":
        names["sc"] = spark.sparkContext
        if "checkpoint" in test.code.lower():
            names["sc"].setCheckpointDir(str(Path("checkpoints").resolve()))
    if "SparkContext(" in test.code:  # The test starts its own, and only one may run.
        spark.stop()
    examples = doctest.DocTestParser().get_doctest(test.docstring, names, test.name, None, None)
    flags = FLAGS.get(test.module, FLAGS[test.group]) | doctest.FAIL_FAST
    checker = None if test.group == "rdd" or SORTS.search(test.code) else AnyRowOrder()
    report: list[str] = []
    with numpy.printoptions(legacy="1.25" if test.module == "core.rdd" else False):
        doctest.DocTestRunner(checker, False, flags).run(examples, out=report.append)
    return "".join(report)


def run(test: Test) -> str:
    """Return why the test failed, or "" if it passed. Undo its changes, or else end the session."""
    with time_limit():
        spark = session()
        conf = dict(spark.conf.getAll)
    existing, reusable = None, not ALTERS_CONTEXT.search(test.code)
    try:
        with time_limit():
            if ALTERS_CATALOG.search(test.code):
                with suppress(Exception):  # A gap in the catalog API must not fail other tests.
                    existing = drop_statements(spark)
                reusable = reusable and existing is not None
            report = run_examples(spark, test)
    except (Exception, Timeout):
        report, reusable = traceback.format_exc(), False
        with suppress(Exception, Timeout), time_limit():
            spark.interruptAll()  # A hung query holds the cores that restore() needs.
    with suppress(Exception, Timeout), time_limit():
        restore(spark, conf, existing)
        if reusable:
            return report
    with suppress(Exception, Timeout), time_limit():
        session().stop()
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description="Run PySpark's doctests against an engine.")
    parser.add_argument("source", type=Path, metavar="PYSPARK_SOURCE_DIR")
    parser.add_argument("--only", type=Path, metavar="LIST", help="run only the tests named here")
    parser.add_argument("--match", default="", metavar="TEXT", help="run names containing this")
    parser.add_argument("--record", type=Path, metavar="LIST", help="write the names that passed")
    parser.add_argument("--verbose", action="store_true", help="show why each test failed")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    args = parser.parse_intermixed_args()

    tests = list(find_tests(args.source.resolve()))
    known = {test.name for test in tests}
    wanted = set(args.only.read_text().split()) if args.only else known
    groups = set(args.groups or GROUPS)
    if unknown := (wanted - known) | (groups - GROUPS.keys()):
        parser.error(f"no such test or group: {', '.join(sorted(unknown))}")
    tests = [t for t in tests if t.group in groups and t.name in wanted and args.match in t.name]
    if not tests:
        parser.error("no test is selected")

    logging.disable(logging.ERROR)  # PySpark logs a stack trace for each expected error.
    os.environ["TZ"] = "UTC"  # collect() converts timestamps to the time zone of this process.
    time.tzset()
    passed: list[Test] = []
    with tempfile.TemporaryDirectory() as tmp, chdir(tmp):
        try:
            for test in tests:
                if report := run(test):
                    print(f"FAIL {test.name}" + (f"\n{report}" if args.verbose else ""), flush=True)
                else:
                    passed.append(test)
            with time_limit():
                session().stop()
        except (Exception, Timeout):
            print(f"{traceback.format_exc()}No session: the tests not yet run count as failed.")
    if args.record:
        args.record.write_text("".join(sorted(f"{test.name}\n" for test in passed)))

    for group, total in Counter(test.group for test in tests).items():
        print(f"{group:<12}{sum(test.group == group for test in passed):>4} / {total}")
    print(f"{len(passed)} passed, {len(tests) - len(passed)} failed")
    return 0 if len(passed) == len(tests) else 1


if __name__ == "__main__":
    sys.exit(main())

"""`firesteel shell`"""

import __future__

import ast
import codeop
import itertools
import linecache
import os
import re
import rlcompleter
import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any

from firesteel import _native
from firesteel.core.context import SparkContext
from firesteel.errors import report
from firesteel.shells.terminal import Prompt, end_quietly, paths, say, say_interrupted

_STARTS_STATEMENT = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#]")
_OPEN_STRING = re.compile(r"""(?:[^'"]|'[^']*'|"[^"]*")*+(['"])(.*)""")


class Shell:
    def __init__(self, names: dict[str, Any], client: Future[None]) -> None:
        self._names, self._futures, self._inputs = names, 0, itertools.count(1)
        self._client, self._has_session = client, False
        self.context = names["sc"] = SparkContext()

    def _start_session(self) -> None:
        if self._has_session:
            return
        try:
            self._client.result()
            from pyspark.sql import SparkSession, SQLContext

            spark = SparkSession.builder.getOrCreate()
        except Exception as error:
            sys.exit(f"firesteel shell: {error}")
        self._names.update(spark=spark, sql=spark.sql, sqlContext=SQLContext(self.context, spark))
        self._names.update(SparkContext=SparkContext, SparkSession=SparkSession, SQLContext=SQLContext)
        self._has_session = True

    def run(self, source: str, name: str = "") -> int:
        """Run statements, and print the value of each that is an expression. Returns an exit status."""
        name = name or f"<input-{next(self._inputs)}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        try:
            self._start_session()
            # `ast.parse` would put a frame of its own in the traceback of a syntax error.
            module: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST)
            for statement in module.body:
                is_shown = isinstance(statement, ast.Expr)
                tree: Any = ast.Interactive([statement]) if is_shown else ast.Module([statement], [])
                code = compile(tree, name, "single" if is_shown else "exec", self._futures)
                self._futures = code.co_flags & __future__.annotations.compiler_flag
                exec(code, self._names)
            sys.stdout.flush()
            return 0
        except KeyboardInterrupt:
            say_interrupted("KeyboardInterrupt")
            return 130
        except Exception as error:
            if isinstance(error, BrokenPipeError) and _is_output_closed():
                sys.exit(end_quietly())
            # For `pdb.pm()`.
            sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
            report(error)
            return 1

    def is_complete(self, source: str) -> bool:
        # `_parse` changes the filters of warnings, as the imports do.
        self._start_session()
        statements = _parse(source)
        if statements is None:
            return False
        is_block = bool(statements) and not {"body", "cases"}.isdisjoint(statements[-1]._fields)
        return not is_block or not source.splitlines()[-1].strip()

    def statements(self, lines: Iterable[str]) -> Iterator[str]:
        """Each as soon as it is whole. As in a script, blank lines end nothing."""
        source = ""
        for line in lines:
            if source and _STARTS_STATEMENT.match(line) and _parse(source) is not None:
                yield source
                source = ""
            source += line
            if line.strip() and self.is_complete(source):
                yield source
                source = ""
        yield source

    def complete(self, before: str, after: str) -> tuple[str, list[str]]:
        """In a string, it offers the columns of the DataFrames that the statement names, and paths."""
        self._start_session()
        if string := _OPEN_STRING.fullmatch(before.rpartition("\n")[2]):
            named = (self._names.get(name) for name in re.findall(r"\w+", before + " " + after))
            frames = [value for value in named if isinstance(value, import_module("pyspark.sql").DataFrame)]
            quote, typed = string.groups()
            columns = [name + quote for frame in frames for name in frame.columns if name.startswith(typed)]
            return typed, columns or paths(typed, quote)
        word, completer = re.split(r"[^\w.]", before)[-1], rlcompleter.Completer(self._names)
        with warnings.catch_warnings(action="ignore"):
            matches = completer.attr_matches(word) if "." in word else completer.global_matches(word)
        # A DataFrame lists all its columns as attributes, even those that cannot be typed as one.
        return word, [match for match in matches if re.fullmatch(r"[\w.]+(\(\)?|[ :])?", match)]


def _import_client() -> None:
    import_module("pyspark.sql")
    import_module("firesteel.sql").session_class()


def _parse(source: str) -> list[ast.stmt] | None:
    """None if more must follow. An error counts as no statements, and is reported when they are run."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return codeop.compile_command(source.removesuffix("\n"), symbol="exec") and ast.parse(source).body
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            return []


def _is_output_closed() -> bool:
    import select

    output = select.poll()
    output.register(sys.stdout, 0)
    return bool(output.poll(0))


def main(names: dict[str, Any]) -> int:
    """`names` are those of `__main__`, so that what is defined at the prompt is sent to tasks by value."""
    try:
        # The SQL client takes half a second to import, so that goes on while the context starts and the user types.
        with ThreadPoolExecutor(1) as background:
            shell = Shell(names, background.submit(_import_client))
            if sys.stdin.isatty():
                return _converse(shell)
            return next(filter(None, map(shell.run, shell.statements(sys.stdin))), 0)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        say(f"firesteel shell: {error}")
        return 1


def _converse(shell: Shell) -> int:
    context, prompt = shell.context, Prompt("shell", shell.complete)
    say(f"Firesteel {_native.__version__} for Spark {context.version}, Python {context.pythonVer}, on {context.master}")
    say("`spark`, `sc` and `sql` are ready. Tab completes, Ctrl-C cancels and Ctrl-D leaves.")
    sys.ps1, sys.ps2 = ">>> ", "... "
    if startup := os.environ.get("PYTHONSTARTUP"):
        try:
            with open(startup, encoding="utf-8") as file:
                shell.run(file.read(), startup)
        except (OSError, UnicodeError) as error:
            say(f"Cannot read PYTHONSTARTUP: {error}")
    while True:
        try:
            if (source := prompt.read(str(sys.ps1), str(sys.ps2), shell.is_complete)) is None:
                return 0
            if source.strip():
                shell.run(source)
        except KeyboardInterrupt:
            # A second Ctrl-C came while the first was being reported.
            continue

"""Finds the line of the user's code that called into Firesteel or PySpark."""

import linecache
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import pyspark

import firesteel
from firesteel import _native

T = TypeVar("T")

CALL_SITE = "callSite.short"
_LIBRARIES = tuple(package.__path__[0] + os.sep for package in (pyspark, firesteel))
# Decorators and helpers stand between the user and the method that they called.
_NO_METHODS = ("_", "<", "wrap")


def caller() -> tuple[str, str, int]:
    """The outermost library method above the function that asks, and the file and line that called it."""
    frame, method = sys._getframe(2), ""
    while (code := frame.f_code).co_filename.startswith(_LIBRARIES) and (outer := frame.f_back):
        if not code.co_name.startswith(_NO_METHODS):
            method = code.co_name
        frame = outer
    return method, code.co_filename, frame.f_lineno


class CallSite:
    def __init__(self, context: _native.Context, method: str, file: str, line: int, lines: list[str]) -> None:
        self._context, self.method = context, method
        self.text = f"{method} at {file}:{line}".encode(errors="replace").decode()
        # Of the first RDD made here. It tells the next call in a loop from a further step of the same call.
        self.first_operator: str | None = None
        context.offer_source(self.text, line, lines)

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """The RDDs and jobs that it makes belong to this call, unless the user has set a call site."""
        return self._context.at(self.text, function, *arguments)


class CallSites(dict[tuple[str, str, int], CallSite]):
    """An application's call sites, each made once."""

    def __init__(self, context: _native.Context) -> None:
        self._context = context

    def here(self) -> CallSite:
        return self[caller()]

    def __missing__(self, key: tuple[str, str, int]) -> CallSite:
        _, file, _ = key
        # A script that came through a pipe cannot be read again.
        lines = linecache.getlines(file) if file in linecache.cache or os.path.isfile(file) else []
        return self.setdefault(key, CallSite(self._context, *key, lines))

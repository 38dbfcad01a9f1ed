"""Marks each column expression with the line that built it, so that an error can name that line."""

import os
import sys
from typing import Any

import pyspark
from pyspark.errors import PySparkException, utils
from pyspark.sql.connect.functions import builtin

import firesteel

_LIBRARIES = tuple(package.__path__[0] + os.sep for package in (pyspark, firesteel))
_invoke_function = builtin._invoke_function


def record() -> None:
    utils._enable_debugging_cache = True  # type: ignore[assignment]
    # PySpark's own tries to import IPython at each call.
    setattr(utils, "_capture_call_site", _call_site)  # noqa: B010
    # It marks only `col` and the methods of `Column`.
    setattr(builtin, "_invoke_function", _invoke_marked)  # noqa: B010
    # It logs an error that has a place, even if the program catches it.
    setattr(PySparkException, "_log_exception", lambda self: None)  # noqa: B010


def _call_site(depth: int = 1) -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _invoke_marked(name: str, *arguments: Any) -> Any:
    utils.set_current_origin(name, _call_site())
    try:
        return _invoke_function(name, *arguments)
    finally:
        utils.set_current_origin(None, None)

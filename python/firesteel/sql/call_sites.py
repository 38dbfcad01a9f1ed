"""Marks each column expression with the line that built it, so that an error can name that line."""

from typing import Any

from pyspark.errors import PySparkException, utils
from pyspark.sql.connect.functions import builtin

from firesteel.core.call_sites import caller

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
    _, file, line = caller()
    return f"{file}:{line}"


def _invoke_marked(name: str, *arguments: Any) -> Any:
    utils.set_current_origin(name, _call_site())
    try:
        return _invoke_function(name, *arguments)
    finally:
        utils.set_current_origin(None, None)

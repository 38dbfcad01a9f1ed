"""The exceptions that the engine's errors become, and how tracebacks are shown."""

import os
import sys
from itertools import takewhile

_OURS = (os.path.dirname(__file__) + os.sep, "<firesteel")


def exception(kind: str, message: str) -> Exception:
    """Called by the native module."""
    from pyspark.errors import PySparkNotImplementedError

    from firesteel.py4j.protocol import PySparkRuntimeError, PythonException

    classes = {"function": PythonException, "unsupported": PySparkNotImplementedError}
    return classes.get(kind, PySparkRuntimeError)(message)


def unsupported(what: str) -> Exception:
    return exception("unsupported", f"Firesteel does not support {what}")


def user_traceback(error: BaseException, hidden: tuple[str, ...] = _OURS) -> str:
    """The traceback of an exception and its causes, without Firesteel's own frames."""
    import traceback

    summary = link = traceback.TracebackException.from_exception(error)
    while True:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(hidden)]
        if not (earlier := link.__cause__ or link.__context__):
            return "".join(summary.format()).rstrip()
        link = earlier


def _with_typed_lines(trace: str) -> str:
    """A worker cannot show the lines that were typed at a prompt, since they are in no file."""
    import linecache
    import re

    def with_line(frame: re.Match[str]) -> str:
        line = linecache.getline(frame[1], int(frame[2])).strip()
        return f"{frame[0]}    {line}\n" if line else frame[0]

    return re.sub(r'  File "(<[^"]*>)", line (\d+), in .*\n(?!    )', with_line, trace)


def report(error: BaseException) -> None:
    """Print the exception that ended a script. If a task raised it, the task's traceback comes first."""
    import traceback

    errors = sys.modules.get("pyspark.errors")
    library = os.path.dirname(errors.__path__[0]) + os.sep if errors else ""
    if sys.excepthook is not sys.__excepthook__:
        sys.excepthook(type(error), error, error.__traceback__)
    elif errors and isinstance(error, errors.PythonException):
        # PySpark appends the task's frames to those of the call into it.
        own = takewhile(lambda frame: not frame.filename.startswith(library), traceback.extract_tb(error.__traceback__))
        frames = [frame for frame in own if not frame.filename.startswith(_OURS)]
        started = "".join(traceback.format_list(frames))
        print(f"{_with_typed_lines(str(error).strip())}\nThe job was started here:\n{started}", end="", file=sys.stderr)
    elif errors and isinstance(error, errors.PySparkException):
        # Its message says all, and the client's frames would bury the user's.
        print(user_traceback(error, (*_OURS, library)), file=sys.stderr)
    else:
        print(user_traceback(error), file=sys.stderr)

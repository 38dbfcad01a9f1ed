"""Pickling of functions and records, by the cloudpickle that PySpark ships."""

import pickle
import sys
import threading
from functools import cache
from io import BytesIO
from types import FunctionType
from typing import Any

from pyspark import cloudpickle


class _Needs(threading.local):
    """The broadcasts met by the pickling that this thread is doing, if it is collecting them."""

    broadcasts: list[Any] | None = None


needs = _Needs()


class _RecordPickler(cloudpickle.Pickler):
    """Every block must describe the script's own classes, but a task need pickle and unpickle each only once."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type):
            if not _is_importable(obj):
                return load_class, (dump_class(obj),)
        elif type(obj) is not FunctionType:
            return NotImplemented
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def _is_importable(cls: type) -> bool:
    return cls.__module__ != "__main__" and getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls


@cache
def dump_class(cls: type) -> bytes:
    return dumps(cls)


@cache
def load_class(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def forget_classes() -> None:
    """Between jobs, a script may change a class or the globals that its methods use."""
    dump_class.cache_clear()
    load_class.cache_clear()


def dump_records(records: list[Any]) -> bytes:
    """Called by the native module, for the records that it has no encoding for."""
    return dumps(records, _RecordPickler)


def dumps(value: object, pickler: Any = cloudpickle.Pickler) -> bytes:
    try:
        pickler(pickled := BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    except pickle.PickleError:
        raise
    except Exception as error:
        raise pickle.PicklingError(
            f"Could not serialize object: {type(error).__name__}: {error}\nEverything that a function or a record "
            "refers to is sent to the executors. Create connections, locks and files inside the function instead."
        ) from error
    return pickled.getvalue()


def dump_function(function: object) -> tuple[bytes, list[Any]]:
    """The pickle, and the broadcasts that must outlive it."""
    forget_classes()
    broadcasts: list[Any] = []
    needs.broadcasts = broadcasts
    try:
        return dumps(function), broadcasts
    finally:
        needs.broadcasts = None


class Pickled:
    """A function as it was when this was made. Unpickling this gives the function."""

    def __init__(self, function: object) -> None:
        self._pickled, self._broadcasts = dump_function(function)

    def __reduce__(self) -> tuple[object, ...]:
        if needs.broadcasts is not None:
            needs.broadcasts += self._broadcasts
        return pickle.loads, (self._pickled,)

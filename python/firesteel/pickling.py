"""Pickling of functions and records, by the cloudpickle that PySpark ships."""

import pickle
import threading
from typing import Any

from pyspark import cloudpickle


class _Needs(threading.local):
    """The broadcasts met by the pickling that this thread is doing, if it is collecting them."""

    broadcasts: list[Any] | None = None


needs = _Needs()


def dumps(value: object) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)  # type: ignore[no-untyped-call]
    except pickle.PickleError:
        raise
    except Exception as error:
        raise pickle.PicklingError(
            f"Could not serialize object: {type(error).__name__}: {error}\nEverything that a function or a record "
            "refers to is sent to the executors. Create connections, locks and files inside the function instead."
        ) from error
    return pickled


def dump_function(function: object) -> tuple[bytes, list[Any]]:
    """The pickle, and the broadcasts that must outlive it."""
    broadcasts: list[Any] = []
    needs.broadcasts = broadcasts
    try:
        return dumps(function), broadcasts
    finally:
        needs.broadcasts = None

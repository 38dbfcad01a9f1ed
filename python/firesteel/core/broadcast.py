"""Read-only values that each executor fetches once."""

import pickle
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from firesteel import _native, pickling
from firesteel.errors import exception

if TYPE_CHECKING:
    from firesteel.core.context import SparkContext

T = TypeVar("T")


class Broadcast(Generic[T]):
    """Made by `SparkContext.broadcast`. Tasks read `value`."""

    _id: int
    _value: T
    # The rest are on the driver only.
    _context: "SparkContext | None" = None
    _handle: _native.Broadcast
    _is_destroyed = False

    def __init__(self, sc: "SparkContext", value: T) -> None:
        self._context = sc
        self._handle = sc._native.broadcast(pickling.dumps(value))
        self._id = self._handle.id

    @property
    def value(self) -> T:
        try:
            return self._value
        except AttributeError:
            self._value = pickle.loads(self._handle.pickled()) if self._context else self._fetch()
            return self._value

    def _fetch(self) -> Any:
        from firesteel import worker

        if self._id not in worker.broadcasts:
            if worker.connection is None:
                raise exception("runtime", "A Broadcast inside a record can be read only in a task.")
            worker.broadcasts[self._id] = pickle.loads(worker.connection.broadcast(self._id))
        return worker.broadcasts[self._id]

    def unpersist(self, blocking: bool = False) -> None:
        """Drop the executors' copies. A task that needs the value later fetches it again."""
        self._on_driver("unpersisted").unpersist()

    def destroy(self, blocking: bool = False) -> None:
        """Drop every copy. Any later use is an error."""
        self._on_driver("destroyed").destroy()
        self._is_destroyed = True
        vars(self).pop("_value", None)

    def dump(self, value: T, f: IO[bytes]) -> None:
        with f:
            f.write(pickling.dumps(value))

    def load(self, file: IO[bytes]) -> Any:
        return pickle.load(file)

    def load_from_path(self, path: str) -> Any:
        with open(path, "rb") as file:
            return self.load(file)

    def _check_exists(self) -> None:
        if self._is_destroyed:
            raise exception("runtime", f"Attempted to use Broadcast({self._id}) after it was destroyed.")

    def _on_driver(self, verb: str) -> _native.Broadcast:
        if self._context is None:
            raise exception("runtime", f"A Broadcast can be {verb} only on the driver.")
        self._check_exists()
        return self._handle

    def __getstate__(self) -> dict[str, int]:
        self._check_exists()
        if self._context is not None:
            # In a UDF or a record, nothing tells us when the pickle is last used, so the value stays until the end.
            needed = pickling.needs.broadcasts
            (self._context._pinned if needed is None else needed).append(self._handle)
        return {"_id": self._id}

"""Threads that inherit their parent's local properties, and actions that run in one."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from firesteel.core.context import SparkContext

T = TypeVar("T")


def _inheriting(f: Callable[..., T], session: Any = None) -> Callable[..., T]:
    """`f`, which first gives its thread the job group, tags and other properties that this thread has now."""
    from firesteel.core.context import SparkContext

    context = SparkContext._active_spark_context
    properties = context._native.local_properties() if context else {}
    tags = set(session.getTags()) if session else set()

    @functools.wraps(f)
    def run(*args: Any, **kwargs: Any) -> T:
        if context:
            context._native.set_local_properties(properties)
        for tag in tags:
            session.addTag(tag)
        return f(*args, **kwargs)

    return run


def inheritable_thread_target(f: Any) -> Callable[..., Any]:
    """A decorator. Given a session, it returns one that passes the session's tags on too."""
    return _inheriting(f) if callable(f) else functools.partial(_inheriting, session=f)


class InheritableThread(threading.Thread):
    def __init__(
        self, target: Callable[..., object] | None = None, *args: Any, session: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, target=target, **kwargs)  # type: ignore[misc]
        self._session = session

    def start(self) -> None:
        vars(self)["run"] = _inheriting(self.run, self._session)
        super().start()


class FutureAction(Generic[T]):
    """An action that is running in the background."""

    _numbers = itertools.count()

    def __init__(self, context: "SparkContext", action: Callable[[], T]) -> None:
        from concurrent.futures import Future

        self._context, self._tag, self._is_cancelled = context, f"firesteel-action-{next(self._numbers)}", False
        self._future: Future[T] = Future()
        self._thread = InheritableThread(functools.partial(self._run, action), daemon=True)
        self._thread.start()

    def _run(self, action: Callable[[], T]) -> None:
        try:
            self._context.addJobTag(self._tag)
            self._future.set_result(action())
        except BaseException as error:
            self._future.set_exception(error)

    def get(self, timeout: float | None = None) -> T:
        """Wait for the result. Raises the action's error, or TimeoutError after `timeout` seconds."""
        return self._future.result(timeout)

    result = get

    def isCompleted(self) -> bool:
        return self._future.done()

    done = isCompleted

    def isCancelled(self) -> bool:
        return self._is_cancelled

    def cancel(self) -> None:
        self._is_cancelled |= not self._future.done()
        # The action may be about to submit a job.
        while self._thread.is_alive():
            self._context.cancelJobsWithTag(self._tag)
            self._thread.join(0.005)

    def jobIds(self) -> list[int]:
        return [job for job, *_, tags in self._context._native.jobs() if self._tag in tags]

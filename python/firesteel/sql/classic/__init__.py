"""Where PySpark's Connect client differs from classic PySpark, these modules make it behave as the classic one."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any


def overrides(owner: Any) -> Callable[[Callable[..., Any]], None]:
    """Replace the function of the same name in a class or module. The new one's first argument is the old one."""

    def install(replacement: Callable[..., Any]) -> None:
        old = getattr(owner, replacement.__name__)
        setattr(owner, replacement.__name__, wraps(old)(lambda *args, **kwargs: replacement(old, *args, **kwargs)))

    return install


def error(kind: Any, condition: str, sql_state: str | None, message: str) -> Any:
    """One of the client's exceptions, for a mistake that classic PySpark leaves to the JVM to find."""
    return kind(f"[{condition}] {message}", errorClass=condition, sql_state=sql_state)


def adopt(*pairs: tuple[type, type]) -> None:
    """Give each classic class the members of its Connect twin, and have the client use it in the twin's place.

    Scripts import the classic classes, and then test for them, add methods to them or mock them.
    """
    for classic, twin in pairs:
        for name, member in vars(twin).items():
            if name not in ("__dict__", "__doc__", "__module__", "__weakref__"):
                setattr(classic, name, member)
    modules = [vars(module) for name, module in list(sys.modules.items()) if name.startswith("pyspark.sql.connect.")]
    for names in modules:
        names.update({twin.__name__: classic for classic, twin in pairs if names.get(twin.__name__) is twin})

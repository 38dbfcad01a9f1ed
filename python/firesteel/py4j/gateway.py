"""Stands for Py4J's other modules, so that a script which only imports MLlib or DStreams still starts."""

from firesteel.errors import unsupported


def __getattr__(name: str) -> type:
    def refuse(*_: object, **__: object) -> None:
        raise unsupported(f"Py4J's {name}, because there is no JVM.")

    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (), {"__init__": refuse})

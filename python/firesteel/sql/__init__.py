"""Makes `pyspark.sql` run on Firesteel, through PySpark's own Spark Connect client and a server in this process."""

import gc
import os
from functools import cache
from typing import Any


def install() -> None:
    """Redirect the ways of starting a session. Workers call this too, so the slow imports wait for the first one."""
    from pyspark.sql import SparkSession

    connect_to_remote = SparkSession.Builder.getOrCreate

    def get_or_create(builder: SparkSession.Builder) -> Any:
        if "spark.remote" in builder._options or "SPARK_REMOTE" in os.environ:
            return connect_to_remote(builder)
        return _session_class().get_or_create(None, builder._options)

    def new(cls: type, sparkContext: Any, jsparkSession: None = None, options: dict[str, Any] | None = None) -> Any:
        return _session_class().get_or_create(sparkContext, options or {})

    setattr(SparkSession.Builder, "getOrCreate", get_or_create)  # noqa: B010
    setattr(SparkSession, "__new__", staticmethod(new))  # noqa: B010


@cache
def _session_class() -> Any:
    """The client imports pandas, PyArrow and gRPC. None of that is garbage, and looking through it is slow."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        from firesteel.sql.session import Session
    finally:
        if collecting:
            # This moves everything to the oldest generation.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
    return Session

"""PySpark's `SparkContext`."""

import atexit
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar

from firesteel import _native, launch, pipeline
from firesteel.core.broadcast import Broadcast
from firesteel.core.lineage import Lineage, check_partitions
from firesteel.core.rdd import RDD

if TYPE_CHECKING:
    from pyspark import Accumulator, AccumulatorParam, SparkConf

T = TypeVar("T")


class SparkContext:
    """A running application. Only one can run in a process at a time."""

    __module__ = "pyspark.core.context"
    _active_spark_context: "ClassVar[SparkContext | None]" = None
    _lock = threading.RLock()

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        sparkHome: str | None = None,
        pyFiles: list[str] | None = None,
        environment: dict[str, Any] | None = None,
        batchSize: int = 0,
        serializer: object = None,
        conf: "SparkConf | None" = None,
    ) -> None:
        """`sparkHome`, `batchSize` and `serializer` tune Spark's link to the JVM, and have no effect."""
        if getattr(sys.modules.get("firesteel.worker"), "connection", None):
            self.__reduce__()
        given = {"spark.master": master, "spark.app.name": appName}
        self._settings: dict[str, str] = {
            "spark.master": os.environ.get("MASTER", "local[*]"),
            "spark.app.name": "pyspark-shell",
            **launch.settings,
            **dict(conf.getAll() if conf else []),
            **{key: value for key, value in given.items() if value},
            **{f"spark.executorEnv.{name}": str(value) for name, value in (environment or {}).items()},
        }
        self.master, self.appName = self._settings["spark.master"], self._settings["spark.app.name"]
        self.startTime = time.time_ns() // 1_000_000
        self.applicationId = self._settings["spark.app.id"] = f"local-{self.startTime}"
        self.sparkHome, self.environment = sparkHome, environment or {}
        self.pythonExec, self.pythonVer = sys.executable, "{}.{}".format(*sys.version_info)
        self._next_rdd_id: Callable[[], int] = itertools.count().__next__
        self._pinned: list[_native.Broadcast] = []
        self._on_stop: list[Callable[[], object]] = []
        # Equal keys must hash alike in every worker, and workers must find the modules that the driver does.
        for_workers = {
            "spark.executorEnv.PYTHONHASHSEED": seed
            if (seed := os.environ.get("PYTHONHASHSEED", "")).isdigit()
            else "0",
            "spark.executorEnv.FIRESTEEL_PYTHON_PATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        with self._lock:
            if running := SparkContext._active_spark_context:
                raise ValueError(
                    f"Cannot run multiple SparkContexts at once; {running!r} is running. "
                    "Stop it first, or use SparkContext.getOrCreate()."
                )
            self._native = _native.Context(for_workers | self._settings, launch.EXECUTOR, launch.WORKER)
            SparkContext._active_spark_context = self
        atexit.register(self._stop_at_exit, os.getpid())

    @classmethod
    def getOrCreate(cls, conf: "SparkConf | None" = None) -> "SparkContext":
        with cls._lock:
            return SparkContext._active_spark_context or cls(conf=conf)

    def stop(self) -> None:
        with self._lock:
            if SparkContext._active_spark_context is not self:
                return
            SparkContext._active_spark_context = None
        atexit.unregister(self._stop_at_exit)
        self._native.stop()
        for callback in self._on_stop:
            callback()

    def _stop_at_exit(self, owner: int) -> None:
        # A child that the program forked has a copy of this context, and must leave the original's processes alone.
        if os.getpid() == owner:
            self._native.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<SparkContext master={self.master} appName={self.appName}>"

    def __reduce__(self) -> NoReturn:
        from pyspark.errors import PySparkRuntimeError

        raise PySparkRuntimeError(errorClass="CONTEXT_ONLY_VALID_ON_DRIVER", messageParameters={})

    @property
    def version(self) -> str:
        """The version of Spark whose behaviour this is."""
        from pyspark.version import __version__

        return __version__

    @property
    def defaultParallelism(self) -> int:
        return self._native.default_parallelism

    @property
    def defaultMinPartitions(self) -> int:
        return min(self.defaultParallelism, 2)

    def getConf(self) -> "SparkConf":
        from pyspark.conf import SparkConf

        return SparkConf().setAll(list(self._settings.items()))

    @property
    def _conf(self) -> "SparkConf":
        """Scripts reach for this, though it is private."""
        return self.getConf()

    def setLogLevel(self, logLevel: str) -> None:
        if logLevel.upper() not in ("ALL", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "OFF"):
            raise ValueError(f"{logLevel} is not a log level. Use ALL, TRACE, DEBUG, INFO, WARN, ERROR, FATAL or OFF.")

    def setLocalProperty(self, key: str, value: str | None) -> None:
        self._native.set_local_property(key, value)

    def getLocalProperty(self, key: str) -> str | None:
        return self._native.local_properties().get(key)

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        count = check_partitions(self.defaultParallelism if numSlices is None else int(numSlices))
        if isinstance(c, range):
            return self._from_slices([[part] for part in _slices(c, count, 1)]).flatMap(iter)
        records = c if isinstance(c, list | tuple) else list(c)
        # Spark deals out whole batches, which decides where the partitions are cut.
        return self._from_slices(_slices(records, count, max(1, min(len(records) // count, 1024))))

    def _from_slices(self, slices: Iterable[Sequence[Any]]) -> RDD[Any]:
        blocks = self._native.parallelize([(_native.encode(part), len(part)) for part in slices])
        return RDD._from_blocks(self, blocks, pipeline.decode_records, "parallelize")

    def range(self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None) -> RDD[int]:
        return self.parallelize(range(0, start, step) if end is None else range(start, end, step), numSlices)

    def emptyRDD(self) -> RDD[Any]:
        return self._from_slices([])

    def textFile(self, name: str, minPartitions: int | None = None, use_unicode: bool = True) -> RDD[Any]:
        """The lines of UTF-8 files. `name` is paths, directories or globs, separated by commas."""
        source = partial(self._native.text_file, str(name), minPartitions or self.defaultMinPartitions)
        lines = RDD._leaf(self, "textFile", source, pipeline.decode_lines).setName(str(name))
        return lines if use_unicode else lines.map(str.encode)

    def union(self, rdds: Sequence[Lineage]) -> RDD[Any]:
        """Inputs that are all partitioned alike stay so. Otherwise their partitions follow one another."""
        partitioner = rdds[0].partitioner if all(rdd.partitioner == rdds[0].partitioner for rdd in rdds) else None
        inputs = [rdd._blocks() for rdd in rdds]
        if len({decode for _, decode in inputs}) > 1:
            same = pipeline.decode_records
            inputs = [
                (b if d is same else rdd._compile(pipeline.records_sink), same) for rdd, (b, d) in zip(rdds, inputs)
            ]
        blocks = self._native.union([blocks for blocks, _ in inputs], partitioner is not None)
        return RDD._from_blocks(self, blocks, inputs[0][1], "union", partitioner)

    def broadcast(self, value: T) -> Broadcast[T]:
        return Broadcast(self, value)

    def accumulator(self, value: T, accum_param: "AccumulatorParam[T] | None" = None) -> "Accumulator[T]":
        """A total that tasks add to. Work that is retried or recomputed is counted once."""
        from firesteel.core.accumulators import DriverAccumulator

        return DriverAccumulator(self._native.accumulator(), value, accum_param)

    def runJob(
        self,
        rdd: RDD[T],
        partitionFunc: Callable[[Iterator[T]], Iterable[Any]],
        partitions: Sequence[int] | None = None,
        allowLocal: bool = False,
    ) -> list[Any]:
        return rdd.mapPartitions(partitionFunc)._collect(partitions)


def _slices(records: Sequence[T], count: int, batch: int) -> Iterator[Sequence[T]]:
    batches = -(-len(records) // batch)
    cuts = [index * batches // count * batch for index in range(count + 1)]
    return (records[start:end] for start, end in itertools.pairwise(cuts))

"""The SparkSession that a script gets."""

import os
import pickle
import re
import weakref
from typing import Any, NoReturn, Self

from pyspark import RDD, SparkConf, SparkContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.connect.dataframe import DataFrame as ConnectDataFrame
from pyspark.sql.connect.plan import CachedRelation, LogicalPlan
from pyspark.sql.connect.proto import CachedRemoteRelation, Relation
from pyspark.sql.connect.readwriter import DataFrameReader
from pyspark.sql.connect.session import SparkSession as ConnectSession

from firesteel._native import ConnectServer
from firesteel.errors import unsupported
from firesteel.sql import bridge, create, frames
from firesteel.sql.client import LocalChannel, drop_network_precautions


class Session(ConnectSession, SparkSession):  # type: ignore[misc]
    """A Connect session with a SparkContext. Its second base is only there for `isinstance`."""

    Builder = SparkSession.Builder  # type: ignore[assignment]
    _context: Any
    _server: ConnectServer

    def __init__(self, *args: object, **kwargs: object) -> None:
        """Python calls this after `SparkSession(sc)`, whose result is a session that has started already."""

    @classmethod
    def get_or_create(cls, context: Any, options: dict[str, Any]) -> "Session":
        with cls._lock:
            session = ConnectSession.getActiveSession() or ConnectSession._get_default_session()
            if not isinstance(session, cls):
                context = context or SparkContext.getOrCreate(SparkConf().setAll(list(options.items())))
                settings = {"spark.sql.session.timeZone": _local_time_zone(), **dict(context.getConf().getAll())}
                session = cls._connect(context, ConnectServer(context._native, settings | options))
                ConnectSession._default_session = ConnectSession._active_session.session = session
            elif options:
                session.conf._set_all(options, silent=True)
            return session

    @classmethod
    def _connect(cls, context: Any, server: ConnectServer) -> Self:
        session = object.__new__(cls)
        session._context, session._server = context, server
        ConnectSession.__init__(session, LocalChannel(context._native, server))  # type: ignore[arg-type]
        drop_network_precautions(session.client)
        context._on_stop.append(session._close)
        return session

    @property
    def sparkContext(self) -> Any:
        return self._context

    def newSession(self) -> Self:
        return self._connect(self._context, self._server)

    def createDataFrame(  # type: ignore[override]
        self, data: Any, schema: Any = None, samplingRatio: float | None = None, verifySchema: bool = True
    ) -> DataFrame:
        return create.create(self, data, schema, samplingRatio, verifySchema)

    def sql(self, sqlQuery: str, args: dict[str, Any] | list[Any] | None = None, **kwargs: Any) -> DataFrame:
        frame: Any = super().sql(sqlQuery, args, **kwargs)
        relation_id = frame._plan._plan.cached_remote_relation.relation_id
        return self._held(relation_id) if relation_id else frame

    def _held(self, relation_id: str) -> DataFrame:
        """The relation that the server keeps under this id, for as long as some DataFrame is built on it."""
        plan = CachedRelation(Relation(cached_remote_relation=CachedRemoteRelation(relation_id=relation_id)))
        weakref.finalize(plan, self._release, relation_id).atexit = False
        return ConnectDataFrame(plan, self)

    def _release(self, relation_id: str) -> None:
        if not self.is_stopped:
            self._server.unregister(self.session_id, relation_id)

    @property
    def read(self) -> Any:
        return Reader(self)

    def stop(self) -> None:
        self._context.stop()

    def _close(self) -> None:
        """The server ends with the last of its sessions."""
        self.release_session_on_close = False
        super().stop()
        del self._server

    def cloneSession(self, new_session_id: str | None = None) -> NoReturn:
        raise unsupported("cloneSession yet. Use newSession.")

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError("A SparkSession or DataFrame cannot be used inside a task. Use a join instead.")

    def _repr_html_(self) -> str:
        return f"<p>Firesteel, for Spark {self.version}</p>"


class Reader(DataFrameReader):
    """Looks for its source at once, as scripts that catch a missing file or replace a view expect."""

    def _df(self, plan: LogicalPlan) -> ConnectDataFrame:
        frame = super()._df(plan)
        _ = frame.schema
        return frame

    def csv(self, path: Any, *args: Any, **options: Any) -> Any:
        return super().csv(self._strings(path), *args, **options)

    def json(self, path: Any, *args: Any, **options: Any) -> Any:
        return super().json(self._strings(path), *args, **options)

    def xml(self, path: Any, *args: Any, **options: Any) -> Any:
        return super().xml(self._strings(path), *args, **options)

    def _strings(self, source: Any) -> Any:
        """An RDD becomes the DataFrame of strings that the client can send."""
        if not isinstance(source, RDD):
            return source
        strings = source.map(lambda record: record.decode() if isinstance(record, bytes) else str(record))
        return self._client.createDataFrame(strings, "string", verifySchema=False)

    def table(self, tableName: str) -> Any:
        super().table(tableName)  # It has now been checked to be nothing but a name.
        return self._client.sql(f"TABLE {tableName}").alias(re.findall(r"`(?:[^`]|``)+`|\w+", tableName)[-1].strip("`"))


def _local_time_zone() -> str:
    name = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    name = name.rpartition("zoneinfo/")[2]
    return "UTC" if name.startswith("/") else name


frames.install()
_frame_class: Any = ConnectDataFrame
_frame_class.rdd = property(bridge.to_rdd)
_to_json = _frame_class.toJSON
_frame_class.toJSON = lambda frame, use_unicode=True: _to_json(frame).rdd.map(
    lambda row: row[0] if use_unicode else row[0].encode()
)
_frame_class.foreach = lambda frame, f: frame.rdd.foreach(f)
_frame_class.foreachPartition = lambda frame, f: frame.rdd.foreachPartition(f)

"""DataFrames as RDDs and RDDs as DataFrames. Each is a narrow dependency on the other: no row visits the driver."""

import json
from functools import partial
from typing import TYPE_CHECKING, Any

from pyspark.errors import PySparkRuntimeError, PySparkTypeError, PySparkValueError
from pyspark.sql import DataFrame
from pyspark.sql.types import (
    DataType,
    StructField,
    StructType,
    _has_nulltype,
    _infer_schema,
    _merge_type,
)

from firesteel.core.rdd import RDD
from firesteel.sql import worker

if TYPE_CHECKING:
    from firesteel.sql.session import Session


def to_rdd(frame: Any) -> Any:
    if "_rdd" not in vars(frame):
        session = frame.sparkSession
        if session.is_stopped:
            raise PySparkRuntimeError("This DataFrame's SparkSession has stopped. Build it again in a new session.")
        relation = frame._plan.plan(session.client).SerializeToString()
        schema, blocks = session._server.blocks(session.session_id, relation)
        names = [field["name"] for field in json.loads(schema)["fields"]]
        frame._rdd = RDD._from_blocks(session.sparkContext, blocks, partial(worker.decode_rows, names))
    return frame._rdd


def to_dataframe(session: "Session", rdd: Any, schema: Any, sampling_ratio: float | None, verify: bool) -> DataFrame:
    if schema is None or isinstance(schema, list | tuple):
        inferred = _infer(session, rdd, list(schema or []), sampling_ratio)
        blocks = rdd._to_blocks(partial(worker.encode_rows, inferred.json()))
        names = [*(schema or []), *inferred.names[len(schema or []) :]]
        return _register(session, inferred, blocks).toDF(*names)
    if not isinstance(schema, DataType):
        raise PySparkTypeError(f"A schema is a type, a string or a list of names, not {type(schema).__name__}.")
    if verify:
        rdd = rdd.mapPartitions(partial(worker.verified, schema))
    if not isinstance(schema, StructType):
        rdd, schema = rdd.mapPartitions(zip), StructType([StructField("value", schema)])
    return _register(session, schema, rdd._to_blocks(partial(worker.encode_rows, schema.json())))


def _register(session: "Session", schema: StructType, blocks: Any) -> DataFrame:
    return session._held(session._server.register(session.session_id, schema.json(), blocks))


def _infer(session: "Session", rdd: Any, names: list[str], sampling_ratio: float | None) -> StructType:
    """From a sample if one is asked for, or else from as few of the first 100 rows as give every column a type."""
    dict_as_struct = session.conf.get("spark.sql.pyspark.inferNestedDictAsStruct.enabled") == "true"
    infer = partial(_infer_schema, names=names or None, infer_dict_as_struct=dict_as_struct)
    if sampling_ratio is not None:
        sample = rdd.sample(False, sampling_ratio) if sampling_ratio < 0.99 else rdd
        schema: StructType = sample.map(infer).reduce(_merge_type)
        return schema
    schema = infer(rdd.first())
    if not schema.fields:
        raise PySparkValueError(errorClass="CANNOT_INFER_EMPTY_SCHEMA", messageParameters={})
    for row in rdd.take(100) if _has_nulltype(schema) else []:
        if _has_nulltype(schema):
            schema = _merge_type(schema, infer(row))
    if _has_nulltype(schema):
        raise PySparkValueError(errorClass="CANNOT_DETERMINE_TYPE", messageParameters={})
    return schema

"""DataFrames as RDDs. Each is a narrow dependency on the other, so no row visits the driver."""

import json
from functools import partial
from typing import Any

from pyspark.errors import PySparkRuntimeError
from pyspark.sql.types import StructType

from firesteel.core.rdd import RDD
from firesteel.sql import worker


def to_rdd(frame: Any) -> Any:
    if "_rdd" not in vars(frame):
        session = frame.sparkSession
        if session.is_stopped:
            raise PySparkRuntimeError("This DataFrame's SparkSession has stopped. Build it again in a new session.")
        relation = frame._plan.plan(session.client).SerializeToString()
        schema, blocks = session._server.blocks(session.session_id, relation)
        decode = partial(worker.decode_rows, StructType.fromJson(json.loads(schema)))
        frame._rdd = RDD._from_blocks(session.sparkContext, blocks, decode)
    return frame._rdd

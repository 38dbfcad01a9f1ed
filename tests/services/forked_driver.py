"""Forks a driver for each line of its input, so that a test can kill many without importing PySpark for each.

A line holds settings and a Python statement. The driver prints its process id, and runs the statement after one more
line. Its exit code is printed when it has ended.
"""

import ctypes
import json
import os
import sys
import traceback

import firesteel

firesteel.activate()

import pyspark.sql.connect.session  # noqa: E402, F401
from pyspark.sql import SparkSession  # noqa: E402

PR_SET_PTRACER, ANY = 0x59616D61, -1


def drive(settings, statement):
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(ANY))
    print(os.getpid(), flush=True)
    os.read(0, 1)
    exec(statement, {"spark": spark})


while line := sys.stdin.buffer.raw.readline():
    if os.fork() == 0:
        try:
            drive(*json.loads(line))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)

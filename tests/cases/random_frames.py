"""Random nested schemas, and rows for them that favour the edges of each type."""

import math
from datetime import date, datetime, timedelta
from decimal import Decimal

from pyspark.sql import types as T

EDGES = {
    T.BooleanType(): [False, True],
    T.ByteType(): [-128, 0, 127],
    T.ShortType(): [-(2**15), 1, 2**15 - 1],
    T.IntegerType(): [-(2**31), -1, 0, 2**31 - 1],
    T.LongType(): [-(2**63), 0, 2**53 + 1, 2**63 - 1],
    T.FloatType(): [-0.0, 1.5, 2.0**127, math.inf, math.nan],
    T.DoubleType(): [-0.0, 0.1, 5e-324, -math.inf, math.nan],
    T.StringType(): ["", "a", " \0\n", "é😀" * 40, "z" * 13],
    T.BinaryType(): [b"", b"\0", b"\xff\xfe" * 50],
    T.DateType(): [date(1, 1, 1), date(1582, 10, 4), date(1969, 12, 31), date(9999, 12, 31)],
    T.TimestampType(): [
        datetime(1000, 3, 1),
        datetime(1969, 12, 31, 23, 59, 58, 999999),
        datetime(2262, 5, 1, 0, 0, 1),
    ],
    T.TimestampNTZType(): [datetime(1, 1, 1), datetime(1970, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)],
    T.DayTimeIntervalType(): [timedelta(0), timedelta(microseconds=-1), timedelta(days=100_000)],
}
DECIMALS = [T.DecimalType(*digits) for digits in [(1, 0), (9, 2), (10, 10), (18, 3), (19, 0), (38, 18)]]
LEAVES = [*EDGES, *DECIMALS]
KEYS = [T.StringType(), T.IntegerType()]
NAMES = ["a", "B", "list", "element", "array", "key", "value", "c_1"]


def random_schema(rng, leaves=LEAVES, keys=KEYS, depth=3):
    def random_type(depth):
        shape = rng.choice(["leaf", "leaf", "array", "map", "struct"]) if depth else "leaf"
        if shape == "array":
            return T.ArrayType(random_type(depth - 1))
        if shape == "map":
            return T.MapType(rng.choice(keys), random_type(depth - 1))
        return random_struct(depth - 1, 3) if shape == "struct" else rng.choice(leaves)

    def random_struct(depth, most):
        names = rng.sample(NAMES, rng.randint(1, most))
        return T.StructType([T.StructField(name, random_type(depth)) for name in names])

    return random_struct(depth, len(NAMES))


def random_rows(rng, schema, count):
    def value(kind):
        return None if rng.random() < 0.2 else present(kind)

    def present(kind):
        if isinstance(kind, T.ArrayType):
            return [value(kind.elementType) for _ in range(rng.randrange(4))]
        if isinstance(kind, T.MapType):
            return {present(kind.keyType): value(kind.valueType) for _ in range(rng.randrange(4))}
        if isinstance(kind, T.StructType):
            return tuple(value(field.dataType) for field in kind)
        if isinstance(kind, T.DecimalType):
            most = 10**kind.precision - 1
            return Decimal(f"{rng.choice([-most, 0, most, rng.randint(-most, most)])}E-{kind.scale}")
        return rng.choice(EDGES[kind])

    return [present(schema) for _ in range(count)]

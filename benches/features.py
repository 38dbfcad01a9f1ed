"""Each family of functions and operators, timed: LAUNCHER features.py ROWS [NAME ...].

Each prints one JSON line like those of jobs.py. One that an engine refuses prints nothing.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable

import pandas as pd
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

TABLE = """
    SELECT id, CAST(id * 7919 % 1000 AS INT) AS k, CAST(id * 31 % 100003 AS DOUBLE) / 8 AS x,
        CAST(id % 99991 / 100 AS DECIMAL(12, 2)) AS price, concat('User ', id * 13 % 50021, ' of Zürich') AS s,
        timestamp_seconds(1600000000 + id * 37) AS at, CAST(timestamp_seconds(1600000000 + id * 37) AS STRING) AS stamp,
        array(id % 7, id % 5, id % 3, id % 11) AS a,
        concat('{{"n":', id % 977, ',"u":{{"name":"u', id % 53, '"}},"t":[1,2]}}') AS j
    FROM range(0, {rows}, 1, 4)"""
BY_KEY = "PARTITION BY k ORDER BY id"
EXPRESSIONS = {
    "strings": "concat_ws('-', upper(s), substring(s, 3, 5), lpad(trim(s), 25, '*'), replace(s, 'of', 'in'))",
    "words": "concat(initcap(s), translate(s, 'abc', 'xyz'), split(s, ' ')[1], levenshtein(s, 'User 1'))",
    "regex": "concat(regexp_extract(s, '([0-9]+)', 1), regexp_replace(s, '[aeiou]', '_'))",
    "regex_lookaround": "regexp_extract(s, '(?<=User )[0-9]+(?= of)', 0)",
    "digests": "concat(md5(s), sha2(s, 256), xxhash64(s, id))",
    "number_text": "concat(CAST(x AS STRING), CAST(price AS STRING), format_number(x, 2), format_string('%05d', k))",
    "math": "round(sqrt(x) + ln(x + 1) + exp(x / 9999) + pow(x, 0.3), 3)",
    "decimals": "round(price * price / (price + 1), 2)",
    "conditions": "CASE WHEN k < 100 THEN id % 7 WHEN k IN (150, 250) THEN 1 WHEN x > 9 THEN id DIV 3 ELSE -id END",
    "date_parts": "year(at) + month(at) + hour(at) + datediff(add_months(at, 2), date_trunc('month', at))",
    "date_format": "date_format(at, 'dd MMM yyyy HH:mm')",
    "date_parse": "to_timestamp(stamp, 'yyyy-MM-dd HH:mm:ss')",
    "time_zones": "from_utc_timestamp(at, 'America/New_York')",
    "arrays": "size(array_distinct(a)) + sort_array(a)[1] + array_max(a) + size(array_union(a, array(1L)))",
    "lambdas": "aggregate(filter(transform(a, v -> v * k), v -> v % 2 = 0), 0L, (t, v) -> t + v)",
    "maps": "map('a', id, s, 2L)['a']",
    "json_path": "get_json_object(j, '$.u.name')",
    "from_json": "from_json(j, 'n int, u struct<name: string>, t array<int>').u.name",
    "to_json": "to_json(struct(id, s, a))",
    "variant": "variant_get(parse_json(j), '$.n', 'int')",
    "explode": "explode(a)",
    "ranking": f"row_number() OVER ({BY_KEY}) + lag(id, 1, 0) OVER ({BY_KEY})",
    "sliding_frame": f"max(x) OVER ({BY_KEY} ROWS 100 PRECEDING) + sum(id) OVER ({BY_KEY})",
}
QUERIES = {name: f"SELECT {expression} FROM t" for name, expression in EXPRESSIONS.items()} | {
    "distinct_counts": "SELECT k, count(DISTINCT s), count(DISTINCT price) FROM t GROUP BY k",
    "moments": "SELECT k, round(stddev(x), 4), round(corr(x, id), 4), sum(price), max_by(s, id) FROM t GROUP BY k",
    "percentiles": "SELECT k, median(x), percentile(x, 0.75) FROM t GROUP BY k",
    "collect_set": "SELECT s, size(collect_set(k)), size(collect_list(id)) FROM t GROUP BY s",
    "rollup": "SELECT k, year(at), count(*), max(s) FROM t GROUP BY ROLLUP(k, year(at))",
    "pivot": "SELECT * FROM (SELECT s, k % 4 AS q, id FROM t) PIVOT (sum(id) FOR q IN (0, 1, 2, 3))",
    "time_window": "SELECT window.start, count(*) FROM t GROUP BY window(at, '1 hour', '30 minutes')",
    "correlated": "SELECT id FROM t WHERE x > (SELECT avg(x) FROM t u WHERE u.k = t.k)",
    "not_in": "SELECT id FROM t WHERE id NOT IN (SELECT id * 3 FROM t)",
    "except": "SELECT s, k FROM t EXCEPT SELECT s, k FROM t WHERE id % 3 = 0",
}


def checksum(frame: DataFrame) -> list[int]:
    frame = frame.toDF(*(f"c{at}" for at in range(len(frame.columns))))
    return list(frame.agg(F.count("*"), F.sum(F.xxhash64(*frame.columns) % 1009)).collect()[0])


def double(values: pd.Series) -> pd.Series:
    return values * 2


def centre(group: pd.DataFrame) -> pd.DataFrame:
    return group.assign(id=group.id - group.id.min())


def chain(frame: DataFrame) -> DataFrame:
    for n in range(200):
        frame = frame.withColumn(f"w{n}", F.col("id") + n)
    return frame


def main() -> None:
    rows, names, spark = int(sys.argv[1]), sys.argv[2:], SparkSession.builder.getOrCreate()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    with tempfile.TemporaryDirectory() as folder:
        spark.sql(TABLE.format(rows=rows)).write.parquet(f"{folder}/t")
        table = spark.read.parquet(f"{folder}/t")
        table.createOrReplaceTempView("t")
        flat, local = table.select("id", "k", "x", "s"), [(n, str(n)) for n in range(rows // 10)]
        programs: dict[str, Callable[[], object]] = {
            "pandas_udf": lambda: checksum(table.select(pandas_udf(double, "double")("x"))),  # type: ignore[call-overload]
            "apply_in_pandas": lambda: checksum(flat.groupBy("k").applyInPandas(centre, flat.schema)),
            "drop_duplicates": lambda: checksum(table.dropDuplicates(["s", "k"]).select("s", "k")),
            "with_columns": lambda: checksum(chain(flat).select("w0", "w199")),
            "to_pandas": lambda: len(flat.toPandas()),
            "collect": lambda: len(flat.where("id % 10 = 0").collect()),
            "create": lambda: checksum(spark.createDataFrame(local, "n long, s string")),
        }
        for name in names or [*QUERIES, *programs]:
            start = time.perf_counter()
            try:
                answer = programs[name]() if name in programs else checksum(spark.sql(QUERIES[name]))
            except PySparkException as error:
                print(f"{name}: {error}", file=sys.stderr)
                continue
            print(json.dumps({"job": name, "seconds": round(time.perf_counter() - start, 4), "answer": answer}))
    spark.stop()


if __name__ == "__main__":
    main()

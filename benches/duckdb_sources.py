"""sources.py for DuckDB, which gives times only, and has neither ORC nor Avro: python duckdb_sources.py DATA."""

import json
import statistics
import sys
import tempfile
import time

import duckdb

COLUMNS = (
    "{id: bigint, k: int, x: double, price: 'decimal(12, 2)', name: varchar, note: varchar, day: date, flag: boolean}"
)
READERS = {
    "parquet_read": "read_parquet($files)",
    "csv_read": f"read_csv($files, header = true, auto_detect = false, columns = {COLUMNS})",
    "csv_infer": "read_csv($files, sample_size = -1)",
    "json_read": f"read_json($files, format = newline_delimited, columns = {COLUMNS})",
    "json_infer": "read_json($files, sample_size = -1)",
}
database = duckdb.connect(config={"threads": 2})


def report(job: str, query: str, files: str) -> None:
    seconds = []
    for _ in range(9 if job.startswith("small") else 1):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            database.execute(query.replace("FOLDER", folder), {"files": f"{sys.argv[1]}/{files}"}).fetchall()
            seconds.append(time.perf_counter() - start)
    print(json.dumps({"job": job, "seconds": round(statistics.median(seconds), 4)}))


for size in ("small", "large", "many"):
    for job, reader in READERS.items():
        kind = job.split("_")[0]
        report(f"{size}_{job}", f"SELECT count(*), max(COLUMNS(*)) FROM {reader}", f"{size}/{kind}/*.{kind}")
    for kind in ("parquet", "csv", "json"):
        rows, layout = "* FROM read_parquet($files)", ""
        if size == "many":
            rows, layout = f"id // 10 AS part, {rows} WHERE id < 100000", ", PARTITION_BY part"
        source = f"{'small' if size == 'small' else 'large'}/parquet/*.parquet"
        report(f"{size}_{kind}_write", f"COPY (SELECT {rows}) TO 'FOLDER/out' (FORMAT {kind}{layout})", source)

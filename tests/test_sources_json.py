"""Reading and writing JSON, and parsing RDDs of strings."""

import json
import random
from datetime import datetime
from decimal import Decimal

import pytest
from pyspark.errors import PySparkException

RECORDS = [{"a": 1, "b": {"c": ["x", None]}}, {"a": 2}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def read(spark, tmp_path):
    def read(content, schema=None, **options):
        path = tmp_path / "data.json"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return spark.read.options(**options).json(str(path), schema)

    return read


def rows(frame):
    return [tuple(row) for row in frame.collect()]


SPELLINGS = {
    "lines": LINES,
    "crlf, blank lines and a mark": "\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"),
    "no line ends": LINES.replace("\n", ""),
    "single quotes": LINES.replace('"', "'"),
    "utf-16": LINES.encode("utf-16"),
    "array": json.dumps(RECORDS),
    "pretty array": json.dumps(RECORDS, indent=2),
    "pretty objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same_at_every_split_offset(spark, read, spelling):
    assert rows(read(SPELLINGS[spelling])) == [(1, (["x", None],)), (2, None)]
    spark.conf.set("spark.sql.files.maxPartitionBytes", "1")
    try:
        assert rows(read(SPELLINGS[spelling])) == [(1, (["x", None],)), (2, None)]
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


@pytest.mark.parametrize(
    "values, expected",
    [
        (["1", "null"], "bigint"),
        (["1", "2.5", "NaN"], "double"),
        (["1", "123456789012345678901"], "decimal(21,0)"),
        (["1", "true"], "string"),
        (["[1]", "{}"], "string"),
        (["[]"], "array<string>"),
        (['{"z": 1, "e": {}}', '{"a": [[1], [2.5]]}'], "struct<a:array<array<double>>,z:bigint>"),
    ],
)
def test_inferred_types(read, values, expected):
    assert read("".join(f'{{"v": {value}}}\n' for value in values)).dtypes == [("v", expected)]


@pytest.mark.parametrize(
    "content, schema, words",
    [
        ('{"a": 1}\n{"a": x}\n', None, ["line 2", "a value", "PERMISSIVE"]),
        ('{"a": 1}\n{"a":\n2}\n', None, ["line 2", "multiLine"]),
        ('[\n{"a": 1},\n{"a"', None, ["line 3", "truncated"]),
        ('{"a": 1}\n7\n', None, ["line 2", "an object"]),
        (b'{"a": 1}\n{"a": "\xf6"}\n', None, ["line 2", "encoding"]),
        ('{"a":' * 100_000, None, ["nesting"]),
        ('{"s": {"n": 1}}\n{"s": {"n": 1.5}}\n', "s struct<n:int>", ["line 2", '"n"', "1.5", "INT"]),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_right_names_its_place_and_cure(read, content, schema, words):
    with pytest.raises(PySparkException) as error:
        read(content, schema).collect()
    assert [word for word in ["data.json", *words] if word not in str(error.value)] == []


def test_an_empty_string_among_other_types_is_null(read):
    assert rows(read('{"n": 1, "s": ""}\n{"n": "", "s": ""}\n')) == [(1, ""), (None, "")]


def test_modes(read):
    content = '{"n": 1, "l": [1]}\noops\n{"n": 2, "l": [1, "x"]}\n'
    schema = "n int, l array<int>"
    assert rows(read(content, schema, mode="PERMISSIVE")) == [(1, [1]), (None, None), (2, None)]
    assert rows(read(content, schema, mode="DROPMALFORMED").select("n")) == [(1,)]
    noted = read(content, schema + ", _corrupt_record string").select("_corrupt_record")
    assert rows(noted) == [(None,), ("oops",), ('{"n": 2, "l": [1, "x"]}',)]
    assert rows(read(content, mode="PERMISSIVE"))[1] == ("oops", None, None)


def test_strings_are_escaped_as_other_programs_expect(spark, read, tmp_path):
    rng = random.Random(1)
    texts = ["".join(rng.choices("a\"'\\/\n\r\t\b\0é😀u", k=rng.randint(0, 8))) for _ in range(500)]
    frame = read("".join(json.dumps({"s": text}) + "\n" for text in texts))
    assert [row.s for row in frame.collect()] == texts
    frame.write.json(str(tmp_path / "out"))
    (written,) = (tmp_path / "out").glob("*.json")
    assert [json.loads(line)["s"] for line in written.read_bytes().splitlines()] == texts


def test_every_type_survives_json(spark, tmp_path):
    schema = (
        "b boolean, t tinyint, x double, m decimal(30,4), y binary, d date, ts timestamp, ntz timestamp_ntz, "
        "a array<struct<k:int,v:string>>, kv map<string,array<float>>"
    )
    moment = datetime(1999, 1, 2, 3, 4, 5, 678901)
    flat = (True, -1, float("-inf"), Decimal("1.2345"), b"\0", moment.date(), moment, moment)
    frame = spark.createDataFrame([(*flat, [(1, None), None], {"k": [1.5], "e": None}), (None,) * 10], schema)
    frame.coalesce(1).write.json(str(tmp_path / "out"), compression="gzip")
    assert rows(spark.read.json(str(tmp_path / "out"), schema)) == rows(frame)


def test_parsing_rdds(submit, master):
    script = """
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.getOrCreate()
        strings = lambda *items: spark.sparkContext.parallelize(items, 5)
        show = lambda frame: print(frame.schema.simpleString(), [tuple(row) for row in frame.collect()])
        show(spark.read.json(strings('{"b": 1}', '{\\n"a": [2.5]\\n}', {"b": 3})))
        show(spark.read.json(strings('{"b": 1}'), "b int"))
        show(spark.read.csv(strings("", "n,s", '1,"x\\ny"', "n,s", "2,z"), header=True, inferSchema=True))
        try:
            spark.read.csv(strings("1", "oops"), "n int").collect()
        except Exception as error:
            print('The string "oops"' in str(error))
    """
    done = submit(script, "--master", master)
    assert done.stdout.splitlines() == [
        "struct<a:array<double>,b:bigint> [(None, 1), ([2.5], None), (None, 3)]",
        "struct<b:int> [(1,)]",
        "struct<n:int,s:string> [(1, 'x\\ny'), (2, 'z')]",
        "True",
    ], done.stderr

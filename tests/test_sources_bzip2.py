"""A bzip2 file is split at its blocks, and gives the same rows and errors wherever it is cut."""

import bz2
import csv
import io
import json
import random
import re

import pytest

BLOCK_MAGIC, TRAILER_MAGIC = 0x314159265359, 0x177245385090


@pytest.fixture
def cut_every(spark):
    """Sets the size of a DataFrame's splits."""
    spark.conf.set("spark.sql.files.openCostInBytes", "0")
    yield lambda size: spark.conf.set("spark.sql.files.maxPartitionBytes", str(size))
    spark.conf.unset("spark.sql.files.openCostInBytes")
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


def streams(content, cuts):
    """Streams of 100 kB blocks that are joined at the given offsets, as pbzip2 joins them."""
    cuts = [0, *sorted(cuts), len(content)]
    return b"".join(bz2.compress(content[start:end], 1) for start, end in zip(cuts, cuts[1:], strict=False))


def magics(compressed, magic=BLOCK_MAGIC):
    bits = f"{int.from_bytes(compressed, 'big'):0{len(compressed) * 8}b}"
    return [match.start() for match in re.finditer(f"{magic:048b}", bits)]


def values(frame):
    return [row[0] for row in frame.collect()]


def words(rng, size):
    return "".join(rng.choices(["bolt ", "nut ", "é", "washer ", "7"], k=size // 4))


def test_blocks_at_every_bit_are_shared_among_tasks(sc, spark, tmp_path, cut_every):
    rng, path = random.Random(1), tmp_path / "a.json.bz2"
    lines = [json.dumps({"n": n, "s": words(rng, rng.randrange(1400))}) for n in range(5000)]
    path.write_bytes(streams("\n".join(lines).encode(), [1_234_567]))
    assert len({bit % 8 for bit in magics(path.read_bytes())}) == 8
    parts = sc.textFile(str(path), 4).glom().collect()
    assert len(parts) == 4 and all(len(part) > 1000 for part in parts) and sum(parts, []) == lines
    cut_every(path.stat().st_size // 40)
    frame = spark.read.json(str(path)).selectExpr("n", "spark_partition_id()").collect()
    assert [row[0] for row in frame] == list(range(5000)) and len({row[1] for row in frame}) > 20


@pytest.mark.parametrize("padding", [0, 70_000])
def test_every_split_offset(sc, spark, tmp_path, cut_every, padding):
    """A stream ends at each byte of the last rows, which the padding moves past the top that every task reads."""
    path, top, rows = tmp_path / "a.bz2", f"\ufeffk,v\r\n0,{'x' * padding}\r\n", '1,"\n2,é"\r\n3,c\r\r4,d'
    content = (top + rows).encode()
    path.write_bytes(streams(content, [0, 2, 7, 8, 8, *range(len(top.encode()), len(content) + 1)]))
    lines = (top + rows)[1:].splitlines()
    assert sc.textFile(str(path), 50).collect() == lines
    cut_every(1 if padding == 0 else 13)
    assert values(spark.read.text(str(path))) == lines
    assert values(spark.read.text(str(path), lineSep="\r\n")) == (top + rows)[1:].split("\r\n")
    assert values(spark.read.csv(str(path), header=True).select("v"))[1:] == ["\n2,é", "c", "d"]


@pytest.mark.parametrize("seed", range(4))
def test_long_lines_and_quoted_line_ends_across_blocks(sc, spark, tmp_path, cut_every, seed):
    rng, path, text = random.Random(seed), tmp_path / "a.csv.bz2", io.StringIO()
    short = ["plain", "a\nb", '"\n"', "\n9,x\n", 'say "so",\n']
    cells = [rng.choice(short) + words(rng, 60) for _ in range(2000)]
    cells[rng.randrange(2000)] = words(rng, 250_000)
    cells[0 if seed == 0 else rng.randrange(2000)] = "".join(f"{n},{words(rng, 20)}\n" for n in range(12_000))
    csv.writer(text, lineterminator="\n").writerows([("n", "s"), *enumerate(cells)])
    content = text.getvalue().encode()
    path.write_bytes(streams(content, rng.sample(range(len(content)), seed * 4)))
    for count in (2, rng.randrange(3, 20)):
        assert sc.textFile(str(path), count).collect() == text.getvalue().splitlines()
        cut_every(path.stat().st_size // count)
        frame = spark.read.csv(str(path), header=True, inferSchema=True)
        assert [tuple(row) for row in frame.collect()] == list(enumerate(cells))


@pytest.mark.parametrize("magic", [BLOCK_MAGIC, TRAILER_MAGIC])
def test_a_magic_number_inside_a_block_is_passed_over(sc, spark, tmp_path, cut_every, magic):
    # A block has a bit for each byte that it uses, so the alphabet can spell a magic number.
    alphabet = [chr(0x40 + bit) for bit in range(48) if magic >> (47 - bit) & 1]
    rng, path = random.Random(magic), tmp_path / "a.bz2"
    lines = ["".join(rng.sample(alphabet, len(alphabet))) for _ in range(20_000)]
    path.write_bytes(bz2.compress("\n".join(lines).encode(), 1))
    assert sum(len(magics(path.read_bytes(), own)) for own in (BLOCK_MAGIC, TRAILER_MAGIC)) > 8
    assert sc.textFile(str(path), 30).collect() == lines
    # Splits this short begin between a block's own magic number and the false one.
    lines = ["A" * 70_000, *lines[:20]]
    path.write_bytes(streams("\n".join(lines).encode(), range(70_000, 70_300, 60)))
    cut_every(7)
    assert values(spark.read.text(str(path))) == lines


def test_a_file_in_another_encoding_is_read_once(sc, spark, tmp_path, cut_every):
    lines, path = [f"{n},é" for n in range(20_000)], tmp_path / "a.bz2"
    path.write_bytes(bz2.compress("\n".join(lines).encode("utf-16"), 1))
    cut_every(path.stat().st_size // 4)
    assert sc.textFile(str(path), 4).collect() == lines
    assert values(spark.read.csv(str(path), sep=",")) == [str(n) for n in range(20_000)]


def test_damage_anywhere_is_an_error(sc, spark, tmp_path, cut_every):
    rng = random.Random(2)
    whole = streams("".join(f"{n},{words(rng, 40)}\n" for n in range(8000)).encode(), [250_000])
    starts = [bit // 8 for bit in magics(whole)[1:] + magics(whole, TRAILER_MAGIC)]
    flips = [at + 1 for at in starts] + [whole.index(b"BZh1", 4), *rng.sample(range(len(whole)), 3)]
    contents = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in flips]
    contents += [whole[:at] for at in (starts[0], starts[1] + 20, len(whole) - 1)] + [whole + b"more"]
    for number, content in enumerate(contents):
        path, count = tmp_path / f"bad{number}.bz2", rng.randrange(2, 9)
        path.write_bytes(content)
        cut_every(len(content) // count)
        with pytest.raises(Exception, match=f"FAILED_READ_FILE.*{path.name}.*damaged"):
            spark.read.csv(str(path), "n int, s string").count()
        with pytest.raises(Exception, match=f"{path.name}.*damaged"):
            sc.textFile(str(path), count).count()


def test_errors_name_the_line(sc, spark, tmp_path, cut_every):
    def save(line, bad, at):
        lines = [line % n for n in range(40_000)]
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.bz2"
        path.write_bytes(bz2.compress(b"\n".join([*lines[:at], bad, *lines[at:]]), 1))
        cut_every(path.stat().st_size // 5)
        return str(path)

    for at in (15_000, 40_000):
        place = rf"\.bz2, line {at + 1}\b"
        with pytest.raises(Exception, match=place):
            sc.textFile(save(b"line %d", b"\xff", at), 5).count()
        with pytest.raises(Exception, match=place):
            spark.read.text(save(b"line %d", b"\xff", at), lineSep="\n").count()
        with pytest.raises(Exception, match=place):
            spark.read.json(save(b'{"n": %d}', b"{", at), "n int").collect()
        for options in ({}, {"lineSep": "\n"}):
            with pytest.raises(Exception, match=place):
                spark.read.csv(save(b"bolt,%d", b"nut,x", at), "s string, n int", **options).collect()
    with pytest.raises(Exception, match=r"line 40001\b.*totals"):
        spark.read.csv(save(b"bolt,%d", b"Total,%d" % sum(range(40_000)), 40_000), header=True).collect()

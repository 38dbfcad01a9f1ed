"""Codecs for whole files, through RDDs and DataFrames."""

import bz2
import gzip
import io
import lzma
import random
import struct
import tarfile
import zipfile
import zlib

import pyarrow as pa
import pytest

rng = random.Random(5)
# More than one of Hadoop's blocks, and hard to compress.
LINES = [f'{{"n": {n}, "s": "{rng.randbytes(rng.randrange(300)).hex()}é"}}' for n in range(1000)]
CONTENT = "".join(line + "\n" for line in LINES).encode()


def framed(codec):
    """Hadoop's block, which it cuts into chunks if it was written in one piece."""

    def compress(content):
        pieces = [content[at : at + 100_000] for at in range(0, len(content), 100_000)]
        chunks = [pa.compress(piece, codec, asbytes=True) for piece in pieces]
        return struct.pack(">I", len(content)) + b"".join(struct.pack(">I", len(chunk)) + chunk for chunk in chunks)

    return compress


def unframed(codec):
    def decompress(content):
        stream, blocks = io.BytesIO(content), []
        while sizes := stream.read(8):
            size, compressed = struct.unpack(">II", sizes)
            assert compressed <= 256 << 10, "Hadoop's buffer would not hold it"
            blocks.append(pa.decompress(stream.read(compressed), size, codec, asbytes=True))
        return b"".join(blocks)

    return decompress


COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "deflate": zlib.compress,
    "snappy": framed("snappy"),
    "lz4": framed("lz4_raw"),
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "xz": lambda content: lzma.compress(content, preset=0),
}
WRITTEN = {
    "gzip": ("gz", gzip.decompress),
    "bzip2": ("bz2", bz2.decompress),
    "deflate": ("deflate", zlib.decompress),
    "snappy": ("snappy", unframed("snappy")),
    "lz4": ("lz4", unframed("lz4_raw")),
    "zstd": ("zst", lambda content: pa.CompressedInputStream(pa.BufferReader(content), "zstd").read()),
}


@pytest.mark.parametrize("extension", COMPRESS)
def test_joined_streams_of_other_programs_are_read_whole(sc, spark, tmp_path, extension):
    path = tmp_path / f"a.json.{extension.upper()}"
    path.write_bytes(COMPRESS[extension](CONTENT[:250_001]) + COMPRESS[extension](CONTENT[250_001:]))
    assert sc.textFile(str(path), 4).collect() == LINES
    assert sc.wholeTextFiles(str(path)).values().collect() == [CONTENT.decode()]
    assert [row.n for row in spark.read.json(str(path)).select("n").collect()] == list(range(len(LINES)))


@pytest.mark.parametrize("codec", WRITTEN)
def test_written_files_are_read_by_other_programs_and_by_us(sc, spark, tmp_path, codec):
    extension, decompress = WRITTEN[codec]
    sc.parallelize(LINES, 1).saveAsTextFile(str(tmp_path / "rdd"), codec)
    spark.read.text(str(tmp_path / "rdd")).write.text(str(tmp_path / "frame"), codec)
    for folder in ("rdd", "frame"):
        (part,) = (tmp_path / folder).glob(f"part-*.{extension}")
        assert decompress(part.read_bytes()) == CONTENT
    spark.range(0).write.csv(str(tmp_path / "empty"), compression=codec)
    assert spark.read.text(str(tmp_path / "empty")).count() == 0


@pytest.mark.parametrize("extension", COMPRESS)
def test_a_file_that_is_cut_anywhere_is_an_error(spark, tmp_path, extension):
    whole, rng = COMPRESS[extension](CONTENT[:3000]), random.Random(extension)
    for length in (1, 4, len(whole) - 1, *rng.sample(range(1, len(whole)), 4)):
        path = tmp_path / f"cut{length}.{extension}"
        path.write_bytes(whole[:length])
        with pytest.raises(Exception, match=f"FAILED_READ_FILE.*{path.name}.*(truncated|damaged)"):
            spark.read.text(str(path)).count()


@pytest.mark.parametrize("extension", COMPRESS)
def test_text_under_a_codecs_name_is_an_error(spark, tmp_path, extension):
    (tmp_path / f"a.{extension}").write_bytes(CONTENT)
    with pytest.raises(Exception, match=f"a.{extension}.*not what .{extension} stands for"):
        spark.read.text(str(tmp_path)).count()


def test_what_is_no_text_is_never_read_as_text(sc, spark, tmp_path):
    zipped, tarred = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a.txt", "a,b\n")
    with tarfile.open(fileobj=tarred, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"))
    cases = [(f"{name}.txt", COMPRESS[name](b"a,b\n"), f"extension .{name}") for name in ("gz", "bz2", "zst", "xz")]
    cases += [("a.csv", zipped.getvalue(), "zip"), ("a.tar.gz", tarred.getvalue(), "tar")]
    cases += [("twice.gz", gzip.compress(gzip.compress(b"a")), "only once")]
    permissive = spark.read.option("mode", "PERMISSIVE")
    for name, content, cure in cases:
        (tmp_path / name).write_bytes(content)
        for read in (sc.textFile, spark.read.text, permissive.json, permissive.csv):
            with pytest.raises(Exception, match=f"{name}.*{cure}"):
                read(str(tmp_path / name)).count()

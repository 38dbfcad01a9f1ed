"""Reading from a real S3 server, a real HDFS, an emulator of Azure and a mock of GCS."""

import base64
import bz2
import getpass
import gzip
import json
import ssl
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import buckets
import pytest
import servers
from pyspark import SparkFiles
from relay import PASS, Relay


@contextmanager
def hadoop_settings(sc, settings):
    conf = sc._jsc.hadoopConfiguration()
    for key, value in settings.items():
        conf.set(key.removeprefix("spark.hadoop."), value)
    try:
        yield
    finally:
        for key in reversed(settings):
            conf.unset(key.removeprefix("spark.hadoop."))


def put(place, name, content):
    """Writes a file with another client than ours."""
    if isinstance(place, buckets.Bucket):
        place.put(name, content)
    else:
        url = f"{place.web}{place.root}/{urllib.parse.quote(name)}?op=CREATE&overwrite=true&noredirect=true"
        location = servers.fetch(f"{url}&user.name={getpass.getuser()}", "PUT")
        servers.fetch(location.decode().split('"')[3], "PUT", content)


@pytest.fixture(params=["s3", "azure", "gcs", "hdfs"])
def place(request, sc):
    place = request.getfixturevalue(request.param)
    with hadoop_settings(sc, getattr(place, "settings", {})):
        yield place


slow = pytest.mark.parametrize("place", ["s3", "hdfs", *buckets.ON_REQUEST], indirect=True)


@pytest.fixture
def bucket(request):
    return request.getfixturevalue(getattr(request, "param", "s3"))


@pytest.fixture
def relay(bucket, sc):
    with closing(Relay(bucket.address, bucket.tls)) as relay, hadoop_settings(sc, bucket.through(relay)):
        yield relay


def numbered(count, prefix="line"):
    return "".join(f"{prefix} {n:09}\n" for n in range(count)).encode()


def test_rdds_read_files_directories_and_globs(sc, place):
    files = {"a 1%.txt": b"one\ntwo\n", "b.txt.gz": gzip.compress(b"three\n"), "empty": b"", "_SUCCESS": b"x"}
    for name, content in files.items():
        put(place, f"rdd/in/{name}", content)
    put(place, "rdd/input/c.txt", b"four\n")
    url = place.url("rdd")
    assert sc.textFile(f"{url}/in").collect() == ["one", "two", "three"]
    assert sc.textFile(f"{url}/in*/*.txt").collect() == ["one", "two", "four"]
    assert sc.textFile(f"{url}/{{in,input}}/[bc]*,{url}//in/./a 1%.txt").collect() == ["three", "four", "one", "two"]
    assert sc.wholeTextFiles(f"{url}/in/").collect() == [
        (f"{url}/in/a 1%.txt", "one\ntwo\n"),
        (f"{url}/in/b.txt.gz", "three\n"),
        (f"{url}/in/empty", ""),
    ]
    assert sc.binaryFiles(f"{url}/in/b*").values().collect() == [files["b.txt.gz"]]
    assert sc.binaryRecords(f"{url}/in/a*", 4).collect() == [b"one\n", b"two\n"]
    assert sc.textFile(f"{url}/in/empty").collect() == []
    for missing in ["i", "in/z*", "none/*"]:
        with pytest.raises(Exception, match="does not exist"):
            sc.textFile(f"{url}/{missing}").count()
    with pytest.raises(Exception, match="is a directory inside the input"):
        sc.textFile(url).count()
    with hadoop_settings(sc, {"mapreduce.input.fileinputformat.input.dir.recursive": "true"}):
        assert sc.textFile(url).count() == 4


def test_a_large_file_is_split(sc, place):
    content = numbered(400_000)
    put(place, "large.txt", content)
    for partitions in [1, 7]:
        assert sc.textFile(place.url("large.txt"), partitions).collect() == content.decode().splitlines()
    put(place, "large.txt.bz2", bz2.compress(content, 1))
    parts = sc.textFile(place.url("large.txt.bz2"), 3).glom().collect()
    assert len(parts) == 3 and all(parts) and sum(parts, []) == content.decode().splitlines()


def test_pickles_checkpoints_and_added_files(sc, place):
    sc.parallelize(range(100), 3).saveAsPickleFile(place.url("pickles"))
    assert sc.pickleFile(place.url("pickles")).collect() == list(range(100))

    sc.setCheckpointDir(place.url("checkpoints"))
    doubled = sc.parallelize(range(100), 3).map(lambda n: 2 * n)
    doubled.checkpoint()
    assert doubled.sum() == doubled.sum() == 9900
    assert doubled.getCheckpointFile().startswith(place.url("checkpoints/"))
    assert sc.binaryFiles(doubled.getCheckpointFile()).count() == 3

    name = type(place).__name__
    put(place, f"{name}/sub/_words", b"hello")
    sc.addFile(place.url(name), recursive=True)
    words = sc.parallelize([f"{name}/sub/_words"]).map(lambda path: Path(SparkFiles.get(path)).read_text())
    assert words.collect() == ["hello"]


@pytest.mark.parametrize("source", ["csv", "json", "parquet", "orc"])
def test_dataframes_find_partitions(spark, place, source):
    url = place.url(f"frames/{source}")
    spark.range(30).selectExpr("id", "concat('a b/', id % 3) AS k").write.partitionBy("k").save(url, source)
    frame = spark.read.load(url, source, "id LONG")
    assert sorted(frame.where("k = 'a b/1'").collect()) == [(n, "a b/1") for n in range(1, 30, 3)]
    assert all(file.startswith(f"{url}/k=a%20b%252F") for file in frame.inputFiles())
    assert spark.read.load(f"{url}/k=*2", source, "id LONG", basePath=url).select("k").distinct().count() == 1
    with pytest.raises(Exception, match="PATH_NOT_FOUND"):
        spark.read.load(url + "x", source)


@slow
def test_tables(place, submit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = """
        import sys
        from pyspark.sql import SparkSession
        spark, url = SparkSession.builder.getOrCreate(), sys.argv[1]
        rows = lambda query: sorted(map(tuple, spark.sql(query).collect()))
        spark.range(4).selectExpr("id", "int(id % 2) AS k").write.partitionBy("k").parquet(f"{url}/external")
        spark.sql(f"CREATE TABLE e USING parquet LOCATION '{url}/external'")
        spark.sql("MSCK REPAIR TABLE e")
        spark.sql("INSERT INTO e VALUES (9, 2)")
        assert rows("SHOW PARTITIONS e") == [("k=0",), ("k=1",), ("k=2",)]
        assert ("Location", f"{url}/external", "") in rows("DESCRIBE EXTENDED e")
        spark.sql("ALTER TABLE e DROP PARTITION (k = 0)")
        assert rows("SELECT * FROM e") == [(1, 1), (3, 1), (9, 2)]

        spark.sql(f"CREATE DATABASE d LOCATION '{url}/d'")
        spark.table("e").write.saveAsTable("d.m")
        spark.sql("INSERT OVERWRITE d.m SELECT * FROM e WHERE k = 2")
        assert rows("SELECT * FROM d.m") == rows(f"SELECT * FROM parquet.`{url}/d/m`") == [(9, 2)]
        spark.sql("DROP TABLE d.m")
        spark.sql("DROP TABLE e")
        assert spark.read.option("recursiveFileLookup", True).parquet(url).count() == 5
    """
    settings = getattr(place, "settings", {}) | {"spark.sql.warehouse.dir": place.url("warehouse")}
    result = submit(script, *(f"--conf={key}={value}" for key, value in settings.items()), args=[place.url("tables")])
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("bucket", ["s3", "azure", "gcs"], indirect=True)
def test_a_listing_takes_a_request_for_each_page(spark, bucket, relay):
    # A page of Azure's has 5,000 blobs unless the request asks for fewer, and Azurite is slow to take so many.
    count, next_page = (220, b"marker=") if isinstance(bucket, buckets.Azure) else (1100, b"continuation-token")
    relay.alter = lambda data: data.replace(b"comp=list", b"comp=list&maxresults=200")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: put(bucket, f"paged/k={n % 70}/{n}.txt", b"%d\n" % n), range(count)))
    bucket.mark_directory("paged/k=70")
    sent, url = bytearray(), bucket.url("paged", relay)
    relay.judge = lambda data: sent.extend(data) or PASS
    for pattern in [url, f"{url}/*/*"]:
        sent.clear()
        frame = spark.read.text(pattern)
        assert next_page in sent
        assert sent.count(b" HTTP/1.1\r\n") < 30
        assert len(frame.inputFiles()) == count
    relay.cuts, relay.cut_after = 2, 50_000
    assert sorted(int(row.value) for row in spark.read.text(url).collect()) == list(range(count))
    assert relay.cuts <= 0


@pytest.mark.parametrize("form", ["parquet", "orc", "avro", "csv", "json", "text"])
def test_small_files_are_fetched_many_at_once(spark, s3, relay, tmp_path, form):
    spark.sql("SELECT 'x' AS value").write.save(str(tmp_path / "one"), form)
    (one,) = (tmp_path / "one").glob("part-*")
    for n in range(64):
        put(s3, f"small/{form}/{n}", one.read_bytes())
    waiting, crowds = [], []

    def delay(request):
        waiting.append(request)
        crowds.append(len(waiting))
        time.sleep(0.1)
        waiting.pop()
        return PASS

    relay.judge = delay
    assert spark.read.load(s3.url(f"small/{form}"), form).dropna().count() == 64
    assert max(crowds) > 8
    # JSON is read once more, for its schema.
    assert len(crowds) < 64 * (2 if form == "json" else 1) + 20


def test_hdfs_lists_in_pages_and_reconnects(sc, hdfs):
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda n: put(hdfs, f"paged/{n:03}", b"%d\n" % n), range(120)))
    with closing(Relay(hdfs.address)) as relay:
        relay.cuts, relay.cut_after = 3, 20_000
        assert sc.textFile(f"hdfs://{relay.address}{hdfs.root}/paged").map(int).collect() == list(range(120))
        assert relay.cuts <= 0


@pytest.mark.parametrize("bucket", ["s3", *buckets.ON_REQUEST], indirect=True)
def test_a_dropped_connection_resumes(spark, sc, bucket, relay):
    content = numbered(300_000)
    put(bucket, "dropped.txt", content)
    relay.cuts, relay.cut_after = 15, 200_000
    assert sc.textFile(bucket.url("dropped.txt", relay), 2).collect() == content.decode().splitlines()
    assert relay.cuts <= 0

    frame = spark.range(100_000).selectExpr("xxhash64(id) AS hash")
    frame.write.parquet(bucket.url("dropped", relay))
    relay.cuts, relay.cut_after = 3, 100_000
    assert spark.read.parquet(bucket.url("dropped", relay)).exceptAll(frame).count() == 0
    assert relay.cuts <= 0


def test_a_replaced_file_is_noticed(sc, place):
    put(place, "replaced.txt", numbered(1000, "old"))
    lines = sc.textFile(place.url("replaced.txt"), 2)
    assert lines.first() == "old 000000000"
    put(place, "replaced.txt", numbered(1000, "new"))
    with pytest.raises(Exception, match="replaced.txt.*was replaced"):
        lines.collect()


@pytest.mark.parametrize("way", ["session", "options", "hadoop", "bucket"])
def test_settings_reach_executors(s3, submit, way):
    put(s3, "settings/a.csv", b"1\n2\n")
    script = f"""
        import sys
        from pyspark.sql import SparkSession
        spark, way, url = SparkSession.builder.getOrCreate(), sys.argv[1], {s3.url("settings")!r}
        spark.range(2).count()
        settings = {{key.removeprefix("spark.hadoop."): value for key, value in {s3.settings!r}.items()}}
        for key, value in settings.items():
            if way == "session":
                spark.conf.set(key, value)
            elif way == "hadoop":
                spark._jsc.hadoopConfiguration().set(key, value)
            elif way == "bucket":
                spark.conf.set(key.replace("s3a.", "s3a.bucket.{s3.bucket}."), value)
        options = settings if way == "options" else {{}}
        frame = spark.read.options(**options).csv(url, inferSchema=True)
        frame.write.options(**options).parquet(url + way)
        again = spark.read.options(**options).parquet(url + way)
        again.explain(True)
        spark.sql("SET").show(100, False)
        print(again.groupBy().sum().first()[0])
    """
    # Should the settings be lost, requests still stay on this machine.
    result = submit(
        script, "--master=local-cluster[2,1,1024]", "--conf=spark.hadoop.fs.s3a.endpoint=http://127.0.0.1:1", args=[way]
    )
    assert result.stdout.endswith("\n3\n"), result.stderr
    assert s3.secret_key not in result.stdout + result.stderr


def test_refusals_name_the_cause_and_no_secret(spark, sc, s3):
    with hadoop_settings(sc, s3.settings):
        with pytest.raises(Exception, match="NoSuchBucket"):
            spark.read.text("s3a://no-such-bucket/a")
        with pytest.raises(Exception, match="SignatureDoesNotMatch") as error:
            spark.read.option("fs.s3a.secret.key", "a-wrong-secret").text(s3.url("refused"))
        assert "a-wrong-secret" not in str(error.value)
        put(s3, "refused/a", b"a\n")
        assert spark.read.text(s3.url("refused")).count() == 1


@pytest.fixture
def only_endpoints(sc, azure, gcs):
    endpoints = {"fs.azure.abfs.endpoint": azure.address, "fs.gs.storage.root.url": f"http://{gcs.address}"}
    with hadoop_settings(sc, endpoints):
        yield


def test_gcs_takes_a_service_accounts_key_in_each_form(spark, gcs, only_endpoints, tmp_path, monkeypatch):
    prefix = "fs.gs.auth.service.account"
    key = json.loads(gcs.key_file.read_text())["private_key"].replace("\n", "\\n")
    inline = {f"{prefix}.private.key": key, f"{prefix}.private.key.id": "1", f"{prefix}.email": "a@example.invalid"}
    spark.range(3).write.options(**inline).json(gcs.url("keys"))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(gcs.key_file))
    assert spark.read.json(gcs.url("keys")).count() == 3
    buckets.service_account(tmp_path / "other.json")
    for wrong in [{f"{prefix}.json.keyfile": str(tmp_path / "other.json")}, {"fs.gs.auth.type": "UNAUTHENTICATED"}]:
        with pytest.raises(Exception, match="access is denied. Check fs.gs.auth"):
            spark.range(3).write.options(**wrong).json(gcs.url("keys"), "append")


class Tokens(BaseHTTPRequestHandler):
    """Stands in for Microsoft's sign-in service. Azurite checks a token's claims, and not its signature."""

    def do_POST(self):
        self.server.asked = self.path, self.rfile.read(int(self.headers["Content-Length"]))
        claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/", "iat": 1, "nbf": 1}
        parts = [json.dumps(part).encode() for part in [{"alg": "RS256"}, claims | {"exp": 2**33}, "signature"]]
        token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()
        reply = json.dumps({"access_token": token, "expires_in": 3600}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)


def test_azure_takes_each_kind_of_credentials(spark, azure, only_endpoints):
    url = azure.url("keys")
    blobs = azure.host.replace(".dfs.", ".blob.")
    token = {f"fs.azure.sas.{azure.bucket}.{blobs}": f"?{azure.token}"}
    spark.range(1).write.options(**token).json(f"wasbs://{azure.bucket}@{blobs}/keys")
    tokens = HTTPServer(("127.0.0.1", 0), Tokens)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(azure.folder / "server.pem", azure.folder / "server.key")
    tokens.socket = tls.wrap_socket(tokens.socket, server_side=True)
    oauth = {
        "auth.type": "OAuth",
        "oauth.provider.type": "org.apache.hadoop.fs.azurebfs.oauth2.ClientCredsTokenProvider",
        "oauth2.client.id": "own-id",
        "oauth2.client.secret": "own-secret",
        "oauth2.client.endpoint": f"https://127.0.0.1:{tokens.server_port}/tenant/oauth2/token",
    }
    oauth = {f"fs.azure.account.{name}.{azure.host}": value for name, value in oauth.items()}
    with servers.serving(tokens):
        spark.range(3).write.options(**oauth).json(url, "overwrite")
    assert tokens.asked[0].startswith("/tenant/oauth2/") and b"client_secret=own-secret" in tokens.asked[1]
    assert spark.read.options(**azure.options(None)).json(url).count() == 3
    forged = f"{azure.token.partition('sig=')[0]}sig=a-wrong-secret"
    with pytest.raises(Exception, match="access is denied") as error:
        spark.range(3).write.option("fs.azure.sas.fixed.token", forged).json(url, "append")
    assert "a-wrong-secret" not in str(error.value)


def test_the_default_file_system_comes_from_hadoops_files(hdfs, submit, tmp_path, monkeypatch):
    put(hdfs, "default/a.txt", b"remote\n")
    (tmp_path / "b.txt").write_text("local\n")
    sites = {
        "core-site.xml": {"fs.defaultFS": "hdfs://pair"},
        "hdfs-site.xml": {
            "dfs.ha.namenodes.pair": "down,up",
            "dfs.namenode.rpc-address.pair.down": f"127.0.0.1:{servers.free_port()}",
            "dfs.namenode.rpc-address.pair.up": hdfs.address,
        },
    }
    for name, settings in sites.items():
        rows = "".join(
            f"<property><name>{key}</name><value>{value}</value></property>" for key, value in settings.items()
        )
        (tmp_path / name).write_text(f"<configuration>{rows}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    script = """
        import sys
        from pyspark.sql import SparkSession
        spark, (remote, local) = SparkSession.builder.getOrCreate(), sys.argv[1:]
        both = spark.read.text([f"{remote}/a.txt", f"file:{local}/b.txt"])
        both.write.saveAsTable("both")
        spark.table("both").write.text(f"{remote}/out")
        spark.table("both").write.text(f"file:{local}/out")
        for path in [f"hdfs://{remote}/out", f"file://{local}/out"]:
            print(sorted(spark.sparkContext.textFile(path).collect()))
    """
    warehouse = f"--conf=spark.sql.warehouse.dir=file:{tmp_path}/warehouse"
    result = submit(script, "--master=local-cluster[1,1,1024]", warehouse, args=[f"{hdfs.root}/default", tmp_path])
    assert result.stdout == "['local', 'remote']\n" * 2, result.stderr
    assert list((tmp_path / "warehouse/both").glob("*.parquet"))

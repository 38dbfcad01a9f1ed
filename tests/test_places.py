"""The settings of object stores, as seen in the requests that reach a stand-in for S3, GCS and Azure on loopback."""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

CONTENT, MODIFIED = b"one\ntwo\n", "Mon, 01 Jan 2024 00:00:00 GMT"
S3_FILE = (
    f"<Contents><Key>in/a</Key><Size>{len(CONTENT)}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
)
AZURE_FILE = f"""<Blob><Name>in/a</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>
    <Content-Length>{len(CONTENT)}</Content-Length><Content-Type>text/plain</Content-Type></Properties></Blob>"""
ROLE = {"AccessKeyId": "role-id", "SecretAccessKey": "role-secret", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
KEYS = {"fs.s3a.access.key": "own-id", "fs.s3a.secret.key": "own-secret"}
PROVIDER = "fs.s3a.aws.credentials.provider"


class Store(BaseHTTPRequestHandler):
    """Holds the one file in/a in every bucket, and the keys of a machine's role."""

    def do_GET(self):
        url = urlsplit(self.path)
        query, status, headers, body = parse_qs(url.query), 200, {}, ""
        is_listed = query.get("prefix") == ["in/"]
        if url.path.startswith("/latest/"):
            body = json.dumps(ROLE) if url.path.endswith("/role") else "role"
        elif "list-type" in query:
            body = f"<ListBucketResult>{S3_FILE * is_listed}</ListBucketResult>"
        elif "comp" in query:
            body = f"<EnumerationResults><Blobs>{AZURE_FILE * is_listed}</Blobs></EnumerationResults>"
        elif url.path.replace("%2F", "/").endswith("/in/a"):
            self.server.seen = f"{self.path}\n{self.headers}"
            status, body = 206, CONTENT.decode()
            headers = {"Content-Range": f"bytes 0-7/{len(body)}", "ETag": '"1"', "Last-Modified": MODIFIED}
        else:
            status = 404
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    do_HEAD = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def read(spark, server, monkeypatch, tmp_path):
    """Reads the file with some options, and returns the request for it."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://{server.address}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("HOME", str(tmp_path))
    endpoints = {
        "fs.s3a.endpoint": server.address,
        "fs.s3a.connection.ssl.enabled": "false",
        "fs.gs.storage.root.url": f"http://{server.address}/",
        "fs.azure.abfs.endpoint": server.address,
        "fs.azure.always.use.https": "false",
    }
    for key, value in endpoints.items():
        spark.conf.set(key, value)

    def read(origin, options):
        assert spark.read.options(**options).text(f"{origin}/in").collect() == [("one",), ("two",)]
        return server.seen

    yield read
    for key in endpoints:
        spark.conf.unset(key)


def test_s3_settings_shape_the_request(read):
    assert "Credential=own-id/" in read("s3://b", KEYS)
    assert "/eu-north-1/s3/" in read("s3a://b", KEYS | {"fs.s3a.endpoint.region": "eu-north-1"})
    token = KEYS | {"fs.s3a.session.token": "passing"}
    assert "x-amz-security-token: passing" in read("s3a://b", token)
    assert "passing" not in read("s3a://b", token | {PROVIDER: "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"})
    anonymous = {PROVIDER: "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"}
    assert "authorization" not in read("s3a://b", KEYS | anonymous)
    per_bucket = KEYS | {"fs.s3a.bucket.b.access.key": "bucket-id"}
    assert "Credential=bucket-id/" in read("s3a://b", per_bucket)
    assert "Credential=own-id/" in read("s3a://c", per_bucket)
    encrypted = KEYS | {"fs.s3a.encryption.algorithm": "SSE-C", "fs.s3a.encryption.key": "A" * 43 + "="}
    assert "x-amz-server-side-encryption-customer-key: AAAA" in read("s3a://b", encrypted)
    assert "x-amz-request-payer" in read("s3a://b", KEYS | {"fs.s3a.requester.pays.enabled": "true"})


def test_s3_puts_the_bucket_in_the_host_unless_told_not_to(read, server):
    proxied = KEYS | {"fs.s3a.endpoint": "store.localhost", "fs.s3a.proxy.host": "127.0.0.1"}
    proxied["fs.s3a.proxy.port"] = server.server_port
    assert read("s3a://b", proxied).startswith("http://b.store.localhost/in/a")
    assert read("s3a://b", proxied | {"fs.s3a.path.style.access": "true"}).startswith("http://store.localhost/b/in/a")


def test_s3_credentials_come_from_the_first_source_that_has_them(read, monkeypatch, tmp_path):
    with pytest.raises(Exception, match="no credentials. Set fs.s3a.access.key"):
        read("s3a://none", {})
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    assert "Credential=role-id/" in read("s3a://role", {})
    (tmp_path / "credentials").write_text("[default]\naws_access_key_id = file-id\naws_secret_access_key = s\n")
    assert "Credential=file-id/" in read("s3a://file", {})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "environment-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    assert "Credential=environment-id/" in read("s3a://environment", {})
    assert "Credential=own-id/" in read("s3a://own", KEYS)


def test_gcs(read, tmp_path):
    with pytest.raises(Exception, match="no credentials"):
        read("gs://b", {})
    assert "authorization" not in read("gs://b", {"fs.gs.auth.type": "UNAUTHENTICATED"})
    with pytest.raises(Exception, match="none.json"):
        read("gs://b", {"google.cloud.auth.service.account.json.keyfile": str(tmp_path / "none.json")})


def test_azure(read):
    key = {"fs.azure.account.key.me.dfs.core.windows.net": "c2VjcmV0"}
    request = read("abfs://box@me.dfs.core.windows.net", key)
    assert request.startswith("/me/box/in/a") and "authorization: SharedKey me:" in request
    token = {"fs.azure.sas.box.me.blob.core.windows.net": "sv=1&sig=signed"}
    assert "sig=signed" in read("wasb://box@me.blob.core.windows.net", token)
    assert "authorization" not in read("wasb://box@me.blob.core.windows.net", {})


@pytest.mark.parametrize(
    ("origin", "options", "words"),
    [
        ("s3a://b", KEYS | {"fs.s3a.encryption.algorithm": "CSE-KMS"}, "CSE-KMS"),
        ("s3a://b", KEYS | {"fs.s3a.bucket.b.acl.default": "PublicRead"}, "fs.s3a.acl.default"),
        ("s3a://b", KEYS | {"fs.s3a.encryption.algoritm": "AES256"}, "Did you mean fs.s3a.encryption.algorithm"),
        ("s3a://b", KEYS | {PROVIDER: "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider"}, "AssumedRole"),
        ("s3a://b", {"fs.s3a.secret.key": "own-secret"}, "must be set together"),
        ("s3a://id:own-secret@b", KEYS, "never in a URL"),
        ("gs://b", {"fs.gs.auth.type": "UNAUTHENTICATED", "fs.gs.encryption.key": "own-secret"}, "fs.gs.encryption"),
        ("abfs://box@me.dfs.core.windows.net", {}, "Set fs.azure.account.key.me.dfs.core.windows.net"),
        ("abfs://me", {}, "CONTAINER@ACCOUNT"),
        ("hdfs://", {}, "fs.defaultFS"),
        ("nosuchfs://host", {}, "the nosuchfs: file system"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(read, origin, options, words):
    with pytest.raises(Exception, match=words) as error:
        read(origin, options)
    assert "own-secret" not in str(error.value)


@pytest.mark.parametrize("origin", ["s3a://b", "hdfs://{}"])
def test_a_server_that_is_down_is_named(read, origin):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Exception, match=f"(?s)(?=.*cannot connect).*{address}"):
            read(origin.format(address), KEYS | {"fs.s3a.endpoint": address})

"""Real servers on loopback, each with its own ports and folder. scripts/install-services installs them."""

import os
import socket
import subprocess
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow.fs import S3FileSystem

INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "firesteel/services")
ACCESS_KEY, SECRET_KEY = "firesteel-tests", "not-a-real-secret"
# No client may look for keys at a cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def installed(name):
    path = INSTALLED / name
    assert path.exists(), f"{path} is missing. Run make test-services."
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(url, method="GET", data=None):
    request = urllib.request.Request(url, data, {"Content-Type": "application/octet-stream"}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return response.read()


@contextmanager
def running(command, log, ready, **popen):
    """Runs a server for the length of the block, which starts once `ready()` is true and raises no OSError."""
    with open(log, "wb") as output:
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, **popen)
    with server:
        try:
            deadline = time.monotonic() + 180
            while True:
                with suppress(OSError):
                    if ready():
                        break
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
                time.sleep(0.1)
            yield server
        finally:
            server.kill()


@contextmanager
def minio(folder):
    """Yields the server's HOST:PORT."""
    address = f"127.0.0.1:{free_port()}"
    command = [installed("minio/bin/minio"), "server", "--quiet", "--address", address, folder / "data"]
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_UPDATE": "off",
    }
    health = f"http://{address}/minio/health/cluster"
    with running(command, folder / "log", lambda: fetch(health) == b"", env=environment):
        yield address


@contextmanager
def hadoop(folder):
    """Yields the NameNode's HOST:PORT for RPC and that for HTTP, with a comma between them."""
    rpc, web = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    settings = {
        "fs.defaultFS": f"hdfs://{rpc}",
        "hadoop.tmp.dir": folder,
        "dfs.namenode.http-address": web,
        "dfs.datanode.hostname": "127.0.0.1",
        "dfs.datanode.address": "127.0.0.1:0",
        "dfs.datanode.http.address": "127.0.0.1:0",
        "dfs.datanode.ipc.address": "127.0.0.1:0",
        "dfs.replication": 2,
        "dfs.namenode.fs-limits.min-block-size": 0,
        # With a second replica, this spares a client 500 ms when it closes a file before a DataNode has reported.
        "dfs.namenode.file.close.num-committed-allowed": 1,
        # Small enough for tests to cross blocks and pages.
        "dfs.blocksize": 1 << 20,
        "dfs.ls.limit": 100,
    }
    java = ["java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{installed('hadoop')}/*"]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", Path(__file__).with_name("hadoop") / "Hdfs.java"]
    state = f"http://{web}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
    command = [*java, *(f"{key}={value}" for key, value in settings.items())]
    with running(command, folder / "log", lambda: b'"NumLiveDataNodes" : 2' in fetch(state)):
        yield f"{rpc},{web}"


class S3:
    """A new bucket."""

    access_key, secret_key = ACCESS_KEY, SECRET_KEY

    def __init__(self, address):
        self.address, self.endpoint, self.bucket = address, f"http://{address}", f"tests-{uuid.uuid4().hex[:12]}"
        self.settings = {
            "spark.hadoop.fs.s3a.endpoint": self.endpoint,
            "spark.hadoop.fs.s3a.access.key": ACCESS_KEY,
            "spark.hadoop.fs.s3a.secret.key": SECRET_KEY,
            "spark.hadoop.fs.s3a.path.style.access": "true",
        }
        self.client = S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        self.client.create_dir(self.bucket)

    def url(self, name):
        return f"s3a://{self.bucket}/{name}"


class Hdfs:
    """A directory that no other run uses."""

    def __init__(self, addresses):
        self.address, web = addresses.split(",")
        self.web, self.root = f"http://{web}/webhdfs/v1", f"/tests-{uuid.uuid4().hex[:12]}"

    def url(self, name):
        return f"hdfs://{self.address}{self.root}/{name}"

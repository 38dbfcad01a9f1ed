"""A directory to write to on each kind of file system, and a view of its files that does not go through Firesteel."""

import getpass
import json
import os
import re
import uuid

from pyarrow.fs import FileSelector, FileType
from servers import fetch


class Target:
    def __init__(self):
        self.settings = {}

    def data_files(self):
        """What Spark would read."""
        return {name for name in self.names() if not re.search("(^|/)[._]", name)}

    def expire_leases(self):
        for name in self.names():
            if "_alive" in name:
                self.age(name)


class Local(Target):
    def __init__(self, folder):
        super().__init__()
        self.path = folder / "parent/out"
        self.url = str(self.path)

    def names(self):
        return {str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file()}

    def put(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def remove(self, name):
        (self.path / name).unlink()

    def age(self, name):
        os.utime(self.path / name, (0, 0))


class OnS3(Target):
    changing = re.compile(rb"^(PUT|POST|DELETE) /")

    def __init__(self, s3):
        name = f"{uuid.uuid4().hex}/out"
        self.address, self.client, self.settings = s3.address, s3.client, s3.settings
        self.url, self.root = s3.url(name), f"{s3.bucket}/{name}"

    def through(self, relay):
        return self.url, self.settings | {"spark.hadoop.fs.s3a.endpoint": f"http://{relay.address}"}

    def names(self):
        found = self.client.get_file_info(FileSelector(self.root, allow_not_found=True, recursive=True))
        return {file.path.removeprefix(f"{self.root}/") for file in found if file.type == FileType.File}

    def put(self, name, text):
        with self.client.open_output_stream(f"{self.root}/{name}") as file:
            file.write(text.encode())

    def remove(self, name):
        self.client.delete_file(f"{self.root}/{name}")

    # An object's time cannot be set, and a missing marker counts as an old one.
    age = remove


class OnHdfs(Target):
    changing = re.compile(rb"\n\x07rename2|\n\x06delete")

    def __init__(self, hdfs):
        super().__init__()
        name = f"{uuid.uuid4().hex}/out"
        self.address, self.url, self.web = hdfs.address, hdfs.url(name), f"{hdfs.web}{hdfs.root}/{name}"

    def through(self, relay):
        return self.url.replace(self.address, relay.address), {}

    def call(self, method, name, operation, data=None):
        user = getpass.getuser()
        return fetch(f"{self.web}/{name}?user.name={user}&op={operation}", method, data)

    def names(self, directory=""):
        names = set()
        for entry in json.loads(self.call("GET", directory, "LISTSTATUS"))["FileStatuses"]["FileStatus"]:
            name = directory + entry["pathSuffix"]
            names |= {name} if entry["type"] == "FILE" else self.names(f"{name}/")
        return names

    def put(self, name, text):
        location = json.loads(self.call("PUT", name, "CREATE&noredirect=true"))["Location"]
        fetch(location, "PUT", text.encode())

    def remove(self, name):
        self.call("DELETE", name, "DELETE")

    def age(self, name):
        self.call("PUT", name, "SETTIMES&modificationtime=1")

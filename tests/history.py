"""A history server to ask, and applications that log their events."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from rest import get


def flags(settings):
    return [f"--conf={key}={value}" for key, value in settings.items()]


def logging_to(folder, settings=()):
    return flags({"spark.eventLog.enabled": "true", "spark.eventLog.dir": folder, **dict(settings)})


class History:
    def __init__(self, url):
        self.url = url

    def api(self, path=""):
        return get(f"{self.url}/api/v1/applications{path}")

    def attempts(self):
        return {application["id"]: application["attempts"][0] for application in self.api()}

    def jobs(self, application):
        return [job["status"] for job in reversed(self.api(f"/{application}/jobs"))]

    def unreadable(self):
        return {log["name"]: log["cause"] for log in get(f"{self.url}/api/v1/unreadable")}


@contextmanager
def history(folder, settings=()):
    command = [Path(sys.executable).with_name("firesteel"), "history", folder, "--port", "0", *flags(dict(settings))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline()
            assert address, server.stderr.read()
            yield History(address.split()[-1])
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=10), server.returncode) == (("", ""), 0)


# Prints its id, then runs a job for each line of its input. After "hang", the job never ends.
OBEDIENT = """
    import sys, time
    from pyspark import SparkContext

    sc = SparkContext("local[2]")
    print(sc.applicationId, flush=True)
    for line in sys.stdin:
        sc.range(2, numSlices=2).foreach(lambda _: time.sleep(600 * line.startswith("hang")))
"""


@contextmanager
def running(command):
    """Runs `OBEDIENT`, and gives its process and id."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()

"""Where the UI listens, whom it answers, and what it keeps and hides."""

import http.client
import json
import re
import socket
import subprocess
import textwrap
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import pytest
from conftest import beyond_address
from rest import IMPORT

PRELUDE = """
import sys
from pyspark import SparkContext
sc = SparkContext()
"""


def ask(url, path, method="GET", **headers):
    """The status, text and headers of an answer from the server of `url`, which is on this machine."""
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=60)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def key(url):
    page = ask(url, urlsplit(url).path + "/jobs/")[1]
    return parse_qs(re.search(r'"(app=[^"]*)"', page)[1].replace("&amp;", "&")).get("key", [""])[0]


@pytest.fixture
def start(submit_command):
    """Runs a script, and returns the address and id of its application, which stays up."""

    def run(script="", **settings):
        flags = [f"-c{name.replace('_', '.')}={value}" for name, value in settings.items()]
        text = (
            PRELUDE + textwrap.dedent(script) + "\nprint(sc.uiWebUrl, sc.applicationId, flush=True); sys.stdin.read()"
        )
        command = submit_command(text, "--master", "local[2]", *flags)
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        return process.stdout.readline().split()

    with ExitStack() as stack:
        yield run


def test_the_address_is_printed_once_and_only_to_standard_error(submit):
    process = submit(PRELUDE + "sc.range(9).count(); sc.range(9).count(); print(sc.uiWebUrl)")
    [url] = process.stdout.split()
    assert re.fullmatch(r"http://127\.0\.0\.1:40[4-9]\d", url)
    assert process.stderr == f"firesteel: the web UI is at {url}\n"


def test_the_ui_can_be_turned_off(submit):
    process = submit(PRELUDE + "print(sc.uiWebUrl, sc.range(9).count())", "-cspark.ui.enabled=false")
    assert (process.stdout, process.stderr) == ("None 9\n", "")


def test_a_taken_port_gives_way_to_a_later_one_and_stopping_frees_it(submit):
    script = PRELUDE + "print(sc.uiWebUrl); sc.stop(); print(SparkContext().uiWebUrl)"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        first, second = submit(script, f"-cspark.ui.port={port}").stdout.split()
        refused = submit(script, f"-cspark.ui.port={port}", "-cspark.port.maxRetries=0")
    assert first == second and port < urlsplit(first).port < port + 100
    assert refused.returncode == 1 and f"port {port}" in refused.stderr


def test_a_forked_child_exits_quietly_and_leaves_the_ui_up(submit):
    script = f"""{IMPORT}; import os
if not os.fork():
    sys.exit()
print(os.wait()[1], sc.range(9).count(), len(rest.api(sc, "jobs")))
"""
    process = submit(PRELUDE + script)
    assert (process.stdout, beyond_address(process.stderr)) == ("0 9 1\n", "")


@pytest.mark.parametrize(
    "setting",
    [
        "spark.ui.port=70000",
        "spark.ui.enabled=maybe",
        "spark.acls.enable=true",
        "spark.ui.retainedJobs=-1",
        "spark.redaction.regex=(",
        "spark.firesteel.ui.bindAddress=here",
    ],
)
def test_a_bad_setting_is_named(submit, setting):
    process = submit(PRELUDE, "-c", setting)
    assert process.returncode == 1 and setting.partition("=")[0] in process.stderr


def test_only_our_own_host_names_are_answered(start):
    url, _ = start(spark_firesteel_ui_allowedHosts="ui.example")
    port = urlsplit(url).port
    for host in [f"127.0.0.1:{port}", f"localhost:{port}", "LOCALHOST:8000", f"[::1]:{port}", "ui.example"]:
        assert ask(url, "/api/v1/applications", Host=host)[0] == 200, host
    for host in [f"other.example:{port}", "localhost.example", "127.0.0.1.example", "192.0.2.1", ""]:
        status, text, _ = ask(url, "/api/v1/applications", Host=host)
        assert (status, "allowedHosts" in text) == (403, True), host
    headers = ask(url, "/jobs/")[2]
    assert "default-src 'self'" in headers["Content-Security-Policy"] and "Access-Control-Allow-Origin" not in headers


WAITING = """
import time
action = sc.range(1, numSlices=1).map(lambda _: time.sleep(600)).countAsync()
while not action.jobIds():
    time.sleep(0.01)
"""


def test_a_cancel_needs_the_key_that_only_our_pages_have(start):
    url, app = start(WAITING)

    def status():
        return json.loads(ask(url, f"/api/v1/applications/{app}/jobs/0")[1])["status"]

    assert ask(url, "/cancel/job/0", "POST", Origin="http://other.example")[0] == 403
    assert ask(url, "/cancel/job/0", "POST", x_firesteel_key="0" * 32)[0] == 403
    assert ask(url, "/cancel/job/0", x_firesteel_key=key(url))[0] == 405
    assert status() == "RUNNING"
    assert ask(url, "/cancel/job/0", "POST", x_firesteel_key=key(url))[0] == 204
    assert status() == "FAILED"


def test_cancelling_can_be_turned_off(start):
    url, _ = start(WAITING, spark_ui_killEnabled="false")
    assert key(url) == "" and ask(url, "/cancel/job/0", "POST", x_firesteel_key="")[0] == 403


def test_beyond_loopback_every_path_needs_the_token(start):
    url, app = start(spark_firesteel_ui_bindAddress="0.0.0.0")
    token = urlsplit(url).path
    assert re.fullmatch("/[0-9a-f]{32}", token)
    for path in ["/jobs/", "/api/v1/applications", f"/data/{app}/state", "/metrics/executors/prometheus"]:
        assert ask(url, token + path)[0] == 200
        for root in ["", "/" + "0" * 32, token[:-1]]:
            status, text, _ = ask(url, root + path)
            assert (status, token[1:] in text) == (403, False)
    assert ask(url, token)[2]["Location"] == f"{token}/jobs/"
    assert ask(url, f"{token}/jobs/", Host="other.example")[0] == 403


def test_a_forked_child_does_not_keep_the_port(submit):
    script = """
        import multiprocessing
        from pyspark import SparkContext
        first = SparkContext()
        with multiprocessing.Pool(1):
            first.stop()
            print(SparkContext().uiWebUrl == first.uiWebUrl)
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert submit(script, "--conf", f"spark.ui.port={port}").stdout == "True\n"


def test_secrets_are_hidden_wherever_text_is_shown(start):
    script = """
    import contextlib
    options = {"user": "me", "password": "hush-1"}
    tokens = str.split("kept words")
    sc.setJobDescription("load jdbc:postgresql://me:hush-2@db/x?user=me&password=hush-3 with PASSWORD 'hush-4'")
    key = sc.getConf().get("spark.hadoop.fs.s3a.secret.key")
    with contextlib.suppress(Exception):
        sc.range(1, numSlices=1).map(lambda _: print(key) or int(key)).count()
    """
    url, app = start(
        script,
        spark_hadoop_fs_s3a_secret_key="hush-5",
        spark_executorEnv_API_KEY="hush-6",
        spark_mine_url="https://me:hush-7@db.example/x",
        spark_mine_private="hush-8",
        spark_redaction_regex="private$",
    )
    api = f"/api/v1/applications/{app}"
    [job] = json.loads(ask(url, f"{api}/jobs")[1])
    paths = [f"{api}/{path}" for path in ["environment", "jobs", "stages/0"]]
    paths += [f"/data/{app}/{path}" for path in ["job/0", "log/driver", "source?site=" + job["name"].replace(" ", "+")]]
    shown = "".join(ask(url, path)[1] for path in paths)
    assert "hush" not in shown
    for kept in ["spark.mine.private", "@db.example/x", "jdbc:postgresql://me:", "ValueError", "kept words"]:
        assert kept in shown


def test_what_is_retained_has_bounds(start):
    script = "for _ in range(30): sc.range(10, numSlices=10).count()\nsc.range(40, numSlices=40).count()"
    url, app = start(script, spark_ui_retainedJobs=5, spark_ui_retainedStages=8, spark_ui_retainedTasks=25)

    def get(path):
        return json.loads(ask(url, f"/api/v1/applications/{app}/{path}")[1])

    assert [job["jobId"] for job in get("jobs")] == [30, 29, 28, 27, 26]
    stages = get("stages")
    assert [stage["numCompleteTasks"] for stage in stages] == [40] + [10] * 7
    tasks = [len(get(f"stages/{stage['stageId']}/0/taskList?length=99")) for stage in stages]
    assert tasks == [25, 10, 10, 5, 0, 0, 0, 0]

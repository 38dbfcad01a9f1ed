"""Event logs on a real S3 server and a real HDFS."""

import json
import uuid

import pytest
from history import OBEDIENT, history, logging_to, running
from processes import eventually
from targets import InBucket, OnHdfs


@pytest.fixture(params=["s3", "hdfs"])
def target(request):
    return (InBucket if request.param == "s3" else OnHdfs)(request.getfixturevalue(request.param))


def test_a_log_is_followed_to_its_end(submit_command, target):
    settings = {"spark.eventLog.compress": "true", "spark.eventLog.rolling.maxFileSize": "4k", **target.settings}
    command = submit_command(OBEDIENT, *logging_to(target.url, settings))
    with running(command) as (process, app), history(target.url, target.settings) as server:
        for jobs in (3, 6):
            process.stdin.write("go\n" * 3)
            eventually(lambda jobs=jobs: server.jobs(app) == ["SUCCEEDED"] * jobs)
        assert not server.attempts()[app]["crashed"]
        process.stdin.close()
        assert process.wait() == 0
        eventually(lambda: server.attempts()[app]["completed"])
        assert server.jobs(app) == ["SUCCEEDED"] * 6 and not server.unreadable()
    *earlier, last = sorted(target.names())
    assert last.endswith(".jsonl") and len(earlier) > 1 and all(name.endswith(".jsonl.zst") for name in earlier)
    if isinstance(target, OnHdfs):
        assert json.loads(target.call("GET", app, "GETFILESTATUS"))["FileStatus"]["permission"] == "770"


def test_an_application_that_falls_silent_has_crashed(submit_command, target):
    command = submit_command(OBEDIENT, *logging_to(target.url, target.settings))
    with running(command) as (process, app), history(target.url, target.settings) as server:
        process.stdin.write("go\nhang\n")
        eventually(lambda: server.jobs(app) == ["SUCCEEDED", "RUNNING"])
        process.kill()
        process.wait()
        target.age(f"{app}/running")
        eventually(lambda: server.jobs(app) == ["SUCCEEDED", "FAILED"])
        eventually(lambda: server.attempts()[app]["crashed"])


def test_a_bucket_that_is_not_there_fails_at_the_start(submit, s3):
    process = submit(OBEDIENT, *logging_to(f"s3a://{uuid.uuid4().hex}/logs", s3.settings))
    assert process.returncode == 1 and "Cannot start the event log" in process.stderr

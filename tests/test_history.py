"""The event log, and the history server that reads it."""

import json
import shutil
import stat
import subprocess
from pathlib import Path
from urllib.request import Request

import pytest
from conftest import FIRESTEEL
from history import OBEDIENT, history, logging_to, running
from processes import eventually
from rest import get, refusal

SAMPLES = Path(__file__).with_name("cases") / "event_log_format_1"
FIRST_PART = "events-000000.jsonl"
ONE_JOB = "from pyspark import SparkContext; sc = SparkContext('local[2]'); sc.range(4).count()"


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


def sample():
    [log] = SAMPLES.iterdir()
    return log.name, (log / FIRST_PART).read_text()


def put(folder, text, name=FIRST_PART):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


@pytest.mark.parametrize(
    "master, settings",
    [
        ("local[2]", {}),
        ("local-cluster[2,1,1024]", {"spark.eventLog.compress": "true", "spark.eventLog.rolling.maxFileSize": "4k"}),
    ],
)
def test_history_gives_the_answers_that_the_application_gave(submit, logs, master, settings):
    script = """
        import json
        from contextlib import suppress
        from urllib.request import urlopen
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate()
        sc = spark.sparkContext
        pairs = sc.range(100, numSlices=3).map(lambda n: (n % 5, n)).reduceByKey(max).cache()
        pairs.count(), pairs.foreach(print)
        with suppress(Exception):
            sc.range(1, numSlices=1).map(lambda n: 1 / n).count()
        spark.range(1000).selectExpr("id % 7 AS k").groupBy("k").count().collect()

        get = lambda path: json.load(urlopen(sc.uiWebUrl + path))
        api = f"/api/v1/applications/{sc.applicationId}"
        paths = [f"{api}/{name}" for name in ("jobs", "stages", "allexecutors", "storage/rdd", "sql", "environment")]
        paths += [f"{api}/stages/{stage['stageId']}/0/taskList" for stage in get(f"{api}/stages")]
        paths += [f"/data/{sc.applicationId}/log/{'driver' if sc.master == 'local[2]' else 0}"]
        print(json.dumps({path: get(path) for path in paths}))
    """
    process = submit(script, "--master", master, *logging_to(logs, settings))
    assert process.returncode == 0, process.stderr
    live = json.loads(process.stdout)
    assert all(list(live.values())[:6])
    with history(logs) as server:
        assert {path: get(server.url + path) for path in live} == live
        [attempt] = server.attempts().values()
        assert attempt["completed"] and not attempt["crashed"]
    [log] = logs.iterdir()
    *earlier, last = sorted(log.iterdir())
    assert last.suffix == ".jsonl" and {part.suffix for part in earlier} == ({".zst"} if settings else set())
    assert not any(path.stat().st_mode & stat.S_IRWXO for path in (log, last, *earlier))


def test_a_growing_log_is_followed_until_its_application_is_killed(submit_command, logs):
    with running(submit_command(OBEDIENT, *logging_to(logs))) as (process, app), history(logs) as server:
        assert server.jobs(app) == []
        process.stdin.write("go\nhang\n")
        eventually(lambda: server.jobs(app) == ["SUCCEEDED", "RUNNING"])
        eventually(lambda: server.api(f"/{app}/jobs/1")["numActiveTasks"] == 2)
        assert not server.attempts()[app]["crashed"]
        process.kill()
        process.wait()
        with open(logs / app / FIRST_PART, "a") as part:
            part.write('{"time":1,"event":"JobEn')
        before = {path: (path.read_bytes(), path.stat().st_mtime) for path in (logs / app).iterdir()}
        eventually(lambda: server.jobs(app) == ["SUCCEEDED", "FAILED"])
        eventually(lambda: server.attempts()[app]["crashed"])
        assert not server.attempts()[app]["completed"]
        [stage] = server.api(f"/{app}/stages?status=failed")
        assert "crashed or was killed" in stage["failureReason"]
    assert before == {path: (path.read_bytes(), path.stat().st_mtime) for path in (logs / app).iterdir()}


def test_every_way_to_exit_ends_the_log(submit, logs):
    for ending in ("", "sc.stop(); SparkContext('local')", "raise SystemExit(3)", "1 / 0"):
        submit(f"{ONE_JOB}; {ending}", *logging_to(logs))
    with history(logs) as server:
        assert [attempt["completed"] for attempt in server.attempts().values()] == [True] * 5


def test_secrets_never_reach_the_log(submit, logs):
    script = """
        from pyspark import SparkContext

        sc = SparkContext("local[2]")
        # It can hold a token.
        print(sc.uiWebUrl)
        key = sc.getConf().get("spark.hadoop.fs.s3a.secret.key")
        sc.setJobDescription("from postgresql://me:in-a-url@host/db")

        def leak(_):
            print("the key is", key)
            raise ValueError(key)

        sc.range(1, numSlices=1).foreach(lambda n, password="in-the-code": leak(n))
    """
    process = submit(script, *logging_to(logs, {"spark.hadoop.fs.s3a.secret.key": "in-a-setting"}))
    assert "the key is in-a-setting" in process.stderr
    [text] = (part.read_text() for part in logs.glob("*/*"))
    assert "the key is *********(redacted)" in text and "ValueError" in text
    for secret in ("in-a-setting", "in-a-url", "in-the-code", process.stdout.strip()):
        assert secret not in text


def test_secrets_in_the_code_never_reach_the_log(submit, logs):
    lines = [
        'pair = f"fs.azure.account.key.{sc.appName}.blob", "hush"',
        'pair = "fs.azure.account.key." + sc.appName + ".blob", "hush"',
        'password: str = "hush"',
        'db_pass, kept = dict(db_pass="hush"), "kept words"',
        "secret = '''hush'''",
        r"""text = "OPTIONS (password 'a\\'hush', token 'a''hush')" """,
        'text = "host=db password=hush", "Pwd=hush;User=me", "db;password={a;hush}", "postgresql://me:a@hush@db/x"',
        "# export AWS_SECRET_ACCESS_KEY=hush",
        f'token = "hush{"x" * 300}"',
        'pair = (\n    "fs.s3a.secret.key",\n    "hush",\n)',
    ]
    # Each line is the first of some call's surroundings.
    call = "sc.range(1, numSlices=1).count()"
    script = ["from pyspark import SparkContext", "sc = SparkContext()", *(f"{line}\n{call}" for line in lines)]
    assert submit("\n".join(script + [call] * 8), *logging_to(logs)).returncode == 0
    [text] = (part.read_text() for part in logs.glob("*/*"))
    assert "hush" not in text and "kept words" in text and ";User=me" in text


def test_a_log_that_cannot_grow_costs_one_warning_and_no_job(submit, logs):
    script = f"""
        import resource, time
        {ONE_JOB}
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        for _ in range(3):
            print(sc.range(100, numSlices=100).count())
            time.sleep(0.2)
    """
    process = submit(script, *logging_to(logs))
    assert (process.returncode, process.stdout) == (0, "100\n" * 3)
    assert process.stderr.count("the event log stops here") == 1
    with history(logs) as server:
        [app] = server.attempts()
        assert server.jobs(app) == ["SUCCEEDED", "FAILED"]


@pytest.mark.parametrize(
    "key, value, message",
    [
        ("dir", "/dev/null/logs", "Set spark.eventLog.dir to a folder that you can write to"),
        ("logStageExecutorMetrics", "true", "does not support spark.eventLog.logStageExecutorMetrics=true"),
        ("compres", "true", "Did you mean spark.eventLog.compress?"),
        ("rolling.maxFileSize", "big", "must be a size"),
    ],
)
def test_a_bad_setting_fails_at_the_start(submit, logs, key, value, message):
    process = submit(ONE_JOB, *logging_to(logs, {f"spark.eventLog.{key}": value}))
    assert process.returncode == 1 and message in process.stderr and not logs.exists()


def test_the_sample_of_version_1_opens_whole():
    app, text = sample()
    with history(SAMPLES) as server:
        assert server.attempts()[app]["completed"] and not server.unreadable()
        assert server.jobs(app)[:3] == ["SUCCEEDED", "SUCCEEDED", "FAILED"]
        stages = server.api(f"/{app}/stages")
        tasks = [task for stage in stages for task in server.api(f"/{app}/stages/{stage['stageId']}/0/taskList")]
        assert len(tasks) == text.count('"event":"TaskEnded"')
        assert [rdd["numCachedPartitions"] for rdd in server.api(f"/{app}/storage/rdd")] == [2]
        assert [query["status"] for query in server.api(f"/{app}/sql")] == ["COMPLETED"]
        assert "printed by a task" in get(f"{server.url}/data/{app}/log/driver")


def test_each_log_that_cannot_be_read_is_named_with_the_cause(logs):
    app, text = sample()
    shutil.copytree(SAMPLES, logs)
    put(logs / "z-copy", text)
    put(logs / "later", text.replace('"version":1', '"version":2', 1))
    put(logs / "gap", text, "events-000001.jsonl")
    put(logs / "noise", "\0" * 100)
    put(logs / "torn", text.replace(app, "torn").replace('"event":"JobEnded"', '"event":', 1))
    put(logs / "eventlog_v2_local-1", '{"Event":"SparkListenerLogStart"}\n', "events_1_local-1")
    put(logs, "", "notes.txt")
    causes = {
        "z-copy": f"same application as {app}",
        "later": "version 2",
        "gap": f"{FIRST_PART} is missing",
        "noise": "not the header",
        "torn": "damaged at line",
        "eventlog_v2_local-1": "Spark's own",
        "notes.txt": "not an event log",
    }
    with history(logs) as server:
        # The list reads only the head and the tail.
        assert set(server.attempts()) == {app, "torn"}
        for name in ("torn", "later"):
            code, cause = refusal(f"{server.url}/api/v1/applications/{name}/jobs")
            assert code == 500 and causes[name] in cause
        found = server.unreadable()
        assert found.keys() == causes.keys() and all(causes[name] in cause for name, cause in found.items()), found
        assert list(server.attempts()) == [app] and server.jobs(app)


def test_many_logs_are_listed_and_opened_in_turn(logs):
    app, text = sample()
    for number in range(300):
        put(logs / f"app-{number}", text.replace(app, f"app-{number}"))
    with history(logs, {"spark.history.retainedApplications": 2}) as server:
        assert len(server.attempts()) == 300
        assert len({tuple(server.jobs(f"app-{number}")) for number in (0, 1, 2, 3, 0)}) == 1
        shutil.rmtree(logs / "app-0")
        eventually(lambda: len(server.attempts()) == 299)


def test_the_server_keeps_to_its_folder_and_its_host_name(logs):
    app, text = sample()
    put(logs.parent / "outside", text)
    logs.mkdir()
    with history(logs) as server:
        for name in (app, "..%2Foutside", str(logs.parent / "outside").replace("/", "%2F")):
            assert refusal(f"{server.url}/api/v1/applications/{name}/jobs")[0] == 404
        assert refusal(Request(f"{server.url}/api/v1/applications", headers={"Host": "example.invalid"}))[0] == 403


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "cannot list the event logs in"),
        (["--port", "70000"], "is not a port number"),
        (["--conf", "spark.history.fs.cleaner.enabled=true"], "does not support spark.history.fs.cleaner.enabled"),
    ],
)
def test_a_server_that_cannot_start_says_why(logs, flags, message):
    process = subprocess.run([FIRESTEEL, "history", logs, *flags], capture_output=True, text=True, timeout=60)
    assert process.returncode != 0 and message in process.stderr and "Traceback" not in process.stderr

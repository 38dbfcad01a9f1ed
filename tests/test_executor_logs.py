"""What tasks print reaches standard error, and their executor's log."""

import json
import re
import subprocess

import pytest
from history import history, logging_to
from rest import IMPORT, get

START = f"""
        {IMPORT}
        import json, os, sys, time
        from contextlib import suppress
        from pyspark import SparkContext

        sc = SparkContext()
        one = sc.range(1, numSlices=1)

        def logs():
            executors = (executor["id"] for executor in rest.api(sc, "allexecutors") if executor["totalCores"])
            return "".join(rest.data(sc, "log/" + executor) for executor in executors)
"""


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def test_output_comes_ahead_of_the_result(submit_command, master):
    script = f"""{START}
        for number in range(50):
            one.foreach(lambda _: print("task", number))
            print("driver", number, flush=True)
    """
    command = submit_command(script, "--master", master, "--conf", "spark.log.level=ERROR")
    lines = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=120).splitlines()
    assert lines == [f"{who} {number}" for number in range(50) for who in ("task", "driver")]


def test_all_kinds_of_output_are_shown_and_kept(submit_command, master):
    script = f"""{START}
        one.foreach(lambda _: (print("out"), print("err", file=sys.stderr), os.write(1, b"raw \\xff\\n")))
        one.foreach(lambda _: os.system("echo child > /dev/stderr"))
        with suppress(Exception):
            one.foreach(lambda _: (print("last words"), os._exit(9)))
        print(json.dumps(logs()))
        one.foreach(lambda _: print("no end", end=""))
    """
    process = subprocess.run(
        submit_command(script, "--master", master), capture_output=True, errors="replace", timeout=120
    )
    expected = {"out", "err", "raw \ufffd", "child", "last words"}
    assert set(json.loads(process.stdout).splitlines()) == expected
    assert expected <= set(process.stderr.splitlines()) and process.stderr.endswith("no end")


def test_a_line_is_shown_while_its_task_runs(submit_command, master):
    script = f"""{START}
        one.foreach(lambda _: (print("begun"), time.sleep(600)))
    """
    with subprocess.Popen(submit_command(script, "--master", master), stderr=subprocess.PIPE, text=True) as process:
        assert "begun\n" in process.stderr
        process.kill()


def test_the_last_words_of_an_executor_that_crashes_are_kept(submit, monkeypatch):
    monkeypatch.setenv("PYTHONFAULTHANDLER", "1")
    script = f"""{START}
        import resource, signal, subprocess

        def abort_executor(_):
            executor = int(subprocess.check_output(["ps", "-o", "ppid=", str(os.getppid())]))
            resource.prlimit(executor, resource.RLIMIT_CORE, (0, 0))
            os.kill(executor, signal.SIGABRT)
            time.sleep(600)

        with suppress(Exception):
            one.foreach(abort_executor)
        one.count()
        print(logs())
    """
    process = submit(script, "--master", "local-cluster[1,1,1024]", "--conf", "spark.task.maxFailures=1")
    assert "Fatal Python error: Aborted" in process.stderr and "Fatal Python error: Aborted" in process.stdout


def test_the_engines_notices_are_in_the_drivers_log(submit):
    script = f"""{START}
        sc.setLogLevel("INFO")
        one.count()
        print(logs())
    """
    assert re.search("firesteel: job 0 .* after", submit(script).stdout)


def test_a_flood_is_shown_whole_and_kept_in_part(submit, tmp_path):
    script = f"""{START}
        def flood(_):
            for batch in range(30):
                sys.stdout.write("".join(f"line {{batch * 20_000 + n:07}}\\n" for n in range(20_000)))
                time.sleep(0.11)

        one.foreach(flood)
        print(json.dumps(logs()))
    """
    process = submit(script, *logging_to(tmp_path / "logs"))
    assert process.stderr.count("line ") == 600_000
    live = json.loads(process.stdout)
    assert len(live) < 300_000 and live.endswith("line 0599999\n") and "bytes left out]" in live
    [part] = tmp_path.glob("logs/*/*")
    assert part.stat().st_size < 1_500_000
    text = "".join(
        event["text"]
        for event in map(json.loads, part.read_text().splitlines())
        if "executor" in event and "text" in event
    )
    left_out = sum(map(int, re.findall(r"\[(\d+) bytes left out", text)))
    assert left_out + 13 * text.count("line 0") == 13 * 600_000
    with history(tmp_path / "logs") as server:
        assert get(f"{server.url}/data/{part.parent.name}/log/driver").endswith("line 0599999\n")

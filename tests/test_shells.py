"""`firesteel shell`"""

import stat
import subprocess
import textwrap

import pexpect
import pytest
from conftest import FIRESTEEL
from processes import eventually, is_running
from terminal import Terminal, piped

GATE = """import os, time
def wait(n):
    while n and not os.path.exists("gate"):
        time.sleep(0.01)
    return n
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("PYTHONSTARTUP", raising=False)


def shell(*flags, **variables):
    return Terminal(r"\x1b\[\?2004h(>>>|\.\.\.) ", FIRESTEEL, "shell", *flags, **variables)


def test_definitions_errors_and_cancelling(master, tmp_path):
    with shell("--master", master, "--name", "mine", "-c", "spark.sql.shuffle.partitions=3") as terminal:
        assert master in terminal.banner
        assert terminal.enter("SparkSession.active() is spark, SparkContext.getOrCreate() is sc") == "(True, True)\n"
        assert terminal.enter("sc.appName, spark.conf.get('spark.sql.shuffle.partitions')") == "('mine', '3')\n"
        for line in "class Box:", "  def __init__(self, n): self.inverse = 1 / n", "":
            assert terminal.enter(line) == ""
        assert terminal.enter("[box.inverse for box in sc.range(1, 3).map(Box).collect()]") == "[1.0, 0.5]\n"
        assert terminal.enter("_[1]") == "0.5\n"

        trace = terminal.enter("sc.range(2).map(Box).count()")
        assert "    def __init__(self, n): self.inverse = 1 / n\nZeroDivisionError" in trace
        assert trace.endswith("    sc.range(2).map(Box).count()\n") and "firesteel/" not in trace
        trace = terminal.enter("sql('SELECT nope')")
        assert trace.count("File") == 1 and "UNRESOLVED_COLUMN" in trace
        assert "SyntaxError" in terminal.enter("1 +")

        spin = """
            import os
            from pyspark.sql.functions import udf
            def spin(n):
                os.symlink(str(os.getpid()), "worker")

                while True:
                \tpass
            len('pasted')"""
        assert terminal.paste(textwrap.dedent(spin)) == "6\n"
        for action in "sc.range(1).foreach(spin)", "spark.range(1).select(udf(spin)('id')).show()":
            terminal.sendline(action)
            eventually((worker := tmp_path / "worker").is_symlink)
            assert terminal.press("c").endswith("\nKeyboardInterrupt\n")
            eventually(lambda: not is_running(worker.readlink()))
            worker.unlink()
        assert terminal.enter("sql('SELECT 1 + 1').first()[0], sc.statusTracker().getActiveJobsIds()") == "(2, [])\n"

        terminal.enter("if True:")
        terminal.press("c")
        assert terminal.enter("7") == "7\n"
        assert terminal.leave() == 0


def test_the_progress_bar_keeps_clear_of_results_and_the_prompt(tmp_path):
    with shell("--master", "local[2]") as terminal:
        assert terminal.banner.count("the web UI is at") == 1
        terminal.paste(GATE + "from pyspark import InheritableThread\n")
        terminal.sendline("sc.range(2).map(wait).sum()")
        terminal.expect(r"\[Stage 0:=+> +\(1 \+ 1\) / 2\]")
        (gate := tmp_path / "gate").touch()
        terminal.expect_exact("\r\x1b[K\x1b[?7l\x1b[?7h\r1\r\n")
        terminal.answer()

        gate.unlink()
        terminal.enter("job = InheritableThread(sc.range(2).map(wait).sum); job.start()")
        assert terminal.expect(["Stage", pexpect.TIMEOUT], timeout=1) == 1
        terminal.sendline("job.join()")
        terminal.expect("Stage 1")
        terminal.press("c")
        gate.touch()
        assert terminal.expect([r"\x1b\[K", pexpect.TIMEOUT], timeout=0.3) == 1


def test_pipes_get_no_progress_bar():
    script = "import threading; threading.Timer(1, os.mkdir, ['gate']).start()\nsc.range(2).map(wait).sum()"
    process = piped("shell", input=GATE + script)
    assert process.stdout == "1\n" and "Stage" not in process.stderr and "\x1b" not in process.stderr


def test_completion_history_and_startup(tmp_path):
    (tmp_path / "start.py").write_text("frame = spark.createDataFrame([(4, 5)], ['weight', 'full name'])")
    with shell(PYTHONSTARTUP="start.py") as terminal:
        assert terminal.enter("fra\t.selectE\t'1').count()") == "1\n"
        assert terminal.enter("frame.select(frame.wei\t, 'full\t).first()") == "Row(weight=4, full name=5)\n"
        assert terminal.enter("spark.read.text('sta\tr\t).count()") == "1\n"
        for line in "for n in range(2):", "\tprint(n)":
            terminal.enter(line)
        assert terminal.enter("") == "0\n1\n"
        terminal.sendline("exit(3)")
        assert terminal.ending() == 3
    [history] = (tmp_path / "state/firesteel").iterdir()
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    with shell() as terminal:
        terminal.enter("\x1b[A\x1b[A")
        assert terminal.enter("") == "0\n1\n"


def test_piped_input_prints_only_its_own_output(tmp_path):
    (tmp_path / "helpers.py").write_text("FACTOR = 3")
    script = """
        from __future__ import annotations
        import helpers
        def scale(n: Unknown):
            "Blank lines end nothing."

            return n * helpers.FACTOR
        if False: pass
        else: print("else")
        sc.range(3).map(
            scale).collect()
        spark.range(2).count()
        1 / 0
        print("unreached")
    """
    process = piped("shell", "--py-files", "helpers.py", input=textwrap.dedent(script))
    assert (process.returncode, process.stdout) == (1, "else\n[0, 3, 6]\n2\n")
    assert "    1 / 0\n" in process.stderr and ">>>" not in process.stderr


def test_a_pipe_is_answered_as_it_writes_and_may_close():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([FIRESTEEL, "shell"], text=True, **pipes) as process:
        print("sc.range(4).sum()", file=process.stdin, flush=True)
        assert process.stdout.readline() == "6\n"
        process.stdout.close()
        print("print(1)", file=process.stdin, flush=True)
        assert process.wait() == 141 and "Error" not in process.stderr.read()


@pytest.mark.parametrize(
    "flag, message", [("--master=locl", "Could not parse Master URL"), ("-cspark.sql.ansi.enabled=2", "true or false")]
)
def test_a_bad_setting_ends_it_without_a_traceback(flag, message):
    process = piped("shell", flag, input="1")
    assert process.returncode == 1 and message in process.stderr and "Traceback" not in process.stderr

"""The examples in PySpark's docstrings. They come from the full package, fetched once and never imported."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).with_name("doctests")


@pytest.fixture(scope="session")
def pyspark_source():
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "firesteel", "pyspark-4.3.0")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as unfinished:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "pyspark==4.3.0"]
            subprocess.run([*install, "--target", unfinished], check=True)
            Path(unfinished, "pyspark").rename(folder)
    return folder


def test_the_rdd_examples_that_spark_passes(submit_command, master, pyspark_source):
    runner = [HERE / "run_doctests.py", pyspark_source, "rdd", "--only", HERE / "passing_on_spark.txt", "--verbose"]
    process = subprocess.run([*submit_command("", "--master", master)[:-1], *runner], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr

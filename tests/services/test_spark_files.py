"""Files that Spark wrote read the same here, and Spark reads ours as it reads its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import spark_files

SCRIPT = spark_files.__file__
AVRO = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "firesteel/services/spark-avro_2.13-4.3.0.jar")


@pytest.fixture(scope="module")
def found(tmp_path_factory, pyspark_source):
    """Firesteel writes, one Spark process writes and reads, and Firesteel reads."""
    folder = tmp_path_factory.mktemp("exchanged")
    ours = [Path(sys.executable).with_name("firesteel"), "submit"]
    spark = [pyspark_source / "bin/spark-submit", "--jars", AVRO, "--conf", "spark.ui.enabled=false"]
    spark += ["--conf", "spark.sql.codegen.wholeStage=false", "--driver-java-options", "-XX:TieredStopAtLevel=1"]
    environment = {**os.environ, "SPARK_HOME": str(pyspark_source), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment |= {"PYSPARK_PYTHON": sys.executable, "TZ": spark_files.SETTINGS["spark.sql.session.timeZone"]}
    results = {}
    for role, submit in [("write", ours), ("spark", spark), ("read", ours)]:
        command = [*submit, "--master", "local[2]", SCRIPT, role, folder]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        results[role] = json.loads((folder / f"{role}.json").read_text())
    return results


@pytest.mark.parametrize("name", spark_files.EXCHANGED)
def test_we_read_what_spark_wrote(found, name):
    assert found["spark"][f"{name} write"] is None
    assert len(found["spark"][f"{name} spark"]["rows"]) >= 4
    assert found["read"][f"{name} spark"] == found["spark"][f"{name} spark"]


@pytest.mark.parametrize("name", spark_files.EXCHANGED)
def test_spark_reads_what_we_wrote(found, name):
    assert found["write"][f"{name} write"] is None
    assert found["spark"][f"{name} ours"] == found["spark"][f"{name} spark"]

"""Jupyter, with a real kernel."""

from urllib.parse import quote

import pytest
from jupyter_client.manager import start_new_kernel
from processes import eventually, is_running
from rest import get

EAGER = "spark.sql.repl.eagerEval.enabled"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("IPYTHONDIR", str(folder))
        manager, client = start_new_kernel(cwd=folder)
    start = """
        import firesteel; firesteel.activate()
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.master("local[2]").appName("<img src=x>").getOrCreate()
    """
    try:
        shown(client, start)
        yield manager, client, folder
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def shown(client, code):
    """The value of a cell in each of its formats."""
    messages = []
    reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
    errors = [message["content"] for message in messages if message["msg_type"] == "error"]
    assert (reply["content"]["status"], errors) == ("ok", [])
    return next((message["content"]["data"] for message in messages if message["msg_type"] == "execute_result"), {})


def test_a_dataframe_is_a_table_unless_the_setting_forbids_it(kernel):
    _, client, _ = kernel
    formats = shown(client, "frame = spark.range(10**12).selectExpr('\"<script>&\" AS `<b>`'); frame")
    assert formats["text/plain"] == "DataFrame[<b>: string]"
    html = formats["text/html"]
    assert "<th>&lt;b&gt;</th>" in html and html.count("<td>&lt;script&gt;&amp;</td>") == 20 and "top 20 rows" in html
    assert list(shown(client, f"spark.conf.set('{EAGER}', False); frame")) == ["text/plain"]
    assert list(shown(client, f"spark.conf.unset('{EAGER}'); spark.sql('USE default')")) == ["text/plain"]


@pytest.mark.parametrize("name", ["spark", "spark.sparkContext"])
def test_the_session_and_context_link_to_the_ui(kernel, name):
    _, client, _ = kernel
    address, html = shown(client, "spark.sparkContext.uiWebUrl")["text/plain"][1:-1], shown(client, name)["text/html"]
    assert f'href="{address}"' in html and "local[2]" in html and "&lt;img src=x&gt;" in html


@pytest.mark.parametrize("action", ["spark.range(1).select(udf(spin)('id'))", "spark.range(1).rdd.foreach(spin)"])
def test_interrupting_the_kernel_cancels_the_job(kernel, action):
    manager, client, folder = kernel
    spin = """
        import os
        from pyspark.sql.functions import udf
        def spin(n):
            os.symlink(str(os.getpid()), "worker")
            while True:
                pass
    """
    shown(client, spin)
    client.execute(action, stop_on_error=False)
    eventually((worker := folder / "worker").is_symlink)
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=120)["content"]["ename"] == "KeyboardInterrupt"
    eventually(lambda: not is_running(worker.readlink()))
    worker.unlink()
    assert shown(client, "spark.range(3).count()")["text/plain"] == "3"


def test_a_job_links_to_its_cell(kernel):
    _, client, _ = kernel
    shown(client, cell := "sc = spark.sparkContext\nspark.range(3).collect()")
    url, app = shown(client, "f'{sc.uiWebUrl} {sc.applicationId}'")["text/plain"][1:-1].split()
    site = get(f"{url}/api/v1/applications/{app}/jobs")[0]["name"]
    assert site.startswith("collect at ") and site.endswith(":2")
    assert get(f"{url}/data/{app}/source?site={quote(site)}") == {"first": 1, "text": cell}

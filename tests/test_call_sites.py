"""Jobs, stages and RDDs name the lines that made them."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import add
from threading import Barrier
from urllib.parse import quote

import pytest
from history import logging_to
from rest import api, data
from terminal import piped


def here(method, lines_up=0):
    return f"{method} at {__file__}:{sys._getframe(1).f_lineno - lines_up}"


def last_job(sc):
    return api(sc, "jobs")[0]


def stage_names(sc):
    return [sc.statusTracker().getStageInfo(stage).name for stage in sorted(last_job(sc)["stageIds"])]


def graph(sc):
    """The RDDs of each stage of the last job, with their names and parents."""
    stages = data(sc, f"job/{last_job(sc)['jobId']}")["graph"]
    return [{rdd["id"]: (rdd["name"], sorted(rdd["parents"])) for rdd in stage["rdds"]} for stage in stages]


def shown(rdd, name, *parents):
    return {rdd.id(): (name, sorted(parent.id() for parent in parents))}


def test_a_map_stage_has_its_operator_and_the_last_stage_the_action(sc):
    counts = sc.range(9).keyBy(bool).reduceByKey(add)
    counts.repartition(3).top(1)
    assert stage_names(sc) == [here("reduceByKey", 2), here("repartition", 1), here("top", 1)]
    assert last_job(sc)["name"] == here("top", 2) and sc.getLocalProperty("callSite.short") is None


CALLS = {
    "saveAsTextFile": lambda sc, spark, path: sc.range(3).saveAsTextFile(path),
    "saveAsPickleFile": lambda sc, spark, path: sc.range(3).saveAsPickleFile(path),
    "sortBy": lambda sc, spark, path: sc.range(3).sortBy(abs),
    "mean": lambda sc, spark, path: sc.range(3).mean(),
    "countAsync": lambda sc, spark, path: sc.range(3).countAsync().get(),
    "toLocalIterator": lambda sc, spark, path: list(sc.range(3).toLocalIterator()),
    "toDF": lambda sc, spark, path: sc.parallelize([(1,)]).toDF(),
    "show": lambda sc, spark, path: spark.range(3).show(),
    "toPandas": lambda sc, spark, path: spark.range(3).toPandas(),
    "rdd": lambda sc, spark, path: spark.range(3).repartition(2).distinct().rdd,
    "parquet": lambda sc, spark, path: spark.range(3).write.parquet(path),
    "json": lambda sc, spark, path: (sc.parallelize(["{}"]).saveAsTextFile(path), spark.read.json(path)),
    "sql": lambda sc, spark, path: spark.sql(f"INSERT OVERWRITE DIRECTORY '{path}' USING csv SELECT * FROM range(3)"),
}


@pytest.mark.parametrize("method", CALLS)
def test_a_job_names_the_method_that_the_user_called(sc, spark, tmp_path, method):
    CALLS[method](sc, spark, str(tmp_path / "out"))
    assert last_job(sc)["name"] == f"{method} at {__file__}:{CALLS[method].__code__.co_firstlineno}"
    assert sc.getLocalProperty("callSite.short") is None


def test_threads_have_their_own_and_a_failure_leaves_none(sc, spark):
    together = Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(lambda: (together.wait(), sc.range(3).sum()))
        second = pool.submit(lambda: (together.wait(), spark.range(3).collect()))
    assert first.result()[1] == len(second.result()[1]) == 3
    assert {job["name"] for job in api(sc, "jobs")[:2]} == {here("sum", 3), here("collect", 2)}
    with pytest.raises(Exception, match="ZeroDivisionError"):
        sc.range(1).map(lambda n: 1 / n).collect()
    assert sc.getLocalProperty("callSite.short") is None


def test_the_users_own_call_site_wins_until_it_is_cleared(sc, spark):
    sc.setCallSite("nightly")
    try:
        distinct = sc.range(3).distinct()
        spark.range(3).collect()
        assert last_job(sc)["name"] == sc.getLocalProperty("callSite.short") == "nightly"
    finally:
        sc._jsc.clearCallSite()
    distinct.count()
    assert stage_names(sc) == ["nightly", here("count", 1)]


def test_source_is_shown_only_for_calls_that_reach_a_job(sc, tmp_path):
    script = tmp_path / "steps.py"
    lines = [f"# {n}" for n in range(1, 31)]
    lines[10:13] = "sc.range(2)", "sc.range(3).count()", f"password = '{'x' * 300}'"
    lines[15] = "#" * 1000
    script.write_text("\n".join(lines))
    exec(compile(script.read_text(), str(script), "exec"))
    source = data(sc, "source?site=" + quote(f"count at {script}:12"))
    lines[12], lines[15] = "password = *********(redacted)", "#" * 200 + "…"
    assert source == {"first": 5, "text": "\n".join(lines[4:19])}
    assert data(sc, "source?site=" + quote(f"range at {script}:11")) is None

    sc.setCallSite(named := f"count at {script}:2")
    sc.range(3).count()
    sc.clearCallSite()
    assert last_job(sc)["name"] == named and data(sc, "source?site=" + quote(named)) is None


def test_code_with_no_file_or_a_name_that_is_no_text_still_runs(sc):
    assert eval(compile("sc.range(3).count()", "caf\udce9.py", "eval")) == 3
    assert last_job(sc)["name"] == "count at caf?.py:1"


def test_stages_hold_the_rdds_that_the_user_made(sc):
    numbers = sc.range(9)
    pairs = numbers.keyBy(bool).setName("pairs")
    sums = pairs.reduceByKey(add, 2)
    grouped = sums.groupByKey(2)
    joined = sums.join(grouped, 2)
    both = joined.union(pairs)
    one = both.coalesce(1)
    source = shown(numbers, "range") | shown(pairs, "pairs", numbers)
    result = source | shown(sums, "reduceByKey", pairs) | shown(grouped, "groupByKey", sums)
    result |= shown(joined, "join", sums, grouped) | shown(both, "union", joined, pairs) | shown(one, "coalesce", both)
    for action in one.count, one.collect, one.first, one.countByKey:
        action()
        assert graph(sc) == [source, result]


def test_each_round_of_a_loop_is_an_rdd_up_to_a_limit(sc):
    rounds = [sc.range(4)]
    for _ in range(3):
        rounds.append(rounds[-1].distinct(2))
    rounds[-1].count()
    assert graph(sc)[1:] == [shown(rounds[n], "distinct", rounds[n - 1]) for n in (1, 2, 3)]
    for _ in range(1050):
        rounds.append(rounds[-1].map(abs))
    rounds[-1].count()
    assert graph(sc)[-1] == {rdd.id(): ("map", [parent.id()]) for parent, rdd in zip(rounds[-101:], rounds[-100:])}


@pytest.mark.parametrize("method", ["checkpoint", "localCheckpoint"])
def test_a_checkpoint_cuts_the_graph(sc, tmp_path, method):
    sc.setCheckpointDir(tmp_path)
    numbers = sc.range(4)
    saved = numbers.map(abs)
    getattr(saved, method)()
    saved.count()
    assert graph(sc)[0] == shown(numbers, "range") | shown(saved, "map", numbers)
    saved.count()
    assert graph(sc) == [shown(saved, "map")]


def test_the_graph_goes_through_a_dataframe(sc, spark):
    pairs = sc.range(4).keyBy(bool)
    rows = pairs.toDF("key boolean, n long").rdd
    rows.count()
    (rdds,), path = graph(sc), [rows.id()]
    while parents := rdds[path[-1]][1]:
        path += parents
    assert [rdds[id][0] for id in (path[0], *path[-2:])] == ["rdd", "keyBy", "range"] and path[-2] == pairs.id()


def test_storage_has_the_id_and_the_latest_name(sc):
    early, late = sc.range(4).setName("early").cache(), sc.range(4).distinct().cache().setName("late")
    unnamed = sc.range(4).map(abs).cache()

    def names():
        stored = {rdd["id"]: rdd["name"] for rdd in api(sc, "storage/rdd")}
        return [stored.get(rdd.id()) for rdd in (early, late, unnamed)]

    sc.union([early, late, unnamed]).count()
    assert names() == ["early", "late", "map"]
    unnamed.setName("named")
    early.unpersist()
    assert names() == [None, "late", "named"]


@pytest.mark.parametrize(
    ("shell", "text", "site"),
    [
        ("shell", "n = 3\nif n:\n    sc.range(n).count()\n", "count at <input-2>:2"),
        ("sql", "-- all\nSELECT * FROM range(3);\n", "sql at <input-1>:2"),
        ("sql", "SOURCE {file};\n", "sql at {file}:3"),
    ],
)
def test_the_shells_show_what_was_typed(tmp_path, shell, text, site):
    (file := tmp_path / "query.sql").write_text("SET a=b;\n\nSELECT * FROM range(3);")
    (logs := tmp_path / "logs").mkdir()
    assert piped(shell, *logging_to(logs), input=text.format(file=file)).returncode == 0
    lines = [line for path in logs.rglob("*") if path.is_file() for line in path.read_text().splitlines()]
    events = [event for event in map(json.loads, lines) if event.get("call_site") == site.format(file=file)]
    assert [event["event"] for event in events].count("Source") == 1 and events[-1]["event"] == "JobStarted"
    assert "range(" in events[0]["text"].splitlines()[int(site[-1]) - 1]

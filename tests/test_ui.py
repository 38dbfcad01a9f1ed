"""The web UI's pages, in Chromium."""

import re
import shutil
import subprocess
import textwrap
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from conftest import FIRESTEEL
from playwright.sync_api import expect, sync_playwright

DEMO = Path(__file__).parents[1] / "examples" / "flights.py"
MARKUP = "<img src=x onerror=alert(1)></script>&amp;"
FLAGS = ["--disable-" + name for name in ["gpu", "quic", "background-networking", "component-update", "sync"]]

# Runs each file that it is told of. The demo stops its session, which would take the pages away.
HOST = """
import os, runpy, sys, threading, time
from pyspark.sql import SparkSession, functions as F

spark = SparkSession.builder.getOrCreate()
sc, type(spark).stop = spark.sparkContext, lambda self: None

def attempt(action):
    try:
        action()
    except Exception as error:
        print(error, file=sys.stderr)

def background(action):
    threading.Thread(target=attempt, args=[action], daemon=True).start()

print("ready", sc.uiWebUrl, flush=True)
for path in sys.stdin:
    # An RDD leaves the cache with its last variable.
    variables = runpy.run_path(path.strip(), globals(), "__main__")
    print("ready", flush=True)
sc.stop()
"""

expect.set_options(timeout=30_000)


class Application(subprocess.Popen):
    def __init__(self, folder, *flags):
        self.folder, self.steps = folder, 0
        (folder / "host.py").write_text(HOST)
        command = [FIRESTEEL, "submit", "--conf", "spark.ui.port=0", *flags, folder / "host.py"]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.url = self.ready()[1]

    def ready(self):
        return next(line for line in self.stdout if line.startswith("ready")).split()

    def run(self, code):
        path = code
        if isinstance(code, str):
            self.steps += 1
            path = self.folder / f"step{self.steps}.py"
            path.write_text(textwrap.dedent(code))
        print(path, file=self.stdin, flush=True)
        self.ready()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, "--no-first-run"])


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    flags = ["--master", "local-cluster[2,1,1024]", "--name", MARKUP, "--conf", f"spark.note={MARKUP}"]
    with Application(tmp_path_factory.mktemp("ui"), *flags, "--conf", "spark.my.password=open-sesame") as application:
        yield application


@contextmanager
def visit(browser, url, refusals=False):
    """A page that must ask no other server for anything, and log no error but, if it may, a refused request's."""
    faults = []
    with browser.new_context(base_url=f"{url}/") as context:
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
    assert [fault for fault in faults if not (refusals and fault.startswith("Failed to load resource"))] == []


@pytest.fixture
def page(browser, app):
    with visit(browser, app.url) as page:
        yield page


def rows(page, table, text=None):
    return page.get_by_role("table", name=table).locator("tbody tr").filter(has_text=text)


def follow(row):
    row.get_by_role("link").first.click()


def open_tab(page, name):
    page.get_by_role("navigation", name="Pages", exact=True).get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def test_the_demo_leads_from_its_job_to_its_code_stages_tasks_and_plan(app, page):
    app.run(DEMO)
    page.goto("")
    job = rows(page, "All jobs", "top at flights.py")
    job.get_by_role("link", name="flights.py").click()
    expect(page.locator("mark")).to_contain_text("ranks.top(5")
    follow(rows(page, "Jobs from this line"))

    graph = page.get_by_role("region", name="Graph of stages")
    expect(graph.get_by_text("cached", exact=True).first).to_be_visible()
    assert graph.get_by_role("listitem").count() == rows(page, "Stages").count() > 10
    follow(rows(page, "Stages", "reduceByKey at flights.py").first)
    expect(page.locator("mark")).to_contain_text("received.reduceByKey")
    expect(rows(page, "Tasks", "succeeded").filter(has_text="records")).to_have_count(5)
    expect(rows(page, "Quantiles", "Shuffle write records")).to_have_count(1)
    expect(rows(page, "By executor").first).to_be_visible()

    open_tab(page, "Jobs")
    follow(rows(page, "All jobs", "show at flights.py").first)
    page.get_by_role("link", name="Query").click()
    operators = page.get_by_role("region", name="Graph of the plan").get_by_role("listitem")
    expect(operators.first).to_contain_text(re.compile(r"Scan.*1\d\d,\d{3} rows", re.S))
    expect(operators.filter(has_text="Aggregate").last).to_contain_text("210 rows")
    expect(rows(page, "Stages").first).to_be_visible()


def test_skipped_stages_and_cached_partitions_are_shown(app, page):
    app.run("""
        sums = sc.parallelize([(1, 1), (2, 2)], 2).reduceByKey(max, 3).setName("sums").cache()
        sums.count()
        sums.collect()
    """)
    page.goto("jobs/")
    follow(rows(page, "All jobs").first)
    stages = page.get_by_role("region", name="Graph of stages").get_by_role("listitem")
    expect(stages).to_contain_text(["skipped", "cached"])
    stages.get_by_role("link", name="sums").click()
    expect(rows(page, "Partitions")).to_have_count(3)
    open_tab(page, "Storage")
    expect(rows(page, "Cached RDDs", "sums")).to_contain_text("3/3")


@pytest.mark.parametrize("kind", ["job", "stage"])
def test_cancelling_by_keyboard(app, page, kind):
    page.goto(f"{kind}s/")
    page.on("dialog", lambda dialog: dialog.accept())
    app.run("background(sc.parallelize([1]).map(lambda _: time.sleep(600)).count)")
    newest = rows(page, f"All {kind}s").first
    expect(newest).to_contain_text("running")
    newest.get_by_role("button", name=f"Cancel {kind}").press("Enter")
    expect(newest).to_contain_text("failed")
    newest.get_by_role("link").first.press("Enter")
    expect(page.locator(".failure").first).to_contain_text("cancelled")


def test_skew_is_diagnosed(app, page):
    app.run("sc.parallelize(range(8), 8).map(lambda at: time.sleep(1.2 if at == 7 else 0.01)).count()")
    page.goto("jobs/")
    follow(rows(page, "All jobs").first)
    follow(page.locator(".diagnosis li").first)
    page.get_by_role("table", name="Tasks", exact=True).get_by_role("button", name="Duration").click()
    expect(page.locator("#tasks tbody th").first).to_have_text("7")


def test_users_text_stays_text(app, page):
    app.run(f"""
        def fail(_):  # {MARKUP}
            print({MARKUP!r}, file=sys.stderr, flush=True)
            raise ValueError({MARKUP!r})

        sc.setJobGroup({MARKUP!r}, {MARKUP!r})
        spark.range(3).where(F.col("id").cast("string") != {MARKUP!r}).collect()
        named = sc.parallelize([1, 2], 2).setName({MARKUP!r}).cache()
        named.count()
        attempt(lambda: named.map(fail).collect())  # {MARKUP}
        sc.setLocalProperty("spark.job.description", None)
    """)

    def shows(*selectors):
        for selector in selectors:
            expect(page.locator(selector).filter(has_text=MARKUP).first).to_be_visible()
        assert page.locator("img, script").count() == 2

    page.goto("jobs/")
    shows("header", "#jobs")
    assert MARKUP in page.title()
    follow(rows(page, "All jobs").first)
    shows(".subtitle", ".facts", ".failure pre", "mark", ".graph")
    follow(rows(page, "Stages"))
    shows("#tasks summary", ".graph")
    expect(page.locator(".panel .failure pre").first).to_contain_text(
        re.compile("Traceback.*in fail.*ValueError", re.S)
    )
    follow(rows(page, "Tasks", "ValueError").first)
    shows(".log")
    open_tab(page, "SQL")
    follow(rows(page, "All queries").first)
    shows(".graph", "#operators")
    open_tab(page, "Storage")
    shows("#rdds")
    open_tab(page, "Environment")
    shows("#spark")
    expect(rows(page, "Spark properties", "spark.my.password")).to_contain_text("redacted")


def test_the_keyboard_reaches_sorts_and_filters_and_updates_disturb_nothing(app, page):
    app.run("attempt(sc.parallelize([0], 1).map(lambda zero: 1 / zero).collect)")
    page.set_viewport_size({"width": 400, "height": 200})
    page.goto("stages/")
    page.locator(".failure summary").first.press("Enter")
    page.get_by_role("button", name="Skip to the content").press("Enter")
    focused = page.locator(":focus")
    while focused.get_attribute("type") != "search":
        page.keyboard.press("Tab")
    page.keyboard.type("collect at")
    for key in ["Tab", "Tab", "Enter", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("[aria-sort=descending] :focus")).to_have_text("Stage")
    assert page.evaluate("document.documentElement.scrollWidth") == 400

    page.locator(".failure[open] pre").select_text()
    page.get_by_role("region", name="All stages").evaluate("region => region.scrollTo(50, 0)")
    state = "[document.activeElement.outerHTML, String(getSelection()), document.querySelector('.scrolls').scrollLeft]"
    before, count = page.evaluate(state), rows(page, "All stages").count()
    app.run("sc.range(1).count(), sc.range(1).collect()")
    expect(rows(page, "All stages")).to_have_count(count + 1)
    assert page.evaluate(state) == before
    assert "ZeroDivisionError" in before[1]
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("collect at")


def test_an_idle_page_asks_only_for_the_state_and_says_when_the_server_is_gone(browser, tmp_path):
    with Application(tmp_path, "--conf", "spark.ui.killEnabled=false") as app, visit(browser, app.url, True) as page:
        page.goto("jobs/job/?id=7")
        expect(page.get_by_role("main")).to_contain_text("There is no job 7")
        open_tab(page, "Jobs")
        for _ in range(2):
            assert page.wait_for_event("request").url.endswith("/state")
        app.run("background(sc.parallelize([1]).map(lambda _: time.sleep(600)).count)")
        expect(rows(page, "All jobs")).to_contain_text("running")
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        app.communicate()
        expect(page.get_by_role("status")).to_contain_text("does not answer")
        expect(rows(page, "All jobs")).to_have_count(1)


def test_a_large_stage_is_sent_a_page_at_a_time(browser, tmp_path):
    with Application(tmp_path, "--master", "local[2]") as app, visit(browser, app.url) as page:
        app.run("spark.range(0, 10_000, 1, 10_000).collect()")
        answers = []
        page.on("response", lambda response: "/assets/" in response.url or answers.append(response))
        page.goto("stages/stage/?id=0&attempt=0")
        pager = page.get_by_role("navigation", name="Pages of Tasks")
        expect(pager).to_contain_text("1–100 of 10,000")
        assert sum(len(answer.body()) for answer in answers) < 400_000
        pager.get_by_role("button", name="Last").click()
        expect(page.locator("#tasks tbody th").last).to_have_text("9999")


def test_history_shows_a_running_application_that_then_crashes_and_one_that_finished(browser, tmp_path):
    logs = ["--conf", "spark.eventLog.enabled=true", "--conf", f"spark.eventLog.dir={tmp_path / 'logs'}"]
    with Application(tmp_path, *logs, "--name", MARKUP) as app:
        app.run("spark.range(7).collect()")
    command = [FIRESTEEL, "history", tmp_path / "logs", "--port", "0"]
    with ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.kill)
        app = stack.enter_context(Application(tmp_path, *logs))
        app.run("background(sc.parallelize([1]).map(lambda _: time.sleep(600)).count)")
        page = stack.enter_context(visit(browser, server.stdout.readline().split()[-1]))
        page.goto("")
        follow(rows(page, "Applications", "running"))
        expect(rows(page, "All jobs")).to_contain_text("running")
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        app.kill()
        expect(page.get_by_role("status")).to_contain_text("crashed")

        page.get_by_role("link", name="Firesteel").click()
        expect(rows(page, "Applications")).to_contain_text(["crashed", "finished"])
        follow(rows(page, "Applications", MARKUP))
        expect(page.get_by_role("status")).to_contain_text("ended")
        open_tab(page, "SQL")
        follow(rows(page, "All queries"))
        expect(page.get_by_role("region", name="Graph of the plan")).to_contain_text("7 rows")
        expect(page.locator("mark")).to_contain_text("spark.range(7)")

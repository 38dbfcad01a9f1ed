"""How long Chromium takes to show a stage of 100,000 tasks: firesteel submit ui.py."""

import json
import shutil
import time

from playwright.sync_api import sync_playwright
from pyspark.sql import SparkSession

TASKS = 100_000
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def main() -> None:
    spark = SparkSession.builder.getOrCreate()
    start = time.perf_counter()
    count = spark.range(TASKS, numPartitions=TASKS).count()
    print(json.dumps({"job": "run_stage", "seconds": time.perf_counter() - start, "answer": count}))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page()
        start = time.perf_counter()
        page.goto(f"{spark.sparkContext.uiWebUrl}/stages/stage/?id=0&attempt=0")
        page.get_by_role("table", name="Tasks", exact=True).get_by_role("row").nth(10).wait_for()
        seconds = time.perf_counter() - start
        answer = TASKS if f"{TASKS:,}" in page.inner_text("main") else None
        print(json.dumps({"job": "open_stage", "seconds": seconds, "answer": answer}))


if __name__ == "__main__":
    main()

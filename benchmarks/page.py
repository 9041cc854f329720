"""How quick the page is in Chromium, with many alerts on record and many demo cameras playing."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from datetime import datetime, timedelta

from playwright.sync_api import sync_playwright
from workshop import Table

from llmcam import Assistant, ScriptedModel
from llmcam.agents.chat.cameras import Served
from llmcam.app.web.server import serving
from llmcam.base.store import Store
from llmcam.core.reports import Notification
from llmcam.delivery.messages import StoredMessage, write_entry
from llmcam.vision.demo import demo_image
from llmcam.vision.drawing import save_snapshot

ROUNDS = 5


def fill_store(alerts, cameras):
    """An alert for each half hour until now. Gives the time of the oldest, which alone is about a fox."""
    store, picture = Store(), save_snapshot(demo_image(5))
    first = datetime.now().astimezone() - alerts * timedelta(minutes=30)
    with store.transaction() as db:
        for n in range(alerts):
            when = first + n * timedelta(minutes=30)
            alert = Notification(f"a{n}", 0, when, f"A {'cat' if n else 'fox'} came, number {n}.", picture)
            write_entry(db, store.folder, StoredMessage(alert.id, when, "w", cameras[n % len(cameras)], alert))
    return first


def steps(page, link, alerts, first):
    """Each thing that a user does, and the number of the alert that it brings into the list."""

    def by_day():
        page.get_by_label("Only this camera").select_option("cam0")
        page.get_by_label("Only this day").fill(f"{first:%Y-%m-%d}")

    def by_words():
        page.get_by_label("Description").fill("fox")
        page.keyboard.press("Enter")

    yield "Open the page", lambda: page.goto(link), alerts - 1
    yield "Older alerts", page.locator("#older").click, alerts - 21
    page.locator("#find").click()
    yield "The oldest alert, by camera and day", by_day, 0
    yield "Clear the search", page.get_by_role("button", name="Clear").click, alerts - 1
    yield "The oldest alert, by a word", by_words, 0


def measure(chromium, alerts, cameras):
    first, seconds = fill_store(alerts, cameras), {}
    assistant = Assistant(Served(dict.fromkeys(cameras, "demo")), model=ScriptedModel())
    with assistant, serving(assistant, port=0) as link, sync_playwright() as playwright:
        for name in cameras:
            assistant.service.cameras.get(name, play=True).look()
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        for _ in range(ROUNDS):
            for name, act, number in steps(page, link, alerts, first):
                began = time.perf_counter()
                act()
                page.wait_for_function(f"() => document.querySelector('#alert-list [data-key=a{number}]')")
                seconds.setdefault(name, []).append(time.perf_counter() - began)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alerts", type=int, default=10_000)
    parser.add_argument("--cameras", type=int, default=12)
    options = parser.parse_args()
    if options.alerts < 100 or options.cameras < 1:
        parser.error("Give at least 100 alerts and one camera.")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        sys.exit("page: chromium is not on PATH. Install it.")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(LLMCAM_HOME=home, LLMCAM_SECOND_LOOK="none")
        seconds = measure(chromium, options.alerts, [f"cam{n}" for n in range(options.cameras)])
    table = Table(f"The page with {options.alerts:,} alerts and {options.cameras} cameras", "Step", "Median, s", "Most")
    for name, times in seconds.items():
        table.row(name, f"{statistics.median(times):.2f}", f"{max(times):.2f}")


if __name__ == "__main__":
    main()

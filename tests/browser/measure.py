"""Measures the page's latency on a run of 10,000 tasks, half of which are completed.

ORGRUN_BIN=$PWD/target/release/orgrun tests/browser/.venv/bin/python tests/browser/measure.py
"""

import pathlib
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

from playwright.sync_api import Page, sync_playwright

from conftest import CHROMIUM_ARGUMENTS
from host import Host

TASK_COUNT, LAYER_WIDTH = 10_000, 50
RNG = random.Random(1)


def create_task(number: int) -> dict[str, object]:
    """Returns a task of a layered graph, which depends on two tasks of the previous layer."""
    layer_start = number // LAYER_WIDTH * LAYER_WIDTH
    dependencies = (
        RNG.sample(range(layer_start - LAYER_WIDTH, layer_start), 2) if layer_start else []
    )
    return {
        "id": f"t{number}",
        "subject": f"Step {number}",
        "depends_on": [f"t{n}" for n in dependencies],
    }


def measure_latency_ms(page: Page, action: Callable[[], object], selector: str, text: str) -> float:
    start_time = time.perf_counter()
    action()
    contains_text = (
        "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
    )
    page.wait_for_function(contains_text, arg=[selector, text])
    return (time.perf_counter() - start_time) * 1000


def measure_page(host: Host, page: Page) -> None:
    host.launch_run([create_task(number) for number in range(TASK_COUNT)])
    for _ in range(TASK_COUNT // 2):
        host.end_turn(host.start_turn())
    head_seq = host.get_summary()["seq"]
    latencies: dict[str, list[float]] = {"first load": [], "slider seek": [], "search": []}
    for _ in range(5):
        page.goto("about:blank")
        host.stop()
        login_url = host.start("ui")
        latencies["first load"].append(
            measure_latency_ms(page, partial(page.goto, login_url), "#graph", "10,000")
        )
        for seq in RNG.sample(range(100, head_seq), 8):
            seek = partial(page.locator("#at").fill, str(seq))
            latencies["slider seek"].append(
                measure_latency_ms(page, seek, "#position", f"log entry {seq:,} of")
            )
        search = partial(page.locator("#search").fill, "t9999")
        latencies["search"].append(measure_latency_ms(page, search, "#matches", "1 to 1 of 1"))
    print(f"{head_seq} log entries")
    for name, samples in latencies.items():
        print(f"{name}: median {statistics.median(samples):.0f} ms, slowest {max(samples):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        host = Host(pathlib.Path(directory))
        host.start("serve")
        try:
            measure_page(host, browser.new_page())
        finally:
            host.stop()

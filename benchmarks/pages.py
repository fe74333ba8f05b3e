"""How soon the pages show things, and what the live one costs the scheduler.

    python -m benchmarks.pages --report report.html
    python -m benchmarks.pages --nodes 1000

--report  The time until its answers, jobs and chart are drawn, in each browser.
--nodes   A nearly full cluster with a backlog, on a real control plane. First the time to bind lone
          pods, by turns with and without viewers. Then, with the page open in Chromium, the time
          from submitting a job that preempts until its eviction is shown.
"""

import argparse
import asyncio
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import uvloop

from benchmarks import live_churn
from benchmarks import live_workloads as workloads
from benchmarks.live_binder import BarePod
from benchmarks.live_stage import Stage, fill, stage
from tests.pages.browser import BROWSERS, SCREENS, Browser

VIEWERS = 20
_ROUTES = ("status", "evictions", "overview", "search?text=waiting", "jobs/default/waiting-0")
_ROUNDS, _PODS_IN_A_ROUND, _EVICTIONS = 3, 100, 10


def open_report(path: Path) -> None:
    for name in BROWSERS:
        browser, times = Browser(name).use(SCREENS["laptop"]), []
        try:
            for _ in range(5):
                started = time.monotonic()
                browser.open(path.resolve().as_uri()).element(".timeline .xtick")
                browser.next_frame()
                times.append(time.monotonic() - started)
        finally:
            browser.driver.quit()
        print(f"{name}: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")


async def watch_cluster(nodes: int, directory: Path) -> None:
    objects = [*workloads.queues(), *workloads.nodes(nodes), *live_churn.objects(nodes)]
    data = await fill(directory / "filled", objects)
    async with stage(data, directory / "run", patience=300) as run:
        await run.watch(BarePod, changed=run.pod_changed)
        run.launch("lahar", live_churn.CONFIG)
        await _bind(run, "warm-up")
        await asyncio.sleep(15)  # for its Events and statuses
        await _cost_of_viewers(run)
        await _evictions(run)


async def _cost_of_viewers(run: Stage) -> None:
    waits: dict[int, list[float]] = {0: [], VIEWERS: []}
    for number in range(_ROUNDS):
        for viewers, seen in waits.items():
            tasks = [asyncio.create_task(_view(run.page)) for _ in range(viewers)]
            for index in range(_PODS_IN_A_ROUND):
                seen.append(await _bind(run, f"lone-{number}-{viewers}-{index}"))
            for task in tasks:
                task.cancel()
    for viewers, seen in waits.items():
        median, p99 = statistics.median(seen), statistics.quantiles(seen, n=100)[-1]
        print(f"a lone pod, {viewers} viewers: median {median:.1f} ms, p99 {p99:.1f} ms")


async def _bind(run: Stage, name: str) -> float:
    created = time.monotonic()
    await run.client.create(workloads.lone_pod(name))
    await run.until("pods are bound", lambda: name in run.placed, 1)
    return 1000 * (run.bound_at[name] - created)


async def _view(address: str) -> None:
    """Asks for all that a page with a search and a job's view asks for."""
    async with aiohttp.ClientSession(f"http://{address}") as session:
        while True:
            for route in _ROUTES:
                async with session.get(f"/api/v1/{route}") as answer:
                    await answer.read()
            await asyncio.sleep(2)


async def _evictions(run: Stage) -> None:
    browser, times, ages = Browser("chromium").use(SCREENS["laptop"]), [], []
    try:
        await asyncio.to_thread(lambda: browser.open(f"http://{run.page}/").element("#nodes td"))
        for number in range(_EVICTIONS):
            await asyncio.sleep(3 + number / _EVICTIONS)  # anywhere in the page's cycle
            started = time.monotonic()
            for each in live_churn.job(name := f"urgent-{number}", number, 4, urgent=True):
                await run.client.create(each)
            await asyncio.to_thread(browser.element, "#evictions td", f"default/{name},")
            times.append(time.monotonic() - started)
            ages += browser.texts("#bar .freshness")
    finally:
        browser.driver.quit()
    print(f"an eviction: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    print("the page said:", "; ".join(sorted(set(ages))))


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.pages",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--report", type=Path)
    what.add_argument("--nodes", type=int)
    options = parser.parse_args()
    if options.report:
        open_report(options.report)
        return
    with TemporaryDirectory(prefix="lahar-benchmark-") as scratch:
        uvloop.run(watch_cluster(options.nodes, Path(scratch)))


if __name__ == "__main__":
    main()

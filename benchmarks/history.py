"""Measures `lahar record` under a stream of pods, and `lahar usage` over many runs.

    python -m benchmarks.history [--rate 500] [--seconds 56] [--gang 1] [--runs 1000000]

It fails if a pod is missing from the history, or if the usage is wrong.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import func, select, text

from benchmarks.history_feed import GPUS, RUN_SECONDS, Feed
from lahar.history import schema
from lahar.history.database import Database
from lahar.history.writing import begin
from lahar.sandbox.process import LOOPBACK, Child, free_port
from lahar.web.server import Address, serving
from tests.postgres import Postgres

LAHAR = Path(sys.executable).with_name("lahar")
_DAY = 86400
# 20 queues, 500 users and 4 models, over 29 days. Every run has 2 GPUs for half an hour.
_FILL = """
WITH RECURSIVE numbers(n) AS (
  SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :runs
)
INSERT INTO lahar_pods
  (uid, job, namespace, name, task, queue, username, node, model, gpus, cpus, shape,
   created, started, ended, outcome)
SELECT 'pod-' || (1000000000 + n), 'job-' || (1000000000 + n / 4), 'team-' || (n % 20),
  'train-' || n, 'w', 'queue-' || (n % 20), 'user-' || (n % 500), 'node-' || (n % 997),
  'model-' || (n % 997 % 4), 2, 8, :shape,
  :first + n * :step, :first + n * :step, :first + n * :step + 1800, 'succeeded'
FROM numbers
"""


def usage_of(url: str, *flags: str) -> list[dict[str, float]]:
    command = [LAHAR, "usage", f"--database={url}", "--output=json", *flags]
    rows: list[dict[str, float]] = json.loads(subprocess.check_output(command))["usage"]
    return rows


def check(url: str, runs: int, gpu_hours: float, *flags: str) -> None:
    rows = usage_of(url, *flags)
    found = sum(row["runs"] for row in rows), sum(row["gpuHours"] for row in rows)
    if found[0] != runs or abs(found[1] - gpu_hours) > 0.01:
        sys.exit(f"expected {runs} runs and {gpu_hours} GPU-hours, and found {found}")


async def measure_recorder(url: str, folder: Path, options: argparse.Namespace) -> str:
    feed, address = Feed(options.gang), Address(LOOPBACK, free_port())
    kubeconfig = {
        "current-context": "feed",
        "contexts": [{"name": "feed", "context": {"cluster": "feed"}}],
        "clusters": [{"name": "feed", "cluster": {"server": f"http://{address}"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    command = [LAHAR, "record", f"--database={url}", f"--kubeconfig={folder / 'kubeconfig'}"]
    async with serving(feed.app, address):
        recorder = Child(command, folder / f"recorder-{address.port}.log")
        process = Path(f"/proc/{recorder.process.pid}")

        async def until(condition: Callable[[], bool]) -> None:
            deadline = time.monotonic() + 60
            while not await asyncio.to_thread(condition):
                if not recorder.running or time.monotonic() > deadline:
                    sys.exit(f"the recorder did not get there. {recorder.log_tail()}")
                await asyncio.sleep(0.2)

        def memory() -> float:
            return int((process / "status").read_text().partition("VmRSS:")[2].split()[0]) / 1024

        def cpu_seconds() -> float:
            user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
            return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

        with Database(url) as database:

            def ended() -> tuple[int, float]:
                """How many runs are stored as ended, and when the last of them did."""
                column = schema.pods.c.ended
                with database.reading() as connection:
                    count, last = connection.execute(
                        select(func.count(column), func.max(column))
                    ).one()
                return count, last or time.time()

            await until(lambda: "recording into" in recorder.output())
            spent, sizes, lags = cpu_seconds(), [], []
            feeding = asyncio.create_task(feed.run(options.rate, options.seconds))
            for _ in range(7):
                await asyncio.sleep(options.seconds / 7)
                sizes.append(memory())
                lags.append(time.time() - (await asyncio.to_thread(ended))[1])
            spent = cpu_seconds() - spent
            await feeding
            await until(lambda: ended()[0] >= feed.pods)
        recorder.stop(grace=30)
    check(url, feed.pods, feed.pods * GPUS * RUN_SECONDS / 3600)
    return (
        f"{feed.pods:,} pods in {feed.events:,} events, at most {max(lags):.1f} s behind, "
        f"{spent / options.seconds:.0%} of a core; MiB every {options.seconds / 7:.0f} s: "
        + " ".join(f"{size:.0f}" for size in sizes)
    )


def measure_usage(url: str, runs: int) -> str:
    first = time.time() - 29.5 * _DAY
    with Database(url) as database:
        begin(database, "benchmark", first - _DAY)
        with database.writing() as connection:
            values = {"runs": runs, "first": first, "step": 29 * _DAY / runs, "shape": "x" * 350}
            connection.execute(text(_FILL), values)
            connection.execute(schema.recording.update().values(seen_until=time.time() + _DAY))
    times = []
    for _ in range(3):
        started = time.perf_counter()
        check(url, runs, runs, "--since=30d", "--by=queue,user,model")
        times.append(time.perf_counter() - started)
    return (
        f"{runs:,} runs in {statistics.median(times):.2f} s (the slowest of 3: {max(times):.2f} s)"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=500, help="pods a second")
    parser.add_argument("--seconds", type=float, default=56, help="0 leaves the recorder out")
    parser.add_argument("--gang", type=int, default=1, help="pods of each Job")
    parser.add_argument("--runs", type=int, default=1_000_000, help="0 leaves usage out")
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    options = parser.parse_args(arguments)
    for kind in [options.only] if options.only else ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(Postgres(durable=True)) if kind == "postgres" else None
            urls = [server.new_database() if server else str(folder / name) for name in "ab"]
            if options.seconds:
                result = asyncio.run(measure_recorder(urls[0], folder, options))
                print(f"{kind}: record: {result}", flush=True)
            if options.runs:
                print(f"{kind}: usage: {measure_usage(urls[1], options.runs)}", flush=True)


if __name__ == "__main__":
    main()

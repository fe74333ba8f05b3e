"""Waits on production logs and on synthetic teams, through `lahar simulate`.

    python -m benchmarks.waits TRACES WORK... [--policies greedy holds low-wait] [--limits ...]

TRACES has the folders itp, kth and teams. WORK is an ITP trace with a number of nodes, such as
cluster04:64; or kth; or teams with a range of seeds, such as teams:1-8. Limits are none, or for
ITP exact or a factor, or for the others declared. Prints Markdown rows, with waits in hours.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import replays
from benchmarks.baseline import ROOT, Tree
from lahar.api.meta import Manifest
from lahar.sim.inputs.itp import CONFIG

_GREEDY = "configurations: [{name: allocate, arguments: {holds: false}}]\n"
_LOW_WAIT = ROOT / "examples" / "policies" / "low-wait.conf"
_SHORTEST_RUN = 10


def _inputs(lahar: Tree, traces: Path, work: str, limits: str) -> Iterator[bytes]:
    name, _, size = work.partition(":")
    if name == "kth":
        yield replays.text(replays.kth(traces / "kth" / "KTH-SP2.swf", limits=limits != "none"))
    elif name == "teams":
        first, _, last = size.partition("-")
        for seed in range(int(first), int(last or first) + 1):
            make = [sys.executable, str(traces / "teams" / "make.py"), str(seed), "3"]
            yield subprocess.check_output(make)
    else:
        trace = traces / "itp" / f"{name}.csv"
        yield lahar.lahar("import", "itp", trace, "--nodes", size, "--limits", limits).output


def _configuration(traces: Path, work: str, policy: str) -> str:
    holds = (traces / "teams" / "holds.conf").read_text() if work.startswith("teams") else CONFIG
    return {"greedy": holds + _GREEDY, "holds": holds, "low-wait": _LOW_WAIT.read_text()}[policy]


def _slowdowns(report: Manifest) -> dict[str, float]:
    """Mean bounded slowdown, over all jobs and over each half of them."""
    times = [(job["submitted"], job["started"], job["finished"]) for job in report["jobs"]]
    submitted, started, finished = np.array(times, dtype=float).T
    each = np.maximum(1, (finished - submitted) / np.maximum(finished - started, _SHORTEST_RUN))
    first, second = np.array_split(each, 2)
    return {
        "slowdown": each.mean(),
        "first half": first.mean(),
        "second half": second.mean(),
        "longest wait": report["summary"]["waits"]["max"] / 3600,
    }


def _waits(report: Manifest) -> dict[str, float]:
    summary = report["summary"]
    return {
        f"{size} {figure}": summary["waitsBySize"][size][figure] / 3600
        for size, figure in product(("small", "large"), ("mean", "p99"))
    } | {"% of GPU time idle": 100 * summary["gpuHoursIdleUnderHolds"] / summary["gpuHours"]}


def measure(lahar: Tree, traces: Path, work: str, policy: str, limits: str, scratch: Path) -> str:
    """Each figure is the mean over the work's seeds."""
    manifests, config = scratch / "work.json", scratch / "scheduler.conf"
    config.write_text(_configuration(traces, work, policy))
    queues = [traces / "teams" / "queues.yaml"] if work.startswith("teams") else []
    runs = []
    for text in _inputs(lahar, traces, work, limits):
        manifests.write_bytes(text)
        usage = lahar.lahar("simulate", manifests, *queues, "--config", config, "-o", "json")
        report = json.loads(usage.output)
        if report["summary"]["waits"]["neverStarted"]:
            raise SystemExit(f"a job of {work} never started")
        runs.append(_slowdowns(report) if work == "kth" else _waits(report))
    return " | ".join(f"{name} {np.mean([run[name] for run in runs]):.2f}" for name in runs[0])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.waits", usage=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("works", nargs="+", metavar="WORK")
    parser.add_argument("--limits", nargs="+", default=["none"])
    policies = ["greedy", "holds", "low-wait"]
    parser.add_argument("--policies", nargs="+", choices=policies, default=policies)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        lahar = Tree(ROOT, scratch := Path(folder))
        for work, policy in product(options.works, options.policies):
            # The teams always declare limits. Without holds, limits change nothing.
            every = ["none"] if policy == "greedy" else options.limits
            for limits in ["declared"] if work.startswith("teams") else every:
                figures = measure(lahar, options.traces.resolve(), work, policy, limits, scratch)
                print(f"| {work} | {policy} | {limits} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""The CPU time of work made of small jobs, against that of an earlier commit in the same run.

    python -m benchmarks.speed TRACES [WORK...] [--against COMMIT] [--repeats 3]

TRACES has the folders itp, kth and teams. The two versions take turns, and a figure is the least
of its runs. `preempt` compares two sizes of cluster instead, and `huge` runs once, only if named.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import replays
from benchmarks.baseline import FIRST_RELEASE, ROOT, Tree

Measure = Callable[[Tree], float]
COMPARED = ("cluster02", "cluster04", "kth", "lone-jobs", "teams", "engine")
_ITP_NODES = {"cluster02": "20", "cluster04": "64"}
_ENGINE = "from benchmarks.engine import allocate; print(allocate(5000, 50_000, 1, 200)['s'])"


def _simulation(path: Path, *options: str | Path) -> Measure:
    def measure(tree: Tree) -> float:
        usage = tree.lahar("simulate", path, *options, "-o", "json")
        if any(job["started"] is None for job in json.loads(usage.output)["jobs"]):
            raise SystemExit(f"a job of {path.name} never started")
        return usage.seconds

    return measure


def prepare(work: str, traces: Path, ours: Tree, scratch: Path) -> Measure:
    path, teams = scratch / f"{work}.json", traces / "teams"
    if work == "engine":
        return lambda tree: float(tree.python(_ENGINE).output)
    if work == "teams":
        path.write_bytes(subprocess.check_output([sys.executable, teams / "make.py", "1", "3"]))
        return _simulation(path, teams / "queues.yaml", "--config", teams / "holds.conf")
    if work in _ITP_NODES:
        trace, nodes = traces / "itp" / f"{work}.csv", _ITP_NODES[work]
        text = ours.lahar("import", "itp", trace, "--nodes", nodes, "--limits", "exact").output
    elif work == "kth":
        text = replays.text(replays.kth(traces / "kth" / "KTH-SP2.swf"))
    else:
        text = replays.text(replays.lone_jobs(15_000, 500, 2000))
    path.write_bytes(text)
    return _simulation(path)


def least(runs: list[Callable[[], float]], repeats: int) -> list[float]:
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [min(each) for each in zip(*rounds, strict=True)]


def preempt(ours: Tree, scratch: Path, repeats: int) -> str:
    def run(nodes: int) -> Callable[[], float]:
        path = scratch / f"preempt-{nodes}.json"
        path.write_bytes(replays.text(replays.preempting(nodes)))
        return lambda: _simulation(path, "--until", "10m")(ours)

    small, large = least([run(500), run(5000)], repeats)
    return f"{small:.1f} s at 500 nodes; {large:.1f} s at 5,000; {large / small:.1f} times as long"


def huge(ours: Tree, scratch: Path) -> str:
    path = scratch / "huge.json"
    path.write_bytes(replays.text(replays.gangs(50_000, 500_000)))
    usage = ours.lahar("simulate", path, "-o", "json")
    runs = len(json.loads(usage.output)["runs"])
    return (
        f"{runs:,} pods ran on 50,000 nodes in {usage.seconds:.0f} s and {usage.peak_mib:,.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", usage=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("works", nargs="*", metavar="WORK")
    parser.add_argument("--against", default=FIRST_RELEASE, metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.works) - {*COMPARED, "preempt", "huge"}:
        parser.error(f"unknown work {min(unknown)}")
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        trees = Tree.of_commit(options.against, scratch), (ours := Tree(ROOT, scratch))
        for work in options.works or (*COMPARED, "preempt"):
            if work == "preempt":
                result = preempt(ours, scratch, options.repeats)
            elif work == "huge":
                result = huge(ours, scratch)
            else:
                measure = prepare(work, options.traces.resolve(), ours, scratch)
                before, now = least([partial(measure, each) for each in trees], options.repeats)
                result = f"{before:.1f} s, now {now:.1f} s; {before / now:.1f} times as fast"
            print(f"{work}: {result}", flush=True)


if __name__ == "__main__":
    main()

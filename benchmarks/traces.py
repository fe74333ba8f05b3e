"""Waits on the ITP traces, replayed through `lahar import itp` and `lahar simulate`.

    python -m benchmarks.traces DIR cluster04:64 cluster02:20 [--limits exact none 3]
                                    [--policies greedy holds smallest-first]

DIR holds the traces' CSV files. Prints a Markdown table of waits in hours.
"""

import argparse
import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lahar.api.quantity import GPU
from lahar.sim.inputs.itp import CONFIG, NODE_GPUS

LAHAR = Path(sys.executable).with_name("lahar")
POLICIES = {
    "greedy": CONFIG + "configurations: [{name: allocate, arguments: {holds: false}}]\n",
    "holds": CONFIG,
    "smallest-first": CONFIG.replace("- name: gang\n", "- name: gang\n  - name: smallest-first\n"),
}


def replay(trace: Path, nodes: str, limits: str, policy: str, scratch: Path) -> list[str]:
    manifests, config = scratch / "trace.json", scratch / "scheduler.conf"
    command = [LAHAR, "import", "itp", trace, "--nodes", nodes, "--limits", limits]
    manifests.write_bytes(subprocess.check_output(command))
    config.write_text(POLICIES[policy])
    before = os.times()
    output = subprocess.check_output(
        [LAHAR, "simulate", manifests, "--config", config, "-o", "json"]
    )
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    report = json.loads(output)

    gpus: dict[str, int] = {}
    for run in report["runs"]:
        gpus[run["job"]] = gpus.get(run["job"], 0) + run["requests"][GPU]
    waits = np.array([job["started"] - job["submitted"] for job in report["jobs"]]) / 3600
    large = np.array([gpus[job["job"]] > NODE_GPUS for job in report["jobs"]])
    return [
        *(
            f"{each.mean():.1f} / {np.percentile(each, 99):.1f}"
            for each in (waits[~large], waits[large])
        ),
        f"{seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.traces", usage=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("setups", nargs="+", metavar="TRACE:NODES")
    parser.add_argument("--limits", nargs="+", default=["exact", "none", "3"])
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    options = parser.parse_args()
    print("| Trace | Nodes | Policy | Limits | Small, mean / p99 | Large, mean / p99 | CPU s |")
    print("|" + " --- |" * 7)
    with TemporaryDirectory() as scratch:
        for setup, policy in product(options.setups, options.policies):
            trace, _, nodes = setup.partition(":")
            # Without holds, limits change nothing.
            for limits in ["none"] if policy == "greedy" else options.limits:
                path = options.directory / f"{trace}.csv"
                figures = replay(path, nodes, limits, policy, Path(scratch))
                print("|", " | ".join([trace, nodes, policy, limits, *figures]), "|", flush=True)


if __name__ == "__main__":
    main()

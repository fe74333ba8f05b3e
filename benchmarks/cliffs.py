"""How the cost of a simulation grows with its size, and with events that help no waiting job.

    python -m benchmarks.cliffs [SHAPE...] [--repeats 3]

Each figure is the CPU time of a whole `lahar simulate`, start-up included: the least of the runs.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cliff_shapes import SHAPES

LAHAR = str(Path(sys.executable).with_name("lahar"))
Scenario = tuple[str, int]
GROWING = {
    "backlog": 200,
    "backlog-evicting": 200,
    "queues": 100,
    "queue-tree": 200,
    "volumes": 400,
    "holds": 32,
    "topology-evicting": 64,
}
PAIRS: dict[str, tuple[Scenario, Scenario]] = {
    **{name: ((name, n), (name, 4 * n)) for name, n in GROWING.items()},
    **{name: ((f"{name}-quiet", 1000), (name, 1000)) for name in ("waiters", "near-miss")},
}


def cpu_seconds(name: str, n: int) -> float:
    build, until = SHAPES[name]
    with TemporaryDirectory() as folder:
        scenario = Path(folder, "scenario.yaml")
        scenario.write_text("".join(f"---\n{json.dumps(each)}\n" for each in build(n)))
        command = [LAHAR, "simulate", str(scenario), "-o", "json"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*command, "--until", until], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(PAIRS))
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - PAIRS.keys():
        parser.error(f"unknown shapes: {', '.join(sorted(unknown))}")
    for name in arguments.shapes or PAIRS:
        runs = [[cpu_seconds(*each) for each in PAIRS[name]] for _ in range(arguments.repeats)]
        base, other = map(min, zip(*runs, strict=True))
        first, second = (f"{shape} {n}" for shape, n in PAIRS[name])
        print(
            f"{first}: {base:.2f} s; {second}: {other:.2f} s; ratio {other / base:.1f}", flush=True
        )


if __name__ == "__main__":
    main()

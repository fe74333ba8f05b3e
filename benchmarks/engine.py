"""The engine alone, with its default configuration and with statuses and Events on.

    python -m benchmarks.engine [throughput|preempt|scaling|new-job|churn]... [--json]

Times are CPU seconds, from showing the scheduler the objects to its last write. Each measurement
runs in a process of its own, and checks that the expected binds or evictions were decided.
"""

import argparse
import json
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context
from typing import ParamSpec

from msgspec.structs import replace

from benchmarks.engine_stage import NOW, PREEMPTING, Stage, cluster, gang, resident_mib
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.quantity import GPU
from lahar.api.writes import Bind, Evict

Figures = dict[str, float]
Arguments = ParamSpec("Arguments")
GIB = 2**30


def apart(
    measure: Callable[Arguments, Figures], *args: Arguments.args, **kw: Arguments.kwargs
) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *args, **kw).result()


def _request(shape: int) -> dict[str, int]:
    """Distinct for each number; every third wants a GPU."""
    request = {"cpu": 500 + 250 * (shape % 16), "memory": GIB + shape * 2**16}
    return request | {GPU: 1} if shape % 3 == 0 else request


def _one_gpu_jobs(nodes: int, limit: Callable[[], int] = lambda: 0) -> Iterator[Object]:
    for index in range(nodes * 8):
        yield from gang(f"small-{index}", 1, {"cpu": 4000, GPU: 1}, on=[index // 8], limit=limit())


def allocate(nodes: int, pods: int, size: int, shapes: int) -> Figures:
    before, choose = resident_mib(), random.Random(1)
    stage = Stage(cluster(nodes, queues=50))
    jobs = [
        gang(f"j{index}", size, _request(index % shapes), queue=choose.randrange(50))
        for index in range(pods // size)
    ]
    seconds = stage.submit(chain.from_iterable(jobs))
    stage.expect(Bind, pods)
    return {"s": seconds, "pods/s": pods / seconds, "MiB": resident_mib() - before}


def evict(nodes: int) -> Figures:
    """Every GPU has a job of its own, and a gang wants a tenth of the nodes."""
    before = resident_mib()
    stage = Stage(cluster(nodes), _one_gpu_jobs(nodes), config=PREEMPTING)
    seconds = stage.submit(gang("large", nodes // 10, {"cpu": 4000, GPU: 8}, priority="high"))
    stage.expect(Evict, nodes // 10 * 8)
    return {
        "s": seconds,
        "s to evict": stage.seconds_to_last[Evict],
        "MiB": resident_mib() - before,
    }


def hold(nodes: int) -> Figures:
    """As `evict`, with a GPU free on each node, and as many small jobs that want them."""
    before, choose = resident_mib(), random.Random(1)
    running = _one_gpu_jobs(nodes, lambda: choose.randrange(3600, 86400))
    stage = Stage(cluster(nodes), (o for n, o in enumerate(running) if n // 2 % 8))
    large = gang("large", nodes // 10, {"cpu": 4000, GPU: 8}, priority="high")
    late = [gang(f"late-{index}", 1, {"cpu": 4000, GPU: 1}) for index in range(nodes)]
    seconds = stage.submit(chain(large, *late))
    stage.expect(Bind, nodes - nodes // 10)
    return {"s": seconds, "MiB": resident_mib() - before}


def one_job(running: int, waiting: int) -> Figures:
    """The waiting jobs want GPUs, which are all taken; the new ones want none."""

    def crowd() -> Iterator[Object]:
        for index in range(running // 4):
            request = {"cpu": 1000, "memory": GIB} | ({GPU: 1} if index // 5000 < 2 else {})
            yield from gang(f"r{index}", 4, request, queue=index % 50, on=[index % 5000] * 4)
        for index in range(waiting):
            yield from gang(f"w{index}", 1, _request(3 * index), queue=index % 50)

    stage = Stage(cluster(5000, queues=50), crowd())
    jobs = [gang(f"new-{index}", 10, {"cpu": 1000, "memory": GIB}) for index in range(50)]
    milliseconds = [1000 * stage.submit(job) for job in jobs]
    stage.expect(Bind, 500)
    return {"ms": statistics.median(milliseconds)}


def short_pods(pods: int) -> Figures:
    """Waves of 1,000 pods, of ever new shapes, are bound, succeed and are deleted."""
    stage, figures = Stage(cluster(500, queues=50)), {}
    for wave in range(pods // 1000):
        numbers = range(wave * 100, (wave + 1) * 100)
        objects = [o for n in numbers for o in gang(f"j{n}", 10, _request(n), queue=n % 50)]
        stage.submit(objects)
        nodes = {bind.target.name: bind.node for bind in stage.binds}
        stage.submit(
            replace(
                pod,
                spec=replace(pod.spec, node_name=nodes[pod.metadata.name]),
                status=replace(pod.status, phase="Succeeded"),
            )
            for pod in objects
            if isinstance(pod, Pod)
        )
        if (done := (wave + 1) * 1000) in (pods // 5, pods):
            stats = stage.scheduler.stats()
            figures[f"MiB after {done}"] = resident_mib()
            figures[f"jobs and queues in metrics after {done}"] = len(stats.jobs) + len(
                stats.queues
            )
        for obj in objects:
            stage.scheduler.forget(obj, NOW)
    stage.expect(Bind, pods)
    return figures


def throughput() -> Figures:
    return {
        "pods/s, 200 shapes in gangs of 10": apart(allocate, 5000, 50_000, 10, 200)["pods/s"],
        "pods/s, 200 shapes in lone pods": apart(allocate, 5000, 50_000, 1, 200)["pods/s"],
        "pods/s, every pod different": apart(allocate, 5000, 50_000, 1, 50_000)["pods/s"],
    }


def preempt() -> Figures:
    figures = apart(evict, 1000)
    return {
        "s to evict for 100 of 1,000 nodes": figures["s to evict"],
        "s with the estimate of its start": figures["s"],
    }


def scaling() -> Figures:
    figures = {}
    for name, (small, large) in {
        "allocate": [apart(allocate, nodes, nodes * 10, 10, 200) for nodes in (500, 5000)],
        "preempt": [apart(evict, nodes) for nodes in (500, 5000)],
        "holds": [apart(hold, nodes) for nodes in (500, 5000)],
    }.items():
        figures[f"{name}: s at 5,000 nodes"] = large["s"]
        figures[f"{name}: times the time at 500"] = large["s"] / small["s"]
        figures[f"{name}: times the memory at 500"] = large["MiB"] / small["MiB"]
    return figures


def new_job() -> Figures:
    empty, full = apart(one_job, 0, 0)["ms"], apart(one_job, 140_000, 10_000)["ms"]
    return {"ms when empty": empty, "ms when full": full, "full / empty": full / empty}


def churn() -> Figures:
    return apart(short_pods, 500_000)


MODES = {
    each.__name__.replace("_", "-"): each for each in (throughput, preempt, scaling, new_job, churn)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.engine", usage=__doc__)
    parser.add_argument("modes", nargs="*", metavar="MODE")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.modes) - set(MODES):
        parser.error(f"unknown mode {min(unknown)}")
    for mode in options.modes or MODES:
        figures = MODES[mode]()
        lines = (f"{mode}: {value:,.2f} {unit}" for unit, value in figures.items())
        print(json.dumps({mode: figures}) if options.json else "\n".join(lines), flush=True)


if __name__ == "__main__":
    main()

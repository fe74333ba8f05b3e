"""Inputs for `lahar simulate` that are made of many small jobs."""

import json
import random
from pathlib import Path

from benchmarks.cliff_shapes import (
    EVICTING,
    PROPORTION,
    Objects,
    job,
    nodes,
    setup,
    template,
)
from lahar.sim.inputs.traces.nodes import with_pod_slots
from lahar.sim.inputs.traces.replay import node, workload
from lahar.sim.inputs.traces.swf import read_swf


def text(manifests: Objects) -> bytes:
    return "".join(f"{json.dumps(each)}\n" for each in manifests).encode()


def kth(log: Path, *, limits: bool = True) -> Objects:
    """What `lahar import swf` makes of the log, for one node of 100 CPUs."""
    trace = read_swf(log.read_text()).trace
    if not limits:
        trace.set_limits(None)
    yield node("sp2", with_pod_slots({"cpu": 100_000}))
    yield from workload(trace.jobs)


def lone_jobs(jobs: int, shapes: int, node_count: int) -> Objects:
    """One-pod Jobs that come in the first hour and run for up to two."""
    choose = random.Random(1)
    yield from nodes(node_count)
    for index in range(jobs):
        shape = index % shapes
        pod = template(shape % 3, choose.randrange(60, 7200), 500 + 10 * shape)
        yield job(f"j{index}", 1, pod, choose.randrange(3600))


def preempting(node_count: int) -> Objects:
    """Every GPU has a Job of its own, and after a minute a gang wants a tenth of the nodes."""
    yield from setup(EVICTING, PROPORTION)
    yield from nodes(node_count)
    for index in range(8 * node_count):
        yield job(f"small{index}", 1, template(1), priorityClassName="low")
    yield job("large", node_count // 10, template(8), 60, priorityClassName="high")


def gangs(node_count: int, pods: int) -> Objects:
    """Gangs of ten that come at once and run for up to two hours."""
    choose = random.Random(1)
    yield from nodes(node_count)
    for index in range(pods // 10):
        shape = index % 200
        yield job(
            f"j{index}", 10, template(shape % 2, choose.randrange(60, 7200), 500 + 10 * shape)
        )

"""Steady churn on a nearly full cluster: how soon is room that comes free used again?

Each node runs a pod of four GPUs and one of three, and the backlog wants four each. So whichever
ends, exactly one waiting pod fits on its node.
"""

import asyncio
import random
import statistics
import time
from collections.abc import Iterator

from benchmarks.live_binder import BarePod
from benchmarks.live_stage import Stage
from benchmarks.live_workloads import SCHEDULER_NAME, manifest
from lahar.api.core import PriorityClass
from lahar.api.keys import GROUP_NAME
from lahar.api.meta import Manifest, Model, Object, Ref
from lahar.api.pod import Pod
from lahar.api.quantity import GPU
from lahar.api.scheduling import PodGroup, Queue
from lahar.api.writes import Delete
from lahar.kube.sender import Sender
from lahar.scheduler.framework.config import DEFAULT_CONFIG

CONFIG = DEFAULT_CONFIG.replace("allocate,", "allocate, preempt,")
QUEUES = 50
ENDS_PER_SECOND = 5
URGENT_EVERY = 20
"""One arrival in so many has a higher priority, and preempts unless room has just come free."""


class _Status(Model, frozen=True):
    conditions: tuple[Model, ...] = ()


class _Pod(BarePod, frozen=True):
    status: _Status = _Status()


def objects(nodes: int) -> Iterator[Manifest]:
    yield manifest(PriorityClass, "high", {}) | {"value": 1000}
    for index in range(QUEUES):
        yield manifest(Queue, f"q{index}", {"weight": 1, "parent": "root"})
    for index in range(2 * nodes):
        yield from job(f"running-{index}", index // 2, 4 - index % 2, node=f"node-{index // 2}")
    for index in range(_backlog(nodes)):
        yield from job(f"waiting-{index}", index, 4)


async def churn(run: Stage, contender: str, nodes: int, ends: int) -> dict[str, float]:
    freed_at: dict[str, float] = {}
    waits: list[float] = []
    tried, gone_pods = set(), set()

    def changed(pod: Object, gone: bool) -> None:
        assert isinstance(pod, _Pod)
        name, node = pod.metadata.name, pod.spec.node_name
        if gone:
            gone_pods.add(name)
        elif node and name not in run.placed and node in freed_at:
            waits.append(1000 * (time.monotonic() - freed_at.pop(node)))
        elif not node and pod.status.conditions:
            tried.add(name)
        run.pod_changed(pod, gone)

    await run.watch(_Pod, changed=changed)
    run.launch(contender, CONFIG)
    await run.until("waiting pods have been tried", tried.__len__, _backlog(nodes))
    await asyncio.sleep(10)  # for its Events and statuses

    sender, started, ended = Sender(run.client), time.monotonic(), 0
    for node in random.Random(1).sample(range(nodes), nodes):
        if ended == ends:
            break
        if not gone_pods.isdisjoint((f"running-{2 * node}", f"running-{2 * node + 1}")):
            continue  # it has had a preemption
        await asyncio.sleep(started + ended / ENDS_PER_SECOND - time.monotonic())
        ended += 1
        name = f"running-{2 * node + ended % 2}"
        freed_at[f"node-{node}"] = time.monotonic()
        for kind in (Pod, PodGroup):
            await sender.send(Delete(Ref(kind, "default", name)))
        await asyncio.sleep(0.5 / ENDS_PER_SECOND)
        for each in job(f"new-{ended}", ended, 4, urgent=not ended % URGENT_EVERY):
            await run.client.create(each)
    await run.until("freed nodes were filled", waits.__len__, ends)
    return {
        "median ms": statistics.median(waits),
        "p99 ms": statistics.quantiles(waits, n=100, method="inclusive")[-1],
        "evictions": len(gone_pods) - ends,
    }


def _backlog(nodes: int) -> int:
    return nodes // 5


def job(
    name: str, number: int, gpus: int, *, node: str = "", urgent: bool = False
) -> Iterator[Manifest]:
    priority = {"priorityClassName": "high"} if urgent else {}
    group = manifest(PodGroup, name, {"minMember": 1, "queue": f"q{number % QUEUES}", **priority})
    yield group | ({"status": {"phase": "Running"}} if node else {})
    resources = {"limits": {"cpu": "4", "memory": "16Gi", GPU: str(gpus)}}
    spec: Manifest = {
        "schedulerName": SCHEDULER_NAME,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,  # as there is no kubelet to end it
        "containers": [{"name": "main", "image": "work", "resources": resources}],
        "nodeName": node,
    }
    pod = manifest(Pod, name, spec | priority)
    pod["metadata"]["annotations"] = {GROUP_NAME: name}
    yield pod

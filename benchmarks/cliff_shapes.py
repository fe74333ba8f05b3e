"""Scenarios that grow with N, for finding costs that grow faster than they do."""

import json
import random
from collections.abc import Callable, Iterator

from lahar.api.meta import Manifest

GPU = "nvidia.com/gpu"
ALLOCATING = "enqueue, allocate, backfill"
EVICTING = "enqueue, allocate, preempt, reclaim, backfill"
CAPACITY = {"name": "capacity", "enableHierarchy": True}
PROPORTION = {"name": "proportion"}
TOPOLOGY = {"name": "network-topology-aware"}

Objects = Iterator[Manifest]
Build = Callable[[int], Objects]
SHAPES: dict[str, tuple[Build, str]] = {}
"""By name: what makes its objects for some N, and until when it is simulated."""


def shape(until: str) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        SHAPES[build.__name__.replace("_", "-")] = build, until
        return build

    return register


def manifest(api: str, kind: str, name: str, at: int = 0, **body: object) -> Manifest:
    annotations = {"lahar.dev/submit-at": f"{at}s"} if at else {}
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def setup(actions: str, *plugins: Manifest) -> Objects:
    first = [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}]
    second = [{"name": name} for name in ("overcommit", "predicates", "nodeorder", "binpack")]
    tiers = [{"plugins": [*first, {"name": "conformance"}]}, {"plugins": [*second, *plugins]}]
    data = {"volcano-scheduler.conf": json.dumps({"actions": actions, "tiers": tiers})}
    yield manifest("v1", "ConfigMap", "volcano-scheduler-configmap", data=data)
    for name, value in (("low", 10), ("mid", 100), ("high", 1000)):
        yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)


def nodes(count: int, pools: int = 1) -> Objects:
    size = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: "8"}
    for i in range(count):
        node = manifest("v1", "Node", f"n{i}", status={"allocatable": size})
        node["metadata"]["labels"] = {"kubernetes.io/hostname": f"n{i}", "pool": f"p{i % pools}"}
        yield node


def racks(count: int) -> Objects:
    """Racks of eight nodes, beneath two spines."""

    def hypernode(name: str, tier: int, kind: str, names: list[str]) -> Manifest:
        members = [{"type": kind, "selector": {"exactMatch": {"name": each}}} for each in names]
        spec = {"tier": tier, "members": members}
        return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)

    names = [f"rack{r}" for r in range(count // 8)]
    for r, name in enumerate(names):
        yield hypernode(name, 1, "Node", [f"n{8 * r + i}" for i in range(8)])
    for spine in (0, 1):
        yield hypernode(f"spine{spine}", 2, "HyperNode", names[spine::2])


def queue(name: str, **spec: object) -> Manifest:
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def template(gpus: int, seconds: int = 0, millicores: int = 1000, **spec: object) -> Manifest:
    limits = {"cpu": f"{millicores}m"} | ({GPU: str(gpus)} if gpus else {})
    container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
    return {
        "metadata": {"annotations": {"lahar.dev/run-for": f"{seconds}s"} if seconds else {}},
        "spec": {"restartPolicy": "Never", "containers": [container], **spec},
    }


def job(name: str, replicas: int, pod: Manifest, at: int = 0, **spec: object) -> Manifest:
    tasks = [{"name": "w", "replicas": replicas, "template": pod}]
    spec = {"schedulerName": "volcano", "tasks": tasks, **spec}
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, at, spec=spec)


def saturated(n: int, ends: int, evictable: int, gang: int) -> Objects:
    """One-GPU pods fill the nodes. Those beyond the first `evictable` nodes are protected."""
    yield from setup(EVICTING, PROPORTION)
    yield from nodes(n, pools=n)
    for i in range(n):
        filler = job(
            f"fill{i}", 8, template(1, nodeSelector={"pool": f"p{i}"}), priorityClassName="low"
        )
        if i >= evictable:
            filler["metadata"]["annotations"]["volcano.sh/preemptable"] = "false"
        yield filler
    for i in range(ends):
        yield job(f"short{i}", 1, template(0, 20 + 2 * i), priorityClassName="low")
    for i in range(20):
        yield job(f"wait{i}", gang, template(8, millicores=1000 + i), 10, priorityClassName="mid")


@shape(until="60s")
def waiters(n: int) -> Objects:
    """N nodes full of protected pods, 20 jobs that cannot evict, and 10 CPU-only pods that end."""
    return saturated(n, ends=10, evictable=0, gang=1)


@shape(until="60s")
def waiters_quiet(n: int) -> Objects:
    """The baseline for `waiters`: no pod ends."""
    return saturated(n, ends=0, evictable=0, gang=1)


@shape(until="60s")
def near_miss(n: int) -> Objects:
    """`waiters`, but eviction could clear N/10 nodes, and each gang needs one more."""
    return saturated(n, ends=10, evictable=n // 10, gang=n // 10 + 1)


@shape(until="60s")
def near_miss_quiet(n: int) -> Objects:
    """The baseline for `near-miss`: no pod ends."""
    return saturated(n, ends=0, evictable=n // 10, gang=n // 10 + 1)


@shape(until="60s")
def volumes(n: int) -> Objects:
    """One PodGroup with minMember 1 and N pods, each with a claim of its own to provision."""
    yield from setup(ALLOCATING, PROPORTION)
    yield from nodes(n // 32 + 1)
    late = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    yield manifest("storage.k8s.io/v1", "StorageClass", "disk", **late)
    yield manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "group", spec={"minMember": 1})
    claim = {
        "storageClassName": "disk",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    for i in range(n):
        yield manifest("v1", "PersistentVolumeClaim", f"data{i}", spec=claim)
        mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data{i}"}}]
        spec = template(0, schedulerName="volcano", volumes=mounts)["spec"]
        pod = manifest("v1", "Pod", f"member{i}", spec=spec)
        pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = "group"
        yield pod


def pile(n: int, actions: str) -> Objects:
    rng = random.Random(1)
    yield from setup(actions, PROPORTION)
    yield from nodes(8)
    for i in range(n):
        pod = template(4, rng.randint(60, 600), millicores=1000 + i)
        yield job(f"j{i}", 1, pod)


@shape(until="30d")
def backlog(n: int) -> Objects:
    """N one-pod jobs, each with a different CPU request, drain through eight nodes."""
    return pile(n, ALLOCATING)


@shape(until="30d")
def backlog_evicting(n: int) -> Objects:
    """`backlog` with preempt and reclaim on, though no job may evict another."""
    return pile(n, EVICTING)


def tenants(n: int) -> Objects:
    rng = random.Random(1)
    yield from nodes(8)
    for i in range(n):
        yield job(f"j{i}", 1, template(4, rng.randint(60, 600)), queue=f"q{i}")


@shape(until="30d")
def queues(n: int) -> Objects:
    """N queues under `proportion`, with one job each, drain through eight nodes."""
    yield from setup(ALLOCATING, PROPORTION)
    yield from (queue(f"q{i}", weight=1 + i % 3) for i in range(n))
    yield from tenants(n)


@shape(until="30d")
def queue_tree(n: int) -> Objects:
    """The same under `capacity`, with ten queues to a parent."""
    yield from setup(ALLOCATING, CAPACITY)
    yield from (queue(f"d{i}", deserved={GPU: "40"}) for i in range(n // 10 + 1))
    yield from (queue(f"q{i}", parent=f"d{i // 10}", deserved={GPU: "4"}) for i in range(n))
    yield from tenants(n)


def confined(n: int) -> Manifest:
    limit = {"mode": "hard", "highestTierAllowed": 2}
    gang = job("gang", n, template(8), at=10, priorityClassName="high", networkTopology=limit)
    gang["spec"]["tasks"][0]["partitionPolicy"] = {
        "totalPartitions": n // 8,
        "minPartitions": n // 8,
        "partitionSize": 8,
        "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
    }
    return gang


@shape(until="60s")
def topology_evicting(n: int) -> Objects:
    """A gang of N whole-node pods, in rack-sized partitions under one spine, on 4N nodes that
    each run a one-pod job of low priority."""
    yield from setup(EVICTING, PROPORTION, TOPOLOGY)
    yield from nodes(4 * n)
    yield from racks(4 * n)
    yield from (job(f"j{i}", 1, template(8), priorityClassName="low") for i in range(4 * n))
    yield confined(n)


@shape(until="1d")
def holds(n: int) -> Objects:
    """N pools of two nodes. In each, an urgent gang holds room against twelve small jobs."""
    rng = random.Random(1)
    yield from setup(ALLOCATING, PROPORTION)
    yield from nodes(2 * n, pools=n)
    for i in range(n):
        pool = {"nodeSelector": {"pool": f"p{i}"}}
        for k in range(12):
            seconds = rng.randint(100, 1000)
            pod = template(2, seconds, **pool)
            yield job(f"j{i}-{k}", 1, pod, priorityClassName="low", runningEstimate=f"{seconds}s")
        yield job(f"big{i}", 2, template(8, 100, **pool), at=10, priorityClassName="high")

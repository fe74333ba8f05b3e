"""How long it takes to place a large gang with a hard topology limit.

    python -m benchmarks.topology --nodes 5000 --pods 512

Racks of 20 nodes form blocks of 1,000, under one spine. A seeded part of the nodes is in use, and
each pod takes a whole node. The time runs from the gang's first object to its last bind.
"""

import argparse
import random
import time

from benchmarks.openb import SCHEDULING, make
from lahar.api.meta import Manifest, Object
from lahar.api.writes import Bind
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config

RACK, BLOCK = 20, 1000
IN_USE = 0.3
PARTITION = 8


def hypernode(name: str, tier: int, kind: str, pattern: str) -> Object:
    members = [{"type": kind, "selector": {"regexMatch": {"pattern": pattern}}}]
    spec = {"tier": tier, "members": members}
    return make("topology.volcano.sh/v1alpha1", "HyperNode", name, {}, spec=spec)


def pod(name: str, marks: Manifest, **spec: object) -> Object:
    size = {"cpu": "32", "nvidia.com/gpu": "8"}
    containers = [{"name": "main", "resources": {"requests": size, "limits": size}}]
    return make("v1", "Pod", name, marks, spec={"containers": containers, **spec})


def cluster(count: int) -> list[Object]:
    rng = random.Random(0)
    names = [f"b{n // BLOCK}.r{n // RACK}.n{n}" for n in range(count)]
    racks = sorted({name.rpartition(".")[0] for name in names})
    blocks = sorted({name.partition(".")[0] for name in names})
    size = {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": "8", "pods": "110"}
    return [
        make(SCHEDULING, "Queue", "default", {}),
        *(make("v1", "Node", name, {}, status={"allocatable": size}) for name in names),
        *(pod(f"on-{name}", {}, nodeName=name) for name in names if rng.random() < IN_USE),
        *(hypernode(name, 1, "Node", rf"^{name}\.") for name in racks),
        *(hypernode(name, 2, "HyperNode", rf"^{name}\.") for name in blocks),
        hypernode("spine", 3, "HyperNode", r"^b\d+$"),
    ]


def gang(count: int, *, partitioned: bool) -> list[Object]:
    spec: Manifest = {"minMember": count, "networkTopology": {"highestTierAllowed": 2}}
    if partitioned:
        policy = {"name": "part", "matchLabelKeys": ["part"], "subGroupSize": PARTITION}
        spec["subGroupPolicy"] = [policy | {"networkTopology": {"highestTierAllowed": 1}}]
    marks = {"annotations": {"scheduling.k8s.io/group-name": "train"}}
    labels = [{"labels": {"part": str(n // PARTITION)}} for n in range(count)]
    pods = (pod(f"train-{n}", marks | labels[n], schedulerName="volcano") for n in range(count))
    return [make(SCHEDULING, "PodGroup", "train", {}, spec=spec), *pods]


def measure(scheduler: Scheduler, objects: list[Object]) -> tuple[str, list[Bind]]:
    wall, cpu = time.perf_counter(), time.process_time()
    for each in objects:
        scheduler.observe(each, 0)
    binds: list[Bind] = []
    while True:
        step = scheduler.step(0)
        binds += [write for write in step.writes if isinstance(write, Bind)]
        if step.wake_at != 0:
            break
    return f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)", binds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=512)
    options = parser.parse_args()
    for partitioned in (False, True):
        scheduler = Scheduler(parse_config(DEFAULT_CONFIG + "  - name: network-topology-aware\n"))
        loading, _ = measure(scheduler, cluster(options.nodes))
        placing, binds = measure(scheduler, gang(options.pods, partitioned=partitioned))
        if len(binds) != options.pods:
            raise SystemExit(f"not placed: {scheduler.reason('default/train', 0)}")
        places = {int(bind.target.name.partition("-")[2]): bind.node.split(".") for bind in binds}
        parts = {(n // PARTITION, rack) for n, (_, rack, _) in places.items()}
        split = partitioned and len(parts) > len({part for part, _ in parts})
        if split or len({block for block, _, _ in places.values()}) > 1:
            raise SystemExit("a topology limit was broken")
        what = f"in partitions of {PARTITION} to a rack" if partitioned else "in one block"
        print(f"{options.pods} pods {what}: {placing}; loading the cluster: {loading}")


if __name__ == "__main__":
    main()

"""No MIG instance, card or chip is given out twice, whatever happens to the cluster."""

import random
from collections import defaultdict

import pytest

from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.scheduler.framework.config import parse_config
from tests.builders import cluster, job, queue
from tests.shared_devices import (
    CHIP,
    GROUPS,
    card_node,
    cards,
    chip_node,
    geometries,
    npu,
    sharing,
    vgpu,
    vnpu,
)

RULE = {"kind": "training"}


def any_node(rng, name):
    own = rng.sample([f"{name}-{n}" for n in range(2)], 2)
    if name.startswith("npu"):
        return chip_node(name, *own, annotations={"hami-vnpu-core": "true"})
    return card_node(
        name, "".join(cards(u, mode=rng.choice(["mig"] * 3 + ["hami-core"])) for u in own)
    )


def any_config(rng):
    return sharing(
        "enqueue, allocate, preempt, reclaim",
        rng.choice(["proportion", "capacity"]),
        GPUExclusiveRules=[RULE, *rng.choice([[], [{"kind": "serving"}]])],
        SchedulePolicy=rng.choice(["", "binpack", "spread"]),
        ScheduleWeight=1,
        NodeLockEnable=rng.random() < 0.5,
    )


def any_geometries(rng):
    groups = rng.choice([GROUPS, {"mixed": [(8000, 3)]}, {"halves": [(12000, 2)]}])
    vnpus = [vnpu(templates=rng.choice([(3072, 6144, 12288), (5000, 10000)]))]
    return geometries(groups, vnpus=vnpus, text="[" if rng.random() < 0.1 else None)


def any_job(rng, name):
    memory, pods = rng.choice([5, 5000, 7000, 12000, 0]), rng.randint(1, 3)
    asks = [vgpu(memory, number=rng.choice([1, 1, 2])), npu(memory, cores=rng.choice([0, 3]))]
    return job(
        name,
        pods=pods,
        minimum=rng.randint(1, pods),
        resources=rng.choice(asks),
        queue=rng.choice("ab"),
        priority=rng.randint(1, 3),
        run_for=rng.randint(20, 200),
        pod_labels=rng.choice([None, RULE, {"kind": "serving"}]),
        pod_annotations=rng.choice([None, {"huawei.com/vnpu-mode": "hami-core"}]),
    )


def check_devices(sim):
    """Returns how many devices are shared."""
    users = defaultdict(list)
    for pod in sim.all(Pod):
        marks = pod.metadata.annotations
        text = marks.get("volcano.sh/vgpu-ids-new") or marks.get(
            "hami.io/Ascend310P-devices-allocated"
        )
        for entry in text.replace(";", "").split(":")[:-1] if text and not pod.finished else ():
            name, _, memory, _ = entry.split(",")
            device, _, instance = name.partition("[")
            users[device].append((instance, int(memory), pod.metadata.labels.get("kind")))
    for device, own in users.items():
        instances, memories, kinds = zip(*own, strict=True)
        assert sum(memories) <= (21527 if device.startswith("npu") else 24000), own
        assert len({each.partition("-")[0] for each in instances}) == 1, own
        assert not any(instances) or len(set(instances)) == len(own), own
        assert device.startswith("npu") or kinds.count("training") <= 1, own
    return sum(len(own) > 1 for own in users.values())


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_given_out_twice(seed):
    rng, names = random.Random(seed), ["gpu1", "gpu2", "npu1", "npu2"]
    limits = {"volcano.sh/vgpu-memory": 50000, f"{CHIP}-memory": 50000}
    queues = [queue("a", capability=limits), queue("b", deserved=limits)]
    hosts = [any_node(rng, name) for name in names]
    # Only one seed writes status, whose estimates take most of the time.
    sim = cluster(geometries(), queues, hosts, config=any_config(rng), write_status=not seed)
    shared = 0
    for step in range(30):
        sim.start(any_job(rng, f"j{step}"))
        match rng.randrange(10):
            case 0:
                sim.submit(any_geometries(rng))
            case 1 | 2:
                sim.submit(any_node(rng, rng.choice(names)))
            case 3 if len(sim.names(Node)) > 2:
                sim.delete(Node, rng.choice(sim.names(Node)))
            case 4:
                sim.restart_scheduler()
            case 5:
                sim.scheduler.configure(parse_config(any_config(rng)))
        shared += check_devices(sim.run_for(rng.randint(1, 20)))
    assert shared

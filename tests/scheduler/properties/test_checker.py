"""The checker catches faults that are planted in the engine, and only those."""

import json

import pytest

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.writes import Bind, Evict, Failure, Refusal
from lahar.cluster.usable import UsableRoom
from lahar.scheduler.allocators.gpus.allocator import Gpus
from lahar.scheduler.allocators.volumes.allocator import Volumes
from lahar.scheduler.checker import ViolationError
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config
from lahar.scheduler.rules.foreign_nominations import ForeignNominations
from lahar.scheduler.rules.label_quota import LabelQuota
from lahar.scheduler.rules.queue_limits import QueuePlugin
from tests.builders import (
    GPU,
    amounts,
    cluster,
    config,
    gang,
    job,
    manifest,
    node,
    nodes,
    plugin,
    pod,
    queue,
    task,
)
from tests.scheduler.properties.watching import objects_in
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS, HOST, REQUIRED, SHARING, vgpu_node
from tests.storage import ZONE, bound, claim, csi_node, mounts, storage_class

RED = {"app": "red"}
TERM = {"labelSelector": {"matchLabels": RED}, "topologyKey": HOST}
SPREAD = TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
PLUGINS = ["priority", plugin("gang", enablePreemptable=False), "conformance", "pdb", "cdp"]
PLUGINS += ["predicates", SHARING, "proportion", "network-topology-aware"]
PLUGINS += [plugin("nodegroup", {"strict": False})]


def heedless_of(name, *objects):
    """A cluster whose engine runs without a plugin that the checker was told is on."""
    sim = cluster(*objects, config=config("allocate, backfill, preempt", PLUGINS))
    fewer = [each for each in PLUGINS if name != (each if type(each) is str else each["name"])]
    sim.scheduler._adopt(parse_config(config("allocate, backfill, preempt", fewer)))
    return sim


def rack(name, *hosts):
    members = [{"type": "Node", "selector": {"exactMatch": {"name": each}}} for each in hosts]
    spec = {"tier": 1, "members": members}
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


RACKS = [nodes(2, gpus=1), rack("r1", "n1"), rack("r2", "n2")]
ONE_RACK = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
PARTITIONED = {"partitionPolicy": {"totalPartitions": 1, "partitionSize": 2} | ONE_RACK}
ONE_GPU = {"deserved": amounts(gpus=1), "guarantee": amounts(gpus=1)}
CARD_NODE = node("n1", resources={CARDS: 2, CARD_MEMORY: 20})
UNSOUND_BINDS = {
    "cordoned": ("predicates", node("n1", unschedulable=True), gang("a", 1)),
    "taint is not tolerated": ("predicates", node("n1", taints=["k=v"]), gang("a", 1)),
    "selector or affinity": ("predicates", node("n1"), gang("a", 1, nodeSelector=RED)),
    "has host port 80": ("predicates", node("n1"), gang("a", 2, host_port=80)),
    "has anti-affinity to": (
        "predicates",
        node("n1"),
        gang("a", 2, labels=RED, affinity={"podAntiAffinity": {REQUIRED: [TERM]}}),
    ),
    "pod affinity is not met": (
        "predicates",
        node("n1"),
        gang("a", 1, affinity={"podAffinity": {REQUIRED: [TERM]}}),
    ),
    "too skewed": (
        "predicates",
        nodes(2),
        gang("a", 2, labels=RED, topologySpreadConstraints=[SPREAD]),
    ),
    "not given the 1 cards": ("deviceshare", CARD_NODE, gang("a", 1, resources={CARD_MEMORY: 4})),
    "placed in part": ("gang", node("n1", gpus=1), gang("a", 2, gpus=1)),
    "exceeds its capability": (
        "proportion",
        node("n1", gpus=8),
        queue("q", capability=amounts(gpus=1)),
        gang("a", 2, gpus=1, queue="q"),
    ),
    "guaranteed to another queue": (
        "proportion",
        node("n1", gpus=2),
        queue("q", **ONE_GPU),
        gang("a", 2, gpus=1),
    ),
    "limit of its gang": ("network-topology-aware", RACKS, job("a", pods=2, gpus=1, spec=ONE_RACK)),
    "limit of its subgroup": (
        "network-topology-aware",
        RACKS,
        job("a", task("w", 2, gpus=1, spec=PARTITIONED)),
    ),
    "names no node group": ("nodegroup", node("n1", labels={keys.NODEGROUP: "g"}), gang("a", 1)),
    "is not one for queue q": (
        "nodegroup",
        node("n1", labels={keys.NODEGROUP: "g"}),
        queue("q", affinity={"nodeGroupAffinity": {REQUIRED: ["h"]}}),
        gang("a", 1, queue="q"),
    ),
    "claim default/data does not exist": (
        "predicates",
        node("n1"),
        gang("a", 1, volumes=mounts("data")),
    ),
    "is out of reach": (
        "predicates",
        node("n1"),
        bound("data", near=(HOST, "n2")),
        gang("a", 1, volumes=mounts("data")),
    ),
    "outside the zone": (
        "predicates",
        node("n1", labels={ZONE: "x"}),
        bound("data", labels={ZONE: "y"}),
        gang("a", 1, volumes=mounts("data")),
    ),
    "cannot be bound for the node": (
        "predicates",
        [node("n1", labels={ZONE: "x"}), storage_class("zonal", zones=["y"])],
        [claim("data", "zonal"), gang("a", 1, volumes=mounts("data"))],
    ),
    "uses the ReadWriteOncePod claim": (
        "predicates",
        [node("n1"), bound("data", "ReadWriteOncePod")],
        gang("a", 2, volumes=mounts("data")),
    ),
    "attach limit": (
        "predicates",
        [node("n1"), csi_node("n1", limit=1), bound("one"), bound("two")],
        gang("a", 1, volumes=mounts("one", "two")),
    ),
}


@pytest.mark.parametrize("complaint", UNSOUND_BINDS)
def test_a_bind_that_a_plugin_should_have_stopped_is_caught(complaint):
    name, *objects = UNSOUND_BINDS[complaint]
    sim = heedless_of(name, objects)

    with pytest.raises(ViolationError, match=complaint):
        sim.run(5)


def test_a_bind_that_does_not_wait_for_its_volume_is_caught(monkeypatch):
    monkeypatch.setattr(Volumes, "prebind", lambda *_: ())
    storage = [storage_class("slow", takes="60s"), claim("data", "slow")]

    with pytest.raises(ViolationError, match="claim default/data is not bound"):
        cluster(node("n1"), storage, gang("a", 1, volumes=mounts("data"))).run(5)


@pytest.mark.parametrize(
    ("key", "limits"),
    [
        (keys.CAPABILITY_BY_LABEL, {keys.NODEGROUP: {"*": {GPU: 1}}}),
        (keys.NODEGROUP_LIMITS, {"g": {GPU: 1}}),
    ],
)
def test_a_bind_beyond_a_limit_by_node_label_is_caught(monkeypatch, key, limits):
    monkeypatch.setattr(LabelQuota, "filter", lambda *_: ())
    affinity = {"nodeGroupAffinity": {REQUIRED: ["g"]}}
    sim = cluster(
        node("n1", gpus=2, labels={keys.NODEGROUP: "g"}),
        queue("q", annotations={key: json.dumps(limits)}, affinity=affinity),
        gang("a", 2, gpus=1, queue="q"),
        config=config("allocate", PLUGINS),
    )

    with pytest.raises(ViolationError, match=f"exceeds its limit of {GPU} by"):
        sim.run(5)


def test_a_guarantee_that_is_kept_on_a_cordoned_node_is_caught(monkeypatch):
    monkeypatch.setattr(UsableRoom, "total", lambda *_: 2)
    machines = [node("n1", gpus=1), node("n2", gpus=1, unschedulable=True)]

    with pytest.raises(ViolationError, match="guaranteed to another queue"):
        cluster(machines, queue("q", **ONE_GPU), gang("a", 1, gpus=1)).run(5)


def test_a_bind_into_room_that_another_scheduler_has_nominated_is_caught(monkeypatch):
    monkeypatch.setattr(ForeignNominations, "filter", lambda *_: ())
    nominee = pod("theirs", schedulerName="other", gpus=1, status={"nominatedNodeName": "n1"})

    with pytest.raises(ViolationError, match="nominated for default/theirs"):
        cluster(node("n1", gpus=1), nominee, gang("a", 1, gpus=1)).run(5)


def test_a_whole_card_that_is_granted_beyond_a_capability_is_caught():
    capped = queue("q", capability={"volcano.sh/vgpu-memory": "9"})
    wanting = gang("a", 1, queue="q", resources={"volcano.sh/vgpu-number": 1})

    with pytest.raises(ViolationError, match=r"capability of volcano\.sh/vgpu-memory"):
        heedless_of("proportion", vgpu_node(), capped, wanting).run(5)


def test_a_terminating_pod_of_a_deleted_group_counts_against_its_queue(monkeypatch):
    capped = queue("q", capability=amounts(gpus=1))
    sim = cluster(node("n1", gpus=2), capped, job("old", gpus=1, queue="q")).run(5)
    sim.delete(Job, "old").run(10)
    monkeypatch.setattr(QueuePlugin, "shortfall", lambda *_: None)

    with pytest.raises(ViolationError, match="exceeds its capability"):
        sim.start(gang("new", 1, gpus=1, queue="q"))


def test_reclaim_that_goes_below_a_guarantee_is_caught(monkeypatch):
    monkeypatch.setattr(QueuePlugin, "protects", lambda *_: None)
    sim = cluster(
        [node("n1", gpus=3), queue("q", **ONE_GPU), queue("r", deserved=amounts(gpus=2))],
        gang("old", 1, gpus=3, queue="q"),
        config=config("allocate, reclaim", [plugin("gang", enableReclaimable=False), "capacity"]),
    ).run(5)

    with pytest.raises(ViolationError, match="queue q falls below its guarantee"):
        sim.start(gang("owed", 1, gpus=1, queue="r"))


BUDGET = {"selector": {"matchLabels": RED}, "minAvailable": 1}
UNSOUND_EVICTIONS = {
    "a system pod": ("conformance", gang("kube-system/old", 1, gpus=1)),
    "its cooldown time": (
        "cdp",
        gang("old", 1, gpus=1, annotations={"volcano.sh/cooldown-time": "1h"}),
    ),
    "more than PodDisruptionBudget": (
        "pdb",
        gang("old", 1, gpus=1, labels=RED),
        manifest("policy/v1", "PodDisruptionBudget", "budget", spec=BUDGET),
    ),
}


@pytest.mark.parametrize("complaint", UNSOUND_EVICTIONS)
def test_the_eviction_of_a_protected_pod_is_caught(complaint):
    name, *objects = UNSOUND_EVICTIONS[complaint]
    sim = heedless_of(name, node("n1", gpus=1), objects).run(5)

    with pytest.raises(ViolationError, match=complaint):
        sim.start(gang("urgent", 1, gpus=1, priority=9))


def test_an_eviction_with_no_room_kept_for_its_claimant_is_caught(monkeypatch):
    sim = cluster(
        node("n1", gpus=1),
        gang("old", 1, gpus=1),
        config=config("allocate, backfill, preempt", PLUGINS),
    )
    sim.run(5)
    cycle, run = sim.scheduler.cycle, sim.scheduler.cycle.run
    monkeypatch.setattr(
        cycle, "run", lambda now: run(now) or bool(sim.scheduler.nominations.by_job.clear())
    )

    with pytest.raises(ViolationError, match="has no room kept"):
        sim.start(gang("urgent", 1, gpus=1, priority=9))


def test_a_node_that_is_given_out_twice_is_caught():
    sim = cluster(node("n1", gpus=1), gang("a", 1, gpus=1)).run(5)
    for book in (sim.scheduler.cluster.nodes.idle, sim.scheduler.cluster.nodes.free):
        book[GPU][0] += 1

    with pytest.raises(ViolationError, match=f"the node's {GPU} is given out twice"):
        sim.start(gang("b", 1, gpus=1))


def test_a_card_that_is_given_out_twice_is_caught():
    share = {"resources": {CARD_MEMORY: 6}}
    sim = cluster(CARD_NODE, gang("a", 1, **share), config=config("allocate", PLUGINS)).run(5)
    sim.scheduler.cluster.inventory(Gpus).table.used_memory[:] = 0

    with pytest.raises(ViolationError, match="card 0 is given out twice"):
        sim.start(gang("b", 1, **share))


def test_a_wait_with_no_reason_is_caught(monkeypatch):
    monkeypatch.setattr(Scheduler, "plain_reason", lambda *_: None)

    with pytest.raises(ViolationError, match="no reason is given"):
        cluster(node("n1", gpus=1), gang("a", 2, gpus=1)).run(5)


MISCOUNTS = {
    "the idle room of": lambda state: state.nodes.idle["cpu"].fill(1),
    "the free room of": lambda state: state.nodes.free["cpu"].fill(1),
    "the card": lambda state: state.inventory(Gpus).table.users.fill(2),
    "the use of host port": lambda state: state.ports.clear(),
    "the count of staying pods": lambda state: [
        s.staying.clear() for s in state.peers.sets.values()
    ],
    "the count of job": lambda state: state.jobs["default/a"].allocated.clear(),
    "what is allocated in queue": lambda state: state.queues.root.allocated.clear(),
}


@pytest.mark.parametrize("complaint", MISCOUNTS)
def test_a_ledger_that_has_drifted_is_caught(complaint):
    needs = {"cpu": 1, "host_port": 80, "labels": RED, "resources": {CARD_MEMORY: 4}}
    running = gang("a", 1, topologySpreadConstraints=[SPREAD], **needs)
    sim = cluster(CARD_NODE, running, config=config("allocate", PLUGINS)).run(5)
    MISCOUNTS[complaint](sim.scheduler.cluster)

    with pytest.raises(ViolationError, match=complaint):
        sim.scheduler.step(sim.unix_now)


def test_others_may_overcommit_a_node():
    sim = cluster(node("n1", gpus=1), gang("a", 1, gpus=1)).run(5)

    sim.start(pod("intruder", node="n1", gpus=1, schedulerName="other"), gang("b", 1, cpu=1))

    assert sim.running("a") == sim.running("b") == 1


@pytest.mark.parametrize("failure", Failure)
@pytest.mark.parametrize("kind", [Bind, Evict])
def test_refused_and_unanswered_writes_are_no_violation(kind, failure):
    sim = cluster(node("n1", gpus=2), gang("old", 2, gpus=1) if kind is Evict else []).run(5)
    sim.submit(gang("urgent", 2, gpus=1, priority=9)).simulation.clock.fire_due()
    scheduler = Scheduler(
        parse_config(config("allocate, backfill, preempt", PLUGINS)), validate=True
    )
    for each in objects_in(sim):
        scheduler.observe(each, sim.unix_now)

    refused = []
    for now in (sim.unix_now + later for later in (0, 1, 5, 70, 400)):
        for write in scheduler.step(now).writes:
            if type(write) is kind:
                refused.append(write)
                scheduler.settle(write, Refusal(failure, "no"), now)

    assert len(refused) > 2

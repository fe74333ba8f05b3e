"""Network topology: racks a and b of two nodes each, and c of three, under one spine."""

import pytest

from lahar.api.pod import Pod
from tests.builders import cluster, config, job, manifest, nodes, pod, simulate, task

CONFIG = config(
    "enqueue, allocate, preempt", "priority", "gang predicates network-topology-aware nodeorder"
)
IN_A_RACK = {"networkTopology": {"mode": "hard", "highestTierName": "rack"}}


def hypernode(name, tier, kind, *selectors):
    members = [{"type": kind, "selector": each} for each in selectors]
    spec = {"tier": tier, "tierName": ["rack", "spine"][tier - 1], "members": members}
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


def exactly(*names):
    return [{"exactMatch": {"name": name}} for name in names]


FABRIC = [
    [nodes(n, rack, gpus=8, labels={"rack": rack}) for rack, n in (("a", 2), ("b", 2), ("c", 3))],
    hypernode("a", 1, "Node", *exactly("a1", "a2")),
    hypernode("b", 1, "Node", {"regexMatch": {"pattern": r"^b\d"}}),
    hypernode("c", 1, "Node", {"labelMatch": {"matchLabels": {"rack": "c"}}}),
    hypernode("spine", 2, "HyperNode", {"regexMatch": {"pattern": "^[abc]$"}}),
]


def racks(sim, name):
    return "".join(sorted(node[0] for node in sim.nodes(name)))


def busy(*names, **options):
    return [pod(f"on-{name}", node=name, gpus=8, **options) for name in names]


def test_every_selector_makes_a_rack():
    gangs = [job(f"j{n}", pods=2, gpus=8, spec=IN_A_RACK) for n in range(3)]
    sim = simulate(FABRIC, gangs, config=CONFIG)
    assert sorted(racks(sim, f"j{n}") for n in range(3)) == ["aa", "bb", "cc"]


def test_an_elastic_gang_takes_a_rack_with_room_for_all_its_pods():
    sim = simulate(FABRIC, job("j", pods=3, minimum=1, gpus=8, spec=IN_A_RACK), config=CONFIG)
    assert racks(sim, "j") == "ccc"


def test_a_replacement_waits_for_its_own_rack():
    sim = cluster(FABRIC, config=CONFIG).start(job("j", pods=2, gpus=8, spec=IN_A_RACK))
    before, lost = racks(sim, "j"), sim.node("j-w-1")
    sim.delete(Pod, "j-w-1").submit(busy(lost, run_for=200, schedulerName="other")).run(150)
    assert sim.running("j") == 1
    assert racks(sim.run(), "j") == before


def test_a_replacement_returns_to_its_partition():
    policy = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 2} | IN_A_RACK
    workers = task("w", 4, gpus=8, spec={"partitionPolicy": policy})
    sim = cluster(FABRIC, config=CONFIG).start(job("j", workers))
    lost = sim.node("j-w-1")
    sim.delete(Pod, "j-w-1").submit(busy(lost, run_for=200, schedulerName="other")).run()
    assert sim.attempts("j-w-1") == 2
    assert sim.node("j-w-1")[0] == lost[0]


def test_a_hold_clears_one_rack():
    sim = cluster(FABRIC, busy("a1", "b1", "c1", "c2", run_for=100), config=CONFIG).run(1)
    sim.start(job("j", pods=2, gpus=8, priority=9, spec=IN_A_RACK, preemptionPolicy="Never"))
    sim.submit([job(f"small{n}", gpus=8) for n in range(3)]).run(50)
    assert sum(sim.running(f"small{n}") for n in range(3)) == 2


def test_an_unknown_tier_name_keeps_the_job_waiting_and_says_so():
    spec = {"networkTopology": {"mode": "hard", "highestTierName": "rak"}}
    sim = simulate(FABRIC, job("j", gpus=8, spec=spec), config=CONFIG)
    assert sim.running("j") == 0
    assert "tiername 'rak'" in sim.reason("j")


@pytest.mark.parametrize(
    ("kind", "member", "fault"),
    [
        ("HyperNode", "bad", "not of a lower tier"),
        ("HyperNode", "gone", "does not exist"),
        ("Node", "a1", "also beneath a"),
    ],
)
def test_a_malformed_hypernode_is_reported_and_the_rest_stands(kind, member, fault):
    broken = hypernode("bad", 1, kind, *exactly(member))
    sim = simulate(FABRIC, broken, job("j", pods=3, gpus=8, spec=IN_A_RACK), config=CONFIG)
    assert racks(sim, "j") == "ccc"
    assert any(fault in event.message for event in sim.events("bad"))

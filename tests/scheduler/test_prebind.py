"""Binds that waited for a volume or a node's lock are judged again before they are sent."""

import pytest

from lahar.api.core import Node
from lahar.api.scheduling import HyperNode, PodGroup, Queue
from tests.builders import GPU, amounts, cluster, config, gang, manifest, nodes, queue
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS, REQUIRED, SHARING
from tests.storage import claim, mounts, storage_class

PLUGINS = ["gang", "predicates", SHARING, "capacity", "network-topology-aware", "nodegroup"]
GROUP = {"volcano.sh/nodegroup-name": "g"}


def members(*names):
    return [{"type": "Node", "selector": {"exactMatch": {"name": each}}} for each in names]


CHANGES = {
    "its queue is deleted": (Queue, "q", None),
    "its queue is closed": (Queue, "q", {"status": {"state": "Closed"}}),
    "its capability falls": (Queue, "q", {"spec": {"capability": amounts(gpus=1)}}),
    "its node group changes": (
        Queue,
        "q",
        {"spec": {"affinity": {"nodeGroupAffinity": {REQUIRED: ["h"]}}}},
    ),
    "another queue gets a guarantee": (
        Queue,
        "default",
        {"spec": {"guarantee": {"resource": {GPU: "1"}}}},
    ),
    "its rack is split": (HyperNode, "rack", {"spec": {"members": members("n1")}}),
    "its gang grows": (PodGroup, "a", {"spec": {"minMember": 3}}),
    "its group is deleted": (PodGroup, "a", None),
    "its card fails": (
        Node,
        "n1",
        {"metadata": {"annotations": {"volcano.sh/gpu-unhealthy-ids": "0,1"}}},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_gang_that_waited_for_its_volume_is_not_bound_once(change):
    spec = {"tier": 1, "members": members("n1", "n2")}
    needs = {"gpus": 1, "resources": {CARD_MEMORY: 4}, "volumes": mounts("data")}
    group, *pods = gang("a", 2, queue="q", **needs)
    group["spec"]["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}
    sim = cluster(
        nodes(2, gpus=1, labels=GROUP, resources={CARDS: 2, CARD_MEMORY: 20}),
        manifest("topology.volcano.sh/v1alpha1", "HyperNode", "rack", spec=spec),
        queue("q", affinity={"nodeGroupAffinity": {REQUIRED: ["g"]}}),
        [storage_class("slow", takes="60s"), claim("data", "slow", mode="ReadWriteMany")],
        [group, pods],
        config=config("allocate", PLUGINS),
    ).run(30)
    assert "room is kept" in sim.reason("a")

    kind, name, patch = CHANGES[change]
    sim.patch(kind, name, patch) if patch else sim.delete(kind, name)

    assert sim.run(100).attempts("a-0") == sim.attempts("a-1") == 0

from lahar.api.scheduling import HyperNode
from tests.builders import cluster, config, gang, job, manifest, nodes


def members(*names):
    return [{"type": "Node", "selector": {"exactMatch": {"name": each}}} for each in names]


def test_room_that_was_kept_is_not_used_once_its_rack_is_split():
    spec = {"tier": 1, "members": members("n1", "n2")}
    sim = cluster(
        nodes(2, gpus=1),
        manifest("topology.volcano.sh/v1alpha1", "HyperNode", "rack", spec=spec),
        gang("old", 2, minimum=1, gpus=1),
        config=config("allocate, gangpreempt", "priority gang predicates network-topology-aware"),
    ).run(1)
    one_rack = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    sim.start(job("urgent", pods=2, gpus=1, priority=9, spec=one_rack))
    assert len(sim.run(10).events(reason="Evict")) == 2

    sim.patch(HyperNode, "rack", {"spec": {"members": members("n1")}})

    assert sim.run(100).attempts("urgent") == 0

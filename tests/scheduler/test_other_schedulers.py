"""Room that another scheduler has freed for one of its pods."""

import pytest

from lahar.api.pod import Pod
from tests.builders import NEVER, cluster, job, node, nodes, pod, simulate


def nominee(**rest):
    status = {"nominatedNodeName": "n1"}
    return pod("theirs", schedulerName="default-scheduler", priority=5, status=status, **rest)


@pytest.mark.parametrize(("priority", "start"), [(1, NEVER), (5, NEVER), (6, 1)])
def test_a_nominated_pod_counts_against_pods_of_no_higher_priority(priority, start):
    sim = simulate(node("n1", gpus=8), nominee(gpus=6), job("j", gpus=4, priority=priority, at=1))
    assert sim.started("j") == start


def test_the_rest_of_its_node_stays_usable():
    sim = simulate(node("n1", gpus=8), nominee(gpus=5), job("j", pods=8, minimum=1, gpus=1))
    assert sim.running("j") == 3
    assert "another scheduler" in sim.reason("j")


def test_its_host_port_is_kept_too():
    sim = simulate(nodes(2), nominee(cpu=1, host_port=80), pod("p", cpu=1, host_port=80))
    assert sim.node("p") == "n2"


@pytest.mark.parametrize("moved_to", [None, "n2"])
def test_the_room_is_free_again_when_the_mark_goes(moved_to):
    sim = cluster(node("n1", gpus=8), node("n2"), nominee(gpus=8), job("j", gpus=8)).run(50)
    sim.patch(Pod, "theirs", {"status": {"nominatedNodeName": moved_to}}).run()
    assert sim.started("j") == 50

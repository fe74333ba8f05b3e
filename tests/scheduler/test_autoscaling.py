"""What a cluster autoscaler sees: pending pods with the reason `Unschedulable`."""

import pytest

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from tests.builders import (
    amounts,
    cluster,
    config,
    job,
    manifest,
    node,
    pod,
    pod_group,
    queue,
    simulate,
)


def pod_reason(sim, name):
    return sim.get(Pod, name).status.condition("PodScheduled").reason


def quota(gpus):
    hard = {"requests.nvidia.com/gpu": str(gpus)}
    return manifest("v1", "ResourceQuota", "team", spec={"hard": hard})


@pytest.mark.parametrize("wanted", [{"cpu": 4}, {"cpu": 32}, {"gpus": 1}], ids=str)
def test_a_pod_that_lacks_nodes_is_unschedulable_whether_admitted_or_not(wanted):
    sim = simulate(node("n1", cpu=8), pod("load", node="n1", cpu=8), pod("p", **wanted))
    assert pod_reason(sim, "p") == "Unschedulable"


def test_a_pod_kept_out_by_another_queues_guarantee_is_unschedulable():
    sim = simulate(
        node("n1", gpus=8),
        queue("b", guarantee=amounts(gpus=8), deserved=amounts(gpus=8)),
        pod("p", gpus=1),
    )
    assert pod_reason(sim, "p") == "Unschedulable"


@pytest.mark.parametrize("size", [4, 64], ids=["full cluster", "idle cluster"])
@pytest.mark.parametrize("gpus", [2, 8], ids=["the rest is taken", "more than all"])
def test_a_pod_over_its_queues_capability_is_queued(size, gpus):
    team, load = queue("t", capability=amounts(gpus=4)), pod("load", gpus=4, queue="t")
    sim = simulate(node("n1", gpus=size), team, load, pod("p", gpus=gpus, queue="t", at=5))
    assert pod_reason(sim, "p") == "Queued"


def test_a_pod_that_no_node_can_take_asks_for_one_once_its_queue_has_the_quota():
    sim = cluster(
        node("n1", gpus=8),
        queue("t", capability=amounts(gpus=4)),
        pod("load", gpus=4, queue="t", run_for=60),
        pod("p", gpus=2, queue="t", nodeSelector={"pool": "empty"}, at=5),
    )
    assert pod_reason(sim.run(59), "p") == "Queued"
    assert pod_reason(sim.run(61), "p") == "Unschedulable"


@pytest.mark.parametrize(
    "wanted",
    [
        pytest.param({"gpus": 1}, id="a resource that no node has"),
        pytest.param({"cpu": 1, "nodeSelector": {"pool": "b"}}, id="a label that no node has"),
        pytest.param({"cpu": 4, "pods": 3}, id="a gang larger than the cluster"),
    ],
)
def test_a_job_that_no_node_can_take_gets_pods_and_keeps_nothing_from_others(wanted):
    team = queue("t", capability=amounts(cpu=12))
    sim = cluster(node("n1", cpu=4), team, job("j", queue="t", **wanted))
    sim.submit(job("small", cpu=4, queue="t", at=10, run_for=10)).run(100)
    assert (pod_reason(sim, "j-w-0"), sim.started("small")) == ("Unschedulable", 10)
    sim.submit(node("new", gpus=8, labels={"pool": "b"})).run()
    assert sim.started("j") == 100


def test_no_nodes_are_asked_for_beyond_a_queues_capability():
    sim = simulate(node("n1"), queue("t", capability=amounts(gpus=4)), job("j", gpus=8, queue="t"))
    assert sim.names(Pod) == []


def test_an_operators_group_for_an_empty_pool_is_admitted_and_charged_nothing():
    team = queue("t", capability=amounts(cpu=4))
    group = pod_group("g", 2, queue="t", minResources=amounts(cpu=4, gpus=2))
    sim = simulate(node("n1", cpu=4), team, group, job("small", cpu=4, queue="t", at=10))
    assert (sim.get(PodGroup, "g").status.phase, sim.started("small")) == ("Inqueue", 10)


def test_jobs_that_no_node_can_take_leave_half_of_a_resource_quota():
    large = [job(f"large{n}", gpus=4) for n in range(4)]
    sim = simulate(node("n1", gpus=2), quota(16), large, job("modest", gpus=2, at=10))
    assert sim.names(Pod) == ["large0-w-0", "large1-w-0", "modest-w-0"]
    assert "resourcequota default/team" in sim.reason("large2")


def test_the_next_such_job_asks_for_nodes_when_one_has_gone():
    first, second = job("first", gpus=4, delete_at=50), job("second", gpus=4)
    assert simulate(node("n1"), quota(8), first, second).names(Pod) == ["second-w-0"]


@pytest.mark.parametrize(("priority", "reason"), [(9, "Unschedulable"), (1, "Queued")])
def test_a_pod_asks_for_a_node_if_preemption_would_free_its_quota(priority, reason):
    evicting = config("allocate, preempt", "priority", "predicates capacity")
    sim = simulate(
        node("n1", gpus=8),
        queue("t", capability=amounts(gpus=4)),
        pod("load", gpus=4, queue="t", priority=1),
        pod("p", gpus=2, queue="t", priority=priority, nodeSelector={"pool": "empty"}, at=5),
        config=evicting,
    )
    assert (pod_reason(sim, "p"), sim.evicted()) == (reason, [])


def test_quota_that_was_taken_for_a_while_does_not_keep_a_pod_from_asking():
    sim = simulate(
        node("n1", gpus=8),
        queue("t", capability=amounts(gpus=4)),
        pod("p", gpus=2, queue="t", priority=9, nodeSelector={"pool": "empty"}),
        pod("load", gpus=4, queue="t", priority=1, run_for=60),
    )
    assert pod_reason(sim, "p") == "Unschedulable"


def test_a_group_asks_for_nodes_if_one_way_to_fill_it_is_within_its_capability():
    sim = simulate(
        node("n1", gpus=8),
        pod("load", node="n1", gpus=8),
        queue("t", capability=amounts(gpus=4)),
        pod_group("g", queue="t"),
        pod("large", group="g", gpus=8),
        pod("small", group="g", gpus=1),
    )
    assert pod_reason(sim, "small") == "Unschedulable"

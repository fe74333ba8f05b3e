"""Volcano's queue allocation gate, which the scheduler removes once the pod's queue has room."""

import pytest

from lahar.api.pod import Pod
from lahar.api.queue_gate import QUEUE_GATE
from tests.builders import NEVER, amounts, cluster, config, gang, node, pod, queue

GATED = {"annotations": {QUEUE_GATE: "true"}, "schedulingGates": [{"name": QUEUE_GATE}]}


def state(sim, name):
    found = sim.get(Pod, name)
    return bool(found.spec.scheduling_gates), found.status.condition("PodScheduled").reason


@pytest.mark.parametrize("write_status", [True, False])
def test_a_gated_gang_starts_whole_when_its_queue_has_room(write_status):
    first = pod("first", cpu=2, queue="q", run_for=100)
    work = [queue("q", capability=amounts(cpu=2)), first, gang("g", 2, cpu=1, queue="q", **GATED)]
    sim = cluster(node("n1"), work, write_status=write_status).run(50)
    assert sim.get(Pod, "g-0").spec.scheduling_gates
    assert [run.start for run in sim.run(200).runs("g")] == [100, 100]


def test_autoscalers_see_a_pod_only_once_it_has_quota():
    first = pod("first", cpu=1, queue="q", run_for=100)
    work = [queue("q", capability=amounts(cpu=4)), first, pod("p", cpu=4, queue="q", **GATED)]
    sim = cluster(node("n1", cpu=2), work).run(50)
    assert state(sim, "p") == (True, "Queued")
    assert state(sim.run(150), "p") == (False, "Unschedulable")


def test_a_gated_pod_preempts():
    work = [pod("low", cpu=1, priority=1), pod("p", cpu=1, priority=9, at=10, **GATED)]
    sim = cluster(node("n1", cpu=1), work, config=config("allocate, preempt", "priority")).run(100)
    assert (sim.evicted(), sim.started("p")) == (["low"], 40)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"annotations": {}}, QUEUE_GATE),
        ({"schedulingGates": [{"name": QUEUE_GATE}, {"name": "example.com/x"}]}, "example.com/x"),
    ],
)
def test_any_other_gate_is_left_alone(changes, named):
    sim = cluster(node("n1"), pod("p", cpu=1, **GATED | changes)).run(100)
    assert sim.started("p") == NEVER
    assert f"has the scheduling gate {named}" in sim.reason("p")

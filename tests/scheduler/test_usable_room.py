"""Shares and guarantees count only the room that Lahar's pods can use or are using."""

import pytest

from lahar.api.core import Node
from tests.builders import amounts, cluster, config, job, node, plugin, pod, queue, simulate

RECLAIM = config("enqueue, allocate, reclaim", "priority gang", "predicates proportion")
CAPACITY = config(
    "enqueue, allocate, reclaim",
    "priority gang",
    ["predicates", plugin("capacity", enableHierarchy=True)],
)
TOLERANT = {"tolerations": [{"key": "pool", "operator": "Exists"}]}
CLOSED = [
    pytest.param({"unschedulable": True}, id="cordoned"),
    pytest.param({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, id="lost"),
    pytest.param({"taints": ["node.kubernetes.io/disk-pressure"]}, id="disk pressure"),
    pytest.param({"taints": ["ToBeDeletedByClusterAutoscaler=1"]}, id="being removed"),
    pytest.param({"taints": ["maintenance=true:NoExecute"]}, id="a taint that nobody tolerates"),
]


def singles(team, count, **rest):
    return [job(f"{team}{n}", gpus=1, queue=team, **rest) for n in range(count)]


def running_in(sim, team, at=None):
    return sum(sim.running(row.job, at) for row in sim.report.jobs if row.queue == team)


def elastic(name, pods, **rest):
    return job(name, pods=pods, minimum=1, gpus=1, queue=name, **rest)


@pytest.mark.parametrize("closed", CLOSED)
def test_a_guarantee_is_kept_on_the_nodes_that_take_pods(closed):
    queues = queue("a"), queue("b", guarantee=amounts(gpus=3), deserved=amounts(gpus=3))
    both = node("up", gpus=8), node("down", gpus=8, **closed)
    sim = simulate(both, queues, elastic("a", 16), job("late", gpus=3, queue="b", at=60))
    assert (sim.running("a"), sim.started("late")) == (5, 60)


@pytest.mark.parametrize("closed", CLOSED)
def test_equal_queues_split_the_nodes_that_take_pods(closed):
    both = node("up", gpus=6), node("down", gpus=8, **closed)
    late = singles("b", 8, at=10)
    sim = simulate(both, queue("a"), queue("b"), elastic("a", 8), late, config=RECLAIM)
    assert (sim.running("a"), running_in(sim, "b")) == (3, 3)


def deserving(parent=None, **gpus):
    queues = [
        queue(name, deserved=amounts(gpus=n), parent=parent or "root") for name, n in gpus.items()
    ]
    return [queue(parent, deserved=amounts(gpus=sum(gpus.values()))), queues] if parent else queues


@pytest.mark.parametrize("parent", [None, "org"])
@pytest.mark.parametrize("closed", CLOSED)
def test_queues_bear_a_loss_of_nodes_in_proportion_to_what_they_deserve(closed, parent):
    both = node("up", gpus=6), node("down", gpus=6, **closed)
    jobs = elastic("a", 8), singles("b", 8, at=10)
    sim = simulate(both, deserving(parent, a=8, b=4), jobs, config=CAPACITY)
    assert (sim.running("a"), running_in(sim, "b"), len(sim.evicted())) == (4, 2, 2)


def test_a_queue_reclaims_when_another_schedulers_pod_shrinks_the_shares():
    both = node("n1", gpus=6), node("n2", gpus=6, labels={"pool": "other"})
    theirs = pod("theirs", node="n2", gpus=6, schedulerName="default-scheduler", at=100)
    on_n1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
    jobs = elastic("a", 6, **on_n1), job("b", gpus=3, queue="b", at=10, **on_n1)
    sim = simulate(both, deserving(a=6, b=6), jobs, theirs, config=CAPACITY)
    assert (sim.running("a"), sim.started("b")) == (3, 130)


def test_a_loss_of_nodes_does_not_stop_a_queue_from_reclaiming_all_it_deserves_from_a_borrower():
    both = node("up", gpus=10), node("down", gpus=2, unschedulable=True)
    jobs = elastic("a", 10), job("b", gpus=4, queue="b", at=10)
    sim = simulate(both, deserving(a=4, b=4, idle=4), jobs, config=CAPACITY)
    assert (sim.running("a"), sim.started("b")) == (6, 40)


def test_deserved_amounts_beyond_the_cluster_are_not_scaled_while_all_nodes_take_pods():
    jobs = elastic("a", 8), singles("b", 4, at=10)
    sim = simulate(node("n1", gpus=8), deserving(a=8, b=8), jobs, config=CAPACITY)
    assert (sim.running("a"), sim.evicted()) == (8, [])


def test_a_tainted_pool_counts_while_pods_tolerate_it():
    pool = [node(name, gpus=4, taints=["pool=gpu"]) for name in ("n1", "n2")]
    queues = queue("a"), queue("b", guarantee=amounts(gpus=2), deserved=amounts(gpus=2))
    sim = simulate(pool, queues, elastic("a", 8, **TOLERANT))
    assert sim.running("a") == 6


def test_a_pod_that_tolerates_everything_opens_a_node_only_for_what_it_asks():
    agent = pod("agent", cpu=1, tolerations=[{"operator": "Exists"}])
    both = node("up", gpus=8), node("down", gpus=8, taints=["maintenance=true"])
    sim = simulate(
        both,
        queue("a"),
        queue("b", guarantee=amounts(gpus=3), deserved=amounts(gpus=3)),
        agent,
        elastic("a", 9),
    )
    assert sim.running("a") == 5


def test_what_runs_on_a_cordoned_node_still_counts_and_nothing_is_reclaimed_for_it():
    sim = cluster(node("n1", gpus=4), queue("a"), queue("b"), config=RECLAIM)
    sim.start(elastic("a", 4))
    sim.patch(Node, "n1", {"spec": {"unschedulable": True}})
    sim.submit(node("n2", gpus=4), elastic("b", 8)).run()
    assert (sim.running("a"), sim.running("b"), sim.evicted()) == (4, 4, [])


def test_room_that_comes_back_is_given_out():
    queues = queue("a"), queue("b", guarantee=amounts(gpus=4), deserved=amounts(gpus=4))
    sim = cluster(node("n1", gpus=4), node("n2", gpus=4, unschedulable=True), queues)
    sim.start(elastic("a", 8))
    assert sim.running("a") == 0
    assert "guaranteed to queue b" in sim.reason("a")
    sim.patch(Node, "n2", {"spec": {"unschedulable": False}}).run()
    assert sim.running("a") == 4


def test_shares_follow_another_schedulers_pods_as_they_come_and_go():
    theirs = pod("theirs", node="n1", gpus=4, schedulerName="default-scheduler", run_for=200)
    teams = queue("a"), queue("b"), elastic("a", 8), singles("b", 8, at=10)
    sim = simulate(node("n1", gpus=8), theirs, teams, config=RECLAIM)
    assert (sim.running("a", at=150), running_in(sim, "b", at=150)) == (2, 2)
    assert (sim.running("a"), running_in(sim, "b")) == (4, 4)

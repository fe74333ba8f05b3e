import pytest

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from tests.builders import (
    amounts,
    cluster,
    config,
    job,
    node,
    nodes,
    pod,
    pod_group,
    queue,
    simulate,
    task,
)

PREEMPTING = DEFAULT_CONFIG.replace("allocate,", "allocate, preempt, reclaim,")


def declaring(name, gpus, **rest):
    return pod_group(name, 2, minResources=amounts(gpus=gpus), **rest)


def phase(sim, name):
    return sim.get(PodGroup, name).status.phase


@pytest.mark.parametrize("their_queue", ["default", "other"])
@pytest.mark.parametrize(
    ("scarce", "wanting", "newcomer"),
    [
        pytest.param({"labels": {"zone": "a"}}, {"nodeSelector": {"zone": "a"}}, {}, id="a zone"),
        pytest.param({}, {}, {"tolerations": [{"operator": "Exists"}]}, id="a tainted pool"),
    ],
)
def test_a_backlog_for_some_nodes_leaves_the_others_open(scarce, wanting, newcomer, their_queue):
    idle = node("idle", gpus=8, taints=["pool=x:NoSchedule"] if newcomer else [])
    backlog = [job(f"b{n}", gpus=2, queue=their_queue, **wanting) for n in range(20)]
    late = job("late", gpus=8, at=10, **newcomer)
    sim = simulate(queue("other"), node("scarce", gpus=8, **scarce), idle, backlog, late)
    assert sim.started("late") == 10


def test_a_backlog_that_cannot_use_scattered_gpus_does_not_keep_them_from_a_small_job():
    services = [pod(f"s{n}", node=f"n{n}", gpus=4, restartPolicy="Always") for n in (1, 2, 3, 4)]
    backlog = [job(f"b{n}", gpus=8) for n in range(5)]
    sim = simulate(nodes(4, gpus=8), services, backlog, job("small", gpus=4, at=10))
    assert sim.started("small") == 10


def test_overcommit_bounds_the_pods_that_a_backlog_creates():
    sim = simulate(nodes(5, gpus=2), [job(f"j{n}", gpus=1) for n in range(30)])
    assert len(sim.names(Pod)) == 12


def test_without_overcommit_a_backlog_is_bounded_by_the_clusters_size():
    sim = simulate(nodes(5, gpus=2), [job(f"j{n}", gpus=1) for n in range(30)], config=config())
    assert len(sim.names(Pod)) == 20


def test_without_overcommit_groups_cannot_declare_more_than_the_cluster_together():
    sim = simulate(node("n1", gpus=8), declaring("a", 6), declaring("b", 6), config=config())
    assert (phase(sim, "a"), phase(sim, "b")) == ("Inqueue", "Pending")


def test_a_gang_that_lost_a_pod_for_good_keeps_no_quota_from_others():
    sim = cluster(node("n1", gpus=8), queue("team", capability=amounts(gpus=8)))
    tasks = [task("a", gpus=4, run_for=5, exit_code=1), task("b", gpus=4)]
    sim.submit(job("doomed", *tasks, queue="team"), job("next", gpus=8, queue="team", at=100))
    sim.run(10)
    sim.delete(Pod, "doomed-b-0")
    sim.run(200)
    assert sim.started("next") == 100


def test_a_job_that_never_fitted_starts_when_a_node_joins():
    sim = simulate(node("n1", gpus=4), job("j", gpus=8), node("large", gpus=8, at=100))
    assert sim.started("j") == 100


def test_groups_with_no_pods_are_admitted_in_turn_within_their_queues_capability():
    team = queue("team", capability=amounts(gpus=8))
    first = declaring("first", 8, queue="team", delete_at=100)
    sim = cluster(nodes(4, gpus=8), team, first, declaring("second", 8, queue="team"))
    sim.run(50)
    assert (phase(sim, "first"), phase(sim, "second")) == ("Inqueue", "Pending")
    sim.run(101)
    assert phase(sim, "second") == "Inqueue"


@pytest.mark.parametrize(("priority", "expected"), [(9, "Inqueue"), (1, "Pending")])
def test_a_group_with_no_pods_is_admitted_to_a_full_cluster_if_it_outranks(priority, expected):
    sim = cluster(node("n1", gpus=8), config=PREEMPTING)
    sim.start(job("running", gpus=8, priority=1))
    sim.start(declaring("g", 8, priority=priority))
    assert phase(sim, "g") == expected


def test_a_group_with_no_pods_is_admitted_once_its_waiting_time_is_up():
    sim = cluster(node("n1", gpus=8), job("running", gpus=6))
    sim.submit(declaring("g", 8, at=1, annotations={"sla-waiting-time": "1m"}))
    sim.run(60)
    assert phase(sim, "g") == "Pending"
    sim.run(62)
    assert phase(sim, "g") == "Inqueue"


@pytest.mark.parametrize("other_queue", [False, True], ids=["preempt", "reclaim"])
def test_a_job_that_could_start_by_evicting_is_not_stopped_at_enqueue(other_queue):
    team = queue("team", capability=amounts(gpus=8))
    fillers = [job(f"f{n}", gpus=1, priority=1, queue="team") for n in range(8)]
    claimant = job(
        "c", pods=4, gpus=1, priority=9, queue="default" if other_queue else "team", at=9
    )
    sim = simulate(node("n1", gpus=8), team, fillers, claimant, config=PREEMPTING)
    assert (sim.started("c"), len(sim.evicted())) == (39, 4)

"""Groups whose pods go, whose PodGroup goes, or that lose a member."""

import pytest

from lahar.api import batch
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from tests.builders import (
    NEVER,
    amounts,
    cluster,
    config,
    gang,
    job,
    node,
    nodes,
    pod,
    pod_group,
    queue,
    simulate,
)

TEAM = queue("team", capability=amounts(gpus=8))
RESTART = [{"event": "PodEvicted", "action": "RestartJob"}]
FAULTY = {"spec": {"taints": [{"key": "faulty", "effect": "NoExecute"}]}}


def operators_group(**options):
    group = pod_group("g", 2, queue="team", minResources=amounts(gpus=8))
    return [group, *(pod(f"g-{n}", group="g", gpus=4, **options) for n in range(2))]


@pytest.mark.parametrize("write_status", [True, False])
@pytest.mark.parametrize("restart", [False, True], ids=["", "after a restart"])
@pytest.mark.parametrize(
    "fate",
    [
        pytest.param({"run_for": 10}, id="finished"),
        pytest.param({}, id="suspended while running"),
        pytest.param({"schedulingGates": [{"name": "wait"}]}, id="never ran"),
    ],
)
def test_a_group_whose_pods_are_gone_is_charged_nothing(fate, restart, write_status):
    sim = cluster(
        node("n1", gpus=16), TEAM, operators_group(delete_at=50, **fate), write_status=write_status
    )
    sim.run(100)
    if restart:
        sim.restart_scheduler()
    sim.submit(job("next", gpus=8, queue="team", run_for=50)).run(120)
    assert sim.started("next") == 100
    assert sim.get(PodGroup, "g").status.phase != "Pending"

    sim.submit([pod(f"again-{n}", group="g", gpus=4) for n in range(2)]).run()
    assert sim.started("again-0") == 150


def test_a_new_group_with_no_pods_is_still_charged_after_a_restart():
    sim = cluster(node("n1", gpus=16), TEAM, operators_group()[0]).run(100)
    sim.restart_scheduler().submit(job("next", gpus=8, queue="team")).run()
    assert sim.started("next") == NEVER


@pytest.mark.parametrize("restart", [False, True], ids=["", "after a restart"])
def test_the_pods_of_a_deleted_job_count_against_the_parent_queue_until_they_go(restart):
    tree = [TEAM, queue("a", parent="team"), queue("b", parent="team")]
    old = job("old", gpus=8, queue="a", delete_at=10, terminationGracePeriodSeconds=200)
    nested = config("enqueue, allocate", "gang", [{"name": "capacity", "enableHierarchy": True}])
    sim = cluster(node("n1", gpus=16), tree, old, job("new", gpus=8, queue="b"), config=nested)
    sim.run(50)
    if restart:
        sim.restart_scheduler()
    assert sim.run().started("new") == 210


def test_pods_that_outlive_their_group_stay_charged():
    sim = cluster(node("n1", gpus=16), TEAM, gang("g", 2, gpus=4, queue="team", run_for=300))
    sim.run(10).delete(PodGroup, "g").submit(job("next", gpus=8, queue="team")).run()
    assert sim.started("next") == 300


@pytest.mark.parametrize("holds", [True, False])
def test_a_gang_that_lost_a_member_goes_before_an_older_job(holds):
    text = config("enqueue, allocate", "priority gang", "drf predicates", allocate={"holds": holds})
    older = job("older", gpus=8, nodeSelector={"kubernetes.io/hostname": "n3"})
    sim = cluster(nodes(2, gpus=8), older, job("pair", pods=2, gpus=8, at=1), config=text).run(50)
    sim.delete(Node, "n2").submit(node("n3", gpus=8, at=400)).run()
    assert (sim.running("pair"), sim.started("older")) == (2, NEVER)


def test_a_restarting_gang_keeps_the_nodes_that_its_pods_leave_one_by_one():
    sim = cluster(nodes(3, gpus=8), pod("blocker", node="n3", gpus=8, run_for=105))
    sim.start(job("gang", pods=2, gpus=8, policies=RESTART))
    sim.submit([job(f"small{n}", gpus=8, at=10) for n in range(3)]).run(100)
    sim.patch(Node, "n1", FAULTY).run()
    assert sim.nodes("gang") == {"n2", "n3"}


def test_a_job_keeps_its_age_when_its_group_is_made_again():
    sim = cluster(node("n1", gpus=8), pod("blocker", node="n1", gpus=8, run_for=500))
    sim.start(job("older", gpus=8)).start(job("younger", gpus=8))
    sim.delete(PodGroup, next(name for name in sim.names(PodGroup) if name.startswith("older")))
    sim.run(100).restart_scheduler().run()
    assert (sim.started("older"), sim.started("younger")) == (500, NEVER)


def test_a_job_that_is_deleted_while_it_restarts_keeps_nothing():
    sim = cluster(nodes(2, gpus=8))
    sim.start(job("gang", pods=2, gpus=8, policies=RESTART)).start(job("next", gpus=8))
    sim.delete(Pod, "gang-w-0").run(40).delete(batch.Job, "gang").run()
    assert sim.started("next") <= 62
    assert [each for each in sim.scheduler.stats().jobs if each.name.startswith("gang")] == []


@pytest.mark.parametrize(
    ("started", "created", "evicted"),
    [
        pytest.param("06:00", "06:00", [], id="it has run for hours"),
        pytest.param("08:58", "08:59", [], id="the waiting pod is a replacement"),
        pytest.param("08:59", "08:58", ["g-0"], id="a crash cut its binds short"),
    ],
)
def test_a_partly_bound_gang_is_released_only_if_it_never_ran(started, created, evicted):
    def made_at(made, time):
        made["metadata"]["creationTimestamp"] = f"2026-03-02T{time}:00Z"
        return made

    status = {"phase": "Running", "startTime": f"2026-03-02T{started}:00Z"}
    sim = simulate(
        made_at(node("n1", gpus=8), "09:00"),
        pod_group("g", 2, status={"phase": "Inqueue"}),
        made_at(pod("g-0", group="g", node="n1", gpus=8, status=status), "05:00"),
        made_at(pod("g-1", group="g", gpus=8), created),
    )
    assert sim.evicted() == evicted


def test_a_group_is_unknown_only_once_its_terminating_member_is_gone():
    sim = cluster(node("n1"), gang("g", 3, cpu=1, terminationGracePeriodSeconds=100)).run(10)
    assert sim.delete(Pod, "g-0").run(100).phase("g") == "Running"
    assert sim.run(120).phase("g") == "Unknown"


@pytest.mark.parametrize(
    "name",
    [
        "requests.storage",
        "persistentvolumeclaims",
        "gold.storageclass.storage.k8s.io/requests.storage",
    ],
)
def test_what_a_group_declares_for_a_resource_quota_is_not_sought_on_nodes(name):
    group = pod_group("g", 1, minResources={"cpu": "4", name: "2"})
    sim = simulate(node("n1", cpu=4), group, job("next", cpu=4, at=5))
    assert sim.started("next") == NEVER  # the group is admitted as one that fits, and is charged

"""PodGroups for ordinary pods."""

import pytest

from lahar.api.core import Deployment
from lahar.api.pod import Pod
from lahar.api.scheduling import NetworkTopology, PodGroup
from lahar.api.writes import Patch
from lahar.controllers.manager import Controllers
from tests.builders import pod, queue, workload
from tests.controllers.support import restart, running, tap, warnings
from tests.live import eventually

GROUP_NAME = "scheduling.k8s.io/group-name"
QUEUE = "scheduling.volcano.sh/queue-name"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"


def test_a_lone_pod_gets_a_group_of_its_own_that_goes_with_it():
    marks = {"volcano.sh/preemptable": "false", "volcano.sh/network-topology-highest-tier": "2"}
    sim = running(queue("q"), pod("p", cpu=2, queue="q", priority=3, annotations=marks))

    (group,), meta = sim.all(PodGroup), sim.get(Pod, "p").metadata
    assert group.metadata.name == meta.annotations[GROUP_NAME] == f"podgroup-{meta.uid}"
    assert group.metadata.annotations == {"volcano.sh/preemptable": "false"}
    spec = group.spec
    assert (spec.min_member, spec.queue, spec.priority_class_name) == (1, "q", "priority-3")
    assert (spec.min_resources["cpu"], spec.network_topology) == ("2", NetworkTopology("hard", 2))
    assert sim.delete(Pod, "p").run().all(PodGroup) == []


@pytest.mark.parametrize("options", [{"schedulerName": "default-scheduler"}, {"group": "mine"}])
def test_other_pods_are_left_alone(options):
    assert running(pod("p", **options)).all(PodGroup) == []


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "Job"])
def test_the_pods_of_a_workload_share_a_group_of_the_size_it_names(kind):
    size = {"parallelism": 3} if kind == "Job" else {"replicas": 3}
    if kind == "StatefulSet":
        size["podManagementPolicy"] = "Parallel"
    marks = {MIN_MEMBER: "2", "volcano.sh/sla-waiting-time": "1h", "other": "x"}
    sim = running(workload(kind, "w", cpu=1, spec=size, annotations=marks))

    (group,) = sim.all(PodGroup)
    assert (group.spec.min_member, group.spec.min_resources["cpu"]) == (2, "2")
    assert group.metadata.annotations == {"volcano.sh/sla-waiting-time": "1h"}
    assert [each.metadata.annotations[GROUP_NAME] for each in sim.all(Pod)] == [
        group.metadata.name
    ] * 3


def test_the_owner_can_be_ignored():
    sim = running()
    tap(sim).connect(Controllers(inherit_owner_annotations=False))
    sim.start(workload("ReplicaSet", "w", annotations={MIN_MEMBER: "2", "volcano.sh/x": "y"}))
    (group,) = sim.all(PodGroup)
    assert (group.spec.min_member, group.metadata.annotations) == (1, {})


def test_the_group_follows_its_owners_size():
    sim = running(workload("ReplicaSet", "w", cpu=1, spec={"replicas": 3}))
    sim.start(
        workload("ReplicaSet", "w", cpu=1, spec={"replicas": 3}, annotations={MIN_MEMBER: "3"})
    )
    (group,) = sim.all(PodGroup)
    assert (group.spec.min_member, group.spec.min_resources["cpu"]) == (3, "3")


def test_a_workload_scaled_to_zero_loses_its_group_until_it_grows():
    sim = running(workload("Deployment", "w"))
    assert sim.patch(Deployment, "w", {"spec": {"replicas": 0}}).run(100).all(PodGroup) == []
    assert len(sim.patch(Deployment, "w", {"spec": {"replicas": 2}}).run(200).all(PodGroup)) == 1


def test_a_deleted_group_comes_back_while_its_pods_live():
    sim = running(pod("p"))
    (name,) = sim.names(PodGroup)
    assert sim.delete(PodGroup, name).run(10).names(PodGroup) == [name]


@pytest.mark.parametrize("size", ["many", "-1", "99999999999"])
def test_a_bad_size_is_reported_and_counts_as_one(size):
    sim = running(workload("ReplicaSet", "w", annotations={MIN_MEMBER: size}))
    assert size in warnings(sim, "w", "PodGroupError")[0]
    assert sim.all(PodGroup)[0].spec.min_member == 1


def test_a_pod_with_a_bad_topology_waits_with_an_event():
    sim = running(pod("p", annotations={"volcano.sh/network-topology-mode": "firm"}), pod("q"))
    assert "'firm' is neither hard nor soft" in warnings(sim, "p", "PodGroupError")[0]
    assert (sim.running("p"), sim.running("q")) == (0, 1)


def stateful_set(replicas=3, marks=None, **options):
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel"}
    made = workload("StatefulSet", "db", spec=spec, **options)
    made["spec"]["template"]["metadata"]["annotations"] = marks or {}
    return made


def group_patches(sim):
    return [w for w in tap(sim).writes if type(w) is Patch and w.target.kind is PodGroup]


RICH = {
    QUEUE: "q",
    "volcano.sh/preemptable": "false",
    "volcano.sh/network-topology-highest-tier": "2",
}


def test_the_group_follows_a_new_template_in_everything_and_back():
    sim = running(queue("q"), stateful_set(cpu=1))
    (first,) = sim.all(PodGroup)

    sim.submit(stateful_set(cpu=2, marks=RICH, priorityClassName="priority-5")).run(200)
    (group,) = sim.all(PodGroup)
    spec = group.spec
    assert (spec.queue, spec.priority_class_name, spec.min_resources["cpu"]) == (
        "q",
        "priority-5",
        "2",
    )
    assert spec.network_topology == NetworkTopology("hard", 2)
    assert group.metadata.annotations == {"volcano.sh/preemptable": "false"}

    (group,) = sim.submit(stateful_set(cpu=1)).run(400).all(PodGroup)
    assert (group.spec, group.metadata.annotations) == (first.spec, {})
    assert len(group_patches(sim)) == 2


def test_a_rolling_update_changes_the_group_once_whatever_dies_or_restarts():
    sim = running(queue("q"), stateful_set(cpu=1))
    sim.submit(stateful_set(cpu=2, marks=RICH)).run(40)
    sim.delete(Pod, "db-2")
    for time in range(45, 200, 10):
        restart(sim).run(time)
    assert {each.spec.containers[0].resources.limits["cpu"] for each in sim.all(Pod)} == {"2"}
    assert len(group_patches(sim)) == 1


def owned_pod(name, **options):
    made = pod(name, **options)
    owner = {"apiVersion": "example.com/v1", "kind": "Run", "name": "r", "uid": "u"}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return made


def test_any_owners_group_follows_its_newest_pod_even_when_that_has_gone():
    sim = running(owned_pod("old", cpu=1)).start(owned_pod("new", cpu=2))
    assert sim.delete(Pod, "new").run(100).all(PodGroup)[0].spec.min_resources["cpu"] == "2"


@pytest.mark.parametrize("sizes", [(1, 2), (2, 1)])
def test_pods_of_one_age_do_not_change_the_group_at_a_restart(sizes):
    sim = running(
        *(owned_pod(f"p{cpu}", cpu=cpu, queue=f"q{cpu}") for cpu in sizes), queue("q1"), queue("q2")
    )
    before = sim.all(PodGroup)[0].spec
    assert restart(sim).run(10).all(PodGroup)[0].spec == before


def test_a_group_that_went_stale_under_another_controller_is_mended_at_start():
    sim = running(stateful_set(1, cpu=1)).submit(stateful_set(1, cpu=2)).run(100)
    (name,) = sim.names(PodGroup)
    sim.patch(PodGroup, name, {"spec": {"minResources": {"cpu": "40"}, "priorityClassName": "x"}})
    spec = restart(sim).run(110).get(PodGroup, name).spec
    assert (spec.min_resources["cpu"], spec.priority_class_name) == ("2", "")


def test_a_waiting_pod_can_be_moved_to_another_queue():
    sim = running(queue("none", capability={"cpu": "1"}), queue("q"), pod("p", cpu=2, queue="none"))
    assert sim.running("p") == 0
    assert sim.patch(Pod, "p", {"metadata": {"annotations": {QUEUE: "q"}}}).run(9).running("p") == 1


def test_an_edit_of_the_group_stands_while_the_pods_say_nothing_new():
    sim = running(queue("q"), stateful_set(cpu=1))
    (name,) = sim.names(PodGroup)
    sim.patch(PodGroup, name, {"spec": {"queue": "q"}}).delete(Pod, "db-0").run(100)
    assert restart(sim).run(110).get(PodGroup, name).spec.queue == "q"


def test_a_queue_named_on_the_owner_gets_an_event():
    sim = running(queue("q"), workload("Job", "b", annotations={QUEUE: "q"}))
    assert "put it on the pod template" in warnings(sim, "b", "PodGroupError")[0]


def test_a_real_api_server_takes_the_change_and_its_undoing(cluster):
    def spec():
        groups = cluster.list(PodGroup)
        return groups[0]["spec"] if groups else {}

    cluster.create(queue("q"), owned_pod("first", cpu=40))
    cluster.run_lahar("--scheduler=false")
    first = eventually(spec)

    cluster.create(owned_pod("second", memory="1Gi", annotations=RICH))
    eventually(lambda: spec()["queue"] == "q")
    assert "cpu" not in spec()["minResources"]
    assert spec()["networkTopology"] == {"mode": "hard", "highestTierAllowed": 2}

    cluster.create(owned_pod("third", cpu=40))
    eventually(lambda: spec() == first)

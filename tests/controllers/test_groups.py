"""PodGroups for ordinary pods."""

import pytest

from lahar.api.core import Deployment
from lahar.api.pod import Pod
from lahar.api.scheduling import NetworkTopology, PodGroup
from lahar.controllers.manager import Controllers
from tests.builders import pod, queue, workload
from tests.controllers.support import running, tap, warnings

GROUP_NAME = "scheduling.k8s.io/group-name"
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

"""The simulated API server answers writes as a real one does."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import ConfigMap
from lahar.api.meta import Ref
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Bind, Create, Delete, Evict, Failure, Patch
from tests.builders import job, manifest, node, pod, pod_group, simulate


@pytest.fixture
def sim():
    """With a pod that Lahar leaves alone."""
    return simulate(node("n1"), pod("p", schedulerName="other"))


def write(sim, change):
    refusal = sim.simulation.server.write(change)
    return refusal and refusal.failure


def test_writes_to_what_is_missing_or_replaced_are_refused(sim):
    ref = sim.get(Pod, "p").ref
    assert write(sim, Delete(ref._replace(name="q"))) is Failure.NOT_FOUND
    assert write(sim, Delete(ref._replace(uid="another"))) is Failure.CONFLICT
    assert write(sim, Create(ref, pod("p"))) is Failure.ALREADY_EXISTS
    assert write(sim, Create(ref._replace(name="q"), pod("q", priority="none"))) is Failure.DENIED
    assert write(sim, Patch(ref, {"metadata": {"labels": {"a": 1}}})) is Failure.DENIED
    assert sim.names(Pod) == ["p"]


def test_a_conditional_patch_needs_the_latest_version_and_a_void_one_makes_none(sim):
    before = sim.get(Pod, "p")
    meta = {"resourceVersion": before.metadata.resource_version, "labels": {"a": "b"}}
    assert write(sim, Patch(before.ref, {"metadata": meta})) is None
    after = sim.get(Pod, "p")
    assert write(sim, Patch(before.ref, {"metadata": meta})) is Failure.CONFLICT
    assert write(sim, Patch(before.ref, {"metadata": {"labels": {"a": "b"}}})) is None
    assert sim.get(Pod, "p") is after
    assert (before.metadata.labels, after.metadata.labels) == ({}, {"a": "b"})


def test_status_changes_only_through_its_subresource(sim):
    ref = sim.get(Pod, "p").ref
    write(sim, Patch(ref, {"status": {"reason": "a"}, "metadata": {"labels": {"a": "1"}}}))
    assert sim.get(Pod, "p").status.reason == ""
    write(sim, Patch(ref, {"status": {"reason": "b"}, "spec": {"priority": 5}}, status=True))
    assert (sim.get(Pod, "p").status.reason, sim.get(Pod, "p").spec.priority) == ("b", 0)


@pytest.mark.parametrize(("strategic", "kept"), [(True, ["A", "B"]), (False, ["B"])])
def test_only_a_strategic_patch_merges_conditions(sim, strategic, kept):
    for kind in "AB":
        patch = {"status": {"conditions": [{"type": kind}]}}
        write(sim, Patch(sim.get(Pod, "p").ref, patch, status=True, strategic=strategic))
    assert [each.type for each in sim.get(Pod, "p").status.conditions] == kept


def test_a_pod_is_bound_once_with_the_annotations_of_its_binding(sim):
    ref = sim.get(Pod, "p").ref
    assert write(sim, Bind(ref, "n1", {"card": "3"}, (3,))) is None
    assert write(sim, Bind(ref, "n2")) is Failure.CONFLICT
    assert sim.get(Pod, "p").metadata.annotations == {"card": "3"}
    assert (sim.run().node("p"), sim.gpus("p")) == ("n1", {3})


def test_an_evicted_pod_keeps_its_node_for_its_grace_period():
    sim = simulate(node("n1"), pod("p", node="n1", terminationGracePeriodSeconds=7), until=10)
    write(sim, Evict(sim.get(Pod, "p").ref, "to make room"))
    [run] = sim.run().runs("p")
    assert (run.end, run.outcome, run.cause, sim.names(Pod)) == (17, "evicted", "to make room", [])


@pytest.mark.parametrize(("propagation", "jobs"), [("Background", []), ("Foreground", ["j"])])
def test_deleting_an_owner_collects_what_it_owns(propagation, jobs):
    sim = simulate(node("n1"), job("j", pods=2), until=10)
    write(sim, Delete(sim.get(Job, "j").ref, propagation))
    assert (sim.run(20).names(Job), sim.running("j")) == (jobs, 2)
    assert (sim.run().names(Job), sim.names(Pod), sim.names(PodGroup)) == ([], [], [])
    assert sim.finished("j") == 40


def test_an_object_made_for_an_owner_that_has_gone_is_collected(sim):
    owner = {"kind": "Pod", "name": "p", "uid": sim.get(Pod, "p").metadata.uid}
    sim.delete(Pod, "p")
    orphan = {"metadata": {"ownerReferences": [owner]}}
    assert write(sim, Create(Ref(ConfigMap, "default", "c"), orphan)) is None
    assert sim.run().names(ConfigMap) == []


def test_applying_again_drops_what_the_file_dropped_and_keeps_what_others_wrote():
    first = pod_group("g", 1, labels={"old": "1"}, minResources={"cpu": "1"})
    sim = simulate(node("n1"), first, pod_group("g", 2, at=10), until=5)
    uid = sim.patch(PodGroup, "g", {"metadata": {"labels": {"theirs": "1"}}}).get(PodGroup, "g").ref
    group = sim.run().get(PodGroup, "g")
    assert (group.ref, group.metadata.labels) == (uid, {"theirs": "1"})
    assert (group.spec.min_member, group.spec.min_resources) == (2, None)


def test_removing_a_gate_lets_a_pod_run():
    sim = simulate(
        node("n1"), pod("p", cpu=1, schedulingGates=[{"name": "g"}]), pod("p", cpu=1, at=9)
    )
    assert sim.started("p") == 9


def test_a_name_can_be_used_again_in_the_instant_of_its_deletion():
    sim = simulate(node("n1"), pod("p", gpus=1, delete_at=9), pod("p", run_for=1, at=9))
    assert [(row.submitted, row.finished) for row in sim.report.jobs] == [(0, 9), (9, 10)]


def test_deleting_a_namespace_deletes_what_is_in_it():
    space = manifest("v1", "Namespace", "team", delete_at=10)
    sim = simulate(node("n1"), job("team/a"), job("b"), space)
    assert (sim.finished("team/a"), sim.running("b")) == (40, 1)

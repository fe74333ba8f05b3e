"""What fault seeds have found, each in its smallest form."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.storage import PersistentVolumeClaim
from lahar.api.writes import Bind, Create, Failure, Refusal
from lahar.sim.apiserver.link import Link
from tests.builders import GPU, cluster, gang, job, node, nodes, pod, task
from tests.storage import claim, claim_spec, storage_class


@pytest.mark.parametrize("first", [Failure.DENIED, Failure.UNKNOWN])
def test_a_gang_is_released_when_one_member_is_refused_again_and_again(first):
    failures = iter([first])

    class Refusing(Link):
        def carry_out(self, write, now):
            if type(write) is Bind and write.target.name == "a-1":
                self.decider.settle(write, Refusal(next(failures, Failure.DENIED), "no"), now)
                self.wake_at = now
            else:
                super().carry_out(write, now)

    members = gang("a", 2, gpus=1, terminationGracePeriodSeconds=0)
    sim = cluster(node("n1", gpus=2), members, link=Refusing)
    assert sim.run(119).running("a-0") == 1
    assert sim.run(121).evicted() == ["a-0"]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"spec": {"unschedulable": True}}, id="cordoned"),
        pytest.param({"status": {"allocatable": {GPU: "0"}}}, id="shrunk"),
        pytest.param(None, id="filled by another scheduler"),
    ],
)
def test_a_node_is_judged_again_after_the_wait_for_a_volume(change):
    volumes = [{"mountPath": "/data", "volumeClaim": claim_spec("slow")}]
    waiting = job("a", gpus=1, spec={"volumes": volumes})
    sim = cluster(nodes(1, gpus=1), storage_class("slow", takes="60s"), waiting).run(30)
    if change:
        sim.patch(Node, "n1", change)
    else:
        sim.submit(pod("other", node="n1", schedulerName="other", gpus=1, run_for=500))
    assert sim.run(100).attempts("a") == 0

    sim.patch(Node, "n1", {"spec": {"unschedulable": None}, "status": {"allocatable": {GPU: "2"}}})
    assert sim.run(101).running("a") == 1


def test_a_claim_that_is_replaced_while_another_is_provisioned_is_waited_for_again():
    volumes = [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in ("quick", "slow")]
    classes = storage_class("quick", takes="5s"), storage_class("slow", takes="60s")
    claims = claim("quick", "quick"), claim("slow", "slow")
    sim = cluster(nodes(1), classes, claims, pod("p", cpu=1, volumes=volumes)).run(30)
    sim.delete(PersistentVolumeClaim, "quick").submit(claim("quick", "quick"))
    assert sim.run().started("p") == 65


def test_a_partitioned_job_ends_though_pods_that_had_succeeded_are_gone():
    partitions = {"partitionPolicy": {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 2}}
    sim = cluster(nodes(1), job("j", task("w", 4, cpu=1, run_for=100, spec=partitions))).run(10)
    for name in ("j-w-0", "j-w-1", "j-w-3"):
        sim.patch(Pod, name, {"status": {"phase": "Succeeded"}}).run_for(5).delete(Pod, name)
    sim.run(50).delete(Pod, "j-w-2")
    assert sim.run(1000).get(Job, "j").status.state.phase == "Completed"


def test_a_job_whose_pod_was_denied_is_admitted_again_with_a_new_group():
    denying = True

    class Denying(Link):
        def carry_out(self, write, now):
            if denying and type(write) is Create and write.target.kind is Pod:
                self.decider.settle(write, Refusal(Failure.DENIED, "no"), now)
                self.wake_at = now
            else:
                super().carry_out(write, now)

    sim = cluster(nodes(1), job("j", cpu=1), link=Denying).run(10)
    denying = False
    (group,) = sim.names(PodGroup)
    assert sim.delete(PodGroup, group).run(100).running("j") == 1


def test_what_is_created_for_an_owner_that_is_being_deleted_goes_too():
    sim = cluster(node("n1"), job("a")).run(1)
    store, owned = sim.simulation.store, sim.manifest(Pod, "a-w-0")["metadata"]["ownerReferences"]
    store.delete(store.table(Job)["default/a"], foreground=True)
    late = pod("default/late", schedulerName="other")
    store.add(Pod, late | {"metadata": late["metadata"] | {"ownerReferences": owned}})
    assert (sim.run(100).all(Job), sim.all(Pod)) == ([], [])


def test_room_kept_for_a_refused_bind_wakes_others_when_the_gang_loses_its_last_bind():
    unanswered = []

    class Refusing(Link):
        def carry_out(self, write, now):
            if type(write) is Bind and write.target.name == "a-1":
                unanswered.append(write)
            elif type(write) is Bind and write.target.name == "a-0":
                self.decider.settle(write, Refusal(Failure.DENIED, "no"), now)
                self.wake_at = now
            else:
                super().carry_out(write, now)

    sim = cluster(
        node("n1", gpus=8, labels={"only": "here"}),
        node("n2", gpus=8),
        gang("a", 2, gpus=8),
        pod("other", gpus=8, nodeSelector={"only": "here"}, at=10),
        link=Refusing,
    ).run(20)
    assert sim.running("other") == 0
    link = sim.simulation.links[1]
    link.decider.settle(unanswered.pop(), Refusal(Failure.DENIED, "no"), sim.unix_now)
    link.wake_at = sim.unix_now
    assert sim.run(21).started("other") == 20

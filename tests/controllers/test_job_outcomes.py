"""Each pod's outcome counts exactly once, whenever the controllers stop and start."""

import math

import pytest

from lahar.api.batch import Job
from lahar.api.core import Namespace, Node
from lahar.api.kinds import decode
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.tracking import TRACKING
from lahar.api.writes import Create, Delete, Failure, Patch, Refusal
from lahar.controllers.manager import Controllers
from lahar.sim.apiserver.patches import merged, with_finalizers
from tests.builders import job, manifest, node, pod_group, task
from tests.controllers.support import (
    attempts,
    command,
    finish,
    outage,
    phase,
    policy,
    preempt,
    running,
    smuggle,
    status,
    tap,
)
from tests.controllers.test_faults import shaky
from tests.controllers.test_takeover import left_by_volcano

CLEAN_EXIT = {"lahar.dev/exit-code-on-term": "0"}


def finalizers(sim):
    return [name for each in sim.all(Pod) for name in each.metadata.finalizers]


class Watch:
    """Controllers that are shown one Job's pod event by event, with a kubelet older than 1.34."""

    def __init__(self):
        made = job("a", status={"state": {"phase": "Running"}})
        self.objects, self.version, self.now = {}, 0, 100.0
        self.controllers = Controllers()
        self.created = 0
        for each in (made, pod_group("a-a", status={"phase": "Running"})):
            self.add(each)
        self.settle()

    def add(self, made):
        meta = {"namespace": "default", "uid": made["metadata"]["name"] + "x" * self.created}
        self.objects[made["kind"]] = merged(made, {"metadata": meta})
        self.change(made["kind"], {})

    def change(self, kind, patch):
        self.version += 1
        made = merged(self.objects[kind], patch)
        self.objects[kind] = made = merged(
            made, {"metadata": {"resourceVersion": str(self.version)}}
        )
        meta = made["metadata"]
        gone = meta.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers")
        if gone:
            del self.objects[kind]
        if self.controllers:
            (self.controllers.forget if gone else self.controllers.observe)(decode(made), self.now)

    def start(self):
        self.controllers = Controllers()
        for each in self.objects.values():
            self.controllers.observe(decode(each), self.now)

    def settle(self):
        for _ in range(5 if self.controllers else 0):
            self.now += 1
            for write in self.controllers.step(self.now).writes:
                kind = write.target.kind.resource.kind
                if type(write) is Create and kind == "Pod":
                    self.created += 1
                    self.add(write.manifest | {"status": {"phase": "Running"}})
                elif type(write) is Patch and kind in ("Pod", "Job"):
                    meta = with_finalizers(self.objects[kind], write.patch.get("metadata", {}))
                    self.change(kind, write.patch | {"metadata": meta})


def deletion(at, grace):
    return {"metadata": {"deletionTimestamp": timestamp(at), "deletionGracePeriodSeconds": grace}}


def success(at):
    state = {"terminated": {"exitCode": 0, "finishedAt": timestamp(at)}}
    return {"status": {"phase": "Succeeded", "containerStatuses": [{"state": state}]}}


@pytest.mark.parametrize(
    ("stops", "starts"),
    [(math.inf, math.inf), (0, 0), (0, 1), (1, 1), (1, 2), (2, 2)],
    ids=str,
)
def test_the_events_of_a_real_kubelet_are_no_success_wherever_the_controllers_restart(
    stops, starts
):
    """They stop before the event `stops`, and start after the event `starts`."""
    watch = Watch()
    for number, event in enumerate((deletion(215, 15), success(202), deletion(221, 0))):
        if number == stops:
            watch.controllers = None
        watch.change("Pod", event)
        if number == starts:
            watch.start()
        watch.settle()
    assert (watch.objects["Job"]["status"]["state"]["phase"], watch.created) == ("Running", 2)


def test_with_an_old_kubelet_a_success_that_is_deleted_unseen_still_counts():
    watch = Watch()
    watch.controllers = None
    watch.change("Pod", success(202))
    watch.change("Pod", deletion(203, 0))
    watch.start()
    watch.settle()
    assert (watch.objects["Job"]["status"]["state"]["phase"], watch.created) == ("Completed", 1)
    assert "Pod" not in watch.objects


@pytest.mark.parametrize("down", [(0, 0), (5, 100), (20, 100), (5, 20)], ids=str)
@pytest.mark.parametrize(
    "policies", [[], [policy("PodEvicted", "RestartJob")]], ids=["none", "one"]
)
@pytest.mark.parametrize("preempted", [False, True], ids=["deleted", "preempted"])
def test_a_pod_that_exits_cleanly_when_told_to_stop_runs_again(preempted, policies, down):
    sim = running(job("a", pods=2, pod_annotations=CLEAN_EXIT, policies=policies))
    outage(sim, *down).run(10)
    (preempt(sim, "a-w-0") if preempted else sim.delete(Pod, "a-w-0")).run(300)
    assert (phase(sim), status(sim).succeeded, sim.running("a")) == ("Running", 0, 2)
    assert attempts(sim, "a-w-0", "a-w-1") == [2, 2 if policies else 1]
    assert status(sim).retry_count == int(bool(policies) and not preempted)
    assert sim.all(PodGroup)[0].spec.min_member == 2


def test_a_pod_that_exits_cleanly_when_its_job_is_suspended_runs_again():
    sim = running(job("a", pod_annotations=CLEAN_EXIT)).start(command("AbortJob"))
    outage(sim, 10, 100).submit(command("ResumeJob", at=150)).run(300)
    assert (phase(sim), sim.attempts("a")) == ("Running", 2)


@pytest.mark.parametrize(
    ("exit_code", "policies", "outcome"),
    [
        (0, [policy("PodEvicted", "AbortJob")], "Completed"),
        (3, [], "Failed"),
        (
            3,
            [policy("PodEvicted", "AbortJob"), {"exitCode": 3, "action": "TerminateJob"}],
            "Terminated",
        ),
    ],
)
def test_a_pod_that_ends_and_is_deleted_in_an_outage_counts(exit_code, policies, outcome):
    sim = running(job("a", run_for=20, exit_code=exit_code, policies=policies))
    outage(sim, 10, 100).run(30).delete(Pod, "a-w-0").run()
    assert (phase(sim), sim.attempts("a"), sim.all(Pod)) == (outcome, 1, [])


def test_a_pod_is_kept_until_its_success_is_stored():
    sim = running(job("a", task("quick", run_for=10), task("slow"))).run(5)
    tap(sim).refuse = lambda write: write.target.kind is Job and Refusal(Failure.UNKNOWN, "")
    assert "a-quick-0" in sim.run(20).delete(Pod, "a-quick-0").run(100).names(Pod)
    tap(sim).refuse = lambda write: None
    assert (sim.run(200).names(Pod), status(sim).succeeded) == (["a-slow-0"], 1)


def test_a_success_that_just_beats_a_suspension_stands():
    sim = running(job("a", pods=2))

    def succeed_first(write):
        if type(write) is Delete and write.target.name == "a-w-0":
            finish(sim, "a-w-0")

    tap(sim).refuse = succeed_first
    sim.submit(command("AbortJob"), command("ResumeJob", at=100)).run(200)
    assert attempts(sim, "a-w-0", "a-w-1") == [1, 2]


@pytest.mark.parametrize("seed", range(8))
def test_no_success_runs_twice_though_pods_are_cleared_away_at_once_and_controllers_crash(seed):
    sim = shaky(seed, job("a", *(task(f"t{n}", 2, run_for=3 + 2 * n) for n in range(6))))
    store, clock = sim.simulation.store, sim.simulation.clock
    store.watch(Pod, lambda entry: entry.obj.finished and clock.soon(lambda: store.delete(entry)))
    assert (phase(sim.run()), sim.attempts("a"), sim.all(Pod)) == ("Completed", 12, [])


def test_only_pods_that_have_yet_to_end_have_the_finalizer():
    sim = running(job("a", task("x", run_for=5), task("y", run_for=5, exit_code=1), task("z"))).run(
        9
    )
    assert [each.metadata.finalizers for each in sim.all(Pod)] == [(), (), (TRACKING,)]


@pytest.mark.parametrize("down", [(0, 0), (5, 100)], ids=["steady", "in an outage"])
@pytest.mark.parametrize("what", ["job", "foreground", "namespace", "namesake"])
def test_no_pod_outlives_its_job(what, down):
    space = manifest("v1", "Namespace", "default")
    sim = outage(running(space, job("a", pods=2)), *down).run(10)
    before = {each.metadata.uid for each in sim.all(Pod)}
    if what == "foreground":
        sim.simulation.server.write(Delete(sim.get(Job, "a").ref, "Foreground"))
    else:
        sim.delete(*((Namespace, "default") if what == "namespace" else (Job, "a")))
    sim.submit([job("a", pods=2)] * (what == "namesake")).run(300)
    assert before.isdisjoint(each.metadata.uid for each in sim.all(Pod))
    assert sim.names(Job) == ["a"] * (what == "namesake")


def test_an_orphaned_pod_loses_the_finalizer_and_keeps_those_of_others():
    sim = running(job("a"))
    edit = {"ownerReferences": None, "finalizers": ["example.com/own", TRACKING]}
    sim.patch(Pod, "a-w-0", {"metadata": edit}).run(10)
    assert finalizers(sim) == ["example.com/own"]


def test_a_forced_deletion_takes_effect_at_once():
    sim = running(job("a", policies=[policy("PodFailed", "AbortJob")])).run(10)
    store = sim.simulation.store
    store.delete(store.table(Pod)["default/a-w-0"], force=True)
    assert [(run.start, run.end) for run in sim.run(50).runs("a")] == [(0, 10), (10, None)]


def test_volcanos_pods_get_the_finalizer_but_one_that_is_taken_off_stays_off():
    sim = smuggle(running(), *left_by_volcano()).run(10)
    assert finalizers(sim) == [TRACKING] * 2
    sim.patch(Pod, "a-w-0", {"metadata": {"finalizers": None}}).run(500)
    assert finalizers(sim) == [TRACKING]


@pytest.mark.parametrize("how", ["preempted at once", "its node is tainted", "its node is deleted"])
def test_a_success_stands_when_the_finished_pod_is_evicted(how):
    quick = task("quick", run_for=10, nodeSelector={"a": "b"})
    spare, policies = node("n3", labels={"a": "b"}, at=5), [policy("PodEvicted", "AbortJob")]
    slow = task("slow", nodeSelector={"kubernetes.io/hostname": "n1"})
    sim = running(node("n2", labels={"a": "b"}), spare, job("a", quick, slow, policies=policies))
    sim.run(10)
    if how == "preempted at once":
        preempt(sim, "a-quick-0")
    else:
        sim.submit(node("n2", taints=["a:NoExecute"])) if "taint" in how else sim.delete(Node, "n2")
    assert (phase(sim.run(100)), status(sim).succeeded) == ("Running", 1)
    assert (sim.names(Pod), sim.attempts("a")) == (["a-slow-0"], 2)

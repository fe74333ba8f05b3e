"""Pods that a node rejects, evicts or loses."""

import random
from itertools import pairwise

import pytest

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.disruptions import DISRUPTIONS, Cause, cause_of, disruptions_of
from lahar.api.kinds import decode
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from tests.builders import cluster, job, node, nodes, pod, task
from tests.controllers.support import (
    Tap,
    attempts,
    finish,
    outage,
    phase,
    policy,
    preempt,
    restart,
    running,
    status,
    warnings,
)
from tests.controllers.test_faults import shaky


def kubelet(state, at=None, name="n1", **options):
    return node(name, annotations={"lahar.dev/kubelet": state}, at=at, **options)


def causes(sim):
    return [(each.node, each.cause) for each in disruptions_of(sim.get(Job, "a"))]


def gaps(sim):
    return [round(after.start - before.end) for before, after in pairwise(sim.runs("a"))]


@pytest.mark.parametrize("down", [(0, 0), (5, 200)], ids=["steady", "in an outage"])
@pytest.mark.parametrize("action", [None, "RestartJob", "RestartPod"])
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ([kubelet("evicting", 10), kubelet("up", 11)], Cause.EVICTED),
        ([kubelet("down", 10), kubelet("up", 30)], Cause.NODE_REBOOTED),
        ([node("n1", at=5, delete_at=10), node("n2", at=10)], Cause.NODE_LOST),
        ([node("n1", taints=["a:NoExecute"], at=10), node("n2", at=10)], Cause.TAINTED),
    ],
    ids=["evicted", "rebooted", "lost", "tainted"],
)
def test_a_disrupted_job_runs_again_and_uses_no_retry(trouble, cause, action, down):
    policies = [policy("PodFailed", action)] if action else []
    sim = running(job("a", pods=2, policies=policies, spec={"maxRetry": 1}), trouble)
    outage(sim, *down).run(500)
    assert (phase(sim), status(sim).retry_count, sim.running("a")) == ("Running", 0, 2)
    assert (sim.attempts("a"), causes(sim)) == (4, [("n1", cause)])
    [message] = warnings(sim, "a", "PodDisrupted")
    assert "node n1" in message


@pytest.mark.parametrize("policies", [[], [policy("PodFailed", "RestartJob")]], ids=["none", "one"])
def test_the_pause_after_a_rejection_grows_to_a_limit_and_outlasts_the_controllers(policies):
    sim = cluster(kubelet("rejecting"), job("a", policies=policies), link=Tap)
    for time in range(3, 1000, 50):
        restart(sim.run(time))
    assert gaps(sim)[:8] == [5, 10, 20, 40, 80, 160, 300, 300]
    assert "rejected by the kubelet of node n1 (OutOfcpu)" in warnings(sim, "a", "PodDisrupted")[0]

    sim.submit(kubelet("up", "2h")).run("3h")
    assert (phase(sim), status(sim).retry_count, len(causes(sim))) == ("Running", 0, 16)


@pytest.mark.parametrize(("after", "pauses"), [("0s", [5, 10, 20]), ("20m", [5, 5, 5])])
def test_a_pod_that_is_always_evicted_pauses_longer_unless_it_ran_for_long(after, pauses):
    sim = running(job("a", pod_annotations={"lahar.dev/evict-after": after})).run("70m")
    assert gaps(sim)[:3] == pauses
    assert sim.attempts("a") < 25


def test_the_loss_of_many_nodes_is_one_step_of_the_pause():
    fleet = nodes(20, cpu=2)
    pressed = [kubelet("evicting", 10, f"n{n}", cpu=2) for n in range(1, 21)]
    sim = cluster(fleet, pressed, nodes(20, cpu=2, at=11), job("a", pods=40, cpu=1)).run(100)
    assert ({run.start for run in sim.runs("a")}, len(causes(sim))) == ({0, 15}, 16)


@pytest.mark.parametrize(
    ("event", "outcome"), [("PodFailed", "Aborted"), ("PodEvicted", "Running")]
)
def test_a_kubelets_eviction_is_a_failure_to_the_policies(event, outcome):
    trouble = kubelet("evicting", 10), kubelet("up", 11)
    sim = running(job("a", policies=[policy(event, "AbortJob")]), trouble)
    assert phase(sim.run(100)) == outcome


def test_a_clean_exit_at_a_nodes_shutdown_is_no_success():
    sim = running(job("a")).run(10)
    finish(sim, "a-w-0").patch(Pod, "a-w-0", {"status": {"reason": "Terminated"}}).run(100)
    assert (phase(sim), sim.attempts("a")) == ("Running", 2)
    assert causes(sim) == [("n1", Cause.NODE_SHUTDOWN)]


def test_a_peer_that_fails_before_a_lost_node_is_given_up_uses_no_retry():
    tasks = task("x", cpu=60), task("y", cpu=60)
    gang = job("a", *tasks, policies=[policy("PodFailed", "RestartJob")])
    sim = cluster(nodes(3), gang).run(10)
    lost = sim.node("a-x-0")
    finish(sim.submit(kubelet("down", name=lost)).run(100), "a-y-0", 1).run(1000)
    assert "out-of-service" in warnings(sim, "a", "PodDisrupted")[0]

    sim.delete(Node, lost).run(1100)
    assert (status(sim).retry_count, sim.running("a")) == (0, 2)
    assert causes(sim) == [(lost, Cause.NODE_LOST)]


def test_preemption_brings_no_pause():
    sim = preempt(running(job("a")), "a-w-0").run(100)
    assert (gaps(sim), causes(sim)) == ([0], [])


def test_a_job_fails_when_its_failed_pods_leave_no_gang_for_those_that_were_replaced():
    sim = finish(preempt(running(job("a", pods=2)), "a-w-0"), "a-w-1", 1).run()
    assert (phase(sim), sim.names(Pod)) == ("Failed", ["a-w-1"])
    assert "cannot start without them" in status(sim).state.message


def test_with_min_success_in_reach_the_others_start_without_the_failed():
    sim = running(job("a", pods=2, run_for=100, spec={"minSuccess": 1}))
    finish(preempt(sim, "a-w-0"), "a-w-1", 1).run()
    assert (phase(sim), attempts(sim, "a-w-0", "a-w-1")) == ("Completed", [2, 1])


def ended(at, reason="Error"):
    state = {"terminated": {"exitCode": 1, "reason": reason, "finishedAt": timestamp(at)}}
    return {"containerStatuses": [{"state": state}]}


def marked(reason):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
    return {"conditions": [condition | {"lastTransitionTime": timestamp(50)}]}


@pytest.mark.parametrize(
    ("shown", "deleted", "cause"),
    [
        pytest.param(ended(60, "OOMKilled"), False, None, id="its own memory limit"),
        pytest.param({"reason": "DeadlineExceeded"}, False, None, id="its own deadline"),
        pytest.param({"reason": "UnexpectedAdmissionError"}, False, Cause.REJECTED, id="no device"),
        pytest.param({"reason": "NodeAffinity"}, False, Cause.REJECTED, id="labels changed"),
        pytest.param({"reason": "Preempting"}, False, Cause.EVICTED, id="for a critical pod"),
        pytest.param(ended(60, "ContainerStatusUnknown"), False, Cause.NODE_REBOOTED, id="wiped"),
        pytest.param(ended(60, "ContainerStatusUnknown"), True, None, id="deleted unstarted"),
        pytest.param(ended(60) | marked("EvictionByEvictionAPI"), True, Cause.DRAINED, id="drain"),
        pytest.param(ended(40) | marked("EvictionByEvictionAPI"), True, None, id="failed before"),
        pytest.param(ended(60) | marked("PreemptionByScheduler"), False, None, id="a stale mark"),
    ],
)
def test_a_failed_pod_tells_whether_it_was_disrupted(shown, deleted, cause):
    failed = pod("p", node="n1", status={"phase": "Failed"} | shown)
    if deleted:
        failed["metadata"]["deletionTimestamp"] = timestamp(80)
    assert cause_of(decode(failed)) is cause


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2, "items": []}'])
def test_disruptions_that_cannot_be_read_do_not_stop_a_job(text):
    sim = running(job("a", status={"controlledResources": {DISRUPTIONS: text}}))
    assert (causes(sim), sim.running("a")) == ([], 1)


@pytest.mark.parametrize("seed", range(12))
def test_through_faults_no_disruption_uses_a_retry_or_counts_as_success(seed):
    rng = random.Random(seed)
    action = rng.choice([None, "RestartJob", "RestartTask", "RestartPod"])
    events = rng.choice([["PodFailed"], ["PodEvicted"], ["PodFailed", "PodEvicted"]])
    marks = {"lahar.dev/exit-code-on-term": rng.choice(["0", "143"])}
    options = {"run_for": 900, "annotations": marks}
    tasks = [
        task(name, 2, terminationGracePeriodSeconds=rng.choice([0, 2, 30]), **options)
        for name in "xy"
    ]
    policies = [{"events": events, "action": action}] if action else []
    sim = shaky(seed, job("a", *tasks, policies=policies, spec={"maxRetry": 1}))
    for _ in range(8):
        live = [p for p in sim.run_for(rng.choice([1, 7, 60])).all(Pod) if p.spec.node_name]
        live = [each.metadata.name for each in live if not (each.finished or each.terminating)]
        trouble = rng.choice(["preempt", "preempt", "evicting", "rejecting", "down"])
        if trouble == "preempt":
            preempt(sim, *rng.sample(live, min(len(live), 2)))
        else:
            sim.submit(kubelet(trouble), kubelet("up", sim.now + 10))
    sim.run()
    assert (phase(sim), status(sim).retry_count) == ("Completed", 0)
    last = {run.pod: run for run in sim.runs("a")}.values()
    assert [(run.outcome, run.end - run.start > 899) for run in last] == [("succeeded", True)] * 4
    assert not any(each.metadata.finalizers for each in sim.all(Pod))

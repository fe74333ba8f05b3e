"""Only a Job's own failures use up its retries."""

import pytest

from lahar.api.pod import Pod
from tests.builders import job, task
from tests.controllers.support import (
    attempts,
    command,
    finish,
    outage,
    phase,
    policy,
    preempt,
    restart,
    running,
    status,
)

actions = pytest.mark.parametrize("action", ["RestartJob", "RestartTask", "RestartPod"])


@actions
@pytest.mark.parametrize("crash", [False, True], ids=["steady", "restarted"])
def test_preemption_uses_no_retry_and_failures_still_do(action, crash):
    policies = [{"events": ["PodEvicted", "PodFailed"], "action": action}]
    sim = running(job("a", pods=2, policies=policies))
    for _ in range(4):
        preempt(sim, "a-w-0").run_for(10)
        (restart(sim) if crash else sim).run_for(100)
    assert (status(sim).retry_count, sim.running("a")) == (0, 2)
    assert attempts(sim, "a-w-0", "a-w-1") == [5, 1 if action == "RestartPod" else 5]

    for _ in range(3):
        assert phase(sim) == "Running"
        finish(sim, "a-w-0", 1).run_for(100)
    assert (phase(sim), status(sim).retry_count) == ("Failed", 3)


def test_a_pod_that_fails_because_its_peer_is_preempted_uses_no_retry():
    sim = running(job("a", pods=2, policies=[policy("PodFailed", "RestartJob")]))
    finish(preempt(sim, "a-w-0").run_for(2), "a-w-1", 1).run_for(100)
    assert (status(sim).retry_count, sim.attempts("a"), sim.running("a")) == (0, 4, 2)


def test_a_preemption_excuses_no_failure_of_a_pod_that_it_does_not_concern():
    bad = task("bad", run_for=5, exit_code=1, policies=[policy("PodFailed", "RestartPod")])
    sim = running(job("a", bad, task("spare", minimum=0, terminationGracePeriodSeconds=900)))
    assert phase(preempt(sim, "a-spare-0").run(600)) == "Failed"


def test_a_preemption_excuses_nothing_once_the_pod_runs_again():
    own = [policy("PodFailed", "RestartJob")]
    sim = running(job("a", task("x", policies=own), task("y")))
    finish(preempt(sim, "a-y-0").run_for(100), "a-x-0", 1).run_for(100)
    assert status(sim).retry_count == 1


@pytest.mark.parametrize("orders", [["AbortJob", "ResumeJob"], ["RestartJob"]])
def test_commands_use_no_retry(orders):
    sim = running(job("a", spec={"maxRetry": 1}))
    for order in orders * 4:
        sim.submit(command(order)).run_for(50)
    assert (phase(sim), status(sim).retry_count, sim.attempts("a")) == ("Running", 0, 5)


@pytest.mark.parametrize("code", ["0", "143"])
@pytest.mark.parametrize(
    ("stops", "generation"),
    [
        pytest.param(5, {}, id="unseen"),
        pytest.param(20, {"observedGeneration": None}, id="old kubelet"),
    ],
)
def test_an_eviction_that_is_sent_again_after_the_pod_has_stopped_is_still_one(
    stops, generation, code
):
    marks, policies = {"lahar.dev/exit-code-on-term": code}, [policy("PodEvicted", "RestartPod")]
    sim = running(job("a", pod_annotations=marks, policies=policies, spec={"maxRetry": 1}))
    preempt(outage(sim, stops, 100).run(10), "a-w-0").run(50)
    preempt(sim, "a-w-0").patch(Pod, "a-w-0", {"status": generation}).run(200)
    assert (phase(sim), status(sim).retry_count, sim.attempts("a")) == ("Running", 0, 2)

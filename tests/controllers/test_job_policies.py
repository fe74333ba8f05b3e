"""Policies and Commands."""

import pytest

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Delete, Failure, Refusal
from tests.builders import job, node, task
from tests.controllers.support import (
    attempts,
    command,
    finish,
    phase,
    policy,
    restart,
    running,
    status,
    tap,
    warnings,
)

crashes = pytest.mark.parametrize("crash", [False, True], ids=["steady", "restarted"])


@pytest.mark.parametrize(
    ("action", "runs", "same_group"),
    [
        ("RestartJob", [2, 2, 2, 2, 2], False),
        ("RestartTask", [2, 2, 2, 2, 1], True),
        ("RestartPartition", [1, 1, 2, 2, 1], True),
        ("RestartPod", [1, 1, 1, 2, 1], True),
    ],
)
def test_a_restart_replaces_just_its_scope_and_sets_off_no_policy(action, runs, same_group):
    partitions = {"partitionPolicy": {"totalPartitions": 2, "partitionSize": 2}}
    policies = [policy("PodFailed", action), policy("PodEvicted", "TerminateJob")]
    sim = running(job("a", task("w", 4, spec=partitions), task("x"), policies=policies))
    (group,) = sim.all(PodGroup)

    finish(sim, "a-w-3", 1).run(100)

    assert attempts(sim, "a-w-0", "a-w-1", "a-w-2", "a-w-3", "a-x-0") == runs
    assert (phase(sim), status(sim).retry_count, sim.running("a")) == ("Running", 1, 5)
    assert (sim.all(PodGroup)[0].metadata.uid == group.metadata.uid) == same_group


@pytest.mark.parametrize(
    ("action", "stopping", "stopped"),
    [
        ("AbortJob", "Aborting", "Aborted"),
        ("TerminateJob", "Terminating", "Terminated"),
        ("CompleteJob", "Completing", "Completed"),
    ],
)
def test_a_stop_waits_for_live_pods_and_keeps_finished_ones(action, stopping, stopped):
    sim = running(job("a", pods=2, policies=[policy("PodFailed", action)]))
    finish(sim, "a-w-0", 1).run(10)
    assert (phase(sim), status(sim).terminating, sim.all(PodGroup)) == (stopping, 1, [])
    sim.run()
    assert (phase(sim), sim.names(Pod), status(sim).failed) == (stopped, ["a-w-0"], 1)
    assert (status(sim).terminating, status(sim).version) == (0, 1)


@pytest.mark.parametrize(
    ("own", "exit_code", "outcome"),
    [
        pytest.param([], 1, "Terminated", id="the job's policy applies to every task"),
        pytest.param([policy("*", "AbortJob")], 1, "Aborted", id="the task's goes first"),
        pytest.param([{"exitCode": 3, "action": "AbortJob"}], 3, "Aborted", id="by exit code"),
        pytest.param([{"exitCode": 3, "action": "AbortJob"}], 4, "Terminated", id="another code"),
    ],
)
def test_the_first_matching_policy_wins(own, exit_code, outcome):
    policies = [policy("PodFailed", "TerminateJob")]
    sim = running(job("a", task("w", 2, policies=own), policies=policies))
    assert phase(finish(sim, "a-w-0", exit_code).run()) == outcome


@pytest.mark.parametrize("action", ["RestartJob", "RestartPod"])
def test_the_last_retry_fails_the_job_and_keeps_the_evidence(action):
    policies = [policy("PodFailed", action)]
    sim = running(job("a", task("bad", run_for=5, exit_code=1), task("good"), policies=policies))
    sim.run()
    assert (phase(sim), status(sim).retry_count, status(sim).failed) == ("Failed", 3, 1)
    assert (sim.attempts("a-bad-0"), sim.names(Pod)) == (3, ["a-bad-0"])


def test_pods_that_fail_together_cost_one_retry():
    sim = running(job("a", pods=3, policies=[policy("PodFailed", "RestartJob")]))
    for index in range(3):
        finish(sim, f"a-w-{index}", 1)
    assert (status(sim.run(100)).retry_count, sim.running("a")) == (1, 3)


@crashes
def test_an_eviction_is_noticed_even_by_the_next_controller(crash):
    sim = running(job("a", pods=2, policies=[policy("PodEvicted", "AbortJob")])).run(5)
    sim.simulation.store.remove(sim.simulation.store.table(Pod)["default/a-w-0"])
    if crash:
        restart(sim)
    assert (phase(sim.run()), sim.attempts("a")) == ("Aborted", 2)


def test_an_evicted_pod_that_the_kubelet_fails_counts_as_evicted():
    policies = [policy("PodFailed", "TerminateJob"), policy("PodEvicted", "AbortJob")]
    sim = running(job("a", policies=policies)).delete(Pod, "a-w-0")
    assert phase(finish(sim, "a-w-0", 137).run()) == "Aborted"


def test_clearing_away_a_succeeded_pod_or_scaling_down_is_no_eviction():
    policies = [policy("PodEvicted", "TerminateJob")]
    sim = running(job("a", pods=3, minimum=1, policies=policies))
    finish(sim, "a-w-0").run(5).delete(Pod, "a-w-0")
    sim.submit(job("a", pods=2, minimum=1, policies=policies)).run(100)
    assert (phase(sim), sim.names(Pod)) == ("Running", ["a-w-1"])


def test_containers_that_keep_crashing_fail_their_task():
    crashing = task("w", 2, run_for=1, exit_code=1, restartPolicy="OnFailure", spec={"maxRetry": 4})
    sim = running(job("a", crashing, policies=[policy("TaskFailed", "TerminateJob")]))
    assert phase(sim.run(25)) == "Running"  # each has restarted once
    assert phase(sim.run(100)) == "Terminated"


def test_a_broken_gang_sets_off_the_unknown_policy_after_a_restart_too():
    sim = running(job("a", pods=2, policies=[policy("Unknown", "RestartJob")]))
    for retries in (1, 2):
        sim.patch(PodGroup, sim.all(PodGroup)[0].key, {"status": {"phase": "Unknown"}})
        assert (status(sim.run_for(60)).retry_count, sim.running("a")) == (retries, 2)


@crashes
def test_a_timeout_delays_the_action(crash):
    sim = running(job("a", policies=[policy("PodFailed", "RestartPod", timeout="1m")])).run(10)
    finish(sim, "a-w-0", 1).run(40)
    if crash:
        restart(sim)
    assert [run.start for run in sim.run(100).runs("a")] == [0, 70]


@crashes
@pytest.mark.parametrize(("room_at", "outcome"), [(50, "Running"), (200, "Aborted")])
def test_an_eviction_timer_runs_until_the_pod_runs_again(crash, room_at, outcome):
    policies = [policy("PodEvicted", "AbortJob", timeout="1m")]
    first, second = node("x", labels={"a": "b"}), node("y", labels={"a": "b"}, at=room_at)
    sim = running(first, second, job("a", nodeSelector={"a": "b"}, policies=policies)).run(10)
    sim.delete(Node, "x").run(40)
    if crash:
        restart(sim)
    assert phase(sim.run(69)) not in ("Aborting", "Aborted")
    assert phase(sim.run(71)) == outcome


@pytest.mark.parametrize(
    ("timeout", "room_at", "outcome"),
    [
        pytest.param({"timeout": "1m"}, 50, "Running", id="it runs in time"),
        pytest.param({"timeout": "1m"}, 200, "Aborted", id="it waits too long"),
        pytest.param({}, 200, "Running", id="without a timeout, pending is no event"),
    ],
)
def test_a_pod_may_be_pending_until_its_timeout(timeout, room_at, outcome):
    policies = [policy("PodPending", "AbortJob", **timeout)]
    tasks = task("x"), task("y", nodeSelector={"a": "b"})
    late = node("late", labels={"a": "b"}, at=room_at)
    sim = running(late, job("a", *tasks, minimum=1, policies=policies)).run(30)
    assert phase(restart(sim).run(300)) == outcome


def test_resuming_runs_all_that_has_not_succeeded():
    sim = running(job("a", pods=3, policies=[policy("PodFailed", "AbortJob")]))
    finish(finish(sim, "a-w-0").run(5), "a-w-1", 1).run(100)
    sim.submit(command("ResumeJob")).run(200)
    assert attempts(sim, "a-w-0", "a-w-1", "a-w-2") == [1, 2, 2]
    assert (phase(sim), status(sim).retry_count, sim.all(Command)) == ("Running", 0, [])


@pytest.mark.parametrize("action", ["AbortJob", "RestartJob"])
def test_the_write_that_stops_pods_counts_them_as_terminating(action):
    sim = running(job("a", pods=3, minimum=2)).run(5)
    finish(sim, "a-w-0").run(10)
    shown = []
    sim.simulation.store.watch(Job, lambda entry: shown.append(entry.obj.status))
    sim.submit(command(action)).run(11)
    kept = int(action == "AbortJob")
    assert shown[0].state.phase in ("Aborting", "Restarting")
    assert (shown[0].running, shown[0].terminating, shown[0].succeeded) == (0, 3 - kept, kept)
    assert not any("Running" in each.phase for each in shown[0].task_status_count.values())


def test_commands_are_obeyed_in_order():
    sim = running(job("a")).submit(command("AbortJob"), command("ResumeJob")).run(100)
    assert (phase(sim), sim.attempts("a"), sim.all(Command)) == ("Running", 2, [])


def test_a_command_is_obeyed_once_though_it_outlives_the_controller():
    sim = running(job("a"))
    tap(sim).refuse = lambda write: (
        isinstance(write, Delete) and write.target.kind is Command and Refusal(Failure.UNKNOWN, "")
    )
    restart(sim.submit(command("RestartJob")).run(100)).run(200)
    tap(sim).refuse = lambda write: None
    assert (sim.run(300).attempts("a"), sim.all(Command)) == (2, [])


@pytest.mark.parametrize(
    ("useless", "about", "says"),
    [
        (command("ResumeJob"), "a", "does not apply to a Job that is Running"),
        (command("Explode"), "a", "'Explode' does not apply"),
        (command("AbortJob", "b"), "abortjob-b", "Job default/b does not exist"),
        (command("AbortJob", kind="Pod"), "abortjob-a", "must be a Volcano Job or Queue"),
    ],
)
def test_a_useless_command_is_dropped_with_a_warning(useless, about, says):
    sim = running(job("a")).submit(useless).run(100)
    assert (phase(sim), sim.all(Command)) == ("Running", [])
    assert says in warnings(sim, about, "CommandIgnored")[0]


def test_a_command_for_a_deleted_job_spares_its_namesake():
    sim = running(job("a"))
    uid = sim.get(Job, "a").metadata.uid
    sim.delete(Job, "a").start(command("AbortJob", uid=uid)).submit(job("a")).run(100)
    assert (phase(sim), sim.running("a"), sim.all(Command)) == ("Running", 1, [])

"""Waits, lost work and failures are counted in full, and no starved queue looks better."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lahar.api.errors import InputError
from lahar.sim.results.comparison import compare, describe
from lahar.sim.results.figures import figures
from lahar.sim.results.recording import Recorder
from lahar.sim.results.truncation import truncated
from tests import mishaps
from tests.builders import (
    cluster,
    config,
    gang,
    job,
    manifest,
    node,
    nodes,
    pod,
    simulate,
    task,
    workload,
)
from tests.mishaps import GANG_RECLAIM, PLAIN, RECLAIM

HOUR = 3600
PREEMPTING = config("enqueue, allocate, preempt", "priority", "predicates")
EXAMPLE = Path(__file__).parents[2] / "examples" / "shared-cluster"
AT_ONCE = {"terminationGracePeriodSeconds": 0}


def spans(sim, name):
    return [(wait.start, wait.end) for wait in sim.job(name).waits]


def marks(*sims):
    """The second run's figures that are marked as better or worse."""
    table = figures([sim.report.summary for sim in sims])
    return {
        (subject, row.name): row.gain(1)
        for subject, rows in table.items()
        for row in rows
        if row.gain(1)
    }


def test_the_time_in_line_after_an_eviction_is_a_wait():
    plain, evicting = (simulate(mishaps.REQUEUE, config=each) for each in (PLAIN, GANG_RECLAIM))

    # From when its first pod has gone, until both run again.
    assert spans(evicting, "victim") == [(3 * HOUR + 30, 23 * HOUR + 60)]
    assert evicting.report.summary.waits_by_queue["a"].max == 20 * HOUR + 30
    assert marks(plain, evicting)["Mean wait", "all jobs"] == -1


def test_a_job_that_is_in_line_again_at_the_end_counts_as_waiting():
    sim = simulate(mishaps.REQUEUE, config=GANG_RECLAIM, until="5h")

    waits = sim.report.summary.waits_by_queue["a"]
    assert (sim.job("victim").outcome, waits.waiting_again) == ("waiting", 1)
    assert (waits.never_started, waits.max) == (0, 2 * HOUR - 30)


@pytest.mark.parametrize(
    ("victim", "name"),
    [
        (workload("Job", "v", gpus=8, run_for=100, **AT_ONCE), "Job/v"),
        (workload("Deployment", "v", gpus=8, **AT_ONCE), "Deployment/v"),
    ],
    ids=["batch/v1", "Deployment"],
)
def test_other_workloads_wait_for_their_replacements(victim, name):
    urgent = pod("urgent", gpus=8, priority=9, at=10, run_for=500)
    report = simulate(nodes(1, gpus=8), victim, urgent, config=PREEMPTING).report

    (row,) = (each for each in report.jobs if each.owner == name)
    assert (row.wait, report.summary.waits.failed) == (pytest.approx(500, abs=2), 0)


def test_a_gang_that_lacks_a_member_waits_but_an_elastic_job_above_its_minimum_does_not():
    def wait(minimum):
        machines = node("n1", gpus=8), node("n2", gpus=8, delete_at=100), node("n3", gpus=8, at=700)
        sim = simulate(machines, job("j", pods=2, minimum=minimum, gpus=8, run_for=1000))
        return sim.job("j").wait, sim.job("j").gpu_hours_lost

    assert wait(2) == (pytest.approx(600, abs=60), pytest.approx(8 * 100 / HOUR, abs=0.15))
    assert wait(1)[0] == 0


def test_time_suspended_is_no_wait():
    def command(action, at):
        target = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "j", "uid": ""}
        api = "bus.volcano.sh/v1alpha1"
        return manifest(api, "Command", action.lower(), at=at, action=action, target=target)

    sim = simulate(
        nodes(1, gpus=8),
        job("j", gpus=8, run_for=100, **AT_ONCE),
        [command("AbortJob", 10), command("ResumeJob", 1000)],
        job("other", gpus=8, run_for=100, at=950),
    )

    assert sim.job("j").wait == pytest.approx(50, abs=2)


def test_lost_work_includes_the_members_that_a_restart_takes_down():
    sim = simulate(mishaps.RESTART, config=RECLAIM)

    summary, lost = sim.report.summary, [run for run in sim.runs() if run.lost_at is not None]
    assert sorted(run.outcome for run in lost) == ["deleted"] * 3 + ["evicted"]
    assert all(
        "RestartJob because of PodEvicted" in r.cause for r in lost if r.outcome == "deleted"
    )
    assert summary.gpu_hours_lost == pytest.approx(160, abs=1)
    assert summary.work_by_queue["a"].gpu_hours_lost == summary.gpu_hours_lost
    assert (sim.job("train").gpu_hours_lost, summary.evictions) == (summary.gpu_hours_lost, 1)


@pytest.mark.parametrize(
    ("action", "hours", "outcome"),
    [
        pytest.param("RestartJob", 1 + 2 + 2, "completed", id="a finished member runs again"),
        pytest.param("RestartPod", 2, "completed", id="only the victim runs again"),
        pytest.param("TerminateJob", 2 + 2, "failed", id="the eviction ends the job"),
    ],
)
def test_what_is_lost_follows_the_jobs_policy(action, hours, outcome):
    sim = simulate(
        nodes(1, gpus=3),
        job(
            "j",
            task("short", gpus=1, run_for="1h"),
            task("long", 2, minimum=1, gpus=1, run_for="3h", **AT_ONCE),
            policies=[{"event": "PodEvicted", "action": action}],
        ),
        pod("urgent", gpus=2, priority=9, at="2h", run_for=60),
        config=PREEMPTING,
    )

    assert (round(sim.job("j").gpu_hours_lost, 1), sim.job("j").outcome) == (hours, outcome)


def test_work_that_its_user_ends_is_not_lost():
    sim = simulate(
        nodes(1, gpus=8),
        job("deleted", gpus=1, delete_at=600),
        job(
            "led",
            task(
                "lead",
                gpus=1,
                run_for=600,
                policies=[{"event": "TaskCompleted", "action": "CompleteJob"}],
            ),
            task("w", gpus=1),
        ),
        job("broken", gpus=1, run_for=600, exit_code=1),
    )

    assert [row.outcome for row in sim.report.jobs] == ["deleted", "completed", "failed"]
    assert (sim.report.summary.gpu_hours_lost, sim.report.summary.waits.total) == (0, 0)


def test_failures_and_jobs_that_never_started_are_counted_whatever_their_kind():
    sim = simulate(
        nodes(1, gpus=8),
        gang("group", 2, run_for=5, exit_code=1),
        workload("Job", "batch", run_for=5, exit_code=1, spec={"backoffLimit": 0}),
        job("given-up", gpus=9, delete_at=50),
        pod("too-wide", gpus=9),
        until=100,
    )

    waits = sim.report.summary.waits
    assert (waits.failed, waits.never_started, waits.waiting, waits.total) == (2, 2, 1, 150)


def test_a_starved_queue_is_never_marked_as_better():
    served, starved = (simulate(mishaps.STARVE, config=c, until="12h") for c in (RECLAIM, PLAIN))

    assert [sim.report.summary.waits_by_queue["b"].never_started for sim in (served, starved)] == [
        0,
        2,
    ]
    assert starved.report.summary.waits_by_queue["b"].mean == 0

    def about_b(found):
        return {key: gain for key, gain in found.items() if key[1] in ("queue b", "all jobs")}

    counts = [("Never started", "queue b"), ("Still waiting", "queue b")]
    assert about_b(marks(served, starved)) == dict.fromkeys(counts, -1)
    assert ("Run", "GPU-hours lost") not in marks(served, starved)
    assert about_b(marks(starved, served)) == dict.fromkeys(counts, 1)
    trials = compare({"served": served.report, "starved": starved.report}).configs
    assert [trial.starved for trial in trials] == [[], ["b"]]


def test_starving_other_jobs_does_not_shorten_a_queues_waits():
    def run(*order):
        work = {"soon": job("soon", gpus=8, at=50), "old": job("old", gpus=8)}
        work[order[0]]["spec"]["priorityClassName"] = "priority-1"
        first = pod("first", gpus=8, node="n1", run_for=100)
        return simulate(nodes(1, gpus=8), first, *work.values(), until=200)

    # The waits of all jobs add up to the same, so a lower mean is only of other jobs.
    assert ("Mean wait", "all jobs") not in marks(run("old"), run("soon"))


def test_a_killed_pod_has_failed_and_has_not_ended_early():
    plain, evicting = (simulate(mishaps.BARE, config=each) for each in (PLAIN, GANG_RECLAIM))

    change = compare({"plain": plain.report, "evicting": evicting.report}).changes[0]

    assert [describe(fate) for fate in change.fates] == [
        "starts at once, ends at 10h",
        "starts at once, evicted at 2h, never completes",
    ]
    assert marks(plain, evicting)["Failed", "queue a"] == -1


@pytest.mark.parametrize("hours", [2, 5.5, 30])
@pytest.mark.parametrize(
    ("objects", "conf"),
    [(mishaps.REQUEUE, GANG_RECLAIM), (mishaps.RESTART, RECLAIM)],
    ids=["requeue", "restart"],
)
def test_a_run_that_is_cut_afterwards_has_the_figures_of_one_that_stopped_then(
    objects, conf, hours
):
    whole = cluster(objects, config=conf).run("40h")

    cut = truncated(Recorder(whole.simulation).recording(whole.report), hours * HOUR).report.summary

    stopped = simulate(objects, config=conf, until=hours * HOUR).report.summary
    assert (cut.waits_by_queue, cut.work_by_queue) == (
        stopped.waits_by_queue,
        stopped.work_by_queue,
    )


def test_the_replay_is_over_the_same_jobs_as_the_record():
    record = '{"version": 1, "wait": 70, "outcome": "completed", "laterWait": 30, "new": 1}'
    sim = simulate(
        nodes(1, gpus=8),
        job("added", gpus=8, run_for=40),
        job("imported", gpus=8, run_for=10, annotations={"lahar.dev/recorded": record}),
    )

    summary = sim.report.summary
    assert [each.waits.mean for each in (summary.recorded, summary.replayed, summary)] == [
        100,
        40,
        20,
    ]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('{"version": 2}', "it has version 2"),
        ('{"version": 1, "wait": -1}', "wait"),
        ("[", "is not as"),
    ],
)
def test_a_damaged_record_is_refused(record, message):
    with pytest.raises(InputError, match=f"lahar.dev/recorded.*{message}"):
        simulate(job("j", annotations={"lahar.dev/recorded": record}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [["simulate"], ["compare", *[EXAMPLE / "scheduler.yaml"] * 2]],
    ids=["simulate", "compare"],
)
def test_the_report_is_written_although_nobody_reads_the_output(command, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    lahar = [sys.executable, "-c", "from lahar.cli.app import main; main()"]

    subprocess.run([*lahar, *command, EXAMPLE, "--report", tmp_path / "out.html"], stdout=writer)

    os.close(writer)
    assert (tmp_path / "out.html").read_text().rstrip().endswith("</html>")

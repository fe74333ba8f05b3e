"""The writes that a Job of one pod is spared, and the cases in which it must not be."""

from collections import Counter

import pytest

from lahar.api.batch import Job
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Failure, Patch, Refusal
from lahar.controllers.jobs.lifecycle import Lifecycle
from lahar.sim.apiserver.link import Link
from tests.builders import cluster, job, node
from tests.controllers.support import Tap, phase, restart, status, tap


def recorded(*objects):
    """A cluster, and every write of the scheduler and the controllers about `objects`."""
    writes = []

    class Recording(Link):
        def carry_out(self, write, now):
            writes.append(write)
            super().carry_out(write, now)

    sim = cluster(node("n1", cpu=2), link=Recording).run(1)
    writes.clear()
    return sim.submit(*objects), writes


def group_phases(writes):
    patches = [w for w in writes if isinstance(w, Patch) and w.target.kind is PodGroup]
    return list(dict.fromkeys(each.patch["status"]["phase"] for each in patches))


def test_a_job_of_one_pod_takes_six_writes_to_run():
    sim, writes = recorded(job("a", cpu=1))

    sim.run(600)

    assert phase(sim) == "Running"
    assert Counter(
        (type(each).__name__, each.target.kind.__name__)
        for each in writes
        if each.target.kind in (Job, PodGroup, Pod)
    ) == {
        ("Create", "PodGroup"): 1,
        ("Create", "Pod"): 1,
        ("Bind", "Pod"): 1,
        ("Event", "Pod"): 1,
        ("Patch", "PodGroup"): 1,
        ("Patch", "Job"): 1,
    }
    assert [each.status for each in status(sim).conditions] == ["Pending", "Running"]


@pytest.mark.parametrize(
    "made", [job("a", pods=2, cpu=1), job("a", pods=2, minimum=1, cpu=1), job("a", cpu=3)]
)
def test_a_gang_and_a_job_that_must_wait_show_inqueue(made):
    sim, writes = recorded(made)
    sim.run(10)
    assert group_phases(writes)[0] == "Inqueue"


def test_a_job_that_waits_soon_shows_pending():
    sim = cluster(node("n1", cpu=2), job("first", cpu=2), job("a", cpu=2, at=10)).run(12)
    assert phase(sim) == "Pending"


def test_a_job_that_no_scheduler_looks_at_shows_pending():
    sim = cluster(node("n1"), job("a", cpu=1, spec={"schedulerName": "other"})).run(7)
    assert phase(sim) == "Pending"


def test_controllers_that_lose_the_schedulers_word_still_get_the_phase():
    sim = cluster(node("n1"), job("a", cpu=1, at=10), link=Tap)
    tap(sim).refuse = lambda write: (
        Refusal(Failure.UNKNOWN, "lost") if write.target.kind is Pod else None
    )
    sim.run(11)
    tap(sim).refuse = lambda write: None

    restart(sim)

    assert phase(sim.run(45)) == "Running"


@pytest.mark.parametrize("write_status", [True, False])
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "Running"), ({"delete_at": 100}, "Running"), ({"run_for": 50}, "Completed")],
)
def test_a_simulation_reports_the_phase_whether_or_not_it_writes_it(
    write_status, options, expected
):
    sim = cluster(node("n1"), job("a", cpu=1, **options), write_status=write_status)
    assert sim.run(200).phase("a") == expected


def test_a_simulated_job_of_one_pod_is_reconciled_only_for_news(monkeypatch):
    """That is when it comes and is admitted, when its pod starts and ends, and when it is over."""
    reconcile, times = Lifecycle.reconcile, []

    def recording(self, made, pods, now):
        times.append(now)
        reconcile(self, made, pods, now)

    monkeypatch.setattr(Lifecycle, "reconcile", recording)
    sim = cluster(node("n1"), job("a", cpu=1, run_for=50), write_status=False).run(200)

    assert sim.phase("a") == "Completed"
    assert [time - times[0] for time in times] == [0, 0, 0, 50, 50]

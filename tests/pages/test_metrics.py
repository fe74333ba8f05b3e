"""Metrics that only a bug would raise, so that no run against a cluster shows them."""

from lahar.scheduler.queueing.pending import PendingQueue
from lahar.web.metrics import exposition, scheduler_metrics
from tests.builders import node, pod, simulate


def missed_wake_ups():
    work = [pod("a", gpus=8, run_for=10), pod("b", gpus=8), pod("later", cpu=1, at=400)]
    sim = simulate(node("n1", gpus=8), work, validate=False)
    lines = exposition([scheduler_metrics(sim.scheduler.stats())]).decode().splitlines()
    return dict(line.rsplit(" ", 1) for line in lines)["lahar_missed_wake_ups_total"]


def test_a_job_that_no_hint_woke_is_counted(monkeypatch):
    assert missed_wake_ups() == "0.0"
    monkeypatch.setattr(PendingQueue, "notify", lambda self, batch: None)
    assert missed_wake_ups() == "1.0"

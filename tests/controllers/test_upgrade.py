"""Jobs that commit 50d1f2a was running go on where they were.

That commit wrote the files in upgrade/, on a real API server: the objects as they were when it was
stopped, and its snapshot of them. Each pod runs for an hour. The Jobs are:

partial    One of two pods has succeeded and was deleted.
retried    One of two pods has failed once and was restarted.
timed      One of two pods has failed, and is to be restarted in 30 minutes.
suspended  One of two pods had succeeded when it was aborted.
resumed    Aborted and resumed once, which that commit counted as a retry.
waiting    Needs the whole node.
"""

from pathlib import Path

import pytest

from lahar.api.batch import Job
from lahar.api.pod import Pod
from lahar.api.tracking import TRACKING
from lahar.api.writes import Create, Delete
from lahar.sim.inputs.files import read_objects
from tests.builders import Cluster
from tests.controllers.support import Tap, attempts, command, finish, outage, preempt, status, tap

FOLDER = Path(__file__).with_name("upgrade")


@pytest.fixture(params=["objects.json", "snapshot.yaml"])
def sim(request):
    inputs = read_objects([FOLDER / request.param])
    assert not inputs.warnings
    return Cluster(inputs, link=Tap).run(60)


def test_no_pod_is_created_or_deleted_and_those_that_run_are_tracked(sim):
    assert not [w for w in tap(sim).writes if type(w) in (Create, Delete) and w.target.kind is Pod]
    tracked = [each for each in sim.all(Pod) if TRACKING in each.metadata.finalizers]
    assert tracked == [each for each in sim.all(Pod) if not each.finished]
    assert len(tracked) == 5


def test_successes_timers_and_retries_are_kept(sim):
    sim.submit(command("ResumeJob", "suspended")).run()
    assert {each.status.state.phase for each in sim.all(Job)} == {"Completed"}
    assert attempts(sim, "partial-w-0", "suspended-w-0", "suspended-w-1") == [0, 0, 1]
    assert 1780 < sim.started("timed-w-0") < 1800
    retries = {each.metadata.name: each.status.retry_count for each in sim.all(Job)}
    assert {name: n for name, n in retries.items() if n} == {"retried": 1, "resumed": 1, "timed": 1}


def test_restarts_after_the_upgrade_replace_just_their_own_pod(sim):
    finish(preempt(sim, "retried-w-0").run(100), "retried-w-1", 1).run(200)
    assert attempts(sim, "retried-w-0", "retried-w-1") == [2, 2]
    assert (status(sim, "retried").retry_count, sim.running("retried")) == (2, 2)


def test_an_old_pods_success_counts_though_it_is_deleted_in_an_outage(sim):
    outage(sim, 3000, 4000).run(3700).delete(Pod, "resumed-w-0").run()
    assert (status(sim, "resumed").state.phase, sim.attempts("resumed")) == ("Completed", 1)

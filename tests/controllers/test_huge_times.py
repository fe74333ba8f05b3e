"""No count of seconds is too large: it is honoured or refused, and never ends in a traceback."""

import pytest

from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.meta import timestamp
from tests.builders import cluster, job, manifest, node, workload


def cron(seconds):
    spec = {"schedule": "@every 1m", "startingDeadlineSeconds": seconds}
    spec["jobTemplate"] = {"spec": job("j", run_for=1)["spec"]}
    return manifest("batch.volcano.sh/v1alpha1", "CronJob", "c", spec=spec)


def tolerant(seconds):
    return job("a", tolerations=[{"operator": "Exists", "tolerationSeconds": seconds}])


@pytest.mark.parametrize(
    "seconds", [10**15, 2**63 - 1, -(10**15), 10**400, -(10**400)], ids=range(5)
)
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda n: job("a", terminationGracePeriodSeconds=n, delete_at=5), id="grace"),
        pytest.param(lambda n: job("a", activeDeadlineSeconds=n), id="deadline"),
        pytest.param(lambda n: job("a", run_for=1, spec={"ttlSecondsAfterFinished": n}), id="ttl"),
        pytest.param(lambda n: workload("Job", "a", spec={"activeDeadlineSeconds": n}), id="batch"),
        pytest.param(cron, id="cron"),
        pytest.param(tolerant, id="toleration"),
    ],
)
def test_other_work_goes_on_or_the_input_is_refused(make, seconds):
    tainted = node("n1", taints=["a:NoExecute"], at=20)
    try:
        sim = cluster(node("n1"), make(seconds), job("b", run_for=10), tainted).run(200)
        outcome = sim.get(Job, "b").status.state.phase
    except InputError as error:
        outcome = str(error)
    assert outcome == "Completed" or "Seconds" in outcome


def test_a_time_past_the_calendar_is_its_last_second():
    assert timestamp(1e15) == timestamp(float("inf")) == "9999-12-31T23:59:59Z"

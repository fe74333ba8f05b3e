"""CronJobs and their schedules. The simulated clock starts at a midnight."""

from datetime import datetime

import pytest

from lahar.api.batch import Job
from lahar.api.cron import CronJob
from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.api.schedule import parse_schedule
from tests.builders import job, manifest
from tests.controllers.support import restart, running, smuggle, warnings


def cron(schedule="* * * * *", of=None, **spec):
    template = {"metadata": {"labels": {"x": "y"}}, "spec": (of or job("j", run_for=10))["spec"]}
    spec |= {"schedule": schedule, "jobTemplate": template}
    return manifest("batch.volcano.sh/v1alpha1", "CronJob", "c", spec=spec)


def starts(sim):
    return [run.start for run in sim.runs()]


def moment(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("schedule", "zone", "now", "latest", "coming"),
    [
        ("*/15 * * * *", None, "2026-03-04T10:15Z", "2026-03-04T10:15Z", "2026-03-04T10:30Z"),
        ("@weekly", None, "2026-03-04T10:20Z", "2026-03-01T00:00Z", "2026-03-08T00:00Z"),
        (
            "0 9 ? * MON-FRI",
            "Asia/Tokyo",
            "2026-03-07T10:00Z",
            "2026-03-06T00:00Z",
            "2026-03-09T00:00Z",
        ),
        ("@every 1h30m", None, "2026-01-01T04:00Z", "2026-01-01T03:00Z", "2026-01-01T04:30Z"),
        ("0 0 */10 * MON", None, "2026-03-10T00:00Z", "2026-03-09T00:00Z", "2026-03-11T00:00Z"),
        (
            "30 2 * * *",
            "Europe/Paris",
            "2026-10-25T01:10Z",
            "2026-10-25T00:30Z",
            "2026-10-26T01:30Z",
        ),
    ],
    ids=["step", "descriptor", "zone", "every", "either day field", "once in a repeated hour"],
)
def test_the_runs_around_a_moment(schedule, zone, now, latest, coming):
    runs = parse_schedule(schedule, zone).around(moment("2026-01-01T00:00Z"), moment(now))
    assert runs == (moment(latest), moment(coming))


@pytest.mark.parametrize(
    ("schedule", "zone", "says"),
    [
        ("", None, "not five cron fields"),
        ("* * * * * *", None, "not five cron fields"),
        ("61 * * * *", None, "bad minute"),
        ("*/0 * * * *", None, "bad minute"),
        ("TZ=UTC * * * * *", None, "set timeZone"),
        ("@every often", None, "not a duration"),
        ("@daily", "Mars/Olympus", "not a zone"),
        ("@daily", "../../etc/passwd", "not a zone"),
        ("@daily", "", "not a zone"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, zone, says):
    with pytest.raises(InputError, match=says):
        parse_schedule(schedule, zone)


def test_a_run_is_named_and_marked_for_its_time():
    sim = running(cron(timeZone="Asia/Tokyo")).run(65)
    (made,), status = sim.all(Job), sim.get(CronJob, "c").status
    due = sim.unix_now - 5
    assert (made.metadata.name, made.metadata.labels) == (f"c-{due // 60:.0f}", {"x": "y"})
    stamp = made.metadata.annotations["volcano.sh/cronjob-scheduled-timestamp"]
    assert (moment(stamp), stamp[-6:]) == (due, "+09:00")
    assert [each.uid for each in status.active] == [made.metadata.uid]
    assert seconds(status.last_schedule_time) == due

    status = sim.run(75).get(CronJob, "c").status
    assert (status.active, seconds(status.last_successful_time)) == ((), due + 10)


@pytest.mark.parametrize(
    ("policy", "expected", "completed"),
    [("Allow", [60, 120, 180], 1), ("Forbid", [60, 160], 1), ("Replace", [60, 120, 180], 0)],
)
def test_a_run_that_is_due_while_the_last_is_active(policy, expected, completed):
    sim = running(cron(of=job("j", run_for=100), concurrencyPolicy=policy)).run(200)
    assert starts(sim) == expected
    assert len(sim.controllers.stats().completed_jobs) == completed


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({}, [330, 360], id="only the latest missed run starts"),
        pytest.param({"startingDeadlineSeconds": 20}, [360], id="and none past its deadline"),
    ],
)
def test_runs_missed_while_suspended(spec, expected):
    sim = running(cron(suspend=True, **spec)).run(330)
    assert starts(sim.patch(CronJob, "c", {"spec": {"suspend": False}}).run(370)) == expected


@pytest.mark.parametrize(("exit_code", "kept"), [(0, 3), (1, 1)])
def test_history_keeps_the_newest(exit_code, kept):
    sim = running(cron(of=job("j", run_for=10, exit_code=exit_code))).run(330)
    assert sim.names(Job) == [run.job.removeprefix("default/") for run in sim.runs()][-kept:]


def test_a_run_whose_job_has_gone_is_not_repeated():
    sim = running(cron(of=job("j", run_for=0, spec={"ttlSecondsAfterFinished": 0}))).run(90)
    assert (sim.all(Job), starts(restart(sim).run(150))) == ([], [60, 120])


def test_every_counts_from_creation_and_runs_at_most_once_a_minute():
    assert starts(running(cron("@every 100s")).run(350)) == [100, 200, 300]
    assert starts(running(cron("@every 25s")).run(130)) == [25, 75, 125]


def test_a_schedule_that_no_webhook_saw_gets_an_event():
    sim = smuggle(running(), cron("whenever")).run(100)
    assert "'whenever'" in warnings(sim, "c", "InvalidSchedule")[0]

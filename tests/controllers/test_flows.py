"""JobFlows and JobTemplates."""

import pytest

from lahar.api.batch import Job
from lahar.api.flow import JobFlow, JobTemplate
from tests.builders import NEVER
from tests.controllers.support import flow, job_template, restart, running, smuggle, warnings

DIAMOND = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}


def templates(**special):
    return [job_template(name, **{"run_for": 10} | special.get(name, {})) for name in DIAMOND]


def test_each_job_starts_when_all_its_targets_have_completed():
    sim = running(templates(c={"run_for": 30}), flow(DIAMOND)).run(25)
    status = sim.get(JobFlow, "f").status
    assert (status["completedJobs"], status["runningJobs"]) == (["f-a", "f-b"], ["f-c"])
    assert status["state"] == {"phase": "Running"}

    status = sim.run().get(JobFlow, "f").status
    assert [sim.started(f"f-{name}") for name in DIAMOND] == [0, 10, 10, 40]
    assert (status["state"], "runningJobs" in status) == ({"phase": "Succeed"}, False)
    history = status["jobStatusList"][0]["runningHistories"]
    assert [each["state"] for each in history] == ["Pending", "Running", "Completed"]
    assert sim.get(Job, "f-b").metadata.labels == {
        "volcano.sh/createdByJobFlow": "default.f",
        "volcano.sh/createdByJobTemplate": "default.b",
    }
    assert sim.get(JobTemplate, "b").status.job_depends_on_list == ("f-b",)


def test_after_a_failure_nothing_more_is_started_stopped_or_deleted():
    chain = DIAMOND | {"d": ["c"]}
    special = templates(b={"exit_code": 1}, c={"run_for": 30})
    sim = running(special, flow(chain, jobRetainPolicy="delete")).run()
    assert (sim.get(JobFlow, "f").phase, sim.names(Job)) == ("Failed", ["f-a", "f-b", "f-c"])
    assert (sim.phase("f-c"), sim.started("f-d")) == ("Completed", NEVER)


def test_the_jobs_can_be_deleted_after_success():
    sim = restart(running(templates(), flow(DIAMOND, jobRetainPolicy="delete")).run()).run()
    assert (sim.get(JobFlow, "f").phase, sim.all(Job), len(sim.runs())) == ("Succeed", [], 4)
    assert sim.get(JobTemplate, "a").status.job_depends_on_list == ()


def test_a_completed_job_that_has_expired_is_not_run_again():
    expiring = {name: {"spec": {"ttlSecondsAfterFinished": 0}} for name in DIAMOND}
    sim = restart(running(templates(**expiring), flow(DIAMOND)).run(15)).run()
    assert (sim.get(JobFlow, "f").phase, len(sim.runs())) == ("Succeed", 4)


def test_a_flow_waits_for_a_missing_template():
    sim = running(flow({"a": []}), job_template("a", at=50)).run(100)
    assert "JobTemplate a" in warnings(sim, "f", "MissingTemplate")[0]
    assert sim.started("f-a") == 50


@pytest.mark.parametrize(
    ("needs", "says"), [({"a": ["b"], "b": ["a"]}, "cycle"), ({"a": ["z"]}, "'z', which is not")]
)
def test_a_flow_that_could_never_finish_gets_an_event(needs, says):
    sim = smuggle(running(templates()), flow(needs)).run()
    assert says in warnings(sim, "f", "InvalidJobFlow")[0]
    assert sim.all(Job) == []

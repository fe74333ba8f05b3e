"""`explain`, `check` and the live page know reservations and the rules on queues."""

import json

import pytest

from tests.builders import job, node, queue, reservation, rules, simulate
from tests.cli.terminal import Terminal
from tests.pages.asking import ask


def given(*objects):
    return {"stdin": json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})}


def test_explain_suggests_a_limit_that_ends_before_a_reservation():
    objects = (node("n1", gpus=8), reservation("fix", start="10h", duration="1h"), job("a", gpus=8))
    found = json.loads(Terminal()("explain a -o json -f -", **given(*objects)))["jobs"]["default/a"]
    assert found["limits"][0].startswith("reservation fix keeps 1 of the nodes")
    assert found["estimatedStart"] == "2026-01-01T11:00:00Z"
    assert "time limit" in found["suggestions"][0]["description"]


@pytest.mark.parametrize(
    ("on_queue", "on_job", "cause"),
    [({"per_user": {"jobs": 0}}, {}, "rule"), ({}, {"on_hold": "true"}, "on hold")],
)
def test_a_stopped_job_is_explained_and_shown(on_queue, on_job, cause):
    work = job("a", gpus=1, queue="q", annotations=rules(**on_job))
    objects = (node("n1", gpus=8), queue("q", annotations=rules(**on_queue)), work)
    found = json.loads(Terminal()("explain a -o json -f -", **given(*objects)))["jobs"]["default/a"]
    assert (found["cause"], found["suggestions"]) == (cause, [])
    assert [row.cause for row in ask(simulate(*objects)).jobs.waiting] == [cause]


def test_check_finds_what_the_webhook_would_refuse():
    def window(name, day):
        return reservation(name, start=f"2099-01-0{day}T00:00:00Z", duration="2d", queues=["q"])

    strict = queue("q", annotations=rules(namespaces="vision", min_run_time="30min"))
    misplaced = job("a", queue="q", annotations=rules(per_user={"jobs": 1}))
    objects = (node("n1"), strict, misplaced, window("first", 1), window("second", 2))
    report = json.loads(Terminal().invoke("check -o json -", **given(*objects)).stdout)
    messages = [each["message"] for each in report["findings"]]
    causes = ("takes no jobs from", "overlaps reservation", "not a duration", "belongs on a Queue")
    assert [sum(cause in each for each in messages) for cause in causes] == [1] * len(messages)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (
            reservation("r", start="2099-01-01T00:00:00Z", duration="1d", queues=["gone"]),
            "queue 'gone' does not exist",
        ),
        (job("a", queue="q", activeDeadlineSeconds=7200), "time limit of 2h is above the 1h"),
    ],
)
def test_check_holds_objects_against_the_clusters_queues(work, cause):
    objects = (node("n1"), queue("q", annotations=rules(max_time_limit="1h")), work)
    report = json.loads(Terminal().invoke("check -o json -", **given(*objects)).stdout)
    assert [cause in each["message"] for each in report["findings"]] == [True]

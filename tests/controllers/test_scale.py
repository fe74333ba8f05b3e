"""The controllers' work is bounded for a step, and does not grow with a Job."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lahar.api.core import Secret
from lahar.api.kinds import decode
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Create
from lahar.controllers.jobs.indexes import ascending, from_text, to_text
from lahar.controllers.manager import Controllers
from tests.builders import job, pod_group
from tests.controllers.support import policy


def shown(controllers, manifest, **changes):
    meta = manifest["metadata"]
    meta = {"namespace": "default", "uid": meta["name"], "resourceVersion": "1"} | meta
    controllers.observe(decode(manifest | {"metadata": meta} | changes), 0)


def drain(controllers):
    """The writes of each step, until no more work is due."""
    steps = [controllers.step(0)]
    while steps[-1].wake_at == 0:
        steps.append(controllers.step(0))
    return [step.writes for step in steps]


def creations(writes, kind):
    return [each for each in writes if isinstance(each, Create) and each.target.kind is kind]


def started(pods):
    """Controllers with one admitted Job, and their steps up to creating all its pods."""
    controllers = Controllers()
    made = job("a", pods=pods, policies=[policy("PodEvicted", "RestartJob")])
    shown(controllers, made, status={"state": {"phase": "Running"}})
    shown(controllers, pod_group("a-a", pods), status={"phase": "Inqueue"})
    return controllers, drain(controllers)


def calls_for_one_pod_event(pods):
    controllers, steps = started(pods)
    manifests = [each.manifest for writes in steps for each in creations(writes, Pod)]
    for each in manifests:
        shown(controllers, each, status={"phase": "Running"})
    drain(controllers)
    calls = []
    sys.setprofile(lambda *event: calls.append(None))
    try:
        shown(controllers, manifests[5], status={"phase": "Succeeded"})
        drain(controllers)
    finally:
        sys.setprofile(None)
    return len(calls)


def test_a_pods_event_costs_the_same_in_a_large_job():
    assert calls_for_one_pod_event(2000) == calls_for_one_pod_event(20)


def test_a_large_job_is_created_in_order_over_several_steps():
    batches = [creations(writes, Pod) for writes in started(4500)[1]]
    assert max(map(len, batches)) <= 2000
    names = [each.target.name for batch in batches for each in batch]
    assert names == [f"a-w-{index}" for index in range(4500)]


def test_a_step_generates_at_most_one_key():
    controllers = Controllers()
    for name in "ab":
        shown(controllers, job(name, spec={"plugins": {"ssh": []}}))
    keys = [len(creations(writes, Secret)) for writes in drain(controllers)]
    assert (max(keys), sum(keys)) == (1, 2)


def test_groups_are_created_in_the_order_that_jobs_came():
    controllers = Controllers()
    for name in "zamb":
        shown(controllers, job(name))
    (writes,) = drain(controllers)
    assert [each.target.name[0] for each in creations(writes, PodGroup)] == list("zamb")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sets(st.integers(0, 40) | st.integers(0, 99_999)))
def test_a_set_of_indexes_survives_being_stored(indexes):
    text = to_text(sum(1 << index for index in indexes))
    assert list(ascending(from_text(text))) == sorted(indexes)


@pytest.mark.parametrize("record", ["{", '{"succeeded": {"w": "9-2,x,999999999999"}}', "[]"])
def test_a_damaged_record_does_not_stop_a_job(record):
    controllers = Controllers()
    shown(controllers, job("a"), status={"controlledResources": {"lahar.dev/record": record}})
    shown(controllers, pod_group("a-a"), status={"phase": "Inqueue"})
    assert len(creations(drain(controllers)[0], Pod)) == 1


def test_an_admitted_job_gets_its_pods_before_a_backlog_gets_its_groups():
    controllers = Controllers()
    shown(controllers, job("early", pods=2), status={"state": {"phase": "Pending"}})
    (group,) = (
        each.manifest for writes in drain(controllers) for each in creations(writes, PodGroup)
    )
    for number in range(3000):
        shown(controllers, job(f"later-{number}"))
    shown(controllers, group, status={"phase": "Inqueue"})

    assert len(creations(controllers.step(0).writes, Pod)) == 2

"""Whatever one field of a manifest is changed to, the outcome is a report or a clear error."""

import copy
import random

import msgspec
import pytest

from lahar.api.errors import InputError
from tests.builders import amounts, gang, job, manifest, node, pod, queue, simulate, workload

VALUES = [
    *(None, True, 0, -1, 0.5, 2**62, 10**30, "", "x", "-1", "1e99", "5%", "\ud800"),
    *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", [], ["x"], [{}], {}, {"x": {}}, {"x": "y"}),
]


def healthy():
    selector = {"matchLabels": {"app": "web"}}
    started = {
        "phase": "Running",
        "startTime": "2026-03-01T00:00:00Z",
        "conditions": [{"type": "A"}],
    }
    tolerations = [{"key": "a", "tolerationSeconds": 5}]
    sleeper = {"command": ["sleep", "5"]}
    return [
        node("n1", gpus=8, taints=["a=b:PreferNoSchedule"]),
        node("n1", gpus=8, taints=["a:NoExecute"], at=20, delete_at=50),
        queue("q", capability=amounts(gpus=8)),
        job("j", pods=2, gpus=1, queue="q", run_for=10, limit=20, activeDeadlineSeconds=30),
        *gang("g", 1, cpu=1, container=sleeper, terminationGracePeriodSeconds=3),
        pod("old", node="n1", cpu=1, status=started, tolerations=tolerations, delete_at=30),
        pod("old", node="n1", cpu=1, tolerations=tolerations, at=5),
        workload("Deployment", "web", cpu=1, spec={"replicas": 1}),
        workload("StatefulSet", "db", spec={"replicas": 1}),
        workload("Job", "once", run_for=5, spec={"completions": 1, "activeDeadlineSeconds": 9}),
        manifest("v1", "ResourceQuota", "r", spec={"hard": {"pods": "20"}}, status={"used": {}}),
        manifest(
            "policy/v1", "PodDisruptionBudget", "b", spec={"minAvailable": 1, "selector": selector}
        ),
    ]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(seed):
    chance, objects = random.Random(seed), copy.deepcopy(healthy())
    victim = chance.choice(objects)
    # An object of a dump is not admitted again, so more of the damage gets through.
    if chance.random() < 0.5:
        victim["metadata"]["uid"] = "dumped"
    parent, key = chance.choice(list(places(victim)))
    parent[key] = chance.choice(VALUES)
    return objects


@pytest.mark.slow
def test_damage_never_causes_a_traceback():
    refused = 0
    for seed in range(300):
        try:
            msgspec.json.encode(simulate(damaged(seed), until=60, validate=False).report)
        except InputError:
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 100 < refused < 280

"""When pods end, and how."""

import pytest

from lahar.api.pod import Pod
from tests.builders import NEVER, job, node, pod, simulate


@pytest.mark.parametrize(
    ("container", "end"),
    [
        ({"command": ["sleep", "90"]}, 90),
        ({"command": ["/bin/sleep"], "args": ["1.5m"]}, 90),
        ({"args": ["/bin/bash", "-ec", "exec sleep 2h;\n"]}, 7200),
        ({"command": ["sh", "-c"], "args": ["sleep 10s"]}, 10),
        ({"command": ["sleep", "0"]}, 0),
        ({"command": ["sleep", "infinity"]}, NEVER),
        ({"command": ["sh", "-c", "sleep 10; train"]}, NEVER),
        ({"command": ["echo", "sleep", "10"]}, NEVER),
    ],
    ids=str,
)
def test_only_a_plain_sleep_ends_by_itself(container, end):
    assert simulate(node("n1"), pod("p", container=container)).finished("p") == end


@pytest.mark.parametrize(
    ("options", "end", "outcome"),
    [
        pytest.param({}, 60, "succeeded", id="run-for"),
        pytest.param({"container": {"command": ["sleep", "5"]}}, 60, "succeeded", id="over sleep"),
        pytest.param({"exit_code": 3}, 60, "failed", id="exit code"),
        pytest.param({"restartPolicy": "OnFailure"}, 60, "succeeded", id="OnFailure ends well"),
        pytest.param({"restartPolicy": "OnFailure", "exit_code": 1}, None, "running", id="or not"),
        pytest.param({"restartPolicy": "Always"}, None, "running", id="Always never ends"),
        pytest.param({"activeDeadlineSeconds": 20}, 20, "failed", id="a deadline kills"),
        pytest.param({"activeDeadlineSeconds": 60}, 60, "succeeded", id="just in time"),
        pytest.param(
            {"restartPolicy": "OnFailure", "exit_code": 1, "activeDeadlineSeconds": 65},
            65,
            "failed",
            id="a deadline ends a crash loop",
        ),
        pytest.param({"delete_at": 10}, 40, "deleted", id="deletion waits out the grace"),
        pytest.param({"delete_at": 50}, 60, "deleted", id="unless it exits first"),
    ],
)
def test_how_a_pod_of_a_minute_ends(options, end, outcome):
    [run] = simulate(node("n1"), pod("p", run_for=60, **options), until=1000).runs("p")
    assert (run.end, run.outcome) == (end, outcome)


def test_a_crashing_container_restarts_in_place_with_back_off():
    sim = simulate(node("n1"), pod("p", run_for=5, exit_code=1, restartPolicy="OnFailure"), until=0)
    counts = [
        sim.run(time).get(Pod, "p").status.container_statuses[0].restart_count
        for time in (14, 15, 39, 40, 84, 85)
    ]
    assert (counts, sim.attempts("p")) == ([0, 1, 1, 2, 2, 3], 1)


def test_pods_go_with_their_node_and_a_job_replaces_them():
    sim = simulate(node("n1", delete_at=30), node("n2", at=50), job("j", cpu=1, run_for=100))
    runs = [(run.node, run.start, run.end, run.outcome) for run in sim.runs("j")]
    assert runs == [("n1", 0, 30, "deleted"), ("n2", 50, 150, "succeeded")]


@pytest.mark.parametrize(
    ("taint", "toleration", "end"),
    [
        pytest.param("a=b:NoExecute", {"key": "other"}, 40, id="not tolerated"),
        pytest.param("a=b:NoExecute", {"operator": "Exists"}, NEVER, id="tolerated"),
        pytest.param("a:NoExecute", {"key": "a", "tolerationSeconds": 5}, 45, id="for a while"),
        pytest.param("a:NoExecute", {"key": "a", "tolerationSeconds": 999}, NEVER, id="outlasted"),
        pytest.param("node.kubernetes.io/unreachable:NoExecute", {"key": "a"}, 340, id="an outage"),
        pytest.param("a=b:NoSchedule", {"key": "other"}, NEVER, id="NoSchedule expels no one"),
    ],
)
def test_a_new_taint(taint, toleration, end):
    versions = node("n1"), node("n1", taints=[taint], at=10), node("n1", at=500)
    assert simulate(versions, pod("p", node="n1", tolerations=[toleration])).finished("p") == end

"""When pods end, and how."""

import pytest

from lahar.api.core import Node
from lahar.api.disruptions import Cause, cause_of
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from tests.builders import NEVER, cluster, job, node, pod, simulate, workload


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


def kubelet(state, at=None, **options):
    return node("n1", annotations={"lahar.dev/kubelet": state}, at=at, **options)


def watched(*objects):
    """What a watch shows of the pod: the time, its phase, its grace, and whether it is gone."""
    sim, shown = cluster(*objects), []

    def note(entry):
        meta = entry.obj.metadata
        grace = meta.deletion_grace_period_seconds if meta.deletion_timestamp else None
        shown.append((sim.now, entry.obj.status.phase, grace, entry.gone))

    sim.run(1).simulation.store.watch(Pod, note)
    sim.run()
    return shown


@pytest.mark.parametrize(("code", "phase"), [(None, "Failed"), ("0", "Succeeded")])
def test_a_deleted_pod_gets_a_last_phase_and_a_final_delete(code, phase):
    marks = {"lahar.dev/exit-code-on-term": code} if code else {}
    assert watched(node("n1"), pod("p", annotations=marks, delete_at=10)) == [
        (10, "Running", 30, False),
        (40, phase, 30, False),
        (40, phase, 0, False),
        (40, phase, 0, True),
    ]


@pytest.mark.parametrize(
    ("nodes", "marks", "cause", "end"),
    [
        pytest.param([kubelet("rejecting")], {}, Cause.REJECTED, 1, id="rejected"),
        pytest.param([kubelet("evicting", 20)], {}, Cause.EVICTED, 20, id="node pressure"),
        pytest.param([], {"lahar.dev/evict-after": "1m"}, Cause.EVICTED, 60, id="its own storage"),
        pytest.param(
            [kubelet("down", 20), kubelet("up", 90)], {}, Cause.NODE_REBOOTED, 90, id="a reboot"
        ),
    ],
)
def test_a_kubelet_fails_a_pod_and_leaves_it(nodes, marks, cause, end):
    sim = simulate(node("n1"), nodes, pod("p", annotations=marks))
    [run], left = sim.runs("p"), sim.get(Pod, "p")
    assert (left.status.phase, cause_of(left)) == ("Failed", cause)
    assert (run.end, run.outcome) == (end, "failed")
    assert not sim.get(Node, "n1").spec.taints


def test_time_passes_while_a_deployments_pods_are_rejected():
    sim = simulate(kubelet("rejecting"), kubelet("up", 20), workload("Deployment", "d"), until=30)
    assert [each.status.phase for each in sim.all(Pod)].count("Running") == 1


def test_a_reboot_restarts_containers_that_may_restart():
    versions = node("n1"), kubelet("down", 20), kubelet("up", 30)
    sim = simulate(versions, pod("p", run_for=60, restartPolicy="OnFailure"))
    restarts = sim.get(Pod, "p").status.container_statuses[0].restart_count
    assert (restarts, sim.finished("p")) == (1, 90)


@pytest.mark.parametrize(
    ("remedy", "end"),
    [
        pytest.param([], NEVER, id="for ever"),
        pytest.param([kubelet("up", 900)], 900, id="until it is back"),
        pytest.param([kubelet("down", 800, delete_at=900)], 900, id="until it is deleted"),
        pytest.param(
            [kubelet("down", 900, taints=["node.kubernetes.io/out-of-service:NoExecute"])],
            900,
            id="until it is out of service",
        ),
    ],
)
def test_the_pods_of_a_lost_node_stay_terminating(remedy, end):
    sim = cluster(node("n1"), kubelet("down", 10), remedy, pod("p"))
    assert [sim.run(time).get(Pod, "p").terminating for time in (359, 360)] == [False, True]
    assert sim.run().finished("p") == end


def test_an_unknown_state_of_a_kubelet_is_refused():
    with pytest.raises(InputError, match="'broken' is not one of up, rejecting"):
        simulate(kubelet("broken"))


@pytest.mark.parametrize(("name", "kept"), [("example.com/hold", True), ("kubernetes.io/x", False)])
def test_a_finalizer_keeps_an_object_unless_it_is_kubernetes_own(name, kept):
    held = pod("p", delete_at=10)
    held["metadata"]["finalizers"] = [name]
    sim = simulate(node("n1"), held)
    assert (sim.finished("p"), sim.names(Pod)) == (40, ["p"] * kept)
    if kept:
        assert sim.patch(Pod, "p", {"metadata": {"finalizers": None}}).names(Pod) == []

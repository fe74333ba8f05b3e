"""Kubernetes' own workloads, quotas and disruption budgets."""

import pytest

from lahar.api.core import PodDisruptionBudget, ResourceQuota
from lahar.api.pod import Pod
from tests.builders import job, manifest, node, pod, simulate, workload


def spans(sim):
    return [(run.start, run.end) for run in sim.runs()]


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
def test_replicas_are_kept_scaled_and_removed(kind):
    sizes = [workload(kind, "w", spec={"replicas": n}, at=at) for n, at in ((2, 0), (3, 100))]
    last = workload(kind, "w", spec={"replicas": 1}, at=200, delete_at=300)
    sim = simulate(node("n1"), sizes, last, until=10)
    sim.delete(Pod, sim.names(Pod)[0])
    assert [len(sim.run(time).names(Pod)) for time in (90, 190, 290, 390)] == [2, 3, 1, 0]
    [row] = sim.report.jobs
    assert (row.owner, len(sim.runs())) == (f"{kind}/w", 4)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_new_template_replaces_the_pods(kind):
    sim = simulate(node("n1"), workload(kind, "w"), workload(kind, "w", cpu=2, at=9))
    assert [(run.end, run.requests) for run in sim.runs()] == [(39, {}), (None, {"cpu": 2000})]


def test_a_deployment_hands_its_gang_size_to_its_pods():
    size = {"scheduling.volcano.sh/group-min-member": "3"}
    gang = workload("Deployment", "w", cpu=1, spec={"replicas": 3}, annotations=size)
    assert spans(simulate(node("n1", cpu=2), node("n2", at=9), gang)) == [(9, None)] * 3


@pytest.mark.parametrize(("policy", "pods"), [("OrderedReady", 2), ("Parallel", 4)])
def test_an_ordered_stateful_set_stops_at_the_first_pod_that_waits(policy, pods):
    spec = {"replicas": 4, "podManagementPolicy": policy}
    sim = simulate(node("n1", cpu=1), workload("StatefulSet", "s", cpu=1, spec=spec))
    assert sim.names(Pod) == [f"s-{index}" for index in range(pods)]


@pytest.mark.parametrize(
    ("spec", "exit_code", "expected"),
    [
        pytest.param({}, 0, [(0, 10)], id="one pod by default"),
        pytest.param({"parallelism": 2}, 0, [(0, 10)] * 2, id="a work queue"),
        pytest.param(
            {"parallelism": 2, "completions": 3}, 0, [(0, 10), (0, 10), (10, 20)], id="completions"
        ),
        pytest.param(
            {"completions": 2, "completionMode": "Indexed"}, 0, [(0, 10), (10, 20)], id="indexed"
        ),
        pytest.param({"backoffLimit": 1}, 1, [(0, 10), (10, 20)], id="gives up"),
        pytest.param({"completions": 9, "activeDeadlineSeconds": 5}, 0, [(0, 10)], id="deadline"),
        pytest.param({"suspend": True}, 0, [], id="suspended"),
    ],
)
def test_a_batch_job(spec, exit_code, expected):
    batch = workload("Job", "b", run_for=10, exit_code=exit_code, spec=spec)
    assert spans(simulate(node("n1"), batch)) == expected


def quota(hard, status=None, **spec):
    return manifest("v1", "ResourceQuota", "q", spec={"hard": hard, **spec}, status=status)


def test_a_quota_follows_the_pods_on_top_of_its_starting_usage():
    starting = quota({"cpu": "8"}, status={"used": {"cpu": "3"}})
    sim = simulate(
        node("n1"), starting, pod("a", cpu=1, run_for=10), pod("b", cpu=4, at=5), until=0
    )
    used = [sim.run(time).get(ResourceQuota, "q").status.used["cpu"] for time in (1, 6, 11)]
    assert used == ["3", "7", "6"]


def test_a_job_over_quota_waits_and_says_so():
    limit = quota({"requests.nvidia.com/gpu": "2"})
    sim = simulate(
        node("n1", gpus=8), limit, job("a", gpus=2, run_for=60), job("b", gpus=1), until=9
    )
    assert "exceeded quota q" in sim.reason("b")
    assert 60 <= sim.run().started("b") < 400


def test_a_bare_pod_over_quota_is_refused_and_the_rest_goes_on():
    sim = simulate(node("n1"), quota({"cpu": "2"}), pod("a", cpu=3), pod("b", cpu=2))
    assert sim.names(Pod) == ["b"]
    assert "Pod default/a: refused: exceeded quota q" in sim.report.warnings[0]


def test_a_scoped_quota_counts_only_its_pods():
    scoped = quota({"pods": "1"}, scopes=["Terminating"])
    sim = simulate(node("n1"), scoped, pod("a"), pod("b", activeDeadlineSeconds=99), until=1)
    assert sim.get(ResourceQuota, "q").status.used == {"pods": "1"}


@pytest.mark.parametrize(
    ("spec", "status", "allowed"),
    [
        pytest.param({"minAvailable": 1}, None, [2, 1], id="counted"),
        pytest.param({"minAvailable": "50%"}, None, [1, 0], id="percentages round up"),
        pytest.param({"maxUnavailable": 1}, None, [1, 0], id="maxUnavailable"),
        pytest.param({"minAvailable": 1}, {"disruptionsAllowed": 1}, [1, 0], id="from its status"),
    ],
)
def test_a_budget_shrinks_as_its_pods_go(spec, status, allowed):
    spec = spec | {"selector": {"matchLabels": {"app": "a"}}}
    budget = manifest("policy/v1", "PodDisruptionBudget", "b", spec=spec, status=status)
    pods = [pod(f"p{n}", node="n1", labels={"app": "a"}, delete_at=10 + 99 * n) for n in range(3)]
    sim = simulate(node("n1"), budget, pods, pod("other"), until=0)
    statuses = [sim.run(time).get(PodDisruptionBudget, "b").status for time in (5, 15)]
    assert [status.disruptions_allowed for status in statuses] == allowed

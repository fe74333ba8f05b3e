"""Kubernetes' own workloads, quotas and disruption budgets."""

import pytest

from lahar.api.core import PodDisruptionBudget, ResourceQuota
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.api.storage import PersistentVolumeClaim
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


def rolled(kind, spec, *, cpus=64, cpu=1):
    """When each pod of the new template starts, after an edit at 100 s."""
    spec = {"replicas": 3} | spec
    versions = (
        workload(kind, "w", cpu=cpu, spec=spec),
        workload(kind, "w", cpu=2, spec=spec, at=100),
    )
    sim = simulate(node("n1", cpu=cpus), versions)
    return sorted(run.start for run in sim.runs() if run.requests == {"cpu": 2000})


@pytest.mark.parametrize(
    ("strategy", "cpus", "starts"),
    [
        pytest.param({}, 64, [100, 100, 100], id="with room, each new pod frees an old one"),
        pytest.param({}, 4, [], id="with no room for the surge, it is stuck"),
        pytest.param({"rollingUpdate": {"maxUnavailable": 1}}, 4, [130], id="maxUnavailable"),
        pytest.param({"rollingUpdate": {"maxSurge": "0%"}}, 64, [100, 100, 100], id="no surge"),
        pytest.param({"type": "Recreate"}, 64, [130, 130, 130], id="Recreate"),
    ],
)
def test_a_deployment_rolls_by_its_strategy(strategy, cpus, starts):
    assert rolled("Deployment", {"strategy": strategy}, cpus=cpus) == starts


@pytest.mark.parametrize(
    ("strategy", "starts"),
    [
        ({}, [130, 160, 190]),
        ({"rollingUpdate": {"partition": 2}}, [130]),
        ({"type": "OnDelete"}, []),
    ],
)
def test_a_stateful_set_rolls_one_pod_at_a_time(strategy, starts):
    assert rolled("StatefulSet", {"updateStrategy": strategy}) == starts


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_corrected_template_replaces_pods_that_never_started(kind):
    assert rolled(kind, {}, cpu=999) == [100, 100, 100]


def test_a_stateful_sets_pods_keep_their_claims():
    disks = manifest("storage.k8s.io/v1", "StorageClass", "disks", provisioner="example.com/disk")
    asked = {"storageClassName": "disks", "resources": {"requests": {"storage": "1Gi"}}}
    spec = {"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": asked}]}
    sim = simulate(node("n1"), disks, workload("StatefulSet", "db", spec=spec), until=10)
    claims = sim.all(PersistentVolumeClaim)
    assert [(each.key, each.bound) for each in claims] == [
        ("default/data-db-0", True),
        ("default/data-db-1", True),
    ]
    sim.delete(Pod, "db-1").run(100)
    assert (sim.all(PersistentVolumeClaim), sim.attempts("db-1")) == (claims, 2)
    assert sim.get(Pod, "db-1").spec.volumes[0].persistent_volume_claim.claim_name == "data-db-1"


def test_suspending_a_batch_job_is_no_failure_and_restarts_its_deadline():
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": 200}
    versions = [
        workload("Job", "b", spec=spec | {"suspend": suspend}, at=at)
        for at, suspend in ((0, False), (10, True), (500, False))
    ]
    assert spans(simulate(node("n1"), versions)) == [(0, 40), (500, 730)]


@pytest.mark.parametrize("run_for", ["0s", "1ms", "5s"])
def test_a_batch_job_that_always_fails_backs_off_and_the_run_ends(run_for):
    failing = workload("Job", "b", run_for=run_for, exit_code=1, spec={"backoffLimit": 10**9})
    assert len(simulate(node("n1"), failing, until=300).runs()) == 7
    assert simulate(node("n1"), failing, validate=False).simulation.cut_short


def test_a_job_that_restarts_without_pause_is_stopped_by_name():
    policies = [{"event": "PodFailed", "action": "RestartJob"}]
    failing = job("a", run_for="100ms", exit_code=1, policies=policies, spec={"maxRetry": 10**9})
    with pytest.raises(InputError, match="pod default/a-w-0 was started 1,000 times"):
        simulate(node("n1"), failing, validate=False, write_status=False)


def test_a_replica_that_is_evicted_again_and_again_does_not_keep_a_run_going():
    service = workload("ReplicaSet", "w")
    service["spec"]["template"]["metadata"]["annotations"] = {"lahar.dev/evict-after": "1h"}
    assert simulate(node("n1"), service, validate=False, write_status=False).simulation.cut_short


def test_a_replica_that_its_node_always_rejects_is_stopped_by_name():
    rejecting = node("n1", annotations={"lahar.dev/kubelet": "rejecting"})
    with pytest.raises(InputError, match="stuck at"):
        simulate(rejecting, workload("ReplicaSet", "w"), validate=False, write_status=False)


def test_a_nomination_in_the_input_is_kept():
    other = pod("p", schedulerName="default-scheduler", status={"nominatedNodeName": "n1"})
    assert simulate(node("n1"), other).get(Pod, "p").status.nominated_node_name == "n1"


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
    assert "resourcequota q is short" in sim.reason("b")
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

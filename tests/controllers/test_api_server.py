"""A real API server accepts and keeps all that the controllers write, under either set of CRDs."""

import pytest

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.core import ConfigMap, NetworkPolicy, ResourceQuota, Secret, Service
from lahar.api.crds import crds
from lahar.api.cron import CronJob
from lahar.api.flow import JobFlow, JobTemplate
from lahar.api.pod import Pod
from lahar.api.scheduling import HyperNode, PodGroup, Queue
from tests.builders import job, manifest, node, queue, task
from tests.controllers.support import command, flow, job_template, policy
from tests.live import eventually, volcano_crds

DISCOVERY = """\
networkTopologyDiscovery:
- source: label
  enabled: true
  config: {networkTopologyTypes: {net: [nodeLabel: rack, nodeLabel: kubernetes.io/hostname]}}
"""


@pytest.fixture(params=[crds, volcano_crds], ids=["lahar", "volcano"])
def server(request, bare_cluster):
    bare_cluster.use_crds(request.param())
    return bare_cluster


def create(server, *objects):
    for each in objects:
        if each["kind"] not in ("Node", "Queue"):
            each["metadata"]["namespace"] = "default"
    server.create(*objects)


def admit(server, job):
    """Stand in for the scheduler."""
    (group,) = eventually(
        lambda: [g for g in server.list(PodGroup) if g["metadata"]["name"].startswith(f"{job}-")]
    )
    server.patch(PodGroup, group["metadata"]["name"], {"status": {"phase": "Inqueue"}})


def end(server, pod, phase):
    uid = eventually(lambda: server.get(Pod, pod))["metadata"]["uid"]
    server.patch(Pod, pod, {"status": {"phase": phase}}, subresource="status")
    return uid


def status(server, kind, name):
    return (server.get(kind, name) or {}).get("status", {})


@pytest.mark.slow
def test_a_job_with_every_feature_outlives_its_controller(server):
    plugins = {name: [] for name in ("env", "mpi", "tensorflow", "hcclrank")}
    plugins |= {
        "pytorch": ["--wait-master-enabled"],
        "ray": ["--head=master", "--headContainer=main"],
    }
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    partitions = {"partitionPolicy": {"totalPartitions": 2, "partitionSize": 1}}
    made = job(
        "a",
        task("master", cpu=1, memory="1Gi"),
        task("worker", 2, gpus=1, spec=partitions),
        policies=[policy("PodFailed", "RestartPod", timeout="4s")],
        spec={"plugins": plugins, "volumes": [{"mountPath": "/data", "volumeClaim": claim}]},
    )
    create(server, made, manifest("v1", "ConfigMap", "a-svc"))
    first = server.run_lahar("--scheduler=false")
    admit(server, "a")
    end(server, "a-master-0", "Succeeded")
    failed = end(server, "a-worker-0", "Failed")
    eventually(lambda: "PodFailed" in str(status(server, Job, "a").get("controlledResources")))
    first.stop()
    server.delete(Pod, "a-master-0")

    server.run_lahar("--scheduler=false")
    eventually(
        lambda: (server.get(Pod, "a-worker-0") or made)["metadata"].get("uid", failed) != failed
    )
    eventually(lambda: server.list(PodGroup)[0]["spec"]["minMember"] == 2)
    assert server.get(Pod, "a-master-0") is None
    assert server.get(ConfigMap, "a-svc")["data"]["VC_WORKER_NUM"] == "2"
    assert server.get(Job, "a")["spec"]["volumes"][0]["volumeClaimName"].startswith("a-pvc-")
    fixtures = {(Secret, "a-ssh"), (Service, "a"), (Service, "a-head-svc"), (NetworkPolicy, "a")}
    assert all(server.get(*each) for each in fixtures)

    create(server, command("CompleteJob"))
    eventually(lambda: server.phase(Job, "a") == "Completed")
    eventually(lambda: not any(server.get(*each) for each in fixtures))
    eventually(lambda: not server.list(Command))
    assert {"succeeded": 1, "retryCount": 1}.items() <= status(server, Job, "a").items()
    assert [each["message"] for each in server.events("a") if each["type"] == "Warning"] == []


@pytest.mark.slow
def test_the_other_controllers_store_their_statuses(server, tmp_path):
    spec = {"schedule": "@every 1s", "concurrencyPolicy": "Forbid"}
    cron = manifest("batch.volcano.sh/v1alpha1", "CronJob", "c", spec=spec)
    spec["jobTemplate"] = {"spec": job("j")["spec"]}
    settings = tmp_path / "volcano-controller.conf"
    settings.write_text(DISCOVERY)
    create(
        server, node("n1", labels={"rack": "r"}), queue("q"), command("CloseQueue", "q", "Queue")
    )
    create(server, cron, job_template("x"), job_template("y"), flow({"x": [], "y": ["x"]}))
    server.run_lahar("--scheduler=false", f"--controller-conf={settings}")

    for name in ("f-x", "f-y"):
        admit(server, name)
        end(server, f"{name}-w-0", "Succeeded")
    eventually(lambda: server.phase(JobFlow, "f") == "Succeed")
    eventually(lambda: status(server, JobTemplate, "y") == {"jobDependsOnList": ["f-y"]})
    eventually(lambda: {"active", "lastScheduleTime"} <= status(server, CronJob, "c").keys())
    eventually(lambda: status(server, Queue, "q") == {"state": "Closed"})
    eventually(
        lambda: [each.get("status") for each in server.list(HyperNode)] == [{"nodeCount": 1}]
    )
    assert status(server, JobFlow, "f")["conditions"]["f-x"]["taskStatusCount"] == {
        "w": {"phase": {"Succeeded": 1}}
    }


@pytest.mark.slow
def test_pods_that_end_and_are_deleted_while_no_controller_runs_count_rightly(cluster):
    clean = {"lahar.dev/exit-code-on-term": "0"}
    options = {"nodeName": "n", "terminationGracePeriodSeconds": 1}
    create(cluster, job("done", **options), job("stopped", pod_annotations=clean, **options))
    cluster.start_kubelet()
    first = cluster.run_lahar("--scheduler=false")
    for name in ("done", "stopped"):
        admit(cluster, name)
        eventually(lambda name=name: cluster.phase(Job, name) == "Running")
    first.stop()

    end(cluster, "done-w-0", "Succeeded")
    cluster.delete(Pod, "done-w-0")
    cluster.delete(Pod, "stopped-w-0")
    uid = cluster.get(Pod, "stopped-w-0")["metadata"]["uid"]
    eventually(
        lambda: (
            [each["metadata"]["deletionGracePeriodSeconds"] for each in cluster.list(Pod)] == [0, 0]
        )
    )
    assert [cluster.phase(Pod, f"{name}-w-0") for name in ("done", "stopped")] == ["Succeeded"] * 2

    cluster.run_lahar("--scheduler=false")
    eventually(lambda: cluster.phase(Job, "done") == "Completed")
    eventually(lambda: [each["metadata"]["uid"] != uid for each in cluster.list(Pod)] == [True])
    eventually(lambda: cluster.phase(Pod, "stopped-w-0") == "Running")
    assert "succeeded" not in status(cluster, Job, "stopped")

    cluster.delete(Job, "stopped")
    cluster.delete(Pod, "stopped-w-0")
    eventually(lambda: not cluster.list(Pod))


@pytest.mark.slow
def test_a_gang_waits_for_a_quota_that_the_api_server_enforces(cluster):
    hard = {"requests.cpu": "3"}
    create(cluster, manifest("v1", "ResourceQuota", "team", spec={"hard": hard}))

    def release():
        """Stand in for the quota's controller."""
        empty = {"status": {"hard": hard, "used": {"requests.cpu": "0"}}}
        cluster.patch(ResourceQuota, "team", empty, subresource="status")

    release()
    create(cluster, job("a", pods=2, cpu=1), job("b", pods=2, cpu=1))
    cluster.run_lahar("--scheduler=false")
    admit(cluster, "a")
    admit(cluster, "b")
    eventually(lambda: "ResourceQuotaExceeded" in str(status(cluster, Job, "b")))
    for pod in ("a-w-0", "a-w-1"):
        end(cluster, pod, "Succeeded")
    assert len(cluster.list(Pod)) == 2

    release()
    eventually(lambda: len(cluster.list(Pod)) == 4)
    eventually(lambda: "reason" not in status(cluster, Job, "b")["state"])
    assert "FailedCreate" not in [each["reason"] for each in cluster.events("b")]

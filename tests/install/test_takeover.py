"""Lahar is started on what Volcano left behind, written here from Volcano's point of view."""

from lahar.api.batch import Job
from lahar.api.core import ConfigMap, NetworkPolicy, Secret, Service
from lahar.api.crds import crds
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.kube.client import path_of
from tests.builders import gang, manifest, nodes, queue
from tests.install.release import Release
from tests.live import eventually, volcano_crds

THEN = "2026-01-02T03:04:05Z"
GPUS = {"requests": {"nvidia.com/gpu": "4"}, "limits": {"nvidia.com/gpu": "4"}}
POD = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i", "resources": GPUS}]}


def set_status(cluster, kind, name, status):
    return cluster.patch(kind, name, {"status": status}, subresource="status")


def leave_job(cluster, name, phase, pods, *, plugins=(), old_group_name=False):
    """A Job of two replicas that has been restarted once. `pods` are (phase, node)."""
    task = {"name": "w", "replicas": 2, "minAvailable": 2, "maxRetry": 3}
    spec = {
        "schedulerName": "volcano",
        "queue": "lab",
        "minAvailable": 2,
        "maxRetry": 3,
        "plugins": {plugin: [] for plugin in plugins},
        "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
        "tasks": [task | {"template": {"metadata": {}, "spec": POD}}],
    }
    cluster.create(manifest("batch.volcano.sh/v1alpha1", "Job", name, spec=spec))
    live = phase in ("Pending", "Running")
    counts = {each: sum(own == each for own, _ in pods) for each, _ in pods if live}
    status = {
        "state": {"phase": phase, "lastTransitionTime": THEN},
        "conditions": [{"status": phase, "lastTransitionTime": THEN}],
        "minAvailable": 2,
        "version": 1 if live else 2,
        "retryCount": 1,
        "runningDuration": "1h2m3.456789s",
        "taskStatusCount": {"w": {"phase": counts}},
        "controlledResources": {f"plugin-{plugin}": plugin for plugin in plugins},
    } | {each.lower(): count for each, count in counts.items()}
    uid = set_status(cluster, Job, name, status)["metadata"]["uid"]
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": name, "uid": uid}

    def create(*head, **body):
        made = manifest(*head, **body)
        flags = {"controller": True, "blockOwnerDeletion": True}
        made["metadata"]["ownerReferences"] = [owner | flags]
        cluster.create(made)

    group = name if old_group_name else f"{name}-{uid}"
    if live:
        needs = {
            "nvidia.com/gpu": "8",
            "requests.nvidia.com/gpu": "8",
            "pods": "2",
            "count/pods": "2",
        }
        spec = {"queue": "lab", "minMember": 2, "minTaskMember": {"w": 2}, "minResources": needs}
        condition = {"type": "Scheduled", "status": "True", "transitionID": "5e1f"}
        status = {"phase": phase, "conditions": [condition | {"lastTransitionTime": THEN}]}
        create("scheduling.volcano.sh/v1beta1", "PodGroup", group, spec=spec, status=status)
    selector = {"volcano.sh/job-name": name, "volcano.sh/job-namespace": "default"}
    if "svc" in plugins:
        hosts = [f"{name}-w-{index}.{name}" for index in range(2)]
        data = {"w.host": "\n".join(hosts), "VC_W_HOSTS": ",".join(hosts), "VC_W_NUM": "2"}
        create("v1", "ConfigMap", f"{name}-svc", data=data)
        create("v1", "Service", name, spec={"clusterIP": "None", "selector": selector})
        policy = {"podSelector": {"matchLabels": selector}}
        create("networking.k8s.io/v1", "NetworkPolicy", name, spec=policy)
    if "ssh" in plugins:
        create("v1", "Secret", f"{name}-ssh", stringData={"id_rsa": "in use by running pods"})
    for index, (pod_phase, node) in enumerate(pods):
        marks = {"job-name": name, "task-spec": "w", "task-index": str(index), "queue-name": "lab"}
        labels = {f"volcano.sh/{key}": value for key, value in marks.items()}
        annotations = labels | {
            "scheduling.k8s.io/group-name": group,
            "volcano.sh/job-version": "1",
            "volcano.sh/job-retry-count": "1",
            "volcano.sh/template-uid": f"{name}-w",
        }
        pod, spec = f"{name}-w-{index}", POD | {"schedulerName": "volcano", "nodeName": node}
        create("v1", "Pod", pod, labels=labels | selector, annotations=annotations, spec=spec)
        set_status(cluster, Pod, pod, {"phase": pod_phase, "startTime": THEN})


def leave_everything(cluster):
    """Three nodes of eight GPUs, with eight left free."""
    cluster.create(nodes(3, gpus=8), queue("root"), queue("default", parent="root"))
    cluster.create(queue("lab", parent="root", type="kube", reclaimable=True))
    for name in ("root", "default", "lab"):
        reservation = {"nodes": ["n1"], "resource": {"cpu": "1"}}
        set_status(
            cluster, Queue, name, {"state": "Open", "reservation": reservation, "running": 3}
        )
    leave_job(cluster, "mpi", "Running", [("Running", "n1")] * 2, plugins=("svc", "ssh", "env"))
    leave_job(cluster, "half", "Running", [("Running", "n2"), ("Succeeded", "n3")])
    leave_job(
        cluster, "old", "Running", [("Succeeded", "n3"), ("Running", "n2")], old_group_name=True
    )
    leave_job(cluster, "done", "Completed", [("Succeeded", "n3")] * 2)
    leave_job(cluster, "paused", "Aborted", [])
    leave_job(cluster, "next", "Pending", [])


def uids(cluster, *kinds):
    return {
        (kind.resource.kind, each["metadata"]["name"]): each["metadata"]["uid"]
        for kind in kinds
        for each in cluster.list(kind, "default")
    }


def test_running_jobs_carry_on_with_no_pod_restarted_or_duplicated(bare_cluster):
    cluster = bare_cluster
    cluster.use_crds(volcano_crds())
    leave_everything(cluster)
    kinds = (Pod, PodGroup, ConfigMap, Secret, Service, NetworkPolicy)
    before, key = uids(cluster, *kinds), cluster.get(Secret, "mpi-ssh")["data"]

    Release(cluster).start_replica()

    assert set(cluster.wait_until_bound("next", 2).values()) == {"n3"}
    cluster.create(gang("late", 1, gpus=1))
    eventually(lambda: cluster.events("late"))
    assert cluster.placements("late") == {}
    after = uids(cluster, *kinds)
    assert after.items() >= before.items()
    assert {name for _, name in after.keys() - before} == {"next-w-0", "next-w-1", "late", "late-0"}
    assert not [each for each in cluster.list(Pod) if "deletionTimestamp" in each["metadata"]]
    assert cluster.get(Secret, "mpi-ssh")["data"] == key
    phases = {"mpi": "Running", "half": "Running", "done": "Completed", "paused": "Aborted"}
    assert {name: cluster.phase(Job, name) for name in phases} == phases

    # They are Lahar's now: one completes, and another restarts by its policy.
    set_status(cluster, Pod, "old-w-1", {"phase": "Succeeded"})
    eventually(lambda: cluster.phase(Job, "old") == "Completed")
    cluster.delete(Pod, "mpi-w-0", gracePeriodSeconds=0)
    eventually(lambda: cluster.get(Job, "mpi")["status"]["retryCount"] == 2)


def test_swapping_the_crds_either_way_drops_no_field(bare_cluster):
    cluster = bare_cluster
    cluster.use_crds(volcano_crds())
    leave_everything(cluster)

    def rewrite_and_read():
        objects = [each for kind in (Job, PodGroup, Queue) for each in cluster.list(kind)]
        for each in objects:
            each["metadata"].setdefault("labels", {})["written"] = each["metadata"][
                "resourceVersion"
            ]
        objects = [cluster.call(cluster.client.replace(each)) for each in objects]
        return [(each["spec"], each["status"]) for each in objects]

    def is_pruned():
        """Only Volcano's CRDs prune a pod field that they do not know."""
        trial = cluster.get(Job, "done")
        trial["spec"]["tasks"][0]["template"]["spec"]["novelty"] = 1
        path = path_of(Job.resource, "default", "done")
        return b"novelty" not in cluster.call(
            cluster.client.request("PUT", path, trial, query={"dryRun": "All"})
        )

    eventually(is_pruned)
    before = rewrite_and_read()
    cluster.use_crds(crds())
    eventually(lambda: not is_pruned())
    assert rewrite_and_read() == before
    cluster.use_crds(volcano_crds())
    eventually(is_pruned)
    assert rewrite_and_read() == before

"""Volcano's own examples, unchanged, on Lahar as the chart installs it."""

import time
from collections import Counter

import pytest
import yaml

from lahar.api.batch import Job
from lahar.api.core import ReplicaSet
from lahar.api.cron import CronJob
from lahar.api.flow import JobFlow, JobTemplate
from lahar.api.pod import Pod
from tests.builders import manifest, node
from tests.install.release import Release
from tests.live import VOLCANO, eventually

EXAMPLES = VOLCANO / "examples"
STALE = {"high-priority.yaml", "normal-priority.yaml", "elastic-job.yaml"}


@pytest.mark.skipif(not EXAMPLES.exists(), reason="Volcano's examples are not beside the checkout")
def test_every_example_is_accepted_and_all_its_pods_are_scheduled(cluster):
    linux = {"kubernetes.io/os": "linux"}
    disk = {"ephemeral-storage": "1Ti"}
    for name in ("n1", "192.168.23.24"):  # one example selects that host
        cluster.create(node(name, cpu=128, gpus=8, pods=250, resources=disk, labels=linux))
    cluster.start_controller_manager()
    cluster.start_kube_scheduler()  # for the few that do not name Volcano
    cluster.start_kubelet()
    Release(cluster).start_replica()

    files = [each for each in sorted(EXAMPLES.rglob("*.yaml")) if each.name not in STALE]
    files = [each for each in files if each.parent.name != "invalid_jobs"]
    objects = []
    for number, file in enumerate(sorted(files, key=lambda each: "queue" not in each.name)):
        # Several use the same names.
        namespace = "default" if file.parent.name == "jobflow" else f"example-{number}"
        if namespace != "default":
            objects.append(manifest("v1", "Namespace", namespace))
        for each in filter(None, yaml.load_all(file.read_bytes(), yaml.CSafeLoader)):
            objects.append(each | {"metadata": each["metadata"] | {"namespace": namespace}})
    # The clock is all that is changed: the flow's steps sleep 10 s and the CronJob waits 5 minutes.
    for each in objects:
        if each["kind"] == JobTemplate.resource.kind:
            template = each["spec"]["tasks"][0]["template"]
            template["metadata"] = {"annotations": {"lahar.dev/run-for": "100ms"}}
    cluster.kubectl("apply", "-f", "-", stdin=objects)
    (cron,) = (each["metadata"] for each in cluster.list(CronJob))
    cluster.patch(CronJob, cron["name"], {"spec": {"schedule": "@every 2s"}}, cron["namespace"])

    given = Counter(each["kind"] for each in objects)

    def everything_is_placed():
        time.sleep(0.5)  # these lists are large
        jobs, sets = cluster.list(Job), cluster.list(ReplicaSet)
        pods = cluster.list(Pod, fields="spec.nodeName!=")
        owners = [each["metadata"]["ownerReferences"][0]["uid"] for each in pods]
        for each in (*jobs, *sets):
            wanted = sum(task["replicas"] for task in each["spec"].get("tasks", [each["spec"]]))
            assert owners.count(each["metadata"]["uid"]) == wanted, each["metadata"]["name"]
        assert len(jobs) == given["Job"] + given["CronJob"]  # the flow deletes its own at its end
        assert len(sets) == given["ReplicaSet"] + given["Deployment"] + 1  # and Lahar's own
        return cluster.phase(JobFlow, "test") == "Succeed"

    eventually(everything_is_placed, 90)

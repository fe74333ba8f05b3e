"""The chart, running from the image that the Dockerfile makes, from install to uninstall."""

import pytest

from lahar.api.batch import Job
from lahar.api.pod import Pod
from tests.builders import job, manifest
from tests.chart import CHART, helm
from tests.node.cluster import eventually, is_ready
from tests.node.images import LAHAR, lahar_disk
from tests.node.scenarios import exits, stops_with

NAMESPACE = "lahar"


class Release:
    def __init__(self, cluster):
        self.cluster = cluster
        self.flags = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}"]

    def helm(self, *arguments, check=True):
        return helm(*arguments, *self.flags, "--wait", "--timeout=15m", check=check)

    def replicas(self):
        pods = self.cluster.list(Pod, NAMESPACE)
        return {pod["metadata"]["name"]: pod for pod in pods if "Job" not in _owners(pod)}

    def wait_for_replicas(self, other_than=()):
        """Helm stops waiting at one of the two."""

        def two_new():
            pods = self.replicas()
            new = [name for name in pods if name not in other_than and is_ready(pods[name])]
            return len(pods) == len(new) == 2 and pods

        return eventually(two_new, 900)

    def exec(self, *command):
        pod = min(self.replicas())
        return self.cluster.kubectl("exec", "-n", NAMESPACE, pod, "--", *command, check=False)

    def left(self, kinds):
        return self.cluster.kubectl("get", kinds, "-n", NAMESPACE, "-o", "name").stdout.split()


def _owners(pod):
    return [each["kind"] for each in pod["metadata"]["ownerReferences"]]


@pytest.fixture
def release(cluster):
    """Not installed yet, in a cluster with no CRDs and a namespace as strict as they come."""
    cluster.remove_crd("--all")
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.apply(manifest("v1", "Namespace", NAMESPACE, labels=strict))
    yield (release := Release(cluster))
    for name in release.replicas():
        print(cluster.kubectl("logs", "-n", NAMESPACE, name, check=False).stdout)
    print(cluster.kubectl("events", "-n", NAMESPACE).stdout)
    release.helm("uninstall", "lahar", "--ignore-not-found")


@pytest.mark.parametrize("control_plane", [lahar_disk], indirect=True)
def test_install_upgrade_and_uninstall_under_a_running_job(cluster, release):
    repository, tag = LAHAR.split(":")
    values = f"image.repository={repository},image.tag={tag}"
    # A node has one CPU, so no third replica fits during the upgrade.
    release.helm("install", "lahar", CHART, f"--set={values},resources.requests.cpu=600m")
    first = release.wait_for_replicas()
    assert release.exec("id").stdout.split()[:2] == ["uid=65532", "gid=65532"]
    assert "leaves out" in release.exec("lahar", "sandbox").stderr
    assert "leaves out" in release.exec("lahar", "simulate", "-", "--report=/tmp/a.html").stderr

    bad = job("bad", queue="no-such-queue", **exits(0))
    assert "denied the request" in cluster.kubectl("create", "-f-", stdin=[bad], check=False).stderr
    cluster.create(job("long", pods=2, gpus=1, **stops_with(0)))
    cluster.wait_for_phase("long", "Running")
    pods = {pod["metadata"]["uid"] for pod in cluster.pods("long")}

    release.helm("upgrade", "lahar", CHART, "--reuse-values", "--set=podAnnotations.round=two")
    second = release.wait_for_replicas(other_than=first)
    cluster.create(job("short", gpus=1, **exits(0)))
    cluster.wait_for_phase("short", "Completed")
    for name, pod in second.items():
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        assert "Traceback" not in cluster.kubectl("logs", "-n", NAMESPACE, name).stdout

    assert release.left("leases")
    release.helm("uninstall", "lahar")
    eventually(lambda: not release.left("pods"))
    assert (
        release.left("leases,mutatingwebhookconfigurations,validatingwebhookconfigurations") == []
    )
    assert {pod["metadata"]["uid"] for pod in cluster.pods("long") if is_ready(pod)} == pods

    # Nothing of Lahar is left to take a finalizer off.
    cluster.delete(Job, "long")
    cluster.delete(Job, "short")
    eventually(lambda: not cluster.list(Pod, "default"))

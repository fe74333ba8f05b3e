"""The chart, installed by Helm on a cluster with GKE's rule and no room to spare."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lahar.api.batch import Job
from lahar.api.core import Deployment
from lahar.api.crds import crds
from lahar.api.pod import Pod
from lahar.kube.election import LEASES
from lahar.sandbox.control_plane import ControlPlane
from tests.admission.manifests import job, queue
from tests.builders import nodes
from tests.chart import CHART, NAMESPACE, helm, rendered
from tests.cli.terminal import Terminal
from tests.cli.test_untrack import tracked_pod
from tests.live import Cluster, eventually

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
CRITICAL = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
GKE_QUOTA = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
}
GKE = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "ResourceQuota", "configuration": GKE_QUOTA}],
}


@pytest.fixture
def gke(tmp_path):
    (file := tmp_path / "admission.json").write_text(json.dumps(GKE))
    with ControlPlane(tmp_path / "plane", [f"--admission-control-config-file={file}"]) as plane:
        cluster = Cluster(plane)
        yield cluster
        cluster.reset()
        cluster.close()


def pods_after_exits(cluster):
    """Lahar exits on SIGTERM, where the stand-in kubelet would wait out the grace period."""
    for each in cluster.list(Pod, NAMESPACE):
        if each["metadata"].get("deletionGracePeriodSeconds"):
            cluster.delete(Pod, each["metadata"]["name"], NAMESPACE, gracePeriodSeconds=0)
    return cluster.list(Pod, NAMESPACE)


def rolled_out(cluster, version):
    pods = pods_after_exits(cluster)
    status = cluster.get(Deployment, "lahar", NAMESPACE).get("status", {})
    images = [each["spec"]["containers"][0]["image"] for each in pods]
    return images == [f"lahar:{version}"] * 2 and status.get("readyReplicas") == 2


def check_the_rights_of_users(cluster):
    def user(role):
        cluster.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
        identity = {"token": cluster.plane.token, "as": role}
        return Terminal(cluster.plane.write_kubeconfig(cluster.plane.directory / role, identity))

    viewer, admin, text = user("view"), user("admin"), json.dumps(job())
    eventually(lambda: admin("job run -f -", stdin=text))
    eventually(lambda: admin("job suspend -N train"))
    assert "train" in eventually(lambda: viewer("job view -N train"))
    assert "forbidden" in viewer.error("job delete -N train")

    cluster.create(queue("lab"))
    cluster.kubectl("create", "clusterrolebinding", "all", "--clusterrole=view", "--user=admin")
    close = "queue operate -n lab -a close"
    eventually(lambda: "right to update that queue" in admin.error(close))
    Terminal(cluster.kubeconfig)(close)


def run_the_hook(cluster):
    """Stand in for its container, with its ServiceAccount's rights."""
    eventually(lambda: not pods_after_exits(cluster)[1:])
    [pod] = eventually(lambda: cluster.list(Pod, NAMESPACE, labels="job-name=lahar-untrack"))
    name, spec = pod["metadata"]["name"], pod["spec"]
    eventually(lambda: cluster.get(Pod, name, NAMESPACE)["status"]["phase"] == "Running")
    terminal = Terminal(cluster.kubeconfig_for(NAMESPACE, spec["serviceAccountName"]))
    terminal("", *spec["containers"][0]["args"])
    cluster.patch(Pod, name, {"status": {"phase": "Succeeded"}}, NAMESPACE, subresource="status")


def test_it_starts_serves_users_upgrades_in_place_and_leaves_nothing_stuck(gke):
    gke.use_crds(crds())
    gke.start_controller_manager()
    gke.start_kube_scheduler()
    gke.start_kubelet()
    gke.create(nodes(1, cpu=2))
    connection = (f"--kubeconfig={gke.kubeconfig}", f"--namespace={NAMESPACE}")
    values = ("--set=webhook.enabled=false,createCrds=false", *connection)

    helm("install", "lahar", CHART, "--set=image.tag=1.old", *values)
    eventually(lambda: rolled_out(gke, "1.old"), 60)
    ids = gke.list(Pod, NAMESPACE)[0]["spec"]["securityContext"]
    assert (ids["runAsUser"], ids["runAsGroup"]) == (65532, 65532)
    check_the_rights_of_users(gke)
    held = gke.patch(LEASES, "volcano", {"spec": {"holderIdentity": "leader"}}, NAMESPACE)

    helm("upgrade", "lahar", CHART, "--set=image.tag=2.new", *values)
    eventually(lambda: rolled_out(gke, "2.new"), 60)
    assert gke.get(LEASES, "volcano", NAMESPACE)["spec"] == held["spec"]

    gke.create(tracked_pod("p"))
    gke.delete(Pod, "p")
    with ThreadPoolExecutor(1) as thread:
        uninstalling = thread.submit(helm, "uninstall", "lahar", "--timeout=90s", *connection)
        run_the_hook(gke)
        uninstalling.result()
    assert gke.get(Pod, "p") is None
    assert gke.list(LEASES, NAMESPACE) == []
    assert gke.get(Job, "train")


def test_the_quota_and_the_users_roles_can_be_left_out():
    kinds = [each["kind"] for each in rendered("priorityClassName=high", "createUserRoles=false")]

    assert kinds.count("ClusterRole") == 1
    assert not {"ResourceQuota", "ValidatingAdmissionPolicy"} & set(kinds)

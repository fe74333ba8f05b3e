"""The sandbox's stand-in for the kubelet."""

from lahar.api.core import Node
from lahar.api.pod import Pod
from tests.builders import node, pod
from tests.live import eventually


def outcomes(cluster):
    found = {}
    for each in cluster.list(Pod):
        status = each["status"]
        state = status.get("containerStatuses", [{"state": {}}])[0]["state"]
        detail = state.get("terminated", {}).get("exitCode", state.get("waiting", {}).get("reason"))
        found[each["metadata"]["name"]] = (status.get("reason", status["phase"]), detail)
    return found


def test_pods_end_as_their_scripts_say(bare_cluster):
    bare_cluster.create(
        pod("unbound", run_for=0.1),
        pod("endless", node="n"),
        pod("timed", node="n", run_for=0.1),
        pod("sleeper", node="n", container={"command": ["sh", "-c", "sleep 0.1"]}),
        pod("failing", node="n", run_for=0.1, exit_code=3),
        pod("crashing", node="n", run_for=0.1, exit_code=3, restartPolicy="OnFailure"),
        pod("overdue", node="n", activeDeadlineSeconds=1),
        pod("misspelt", node="n", run_for="soon"),
    )
    expected = {
        "unbound": ("Pending", None),
        "endless": ("Running", None),
        "timed": ("Succeeded", 0),
        "sleeper": ("Succeeded", 0),
        "failing": ("Failed", 3),
        "crashing": ("Running", "CrashLoopBackOff"),
        "overdue": ("DeadlineExceeded", 137),
        "misspelt": ("Running", None),
    }

    bare_cluster.start_kubelet()

    def ended():
        assert outcomes(bare_cluster) == expected
        return True

    eventually(ended)


def test_a_deleted_pod_goes_when_its_grace_period_ends(bare_cluster):
    bare_cluster.start_kubelet()
    for name, grace in (("slow", 600), ("quick", 1)):
        bare_cluster.create(pod(name, node="n", terminationGracePeriodSeconds=grace))
        bare_cluster.delete(Pod, name)

    eventually(lambda: not bare_cluster.get(Pod, "quick"))

    assert bare_cluster.get(Pod, "slow")


def test_a_nodes_annotation_has_its_kubelet_evict_and_reject(bare_cluster):
    bare_cluster.create(node("n"), pod("early", node="n"))
    bare_cluster.start_kubelet()
    eventually(lambda: bare_cluster.phase(Pod, "early") == "Running")

    bare_cluster.patch(Node, "n", {"metadata": {"annotations": {"lahar.dev/kubelet": "evicting"}}})
    eventually(lambda: outcomes(bare_cluster) == {"early": ("Evicted", 143)})
    bare_cluster.create(pod("late", node="n"))

    eventually(lambda: outcomes(bare_cluster)["late"] == ("Evicted", None))

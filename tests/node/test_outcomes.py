"""What the real kubelet leaves on a pod is enough to tell, later, whether it finished its work."""

from lahar.api.pod import Pod
from tests.builders import job
from tests.node.cluster import eventually
from tests.node.scenarios import stops_with


def test_a_clean_exit_counts_only_if_it_came_before_a_deletion_that_lahar_missed(cluster):
    lahar = cluster.run_lahar()
    finishing = stops_with(0, before="until [ -e /tmp/finish ]; do sleep 3; done; exit;")
    cluster.create(job("stopped", **stops_with(0)), job("finished", **finishing))
    cluster.wait_for_phase("stopped", "Running")
    cluster.wait_for_phase("finished", "Running")
    first = cluster.get(Pod, "stopped-w-0")["metadata"]["uid"]
    lahar.stop()

    cluster.kubectl("exec", "finished-w-0", "--", "touch", "/tmp/finish", check=False)
    eventually(lambda: cluster.phase(Pod, "finished-w-0") == "Succeeded")
    cluster.kubectl("delete", "pods", "--all", "--wait=false")

    def only_finalizers_keep_them():
        pods = cluster.list(Pod, "default")
        states = [(p["status"]["phase"], p["metadata"]["deletionGracePeriodSeconds"]) for p in pods]
        return states == [("Succeeded", 0)] * 2

    eventually(only_finalizers_keep_them)
    cluster.run_lahar()
    cluster.wait_for_phase("finished", "Completed")
    eventually(lambda: first not in [pod["metadata"]["uid"] for pod in cluster.pods("stopped")])
    eventually(lambda: cluster.phase(Pod, "stopped-w-0") == "Running")
    cluster.wait_for_phase("stopped", "Running")

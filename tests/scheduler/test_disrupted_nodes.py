"""After a disruption, a job's pods prefer other nodes, and its reason says what happened."""

from lahar.api.pod import Pod
from tests.builders import cluster, job, node, nodes, workload

REJECTED = {"status": {"phase": "Failed", "reason": "OutOfcpu"}}


def test_a_jobs_next_pod_goes_to_another_node_though_the_first_scores_best():
    sim = cluster(node("n1", cpu=64), node("n2", cpu=2), job("j", cpu=2)).run(10)
    sim.patch(Pod, "j-w-0", REJECTED).run(100)
    assert [run.node for run in sim.runs("j")] == ["n1", "n2"]


def test_the_same_node_serves_when_no_other_does():
    sim = cluster(nodes(1), job("j", cpu=2)).run(10)
    sim.patch(Pod, "j-w-0", REJECTED).run(12)
    assert "rejected by the kubelet of node n1 (outofcpu)" in sim.reason("j")
    assert [run.node for run in sim.run(100).runs("j")] == ["n1", "n1"]


def test_a_deployments_next_pod_goes_to_another_node_too():
    sim = cluster(node("n1", cpu=64), node("n2", cpu=2), workload("Deployment", "web", cpu=2))
    (first,) = sim.run(10).names(Pod)
    sim.patch(Pod, first, REJECTED).run(100)
    assert [run.node for run in sim.runs()] == ["n1", "n2"]


def test_a_stateful_sets_next_pod_does_too_though_the_failed_one_is_deleted_at_once():
    rejecting = node("n1", cpu=64, annotations={"lahar.dev/kubelet": "rejecting"})
    sim = cluster(rejecting, node("n2", cpu=2), workload("StatefulSet", "db", cpu=2)).run(100)
    assert [run.node for run in sim.runs()] == ["n1", "n2"]

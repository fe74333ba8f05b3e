"""GPUs that a device plugin offers, and that the kubelet hands out."""

from lahar.api.batch import Job
from tests.builders import job
from tests.node.cluster import eventually
from tests.node.plane import NODES
from tests.node.workloads import shell

HOLD = 'trap "exit 143" TERM; echo $NVIDIA_VISIBLE_DEVICES; sleep inf & wait'


def test_each_pod_has_its_own_gpu_and_the_next_job_waits_for_them(cluster):
    cluster.run_lahar()
    cluster.create(job("first", pods=4, gpus=1, **shell(HOLD)))
    cluster.wait_for_phase("first", "Running")
    given = [cluster.logs(f"first-w-{index}").strip() for index in range(4)]
    assert sorted(given) == [f"{node}-gpu-{index}" for node in NODES for index in range(2)]

    cluster.create(job("second", pods=2, gpus=2, **shell("echo $NVIDIA_VISIBLE_DEVICES")))
    eventually(
        lambda: any(each["reason"] == "PodGroupPending" for each in cluster.events("second"))
    )
    assert cluster.placements("second") == {}

    cluster.delete(Job, "first")
    cluster.wait_for_phase("second", "Completed")
    for pod, node in cluster.wait_until_bound("second", 2).items():
        assert cluster.logs(pod).strip() == f"{node}-gpu-0,{node}-gpu-1"
    # A pod bound before the kubelet had taken the GPUs back would have been rejected.
    assert {each["object"]["status"].get("reason") for each in cluster.pod_events()} == {None}

"""Operators that make their own PodGroups and pods, acted out against the installed chart."""

import pytest

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from tests.builders import amounts, gang, manifest, nodes, pod, pod_group, queue
from tests.install.release import Release
from tests.live import eventually
from tests.proxy import Proxy


@pytest.fixture
def installed(cluster):
    cluster.create(nodes(2, cpu=16, gpus=4))
    cluster.start_kubelet()
    Release(cluster).start_replica()
    return cluster


def test_kubeflow_holds_its_pods_back_until_the_group_is_enqueued(installed):
    cluster = installed
    roles = {"master": 1, "worker": 3}
    cluster.create(
        pod_group("huge", 16, minResources=amounts(gpus=32)),
        pod_group("mnist", 4, minResources=amounts(gpus=8), minTaskMember=roles),
    )

    eventually(lambda: cluster.phase(PodGroup, "mnist") == "Inqueue")
    cluster.create([pod(f"mnist-w-{i}", group="mnist", task="worker", gpus=2) for i in range(3)])
    eventually(lambda: cluster.events("huge"))
    assert cluster.placements() == {}
    cluster.create(pod("mnist-master", group="mnist", task="master", gpus=2))

    cluster.wait_until_bound("mnist", 4)
    eventually(lambda: cluster.phase(PodGroup, "mnist") == "Running")
    # No present node can take it, so it is let in to ask for nodes, and charged to no one.
    eventually(lambda: cluster.phase(PodGroup, "huge") == "Inqueue")
    assert len(cluster.list(PodGroup)) == 2


def test_spark_executors_join_their_drivers_group_and_find_its_room_kept(installed):
    cluster = installed
    # spark-submit's template may be empty.
    cluster.create(manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "bare-podgroup"))
    cluster.create(pod("bare-driver", group="bare-podgroup", cpu=1))
    eventually(lambda: cluster.phase(PodGroup, "bare-podgroup") == "Running")
    cluster.create([pod(f"bare-exec-{i}", group="bare-podgroup", cpu=1) for i in range(2)])
    cluster.wait_until_bound("bare", 3)

    # The operator asks for the driver and its executors at once, in a queue that holds one such.
    def submit(name):
        cluster.create(pod_group(name, 1, queue="etl", minResources=amounts(cpu=6)))
        cluster.create(pod(f"{name}-driver", group=name, cpu=2))

    cluster.create(queue("etl", capability=amounts(cpu=8)))
    submit("first")
    eventually(lambda: cluster.phase(PodGroup, "first") == "Running")
    submit("second")
    eventually(lambda: cluster.events("second"))
    cluster.create([pod(f"first-exec-{i}", group="first", cpu=2) for i in range(2)])
    cluster.wait_until_bound("first", 3)
    assert cluster.placements("second") == {}

    for name in cluster.placements("first"):
        cluster.delete(Pod, name)
    cluster.delete(PodGroup, "first")
    cluster.wait_until_bound("second")


def test_kuberay_resizes_its_group_while_a_status_write_is_on_its_way(cluster):
    proxy, resized = Proxy(cluster), []

    async def resize_first(request):
        if request.method in ("PATCH", "PUT") and "/podgroups/" in request.path and not resized:
            resized.append(True)
            group = await cluster.client.get(PodGroup.resource, "default", "ray-demo-pg")
            group["spec"] |= {"minMember": 4, "minResources": amounts(cpu=4)}
            await cluster.client.replace(group)

    def workers(*indexes):
        return [pod(f"ray-w-{i}", group="ray-demo-pg", task="small", cpu=1) for i in indexes]

    proxy.intercept = resize_first
    cluster.create(nodes(1), pod_group("ray-demo-pg", 3, minResources=amounts(cpu=3)))
    cluster.run_lahar(kubeconfig=proxy.kubeconfig)

    eventually(lambda: cluster.phase(PodGroup, "ray-demo-pg") == "Inqueue")
    spec = cluster.get(PodGroup, "ray-demo-pg")["spec"]
    assert (spec["minMember"], spec["minResources"]) == (4, {"cpu": "4"})

    # The new size is the one that counts: three pods are no longer a gang.
    cluster.create(pod("ray-head", group="ray-demo-pg", task="headgroup", cpu=1), workers(0, 1))
    cluster.create(gang("later", 1, cpu=1))
    cluster.wait_until_bound("later")
    assert cluster.placements("ray") == {}
    cluster.create(workers(2))
    cluster.wait_until_bound("ray", 4)

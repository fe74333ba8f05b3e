"""The main job, on a real API server."""

import pytest

from lahar.api.batch import Job
from lahar.api.crds import crds
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from tests.builders import config, gang, job, node, nodes, plugin, pod, pod_group, workload
from tests.live import eventually, volcano_crds


def reasons(cluster, name):
    return {event["reason"] for event in cluster.events(name)}


def allocated(cluster, queue):
    return cluster.get(Queue, queue).get("status", {}).get("allocated", {})


def conditions(manifest):
    return {each["type"]: each for each in manifest.get("status", {}).get("conditions", ())}


@pytest.mark.parametrize("definitions", [crds, volcano_crds], ids=["our CRDs", "Volcano's CRDs"])
def test_gangs_applied_with_kubectl_take_turns_and_complete(bare_cluster, definitions):
    cluster = bare_cluster
    cluster.use_crds(definitions())
    cluster.create(nodes(2, gpus=8))
    cluster.start_kubelet()
    cluster.run_lahar()

    jobs = [job(name, pods=3, gpus=4, run_for=1) for name in "ab"]
    cluster.kubectl("apply", "-f", "-", stdin=jobs)

    eventually(lambda: cluster.phase(Job, "a") == cluster.phase(Job, "b") == "Completed")
    assert [cluster.get(Job, name)["status"]["succeeded"] for name in "ab"] == [3, 3]
    # Four pods fit, so a scheduler that ignored gangs would have started a fourth at once.
    statuses = [each["status"] for each in cluster.list(Pod)]
    first, second = sorted((statuses[:3], statuses[3:]), key=lambda gang: gang[0]["startTime"])
    ends = [each["containerStatuses"][0]["state"]["terminated"]["finishedAt"] for each in first]
    assert min(each["startTime"] for each in second) >= min(ends)
    eventually(lambda: "Scheduled" in reasons(cluster, "b-w-2"))


def test_a_gang_binds_nothing_and_says_why_until_all_of_it_fits(cluster):
    cluster.create(nodes(2, gpus=8), pod("tenant", node="n1", gpus=1, schedulerName="other"))
    cluster.configure(config("allocate"))
    cluster.run_lahar()

    cluster.create(gang("big", 2, gpus=8), pod("small", cpu=1))

    cluster.wait_until_bound("small")

    def reason():  # at first, that not all of its pods exist
        return conditions(cluster.get(PodGroup, "big")).get("Unschedulable", {}).get("message", "")

    eventually(lambda: "nvidia.com/gpu" in reason())
    eventually(lambda: "Unschedulable" in reasons(cluster, "big"))
    unscheduled = eventually(lambda: conditions(cluster.get(Pod, "big-1")).get("PodScheduled"))
    assert unscheduled["status"] == "False"
    assert cluster.placements("big") == {}

    cluster.delete(Pod, "tenant", gracePeriodSeconds=0)

    assert set(cluster.wait_until_bound("big", 2).values()) == {"n1", "n2"}
    eventually(lambda: cluster.phase(PodGroup, "big") == "Running")
    eventually(lambda: allocated(cluster, "default").get("nvidia.com/gpu") == "16")


def test_the_binding_names_the_card_and_a_restart_remembers_it(cluster):
    share = {"volcano.sh/gpu-memory": 5000}
    cluster.create(
        node("n1", resources={"volcano.sh/gpu-memory": 16000, "volcano.sh/gpu-number": 2})
    )
    sharing = plugin("deviceshare", {"deviceshare.GPUSharingEnable": True})
    cluster.configure(config("enqueue, allocate", "gang", ["predicates", sharing]))

    for name in ("first", "second"):
        lahar = cluster.run_lahar()
        cluster.create(pod(name, resources=share))
        cluster.wait_until_bound(name)
        lahar.stop()

    marks = [each["metadata"]["annotations"] for each in cluster.list(Pod)]
    assert {each["volcano.sh/gpu-index"] for each in marks} == {"0", "1"}


def test_nodes_are_shared_with_kube_scheduler(cluster):
    cluster.create(nodes(4, cpu=4))
    cluster.start_kube_scheduler()
    cluster.run_lahar()
    theirs = {"schedulerName": "default-scheduler"}
    cluster.create(pod("first", cpu=3, **theirs))
    [taken] = cluster.wait_until_bound("first", 1, 60).values()

    # Both at once, with room for both wherever they go: no one can stop a race for the same room.
    small = [pod(f"small-{index}", cpu="25m", **theirs) for index in range(20)]
    ours = gang("g", 3, cpu=3)
    cluster.create_many([*small[:10], *ours, *small[10:]])

    cluster.wait_until_bound("small", 20)
    assert len({taken, *cluster.wait_until_bound("g", 3).values()}) == 4
    cluster.create(pod("too-many", cpu=2), pod("last", cpu="500m"))
    cluster.wait_until_bound("last")
    assert cluster.placements("too-many") == {}


def test_the_controllers_can_run_beside_another_scheduler(cluster):
    cluster.create(nodes(1))
    cluster.run_lahar("--scheduler=false")
    cluster.create(job("a", pods=2, cpu=1))
    [group] = eventually(lambda: cluster.list(PodGroup))
    assert group.get("status", {}).get("phase", "Pending") == "Pending"

    cluster.run_lahar("--controllers=false")

    cluster.wait_until_bound("a-w", 2)


def test_kubernetes_own_controllers_work_with_lahars(cluster):
    cluster.create(nodes(1))
    cluster.start_controller_manager()
    cluster.start_kubelet()
    cluster.run_lahar()

    cluster.create(workload("Deployment", "web", cpu=1, spec={"replicas": 2}))
    cluster.create(job("a", pods=2, cpu=1, terminationGracePeriodSeconds=1))
    cluster.wait_until_bound("web", 2, 60)
    cluster.wait_until_bound("a-w", 2)
    cluster.delete(Job, "a")

    eventually(lambda: len(cluster.list(Pod)) == 2 and len(cluster.list(PodGroup)) == 1, 60)


def test_a_malformed_object_gets_an_event_and_stops_nothing_else(cluster):
    cluster.create(nodes(1))
    cluster.run_lahar()

    cluster.create(pod_group("odd", limit="a while"), pod("member", group="odd", cpu=1))
    cluster.create(gang("fine", 2, cpu=1))

    cluster.wait_until_bound("fine", 2)
    eventually(lambda: any("a while" in event["message"] for event in cluster.events("odd")))

"""Eviction and holds on a real API server."""

from lahar.api.batch import Job
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from tests.builders import config, gang, job, node, nodes, plugin, pod, priority_class, queue
from tests.live import eventually

SHARING = plugin("predicates", {"predicate.GPUSharingEnable": True})
CLASSES = [priority_class(name, value) for value, name in enumerate(("low", "mid", "high"), 1)]


def one_card(memory):
    return node("n1", resources={"volcano.sh/gpu-memory": memory, "volcano.sh/gpu-number": 1})


def share(memory):
    return {"resources": {"volcano.sh/gpu-memory": memory}, "terminationGracePeriodSeconds": 1}


def terminating(cluster):
    pods = cluster.list(Pod)
    return [each for each in pods if "deletionTimestamp" in each["metadata"]]


def test_preemption_frees_gpu_memory_for_the_claimant_alone(cluster):
    first_tier = ["priority", plugin("gang", enablePreemptable=False), "conformance"]
    cluster.configure(config("enqueue, allocate, preempt", first_tier, [SHARING, "nodeorder"]))
    cluster.create(CLASSES, one_card(8192))
    cluster.run_lahar()
    cluster.create(pod("a", priority="low", **share(4096)), pod("b", priority="mid", **share(4096)))
    cluster.wait_until_bound("", 2)

    cluster.create(pod("urgent", priority="high", **share(4096)))

    # No kubelet runs yet, so the victim lingers and can be looked at.
    [victim] = eventually(lambda: terminating(cluster))
    assert victim["metadata"]["name"] == "a"
    marks = {each["type"]: each.get("reason") for each in victim["status"]["conditions"]}
    assert marks["DisruptionTarget"] == "PreemptionByScheduler"
    eventually(lambda: cluster.get(Pod, "urgent")["status"].get("nominatedNodeName") == "n1")
    eventually(lambda: any(each["reason"] == "Evict" for each in cluster.events("a")))
    assert cluster.placements("urgent") == {}

    cluster.create(pod("opportunist", priority="low", **share(4096)))
    cluster.start_kubelet()

    cluster.wait_until_bound("urgent")
    assert set(cluster.placements()) == {"b", "urgent"}
    assert terminating(cluster) == []


def test_a_queue_reclaims_its_share_and_no_more(cluster):
    cluster.configure(config("enqueue, allocate, reclaim"))
    cluster.create(nodes(4, gpus=1), queue("early", weight=1), queue("late", weight=1))
    cluster.start_kubelet()
    cluster.run_lahar()
    size = {"gpus": 1, "minimum": 1, "terminationGracePeriodSeconds": 1}
    cluster.create(gang("early", 4, queue="early", **size))
    eventually(lambda: cluster.get(PodGroup, "early").get("status", {}).get("running") == 4)

    cluster.create([gang(f"late-{index}", 1, queue="late", **size) for index in range(4)])

    cluster.wait_until_bound("late", 2)
    assert len(cluster.placements("early")) == 2
    assert terminating(cluster) == []


def test_small_jobs_do_not_starve_a_large_one(cluster):
    tiers = ("priority gang conformance", ["drf", SHARING, "proportion", "nodeorder"])
    cluster.configure(config("enqueue, allocate, backfill", *tiers))
    cluster.create(
        CLASSES, one_card(6144), queue("gpu", capability={"volcano.sh/gpu-memory": 6144})
    )
    cluster.run_lahar()

    def submit(name, priority, memory):
        cluster.create(job(name, queue="gpu", priority=priority, run_for=1, **share(memory)))

    submit("first", "low", 4096)
    cluster.wait_until_bound("first")
    submit("large", "high", 5000)
    eventually(lambda: len(cluster.list(PodGroup)) == 2)
    small = {"small-1": 1500, "small-2": 2048, "small-3": 2048}
    for name, memory in small.items():
        submit(name, "low", memory)
    eventually(lambda: len(cluster.list(PodGroup)) == 5)
    cluster.start_kubelet()  # only now does the first job's second begin

    eventually(lambda: all(cluster.phase(Job, name) == "Completed" for name in small))
    started = {name: cluster.get(Pod, f"{name}-w-0")["status"]["startTime"] for name in small}
    assert cluster.get(Pod, "large-w-0")["status"]["startTime"] < min(started.values())

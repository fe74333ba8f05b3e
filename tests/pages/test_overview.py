"""What the live page is told of the scheduler."""

from lahar.pages.live import live_page
from lahar.scheduler.views import occupancy, overview
from tests.builders import (
    amounts,
    cluster,
    config,
    job,
    manifest,
    node,
    nodes,
    plugin,
    pod,
    queue,
    simulate,
)

PREEMPTING = config("enqueue, allocate, preempt", "priority gang", "predicates")


def view(sim, **options):
    return sim.scheduler.overview(sim.unix_now, **options)


def racks(sim):
    return {rack.name: (rack.used, rack.size) for rack in view(sim).occupancy.racks}


def test_waiting_jobs_are_in_the_order_in_which_they_then_start():
    sim = cluster(nodes(1, gpus=8)).start(job("running", gpus=8, run_for=100, limit=100))
    for name, priority in (("old", 1), ("urgent", 5), ("young", 1)):
        sim.start(job(name, gpus=8, priority=priority, run_for=50, limit=50))

    waiting, start = view(sim.run(30)).waiting, sim.unix_now - sim.now
    sim.run()

    assert [row.job for row in waiting] == ["default/urgent", "default/old", "default/young"]
    assert [row.estimate.start - start for row in waiting] == [
        sim.started(row.job) for row in waiting
    ]
    assert all("nvidia.com/gpu" in row.reason for row in waiting)


def test_looking_changes_no_decision():
    work = [
        job(f"j{n}", pods=n % 3 + 1, gpus=8, priority=n % 4, at=7 * n, run_for=40, limit=60)
        for n in range(12)
    ]
    watched = cluster(nodes(3, gpus=8), work, config=PREEMPTING)
    watched.simulation.run(None, lambda: view(watched))

    assert watched.runs() == simulate(nodes(3, gpus=8), work, config=PREEMPTING).runs()


def test_the_queue_tree_counts_descendants():
    sim = simulate(
        nodes(1, gpus=8),
        queue("lab", deserved=amounts(gpus=8)),
        queue("team", parent="lab", deserved=amounts(gpus=4), capability=amounts(gpus=6)),
        job("a", gpus=6, queue="team"),
        job("b", gpus=2, queue="team"),
        config=config("enqueue, allocate", "gang", [plugin("capacity", enableHierarchy=True)]),
    )

    assert [(q.name, q.depth, q.used, q.deserved, q.waiting) for q in view(sim).queues] == [
        ("root", 0, 6, None, 1),
        ("lab", 1, 6, 8, 1),
        ("team", 2, 6, 4, 1),
        ("default", 1, 0, None, 0),
    ]


def test_pods_evicted_together_are_one_row_with_their_cause():
    sim = cluster(nodes(3, gpus=8), config=PREEMPTING).start(job("low", pods=3, minimum=1, gpus=8))
    sim.start(job("urgent", pods=2, gpus=8, priority=9))

    (eviction,) = view(sim).evictions

    victims = {run.node for run in sim.runs("low") if run.outcome == "evicted"}
    assert (eviction.job, eviction.pods, set(eviction.nodes)) == ("default/low", 2, victims)
    assert "room for default/urgent" in eviction.cause


def test_racks_count_each_card_once_however_it_is_offered():
    shared = {"volcano.sh/gpu-number": 4, "volcano.sh/gpu-memory": 4000}
    sim = simulate(
        node("a", gpus=4, resources=shared, labels={"example.com/rack": "r1"}),
        node("b", gpus=8),
        node("cpu-only", labels={"example.com/rack": "r2"}),
        pod("whole", gpus=2, node="a"),
        pod("part", resources={"volcano.sh/gpu-memory": 100}),
        config=config("allocate", [plugin("deviceshare", {"deviceshare.GPUSharingEnable": True})]),
    )

    assert racks(sim) == {"": (0, 8), "r1": (3, 4)}


def test_racks_are_the_lowest_hypernodes_where_the_scheduler_uses_them():
    def hypernode(name, pattern):
        members = [{"type": "Node", "selector": {"regexMatch": {"pattern": pattern}}}]
        spec = {"tier": 1, "members": members}
        return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)

    sim = simulate(
        nodes(4, gpus=8),
        hypernode("leaf-a", "n[12]"),
        hypernode("leaf-b", "n3"),
        pod("p", gpus=2, node="n2"),
        config=config("allocate", "network-topology-aware"),
    )

    assert racks(sim) == {"leaf-a": (2, 16), "leaf-b": (0, 8), "": (0, 8)}


def test_a_cluster_without_gpus_is_shown_in_cpus():
    sim = simulate(nodes(2, cpu=4), pod("p", cpu="1500m"))

    assert racks(sim) == {"": (2, 8)}
    assert "CPUs in use" in live_page(view(sim))


def test_a_large_cluster_gives_capped_lists_and_true_totals(monkeypatch):
    monkeypatch.setattr(overview, "MOST_WAITING", 3)
    monkeypatch.setattr(overview, "MOST_QUEUES", 2)
    monkeypatch.setattr(occupancy, "MOST_NODES", 3)
    work = [pod(f"p{n}", gpus=8, queue="z") for n in range(10)]
    sim = simulate(nodes(4, gpus=8), queue("z"), work)
    time_left = iter([True])

    seen = view(sim, has_time=lambda: next(time_left, False))

    assert [(row.job, bool(row.reason)) for row in seen.waiting] == [
        ("default/p4", True),
        ("default/p5", False),
        ("default/p6", False),
    ]
    assert [row.name for row in seen.queues] == ["root", "z"], "idle queues are left out first"
    assert seen.occupancy.racks == [("", 32, 32, 4, [])]
    assert "And 3 more jobs." in live_page(seen)

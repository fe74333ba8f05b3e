"""What the live page is told of the scheduler."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.scheduling import Queue
from lahar.pages.live import answers
from tests.builders import (
    GPU,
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
    reservation,
    simulate,
    workload,
)
from tests.pages.asking import ask
from tests.scheduler.properties.worlds import random_world

PREEMPTING = config("enqueue, allocate, preempt", "priority gang", "predicates")
SHARING = plugin("deviceshare", {"deviceshare.GPUSharingEnable": True})
SHARED_CARDS = {"volcano.sh/gpu-number": 4, "volcano.sh/gpu-memory": 4000}


def racks(sim):
    return {rack.name: (rack.used, rack.size) for rack in ask(sim).nodes.racks}


def names(rows):
    return [row.name for row in rows]


def assert_true_order(sim):
    waiting, origin = ask(sim).jobs.waiting, sim.unix_now - sim.now
    sim.run()
    starts = [sim.started(row.name) for row in waiting]
    assert [row.starts_at - origin for row in waiting] == starts == sorted(starts)
    assert [row.turn for row in waiting] == list(range(1, len(waiting) + 1))
    return names(waiting)


def test_waiting_jobs_are_in_the_order_in_which_they_then_start():
    sim = cluster(nodes(1, gpus=8)).start(job("running", gpus=8, run_for=100, limit=100))
    for name, priority in (("old", 1), ("urgent", 5), ("young", 1)):
        sim.start(job(name, gpus=8, priority=priority, run_for=50, limit=50))

    assert assert_true_order(sim.run(30)) == ["urgent", "old", "young"]


def test_queues_alternate_in_the_order_as_they_will_in_starting():
    full = [job(f"r{end}", gpus=8, run_for=end, limit=end) for end in (125, 130, 135, 140)]
    sim = cluster(nodes(4, gpus=8), queue("a"), queue("b")).start(full)
    for name in ("a1", "a2", "a3", "a4", "b1", "b2"):
        sim.start(job(name, gpus=8, queue=name[0], run_for="5h", limit="5h"))

    assert assert_true_order(sim.run(60)) == ["a1", "b1", "a2", "b2", "a3", "a4"]


def test_a_job_without_an_estimate_says_why():
    work = [job("for-ever", gpus=8), job("behind", gpus=8, at=1), job("wide", gpus=9, at=1)]

    waiting = ask(simulate(nodes(1, gpus=8), work, until=60)).jobs.waiting

    assert [(r.name, r.no_estimate) for r in waiting] == [
        ("behind", "no end known"),
        ("wide", "stopped"),
    ]


def test_the_cause_is_that_of_the_first_sentence():
    sim = cluster(nodes(2, gpus=8), queue("q", capability=amounts(gpus=16)))
    sim.start(job("other", gpus=8)).start(job("large", pods=2, gpus=8, queue="q"))
    sim.start(job("urgent", gpus=1, queue="q", priority=9))

    (row,) = ask(sim).jobs.waiting

    assert (row.cause, "exceed its quota" in row.reason) == ("quota", True)


@pytest.mark.parametrize("seed", range(3))
def test_looking_changes_no_decision(seed):
    objects, configuration = random_world(seed)
    watched = cluster(objects, config=configuration, validate=False)

    def look():
        for row in ask(watched).jobs.waiting[:1]:
            ask(watched, answers.one_job, row.pod_group)

    watched.simulation.run(None, look)

    assert watched.runs() == simulate(objects, config=configuration, validate=False).runs()


@pytest.mark.parametrize("slices", range(1, 24, 3))
def test_jobs_and_nodes_may_go_while_an_answer_is_worked_out(slices):
    work = [job(f"j{n}", gpus=8, queue="q") for n in range(6)]
    sim, left = simulate(nodes(3, gpus=8), queue("q"), work), iter(range(slices, -999, -1))

    def change():
        if next(left) == 1:
            sim.delete(Job, "j0").delete(Job, "j5").delete(Node, "n2").delete(Node, "n3")
            sim.submit(nodes(70, "new", gpus=8)).run_for(60)

    seen = ask(sim, between=change)

    assert all(row.state == "Pending" and row.reason for row in seen.jobs.waiting)
    assert all(0 <= row.used <= row.size and row.idle >= 0 for row in seen.nodes.nodes)


def test_the_queue_tree_counts_descendants():
    sim = simulate(
        nodes(1, gpus=8),
        queue("lab", deserved=amounts(gpus=8)),
        queue("team", parent="lab", deserved=amounts(gpus=4), capability=amounts(gpus=6)),
        job("a", gpus=6, queue="team"),
        job("b", gpus=2, queue="team"),
        config=config("enqueue, allocate", "gang", [plugin("capacity", enableHierarchy=True)]),
    )

    assert [
        (q.name, q.depth, q.waiting_jobs, *((r.allocated, r.deserved) for r in q.resources))
        for q in ask(sim).queues
    ] == [
        ("root", 0, 1, ("6", None)),
        ("lab", 1, 1, ("6", "8")),
        ("team", 2, 1, ("6", "4")),
        ("default", 1, 0),
    ]


def test_a_queue_shows_every_resource_that_limits_it_as_its_status_does():
    limits = {"cpu": "20", "amd.com/gpu": "16", GPU: "4", "volcano.sh/gpu-memory": "1k"}
    sim = simulate(
        node("n1", gpus=4, resources=SHARED_CARDS),
        queue("q", capability=limits),
        job("a", cpu=16, resources={"volcano.sh/gpu-memory": 1000}, queue="q"),
        config=config("enqueue, allocate", "gang", ["capacity", SHARING]),
    )

    rows = {row.resource: row for row in ask(sim).queues[1].resources}

    assert {name: (row.allocated, row.capability, row.percent) for name, row in rows.items()} == {
        "amd.com/gpu": ("0", "16", 0),
        GPU: ("0", "4", 0),
        "volcano.sh/gpu-memory": ("1000", "1000", 100),
        "cpu": ("16", "20", 80),
    }
    assert sim.manifest(Queue, "q")["status"]["allocated"]["cpu"] == "16"


def test_pods_evicted_together_are_one_row_with_their_cause():
    sim = cluster(nodes(3, gpus=8), config=PREEMPTING).start(job("low", pods=3, minimum=1, gpus=8))
    sim.start(job("urgent", pods=2, gpus=8, priority=9))

    (eviction,) = sim.scheduler.recent_evictions()

    victims = {run.node for run in sim.runs("low") if run.outcome == "evicted"}
    assert (eviction.name, eviction.pods, set(eviction.nodes)) == ("low", 2, victims)
    assert "room for default/urgent" in eviction.message
    assert ask(sim, answers.one_job, eviction.for_pod_group).job.name == "urgent"


def test_gpus_that_cannot_be_used_do_not_look_free():
    sim = simulate(
        nodes(2, gpus=8),
        node("cordoned", gpus=8, unschedulable=True),
        node("down", gpus=8, status={"conditions": [{"type": "Ready", "status": "False"}]}),
        node("reserved", gpus=8, labels={"pool": "a"}),
        node("tainted", gpus=8, taints=["broken=gpu:NoSchedule"]),
        reservation("repair", start=0, duration="9d", selector={"pool": "a"}),
        job("first", gpus=8, limit="2d"),
        job("large", pods=2, gpus=8, priority=9, at=10),
        job("small", gpus=1, at=20),
        until=60,
    )

    seen = ask(sim).nodes

    assert {row.name: (row.state, row.idle, *row.held_for, *row.taints) for row in seen.nodes} == {
        "n1": ("allocated", 0, "default/large"),
        "n2": ("held", 0, "default/large"),
        "cordoned": ("cordoned", 0),
        "down": ("down", 0),
        "reserved": ("reserved", 0),
        "tainted": ("idle", 8, "broken=gpu:NoSchedule"),
    }
    total = seen.total
    assert (total.used, total.held, total.reserved, total.unavailable) == (8, 8, 8, 16)
    assert (total.idle, total.tainted) == (8, 8)


def test_a_hold_shows_before_it_has_kept_anybody_out():
    work = [job("first", gpus=8, limit="9d"), job("large", pods=2, gpus=8, at=10)]

    sim = simulate(nodes(2, gpus=8), work, until="2d")

    assert ask(sim).nodes.total.held == 8


def test_workloads_have_the_names_that_their_owners_know():
    sim = simulate(
        nodes(1, gpus=8),
        workload("Deployment", "chat", gpus=4),
        pod("orphan", group="nowhere"),
        pod("bare", gpus=5, at=1),
    )

    jobs = ask(sim).jobs

    assert [(row.kind, row.name, row.cause) for row in (*jobs.running, *jobs.waiting)] == [
        ("Deployment", "chat", None),
        ("Pod", "bare", "nodes"),
        ("Pod", "orphan", "invalid"),
    ]
    assert ask(sim, answers.one_job, "default/chat").nodes == ["n1"]
    assert "nowhere" in ask(sim, answers.one_job, "default/orphan").explanation.summary
    assert ask(sim, answers.one_job, "default/absent") is None


def test_a_suspended_job_is_listed_and_found():
    sim = simulate(nodes(1, gpus=8), job("paused", gpus=8))
    target = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "paused"}
    command = manifest("bus.volcano.sh/v1alpha1", "Command", "c", action="AbortJob", target=target)
    sim.submit(command).run_for(100)

    assert names(ask(sim, answers.search, "paus").jobs.suspended) == ["paused"]
    assert ask(sim, answers.one_job, "default/paused").job.state == "Suspended"
    assert ask(sim, answers.search, "other").jobs.suspended_count == 0


def test_racks_count_each_card_once_however_it_is_offered():
    sim = simulate(
        node("a", gpus=4, resources=SHARED_CARDS, labels={"example.com/rack": "r1"}),
        node("b", gpus=8),
        node("cpu-only", labels={"example.com/rack": "r2"}),
        pod("whole", gpus=2, node="a"),
        pod("part", resources={"volcano.sh/gpu-memory": 100}),
        config=config("allocate", [SHARING]),
    )

    assert racks(sim) == {"": (0, 8), "r1": (3, 4)}


def test_a_card_that_is_shared_is_not_also_given_out_whole():
    part = pod("part", resources={"volcano.sh/gpu-memory": 1000})
    fleet = node("a", gpus=4, resources=SHARED_CARDS)

    sim = simulate(fleet, part, pod("all", gpus=4, at=1), config=config("allocate", [SHARING]))

    assert (names(ask(sim).jobs.waiting), racks(sim)) == (["all"], {"": (1, 4)})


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

    assert (racks(sim), ask(sim).nodes.unit) == ({"": (2, 8)}, "CPU")


def test_a_large_cluster_gives_capped_lists_and_true_totals_and_a_search_finds_the_rest(
    monkeypatch,
):
    for limit, most in (("MOST_JOBS", 3), ("MOST_QUEUES", 2), ("MOST_NODES", 3)):
        monkeypatch.setattr(answers, limit, most)
    work = [pod(f"p{n}", gpus=8, queue="z") for n in range(10)]
    sim = simulate(nodes(4, gpus=8), queue("z"), work)

    seen = ask(sim)

    assert (names(seen.jobs.waiting), seen.jobs.waiting_count) == (["p4", "p5", "p6"], 6)
    assert (len(seen.jobs.running), seen.jobs.running_count) == (3, 4)
    assert names(seen.queues) == ["root", "z"], "idle queues are left out first"
    assert (len(seen.nodes.nodes), seen.nodes.total.nodes, seen.nodes.total.used) == (3, 4, 32)
    assert names(ask(sim, answers.search, "Z P9").jobs.waiting) == ["p9"]
    assert names(ask(sim, answers.search, "n4").nodes.nodes) == ["n4"]

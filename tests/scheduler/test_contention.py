"""Jobs that cannot use room keep nobody from it, and crowded clusters lose the fewest pods."""

import pytest

from lahar.api.scheduling import PodGroup
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from tests.builders import (
    NEVER,
    amounts,
    config,
    gang,
    job,
    node,
    nodes,
    plugin,
    pod,
    pod_group,
    queue,
    simulate,
)
from tests.storage import HOST, bound, mounts

EVICTING = DEFAULT_CONFIG.replace("allocate,", "allocate, preempt, reclaim,")
CACHE = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": HOST}
BESIDE_CACHE = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [CACHE]}}


def stream(queues, count):
    return [
        job(f"s{n}", gpus=1, run_for=100 + n, queue=queues[n % len(queues)]) for n in range(count)
    ]


def test_a_job_within_its_share_does_not_wait_behind_a_borrowers_backlog():
    large = job("large", gpus=8, queue="a", at=5)
    sim = simulate(nodes(2, gpus=8), queue("a"), queue("b"), stream("b", 40), large, until=120)
    assert sim.started("large") == 114


def test_queues_beyond_their_shares_do_not_keep_each_other_off_idle_gpus():
    queues = [queue("owner", weight=3), *map(queue, "abc")]
    large = job("large", gpus=8, queue="owner", at=5)
    sim = simulate(nodes(2, gpus=8), queues, stream("abc", 40), large, until=50)
    assert sum(sim.running(f"s{n}", at=1) for n in range(40)) == 16


def test_a_hold_leaves_the_cpu_that_awaited_pods_must_hand_over():
    sim = simulate(
        node("n1", gpus=8, cpu=64),
        job("first", gpus=4, cpu=32, run_for=100),
        job("large", gpus=8, cpu=32, priority=9, at=1),
        job("beside", cpu=32, at=2),
    )
    assert (sim.started("beside"), sim.started("large")) == (2, 100)


def test_gated_pods_are_charged_to_no_one():
    gated = job("gated", gpus=8, schedulingGates=[{"name": "approval"}])
    assert simulate(node("n1", gpus=8), gated, job("free", gpus=8, at=5)).started("free") == 5


@pytest.mark.parametrize(
    "need", [{"volumes": mounts("data")}, {"affinity": BESIDE_CACHE}], ids=["claim", "affinity"]
)
def test_a_job_that_needs_something_missing_takes_no_share(need):
    sim = simulate(
        nodes(2, gpus=8),
        [queue(name) for name in "abc"],
        stream("b", 16),
        job("stuck", gpus=8, queue="a", at=1, **need),
        job("owner", gpus=8, queue="c", at=5),
        config=EVICTING,
        until=50,
    )
    assert (sim.started("owner"), sim.started("stuck")) == (35, NEVER)


def test_a_job_whose_claim_is_missing_is_no_backlog_and_starts_when_it_appears():
    sim = simulate(
        node("n1", gpus=8),
        job("first", gpus=4, run_for=100),
        job("stuck", gpus=4, volumes=mounts("data"), at=1),
        pod_group("later", minResources=amounts(gpus=5), at=5, delete_at=20),
        pod("later-0", group="later", gpus=5, at=5, delete_at=20),
        until=10,
    )
    assert sim.get(PodGroup, "later").status.phase == "Inqueue"
    assert sim.run(30).submit(bound("data")).run().started("stuck") == 30


def test_a_job_starts_when_the_pod_that_it_must_sit_beside_appears():
    cache = pod("cache", cpu=1, labels={"app": "cache"}, at=20)
    assert simulate(nodes(2), job("j", cpu=1, affinity=BESIDE_CACHE), cache).started("j") == 20


def test_a_half_bound_gang_is_completed_beyond_its_queues_share():
    sim = simulate(
        nodes(4, gpus=8),
        queue("a"),
        queue("b", weight=3),
        pod_group("torn", 3, queue="a", status={"phase": "Inqueue"}),
        [pod(f"t{n}", group="torn", gpus=8, node=None if n else "n1") for n in range(3)],
        [job(f"b{n}", gpus=8, queue="b") for n in range(4)],
    )
    assert [sim.started(f"t{n}") for n in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("restart_at", [10, 70])
def test_a_borrower_that_overruns_is_evicted_after_a_restart_too(restart_at):
    sim = simulate(
        node("n1", gpus=8),
        job("first", gpus=4, run_for=100, limit=100),
        job("large", gpus=8, priority=9, at=1),
        job("liar", pods=2, gpus=2, limit=50, run_for=999, at=2),
        until=restart_at,
    )
    sim.simulation.links[-1].connect(Scheduler(parse_config(DEFAULT_CONFIG), validate=True))
    assert sim.run(200).evicted() == ["liar-w-0", "liar-w-1"]
    assert sim.started("large") == 130


def test_one_large_victim_makes_room_for_several_small_members():
    small = [gang(f"s{n}", 1, gpus=1, priority=1, node=f"n{n % 3 + 1}") for n in range(12)]
    large = [gang(f"l{n}", 1, gpus=4, priority=1, node=f"n{n + 1}") for n in range(3)]
    urgent = job("urgent", pods=9, gpus=1, priority=9, at=5)
    sim = simulate(nodes(3, gpus=8), small, large, urgent, config=EVICTING)
    assert (len(sim.evicted()), sim.running("urgent")) == (3, 9)


@pytest.mark.parametrize("action", ["preempt", "gangpreempt"])
def test_an_elastic_job_loses_its_last_pods_whichever_nodes_they_are_on(action):
    sim = simulate(
        nodes(14, gpus=8),
        job("elastic", pods=14, minimum=2, gpus=8, priority=1),
        job("urgent", pods=2, gpus=8, priority=9, at=5),
        config=config(f"enqueue, allocate, {action}"),
    )
    assert sim.evicted() == ["elastic-w-12", "elastic-w-13"]


def test_of_two_jobs_that_would_evict_each_other_one_starts():
    def pair(name, memory):
        worker = pod(f"{name}-worker", group=name, cpu=4, memory=memory, run_for=60)
        server = pod(f"{name}-server", group=name, memory="1Mi", host_port=80, run_for=60)
        return [pod_group(name, 2), worker, server]

    splitting = [plugin("gang", enablePreemptable=False)]
    by_share = config("enqueue, allocate, backfill, preempt", splitting, "drf predicates")
    sim = simulate(
        node("n1", cpu=8), pair("a", "1Gi"), pair("b", "2Gi"), config=by_share, until=200
    )
    assert min(sim.started("a-worker"), sim.started("b-worker")) == 0


def test_a_pod_is_bound_after_the_contested_pod_that_it_must_sit_beside():
    sim = simulate(
        node("n1", gpus=8, cpu=8),
        queue("other"),
        pod("steady", gpus=8, priority=9),
        pod("waiting", gpus=8, cpu=1, priority=5, at=1),
        pod("cache", cpu=1, labels={"app": "cache"}, at=10),
        pod("client", cpu=1, queue="other", priority=9, affinity=BESIDE_CACHE, at=5),
        config=EVICTING.replace("reclaim, ", ""),
        until=20,
    )
    scheduled = [event.target.name for event in sim.events(reason="Scheduled")]
    assert scheduled.index("cache") < scheduled.index("client")

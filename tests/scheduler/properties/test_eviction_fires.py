"""Eviction starts a job that it can start, also with too many victims to try every set."""

from random import Random

import pytest

from tests.builders import amounts, config, gang, nodes, plugin, queue, simulate
from tests.scheduler.properties.brute_force import can_start, candidates
from tests.scheduler.properties.contests import CLAIMANT, contest, older_work
from tests.scheduler.properties.worlds import EVICTING, SHARING, random_nodes

FIRST = ["priority", plugin("gang", enablePreemptable=False), "conformance"]


@pytest.mark.parametrize("seed", range(12))
def test_a_gang_starts_if_it_would_fit_with_every_candidate_gone(seed):
    rng = Random(seed)
    action = EVICTING[seed % 4]
    home = "a" if action.endswith("preempt") else "b"
    queues = [queue("a", deserved=amounts(cpu=100, gpus=100)), queue("b")]
    objects = random_nodes(rng, rng.randint(4, 5)), queues, older_work(rng, 16, 0.2, [home])
    tiers = [FIRST, ["predicates", SHARING, "capacity"]]

    before, _, started = contest(rng, objects, f"allocate, {action}", tiers, rules=0.3, queue="a")

    assert started or not can_start(before, CLAIMANT, candidates(before, CLAIMANT, action))


@pytest.mark.parametrize("seed", range(12))
def test_a_gang_takes_up_to_its_fair_half_of_a_full_cluster(seed):
    rng = Random(seed)
    shares, count = ("proportion", "capacity", "drf")[seed % 3], rng.randint(6, 8)
    half = 2 * count
    if shares == "drf":
        action, home, tiers = "preempt", "a", [["gang", "drf", "predicates"]]
        older = gang("old", 2 * half, minimum=1, gpus=1, queue=home)
    else:
        action, home = rng.choice(["reclaim", "gangreclaim"]), "b"
        tiers, size = [FIRST, ["predicates", shares]], rng.choice([1, 2])
        older = [gang(f"old{n}", size, gpus=1, queue=home) for n in range(2 * half // size)]
    wanted = rng.choice([half, rng.randint(1, half)])

    sim = simulate(
        nodes(count, gpus=4),
        [queue(name, deserved=amounts(gpus=half)) for name in "ab"],
        older,
        gang("claimant", wanted, gpus=1, queue="a", at=5),
        config=config(f"allocate, {action}", *tiers),
        until=60,
        write_status=False,
    )

    assert sim.running("claimant") == wanted
    assert wanted <= len(sim.evicted()) <= wanted + wanted % 2

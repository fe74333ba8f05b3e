"""Placement and eviction on tiny clusters, compared with trying everything."""

from itertools import combinations
from random import Random

import pytest

from tests.builders import amounts, plugin, queue
from tests.scheduler.properties.brute_force import can_start, cheapest_victims, cost, keeps_gangs
from tests.scheduler.properties.contests import CLAIMANT, contest, older_work, preemption
from tests.scheduler.properties.worlds import EVICTING, SHARING, random_nodes


@pytest.mark.parametrize("seed", range(30))
def test_a_gang_starts_exactly_when_some_placement_exists(seed):
    rng = Random(seed)
    scores = rng.choice(["nodeorder", "binpack"])
    tiers = [["gang", "predicates", SHARING, scores]]
    objects = random_nodes(rng, rng.randint(2, 4)), older_work(rng, rng.randint(0, 3), 0.4)

    before, _, started = contest(rng, objects, "allocate", tiers, rules=0.5, most=5, rigid=seed % 4)

    assert started == can_start(before, CLAIMANT)


@pytest.mark.parametrize("seed", range(40))
def test_preemption_finds_the_cheapest_plan_on_a_tiny_cluster(seed):
    (before, victims, started), allowed = preemption(seed, nodes=(1, 3), jobs=(2, 4))

    best = cheapest_victims(before, CLAIMANT, allowed)

    assert started == (best is not None), [each.pod.key for each in best or ()]
    assert allowed(victims)
    assert cost(before, victims) == cost(before, best or ()), [each.pod.key for each in best or ()]


@pytest.mark.parametrize("seed", range(40))
def test_after_an_eviction_the_claimant_starts_and_no_victim_could_have_been_spared(seed):
    rng = Random(seed)
    action, shares = EVICTING[seed % 4], rng.choice(["proportion", "capacity"])
    first = ["priority", plugin("gang", enablePreemptable=False), "conformance"]
    tiers = [first, ["predicates", SHARING, shares]]
    limits = {"capability": amounts(gpus=rng.randint(3, 6))} if rng.random() < 0.3 else {}
    queues = [queue("a", weight=3, deserved=amounts(cpu=9, gpus=3), **limits), queue("b")]
    homes = ("a",) if action.endswith("preempt") else ("a", "b", "b", "default", "default")
    objects = random_nodes(rng, rng.randint(1, 4)), queues, older_work(rng, 10, 0.3, homes)

    before, victims, started = contest(
        rng, objects, f"allocate, {action}", tiers, rules=0.4, queue="a"
    )

    assert started or not victims
    jobs = [[each for each in victims if each.group == key] for key in before.members]
    for spared in (*combinations(victims, 1), *filter(None, jobs)):
        rest = [each for each in victims if each not in spared]
        if action == "preempt" or keeps_gangs(before, rest):
            assert not can_start(before, CLAIMANT, rest), [each.pod.key for each in spared]

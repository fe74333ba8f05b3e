"""No job starves, and lending held room costs its holder nothing."""

import json
import re
from datetime import datetime
from random import Random

import pytest

from tests.builders import NEVER, amounts, config, job, manifest, nodes, queue, simulate, task
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS, HOST, REQUIRED, SHARING

LONGEST_RUN = 60
WAITING_TIME = 40
ARRIVAL = 30


def random_setting(rng, **arguments):
    """Nodes and queues, a configuration, what small jobs ask for, and a large job's tasks."""
    count = rng.randint(1, 3)
    pods = rng.randint(1, count)
    apart = {"labelSelector": {"matchLabels": {"size": "small"}}, "topologyKey": HOST}
    contested = rng.choice(["gpus", "gpus", "mixed", "cards", "quota", "port", "anti-affinity"])
    small, large = {
        "gpus": ({"gpus": 1}, [task("w", pods, gpus=4)]),
        "mixed": (
            {"gpus": 1, "cpu": 2},
            [task("w", pods, gpus=3, cpu=1), task("m", gpus=1, cpu=6)],
        ),
        "cards": ({"resources": {CARD_MEMORY: 4}}, [task("w", pods, resources={CARD_MEMORY: 10})]),
        "quota": ({"gpus": 1}, [task("w", 3, gpus=1)]),
        "port": ({"gpus": 1, "host_port": 80}, [task("w", pods, gpus=1, host_port=80)]),
        "anti-affinity": (
            {"gpus": 1, "pod_labels": {"size": "small"}},
            [task("w", pods, gpus=1, affinity={"podAntiAffinity": {REQUIRED: [apart]}})],
        ),
    }[contested]
    objects = [
        nodes(count, cpu=8, gpus=4, resources={CARDS: 2, CARD_MEMORY: 20}),
        queue("team", capability=amounts(gpus=3) if contested == "quota" else {}),
        queue("other"),
    ]
    second = ["predicates", SHARING, *rng.sample(["drf", "overcommit", "nodeorder", "binpack"], 2)]
    second.append(rng.choice(["proportion", "capacity"]))
    actions = rng.choice(["enqueue, allocate", "allocate"])
    allocate = {"predictRunTimes": False} | arguments
    return objects, config(actions, "priority gang", second, allocate=allocate), small, large, count


def stream(rng, needs, nodes, until, *, limits, queues):
    """Small jobs that come faster than the cluster can run them."""
    jobs = []
    for number, at in enumerate(range(0, until, 12 // nodes)):
        runs = rng.randint(LONGEST_RUN // 6, LONGEST_RUN)
        limit = (
            rng.choice([runs, rng.randint(runs, LONGEST_RUN)]) if rng.random() < limits else None
        )
        options = {"at": at, "run_for": runs, "limit": limit, "queue": rng.choice(queues)}
        jobs.append(job(f"small{number}", pods=rng.choice([1, 1, 1, 2]), **options, **needs))
    return jobs


@pytest.mark.parametrize("seed", range(8))
def test_the_first_holder_starts_within_one_run_time_or_two_if_ends_are_unknown(seed):
    rng = Random(seed)
    objects, configuration, small, large, count = random_setting(rng)
    urgent = rng.random() < 0.5
    marks = {} if urgent else {"sla-waiting-time": f"{WAITING_TIME}s"}
    big = job("big", *large, at=ARRIVAL, queue="team", priority=int(urgent), annotations=marks)
    limits = rng.choice([0, 0.5, 1])
    # Where ends are unknown, the hold may move to a place that only looks better.
    bound = ARRIVAL + (0 if urgent else WAITING_TIME) + LONGEST_RUN * (1 if limits == 1 else 2)
    flood = stream(rng, small, count, bound, limits=limits, queues=["team"])

    sim = simulate(objects, flood, big, config=configuration, until=bound, write_status=False)

    assert sim.started("big") <= bound


@pytest.mark.parametrize("seed", range(12))
def test_wrong_predictions_add_at_most_a_run_time_and_the_slack_for_each_miss(seed):
    """Jobs that borrow on the strength of their name run for as long as any may."""
    rng, misses, slack = Random(seed), 1 + seed % 3, 20 * (seed % 2)
    arguments = {"predictRunTimes": True, "maxHoldMisses": misses, "holdSlack": f"{slack}s"}
    objects, configuration, small, large, count = random_setting(rng, **arguments)
    big = job("big", *large, at=ARRIVAL, queue="team", priority=1)
    bound = ARRIVAL + misses * (LONGEST_RUN + slack) + 2 * LONGEST_RUN
    flood = []
    for number, at in enumerate(range(0, bound, 12 // count)):
        name, seconds = rng.choice([("quick", rng.randint(1, LONGEST_RUN)), ("slow", LONGEST_RUN)])
        flood.append(job(f"{name}{number}", at=at, run_for=seconds, queue="team", **small))
    runs = {"namespace/default/name/quick/w": [2] * 64, "queue/team": [LONGEST_RUN] * 64}
    past = {"run-times.json": json.dumps({"version": 1, "runs": runs})}
    objects.append(manifest("v1", "ConfigMap", "state", data=past))

    sim = simulate(objects, flood, big, config=configuration, until=bound, write_status=False)

    assert sim.started("big") <= bound
    assert sim.evicted() == []


@pytest.mark.parametrize("seed", range(4))
def test_each_holder_ahead_adds_at_most_one_run_time(seed):
    rng = Random(seed)
    objects, configuration, small, large, count = random_setting(rng)
    for each in large:
        each["template"]["metadata"]["annotations"] = {"lahar.dev/run-for": f"{LONGEST_RUN}s"}
    names = [f"big{number}" for number in range(rng.randint(2, 3))]
    bigs = [job(name, *large, at=ARRIVAL, queue="team", priority=1) for name in names]
    bounds = {name: ARRIVAL + place * LONGEST_RUN for place, name in enumerate(names, 1)}
    until = max(bounds.values())
    flood = stream(rng, small, count, until, limits=1, queues=["team"])

    sim = simulate(objects, flood, bigs, config=configuration, until=until, write_status=False)

    assert [name for name in names if sim.started(name) > bounds[name]] == []


def two_queues(rng, shares, count, *, until, limits, senders):
    """Each queue deserves half of the nodes, and the large job wants all of its queue's half."""
    queues = [queue(name, deserved=amounts(gpus=2 * count)) for name in ("team", "other")]
    marks = {"sla-waiting-time": f"{WAITING_TIME}s"}
    return simulate(
        nodes(count, gpus=4),
        queues,
        stream(rng, {"gpus": 1}, count, until, limits=limits, queues=senders),
        job("big", pods=count // 2, gpus=4, at=ARRIVAL, queue="team", annotations=marks),
        config=config("enqueue, allocate", "priority gang", ["predicates", shares, "binpack"]),
        until=until,
        write_status=False,
    )


@pytest.mark.parametrize("shares", ["proportion", "capacity"])
@pytest.mark.parametrize("seed", range(2))
def test_another_queue_that_borrows_does_not_starve_a_job_within_its_share(seed, shares):
    bound = ARRIVAL + WAITING_TIME + LONGEST_RUN

    sim = two_queues(Random(seed), shares, 2 + seed % 3, until=bound, limits=1, senders=["other"])

    assert sim.started("big") <= bound


@pytest.mark.parametrize(("shares", "limits"), [("proportion", 0), ("capacity", 1)])
def test_two_queues_cannot_starve_a_job_by_taking_turns_in_its_held_room(shares, limits):
    """Its own queue's small jobs could keep the other within its share, where no hold binds it."""
    bound = ARRIVAL + WAITING_TIME + 2 * LONGEST_RUN

    sim = two_queues(Random(2), shares, 4, until=bound, limits=limits, senders=["team", "other"])

    assert sim.started("big") <= bound


@pytest.mark.parametrize("seed", range(8))
def test_honest_backfill_never_delays_the_first_holder_beyond_its_estimate(seed):
    rng = Random(seed)
    objects, configuration, small, large, count = random_setting(rng)
    big = job("big", *large, at=ARRIVAL, queue="team", priority=1)
    flood = stream(rng, small, count, ARRIVAL + LONGEST_RUN, limits=1, queues=["team"])
    sim = simulate(objects, flood, big, config=configuration, until=ARRIVAL, write_status=False)

    promised = sim.started("big")
    while sim.started("big") == NEVER:
        promised = min(promised, estimate(sim, "big"))
        assert sim.now < promised < NEVER, sim.reason("big")
        sim.run_for(5)

    assert sim.started("big") <= promised
    assert sim.evicted() == []


def estimate(sim, name):
    found = re.search(r"estimated start: ([\d\-t:]+z)", sim.reason(name))
    return (
        datetime.fromisoformat(found[1].upper()).timestamp() - sim.unix_now + sim.now
        if found
        else NEVER
    )

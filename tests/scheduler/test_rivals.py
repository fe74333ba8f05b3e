"""No job is started where one that already waits would evict it at once."""

from random import Random

import pytest

from lahar.api.writes import Bind, Evict
from lahar.scheduler.cycle.rivals import Rivals
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from tests.builders import amounts, cluster, config, job, node, nodes, plugin, queue, simulate

EVICTING = DEFAULT_CONFIG.replace("allocate,", "allocate, preempt, reclaim,").replace(
    "- name: gang\n", "- name: gang\n    enablePreemptable: false\n"
)


def test_kept_room_goes_to_a_more_urgent_job_that_came_meanwhile():
    sim = simulate(
        node("n1", gpus=8),
        job("low", gpus=8, priority=1),
        job("middle", gpus=8, run_for=100, priority=5, at=10),
        job("high", gpus=8, run_for=100, priority=9, at=20),
        config=EVICTING,
        until=200,
    )
    assert sim.evicted() == ["low-w-0"]
    assert (sim.started("high"), sim.started("middle")) == (40, 140)


def test_a_job_that_evicted_because_of_a_hold_does_not_then_take_the_held_room():
    sim = simulate(
        node("n1", gpus=8),
        node("n2", gpus=4),
        job("first", gpus=5, run_for=1000, priority=9),
        job("low", gpus=4, priority=1, at=1),
        job("large", gpus=8, priority=9, at=5),
        job("middle", gpus=3, priority=5, at=10),
        config=EVICTING,
        until=1100,
    )
    assert sim.evicted() == ["low-w-0"]
    assert (sim.started("middle"), sim.started("large")) == (40, 1000)


def crowded(seed):
    """More work than two nodes can take, of several queues and priorities."""
    rng = Random(seed)
    queues = [
        queue(name, weight=rng.randint(1, 3), deserved=amounts(gpus=rng.choice([2, 4, 8])))
        for name in "abc"
    ]
    jobs = []
    for number in range(14):
        seconds, pods = rng.choice([20, 60, 200]), rng.choice([1, 1, 2, 3])
        jobs.append(
            job(
                f"j{number}",
                pods=pods,
                minimum=rng.randint(1, pods),
                gpus=rng.choice([1, 2, 4, 8]),
                queue=rng.choice("abc"),
                priority=rng.choice([1, 5, 9]),
                run_for=seconds,
                limit=rng.choice([None, seconds]),
                at=rng.randint(0, 100),
            )
        )
    actions = rng.choice(["preempt, reclaim", "gangpreempt, gangreclaim", "preempt", "reclaim"])
    breakable = plugin("gang", enablePreemptable=False, enableReclaimable=False)
    first = ["priority", rng.choice(["gang", breakable]), "conformance"]
    second = ["predicates", rng.choice(["proportion", "capacity"])]
    text = config(f"enqueue, allocate, {actions}", first, second)
    return cluster(nodes(2, gpus=8), queues, jobs, config=text, write_status=False)


def evicted_at_once(sim):
    """The pods that were bound, and in the same instant evicted for a job that was waiting."""
    step, bound, found = sim.scheduler.step, {}, []

    def watched(now):
        result = step(now)
        for write in result.writes:
            if type(write) is Bind:
                bound[write.target.key] = now
            elif type(write) is Evict and write.claimant and bound.get(write.target.key) == now:
                if sim.scheduler.cluster.jobs[write.claimant].created < now:
                    found.append((sim.now, write.target.key, write.claimant))
        return result

    sim.scheduler.step = watched
    sim.run(300)
    return found


@pytest.mark.parametrize("seed", range(100, 125))
def test_no_pod_is_evicted_as_it_starts_for_a_job_that_was_waiting(seed):
    assert evicted_at_once(crowded(seed)) == []


def test_without_the_look_for_rivals_some_pod_is(monkeypatch):
    monkeypatch.setattr(Rivals, "of", lambda *_: None)
    monkeypatch.setattr(Rivals, "is_contested", lambda *_: False)
    assert any(evicted_at_once(crowded(seed)) for seed in range(100, 125))


@pytest.mark.parametrize("seed", [150, 235, 386])
def test_jobs_that_could_take_each_others_room_settle_in_a_few_attempts(seed):
    assert crowded(seed).run(300).scheduler.meter.attempts < 1000

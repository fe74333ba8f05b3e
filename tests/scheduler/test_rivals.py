"""No job is started where one that already waits would evict it at once."""

import pytest

from lahar.api.writes import Bind, Evict
from lahar.scheduler.cycle.rivals import Rivals
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from tests.builders import cluster, job, node, simulate
from tests.scheduler.properties.worlds import random_world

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


def evicted_at_once(seed):
    """The pods that were bound, and in the same instant evicted for a job that was waiting."""
    world = random_world(seed, evicting=True)
    sim = cluster(*world.objects, config=world.config, write_status=False)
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
    assert evicted_at_once(seed) == []


def test_without_the_look_for_rivals_some_pod_is(monkeypatch):
    monkeypatch.setattr(Rivals, "of", lambda *_: None)
    assert any(map(evicted_at_once, range(100, 200)))

"""An action that is written here, with no edit in the source, takes part like the built-in ones."""

import pytest

from lahar.cluster.model.task import State
from lahar.scheduler.actions import registry
from lahar.scheduler.actions.action import Eviction
from lahar.scheduler.actions.evicting import NO_VICTIMS, EvictingAction, Found
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, ANY_POD_LEAVES
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.search.node_candidates import Price
from lahar.scheduler.search.whole_jobs import WholeJobs
from tests.builders import NEVER, cluster, config, gang, job, node, nodes, pod, simulate

SPOT = {"spot": "yes"}
SHEDDING = config("enqueue, allocate, shed", "conformance", "predicates")


def is_spot(job):
    return any(task.pod.metadata.labels.get("spot") for task in job.tasks.values())


class SpotPods(WholeJobs):
    def includes(self, task):
        return task.state is State.PLACED and task.job is not None and is_spot(task.job)

    def price(self, task):
        return Price(top=(0,), weight=1)


class Shed(EvictingAction):
    """Any other job may evict pods that are labelled `spot`."""

    def equivalence_key(self, job):
        return is_spot(job)

    def could_evict(self, claimant, victim):
        return not is_spot(claimant)

    def quick_refusal(self, demand, now):
        waits_for_pods = not demand.job.tasks
        return Wait(NO_VICTIMS) if waits_for_pods or is_spot(demand.job) else None

    def search(self, demand, now, within):
        room = self.session.find_room(demand, SpotPods(self.session, demand, now), within)
        if room is None:
            return Wait(NO_VICTIMS, (ANY_POD_LEAVES, ANY_POD_IS_PLACED))
        why = "it is a spot pod"
        return Found(room.assignments, [Eviction(task, self.name, why) for task in room.victims])


@pytest.fixture(autouse=True)
def _shed():
    registry.register_action("shed", Shed)
    yield
    registry.unregister_action("shed")


def spot(name, **options):
    return job(name, pod_labels=SPOT, **options)


def test_its_victims_are_evicted_and_their_room_is_kept_for_the_claimant():
    sim = simulate(
        nodes(2, gpus=8),
        spot("spot", gpus=8),
        job("steady", gpus=8),
        job("claimant", gpus=8, at=10),
        job("later", gpus=1, at=20),
        config=SHEDDING,
        until=100,
    )
    assert sim.evicted() == ["spot-w-0"]
    assert (sim.started("claimant"), sim.started("later")) == (40, NEVER)
    assert any("because it is a spot pod" in event.message for event in sim.events("spot-w-0"))


def test_its_hints_wake_a_job_that_it_turned_away():
    sim = simulate(
        node("n1", gpus=8),
        spot("spot", gpus=4),
        job("steady", gpus=4, run_for=60),
        job("claimant", gpus=8, at=10),
        config=SHEDDING,
        until=100,
    )
    assert (sim.evicted(), sim.started("claimant")) == (["spot-w-0"], 90)


def test_jobs_that_only_it_tells_apart_get_answers_of_their_own():
    sim = simulate(
        node("n1", gpus=8),
        gang("running", 1, gpus=8, labels=SPOT),
        gang("more-spot", 1, gpus=8, labels=SPOT, at=10),
        gang("claimant", 1, gpus=8, at=20),
        config=SHEDDING,
        until=100,
    )
    assert (sim.evicted(), sim.running("claimant-0")) == (["running-0"], 1)


def test_its_victims_go_as_whole_gangs_and_protected_ones_stay():
    sim = simulate(
        nodes(3, gpus=8),
        pod("daemon", node="n1", schedulerName="default-scheduler"),
        spot("kube-system/system", gpus=8),
        spot("pair", pods=2, gpus=8),
        job("claimant", gpus=8, at=10),
        config=SHEDDING,
        until=100,
    )
    assert (sorted(sim.evicted()), sim.started("claimant")) == (["pair-w-0", "pair-w-1"], 40)


def test_an_error_in_it_stops_no_other_job(monkeypatch):
    def failing(self, demand, now, within):
        self.session.txn.remove(next(iter(self.session.cluster.tasks_on[0])))
        raise RuntimeError("planted")

    monkeypatch.setattr(Shed, "search", failing)
    sim = cluster(node("n1", gpus=8), spot("spot", gpus=6), config=SHEDDING, validate=False)
    sim.submit(job("claimant", gpus=8, at=10), job("small", gpus=2, at=20)).run(100)
    assert (sim.evicted(), sim.started("small")) == ([], 20)
    assert "runtimeerror: planted" in sim.reason("claimant")

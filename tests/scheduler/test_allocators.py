"""What the engine does for any allocator, shown with one that lives in the tests."""

import random
from itertools import combinations

import pytest

from lahar.api.core import ConfigMap
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.scheduler.allocators.registry import ALLOCATORS
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.config import parse_config
from lahar.scheduler.framework.precondition import Precondition, Unmet
from tests.builders import NEVER, cluster, config, gang, job, manifest, node, pod
from tests.scheduler.toy_allocator import GIVEN, WANTED, Lanes

PREEMPT = config("enqueue, allocate, gangpreempt")


@pytest.fixture(autouse=True)
def _registered():
    ALLOCATORS.append(Lanes)
    yield
    ALLOCATORS.remove(Lanes)


def bus(name, lanes):
    return [node(name), manifest("v1", "ConfigMap", name, data={"lanes": str(lanes)})]


def user(name, lanes, pods=1, **options):
    return job(name, pods=pods, cpu=1, pod_annotations={WANTED: str(lanes)}, **options)


def given(sim):
    """By running pod, its node and lanes."""
    found = {}
    for each in sim.all(Pod):
        marks = each.metadata.annotations
        if each.spec.node_name and not each.finished and WANTED in marks:
            first = int(marks[GIVEN])
            lanes = range(first, first + int(marks[WANTED]))
            found[each.metadata.name] = (each.spec.node_name, list(lanes))
    return found


def test_a_gang_gets_distinct_lanes_or_none():
    sim = cluster(bus("n1", 4), bus("n2", 3), user("large", 2, pods=4), user("a", 2, pods=3)).run(5)

    assert sorted(given(sim).values()) == [("n1", [0, 1]), ("n1", [2, 3]), ("n2", [0, 1])]
    assert (sim.running("large"), sim.running("a")) == (0, 3)


def test_a_job_is_told_the_allocators_reason_and_starts_when_a_pod_leaves():
    sim = cluster(bus("n1", 2)).start(user("a", 1, run_for=60)).start(user("b", 2))
    assert "no adjacent lanes free" in sim.reason("b")

    assert sim.run().started("b") == 60


def test_a_bad_request_stops_only_its_own_job():
    sim = cluster(bus("n1", 2), gang("bad", 1, annotations={WANTED: "two"}), user("a", 1)).run(5)

    assert (sim.running("bad"), sim.running("a")) == (0, 1)
    assert "'two' is not a number" in sim.reason("bad")


def test_a_change_to_a_watched_object_wakes_a_job_that_could_never_fit():
    sim = cluster(bus("n1", 2), user("a", 4)).run(10)
    assert "too few lanes" in sim.reason("a")

    sim.patch(ConfigMap, "n1", {"data": {"lanes": "4"}}).run(20)

    assert sim.started("a") == 10


def test_preemption_takes_only_the_pods_whose_lanes_are_needed():
    sim = cluster(bus("n1", 4), job("bystander", cpu=1, priority=1), config=PREEMPT)
    for name, priority in [("a", 1), ("b", 9), ("c", 1), ("d", 1)]:
        sim.start(user(name, 1, priority=priority))

    sim.submit(user("urgent", 2, priority=5)).run(100)

    assert sim.evicted() == ["c-w-0", "d-w-0"]
    assert given(sim)["urgent-w-0"] == ("n1", [2, 3])


def test_a_hold_keeps_free_lanes_and_lends_them_to_a_short_job():
    sim = cluster(bus("n1", 2)).start(user("first", 1, run_for=600, limit=600))
    sim.start(user("wide", 2, priority=9, run_for=60))
    sim.start(user("long", 1, run_for=9000), user("short", 1, run_for=30, limit=30))

    sim.run()

    assert [sim.started(name) for name in ("short", "wide", "long")] == [2, 600, 660]


@pytest.mark.parametrize("change", ["restart", "configuration"])
def test_grants_outlive_a(change):
    sim = cluster(bus("n1", 3)).start(user("gone", 1, run_for=5)).start(user("a", 1)).run(10)
    assert given(sim) == {"a-w-0": ("n1", [1])}

    if change == "restart":
        sim.restart_scheduler()
    else:
        sim.scheduler.configure(parse_config(PREEMPT))
    sim.submit(user("wide", 2), user("b", 1, pods=2)).run(20)

    assert sim.started("wide") == NEVER
    assert sorted(lanes for _, lanes in given(sim).values()) == [[0], [1], [2]]


class Labels(Allocator):
    """Tags a pod's lanes with a label of the pod's own, as NUMA would follow a device."""

    names_claims = True

    def request(self, pod):
        if pod.metadata.labels.get("tag") == "bad":
            raise InputError("the tag is bad")
        return pod.metadata.labels.get("tag")

    def choose(self, task, row, earlier, prefer):
        return f"{self.request_of(task)}@{self.cluster.inventory(Lanes).grant_in(earlier).start}"

    def prebind(self, assignment, bind, now):
        bind.annotations["tagged"] = self.grant_in(assignment.grants)
        return ()

    def recover(self, task, row):
        return task.pod.metadata.annotations["tagged"]

    def filter(self, task):
        return ()

    def count(self, task, row, grant, sign):
        pass


def test_an_allocator_sees_each_pods_own_request_and_the_grants_before_its_own(request):
    ALLOCATORS.append(Labels)
    request.addfinalizer(lambda: ALLOCATORS.remove(Labels))
    sim = cluster(bus("n1", 4))

    for tag in ("x", "bad", "y"):
        sim.start(pod(tag, cpu=1, labels={"tag": tag}, annotations={WANTED: "2"}))

    assert [sim.get(Pod, tag).metadata.annotations["tagged"] for tag in "xy"] == ["x@0", "y@2"]
    assert "the tag is bad" in sim.reason("bad")


def test_a_pod_that_asks_for_nothing_costs_one_question_for_its_shape(monkeypatch):
    calls = []
    for method in ("request", "recover", "count", "restrict", "filter", "choose", "prebind"):
        monkeypatch.setattr(Lanes, method, lambda *_, method=method: calls.append(method))

    sim = cluster(node("n1"), gang("a", 20, cpu=1)).run(5)

    assert (sim.running("a"), calls) == (20, ["request"])


@pytest.mark.parametrize("seed", range(10))
def test_no_lane_is_given_twice_through_preemption_holds_and_restarts(seed):
    rng = random.Random(seed)
    sim = cluster(bus("n1", 4), bus("n2", 6), config=PREEMPT)
    for number in range(15):
        time = rng.randint(20, 200)
        options = {"priority": rng.choice([1, 5]), "limit": rng.choice([time, None])}
        sim.submit(
            user(f"j{number}", rng.randint(1, 3), rng.randint(1, 2), run_for=time, **options)
        )
        if rng.random() < 0.3:
            sim.restart_scheduler()
        sim.run_for(rng.randint(1, 40))
        for (one, lanes), (other, others) in combinations(given(sim).values(), 2):
            assert one != other or set(lanes).isdisjoint(others)

    sim.run()

    assert {sim.phase(f"j{number}") for number in range(15)} == {"Completed"}
    assert not +sim.scheduler.cluster.inventory(Lanes).taken


def plant_error(monkeypatch, step):
    """Make `step` raise once, for the gang's second pod. Returns the list of raised errors."""
    errors = []

    def reach(name, assignment):
        if name == step and assignment.task.key == "default/a-1" and not errors:
            errors.append(ZeroDivisionError("planted"))
            raise errors[0]

    class Soon(Precondition):
        due = None

        def check(self, now):
            reach("check", self.assignment)
            self.due = self.due or now + 1
            return Unmet("a second passes", until=self.due) if now < self.due else None

        def subjects(self):
            reach("subjects", self.assignment)
            return ()

        def close(self):
            reach("close", self.assignment)

    def prebind(self, assignment, bind, now):
        reach("prebind", assignment)
        return [*original(self, assignment, bind, now), Soon(assignment)]

    original = Lanes.prebind
    monkeypatch.setattr(Lanes, "prebind", prebind)
    return errors


def filling_gang():
    """A gang that needs all of the node's CPUs and lanes, so that any leak keeps it out."""
    return [bus("n1", 2), gang("a", 2, cpu=32, annotations={WANTED: "1"})]


@pytest.mark.parametrize("step", ["prebind", "check", "subjects", "close"])
def test_an_error_before_the_bind_loses_no_room_and_the_gang_is_bound_later(monkeypatch, step):
    errors = plant_error(monkeypatch, step)

    sim = cluster(filling_gang(), validate=False).run(600)

    assert errors
    assert sorted(given(sim).values()) == [("n1", [0]), ("n1", [1])]
    assert sim.started("a-0") == sim.started("a-1")


@pytest.mark.parametrize("step", ["prebind", "check"])
def test_the_room_of_a_gang_with_an_error_is_free_at_once(monkeypatch, step):
    plant_error(monkeypatch, step)
    sim = cluster(filling_gang(), validate=False).run(0.5)
    assert "zerodivisionerror: planted" in sim.reason("a")

    sim.submit(pod("other", cpu=64, annotations={WANTED: "2"})).run(5)

    assert (sim.running("a"), sim.running("other")) == (0, 1)


@pytest.mark.parametrize("step", ["prebind", "check", "close"])
def test_validation_does_not_hide_such_an_error(monkeypatch, step):
    plant_error(monkeypatch, step)

    with pytest.raises(ZeroDivisionError):
        cluster(filling_gang()).run(600)

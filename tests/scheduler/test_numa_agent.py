"""A Numatopology that is stale, missing, malformed, from an older agent, or edited."""

import json

import pytest

from lahar.api.numa import Numatopology
from lahar.sim.inputs.snapshot import redact
from tests.builders import cluster, job, node
from tests.cli.terminal import Terminal
from tests.numa import SINGLE, Agent, allocation, cpus, numa_config, numa_node, pinned, topology

NUMA = numa_config()
PREEMPT = numa_config("enqueue, allocate, preempt")


@pytest.mark.parametrize("restart", [False, True])
def test_pods_that_the_agent_has_not_seen_count(restart):
    sim = cluster(numa_node("n1", 4, 4), pinned("a", 3, run_for=60), pinned("b", 3), config=NUMA)
    sim.run(5)
    if restart:
        sim.restart_scheduler()
    assert sim.submit(pinned("c", 2)).run().started("c") == 60


@pytest.mark.parametrize("listed", [{"a": "0-2", "b": "4-6"}, None], ids=["new", "old agent"])
def test_the_cpus_of_an_ended_pod_are_free_before_the_agent_says_so(listed):
    pods = [pinned("a", 3, node="n1", run_for=60), pinned("b", 3, node="n1"), pinned("c", 2)]
    sim = cluster(numa_node("n1", 4, 4, free="3,7", listed=listed), pods, config=NUMA)
    assert sim.run().started("c") == 60


def test_the_agent_corrects_a_prediction():
    sim = cluster(numa_node("n1", 6, 4), pinned("a", 3), pinned("b", 6), config=NUMA).run(5)
    assert not sim.running("b")

    sim.submit(topology("n1", 6, 4, free="0-6", listed={"a": "7-9"}))
    assert sim.run(10).running("b")


def test_an_entry_for_an_earlier_pod_of_the_same_name_is_not_believed():
    sim = cluster(numa_node("n1", 6, 4), pinned("a", 3), config=NUMA).run(5)
    stale = allocation("7-9", uid="earlier", namespace="default", name="a")
    sim.patch(Numatopology, "n1", {"spec": {"podAllocations": [stale]}})

    assert not sim.start(pinned("b", 6)).running("b")


def test_cpus_with_no_owner_evict_nobody_and_are_used_once_freed():
    sim = cluster(numa_node("n1", 4, 4, free="1-3,5-7"), config=PREEMPT)
    sim.start(pinned("low", 2, priority=1)).start(pinned("urgent", 4, priority=9)).run(100)
    assert (sim.evicted(), sim.running("urgent")) == ([], 0)

    assert sim.start(topology("n1", 4, 4, free="3-7")).running("urgent")


@pytest.mark.parametrize("restart", [False, True])
def test_with_an_older_agent_pods_are_matched_to_cells_by_size(restart):
    pods = [pinned("two", 2, node="n1", priority=1), pinned("three", 3, node="n1", priority=2)]
    sim = cluster(numa_node("n1", 6, 4, free="3-7"), pods, config=PREEMPT).run(1)
    if restart:
        sim.restart_scheduler()
    sim.submit(pinned("urgent", 5, priority=9)).run(100)

    assert (sim.evicted(), sim.running("urgent")) == (["three"], 1)


@pytest.mark.parametrize("lists", ["uid", "name", None])
def test_an_update_that_confirms_the_prediction_wakes_no_job(lists):
    sim = cluster(
        numa_node("n1", 4, 4), job("a", pods=2, **cpus(3)), pinned("p", 2, at=1), config=NUMA
    )
    Agent(sim, "n1", (4, 4), lag=20, lists=lists)
    attempts = sim.run(10).scheduler.meter.attempts

    assert sim.run(30).get(Numatopology, "n1").spec.resources["cpu"].allocatable == "3,7"
    assert (sim.scheduler.meter.attempts, sim.running("p")) == (attempts, 0)


def test_an_object_that_comes_changes_and_goes_leaves_running_pods_alone():
    sim = cluster(node("n1", cpu=12), job("a", pods=2, **cpus(4)), config=NUMA).run(5)

    sim.start(topology("n1", 6, 6), pinned("p", 3, run_for=5))
    assert not sim.running("p")
    assert not sim.start(topology("n1", 2, 2, 2, 2, 2, 2)).running("p")
    assert sim.start(topology("n1", 4, 4, 4)).running("p")

    sim.run_for(10).delete(Numatopology, "n1")
    sim.start(pinned("named", 1, policy=SINGLE), pinned("any", 4))
    assert [sim.running(name) for name in ("a", "named", "any")] == [2, 0, 1]
    assert sim.evicted() == []


def broken(**fields):
    made = topology("n1", 4, 4)
    return made | {"spec": made["spec"] | fields}


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (topology("n1", 4, 4, free="0-999999999"), "past the limit of 8191"),
        (topology("n1", 4, 4, free="0," * 100_000), "longer than the limit"),
        (topology("n1", 4, 4, free="7-0"), "'7-0' is not a CPU or a range"),
        (topology("n1", 4, 4, free="0-8"), "CPU 8 is not in spec.cpuDetail"),
        (topology("n1", 4, 4, listed={"a": "all"}), "spec.podAllocations[0]"),
        (topology("n1", 4, 4, reserved="some"), "spec.resReserved.cpu"),
        (topology("n1", 4, 4, reserved="-1"), "spec.resReserved.cpu"),
        (topology("n1", 4, 4, policy="tight"), "'tight' is not a TopologyManagerPolicy"),
        (topology("n1", *[1] * 65), "more than the limit of 64"),
        (broken(cpuDetail={}), "has 0 CPUs"),
        (broken(cpuDetail={"first": {}}), "'first' is not a CPU"),
        (broken(numares={}), "spec.numares.cpu: is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_object_is_reported_and_stops_nothing_else(manifest, message):
    pods = [pinned("named", 4, policy=SINGLE), pinned("any", 6)]
    sim = cluster(node("n1", cpu=8), manifest, numa_node("n2", 4, 4), pods, config=NUMA).run(5)

    assert (sim.node("named"), sim.node("any")) == ("n2", "n1")
    assert any(message in each.message for each in sim.events("n1"))
    checked = Terminal().invoke("check -o json -", stdin=json.dumps(manifest))
    (finding,) = json.loads(checked.stdout)["findings"]
    assert message in finding["message"]


def test_a_snapshot_keeps_all_that_is_read():
    sim = cluster(numa_node("n1", 4, 4, free="3-7", listed={"a": "0-2"}), pinned("a", 3)).run(1)
    stored = sim.manifest(Numatopology, "n1")
    assert redact(Numatopology, stored)["spec"] == stored["spec"]

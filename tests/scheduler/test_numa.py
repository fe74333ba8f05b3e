"""The plugin numa-aware: which pods fit, and who makes room for them."""

import pytest

from lahar.api.core import Node
from lahar.api.numa import POLICY_ANNOTATION
from lahar.api.pod import Pod
from lahar.scheduler.allocators.numa.allocator import NumaCpus
from lahar.scheduler.checker import ViolationError
from lahar.scheduler.framework.config import parse_config
from lahar.scheduler.search.fit import Fit
from tests.builders import (
    NEVER,
    amounts,
    cluster,
    config,
    gang,
    job,
    node,
    plugin,
    pod,
    queue,
    task,
)
from tests.explain.asking import about
from tests.numa import SINGLE, container, cpus, numa_config, numa_node, pinned, topology

NUMA = numa_config()
PREEMPT = numa_config("enqueue, allocate, preempt")
BUSY, SMALL = "too few free cpus in a numa cell", "numa cells too small even when empty"


@pytest.mark.parametrize(
    ("policy", "cells", "free", "containers", "reason"),
    [
        pytest.param(SINGLE, (4, 4), "2-7", [4], "", id="one cell is enough"),
        pytest.param(SINGLE, (4, 4), "2-5", [3], BUSY, id="two halves are not"),
        pytest.param(SINGLE, (4, 4), "0-7", [5], SMALL, id="wider than a cell"),
        pytest.param(SINGLE, (4, 4), "0-7", [3, 3], "", id="each container has its own cell"),
        pytest.param(SINGLE, (4, 4), "0-7", [3, 3, 2], SMALL, id="containers compete"),
        pytest.param(SINGLE, (4, 4), "1-5", [2, 3], BUSY, id="the lowest cell is taken first"),
        pytest.param(SINGLE, (4, 4), "0-7", ["5500m"], "", id="part of a CPU is not exclusive"),
        pytest.param("restricted", (4, 4, 4), "2-7", [6], "", id="two cells if it needs two"),
        pytest.param("restricted", (4, 4, 4), "2-5,8-9", [6], BUSY, id="but not three"),
        pytest.param("restricted", (4, 4), "2-5", [4], BUSY, id="nor two if it needs one"),
        pytest.param("best-effort", (4, 4), "2-5", [4], "", id="best effort refuses nothing"),
        pytest.param("none", (4, 4), "2-5", [4], "", id="nor does no policy"),
    ],
)
def test_a_pod_starts_only_if_the_kubelet_would_admit_it(policy, cells, free, containers, reason):
    host = numa_node("n1", *cells, policy=policy, free=free)
    sim = cluster(host, pinned("p", *containers), config=NUMA).run(5)

    assert sim.running("p") == (not reason)
    assert reason in sim.reason("p")


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        pytest.param({"cpu": 6}, True, id="Burstable"),
        pytest.param(cpus(1, initContainers=[container("i", 6)]), True, id="an init container"),
        pytest.param(
            cpus(1, initContainers=[container("s", 6) | {"restartPolicy": "Always"}]),
            False,
            id="a sidecar",
        ),
    ],
)
def test_only_lasting_containers_of_guaranteed_pods_are_judged(options, starts):
    sim = cluster(numa_node("n1", 4, 4), pod("p", **options), config=NUMA).run(5)
    assert sim.running("p") == starts


def test_reserved_cpus_are_rounded_up_and_come_out_of_the_first_cell():
    pods = [pinned("a", 4), pinned("b", 3), pinned("c", 2)]
    sim = cluster(numa_node("n1", 4, 4, reserved="1100m"), pods, config=NUMA).run(5)
    assert [sim.running(name) for name in "abc"] == [1, 0, 1]


def test_a_named_policy_chooses_the_node():
    hosts = [node("n1"), numa_node("n2", 4, 4), numa_node("n3", 4, 4, policy="restricted")]
    pods = [pinned(each, 1, policy=each) for each in (SINGLE, "restricted", "best-effort", "tight")]
    sim = cluster(hosts, pods, config=NUMA).run(5)

    assert (sim.node(SINGLE), sim.node("restricted")) == ("n2", "n3")
    assert "static cpu manager and the policy best-effort" in sim.reason("best-effort")
    assert "'tight' is none of" in sim.reason("tight")


def test_a_policy_on_a_burstable_pod_gets_a_warning():
    sim = cluster(node("n1"), pod("p", cpu=1, annotations={POLICY_ANNOTATION: SINGLE}), config=NUMA)
    assert sim.run(5).running("p")
    assert any("only a Guaranteed pod" in each.message for each in sim.events("p"))


@pytest.mark.parametrize(("weight", "chosen"), [(1, "n2"), (0, "n1")])
def test_the_score_prefers_fewer_cells(weight, chosen):
    hosts = [numa_node(n, *c, policy="best-effort") for n, c in (("n1", (4, 4)), ("n2", (6, 2)))]
    scoring = config("allocate", [plugin("numa-aware", {"weight": weight})])
    sim = cluster(hosts, pinned("p", 6, policy="best-effort"), config=scoring).run(5)
    assert sim.node("p") == chosen


def test_a_gang_starts_whole_or_not_at_all():
    gangs = [gang("large", 5, **cpus(3)), gang("fitting", 4, **cpus(3))]
    sim = cluster(numa_node("n1", 4, 4), numa_node("n2", 4, 4), gangs, config=NUMA).run(5)
    assert (sim.running("large"), sim.running("fitting")) == (0, 4)


def test_a_tasks_policy_counts_before_its_pods_exist():
    later = task("b", depends_on=["a"], spec={"topologyPolicy": SINGLE}, **cpus(4))
    hosts = [node("plain"), numa_node("n1", 4, 4, free="2-5")]
    sim = cluster(hosts, job("j", task("a", cpu=10), later), config=NUMA).run(5)
    assert "j-b-0" not in sim.names(Pod)
    assert not sim.running("j")
    assert BUSY in sim.reason("j")

    sim.submit(topology("n1", 4, 4)).run(10)
    assert (sim.node("j-a-0"), sim.node("j-b-0")) == ("plain", "n1")


def crowded(**options):
    """Each cell has two CPUs free. The cheaper pod shares its cell with one that must stay."""
    listed = {"cheap": "0", "fixed": "1", "dear": "4-5"}
    fixed = pod("fixed", node="n1", schedulerName="other", **cpus(1))
    pods = [
        pinned("cheap", 1, node="n1", priority=1, **options),
        pinned("dear", 2, node="n1", priority=2, **options),
    ]
    return [numa_node("n1", 4, 4, free="2-3,6-7", listed=listed), pods, fixed]


@pytest.mark.parametrize("action", ["preempt", "gangpreempt"])
@pytest.mark.parametrize(("wanted", "evicted"), [(2, []), (3, ["cheap"]), (4, ["dear"]), (5, [])])
def test_preemption_evicts_only_the_pods_that_free_a_cell(action, wanted, evicted):
    sim = cluster(crowded(), config=numa_config(f"enqueue, allocate, {action}")).run(1)
    sim.submit(job("urgent", priority=9, **cpus(wanted))).run(300)

    assert sim.evicted() == evicted
    assert sim.running("urgent") == (wanted < 5)


def test_reclaim_evicts_the_pod_that_frees_a_cell():
    queues = [queue("a"), queue("b", deserved=amounts(cpu=6, memory="8Gi"))]
    reclaim = config("enqueue, allocate, reclaim", "priority", "predicates capacity numa-aware")
    sim = cluster(queues, crowded(queue="a"), config=reclaim)
    sim.run(1).submit(job("owed", queue="b", **cpus(4))).run(300)

    assert (sim.evicted(), sim.running("owed")) == (["dear"], 1)


def test_a_restart_during_an_eviction_evicts_nobody_else():
    sim = cluster(crowded(), config=PREEMPT).run(1).start(job("urgent", priority=9, **cpus(4)))
    sim.run_for(5).restart_scheduler().run(300)

    assert (sim.evicted(), sim.running("urgent")) == (["dear"], 1)


def test_two_claimants_start_in_each_others_cells():
    slow = pinned("slow", 3, priority=2, terminationGracePeriodSeconds=60)
    sim = cluster(numa_node("n1", 4, 4), config=PREEMPT).start(slow)
    sim.start(pinned("quick", 3, priority=1, terminationGracePeriodSeconds=59))
    sim.start(pinned("a", 4, priority=9)).start(pinned("b", 4, priority=9)).run(300)

    assert sim.evicted() == ["quick", "slow"]
    assert max(sim.started("a"), sim.started("b")) < 70


@pytest.mark.parametrize(("holds", "start"), [(True, 100), (False, NEVER)])
def test_a_hold_keeps_a_cell_from_later_pods(holds, start):
    sim = cluster(numa_node("n1", 6, 4), config=numa_config(allocate={"holds": holds}))
    sim.start(pinned("first", 3, run_for=100, limit=100)).start(job("wide", priority=9, **cpus(6)))
    sim.start(pinned("small", 1)).run(500)

    assert sim.started("wide") == start


def test_the_cells_of_a_dead_node_are_not_used_and_those_of_its_successor_are():
    sim = cluster(numa_node("n1", 4, 4), job("a", pods=2, **cpus(3)), config=NUMA).run(5)
    sim.delete(Node, "n1").submit(node("plain"), pinned("p", 3, policy=SINGLE)).run(600)
    assert (sim.running("p"), sim.nodes("a") & {"n1"}) == (0, set())

    sim.submit(node("n1", cpu=8), [pinned(name, 3, policy=SINGLE) for name in "qr"]).run(700)
    sim.submit(pinned("s", 2, policy=SINGLE)).run(710)
    assert [sim.running(name) for name in "pqrs"] == [1, 1, 0, 0]


def test_the_plugin_can_be_turned_on_and_off_while_pods_run():
    sim = cluster(numa_node("n1", 4, 4), job("a", pods=2, **cpus(3))).run(5)

    def configure(text):
        sim.scheduler.configure(parse_config(text))
        sim.simulation.links[1].wake()

    configure(NUMA)
    assert BUSY in sim.start(pinned("p", 2)).reason("p")
    configure(config())
    assert sim.run_for(1).running("p")


@pytest.mark.parametrize(
    ("host", "text"),
    [
        pytest.param(numa_node("n1", 32, 32), config(), id="no plugin"),
        pytest.param(node("n1"), NUMA, id="no Numatopology"),
    ],
)
def test_pods_are_placed_in_batches_where_it_is_not_used(monkeypatch, host, text):
    chosen, choose = [], Fit.choose
    monkeypatch.setattr(Fit, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    sim = cluster(host, gang("a", 40, **cpus(1)), config=text).run(5)

    assert sim.running("a") == 40
    assert {len(rows) for rows in chosen} == {40}


def test_explain_gives_the_reason():
    assert BUSY in str(about("p", crowded(), pinned("p", 4), config=NUMA)).lower()


@pytest.mark.parametrize(
    ("method", "objects", "message"),
    [
        ("filter", [crowded(), pinned("p", 3)], "given out twice"),
        ("filter", [numa_node("n1", 5, 5), gang("a", 3, **cpus(3))], "given out twice"),
        ("restrict", [node("n1"), pinned("p", 1, policy=SINGLE)], "needs the NUMA policy"),
    ],
)
def test_the_checker_catches_an_allocator_that_does_not_look(monkeypatch, method, objects, message):
    monkeypatch.setattr(NumaCpus, method, lambda *_: ())
    monkeypatch.setattr(NumaCpus, "slots", lambda *_: None)
    with pytest.raises(ViolationError, match=message):
        cluster(objects, config=NUMA).run(5)

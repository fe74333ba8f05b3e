"""The plugin tdm: nodes that are lent for a window of each day. Simulations start at 00:00 UTC."""

import pytest

from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.scheduler.plugins.tdm import Tdm
from tests.builders import (
    NEVER,
    cluster,
    config,
    job,
    node,
    plugin,
    pod,
    pod_group,
    queue,
    rules,
    task,
)

ZONE, PREEMPTABLE = "volcano.sh/revocable-zone", "volcano.sh/preemptable"
LEAST, MOST = "volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable"
SPOT = {PREEMPTABLE: "true"}
HOUR = 3600


def tdm(window="00:00-01:00", actions="enqueue, allocate, shuffle", **more):
    arguments = {"tdm.revocable-zone.night": window} | {f"tdm.{k}": v for k, v in more.items()}
    return config(
        actions, ["gang", "conformance", plugin("tdm", arguments)], "predicates nodeorder"
    )


def lent(name="lent", zone="night", **rest):
    return node(name, labels={ZONE: zone}, **rest)


def eviction_times(sim):
    return sorted(round(run.end - 30) for run in sim.runs() if run.outcome == "evicted")


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        (SPOT, "lent"),
        ({ZONE: "*"}, "lent"),
        (SPOT | {ZONE: "day"}, "a-own"),
        ({PREEMPTABLE: "false"}, "a-own"),
        ({}, "a-own"),
    ],
)
def test_only_marked_pods_use_a_zone_and_they_prefer_it(marks, expected):
    work = job("a", cpu=1, annotations=marks or None)
    sim = cluster(node("a-own"), lent(), work, config=tdm()).run(10)
    assert sim.node("a") == expected


def test_a_window_crosses_midnight_and_comes_again():
    work = job("a", cpu=1, annotations=SPOT)
    sim = cluster(lent(), work, config=tdm("22:00-06:00")).run("40h")
    assert [run.start for run in sim.runs()] == [0, 22 * HOUR]
    assert eviction_times(sim) == [6 * HOUR + 1, 30 * HOUR + 1]
    assert "revocable zone night is open only 22:00-06:00" in sim.reason("a")
    assert "estimated start: 2026-01-02t22:00" in sim.reason("a")


def test_a_window_that_ends_at_its_start_never_closes():
    sim = cluster(lent(), job("a", cpu=1, annotations=SPOT), config=tdm("05:00-05:00")).run("60h")
    assert (sim.started("a"), sim.evicted()) == (0, [])


def test_a_window_is_in_the_named_time_zone():
    settings = tdm("10:00-11:00", timeZone="Asia/Shanghai")
    sim = cluster(lent(), job("a", cpu=1, annotations=SPOT), config=settings).run("3h")
    assert sim.started("a") == 2 * HOUR


def test_a_zone_with_no_window_takes_nobody_and_evicts_nobody():
    sim = cluster(lent(), job("a", cpu=1, annotations=SPOT), config=tdm()).run(10)
    sim.patch(Node, "lent", {"metadata": {"labels": {ZONE: "other"}}})
    sim.submit(job("b", cpu=1, annotations=SPOT)).run("3h")
    assert (sim.evicted(), sim.started("b")) == ([], NEVER)
    assert "zone other has no window" in sim.reason("b")


def test_a_node_that_joins_a_closed_zone_is_cleared():
    sim = cluster(node("n1"), job("a", cpu=1), config=tdm()).run("2h")
    sim.patch(Node, "n1", {"metadata": {"labels": {ZONE: "night"}}})
    assert sim.run_for(120).evicted() == ["a-w-0"]


@pytest.mark.parametrize(
    ("budget", "minutes"),
    [
        ({}, [0, 1, 2, 3]),
        ({LEAST: "1"}, [0, 0, 0]),
        ({LEAST: "60%"}, [0]),
        ({LEAST: "9"}, []),
        ({MOST: "2"}, [0, 0]),
        ({MOST: "many"}, [0, 1, 2, 3]),
    ],
)
def test_a_closed_zone_takes_what_each_jobs_budget_allows(budget, minutes):
    """The replacements have nowhere to go, so they stay unavailable."""
    work = job("a", pods=4, minimum=1, cpu=1, annotations=SPOT | budget)
    sim = cluster(lent(), work, config=tdm()).run("2h")
    assert eviction_times(sim) == [HOUR + 1 + 60 * each for each in minutes]


def test_a_gang_goes_whole_with_its_members_on_other_nodes():
    work = job("a", pods=2, cpu=1, annotations=SPOT)
    sim = cluster(lent(cpu=1), node("own", cpu=1), work, config=tdm()).run("2h")
    assert eviction_times(sim) == [HOUR + 1] * 2


@pytest.mark.parametrize(
    ("work", "actions"),
    [
        (job("a", cpu=1, annotations={ZONE: "*", PREEMPTABLE: "false"}), "allocate, shuffle"),
        (job("kube-system/a", cpu=1, annotations=SPOT), "allocate, shuffle"),
        (job("a", cpu=1, annotations=SPOT), "allocate"),
    ],
)
def test_protection_is_final_and_only_shuffle_evicts(work, actions):
    sim = cluster(lent(), work, config=tdm(actions=actions)).run("2h")
    assert (len(sim.runs()), sim.evicted()) == (1, [])


def test_a_pod_goes_once_its_protection_ends():
    work = job("a", cpu=1, queue="q", annotations=SPOT)
    protected = queue("q", annotations=rules(min_run_time="90m"))
    assert eviction_times(cluster(lent(), protected, work, config=tdm()).run("2h")) == [1.5 * HOUR]


def test_a_restart_while_the_zone_is_closed_goes_on_evicting():
    work = job("a", pods=3, minimum=1, cpu=1, annotations=SPOT)
    sim = cluster(lent(), work, config=tdm()).run(HOUR + 40).restart_scheduler().run("2h")
    assert len(sim.evicted()) == 3


def test_jobs_that_are_not_preemptable_go_first():
    work = [job("a-spot", cpu=1, annotations=SPOT), job("b", cpu=1)]
    sim = cluster(work, node("n1", cpu=1, at=10), config=tdm()).run(20)
    assert (sim.running("a-spot"), sim.running("b")) == (0, 1)


@pytest.mark.parametrize(
    ("marks", "cpu", "victims"),
    [({PREEMPTABLE: "false"}, 1, 1), ({PREEMPTABLE: "false"}, 2, 0), (SPOT, 1, 0), (None, 1, 0)],
)
def test_only_a_pod_that_is_not_preemptable_preempts_and_within_the_budget(marks, cpu, victims):
    running = job("spot", pods=3, minimum=1, cpu=1, annotations=SPOT)
    claimant = job("a", cpu=cpu, annotations=marks, at=10)
    sim = cluster(node("n1", cpu=3), running, claimant, config=tdm(actions="allocate, preempt"))
    assert len(sim.run(100).evicted()) == victims


@pytest.mark.parametrize(("marks", "running"), [({PREEMPTABLE: "false"}, 1), ({}, 0)])
def test_a_pod_stays_if_a_protected_one_would_be_deleted_with_it(marks, running):
    driver = [pod_group("g"), pod("driver", group="g", cpu=1, annotations=SPOT)]
    sim = cluster(lent(), node("own"), driver, config=tdm()).run(10)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "controller": True}
    owned = pod("executor", cpu=1, annotations=marks)
    owned["metadata"]["ownerReferences"] = [owner | {"uid": sim.get(Pod, "driver").metadata.uid}]
    sim.submit(owned).run("2h")
    assert (sim.running("g"), sim.running("executor")) == (running, running)


def test_an_error_in_shuffle_does_not_stop_scheduling(monkeypatch, caplog):
    work = [job("a", cpu=1, annotations=SPOT), job("b", cpu=1, at=HOUR + 10)]
    sim = cluster(lent(), node("own"), work, config=tdm(), validate=False)
    with monkeypatch.context() as patch:
        patch.setattr(Tdm, "_budget", lambda *_: 1 / 0)
        assert sim.run(HOUR + 20).started("b") == HOUR + 10
    assert caplog.text.count("The action shuffle failed") == 1
    assert eviction_times(sim.run("2h")) == [HOUR + 301]


def test_a_budget_larger_than_the_spare_pods_takes_the_gang_whole():
    work = job("a", pods=5, minimum=3, cpu=1, annotations=SPOT | {MOST: "3"})
    assert eviction_times(cluster(lent(), work, config=tdm()).run("2h")) == [HOUR + 1] * 5


def test_a_protected_master_does_not_keep_the_workers_that_can_go_alone():
    master = task("ps", cpu=1, annotations={ZONE: "*", PREEMPTABLE: "false"}, minimum=1)
    workers = task("w", 2, cpu=1, annotations=SPOT, minimum=0)
    sim = cluster(lent(), job("a", master, workers, minimum=1), config=tdm()).run("2h")
    assert sim.evicted() == ["a-w-0", "a-w-1"]

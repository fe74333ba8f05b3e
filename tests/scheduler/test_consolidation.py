"""Gathering scattered room: the action consolidate, and a job within its queue's guarantee."""

import pytest

from lahar.api.batch import Job
from lahar.api.scheduling import Queue
from tests.builders import (
    GPU,
    NEVER,
    amounts,
    cluster,
    config,
    job,
    node,
    nodes,
    plugin,
    pod,
    queue,
    reservation,
    rules,
    workload,
)

SPREAD = plugin(
    "resource-strategy-fit", {"resources": {GPU: {"type": "LeastAllocated", "weight": 1}}}
)
PROTECTED = {"volcano.sh/preemptable": "false"}


def scattered(*work, count=2, action="consolidate", before=()):
    """The work starts in order, each on the emptiest node."""
    conf = config(
        f"enqueue, allocate, {action}", "priority gang", ["predicates", "capacity", SPREAD]
    )
    sim = cluster(nodes(count, gpus=8, labels={"model": "H100"}), before, config=conf)
    for each in work:
        sim.start(each)
    return sim


def whole(sim, **options):
    return sim.submit(job("whole", gpus=8, **options)).run_for(300)


def test_it_moves_the_fewest_pods():
    sim = whole(scattered(job("big", gpus=4), *(job(f"small{n}", gpus=1) for n in range(3))))
    assert sim.evicted() == ["big-w-0"]
    assert len([run for run in sim.runs() if run.end is None]) == 5


def test_nothing_moves_unless_every_moved_pod_has_a_place():
    sim = whole(scattered(*(job(f"j{n}", gpus=5) for n in range(3)), count=3))
    assert (sim.evicted(), sim.started("whole")) == ([], NEVER)
    assert "consolidate: no pods that may be moved would make room" in sim.reason("whole")


def test_the_filters_decide_whether_a_moved_pod_has_a_place():
    fixed = job("fixed", gpus=3, host_port=80, annotations=PROTECTED)
    work = [fixed, job("port", gpus=3, host_port=80), job("x", gpus=1), job("y", gpus=1)]
    sim = scattered(*work, job("z", gpus=1, host_port=80), count=3)
    assert whole(sim).evicted() == []
    assert sim.delete(Job, "z").run_for(100).evicted() == ["port-w-0"]


@pytest.mark.parametrize(
    "fixed",
    [
        lambda name: job(name, gpus=4, annotations=PROTECTED),
        lambda name: job(name, gpus=4, priority=9),
        lambda name: job(name, gpus=4, policies=[{"event": "PodEvicted", "action": "AbortJob"}]),
        lambda name: job(name, gpus=4, queue="kept"),
        lambda name: pod(name, gpus=4),
        lambda name: workload("Job", name, gpus=4, spec={"backoffLimit": 0}),
    ],
    ids=["protected", "higher priority", "would abort", "not reclaimable", "bare pod", "batch/v1"],
)
def test_some_pods_are_never_moved(fixed):
    sim = whole(scattered(fixed("a"), fixed("b"), before=queue("kept", reclaimable=False)))
    assert (len(sim.runs()), sim.evicted()) == (2, [])


def test_a_gang_moves_whole():
    sim = whole(scattered(job("gang", pods=2, gpus=4)))
    assert (len(sim.evicted()), sim.running("gang"), sim.running("whole")) == (2, 2, 1)


def test_a_replica_of_a_service_moves_alone():
    sim = whole(scattered(workload("Deployment", "web", gpus=2, spec={"replicas": 2})))
    assert (len(sim.evicted()), sum(run.end is None for run in sim.runs())) == (1, 3)


def test_the_new_place_is_kept_from_a_job_that_arrives_meanwhile():
    restarts = [{"event": "PodEvicted", "action": "RestartJob"}]
    sim = scattered(*(job(name, gpus=4, policies=restarts) for name in "ab"))
    sim.start(job("whole", gpus=8)).submit(job("thief", gpus=4, priority=9)).run_for(300)
    assert [sim.running(name) for name in ("a", "b", "whole", "thief")] == [1, 1, 1, 0]


@pytest.mark.parametrize("rule", [{"max_time_limit": "5h"}, {"namespaces": "other"}])
def test_a_job_that_its_queue_would_no_longer_take_is_not_moved(rule):
    sim = scattered(*(job(name, gpus=4, queue="q", limit="9h") for name in "ab"), before=queue("q"))
    sim.patch(Queue, "q", {"metadata": {"annotations": rules(**rule)}})
    assert whole(sim).evicted() == []


@pytest.mark.parametrize(
    "limit",
    [
        {"capability": amounts(gpus=8)},
        {"annotations": rules(per_user={"jobs": 2})},
        {"annotations": rules(capability_by_node_label={"model": {"H100": {GPU: 8}}})},
    ],
    ids=["capability", "per user", "by label"],
)
def test_a_moved_pod_keeps_its_part_of_its_queues_limits(limit):
    sim = scattered(*(job(name, gpus=4, queue="q") for name in "ab"), before=queue("q", **limit))
    sim.start(node("small", gpus=1, labels={"model": "H100"}))
    whole(sim.start(job("thief", gpus=1, queue="q", priority=9)))
    assert [sim.running(name) for name in ("a", "b", "whole", "thief")] == [1, 1, 1, 0]


def test_no_pod_is_moved_to_a_node_that_closes_before_it_is_back():
    closing = reservation("r", start="3h", duration="1h", notice="2h")
    sim = scattered(*(job(name, gpus=4) for name in "ab"), before=closing).run(3590)
    assert whole(sim, limit="30m").evicted() == []


def test_it_waits_for_a_minimum_run_time():
    slow = queue("slow", annotations=rules(min_run_time="200s"))
    sim = whole(scattered(*(job(name, gpus=4, queue="slow") for name in "ab"), before=slow))
    assert sim.started("whole") == 230


def test_it_moves_nothing_for_quota():
    small = queue("small", capability=amounts(gpus=12))
    sim = scattered(*(job(name, gpus=4, queue="small") for name in "ab"), before=small)
    assert whole(sim, queue="small").evicted() == []


class TestGuarantee:
    TOTAL = queue("sure", deserved=amounts(gpus=8), guarantee=amounts(gpus=8))
    BY_MODEL = queue(
        "sure", annotations=rules(guarantee_by_node_label={"model": {"H100": {GPU: 8}}})
    )

    def others(self, *work, sure=TOTAL, **options):
        share = rules(deserved_by_node_label={"model": {"H100": {GPU: 16}}})
        other = queue("other", deserved=amounts(gpus=16), annotations=share)
        return scattered(*work, before=[sure, other], **{"action": "reclaim"} | options)

    @pytest.mark.parametrize("sure", [TOTAL, BY_MODEL])
    def test_pods_within_their_share_are_moved(self, sure):
        sim = self.others(*(job(n, gpus=4, queue="other", priority=9) for n in "ab"), sure=sure)
        whole(sim, queue="sure")
        assert [sim.running(name) for name in ("a", "b", "whole")] == [1, 1, 1]

    @pytest.mark.parametrize("sure", [TOTAL, BY_MODEL])
    def test_a_parents_guarantee_serves_its_children(self, sure):
        shares = plugin("capacity", enableHierarchy=True)
        conf = config("enqueue, allocate, reclaim", "priority gang", ["predicates", shares, SPREAD])
        teams = [sure, queue("child", parent="sure"), queue("other", deserved=amounts(gpus=8))]
        sim = cluster(nodes(2, gpus=8, labels={"model": "H100"}), teams, config=conf)
        sim.start(job("a", gpus=4, queue="other")).start(job("b", gpus=4, queue="other"))
        whole(sim, queue="child")
        assert [sim.running(name) for name in ("a", "b", "whole")] == [1, 1, 1]

    def test_a_pod_with_nowhere_to_go_is_evicted_and_stays_out(self):
        sim = self.others(*(job(n, gpus=5, queue="other") for n in "abc"), count=3)
        whole(sim, queue="sure").run("10h")
        assert (sim.evicted(), sim.running("whole")) == (["c-w-0"], 1)

    def test_a_job_beyond_the_guarantee_moves_nobody(self):
        half = queue("sure", deserved=amounts(gpus=4), guarantee=amounts(gpus=4))
        sim = self.others(*(job(n, gpus=4, queue="other") for n in "ab"), sure=half)
        assert whole(sim, queue="sure").evicted() == []

    def test_a_configuration_that_evicts_nobody_stays_so(self):
        sim = self.others(*(job(n, gpus=4, queue="other") for n in "ab"), action="backfill")
        assert whole(sim, queue="sure").evicted() == []

"""The short form, in the PodGroup's condition and Event and in its pods' conditions."""

import random
import re
from datetime import datetime

import pytest

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from tests.builders import amounts, cluster, gang, job, node, nodes, pod, queue, simulate
from tests.explain.asking import GANG_BREAKING, about


def told(sim, name):
    return [event.message for event in sim.events(name, "Unschedulable")]


def pod_reason(sim, name):
    return sim.get(Pod, name).status.condition("PodScheduled").reason


def test_it_is_written_when_the_cause_changes_and_not_every_cycle():
    churn = [job(f"s{n}", gpus=1, run_for=5, at=10 * n + 1) for n in range(20)]
    work = [queue("q"), job("a", gpus=8), gang("x", 2, gpus=8, queue="q")]
    sim = simulate(nodes(2, gpus=8), work, churn, until=300)
    (message,) = told(sim, "x")
    assert "must wait for room" in message
    assert sim.get(PodGroup, "x").status.conditions[0].message == message

    sim.patch(Queue, "q", {"spec": {"capability": amounts(gpus=4)}}).run_for(1)
    _, message = told(sim, "x")
    assert "its capability is 4" in message
    assert sim.get(PodGroup, "x").status.conditions[0].message == message


def test_its_length_does_not_grow_with_the_cluster():
    def message(count):
        tainted = [node(f"n{n}", taints=[f"taint{n:03}=x"]) for n in range(count)]
        return told(simulate(tainted, gang("x", 1, cpu=1), validate=False), "x")[0]

    assert re.sub(r"\d+", "N", message(10)) == re.sub(r"\d+", "N", message(300))


LIMITED = queue("q", capability=amounts(gpus=8))


@pytest.mark.parametrize(
    ("size", "work", "reason"),
    [
        pytest.param(1, [gang("a", 1, gpus=8)], "Unschedulable", id="short of nodes"),
        pytest.param(0, [], "Unschedulable", id="no node at all"),
        pytest.param(2, [gang("a", 1, gpus=8, queue="q")], "Queued", id="short of quota"),
        pytest.param(1, [gang("a", 1, gpus=8, queue="q")], "Queued", id="short of both"),
        pytest.param(
            4,
            [gang("a", 1, gpus=4, queue="q"), gang("big", 1, gpus=8, queue="q", priority=9, at=1)],
            "Queued",
            id="its quota is held",
        ),
    ],
)
def test_only_pods_short_of_nodes_make_an_autoscaler_buy(size, work, reason):
    late = gang("x", 1, gpus=4, queue="q", at=2)
    sim = simulate(nodes(size, gpus=8), LIMITED, work, late, until="1h")
    assert pod_reason(sim, "x-0") == reason


def test_a_pod_that_gets_its_quota_asks_for_nodes():
    work = [gang("a", 1, gpus=8, queue="q"), gang("x", 1, gpus=4, queue="q")]
    sim = simulate(nodes(1, gpus=8), LIMITED, work, until=10)
    assert pod_reason(sim, "x-0") == "Queued"
    sim.patch(Queue, "q", {"spec": {"capability": amounts(gpus=16)}}).run_for(1)
    assert pod_reason(sim, "x-0") == "Unschedulable"


def test_an_estimate_that_others_could_spoil_says_so():
    work = [pod("a", node="n1", gpus=8, limit=100), gang("x", 2, gpus=8)]
    alone = simulate(nodes(2, gpus=8), work, until=0)
    assert "Expected to start by 2026-01-01T00:01:40Z." in told(alone, "x")[0]
    rivals = [pod("b", node="n2", gpus=8, limit=50), gang("small", 1, gpus=8)]
    assert "unless other waiting" in told(simulate(nodes(2, gpus=8), work, rivals, until=0), "x")[0]


def random_work(rng, *, spread):
    work = [nodes(3, gpus=8), queue("q", capability=amounts(gpus=rng.choice([16, 64])))]
    sizes = [(rng.randint(1, 3), rng.choice([2, 4, 8])) for _ in range(rng.choice([1, 2, 6]))]
    priorities = rng.choice([[1], [1, 2, 3, 4]])
    queues = rng.choice([["q"], ["q"], ["q", "default"]])
    for n in range(10):
        pods, gpus = rng.choice(sizes)
        seconds = rng.randint(1, 9) * 100
        marks = {"priority": rng.choice(priorities), "at": rng.randint(0, spread)}
        marks |= {"queue": rng.choice(queues), "limit": seconds}
        work.append(job(f"j{n}", pods=pods, gpus=gpus, run_for=seconds, **marks))
    return work


@pytest.mark.slow
def test_an_estimate_with_no_proviso_is_kept_when_limits_are_true():
    promises = 0
    for seed in range(15):
        sim = cluster(random_work(random.Random(seed), spread=0), validate=False).run(0)
        zero = sim.unix_now
        reasons = {row.job: row.reason for row in sim.report.jobs if row.started is None}
        assert all(reasons.values()), seed
        sim.run()
        for name, reason in reasons.items():
            if match := re.search(r"start by (\S+Z)\.", reason):
                promises += 1
                promised = datetime.fromisoformat(match[1]).timestamp() - zero
                assert sim.started(name) <= promised, (seed, name)
    assert promises > 3


@pytest.mark.parametrize("seed", range(4))
def test_explaining_changes_no_decision(seed):
    work = random_work(random.Random(seed), spread=600)
    options = {"config": GANG_BREAKING, "validate": False}
    loud, quiet = (simulate(work, write_status=each, **options) for each in (True, False))
    assert loud.runs() == quiet.runs()
    assert len(loud.runs()) >= 10


@pytest.mark.parametrize("seed", range(4))
def test_the_estimate_of_lahar_explain_is_exact_when_limits_are_true(seed):
    work = random_work(random.Random(seed), spread=0)
    sim = simulate(work, validate=False, write_status=False)
    last = max(sim.report.jobs, key=lambda row: row.started or 0)
    assert about(last.job, work)["startsIn"] == last.started > 0

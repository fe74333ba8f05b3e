"""The short form, in the PodGroup's condition and Event and in its pods' conditions."""

import random
import re

import pytest

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.scheduler.status import groups
from tests.builders import amounts, cluster, gang, job, node, nodes, pod, pod_group, queue, simulate
from tests.explain.asking import GANG_BREAKING


def told(sim, name):
    return [event.message for event in sim.events(name, "Unschedulable")]


def pod_reason(sim, name):
    return sim.get(Pod, name).status.condition("PodScheduled").reason


def test_it_is_written_when_the_cause_changes_and_not_every_cycle():
    churn = [job(f"s{n}", gpus=1, run_for=5, at=10 * n + 1) for n in range(20)]
    work = [queue("q"), job("a", gpus=8), gang("x", 2, gpus=8, queue="q")]
    sim = simulate(nodes(2, gpus=8), work, churn, until=300)
    (message,) = told(sim, "x")
    assert "The cluster is full" in message
    assert sim.get(PodGroup, "x").status.conditions[0].message == message

    sim.patch(Queue, "q", {"spec": {"capability": amounts(gpus=4)}}).run_for(1)
    _, message = told(sim, "x")
    assert "its capability is 4" in message
    assert sim.get(PodGroup, "x").status.conditions[0].message == message


def test_a_group_that_lacks_pods_says_so():
    sim = simulate(nodes(1, gpus=8), pod_group("none", 1), gang("few", 2, minimum=3, gpus=1))
    assert sim.reason("none") == "it has no pod to schedule."
    assert sim.reason("few") == "only 2 of the 3 pods of its gang exist."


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


def random_work(rng):
    work = [nodes(3, gpus=8), queue("q", capability=amounts(gpus=rng.choice([16, 64])))]
    sizes = [(rng.randint(1, 3), rng.choice([2, 4, 8])) for _ in range(rng.choice([1, 2, 6]))]
    priorities = rng.choice([[1], [1, 2, 3, 4]])
    queues = rng.choice([["q"], ["q"], ["q", "default"]])
    for n in range(10):
        pods, gpus = rng.choice(sizes)
        seconds = rng.randint(1, 9) * 100
        marks = {"priority": rng.choice(priorities), "at": rng.randint(0, 600)}
        marks |= {"queue": rng.choice(queues), "limit": seconds}
        work.append(job(f"j{n}", pods=pods, gpus=gpus, run_for=seconds, **marks))
    return work


@pytest.mark.parametrize("seed", range(4))
def test_explaining_changes_no_decision(seed):
    work = random_work(random.Random(seed))
    options = {"config": GANG_BREAKING, "validate": False}
    loud, quiet = (simulate(work, write_status=each, **options) for each in (True, False))
    assert loud.runs() == quiet.runs()
    assert len(loud.runs()) >= 10


def test_a_step_writes_the_conditions_of_only_so_many_pods_and_later_steps_do_the_rest():
    sim = cluster(nodes(1, gpus=8), gang("x", 500, gpus=1), validate=False)
    sizes = writes_per_step(sim)
    sim.run(1)

    assert max(sizes) < groups.WRITES_PER_STEP + 10
    assert all(each.status.condition("PodScheduled") for each in sim.all(Pod))


def test_a_step_works_out_only_so_many_reasons_and_later_steps_do_the_rest(monkeypatch):
    monkeypatch.setattr(groups, "WORK_PER_STEP", 10)
    running = [pod(f"p{n}", node="n1", gpus=1, priority=1) for n in range(8)]
    waiting = [job(f"x{n}", gpus=8, cpu=n + 1, priority=1, at=1) for n in range(20)]
    sim = cluster(nodes(1, gpus=8), running, waiting, config=GANG_BREAKING).run(0)
    sizes = writes_per_step(sim, lambda write: getattr(write, "reason", "") == "Unschedulable")
    sim.run(2)

    assert max(sizes) <= 2
    assert all("8 pods stay because" in told(sim, each.key)[0] for each in sim.all(PodGroup)[8:])
    assert sum(sizes) == 20


def writes_per_step(sim, counts=lambda write: True):
    sizes, step = [], sim.scheduler.step

    def counting(now):
        result = step(now)
        sizes.append(sum(map(counts, result.writes)))
        return result

    sim.scheduler.step = counting
    return sizes


GUARANTEED = queue("g", guarantee=amounts(gpus=8), deserved=amounts(gpus=8))


@pytest.mark.parametrize(
    ("work", "opening"),
    [
        ([job("a", pods=2, gpus=8)], "The cluster is full: it needs 1 pod (8 nvidia.com/gpu)."),
        ([GUARANTEED, job("a", pods=2, gpus=8, queue="g")], "The cluster is full"),
        ([job("a", pods=2, gpus=8), job("b", pods=2, gpus=8)], "The cluster is full"),
        ([node("cpu"), job("a", pods=2, gpus=8)], "The nodes that it can use are full"),
        (
            [queue("default", capability=amounts(gpus=8)), job("a", gpus=8)],
            "Queue default would exceed its quota of nvidia.com/gpu",
        ),
        (
            [pod("a", gpus=8, node="n1"), job("b", pods=2, gpus=8, priority=9)],
            "The room is held for default/b",
        ),
        (
            [GUARANTEED, job("a", gpus=8)],
            "The cluster is short of nvidia.com/gpu: its size, less what is guaranteed to queue g,",
        ),
    ],
)
def test_a_reason_begins_with_the_plain_cause(work, opening):
    sim = simulate(nodes(2, gpus=8), work, job("x", gpus=8, at=1), until=2)
    assert sim.job("x").reason.startswith(opening)

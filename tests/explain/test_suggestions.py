"""Every suggested change, applied, starts the job."""

import copy
import random

import pytest

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from tests.builders import (
    amounts,
    cluster,
    config,
    gang,
    job,
    node,
    nodes,
    plugin,
    pod,
    pod_group,
    priority_class,
    queue,
    task,
)
from tests.explain.asking import GANG_BREAKING, PREEMPT, about

TWO = nodes(2, gpus=8)
CAPACITY = config(
    "enqueue, allocate, reclaim",
    ["priority", plugin("gang", enableReclaimable=False)],
    "predicates capacity",
)
PARTITIONS = {"partitionPolicy": {"totalPartitions": 4, "partitionSize": 3}}


def starts_after(suggestion, others, mine, conf):
    """Make the change as a user would, in a simulation of its own."""
    sim = cluster(others, mine, config=conf).run(0)
    assert not sim.running("x")
    changed = copy.deepcopy([*others, *mine])
    touched = []
    for edit in suggestion["edits"]:
        name = edit["name"].removeprefix("default/")
        part = next(
            m for m in changed if (m["kind"], m["metadata"]["name"]) == (edit["kind"], name)
        )
        touched += [] if any(part is each for each in touched) else [part]
        *way, last = edit["path"]
        for step in way:
            part = part[step] if isinstance(step, int) else part.setdefault(step, {})
        if edit["value"] is None:
            part.pop(last, None)
        else:
            part[last] = edit["value"]
    if suggestion["resubmit"]:
        kinds = {type(e.obj).resource.kind: type(e.obj) for e in sim.simulation.store.entries()}
        for each in mine:
            sim.delete(kinds[each["kind"]], each["metadata"]["name"])
        touched = changed[len(others) :]
    sim.submit(touched).run_for(0)
    assert sorted(pod.key for pod in sim.all(Pod) if pod.terminating) == suggestion["evicts"]
    sim.run_for(30 if suggestion["evicts"] else 0)
    group = next(each for each in sim.all(PodGroup) if each.key.startswith("default/x"))
    return sim.running("x") >= group.spec.min_member


@pytest.mark.parametrize(
    ("others", "mine", "conf", "expected"),
    [
        pytest.param(
            [job("a", gpus=3)],
            [job("x", pods=16, gpus=1)],
            None,
            ["lower the replicas of task w from 16 to 13, and minAvailable with them"],
            id="as many replicas as fit",
        ),
        pytest.param(
            [job("a", gpus=3)],
            [job("x", task("ps", gpus=2), task("w", 14, gpus=1))],
            None,
            ["lower the replicas of task w from 14 to 11, and minAvailable with them"],
            id="of its largest task",
        ),
        pytest.param(
            [job("a", gpus=8)],
            [job("x", task("w", 12, gpus=1, spec=PARTITIONS))],
            None,
            ["lower the replicas of task w from 12 to 6, and minAvailable with them"],
            id="in whole partitions",
        ),
        pytest.param(
            [job("a", gpus=8)],
            gang("x", 3, gpus=4),
            None,
            ["lower minMember from 3 to 2"],
            id="a smaller gang",
        ),
        pytest.param(
            [
                *(priority_class(f"p{n}", n) for n in range(1, 9)),
                job("a", pods=2, gpus=8, priority="p4"),
            ],
            [job("x", gpus=8)],
            PREEMPT,
            ["use PriorityClass p5 (5)"],
            id="the lowest priority that will do",
        ),
        pytest.param(
            [priority_class("top", 9), job("a", pods=2, gpus=8)],
            [job("x", gpus=8)],
            None,
            [],
            id="no priority where nothing evicts",
        ),
        pytest.param(
            [
                job("a", pods=2, gpus=8),
                node("t", gpus=8, taints=["pool=x"]),
                node("small", gpus=1, taints=["useless=y"]),
                node("sick", gpus=8, taints=["node.kubernetes.io/not-ready"]),
            ],
            gang("x", 1, gpus=8),
            None,
            ["tolerate the taint pool=x:NoSchedule"],
            id="only the toleration that helps",
        ),
        pytest.param(
            [],
            [job("x", gpus=8, nodeSelector={"kubernetes.io/hostname": "n1", "zone": "z"})],
            None,
            ["drop the node selector zone=z"],
            id="only the selector that is in the way",
        ),
        pytest.param(
            [
                queue("q", capability=amounts(gpus=4)),
                *(job(name, gpus=4, queue="q") for name in "ab"),
            ],
            [job("x", gpus=4, queue="q")],
            None,
            ["raise the capability of queue q from 4 to 12 nvidia.com/gpu"],
            id="quota for those ahead too",
        ),
        pytest.param(
            [queue("q"), *gang("a", 1, gpus=8, node="n1"), *gang("b", 1, gpus=8, node="n2")],
            [job("x", gpus=8, queue="q")],
            CAPACITY,
            ["raise what queue q deserves to 8 nvidia.com/gpu"],
            id="a share to reclaim",
        ),
    ],
)
def test_the_mildest_changes_are_suggested(others, mine, conf, expected):
    others = [*TWO, *others]
    suggestions = about("x", others, mine, config=conf)["suggestions"]
    assert [each["description"] for each in suggestions] == expected
    for each in suggestions:
        assert starts_after(each, others, mine, conf)


def test_a_time_limit_that_fits_the_gap_is_suggested():
    running = gang("a", 1, gpus=8, node="n1", activeDeadlineSeconds=5400)
    others, mine = [*TWO, *running, job("big", pods=2, gpus=8, priority=9)], [job("x", gpus=1)]
    found = about("x", others, mine)
    assert found["heldFor"] == ["default/big"]
    (suggestion,) = (each for each in found["suggestions"] if each["change"] == "timeLimit")
    assert "at most 1h30m" in suggestion["description"]
    assert starts_after(suggestion, others, mine, None)


def random_case(rng):
    others = [
        *(priority_class(f"p{n}", n) for n in range(4)),
        queue("q", capability=amounts(gpus=rng.choice([8, 16, 64]))),
        *(node(f"n{n}", gpus=8, labels={"zone": rng.choice("ab")}) for n in range(3)),
        node("t", gpus=8, taints=["pool=x"], labels={"zone": "a"}),
    ]
    for n in range(rng.randint(2, 5)):
        size = {"pods": rng.randint(1, 2), "gpus": rng.choice([2, 4, 8])}
        marks = {"queue": rng.choice(["q", "default"]), "priority": f"p{rng.randint(1, 2)}"}
        others.append(job(f"j{n}", limit=rng.choice([None, 600, 3600]), **size, **marks))
    options = {"gpus": rng.choice([2, 4, 8]), "queue": "q", "priority": "p0"}
    options |= rng.choice([{}, {"nodeSelector": {"zone": rng.choice("abc")}}])
    pods = rng.randint(1, 4)
    mine = rng.choice([[job("x", pods=pods, **options)], gang("x", pods, **options)])
    return others, mine, rng.choice([None, GANG_BREAKING])


@pytest.mark.slow
def test_every_suggested_change_starts_the_job_on_random_clusters():
    seen = set()
    for seed in range(24):
        others, mine, conf = random_case(random.Random(seed))
        found = about("x", others, mine, config=conf)
        assert found["state"] == "starts" or found["limits"], seed
        for each in found["suggestions"]:
            assert starts_after(each, others, mine, conf), (seed, each)
            seen.add(each["change"])
    assert seen >= {"replicas", "priority", "toleration", "selector", "quota"}


def test_a_protected_gang_is_met_with_gangpreempt_and_not_with_its_switch():
    guarded = config("enqueue, allocate, preempt", "priority gang", "predicates capacity")
    work = gang("low", 2, gpus=4, node="n1", priority=1), job("high", gpus=4, priority=9)
    high = about("high", node("n1", gpus=8), work, config=guarded)
    (remedy,) = (each for each in high["suggestions"] if each["change"] == "action")
    assert "add gangpreempt" in remedy["description"]
    assert remedy["evicts"] == ["default/low-0", "default/low-1"]
    assert "enablePreemptable" not in high["summary"]


def test_a_job_that_evicts_names_its_victims_wherever_they_run():
    low = [pod(f"low-{n}", group="low", gpus=8, node=f"n{n}", priority=1) for n in (1, 2)]
    objects = (
        nodes(2, gpus=8),
        pod_group("low", 2, priority=1),
        low,
        job("high", gpus=8, priority=9),
    )
    high = about("high", objects, config=GANG_BREAKING)
    assert (high["cause"], high["evicts"]) == ("evicting", ["default/low-1", "default/low-2"])

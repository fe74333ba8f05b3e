"""What an explanation says about a job."""

import pytest

from tests.builders import amounts, config, gang, job, node, nodes, pod, pod_group, queue
from tests.cli.terminal import Terminal
from tests.explain.asking import GANG_BREAKING, PREEMPT, about, explained, save

TWO = nodes(2, gpus=8)


@pytest.mark.parametrize(
    ("objects", "stage", "cause", "words"),
    [
        pytest.param(
            [job("a", gpus=8), gang("x", 2, gpus=8)],
            "allocate",
            "nodes",
            "2 pods together (16 nvidia.com/gpu), and there is room for 1",
            id="room",
        ),
        pytest.param(
            [
                queue("q", capability=amounts(gpus=8)),
                job("a", gpus=6, queue="q"),
                job("x", gpus=4, queue="q"),
            ],
            "enqueue",
            "quota",
            "Queue q would exceed its quota of nvidia.com/gpu: its capability is 8, 6 is taken",
            id="quota",
        ),
        pytest.param(
            [gang("x", 3, gpus=8)], "allocate", "never", "even on an empty cluster", id="too large"
        ),
        pytest.param(
            [job("a", gpus=8), job("big", pods=2, gpus=8, priority=0), gang("x", 1, gpus=1)],
            None,
            None,
            "It can start now, on n2",
            id="an equal does not hold at first",
        ),
        pytest.param(
            [pod("a", node="n1", gpus=8), job("big", pods=2, gpus=8, priority=9), pod("x", gpus=1)],
            "allocate",
            "held",
            "The room is held for default/big",
            id="a hold",
        ),
        pytest.param(
            [pod_group("x", 3), pod("x-0", group="x", gpus=1)],
            "allocate",
            "pods",
            "1 of the 3 pods",
            id="an incomplete gang",
        ),
        pytest.param(
            [pod("x", group="absent")],
            "enqueue",
            "invalid",
            "PodGroup default/absent does not exist",
            id="no group",
        ),
        pytest.param([pod("x", schedulerName="k")], None, None, "scheduler k", id="not ours"),
    ],
)
def test_the_stage_and_the_binding_limit_are_named(objects, stage, cause, words):
    found = about("x", TWO, objects)
    assert words in found["summary"]
    assert found["cause"] == cause
    assert found["stage"] == stage or cause == "held"


def test_busy_nodes_are_counted_apart_from_those_that_never_fit():
    others = [node("small", gpus=1), node("t", gpus=8, taints=["a=b"], unschedulable=True)]
    assert about("x", TWO, others, job("a", pods=2, gpus=8), job("x", gpus=4))["nodes"] == {
        "fit": 0,
        "busy": 2,
        "never": 2,
        "busyReasons": {"insufficient nvidia.com/gpu": 2},
        "neverReasons": {
            "insufficient nvidia.com/gpu even when empty": 1,
            "cordoned": 1,
            "untolerated taint a": 1,
        },
    }


def test_only_jobs_that_want_the_same_nodes_are_ahead():
    pools = [node(name, gpus=8, labels={"pool": name}) for name in "ab"]
    work = [job(f"{p}{n}", gpus=8, nodeSelector={"pool": p}) for n in range(3) for p in "ab"]
    assert about("a2", pools, work)["ahead"] == ["default/a1"]


@pytest.mark.parametrize(
    ("conf", "victim", "words"),
    [
        pytest.param(None, {}, "neither preempt nor reclaim", id="no action"),
        pytest.param(PREEMPT, {"priority": 9}, "priority is not lower", id="priority"),
        pytest.param(config("allocate, preempt", "priority gang"), {}, "gangpreempt", id="gang"),
        pytest.param(
            GANG_BREAKING,
            {"annotations": {"volcano.sh/preemptable": "false"}},
            "volcano.sh/preemptable: false",
            id="a mark",
        ),
        pytest.param(
            config("allocate, reclaim", "priority", "proportion"),
            {"queue": "kept"},
            "queue kept has reclaimable: false",
            id="a queue",
        ),
    ],
)
def test_the_switch_that_bars_eviction_is_named(conf, victim, words):
    running = gang("v", 1, gpus=8, node="n1", **victim), gang("w", 1, gpus=8, node="n2", **victim)
    work = [queue("kept", reclaimable=False), running, job("x", gpus=8, priority=5)]
    assert words in about("x", TWO, work, config=conf)["preemption"][0]


@pytest.mark.parametrize(
    ("others", "start"),
    [
        pytest.param([job("b", gpus=8, limit=200)], 200, id="when the last limit ends"),
        pytest.param([job("b", gpus=8)], None, id="never beside a pod with no limit"),
        pytest.param(
            [job("b", gpus=8, limit=200), job("c", gpus=8, limit=1000)],
            1100,
            id="after a smaller job that takes the room first",
        ),
    ],
)
def test_the_start_is_estimated(others, start):
    first, *rest = others
    work = [job("a", gpus=8, limit=100), first, job("x", pods=2, gpus=8), rest]
    assert about("x", TWO, work)["startsIn"] == start


def test_a_pod_that_is_stuck_terminating_is_not_taken_for_gone():
    stuck = pod("stuck", node="n1", gpus=8)
    stuck["metadata"] |= {"uid": "u", "deletionTimestamp": "2020-01-01T00:00:00Z"}
    found = about("x", node("n1", gpus=8), stuck, job("x", gpus=8))
    assert (found["state"], found["startsIn"]) == ("waiting", None)


def test_without_a_name_all_that_waits_is_listed():
    work = [gang("old", 1, node="n1", gpus=8), job("new", gpus=8), job("last", gpus=8)]
    states = {key: each["state"] for key, each in explained(None, TWO, work)["jobs"].items()}
    assert states == {"default/new": "starts", "default/last": "waiting"}


def test_the_plain_words_have_every_part(tmp_path):
    file = save(tmp_path / "a.json", TWO, job("a", gpus=8, limit=90), job("x", pods=2, gpus=8))
    printed = Terminal()(f"explain x -f {file}")
    for words in ("queue default", "2 busy", "neither preempt", "in 1m30s", "from 2 to 1"):
        assert words in printed


def test_the_overview_gives_each_job_one_short_line(tmp_path):
    file = save(tmp_path / "a.json", TWO, job("a", gpus=8, limit=90), job("x", pods=2, gpus=8))
    (line,) = (each for each in Terminal()(f"explain -f {file}").splitlines() if "/x " in each)
    assert line.split()[3] == "1m30s"
    assert line.endswith("and there is room for 1")


def test_a_job_that_is_evicting_starts_when_the_grace_period_ends():
    victim = gang("v", 1, gpus=8, node="n1", terminationGracePeriodSeconds=45)
    found = about("x", node("n1", gpus=8), victim, job("x", gpus=8, priority=5), config=PREEMPT)
    assert (found["cause"], found["startsIn"], found["suggestions"]) == ("evicting", 45, [])

"""A queue's limits for each value of a node label, and node groups."""

import json

import pytest

from lahar.admission.review import admit
from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.keys import CAPABILITY_BY_LABEL, NODEGROUP, NODEGROUP_LIMITS
from lahar.api.pod import Pod
from lahar.api.scheduling import Queue
from tests.builders import GPU, cluster, config, gang, job, node, nodes, plugin, queue, simulate

H100 = {"nodeSelector": {"model": "H100"}}
FLEET = [
    nodes(2, "h", gpus=8, labels={"model": "H100"}),
    node("a1", gpus=8, labels={"model": "A100"}),
]


def limited(name, limits, **spec):
    text = json.dumps({"model": {model: {GPU: n} for model, n in limits.items()}})
    return queue(name, annotations={CAPABILITY_BY_LABEL: text}, **spec)


@pytest.mark.parametrize(
    ("limits", "running"),
    [
        pytest.param({"H100": 3}, 11, id="a model that is not listed has no limit"),
        pytest.param({"H100": 3, "A100": 2}, 5, id="each model has its own limit"),
        pytest.param({"H100": 3, "*": 0}, 3, id="a star stands for the other models"),
        pytest.param({"*": 2}, 4, id="a star limits each model separately"),
    ],
)
def test_a_queue_uses_only_its_limit_of_each_model(limits, running):
    sim = simulate(FLEET, limited("q", limits), job("j", pods=14, minimum=1, gpus=1, queue="q"))
    assert sim.running("j") == running


def test_a_parent_limits_its_children_together():
    sim = cluster(FLEET, limited("p", {"H100": 6}), [queue(n, parent="p") for n in "ab"])
    sim.start(job("one", gpus=4, queue="a", run_for=50, **H100))
    sim.submit(job("two", gpus=4, queue="b", **H100)).run_for(10)
    assert "queue p would exceed its quota of nvidia.com/gpu" in sim.reason("two")
    assert 50 <= sim.run().started("two") < 55


@pytest.mark.parametrize("pods", [2, 3], ids=["spent", "too small for the gang"])
def test_a_pod_blocked_by_the_limit_does_not_look_unschedulable(pods):
    sim = cluster(FLEET, limited("q", {"H100": 4})).start(job("first", gpus=2, queue="q", **H100))
    sim.submit(gang("g", pods, gpus=2, queue="q", **H100)).run_for(30)
    assert sim.running("g-0") == 0
    assert sim.get(Pod, "g-0").status.condition("PodScheduled").reason == "Queued"


def test_preemption_frees_the_limit_and_spares_other_models():
    gangs = plugin("gang", enablePreemptable=False)
    setting = config("enqueue, allocate, preempt", ["priority", gangs], "predicates")
    sim = cluster(FLEET, limited("q", {"H100": 4}), config=setting)
    sim.start(job("old", gpus=4, queue="q", priority=1, nodeSelector={"model": "A100"}))
    sim.start(
        [job(name, gpus=2, queue="q", priority=p, **H100) for name, p in (("a", 2), ("b", 3))]
    )
    sim.submit(job("urgent", gpus=2, queue="q", priority=9, **H100)).run()
    assert (sim.evicted(), sim.running("urgent")) == (["a-w-0"], 1)


def test_a_waiting_job_holds_the_limit():
    sim = cluster(FLEET, limited("q", {"H100": 4}))
    sim.start(job("first", gpus=2, queue="q", run_for=100, **H100))
    sim.start(job("large", gpus=4, queue="q", priority=9, run_for=10, **H100))
    sim.submit(gang("small", 1, gpus=2, queue="q", **H100)).run(50)
    assert sim.get(Pod, "small-0").status.condition("PodScheduled").reason == "Queued"
    assert sim.run().started("large") < 105 < sim.started("small-0") < 120


def test_a_gang_preempts_for_the_limit_across_nodes():
    gangs = plugin("gang", enablePreemptable=False)
    setting = config("enqueue, allocate, preempt", ["priority", gangs], "predicates nodeorder")
    sim = cluster(FLEET, limited("q", {"H100": 6}), config=setting)
    sim.start([job(f"low{n}", gpus=1, queue="q", priority=n, **H100) for n in range(6)])
    sim.submit(job("urgent", pods=2, gpus=2, queue="q", priority=9, **H100)).run()
    assert sim.evicted() == [f"low{n}-w-0" for n in range(4)]
    assert sim.running("urgent") == 2


def test_use_follows_a_node_that_is_relabelled():
    sim = cluster(FLEET, limited("q", {"H100": 4}))
    sim.start(job("first", gpus=4, queue="q", nodeSelector={"model": "A100"}))
    sim.patch(Node, "a1", {"metadata": {"labels": {"model": "H100"}}})
    assert sim.submit(job("second", gpus=1, queue="q")).run().running("second") == 0


def test_a_limit_that_cannot_be_read_stops_only_its_queue():
    sim = cluster(FLEET, queue("q")).run()
    sim.patch(Queue, "q", {"metadata": {"annotations": {CAPABILITY_BY_LABEL: "{"}}})
    sim.submit(job("stopped", gpus=1, queue="q"), job("other", gpus=1)).run()
    assert (sim.running("stopped"), sim.running("other")) == (0, 1)
    assert CAPABILITY_BY_LABEL in sim.reason("stopped")
    assert sim.events("q", "Invalid")


@pytest.mark.parametrize(
    ("key", "text", "complaint"),
    [
        (CAPABILITY_BY_LABEL, '{"H100": {"cpu": 1}}', "expected JSON of the form"),
        (CAPABILITY_BY_LABEL, '{"m": {"a": {"cpu": -1}}}', "negative"),
        (CAPABILITY_BY_LABEL, '{"m": {"a": {}, "a": {}}}', "given twice"),
        (CAPABILITY_BY_LABEL, '{"m": {"Tesla T4": {}}}', "Tesla T4"),
        ("lahar.dev/capability-by-label", "{}", "did you mean"),
        (NODEGROUP_LIMITS, "[1]", "expected JSON of the form"),
    ],
)
def test_admission_refuses_a_bad_limit(key, text, complaint):
    with pytest.raises(InputError, match=complaint):
        admit(Queue, queue("q", annotations={key: text}), None, {})


def test_a_queue_inherits_node_groups_and_overflows_at_its_limit():
    groups = {
        "requiredDuringSchedulingIgnoredDuringExecution": ["fixed", "spare"],
        "preferredDuringSchedulingIgnoredDuringExecution": ["fixed"],
    }
    sim = simulate(
        [node(name, cpu=4, labels={NODEGROUP: name}) for name in ("fixed", "private", "spare")],
        queue("p", affinity={"nodeGroupAffinity": groups}),
        queue("q", parent="p", annotations={NODEGROUP_LIMITS: '{"fixed": {"cpu": "2"}}'}),
        job("j", pods=8, minimum=1, cpu=1, queue="q"),
        job("outsider", cpu=1),
        config=config("enqueue, allocate", ["gang", plugin("nodegroup", enableHierarchy=True)]),
    )
    assert [run.node for run in sim.runs("j")].count("fixed") == 2
    assert (sim.running("j"), sim.nodes("j"), sim.running("outsider")) == (6, {"fixed", "spare"}, 0)

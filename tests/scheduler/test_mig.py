"""Dynamic MIG and exclusive rules: which instance or card a pod gets, and what survives edits."""

import pytest

from lahar.api.core import ConfigMap, Node
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.api.scheduling import Queue
from lahar.scheduler.allocators.gpus import mig
from lahar.scheduler.allocators.gpus.cards import CardTable
from lahar.scheduler.framework.config import parse_config
from lahar.scheduler.framework.violation import ViolationError
from tests.builders import NEVER, cluster, gang, job, pod, queue, simulate
from tests.shared_devices import CARDS, GEOMETRIES, card_node, cards, geometries, sharing, vgpu

IDS = "volcano.sh/vgpu-ids-new"
ONE_CARD = card_node("n1", cards("A"))
PLAIN = card_node("n1", cards("A", "B", mode="hami-core"))
TRAINING = {"kind": "training"}


def user(name, memory, **options):
    return pod(name, resources=vgpu(memory), **options)


def ids(sim, name):
    return sim.get(Pod, name).metadata.annotations.get(IDS)


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ([100], ["A[mixed-1],NVIDIA,6000,0:"]),
        ([6001], ["A[mixed-0],NVIDIA,12000,0:"]),
        ([0], ["A[whole-0],NVIDIA,24000,0:"]),
        ([24001], [None]),
        ([7000, 7000], ["A[mixed-0],NVIDIA,12000,0:", None]),
        (
            [1, 1, 1, 1],
            [*(f"A[mixed-{n}],NVIDIA,{m},0:" for n, m in [(1, 6000), (2, 6000), (0, 12000)]), None],
        ),
    ],
)
def test_a_pod_gets_the_smallest_free_instance_of_the_cards_geometry(asked, given):
    pods = [user(f"p{n}", memory, at=n) for n, memory in enumerate(asked)]
    sim = simulate(geometries(), ONE_CARD, pods, config=sharing())
    assert [ids(sim, f"p{n}") for n in range(len(asked))] == given


def test_the_memory_factor_scales_instances():
    host = card_node("n1", cards("A", memory=2400))
    sim = simulate(geometries(factor=10), host, user("p", 601), config=sharing())
    assert ids(sim, "p") == "A[mixed-0],NVIDIA,1200,0:"


@pytest.mark.parametrize(
    ("mode", "given"), [("mig", "A[mixed-1],NVIDIA,6000,0:"), ("hami-core", "B,NVIDIA,5,0:")]
)
def test_each_card_has_its_own_mode_and_an_unlisted_type_is_not_cut(mode, given):
    host = card_node("n1", cards("A") + cards("B", model="T4"))
    asking = user("p", 5, annotations={"volcano.sh/vgpu-mode": mode})
    assert ids(simulate(geometries(), host, asking, config=sharing()), "p") == given


def test_containers_of_one_pod_get_distinct_instances():
    both = user("p", 5)
    both["spec"]["containers"].append(both["spec"]["containers"][0] | {"name": "second"})
    sim = simulate(geometries(), ONE_CARD, both, config=sharing())
    assert ids(sim, "p") == "A[mixed-1],NVIDIA,6000,0:;A[mixed-2],NVIDIA,6000,0:"


@pytest.mark.parametrize(("size", "running"), [(3, 3), (4, 0)])
def test_a_gang_starts_whole(size, running):
    sim = simulate(geometries(), ONE_CARD, job("j", pods=size, resources=vgpu(5)), config=sharing())
    assert sim.running("j") == running


@pytest.mark.parametrize(("memory", "victims"), [(5, 1), (24000, 3), (24001, 0)])
def test_preemption_frees_an_instance_or_the_card_for_another_geometry(memory, victims):
    low = [user(f"low{n}", 5, priority=1) for n in range(3)]
    high = user("high", memory, priority=9, at=5)
    sim = simulate(geometries(), ONE_CARD, low, high, config=sharing("allocate, preempt"))
    assert (len(sim.evicted()), sim.running("high")) == (victims, bool(victims))


def test_a_queue_reclaims_instances():
    queues = [queue(name, deserved=vgpu(12000, number=2)) for name in "ab"]
    greedy = job("greedy", pods=4, minimum=1, queue="a", resources=vgpu(5))
    sim = simulate(
        [geometries({"quarters": [(6000, 4)]}), ONE_CARD, queues, greedy],
        job("owed", queue="b", resources=vgpu(5), at=10),
        config=sharing("enqueue, allocate, reclaim", "capacity"),
    )
    assert (len(sim.evicted()), sim.running("owed")) == (1, 1)


def test_a_hold_lets_a_card_drain_and_the_start_is_estimated():
    small = [user(f"s{n}", 5, priority=1, at=40 * n, run_for=100, limit=100) for n in range(6)]
    large = user("large", 24000, priority=9, at=50, run_for=10)
    sim = simulate(geometries(), ONE_CARD, small, large, config=sharing(), until=60)
    assert "mig instance" in sim.reason("large")
    assert "estimated start: 2026-01-01t00:02:20z" in sim.reason("large")
    assert sim.run().started("large") == 140


@pytest.mark.parametrize(("capability", "running"), [(5999, 0), (12000, 2), (23999, 2), (24000, 3)])
def test_a_queue_is_charged_whole_instances(capability, running):
    capped = queue("q", capability={"volcano.sh/vgpu-memory": capability})
    wanting = job("j", pods=3, minimum=1, queue="q", resources=vgpu(5))
    sim = simulate(
        geometries(), ONE_CARD, capped, wanting, config=sharing("allocate", "capacity"), until=60
    )
    charged = sim.get(Queue, "q").status.allocated.get("volcano.sh/vgpu-memory", "0")
    assert sim.running("j") == running
    assert charged in [("0",), (), ("12k", "12000"), ("24k", "24000")][running]


@pytest.mark.parametrize(
    ("written", "given"),
    [
        pytest.param("A[mixed-1],NVIDIA,6000,0:", "A[mixed-2],NVIDIA,6000,0:", id="by Lahar"),
        pytest.param("A[halves-0],NVIDIA,5,0:", "A[halves-1],NVIDIA,12000,0:", id="by Volcano"),
        pytest.param("A[gone-0],NVIDIA,5,0:", None, id="unknown group"),
        pytest.param("A[mixed-9],NVIDIA,5,0:", None, id="unknown position"),
        pytest.param("A[mixed,NVIDIA,5,0:", None, id="no position"),
        pytest.param("A,NVIDIA,5,0:", None, id="no instance"),
        pytest.param("nonsense", None, id="no card"),
    ],
)
def test_a_running_pods_instance_is_read_back_and_a_doubtful_one_keeps_the_card(written, given):
    old = user("old", 5, node="n1", annotations={IDS: written})
    sim = simulate(geometries(), ONE_CARD, old, user("new", 5), config=sharing())
    assert ids(sim, "new") == given


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(geometries({"mixed": [(8000, 3)]}), id="resized"),
        pytest.param(geometries({"other": [(6000, 4)]}), id="renamed"),
        pytest.param(geometries(text="nvidia: {}"), id="type dropped"),
        pytest.param(card_node("n1", cards("A", mode="hami-core")), id="mode changed"),
    ],
)
def test_a_card_whose_geometry_is_edited_drains_first(edit, restart):
    sim = cluster(geometries(), ONE_CARD, config=sharing()).start(user("old", 5, run_for=100))
    sim.start(edit)
    if restart:
        sim.restart_scheduler()
    assert sim.submit(user("new", 5)).run().started("new") == 100


def test_instances_follow_their_card_when_the_node_returns_with_its_cards_reordered():
    sim = cluster(geometries(), card_node("n1", cards("A", "B")), config=sharing())
    sim.start(user("old", 24000)).patch(Node, "n1", {"metadata": {"annotations": {CARDS: None}}})
    sim.start(user("new", 24000)).start(card_node("n1", cards("B", "A")))
    assert {ids(sim, name)[0] for name in ("old", "new")} == {"A", "B"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "no device-config.yaml was read from configmap kube-system/volcano-vgpu"),
        (geometries(name="kube-system/other"), "no device-config.yaml was read"),
        (geometries(text="[a"), "not valid yaml"),
        (geometries({"g": [(-1, 1)]}), "geometries[0].memory: expected `int` >= 1"),
    ],
)
def test_without_geometries_only_mig_waits_until_they_come(given, cause):
    host = card_node("n1", cards("A") + cards("B", mode="hami-core"))
    cut = user("cut", 5, annotations={"volcano.sh/vgpu-mode": "mig"})
    sim = simulate(host, cut, user("plain", 5), config=sharing()).start(given)
    assert (sim.running("cut"), sim.running("plain")) == (0, 1)
    assert cause in sim.reason("cut")
    assert sim.start(geometries()).running("cut") == 1
    sim.delete(ConfigMap, GEOMETRIES).start(user("late", 24000))
    assert (sim.running("cut"), sim.running("late")) == (1, 0)


def test_a_malformed_section_is_reported_and_leaves_the_other_in_use():
    sim = simulate(geometries(vnpus=[{}]), ONE_CARD, user("p", 5), config=sharing())
    (event,) = sim.events(GEOMETRIES)
    assert "vnpus.configs[0]: Object missing required field `commonWord`" in event.message
    assert sim.running("p") == 1


def test_a_new_configuration_may_name_another_configmap():
    sim = simulate(geometries(name="gpu/mine"), ONE_CARD, user("p", 5), config=sharing())
    assert sim.started("p") == NEVER
    named = sharing(KnownGeometriesCMName="mine", KnownGeometriesCMNamespace="gpu")
    sim.scheduler.configure(parse_config(named))
    assert sim.start(pod("other")).running("p") == 1


def test_only_pods_with_all_labels_of_one_rule_are_kept_apart():
    rules = [TRAINING | {"team": "a"}, {"solo": True}]
    labels = [rules[0], rules[0], TRAINING, {"solo": "true"}, rules[0]]
    pods = [user(f"p{n}", 5, labels=each, at=n) for n, each in enumerate(labels)]
    sim = simulate(PLAIN, pods, config=sharing(GPUExclusiveRules=rules))
    assert [sim.gpus(f"p{n}") for n in range(5)] == [{1}, {0}, {1}, {1}, set()]
    assert "gpuexclusiverules" in sim.reason("p4")


def test_members_of_a_gang_may_differ_only_in_the_labels_of_a_rule():
    group, *members = gang("g", 4, resources=vgpu(5))
    for each in members[2:]:
        each["metadata"]["labels"] = TRAINING
    sim = simulate(PLAIN, group, members, config=sharing(GPUExclusiveRules=[TRAINING]))
    assert sim.gpus("g-2") | sim.gpus("g-3") == {0, 1}


def test_preemption_evicts_only_the_pod_that_a_rule_excludes():
    low = [user("ruled", 5, priority=1, labels=TRAINING), user("free", 5, priority=1)]
    high = user("high", 5, priority=9, labels=TRAINING, at=5)
    ruled = sharing("allocate, preempt", GPUExclusiveRules=[TRAINING])
    sim = simulate(geometries(), ONE_CARD, low, high, config=ruled)
    assert (sim.evicted(), sim.running("high")) == (["ruled"], 1)


def test_a_rule_covers_pods_that_ran_before_it_and_follows_their_labels():
    sim = cluster(geometries(), ONE_CARD, config=sharing()).start(user("a", 5, labels=TRAINING))
    sim.scheduler.configure(parse_config(sharing(GPUExclusiveRules=[TRAINING])))
    assert sim.start(user("b", 5, labels=TRAINING)).running("b") == 0
    assert sim.restart_scheduler().run_for(1).running("b") == 0
    assert sim.patch(Pod, "a", {"metadata": {"labels": None}}).run_for(1).running("b") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"GPUExclusiveRules": TRAINING}, "expected a list of maps"),
        ({"GPUExclusiveRules": [{}]}, "at least one label"),
        ({"GPUExclusiveRules": [{"a": ["b"]}]}, "a: expected a string"),
        ({"KnownGeometriesCMName": "a/b"}, "not a valid name"),
        ({"AscendMindClusterVNPUEnable": True}, "MindCluster is not supported"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(sharing(**arguments))


def test_the_checker_notices_an_instance_that_is_given_twice(monkeypatch):
    monkeypatch.setattr(mig, "free_instances", lambda geometries, taken: geometries)
    with pytest.raises(ViolationError, match="MIG instances of card A overlap"):
        simulate(geometries(), ONE_CARD, user("a", 5), user("b", 5), config=sharing())


def test_the_checker_notices_a_broken_rule(monkeypatch):
    count = CardTable.count
    monkeypatch.setattr(CardTable, "count", lambda *arguments: count(*arguments[:4]))
    pods = [user(name, 5, labels=TRAINING) for name in "ab"]
    with pytest.raises(ViolationError, match="against an exclusive rule"):
        simulate(PLAIN, pods, config=sharing(GPUExclusiveRules=[TRAINING]))

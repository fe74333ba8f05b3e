"""Ascend vNPU: what a container gets, on which chip, and what the device plugin is told."""

import json

import pytest

from lahar.api.core import Node
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.scheduler.allocators.ascend import chips
from lahar.scheduler.framework.config import parse_config
from lahar.scheduler.framework.violation import ViolationError
from lahar.sim.inputs.timeline import EPOCH
from tests.builders import cluster, job, node, pod, queue, simulate
from tests.shared_devices import CHIP, CHIPS, chip, chip_node, geometries, npu, sharing, vnpu

ALLOCATED = "hami.io/Ascend310P-devices-allocated"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}
ONE_CHIP, TWO_CHIPS = chip_node("n1", "A"), chip_node("n1", "A", "B")


def user(name, memory=0, chips=1, cores=0, **options):
    return pod(name, resources=npu(memory, chips, cores), **options)


def containers(name, *memories):
    made = pod(name)
    made["spec"]["containers"] = [
        {"name": f"c{number}", "image": "work", "resources": {"limits": npu(memory)}}
        for number, memory in enumerate(memories)
    ]
    return made


def marks(sim, name):
    return sim.get(Pod, name).metadata.annotations


@pytest.mark.parametrize(
    ("asked", "given", "reason"),
    [
        ({"memory": 1}, "A,Ascend310P,3072,0:;", ""),
        ({"memory": 3073, "cores": 2}, "A,Ascend310P,6144,2:;", ""),
        ({"memory": 24576}, "A,Ascend310P,21527,0:;", ""),
        ({"chips": 2}, "A,Ascend310P,21527,0:B,Ascend310P,21527,0:;", ""),
        ({"memory": 24577}, None, "above a chip's 24576"),
        ({"chips": 2, "memory": 5}, None, "must take each whole"),
        ({"chips": 3}, None, "too few healthy ascend chips"),
        ({"cores": 9}, None, "too few healthy ascend chips"),
    ],
)
def test_memory_is_rounded_up_to_a_template(asked, given, reason):
    sim = simulate(TWO_CHIPS, user("p", **asked), config=sharing())
    assert marks(sim, "p").get(ALLOCATED) == given
    assert reason in sim.reason("p")


def test_the_device_plugin_is_told_and_each_container_has_its_own_chip():
    host = chip_node("n1", "large", chip("small", devmem=4000))
    sim = simulate(host, containers("p", 5, 0), config=sharing())
    told, now = dict(marks(sim, "p")), str(int(sim.unix_now))
    assert json.loads(told[CHIP]) == [{"UUID": "small", "temp": "vir01"}, {"UUID": "large"}]
    given = "small,Ascend310P,3072,0:;large,Ascend310P,21527,0:;"
    assert told.items() >= {
        (ALLOCATED, given),
        ("hami.io/Ascend310P-devices-to-allocate", given),
        ("hami.io/vgpu-node", "n1"),
        ("hami.io/bind-phase", "allocating"),
        *((key, now) for key in ("predicate-time", "hami.io/vgpu-time", "hami.io/bind-time")),
    }


@pytest.mark.parametrize(
    ("registered", "first", "second", "shares"),
    [
        ({}, {"memory": 12288}, {"memory": 6144}, True),
        ({}, {"memory": 12288}, {"memory": 6145}, False),
        ({"count": 1}, {"memory": 5}, {"memory": 5}, False),
        ({}, {"memory": 5, "cores": 4}, {"memory": 5, "cores": 4}, True),
        ({}, {"memory": 5, "cores": 4}, {"memory": 5, "cores": 5}, False),
        ({"devmem": 30000}, {}, {"memory": 5}, False),
    ],
)
def test_what_can_share_a_chip(registered, first, second, shares):
    pods = [user("a", **first), user("b", at=1, **second)]
    sim = simulate(chip_node("n1", chip("A", **registered)), pods, config=sharing())
    assert (sim.running("a"), sim.running("b")) == (1, shares)


def test_an_unhealthy_chip_gets_no_pod():
    host = chip_node("n1", chip("A", health=False), "B")
    assert simulate(host, user("p"), config=sharing()).gpus("p") == {1}


@pytest.mark.parametrize(
    ("default", "own", "running"),
    [(False, None, 0), (False, "true", 2), (True, None, 2), (True, "false", 0)],
)
def test_hami_core_needs_its_node_and_takes_exact_amounts(default, own, running):
    host = chip_node("n1", "A", annotations=own and {"hami-vnpu-core": own})
    pods = [user(f"p{n}", 1000, cores=40, annotations=SOFT, at=n) for n in range(3)]
    described = geometries(vnpus={"hamiVnpuCore": default, "configs": [vnpu()]})
    sim = simulate(described, host, pods, config=sharing())
    assert len(sim.runs()) == running
    if running:
        assert json.loads(marks(sim, "p0")[CHIP]) == [{"UUID": "A", "memory": 1000, "core": 40}]


@pytest.mark.parametrize(("policy", "used"), [("binpack", 1), ("spread", 4)])
def test_the_policy_chooses_the_node_and_the_chip(policy, used):
    sim = simulate(
        [TWO_CHIPS, chip_node("n2", "C", "D"), [user(f"p{n}", 5, at=n) for n in range(4)]],
        config=sharing(SchedulePolicy=policy, ScheduleWeight=10),
    )
    assert len({marks(sim, f"p{n}")[ALLOCATED] for n in range(4)}) == used


def test_chips_of_a_910_come_from_the_network_that_has_most():
    listed = [chip(f"c{n}", custominfo={"NetworkID": net}) for n, net in enumerate([0, 1, 1])]
    host, described = (
        chip_node("n1", *listed, word="Ascend910B"),
        geometries(vnpus=[vnpu("Ascend910B")]),
    )
    asking = pod("p", resources=npu(chips=2, word="Ascend910B"))
    sim = simulate(host, asking, config=sharing())
    assert "ascend910b chips are not used" in sim.reason("p")
    assert sim.start(described).gpus("p") == {1, 2}


def test_chips_that_no_node_registers_stay_an_ordinary_resource():
    whole = {"huawei.com/Ascend910": 8}
    sim = simulate(node("n1", resources=whole), pod("p", resources=whole), config=sharing())
    assert sim.running("p") == 1


@pytest.mark.parametrize(("size", "running"), [(3, 3), (4, 0)])
def test_a_gang_starts_whole(size, running):
    wanting = job("j", pods=size, resources=npu(5000))
    sim = simulate(
        ONE_CHIP, wanting, config=sharing("enqueue, allocate", "proportion", "overcommit")
    )
    assert sim.running("j") == running


@pytest.mark.parametrize(("memory", "victims"), [(6144, 1), (12288, 2), (0, 3)])
def test_preemption_evicts_what_the_template_needs(memory, victims):
    low = [user(f"low{n}", 5000, priority=1) for n in range(3)]
    high = user("high", memory, priority=9, at=5)
    sim = simulate(ONE_CHIP, low, high, config=sharing("allocate, preempt"))
    assert (len(sim.evicted()), sim.running("high")) == (victims, 1)


def test_a_queue_reclaims_memory():
    queues = [queue(name, deserved={CHIP: 2, f"{CHIP}-memory": 12288}) for name in "ab"]
    sim = simulate(
        [ONE_CHIP, queues, job("greedy", pods=3, minimum=1, queue="a", resources=npu(5000))],
        job("owed", queue="b", resources=npu(5000), at=10),
        config=sharing("enqueue, allocate, reclaim", "capacity"),
    )
    assert (len(sim.evicted()), sim.running("owed")) == (1, 1)


def test_a_hold_lets_a_chip_drain():
    small = [user(f"s{n}", 5, priority=1, at=40 * n, run_for=100, limit=100) for n in range(6)]
    sim = simulate(ONE_CHIP, small, user("large", priority=9, at=50, run_for=9), config=sharing())
    assert sim.started("large") == 140


def test_a_queue_is_charged_the_rounded_memory():
    capped = queue("q", capability={f"{CHIP}-memory": 7000})
    wanting = job("j", pods=3, minimum=1, queue="q", resources=npu(5))
    sim = simulate(ONE_CHIP, capped, wanting, config=sharing("enqueue, allocate", "capacity"))
    assert sim.running("j") == 2
    assert f"{CHIP}-memory".lower() in sim.reason("j")


@pytest.mark.parametrize("restart", [False, True])
def test_a_running_pod_keeps_its_chip_through_edits(restart):
    sim = cluster(TWO_CHIPS, config=sharing()).start(user("old", 12288))
    sim.start(geometries(text="vnpus: 3")).start(user("new", 12288))
    assert "is invalid: vnpus" in sim.reason("new")
    sim.start(chip_node("n1", "B", "A")).start(user("third", 12288))
    if restart:
        sim.restart_scheduler()
    sim.start(geometries(vnpus=[vnpu(templates=[13000])]))
    assert [marks(sim, name).get(ALLOCATED) for name in ("old", "new", "third")] == [
        "A,Ascend310P,12288,0:;",
        "B,Ascend310P,13000,0:;",
        None,
    ]


def test_switching_it_on_counts_the_pods_that_run():
    old = user("old", node="n1", annotations={ALLOCATED: "B,Ascend310P,21527,0:;"})
    pods = [old, user("a", 12288), user("b", 12288)]
    sim = simulate(TWO_CHIPS, pods, config=sharing(AscendHAMiVNPUEnable=False))
    sim.scheduler.configure(parse_config(sharing()))
    sim.start(pod("other"))
    assert (sim.gpus("a"), sim.running("b")) == ({0}, 0)


@pytest.mark.parametrize(
    "text", ["[", "{}", '[{"id": "A", "count": -1}]', '[{"id":"A"},{"id":"A"}]']
)
def test_a_malformed_registration_costs_only_that_nodes_chips(text):
    broken = chip_node("n1", "A", annotations={CHIPS: text})
    sim = simulate(broken, chip_node("n2", "B"), user("p"), config=sharing())
    assert sim.node("p") == "n2"
    assert "its chips are not used" in sim.events("n1")[0].message


def test_a_pod_with_a_malformed_annotation_is_taken_to_use_a_chip():
    old = user("old", node="n1", annotations={ALLOCATED: "A,oops"})
    sim = simulate(ONE_CHIP, old, user("new", 5), config=sharing())
    assert sim.running("new") == 0
    assert any("is not id,type,memory,cores" in each.message for each in sim.events("old"))


def test_a_gang_waits_for_the_node_lock_and_leaves_it_released():
    lock = "hami.io/mutex.lock"
    host = chip_node("n1", "A", annotations={lock: f"{timestamp(EPOCH)},default,other"})
    sim = simulate(host, job("j", pods=2, resources=npu(5)), config=sharing(NodeLockEnable=True))
    assert (sim.started("j"), sim.running("j")) == (300, 2)
    assert lock not in sim.get(Node, "n1").metadata.annotations


def test_the_checker_notices_a_chip_that_is_given_twice(monkeypatch):
    monkeypatch.setattr(chips, "_has_room", lambda *arguments, **options: True)
    host = chip_node("n1", chip("A", devmem=30000), "B")
    with pytest.raises(ViolationError, match="chip A is given out twice"):
        simulate(host, user("a", 5), user("b"), config=sharing())

"""vGPU: what a container gets, on which card, and what the device plugin is told."""

import pytest

from lahar.api.core import Node
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.api.scheduling import Queue
from lahar.api.writes import Bind, Patch
from lahar.sim.apiserver.link import Link
from tests.builders import NEVER, cluster, config, gang, job, node, plugin, pod, queue, simulate

REGISTER = "volcano.sh/node-vgpu-register"


def vgpu_config(actions="enqueue, allocate", **arguments):
    arguments = {f"deviceshare.{k}": v for k, v in ({"VGPUEnable": True} | arguments).items()}
    first = ["priority", plugin("gang", enablePreemptable=False)]
    return config(actions, first, ["predicates", plugin("deviceshare", arguments)])


def card(uuid, *, slots=10, memory=16000, model="NVIDIA-A100", healthy="true", mode="hami-core"):
    return f"{uuid},{slots},{memory},{model},{healthy},{mode}:"


def vgpu_node(name, *cards, annotations=None):
    size = limits(number=100, memory=10**6, cores=1000)
    return node(name, resources=size, annotations={REGISTER: "".join(cards)} | (annotations or {}))


def limits(**amounts):
    return {f"volcano.sh/vgpu-{name.replace('_', '-')}": n for name, n in amounts.items()}


def user(name, *, annotations=None, at=None, **amounts):
    return pod(name, resources=limits(**amounts), annotations=annotations, at=at)


def containers(name, *asks):
    made = pod(name)
    made["spec"]["containers"] = [
        {"name": f"c{number}", "image": "work", "resources": {"limits": limits(**ask)}}
        for number, ask in enumerate(asks)
    ]
    return made


def ids(sim, name):
    return sim.get(Pod, name).metadata.annotations.get("volcano.sh/vgpu-ids-new")


TWO_CARDS = vgpu_node("n1", card("A"), card("B"))


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ({"memory": 3000}, "B,NVIDIA,3000,0:"),
        ({"number": 1}, "B,NVIDIA,16000,0:"),
        ({"number": 1, "memory": 1, "memory_percentage": 25}, "B,NVIDIA,4000,0:"),
        ({"number": 2, "memory": 500, "cores": 30}, "A,NVIDIA,500,30:B,NVIDIA,500,30:"),
        ({"number": 3, "memory": 500}, None),
        ({"memory": 16001}, None),
    ],
)
def test_a_container_gets_what_it_asks_of_each_card(asked, given):
    assert ids(simulate(TWO_CARDS, user("p", **asked), config=vgpu_config()), "p") == given


def test_the_device_plugin_is_told_container_by_container():
    both = containers("p", {"memory": 9000, "cores": 30}, {}, {"memory": 9000})
    sim = simulate(TWO_CARDS, both, config=vgpu_config())
    marks, now = sim.get(Pod, "p").metadata.annotations, str(int(sim.unix_now))
    assert {k.removeprefix("volcano.sh/"): v for k, v in marks.items() if k[0] == "v"} == {
        "vgpu-ids-new": "B,NVIDIA,9000,30:;A,NVIDIA,9000,0:",
        "devices-to-allocate": "B,NVIDIA,9000,30:;A,NVIDIA,9000,0:",
        "vgpu-node": "n1",
        "vgpu-time": now,
        "bind-time": now,
        "bind-phase": "allocating",
    }


def test_a_small_container_does_not_take_the_only_card_that_a_large_one_fits():
    cards = vgpu_node("n1", card("small", memory=4000), card("large"))
    sim = simulate(
        cards, containers("p", {"memory": 1000}, {"memory": 16000}), config=vgpu_config()
    )
    assert ids(sim, "p") == "small,NVIDIA,1000,0:;large,NVIDIA,16000,0:"


@pytest.mark.parametrize(
    ("first", "second", "slots", "shares"),
    [
        pytest.param({"cores": 60}, {"cores": 40}, 2, True, id="cores add up to 100"),
        pytest.param({"cores": 60}, {"cores": 41}, 2, False, id="and no further"),
        pytest.param({}, {"cores": 100}, 2, False, id="all cores need an unused card"),
        pytest.param({"cores": 100}, {}, 2, False, id="and leave it to nobody"),
        pytest.param({}, {}, 1, False, id="each takes a slot"),
        pytest.param({"memory": 15901}, {}, 2, False, id="memory adds up"),
    ],
)
def test_what_can_share_a_card(first, second, slots, shares):
    pods = [user("a", **{"memory": 100} | first), user("b", at=1, **{"memory": 100} | second)]
    sim = simulate(vgpu_node("n1", card("A", slots=slots)), pods, config=vgpu_config())
    assert (sim.running("a"), sim.running("b")) == (1, shares)


@pytest.mark.parametrize(
    ("marks", "chosen"),
    [
        pytest.param({}, {2}, id="never an unhealthy or a MIG card"),
        pytest.param({"nvidia.com/use-gputype": "h100, t4"}, {1}, id="type"),
        pytest.param({"nvidia.com/nouse-gputype": "V100,T4"}, {0}, id="not type"),
        pytest.param({"volcano.sh/vgpu-use-gpuuuid": "A,sick"}, {0}, id="uuid"),
        pytest.param({"volcano.sh/vgpu-nouse-gpuuuid": "C"}, {1}, id="not uuid"),
        pytest.param({"volcano.sh/vgpu-mode": "mig"}, set(), id="MIG needs geometries"),
    ],
)
def test_a_pod_gets_only_cards_that_suit_it(marks, chosen):
    cards = [card("A"), card("B", model="NVIDIA-T4"), card("C", model="NVIDIA-V100")]
    cards += [card("sick", healthy="false"), card("cut", mode="mig")]
    asking = user("p", memory=100, annotations=marks)
    assert simulate(vgpu_node("n1", *cards), asking, config=vgpu_config()).gpus("p") == chosen


@pytest.mark.parametrize(("policy", "cards"), [("binpack", 1), ("spread", 4)])
def test_the_policy_chooses_the_node_and_the_card(policy, cards):
    sim = simulate(
        [TWO_CARDS, vgpu_node("n2", card("C"), card("D"))],
        [user(f"p{n}", memory=4000, at=n) for n in range(4)],
        config=vgpu_config(SchedulePolicy=policy, ScheduleWeight=10),
    )
    assert len({ids(sim, f"p{n}") for n in range(4)} - {None}) == cards


@pytest.mark.parametrize(("pods", "running"), [(2, 2), (3, 0)])
def test_a_group_may_keep_to_one_pod_a_card(pods, running):
    marks = {"volcano.sh/vgpu-podgroup-policy": "spread"}
    group = gang("g", pods, resources=limits(memory=100), annotations=marks)
    sim = simulate(TWO_CARDS, group, config=vgpu_config(SchedulePolicy="binpack"))
    assert len({run.gpus[0] for run in sim.runs("g")}) == sim.running("g") == running


@pytest.mark.parametrize("text", ["A,10,16000:", card("A", memory="lots"), card("A") * 129])
def test_a_malformed_register_costs_only_that_node_its_cards(text):
    work = [
        user("p", memory=100),
        pod("plain", cpu=1, nodeSelector={"kubernetes.io/hostname": "bad"}),
    ]
    sim = simulate(vgpu_node("bad", text), TWO_CARDS, work, config=vgpu_config())
    assert (sim.node("p"), sim.node("plain")) == ("n1", "bad")
    assert [REGISTER in each.message for each in sim.events("bad")] == [True]


@pytest.mark.parametrize(
    ("text", "left", "events"), [("B,NVIDIA,9000,0:", {0}, 0), ("B,NVIDIA:", {1}, 1)]
)
def test_a_running_pod_keeps_a_card_even_if_its_annotation_is_malformed(text, left, events):
    marks = {"volcano.sh/vgpu-ids-new": text}
    old = pod("old", node="n1", resources=limits(memory=9000), annotations=marks)
    sim = simulate(TWO_CARDS, old, user("p", memory=9000), config=vgpu_config())
    assert (sim.gpus("p"), len(sim.events("old", "Invalid"))) == (left, events)


def test_preemption_clears_the_card_that_costs_least():
    sim = cluster(TWO_CARDS, config=vgpu_config("enqueue, allocate, preempt"))
    for name, memory in (("x", 7000), ("y", 7000), ("z", 9000)):
        sim.start(job(name, priority=1, resources=limits(memory=memory)))
    sim.submit(job("urgent", priority=9, resources=limits(memory=16000))).run()
    assert (sim.evicted(), sim.gpus("urgent")) == (["z-w-0"], {0})


def test_a_held_card_is_kept_while_the_other_is_used():
    sim = cluster(TWO_CARDS, config=vgpu_config())
    sim.start(job("soon", run_for=100, limit=100, resources=limits(memory=9000)))
    sim.start(job("long", run_for=900, limit=900, resources=limits(memory=9000)))
    sim.start(job("large", priority=9, resources=limits(memory=16000)))
    sim.submit([job(name, resources=limits(memory=7000)) for name in ("s1", "s2")]).run()
    assert (sim.started("large"), sim.gpus("s1"), sim.started("s2")) == (100, {0}, 901)


def test_each_bind_follows_its_own_taking_of_the_node_lock():
    order = []

    class Recording(Link):
        def carry_out(self, write, now):
            if type(write) is Bind or (type(write) is Patch and write.target.kind is Node):
                order.append(write.patch["metadata"]["annotations"] if type(write) is Patch else 1)
            super().carry_out(write, now)

    group = gang("g", 3, resources=limits(memory=100))
    sim = simulate(TWO_CARDS, group, config=vgpu_config(NodeLockEnable=True), link=Recording)
    assert order == [{"hamivgpu": timestamp(sim.unix_now)}, 1] * 3


@pytest.mark.parametrize(("age", "starts"), [(100, 200), (400, 0), (-9000, 300)])
def test_a_gang_waits_whole_until_a_stuck_lock_is_stale(age, starts):
    sim = cluster(config=vgpu_config(NodeLockEnable=True))
    stuck = vgpu_node("n2", card("B"), annotations={"hamivgpu": timestamp(sim.unix_now - age)})
    sim.submit(vgpu_node("n1", card("A")), stuck, gang("g", 2, resources=limits(number=1)))
    if sim.run(50).started("g") == NEVER:
        assert "node n2 is locked" in sim.reason("g")
    assert [run.start for run in sim.run().runs("g")] == [starts, starts]


def test_a_queue_is_shown_and_held_to_the_memory_that_is_granted():
    small, large = (
        vgpu_node("small", card("S", memory=8000)),
        vgpu_node("large", card("L0"), card("L1")),
    )
    team = queue("team", capability=limits(memory=14000))
    half = limits(number=1, memory_percentage=50, cores=10)
    pods = [pod(f"p{n}", resources=half, queue="team", at=n) for n in range(5)]
    text = vgpu_config().replace("- name: predicates", "- name: predicates\n  - name: capacity")
    sim = simulate(small, large, team, pods, config=text)
    assert [sim.node(f"p{n}") for n in range(5)] == ["large", "small", None, None, None]
    allocated = sim.get(Queue, "team").status.allocated
    assert allocated | limits(memory="12000", cores="20") == allocated


def test_a_sidecar_gets_a_share_of_its_own():
    made = containers("p", {"number": 1, "memory": 9000})
    sidecar = {"name": "side", "image": "work", "restartPolicy": "Always"}
    made["spec"]["initContainers"] = [
        sidecar | {"resources": {"limits": limits(number=1, memory=8000)}}
    ]
    sim = simulate(vgpu_node("n1", card("A"), card("B")), made, config=vgpu_config())
    assert ids(sim, "p") == "B,NVIDIA,8000,0:;A,NVIDIA,9000,0:"


def test_memory_with_no_vgpu_number_gets_a_warning():
    sim = simulate(vgpu_node("n1", card("A")), user("p", memory=1000), config=vgpu_config())
    assert "no volcano.sh/vgpu-number" in sim.events("p", "Invalid")[0].message


class TestCardsOfferedWholeToo:
    SHARE = {"volcano.sh/gpu-memory": 6000}
    CONFIG = vgpu_config("enqueue, allocate, preempt", GPUSharingEnable=True)

    def node(self, **options):
        cards = {"volcano.sh/gpu-number": 4, "volcano.sh/gpu-memory": 64000}
        return node("n1", gpus=4, resources=cards, **options)

    @pytest.mark.parametrize(("gpus", "start"), [(3, 5), (4, 100)])
    def test_a_shared_card_is_not_given_out_whole(self, gpus, start):
        pods = pod("share", resources=self.SHARE, run_for=100), pod("whole", gpus=gpus, at=5)
        assert simulate(self.node(), pods, config=self.CONFIG).started("whole") == start

    def test_only_cards_that_are_not_taken_whole_are_shared(self):
        shares = job("shares", pods=8, minimum=1, resources=self.SHARE, at=5)
        sim = simulate(self.node(), pod("whole", gpus=3), shares, config=self.CONFIG)
        assert sim.running("shares") == 2

    def test_preemption_frees_a_card_for_the_other_way(self):
        pods = (
            pod("share", resources=self.SHARE, priority=1),
            pod("whole", gpus=4, priority=9, at=5),
        )
        sim = simulate(self.node(), pods, config=self.CONFIG)
        assert (sim.evicted(), sim.started("whole")) == (["share"], 35)

    def test_a_card_that_is_kept_for_a_share_is_not_shared_while_it_is_still_taken_whole(self):
        pods = (
            pod("whole", gpus=4, priority=1),
            pod("urgent", resources=self.SHARE, priority=9, at=5),
            pod("later", resources=self.SHARE, priority=1, at=10),
        )
        assert simulate(self.node(), pods, config=self.CONFIG).started("later") == 35

    def test_a_node_with_cards_enough_for_both_gives_out_both(self):
        both = self.node(labels={"nvidia.com/gpu.count": "8"})
        pods = pod("share", resources=self.SHARE), pod("whole", gpus=4, at=5)
        assert simulate(both, pods, config=self.CONFIG).started("whole") == 5

    def test_pods_that_are_bound_together_get_rising_stamps(self):
        sim = simulate(self.node(), gang("g", 3, resources=self.SHARE), config=self.CONFIG)
        marks = [sim.get(Pod, f"g-{n}").metadata.annotations for n in range(3)]
        stamps = [int(each["volcano.sh/predicate-time"]) for each in marks]
        assert stamps == sorted(set(stamps))

import pytest

from lahar.api.pod import Pod
from lahar.api.writes import Evict, Failure, Refusal
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config
from lahar.sim.apiserver.link import Link
from tests.builders import (
    cluster,
    config,
    job,
    manifest,
    node,
    nodes,
    plugin,
    pod,
    priority_class,
    simulate,
)

LOOSE_GANG = plugin("gang", enablePreemptable=False)
PREEMPT = config("enqueue, allocate, preempt", ["priority", LOOSE_GANG, "pdb", "cdp"], "predicates")
BY_GANG = config("enqueue, allocate, gangpreempt", "priority gang pdb", "predicates")
HOST = "kubernetes.io/hostname"


@pytest.mark.parametrize(
    ("pods", "evicted"),
    [
        pytest.param(1, [], id="free room is used first"),
        pytest.param(2, ["low-w-0"], id="the cheapest job goes first"),
        pytest.param(3, ["low-w-0", "mid-w-0"], id="a larger gang takes both"),
        pytest.param(4, [], id="a gang that cannot fit evicts nobody"),
    ],
)
def test_preemption_evicts_only_what_the_gang_needs(pods, evicted):
    sim = cluster(nodes(3, gpus=8), config=PREEMPT)
    sim.start(job("mid", gpus=8, priority=2), job("low", gpus=8, priority=1))
    sim.submit(job("urgent", pods=pods, gpus=8, priority=9))
    sim.run()
    assert sim.evicted() == evicted


def test_of_equal_victims_the_one_that_has_done_least_goes():
    victims = [pod(f"v{n}", gpus=1, priority=1, at=10 * n) for n in range(16)]
    urgent = job("urgent", gpus=1, priority=9, at=500)
    assert simulate(nodes(2, gpus=8), victims, urgent, config=PREEMPT).evicted() == ["v15"]


def test_one_large_victim_is_preferred_to_many_small_ones_on_a_large_cluster():
    small = [pod(f"s{n}", node=f"n{n // 8 + 1}", gpus=1, priority=1) for n in range(72)]
    large = pod("large", node="n10", gpus=8, priority=1)
    urgent = job("urgent", pods=6, gpus=1, priority=9, at=5)
    assert simulate(nodes(10, gpus=8), small, large, urgent, config=PREEMPT).evicted() == ["large"]


def test_a_gang_action_takes_a_gang_whole():
    sim = cluster(nodes(4, gpus=8), config=BY_GANG)
    sim.start(job("victim", pods=4, gpus=8, priority=1))
    sim.start(job("urgent", gpus=8, priority=9))
    sim.run()
    assert (len(sim.evicted("victim")), sim.running("victim"), sim.running("urgent")) == (4, 0, 1)


def test_a_gang_action_may_be_told_to_break_no_gang():
    text = config("allocate, gangpreempt", "priority gang", gangpreempt={"allowWholeBundle": False})
    jobs = [job("victim", pods=2, gpus=4, priority=1), job("urgent", gpus=8, priority=9, at=5)]
    sim = simulate(node("n1", gpus=8), jobs, config=text)
    assert sim.evicted() == []
    assert "allowwholebundle" in sim.reason("urgent")


def test_drf_in_a_later_tier_decides_between_equals_and_never_against_priority():
    text = config("allocate, preempt", ["priority", LOOSE_GANG], "drf predicates")
    hog = job("hog", pods=8, minimum=1, gpus=1, priority=5)
    jobs = [hog, job("humble", gpus=1, priority=1, at=5), job("peer", gpus=2, priority=5, at=9)]
    sim = simulate(node("n1", gpus=8), jobs, config=text)
    assert [sim.running(name) for name in ("hog", "peer", "humble")] == [6, 1, 0]


def test_a_job_that_never_preempts_is_still_next():
    patient = manifest(
        "scheduling.k8s.io/v1", "PriorityClass", "patient", value=9, preemptionPolicy="Never"
    )
    jobs = [
        job("first", gpus=4, priority=1, run_for=100),
        job("large", gpus=8, priority="patient", at=5),
        job("small", gpus=4, priority=1, at=10),
    ]
    sim = simulate(node("n1", gpus=8), patient, jobs, config=PREEMPT)
    assert (sim.evicted(), sim.started("large"), sim.running("small")) == ([], 100, 0)


def test_a_victim_is_taken_when_its_cooldown_ends():
    young = job("young", gpus=8, priority=1)
    young["spec"]["tasks"][0]["template"]["metadata"] = {
        "labels": {"volcano.sh/cooldown-time": "5m"}
    }
    sim = simulate(
        node("n1", gpus=8), young, job("urgent", gpus=8, priority=9, at=5), config=PREEMPT
    )
    assert sim.started("urgent") == 300 + 30


def test_two_claimants_cannot_both_spend_one_disruption():
    selector = {"matchLabels": {"app": "db"}}
    budget = manifest(
        "policy/v1", "PodDisruptionBudget", "db", spec={"minAvailable": 3, "selector": selector}
    )
    guarded = [pod(f"db{n}", gpus=1, priority=1, labels={"app": "db"}) for n in range(4)]
    claimants = [pod(name, gpus=1, priority=9, at=5) for name in ("a", "b")]
    sim = simulate(node("n1", gpus=4), budget, guarded, claimants, config=PREEMPT)
    assert (len(sim.evicted()), sim.running("a"), sim.running("b")) == (1, 1, 0)


def test_a_pod_whose_anti_affinity_keeps_the_claimant_out_is_evicted():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "urgent"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    others = [pod(f"o{n}", cpu=1, priority=1) for n in range(12)]
    fussy = pod("fussy", cpu=1, priority=2, affinity=apart)
    urgent = pod("urgent", cpu=1, priority=9, labels={"app": "urgent"}, at=5)
    assert simulate(node("n1"), others, fussy, urgent, config=PREEMPT).evicted() == ["fussy"]


def test_the_pod_that_a_claimant_must_sit_beside_is_not_evicted_while_it_waits():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "cache"}}}
    beside = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    running = [
        pod("cache", gpus=4, priority=1, labels={"app": "cache"}),
        pod("other", gpus=4, priority=1),
    ]
    claimants = [
        pod("first", gpus=4, priority=9, affinity=beside, at=5),
        pod("second", gpus=4, priority=5, at=6),
    ]
    assert simulate(node("n1", gpus=8), running, claimants, config=PREEMPT).started("first") == 35


def test_a_skew_is_cured_by_evicting_from_the_crowded_domain():
    web = {"labels": {"app": "web"}, "cpu": 1}
    spread = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    objects = [
        [node("n1"), node("n2", taints=["k=v:NoSchedule"])],
        [pod("old", node="n1", priority=1, **web), pod("bystander", node="n1", cpu=1)],
        pod("new", priority=9, topologySpreadConstraints=[spread], at=5, **web),
    ]
    sim = simulate(*objects, config=PREEMPT)
    assert (sim.evicted(), sim.node("new")) == (["old"], "n1")


def test_room_that_the_claimant_does_not_need_stays_usable_while_victims_leave():
    jobs = [job("low", gpus=6, priority=1), job("urgent", gpus=5, priority=9, at=5)]
    sim = simulate(
        node("n1", gpus=8), jobs, job("small", gpus=2, priority=1, at=10), config=PREEMPT
    )
    assert (sim.started("small"), sim.started("urgent")) == (10, 35)


def test_a_victim_is_told_who_displaced_it():
    jobs = [job("low", gpus=8, priority=1), job("urgent", gpus=8, priority=9, at=5)]
    sim = simulate(node("n1", gpus=8), jobs, config=PREEMPT)
    (event,) = sim.events("low-w-0", "Evict")
    assert "preempt: it makes room for default/urgent, which has priority 9" in event.message


def test_freed_room_stays_the_claimants_across_a_restart():
    links = []

    def link(*arguments):
        links.append(Link(*arguments))
        return links[-1]

    quick = pod("quick", gpus=8, priority=1, terminationGracePeriodSeconds=1)
    slow = pod("slow", gpus=8, priority=1, terminationGracePeriodSeconds=100)
    text = PREEMPT + "configurations: [{name: allocate, arguments: {holds: false}}]"
    sim = cluster(nodes(2, gpus=8), quick, slow, config=text, link=link)
    patient = priority_class("patient", 20, preemptionPolicy="Never")
    rival = pod("rival", gpus=8, priority="patient", at=30)
    sim.submit(job("urgent", pods=2, gpus=8, priority=9, at=5), patient, rival)
    sim.run(20)
    assert sim.get(Pod, "urgent-w-0").status.nominated_node_name in ("n1", "n2")

    next(each for each in links if each.decider is sim.scheduler).connect(
        Scheduler(parse_config(text), validate=True)
    )
    sim.run(106)

    assert sim.started("urgent") == 105
    assert sim.started("rival") > 105


def test_a_stale_nomination_is_cleared():
    waiting = pod("p", gpus=8, status={"nominatedNodeName": "n1"})
    sim = simulate(node("n1", gpus=8), pod("load", node="n1", gpus=8), waiting, config=PREEMPT)
    assert sim.get(Pod, "p").status.nominated_node_name == ""


class Guarding(Link):
    """Its API server refuses to evict the pod `cheap`."""

    refusal = Refusal(Failure.DENIED, "a webhook says no")

    def carry_out(self, write, now):
        if isinstance(write, Evict) and write.target.name == "cheap":
            self.decider.settle(write, self.refusal, now)
            self.wake_at = now
        else:
            super().carry_out(write, now)


class Losing(Guarding):
    """The eviction is accepted, and the pod never goes."""

    refusal = None


@pytest.mark.parametrize(
    ("link", "start"),
    [pytest.param(Guarding, 35, id="refused"), pytest.param(Losing, 125, id="stuck")],
)
def test_another_victim_is_taken_when_the_first_does_not_go(link, start):
    victims = [pod("cheap", gpus=8, priority=1), pod("dear", gpus=8, priority=2)]
    urgent = pod("urgent", gpus=8, priority=9, at=5)
    sim = simulate(nodes(2, gpus=8), victims, urgent, config=PREEMPT, link=link, until=200)
    assert (sim.evicted(), sim.started("urgent")) == (["dear"], start)

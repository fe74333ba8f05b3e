import pytest

from lahar.api.kinds import decode
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.api.writes import Bind
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from tests.builders import (
    cluster,
    config,
    gang,
    job,
    node,
    nodes,
    pod,
    pod_group,
    queue,
    simulate,
    task,
)

ZONE = "topology.kubernetes.io/zone"


def rule(kind, key, app):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_a_gang_with_a_best_effort_member_that_cannot_go_anywhere_binds_nothing():
    stranded = task("monitor", nodeSelector={"no": "where"})
    sim = simulate(node("n1"), job("j", task("w", 2, cpu=1), stranded))
    assert sim.running("j") == 0


def test_best_effort_pods_need_the_backfill_action():
    sim = simulate(node("n1"), pod("p"), config=config("enqueue, allocate"))
    assert sim.running("p") == 0
    assert "backfill" in sim.reason("p")


def test_without_the_gang_plugin_pods_start_one_by_one():
    sim = simulate(node("n1", cpu=2), gang("g", 4, cpu=1), config=config("allocate", "predicates"))
    assert sim.running("g") == 2


def test_a_gang_that_needs_some_of_its_pods_takes_those_that_fit():
    tasks = [task("large", 2, minimum=2, cpu=8), task("small", 2, minimum=2, cpu=1)]
    sim = simulate(node("n1", cpu=8), pod("load", node="n1", cpu=5), job("j", *tasks, minimum=2))
    assert {run.pod for run in sim.runs("j")} == {"default/j-small-0", "default/j-small-1"}


def test_a_gang_of_three_sizes_finds_the_one_way_to_pack_it():
    tasks = [task("a", 2, cpu=3), task("b", 2, cpu=4), task("c", 2, cpu=5)]
    sim = simulate(node("n1", cpu=6), node("n2", cpu=9), node("n3", cpu=9), job("j", *tasks))
    assert sim.node("j-a-0") == sim.node("j-a-1") == "n1"
    assert sim.running("j") == 6


def test_a_large_gang_leaves_the_only_gpu_node_to_the_member_that_needs_it():
    tasks = [task("loader", 80, cpu=1), task("trainer", cpu=60, gpus=1)]
    sim = simulate(node("gpu", cpu=64, gpus=1), nodes(10, cpu=8), job("j", *tasks))
    assert sim.running("j") == 81


def test_a_gang_that_must_share_a_zone_takes_the_zone_that_holds_it():
    machines = [
        node("roomy", cpu=100, gpus=2, labels={ZONE: "a"}),
        *nodes(3, cpu=4, gpus=1, labels={ZONE: "b"}),
    ]
    together = rule("podAffinity", ZONE, "j")
    member = task("w", 3, cpu=1, gpus=1, labels={"app": "j"}, affinity=together)
    assert simulate(machines, job("j", member)).nodes("j") == {"n1", "n2", "n3"}


def test_a_member_waits_for_the_one_that_it_must_sit_beside():
    follower = task("a", 2, cpu=2, affinity=rule("podAffinity", "kubernetes.io/hostname", "lead"))
    leader = task("b", cpu=1, labels={"app": "lead"})
    machines = [node("n1", cpu=4), node("n2", cpu=16), pod("load", node="n2", cpu=11)]
    assert simulate(machines, job("j", follower, leader)).nodes("j") == {"n2"}


def test_ties_go_by_name_whatever_order_the_nodes_came_in():
    assert simulate(node("b"), node("a"), node("c"), pod("p", cpu=1)).node("p") == "a"


def test_an_older_job_keeps_its_place_while_its_pods_are_created():
    sim = simulate(node("n1", gpus=8), job("older", gpus=8), pod("younger", gpus=8))
    assert (sim.running("older"), sim.running("younger")) == (1, 0)


def test_a_lone_pod_is_bound_before_its_group_exists():
    scheduler = Scheduler(parse_config(DEFAULT_CONFIG), validate=True)
    lone = pod("default/p", cpu=1)
    lone["metadata"]["uid"] = "1"
    for manifest in (node("n1"), queue("default"), lone):
        scheduler.observe(decode(manifest), 0)
    writes = scheduler.step(0).writes
    assert [write.node for write in writes if isinstance(write, Bind)] == ["n1"]
    assert not any(write.target.kind is PodGroup for write in writes)

    scheduler.forget(decode(lone), 1)
    scheduler.step(1)
    assert scheduler.stats().jobs == []


def test_other_schedulers_pods_take_room():
    other = pod("other", node="n1", gpus=8, schedulerName="default-scheduler", run_for=50)
    assert simulate(node("n1", gpus=8), other, job("j", gpus=1)).started("j") == 50


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"schedulingGates": [{"name": "example.com/wait"}]}, "scheduling gate example.com/wait"),
        (
            {"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]},
            "resourceclaim default/c",
        ),
    ],
)
def test_a_pod_that_must_not_be_bound_waits_with_that_reason(spec, reason):
    sim = simulate(node("n1"), pod("p", cpu=1, **spec), pod("q", cpu=1))
    assert (sim.running("p"), sim.running("q")) == (0, 1)
    assert reason in sim.reason("p")


class TestHalfBoundGang:
    def objects(self, **blocker):
        return [
            nodes(2, gpus=8),
            pod_group("g", 2, status={"phase": "Inqueue"}),
            pod("g-0", group="g", node="n1", gpus=8),
            pod("g-1", group="g", gpus=8),
            pod("rival", gpus=8, **blocker),
        ]

    def test_is_completed_before_a_more_important_job_takes_its_room(self):
        sim = simulate(self.objects(priority=9))
        assert (sim.running("g"), sim.running("rival")) == (2, 0)

    def test_is_released_after_two_minutes_if_it_cannot_be(self):
        sim = simulate(self.objects(node="n2"))
        assert sim.evicted() == ["g-0"]
        assert sim.finished("g-0") == 120 + 30


def test_statuses_follow_a_gang_from_waiting_to_running():
    sim = cluster(node("n1", gpus=8), pod("load", node="n1", gpus=4, run_for=100))
    sim.submit(gang("g", 2, gpus=4))
    sim.run(50)
    status = sim.get(PodGroup, "g").status
    assert (status.phase, status.conditions[-1].type) == ("Inqueue", "Unschedulable")
    assert sim.get(Pod, "g-1").status.condition("PodScheduled").reason == "Unschedulable"

    sim.run(150)
    status = sim.get(PodGroup, "g").status
    assert (status.phase, status.running, status.conditions[-1].type) == ("Running", 2, "Scheduled")
    assert sim.get(Queue, "default").status.allocated["nvidia.com/gpu"] == "8"
    assert len(sim.events("g-0", "Scheduled")) == 1


def test_a_malformed_time_limit_gets_an_event_and_the_pod_still_runs():
    sim = cluster(node("n1"))
    sim.start(pod("p", cpu=1, schedulingGates=[{"name": "g"}]))
    marks = {"annotations": {"lahar.dev/time-limit": "a while"}}
    sim.patch(Pod, "p", {"metadata": marks, "spec": {"schedulingGates": None}})
    sim.run()
    assert sim.running("p") == 1
    assert "not a duration" in sim.events("p", "Invalid")[0].message

"""Reservations: who may use their nodes and when, which nodes they take, and their status."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.reservation import Reservation
from lahar.api.scheduling import Queue
from tests.builders import (
    GPU,
    NEVER,
    amounts,
    cluster,
    config,
    job,
    manifest,
    node,
    nodes,
    pod,
    queue,
    reservation,
    rules,
    simulate,
    task,
    workload,
)

HOUR = 3600
PROTECTED = {"volcano.sh/preemptable": "false"}
EVICTING = config(
    "enqueue, allocate, preempt, reclaim", "priority conformance", "predicates capacity"
)


def maintenance(**options):
    return reservation("r", **{"start": "10h", "duration": "3h"} | options)


def for_paper(gpus, **options):
    return maintenance(resources=amounts(gpus=gpus), queues=["paper"], **options)


def status(sim, name="r"):
    return sim.get(Reservation, name).status


def stored_anyway(made):
    made["metadata"] |= {
        "uid": made["metadata"]["name"],
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    return made


class TestWhoMayUseTheNodes:
    @pytest.mark.parametrize(("limit", "start"), [("10h", 0), ("10h1s", 13 * HOUR)])
    def test_a_limit_must_end_by_the_start(self, limit, start):
        sim = simulate(node("n1", gpus=8), maintenance(), job("a", gpus=8, limit=limit, run_for=60))
        assert sim.started("a") == start

    def test_a_short_job_passes_an_equal_one_with_a_long_limit_or_none(self):
        limits = {"long": "20h", "endless": None, "short": "1h"}
        jobs = [job(name, gpus=8, limit=limit, run_for=60) for name, limit in limits.items()]
        sim = simulate(node("n1", gpus=8), maintenance(), jobs)
        assert [sim.started(name) for name in limits] == [13 * HOUR, 13 * HOUR + 60, 0]

    def test_a_queues_default_limit_counts(self):
        short = queue("short", annotations=rules(default_time_limit="1h"))
        sim = simulate(
            node("n1", gpus=8), maintenance(), short, job("a", gpus=8, queue="short"), until=5
        )
        assert sim.started("a") == 0

    def test_a_service_is_kept_off_from_the_notice(self):
        web = workload("Deployment", "web", gpus=1, at="7h")
        sim = simulate(node("n1", gpus=8), maintenance(notice="4h"), web, until="14h")
        assert [run.start for run in sim.runs()] == [13 * HOUR]

    def test_a_childs_job_uses_its_parents_reservation_and_others_do_not(self):
        teams = [queue("paper"), queue("child", parent="paper")]
        jobs = [job(name, gpus=4, queue=name, at="11h") for name in ("default", "child")]
        sim = simulate(node("n1", gpus=8), teams, for_paper(8), jobs, until="14h")
        assert (sim.started("child"), sim.started("default")) == (11 * HOUR, 13 * HOUR)

    def test_its_queue_fills_the_reserved_nodes_before_others(self):
        train = job("train", pods=3, gpus=4, queue="paper", at="10h")
        only = maintenance(selector={"kubernetes.io/hostname": "n3"}, queues=["paper"])
        sim = simulate(nodes(3, gpus=8), queue("paper"), only, train, until="11h")
        assert [run.node for run in sim.runs()].count("n3") == 2

    @pytest.mark.parametrize("shares", ["capacity", "proportion"])
    def test_guarantees_of_other_queues_do_not_keep_its_queue_out(self, shares):
        sure = queue("sure", deserved=amounts(gpus=16), guarantee=amounts(gpus=16))
        train = job("train", gpus=8, queue="paper", at="10h")
        conf = config("enqueue, allocate", "gang", f"overcommit predicates {shares}")
        sim = simulate(
            nodes(2, gpus=8), sure, queue("paper"), for_paper(8), train, config=conf, until="11h"
        )
        assert sim.started("train") == 10 * HOUR

    def test_a_capability_still_limits_its_queue(self):
        paper = queue("paper", capability=amounts(gpus=4))
        train = job("train", gpus=8, queue="paper", at="10h")
        assert simulate(node("n1", gpus=8), paper, for_paper(8), train).started("train") == NEVER

    def test_what_its_queue_uses_there_counts_against_no_share(self):
        teams = [queue(name, deserved=amounts(gpus=8)) for name in ("paper", "other")]
        sim = cluster(nodes(3, gpus=8), teams, for_paper(8, start=0), config=EVICTING)
        sim.start(job("reserved", gpus=8, queue="paper"))
        sim.start(job("o1", gpus=8, queue="other")).start(job("o2", gpus=8, queue="other"))
        sim.submit(job("own-share", gpus=8, queue="paper")).run_for(60)
        assert (sim.evicted(), sim.running("own-share")) == (["o2-w-0"], 1)

    def test_deleting_or_shortening_it_opens_the_nodes(self):
        sim = cluster(node("n1", gpus=8), maintenance(start=0), job("a", gpus=4)).run(100)
        sim.patch(Reservation, "r", {"spec": {"duration": "200s"}}).run(300)
        sim.submit(reservation("next", start=300, duration="1h"), job("b", gpus=4)).run(400)
        sim.delete(Reservation, "next").run(500)
        assert (sim.started("a"), sim.started("b")) == (200, 400)

    def test_a_node_that_gets_the_label_later_joins_it(self):
        sim = cluster(node("n1", gpus=8), maintenance(start=0, selector={"rack": "r3"})).run(10)
        assert status(sim).message == "it selects no node"
        sim.patch(Node, "n1", {"metadata": {"labels": {"rack": "r3"}}}).start(job("a", gpus=1))
        assert (sim.running("a"), status(sim).nodes, status(sim).message) == (0, ("n1",), "")


class TestShares:
    GANGS = config("enqueue, allocate, gangreclaim", "priority gang", "predicates capacity")

    def teams(self, **other):
        return [queue("paper", deserved=amounts(gpus=8)), queue("other", **other)]

    @pytest.mark.parametrize("shares", ["capacity", "proportion"])
    @pytest.mark.parametrize(("pods", "running"), [(3, 3), (4, 0)])
    def test_only_the_pods_outside_count_against_a_guarantee(self, shares, pods, running):
        teams = self.teams(deserved=amounts(gpus=8), guarantee=amounts(gpus=8))
        conf = config("enqueue, allocate", "gang", f"predicates {shares}")
        sim = cluster(nodes(4, gpus=8), teams, for_paper(16, start=0), config=conf).run(1)
        assert sim.start(job("a", pods=pods, gpus=8, queue="paper")).running("a") == running

    @pytest.mark.parametrize(("pods", "evicted"), [(3, 1), (4, 0)])
    def test_a_gang_reclaims_its_share_beside_the_reserved_nodes(self, pods, evicted):
        sim = cluster(nodes(4, gpus=8), self.teams(), for_paper(16, start=0), config=self.GANGS)
        sim.start([job(name, gpus=8, queue="other") for name in ("o1", "o2")])
        sim.submit(job("a", pods=pods, gpus=8, queue="paper")).run_for(100)
        assert (len(sim.evicted()), sim.running("a")) == (evicted, pods * evicted)

    def test_its_queue_reclaims_the_reserved_nodes_beyond_its_share(self):
        sim = cluster(nodes(3, gpus=8), self.teams(), config=self.GANGS)
        sim.start([job(f"o{n}", gpus=8, queue="other") for n in range(3)])
        sim.start(for_paper(16, start=1), job("a", pods=2, gpus=8, queue="paper")).run_for(100)
        assert sim.nodes("a") == set(status(sim).nodes)

    def test_its_queue_preempts_there_whatever_others_are_guaranteed(self):
        teams = self.teams(deserved=amounts(gpus=8), guarantee=amounts(gpus=8))
        sim = cluster(nodes(2, gpus=8), teams, for_paper(8, start=0), config=EVICTING)
        sim.start(job("low", gpus=8, queue="paper", priority=1))
        sim.submit(job("high", gpus=8, queue="paper", priority=9)).run_for(100)
        assert (sim.evicted(), sim.nodes("high")) == (["low-w-0"], {"n1"})

    def test_protected_work_counts_only_outside(self):
        paper = queue(
            "paper", deserved=amounts(gpus=8), annotations=rules(protected_may_borrow="false")
        )
        sim = cluster(nodes(4, gpus=8), paper, for_paper(16, start=0), config=self.GANGS)
        for name, pods in (("inside", 2), ("share", 1), ("beyond", 1)):
            sim.start(job(name, pods=pods, gpus=8, queue="paper", annotations=PROTECTED))
        assert [sim.running(name) for name in ("inside", "share", "beyond")] == [2, 1, 0]

    def test_a_share_by_label_counts_only_outside(self):
        paper = queue("paper", annotations=rules(deserved_by_node_label={"m": {"H": {GPU: 8}}}))
        models = nodes(2, gpus=8, labels={"m": "H"})
        sim = cluster(models, paper, for_paper(8, start=0), config=EVICTING)
        sim.start(job("other", gpus=8)).start(job("inside", gpus=8, queue="paper"))
        sim.submit(job("share", gpus=8, queue="paper")).run_for(100)
        assert (sim.evicted(), sim.running("share")) == (["other-w-0"], 1)


class TestHoldsAndPreemption:
    def waiting_for_the_end(self, **options):
        """The gang needs n1, which is reserved until 13h, and n2."""
        one = maintenance(selector={"kubernetes.io/hostname": "n1"}, **options)
        big = job("big", pods=2, gpus=8, limit="20h", priority=9)
        return cluster(nodes(2, gpus=8), queue("paper"), one, big)

    def test_a_gang_holds_for_the_end_of_the_window_and_lends_until_then(self):
        sim = self.waiting_for_the_end()
        sim.submit(job("short", gpus=8, limit="1h", run_for="1h", at="11h"))
        sim.submit(job("long", gpus=8, limit="9h", run_for="9h", at="750m")).run("14h")
        assert (sim.started("short"), sim.started("big")) == (11 * HOUR, 13 * HOUR)

    def test_such_a_hold_leaves_the_reserved_nodes_to_their_queue(self):
        sim = self.waiting_for_the_end(queues=["paper"])
        sim.submit(job("own", gpus=8, queue="paper", at="11h")).run("12h")
        assert sim.nodes("own") == {"n1"}

    def test_a_hold_avoids_nodes_that_close_before_they_are_free(self):
        closing = maintenance(selector={"kubernetes.io/hostname": "n1"})
        sim = cluster(nodes(2, gpus=8), closing)
        for name, limit in (("n1", "6h"), ("n2", "8h")):
            on = {"kubernetes.io/hostname": name}
            sim.start(job(f"on-{name}", gpus=4, limit=limit, run_for=limit, nodeSelector=on))
        sim.start(job("big", gpus=8, limit="5h", run_for="5h", priority=5))
        sim.submit(job("filler", gpus=4, limit="9h", run_for="9h")).run()
        assert (sim.node("filler"), sim.node("big")) == ("n1", "n2")
        assert sim.started("big") == pytest.approx(8 * HOUR, abs=5)

    def test_nobody_is_evicted_for_a_job_that_the_window_would_then_keep_out(self):
        sim = cluster(node("n1", gpus=8), maintenance(notice="1s"), config=EVICTING)
        sim.start(job("low", gpus=8, priority=1))
        sim.submit(job("urgent", gpus=8, priority=9, limit="1h", at=9 * HOUR - 10)).run("12h")
        assert sim.evicted() == []

    def test_the_estimate_and_the_reason_know_the_window(self):
        sim = simulate(node("n1", gpus=8), maintenance(), job("a", gpus=8), until=60)
        reason = sim.scheduler.reason(next(iter(sim.scheduler.cluster.jobs)), sim.unix_now)
        assert reason.startswith(
            "Reservation r keeps 1 of the nodes that it can use for maintenance"
        )
        assert "Estimated start: 2026-01-01T13:00:00Z" in reason


class TestChoiceOfNodes:
    def busy(self):
        """The work on n2 ends in time, and that on n1 and n3 does not."""
        sim = cluster(nodes(3, gpus=8), queue("paper"))
        for name, limit in (("n1", "20h"), ("n2", "5h"), ("n3", None)):
            on = {"kubernetes.io/hostname": name}
            sim.start(job(f"on-{name}", gpus=8, limit=limit, run_for=limit, nodeSelector=on))
        return sim

    def test_it_takes_the_nodes_whose_work_ends_in_time(self):
        now = status(self.busy().start(for_paper(8)))
        assert (now.phase, now.nodes, now.late_jobs) == ("Pending", ("n2",), ())

    def test_it_takes_whole_nodes_and_lists_the_late_jobs(self):
        now = status(self.busy().start(for_paper(9)))
        assert (now.nodes, now.late_jobs) == (("n1", "n2"), ("default/on-n1",))

    def test_it_swaps_a_late_node_for_one_that_comes_free(self):
        sim = self.busy().start(for_paper(16)).delete(Job, "on-n3").run_for(200)
        assert (status(sim).nodes, status(sim).late_jobs) == (("n2", "n3"), ())

    @pytest.mark.parametrize("when", ["1h", "11h"])
    @pytest.mark.parametrize("fault", ["cordon", "not ready", "deleted"])
    def test_it_replaces_a_node_that_fails(self, fault, when):
        sim = cluster(nodes(2, gpus=8), queue("paper"), for_paper(8)).run(when)
        assert status(sim).nodes == ("n1",)
        if fault == "deleted":
            sim.delete(Node, "n1")
        elif fault == "cordon":
            sim.patch(Node, "n1", {"spec": {"unschedulable": True}})
        else:
            sim.patch(
                Node, "n1", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
            )
        assert status(sim.run_for(1)).nodes == ("n2",)

    def test_it_says_what_it_lacks_when_no_node_can_replace_one(self):
        sim = cluster(nodes(2, gpus=8), queue("paper"), for_paper(16)).run(1)
        sim.delete(Node, "n1").run(2)
        assert status(sim).message == "it lacks 8 nvidia.com/gpu"
        assert [event.message for event in sim.events("r")] == ["it lacks 8 nvidia.com/gpu"]

    def test_maintenance_keeps_a_node_that_is_cordoned_for_it(self):
        sim = cluster(nodes(2, gpus=8), maintenance(resources=amounts(gpus=8))).run("9h")
        sim.patch(Node, "n1", {"spec": {"unschedulable": True}}).run("11h")
        assert (status(sim).phase, status(sim).nodes) == ("Active", ("n1",))

    def test_a_restart_keeps_the_nodes(self):
        sim = self.busy().start(for_paper(8)).run("9h")
        sim.delete(Job, "on-n1").run_for(100).restart_scheduler().run_for(100)
        assert status(sim).nodes == ("n2",)

    def test_it_makes_way_for_maintenance_of_its_node(self):
        sim = cluster(nodes(2, gpus=8), queue("paper"), for_paper(8)).run(1)
        sim.start(
            reservation("fix", start="9h", duration="2h", selector={"kubernetes.io/hostname": "n1"})
        )
        assert (status(sim).nodes, status(sim, "fix").nodes) == (("n2",), ("n1",))

    def test_of_late_nodes_it_takes_the_one_that_comes_free_first(self):
        sim = cluster(nodes(2, gpus=8), queue("paper")).start(job("week", gpus=8, limit="7d"))
        sim.start(job("soon", pods=2, gpus=4, limit="11h")).start(for_paper(8))
        assert status(sim).late_jobs == ("default/soon",)

    def test_with_evict_it_takes_a_node_that_it_can_empty(self):
        sim = cluster(nodes(2, gpus=8), queue("paper"))
        sim.start(job("safe", gpus=8, limit="11h", annotations=PROTECTED))
        sim.start(job("plain", gpus=8)).start(for_paper(8, evict=True))
        assert status(sim).late_jobs == ("default/plain",)

    @pytest.mark.parametrize(("request_", "taken"), [({"gpus": 1}, "n2"), ({"cpu": 1}, "n1")])
    def test_it_avoids_another_schedulers_pod_that_uses_the_resource(self, request_, taken):
        foreign = pod("f", node="n1", schedulerName="default-scheduler", **request_)
        sim = cluster(nodes(2, gpus=8), queue("paper"), foreign)
        on = {"kubernetes.io/hostname": "n2"}
        sim.start(job("a", pods=2, gpus=4, limit="1h", nodeSelector=on)).start(for_paper(8))
        assert status(sim).nodes == (taken,)

    def test_it_makes_way_for_a_younger_one_with_less_choice(self):
        sim = cluster(nodes(2, gpus=8), queue("paper"), for_paper(8)).run(1)
        only = {"selector": {"kubernetes.io/hostname": "n1"}, "resources": amounts(gpus=8)}
        sim.start(reservation("b", start="9h", duration="2h", **only))
        assert (status(sim).nodes, status(sim, "b").nodes) == (("n2",), ("n1",))

    def test_it_keeps_its_nodes_from_a_younger_one_if_it_has_no_others(self):
        sim = cluster(nodes(2, gpus=8), queue("paper"), for_paper(16)).run(1)
        only = {"selector": {"kubernetes.io/hostname": "n1"}, "resources": amounts(gpus=8)}
        sim.start(stored_anyway(reservation("z", start="9h", duration="2h", **only)))
        assert (status(sim).nodes, status(sim, "z").nodes) == (("n1", "n2"), ())

    def test_it_expires(self):
        now = status(simulate(node("n1"), maintenance(), until="14h"))
        assert (now.phase, now.nodes) == ("Expired", ("n1",))


class TestEvict:
    def test_a_gang_goes_whole_and_a_spare_pod_alone(self):
        one = maintenance(notice="1h", evict=True, selector={"kubernetes.io/hostname": "n1"})
        spread = {"pods": 2, "gpus": 3, "host_port": 80}
        jobs = [job("gang", **spread), job("elastic", minimum=1, **spread | {"host_port": 81})]
        sim = simulate(nodes(2, gpus=8), one, jobs, until="11h")
        assert (len(sim.evicted("gang")), len(sim.evicted("elastic"))) == (2, 1)
        assert sim.nodes("elastic") == {"n2"}

    def test_protection_is_final_and_its_own_queue_stays(self):
        jobs = [job("safe", gpus=1, annotations=PROTECTED), job("own", gpus=1, queue="paper")]
        evicting = for_paper(8, notice="1h", evict=True)
        sim = simulate(node("n1", gpus=8), queue("paper"), evicting, jobs, until="12h")
        assert (sim.evicted(), status(sim).late_jobs) == ([], ("default/safe",))

    def test_a_disruption_budget_only_slows_it_down(self):
        web = workload("Deployment", "web", gpus=2, spec={"replicas": 3})
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}
        budget = manifest("policy/v1", "PodDisruptionBudget", "b", spec=spec)
        one = maintenance(notice="1h", evict=True, selector={"kubernetes.io/hostname": "n1"})
        conf = config("enqueue, allocate", "gang pdb", "predicates")
        sim = cluster(node("n1", gpus=8), one, web, budget, config=conf).run(10)
        sim.submit(node("n2", gpus=8)).run("11h")
        assert len({run.end for run in sim.runs() if run.node == "n1"} - {None}) == 3

    def test_a_protected_pod_does_not_shield_the_rest_of_its_job(self):
        tasks = [
            task("safe", minimum=0, gpus=1, annotations=PROTECTED),
            task("w", 2, minimum=0, gpus=1),
        ]
        evicting = maintenance(notice="1h", evict=True)
        sim = simulate(node("n1", gpus=8), evicting, job("a", *tasks, minimum=1), until="11h")
        assert sim.evicted() == ["a-w-0", "a-w-1"]

    def test_a_pod_goes_when_its_protection_ends(self):
        slow = queue("slow", annotations=rules(min_run_time="11h"))
        sim = simulate(
            node("n1", gpus=8),
            slow,
            maintenance(notice="1h", evict=True),
            job("a", gpus=1, queue="slow"),
            until="12h",
        )
        assert 11 * HOUR <= sim.finished("a") <= 11 * HOUR + 90

    def test_a_scheduler_that_was_down_at_the_start_evicts_later(self):
        sim = cluster(node("n1", gpus=8), job("a", gpus=1)).run("1h")
        sim.submit(stored_anyway(maintenance(start="30m", evict=True))).restart_scheduler()
        assert sim.run_for(60).evicted() == ["a-w-0"]


class TestBadInput:
    @pytest.mark.parametrize(
        ("second", "message"),
        [
            (reservation("b", start="12h", duration="2h"), "overlaps reservation 'r', on node n1"),
            (
                reservation("b", start="9h", duration="2h", resources=amounts(gpus=1)),
                "not enough nodes for both",
            ),
            (reservation("b", start=0, duration="1h", at="1h"), "is in the past"),
            (reservation("b", start=0, duration="soon"), "spec.duration: 'soon' is not a duration"),
            (reservation("b", start=0, duration="0s"), "must be longer than 0"),
            (reservation("b", start=0, duration="1h", queues=["papre"]), "'papre' does not exist"),
            (
                reservation("b", start=0, duration="1h", resources=amounts(gpus=9)),
                "the selected nodes lack 1 nvidia.com/gpu",
            ),
        ],
    )
    def test_admission_refuses(self, second, message):
        with pytest.raises(InputError, match=message):
            simulate(maintenance(), second, node("n1", gpus=8))

    def test_it_says_that_its_queue_was_deleted(self):
        sim = cluster(node("n1", gpus=8), queue("paper"), for_paper(8)).run(1)
        sim.delete(Queue, "paper").run(200)
        assert status(sim).message.startswith("queue paper does not exist")
        assert [event.message for event in sim.events("r")] == [status(sim).message]

    def test_one_may_begin_as_another_ends(self):
        after = reservation("b", start="13h", duration="1h")
        sim = simulate(node("n1", gpus=8), maintenance(), after, job("a", gpus=1, run_for=1))
        assert sim.started("a") == 14 * HOUR

    @pytest.mark.parametrize(
        ("bad", "message"),
        [
            (reservation("z", start=0, duration="soon"), "is not a duration"),
            (reservation("z", start="11h", duration="1h"), "overlaps reservation r"),
            (reservation("z", start=-2 * HOUR, duration="1h"), "had passed when it was made"),
        ],
    )
    def test_one_that_was_stored_anyway_affects_only_itself(self, bad, message):
        work = [job("a", gpus=1, limit="1h"), job("b", gpus=1)]
        sim = simulate(node("n1", gpus=8), maintenance(), stored_anyway(bad), work, until="14h")
        assert (sim.started("a"), sim.started("b")) == (0, 13 * HOUR)
        assert [message in event.message for event in sim.events("z")] == [True]

"""The rules that an administrator sets on a queue."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.scheduling import PodGroup, Queue
from tests.builders import (
    GPU,
    NEVER,
    amounts,
    cluster,
    config,
    gang,
    job,
    node,
    nodes,
    pod_group,
    queue,
    rules,
    simulate,
    workload,
)

HOUR = 3600
PROTECTED = {"volcano.sh/preemptable": "false"}
RECLAIMING = config("enqueue, allocate, reclaim", "priority gang cdp", "predicates capacity")
PREEMPTING = config("enqueue, allocate, gangpreempt", "priority gang", "predicates")
IN_TEAM = {"scheduling.volcano.sh/queue-name": "team"}


def team(**stated):
    return queue("team", annotations=rules(**stated))


def by(user, name, **options):
    return job(name, queue="team", annotations=rules(user=user), **options)


def set_rules(sim, name, **stated):
    return sim.patch(Queue, name, {"metadata": {"annotations": rules(**stated)}})


class TestInheritance:
    @pytest.mark.parametrize(
        ("own", "runs"), [({}, 1), ({"per_user": {"jobs": 2}}, 2), ({"per_user": {}}, 3)]
    )
    def test_the_nearest_rule_wins(self, own, runs):
        tree = [
            queue("top", annotations=rules(per_user={"jobs": 1})),
            queue("middle", parent="top"),
            queue("team", parent="middle", annotations=rules(**own)),
        ]
        sim = simulate(node("n1", gpus=8), tree, [by("ann", f"j{n}", gpus=1) for n in range(3)])
        assert len(sim.runs()) == runs

    def test_a_rule_on_the_root_covers_every_queue(self):
        root = queue("root", annotations=rules(namespaces="other"))
        assert simulate(node("n1", gpus=8), root, job("a", gpus=1)).started("a") == NEVER

    def test_a_malformed_rule_that_was_stored_anyway_is_left_out_alone(self):
        sim = cluster(node("n1", gpus=8), team(per_user={"jobs": 1})).run(1)
        set_rules(sim, "team", min_run_time="30min").start(
            by("ann", "a", gpus=1), by("ann", "b", gpus=1)
        )
        assert (sim.running("a"), sim.running("b")) == (1, 0)
        assert "lahar.dev/min-run-time: '30min' is not a duration" in sim.events("team")[0].message

    @pytest.mark.parametrize(
        ("stated", "message"),
        [
            ({"min_run_time": "30min"}, "'30min' is not a duration"),
            ({"enforce_time_limit": "yes"}, "neither true nor false"),
            ({"per_user": "16"}, "expected JSON of the form"),
            ({"per_user": {"jobs": 1.5}}, "not a whole number"),
            ({"per_user": {"gpu": 1}}, "neither jobs nor a resource"),
            ({"namespaces": "Vision"}, "not the name of a namespace"),
            ({"namespaces": ""}, "expected namespaces"),
            ({"deserved_by_node_label": {"model": {"H100": 8}}}, "expected JSON of the form"),
            ({"guarantee_by_node_label": {"bad key": {"H100": {GPU: 8}}}}, "not a label key"),
            ({"default_time_limit": "2h", "max_time_limit": "1h"}, "is above lahar.dev/max-time"),
            ({"min_runtime": "1h"}, "did you mean lahar.dev/min-run-time"),
            ({"top": "first"}, "expected v1"),
        ],
    )
    def test_admission_refuses_a_malformed_rule(self, stated, message):
        with pytest.raises(InputError, match=message):
            simulate(team(**stated))


class TestPerUser:
    def test_users_of_one_namespace_are_capped_apart(self):
        jobs = [
            by(user, f"{user}{n}", gpus=2, run_for=100) for user in ("ann", "bob") for n in (1, 2)
        ]
        sim = simulate(node("n1", gpus=8), team(per_user={GPU: 2}), jobs)
        assert [sim.started(n) for n in ("ann1", "bob1", "ann2", "bob2")] == [0, 0, 100, 100]

    def test_the_reason_names_the_rule_and_the_user(self):
        sim = simulate(node("n1", gpus=8), team(per_user={GPU: 2}), by("ann", "a", gpus=4))
        assert sim.reason("a") == (
            "user ann may have 2 nvidia.com/gpu running in queue team (lahar.dev/per-user), "
            "and it alone needs more."
        )

    def test_an_elastic_job_stops_at_the_cap_and_counts_as_one_job(self):
        elastic = by("ann", "a", pods=5, minimum=1, gpus=1)
        sim = simulate(node("n1", gpus=8), team(per_user={GPU: 3, "jobs": 1}), elastic)
        assert sim.running("a") == 3

    def test_a_capped_job_neither_evicts_nor_holds(self):
        sim = cluster(node("n1", gpus=8), team(per_user={GPU: 6}), config=PREEMPTING)
        sim.start(by("ann", "first", gpus=2, priority=9), by("bob", "low", gpus=4, priority=1))
        sim.start(by("ann", "capped", gpus=6, priority=9))
        sim.start(by("bob", "small", gpus=2, priority=1)).run_for(100)
        assert (sim.evicted(), sim.running("small")) == ([], 1)

    def test_a_group_with_no_pods_is_not_admitted_above_the_cap(self):
        group = pod_group("g", queue="team", minResources=amounts(gpus=4))
        sim = simulate(node("n1", gpus=8), team(per_user={GPU: 2}), group)
        assert sim.get(PodGroup, "g").status.phase == "Pending"

    def test_the_cap_counts_what_ran_before_it_was_set_and_before_a_restart(self):
        sim = cluster(node("n1", gpus=8), team()).start(by("ann", "a", gpus=2))
        set_rules(sim, "team", per_user={GPU: 2}).start(by("ann", "b", gpus=2))
        assert sim.restart_scheduler().run(100).running("b") == 0
        assert set_rules(sim, "team", per_user={GPU: 4}).run(200).started("b") == 100


class TestTimeLimits:
    ENFORCED = team(default_time_limit="2h", max_time_limit="4h", enforce_time_limit="true")

    @pytest.mark.parametrize(("limit", "end"), [(None, 2), ("1h", 1), ("3h", 3)])
    def test_a_job_is_terminated_with_an_event_even_if_protected(self, limit, end):
        hog = job("hog", gpus=8, queue="team", limit=limit, annotations=PROTECTED)
        sim = simulate(node("n1", gpus=8), self.ENFORCED, hog)
        assert (sim.phase("hog"), sim.attempts("hog")) == ("Terminated", 1)
        assert sim.finished("hog") == pytest.approx(end * HOUR, abs=30)
        assert len(sim.events("hog", "TimeLimitExceeded")) == 1

    def test_a_limit_of_zero_on_the_pods_does_not_escape_the_maximum(self):
        hog = job("hog", gpus=8, queue="team", pod_annotations=rules(time_limit="0"))
        sim = simulate(node("n1", gpus=8), self.ENFORCED, hog)
        assert sim.finished("hog") == pytest.approx(4 * HOUR, abs=30)

    @pytest.mark.parametrize("kind", ["Deployment", "Job", "StatefulSet"])
    def test_other_workloads_do_not_run_again(self, kind):
        work = workload(kind, "w", gpus=1)
        work["spec"]["template"]["metadata"]["annotations"] = IN_TEAM
        sim = cluster(node("n1", gpus=8), self.ENFORCED, work).run("3h").restart_scheduler()
        [run] = sim.run("5h").runs()
        assert run.end == pytest.approx(2 * HOUR, abs=30)

    def test_a_gang_of_bare_pods_goes_whole(self):
        sim = simulate(nodes(2, gpus=8), self.ENFORCED, gang("g", 2, gpus=8, queue="team"))
        assert sim.evicted() == ["g-0", "g-1"]

    def test_an_edit_of_the_limit_moves_the_end_and_a_restart_does_not(self):
        sim = cluster(node("n1", gpus=8), self.ENFORCED, job("a", gpus=1, queue="team")).run("1h")
        sim.patch(Job, "a", {"metadata": {"annotations": rules(time_limit="3h")}}).run("150m")
        assert sim.restart_scheduler().run().finished("a") == pytest.approx(3 * HOUR, abs=30)

    def test_a_rule_that_is_set_later_ends_a_job_that_has_overrun(self):
        sim = cluster(node("n1", gpus=8), team(), job("a", gpus=1, queue="team", limit="1h"))
        assert sim.run("2h").running("a") == 1
        assert set_rules(sim, "team", enforce_time_limit="true").run_for(60).running("a") == 0

    def test_a_job_above_the_maximum_waits_with_that_reason(self):
        sim = simulate(
            node("n1", gpus=8), self.ENFORCED, job("a", gpus=1, queue="team", limit="5h")
        )
        assert "its time limit of 5h is above the 4h that queue team allows" in sim.reason("a")

    def test_a_deadline_replaces_the_default(self):
        work = job("a", gpus=1, queue="team", run_for="150m", activeDeadlineSeconds=3 * HOUR)
        assert simulate(node("n1", gpus=8), self.ENFORCED, work).phase("a") == "Completed"

    def test_a_deadline_above_the_maximum_is_refused_unless_a_limit_is_declared(self):
        long = {"gpus": 1, "queue": "team", "activeDeadlineSeconds": 5 * HOUR}
        jobs = [job("a", **long), job("b", limit="1h", **long)]
        sim = simulate(node("n1", gpus=8), self.ENFORCED, jobs, until=60)
        assert "its time limit of 5h is above the 4h" in sim.reason("a")
        assert sim.running("b") == 1

    def test_a_job_that_ends_in_time_leaves_no_timer(self):
        sim = simulate(node("n1", gpus=8), self.ENFORCED, job("a", gpus=1, queue="team", run_for=9))
        assert (sim.phase("a"), sim.now) == ("Completed", pytest.approx(9, abs=120))


@pytest.mark.parametrize("listed", ["vision", "a, vision", '["vision"]', "[a, vision]"])
def test_a_queue_takes_only_its_namespaces(listed):
    jobs = [job(f"{each}/j", gpus=1, queue="team") for each in ("vision", "speech")]
    sim = simulate(node("n1", gpus=8), team(namespaces=listed), jobs)
    assert (sim.running("vision/j"), sim.running("speech/j")) == (1, 0)
    assert "takes no jobs from namespace speech (lahar.dev/namespaces)" in sim.reason("speech/j")


def test_a_minimum_run_time_is_named_as_the_reason_and_outlasts_a_restart():
    sim = cluster(node("n1", gpus=8), team(min_run_time="30m"), config=PREEMPTING)
    sim.start(by("ann", "low", gpus=8, priority=1)).start(by("bob", "high", gpus=8, priority=9))
    assert "lets them run for 30m first (lahar.dev/min-run-time)" in sim.run(600).reason("high")
    assert sim.restart_scheduler().run("1h").started("high") == 1830


class TestProtectedWork:
    def strict(self, **spec):
        return queue("team", annotations=rules(protected_may_borrow="false"), **spec)

    @pytest.mark.parametrize("mark", [PROTECTED, {"volcano.sh/cooldown-time": "1d"}])
    def test_it_stays_within_the_share_while_other_work_borrows(self, mark):
        jobs = [job(name, gpus=8, queue="team", annotations=mark) for name in ("p1", "p2")]
        sim = cluster(nodes(3, gpus=8), self.strict(deserved=amounts(gpus=8)), config=RECLAIMING)
        sim.start(job("plain", gpus=8, queue="team")).start(jobs)
        assert [sim.running(name) for name in ("plain", "p1", "p2")] == [1, 1, 0]
        assert "lahar.dev/protected-may-borrow" in sim.reason("p2")
        assert sim.delete(Job, "p1").run_for(60).running("p2") == 1

    def test_children_with_no_share_stay_within_their_parents_together(self):
        tree = [self.strict(deserved=amounts(gpus=8)), *(queue(n, parent="team") for n in "ab")]
        sim = cluster(nodes(2, gpus=8), tree, config=RECLAIMING)
        for name in ("a1", "b1", "a2"):
            sim.start(job(name, gpus=4, queue=name[0], annotations=PROTECTED))
        assert [sim.running(name) for name in ("a1", "b1", "a2")] == [1, 1, 0]

    def test_under_proportion_the_share_is_by_weight(self):
        jobs = [job(f"p{n}", gpus=4, queue="team", annotations=PROTECTED) for n in range(4)]
        assert len(simulate(nodes(2, gpus=8), self.strict(weight=3), jobs).runs()) == 3


class TestSharesByLabel:
    H100 = {"nodeSelector": {"model": "H100"}}

    def models(self):
        return [
            nodes(2, each[0].lower(), gpus=8, labels={"model": each}) for each in ("H100", "A100")
        ]

    def owning(self, name, rule, gpus, **spec):
        return queue(name, annotations=rules(**{rule: {"model": {"H100": {GPU: gpus}}}}), **spec)

    def test_a_guarantee_is_kept_free_on_its_model(self):
        sure = self.owning("sure", "guarantee_by_node_label", 8)
        sim = cluster(self.models(), sure).start([job(f"j{n}", gpus=8) for n in range(4)])
        assert len(sim.runs()) == 3
        assert "on model=h100 is guaranteed to queue sure" in sim.reason("j3")
        assert sim.start(job("paper", gpus=8, queue="sure", **self.H100)).running("paper") == 1

    def test_a_cordoned_node_does_not_meet_the_guarantee(self):
        sim = cluster(self.models(), self.owning("sure", "guarantee_by_node_label", 8)).run(1)
        sim.patch(Node, "h2", {"spec": {"unschedulable": True}})
        assert sim.start(job("a", gpus=1, **self.H100)).running("a") == 0

    def test_children_share_their_parents_guarantee(self):
        tree = [self.owning("sure", "guarantee_by_node_label", 16), queue("child", parent="sure")]
        jobs = [job(name, gpus=8, queue=name, **self.H100) for name in ("default", "child")]
        sim = simulate(self.models(), tree, jobs)
        assert (sim.running("default"), sim.running("child")) == (0, 1)

    def test_a_queue_reclaims_its_model_from_one_that_states_none(self):
        teams = [
            queue("a", deserved=amounts(gpus=32)),
            self.owning("b", "deserved_by_node_label", 8),
        ]
        sim = cluster(self.models(), teams, config=RECLAIMING)
        sim.start([job(f"a{n}", gpus=8, queue="a", **self.H100) for n in (1, 2)])
        sim.submit([job(f"b{n}", gpus=8, queue="b", **self.H100) for n in (1, 2)]).run("2h")
        # Queue a is within its total, and does not take the node back.
        assert (len(sim.evicted()), sim.running("b1"), sim.running("b2")) == (1, 1, 0)

    def test_pods_within_the_share_of_their_model_are_not_reclaimed(self):
        teams = [
            queue("a", deserved=amounts(gpus=32)),
            self.owning("b", "deserved_by_node_label", 16),
        ]
        sim = cluster(self.models(), teams, config=RECLAIMING)
        sim.start(job("b1", pods=2, gpus=8, queue="b", **self.H100))
        sim.submit(job("a1", gpus=8, queue="a", **self.H100)).run(100)
        assert sim.evicted() == []
        assert "lahar.dev/deserved-by-node-label" in sim.reason("a1")

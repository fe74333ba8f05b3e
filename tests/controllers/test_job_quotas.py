"""Jobs whose pods a ResourceQuota or a missing PriorityClass keeps out."""

import random

import pytest

from lahar.api.core import ResourceQuota
from lahar.api.pod import Pod
from lahar.api.writes import Create
from tests.builders import cluster, job, manifest, node, pod, priority_class, task
from tests.controllers.support import Tap, phase, policy, restart, running, status, tap, warnings
from tests.controllers.test_faults import shaky


def quota(cpu, **spec):
    return manifest("v1", "ResourceQuota", "team", spec={"hard": {"requests.cpu": str(cpu)}} | spec)


def creations(sim):
    return [w.target.name for w in tap(sim).writes if type(w) is Create and w.target.kind is Pod]


class Sidecars(Tap):
    """A webhook adds a CPU to each pod, so that its template understates what it is charged."""

    def carry_out(self, write, now):
        if type(write) is Create and write.target.kind is Pod:
            sidecar = {"name": "proxy", "image": "proxy", "resources": {"limits": {"cpu": "1"}}}
            write.manifest["spec"]["containers"].append(sidecar)
        super().carry_out(write, now)


@pytest.mark.parametrize("crash", [False, True], ids=["steady", "restarted"])
def test_a_job_waits_with_no_pods_and_a_reason_and_starts_when_the_quota_frees(crash):
    sim = running(quota(5), job("a", pods=3, cpu=1, run_for="1h"))
    sim.start(job("b", pods=3, cpu=1)).run("50m")
    (restart(sim) if crash else sim).run("55m")
    state = status(sim, "b").state
    assert (state.phase, state.reason, state.blocked) == ("Pending", "ResourceQuotaExceeded", True)
    assert "ResourceQuota team is short of requests.cpu: the Job needs 3 more" in state.message
    assert creations(sim) == ["a-w-0", "a-w-1", "a-w-2"]

    sim.run("2h")
    assert (sim.started("b"), phase(sim, "b"), status(sim, "b").state.reason) == (
        3600,
        "Running",
        "",
    )


@pytest.mark.parametrize("change", ["raised", "deleted"])
def test_a_job_too_large_for_the_quota_keeps_no_other_out_and_follows_a_change(change):
    sim = running(quota(4), job("a", pods=6, cpu=1)).start(job("b", pods=4, cpu=1)).run(100)
    assert (sim.running("a"), sim.started("b")) == (0, 1)
    sim.submit(quota(10)) if change == "raised" else sim.delete(ResourceQuota, "team")
    assert sim.run(200).started("a") == 100


def test_freed_quota_goes_by_priority_and_then_by_age():
    sim = running(quota(1), job("first", cpu=1, run_for=100))
    for name, priority in (("z", 1), ("y", 1), ("x", 9)):
        sim.start(job(name, cpu=1, run_for=100, priority=priority))
    assert [sim.run().started(name) for name in "xzy"] == [100, 200, 300]


def test_optional_pods_take_only_what_is_left_and_follow_the_quota():
    elastic = job("a", task("worker", 8, minimum=2, cpu=1), task("chief", cpu=1))
    sim = running(quota(6), pod("other", cpu=1, run_for=100), elastic).run(50)
    assert creations(sim)[:3] == ["a-worker-0", "a-worker-1", "a-chief-0"]
    assert (sim.running("a"), len(creations(sim)), status(sim).state.blocked) == (5, 5, False)
    assert "task worker has fewer pods" in warnings(sim, "a", "ResourceQuotaExceeded")[0]
    assert sim.run(101).running("a") == 6


def test_quota_is_kept_for_a_task_that_depends_on_others():
    tasks = task("worker", 2, cpu=1, run_for=100), task("chief", cpu=2, depends_on=["worker"])
    sim = running(quota(4), job("a", *tasks), job("b", *tasks)).run(50)
    assert (sim.running("a"), sim.running("b")) == (3, 0)


def test_tasks_that_the_quota_holds_only_one_at_a_time_run_in_turn():
    tasks = task("x", cpu=3, run_for=100), task("y", cpu=3, run_for=100, depends_on=["x"])
    sim = running(quota(4), job("a", *tasks)).run()
    assert (phase(sim), sim.started("a-y-0")) == ("Completed", 100)


def test_a_quota_binds_only_the_pods_in_its_scope():
    term = {"scopeName": "PriorityClass", "operator": "In", "values": ["priority-9"]}
    scoped = quota(1, scopeSelector={"matchExpressions": [term]})
    sim = running(scoped, job("a", cpu=2, priority=9), job("b", cpu=2, priority=1)).run(10)
    assert (sim.running("a"), sim.running("b")) == (0, 1)


def test_a_gang_that_got_part_of_the_quota_gives_it_back_and_no_policy_fires():
    gang = job("a", pods=3, cpu=1, run_for=50, policies=[policy("PodEvicted", "TerminateJob")])
    objects = quota(7), pod("other", cpu=2, run_for="1h"), gang, job("b", cpu=3, run_for=50, at=60)
    sim = cluster(node("n1"), *objects, link=Sidecars).run(59)
    assert (sim.names(Pod), status(sim).state.reason) == (["other"], "ResourceQuotaExceeded")
    sim.run()
    assert (sim.started("b"), sim.started("a"), phase(sim)) == (60, 3600, "Completed")
    assert len(creations(sim)) == 7


def test_a_denial_that_the_quota_may_explain_never_terminates_a_job():
    objects = quota(2), pod("other", cpu=1, run_for="1h"), job("a", cpu=1, run_for=50)
    sim = cluster(node("n1"), *objects, link=Sidecars).run("50m")
    assert (phase(sim), status(sim).state.reason) == ("Pending", "FailedCreate")
    assert (phase(sim.run()), sim.started("a")) == ("Completed", 3600)


@pytest.mark.parametrize("seed", range(8))
def test_gangs_that_compete_for_a_quota_all_finish_through_faults(seed):
    rng = random.Random(seed)
    sizes = [rng.randint(2, 5) for _ in range(5)]
    policies = [policy("PodEvicted", "TerminateJob")]
    gangs = [
        job(f"j{n}", pods=size, cpu=1, run_for=40, policies=policies, at=rng.choice((1, 1, 30)))
        for n, size in enumerate(sizes)
    ]
    sim = shaky(seed, quota(6), gangs).run()
    assert [phase(sim, f"j{n}") for n in range(5)] == ["Completed"] * 5
    assert len(sim.runs()) == sum(sizes)


def test_a_long_line_costs_no_more_for_each_job_than_a_short_one():
    def writes(jobs):
        sim = running(quota(1), [job(f"j{n}", cpu=1, run_for=10) for n in range(jobs)]).run()
        assert phase(sim, f"j{jobs - 1}") == "Completed"
        return len(tap(sim).writes) / jobs

    assert writes(40) < writes(10) + 1


def test_a_missing_priority_class_is_named_and_awaited():
    sim = running(job("a", priority="hihg"), priority_class("hihg", 5, at="1h")).run("59m")
    state = status(sim).state
    assert (state.phase, state.reason) == ("Pending", "PriorityClassNotFound")
    assert state.message == "PriorityClass hihg, which task w names, does not exist"
    assert (creations(sim), sim.run("2h").started("a")) == ([], 3600)

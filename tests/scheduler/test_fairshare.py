"""The plugin fairshare."""

import json
import math
from pathlib import Path

import pytest

from lahar.api.errors import InputError
from lahar.scheduler.framework.config import parse_config
from tests.builders import amounts, cluster, config, job, manifest, node, plugin, queue, rules

HOUR = 3600


def fair(shares="capacity", **arguments):
    fairshare = plugin("fairshare", {f"fairshare.{key}": value for key, value in arguments.items()})
    shared = plugin(shares, enableHierarchy=shares == "capacity")
    return config("enqueue, allocate", "priority gang", [fairshare, "drf", "predicates", shared])


def hour(name, **options):
    return job(name, **{"gpus": 8, "run_for": "1h"} | options)


def order(sim):
    return [run.job for run in sorted(sim.run().runs(), key=lambda run: run.start)]


def saved(sim):
    return json.loads(sim.scheduler.saved_state.data(sim.unix_now)["fair-share.json"])


def test_use_grows_and_decays_as_volcano_counts_it():
    sim = cluster(node("n1", gpus=8), hour("a/j"), config=fair(halfLifeMinutes="60"))
    after_a_half_life = 8000 * 0.5 * HOUR / math.log(2)
    assert saved(sim.run("1h"))["queues"] == {"default": {"a": pytest.approx(after_a_half_life)}}
    assert saved(sim.run("3h"))["queues"]["default"]["a"] == pytest.approx(after_a_half_life / 4)


def test_namespaces_with_no_past_take_turns_within_one_instant():
    jobs = [job(f"{each}/j{n}", gpus=1) for each in "ab" for n in range(8)]
    sim = cluster(node("n1", gpus=8), jobs, config=fair()).run(1)
    assert sum(run.job.startswith("a/") for run in sim.runs()) == 4


def test_a_long_backlog_holds_nothing_against_a_light_user():
    backlog = [hour(f"heavy/j{n}") for n in range(12)]
    sim = cluster(node("n1", gpus=8), backlog, hour("light/j", at="330m"), config=fair()).run(
        "331m"
    )
    assert "has used more lately than others who wait (plugin fairshare)" in sim.reason("heavy/j6")
    assert sim.run().started("light/j") == 6 * HOUR


def test_a_light_users_large_job_is_not_overtaken_by_a_heavy_users_small_ones():
    small = [hour(f"heavy/j{n}", gpus=1, run_for=3000 + 97 * n) for n in range(60)]
    sim = cluster(
        node("n1", gpus=8), small, hour("light/big", at=600), config=fair(), write_status=False
    )
    assert sim.run().started("light/big") < 2 * HOUR


def test_priority_goes_before_it():
    jobs = [hour("heavy/first"), hour("heavy/urgent", priority=9, at=10), hour("light/j", at=5)]
    assert order(cluster(node("n1", gpus=8), jobs, config=fair()))[1] == "heavy/urgent"


@pytest.mark.parametrize(("by", "second"), [("user", "default/bob"), ("namespace", "default/ann2")])
def test_it_can_tell_the_users_of_one_namespace_apart(by, second):
    jobs = [hour(name, annotations=rules(user=name[:3])) for name in ("ann1", "ann2", "bob")]
    assert order(cluster(node("n1", gpus=8), jobs, config=fair(by=by)))[1] == second


def test_it_leaves_other_queues_than_its_targets_in_order():
    jobs = [hour(name) for name in ("a/1", "a/2", "b/1")]
    sim = cluster(node("n1", gpus=8), jobs, config=fair(targetQueues="x, y"))
    assert order(sim) == ["a/1", "a/2", "b/1"]


def test_a_queue_may_count_another_resource():
    conf = fair(targetQueues="default", **{"resourceKey.default": "cpu"})
    jobs = [hour(name, gpus=0, cpu=8) for name in ("a/1", "a/2", "b/1")]
    assert order(cluster(node("n1", cpu=8), jobs, config=conf)) == ["a/1", "b/1", "a/2"]


class TestAcrossQueues:
    WEEK = {"acrossQueues": True, "halfLifeMinutes": 10080}

    @pytest.mark.parametrize("shares", ["capacity", "proportion"])
    def test_queues_get_time_in_the_ratio_of_their_shares(self, shares):
        teams = [queue(q, weight=n, deserved=amounts(gpus=2 * n)) for q, n in (("a", 3), ("b", 1))]
        jobs = [hour(f"{q}/j{n}", queue=q) for q in "ab" for n in range(20)]
        sim = cluster(
            node("n1", gpus=8), teams, jobs, config=fair(shares, **self.WEEK), write_status=False
        )
        assert sum(name.startswith("a/") for name in order(sim)[:20]) == pytest.approx(15, abs=1)

    def test_a_fresh_queue_under_a_heavy_parent_goes_after_another_branch(self):
        parents = {"p": "root", "q": "root", "p1": "p", "p2": "p", "q1": "q"}
        tree = [queue(name, parent=parent) for name, parent in parents.items()]
        jobs = [hour("p1", queue="p1"), hour("p2", queue="p2", at=1), hour("q1", queue="q1", at=2)]
        sim = cluster(node("n1", gpus=8), tree, jobs, config=fair(**self.WEEK))
        assert order(sim) == ["default/p1", "default/q1", "default/p2"]


def test_the_gate_stops_a_volcano_job_of_a_namespace_that_has_its_part():
    sim = cluster(node("n1", gpus=8), config=fair(enableEnqueueGate="true"))
    sim.start([job(f"a/j{n}", gpus=2) for n in (1, 2)]).start(job("b/big", gpus=6))
    sim.start(job("a/more", gpus=2))
    assert sim.running("a/more") == 0
    assert "namespace a has its fair share of 4 nvidia.com/gpu" in sim.reason("a/more")


class TestSavedState:
    def contest(self, *more):
        jobs = [hour("x/busy"), hour("heavy/j", at=1), hour("light/j", at=2)]
        return order(cluster(node("n1", gpus=8), jobs, more, config=fair()))[1]

    @pytest.mark.parametrize(("with_state", "next_job"), [(True, "light/j"), (False, "heavy/2")])
    def test_it_outlives_a_restart(self, with_state, next_job):
        jobs = [hour("heavy/1"), hour("x/busy", at=1), hour("heavy/2", at=2), hour("light/j", at=3)]
        sim = cluster(node("n1", gpus=8), jobs, config=fair()).run("90m")
        assert order(sim.restart_scheduler(saved=with_state))[2] == next_job

    def test_volcanos_own_is_read(self):
        state = {
            "lastCycle": "2026-01-01T00:00:00.123456789Z",
            "queues": {"default": {"heavy": 5e6}},
        }
        data = {"state.json": json.dumps(state)}
        assert (
            self.contest(manifest("v1", "ConfigMap", "fairshare-usage-state", data=data))
            == "light/j"
        )

    def test_the_first_format_is_read(self):
        data = {"fair-share.json": (Path(__file__).parent / "fair-share-1.json").read_text()}
        assert self.contest(manifest("v1", "ConfigMap", "state", data=data)) == "light/j"

    @pytest.mark.parametrize("text", ["", "[]", '{"lastCycle": 1}', '{"version": 2}'])
    def test_one_that_cannot_be_read_costs_only_the_memory(self, text):
        assert (
            self.contest(manifest("v1", "ConfigMap", "s", data={"fair-share.json": text}))
            == "heavy/j"
        )


def test_the_estimate_follows_the_fair_order():
    jobs = [hour(name, limit="1h") for name in ("heavy/1", "heavy/2")]
    sim = cluster(node("n1", gpus=8), jobs, hour("light/j", limit="1h", at=60), config=fair()).run(
        99
    )
    key = next(key for key in sim.scheduler.cluster.jobs if key.startswith("light/"))
    assert "Estimated start: 2026-01-01T01:00:00Z" in sim.scheduler.reason(key, sim.unix_now)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"halfLifeMinutes": "0"}, "must be at least 1"),
        ({"by": "team"}, "neither namespace nor user"),
        ({"acrossQueues": True, "targetQueues": "a", "resourceKey.a": "cpu"}, "in one resource"),
    ],
)
def test_a_bad_argument_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        parse_config(fair(**arguments))

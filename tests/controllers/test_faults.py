"""The controllers reach the same end through lost writes, late watches, relists and crashes."""

import math
import random

import pytest

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.core import ConfigMap, Secret, Service
from lahar.api.flow import JobFlow
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.controllers.manager import Controllers
from lahar.sim.apiserver.link import Link
from tests.builders import cluster, job, node, pod, queue, task
from tests.controllers.support import attempts, command, flow, job_template, phase, policy, status
from tests.faults.link import FaultyLink, Weather

STORM = Weather(
    lags=(0, 0, 0.3, 3),
    delays=(0, 0, 2),
    denied=0.1,
    lost=0.1,
    unanswered=0.1,
    repeats=0.3,
    relists=0.1,
    crashes=0.05,
)


class Contested(FaultyLink):
    """Another client often edits a Job just before the controllers do."""

    def apply(self, write, fate):
        entry = self._store.table(Job).get(write.target.key) if write.target.kind is Job else None
        if entry and self.rng.random() < 0.3:
            self._store.patch(entry, {"metadata": {"labels": {"edit": f"{self.rng.random():.9f}"}}})
        return super().apply(write, fate)


def shaky(seed, *objects):
    def link(decider, store, server):
        if isinstance(decider, Controllers):
            options = {"rng": random.Random(seed), "weather": STORM, "successor": Controllers}
            return Contested(decider, store, server, **options)
        return Link(decider, store, server)

    return cluster(node("n1"), *objects, link=link)


def settle(sim):
    sim.run()
    assert sim.simulation.links[0].wake_at == math.inf, "the controllers never come to rest"
    return sim


seeds = pytest.mark.parametrize("seed", range(8))


@seeds
def test_every_pod_runs_exactly_once_and_nothing_is_left(seed):
    plugins = {"svc": [], "ssh": ["--ssh-private-key=k"]}
    staged = task("x", 3, run_for=20), task("y", 2, run_for=50, depends_on=["x"])
    sim = settle(
        shaky(
            seed,
            job("a", *staged, spec={"plugins": plugins}),
            job("b", pods=2, run_for=5, spec={"ttlSecondsAfterFinished": 10}),
            pod("p", run_for=5, delete_at=500),
        )
    )
    assert (phase(sim), status(sim).succeeded, sim.names(Job)) == ("Completed", 5, ["a"])
    assert [run.outcome for run in sim.runs()] == ["succeeded"] * 8
    assert not any(sim.all(kind) for kind in (PodGroup, ConfigMap, Secret, Service))


@seeds
@pytest.mark.parametrize("action", ["RestartJob", "RestartTask", "RestartPod"])
def test_each_failure_costs_exactly_one_retry(seed, action):
    tasks = task("bad", run_for=100, exit_code=1), task("good", 2)
    policies = [policy("PodFailed", action), policy("PodEvicted", "TerminateJob")]
    sim = settle(shaky(seed, job("a", *tasks, policies=policies)))
    assert (phase(sim), status(sim).retry_count, sim.running("a")) == ("Failed", 3, 0)
    assert attempts(sim, "a-bad-0", "a-good-1") == [3, 3 if action == "RestartJob" else 1]


@seeds
def test_an_eviction_restarts_the_job_once_and_a_success_stands(seed):
    restarting = job("a", pods=3, policies=[policy("PodEvicted", "RestartJob")])
    sim = shaky(seed, restarting, job("b", task("x", run_for=5), task("y"))).run(300)
    settle(sim.delete(Pod, "a-w-1").delete(Pod, "b-x-0").delete(Pod, "b-y-0"))
    assert (status(sim).retry_count, sim.running("a"), sim.attempts("a")) == (1, 3, 6)
    assert attempts(sim, "b-x-0", "b-y-0") == [1, 2]


@seeds
def test_each_command_is_obeyed_once(seed):
    sim = shaky(
        seed,
        [queue("top"), queue("leaf", parent="top"), job("a", pods=2)],
        [command("AbortJob", at=200), command("ResumeJob", at=201), command("RestartJob", at=600)],
        [command("CloseQueue", "top", "Queue", at=5), command("OpenQueue", "top", "Queue", at=20)],
    )
    settle(sim)
    assert (status(sim).retry_count, sim.attempts("a"), sim.running("a")) == (0, 6, 2)
    assert ({each.status.state for each in sim.all(Queue)}, sim.all(Command)) == ({"Open"}, [])


@seeds
def test_a_namesake_starts_afresh(seed):
    made = job("a", pods=2, policies=[policy("*", "TerminateJob")], spec={"plugins": {"svc": []}})
    sim = settle(shaky(seed, made).run(seed * 2).delete(Job, "a").submit(made))
    owned = [*sim.all(Pod), *sim.all(PodGroup), *sim.all(ConfigMap)]
    assert [each.metadata.controller.uid for each in owned] == [sim.get(Job, "a").metadata.uid] * 4
    assert (phase(sim), status(sim).running) == ("Running", 2)


@seeds
def test_a_flow_runs_each_job_once(seed):
    templates = [job_template(name, run_for=10) for name in "xyz"]
    needs = {"x": [], "y": ["x"], "z": ["x", "y"]}
    sim = settle(shaky(seed, templates, flow(needs, jobRetainPolicy="delete")))
    assert [run.job for run in sim.runs()] == ["default/f-x", "default/f-y", "default/f-z"]
    assert (sim.get(JobFlow, "f").phase, sim.all(Job)) == ("Succeed", [])

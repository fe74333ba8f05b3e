"""A waiting job has one estimated start. With exact limits and no arrivals it is the real one."""

import re
from datetime import datetime
from itertools import pairwise
from random import Random

import pytest

from lahar.api.scheduling import PodGroup
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from lahar.scheduler.views import forecast, forward_run
from lahar.sim.explain.explanation import explain
from lahar.sim.inputs.files import Inputs, Setting
from lahar.sim.inputs.snapshot import redact
from tests.builders import (
    NEVER,
    amounts,
    cluster,
    config,
    gang,
    job,
    nodes,
    pod,
    queue,
    simulate,
    task,
)
from tests.pages.asking import ask

LAST_ARRIVAL = 600
ACTIONS = ["allocate", "enqueue, allocate", "enqueue, allocate, gangpreempt, gangreclaim"]


def random_world(rng):
    """Three queues, and gangs of three priorities that run for just as long as they declare."""
    objects = [nodes(rng.randint(2, 4), gpus=8)]
    for name in "abc":
        spec = {"weight": rng.randint(1, 3), "deserved": amounts(gpus=rng.choice([4, 8]))}
        spec["capability"] = amounts(gpus=rng.choice([16, 64]))
        spec["dequeueStrategy"] = rng.choice(["fifo", "traverse"])
        objects.append(queue(name, **spec))
    for number in range(14):
        pods, gpus = rng.choice([(1, 1), (1, 2), (1, 4), (1, 8), (2, 4), (2, 8), (3, 2)])
        seconds = rng.randint(700, 9000)
        options = {"gpus": gpus, "run_for": seconds, "limit": seconds, "queue": rng.choice("abc")}
        options |= {"priority": rng.randint(1, 3), "at": rng.randint(0, LAST_ARRIVAL)}
        build = rng.choice([job, job, gang])
        objects.append(build(f"j{number}", pods=pods, **options))
    shares = rng.choice(["proportion", "capacity", "drf proportion"])
    tiers = "priority gang conformance", f"overcommit predicates {shares} binpack"
    return objects, config(rng.choice(ACTIONS), *tiers)


def offset(sim, text):
    found = re.search(r"Estimated start: (\S+Z),", text)
    return found and datetime.fromisoformat(found[1]).timestamp() - sim.unix_now + sim.now


def in_conditions(sim):
    starts = {}
    for group in sim.all(PodGroup):
        owner = group.metadata.controller
        name = f"default/{owner.name}" if owner else group.key
        for condition in group.status.conditions:
            starts[name] = offset(sim, condition.message)
    return {name: start for name, start in starts.items() if start}


def on_the_page(sim):
    rows = (row for row in ask(sim).jobs.waiting if not row.no_estimate)
    return {f"{r.namespace}/{r.name}": r.starts_at - sim.unix_now + sim.now for r in rows}


def by_explain(sim, configuration, name=None):
    snapshot = Inputs()
    for entry in sorted(sim.simulation.store.entries(), key=lambda entry: entry.rank):
        snapshot.add(redact(type(entry.obj), entry.manifest), "snapshot")
    jobs = explain(snapshot, Setting(configuration, "config"), name).jobs
    return {key: offset(sim, each.summary) for key, each in jobs.items() if each.estimated_start}


def next_start(sim, name, after):
    return min((run.start for run in sim.runs(name) if run.start > after), default=NEVER)


def world_after_the_last_arrival(seed, **options):
    rng = Random(seed)
    objects, configuration = random_world(rng)
    sim = cluster(objects, config=configuration, validate=False, **options)
    return sim.run(LAST_ARRIVAL + rng.randint(60, 2000)), configuration


# In 25, 27 and 112 the outcome depends on holds that were planned earlier. In 122 a job that
# another would evict at once has a hold.
@pytest.mark.parametrize("seed", [*range(20), 25, 27, 112, 122, 190])
def test_with_exact_limits_and_no_arrivals_every_estimate_is_the_real_start(seed):
    sim, _ = world_after_the_last_arrival(seed, write_status=False)
    asked, waiting = sim.now, [row for row in sim.report.jobs if row.reason]
    estimates = {row.job: offset(sim, row.reason) or NEVER for row in waiting}

    sim.run()

    assert estimates == {name: next_start(sim, name, asked) for name in estimates}
    assert min(estimates.values()) < NEVER


@pytest.mark.parametrize("seed", range(4))
def test_the_condition_the_live_page_and_explain_show_the_same_estimate(seed):
    sim, configuration = world_after_the_last_arrival(seed)
    estimates = in_conditions(sim)
    last = max(estimates, key=estimates.get)

    assert on_the_page(sim) == estimates
    assert by_explain(sim, configuration) == estimates
    assert by_explain(sim, configuration, last) == {last: estimates[last]}


def backlog(count, **options):
    """One node, and jobs that take it for 100 seconds each."""
    work = [job(f"j{n}", gpus=8, run_for=100, limit=100) for n in range(count)]
    return cluster(nodes(1, gpus=8), work, validate=False, **options)


def test_the_condition_follows_the_estimate_but_makes_no_further_event():
    sim = backlog(2).run(20)
    assert in_conditions(sim) == {"default/j1": 100}

    sim.submit(job("urgent", gpus=8, limit=500, priority=9)).run(40)

    assert in_conditions(sim) == {"default/urgent": 100, "default/j1": 600}
    assert len(sim.events(reason="Unschedulable")) == 2


def test_the_estimate_is_withdrawn_when_a_pod_overruns_its_limit():
    sim = simulate(nodes(1, gpus=8), pod("a", gpus=8, limit=100), job("x", gpus=8, at=1), until=50)
    assert in_conditions(sim) == {"default/x": 100}
    assert in_conditions(sim.run(150)) == {}


def test_a_pod_that_is_seen_to_end_just_after_its_limit_does_not_move_the_estimates_by_hours():
    ending = [pod(f"p{end}", gpus=8, limit=end, run_for=end + 15) for end in (100, 200)]
    # The arrival of z calls for a new forward run.
    waiting = [job(n, gpus=8, limit="5h", at=at) for n, at in (("x", 1), ("y", 2), ("z", 112))]

    sim = simulate(nodes(2, gpus=8), ending, waiting, until=114)

    assert in_conditions(sim)["default/y"] == 200


def test_a_gang_whose_launcher_depends_on_its_workers_gets_an_estimate_and_ends():
    tasks = task("w", 2, gpus=4, run_for=50), task("l", depends_on="w", cpu=1, run_for=50)
    work = [job("mpi", *tasks, limit=50, at=1), job("x", gpus=8, cpu=64, at=2)]
    sim = simulate(nodes(1, gpus=8), pod("a", gpus=8, limit=100), work, until=30)
    assert in_conditions(sim) == {"default/mpi": 100, "default/x": 150}


def test_only_the_jobs_that_start_first_get_an_estimate_and_explain_goes_further(monkeypatch):
    monkeypatch.setattr(forecast, "DEPTH", 2)
    sim = backlog(5).run(50)

    assert in_conditions(sim) == {"default/j1": 100, "default/j2": 200}
    assert by_explain(sim, DEFAULT_CONFIG, "j4") == {"default/j4": 400}


@pytest.fixture
def runs(monkeypatch):
    """Every forward run that is begun."""
    made = []

    def record(*arguments):
        made.append(forward_run.ForwardRun(*arguments))
        return made[-1]

    monkeypatch.setattr(forecast, "ForwardRun", record)
    return made


def test_a_long_run_is_spread_over_steps(runs):
    sim = backlog(150)
    step, work = sim.scheduler.step, [0]

    def measuring(now):
        result = step(now)
        work.append(sum(run.work for run in runs))
        return result

    sim.scheduler.step = measuring
    sim.run(0)

    assert len(in_conditions(sim)) == forecast.DEPTH
    assert work[-1] > 5 * forecast.WORK_PER_STEP
    assert max(b - a for a, b in pairwise(work)) < 2 * forecast.WORK_PER_STEP


@pytest.mark.parametrize(
    ("work_per_load", "estimates"), [(forward_run.WORK_PER_LOAD, {"default/x": 1099}), (0, {})]
)
def test_a_run_ends_at_a_work_limit_that_grows_with_the_cluster(
    monkeypatch, work_per_load, estimates
):
    monkeypatch.setattr(forward_run, "WORK_PER_JOB", 1)
    monkeypatch.setattr(forward_run, "WORK_PER_LOAD", work_per_load)
    running = [pod(f"p{n}", node="n1", gpus=1, limit=1000 + n) for n in range(100)]
    sim = simulate(nodes(1, gpus=100), running, job("x", gpus=100), until=20, validate=False)
    assert in_conditions(sim) == estimates


def test_runs_are_paced_while_jobs_keep_arriving_and_stop_when_nothing_changes(runs):
    work = [job(f"j{n}", gpus=8, limit=1000, at=n) for n in range(40)]
    sim = simulate(nodes(1, gpus=8), work, until=100, validate=False)
    assert 2 <= len(runs) <= 40 / forecast.SHORTEST_PAUSE + 1
    assert len(in_conditions(sim)) == 39

    runs.clear()
    sim.run(900)
    assert runs == []


def test_no_run_is_made_without_status_or_without_limits_and_predictions(runs):
    backlog(5, write_status=False).run()
    work = [job(f"j{n}", gpus=8, run_for=100) for n in range(5)]
    simulate(nodes(1, gpus=8), work, until=50)
    simulate(nodes(1, gpus=8), work, config=config(allocate={"predictRunTimes": False}))
    assert runs == []


def test_a_run_that_fails_is_logged_and_scheduling_goes_on(monkeypatch, caplog):
    monkeypatch.setattr(forecast, "snapshot", lambda *_: 1 / 0)
    assert backlog(2).run().started("j1") == 100
    assert "Estimating start times failed" in caplog.text

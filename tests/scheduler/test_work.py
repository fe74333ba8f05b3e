"""The scheduler's work grows with what happens, not with how many jobs wait. Nothing is timed."""

import pytest

from lahar.scheduler.cycle.loop import WORK_PER_STEP
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config
from tests.builders import amounts, cluster, config, gang, job, node, nodes, queue, simulate
from tests.scheduler.properties.watching import objects_in

EVICTING = config("enqueue, allocate, preempt", "priority conformance", "predicates")


def backlog(count):
    return [job(f"j{n}", gpus=4, cpu=f"{1000 + n}m", run_for=60 + n) for n in range(count)], None


def queues(count):
    jobs = [job(f"j{n}", gpus=4, run_for=60 + n, queue=f"q{n}") for n in range(count)]
    return [jobs, [queue(f"q{n}", weight=1 + n % 3) for n in range(count)]], None


def capacity_queues(count):
    jobs = [job(f"j{n}", gpus=4, run_for=60 + n, queue=f"q{n}") for n in range(count)]
    owners = [queue(f"q{n}", deserved=amounts(gpus=4)) for n in range(count)]
    return [jobs, owners], config("enqueue, allocate", "priority gang", "overcommit capacity")


def cancelled(count):
    return [
        job(f"j{n}", gpus=4, cpu=f"{1000 + n}m", delete_at=60 + 40 * n) for n in range(count)
    ], None


@pytest.mark.parametrize("scenario", [backlog, queues, capacity_queues, cancelled])
def test_a_backlog_drains_in_a_few_attempts_for_each_job(scenario):
    objects, text = scenario(60)
    sim = simulate(nodes(2, gpus=8), objects, config=text, write_status=False, validate=False)
    assert len(sim.runs()) == 60
    assert sim.scheduler.meter.attempts < 10 * 60


def test_a_failed_search_for_victims_is_not_repeated_for_pods_that_could_not_help():
    sim = cluster(nodes(2, gpus=8), node("cpu"), config=EVICTING)
    sim.start(job("low", gpus=8, priority=1), job("top", gpus=8, priority=9))
    sim.start(job("waiter", pods=2, minimum=2, gpus=8, priority=5))
    searches = sim.scheduler.meter.searches

    elsewhere = {"nodeSelector": {"kubernetes.io/hostname": "cpu"}, "priority": 1}
    sim.submit([job(f"c{n}", cpu=1, run_for=n, **elsewhere) for n in range(1, 9)]).run(100)
    assert sim.scheduler.meter.searches == searches > 0


def test_a_step_ends_at_its_budget_and_the_next_goes_on():
    running = [gang(f"r{n}", 100, cpu=1, priority=1, node=f"n{n + 1}") for n in range(4)]
    guard = [gang(f"g{n}", 1, gpus=1, priority=9, node=f"n{n + 1}") for n in range(4)]
    waiting = [gang(f"w{n}", 1, cpu=f"{1000 + n}m", gpus=8, priority=5) for n in range(120)]
    sim = simulate(nodes(4, cpu=100, gpus=8), running, guard, config=EVICTING, until=1)
    sim.simulation.links[1].is_due = lambda now: False
    sim.submit(waiting).run(2)
    scheduler = Scheduler(parse_config(EVICTING), write_status=False)
    for each in objects_in(sim):
        scheduler.observe(each, sim.unix_now)

    work, due = [], True
    while due:
        due = scheduler.step(sim.unix_now).wake_at == sim.unix_now
        work.append(scheduler.meter.work - sum(work))
    assert sum(work) > 2 * WORK_PER_STEP
    assert max(work) < 1.1 * WORK_PER_STEP
    assert scheduler.meter.searches >= len(waiting)


def draining(*more):
    """On one node, four of eight GPUs come free one by one, and three gangs want them all."""
    running = [job(f"r{n}", gpus=1, run_for=100 * n, priority=5) for n in range(1, 5)]
    gangs = [job(f"g{n}", gpus=8, cpu=n, priority=5, at=1) for n in range(1, 4)]
    return cluster(node("n1", gpus=8), job("long", gpus=3, priority=5), running, gangs, *more)


def test_holds_behind_the_one_that_blocks_a_job_are_not_planned():
    sim = draining(job("small", gpus=1, priority=1, at=2)).run(10)

    assert not sim.runs("small")
    assert sim.scheduler.stats().holds == 1


def test_a_job_that_a_hold_blocks_sleeps_while_the_held_node_drains():
    def attempts(*more):
        sim = draining(*more).run(10)
        before = sim.scheduler.meter.attempts
        return sim.run(250).scheduler.meter.attempts - before

    assert attempts(job("small", gpus=1, priority=1, at=2)) == attempts()


def test_a_blocked_job_borrows_as_soon_as_the_holders_start_becomes_known():
    sim = simulate(
        node("n1", gpus=8),
        job("timed", gpus=1, run_for=3000, limit=3010),
        job("open", gpus=1, run_for=100),
        job("big", gpus=8, at=10, run_for=10, priority=5),
        job("small", gpus=1, at=20, run_for=50, limit=60),
    )
    assert [run.start for run in sim.runs("small")] == [100]

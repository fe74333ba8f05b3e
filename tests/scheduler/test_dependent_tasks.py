"""Tasks with `dependsOn`: room is kept for all that the minimum covers, and each starts whole."""

import pytest

from lahar.api.pod import Pod
from lahar.api.writes import Bind, Failure, Refusal
from tests.builders import (
    NEVER,
    cluster,
    config,
    job,
    node,
    nodes,
    pod,
    queue,
    simulate,
    task,
    workload,
)
from tests.controllers.support import Tap

PREEMPT = config("enqueue, allocate, preempt", "priority gang", "predicates proportion")
GANG_PREEMPT = PREEMPT.replace("preempt", "gangpreempt")
NOT_READY = {"status": {"containerStatuses": [{"name": "main", "ready": False}]}}


def chain(name, *, run_for=None, **rest):
    """A server, two workers that wait for it, and a launcher that waits for them: eight GPUs."""
    return job(
        name,
        task("server", gpus=2, run_for=run_for),
        task("worker", 2, gpus=2, depends_on=["server"], run_for=run_for),
        task("launcher", gpus=2, depends_on=["worker"], run_for=run_for),
        **rest,
    )


def test_jobs_that_fit_only_one_at_a_time_run_one_after_another():
    sim = simulate(nodes(3, gpus=4), [chain(f"j{n}", run_for=60) for n in range(3)])
    assert [sim.started(f"j{n}") for n in range(3)] == [0, 60, 120]
    assert {sim.phase(f"j{n}") for n in range(3)} == {"Completed"}


@pytest.mark.parametrize("restart", [False, True], ids=["", "after a restart"])
def test_room_is_kept_for_as_long_as_the_first_task_takes_to_be_ready(restart):
    slow = {"schedulingGates": [{"name": "wait"}]}
    tasks = task("server", 2, minimum=2, gpus=1), task("worker", 2, gpus=3, depends_on=["server"])
    sim = cluster(node("n1", gpus=8), pod("rival", gpus=2, **slow))
    sim.simulation.store.watch(Pod, lambda entry: _keep_unready(sim, entry, until=600))
    sim.start(job("j", *tasks)).patch(Pod, "rival", {"spec": {"schedulingGates": None}}).run(300)
    if restart:
        sim.restart_scheduler()
    assert sim.run(600).running("j") == 2
    for name in ("j-server-0", "j-server-1"):
        sim.patch(Pod, name, {"status": {"containerStatuses": [{"name": "main", "ready": True}]}})
    assert (sim.run().running("j"), sim.started("rival")) == (4, NEVER)


def _keep_unready(sim, entry, until):
    pod = entry.obj
    ready = any(each.ready for each in pod.status.container_statuses)
    if ready and "server" in pod.key and sim.now < until:
        sim.simulation.store.patch(entry, NOT_READY)


def test_a_job_evicts_for_its_dependent_tasks_too_or_not_at_all():
    low = [job(f"low{n}", gpus=2, priority=1) for n in range(4)]
    sim = simulate(node("n1", gpus=8), low, chain("j", priority=9, at=10), config=PREEMPT)
    assert sim.evicted() == []  # gang protects them

    sim = simulate(node("n1", gpus=8), low, chain("j", priority=9, at=10), config=GANG_PREEMPT)
    assert (len(sim.evicted()), {run.start for run in sim.runs("j")}) == (4, {40})


def test_dependent_pods_are_no_spare_pods():
    urgent = job("urgent", gpus=2, priority=9, at=10)
    sim = simulate(node("n1", gpus=8), chain("j", priority=1), urgent, config=PREEMPT)
    assert sim.evicted() == []
    sim = simulate(node("n1", gpus=8), chain("j", priority=1), urgent, config=GANG_PREEMPT)
    assert (len(sim.evicted()), sim.running("j")) == (4, 0)


def test_a_task_that_the_minimum_leaves_out_takes_what_room_there_is():
    tasks = task("server", gpus=1), task("worker", 8, gpus=1, depends_on=["server"])
    assert simulate(node("n1", gpus=4), job("j", *tasks, minimum=1)).running("j") == 4


def test_extras_do_not_take_the_room_of_a_dependent_task():
    tasks = task("worker", 8, minimum=2, gpus=1), task("launcher", gpus=1, depends_on=["worker"])
    sim = simulate(node("n1", gpus=5), job("j", *tasks))
    assert (sim.running("j"), sim.running("j-launcher-0")) == (5, 1)


def test_no_room_is_kept_for_a_dependent_task_that_has_finished():
    tasks = task("server", gpus=4), task("setup", gpus=4, depends_on=["server"], run_for=10)
    sim = cluster(node("n1", gpus=8), job("j", *tasks)).run(50).delete(Pod, "j-setup-0")
    assert sim.submit(job("next", gpus=4, at=60)).run().started("next") == 60


def test_reclaimed_room_stays_the_jobs_while_its_dependent_pods_are_created():
    reclaim = config("enqueue, allocate, reclaim", "priority gang", "predicates proportion")
    borrower = workload("Deployment", "web", gpus=1, spec={"replicas": 16})
    sim = simulate(
        nodes(4, gpus=4), queue("a"), borrower, chain("j", queue="a", at=10), config=reclaim
    )
    assert (len(sim.evicted()), [run.start for run in sim.runs("j")]) == (8, [40] * 4)


def test_a_dependent_task_starts_after_the_pods_that_it_waited_for_are_cleared():
    work = job("a", task("m", run_for=10), task("w", 2, depends_on=["m"], cpu=1, run_for=10))
    sim = cluster(node("n1"), work, link=Tap)
    link = sim.simulation.links[1]
    link.refuse = lambda write: (
        Refusal(Failure.DENIED, "no")
        if type(write) is Bind and write.target.name == "a-w-1"
        else None
    )
    sim.run(15).delete(Pod, "a-m-0").delete(Pod, "a-w-0").run(16)
    link.refuse = lambda write: None

    assert sim.run(200).phase("a") == "Completed"

"""A victim costs all that is lost with it; and who may evict beyond a minimum."""

import pytest

from tests.builders import config, job, node, plugin, pod, pod_group, simulate, task, workload

SINGLY = ["priority", plugin("gang", enablePreemptable=False)]
PREEMPT = config("enqueue, allocate, preempt", SINGLY, "predicates proportion")
URGENT = job("urgent", cpu=2, priority=9, at=20)


def on(event, action):
    return [{"event": event, "action": action}]


@pytest.mark.parametrize("priority", [None, 1])
@pytest.mark.parametrize(
    ("master", "spec"),
    [
        pytest.param({"priorityClassName": "priority-5"}, {}, id="a higher priority"),
        pytest.param({"policies": on("PodEvicted", "RestartJob")}, {}, id="it restarts the Job"),
        pytest.param({"policies": on("PodFailed", "AbortJob")}, {}, id="it aborts the Job"),
        pytest.param({"policies": on("TaskCompleted", "CompleteJob")}, {}, id="it ends the Job"),
        pytest.param({}, {"plugins": {"pytorch": ["--master=boss"]}}, id="a plugin names it"),
        pytest.param({"labels": {"ray.io/node-type": "head"}}, {}, id="a label names it"),
    ],
)
def test_workers_go_before_their_master(master, spec, priority):
    tasks = task("boss", cpu=2, **master), task("worker", 4, cpu=1)
    train = job("train", *tasks, minimum=1, priority=priority, spec=spec)
    sim = simulate(node("n1", cpu=6), train, URGENT, config=PREEMPT)
    assert sim.evicted() == ["train-worker-2", "train-worker-3"]


def test_two_small_jobs_go_before_one_pod_that_restarts_a_large_job():
    large = job("large", pods=4, minimum=1, cpu=2, policies=on("PodEvicted", "RestartJob"))
    small = [job(f"small{n}", cpu=1) for n in range(2)]
    sim = simulate(node("n1", cpu=10), large, small, URGENT, config=PREEMPT)
    assert sim.evicted() == ["small0-w-0", "small1-w-0"]


def spark(executors, **options):
    driver = pod("driver", group="app", cpu=2)
    driver["metadata"]["uid"] = uid = "5d0c1f2e-0000-4000-8000-00000000d001"
    owned = [pod(f"exec-{n}", cpu=1, at=5, **options) for n in range(executors)]
    for each in owned:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": uid}
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return [pod_group("app", 1), driver, owned]


@pytest.mark.parametrize("group", ["app", None], ids=["in its group", "in one of their own"])
@pytest.mark.parametrize("executors", [4, 40])
def test_executors_go_before_the_driver_that_owns_them(group, executors):
    app = spark(executors, group=group)
    sim = simulate(node("n1", cpu=executors + 2), app, URGENT, config=PREEMPT)
    assert [name.partition("-")[0] for name in sim.evicted()] == ["exec", "exec"]


def test_a_driver_is_not_evicted_from_under_protected_executors():
    app = spark(2, group="app", annotations={"volcano.sh/preemptable": "false"})
    assert simulate(node("n1", cpu=4), app, URGENT, config=PREEMPT).evicted() == []


def test_the_master_goes_when_nothing_else_would_do():
    tasks = task("boss", cpu=2, priorityClassName="priority-5"), task("worker", cpu=1)
    sim = simulate(node("n1", cpu=3), job("train", *tasks, minimum=1), URGENT, config=PREEMPT)
    assert sim.evicted() == ["train-boss-0"]


@pytest.mark.parametrize(("replicas", "served"), [(6, 6), (20, 8)])
def test_a_services_replicas_preempt_side_by_side(replicas, served):
    backlog = job("backlog", pods=8, minimum=1, gpus=1, priority=1)
    spec = {"replicas": replicas}
    service = workload("Deployment", "web", spec=spec, gpus=1, priorityClassName="priority-9", at=9)
    sim = simulate(node("n1", gpus=8), backlog, service, config=PREEMPT, until=130)
    assert (sim.running("backlog"), len(sim.evicted())) == (8 - served, served)
    assert sum(run.pod.startswith("default/web") for run in sim.runs()) == served


def test_a_batch_jobs_extras_still_evict_nobody():
    backlog = job("backlog", pods=4, minimum=1, gpus=1, priority=1)
    elastic = job("elastic", pods=4, minimum=1, gpus=1, priority=9, at=10)
    assert len(simulate(node("n1", gpus=4), backlog, elastic, config=PREEMPT).evicted()) == 1

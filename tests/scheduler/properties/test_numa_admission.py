"""On random workloads, a model of the kubelet admits every pod, and every job runs in the end."""

import random

import pytest

from tests.builders import cluster, job, task
from tests.numa import SINGLE, Agent, container, numa_config, numa_node

LAYOUTS = [(6, 6), (4, 8), (4, 4, 6), (6, 4, 4, 4)]


def random_job(rng, name):
    sizes = rng.choice([[1], [2], [3], [4], [6], [2, 2], [3, 1]])
    containers = [container(f"c{index}", size) for index, size in enumerate(sizes)]
    pods = 1 if sum(sizes) > 3 else rng.randint(1, 3)
    work = task(pods=pods, containers=containers, run_for=rng.randint(20, 200))
    limit = rng.choice([None, 200])
    return job(name, work, priority=rng.randint(1, 3), at=rng.randint(0, 300), limit=limit)


@pytest.mark.parametrize("seed", range(10))
def test_no_pod_is_refused_by_its_kubelet(seed):
    rng = random.Random(seed)
    hosts = {
        name: (rng.choice(LAYOUTS), rng.choice([SINGLE, "restricted"])) for name in ("n1", "n2")
    }
    jobs = [random_job(rng, f"j{number}") for number in range(16)]
    if any(policy == "restricted" for _, policy in hosts.values()):
        jobs.append(job("wide", cpu=9, memory="1Gi", run_for=50, priority=2, at=100))
    actions = "enqueue, allocate" + rng.choice(["", ", preempt", ", gangpreempt"])
    objects = [numa_node(name, *cells, policy=policy) for name, (cells, policy) in hosts.items()]
    sim = cluster(objects, jobs, config=numa_config(actions))
    lists, lag = rng.choice(["uid", "name", None]), rng.choice([0, 1, 7])
    agents = [
        Agent(sim, name, cells, policy=policy, lag=lag, lists=lists)
        for name, (cells, policy) in hosts.items()
    ]

    sim.run(rng.randint(50, 300))
    if lists == "uid" and not lag:
        sim.restart_scheduler()
    sim.run()

    assert [each.refused for each in agents] == [[], []]
    assert {sim.phase(each["metadata"]["name"]) for each in jobs} == {"Completed"}

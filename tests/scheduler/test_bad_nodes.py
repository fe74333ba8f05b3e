"""Nodes on which pods fail."""

from pathlib import Path

import pytest

from tests.builders import cluster, job, manifest, node, nodes, simulate, workload

RESTARTS = [{"event": "PodFailed", "action": "RestartJob"}]


def failing(name, **options):
    return job(name, **{"gpus": 8, "run_for": 60, "exit_code": 1} | options)


def nodes_in_order(sim):
    return [run.node for run in sorted(sim.runs(), key=lambda run: run.start)]


def test_each_restart_of_a_gang_tries_new_nodes():
    sim = simulate(nodes(8, gpus=8), failing("a", pods=2, policies=RESTARTS))
    assert len(set(nodes_in_order(sim))) == len(sim.runs()) >= 6


def test_the_retry_of_a_batch_job_does_too():
    work = workload("Job", "a", gpus=8, run_for=60, exit_code=1, spec={"backoffLimit": 1})
    assert nodes_in_order(simulate(nodes(2, gpus=8), work)) == ["n1", "n2"]


def test_with_no_other_node_it_goes_back():
    assert simulate(node("n1", gpus=8), failing("a", policies=RESTARTS)).attempts("a") >= 3


@pytest.mark.parametrize(("saved", "third"), [(True, "n3"), (False, "n1")])
def test_it_is_remembered_across_a_restart(saved, third):
    sim = cluster(nodes(3, gpus=8), failing("a", policies=RESTARTS)).run(90)
    assert nodes_in_order(sim.restart_scheduler(saved=saved).run(150)) == ["n1", "n2", third]


def test_three_jobs_that_fail_in_a_row_raise_an_event_until_one_succeeds():
    sim = simulate(node("n1", gpus=8), [failing(f"j{n}") for n in range(4)])
    [event] = sim.events("n1")
    assert (event.reason, event.message[:24]) == ("JobsFailing", "Pods of 3 jobs in a row ")
    assert sim.scheduler.stats().bad_nodes == {"n1": 4}
    assert sim.submit(job("good", gpus=8, run_for=1)).run().scheduler.stats().bad_nodes == {}


def test_one_job_that_keeps_failing_does_not_blame_its_node():
    assert simulate(node("n1", gpus=8), failing("a", policies=RESTARTS)).events("n1") == []


def test_deleted_pods_do_not_either():
    deleted = [job(f"j{n}", gpus=1, delete_at=10) for n in range(4)]
    assert simulate(node("n1", gpus=8), deleted).events("n1") == []


def test_the_first_format_is_read():
    data = {"node-failures.json": (Path(__file__).parent / "node-failures-1.json").read_text()}
    sim = simulate(node("n1"), manifest("v1", "ConfigMap", "state", data=data))
    assert sim.scheduler.stats().bad_nodes == {"n1": 3}

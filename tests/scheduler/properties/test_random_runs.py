"""Whole runs of random workloads, with the checker on after every step."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lahar.api.pod import Pod
from lahar.api.writes import Bind
from tests.builders import cluster, simulate
from tests.scheduler.properties.watching import fresh_decisions, objects_in, run_watched
from tests.scheduler.properties.worlds import random_world


def run(seed, until=400, **options):
    world = random_world(seed, evicting=seed % 2)
    return simulate(*world.objects, config=world.config, until=until, **options)


@pytest.mark.parametrize("seed", range(20))
def test_with_no_new_input_evictions_stop(seed):
    world = random_world(seed, endless=1, evicting=True)
    sim = simulate(*world.objects, config=world.config, until=700, write_status=False)
    evicted = sim.evicted()

    assert sim.run(1000).evicted() == evicted, sim.evicted()[-3:]


@pytest.mark.parametrize("seed", range(70, 80))
def test_once_all_work_has_ended_no_job_that_fits_is_left_waiting(seed):
    world = random_world(seed, endless=0)
    sim = simulate(*world.objects, config=world.config, until=3000, write_status=False)

    assert [run.pod for run in sim.runs() if run.end is None] == []
    for each in sim.report.jobs:
        assert not re.search("held for|room is kept|being created", each.reason or ""), each
    assert fresh_decisions(world.config, objects_in(sim), sim.unix_now) == []


@pytest.mark.parametrize("seed", range(30, 38))
def test_neither_writing_status_nor_the_checker_changes_a_decision(seed):
    assert run(seed).runs() == run(seed, write_status=False, validate=False).runs()


@pytest.mark.slow
def test_the_hash_seed_changes_no_decision():
    runs = "[run(seed, validate=False).runs() for seed in range(1, 16, 2)]"
    script = f"from {__name__} import run; print({runs})"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )
        for hash_seed in ("1", "2")
    )
    assert b"evicted" in first
    assert first == second


@pytest.mark.parametrize("seed", range(45, 60))
def test_a_fresh_scheduler_finds_nothing_to_do_that_the_running_one_overlooked(seed):
    world = random_world(seed)
    sim = cluster(*world.objects, config=world.config, write_status=False)

    def look():
        # Where room is kept or held is the running scheduler's own choice.
        if any(pod.status.nominated_node_name and not pod.spec.node_name for pod in sim.all(Pod)):
            return
        for write in fresh_decisions(world.config, objects_in(sim), sim.unix_now)[:1]:
            marks = sim.get(Pod, write.target.key).metadata.annotations
            group = f"{write.target.namespace}/{marks['scheduling.k8s.io/group-name']}"
            reason = (
                sim.scheduler.reason(group, sim.unix_now) if type(write) is Bind else write.message
            )
            assert "held for" in reason, (
                f"at {sim.now}, {type(write).__name__} {write.target.key}: {reason}"
            )

    run_watched(sim, 300, look)

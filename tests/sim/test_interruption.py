"""Progress on a terminal, and Ctrl-C."""

import json
import os
import pty
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lahar.sim.inputs.files import Inputs
from lahar.sim.results.recording import Recorder
from lahar.sim.results.report import report
from lahar.sim.results.truncation import truncated
from lahar.sim.simulation import Simulation
from tests.builders import config, job, node

MAIN = [sys.executable, "-c", "from lahar.cli.app import main; main()"]


@pytest.fixture
def endless(tmp_path):
    """Arguments for a simulation of a Job a minute, for a century."""
    template = {"spec": job("any", cpu=1, run_for=30)["spec"]}
    cron = {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "CronJob",
        "metadata": {"name": "tick"},
        "spec": {"schedule": "* * * * *", "jobTemplate": template},
    }
    (tmp_path / "input.yaml").write_text(yaml.dump_all([node("n1"), cron]))
    return [tmp_path / "input.yaml", "--until", "36500d", "-o", "json"]


@pytest.fixture
def on_terminal(tmp_path):
    """Starts a command, and returns once the terminal shows every pattern in `awaited`."""
    ours, theirs = pty.openpty()
    started = []

    def start(*arguments, awaited):
        with (tmp_path / "out").open("wb") as out:
            process = subprocess.Popen(
                [*MAIN, *map(str, arguments)],
                stdout=out,
                stderr=theirs,
                env=os.environ | {"TERM": "xterm"},
                start_new_session=True,
            )
        started.append(process)
        os.close(theirs)
        shown = b""
        while not all(re.search(each, shown) for each in awaited):
            shown += os.read(ours, 4096)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
    os.close(ours)


def interrupt(process, tmp_path):
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    return json.loads((tmp_path / "out").read_text())


def configs(tmp_path):
    for name in ("a.conf", "b.conf"):
        (tmp_path / name).write_text(config("enqueue, allocate"))
    return tmp_path / "a.conf", tmp_path / "b.conf"


def test_simulate_shows_the_simulated_time_and_ctrl_c_gives_the_result_so_far(
    endless, on_terminal, tmp_path
):
    process = on_terminal("simulate", *endless, awaited=[rb"Simulating: +\d+[hd]"])

    result = interrupt(process, tmp_path)

    assert result["warnings"][0].startswith("interrupted at ")
    assert len(result["jobs"]) == pytest.approx(result["summary"]["end"] / 60, abs=1)
    assert result["summary"]["phases"]["Completed"] > 0


def test_an_interrupted_comparison_is_of_the_time_that_all_sides_reached(
    endless, on_terminal, tmp_path
):
    sides = configs(tmp_path)
    page, awaited = tmp_path / "out.html", [rb"a.conf: +\d+[hd]", rb"b.conf: +\d+[hd]"]
    process = on_terminal("compare", *sides, *endless, f"--report={page}", awaited=awaited)

    result = interrupt(process, tmp_path)

    assert "interrupted at " in page.read_text("utf-8")
    first, second = (each["summary"] for each in result["configs"])
    assert first["end"] == second["end"] > 0
    assert first["phases"]["Completed"] == pytest.approx(second["phases"]["Completed"], abs=1)
    assert result["warnings"][0].startswith("interrupted at ")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_sides_of_a_comparison_run_at_once_and_a_killed_one_ends_it(
    endless, on_terminal, tmp_path
):
    process = on_terminal("compare", *configs(tmp_path), *endless, awaited=[b"b.conf: "])
    sides = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    assert len(sides) == 2

    os.kill(int(sides[0]), signal.SIGKILL)

    assert process.wait(60) == 1
    assert not Path(f"/proc/{sides[1]}").exists()


@pytest.mark.parametrize("seed", range(5))
def test_a_truncated_run_is_the_run_up_to_that_time(seed):
    choose = random.Random(seed)
    objects = [node("n1", gpus=2)] + [
        job(f"j{n}", gpus=1, run_for=choose.randrange(1, 300), at=choose.randrange(600))
        for n in range(20)
    ]

    def recording(until):
        inputs = Inputs()
        inputs.add(objects, "test")
        simulation = Simulation(inputs)
        simulation.run(until)
        return Recorder(simulation).recording(report(simulation))

    cut, stopped = truncated(recording(None), 400.0).report, recording(400.0).report

    assert any(run.end is None for run in cut.runs)
    assert (cut.runs, cut.summary) == (stopped.runs, stopped.summary)

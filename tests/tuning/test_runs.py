"""Where the runs of `lahar tune` go, and what happens when one dies or the search is stopped."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.tuning.histories import MAIN, busy_day, lahar, save, save_history

pytestmark = pytest.mark.slow

FAULTY = """
import os, pathlib, signal, time
import lahar

class Faulty(lahar.Plugin):
    def __init__(self, fault="none"):
        self.fault = fault

    def job_order(self, job):
        print("a plugin may print")
        marker = pathlib.Path(self.fault)
        if self.fault == "dies" or (self.fault == "dies-once" and not marker.exists()):
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hangs" and not marker.exists():
            pathlib.Path("pid").write_text(str(os.getpid()))
            marker.touch()
            time.sleep(600)
        return 0
"""
TUNE = [*MAIN, "tune", "history.json", "-o", "json"]


@pytest.fixture(autouse=True)
def history(empty_directory):
    save_history(map(busy_day, range(4)))


@pytest.fixture
def faulty(monkeypatch):
    """Installs the plugin `faulty` for the commands that the test starts."""
    Path("site/faulty-1.dist-info").mkdir(parents=True)
    save("site/faulty.py", FAULTY)
    save("site/faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1\n")
    save("site/faulty-1.dist-info/entry_points.txt", "[lahar.plugins]\nfaulty = faulty:Faulty\n")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None
        time.sleep(0.05)


def test_a_killed_run_is_tried_again_and_one_that_always_dies_loses_no_other(faulty):
    options = ["--vary", "faulty.fault=dies,dies-once", "--holdout", "0%", "--workers", "1"]

    done = subprocess.run([*TUNE, *options], capture_output=True, check=True)

    result = json.loads(done.stdout)
    assert Path("dies-once").exists()
    assert [each["config"] for each in result["configs"] if each["error"]] == [1]
    assert [trial["config"] for trial in result["rounds"][0]["trials"]] == [0, 2]
    assert b"configuration 1 is left out: it was killed" in done.stderr


def test_ctrl_c_gives_the_rounds_so_far_and_the_same_command_resumes(faulty):
    command = [*TUNE, "--vary=smallest-first=on", "--vary=faulty.fault=hangs", "--workers=1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        wait_for(Path("hangs"), process)
        os.killpg(process.pid, signal.SIGINT)
        output, errors = process.communicate(timeout=60)

    stopped = json.loads(output)
    assert (process.returncode, stopped["chosen"]) == (130, None)
    assert [trial["config"] for trial in stopped["rounds"][0]["trials"]] == [0, 1]
    assert b"Traceback" not in errors
    assert not Path("tuned.conf").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)

    resumed = subprocess.run(command, capture_output=True, check=True)

    assert b"2 more were in the store" in resumed.stderr
    assert json.loads(resumed.stdout)["chosen"] == 1


def test_runs_are_found_by_content_and_a_damaged_or_newer_one_is_repeated():
    def tuned(name):
        done = lahar.invoke(f"tune {name} -o json --vary smallest-first=on --workers 1")
        return done.stdout, int(done.stderr.split()[1])

    first, count = tuned("history.json")
    Path("history.json").rename("renamed.json")
    assert (count, tuned("renamed.json")) == (4, (first, 0))

    damaged, newer, *_ = Path("cache/lahar/tune").iterdir()
    damaged.write_text(damaged.read_text()[:50])
    newer.write_text(newer.read_text().replace('"version":1', '"version":2'))
    assert tuned("renamed.json") == (first, 2)

    save_history([*map(busy_day, range(3)), busy_day(3, short=61)])
    assert tuned("history.json")[1] == 2


def test_a_dask_cluster_gives_the_same_result_and_file():
    options = "tune history.json -o json --vary smallest-first=on --holdout 0%"
    local = lahar(f"{options} --workers 1 --write local.conf")

    with ExitStack() as stack:

        def start(*arguments):
            shared = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *shared, "--scheduler-file=dask"]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port=0")
        for _ in range(2):
            start("worker", "--nthreads=1", "--no-nanny", "--local-directory=scratch")
        wait_for(Path("dask"), scheduler)
        while not Path("dask").read_text().endswith("}"):
            time.sleep(0.05)
        address = json.loads(Path("dask").read_text())["address"]
        done = lahar.invoke(f"{options} --dask {address} --store empty --write dask.conf")

    assert (done.exit_code, done.stdout) == (0, local)
    assert "2 runs took" in done.stderr
    assert Path("dask.conf").read_text() == Path("local.conf").read_text()


def test_what_keeps_dask_from_being_used_is_named(monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        command = f"tune history.json --dask tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "cannot be used with --dask" in lahar.error(f"{command} --workers 1")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "lahar[dask]" in lahar.error(command)

"""`lahar sandbox`, as a user meets it."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from lahar.daemon.settings import PAGE_ADDRESS
from lahar.sandbox.binaries import binary
from lahar.sandbox.process import Child, free_port
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from tests.builders import job, node
from tests.cli.terminal import Terminal
from tests.devices import uses
from tests.live import eventually
from tests.pages.asking import get

pytestmark = pytest.mark.cluster


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def page_of(sandbox):
    eventually(lambda: "Its live page" in sandbox.output() or not sandbox.running, 300)
    assert sandbox.running, sandbox.output()
    return re.search("Its live page is at http://(.+)/", sandbox.output())[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--page-address :8090", "--page-address: a sandbox listens only on loopback"),
        ("--page-address 8090", "is not HOST:PORT"),
        ("--nodes-file nodes.json --gpus 4", "cannot be given with"),
        ("--nodes-file nodes.json", "Node n1: it is also at nodes.json:1"),
        ("--nodes-file jobs.json", "jobs.json: it has 0 Nodes"),
        ("--nodes-file absent.json", "absent.json"),
    ],
)
def test_bad_flags_are_refused_before_anything_starts(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("nodes.json").write_text(json.dumps([node("n1"), node("n1")]))
    Path("jobs.json").write_text(json.dumps(job("a")))

    assert message in Terminal().error(f"sandbox {flags}")


def test_with_dra_claims_and_plain_limits_draw_on_the_same_devices(tmp_path):
    lahar = Path(sys.executable).with_name("lahar")
    address = f"127.0.0.1:{free_port()}"
    flags = ["--nodes=1", "--gpus=3", "--dra", f"--page-address={address}"]
    sandbox = Child([lahar, "sandbox", *flags], tmp_path / "log")
    try:
        assert page_of(sandbox) == address
        kubeconfig = Path(re.search("KUBECONFIG=(.+)", sandbox.output())[1])
        kubectl = [binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
        for name, asks in (("a", uses("gpu")), ("b", {"gpus": 2})):
            work = json.dumps(job(name, **asks))
            subprocess.run([*kubectl, "apply", "-f", "-"], input=work, text=True, check=True)
            running = "--for=jsonpath={.status.state.phase}=Running"
            subprocess.run(
                [*kubectl, "wait", running, f"vcjob/{name}", "--timeout=60s"], check=True
            )
        listed = subprocess.check_output([*kubectl, "get", "resourceclaims", "-o=json"], text=True)
        assert sorted(re.findall(r'"device": "(.+)"', listed)) == ["gpu-0", "gpu-1", "gpu-2"]
    finally:
        sandbox.stop()


def test_a_job_completes_and_ctrl_c_leaves_nothing(tmp_path, request):
    conf = tmp_path / "scheduler.conf"
    conf.write_text(DEFAULT_CONFIG)
    lahar = Path(sys.executable).with_name("lahar")
    dumped = node("dumped", gpus=8)
    dumped["metadata"] |= {"uid": "from-a-cluster", "resourceVersion": "7"}
    (fleet := tmp_path / "nodes.json").write_text(
        json.dumps([dumped, node("n1", gpus=8), job("x")])
    )
    with suppress(OSError):  # something else has it already, which does as well
        request.addfinalizer(socket.create_server(PAGE_ADDRESS).close)
    flags = ["--nodes-file", fleet, "--scheduler-conf", conf]
    sandbox = Child([lahar, "sandbox", *flags], tmp_path / "log")
    try:
        page = page_of(sandbox)
        assert page != str(PAGE_ADDRESS)
        assert "only Nodes are taken; use kubectl for Job" in sandbox.output()
        kubeconfig = Path(re.search("KUBECONFIG=(.+)", sandbox.output())[1])
        server = yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        kubectl = [binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
        work = json.dumps(job("a", pods=2, gpus=8, container={"command": ["sleep", "1"]}))
        subprocess.run([*kubectl, "apply", "-f", "-"], input=work, text=True, check=True)
        done = "--for=jsonpath={.status.state.phase}=Completed"
        subprocess.run([*kubectl, "wait", done, "vcjob/a", "--timeout=60s"], check=True)
        assert get(page, "overview")[1]["nodes"]["total"]["size"] == 16
        lost = json.dumps(job("lost", queue="no-such-queue"))
        denial = subprocess.run(
            [*kubectl, "apply", "-f", "-"], input=lost, text=True, capture_output=True
        )
        assert "no-such-queue" in denial.stderr

        # The other commands see the configuration that the sandbox runs.
        terminal = Terminal(kubeconfig)
        assert "Findings: 0." in terminal("check")
        conf.write_text("actions: allocate, shuffel")
        eventually(lambda: "shuffel" in sandbox.output())
        conf.write_text(DEFAULT_CONFIG.replace("backfill", "backfill, reclaim"))
        eventually(lambda: "Reloaded the scheduler configuration" in sandbox.output())
        assert "backfill, reclaim" in terminal("snapshot")

        sandbox.process.send_signal(signal.SIGINT)

        assert sandbox.process.wait(60) == 0, sandbox.output()
        assert not kubeconfig.parent.exists()
        assert not listening(int(server.rpartition(":")[2]))
    finally:
        sandbox.stop(grace=30)


def test_children_end_with_a_parent_that_is_killed(tmp_path):
    server = (
        "import socket, time; listener = socket.create_server(('127.0.0.1', 0));"
        "print(listener.getsockname()[1], flush=True); time.sleep(60)"
    )
    script = (
        "import pathlib, sys, time; from lahar.sandbox.process import Child;"
        "child = Child([sys.executable, '-c', sys.argv[1]], pathlib.Path('port')); time.sleep(60)"
    )
    log = tmp_path / "port"
    parent = Child([sys.executable, "-c", script, server], tmp_path / "log", tmp_path)
    port = int(eventually(lambda: log.exists() and log.read_text()))
    assert listening(port)

    parent.stop()

    eventually(lambda: not listening(port))

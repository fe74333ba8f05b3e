"""The commands of docs/shared-cluster.md, run in order in the sandbox that it starts."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lahar.sandbox.binaries import binary
from lahar.sandbox.process import Child
from tests.live import eventually
from tests.test_manual import ROOT, shell_lines

pytestmark = pytest.mark.cluster

EXPECTED = {
    "lahar check": "Findings: 0",
    "lahar explain": r"(?s)the cluster is full.*Estimated start",
    "lahar job list": r"(?s)finetune +Job +Pending +llm +\S+ +16 .*segment +Job +Running",
    "lahar node list --by example.com/model": r"H100 +4 +0 +32 +32 ",
    "lahar queue share": r"llm +- +nvidia.com/gpu +32 +0.667",
    "lahar reservation list": r"firmware +Pending .* 4 +default/pretrain",
}


def test_the_page_takes_an_operator_through_every_ticket(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    start, *lines = shell_lines(ROOT / "docs" / "shared-cluster.md")
    lahar, *arguments = shlex.split(start.replace("examples/", f"{tmp_path}/examples/"))
    folders = [Path(sys.executable).parent, Path(binary("kubectl")).parent, os.environ["PATH"]]
    sandbox = Child([folders[0] / lahar, *arguments], tmp_path / "log")
    printed = {}
    try:
        eventually(lambda: "KUBECONFIG=" in sandbox.output() or not sandbox.running, 300)
        environment = os.environ | {
            "PATH": os.pathsep.join(map(str, folders)),
            "KUBECONFIG": re.search("KUBECONFIG=(.+)", sandbox.output())[1],
            "KUBECACHEDIR": str(tmp_path / "cache"),
        }
        for line in lines:
            done = subprocess.run(
                ["bash", "-c", line], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            printed[line] = done.stdout
            print(f"$ {line}\n{done.stderr}{done.stdout}")
    finally:
        sandbox.stop(grace=30)
    for command, pattern in EXPECTED.items():
        [output] = (text for line, text in printed.items() if line.startswith(command))
        assert re.search(pattern, output), output
    assert "Traceback" not in sandbox.output()
